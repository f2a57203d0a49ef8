//go:build linux

package dataplane_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// This file decodes the frames that the load balancer's XDP program transmits. A service's mode determines their
// format: l2 rewrites only the Ethernet header, ipip adds an IP header, and gue adds IP, UDP and GUE headers.

// An ethernetFrame is a frame whose Ethernet header and VLAN tags are decoded.
type ethernetFrame struct {
	sourceMAC, destinationMAC [6]byte
	vlanIDs                   []uint16
	etherType                 layers.EthernetType
	payload                   []byte
}

func decodeEthernet(data []byte) (ethernetFrame, error) {
	var header layers.Ethernet
	if err := header.DecodeFromBytes(data, gopacket.NilDecodeFeedback); err != nil {
		return ethernetFrame{}, err
	}
	frame := ethernetFrame{
		sourceMAC: [6]byte(header.SrcMAC), destinationMAC: [6]byte(header.DstMAC),
		etherType: header.EthernetType, payload: header.Payload,
	}
	for frame.etherType == layers.EthernetTypeDot1Q || frame.etherType == layers.EthernetTypeQinQ {
		var tag layers.Dot1Q
		if err := tag.DecodeFromBytes(frame.payload, gopacket.NilDecodeFeedback); err != nil {
			return ethernetFrame{}, err
		}
		frame.vlanIDs = append(frame.vlanIDs, tag.VLANIdentifier)
		frame.etherType = tag.Type
		frame.payload = tag.Payload
	}
	return frame, nil
}

// A generatedHeader is an IP header that the balancer created, for a tunnel or for an ICMP message.
type generatedHeader struct {
	layer               gopacket.NetworkLayer
	source, destination netip.Addr
	trafficClass        uint8
	flowLabel           uint32
	protocol            layers.IPProtocol
	payload             []byte
	trailerSize         int // trailerSize counts the frame's bytes after the end of the IP packet.
}

// convertIP converts an address that has 4 or 16 bytes.
func convertIP(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address
}

// decodeGeneratedHeader decodes the IP header of frame, and checks the fields that the balancer sets to constants.
func decodeGeneratedHeader(frame ethernetFrame) (header generatedHeader, err error) {
	var isValid bool
	switch frame.etherType {
	case layers.EthernetTypeIPv4:
		ip := &layers.IPv4{}
		if err := ip.DecodeFromBytes(frame.payload, gopacket.NilDecodeFeedback); err != nil {
			return header, err
		}
		header = generatedHeader{
			layer: ip, source: convertIP(ip.SrcIP), destination: convertIP(ip.DstIP), trafficClass: ip.TOS,
			protocol: ip.Protocol, payload: ip.Payload, trailerSize: len(frame.payload) - int(ip.Length),
		}
		isValid = ip.Version == 4 && ip.IHL == 5 && ip.Id == 0 && ip.Flags == layers.IPv4DontFragment &&
			ip.FragOffset == 0 && ip.TTL == 64 && hasValidChecksum(ip)
	case layers.EthernetTypeIPv6:
		ip := &layers.IPv6{}
		if err := ip.DecodeFromBytes(frame.payload, gopacket.NilDecodeFeedback); err != nil {
			return header, err
		}
		header = generatedHeader{
			layer: ip, source: convertIP(ip.SrcIP), destination: convertIP(ip.DstIP), trafficClass: ip.TrafficClass,
			flowLabel: ip.FlowLabel, protocol: ip.NextHeader, payload: ip.Payload,
			trailerSize: len(frame.payload) - 40 - int(ip.Length),
		}
		isValid = ip.Version == 6 && ip.HopLimit == 64
	}
	if !isValid || header.trailerSize < 0 {
		return header, fmt.Errorf("invalid %v header %.40x", frame.etherType, frame.payload)
	}
	return header, nil
}

func hasValidChecksum(layer gopacket.LayerWithChecksum) bool {
	err, result := layer.VerifyChecksum()
	return err == nil && result.Valid
}

// Generic UDP Encapsulation (GUE) uses a fixed destination port, and a source port from the dynamic range.
const (
	gueDestinationPort = 6080
	gueFirstSourcePort = 49152
)

// A delivery is a forwarded frame after the backend has decapsulated it.
type delivery struct {
	backend netip.Addr
	// packet is the client's IP packet. In mode l2 it includes any Ethernet padding.
	packet []byte
	// outer is the tunnel's IP header. It is the zero value in mode l2.
	outer generatedHeader
	// These fields describe the outer UDP header in mode gue.
	sourcePort        uint16
	hasBadUDPChecksum bool
}

// decodeDelivery returns an error unless frame is addressed to the given backend through nextHop, and is encapsulated
// as the service's mode requires.
func decodeDelivery(
	frame ethernetFrame, service spec.Service, backend netip.Addr, nextHop plan.NextHop,
) (delivery, error) {
	vlanIDs := getVLANIDs(nextHop)
	if frame.sourceMAC != nextHop.SourceMAC || !slices.Equal(frame.vlanIDs, vlanIDs) {
		return delivery{}, fmt.Errorf("the frame has source MAC %x and VLAN IDs %v, expected %x and %v",
			frame.sourceMAC, frame.vlanIDs, nextHop.SourceMAC, vlanIDs)
	}
	vip := service.Address.VIP
	if service.Mode == spec.L2 {
		if frame.etherType != getEtherType(vip) {
			return delivery{}, fmt.Errorf("the frame for VIP %s has EtherType %v", vip, frame.etherType)
		}
		return delivery{backend: backend, packet: frame.payload}, nil
	}

	outer, err := decodeGeneratedHeader(frame)
	if err != nil {
		return delivery{}, err
	}
	if outer.source != nextHop.Source || outer.destination != backend {
		return delivery{}, fmt.Errorf("the outer header is from %s to %s, expected from %s to %s",
			outer.source, outer.destination, nextHop.Source, backend)
	}
	innerProtocol := selectByFamily(vip, layers.IPProtocolIPv4, layers.IPProtocolIPv6)
	switch {
	case service.Mode == spec.GUE && outer.protocol == layers.IPProtocolUDP:
		return decapsulateGUE(outer, innerProtocol)
	case service.Mode == spec.IPIP && outer.protocol == innerProtocol:
		return delivery{backend: backend, packet: outer.payload, outer: outer}, nil
	}
	return delivery{}, fmt.Errorf("the outer protocol is %v in mode %s", outer.protocol, service.Mode)
}

func getVLANIDs(nextHop plan.NextHop) []uint16 {
	if nextHop.VLAN == 0 {
		return nil
	}
	return []uint16{nextHop.VLAN}
}

func decapsulateGUE(outer generatedHeader, innerProtocol layers.IPProtocol) (delivery, error) {
	var udp layers.UDP
	if err := udp.DecodeFromBytes(outer.payload, gopacket.NilDecodeFeedback); err != nil {
		return delivery{}, err
	}
	if err := udp.SetNetworkLayerForChecksum(outer.layer); err != nil {
		return delivery{}, err
	}
	packet, hasGUEHeader := bytes.CutPrefix(udp.Payload, []byte{0, byte(innerProtocol), 0, 0})
	// The balancer omits the UDP checksum over IPv4. IPv6 requires it.
	if !hasGUEHeader || udp.DstPort != gueDestinationPort || udp.SrcPort < gueFirstSourcePort ||
		int(udp.Length) != len(outer.payload) || (udp.Checksum == 0) != outer.destination.Is4() {
		return delivery{}, fmt.Errorf("invalid UDP or GUE header %.12x", outer.payload)
	}
	return delivery{
		backend: outer.destination, packet: packet, outer: outer,
		sourcePort: uint16(udp.SrcPort), hasBadUDPChecksum: !hasValidChecksum(&udp),
	}, nil
}

func (d delivery) isEncapsulated() bool { return d.outer.layer != nil }

// matchesPacket reports whether the backend received the sent packet, with no change other than the decremented TTL.
func (d delivery) matchesPacket(sent ipPacket) bool {
	padding, hasPrefix := bytes.CutPrefix(d.packet, sent.buildForwardedIP())
	mayBePadded := !d.isEncapsulated() && len(d.packet) <= minFrameSize-ethernetHeaderSize
	return hasPrefix && (len(padding) == 0 || mayBePadded)
}

// rawHeaders holds the fields of an IP packet's headers, read without validation. gopacket cannot decode corrupt
// packets for the tests, because it rejects errors in parts that the balancer skips, such as the data of an option.
type rawHeaders struct {
	datagramKey
	totalLength int
	protocol    layers.IPProtocol
	// payload extends from the transport header to the end of the frame.
	payload                           []byte
	isLaterFragment, hasMoreFragments bool
}

// A datagramKey identifies the fragments of one datagram. For IPv4, the upper half of id is the protocol.
type datagramKey struct {
	source, destination netip.Addr
	id                  uint32
}

func readUint16(data []byte) int { return int(binary.BigEndian.Uint16(data)) }

// parseRawHeaders parses an IP packet. ok is false if packet is shorter than the fixed IP header.
func parseRawHeaders(packet []byte, isIPv6 bool) (headers rawHeaders, ok bool) {
	switch {
	case isIPv6 && len(packet) >= 40:
		return parseRawIPv6(packet), true
	case !isIPv6 && len(packet) >= 20:
		return parseRawIPv4(packet), true
	}
	return rawHeaders{}, false
}

// parseRawFrame parses the Ethernet and IP headers of data. A header that cannot be parsed is the zero value.
func parseRawFrame(data []byte) (ethernetFrame, rawHeaders) {
	frame, _ := decodeEthernet(data)
	headers, _ := parseRawHeaders(frame.payload, frame.etherType == layers.EthernetTypeIPv6)
	return frame, headers
}

func parseRawIPv4(packet []byte) rawHeaders {
	headerSize := int(packet[0]&0xf) * 4
	return rawHeaders{
		source:           convertIP(packet[12:16]),
		destination:      convertIP(packet[16:20]),
		id:               uint32(readUint16(packet[4:])) | uint32(packet[9])<<16,
		totalLength:      readUint16(packet[2:]),
		protocol:         layers.IPProtocol(packet[9]),
		payload:          packet[min(len(packet), headerSize):],
		isLaterFragment:  readUint16(packet[6:])&0x1fff != 0,
		hasMoreFragments: packet[6]&0x20 != 0,
	}
}

func parseRawIPv6(packet []byte) rawHeaders {
	headers := rawHeaders{
		source:      convertIP(packet[8:24]),
		destination: convertIP(packet[24:40]),
		totalLength: 40 + readUint16(packet[4:]),
		protocol:    layers.IPProtocol(packet[6]),
		payload:     packet[40:],
	}
	for len(headers.payload) >= 8 && !headers.isLaterFragment {
		extension := headers.payload
		size := 8
		switch headers.protocol {
		case layers.IPProtocolIPv6HopByHop, layers.IPProtocolIPv6Routing, layers.IPProtocolIPv6Destination:
			size += int(extension[1]) * 8
		case layers.IPProtocolAH:
			size += int(extension[1]) * 4
		case layers.IPProtocolIPv6Fragment:
			headers.id = binary.BigEndian.Uint32(extension[4:])
			headers.isLaterFragment = readUint16(extension[2:])>>3 != 0
			headers.hasMoreFragments = extension[3]&1 != 0
		default:
			return headers
		}
		headers.protocol = layers.IPProtocol(extension[0])
		headers.payload = extension[min(size, len(extension)):]
	}
	return headers
}

func (h rawHeaders) isFragment() bool { return h.isLaterFragment || h.hasMoreFragments }

func (h rawHeaders) isICMP() bool { return h.protocol == getICMPProtocol(h.destination) }

func (h rawHeaders) isSYN() bool {
	const tcpFlagsOffset = 13
	return h.protocol == layers.IPProtocolTCP && !h.isLaterFragment && len(h.payload) > tcpFlagsOffset &&
		dataplanetest.TCPFlags(h.payload[tcpFlagsOffset])&(flagSYN|flagACK) == flagSYN
}

// parseFlow returns the 5-tuple of a valid TCP or UDP frame, with its source as Client and its destination as VIP.
func parseFlow(frame []byte) dataplanetest.Flow {
	_, headers := parseRawFrame(frame)
	return dataplanetest.Flow{
		Client:   netip.AddrPortFrom(headers.source, binary.BigEndian.Uint16(headers.payload)),
		VIP:      netip.AddrPortFrom(headers.destination, binary.BigEndian.Uint16(headers.payload[2:])),
		Protocol: spec.Protocol(headers.protocol),
	}
}
