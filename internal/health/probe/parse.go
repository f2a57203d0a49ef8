package probe

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"github.com/lbctl/lbctl/bpf"
)

// An ipPacket is a decoded IPv4 or IPv6 header with its payload.
type ipPacket struct {
	source, destination netip.Addr
	protocol            uint8
	payload             []byte
	// isTruncated means that the payload is shorter than the header declares, as in the original packet that an ICMP
	// error quotes.
	isTruncated bool
}

// parsePacket decodes an IP packet from the transport. It verifies no checksums, because a sender on the same
// machine leaves them partial for checksum offload.
func parsePacket(data []byte) (_ packet, ok bool) {
	ip, ok := parseIP(data)
	switch {
	case !ok || ip.isTruncated:
		return packet{}, false
	case ip.protocol == protocolTCP:
		return parseTCP(ip)
	case ip.protocol == protocolUDP && len(ip.payload) >= udpHeaderSize:
		return packet{flow: ip.getInboundFlow(), payload: ip.payload[udpHeaderSize:]}, true
	case ip.protocol == getICMPVersion(ip.source).protocol:
		return parseICMP(ip)
	}
	return packet{}, false
}

// parseIP decodes an IP header. It rejects IPv4 fragments, and does not skip IPv6 extension headers.
func parseIP(data []byte) (ip ipPacket, ok bool) {
	var headerSize, totalSize int
	switch {
	case len(data) >= ipv4HeaderSize && data[0]>>4 == 4:
		const fragmentMask = 0x3fff // The "more fragments" flag and the fragment offset.
		headerSize = int(data[0]&0xf) * 4
		totalSize = int(binary.BigEndian.Uint16(data[2:]))
		if headerSize < ipv4HeaderSize || binary.BigEndian.Uint16(data[6:])&fragmentMask != 0 {
			return ipPacket{}, false
		}
		ip.protocol = data[9]
		ip.source = netip.AddrFrom4([4]byte(data[12:]))
		ip.destination = netip.AddrFrom4([4]byte(data[16:]))
	case len(data) >= ipv6HeaderSize && data[0]>>4 == 6:
		headerSize = ipv6HeaderSize
		totalSize = ipv6HeaderSize + int(binary.BigEndian.Uint16(data[4:]))
		ip.protocol = data[6]
		ip.source = netip.AddrFrom16([16]byte(data[8:]))
		ip.destination = netip.AddrFrom16([16]byte(data[24:]))
	default:
		return ipPacket{}, false
	}
	end := min(totalSize, len(data))
	if headerSize > end {
		return ipPacket{}, false
	}
	ip.payload = data[headerSize:end]
	ip.isTruncated = end < totalSize
	return ip, true
}

// getInboundFlow returns the flow key of a TCP or UDP packet whose destination is this host.
func (ip ipPacket) getInboundFlow() flowKey {
	return flowKey{
		local:    netip.AddrPortFrom(ip.destination, binary.BigEndian.Uint16(ip.payload[2:])),
		remote:   netip.AddrPortFrom(ip.source, binary.BigEndian.Uint16(ip.payload)),
		protocol: ip.protocol,
	}
}

func (f flowKey) reverse() flowKey {
	return flowKey{local: f.remote, remote: f.local, protocol: f.protocol}
}

func parseTCP(ip ipPacket) (_ packet, ok bool) {
	segment := ip.payload
	if len(segment) < tcpHeaderSize {
		return packet{}, false
	}
	dataOffset := int(segment[12]>>4) * 4
	if dataOffset < tcpHeaderSize || dataOffset > len(segment) {
		return packet{}, false
	}
	return packet{
		flow:    ip.getInboundFlow(),
		payload: segment[dataOffset:],
		seq:     binary.BigEndian.Uint32(segment[4:]),
		ack:     binary.BigEndian.Uint32(segment[8:]),
		flags:   segment[13],
		window:  binary.BigEndian.Uint16(segment[14:]),
		mss:     findMSSOption(segment[tcpHeaderSize:dataOffset]),
	}, true
}

// findMSSOption returns the value of the MSS option among the TCP options, or 0 if there is none.
func findMSSOption(options []byte) uint16 {
	const minOptionSize = 2 // The kind and length bytes.
	for len(options) >= tcpOptionMSSSize && options[0] != tcpOptionEnd {
		switch options[0] {
		case tcpOptionMSS:
			return binary.BigEndian.Uint16(options[2:])
		case tcpOptionNOP:
			options = options[1:]
		default:
			optionSize := max(int(options[1]), minOptionSize)
			options = options[min(optionSize, len(options)):]
		}
	}
	return 0
}

// parseICMP accepts replies to this package's echo requests, and "destination unreachable" errors.
func parseICMP(ip ipPacket) (_ packet, ok bool) {
	message := ip.payload
	if len(message) < icmpHeaderSize {
		return packet{}, false
	}
	version := getICMPVersion(ip.source)
	switch message[0] {
	case version.echoReplyType:
		identifier := binary.BigEndian.Uint16(message[4:])
		sequence := binary.BigEndian.Uint16(message[6:])
		reply := packet{flow: newEchoFlow(ip.source, sequence), payload: message[icmpHeaderSize:]}
		return reply, identifier == bpf.ProbeMark
	case version.unreachableType:
		return parseUnreachableError(ip, version)
	}
	return packet{}, false
}

// parseUnreachableError attributes an ICMP error to the flow of the packet that it quotes. It accepts only errors from
// that packet's destination, because an error from a router does not show the backend's state.
func parseUnreachableError(ip ipPacket, version icmpVersion) (_ packet, ok bool) {
	const minQuotedPayloadSize = 8 // RFC 792 guarantees this many bytes.
	quoted, ok := parseIP(ip.payload[icmpHeaderSize:])
	if !ok || len(quoted.payload) < minQuotedPayloadSize || quoted.destination != ip.source {
		return packet{}, false
	}
	if quoted.protocol == version.protocol {
		sequence := binary.BigEndian.Uint16(quoted.payload[6:])
		return packet{flow: newEchoFlow(quoted.destination, sequence), icmpErr: ErrRejected}, true
	}
	icmpErr := ErrRejected
	if code := ip.payload[1]; code == version.portUnreachableCode {
		icmpErr = syscall.ECONNREFUSED
	}
	seq := binary.BigEndian.Uint32(quoted.payload[4:])
	return packet{flow: quoted.getInboundFlow().reverse(), seq: seq, icmpErr: icmpErr}, true
}
