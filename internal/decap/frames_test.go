//go:build linux

package decap_test

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
)

// An ipFamily holds the test addresses and the protocol constants of one IP version.
type ipFamily struct {
	name                           string
	client, vip, balancer, backend netip.Addr
	remote                         netip.Addr // An address that the backend does not have.
	etherType                      layers.EthernetType
	tunnelProtocol                 layers.IPProtocol // The outer protocol number for an inner packet of this family.
	headerSize                     int
}

var (
	ipv4 = ipFamily{
		name:           "IPv4",
		client:         netip.MustParseAddr("198.18.0.1"),
		vip:            netip.MustParseAddr("203.0.113.1"),
		balancer:       netip.MustParseAddr("192.0.2.17"),
		backend:        netip.MustParseAddr("192.0.2.100"),
		remote:         netip.MustParseAddr("198.51.100.1"),
		etherType:      layers.EthernetTypeIPv4,
		tunnelProtocol: layers.IPProtocolIPv4,
		headerSize:     20,
	}
	ipv6 = ipFamily{
		name:           "IPv6",
		client:         netip.MustParseAddr("2001:db8:c::1"),
		vip:            netip.MustParseAddr("2001:db8:f::1"),
		balancer:       netip.MustParseAddr("2001:db8:b::11"),
		backend:        netip.MustParseAddr("2001:db8:b::100"),
		remote:         netip.MustParseAddr("2001:db8:e::1"),
		etherType:      layers.EthernetTypeIPv6,
		tunnelProtocol: layers.IPProtocolIPv6,
		headerSize:     40,
	}
	families = []ipFamily{ipv4, ipv6}
)

type layer = gopacket.SerializableLayer

// An ipHeader holds the fields of an IP header that the tests vary.
type ipHeader struct {
	family              ipFamily
	source, destination netip.Addr
	trafficClass        uint8
	id                  uint16 // IPv4 only.
}

func (h ipHeader) buildLayer(protocol layers.IPProtocol) layer {
	if h.source.Is4() {
		return &layers.IPv4{
			Version: 4, TTL: 60, TOS: h.trafficClass, Id: h.id, Protocol: protocol,
			SrcIP: h.source.AsSlice(), DstIP: h.destination.AsSlice(),
		}
	}
	return &layers.IPv6{
		Version: 6, HopLimit: 60, TrafficClass: h.trafficClass, FlowLabel: 0xfedcb, NextHeader: protocol,
		SrcIP: h.source.AsSlice(), DstIP: h.destination.AsSlice(),
	}
}

// A headerEditor returns the layers that replace an outer IP header.
type headerEditor func(ip layer) []layer

// A tunnelPacket describes an encapsulated packet from a balancer.
type tunnelPacket struct {
	useGUE       bool
	inner, outer ipHeader
	vlanIDs      []uint16
	payloadSize  int
	editOuter    headerEditor // May be nil.
}

// listTunnelPackets returns a packet for each combination of inner family, outer family, and IP-in-IP or GUE.
func listTunnelPackets() []tunnelPacket {
	var packets []tunnelPacket
	for _, useGUE := range []bool{false, true} {
		for _, inner := range families {
			for _, outer := range families {
				packets = append(packets, newTunnelPacket(useGUE, inner, outer))
			}
		}
	}
	return packets
}

func newTunnelPacket(useGUE bool, inner, outer ipFamily) tunnelPacket {
	return tunnelPacket{
		useGUE:      useGUE,
		inner:       ipHeader{family: inner, source: inner.client, destination: inner.vip},
		outer:       ipHeader{family: outer, source: outer.balancer, destination: outer.backend},
		payloadSize: 40,
	}
}

func (p tunnelPacket) String() string {
	mode := "ipip"
	if p.useGUE {
		mode = "gue"
	}
	return fmt.Sprintf("%s/%s_in_%s", mode, p.inner.family.name, p.outer.family.name)
}

// serializeFrame returns a frame with the VLAN tags of p, followed by the payload layers, whose EtherType is etherType.
func (p tunnelPacket) serializeFrame(etherType layers.EthernetType, payload ...layer) []byte {
	for _, id := range slices.Backward(p.vlanIDs) {
		payload = append([]layer{&layers.Dot1Q{Priority: 5, VLANIdentifier: id, Type: etherType}}, payload...)
		etherType = layers.EthernetTypeDot1Q
	}
	if len(p.vlanIDs) > 1 {
		etherType = layers.EthernetTypeQinQ
	}
	ethernet := &layers.Ethernet{
		SrcMAC: dataplanetest.BalancerMAC[:], DstMAC: dataplanetest.RouterMAC[:], EthernetType: etherType,
	}
	return dataplanetest.Serialize(append([]layer{ethernet}, payload...)...)
}

func (p tunnelPacket) buildInnerPacket() gopacket.Payload {
	payload := make([]byte, p.payloadSize)
	for i := range payload {
		payload[i] = byte(i%251 + 1)
	}
	return dataplanetest.Serialize(p.inner.buildLayer(layers.IPProtocolTCP), gopacket.Payload(payload))
}

// buildDecapsulatedFrame returns the frame that the host must receive for p.
func (p tunnelPacket) buildDecapsulatedFrame() []byte {
	return p.serializeFrame(p.inner.family.etherType, p.buildInnerPacket())
}

// buildFrame returns the encapsulated frame.
func (p tunnelPacket) buildFrame() []byte {
	ip := p.outer.buildLayer(p.inner.family.tunnelProtocol)
	payload := []layer{p.buildInnerPacket()}
	if p.useGUE {
		ip = p.outer.buildLayer(layers.IPProtocolUDP)
		udp := &layers.UDP{SrcPort: 50000, DstPort: 6080}
		_ = udp.SetNetworkLayerForChecksum(ip.(gopacket.NetworkLayer)) // It fails only for a layer that is not IP.
		gue := gopacket.Payload{0, byte(p.inner.family.tunnelProtocol), 0, 0}
		payload = []layer{udp, gue, p.buildInnerPacket()}
	}
	headers := []layer{ip}
	if p.editOuter != nil {
		headers = p.editOuter(ip)
	}
	return p.serializeFrame(p.outer.family.etherType, append(headers, payload...)...)
}

// getInnerOffset returns the offset of the inner packet in the result of buildFrame.
func (p tunnelPacket) getInnerOffset() int { return len(p.buildFrame()) - len(p.buildInnerPacket()) }

// addOptions is a headerEditor that adds IPv4 options, or the IPv6 tunnel encapsulation limit of RFC 2473.
func addOptions(ip layer) []layer {
	if header, ok := ip.(*layers.IPv4); ok {
		const noOperation = 1
		header.Options = slices.Repeat([]layers.IPv4Option{{OptionType: noOperation}}, 8)
		return []layer{header}
	}
	header := ip.(*layers.IPv6)
	encapsulationLimit := gopacket.Payload{byte(header.NextHeader), 0, 4, 1, 4, 1, 1, 0}
	header.NextHeader = layers.IPProtocolIPv6Destination
	return []layer{header, encapsulationLimit}
}

// newFragmentEditor returns a headerEditor that turns the packet into a fragment.
func newFragmentEditor(offset uint16, hasMoreFragments bool) headerEditor {
	return func(ip layer) []layer {
		if header, ok := ip.(*layers.IPv4); ok {
			header.FragOffset = offset
			if hasMoreFragments {
				header.Flags = layers.IPv4MoreFragments
			}
			return []layer{header}
		}
		header := ip.(*layers.IPv6)
		fragment := &layers.IPv6Fragment{
			NextHeader: header.NextHeader, FragmentOffset: offset, MoreFragments: hasMoreFragments,
		}
		header.NextHeader = layers.IPProtocolIPv6Fragment
		return []layer{header, fragment}
	}
}
