//go:build linux

package conntrack_test

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
)

// A scenario is a service in the real XDP program whose flows all hash to one slot. The slot's owner, initially
// backendA, is the backend that receives new flows. After a change of owner, a flow stays on its backend through an
// entry in the flow table. A flow that had no entry is adopted: it gets an entry for the previous owner.

// By default a UDP service has tracking "always", and creates an entry for every flow. With "on-demand" it creates
// entries only after a change of owner.

func TestUDPFlowExpiresWhenIdle(t *testing.T) {
	t.Parallel()
	type testCase struct{ packetCount, timeoutSeconds int }
	cases := map[string]testCase{"one packet": {1, onePacketEvictionDelaySeconds}, "two packets": {2, udpIdleTimeout}}
	dataplanetest.RunConcurrently(t, cases, func(t *testing.T, c testCase) {
		s := newUDPScenario(t)
		earlyFlow := s.NewFlow()
		lateFlow := s.NewFlow()
		for range c.packetCount {
			s.ExpectBackend(earlyFlow, noFlags, backendA)
			s.ExpectBackend(lateFlow, noFlags, backendA)
		}
		s.SetOwner(backendB)
		s.MustOpen(backendB)
		s.AdvanceAndMaintain(c.timeoutSeconds)
		s.ExpectBackend(earlyFlow, noFlags, backendA)
		s.AdvanceClock(dataplanetest.MaxEntryLifetime(c.timeoutSeconds) - c.timeoutSeconds)
		s.ExpectBackend(lateFlow, noFlags, backendB)
	})
}

func TestUDPFlowImmediatelyLeavesRemovedOrDownBackend(t *testing.T) {
	t.Parallel()
	type testCase struct {
		changeBackend backendChange
		tracking      spec.Tracking
	}
	dataplanetest.RunConcurrently(t, map[string]testCase{
		"removed, on-demand": {removeBackend, spec.OnDemand},
		"removed, always":    {removeBackend, spec.Always},
		"down, on-demand":    {failBackend, spec.OnDemand},
		"down, always":       {failBackend, spec.Always},
	}, func(t *testing.T, c testCase) {
		s := newUDPScenario(t)
		s.SetTracking(c.tracking)
		flow := s.MustOpen(backendA)
		c.changeBackend(s, backendA, backendB)
		s.ExpectBackend(flow, noFlags, backendB)

		// The flow stays on backendB when backendA becomes available again.
		s.DownBackend = netip.Addr{}
		s.AddBackend(backendA)
		s.SetOwner(backendA)
		s.ExpectBackend(flow, noFlags, backendB)
	})
}

func TestActiveUDPFlowLeavesDrainingBackendAfterIdleTimeout(t *testing.T) {
	t.Parallel()
	s := newUDPScenario(t)
	flow := s.MustOpen(backendA)
	s.DrainBackend(backendA, backendB)
	for range 4 {
		s.AdvanceClock(udpIdleTimeout / 4)
		s.SetOwner(backendB) // Installing the service again must not restart the drain.
		s.ExpectBackend(flow, noFlags, backendA)
	}
	s.AdvanceClock(1)
	s.ExpectBackend(flow, noFlags, backendB)
}

func TestUDPFlowWithoutEntrySurvivesOwnerChange(t *testing.T) {
	t.Parallel()
	s := newOneBucketScenario(t, dataplanetest.UDPAddress)
	for range optionalEntriesPerBucket {
		s.MustOpen(backendA)
	}
	untrackedFlow := s.MustOpen(backendA)
	s.ExpectEntryCount(optionalEntriesPerBucket)
	s.AdvanceClock(udpIdleTimeout)
	s.SetOwner(backendB)
	s.ExpectBackend(untrackedFlow, noFlags, backendA)

	// One idle timeout after the last failure to create an entry, a flow without an entry counts as new again.
	s.AdvanceClock(1)
	s.MustOpen(backendB)
}

func TestAdoptedUDPFlowGetsFullIdleTimeout(t *testing.T) {
	t.Parallel()
	s := newUDPScenario(t)
	s.SetTracking(spec.OnDemand)
	flow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.AdvanceAndMaintain(udpIdleTimeout - 5)
	// This packet creates the entry, which must not get the short timeout of a new flow's first packet.
	s.ExpectBackend(flow, noFlags, backendA)
	s.AdvanceAndMaintain(2 * onePacketEvictionDelaySeconds)
	s.ExpectBackend(flow, noFlags, backendA)
}
