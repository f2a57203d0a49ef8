//go:build linux

package dataplane_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/slowpath"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
)

// The slow path is the code in the daemon that handles events, which are packets that the XDP program punts to user
// space. It fragments oversize packets, and reports the path MTUs of tunnels. It also holds each early fragment, which
// is one that arrives before the first fragment of its datagram.
//
// The counter fragment_held counts the early fragments, orphan_fragment those that expired or were evicted, and
// slow_path_busy the packets that the program could not punt. Each test gets a packetFixture (packet_fixture_test.go),
// which is a VIP with a TCP and a UDP service.

func TestSlowPath(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"DropsWhileStopped", isIPv4InIPv4, testSlowPathDropsWhileStopped},
		{"UsesNextHopInterface", hasIPv4VIP, testSlowPathUsesNextHopInterface},
		{"SendsNoICMPErrors", hasIPv6VIP, testSlowPathSendsNoICMPErrors},
		{"LimitsHeldFragmentCount", isIPv4InIPv4, func(f *packetFixture) { testHeldFragmentLimit(f, 64) }},
		{"LimitsHeldBytes", isIPv4InIPv4, func(f *packetFixture) { testHeldFragmentLimit(f, 8800) }},
		{"IsolatesOversizeFlood", isIPv4InIPv4, func(f *packetFixture) { testEventFlood(f, oversizeEvent) }},
		{"IsolatesFragmentFlood", isIPv4InIPv4, func(f *packetFixture) { testEventFlood(f, earlyFragmentEvent) }},
		{"IsolatesPathMTUFlood", isIPv4InIPv4, func(f *packetFixture) { testEventFlood(f, pathMTUEvent) }},
		{"DoesNotBlockOnUnreadReports", isIPv4InIPv4, testSlowPathDoesNotBlockOnUnreadReports},
	})
}

// This test lets the program's clock run, so it also verifies that the clock counts real seconds.
func TestFragmentTimeouts(t *testing.T) {
	t.Parallel()
	d := wrapSharedFixture(sharedFixture{Fixture: dataplanetest.New(t, packetTestMaxFlows)})
	kind := dsrKinds[slices.IndexFunc(dsrKinds, isIPv4InIPv4)]
	t.Run("OrphanFragmentExpires", func(t *testing.T) { testOrphanFragmentExpires(d.addVIP(t, kind)) })
	t.Run("FirstFragmentEntryExpires", func(t *testing.T) { testFirstFragmentEntryExpires(d.addVIP(t, kind)) })
}

func testOrphanFragmentExpires(f *packetFixture) {
	slowPath := f.startSlowPath()
	before := f.readCounters()
	start := time.Now()
	f.mustRun(newRequest(f.getUDPFlow(0), 0, 100).buildFragments(1, 64)[1].buildFrame(), xdp.VerdictDrop)
	f.waitForCounterDeltas("the held fragment to expire", before, func(deltas counterValues) bool {
		return len(deltas) > 1
	})
	if elapsed := time.Since(start); elapsed < time.Second {
		f.t.Errorf("the held fragment expired after %v, expected at least 1s", elapsed)
	}
	f.expectCounterDeltas(before, counterValues{"fragment_held": 1, "orphan_fragment": 1})
	slowPath.expectNothingSent()
}

func testFirstFragmentEntryExpires(f *packetFixture) {
	fragments := newRequest(f.getUDPFlow(0), 0, 100).buildFragments(1, 64)
	start := time.Now()
	f.mustForward(fragments[0])
	f.waitForCounterDeltas("the first fragment's entry to expire", f.readCounters(), func(deltas counterValues) bool {
		f.RunFrame(fragments[1].buildFrame())
		return deltas["slow_path_busy"] > 0
	})
	if elapsed := time.Since(start); elapsed < 2900*time.Millisecond {
		f.t.Errorf("the first fragment's entry expired after %v, expected at least 3s", elapsed)
	}
}

// The first iteration runs before the slow path has ever started, and the second after it has stopped.
func testSlowPathDropsWhileStopped(f *packetFixture) {
	oversize := newRequestOfSize(f.getUDPFlow(0), 1500).withoutDF(1)
	for range 2 {
		f.expectDropped("slow_path_busy", oversize, oversize.buildFragments(2, 800)[1])
		f.expectFramePassed(buildPathMTUFrame(1400))
		f.startSlowPath().worker.Close()
	}
}

func testSlowPathUsesNextHopInterface(f *packetFixture) {
	slowPath := f.startSlowPath()
	for i := range 3 {
		expected := dataplanetest.InterfaceIndex + i
		f.editNextHops(func(nextHop *plan.NextHop) { nextHop.Interface = expected })
		oversize := newRequestOfSize(f.getUDPFlow(0), 2000)
		fragments := oversize.buildFragments(uint16(i), 1200)
		f.mustRun(fragments[1].buildFrame(), xdp.VerdictDrop)
		f.RunFrame(fragments[0].buildFrame())
		f.mustRun(oversize.withoutDF(99).buildFrame(), xdp.VerdictDrop)
		for range 3 { // The slow path sends the held fragment, and two fragments of the oversize packet.
			sent := mustReceive(f.t, slowPath.sentFrames)
			f.mustDecode(sent.data)
			if sent.interfaceIndex != expected {
				f.t.Errorf("the slow path sent a frame on interface %d, expected %d", sent.interfaceIndex, expected)
			}
		}
	}
}

// The slow path does not know the ingress interface of a held fragment, so an ICMP error could leave by a wrong one.
func testSlowPathSendsNoICMPErrors(f *packetFixture) {
	slowPath := f.startSlowPath()
	before := f.readCounters()
	oversizeFragments := newRequest(f.getUDPFlow(0), 0, 3000).buildFragments(1, 1496)
	f.mustRun(oversizeFragments[1].buildFrame(), xdp.VerdictDrop)
	f.mustRun(oversizeFragments[0].buildFrame(), xdp.VerdictTransmit)
	f.waitForCounterDeltas("both fragments to be counted as too_big", before, func(deltas counterValues) bool {
		return deltas["too_big"] == 2
	})
	slowPath.flushEvents()
	slowPath.expectNothingSent()
}

// With a small fragmentSize, the test reaches the limit on the number of held fragments, and with a large fragmentSize,
// the limit on their total size.
func testHeldFragmentLimit(f *packetFixture, fragmentSize int) {
	f.enableJumboFrames()
	slowPath := f.startSlowPath()
	before := f.readCounters()
	fragments := newRequest(f.getUDPFlow(0), 0, 2*fragmentSize).buildFragments(1, fragmentSize)
	newest := fragments[1]
	capacity := min(slowpath.MaxHeldFragments, slowpath.MaxHeldBytes/len(newest.buildFrame()))
	floodSize := capacity * 3 / 2
	for i := range floodSize {
		newest.fragment = &fragmentFields{byteOffset: 8 * (1 + i), hasMore: true}
		f.mustRun(newest.buildFrame(), xdp.VerdictDrop)
		if i%20 == 0 {
			slowPath.flushEvents() // This keeps the event queue from overflowing.
		}
	}
	slowPath.flushEvents()
	f.mustForward(fragments[0])

	deltas := f.waitForCounterDeltas("every fragment to be sent or evicted", before, func(deltas counterValues) bool {
		return int(deltas["orphan_fragment"])+len(slowPath.sentFrames) == floodSize
	})
	if sentCount := len(slowPath.sentFrames); sentCount > capacity {
		f.t.Errorf("the slow path kept %d of %d fragments, expected at most %d", sentCount, floodSize, capacity)
	}
	if actual := int(deltas["fragment_held"]); actual != floodSize {
		f.t.Errorf("fragment_held increased by %d, expected %d", actual, floodSize)
	}
	// The oldest fragments are evicted first, so the newest must have been sent.
	for isNewest := false; !isNewest; {
		isNewest = slowPath.mustReceiveDelivery().matchesPacket(newest)
	}
}

// An eventKind is a reason for which the program punts a packet to the slow path. Each has its own rate limit.
type eventKind int

const (
	oversizeEvent eventKind = iota
	earlyFragmentEvent
	pathMTUEvent
	eventKindCount
)

func (s *slowPathFixture) newOversizePacket() ipPacket {
	return newRequestOfSize(s.getUDPFlow(0), 1500).withoutDF(0)
}

// buildEventFrame returns a frame that causes an event of the given kind each time that it is sent.
func (s *slowPathFixture) buildEventFrame(kind eventKind) []byte {
	switch kind {
	case oversizeEvent:
		return s.newOversizePacket().buildFrame()
	case earlyFragmentEvent:
		return newRequest(s.getUDPFlow(0), 0, 100).buildFragments(0xffff, 64)[1].buildFrame()
	default:
		return buildPathMTUFrame(1400)
	}
}

// expectEventHandled causes an event of the given kind, and fails the test unless the slow path handles it.
func (s *slowPathFixture) expectEventHandled(kind eventKind) {
	s.t.Helper()
	flow := s.getUDPFlow(0)
	switch kind {
	case oversizeEvent:
		s.expectFragmentation(s.mustFindBackend(flow), s.newOversizePacket())
	case earlyFragmentEvent:
		fragments := newRequest(flow, 0, 100).buildFragments(1, 64)
		slices.Reverse(fragments)
		s.expectFragmentsDelivered(s.mustFindBackend(flow), fragments)
	default:
		s.flushEvents()
	}
}

// sendEventBatch causes count events of the given kind, waits for the slow path, and discards its output. It returns
// the number of events that the program did not punt.
func (s *slowPathFixture) sendEventBatch(kind eventKind, count int) (rejectedCount int) {
	s.t.Helper()
	before := s.readCounters()
	frame := s.buildEventFrame(kind)
	for range count {
		s.RunFrame(frame)
	}
	if kind == pathMTUEvent {
		// No counter shows a rejected path MTU event, and flushEvents cannot be used, because its marker is a path MTU
		// event.
		s.expectEventHandled(oversizeEvent)
		return count - drainChannel(s.pathMTUs)
	}
	s.flushEvents()
	drainChannel(s.sentFrames)
	return int(s.readCounters().subtract(before)["slow_path_busy"])
}

// drainChannel discards the buffered values of channel, and returns their number.
func drainChannel[T any](channel <-chan T) (count int) {
	for ; len(channel) > 0; count++ {
		<-channel
	}
	return count
}

// A flood of one kind of event must not starve the other kinds, or ICMP errors. The flood waits for the slow path
// after each batch, so only the rate limit can reject an event.
func testEventFlood(f *packetFixture, floodedKind eventKind) {
	const batchSize = 100
	slowPath := f.startSlowPath()
	for sentCount := 0; sentCount < perCPURateLimit; sentCount += batchSize {
		if rejectedCount := slowPath.sendEventBatch(floodedKind, batchSize); rejectedCount > 0 {
			f.t.Fatalf("%d of the first %d events were rejected, expected a limit of %d per second",
				rejectedCount, sentCount+batchSize, perCPURateLimit)
		}
	}
	if rejectedCount := slowPath.sendEventBatch(floodedKind, batchSize); rejectedCount != batchSize {
		f.t.Fatalf("%d of %d events beyond the rate limit were rejected, expected all", rejectedCount, batchSize)
	}
	for kind := range eventKindCount {
		if kind != floodedKind {
			slowPath.expectEventHandled(kind)
		}
	}
	f.mustRun(newRequestOfSize(f.getTCPFlow(0), 1500).buildFrame(), xdp.VerdictTransmit) // This is a Too Big error.
}

func testSlowPathDoesNotBlockOnUnreadReports(f *packetFixture) {
	slowPath := f.startSlowPath()
	for range 2 * cap(slowPath.pathMTUs) {
		f.mustRun(buildPathMTUFrame(1400), xdp.VerdictPass)
	}
	slowPath.expectEventHandled(oversizeEvent)
}
