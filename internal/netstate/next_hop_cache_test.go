package netstate

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

var (
	testVIP     = netip.MustParseAddr("203.0.113.1")
	testSource  = netip.MustParseAddr("192.0.2.1")
	testBackend = netip.MustParseAddr("198.51.100.1")
	testNextHop = plan.NextHop{Interface: 2, MAC: [6]byte{2, 0, 0, 0, 0, 1}, Source: testSource, MTU: 1500}

	httpService  = spec.Address{VIP: testVIP, Ports: spec.Ports{First: 80, Last: 80}, Protocol: spec.TCP}
	httpsService = spec.Address{VIP: testVIP, Ports: spec.Ports{First: 443, Last: 443}, Protocol: spec.TCP}
)

// A fakeResolver is a [PathResolver] whose state the test sets.
type fakeResolver struct {
	nextHops        map[netip.Addr]plan.NextHop
	localAddrs      map[netip.Addr]bool
	watchedBackends map[netip.Addr]bool
	watchedVIPs     map[netip.Addr]bool
	changedAddrs    []netip.Addr
	waitCount       int
}

func (r *fakeResolver) Watch(backends []netip.Addr) {
	for _, backend := range backends {
		r.watchedBackends[backend] = true
	}
}

func (r *fakeResolver) WatchVIP(vip netip.Addr) bool {
	r.watchedVIPs[vip] = true
	return r.localAddrs[vip]
}

func (r *fakeResolver) WaitForNextHops([]netip.Addr)        { r.waitCount++ }
func (r *fakeResolver) Unwatch(backend netip.Addr)          { delete(r.watchedBackends, backend) }
func (r *fakeResolver) UnwatchVIP(vip netip.Addr)           { delete(r.watchedVIPs, vip) }
func (r *fakeResolver) GetPath(backend netip.Addr) Path     { return Path{NextHop: r.nextHops[backend]} }
func (r *fakeResolver) IsLocalAddress(addr netip.Addr) bool { return r.localAddrs[addr] }

func (r *fakeResolver) TakeChangedAddresses() []netip.Addr {
	addrs := r.changedAddrs
	r.changedAddrs = nil
	return addrs
}

func (r *fakeResolver) setNextHop(backend netip.Addr, nextHop plan.NextHop) {
	r.nextHops[backend] = nextHop
	r.changedAddrs = append(r.changedAddrs, backend)
}

// A cacheFixture is a cache over a fake resolver that reaches testBackend through testNextHop.
type cacheFixture struct {
	t        *testing.T
	cache    *NextHopCache
	resolver *fakeResolver
	usesNAT  bool
}

func newCacheFixture(t *testing.T) *cacheFixture {
	f := &cacheFixture{t: t, resolver: &fakeResolver{
		nextHops:        map[netip.Addr]plan.NextHop{testBackend: testNextHop},
		localAddrs:      map[netip.Addr]bool{testSource: true},
		watchedBackends: map[netip.Addr]bool{},
		watchedVIPs:     map[netip.Addr]bool{},
	}}
	f.cache = NewNextHopCache(f.resolver, nil, func() bool { return f.usesNAT })
	return f
}

// addService installs service with testBackend as its only backend.
func (f *cacheFixture) addService(service spec.Address) {
	f.cache.ResolveVIP(service.VIP)
	f.cache.ResolveBackends([]netip.Addr{testBackend})
	f.cache.SetServiceBackends(service, []netip.Addr{testBackend})
	f.cache.PruneUnused()
}

// expectChanges calls ApplyChanges, and compares the addresses that it returns.
func (f *cacheFixture) expectChanges(expected ...netip.Addr) {
	f.t.Helper()
	if actual := slices.Collect(maps.Keys(f.cache.ApplyChanges())); !slices.Equal(actual, expected) {
		f.t.Errorf("changed addresses = %v, expected %v", actual, expected)
	}
}

func (f *cacheFixture) expectNextHop(expected plan.NextHop) {
	f.t.Helper()
	if actual := f.cache.NextHops[testBackend]; actual != expected {
		f.t.Errorf("next hop = %+v, expected %+v", actual, expected)
	}
}

func TestCacheKeepsNextHopWhileKernelHasNone(t *testing.T) {
	f := newCacheFixture(t)
	f.addService(httpService)
	f.resolver.setNextHop(testBackend, plan.NextHop{})
	f.expectChanges()
	f.expectNextHop(testNextHop)
}

func TestCacheDropsLocalNextHopWhenAddressIsRemoved(t *testing.T) {
	f := newCacheFixture(t)
	f.resolver.nextHops[testBackend] = plan.NextHop{Local: true}
	f.addService(httpService)
	f.resolver.setNextHop(testBackend, plan.NextHop{})
	f.expectChanges(testBackend)
	f.expectNextHop(plan.NextHop{})
}

func TestCacheUsesRestoredNextHopUntilResolved(t *testing.T) {
	f := newCacheFixture(t)
	delete(f.resolver.nextHops, testBackend)
	f.cache.RestoreNextHop(testBackend, testNextHop)
	f.cache.WatchBackends([]netip.Addr{testBackend})
	f.addService(httpService)
	f.expectNextHop(testNextHop)
	if f.resolver.waitCount != 0 {
		t.Errorf("the cache waited for neighbour resolution %d times, expected 0", f.resolver.waitCount)
	}

	newNextHop := testNextHop
	newNextHop.MAC[5]++
	f.resolver.setNextHop(testBackend, newNextHop)
	f.expectChanges(testBackend)
	f.expectNextHop(newNextHop)
}

func TestResolveBackendsLeavesChangesToApplyChanges(t *testing.T) {
	f := newCacheFixture(t)
	f.addService(httpService)
	newNextHop := testNextHop
	newNextHop.MAC[5]++
	f.resolver.setNextHop(testBackend, newNextHop)
	f.addService(httpsService)
	f.expectChanges(testBackend)
	f.expectNextHop(newNextHop)
}

func TestCacheReportsVIPBecomingLocal(t *testing.T) {
	f := newCacheFixture(t)
	f.addService(httpService)
	f.resolver.localAddrs[testVIP] = true
	f.resolver.changedAddrs = []netip.Addr{testVIP}
	f.expectChanges(testVIP)
	if !f.cache.LocalVIPs[testVIP] {
		t.Errorf("LocalVIPs = %v, expected %s to be local", f.cache.LocalVIPs, testVIP)
	}
}

func TestCachePrunesAddressesAfterLastService(t *testing.T) {
	f := newCacheFixture(t)
	f.addService(httpService)
	f.addService(httpsService)

	f.cache.RemoveService(httpService)
	f.cache.PruneUnused()
	if !f.resolver.watchedVIPs[testVIP] || !f.resolver.watchedBackends[testBackend] {
		t.Errorf("resolver = %+v with one service left, expected its VIP and backend to be watched", f.resolver)
	}

	f.cache.RemoveService(httpsService)
	f.cache.PruneUnused()
	if len(f.resolver.watchedBackends)+len(f.resolver.watchedVIPs)+len(f.cache.NextHops)+len(f.cache.LocalVIPs) != 0 {
		t.Errorf("resolver = %+v and observations = %+v, expected no addresses", f.resolver, f.cache.Observations)
	}
}

func TestCacheRetainsSNATAddress(t *testing.T) {
	for name, releaseSource := range map[string]func(*cacheFixture){
		"until the address is removed":          func(f *cacheFixture) { delete(f.resolver.localAddrs, testSource) },
		"until the last NAT service is removed": func(f *cacheFixture) { f.usesNAT = false },
	} {
		t.Run(name, func(t *testing.T) {
			f := newCacheFixture(t)
			f.usesNAT = true
			f.addService(httpService)
			newNextHop := testNextHop
			newNextHop.Source = testSource.Next()
			f.resolver.setNextHop(testBackend, newNextHop)
			f.expectChanges()
			f.expectNextHop(testNextHop)

			releaseSource(f)
			f.expectChanges(testBackend)
			f.expectNextHop(newNextHop)
		})
	}
}
