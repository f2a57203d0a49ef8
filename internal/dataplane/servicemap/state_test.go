//go:build linux

package servicemap_test

import (
	"errors"
	"maps"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. A fingerprint is a hash of the owners of
// all slots, which cluster nodes compare.

// expectPacketCounts checks the counters of a scenario in which every connection has sent two 40-byte packets.
func expectPacketCounts(
	t *testing.T, s *dataplanetest.Scenario, expectedTotal uint64, expectedByBackend map[netip.Addr]uint64,
) {
	t.Helper()
	state := s.ReadState(s.Service.Address)
	actualByBackend := map[netip.Addr]uint64{}
	for endpoint, backend := range state.Backends {
		actualByBackend[endpoint.Addr] = backend.Packets
		if backend.Connections != backend.Packets/2 {
			t.Fatalf("%s has counters %+v, expected two packets per connection", endpoint, backend.Traffic)
		}
	}
	expected := servicemap.Traffic{Packets: expectedTotal, Bytes: 40 * expectedTotal, Connections: expectedTotal / 2}
	if state.Traffic != expected || !maps.Equal(actualByBackend, expectedByBackend) {
		t.Fatalf("got totals %+v and packet counts %v, expected %+v and %v",
			state.Traffic, actualByBackend, expected, expectedByBackend)
	}
}

func TestCountersSurviveBackendRemovalAndRestart(t *testing.T) {
	t.Parallel()
	s := dataplanetest.NewScenario(t, dataplanetest.TCPAddress, dataplanetest.AmpleMaxFlows)
	s.MustOpen(backendA)
	s.MustOpen(backendA)
	s.SetOwner(backendB)
	s.MustOpen(backendB)
	expectPacketCounts(t, s, 6, map[netip.Addr]uint64{backendA: 4, backendB: 2, backendC: 0})

	s.RemoveBackend(backendA, backendB)
	expectPacketCounts(t, s, 6, map[netip.Addr]uint64{backendB: 2, backendC: 0})

	s.AddBackend(backendA) // This reuses its previous ID.
	s.SetOwner(backendA)
	s.MustOpen(backendA)
	s.Restart()
	expectPacketCounts(t, s, 8, map[netip.Addr]uint64{backendA: 2, backendB: 2, backendC: 0})
	if actual := s.ReadTrackingCounters(s.Service.Address).FlowsRecorded; actual != 2 {
		t.Errorf("%d flows were recorded, expected 2", actual)
	}

	s.Services.Remove(s.Service.Address)
	s.SetOwner(backendA)
	expectPacketCounts(t, s, 0, map[netip.Addr]uint64{backendA: 0, backendB: 0, backendC: 0})
	if actual := s.ReadTrackingCounters(s.Service.Address); actual != (servicemap.TrackingCounters{}) {
		t.Errorf("a new service has tracking counters %+v, expected zeroes", actual)
	}
}

func TestFingerprintDependsOnOwnersButNotOnBackendIDs(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	installAndFingerprint := func(address string, backends ...netip.Addr) uint64 {
		planned := f.MustInstall(dataplanetest.NewService(t, address, backends...))
		return f.ReadState(planned.Address).Fingerprint
	}
	expected := installAndFingerprint(dataplanetest.TCPAddress, backendA, backendB, backendC)
	if installAndFingerprint(dataplanetest.UDPAddress, backendB, backendC) == expected {
		t.Error("tables with different backends have the same fingerprint")
	}
	if actual := installAndFingerprint(dataplanetest.UDPAddress, backendA, backendB, backendC); actual != expected {
		t.Errorf("the same table with other backend IDs has fingerprint %x, expected %x", actual, expected)
	}
}

func TestReadStatesRejectsServiceThatIsNotInstalled(t *testing.T) {
	t.Parallel()
	address := dataplanetest.NewService(t, dataplanetest.TCPAddress).Address
	if _, err := newFixture(t).Services.ReadStates(address); !errors.Is(err, servicemap.ErrNotInstalled) {
		t.Errorf("ReadStates returned %v, expected ErrNotInstalled", err)
	}
}
