//go:build linux

package conntrack_test

import (
	"flag"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed. A sweep is a background pass that deletes unneeded flow entries. A backend is cut if it is down and its
// connections were moved to other backends.
// The model, in model_test.go, predicts the backends to which each packet may go.

var propertySeed = flag.Uint64("property.seed", 1, "the random seed of the property tests")

const (
	changeDuringSweep coverageCase = "a change during a sweep"
	daemonRestart     coverageCase = "a restart"
	slowStartStep     coverageCase = "a step of a slow start"
)

// editableBackends are the backends that random edits add, remove and modify. Services start with the first three.
var editableBackends = dataplanetest.AddressRange("192.0.2.1", 6)

// A simulationConfig sets the flow table's capacity and the number of slots per service.
type simulationConfig struct {
	maxFlows, slotCount int
	// isTableSmall is true if maxFlows is too small for the connections.
	isTableSmall bool
}

// A simulation applies random traffic, changes and maintenance to the real program, and checks them against the model.
type simulation struct {
	model
	config   simulationConfig
	random   *rand.Rand
	services []*modelService
}

func newSimulation(t *testing.T, config simulationConfig) *simulation {
	t.Helper()
	sim := &simulation{
		Fixture:        dataplanetest.NewDeterministic(t, config.maxFlows, *propertySeed),
		t:              t,
		isTableSmall:   config.isTableSmall,
		coverageCounts: map[coverageCase]int{},
		config:         config,
		random:         rand.New(rand.NewPCG(*propertySeed, uint64(config.maxFlows))),
	}
	sim.addNextHops(editableBackends)
	return sim
}

func (sim *simulation) addNextHops(backends []netip.Addr) {
	for _, backend := range backends {
		sim.Observations.NextHops[backend] = dataplanetest.DefaultNextHop(backend)
	}
}

// newService returns an uninstalled service at address with clientCount clients. Each client has three flows, which
// differ only in the source port, or for a port range only in the destination port.
func (sim *simulation) newService(address string, clientCount int) *modelService {
	s := &modelService{
		Service: dataplanetest.NewService(sim.t, address, editableBackends[:3]...),
		health:  map[spec.Endpoint]plan.BackendHealth{},
	}
	s.Slots = sim.config.slotCount
	s.IdleTimeout = dataplanetest.Seconds(modelIdleTimeout)
	for client := range clientCount {
		for portOffset := range uint16(3) {
			flow := dataplanetest.NewFlow(s.Address, client*dataplanetest.FlowsPerClient)
			if s.Address.Ports.IsRange() {
				flow.VIP = netip.AddrPortFrom(flow.VIP.Addr(), flow.VIP.Port()+portOffset)
			} else {
				flow.Client = netip.AddrPortFrom(flow.Client.Addr(), flow.Client.Port()+portOffset)
			}
			s.connections = append(s.connections, &modelConnection{flow: flow})
		}
	}
	return s
}

func (sim *simulation) addService(s *modelService) {
	sim.install(s)
	sim.services = append(sim.services, s)
}

// isOneIn returns true with probability 1/n.
func (sim *simulation) isOneIn(n int) bool { return sim.random.IntN(n) == 0 }

func pickRandom[T any](sim *simulation, choices ...T) T {
	return choices[sim.random.IntN(len(choices))]
}

// runRound performs changes, maintenance and traffic in random order, and then advances the clock. Periods with few
// changes alternate with periods with many, so that slots have time to settle.
func (sim *simulation) runRound(round int, changeService func(*modelService)) {
	isQuietPeriod := round/25%2 == 1
	for range 12 {
		s := pickRandom(sim, sim.services...)
		switch action := sim.random.IntN(12); {
		case action < 2 && (!isQuietPeriod || sim.isOneIn(10)):
			changeService(s)
		case action < 6:
			sim.stepMaintenance()
		default:
			sim.sendTraffic(s)
		}
	}
	if round%150 == 75 {
		sim.Restart()
		sim.coverageCounts[daemonRestart]++
	}
	sim.AdvanceClock(pickRandom(sim, 0, 1, 5, 10, 11, 29, 31, 60, 90))
	for _, s := range sim.services {
		if s.installed.IsInSlowStart() {
			sim.install(s)
			sim.coverageCounts[slowStartStep]++
		}
	}
}

func (sim *simulation) stepMaintenance() {
	if sim.isOneIn(8) {
		sim.AllowSweep()
	} else if !sim.Conntrack.IsSweeping() {
		sim.PostponeSweep()
	}
	sim.StepMaintenance()
}

// sendTraffic sends packets on random connections of s. Later connections are chosen less often, so they idle longer.
func (sim *simulation) sendTraffic(s *modelService) {
	if len(s.connections) == 0 {
		return
	}
	for range 50 {
		c := s.connections[sim.random.IntN(1+sim.random.IntN(len(s.connections)))]
		sim.sendAndCheck(s, c, sim.pickFlags(s, c))
	}
}

func (sim *simulation) pickFlags(s *modelService, c *modelConnection) dataplanetest.TCPFlags {
	switch {
	case s.isUDP():
	case !c.backend.IsValid() && sim.isOneIn(2),
		c.isClosed && sim.isOneIn(2),
		c.isHalfOpen && sim.isOneIn(4),
		sim.isOneIn(40):
		return syn
	case sim.isOneIn(12):
		return pickRandom(sim, fin|ack, rst)
	}
	return ack
}

// changeService installs up to three random edits at once. It discards edits that would drain every backend.
func (sim *simulation) changeService(s *modelService) {
	edited := s.Service
	for range 1 + sim.random.IntN(3) {
		edited = sim.applyRandomEdit(edited, s.health)
	}
	if slices.ContainsFunc(edited.Backends, func(backend spec.Backend) bool { return !backend.Draining() }) {
		s.Service = edited
	}
	if sim.Conntrack.IsSweeping() {
		sim.coverageCounts[changeDuringSweep]++
	}
	sim.install(s)
}

// applyRandomEdit returns service with one random edit, or changes one backend's entry in the health map.
func (sim *simulation) applyRandomEdit(service spec.Service, health map[spec.Endpoint]plan.BackendHealth) spec.Service {
	backend := spec.Endpoint{Addr: pickRandom(sim, editableBackends...)}
	selection := []spec.Endpoint{backend}
	var err error
	switch edit := sim.random.IntN(13); {
	case edit == 0:
		service = service.Patched(spec.Patch{Hash: new(pickRandom(sim, spec.Hashes...))})
	case edit == 1:
		service = service.Patched(spec.Patch{Tracking: new(pickRandom(sim, spec.OnDemand, spec.Always))})
	case !slices.Contains(service.BackendAddresses(), backend.Addr):
		service, err = service.Add(selection, nil)
	case edit < 4:
		service = service.Remove(selection)
	case edit < 7:
		healthy := plan.BackendHealth{}
		failing := plan.BackendHealth{Failing: true}
		cut := plan.BackendHealth{Failing: true, Cut: true}
		health[backend] = pickRandom(sim, healthy, healthy, healthy, failing, failing, cut)
	case edit < 10:
		service, err = service.Update(selection, func(b *spec.Backend) { b.Drain = sim.isOneIn(2) })
	case edit == 10:
		service, err = service.Update(selection, func(b *spec.Backend) { b.Backup = sim.isOneIn(3) })
	default:
		service, err = service.Update(selection, func(b *spec.Backend) { b.Weight = sim.random.IntN(5) })
	}
	sim.Must(err)
	return service
}

// expectCasesCovered fails a run that did not exercise each of the expected coverage cases.
func (sim *simulation) expectCasesCovered(expected ...coverageCase) {
	for _, name := range expected {
		if sim.coverageCounts[name] == 0 {
			sim.t.Errorf("the run never reached the situation %q", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sim.coverageCounts)) {
		sim.t.Logf("%7d  %s", sim.coverageCounts[name], name)
	}
}

// expectAllSlotsSettle checks that tracking ends once the clients stop sending.
func (sim *simulation) expectAllSlotsSettle() {
	sim.RunMaintenance() // This finishes any sweep that is in progress.
	sim.AdvanceClock(dataplanetest.MaxEntryLifetime(modelIdleTimeout))
	sim.FinishMaintenance()
	for _, s := range sim.services {
		if state := sim.ReadState(s.Address); state.Adopting+state.Holding > 0 {
			sim.t.Errorf("%s still has %d adopting and %d holding slots", s.Address, state.Adopting, state.Holding)
		}
	}
}
