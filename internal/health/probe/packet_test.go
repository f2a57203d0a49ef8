package probe

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"
)

var testFlows = []flowKey{
	{netip.MustParseAddrPort("192.0.2.2:16384"), netip.MustParseAddrPort("203.0.113.1:80"), protocolTCP},
	{netip.MustParseAddrPort("[2001:db8:1::2]:16384"), netip.MustParseAddrPort("[2001:db8:f::1]:80"), protocolTCP},
}

// buildUnreachableError returns an ICMP "destination unreachable" error from the flow's remote address. It quotes the
// IP header and the first 8 payload bytes of the original packet.
func buildUnreachableError(flow flowKey, code uint8, original []byte) []byte {
	version := getICMPVersion(flow.remote.Addr())
	errorFlow := flow.reverse()
	errorFlow.protocol = version.protocol
	header := []byte{version.unreachableType, code, 0, 0, 0, 0, 0, 0}
	return errorFlow.buildIP(header, icmpChecksumOffset, original[:getIPHeaderSize(flow.remote.Addr())+8])
}

func TestICMPErrorIsAttributedToQuotedFlow(t *testing.T) {
	const adminProhibitedCode, seq = 13, 7
	for _, flow := range testFlows {
		syn := flow.buildTCP(packet{flags: tcpFlagSYN, seq: seq})
		for code, expectedErr := range map[uint8]error{
			getICMPVersion(flow.remote.Addr()).portUnreachableCode: syscall.ECONNREFUSED,
			adminProhibitedCode: ErrRejected,
		} {
			parsed, ok := parsePacket(buildUnreachableError(flow, code, syn))
			if !ok || parsed.flow != flow || parsed.seq != seq || !errors.Is(parsed.icmpErr, expectedErr) {
				t.Errorf("code %d: parsePacket = %+v, %t; expected flow %v and error %v",
					code, parsed, ok, flow, expectedErr)
			}
		}
	}
}

func FuzzParsePacket(f *testing.F) {
	payload := []byte("data")
	for _, flow := range testFlows {
		segment := flow.buildTCP(packet{flags: tcpFlagSYN | tcpFlagACK, mss: 1200, payload: payload})
		udpFlow := flow.reverse()
		udpFlow.protocol = protocolUDP
		f.Add(segment)
		f.Add(udpFlow.buildUDP(payload))
		f.Add(buildUnreachableError(flow, icmpV4.portUnreachableCode, segment))
		f.Add(buildEchoRequest(flow.local.Addr(), flow.remote.Addr(), 1, payload))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, ok := parsePacket(slices.Clip(data))
		if ok && (!bytes.Contains(data, parsed.payload) || !parsed.flow.remote.IsValid()) {
			t.Errorf("parsePacket(%x) = %+v, expected a valid remote address and a payload within the input",
				data, parsed)
		}
	})
}

// A discardTransport drops every packet that is sent.
type discardTransport struct{ Transport }

func (discardTransport) Send(Path, []byte) error { return nil }

// FuzzTCPReassembly delivers overlapping segments of one stream in any order, across the wraparound of the sequence
// numbers. The input is a list of (offset, length) byte pairs. The readable data must be the stream up to its
// first gap.
func FuzzTCPReassembly(f *testing.F) {
	f.Add([]byte{5, 5, 0, 7, 3, 20, 40, 1})
	f.Fuzz(func(t *testing.T, input []byte) {
		stream := make([]byte, 512)
		for i := range stream {
			stream[i] = byte(i * 7)
		}
		const initialSeq = 1<<32 - 100
		conn := &tcpConn{
			stack:           &Stack{transport: discardTransport{}},
			flow:            testFlows[0],
			isEstablished:   true,
			nextReceiveSeq:  initialSeq,
			mss:             defaultMSS,
			retransmitTimer: time.NewTimer(time.Hour),
		}
		isDelivered := make([]bool, len(stream))
		segmentCount := min(len(input)/2, maxQueuedPackets)
		for pair := range slices.Chunk(input[:2*segmentCount], 2) {
			start := int(pair[0])
			end := start + int(pair[1])
			conn.handlePacket(packet{flags: tcpFlagACK, seq: initialSeq + uint32(start), payload: stream[start:end]})
			for i := start; i < end; i++ {
				isDelivered[i] = true
			}
		}
		expected := stream[:slices.Index(isDelivered, false)]
		if !bytes.Equal(conn.receiveBuffer.Bytes(), expected) {
			t.Errorf("reassembled %d bytes, expected the stream's first %d", conn.receiveBuffer.Len(), len(expected))
		}
	})
}
