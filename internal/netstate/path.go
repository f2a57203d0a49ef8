// Package netstate reads the host's network state: next hops, path MTUs, local addresses and free ports.
//
// A [Resolver] mirrors the kernel's current routes and neighbour entries. A [NextHopCache] on top of it keeps
// each backend's last valid next hop, so that forwarding continues while the kernel has none.
package netstate

import (
	"fmt"
	"net/netip"

	"github.com/lbctl/lbctl/internal/plan"
)

// A Path is the result of resolving the route and the next hop's MAC address for one backend.
type Path struct {
	// NextHop is zero if Err is set.
	NextHop plan.NextHop
	// IsOnLinkOrLocal means that the backend is this host or is on-link, and IsViaGateway that it is behind a router.
	// Both are false without a usable route. Neither implies that the MAC address is resolved.
	IsOnLinkOrLocal, IsViaGateway bool
	// Err explains why there is no next hop. Its message includes a remedy, unless it is an
	// [UnattachedInterfaceError].
	Err error
}

// An UnattachedInterfaceError reports a route through an interface on which the XDP program does not run.
type UnattachedInterfaceError struct {
	Backend       netip.Addr
	InterfaceName string
}

func (e UnattachedInterfaceError) Error() string {
	return fmt.Sprintf("the route to %s leaves through %s", e.Backend, e.InterfaceName)
}
