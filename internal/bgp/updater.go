package bgp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/lbctl/lbctl/api"
)

// The delay before a failed update is retried doubles from minRetryDelay to maxRetryDelay.
const (
	minRetryDelay = 100 * time.Millisecond
	maxRetryDelay = 5 * time.Second
)

// A rib is the routing information base from which routes are sent to the routers. Each operation is idempotent, and
// may have been applied in part if it fails.
type rib interface {
	setNextHops(ctx context.Context, hostAddresses nextHops) error
	announceRoutes(routes []api.Route) error
	withdrawRoutes(vips []netip.Addr) error
}

// A desiredState is everything that the routers should be sent.
type desiredState struct {
	// routes is indexed by VIP. The map is replaced as a whole, and never modified.
	routes   map[netip.Addr]api.Route
	nextHops nextHops
}

// An updater makes a RIB match the latest desired state, without blocking the callers that set that state.
type updater struct {
	rib rib
	// changed receives a value after each change of the desired state.
	changed chan struct{}

	// appliedRoutes and appliedNextHops mirror the RIB, and only applyDesiredState uses them. A zero route or a nil
	// appliedNextHops marks a value that is unknown after a failure. It differs from every desired value, so the next
	// attempt writes or withdraws it.
	appliedRoutes   map[netip.Addr]api.Route
	appliedNextHops *nextHops

	mu      sync.Mutex
	desired desiredState
}

// newUpdater returns an updater for a RIB that has no routes and already uses hostAddresses.
func newUpdater(rib rib, hostAddresses nextHops) *updater {
	return &updater{
		rib:             rib,
		changed:         make(chan struct{}, 1),
		appliedRoutes:   map[netip.Addr]api.Route{},
		appliedNextHops: &hostAddresses,
		desired:         desiredState{nextHops: hostAddresses},
	}
}

func (u *updater) setRoutes(routes []api.Route) {
	routesByVIP := make(map[netip.Addr]api.Route, len(routes))
	for _, route := range routes {
		routesByVIP[route.VIP] = route
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.desired.routes = routesByVIP
	u.signalChange()
}

func (u *updater) setNextHops(hostAddresses nextHops) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.desired.nextHops = hostAddresses
	u.signalChange()
}

func (u *updater) signalChange() {
	select {
	case u.changed <- struct{}{}:
	default:
	}
}

func (u *updater) getDesiredState() desiredState {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.desired
}

// run applies each change of the desired state until ctx is canceled. A change does not wait for a pending retry.
func (u *updater) run(ctx context.Context) {
	var retry <-chan time.Time
	retryDelay := minRetryDelay
	for {
		select {
		case <-ctx.Done():
			return
		case <-u.changed:
		case <-retry:
		}
		err := u.applyDesiredState(ctx)
		if err == nil || ctx.Err() != nil {
			retry = nil
			retryDelay = minRetryDelay
			continue
		}
		slog.Error("cannot update the BGP announcements", "error", err, "retry_in", retryDelay)
		retry = time.After(retryDelay)
		retryDelay = min(2*retryDelay, maxRetryDelay)
	}
}

// applyDesiredState runs every step even if an earlier one fails, so that no failure delays a withdrawal.
func (u *updater) applyDesiredState(ctx context.Context) error {
	desired := u.getDesiredState()
	nextHopsErr := u.updateNextHops(ctx, desired.nextHops)
	withdrawErr := u.withdrawRemovedRoutes(desired.routes)
	announceErr := u.announceChangedRoutes(desired.routes)
	return errors.Join(nextHopsErr, withdrawErr, announceErr)
}

func (u *updater) updateNextHops(ctx context.Context, desired nextHops) error {
	if u.appliedNextHops != nil && *u.appliedNextHops == desired {
		return nil
	}
	u.appliedNextHops = nil
	if err := u.rib.setNextHops(ctx, desired); err != nil {
		return fmt.Errorf("change the next hops: %w", err)
	}
	u.appliedNextHops = &desired
	return nil
}

func (u *updater) withdrawRemovedRoutes(desired map[netip.Addr]api.Route) error {
	var removedVIPs []netip.Addr
	for vip := range u.appliedRoutes {
		if _, isDesired := desired[vip]; !isDesired {
			removedVIPs = append(removedVIPs, vip)
			u.appliedRoutes[vip] = api.Route{}
		}
	}
	if len(removedVIPs) == 0 {
		return nil
	}
	if err := u.rib.withdrawRoutes(removedVIPs); err != nil {
		return fmt.Errorf("withdraw %d routes: %w", len(removedVIPs), err)
	}
	for _, vip := range removedVIPs {
		delete(u.appliedRoutes, vip)
	}
	return nil
}

func (u *updater) announceChangedRoutes(desired map[netip.Addr]api.Route) error {
	var changedRoutes []api.Route
	for vip, route := range desired {
		if u.appliedRoutes[vip] != route {
			changedRoutes = append(changedRoutes, route)
			u.appliedRoutes[vip] = api.Route{}
		}
	}
	if len(changedRoutes) == 0 {
		return nil
	}
	if err := u.rib.announceRoutes(changedRoutes); err != nil {
		return fmt.Errorf("announce %d routes: %w", len(changedRoutes), err)
	}
	for _, route := range changedRoutes {
		u.appliedRoutes[route.VIP] = route
	}
	return nil
}
