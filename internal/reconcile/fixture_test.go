//go:build linux

package reconcile

// The spec is the set of services that the operator has configured. The store is its copy on disk. An apply is a
// request that replaces all services, as "lbctl apply" sends. A slot is a bucket of a service's hash table, and its
// owner is a backend.

import (
	"io"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/eventlog"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// testSlotCount is a small prime, so that building a table is fast.
const testSlotCount = 251

var (
	serviceA = newServiceAddress("203.0.113.1")
	serviceB = newServiceAddress("203.0.113.2")
	serviceC = newServiceAddress("203.0.113.3")
	serviceD = newServiceAddress("203.0.113.4")

	backendA = spec.Endpoint{Addr: netip.MustParseAddr("192.0.2.1")}
	backendB = spec.Endpoint{Addr: netip.MustParseAddr("192.0.2.2")}
	backendC = spec.Endpoint{Addr: netip.MustParseAddr("192.0.2.3")}
)

func newServiceAddress(vip string) spec.Address {
	return spec.Address{VIP: netip.MustParseAddr(vip), Ports: spec.SinglePort(80), Protocol: spec.TCP}
}

// declareService returns a service in mode l2 with a TCP health check.
func declareService(address spec.Address, backends ...spec.Endpoint) spec.Declared {
	declared := spec.Declared{Address: address, Mode: new(spec.L2), Slots: new(testSlotCount)}
	for _, backend := range backends {
		declared.Backends = append(declared.Backends, spec.DeclaredBackend{Address: backend})
	}
	return declared
}

func newApply(services ...spec.Declared) Request {
	return NewApplyRequest(api.Apply{Services: append([]spec.Declared{}, services...)})
}

func newBackendChange(action api.Action, service spec.Address, backends ...spec.Endpoint) Request {
	return NewChangeRequest(api.Change{Action: action, Service: service.String(), Backends: backends})
}

// fixture is a reconciler whose dependencies are all fakes.
type fixture struct {
	*Reconciler
	t            *testing.T
	faults       *faultInjector
	fakeStore    *fakeStore
	dataPlane    *fakeDataPlane
	checker      *fakeChecker
	fakeResolver *fakeResolver
	fakeCluster  *fakeCluster
	events       *eventlog.Log
	freePorts    []uint16
}

// newFixture returns a fixture in which serviceA, serviceB and serviceC each have backendA and backendB.
func newFixture(t *testing.T) *fixture {
	t.Helper()
	faults := new(faultInjector)
	f := &fixture{
		t:         t,
		faults:    faults,
		fakeStore: &fakeStore{faults: faults, services: map[spec.Address]spec.Service{}},
		dataPlane: &fakeDataPlane{
			faults:       faults,
			services:     map[spec.Address]plan.Service{},
			packetCounts: map[spec.BackendKey]uint64{},
		},
		fakeResolver: &fakeResolver{paths: map[netip.Addr]netstate.Path{}},
	}
	testutil.Must(t, f.restart())
	f.mustExecute(newApply(
		declareService(serviceA, backendA, backendB),
		declareService(serviceB, backendA, backendB),
		declareService(serviceC, backendA, backendB),
	))
	f.mustTick()
	*f.faults = faultInjector{}
	return f
}

// restart replaces the reconciler and all state that a daemon loses at exit, and calls Restore on the new reconciler.
func (f *fixture) restart() error {
	f.checker = &fakeChecker{watched: HealthStates{}}
	f.fakeResolver = &fakeResolver{paths: f.fakeResolver.paths, watched: map[netip.Addr]bool{}}
	f.fakeCluster = &fakeCluster{Standalone: cluster.NewStandalone(false), advertised: map[spec.Address]plan.Service{}}
	f.events = new(eventlog.Log)
	f.Reconciler = New(Options{
		Program:       f.dataPlane,
		Links:         f.dataPlane,
		Services:      f.dataPlane,
		Flows:         f.dataPlane,
		Store:         f.fakeStore,
		Checker:       f.checker,
		Resolver:      f.fakeResolver,
		Cluster:       f.fakeCluster,
		ListFreePorts: func() ([]uint16, error) { return slices.Clone(f.freePorts), nil },
		Logger:        slog.New(f.events.WrapHandler(slog.NewTextHandler(io.Discard, nil))),
	})
	return f.Restore(f.t.Context(), []int{fakeInterfaceIndex})
}

// execute runs request through all steps of a transaction, as the daemon does.
func (f *fixture) execute(request Request) (*Transaction, error) {
	defer func() { testutil.Must(f.t, f.FinishEvent()) }()
	transaction, err := f.Begin(request)
	if err != nil {
		return nil, err
	}
	initialHealth := f.CheckOnce(f.t.Context(), transaction.ListAddedBackends())
	if err := f.Review(transaction, initialHealth); err != nil {
		return nil, err
	}
	return transaction, f.Commit(transaction)
}

func (f *fixture) mustExecute(request Request) *Transaction {
	f.t.Helper()
	transaction, err := f.execute(request)
	testutil.Must(f.t, err)
	return transaction
}

func (f *fixture) mustTick() {
	f.t.Helper()
	testutil.Must(f.t, f.Tick(time.Now(), true))
	testutil.Must(f.t, f.FinishEvent())
}

// mustPassFirstProbes reports each backend of unknown health as up. The real checker probes such a backend at once.
func (f *fixture) mustPassFirstProbes() {
	f.t.Helper()
	for backend, state := range f.checker.watched {
		if !state.Known {
			f.checker.setState(backend, stateUp)
		}
	}
	f.mustHandleTransitions()
	testutil.Must(f.t, f.FinishEvent())
}

// isServing reports whether the data plane assigns at least one of the service's slots to backend.
func (f *fixture) isServing(service spec.Address, backend spec.Endpoint) bool {
	installed := f.dataPlane.services[service]
	for slot := range installed.Owners {
		if installed.SlotOwner(slot) == backend {
			return true
		}
	}
	return false
}

// expectSpec checks that both the spec and the store have exactly the expected services.
func (f *fixture) expectSpec(expected []spec.Service) {
	f.t.Helper()
	stored, err := f.fakeStore.Load()
	testutil.Must(f.t, err)
	if !slices.EqualFunc(stored.Services(), expected, spec.Service.Equal) {
		f.t.Errorf("the store has %v, expected %v", stored.Services(), expected)
	}
	if !slices.EqualFunc(f.ListServices(), expected, spec.Service.Equal) {
		f.t.Errorf("the spec has %v, expected %v", f.ListServices(), expected)
	}
}

// expectConverged checks that the data plane, the cluster, the health checker and the resolver have exactly the
// services and backends of the spec. All backends must be up.
func (f *fixture) expectConverged() {
	f.t.Helper()
	var expectedAddresses []spec.Address
	backendCount := 0
	for _, service := range f.ListServices() {
		expectedAddresses = append(expectedAddresses, service.Address)
		backendCount += len(service.Backends)
		expected, err := plan.BuildServicePlan(service, f.nextHops.Observations, nil).WithTable()
		testutil.Must(f.t, err)
		if actual := f.dataPlane.services[service.Address]; !reflect.DeepEqual(actual, expected) {
			f.t.Errorf("%s: the data plane has backends %+v and %d slots, expected %+v and %d slots",
				service, actual.Backends, len(actual.Owners), expected.Backends, len(expected.Owners))
		}
		if f.fakeCluster.advertised[service.Address].ConfigHash() != expected.ConfigHash() {
			f.t.Errorf("%s: the cluster advertises a different plan", service)
		}
		for _, backend := range service.Endpoints() {
			if !f.checker.watched[spec.BackendKey{Service: service.Address, Backend: backend}].Up {
				f.t.Errorf("%s: the health checker does not watch %s as up", service, backend)
			}
		}
	}
	if actual := f.dataPlane.Addresses(); !slices.Equal(actual, expectedAddresses) {
		f.t.Errorf("the data plane has the services %v, expected %v", actual, expectedAddresses)
	}
	if actual := listSortedAddresses(f.fakeCluster.advertised); !slices.Equal(actual, expectedAddresses) {
		f.t.Errorf("the cluster advertises the services %v, expected %v", actual, expectedAddresses)
	}
	if len(f.checker.watched) != backendCount {
		f.t.Errorf("the health checker watches %d backends, expected %d", len(f.checker.watched), backendCount)
	}
	if expected := ListBackendAddresses(f.ListServices()); len(f.fakeResolver.watched) != len(expected) {
		f.t.Errorf("the resolver watches %v, expected %v", f.fakeResolver.watched, expected)
	}
}

// expectEvents checks the messages of all events since the last restart.
func (f *fixture) expectEvents(expected ...string) {
	f.t.Helper()
	var actual []string
	for _, event := range f.events.ListAfter(0) {
		actual = append(actual, event.Message)
	}
	if !slices.Equal(actual, expected) {
		f.t.Errorf("got the events %q, expected %q", actual, expected)
	}
}
