package netstate

import (
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

// pathMTULifetime is how long a reported path MTU stays valid (RFC 1191, section 6.3).
const pathMTULifetime = 10 * time.Minute

// LearnPathMTU handles an ICMP "fragmentation needed" or "packet too big" error for an encapsulated packet from source
// to backend. It reports whether the path MTU was lowered. The ICMP error is ignored if source is not this host's
// tunnel source. An mtu below the minimum of the address family is replaced by that minimum.
func (c *NextHopCache) LearnPathMTU(source, backend netip.Addr, mtu int) bool {
	mtu = max(mtu, spec.MinMTU)
	if backend.Is6() {
		mtu = max(mtu, spec.MinIPv6MTU)
	}
	nextHop := c.NextHops[backend]
	if source != c.SelectTunnelSource(nextHop) || mtu >= nextHop.MTU {
		return false
	}
	if currentMTU, ok := c.PathMTUs[backend]; ok && mtu >= currentMTU {
		return false
	}
	c.SetPathMTU(backend, mtu)
	return true
}

// SetPathMTU sets the path MTU of backend, and restarts its lifetime.
func (c *NextHopCache) SetPathMTU(backend netip.Addr, mtu int) {
	c.PathMTUs[backend] = mtu
	c.pathMTUExpiry[backend] = time.Now().Add(pathMTULifetime)
}

// ExpirePathMTUs deletes the path MTUs whose expiry is before the given time, so that tunnels try the link MTU again in
// case the route has changed. It returns the set of affected backends.
func (c *NextHopCache) ExpirePathMTUs(now time.Time) map[netip.Addr]bool {
	expired := map[netip.Addr]bool{}
	for backend, expiry := range c.pathMTUExpiry {
		if now.After(expiry) {
			expired[backend] = true
			delete(c.PathMTUs, backend)
			delete(c.pathMTUExpiry, backend)
		}
	}
	return expired
}
