//go:build linux

package conntrack_test

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A scenario is a service in the real XDP program whose flows all hash to one slot. The slot's owner, initially
// backendA, is the backend that receives new flows. A change of owner makes a settled slot adopting: its existing flows
// stay on the previous owner, and every flow gets an entry in the flow table. After the idle timeout the slot is
// holding, and only uses the existing entries. It settles once all its entries refer to the owner.

// These tests cover what docs/tracking.md guarantees for connections. With tracking "always" every flow has an entry,
// and with "on-demand" only flows in adopting or holding slots do.

var trackingModes = map[string]spec.Tracking{"on-demand": spec.OnDemand, "always": spec.Always}

func TestConnectionInSettledSlotMayIdleIndefinitely(t *testing.T) {
	t.Parallel()
	const secondsPerYear = 365 * 24 * 3600
	dataplanetest.RunConcurrently(t, trackingModes, func(t *testing.T, tracking spec.Tracking) {
		s := newTCPScenario(t)
		s.SetTracking(tracking)
		flow := s.MustOpen(backendA)
		s.AdvanceAndMaintain(secondsPerYear)
		s.SetOwner(backendB)
		s.AdvanceAndMaintain(tcpIdleTimeout)
		s.ExpectBackend(flow, ack, backendA)
	})
}

func TestMaximumIdleTimeoutIsHonored(t *testing.T) {
	t.Parallel()
	idleTimeout := int(spec.MaxIdleTimeout.Seconds())
	s := newTCPScenario(t)
	s.Service.IdleTimeout = dataplanetest.Seconds(idleTimeout)
	flow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.AdvanceAndMaintain(idleTimeout)
	s.ExpectBackend(flow, ack, backendA)
	s.AdvanceAndMaintain(roundingMargin)
	s.ExpectSlotState(plan.SlotHolding)
	s.AdvanceAndMaintain(idleTimeout - roundingMargin)
	s.ExpectBackend(flow, ack, backendA)
}

func TestDrainingOrDownBackendKeepsItsTCPConnections(t *testing.T) {
	t.Parallel()
	changes := map[string]backendChange{"draining": drainBackend, "down": failBackend}
	dataplanetest.RunConcurrently(t, changes, func(t *testing.T, changeBackend backendChange) {
		s := newTCPScenario(t)
		flow := s.MustOpen(backendA)
		changeBackend(s, backendA, backendB)
		for range 3 {
			s.MustOpen(backendB)
			s.AdvanceAndMaintain(tcpIdleTimeout)
			s.ExpectBackend(flow, ack, backendA)
		}
		s.RemoveBackend(backendA, backendB)
		s.ExpectBackend(flow, ack, backendB)
	})
}

func TestSlotWithoutOwnerKeepsConnectionsAndDropsNewOnes(t *testing.T) {
	t.Parallel()
	var noBackend netip.Addr
	s := newTCPScenario(t)
	activeFlow := s.MustOpen(backendA)
	idleFlow := s.MustOpen(backendA)
	s.SetOwner(noBackend)
	s.ExpectBackend(activeFlow, ack, backendA)
	s.ExpectBackend(s.NewFlow(), syn, noBackend)
	s.SetOwner(backendB)
	s.ExpectBackend(idleFlow, ack, backendA)
	s.MustOpen(backendB)
}

func TestServiceWithoutTrafficStartsNoAdoption(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	s.SetOwner(backendB)
	s.ExpectSlotState(plan.SlotSettled)
	s.MustOpen(backendB)
	s.ExpectEntryCount(0)

	// The service still counts as used after the only backend that had traffic is removed.
	s.RemoveBackend(backendB, backendC)
	s.AddBackend(backendB)
	s.Restart()
	s.SetOwner(backendA)
	s.ExpectSlotState(plan.SlotAdopting, backendC)
}

func TestChangingSlotCountOrAffinityRecreatesService(t *testing.T) {
	t.Parallel()
	patches := map[string]spec.Patch{"slot count": {Slots: new(5)}, "affinity": {Affinity: new(spec.ByFlow)}}
	dataplanetest.RunConcurrently(t, patches, func(t *testing.T, patch spec.Patch) {
		s := newTCPScenario(t)
		flow := s.MustOpen(backendA)
		s.SetOwner(backendB)
		s.ExpectBackend(flow, ack, backendA)

		s.Service = s.Service.Patched(patch)
		movedCount, err := s.Services.CountMovedSlots(s.MustPlan(s.Service))
		if err != nil || movedCount != s.Service.Slots {
			t.Errorf("CountMovedSlots returned %d (error %v), expected all %d", movedCount, err, s.Service.Slots)
		}
		s.SetOwner(backendB)
		s.ExpectSlotState(plan.SlotSettled)
		s.ExpectBackend(flow, ack, backendB)
		s.FinishMaintenance()
		s.ExpectEntryCount(0)
	})
}

func TestConnectionsMoveWithTheirSlotWithoutTracking(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	s.SetTracking(spec.NoTracking)
	flow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.ExpectSlotState(plan.SlotSettled)
	s.ExpectBackend(flow, ack, backendB)
	s.ExpectEntryCount(0)
}

func TestSwitchingBetweenAlwaysAndOnDemandKeepsConnections(t *testing.T) {
	t.Parallel()
	addresses := map[string]string{"tcp": dataplanetest.TCPAddress, "udp": dataplanetest.UDPAddress}
	dataplanetest.RunConcurrently(t, addresses, func(t *testing.T, address string) {
		s := dataplanetest.NewScenario(t, address, dataplanetest.AmpleMaxFlows)
		s.SetTracking(spec.Always)
		firstFlow := s.MustOpen(backendA)
		s.FinishMaintenance()
		s.ExpectEntryCount(1)

		s.SetTracking(spec.OnDemand)
		s.FinishMaintenance()
		s.ExpectEntryCount(0)
		secondFlow := s.MustOpen(backendA)

		s.SetTracking(spec.Always)
		s.SetOwner(backendB)
		s.ExpectBackend(firstFlow, ack, backendA)
		s.SetTracking(spec.OnDemand)
		s.FinishMaintenance()
		s.ExpectBackend(firstFlow, ack, backendA)
		s.ExpectBackend(secondFlow, ack, backendA)
	})
}

// A closed entry that a settled slot no longer refreshes must not be applied to the next connection on its ports.
func TestReusedPortDoesNotInheritClosedEntry(t *testing.T) {
	t.Parallel()
	type closeFunc func(*dataplanetest.Scenario, dataplanetest.Flow)
	dataplanetest.RunConcurrently(t, map[string]closeFunc{
		"closed before the slot settles": func(s *dataplanetest.Scenario, flow dataplanetest.Flow) {
			s.MustOpen(backendA)
			s.SetOwner(backendB)
			s.ExpectBackend(flow, syn, backendB)
			s.AdvanceClock(tcpIdleTimeout)
			s.ExpectBackend(flow, rst, backendB)
			s.AdvanceClock(roundingMargin)
			s.RunMaintenance()
			s.ExpectSlotState(plan.SlotSettled)
		},
		"closed before a switch to on-demand": func(s *dataplanetest.Scenario, flow dataplanetest.Flow) {
			s.SetOwner(backendB)
			s.SetTracking(spec.Always)
			s.ExpectBackend(flow, syn, backendB)
			s.ExpectBackend(flow, rst, backendB)
			s.SetTracking(spec.OnDemand)
		},
	}, func(t *testing.T, openAndClose closeFunc) {
		s := newTCPScenario(t)
		flow := s.NewFlow()
		openAndClose(s, flow)
		s.ExpectBackend(flow, syn, backendB)
		s.SetOwner(backendC)
		s.ExpectBackend(flow, ack, backendB)
		if phase := s.ListEntries()[0].Phase; phase != flowtable.Open {
			t.Errorf("an open connection's entry has phase %d, expected %d", phase, flowtable.Open)
		}
	})
}

func TestExpiryTimeMatchesTheProgram(t *testing.T) {
	t.Parallel()
	f := dataplanetest.NewDeterministic(t, dataplanetest.AmpleMaxFlows, 1)
	for phase, testCase := range map[flowtable.Phase]struct {
		address string
		packets []dataplanetest.TCPFlags
	}{
		flowtable.HalfOpen:  {dataplanetest.TCPAddress, []dataplanetest.TCPFlags{syn}},
		flowtable.Open:      {dataplanetest.TCPAddress, []dataplanetest.TCPFlags{syn, ack}},
		flowtable.Closed:    {dataplanetest.TCPAddress, []dataplanetest.TCPFlags{syn, rst}},
		flowtable.OnePacket: {dataplanetest.UDPAddress, []dataplanetest.TCPFlags{noFlags}},
	} {
		for _, idleTimeout := range []int{1, 20, 100, 57_600} {
			s := f.AddScenario(testCase.address)
			s.Service.IdleTimeout = dataplanetest.Seconds(idleTimeout)
			s.SetTracking(spec.Always)
			earlyFlow := s.NewFlow()
			lateFlow := s.NewFlow()
			for _, flags := range testCase.packets {
				s.ExpectBackend(earlyFlow, flags, backendA)
				s.ExpectBackend(lateFlow, flags, backendA)
			}
			entry := s.ListEntries()[0]
			if entry.Phase != phase {
				t.Fatalf("flags %#x resulted in phase %d, expected %d", testCase.packets, entry.Phase, phase)
			}
			// The owner changes without an adoption, so that only a flow with a live entry goes to backendA.
			s.Service.Tracking = spec.NoTracking
			s.SetOwner(backendB)
			s.SetTracking(spec.Always)

			s.AdvanceClock(int(entry.ExpiryTime(uint16(idleTimeout))) - 1 - s.Now)
			s.ExpectBackend(earlyFlow, ack, backendA)
			s.AdvanceClock(1)
			s.ExpectBackend(lateFlow, ack, backendB)
			s.Services.Remove(s.Service.Address)
			s.FinishMaintenance()
		}
	}
}
