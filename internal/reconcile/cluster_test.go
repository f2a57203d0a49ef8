//go:build linux

package reconcile

// [cluster.Actions] are the data plane writes that keep a node consistent with its peers. The fake data plane records
// each write as its method name and service, and fails the one that equals failingCall.

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/spec"
)

func TestFailedClusterActionDoesNotStopOthers(t *testing.T) {
	expectedCalls := []string{
		"Reserve",
		"Install " + serviceA.String(),
		"RestartAdoptions " + serviceB.String(),
		"InheritDefaultBackends " + serviceB.String(),
		"SetPeerConstraints " + serviceB.String(),
		"ImportFlows " + serviceC.String(),
	}
	for _, failingCall := range expectedCalls[1:] {
		f := newFixture(t)
		f.faults.failingCall = failingCall
		f.fakeCluster.peerOnlyBackends = []spec.Endpoint{backendC}
		f.fakeCluster.queuedActions = []cluster.Actions{{
			Reconcile: []spec.Address{serviceA},
			SlotUpdate: &cluster.SlotUpdate{
				Service:          serviceB,
				RestartAdoptions: true,
				DefaultBackends:  []spec.Endpoint{backendA},
				SetConstraints:   true,
			},
			Imports: []wire.FlowBatch{{Service: serviceC, Flows: make([]conntrack.Flow, 3)}},
		}, {
			MarkSynchronized: true,
		}}

		if err := f.FinishEvent(); !errors.Is(err, errInjected) {
			t.Errorf("%s: got the error %v, expected the injected failure", failingCall, err)
		}
		if !slices.Equal(f.faults.calls, expectedCalls) {
			t.Errorf("%s: got the calls %q, expected %q", failingCall, f.faults.calls, expectedCalls)
		}
		if !f.dataPlane.isSynchronized || f.fakeCluster.rejectedFlowCount != 3 {
			t.Errorf("%s: synchronized: %t, with %d rejected flows; expected true and 3",
				failingCall, f.dataPlane.isSynchronized, f.fakeCluster.rejectedFlowCount)
		}
	}
}

func TestIdleTimeRestartsWithPacketsOnAnyNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		backend := spec.BackendKey{Service: serviceA, Backend: backendA}
		expectIdleTimeAfterOneMinute := func(expected time.Duration) {
			t.Helper()
			time.Sleep(time.Minute)
			f.mustTick()
			if actual := f.GetIdleTime(backend); actual != expected {
				t.Errorf("the idle time is %s, expected %s", actual, expected)
			}
		}
		f.mustExecute(newBackendChange(api.DrainBackends, serviceA, backendA))
		f.mustTick()
		expectIdleTimeAfterOneMinute(time.Minute)

		f.dataPlane.packetCounts[backend]++
		expectIdleTimeAfterOneMinute(0)
		expectIdleTimeAfterOneMinute(time.Minute)

		f.fakeCluster.queuedActions = []cluster.Actions{{ActiveBackends: []spec.BackendKey{backend}}}
		expectIdleTimeAfterOneMinute(0)
	})
}
