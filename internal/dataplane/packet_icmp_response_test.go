//go:build linux

package dataplane_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// These tests cover the ICMP errors and echo replies that the XDP program generates. Each test gets a packetFixture
// (packet_fixture_test.go), which is a VIP with a TCP and a UDP service. Its overhead field is the size of the
// encapsulation headers.

func TestGeneratedICMPErrors(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"OversizePacketGetsTooBig", isAnyKind, testOversizePacketGetsTooBig},
		{"ServiceAndPathMTUApply", isTunnel, testServiceAndPathMTUApply},
		{"TTLIsDecrementedOrExpires", isAnyKind, testTTLIsDecrementedOrExpires},
		{"QuoteContainsOnlyThePacket", isSameFamilyIPIP, testQuoteContainsOnlyThePacket},
		{"ForbiddenErrorsAreSuppressed", isAnyKind, testForbiddenErrorsAreSuppressed},
		{"ErrorsAreRateLimited", isSameFamilyIPIP, testErrorsAreRateLimited},
		{"RateLimitIsPerErrorType", isIPv4InIPv4, testRateLimitIsPerErrorType},
	})
}

func TestPingToVIP(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"IsAnswered", isAnyKind, testPingIsAnswered},
		{"FragmentsAreAnswered", isSameFamilyIPIP, testPingFragmentsAreAnswered},
		{"ReplyChecksumIsValid", isSameFamilyIPIP, testPingReplyChecksumIsValid},
		{"ReplyKeepsDSCP", isSameFamilyIPIP, testPingReplyKeepsDSCP},
	})
}

// expectMTU fails the test unless the largest packet that is forwarded for the given flow has mtu bytes.
func (f *packetFixture) expectMTU(flow dataplanetest.Flow, mtu int) {
	f.t.Helper()
	f.mustForward(newRequestOfSize(flow, mtu))
	f.expectTooBig(newRequestOfSize(flow, mtu+1), mtu)
	f.expectTooBig(newRequestOfSize(flow, max(mtu+2, 1500)), mtu)
}

func testOversizePacketGetsTooBig(f *packetFixture) {
	const maxFrameSize = ethernetHeaderSize + dataplanetest.LinkMTU
	mtu := f.getInnerMTU()
	for _, flow := range f.getFlows(0) {
		f.expectMTU(flow, mtu)
		output := f.mustRun(newRequestOfSize(flow, mtu).buildFrame(), xdp.VerdictTransmit)
		if len(output) != maxFrameSize {
			f.t.Errorf("the largest packet is sent in a frame of %d bytes, expected %d", len(output), maxFrameSize)
		}
		// The two options add 16 bytes.
		f.mustForward(newRequestOfSize(flow, mtu-16).withOptions(2))
		f.expectTooBig(newRequestOfSize(flow, mtu-15).withOptions(2).withVLANs(7, 8), mtu)
	}
}

func testServiceAndPathMTUApply(f *packetFixture) {
	f.enableJumboFrames()
	flow := f.getTCPFlow(0)
	backend := f.mustFindBackend(flow)
	otherIndex := 1
	for f.mustFindBackend(f.getTCPFlow(otherIndex)) == backend {
		otherIndex++
	}
	f.tcpService.MTU = 1500
	f.reinstallServices()
	f.expectMTU(flow, 1500-f.overhead)

	// A path MTU applies to one backend only.
	f.Observations.PathMTUs[backend] = 1400
	f.reinstallServices()
	f.expectMTU(flow, 1400-f.overhead)
	f.expectMTU(f.getTCPFlow(otherIndex), 1500-f.overhead)

	// An IPv6 client is never limited to less than the minimum MTU of IPv6.
	f.Observations.PathMTUs[backend] = 1280
	f.reinstallServices()
	f.expectMTU(flow, selectByFamily(f.vip, 1280-f.overhead, 1280))
}

func testTTLIsDecrementedOrExpires(f *packetFixture) {
	for _, flow := range f.getFlows(0) {
		small := newRequest(flow, flagSYN, 0)
		for _, packet := range []ipPacket{
			small, small.withoutDF(1), small.withOptions(2), small.withVLANs(6), small.withVLANs(6, 7),
		} {
			for _, ttl := range []uint8{2, 64, 255} {
				f.mustForward(packet.withTTL(ttl))
			}
			f.expectTimeExceeded(packet.withTTL(0), packet.withTTL(1))
		}
		// The TTL is checked before the size, and a first fragment also causes an error.
		oversize := newRequestOfSize(flow, 2000).withTTL(1)
		f.expectTimeExceeded(oversize, oversize.withoutDF(1), oversize.buildFragments(2, 800)[0])
	}
}

// Each error is compared byte for byte with one that gopacket builds, so it cannot leak the frame's padding or data
// from an earlier frame.
func testQuoteContainsOnlyThePacket(f *packetFixture) {
	for size := range 1300 {
		packet := newRequest(f.getUDPFlow(size), 0, size).withTTL(1).withTrafficClass(uint8(size % 4))
		frame := append(packet.buildFrame(), bytes.Repeat([]byte{0xee}, size%7)...)
		f.expectResponse(frame, packet.buildICMPError(icmpTimeExceeded, 0), "ttl_expired")
	}
}

// The rules are in RFC 1812, section 4.3.2.7, and RFC 4443, section 2.4 (e).
func testForbiddenErrorsAreSuppressed(f *packetFixture) {
	// No error is sent about an ICMP error.
	flow := f.getUDPFlow(0)
	f.expectDropped("ttl_expired", icmpPortUnreachable.newRouterError(newReply(flow, 0), 0, 99).withTTL(1))
	f.expectDropped("too_big", icmpPortUnreachable.newRouterError(newReply(flow, 2000), 0, 2000))

	// Nothing is sent to an address that does not identify one remote host.
	for _, text := range selectByFamily(f.vip,
		[]string{"0.0.0.0", "0.1.2.3", "127.0.0.1", "224.0.0.1", "239.255.255.255", "240.0.0.1", "255.255.255.255"},
		[]string{"::", "::1", "ff02::1", "ff0e::5"},
	) {
		source := netip.MustParseAddr(text)
		f.expectDropped("ttl_expired", newRequest(flow, 0, 0).withSource(source).withTTL(1))
		f.expectDropped("too_big", newRequestOfSize(flow, 1501).withSource(source))
		f.expectDropped("malformed", icmpEchoRequest.newPacket(source, f.vip, 1, nil))
	}

	// In IPv4, no error is sent about a fragment other than the first. IPv6 has no such rule.
	datagram := newRequest(flow, 0, 4000)
	f.mustForward(datagram.buildFragments(1, 800)[0])
	fragments := datagram.buildFragments(1, 1600)
	oversize := fragments[1]
	oversize.mayFragment = false
	if f.vip.Is4() {
		f.expectDropped("too_big", oversize)
		f.expectDropped("ttl_expired", fragments[2].withTTL(1))
	} else {
		f.expectTooBig(oversize, f.getInnerMTU())
	}
}

// perCPURateLimit is the limit per second and CPU for each type of ICMP error, and each type of packet that
// the program punts to the daemon.
const perCPURateLimit = 10_000

// exhaustErrorLimit sends frame perCPURateLimit+1 times, and fails the test unless all but the last are answered.
func (f *packetFixture) exhaustErrorLimit(frame []byte) {
	f.t.Helper()
	for answeredCount := range perCPURateLimit {
		if verdict, _ := f.RunFrame(frame); verdict != xdp.VerdictTransmit {
			f.t.Fatalf("%d ICMP errors were sent in one second, expected %d", answeredCount, perCPURateLimit)
		}
	}
	f.mustRun(frame, xdp.VerdictDrop)
}

func testErrorsAreRateLimited(f *packetFixture) {
	const secondCount = 2
	pinToOneCPU(f.t)
	oversize := newRequestOfSize(f.getTCPFlow(0), 1500).buildFrame()
	before := f.readCounters()
	for range secondCount {
		f.AdvanceClock(1)
		f.exhaustErrorLimit(oversize)
	}
	f.expectCounterDeltas(before, counterValues{"too_big": secondCount * (perCPURateLimit + 1)})
	f.mustFindBackend(f.getTCPFlow(0)) // The rate limit does not affect forwarding.
}

func testRateLimitIsPerErrorType(f *packetFixture) {
	pinToOneCPU(f.t)
	flow := f.getTCPFlow(0)
	for range 2 {
		f.AdvanceClock(1)
		f.exhaustErrorLimit(newRequest(flow, flagACK, 0).withTTL(1).buildFrame())
		f.expectTooBig(newRequestOfSize(flow, 1500), f.getInnerMTU())
	}
}

// expectEchoReply fails the test unless the program answers ping. The reply keeps the request's DSCP (RFC 1812,
// section 4.3.2.5). Its ECN bits are zero, because ICMP is not an ECN-capable transport.
func (f *packetFixture) expectEchoReply(ping ipPacket) {
	f.t.Helper()
	const ecnMask = 3
	idAndSequence := binary.BigEndian.Uint32(ping.payload[4:])
	reply := ping.buildICMPResponse(icmpEchoReply, idAndSequence, ping.payload[icmpHeaderSize:])
	f.expectResponse(ping.buildFrame(), reply.withTrafficClass(ping.trafficClass&^ecnMask), "ping_answered")
}

func testPingIsAnswered(f *packetFixture) {
	for _, size := range []int{0, 1, 17, 18, 56, 57, 1452, 8000} {
		ping := f.newPing(0x1234_0001, makePattern(size))
		f.expectEchoReply(ping)
		f.expectEchoReply(ping.withTTL(1).withoutDF(77))
		f.expectEchoReply(ping.withOptions(3))
		f.expectEchoReply(ping.withVLANs(11))
		f.expectEchoReply(ping.withVLANs(11, 12).withOptions(1))
	}
	f.setVIPLocal(true) // A host that has the VIP as its own address answers pings itself.
	f.expectPassed(f.newPing(1, makePattern(56)))
}

func testPingFragmentsAreAnswered(f *packetFixture) {
	data := makePattern(4000)
	ping := f.newPing(1, data).withTTL(9).withVLANs(11)
	replyFragments := ping.buildICMPResponse(icmpEchoReply, 1, data).buildFragments(7, 1400)
	for i, fragment := range ping.buildFragments(7, 1400) {
		f.expectResponse(fragment.buildFrame(), replyFragments[i], "ping_answered")
	}
}

// Varying the sequence number makes the checksum take every value. With identifier 0 and sequence number 0, an ICMPv4
// reply consists of zeros, and 0xffff is its only valid checksum.
func testPingReplyChecksumIsValid(f *packetFixture) {
	data := make([]byte, 18)
	checksumOffset := ethernetHeaderSize + getIPHeaderSize(f.vip) + 2
	for sequence := range uint32(1 << 16) {
		ping := f.newPing(sequence, data)
		actual := f.mustRun(ping.buildFrame(), xdp.VerdictTransmit)
		expected := ping.buildICMPResponse(icmpEchoReply, sequence, data).buildFrame()
		if readUint16(expected[checksumOffset:]) == 0 && actual[checksumOffset] != 0 {
			// In one's complement, 0xffff is an equally valid encoding of zero.
			expected = replaceBytes(expected, checksumOffset, 0xff, 0xff)
		}
		if !bytes.Equal(actual, expected) {
			f.t.Fatalf("wrong reply for sequence number %d:\nactual   %x\nexpected %x", sequence, actual, expected)
		}
	}
}

func testPingReplyKeepsDSCP(f *packetFixture) {
	const expeditedForwarding = 46
	const ecnCapable = 1
	f.expectEchoReply(f.newPing(1, makePattern(56)).withTrafficClass(expeditedForwarding<<2 | ecnCapable))
}
