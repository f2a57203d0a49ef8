package health

import (
	"cmp"
	"net/netip"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Target describes the health check of one backend of a service.
type Target struct {
	Key   spec.BackendKey
	Check spec.Health
	// OnDown says whether the backend keeps its established connections while it is down.
	OnDown spec.OnDown
	// Address is the destination of the probes.
	Address netip.AddrPort
	// Path sends the probes through the data plane, like client packets. If it is zero, they use ordinary sockets.
	Path probe.Path
}

// BuildTarget returns the health check for a backend of service. The observed parameter holds the host's next hops and
// local addresses. hostAddr is an address of this host in the VIP's family, or is invalid if the host has none. ok is
// false if the service has no health check or the backend cannot be probed; target.Key is set in either case.
func BuildTarget(
	service plan.Service, backend plan.Backend, observed plan.Observations, hostAddr netip.Addr,
) (target Target, ok bool) {
	vip := service.Address.VIP
	nextHop := backend.NextHop
	port, isServicePort := spec.Service{Address: service.Address, Settings: service.Settings}.CheckPort()
	target = Target{
		Key:     spec.BackendKey{Service: service.Address, Backend: backend.Address},
		Check:   service.Health,
		OnDown:  service.OnDown,
		Address: netip.AddrPortFrom(backend.Address.Addr, cmp.Or(service.Health.Port, backend.Address.Port, port)),
	}

	// A configured tunnel source replaces the route's source in nextHop, and need not be an address of this host.
	isRouteSource := len(observed.TunnelSources) == 0
	source := hostAddr
	if isRouteSource && nextHop.Source.BitLen() == hostAddr.BitLen() && nextHop.Source != vip &&
		nextHop.Source.IsGlobalUnicast() {
		source = nextHop.Source
	}
	// With direct server return, a probe of the service's own port goes to the VIP, as client packets do.
	if isServicePort && service.Mode != spec.NAT && (nextHop.Local || source.IsValid()) {
		target.Address = netip.AddrPortFrom(vip, port)
		if !nextHop.Local {
			target.Path = probe.Path{
				Source:  source,
				VIP:     vip,
				Mode:    service.Mode,
				Backend: backend.Address.Addr,
				NextHop: nextHop,
				MTU:     backend.MTU,
			}
		}
	}

	hasNextHop := nextHop != plan.NextHop{}
	canReceiveReplies := nextHop.Local || !LacksProbeSource(service.Mode, vip, hostAddr)
	return target, service.Health.Type != spec.NoCheck && hasNextHop && canReceiveReplies
}

// LacksProbeSource reports whether hostAddr, the best source address that this host has, is unusable for probes. With
// direct server return, the VIP is also a local address of each backend, so a reply to the VIP never leaves the
// backend.
func LacksProbeSource(mode spec.Mode, vip, hostAddr netip.Addr) bool {
	return hostAddr == vip && mode != spec.NAT
}

func (t Target) hasPath() bool { return t.Path != probe.Path{} }

func (t Target) isTunneled() bool { return t.hasPath() && t.Path.Mode != spec.L2 }

// canProbeTunnel reports whether an encapsulated ping to the backend's own address is decapsulated in the same way
// as packets for the VIP. Each of the kernel's tunnel devices accepts one inner address family.
func (t Target) canProbeTunnel() bool {
	return t.isTunneled() && t.Key.Backend.Addr.Is4() == t.Path.VIP.Is4()
}

// formatAddress returns the destination of the probes for messages. A ping has no port.
func (t Target) formatAddress() string {
	if t.Check.Type == spec.PingCheck {
		return t.Address.Addr().String()
	}
	return t.Address.String()
}
