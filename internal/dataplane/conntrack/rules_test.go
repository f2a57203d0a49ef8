//go:build linux

package conntrack_test

import (
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
)

// A scenario is a service in the real XDP program whose flows all hash to one slot. The slot's owner, initially
// backendA, is the backend that receives new flows. A change of owner makes a settled slot adopting: its existing flows
// stay on the previous owner, and every flow gets an entry in the flow table. After the idle timeout the slot is
// holding, and only uses the existing entries. It settles once all its entries refer to the owner.

// Each test covers one of the numbered connection tracking rules in docs/tracking.md. The test's name states the rule.

func TestRule1OwnerChangeStartsAdoption(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	firstFlow := s.MustOpen(backendA)
	s.ExpectSlotState(plan.SlotSettled)
	s.ExpectEntryCount(0)

	s.SetOwner(backendB)
	s.ExpectSlotState(plan.SlotAdopting, backendA)
	s.ExpectBackend(firstFlow, ack, backendA)
	s.MustOpen(backendB)
	s.ExpectEntryCount(2)

	// A holding slot starts adopting too.
	s.ExpireAdoption(firstFlow)
	s.ExpectSlotState(plan.SlotHolding)
	untrackedFlow := s.MustOpen(backendB)
	s.SetOwner(backendC)
	s.ExpectSlotState(plan.SlotAdopting, backendB)
	s.ExpectBackend(untrackedFlow, ack, backendB)
	s.ExpectBackend(firstFlow, ack, backendA)
}

func TestRule1RemovingOwnerStartsNoAdoption(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	flow := s.MustOpen(backendA)
	s.RemoveBackend(backendA, backendB)
	s.ExpectSlotState(plan.SlotSettled)
	s.ExpectBackend(flow, ack, backendB)
}

func TestRule2PreviousOwnerSurvivesFurtherChanges(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	untrackedFlow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	trackedFlow := s.MustOpen(backendB)
	s.SetOwner(backendC)
	s.ExpectSlotState(plan.SlotAdopting, backendA)
	s.ExpectBackend(untrackedFlow, ack, backendA)
	s.ExpectBackend(trackedFlow, ack, backendB)
	s.MustOpen(backendC)
}

func TestRule3AdoptionEndsAfterIdleTimeout(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	activeFlow := s.MustOpen(backendA)
	idleFlow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.AdvanceAndMaintain(tcpIdleTimeout)
	s.ExpectBackend(activeFlow, ack, backendA)
	s.AdvanceAndMaintain(roundingMargin)
	s.ExpectSlotState(plan.SlotHolding)
	s.ExpectBackend(idleFlow, ack, backendB)
	s.ExpectBackend(activeFlow, ack, backendA)
}

func TestRule3AdoptionEndsWhenPreviousOwnerIsRemoved(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	flowOnA := s.MustOpen(backendA)
	s.SetOwner(backendB)
	flowOnB := s.MustOpen(backendB)
	s.SetOwner(backendC)
	s.RemoveBackend(backendA, backendC)
	s.ExpectSlotState(plan.SlotHolding)
	s.ExpectBackend(flowOnA, ack, backendC)
	s.ExpectBackend(flowOnB, ack, backendB)
}

func TestRule4SlotSettlesWhenNoEntryDiffersFromOwner(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	flowOnPreviousOwner := s.MustOpen(backendA)
	s.SetOwner(backendB)
	flowOnOwner := s.MustOpen(backendB)
	s.ExpireAdoption(flowOnPreviousOwner, flowOnOwner)
	s.AdvanceAndMaintain(tcpIdleTimeout)
	s.ExpectSlotState(plan.SlotHolding)

	s.ExpectBackend(flowOnOwner, ack, backendB)
	s.AdvanceAndMaintain(dataplanetest.MaxEntryLifetime(tcpIdleTimeout) - tcpIdleTimeout)
	s.ExpectSlotState(plan.SlotSettled)
	s.ExpectEntryCount(0)
	s.ExpectBackend(flowOnOwner, ack, backendB)
}

func TestRule5FullTableFallsBackToPreviousOwner(t *testing.T) {
	t.Parallel()
	s := newOneBucketScenario(t, dataplanetest.TCPAddress)
	flowBeforeChange := s.MustOpen(backendA)
	s.SetOwner(backendB)
	trackedFlows := s.FillFlowTable()

	s.ExpectBackend(flowBeforeChange, ack, backendA)
	untrackedFlow := s.MustOpen(backendA)
	if actual := s.ReadTrackingCounters(s.Service.Address); actual.FlowsRecorded != 8 || actual.PacketsUnrecorded != 3 {
		t.Errorf("got counters %+v, expected 8 recorded flows and 3 unrecorded packets", actual)
	}
	// Each packet of untrackedFlow restarts the adoption's timeout.
	for range 3 {
		s.AdvanceAndMaintain(tcpIdleTimeout)
		s.ExpectSlotState(plan.SlotAdopting, backendA)
		s.ExpectBackend(untrackedFlow, ack, backendA)
		for _, flow := range trackedFlows {
			s.ExpectBackend(flow, ack, backendB)
		}
	}
	s.AdvanceAndMaintain(dataplanetest.MaxEntryLifetime(tcpIdleTimeout))
	s.ExpectSlotState(plan.SlotSettled)
}

func TestRule5FullTableEndsAdoptionIfPreviousOwnerIsDown(t *testing.T) {
	t.Parallel()
	s := newOneBucketScenario(t, dataplanetest.TCPAddress)
	s.MustOpen(backendA)
	s.FailBackend(backendA, backendB)
	s.FillFlowTable()
	s.ExpectSlotState(plan.SlotAdopting, backendA)
	s.MustOpen(backendB)
	s.ExpectSlotState(plan.SlotHolding)
}

func TestRule6EntryOfRemovedBackendStaysInvalidAfterIDReuse(t *testing.T) {
	t.Parallel()
	replacements := map[string]netip.Addr{"same address": backendA, "other address": netip.MustParseAddr("192.0.2.9")}
	dataplanetest.RunConcurrently(t, replacements, func(t *testing.T, replacement netip.Addr) {
		s := newTCPScenario(t)
		firstFlow := s.MustOpen(backendA)
		secondFlow := s.MustOpen(backendA)
		removedID := s.ReadSlot(s.Service.Address, firstFlow).Owner
		s.SetOwner(backendB)
		s.ExpectBackend(firstFlow, ack, backendA)
		s.ExpectBackend(secondFlow, ack, backendA)

		s.RemoveBackend(backendA, backendB)
		s.ExpectBackend(firstFlow, ack, backendB)
		s.Restart()
		s.AddBackend(replacement)
		s.ExpectBackend(secondFlow, ack, backendB)

		s.SetOwner(replacement)
		if newID := s.ReadSlot(s.Service.Address, firstFlow).Owner; newID != removedID {
			t.Errorf("the new backend has ID %d, but the test requires it to reuse ID %d", newID, removedID)
		}
	})
}

func TestRule6EntryOfRemovedServiceStaysInvalidAfterIDReuse(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	flow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.ExpectBackend(flow, ack, backendA)

	s.Services.Remove(s.Service.Address)
	s.SetOwner(backendC) // This installs the service again, with the same service and backend IDs.
	s.MustOpen(backendC)
	s.SetOwner(backendB)
	s.ExpectEntryCount(1)
	s.ExpectBackend(flow, ack, backendC)
}

func TestRule7SYNKeepsItsEntryUnlessClosedOrBackendIsDown(t *testing.T) {
	t.Parallel()
	// In each case the flow has a half-open entry for backendB, and the slot's owner is backendC.
	type testCase struct {
		// The flow first sends packets with these flags. Then changeBackend, if set, is applied to backendB.
		packets       []dataplanetest.TCPFlags
		changeBackend backendChange
		expected      netip.Addr
	}
	dataplanetest.RunConcurrently(t, map[string]testCase{
		"half-open":        {expected: backendB},
		"open":             {packets: []dataplanetest.TCPFlags{ack}, expected: backendB},
		"backend draining": {changeBackend: drainBackend, expected: backendB},
		"backend down":     {changeBackend: failBackend, expected: backendC},
		"closed by RST":    {packets: []dataplanetest.TCPFlags{rst}, expected: backendC},
		"closed by FIN":    {packets: []dataplanetest.TCPFlags{fin | ack, ack}, expected: backendC},
	}, func(t *testing.T, c testCase) {
		s := newTCPScenario(t)
		s.MustOpen(backendA)
		s.SetOwner(backendB)
		flow := s.NewFlow()
		s.ExpectBackend(flow, syn, backendB)
		s.SetOwner(backendC)
		for _, flags := range c.packets {
			s.ExpectBackend(flow, flags, backendB)
		}
		if c.changeBackend != nil {
			c.changeBackend(s, backendB, backendC)
		}
		s.ExpectBackend(flow, syn, c.expected)
		s.ExpectBackend(flow, ack, c.expected)
		s.ExpectEntryCount(1)
	})
}

// An evictablePhase is a phase in which an entry can be evicted before it expires. The entry is protected from eviction
// until it has been idle for protectionSeconds.
type evictablePhase struct {
	// packets holds the flags of the packets that put a new flow in the phase.
	packets           []dataplanetest.TCPFlags
	protectionSeconds int
}

var evictablePhases = map[string]evictablePhase{
	"half-open": {[]dataplanetest.TCPFlags{syn}, halfOpenEvictionDelaySeconds},
	"closed":    {[]dataplanetest.TCPFlags{syn, ack, fin | ack}, closedEvictionDelaySeconds},
}

// newEvictableFlow returns a flow whose entry is in the given phase and refers to backendB. Without the entry, the
// flow's packets would go to backendA. The flow table has one bucket.
func newEvictableFlow(t *testing.T, phase evictablePhase) (*dataplanetest.Scenario, dataplanetest.Flow) {
	t.Helper()
	s := newOneBucketScenario(t, dataplanetest.TCPAddress)
	s.MustOpen(backendA)
	s.SetOwner(backendB)
	flow := s.NewFlow()
	for _, flags := range phase.packets {
		s.ExpectBackend(flow, flags, backendB)
	}
	return s, flow
}

func TestRule8EntryIsEvictedOnlyAfterItsProtection(t *testing.T) {
	t.Parallel()
	dataplanetest.RunConcurrently(t, evictablePhases, func(t *testing.T, phase evictablePhase) {
		s, flow := newEvictableFlow(t, phase)
		s.FillFlowTable()
		s.AdvanceAndMaintain(phase.protectionSeconds)
		s.MustOpen(backendA) // The table is still full, so a new flow goes to the previous owner.
		s.AdvanceAndMaintain(1)
		s.MustOpen(backendB)
		s.ExpectBackend(flow, ack, backendA)
	})
}

func TestRule8UnprotectedEntryStaysValidUntilEvicted(t *testing.T) {
	t.Parallel()
	dataplanetest.RunConcurrently(t, evictablePhases, func(t *testing.T, phase evictablePhase) {
		s, flow := newEvictableFlow(t, phase)
		s.AdvanceAndMaintain(tcpIdleTimeout)
		// These connections must use the bucket's seven free entries instead of evicting the flow.
		for range 7 {
			s.MustOpen(backendB)
		}
		s.ExpectBackend(flow, ack, backendB)
	})
}

// sendICMPError sends a router's "fragmentation needed" about a reply to the IPv4 flow, and returns the backend that
// the error is forwarded to.
func sendICMPError(s *dataplanetest.Scenario, flow dataplanetest.Flow) netip.Addr {
	const ethernetHeaderSize = 14
	reply := dataplanetest.Flow{Client: flow.VIP, VIP: flow.Client, Protocol: flow.Protocol}
	ethernet, _, _ := flow.BuildLayers(noFlags)
	ip := &layers.IPv4{
		Version: 4, TTL: 64, Protocol: layers.IPProtocolICMPv4,
		SrcIP: []byte{198, 51, 100, 1}, DstIP: flow.VIP.Addr().AsSlice(),
	}
	typeCode := layers.CreateICMPv4TypeCode(
		layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodeFragmentationNeeded)
	icmp := &layers.ICMPv4{TypeCode: typeCode, Seq: 1400} // This message has the MTU in place of a sequence number.
	quotedPacket := gopacket.Payload(reply.BuildFrame(fin|ack, 20)[ethernetHeaderSize:])
	return dataplanetest.DecodeBackend(s.RunFrame(dataplanetest.Serialize(ethernet, ip, icmp, quotedPacket)))
}

func TestRule9ICMPErrorsFollowEntriesWithoutChangingThem(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	untrackedFlow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	trackedFlow := s.MustOpen(backendB)
	s.SetOwner(backendC)
	entryBefore := s.ListEntries()[0]

	s.AdvanceClock(60)
	for flow, expected := range map[dataplanetest.Flow]netip.Addr{untrackedFlow: backendA, trackedFlow: backendB} {
		if actual := sendICMPError(s, flow); actual != expected {
			t.Errorf("an ICMP error about %s went to %s, expected %s", flow.Client, actual, expected)
		}
	}
	s.ExpectEntryCount(1)
	if entryAfter := s.ListEntries()[0]; entryAfter != entryBefore {
		t.Errorf("the entry changed from %+v to %+v", entryBefore, entryAfter)
	}
}
