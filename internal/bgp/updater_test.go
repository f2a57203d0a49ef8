package bgp

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/api"
)

var (
	routeA = api.Route{VIP: netip.MustParseAddr("203.0.113.1")}
	routeB = api.Route{VIP: netip.MustParseAddr("203.0.113.2")}

	initialNextHops = nextHops{ipv4: netip.MustParseAddr("192.0.2.1")}
	changedNextHops = nextHops{ipv4: netip.MustParseAddr("192.0.2.2")}
)

// The operations of a [rib].
const (
	nextHopsOperation = "setNextHops"
	announceOperation = "announceRoutes"
	withdrawOperation = "withdrawRoutes"
)

// A fakeRIB is a [rib] in memory, one of whose operations can be made to fail.
type fakeRIB struct {
	mu        sync.Mutex
	routes    map[netip.Addr]api.Route
	nextHops  nextHops
	fault     ribFault
	callCount int
}

// A ribFault makes every call of one RIB operation return an error. The zero value injects no failure.
type ribFault struct {
	operation string
	// takesEffect makes the operation change the RIB although it returns an error.
	takesEffect bool
}

func (r *fakeRIB) runOperation(operation string, apply func()) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.callCount++
	fails := operation == r.fault.operation
	if !fails || r.fault.takesEffect {
		apply()
	}
	if fails {
		return errors.New("injected failure")
	}
	return nil
}

func (r *fakeRIB) setNextHops(_ context.Context, hostAddresses nextHops) error {
	return r.runOperation(nextHopsOperation, func() { r.nextHops = hostAddresses })
}

func (r *fakeRIB) announceRoutes(routes []api.Route) error {
	return r.runOperation(announceOperation, func() {
		for _, route := range routes {
			r.routes[route.VIP] = route
		}
	})
}

func (r *fakeRIB) withdrawRoutes(vips []netip.Addr) error {
	return r.runOperation(withdrawOperation, func() {
		for _, vip := range vips {
			delete(r.routes, vip)
		}
	})
}

// setFault waits until the updater is idle, and then replaces the fault.
func (r *fakeRIB) setFault(fault ribFault) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
}

// countCallsDuring advances the simulated clock by duration, and returns the number of operations in that time.
func (r *fakeRIB) countCallsDuring(duration time.Duration) int {
	getCallCount := func() int {
		synctest.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.callCount
	}
	before := getCallCount()
	time.Sleep(duration)
	return getCallCount() - before
}

func (r *fakeRIB) expectState(t *testing.T, expectedNextHops nextHops, expectedRoutes ...api.Route) {
	t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	routes := slices.SortedFunc(maps.Values(r.routes), func(a, b api.Route) int { return a.VIP.Compare(b.VIP) })
	if r.nextHops != expectedNextHops || !slices.Equal(routes, expectedRoutes) {
		t.Errorf("the RIB has %v via %v, expected %v via %v",
			routes, r.nextHops.ipv4, expectedRoutes, expectedNextHops.ipv4)
	}
}

// runAfterFailedUpdate calls test in a synctest bubble, after an update from routeA via initialNextHops to routeB via
// changedNextHops has failed because of the injected fault. The fault is still active.
func runAfterFailedUpdate(t *testing.T, fault ribFault, test func(*testing.T, *updater, *fakeRIB)) {
	t.Run(fault.operation, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			table := &fakeRIB{routes: map[netip.Addr]api.Route{}, nextHops: initialNextHops}
			updater := newUpdater(table, initialNextHops)
			go updater.run(t.Context())
			updater.setRoutes([]api.Route{routeA})
			table.setFault(fault)
			updater.setNextHops(changedNextHops)
			updater.setRoutes([]api.Route{routeB})
			test(t, updater, table)
		})
	})
}

func TestFailedUpdateIsRetriedWithBackoff(t *testing.T) {
	for _, operation := range []string{nextHopsOperation, announceOperation, withdrawOperation} {
		runAfterFailedUpdate(t, ribFault{operation: operation}, func(t *testing.T, _ *updater, table *fakeRIB) {
			if table.countCallsDuring(maxRetryDelay) < 4 {
				t.Errorf("there were fewer than 4 retries in the first %v", maxRetryDelay)
			}
			table.countCallsDuring(2 * maxRetryDelay)
			if count := table.countCallsDuring(3 * maxRetryDelay); count != 3 {
				t.Errorf("there were %d retries in %v at the longest delay, expected 3", count, 3*maxRetryDelay)
			}

			table.setFault(ribFault{})
			table.countCallsDuring(maxRetryDelay)
			table.expectState(t, changedNextHops, routeB)
			if count := table.countCallsDuring(time.Hour); count != 0 {
				t.Errorf("there were %d operations after the successful retry, expected 0", count)
			}
		})
	}
}

func TestPartlyAppliedUpdateIsReverted(t *testing.T) {
	for _, operation := range []string{nextHopsOperation, announceOperation, withdrawOperation} {
		fault := ribFault{operation: operation, takesEffect: true}
		runAfterFailedUpdate(t, fault, func(t *testing.T, updater *updater, table *fakeRIB) {
			table.setFault(ribFault{})
			updater.setNextHops(initialNextHops)
			updater.setRoutes([]api.Route{routeA})
			table.expectState(t, initialNextHops, routeA)
		})
	}
}

func TestNextHopFailureDoesNotDelayRouteChanges(t *testing.T) {
	runAfterFailedUpdate(t, ribFault{operation: nextHopsOperation}, func(t *testing.T, _ *updater, table *fakeRIB) {
		table.expectState(t, initialNextHops, routeB)
	})
}
