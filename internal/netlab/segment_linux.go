package netlab

import (
	"fmt"
	"net/netip"
)

// A Segment is an Ethernet broadcast domain with one subnet of each family.
type Segment struct {
	// Bridge is the router's interface on the segment, and Gateway holds its addresses.
	Bridge  Interface
	Gateway Addrs
	Subnet  Prefixes
	// Ports are the router's ends of the veth pairs, in creation order.
	Ports []Interface

	mtu int
}

// A LinkKind selects the type of a node's interface.
type LinkKind int

const (
	// PlainVeth is a veth whose peer has no XDP program.
	PlainVeth LinkKind = iota
	// NativeXDP is a veth whose peer has an XDP_PASS program, and so accepts the frames that native XDP transmits.
	NativeXDP
	// GenericXDP is a bridge with a veth as its port. A bridge supports only generic XDP.
	GenericXDP
)

func newSegment(router *Host, bridgeName, ipv4Subnet, ipv6Subnet string, mtu int) *Segment {
	subnet := mustParsePrefixes(ipv4Subnet, ipv6Subnet)
	return &Segment{Bridge: Interface{router, bridgeName}, Gateway: subnet.getAddrsAt(1), Subnet: subnet, mtu: mtu}
}

func (s *Segment) createBridge() error {
	if err := s.Bridge.addBridge(s.mtu); err != nil {
		return err
	}
	return s.assignAddresses(s.Bridge, s.Gateway)
}

// AddInterface creates iface on the segment, and assigns and returns the next free addresses.
func (s *Segment) AddInterface(iface Interface, kind LinkKind) (Addrs, error) {
	if _, err := s.AddUnaddressedInterface(iface, kind); err != nil {
		return Addrs{}, err
	}
	addrs := s.Subnet.getAddrsAt(1 + len(s.Ports))
	if !s.Subnet[IPv4].Contains(addrs[IPv4].Next()) {
		return Addrs{}, fmt.Errorf("add interface %s: subnet %s has no free address", iface.Name, s.Subnet[IPv4])
	}
	return addrs, s.assignAddresses(iface, addrs)
}

// AddUnaddressedInterface creates iface on the segment without an address, and returns its port on the bridge.
func (s *Segment) AddUnaddressedInterface(iface Interface, kind LinkKind) (Interface, error) {
	port := Interface{s.Bridge.Host, fmt.Sprint(s.Bridge.Name, len(s.Ports)+1)}
	s.Ports = append(s.Ports, port)
	peer := iface
	if kind == GenericXDP {
		peer.Name += "-port"
	}
	if err := AddVethPair(port, peer, s.mtu); err != nil {
		return port, err
	}
	switch kind {
	case NativeXDP:
		if err := port.AttachPassProgram(); err != nil {
			return port, err
		}
	case GenericXDP:
		if err := iface.addBridge(s.mtu); err != nil {
			return port, err
		}
		if err := iface.addPort(peer.Name); err != nil {
			return port, err
		}
	}
	return port, s.Bridge.addPort(port.Name)
}

func (s *Segment) assignAddresses(iface Interface, addrs Addrs) error {
	for _, family := range Families {
		if err := iface.AddAddress(netip.PrefixFrom(addrs[family], s.Subnet[family].Bits())); err != nil {
			return err
		}
	}
	return nil
}
