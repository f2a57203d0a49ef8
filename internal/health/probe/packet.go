package probe

import (
	"net/netip"
	"syscall"
)

const (
	protocolICMP   = syscall.IPPROTO_ICMP
	protocolICMPv6 = syscall.IPPROTO_ICMPV6
	protocolTCP    = syscall.IPPROTO_TCP
	protocolUDP    = syscall.IPPROTO_UDP

	// Header sizes are in bytes, and exclude options.
	ipv4HeaderSize = 20
	ipv6HeaderSize = 40
	tcpHeaderSize  = 20
	udpHeaderSize  = 8
	icmpHeaderSize = 8

	tcpFlagFIN = 0x01
	tcpFlagSYN = 0x02
	tcpFlagRST = 0x04
	tcpFlagPSH = 0x08
	tcpFlagACK = 0x10

	tcpOptionEnd     = 0
	tcpOptionNOP     = 1
	tcpOptionMSS     = 2
	tcpOptionMSSSize = 4
)

// An icmpVersion holds the numbers that differ between ICMP and ICMPv6.
type icmpVersion struct {
	protocol                                        uint8
	echoRequestType, echoReplyType, unreachableType uint8
	portUnreachableCode                             uint8
}

var (
	icmpV4 = icmpVersion{
		protocol: protocolICMP, echoRequestType: 8, echoReplyType: 0, unreachableType: 3, portUnreachableCode: 3,
	}
	icmpV6 = icmpVersion{
		protocol: protocolICMPv6, echoRequestType: 128, echoReplyType: 129, unreachableType: 1, portUnreachableCode: 4,
	}
)

func getICMPVersion(addr netip.Addr) icmpVersion {
	if addr.Is4() {
		return icmpV4
	}
	return icmpV6
}

func getIPHeaderSize(addr netip.Addr) int {
	if addr.Is4() {
		return ipv4HeaderSize
	}
	return ipv6HeaderSize
}

// A packet is a decoded TCP segment, UDP datagram, echo reply or ICMP error.
type packet struct {
	flow    flowKey
	payload []byte
	// icmpErr is set for an ICMP error. In that case flow and seq come from the quoted packet.
	icmpErr error

	// The remaining fields are those of the TCP header. mss is 0 without an MSS option.
	seq, ack    uint32
	flags       uint8
	window, mss uint16
}

func (p packet) hasFlag(flag uint8) bool { return p.flags&flag != 0 }

// newEchoFlow returns the flow key of a ping. The key has no local address, because a raw socket does not report
// the destination address of a reply.
func newEchoFlow(remote netip.Addr, sequence uint16) flowKey {
	return flowKey{
		local:    netip.AddrPortFrom(netip.Addr{}, sequence),
		remote:   netip.AddrPortFrom(remote, 0),
		protocol: getICMPVersion(remote).protocol,
	}
}
