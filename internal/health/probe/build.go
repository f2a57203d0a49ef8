package probe

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"

	"github.com/lbctl/lbctl/bpf"
)

// The byte offsets of the checksum field in each transport header.
const (
	tcpChecksumOffset  = 16
	udpChecksumOffset  = 6
	icmpChecksumOffset = 2
)

// buildIP returns an outbound IP packet of the flow with the given transport header and payload. It stores the
// transport checksum at checksumOffset in that header.
//
// The packet carries bpf.ProbeMark, as its IPv4 ID or IPv6 flow label, and the low TTL bpf.ProbeTTL. The XDP program
// uses these two values to recognize a probe that a backend has routed back to the balancer.
func (f flowKey) buildIP(transportHeader []byte, checksumOffset int, payload []byte) []byte {
	headerSize := getIPHeaderSize(f.local.Addr())
	transportSize := len(transportHeader) + len(payload)
	data := make([]byte, headerSize, headerSize+transportSize)
	var addresses []byte
	if f.local.Addr().Is4() {
		addresses = f.putIPv4Header(data, transportSize)
	} else {
		addresses = f.putIPv6Header(data, transportSize)
	}
	data = append(data, transportHeader...)
	data = append(data, payload...)

	var pseudoHeaderSum uint32
	if f.protocol != protocolICMP {
		pseudoHeaderSum = gopacket.ComputeChecksum(addresses, uint32(f.protocol)+uint32(transportSize))
	}
	checksum := computeChecksum(data[headerSize:], pseudoHeaderSum)
	if checksum == 0 && f.protocol == protocolUDP {
		checksum = 0xffff // In UDP, zero means "no checksum".
	}
	binary.BigEndian.PutUint16(data[headerSize+checksumOffset:], checksum)
	return data
}

// putIPv4Header fills in header, and returns the slice of it that holds the source and destination addresses.
func (f flowKey) putIPv4Header(header []byte, payloadSize int) (addresses []byte) {
	const dontFragment = 0x40
	header[0] = 4<<4 | ipv4HeaderSize/4
	binary.BigEndian.PutUint16(header[2:], uint16(ipv4HeaderSize+payloadSize))
	binary.BigEndian.PutUint16(header[4:], bpf.ProbeMark)
	header[6] = dontFragment
	header[8] = bpf.ProbeTTL
	header[9] = f.protocol
	*(*[4]byte)(header[12:]) = f.local.Addr().As4()
	*(*[4]byte)(header[16:]) = f.remote.Addr().As4()
	binary.BigEndian.PutUint16(header[10:], computeChecksum(header, 0))
	return header[12:]
}

// putIPv6Header fills in header, and returns the slice of it that holds the source and destination addresses.
func (f flowKey) putIPv6Header(header []byte, payloadSize int) (addresses []byte) {
	binary.BigEndian.PutUint32(header, 6<<28|uint32(bpf.ProbeMark))
	binary.BigEndian.PutUint16(header[4:], uint16(payloadSize))
	header[6] = f.protocol
	header[7] = bpf.ProbeTTL
	*(*[16]byte)(header[8:]) = f.local.Addr().As16()
	*(*[16]byte)(header[24:]) = f.remote.Addr().As16()
	return header[8:]
}

func computeChecksum(data []byte, initialSum uint32) uint16 {
	return gopacket.FoldChecksum(gopacket.ComputeChecksum(data, initialSum))
}

func (f flowKey) putPorts(header []byte) {
	binary.BigEndian.PutUint16(header, f.local.Port())
	binary.BigEndian.PutUint16(header[2:], f.remote.Port())
}

// buildTCP returns the IP packet for segment. It ignores segment.flow.
func (f flowKey) buildTCP(segment packet) []byte {
	header := make([]byte, tcpHeaderSize, tcpHeaderSize+tcpOptionMSSSize)
	if segment.mss != 0 {
		header = append(header, tcpOptionMSS, tcpOptionMSSSize)
		header = binary.BigEndian.AppendUint16(header, segment.mss)
	}
	f.putPorts(header)
	binary.BigEndian.PutUint32(header[4:], segment.seq)
	binary.BigEndian.PutUint32(header[8:], segment.ack)
	header[12] = uint8(len(header)/4) << 4 // The data offset, in 32-bit words.
	header[13] = segment.flags
	binary.BigEndian.PutUint16(header[14:], segment.window)
	return f.buildIP(header, tcpChecksumOffset, segment.payload)
}

func (f flowKey) buildUDP(payload []byte) []byte {
	header := make([]byte, udpHeaderSize)
	f.putPorts(header)
	binary.BigEndian.PutUint16(header[4:], uint16(udpHeaderSize+len(payload)))
	return f.buildIP(header, udpChecksumOffset, payload)
}

// buildEchoRequest returns the IP packet of a ping whose identifier is bpf.ProbeMark.
func buildEchoRequest(source, destination netip.Addr, sequence uint16, payload []byte) []byte {
	version := getICMPVersion(destination)
	flow := flowKey{
		local:    netip.AddrPortFrom(source, 0),
		remote:   netip.AddrPortFrom(destination, 0),
		protocol: version.protocol,
	}
	header := make([]byte, icmpHeaderSize)
	header[0] = version.echoRequestType
	binary.BigEndian.PutUint16(header[4:], bpf.ProbeMark)
	binary.BigEndian.PutUint16(header[6:], sequence)
	return flow.buildIP(header, icmpChecksumOffset, payload)
}
