//go:build linux

package conntrack_test

import (
	"flag"
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
)

// A scenario is a service in the real XDP program whose flows all hash to one slot. The slot's owner, initially
// backendA, is the backend that receives new flows. A slot is settled until its owner changes. An adoption then
// follows, in which each flow needs an entry in the flow table to stay on its backend.

// optionalEntriesPerBucket is how many of a bucket's eight entries a flow in a settled slot may use. Such an entry is
// optional, because no change of owner depends on it.
const optionalEntriesPerBucket = 6

var capacityFlows = flag.Int("capacity.flows", 60_000, "the flow table's capacity in TestFlowTableHoldsItsCapacity")

// The table is filled to its capacity, and then stays full while every flow is replaced twice.
func TestFlowTableHoldsItsCapacity(t *testing.T) {
	t.Parallel()
	for _, address := range []string{dataplanetest.TCPAddress, "[2001:db8::1]:80"} {
		for name, tracking := range trackingModes {
			t.Run(fmt.Sprint(address, " ", name), func(t *testing.T) {
				t.Parallel()
				expectCapacityIsUsable(t, address, tracking, *capacityFlows)
			})
		}
	}
}

func expectCapacityIsUsable(t *testing.T, address string, tracking spec.Tracking, maxFlows int) {
	// One batch of flows starts in each second, and this many batches are live at a time.
	const liveBatches = 20
	s := dataplanetest.NewScenario(t, address, maxFlows)
	s.Service.IdleTimeout = dataplanetest.Seconds(liveBatches - 1)
	s.SetTracking(tracking)
	if tracking == spec.OnDemand {
		s.MustOpen(backendA)
		s.SetOwner(backendB)
	}
	for _, stage := range []string{"filling", "first replacement", "second replacement"} {
		before := s.ReadTrackingCounters(s.Service.Address)
		for range liveBatches {
			for range maxFlows / liveBatches {
				s.SendPacket(s.NewFlow(), ack)
			}
			s.AdvanceClock(1)
		}
		after := s.ReadTrackingCounters(s.Service.Address)
		recordedCount := int(after.FlowsRecorded - before.FlowsRecorded)
		failedCount := int(after.PacketsUnrecorded - before.PacketsUnrecorded)
		t.Logf("%s: %d flows were recorded and %d were not", stage, recordedCount, failedCount)
		if recordedCount+failedCount != maxFlows || failedCount*10_000 >= maxFlows {
			t.Errorf("%s: expected %d attempts, of which fewer than 1 in 10,000 fail", stage, maxFlows)
		}
	}
}

func TestOptionalEntriesLeaveTwoEntriesPerBucketForAdoptions(t *testing.T) {
	t.Parallel()
	s := newOneBucketScenario(t, dataplanetest.TCPAddress)
	busyService := s.AddScenario("203.0.113.2:80")
	busyService.SetTracking(spec.Always)
	for range 100 {
		busyService.MustOpen(backendA)
	}
	s.ExpectEntryCount(optionalEntriesPerBucket)

	s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.MustOpen(backendB)
	s.MustOpen(backendB)
}

func TestFloodOfOptionalEntriesLeavesAnEighthOfCapacityForAdoptions(t *testing.T) {
	t.Parallel()
	const maxFlows = 30_000
	const adoptedFlows = maxFlows / 8
	s := dataplanetest.NewScenario(t, dataplanetest.TCPAddress, maxFlows)
	floodedService := s.AddScenario(dataplanetest.UDPAddress)
	for range 4 * maxFlows {
		floodedService.SendPacket(floodedService.NewFlow(), noFlags)
	}
	s.MustOpen(backendA)
	s.SetOwner(backendB)
	for range adoptedFlows {
		s.SendPacket(s.NewFlow(), syn)
	}
	if actual := s.ReadTrackingCounters(s.Service.Address); actual.FlowsRecorded < adoptedFlows*999/1000 {
		t.Errorf("got counters %+v, expected fewer than 1 in 1,000 of %d flows to fail", actual, adoptedFlows)
	}
}
