package plan

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/spec"
)

// A NextHop is the link-layer route to a backend. The zero value means that there is none.
type NextHop struct {
	// Local is set if the backend is this host. All other fields are then zero.
	Local bool
	// Interface is the index of the egress interface.
	Interface int
	// VLAN is the ID for the 802.1Q tag, or 0 for an untagged frame.
	VLAN uint16
	// MAC and SourceMAC are the destination and source addresses of the Ethernet header.
	MAC       [6]byte
	SourceMAC [6]byte
	// Source is this host's source address for packets to the backend.
	Source netip.Addr
	// MTU is in bytes. It is the MTU of the interface, or of the route if that is lower.
	MTU int
	// OnLink is set if MAC belongs to the backend, and not to a router.
	OnLink bool
}

// Observations holds the state of the network that a plan depends on.
type Observations struct {
	// NextHops is keyed by backend address.
	NextHops map[netip.Addr]NextHop
	// PathMTUs holds, by backend address, the path MTUs that ICMP errors reported for tunnels.
	PathMTUs map[netip.Addr]int
	// LocalVIPs contains the VIPs that are also addresses of this host.
	LocalVIPs map[netip.Addr]bool
	// TunnelSources holds the configured outer source addresses, at most one per address family.
	TunnelSources []netip.Addr
}

// NewObservations returns empty observations with allocated maps.
func NewObservations() Observations {
	return Observations{
		NextHops:  map[netip.Addr]NextHop{},
		PathMTUs:  map[netip.Addr]int{},
		LocalVIPs: map[netip.Addr]bool{},
	}
}

// SelectTunnelSource returns the outer source address for packets that are encapsulated and sent
// through hop: the configured address of the same family, or else hop.Source.
func (o Observations) SelectTunnelSource(hop NextHop) netip.Addr {
	for _, source := range o.TunnelSources {
		if source.BitLen() == hop.Source.BitLen() {
			return source
		}
	}
	return hop.Source
}

// canForwardVia reports whether the mode of s can deliver packets to a backend through hop.
func (s Service) canForwardVia(hop NextHop) bool {
	if hop.Local {
		// Unless this host has the VIP, its network stack would route the packets back out.
		return s.LocalVIP && s.Mode != spec.NAT
	}
	// Mode l2 changes only the MAC address, so its packets cannot cross a router.
	return hop.OnLink || s.Mode != spec.L2
}
