//go:build linux

package conntrack_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A scenario is a service in the real XDP program whose flows all hash to one slot. The slot's owner, initially
// backendA, is the backend that receives new flows. A change of owner makes a settled slot adopting: its existing flows
// stay on the previous owner, and every flow gets an entry in the flow table. After the idle timeout the slot is
// holding, and only uses the existing entries. It settles once all its entries refer to the owner. A sweep is the
// background pass that deletes unneeded entries and settles slots.

// mustStartSweep runs maintenance until a sweep has started but has not examined any entry.
func mustStartSweep(t *testing.T, f *dataplanetest.Fixture) {
	t.Helper()
	f.AllowSweep()
	for !f.Conntrack.IsSweeping() {
		if !f.StepMaintenance() {
			t.Fatal("no sweep is due")
		}
	}
}

func TestSweepSkipsServiceThatChangesDuringIt(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.AdvanceClock(adoptionDuration)
	mustStartSweep(t, s.Fixture) // Without a change, this sweep would settle every slot.

	flowBeforeChange := s.MustOpen(backendB)
	s.SetOwner(backendC)
	flowAfterChange := s.MustOpen(backendC)
	s.RunMaintenance()
	s.ExpectSlotState(plan.SlotAdopting, backendB)
	s.ExpectBackend(flowBeforeChange, ack, backendB)
	s.ExpectBackend(flowAfterChange, ack, backendC)
}

func TestSweepSkipsServiceThatIsAddedDuringIt(t *testing.T) {
	t.Parallel()
	removed := newTCPScenario(t)
	removed.Services.Remove(removed.Service.Address)
	mustStartSweep(t, removed.Fixture)

	s := removed.AddScenario("203.0.113.2:80")
	s.MustOpen(backendA)
	s.SetOwner(backendB)
	flow := s.MustOpen(backendB)
	s.RunMaintenance()
	s.ExpectBackend(flow, ack, backendB)
}

func TestSweepContinuesWhenServicesAreRemovedDuringIt(t *testing.T) {
	t.Parallel()
	first := newTCPScenario(t)
	scenarios := []*dataplanetest.Scenario{first}
	for i := range 40 {
		scenarios = append(scenarios, first.AddScenario(fmt.Sprint("203.0.113.2:", 1+i)))
	}
	for _, s := range scenarios {
		s.MustOpen(backendA)
		s.SetOwner(backendB)
	}
	first.AdvanceClock(adoptionDuration)
	mustStartSweep(t, first.Fixture) // The sweep has so far read only the first few services.

	for _, s := range scenarios[20:30] {
		s.Services.Remove(s.Service.Address)
	}
	first.RunMaintenance()
	for _, s := range slices.Delete(scenarios, 20, 30) {
		s.ExpectSlotState(plan.SlotSettled)
	}
}

func TestSweepDeletesEntriesOfRemovedBackendsAndServices(t *testing.T) {
	t.Parallel()
	s := newUDPScenario(t)
	s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.MustOpen(backendB)
	s.RemoveBackend(backendA, backendB)
	s.FinishMaintenance()
	s.ExpectEntryCount(1)

	s.Services.Remove(s.Service.Address)
	s.Restart()
	s.FinishMaintenance()
	s.ExpectEntryCount(0)
}

func TestSlotsSettleAcrossRestarts(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	flow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.Restart()
	s.ExpireAdoption(flow)
	s.ExpectSlotState(plan.SlotHolding)

	s.Restart()
	s.AdvanceAndMaintain(dataplanetest.MaxEntryLifetime(tcpIdleTimeout))
	s.ExpectSlotState(plan.SlotSettled)
	s.ExpectEntryCount(0)
}

func TestSweepDecodesEntriesThatTheProgramWrites(t *testing.T) {
	t.Parallel()
	const port = 8042
	for _, address := range []string{"203.0.113.1:8000-8099", "[2001:db8::1]:8000-8099"} {
		t.Run(address, func(t *testing.T) {
			s := dataplanetest.NewScenario(t, address, dataplanetest.AmpleMaxFlows)
			s.SetTracking(spec.Always)
			flow := s.NewFlow()
			flow.VIP = netip.AddrPortFrom(flow.VIP.Addr(), port)
			s.ExpectBackend(flow, syn, backendA)
			expected := []flowtable.Entry{{
				Service: 1, Client: flow.Client, Port: port,
				Backend:        1,
				Generation:     1,
				Phase:          flowtable.HalfOpen,
				ProtectedUntil: flowtable.Time(s.Now + 31),
			}}
			if actual := s.ListEntries(); !slices.Equal(actual, expected) {
				t.Errorf("got entries %+v, expected %+v", actual, expected)
			}
		})
	}
}
