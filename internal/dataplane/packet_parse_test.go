//go:build linux

package dataplane_test

import (
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
)

// These tests cover the XDP program's parser of IP, TCP and UDP headers. Each test gets a packetFixture
// (packet_fixture_test.go), which is a VIP with a TCP and a UDP service. withOptions(n) gives a packet n IPv4 options
// or IPv6 extension headers of 8 bytes each.

func TestHeaderParsing(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"IPv4OptionsAreSkipped", hasIPv4VIP, testIPv4OptionsAreSkipped},
		{"ExtensionHeadersAreSkipped", hasIPv6VIP, testExtensionHeadersAreSkipped},
		{"LongestExtensionHeaderIsSkipped", hasIPv6VIP, testLongestExtensionHeaderIsSkipped},
		{"TCPFlagsAreReadAtVariableOffsets", isAnyKind, testTCPFlagsAreReadAtVariableOffsets},
		{"MalformedPacketsAreDropped", isAnyKind, testMalformedPacketsAreDropped},
		{"LongestTCPHeaderIsAccepted", isSameFamilyIPIP, testLongestTCPHeaderIsAccepted},
	})
}

func testIPv4OptionsAreSkipped(f *packetFixture) {
	noOperation := layers.IPv4Option{OptionType: 1}
	for index := range 20 {
		for _, flow := range f.getFlows(index) {
			backend := f.mustFindBackend(flow)
			packet := newRequest(flow, flagACK, index)
			for wordCount := 1; wordCount <= 10; wordCount++ {
				packet.options = slices.Repeat([]layers.IPv4Option{noOperation}, 4*wordCount)
				f.expectBackend(backend, packet)
			}
			f.expectBackend(backend, packet.withOptions(5))
		}
	}
}

func testExtensionHeadersAreSkipped(f *packetFixture) {
	const (
		maxHeaderCount = 8

		hopByHop       = layers.IPProtocolIPv6HopByHop
		destination    = layers.IPProtocolIPv6Destination
		routing        = layers.IPProtocolIPv6Routing
		authentication = layers.IPProtocolAH
	)
	chains := [][]layers.IPProtocol{
		{destination}, {routing}, {authentication}, {hopByHop},
		{hopByHop, destination, routing, authentication, destination},
	}
	for index := range 20 {
		for _, flow := range f.getFlows(index) {
			backend := f.mustFindBackend(flow)
			packet := newRequest(flow, flagACK, index)
			for _, chain := range chains {
				packet.extensionHeaders = chain
				f.expectBackend(backend, packet)
			}
			for headerCount := range maxHeaderCount + 1 {
				f.expectBackend(backend, packet.withOptions(headerCount))
			}
			f.expectDropped("too_many_headers", packet.withOptions(maxHeaderCount+1))

			// A fragment header counts towards the limit. These packets are atomic fragments (RFC 6946).
			f.expectBackend(backend, packet.withOptions(maxHeaderCount-1).buildFragments(1, 1000)[0])
			f.expectDropped("too_many_headers", packet.withOptions(maxHeaderCount).buildFragments(1, 1000)[0])
		}
	}
}

func testLongestExtensionHeaderIsSkipped(f *packetFixture) {
	f.enableJumboFrames()
	flow := f.getTCPFlow(0)
	packet := newRequest(flow, flagACK, 5)
	header := replaceBytes(make([]byte, 2048), 0, byte(packet.protocol), 255)
	packet.protocol = layers.IPProtocolIPv6Destination
	f.expectBackend(f.mustFindBackend(flow), packet.withPayload(append(header, packet.payload...)))
}

// After a change of backends, a SYN goes to the new backend, and any other packet of an unknown flow goes to the
// previous one. The backend therefore shows whether the program found the TCP flags.
func testTCPFlagsAreReadAtVariableOffsets(f *packetFixture) {
	backends := f.tcpService.BackendAddresses()
	previous := backends[0]
	current := backends[1]
	f.drainAllExcept(f.tcpService, previous)
	f.mustFindBackend(f.getTCPFlow(0)) // A service that has had no traffic would not use its previous backend.
	f.drainAllExcept(f.tcpService, current)
	flowCount := 0
	for _, modify := range []func(ipPacket) ipPacket{
		func(p ipPacket) ipPacket { return p.withOptions(2) },
		func(p ipPacket) ipPacket { return p.withVLANs(1, 2) },
		func(p ipPacket) ipPacket { return p.buildFragments(1, 24)[0] },
	} {
		flowCount += 2
		f.expectBackend(current, modify(newRequest(f.getTCPFlow(flowCount), flagSYN, 50)))
		f.expectBackend(previous, modify(newRequest(f.getTCPFlow(flowCount+1), flagACK, 50)))
	}
	if actual := f.ReadState(f.tcpService.Address).FlowsRecorded; actual != uint64(flowCount) {
		f.t.Errorf("the service recorded %d flows, expected %d", actual, flowCount)
	}
}

// buildMalformedFrames returns frames to the fixture's VIP that have invalid headers.
func (f *packetFixture) buildMalformedFrames() (frames [][]byte) {
	const dataSize = 30
	ipHeaderEnd := ethernetHeaderSize + getIPHeaderSize(f.vip)
	tcp := newRequest(f.getTCPFlow(0), flagACK, dataSize)
	udp := newRequest(f.getUDPFlow(0), 0, dataSize)
	ping := f.newPing(1, makePattern(dataSize))

	// The frame is truncated, or the IP version does not match the EtherType.
	firstFragment := udp.buildFragments(1, 32)[0]
	for _, packet := range []ipPacket{tcp, udp, ping, tcp.withOptions(3), udp.withOptions(3), firstFragment} {
		frame := packet.buildFrame()
		for size := ipHeaderEnd; size < ethernetHeaderSize+len(packet.buildIP()); size++ {
			frames = append(frames, frame[:size])
		}
		for version := range byte(16) {
			if int(version) != f.vipIPVersion {
				firstByte := version<<4 | frame[ethernetHeaderSize]&0xf
				frames = append(frames, replaceBytes(frame, ethernetHeaderSize, firstByte))
			}
		}
	}

	// The IP length field ends the packet inside a header although the frame is complete, or exceeds the frame.
	lengthOffset := ethernetHeaderSize + selectByFamily(f.vip, 2, 4)
	excludedSize := selectByFamily(f.vip, 0, 40) // The IPv6 length excludes the fixed header.
	for _, packet := range []ipPacket{tcp, udp, ping, tcp.withOptions(3)} {
		frame := packet.buildFrame()
		for length := range len(packet.buildIP()) - dataSize - excludedSize {
			frames = append(frames, replaceBytes(frame, lengthOffset, 0, byte(length)))
		}
		frames = append(frames, replaceBytes(frame, lengthOffset, 0xff, 0xff))
	}

	// The TCP data offset or the UDP length is out of range.
	var packets []ipPacket
	for _, wordCount := range []byte{0, 4, 13} {
		packets = append(packets, tcp.withPayloadBytes(tcpHeaderLengthOffset, wordCount<<4))
	}
	for _, length := range []byte{0, 7, 39} {
		packets = append(packets, udp.withPayloadBytes(udpLengthOffset, 0, length))
	}
	// The first fragment ends inside the TCP header, which can hide the flags (RFC 1858).
	packets = append(packets, tcp.buildFragments(2, 8)[0], tcp.buildFragments(2, 16)[0])
	for _, packet := range packets {
		frames = append(frames, packet.buildFrame(), packet.withVLANs(1).buildFrame())
	}

	// The length of the IPv6 extension header or of the IPv4 header is out of range.
	if f.vip.Is6() {
		return append(frames, replaceBytes(tcp.withOptions(1).buildFrame(), ipHeaderEnd+1, 200))
	}
	for _, wordCount := range []byte{0, 1, 4, 15} {
		frames = append(frames, replaceBytes(tcp.buildFrame(), ethernetHeaderSize, 4<<4|wordCount))
	}
	return frames
}

func testMalformedPacketsAreDropped(f *packetFixture) {
	frames := f.buildMalformedFrames()
	for _, frame := range frames {
		f.expectFrameDropped("malformed", frame)
	}
	// A packet without reliable ports may be for the host, if the host has the VIP.
	f.setVIPLocal(true)
	for _, frame := range frames {
		f.expectFramePassed(frame)
	}
	if actual := f.ReadState(f.tcpService.Address).Traffic; actual != (servicemap.Traffic{}) {
		f.t.Errorf("the service counted %+v as forwarded, expected nothing", actual)
	}
}

func testLongestTCPHeaderIsAccepted(f *packetFixture) {
	const maxWordCount = 15
	packet := newRequest(f.getTCPFlow(0), flagSYN, 40).withPayloadBytes(tcpHeaderLengthOffset, maxWordCount<<4)
	f.mustForward(packet)
	f.expectDropped("malformed", packet.withPayload(packet.payload[:4*maxWordCount-1]))
}
