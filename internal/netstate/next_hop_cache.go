package netstate

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A PathResolver supplies a [NextHopCache] with the kernel's current state. [Resolver] implements it and
// documents the methods.
type PathResolver interface {
	Watch(backends []netip.Addr)
	WaitForNextHops(backends []netip.Addr)
	Unwatch(backend netip.Addr)
	GetPath(backend netip.Addr) Path
	WatchVIP(vip netip.Addr) (isLocal bool)
	UnwatchVIP(vip netip.Addr)
	IsLocalAddress(addr netip.Addr) bool
	TakeChangedAddresses() []netip.Addr
}

// A NextHopCache maintains the network observations from which the services' forwarding state is computed: each
// backend's last valid next hop, the path MTUs that routers reported, and which VIPs are local addresses. Unlike the
// resolver, it keeps a next hop after the kernel flushes the route or neighbour entry. It is not safe for concurrent
// use.
type NextHopCache struct {
	plan.Observations
	resolver PathResolver
	// usesNAT reports whether any service is in NAT mode, where a next hop's source is the SNAT address.
	usesNAT func() bool

	backendsByService map[spec.Address][]netip.Addr
	// The reference counts have a key for every watched address, and count the services that use it.
	backendRefCounts, vipRefCounts map[netip.Addr]int
	// pruneCandidates are the addresses whose reference counts may be zero.
	pruneCandidates []netip.Addr
	// retainedSources are SNAT addresses that remain in next hops, because open connections use them, although the
	// kernel's routes select a different source address.
	retainedSources map[netip.Addr]bool
	pathMTUExpiry   map[netip.Addr]time.Time
}

// NewNextHopCache returns an empty cache. usesNAT reports whether any service is in NAT mode.
func NewNextHopCache(resolver PathResolver, tunnelSources []netip.Addr, usesNAT func() bool) *NextHopCache {
	observations := plan.NewObservations()
	observations.TunnelSources = tunnelSources
	return &NextHopCache{
		Observations:      observations,
		resolver:          resolver,
		usesNAT:           usesNAT,
		backendsByService: map[spec.Address][]netip.Addr{},
		backendRefCounts:  map[netip.Addr]int{},
		vipRefCounts:      map[netip.Addr]int{},
		retainedSources:   map[netip.Addr]bool{},
		pathMTUExpiry:     map[netip.Addr]time.Time{},
	}
}

// ResolveVIP records whether vip is a local address. The VIP is watched until the next
// [NextHopCache.PruneUnused], or for as long as a service uses it.
func (c *NextHopCache) ResolveVIP(vip netip.Addr) {
	if _, isWatched := c.vipRefCounts[vip]; isWatched {
		return
	}
	c.vipRefCounts[vip] = 0
	c.pruneCandidates = append(c.pruneCandidates, vip)
	c.updateLocalVIP(vip)
}

// ResolveBackends records the next hops of backends, and waits briefly for neighbour resolution. A backend is
// watched until the next [NextHopCache.PruneUnused], or for as long as a service uses it.
//
// Backends that are already watched are skipped: a change of their next hop also affects other services, so only
// [NextHopCache.ApplyChanges] may apply and report it.
func (c *NextHopCache) ResolveBackends(backends []netip.Addr) {
	added := c.watchNewBackends(backends)
	if len(added) == 0 {
		return
	}
	c.resolver.WaitForNextHops(added)
	for _, backend := range added {
		c.updateNextHop(backend)
	}
}

// WatchBackends is like [NextHopCache.ResolveBackends], but does not wait. An unresolved backend keeps its restored
// next hop, if it has one, until [NextHopCache.ApplyChanges] reports the resolved one.
func (c *NextHopCache) WatchBackends(backends []netip.Addr) {
	for _, backend := range c.watchNewBackends(backends) {
		c.updateNextHop(backend)
	}
}

// watchNewBackends starts watching the backends that are not watched yet, and returns them.
func (c *NextHopCache) watchNewBackends(backends []netip.Addr) []netip.Addr {
	var added []netip.Addr
	for _, backend := range backends {
		if _, isWatched := c.backendRefCounts[backend]; !isWatched {
			c.backendRefCounts[backend] = 0
			added = append(added, backend)
		}
	}
	if len(added) > 0 {
		c.pruneCandidates = append(c.pruneCandidates, added...)
		c.resolver.Watch(added)
	}
	return added
}

// SetServiceBackends records which backends are installed for service. The service's VIP and all the given backends
// must have been resolved.
func (c *NextHopCache) SetServiceBackends(service spec.Address, backends []netip.Addr) {
	previous, isKnown := c.backendsByService[service]
	if !isKnown {
		c.vipRefCounts[service.VIP]++
	} else if slices.Equal(previous, backends) {
		return
	}
	c.backendsByService[service] = backends
	for _, backend := range backends {
		c.backendRefCounts[backend]++
	}
	for _, backend := range previous {
		c.backendRefCounts[backend]--
		if c.backendRefCounts[backend] == 0 {
			c.pruneCandidates = append(c.pruneCandidates, backend)
		}
	}
}

// RemoveService releases the references of service to its VIP and backends.
func (c *NextHopCache) RemoveService(service spec.Address) {
	c.SetServiceBackends(service, nil)
	delete(c.backendsByService, service)
	c.vipRefCounts[service.VIP]--
	c.pruneCandidates = append(c.pruneCandidates, service.VIP)
}

// PruneUnused stops watching the backends and VIPs that no service uses, and deletes their observations.
func (c *NextHopCache) PruneUnused() {
	for _, addr := range c.pruneCandidates {
		if c.backendRefCounts[addr] == 0 {
			c.resolver.Unwatch(addr)
			delete(c.backendRefCounts, addr)
			delete(c.NextHops, addr)
			delete(c.PathMTUs, addr)
		}
		if c.vipRefCounts[addr] == 0 {
			c.resolver.UnwatchVIP(addr)
			delete(c.vipRefCounts, addr)
			delete(c.LocalVIPs, addr)
		}
	}
	c.pruneCandidates = nil
}

// RestoreNextHop sets nextHop, which was read from the data plane at startup, as the last valid next hop
// of backend.
func (c *NextHopCache) RestoreNextHop(backend netip.Addr, nextHop plan.NextHop) {
	c.NextHops[backend] = nextHop
	c.pruneCandidates = append(c.pruneCandidates, backend)
}

// ApplyChanges updates the observations from the resolver. It returns the set of backends whose next hop changed
// and of VIPs that became or ceased to be local addresses.
func (c *NextHopCache) ApplyChanges() map[netip.Addr]bool {
	changed := map[netip.Addr]bool{}
	for _, addr := range append(c.resolver.TakeChangedAddresses(), c.releaseSources()...) {
		if c.backendRefCounts[addr] > 0 && c.updateNextHop(addr) {
			changed[addr] = true
		}
		if c.vipRefCounts[addr] > 0 && c.updateLocalVIP(addr) {
			changed[addr] = true
		}
	}
	return changed
}

// updateNextHop copies the next hop of backend from the resolver, and reports whether it changed. If the resolver
// has none, the previous next hop is kept, unless the backend was a local address.
func (c *NextHopCache) updateNextHop(backend netip.Addr) bool {
	previous := c.NextHops[backend]
	current := c.resolver.GetPath(backend).NextHop
	if current == (plan.NextHop{}) && !previous.Local {
		return false
	}
	sourceChangedOnSameInterface := current.Source != previous.Source && current.Interface == previous.Interface
	if sourceChangedOnSameInterface && c.shouldRetainSource(previous.Source) {
		current.Source = previous.Source
		c.retainedSources[previous.Source] = true
	}
	c.NextHops[backend] = current
	return current != previous
}

// updateLocalVIP records whether vip is a local address, and reports whether that changed.
func (c *NextHopCache) updateLocalVIP(vip netip.Addr) bool {
	wasLocal := c.LocalVIPs[vip]
	c.LocalVIPs[vip] = c.resolver.WatchVIP(vip)
	return c.LocalVIPs[vip] != wasLocal
}

// shouldRetainSource reports whether NAT connections may depend on source, and the host still has that address.
func (c *NextHopCache) shouldRetainSource(source netip.Addr) bool {
	return c.usesNAT() && source.IsValid() && c.resolver.IsLocalAddress(source)
}

// releaseSources removes the entries of retainedSources that no NAT service needs or that are not local addresses, and
// returns the backends that used them. The resolver reports no change for these backends, because their routes already
// have another source.
func (c *NextHopCache) releaseSources() []netip.Addr {
	var backends []netip.Addr
	for source := range c.retainedSources {
		if c.shouldRetainSource(source) {
			continue
		}
		delete(c.retainedSources, source)
		for backend, nextHop := range c.NextHops {
			if nextHop.Source == source {
				backends = append(backends, backend)
			}
		}
	}
	return backends
}
