//go:build linux

package conntrack_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
)

// A scenario is a service in the real XDP program whose flows all hash to one slot. The slot's owner, initially
// backendA, is the backend that receives new flows. For one idle timeout after a change of owner the slot is adopting:
// flows without an entry in the flow table still go to the previous owner. A generation distinguishes the backends that
// have had the same ID.

func mustScanDrainStatus(s *dataplanetest.Scenario, backend netip.Addr) conntrack.DrainStatus {
	key := spec.BackendKey{Service: s.Service.Address, Backend: spec.Endpoint{Addr: backend}}
	finishScan, err := s.Conntrack.ScanDrainStatus(map[spec.Address][]spec.BackendKey{key.Service: {key}})
	s.Must(err)
	statuses, err := finishScan()
	s.Must(err)
	return statuses[key]
}

// expectDrainStatus checks a TCP backend's status. A nonzero remaining time may exceed expectedSeconds by as much as
// an entry may outlive its idle timeout.
func expectDrainStatus(
	t *testing.T, s *dataplanetest.Scenario, backend netip.Addr, expectedFlows, expectedSeconds int,
) {
	t.Helper()
	maxSeconds := 0
	if expectedSeconds > 0 {
		maxSeconds = expectedSeconds + dataplanetest.MaxEntryLifetime(tcpIdleTimeout) - tcpIdleTimeout + 1
	}
	actual := mustScanDrainStatus(s, backend)
	actualSeconds := int(actual.Remaining / time.Second)
	if actual.Flows != expectedFlows || actualSeconds < expectedSeconds || actualSeconds > maxSeconds {
		t.Fatalf("%s has drain status %+v, expected %d flows and %d s", backend, actual, expectedFlows, expectedSeconds)
	}
}

func TestDrainWaitsForConnectionsWithoutEntries(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	idleFlow := s.MustOpen(backendA)
	s.DrainBackend(backendA, backendB)
	s.MustOpen(backendB)
	expectDrainStatus(t, s, backendA, 0, tcpIdleTimeout)
	expectDrainStatus(t, s, backendC, 0, 0)

	// A slot whose timeout has passed keeps adopting until maintenance runs.
	s.AdvanceClock(2 * tcpIdleTimeout)
	expectDrainStatus(t, s, backendA, 0, 1)
	s.ExpectBackend(idleFlow, ack, backendA)
	s.FinishMaintenance()
	expectDrainStatus(t, s, backendA, 1, tcpIdleTimeout)

	s.AdvanceClock(dataplanetest.MaxEntryLifetime(tcpIdleTimeout))
	expectDrainStatus(t, s, backendA, 0, 0)
	s.ExpectBackend(idleFlow, ack, backendB)
}

func TestDrainStatusTracksActiveAndClosedConnections(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	first := s.MustOpen(backendA)
	second := s.MustOpen(backendA)
	s.DrainBackend(backendA, backendB)
	s.ExpireAdoption(first, second)
	expectDrainStatus(t, s, backendA, 2, tcpIdleTimeout)
	s.AdvanceClock(100)
	expectDrainStatus(t, s, backendA, 2, tcpIdleTimeout-100)

	// A client that has sent a FIN may still be waiting for a reply, so it extends the time but is not counted.
	s.ExpectBackend(first, fin|ack, backendA)
	s.Restart()
	expectDrainStatus(t, s, backendA, 1, tcpIdleTimeout)
	s.AdvanceClock(tcpIdleTimeout - 50)
	expectDrainStatus(t, s, backendA, 0, 50)
}

func TestDrainStatusIgnoresOtherServicesAndEarlierGenerations(t *testing.T) {
	t.Parallel()
	s := newTCPScenario(t)
	other := s.AddScenario("203.0.113.2:80/tcp")
	for _, scenario := range []*dataplanetest.Scenario{s, other} {
		scenario.SetTracking(spec.Always)
		scenario.MustOpen(backendA)
	}
	expectDrainStatus(t, s, backendA, 1, tcpIdleTimeout)

	s.RemoveBackend(backendA, backendB)
	s.AddBackend(backendA) // This reuses its previous ID.
	expectDrainStatus(t, s, backendA, 0, 0)
	expectDrainStatus(t, other, backendA, 1, tcpIdleTimeout)
}

func TestDrainOfActiveUDPFlowEndsAfterIdleTimeout(t *testing.T) {
	t.Parallel()
	s := newUDPScenario(t)
	activeFlow := s.MustOpen(backendA)
	s.DrainBackend(backendA, backendB)
	for secondsLeft := udpIdleTimeout + 1; secondsLeft > 0; secondsLeft-- {
		s.ExpectBackend(activeFlow, noFlags, backendA)
		expected := conntrack.DrainStatus{Flows: 1, Remaining: time.Duration(secondsLeft) * time.Second}
		if actual := mustScanDrainStatus(s, backendA); actual != expected {
			t.Fatalf("got drain status %+v, expected %+v", actual, expected)
		}
		s.AdvanceClock(1)
	}
	expectDrainStatus(t, s, backendA, 0, 0)
	s.ExpectBackend(activeFlow, noFlags, backendB)
}
