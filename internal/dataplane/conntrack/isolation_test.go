//go:build linux

package conntrack_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/spec/spectest"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A page is a BPF map that holds the slots (hash buckets), backend records and counters of several services. Backend
// records are allocated in groups of bpf.BackendsPerGroup. A pool is the set of a service's backends.

// isolationViolatedMessage starts the report of a change that affected another service.
const isolationViolatedMessage = "a change affected another service"

const (
	poolGrewPastGroup   coverageCase = "a pool grows from one group of backend records to two"
	poolShrankPastGroup coverageCase = "a pool shrinks from two groups of backend records to one"
	unusedPoolIsLarge   coverageCase = "a service without traffic changes while it has two groups"
	serviceRecreated    coverageCase = "a service is removed and installed again"
)

// bulkBackends are added and removed in bulk, to move a pool across the size of one group of backend records.
var bulkBackends = dataplanetest.AddressRange("10.0.0.1", bpf.BackendsPerGroup+44)

// TestChangingOneServiceNeverAffectsAnother runs the property test with services in several pages. A service with
// 256 or more backends keeps some of them in another page than its slots, so its changes access other services' pages.
func TestChangingOneServiceNeverAffectsAnother(t *testing.T) {
	t.Parallel()
	const serviceCount = 40
	sim := newSimulation(t, simulationConfig{maxFlows: 20_000, slotCount: 307})
	sim.addNextHops(bulkBackends)
	for i := range serviceCount {
		protocol := pickRandom(sim, "tcp", "tcp", "udp")
		// Every third service has no clients. Such a service has no connections to keep, so a change rewrites its slots
		// through a different code path.
		clientCount := 10 * min(i%3, 1)
		sim.addService(sim.newService(fmt.Sprintf("203.0.113.%d:80/%s", 1+i, protocol), clientCount))
	}
	if pageCount := countPinnedPages(sim); pageCount < 3 {
		t.Fatalf("the services occupy %d pages, but the test requires at least 3", pageCount)
	}

	roundCount := 80
	if testutil.IsLongRun() {
		roundCount = 400
	}
	for round := range roundCount {
		sim.runRound(round, func(s *modelService) {
			before := captureOtherServices(sim, s)
			applyIsolationChange(sim, s)
			expectSameServices(sim, s, before, captureOtherServices(sim, s))
		})
	}
	sim.expectCasesCovered(poolGrewPastGroup, poolShrankPastGroup, unusedPoolIsLarge, serviceRecreated,
		connectionOnNonOwner, daemonRestart)
	sim.expectAllSlotsSettle()
}

func countPinnedPages(sim *simulation) int {
	pages, err := sim.Loader.OpenNumberedMaps(bpf.BalancerMapPages)
	sim.Must(err)
	for _, page := range pages {
		page.Close()
	}
	return len(pages)
}

// hasLargePool reports whether s needs a second group of backend records. Backend ID 0 is reserved.
func hasLargePool(s *modelService) bool { return len(s.Backends) >= bpf.BackendsPerGroup }

func applyIsolationChange(sim *simulation, s *modelService) {
	switch change := sim.random.IntN(8); {
	case change == 0:
		recreateService(sim, s)
	case change < 6:
		resizePool(sim, s)
	default:
		sim.changeService(s)
	}
	if hasLargePool(s) && len(s.connections) == 0 {
		sim.coverageCounts[unusedPoolIsLarge]++
	}
}

// recreateService frees and allocates the ID, slots and groups of s. Its connections may then go to any backend.
func recreateService(sim *simulation, s *modelService) {
	sim.Services.Remove(s.Address)
	for _, c := range s.connections {
		*c = modelConnection{flow: c.flow}
	}
	sim.install(s)
	sim.coverageCounts[serviceRecreated]++
}

// resizePool adds or removes bulk backends so that s has a random number of backends, which is often within 1 of
// bpf.BackendsPerGroup.
func resizePool(sim *simulation, s *modelService) {
	wasLarge := hasLargePool(s)
	resized := s.Remove(spectest.EndpointsFromAddrs(bulkBackends))
	if !slices.ContainsFunc(resized.Backends, func(backend spec.Backend) bool { return !backend.Draining() }) {
		// The service must keep a serving backend, even if no bulk backend is added below.
		resized.Backends = dataplanetest.NewService(sim.t, s.Address.String(), editableBackends[:3]...).Backends
	}
	const groupSize = bpf.BackendsPerGroup
	poolSize := pickRandom(sim, len(resized.Backends), groupSize-1, groupSize, groupSize+1, len(bulkBackends))
	if addedCount := poolSize - len(resized.Backends); addedCount > 0 {
		var err error
		resized, err = resized.Add(spectest.EndpointsFromAddrs(bulkBackends[:addedCount]), nil)
		sim.Must(err)
	}
	s.Service = resized
	sim.install(s)
	switch isLarge := hasLargePool(s); {
	case isLarge && !wasLarge:
		sim.coverageCounts[poolGrewPastGroup]++
	case wasLarge && !isLarge:
		sim.coverageCounts[poolShrankPastGroup]++
	}
}

// A serviceImage is everything that a service keeps in pages, read without any cache.
type serviceImage struct {
	slots    []plan.Slot
	backends servicemap.BackendList
	traffic  servicemap.Traffic
}

func captureOtherServices(sim *simulation, changed *modelService) map[spec.Address]serviceImage {
	images := map[spec.Address]serviceImage{}
	for _, service := range sim.Services.ListInPageOrder() {
		if service.Address() != changed.Address {
			images[service.Address()] = captureService(sim, service)
		}
	}
	return images
}

func captureService(sim *simulation, service *servicemap.Service) serviceImage {
	slots := make([]plan.Slot, service.SlotCount())
	for index := range slots {
		slot, err := service.ReadSlot(index)
		sim.Must(err)
		slots[index] = slot
	}
	backends, err := service.ListBackends()
	sim.Must(err)
	totals, err := sim.Services.ReadTotals(service.Address())
	sim.Must(err)
	return serviceImage{slots: slots, backends: backends, traffic: totals[service.Address()].Traffic}
}

func expectSameServices(sim *simulation, changed *modelService, before, after map[spec.Address]serviceImage) {
	for address, expected := range before {
		actual := after[address]
		var modifiedPart string
		switch {
		case !slices.Equal(actual.slots, expected.slots):
			modifiedPart = "slots"
		case !slices.Equal(actual.backends, expected.backends):
			modifiedPart = "backends"
		case actual.traffic != expected.traffic:
			modifiedPart = "counters"
		default:
			continue
		}
		sim.t.Fatalf("%s: changing %s, which has %d backends, modified the %s of %s",
			isolationViolatedMessage, changed.Address, len(changed.Backends), modifiedPart, address)
	}
}
