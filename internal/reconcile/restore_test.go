//go:build linux

package reconcile

// Restore runs when the daemon starts, and installs the services from the store on disk over those that the kernel
// still has. f.restart (fixture_test.go) simulates that start. A backend with slots (hash buckets) receives new
// connections.

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestRestoreCompletesInterruptedTransaction(t *testing.T) {
	for name, request := range requestsByName {
		t.Run(name, func(t *testing.T) {
			// The daemon crashed after the write to the store, so the data plane still has the old services.
			f := newFixture(t)
			oldServices := maps.Clone(f.dataPlane.services)
			f.mustExecute(request)
			expected := f.ListServices()
			f.dataPlane.services = oldServices

			testutil.Must(t, f.restart())
			f.expectSpec(expected)
			f.mustPassFirstProbes()
			f.expectConverged()
		})
	}
}

func TestRestoreKeepsHealthAndNextHopsWithoutWaiting(t *testing.T) {
	f := newFixture(t)
	f.checker.setState(spec.BackendKey{Service: serviceA, Backend: backendA}, stateDown)
	f.mustHandleTransitions()
	nextHop := f.fakeResolver.GetPath(backendB.Addr).NextHop
	f.fakeResolver.paths[backendB.Addr] = netstate.Path{IsOnLinkOrLocal: true, Err: errors.New("no ARP reply")}

	testutil.Must(t, f.restart())
	if f.isServing(serviceA, backendA) || !f.isServing(serviceA, backendB) {
		t.Error("the restart changed which backends have slots")
	}
	if actual := f.dataPlane.services[serviceA].FindBackend(backendB).NextHop; actual != nextHop {
		t.Errorf("the next hop is %+v, expected the previous one, %+v", actual, nextHop)
	}
	if len(f.fakeResolver.awaitedBackends) > 0 {
		t.Errorf("the restart waited for the next hops of %v", f.fakeResolver.awaitedBackends)
	}
}

func TestRestoreAfterRebootResolvesAndProbesBeforeInstalling(t *testing.T) {
	f := newFixture(t)
	clear(f.dataPlane.services)
	testutil.Must(t, f.restart())
	f.expectConverged()
	if expected := []netip.Addr{backendA.Addr, backendB.Addr}; !slices.Equal(f.fakeResolver.awaitedBackends, expected) {
		t.Errorf("the start waited for the next hops of %v, expected %v", f.fakeResolver.awaitedBackends, expected)
	}
}

func TestRestoreRefusesEmptyStoreWhileServicesAreForwarding(t *testing.T) {
	f := newFixture(t)
	*f.fakeStore = fakeStore{faults: f.faults}
	if err := f.restart(); !errors.Is(err, ErrSpecMissing) {
		t.Errorf("got the error %v, expected %v", err, ErrSpecMissing)
	}
	if len(f.dataPlane.removedServices) > 0 || len(f.faults.calls) > 0 {
		t.Errorf("the refused start removed %v and made the calls %q", f.dataPlane.removedServices, f.faults.calls)
	}
}
