//go:build linux

package reconcile

// The spec is the set of services that the operator has configured. The store is its copy on disk. An apply is a
// request that replaces all services, as "lbctl apply" sends. A slot is a bucket of a service's hash table. newFixture
// (fixture_test.go) returns a reconciler with three services, whose fake store and data plane fail selected calls.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/spec"
)

// requestsByName has one request of each kind for the services of newFixture.
var requestsByName = map[string]Request{
	"backend add":    newBackendChange(api.AddBackends, serviceA, backendC),
	"backend drain":  newBackendChange(api.DrainBackends, serviceA, backendA),
	"backend remove": newBackendChange(api.RemoveBackends, serviceA, backendA),
	"service remove": newBackendChange(api.RemoveService, serviceA),
	"service add": NewChangeRequest(api.Change{
		Action: api.AddService, Service: serviceD.String(), Settings: spec.Patch{Slots: new(testSlotCount)},
	}),
	"service rename": NewChangeRequest(api.Change{
		Action: api.SetService, Service: serviceA.String(), Settings: spec.Patch{Name: new("web")},
	}),
	// This apply removes serviceA, edits serviceB and serviceC, and adds serviceD.
	"apply": newApply(
		declareService(serviceB, backendB, backendC),
		declareService(serviceC, backendA),
		declareService(serviceD, backendC),
	),
}

// listCalls returns the fallible calls that request makes if the calls at failingIndexes fail.
func listCalls(t *testing.T, request Request, failingIndexes ...int) []string {
	t.Helper()
	f := newFixture(t)
	f.faults.failingIndexes = failingIndexes
	if _, err := f.execute(request); (err != nil) != (len(failingIndexes) > 0) {
		t.Fatalf("with the failing calls %v, got the error %v", failingIndexes, err)
	}
	return f.faults.calls
}

func TestCommitWritesStoreBeforeDataPlane(t *testing.T) {
	for name, request := range requestsByName {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			original := f.ListServices()
			f.mustExecute(request)
			if slices.EqualFunc(f.ListServices(), original, spec.Service.Equal) {
				t.Error("the spec is unchanged")
			}
			f.expectSpec(f.ListServices())
			f.expectConverged()
			for _, call := range f.faults.calls[:slices.Index(f.faults.calls, "Commit")] {
				if !strings.HasPrefix(call, "IsUsed") {
					t.Errorf("%s preceded the write to the store", call)
				}
			}
		})
	}
}

func TestFailureAtEachStepIsRolledBack(t *testing.T) {
	for name, request := range requestsByName {
		for index, call := range listCalls(t, request) {
			t.Run(fmt.Sprintf("%s/%d %s", name, index, call), func(t *testing.T) {
				f := newFixture(t)
				original := f.ListServices()
				f.faults.failingIndexes = []int{index}
				_, err := f.execute(request)

				expectedKind := DataPlaneFailure
				if call == "Commit" {
					expectedKind = StoreFailure
				}
				expectErrorKind(t, err, expectedKind)
				if !errors.Is(err, errInjected) {
					t.Errorf("got the error %v, expected the injected failure", err)
				}
				f.expectSpec(original)
				f.expectConverged()
				if slices.Contains(f.dataPlane.removedServices, serviceA) {
					t.Errorf("the failed transaction cut the connections of %s", serviceA)
				}

				f.mustExecute(request)
				f.expectConverged()
			})
		}
	}
}

func TestFailureDuringRollbackIsRetried(t *testing.T) {
	for name, request := range requestsByName {
		for first := range listCalls(t, request) {
			calls := listCalls(t, request, first)
			for second := first + 1; second < len(calls); second++ {
				testName := fmt.Sprintf("%s/%d %s/%d %s", name, first, calls[first], second, calls[second])
				t.Run(testName, func(t *testing.T) { expectRecoveryFromFailedRollback(t, request, first, second) })
			}
		}
	}
}

// expectRecoveryFromFailedRollback fails the call at firstIndex, and then the rollback's call at secondIndex.
func expectRecoveryFromFailedRollback(t *testing.T, request Request, firstIndex, secondIndex int) {
	f := newFixture(t)
	expectedSpec := f.ListServices()
	f.faults.failingIndexes = []int{firstIndex, secondIndex}
	_, err := f.execute(request)

	remainsStored := f.faults.calls[secondIndex] == "Commit"
	if err == nil || errors.Is(err, ErrRollbackFailed) != remainsStored {
		t.Errorf("got the error %v, expected ErrRollbackFailed to match: %t", err, remainsStored)
	}
	if remainsStored {
		reference := newFixture(t)
		reference.mustExecute(request)
		expectedSpec = reference.ListServices()
	}
	f.expectSpec(expectedSpec)
	f.mustTick()
	f.mustPassFirstProbes()
	f.expectConverged()
}

func TestDryRunCountsSlotsAndChangesNothing(t *testing.T) {
	f := newFixture(t)
	original := f.ListServices()
	request := requestsByName["backend add"]
	request.DryRun = true
	predictedCount := f.mustExecute(request).Revisions[0].MovedSlotCount
	f.expectSpec(original)
	f.expectConverged()

	request.DryRun = false
	actualCount := f.mustExecute(request).Revisions[0].MovedSlotCount
	if predictedCount != actualCount || actualCount < testSlotCount/3 {
		t.Errorf("the dry run moved %d slots and the real run %d, expected the same count of at least %d",
			predictedCount, actualCount, testSlotCount/3)
	}
}

func TestRepeatedRequestWritesNothing(t *testing.T) {
	f := newFixture(t)
	f.mustExecute(requestsByName["backend add"])
	f.faults.calls = nil
	if f.mustExecute(requestsByName["backend add"]).ChangesSpec() || slices.Contains(f.faults.calls, "Commit") {
		t.Errorf("the repeated request counted as a change, with the calls %q", f.faults.calls)
	}
}

func TestApplyCanSwapServiceNames(t *testing.T) {
	f := newFixture(t)
	for _, names := range [][2]string{{"blue", "green"}, {"green", "blue"}} {
		first := declareService(serviceA, backendA)
		second := declareService(serviceB, backendB)
		first.Name = &names[0]
		second.Name = &names[1]
		f.mustExecute(newApply(first, second))
		for i, expected := range []spec.Address{serviceA, serviceB} {
			if found, err := f.FindService(names[i]); err != nil || found.Address != expected {
				t.Errorf("the name %s resolves to %s, %v; expected %s", names[i], found.Address, err, expected)
			}
		}
	}
}

func expectErrorKind(t *testing.T, err error, expected ErrorKind) {
	t.Helper()
	if actual, ok := errors.AsType[*Error](err); !ok || actual.Kind != expected {
		t.Errorf("got the error %#v, expected one of kind %d", err, expected)
	}
}
