package netstate

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/plan"
)

// A route is the result of a route lookup for one backend. Routes are compared with == to detect changes.
type route struct {
	// nextHop lacks the destination MAC address, which comes from the neighbour.
	nextHop   plan.NextHop
	neighbour neighbourKey
	// err is set if the route is unusable. Its dynamic type is a value type, so that equal errors compare equal.
	err error
}

// A routeError gives the cause of an unusable route, and a remedy.
type routeError string

func (e routeError) Error() string { return string(e) }

func newUnusableRoute(format string, args ...any) route {
	return route{err: routeError(fmt.Sprintf(format, args...))}
}

// lookupRoute returns the route that the kernel would use to send to backend.
func (s linkSnapshot) lookupRoute(client netlinkClient, backend netip.Addr) route {
	kernelRoutes, err := client.RouteGet(backend.AsSlice())
	if err != nil || len(kernelRoutes) == 0 {
		return newUnusableRoute("this host has no route to %s; "+
			"check that the interface is up and has an address, or add a route with 'ip route add'", backend)
	}
	kernelRoute := kernelRoutes[0]
	link := s.byIndex[kernelRoute.LinkIndex]
	switch {
	case kernelRoute.Type == unix.RTN_LOCAL:
		return route{nextHop: plan.NextHop{Local: true}}
	case kernelRoute.Type != unix.RTN_UNICAST:
		return newUnusableRoute("%s is a broadcast or anycast address; specify the server's unicast address", backend)
	case link.egressIndex == 0:
		return route{err: UnattachedInterfaceError{Backend: backend, InterfaceName: link.name}}
	}

	nextHop := plan.NextHop{
		Interface: link.egressIndex,
		VLAN:      link.vlanID,
		SourceMAC: link.mac,
		Source:    toAddr(kernelRoute.Src),
		MTU:       link.mtu,
	}
	if kernelRoute.MTU > 0 {
		nextHop.MTU = min(nextHop.MTU, kernelRoute.MTU)
	}
	neighbourAddr := getGateway(kernelRoute)
	if !neighbourAddr.IsValid() {
		nextHop.OnLink = true
		neighbourAddr = backend
	}
	isSourceUnroutable := backend.Is6() && !nextHop.OnLink && nextHop.Source.IsLinkLocalUnicast()
	if !nextHop.Source.IsValid() || isSourceUnroutable {
		return newUnusableRoute("this host has no source address for %s; add an address to %s", backend, link.name)
	}
	return route{nextHop: nextHop, neighbour: neighbourKey{linkIndex: kernelRoute.LinkIndex, addr: neighbourAddr}}
}

// getGateway returns the gateway of kernelRoute, or an invalid address if the destination is on-link.
func getGateway(kernelRoute netlink.Route) netip.Addr {
	if via, ok := kernelRoute.Via.(*netlink.Via); ok { // An IPv4 route can have an IPv6 gateway.
		return toAddr(via.Addr)
	}
	return toAddr(kernelRoute.Gw)
}

// selectSource returns the source address of route, or another address of the same link if the source is an IPv6 VIP.
// The kernel selects among all IPv6 addresses of an interface, but the VIP is also a local address of the backends, and
// they accept encapsulated packets only from the balancer's own address.
func (s linkSnapshot) selectSource(route route, localVIPs map[netip.Addr]bool) netip.Addr {
	source := route.nextHop.Source
	if !source.Is6() || !localVIPs[source] {
		return source
	}
	addrs := s.byIndex[route.neighbour.linkIndex].addrs
	isUsable := func(addr netip.Addr) bool { return isGlobalInFamily(addr, source) && !localVIPs[addr] }
	if index := slices.IndexFunc(addrs, isUsable); index >= 0 {
		return addrs[index]
	}
	return source
}
