//go:build linux

package reconcile

// A transition is a change of a backend's health state. A tick is the reconciler's periodic work. A backend with slots
// (hash buckets) receives new connections. To cut a backend is to move its established connections to other backends,
// which breaks them. peerOnlyBackends lists the backends to which cluster peers keep connections.

import (
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	stateUp   = health.State{Up: true}
	stateDown = health.State{Reason: "connection refused"}
	stateCut  = health.State{Cut: true, Reason: "no reply"}
)

// mustHandleTransitions returns the number of transitions that took effect in the data plane.
func (f *fixture) mustHandleTransitions() int {
	f.t.Helper()
	transitionTimes, err := f.HandleHealthTransitions()
	testutil.Must(f.t, err)
	return len(transitionTimes)
}

func TestEachTransitionIsLoggedOnceWhicheverEventInstallsIt(t *testing.T) {
	for name, installFirst := range map[string]func(*fixture){
		"the transition itself": func(*fixture) {},
		"a tick": func(f *fixture) {
			f.pendingServices[serviceA] = true
			f.mustTick()
		},
		"a command": func(f *fixture) {
			f.mustExecute(NewChangeRequest(api.Change{
				Action:   api.SetBackends,
				Service:  serviceA.String(),
				Backends: []spec.Endpoint{backendB},
				Weight:   new(f.GetPlan(serviceA).FindBackend(backendB).Weight + 1),
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for _, state := range []health.State{stateDown, stateUp} {
				f.checker.setState(spec.BackendKey{Service: serviceA, Backend: backendA}, state)
				installFirst(f)
				if count := f.mustHandleTransitions(); count != 1 {
					t.Errorf("%d transitions took effect, expected 1", count)
				}
				f.mustHandleTransitions()
				if isServing := f.isServing(serviceA, backendA); isServing != state.Up {
					t.Errorf("the backend has slots: %t, expected %t", isServing, state.Up)
				}
			}
			f.expectEvents("backend.down", "backend.up")
		})
	}
}

func TestTransitionsThatQueueUpAreAllLogged(t *testing.T) {
	f := newFixture(t)
	for _, state := range []health.State{stateDown, stateUp, stateDown, stateCut} {
		f.checker.setState(spec.BackendKey{Service: serviceA, Backend: backendA}, state)
	}
	f.mustHandleTransitions()
	f.expectEvents("backend.down", "backend.up", "backend.down", "backend.cut")
}

func TestAllDownAndRecoveryAreLogged(t *testing.T) {
	f := newFixture(t)
	f.checker.setState(spec.BackendKey{Service: serviceA, Backend: backendA}, stateDown)
	f.checker.setState(spec.BackendKey{Service: serviceA, Backend: backendB}, stateDown)
	f.mustHandleTransitions()
	f.checker.setState(spec.BackendKey{Service: serviceA, Backend: backendB}, stateUp)
	f.mustHandleTransitions()
	f.expectEvents("service.all_down", "backend.down", "backend.down", "service.recovered", "backend.up")
}

func TestCutIsLoggedOnlyAfterPeersReleaseBackend(t *testing.T) {
	f := newFixture(t)
	f.fakeCluster.peerOnlyBackends = []spec.Endpoint{backendA}
	f.checker.setState(spec.BackendKey{Service: serviceA, Backend: backendA}, stateCut)
	f.mustHandleTransitions()
	f.expectEvents("backend.down")

	f.fakeCluster.peerOnlyBackends = nil
	f.pendingServices[serviceA] = true
	f.mustTick()
	f.expectEvents("backend.down", "backend.cut")
}
