//go:build linux

package dataplane_test

import (
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/slowpath"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
)

// An ICMP error about a backend's reply is addressed to the VIP. The XDP program finds the flow in the quoted packet,
// and drops the error with the reason short_quote if the quoted packet lacks the ports. Each test gets a packetFixture
// (packet_fixture_test.go), which is a VIP with a TCP and a UDP service.
func TestReceivedICMPErrors(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"ErrorsFollowTheQuotedFlow", isAnyKind, testErrorsFollowTheQuotedFlow},
		{"ErrorsWithoutFlowAreDropped", isAnyKind, testErrorsWithoutFlowAreDropped},
		{"ErrorsFollowFlowsInUnsettledSlots", isAnyKind, testErrorsFollowFlowsInUnsettledSlots},
		{"ErrorsCreateNoEntryWithTrackingAlways", isAnyKind, testErrorsCreateNoEntryWithTrackingAlways},
		{"TunnelPathMTUIsReported", isTunnel, testTunnelPathMTUIsReported},
	})
}

func testErrorsFollowTheQuotedFlow(f *packetFixture) {
	headerSize := getIPHeaderSize(f.vip)
	for index := range 20 {
		for _, flow := range f.getFlows(index) {
			// The errors precede the flow's own packets, as on a balancer that has never seen the flow.
			tooBig := newTooBigForLargeReply(flow)
			backend := f.mustForward(tooBig).backend
			reply := newReply(flow, 1400)
			for _, kind := range icmpErrorKinds {
				for _, quoteSize := range []int{headerSize + 4, headerSize + 8, headerSize + 21, 1232} {
					f.expectBackend(backend, kind.newRouterError(reply, 0, quoteSize))
				}
			}
			f.expectBackend(backend,
				tooBig.withOptions(2),
				icmpTooBig.newRouterError(reply.withOptions(3), 1280, headerSize+24+8),
				icmpTooBig.newRouterError(reply.buildFragments(1, 1000)[0], 1280, headerSize+8+8))
			f.expectBackend(backend, tooBig.buildFragments(uint16(index), 256)...)
			f.expectBackend(backend, newRequest(flow, flagACK, 0))
		}
	}
}

func testErrorsWithoutFlowAreDropped(f *packetFixture) {
	const portsSize = 4
	flow := f.getTCPFlow(0)
	reply := newReply(flow, 100)
	for _, quoted := range []ipPacket{reply, reply.withOptions(2)} {
		for quoteSize := range len(quoted.buildIP()) - len(quoted.payload) + portsSize {
			tooBig := icmpTooBig.newRouterError(quoted, 1280, quoteSize)
			f.expectDropped("short_quote", tooBig)
			// The rest of the quoted packet follows in the frame, but it is beyond the error's IP length.
			unpadded := tooBig.buildFrame()[:ethernetHeaderSize+len(tooBig.buildIP())]
			f.expectFrameDropped("short_quote", slices.Concat(unpadded, quoted.buildIP()[quoteSize:]))
		}
	}
	f.expectDropped("short_quote", icmpTooBig.newRouterError(reply.buildFragments(1, 48)[1], 1280, 99))

	// The source of the quoted packet is not the VIP.
	for _, quoted := range []ipPacket{reply.withSource(f.vip.Next()), newRequest(flow, flagACK, 0)} {
		f.expectDropped("malformed", icmpTooBig.newPacket(getRemoteRouter(f.vip), f.vip, 1280, quoted.buildIP()))
	}

	// The quoted packet is an ICMP error that the balancer sent.
	timeExceeded := newRequest(flow, flagSYN, 0).withTTL(1).buildICMPError(icmpTimeExceeded, 0)
	f.expectDropped("no_service", icmpPortUnreachable.newRouterError(timeExceeded, 0, 200))
}

// Each flow hashes to a slot of its service's lookup table. A slot is unsettled after its backend changes. It is first
// adopting, which means that it sends existing flows without a flow entry to its previous backend. It is then holding,
// which means that it sends flows with an entry to that entry's backend, but creates no entries.
func testErrorsFollowFlowsInUnsettledSlots(f *packetFixture) {
	service := f.tcpService
	backends := service.BackendAddresses()
	first := backends[0]
	second := backends[1]
	third := backends[2]
	openedBeforeChange := f.getTCPFlow(0)
	openedAfterChange := f.getTCPFlow(1)
	unknown := f.getTCPFlow(2)

	f.drainAllExcept(service, first)
	f.expectBackend(first, newRequest(openedBeforeChange, flagSYN, 0))
	f.drainAllExcept(service, second)
	f.expectBackend(second, newRequest(openedAfterChange, flagSYN, 0))
	if actual := f.ReadState(service.Address).Adopting; actual != service.Slots {
		f.t.Fatalf("%d slots are adopting, expected all %d", actual, service.Slots)
	}
	f.expectFlowTableUnchanged(func() {
		f.expectBackend(first, newTooBigForLargeReply(openedBeforeChange), newTooBigForLargeReply(unknown))
		f.expectBackend(second, newTooBigForLargeReply(openedAfterChange))
	})

	f.installWithout(f.drainAllExcept(service, third), first)
	if actual := f.ReadState(service.Address).Holding; actual != service.Slots {
		f.t.Fatalf("%d slots are holding, expected all %d", actual, service.Slots)
	}
	f.expectFlowTableUnchanged(func() {
		f.expectBackend(second, newTooBigForLargeReply(openedAfterChange))
		f.expectBackend(third, newTooBigForLargeReply(unknown))
	})
}

// A UDP service defaults to the tracking policy "always", which creates a flow entry for every flow.
func testErrorsCreateNoEntryWithTrackingAlways(f *packetFixture) {
	backend := f.mustFindBackend(f.getUDPFlow(0))
	f.expectFlowTableUnchanged(func() {
		f.expectBackend(backend, newTooBigForLargeReply(f.getUDPFlow(0)))
		f.mustForward(newTooBigForLargeReply(f.getUDPFlow(1)))
	})
}

// expectFlowTableUnchanged fails the test if send creates or refreshes a flow entry.
func (f *packetFixture) expectFlowTableUnchanged(send func()) {
	f.t.Helper()
	f.AdvanceClock(1) // A refresh of an entry then changes its expiry time.
	before := f.CopyFlowTable()
	send()
	if !slices.Equal(before, f.CopyFlowTable()) {
		f.t.Error("an ICMP error changed the flow table")
	}
}

// newTunnelError returns a router's error about a packet that the program encapsulated, with the shortest quote that
// RFC 792 allows. It also returns the path MTU that the slow path must report if kind is icmpTooBig.
func (f *packetFixture) newTunnelError(kind icmpKind, mtu int) (ipPacket, slowpath.PathMTU) {
	f.t.Helper()
	frame := f.mustRun(newRequestOfSize(f.getTCPFlow(0), f.getInnerMTU()).buildFrame(), xdp.VerdictTransmit)
	outer := f.mustDecode(frame).outer
	quote := frame[ethernetHeaderSize:][:getIPHeaderSize(outer.source)+8]
	packet := kind.newPacket(getRemoteRouter(outer.source), outer.source, uint32(mtu), quote)
	return packet, slowpath.PathMTU{Source: outer.source, Backend: outer.destination, MTU: mtu}
}

// The XDP program passes a Packet Too Big error about a tunnel packet to the host. It also copies the error to the slow
// path, which is code in the daemon that reports the path MTU.
func testTunnelPathMTUIsReported(f *packetFixture) {
	slowPath := f.startSlowPath()
	tooBig, expected := f.newTunnelError(icmpTooBig, 1400)
	for _, packet := range []ipPacket{tooBig, tooBig.withVLANs(5), tooBig.withOptions(1)} {
		f.expectPassed(packet)
		if actual := mustReceive(f.t, slowPath.pathMTUs); actual != expected {
			f.t.Errorf("the slow path reported %+v, expected %+v", actual, expected)
		}
	}

	unreachable, _ := f.newTunnelError(icmpPortUnreachable, 1400)
	timeExceeded, _ := f.newTunnelError(icmpTimeExceeded, 1400)
	zeroMTU, _ := f.newTunnelError(icmpTooBig, 0)
	toOtherHost := icmpTooBig.newPacket(tooBig.source, tooBig.destination.Next(), 1400, tooBig.payload[icmpHeaderSize:])
	f.expectPassed(unreachable, timeExceeded, zeroMTU, toOtherHost, tooBig.withDestinationMAC(dataplanetest.RouterMAC))
	for _, protocol := range []layers.IPProtocol{layers.IPProtocolUDP, layers.IPProtocolTCP} {
		notEncapsulated := newIPPacket(expected.Source, expected.Backend, protocol, makePattern(20))
		f.expectPassed(icmpTooBig.newRouterError(notEncapsulated, 1400, 99))
	}
	if reportCount := slowPath.flushEvents(); reportCount != 0 {
		f.t.Errorf("the slow path reported %d path MTUs for unrelated errors, expected none", reportCount)
	}
}
