//go:build linux

package dataplane_test

import (
	"bytes"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
)

// This file builds IP packets, as input for the load balancer's XDP program and as its expected output. A
// dataplanetest.Flow is a 5-tuple whose source is named Client and whose destination is named VIP.

const (
	flagFIN = dataplanetest.FIN
	flagSYN = dataplanetest.SYN
	flagRST = dataplanetest.RST
	flagACK = dataplanetest.ACK
)

// Sizes and offsets in bytes. The frame offsets apply to a frame without VLAN tags.
const (
	ethernetHeaderSize = 14
	minFrameSize       = 60
	vlanTagSize        = 4
	icmpHeaderSize     = 8

	frameOffsetEtherType    = 12
	frameOffsetIPv4Checksum = ethernetHeaderSize + 10
	frameOffsetIPv4Source   = ethernetHeaderSize + 12

	// These offsets are from the start of the transport header.
	tcpHeaderLengthOffset = 12
	udpLengthOffset       = 4
	udpChecksumOffset     = 6
)

// An ipPacket describes an IPv4 or IPv6 packet in an Ethernet frame. Its methods return modified copies.
type ipPacket struct {
	sourceMAC, destinationMAC [6]byte
	vlanIDs                   []uint16 // The outermost tag is first.

	source, destination netip.Addr
	ttl, trafficClass   uint8
	id                  uint16
	fragment            *fragmentFields // fragment is nil unless the packet is a fragment.

	// These fields apply to IPv4 only.
	options     []layers.IPv4Option
	mayFragment bool // mayFragment is the inverse of the DF (don't fragment) bit.
	// These fields apply to IPv6 only.
	extensionHeaders []layers.IPProtocol
	flowLabel        uint32

	protocol layers.IPProtocol
	payload  []byte // payload includes the transport header.
}

// fragmentFields holds the fragment offset, in bytes, and the More Fragments flag of an IP packet.
type fragmentFields struct {
	byteOffset int
	hasMore    bool
}

// newIPPacket returns a packet that the router delivers to the balancer.
func newIPPacket(source, destination netip.Addr, protocol layers.IPProtocol, payload []byte) ipPacket {
	return ipPacket{
		sourceMAC: dataplanetest.RouterMAC, destinationMAC: dataplanetest.BalancerMAC,
		source: source, destination: destination, ttl: 64, protocol: protocol, payload: payload,
	}
}

// selectByFamily returns ipv4 or ipv6, according to the family of address.
func selectByFamily[T any](address netip.Addr, ipv4, ipv6 T) T {
	if address.Is4() {
		return ipv4
	}
	return ipv6
}

func getIPHeaderSize(address netip.Addr) int { return selectByFamily(address, 20, 40) }

func getICMPProtocol(address netip.Addr) layers.IPProtocol {
	return selectByFamily(address, layers.IPProtocolICMPv4, layers.IPProtocolICMPv6)
}

func getEtherType(address netip.Addr) layers.EthernetType {
	return selectByFamily(address, layers.EthernetTypeIPv4, layers.EthernetTypeIPv6)
}

// getBalancerAddress returns the balancer's own address in the family of address.
func getBalancerAddress(address netip.Addr) netip.Addr {
	return selectByFamily(address, dataplanetest.Source4, dataplanetest.Source6)
}

// getRemoteRouter returns a router's address in the family of address. No flow has that router as its client.
func getRemoteRouter(address netip.Addr) netip.Addr {
	return netip.MustParseAddr(selectByFamily(address, "198.51.100.9", "2001:db8:e::9"))
}

// makePattern returns size bytes without a short period, so that a comparison detects shifted or stale data.
func makePattern(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i%251 + i/251 + 1)
	}
	return data
}

// replaceBytes returns a copy of data in which the bytes from offset on are overwritten with values.
func replaceBytes(data []byte, offset int, values ...byte) []byte {
	data = bytes.Clone(data)
	copy(data[offset:], values)
	return data
}

func reverseFlow(flow dataplanetest.Flow) dataplanetest.Flow {
	return dataplanetest.Flow{Client: flow.VIP, VIP: flow.Client, Protocol: flow.Protocol}
}

// newTransportPacket returns a packet from the client of flow that consists of transportLayers.
func newTransportPacket(flow dataplanetest.Flow, transportLayers ...gopacket.SerializableLayer) ipPacket {
	payload := dataplanetest.Serialize(transportLayers...)
	return newIPPacket(flow.Client.Addr(), flow.VIP.Addr(), layers.IPProtocol(flow.Protocol), payload)
}

// newDataPacket returns a packet from the client of flow that carries data. UDP ignores flags.
func newDataPacket(flow dataplanetest.Flow, flags dataplanetest.TCPFlags, data []byte) ipPacket {
	_, _, transport := flow.BuildLayers(flags)
	return newTransportPacket(flow, transport, gopacket.Payload(data))
}

// newRequest returns a packet from the client of flow that carries dataSize bytes. UDP ignores flags.
func newRequest(flow dataplanetest.Flow, flags dataplanetest.TCPFlags, dataSize int) ipPacket {
	return newDataPacket(flow, flags, makePattern(dataSize))
}

// newRequestOfSize returns a packet from the client of flow whose size, including the IP header, is ipSize.
func newRequestOfSize(flow dataplanetest.Flow, ipSize int) ipPacket {
	transportHeaderSize := 20
	if flow.Protocol == spec.UDP {
		transportHeaderSize = 8
	}
	return newRequest(flow, flagACK, ipSize-getIPHeaderSize(flow.VIP.Addr())-transportHeaderSize)
}

// newReply returns a packet from the VIP to the client of flow that carries dataSize bytes.
func newReply(flow dataplanetest.Flow, dataSize int) ipPacket {
	return newRequest(reverseFlow(flow), flagACK, dataSize)
}

func (p ipPacket) withTTL(ttl uint8) ipPacket {
	p.ttl = ttl
	return p
}

func (p ipPacket) withTrafficClass(trafficClass uint8) ipPacket {
	p.trafficClass = trafficClass
	return p
}

func (p ipPacket) withVLANs(vlanIDs ...uint16) ipPacket {
	p.vlanIDs = vlanIDs
	return p
}

func (p ipPacket) withSource(source netip.Addr) ipPacket {
	p.source = source
	return p
}

func (p ipPacket) withSourceMAC(mac [6]byte) ipPacket {
	p.sourceMAC = mac
	return p
}

func (p ipPacket) withDestinationMAC(mac [6]byte) ipPacket {
	p.destinationMAC = mac
	return p
}

// withoutDF clears the DF bit and sets the IP identification to id.
func (p ipPacket) withoutDF(id uint16) ipPacket {
	p.mayFragment = true
	p.id = id
	return p
}

func (p ipPacket) withPayload(payload []byte) ipPacket {
	p.payload = payload
	return p
}

// withPayloadBytes overwrites the bytes at offset from the start of the transport header. No checksum is updated.
func (p ipPacket) withPayloadBytes(offset int, values ...byte) ipPacket {
	return p.withPayload(replaceBytes(p.payload, offset, values...))
}

// withOptions sets count IPv4 options or IPv6 extension headers of 8 bytes each.
func (p ipPacket) withOptions(count int) ipPacket {
	const streamIDOption = 0x88
	option := layers.IPv4Option{OptionType: streamIDOption, OptionLength: 8, OptionData: makePattern(6)}
	p.options = slices.Repeat([]layers.IPv4Option{option}, count)
	p.extensionHeaders = slices.Repeat([]layers.IPProtocol{layers.IPProtocolIPv6Destination}, count)
	return p
}

// buildFragments splits p into fragments. Each has id as its IP identification, and up to payloadSize bytes of payload.
func (p ipPacket) buildFragments(id uint16, payloadSize int) (fragments []ipPacket) {
	for start := 0; start < len(p.payload); start += payloadSize {
		end := min(start+payloadSize, len(p.payload))
		fragment := p.withoutDF(id).withPayload(p.payload[start:end])
		fragment.fragment = &fragmentFields{byteOffset: start, hasMore: end < len(p.payload)}
		fragments = append(fragments, fragment)
	}
	return fragments
}

// buildIP serializes the packet without its Ethernet header.
func (p ipPacket) buildIP() []byte {
	if p.source.Is6() {
		return p.buildIPv6()
	}
	header := &layers.IPv4{
		Version: 4, TOS: p.trafficClass, Id: p.id, TTL: p.ttl, Protocol: p.protocol,
		SrcIP: p.source.AsSlice(), DstIP: p.destination.AsSlice(), Options: p.options,
	}
	if !p.mayFragment {
		header.Flags = layers.IPv4DontFragment
	}
	if p.fragment != nil {
		header.FragOffset = uint16(p.fragment.byteOffset / 8)
		if p.fragment.hasMore {
			header.Flags |= layers.IPv4MoreFragments
		}
	}
	return dataplanetest.Serialize(header, gopacket.Payload(p.payload))
}

func (p ipPacket) buildIPv6() []byte {
	nextHeader := p.protocol
	payload := p.payload
	if p.fragment != nil {
		header := &layers.IPv6Fragment{
			NextHeader: nextHeader, FragmentOffset: uint16(p.fragment.byteOffset / 8),
			MoreFragments: p.fragment.hasMore, Identification: uint32(p.id) * 0x10001,
		}
		payload = dataplanetest.Serialize(header, gopacket.Payload(payload))
		nextHeader = layers.IPProtocolIPv6Fragment
	}
	for _, headerType := range slices.Backward(p.extensionHeaders) {
		header := []byte{byte(nextHeader), 0, 0, 0, 0, 0, 0, 0}
		switch headerType {
		case layers.IPProtocolAH: // The length field is the number of 4-byte words, minus 2.
			header = append(replaceBytes(header, 1, 4), makePattern(16)...)
		case layers.IPProtocolIPv6Routing: // The routing type is 2, and no segments are left.
			header = append(replaceBytes(header, 1, 2, 2), p.destination.AsSlice()...)
		}
		payload = append(header, payload...)
		nextHeader = headerType
	}
	header := &layers.IPv6{
		Version: 6, TrafficClass: p.trafficClass, FlowLabel: p.flowLabel, HopLimit: p.ttl, NextHeader: nextHeader,
		SrcIP: p.source.AsSlice(), DstIP: p.destination.AsSlice(),
	}
	return dataplanetest.Serialize(header, gopacket.Payload(payload))
}

// buildFrame serializes the packet as an Ethernet frame, padded to minFrameSize.
func (p ipPacket) buildFrame() []byte {
	etherType := getEtherType(p.source)
	innermostFirst := []gopacket.SerializableLayer{gopacket.Payload(p.buildIP())}
	for _, vlanID := range slices.Backward(p.vlanIDs) {
		innermostFirst = append(innermostFirst, &layers.Dot1Q{VLANIdentifier: vlanID, Type: etherType})
		etherType = layers.EthernetTypeDot1Q
	}
	if len(p.vlanIDs) > 1 {
		etherType = layers.EthernetTypeQinQ
	}
	ethernet := &layers.Ethernet{SrcMAC: p.sourceMAC[:], DstMAC: p.destinationMAC[:], EthernetType: etherType}
	innermostFirst = append(innermostFirst, ethernet)
	slices.Reverse(innermostFirst)
	return dataplanetest.Serialize(innermostFirst...)
}

// buildForwardedIP serializes the packet as a backend must receive it, with the TTL decremented.
func (p ipPacket) buildForwardedIP() []byte { return p.withTTL(p.ttl - 1).buildIP() }
