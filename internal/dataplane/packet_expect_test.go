//go:build linux

package dataplane_test

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// This file holds the assertions of packetFixture (packet_fixture_test.go), which is a VIP with a TCP and a UDP
// service. Each runs frames through the XDP program with BPF_PROG_TEST_RUN. A delivery is a forwarded frame after
// decapsulation, together with the backend that it is addressed to.

// mustRun runs frame through the program, and fails the test unless the verdict equals expected. It returns the output
// frame, which is valid until the next run.
func (f *packetFixture) mustRun(frame []byte, expected xdp.Verdict) []byte {
	verdict, output := f.RunFrame(frame)
	if verdict != expected {
		f.t.Helper()
		f.t.Fatalf("the verdict is %d, expected %d, for the %d-byte frame %.120x", verdict, expected, len(frame), frame)
	}
	return output
}

// mustDecode decodes an output frame that is addressed to a backend.
func (f *packetFixture) mustDecode(frame []byte) delivery {
	delivered, _, err := f.decodeForwardedFrame(bytes.Clone(frame))
	if err != nil || delivered.hasBadUDPChecksum || delivered.outer.trailerSize != 0 {
		f.t.Helper()
		f.t.Fatalf("invalid output frame (error %v, bad UDP checksum %t, %d trailing bytes): %.120x",
			err, delivered.hasBadUDPChecksum, delivered.outer.trailerSize, frame)
	}
	return delivered
}

// mustForward fails the test unless packet reaches a backend intact.
func (f *packetFixture) mustForward(packet ipPacket) delivery {
	f.t.Helper()
	return f.mustForwardFrame(packet.buildFrame(), packet)
}

// mustForwardFrame fails the test unless running the given frame delivers exactly the given packet to a backend.
func (f *packetFixture) mustForwardFrame(frame []byte, packet ipPacket) delivery {
	f.t.Helper()
	delivered := f.mustDecode(f.mustRun(frame, xdp.VerdictTransmit))
	if !delivered.matchesPacket(packet) {
		expected := packet.buildForwardedIP()
		f.t.Fatalf("for a %d-byte frame, the backend received %d bytes, expected %d:\nactual   %.120x\nexpected %.120x",
			len(frame), len(delivered.packet), len(expected), delivered.packet, expected)
	}
	return delivered
}

// mustFindBackend sends an ordinary packet of flow, and returns the backend that receives it.
func (f *packetFixture) mustFindBackend(flow dataplanetest.Flow) netip.Addr {
	f.t.Helper()
	return f.mustForward(newRequest(flow, flagACK, 0)).backend
}

// expectBackend fails the test unless each of packets reaches the expected backend intact.
func (f *packetFixture) expectBackend(expected netip.Addr, packets ...ipPacket) {
	f.t.Helper()
	for _, packet := range packets {
		if actual := f.mustForward(packet).backend; actual != expected {
			f.t.Fatalf("the packet went to backend %s, expected %s: %.120x", actual, expected, packet.buildIP())
		}
	}
}

// readCounters returns the counters of dropped packets, and of packets that the program handled without forwarding.
func (d *packetDataplane) readCounters() counterValues {
	counters, err := d.Loader.ReadDropCounters()
	d.Must(err)
	handled, err := d.Loader.ReadHandledCounters()
	d.Must(err)
	maps.Copy(counters, handled)
	return counters
}

// expectCounterDeltas fails the test unless the counters' increases over the values in before equal expected.
func (f *packetFixture) expectCounterDeltas(before, expected counterValues) {
	f.t.Helper()
	if actual := f.readCounters().subtract(before); !maps.Equal(actual, expected) {
		f.t.Errorf("the counters increased by %v, expected %v", actual, expected)
	}
}

// mustRunCounted is like mustRun, and also requires the named counter to increase by 1, and no other to change. If
// counter is empty, no counter may change.
func (f *packetFixture) mustRunCounted(frame []byte, verdict xdp.Verdict, counter string) []byte {
	f.t.Helper()
	expected := counterValues{}
	if counter != "" {
		expected[counter] = 1
	}
	before := f.readCounters()
	output := f.mustRun(frame, verdict)
	if actual := f.readCounters().subtract(before); !maps.Equal(actual, expected) {
		f.t.Fatalf("the counters increased by %v, expected %v, for the frame %.120x", actual, expected, frame)
	}
	return output
}

// expectFrameDropped fails the test unless frame is dropped and counted under reason.
func (f *packetFixture) expectFrameDropped(reason string, frame []byte) {
	f.t.Helper()
	f.mustRunCounted(frame, xdp.VerdictDrop, reason)
}

// expectDropped calls expectFrameDropped for each of packets.
func (f *packetFixture) expectDropped(reason string, packets ...ipPacket) {
	f.t.Helper()
	for _, packet := range packets {
		f.expectFrameDropped(reason, packet.buildFrame())
	}
}

// expectFramePassedAs fails the test unless frame is passed to the host's network stack with the bytes in expected, and
// no counter changes.
func (f *packetFixture) expectFramePassedAs(frame, expected []byte) {
	f.t.Helper()
	if actual := f.mustRunCounted(frame, xdp.VerdictPass, ""); !bytes.Equal(actual, expected) {
		f.t.Fatalf("the host received a different frame:\nactual   %.120x\nexpected %.120x", actual, expected)
	}
}

// expectFramePassed fails the test unless frame is passed to the host's network stack unmodified.
func (f *packetFixture) expectFramePassed(frame []byte) {
	f.t.Helper()
	f.expectFramePassedAs(frame, frame)
}

// expectPassed calls expectFramePassed for each of packets.
func (f *packetFixture) expectPassed(packets ...ipPacket) {
	f.t.Helper()
	for _, packet := range packets {
		f.expectFramePassed(packet.buildFrame())
	}
}

// expectResponse fails the test unless the program answers frame with exactly the given response, and increments the
// named counter. The program may leave the padding to the NIC, but any padding that it writes must be zeros.
func (f *packetFixture) expectResponse(frame []byte, response ipPacket, counter string) {
	f.t.Helper()
	output := f.mustRunCounted(frame, xdp.VerdictTransmit, counter)
	actual := slices.Concat(output, make([]byte, max(0, minFrameSize-len(output))))
	if expected := response.buildFrame(); !bytes.Equal(actual, expected) {
		f.t.Fatalf("the response has %d bytes, expected %d:\nactual   %.120x\nexpected %.120x",
			len(actual), len(expected), actual, expected)
	}
}

// expectTooBig fails the test unless the program answers packet with an ICMP Packet Too Big error that reports mtu.
func (f *packetFixture) expectTooBig(packet ipPacket, mtu int) {
	f.t.Helper()
	f.expectResponse(packet.buildFrame(), packet.buildICMPError(icmpTooBig, mtu), "too_big")
}

// expectTimeExceeded fails the test unless the program answers each of packets with an ICMP Time Exceeded error.
func (f *packetFixture) expectTimeExceeded(packets ...ipPacket) {
	f.t.Helper()
	for _, packet := range packets {
		f.expectResponse(packet.buildFrame(), packet.buildICMPError(icmpTimeExceeded, 0), "ttl_expired")
	}
}

// addPacket returns the counters in traffic, incremented for one IP packet.
func addPacket(traffic servicemap.Traffic, packet []byte, opensConnection bool) servicemap.Traffic {
	traffic.Packets++
	traffic.Bytes += uint64(len(packet))
	if opensConnection {
		traffic.Connections++
	}
	return traffic
}

// readBackendTraffic returns the traffic counters of backend in service.
func (f *packetFixture) readBackendTraffic(service spec.Service, backend netip.Addr) servicemap.Traffic {
	return f.ReadState(service.Address).Backends[spec.Endpoint{Addr: backend}].Traffic
}
