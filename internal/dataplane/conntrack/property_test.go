//go:build linux

package conntrack_test

import (
	"flag"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed. The reference model is in model_test.go, and the random traffic and changes are in simulation_test.go.

var propertyRounds = flag.Int("property.rounds", 400, "the number of rounds of TestNoConnectionChangesBackend")

// TestNoConnectionChangesBackend sends random traffic through the real program during random changes, and checks each
// packet's backend against the reference model.
func TestNoConnectionChangesBackend(t *testing.T) {
	t.Parallel()
	dataplanetest.RunConcurrently(t, map[string]simulationConfig{
		"large table":            {maxFlows: 50_000, slotCount: 251}, // A sweep of this table takes several steps.
		"large table, few slots": {maxFlows: 20_000, slotCount: 13},
		"often full table":       {maxFlows: 60, slotCount: 61, isTableSmall: true},
		"tiny table":             {maxFlows: 12, slotCount: 13, isTableSmall: true},
	}, func(subtest *testing.T, config simulationConfig) {
		sim := newSimulation(subtest, config)
		addMixedServices(sim)
		for round := range *propertyRounds {
			if t.Failed() {
				return // Another subtest has already found a fault.
			}
			sim.runRound(round, sim.changeService)
		}
		expectTrackingCoverage(sim)
		sim.expectAllSlotsSettle()
	})
}

// addMixedServices adds services of both protocols and IP versions, with different affinities and slow starts.
func addMixedServices(sim *simulation) {
	for _, service := range []struct {
		address          string
		affinity         spec.Affinity
		slowStartSeconds int
	}{
		{"203.0.113.1:80", spec.ByFlow, 0},
		{"[2001:db8::1]:443", spec.ByFlow, modelIdleTimeout / 2},
		{"203.0.113.1:8000-8009", spec.ByClient, 0},
		{"203.0.113.1:53/udp", spec.ByFlow, modelIdleTimeout / 2},
		{"[2001:db8::1]:53/udp", spec.ByClient, 0},
	} {
		s := sim.newService(service.address, 30)
		s.Affinity = service.affinity
		s.SlowStart = dataplanetest.Seconds(service.slowStartSeconds)
		sim.addService(s)
	}
}

func expectTrackingCoverage(sim *simulation) {
	expected := []coverageCase{
		newConnection, connectionAlreadyMoved, connectionOnNonOwner, connectionOnDownBackend, synKeepsEntry,
		backendCut, allBackendsDown, changeDuringSweep, daemonRestart, slowStartStep,
	}
	for _, protocol := range []spec.Protocol{spec.TCP, spec.UDP} {
		for _, state := range []plan.SlotState{plan.SlotSettled, plan.SlotAdopting, plan.SlotHolding} {
			expected = append(expected, getSlotCoverageCase(protocol, state))
		}
	}
	if sim.isTableSmall {
		expected = append(expected, tableFull, tableFullAndPreviousDown)
	} else if count := sim.coverageCounts[tableFull]; count > 0 {
		sim.t.Errorf("%d packets found a large flow table full", count)
	}
	sim.expectCasesCovered(expected...)
}
