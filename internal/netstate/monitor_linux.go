package netstate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	neighbourRefreshInterval = time.Second
	// reloadInterval is the period of unconditional reloads. The kernel sends no notification when it learns or
	// expires a path MTU.
	reloadInterval   = 30 * time.Second
	reloadRetryDelay = time.Second
	// reloadPauseFactor limits the CPU time spent on route churn: after a reload, the resolver pauses for this
	// multiple of the reload's duration.
	reloadPauseFactor = 4
)

// startMonitoring reads the links, and starts the goroutines that keep the resolver up to date. When ctx is done, they
// exit and r.client is closed.
func (r *Resolver) startMonitoring(ctx context.Context) error {
	// Subscribing before the first read ensures that no change is missed.
	subscription, err := nl.Subscribe(unix.NETLINK_ROUTE,
		unix.RTNLGRP_NEIGH, unix.RTNLGRP_LINK, unix.RTNLGRP_NEXTHOP,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE)
	if err != nil {
		return fmt.Errorf("subscribe to netlink notifications: %w", err)
	}
	r.links, err = readLinks(r.client, r.attachedIndexes)
	if err != nil {
		subscription.Close()
		return err
	}
	var workers sync.WaitGroup
	workers.Go(func() { r.receiveNotifications(ctx, subscription) })
	workers.Go(func() { r.runReloadLoop(ctx) })
	workers.Go(func() { r.runNeighbourRefreshLoop(ctx) })
	context.AfterFunc(ctx, func() {
		subscription.Close()
		workers.Wait()
		r.client.close()
	})
	return nil
}

// receiveNotifications applies neighbour notifications directly. Any other notification, or an error, requests
// a reload.
func (r *Resolver) receiveNotifications(ctx context.Context, subscription *nl.NetlinkSocket) {
	for ctx.Err() == nil {
		messages, sender, err := subscription.Receive()
		if errors.Is(err, unix.ENOBUFS) { // The socket's buffer overflowed, so notifications were lost.
			r.refreshNeighbours(func(*neighbour) bool { return true })
		}
		if err != nil {
			notify(r.reloadRequests)
			continue
		}
		if sender.Pid != nl.PidKernel {
			continue
		}
		for _, message := range messages {
			switch message.Header.Type {
			case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
				r.handleNeighbourNotification(message)
			default:
				notify(r.reloadRequests)
			}
		}
	}
}

func (r *Resolver) handleNeighbourNotification(message syscall.NetlinkMessage) {
	entry, err := netlink.NeighDeserialize(message.Data)
	if err != nil || entry.Flags&netlink.NTF_PROXY != 0 {
		return
	}
	key := neighbourKey{linkIndex: entry.LinkIndex, addr: toAddr(entry.IP)}
	if message.Header.Type == unix.RTM_DELNEIGH {
		entry = &netlink.Neigh{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.updateNeighbour(key, *entry)
}

func (r *Resolver) runNeighbourRefreshLoop(ctx context.Context) {
	for sleepContext(ctx, neighbourRefreshInterval) {
		r.refreshNeighbours((*neighbour).needsSolicitation)
	}
}

// refreshNeighbours refreshes the neighbours for which matches returns true. It releases r.mu between them, so that
// readers do not wait for thousands of netlink requests.
func (r *Resolver) refreshNeighbours(matches func(*neighbour) bool) {
	var keys []neighbourKey
	r.mu.Lock()
	for key, neighbour := range r.neighbours {
		if matches(neighbour) {
			keys = append(keys, key)
		}
	}
	r.mu.Unlock()
	for _, key := range keys {
		r.mu.Lock()
		r.refreshNeighbour(key)
		r.mu.Unlock()
	}
}

func (r *Resolver) runReloadLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.reloadRequests:
		case <-time.After(reloadInterval):
		}
		start := time.Now()
		if err := r.reload(); err != nil {
			slog.Warn("cannot read the host's interfaces and addresses; retrying", "error", err)
			notify(r.reloadRequests)
			sleepContext(ctx, reloadRetryDelay)
			continue
		}
		sleepContext(ctx, reloadPauseFactor*time.Since(start))
	}
}

// reload reads the links, then looks up every watched VIP and backend again. The dumps and route lookups run
// without r.mu, so an address may have been unwatched by the time that its result is stored.
func (r *Resolver) reload() error {
	r.mu.Lock()
	attachedIndexes := r.attachedIndexes
	r.mu.Unlock()
	links, err := readLinks(r.client, attachedIndexes)
	if err != nil {
		return err
	}

	r.mu.Lock()
	r.links = links
	notify(r.changes)
	vips := slices.Collect(maps.Keys(r.localVIPs))
	backends := slices.Collect(maps.Keys(r.routes))
	r.mu.Unlock()

	for _, vip := range vips {
		isLocal := r.client.isLocalAddress(vip)
		r.mu.Lock()
		if wasLocal, isWatched := r.localVIPs[vip]; isWatched && wasLocal != isLocal {
			r.localVIPs[vip] = isLocal
			r.markChanged(vip)
		}
		r.mu.Unlock()
	}
	for _, backend := range backends {
		route := links.lookupRoute(r.client, backend)
		r.mu.Lock()
		if _, isWatched := r.routes[backend]; isWatched {
			r.setRoute(backend, route)
		}
		r.mu.Unlock()
	}
	return nil
}

// sleepContext sleeps for the given duration. It returns false if ctx is done first.
func sleepContext(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
