//go:build linux

package servicemap_test

import (
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
)

// When a slot (hash bucket) moves to another backend it is adopting for one idle timeout: each of its flows gets an
// entry in the flow table. It is then holding, and creates no more entries. In a cluster it stays adopting for as long
// as the same slot is adopting on a peer.

// With the longest idle timeout, the age of an adopting slot overflows its 16-bit timestamp only about two minutes
// after its timeout expires.
func TestExpiredAdoptionStaysExpiredWhileWaitingForPeer(t *testing.T) {
	t.Parallel()
	const idleTimeout = 16 * 60 * 60
	f := dataplanetest.NewClustered(t, dataplanetest.AmpleMaxFlows)
	f.MakeDeterministic(1)
	s := f.AddScenario(dataplanetest.TCPAddress)
	address := s.Service.Address
	s.Service.IdleTimeout = dataplanetest.Seconds(idleTimeout)
	s.MustOpen(backendA)
	s.SetOwner(backendB)

	constraints := plan.NewPeerConstraints(s.Service.Slots)
	constraints.AddAdoptions([]plan.AdoptionGroup{{Unexpired: true, Slots: []uint32{0, 1, 2}}})
	s.Must(s.Services.SetPeerConstraints(address, constraints))
	s.AdvanceAndMaintain(idleTimeout + int(servicemap.FlowSyncInterval(idleTimeout)) + 3)

	s.PostponeSweep()
	for elapsed := 0; elapsed < 2*60*60; elapsed += 10 {
		groups, err := s.Services.ListAdoptions(address)
		s.Must(err)
		if len(groups) != 1 || groups[0].Unexpired {
			t.Fatalf("%d s after the timeout the adoptions are %+v, expected one expired group", elapsed, groups)
		}
		s.AdvanceClock(10)
		for hasMore := true; hasMore; {
			hasMore = s.StepMaintenance()
		}
	}
	s.ExpectSlotState(plan.SlotAdopting, backendA)

	s.Must(s.Services.SetPeerConstraints(address, nil))
	s.ExpectSlotState(plan.SlotHolding)
}
