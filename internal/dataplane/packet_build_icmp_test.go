//go:build linux

package dataplane_test

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
)

// This file builds ICMP messages, as input for the load balancer's XDP program and as its expected output. An ICMP
// error quotes the start of the packet that caused it. A reply is a packet from the VIP to a client.

// An icmpKind holds the type and code of an ICMP message in each IP version.
type icmpKind struct {
	ipv4 layers.ICMPv4TypeCode
	ipv6 layers.ICMPv6TypeCode
}

func newICMPKind(type4, code4, type6, code6 uint8) icmpKind {
	return icmpKind{layers.CreateICMPv4TypeCode(type4, code4), layers.CreateICMPv6TypeCode(type6, code6)}
}

var (
	icmpEchoRequest      = newICMPKind(layers.ICMPv4TypeEchoRequest, 0, layers.ICMPv6TypeEchoRequest, 0)
	icmpEchoReply        = newICMPKind(layers.ICMPv4TypeEchoReply, 0, layers.ICMPv6TypeEchoReply, 0)
	icmpRedirect         = newICMPKind(layers.ICMPv4TypeRedirect, 0, layers.ICMPv6TypeRedirect, 0)
	icmpTimeExceeded     = newICMPKind(layers.ICMPv4TypeTimeExceeded, 0, layers.ICMPv6TypeTimeExceeded, 0)
	icmpParameterProblem = newICMPKind(layers.ICMPv4TypeParameterProblem, 0, layers.ICMPv6TypeParameterProblem, 0)

	icmpTooBig = newICMPKind(
		layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodeFragmentationNeeded,
		layers.ICMPv6TypePacketTooBig, 0)
	icmpPortUnreachable = newICMPKind(
		layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodePort,
		layers.ICMPv6TypeDestinationUnreachable, layers.ICMPv6CodePortUnreachable)

	icmpErrorKinds = []icmpKind{icmpTooBig, icmpPortUnreachable, icmpTimeExceeded, icmpParameterProblem}
)

// newPacket returns an ICMP message. restOfHeader is the second 32-bit word of the header, which holds the MTU of a
// Packet Too Big error, or the identifier and sequence number of an echo.
func (k icmpKind) newPacket(source, destination netip.Addr, restOfHeader uint32, data []byte) ipPacket {
	if source.Is4() {
		header := &layers.ICMPv4{TypeCode: k.ipv4, Id: uint16(restOfHeader >> 16), Seq: uint16(restOfHeader)}
		payload := dataplanetest.Serialize(header, gopacket.Payload(data))
		return newIPPacket(source, destination, layers.IPProtocolICMPv4, payload)
	}
	header := &layers.ICMPv6{TypeCode: k.ipv6}
	// SetNetworkLayerForChecksum fails only for a layer other than IPv4 or IPv6.
	_ = header.SetNetworkLayerForChecksum(&layers.IPv6{SrcIP: source.AsSlice(), DstIP: destination.AsSlice()})
	body := append(binary.BigEndian.AppendUint32(nil, restOfHeader), data...)
	payload := dataplanetest.Serialize(header, gopacket.Payload(body))
	return newIPPacket(source, destination, layers.IPProtocolICMPv6, payload)
}

// newRouterError returns the error that a remote router sends to the source of original. The error quotes up to
// quoteSize bytes of original.
func (k icmpKind) newRouterError(original ipPacket, mtu uint32, quoteSize int) ipPacket {
	quote := original.buildIP()
	quote = quote[:min(quoteSize, len(quote))]
	return k.newPacket(getRemoteRouter(original.source), original.source, mtu, quote)
}

// newTooBigForReply returns a router's Packet Too Big error to the VIP. It quotes a whole empty reply of flow.
func newTooBigForReply(flow dataplanetest.Flow) ipPacket {
	return icmpTooBig.newRouterError(newReply(flow, 0), 1280, 99)
}

// newTooBigForLargeReply is like newTooBigForReply, but the quoted reply is truncated.
func newTooBigForLargeReply(flow dataplanetest.Flow) ipPacket {
	return icmpTooBig.newRouterError(newReply(flow, 1400), 1280, 520)
}

// buildICMPResponse returns a message from the destination of p to its source, on the link on which p arrived.
func (p ipPacket) buildICMPResponse(kind icmpKind, restOfHeader uint32, data []byte) ipPacket {
	response := kind.newPacket(p.destination, p.source, restOfHeader, data)
	return response.withSourceMAC(p.destinationMAC).withDestinationMAC(p.sourceMAC).withVLANs(p.vlanIDs...)
}

// buildICMPError returns the error that the balancer must send for p. It quotes as much of p as fits in a packet of
// 576 bytes (RFC 1812, section 4.3.2.3) or 1,280 bytes (RFC 4443, section 2.4).
func (p ipPacket) buildICMPError(kind icmpKind, mtu int) ipPacket {
	maxQuoteSize := selectByFamily(p.destination, 576, 1280) - getIPHeaderSize(p.destination) - icmpHeaderSize
	quote := p.buildIP()
	return p.buildICMPResponse(kind, uint32(mtu), quote[:min(len(quote), maxQuoteSize)])
}
