//go:build linux

package reconcile

// newFixture (fixture_test.go) returns a reconciler with fake dependencies, in which the call that equals failingCall
// fails. "Install" writes a service's table of slots (hash buckets), and "Reserve" allocates kernel memory in advance.
// A tick is the reconciler's periodic retry.

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

var fixtureServices = []spec.Address{serviceA, serviceB, serviceC}

// failBackendEverywhere marks backend as down in all services, and returns the error of the resulting refresh.
func (f *fixture) failBackendEverywhere(backend spec.Endpoint) error {
	for _, service := range fixtureServices {
		f.checker.setState(spec.BackendKey{Service: service, Backend: backend}, stateDown)
	}
	_, err := f.HandleHealthTransitions()
	return err
}

func TestFailingServiceDoesNotDelayOthersAndIsRetried(t *testing.T) {
	// Services are refreshed in random order, so the test makes each service fail in several rounds.
	for round := range 8 * len(fixtureServices) {
		failing := fixtureServices[round%len(fixtureServices)]
		f := newFixture(t)
		f.faults.failingCall = "Install " + failing.String()
		if err := f.failBackendEverywhere(backendA); !errors.Is(err, errInjected) {
			t.Fatalf("got the error %v, expected the injected failure", err)
		}
		for _, service := range fixtureServices {
			if service != failing && f.isServing(service, backendA) {
				t.Fatalf("%s still uses the failed backend, because %s could not be installed", service, failing)
			}
		}

		if err := f.Tick(time.Now(), true); !errors.Is(err, errInjected) {
			t.Fatalf("the retry returned %v, expected the injected failure", err)
		}
		f.faults.failingCall = ""
		f.mustTick()
		if f.isServing(failing, backendA) || !f.isServing(failing, backendB) || len(f.pendingServices) > 0 {
			t.Fatalf("%s was not installed by a retry; the pending services are %v", failing, f.pendingServices)
		}
	}
}

func TestFailedReservationDoesNotDelayFailover(t *testing.T) {
	f := newFixture(t)
	f.faults.failingCall = "Reserve"
	testutil.Must(t, f.failBackendEverywhere(backendA))
	for _, service := range fixtureServices {
		if f.isServing(service, backendA) {
			t.Errorf("%s still uses the failed backend", service)
		}
	}
}

func TestChangedNextHopIsInstalledWithoutMovingSlots(t *testing.T) {
	f := newFixture(t)
	path := f.fakeResolver.GetPath(backendA.Addr)
	path.NextHop.MAC[0] = 6
	f.fakeResolver.paths[backendA.Addr] = path
	f.fakeResolver.changedAddresses = []netip.Addr{backendA.Addr}
	f.faults.failingCall = "Install " + serviceA.String()

	changed, err := f.HandleNetworkChange()
	if err != nil || len(changed) != 1 {
		t.Fatalf("got the changed addresses %v and the error %v, expected only %s", changed, err, backendA)
	}
	if actual := f.dataPlane.services[serviceA].FindBackend(backendA).NextHop; actual != path.NextHop {
		t.Errorf("the installed next hop is %+v, expected %+v", actual, path.NextHop)
	}
	f.expectConverged()
}
