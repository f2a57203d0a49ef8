package netstate

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// resolveTimeout limits the wait for the first ARP or NDP reply of a new next hop.
const resolveTimeout = time.Second

// A Resolver finds the next hop of each watched backend in the kernel's routing and neighbour tables, makes the kernel
// resolve the MAC address, and keeps both up to date. It is safe for concurrent use.
type Resolver struct {
	client netlinkClient
	// reloadRequests receives a value when the links and routes must be read again. changes is the channel that
	// [Resolver.Changes] returns.
	reloadRequests chan struct{}
	changes        chan struct{}

	mu sync.Mutex
	// attachedIndexes are the indexes of the interfaces on which the XDP program runs.
	attachedIndexes []int
	links           linkSnapshot
	// routes has a key for each backend that is in watchedBackends or temporaryWatchCounts.
	routes               map[netip.Addr]route
	watchedBackends      map[netip.Addr]bool
	temporaryWatchCounts map[netip.Addr]int
	neighbours           map[neighbourKey]*neighbour
	// localVIPs has a key for each watched VIP. The value says whether the VIP is an address of this host.
	localVIPs    map[netip.Addr]bool
	changedAddrs map[netip.Addr]bool
	// macChanged is closed and replaced whenever a neighbour's MAC address changes.
	macChanged chan struct{}
}

// StartResolver returns a resolver for paths through the interfaces with the given indexes. It has read the
// host's interfaces and addresses when it returns, and runs until ctx is done.
func StartResolver(ctx context.Context, attachedIndexes []int) (*Resolver, error) {
	client, err := openNetlinkClient()
	if err != nil {
		return nil, err
	}
	resolver := &Resolver{
		client:               client,
		reloadRequests:       make(chan struct{}, 1),
		changes:              make(chan struct{}, 1),
		attachedIndexes:      attachedIndexes,
		routes:               map[netip.Addr]route{},
		watchedBackends:      map[netip.Addr]bool{},
		temporaryWatchCounts: map[netip.Addr]int{},
		neighbours:           map[neighbourKey]*neighbour{},
		localVIPs:            map[netip.Addr]bool{},
		changedAddrs:         map[netip.Addr]bool{},
		macChanged:           make(chan struct{}),
	}
	if err := resolver.startMonitoring(ctx); err != nil {
		client.close()
		return nil, err
	}
	return resolver, nil
}

// Watch starts tracking the paths to backends. It does not wait for their next hops to resolve.
func (r *Resolver) Watch(backends []netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, backend := range backends {
		r.watchedBackends[backend] = true
	}
	r.addMissingRoutes(backends)
}

// WaitForNextHops blocks until the next hop of each of the watched backends is resolved, or has not replied
// within resolveTimeout of its first solicitation.
func (r *Resolver) WaitForNextHops(backends []netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, backend := range backends {
		r.waitForNeighbour(r.routes[backend].neighbour)
	}
}

// WatchTemporarily watches backends until release is called, and waits for their next hops. It ignores addresses that
// are not global unicast. A goroutine that may block can call it in advance, so that a later [Resolver.WaitForNextHops]
// on another goroutine returns immediately.
func (r *Resolver) WatchTemporarily(backends []netip.Addr) (release func()) {
	backends = slices.DeleteFunc(slices.Clone(backends), func(addr netip.Addr) bool { return !addr.IsGlobalUnicast() })
	r.mu.Lock()
	for _, backend := range backends {
		r.temporaryWatchCounts[backend]++
	}
	r.addMissingRoutes(backends)
	r.mu.Unlock()
	r.WaitForNextHops(backends)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, backend := range backends {
			r.temporaryWatchCounts[backend]--
			if r.temporaryWatchCounts[backend] == 0 {
				delete(r.temporaryWatchCounts, backend)
			}
			r.deleteRouteIfUnwatched(backend)
		}
	}
}

// Unwatch undoes [Resolver.Watch] for backend.
func (r *Resolver) Unwatch(backend netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.watchedBackends, backend)
	r.deleteRouteIfUnwatched(backend)
}

// GetPath returns the current path to backend, which must be watched.
func (r *Resolver) GetPath(backend netip.Addr) Path {
	r.mu.Lock()
	defer r.mu.Unlock()
	route := r.routes[backend]
	if route.nextHop.Local {
		return Path{NextHop: route.nextHop, IsOnLinkOrLocal: true}
	}
	path := Path{
		IsOnLinkOrLocal: route.nextHop.OnLink,
		IsViaGateway:    route.err == nil && !route.nextHop.OnLink,
		Err:             route.err,
	}
	switch neighbour := r.neighbours[route.neighbour]; {
	case neighbour == nil:
	case neighbour.isResolved():
		path.NextHop = route.nextHop
		path.NextHop.MAC = neighbour.mac
	default:
		path.Err = neighbour.newUnresolvedError(route.neighbour.addr, r.links.byIndex[route.neighbour.linkIndex].name)
	}
	return path
}

// WatchVIP starts tracking whether vip is an address of this host, and reports whether it currently is.
func (r *Resolver) WatchVIP(vip netip.Addr) (isLocal bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isLocal, isWatched := r.localVIPs[vip]; isWatched {
		return isLocal
	}
	isLocal = r.client.isLocalAddress(vip)
	r.localVIPs[vip] = isLocal
	if isLocal && vip.Is6() {
		// The kernel may have selected vip as a source address, which setRoute replaces.
		for backend, route := range r.routes {
			r.setRoute(backend, route)
		}
	}
	return isLocal
}

// UnwatchVIP undoes [Resolver.WatchVIP].
func (r *Resolver) UnwatchVIP(vip netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.localVIPs, vip)
}

// IsLocalAddress reports whether addr is an address of this host. It queries the kernel on every call.
func (r *Resolver) IsLocalAddress(addr netip.Addr) bool {
	return r.client.isLocalAddress(addr)
}

// Changes returns a channel that becomes ready when a path, a watched VIP or an interface may have changed.
func (r *Resolver) Changes() <-chan struct{} { return r.changes }

// TakeChangedAddresses returns the backends and VIPs whose state has changed since the previous call.
func (r *Resolver) TakeChangedAddresses() []netip.Addr {
	r.mu.Lock()
	defer r.mu.Unlock()
	addrs := slices.Collect(maps.Keys(r.changedAddrs))
	clear(r.changedAddrs)
	return addrs
}

// addMissingRoutes looks up the routes of new backends, and solicits their neighbours. The caller must hold r.mu.
func (r *Resolver) addMissingRoutes(backends []netip.Addr) {
	for _, backend := range backends {
		if _, hasRoute := r.routes[backend]; !hasRoute {
			r.setRoute(backend, r.links.lookupRoute(r.client, backend))
		}
	}
}

// setRoute stores the route of backend, and reports a change if it differs. The caller must hold r.mu.
func (r *Resolver) setRoute(backend netip.Addr, current route) {
	current.nextHop.Source = r.links.selectSource(current, r.localVIPs)
	previous, hadRoute := r.routes[backend]
	if hadRoute && previous == current {
		return
	}
	if previous.neighbour != current.neighbour {
		r.releaseNeighbour(previous.neighbour, backend)
		r.retainNeighbour(current.neighbour, backend)
	}
	r.routes[backend] = current
	r.markChanged(backend)
}

// deleteRouteIfUnwatched frees the route of backend once its last watch has ended. The caller must hold r.mu.
func (r *Resolver) deleteRouteIfUnwatched(backend netip.Addr) {
	if !r.watchedBackends[backend] && r.temporaryWatchCounts[backend] == 0 {
		r.releaseNeighbour(r.routes[backend].neighbour, backend)
		delete(r.routes, backend)
	}
}

// markChanged queues addr for [Resolver.TakeChangedAddresses]. The caller must hold r.mu.
func (r *Resolver) markChanged(addr netip.Addr) {
	r.changedAddrs[addr] = true
	notify(r.changes)
}

// notify makes a channel of capacity 1 ready, without blocking.
func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
