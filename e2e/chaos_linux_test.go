package e2e

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The spec is the configuration of services and backends that the daemon stores on disk. Each flow hashes to a slot of
// its service's slot table, and the slot's owner is a backend. After its owner changes, a slot is adopting (it records
// its flows in flow entries), then holding (it uses those entries but adds none), and then settled.

var chaosSeed = flag.Uint64("chaos.seed", 1, "the random seed of the chaos tests")

// A chaosSize sets the scale of a chaos test.
type chaosSize struct {
	clientCount, eventCount int
	// slotCount scales with clientCount, so that a similar share of the slots contains connections.
	slotCount int
	// idleTimeout is short, so that slots settle between changes. It exceeds maxIdleTime, the longest pause of a
	// client, by 8 s, which is the scheduling delay that the test tolerates.
	idleTimeout, maxIdleTime time.Duration
}

var (
	shortChaosSize = chaosSize{1000, 100, 4099, 12 * time.Second, 4 * time.Second}
	longChaosSize  = chaosSize{10_000, 200, 65537, 24 * time.Second, 16 * time.Second}
)

// A chaosTest applies random changes and faults to a balancer while a clientPool holds connections through it.
type chaosTest struct {
	*testEnv
	size   chaosSize
	random *rand.Rand
	// trackingModes are the values of --tracking that the services switch among. Each service starts with
	// trackingModes[0].
	trackingModes []string

	clients *clientPool
	// probeClient is the host that checks which backends receive new connections. Unlike clients.host, it has no broken
	// connections whose flow entries could match a reused port.
	probeClient  *netlab.Node
	backends     []*backendProcess
	backendNames map[netip.Addr]string
	// otherBinary is a copy of the binary that is not currently running.
	otherBinary string

	model               specModel
	lastCommandDuration time.Duration
	// schedule has the remaining events of the current shuffled batch of 100. history has one log line for each event
	// that has run.
	schedule []chaosEvent
	history  []string
	stats    chaosStats
}

// chaosStats records which events and slot states a run has covered.
type chaosStats struct {
	// The keys are event names.
	eventCounts    map[string]int
	eventDurations map[string]time.Duration

	// interruptedCount counts the commands that failed because the daemon was killed. interruptedButStoredCount counts
	// those among them whose change to the spec was stored nevertheless.
	interruptedCount, interruptedButStoredCount int

	// openedBySlotState estimates how many connections were opened in slots of each state. attributedConnectionCount is
	// the number of connections that those estimates include.
	openedBySlotState         map[api.SlotState]float64
	attributedConnectionCount int64
}

// newChaosTest starts the backends, the daemon and the clients, and waits until every client has a connection.
func newChaosTest(t *testing.T, size chaosSize, trackingModes ...string) *chaosTest {
	t.Helper()
	const backendCount, initialBackendCount = 8, 6
	reserveFileDescriptors(t, size.clientCount)
	env := newStoppedEnv(t, netlab.Config{Backends: backendCount})
	c := &chaosTest{
		testEnv:       env,
		size:          size,
		random:        rand.New(rand.NewPCG(*chaosSeed, 0)),
		trackingModes: trackingModes,
		clients:       newClientPool(env.Client, size.maxIdleTime),
		probeClient:   env.mustAddNode("client2", env.ClientLAN, netlab.PlainVeth),
		backendNames:  map[netip.Addr]string{},
		otherBinary:   filepath.Join(t.TempDir(), "lbctl"),
		model:         specModel{backends: map[backendKey]backendSettings{}},
		stats: chaosStats{
			eventCounts:       map[string]int{},
			eventDurations:    map[string]time.Duration{},
			openedBySlotState: map[api.SlotState]float64{},
		},
	}
	mustExec(t, "", "cp", lbctlBinary, c.otherBinary)
	testutil.Must(t, env.Client.SetSysctls(netlab.Sysctls{"ipv4/ip_local_port_range": "1024 65535"}))
	env.mustEnableDecap(env.Backends...)
	for _, node := range env.Backends {
		backend := &backendProcess{Node: node}
		env.mustStartBackendServer(backend)
		c.backends = append(c.backends, backend)
		c.backendNames[node.Addr[netlab.IPv4]] = node.Name
	}
	for i, service := range chaosServices {
		c.model.settings[i] = map[string]string{
			"mode": service.modes[0], "hash": "maglev", "tracking": trackingModes[0],
			"on_down": "keep", "slow_start": "0s",
		}
		for _, backend := range c.backends[:initialBackendCount] {
			c.model.backends[backendKey{i, backend.Name}] = backendSettings{weight: 1}
		}
	}
	c.setMaxFlows(200_000)
	env.mustStartDaemon()
	c.runCommand([]any{"apply", "-f", mustWriteTempFile(t, "services.yaml", c.formatYAML(c.model))}, c.model)

	c.startLifetimes(c.model)
	c.clients.start(t.Context(), size.clientCount, *chaosSeed)
	t.Cleanup(func() {
		c.clients.clientGroup.Wait()
		if t.Failed() {
			lastEvents := c.history[max(0, len(c.history)-40):]
			t.Logf("last events with -chaos.seed %d:\n%s", *chaosSeed, strings.Join(lastEvents, "\n"))
		}
	})
	c.waitForAllClientsConnected()
	return c
}

func (c *chaosTest) setMaxFlows(maxFlows int) {
	c.daemonFlags = []string{"--max-flows", fmt.Sprint(maxFlows), "--http", httpAddress}
}

func (c *chaosTest) waitForAllClientsConnected() {
	c.t.Helper()
	waitUntilWithExtraTime(c.t, 2*netlab.DefaultTimeout, "every client to have a connection", func() bool {
		return c.clients.openCount.Load() == int64(c.size.clientCount) || c.clients.hasFailed()
	})
}

func (c *chaosTest) getBackendStatuses() map[backendKey]api.Backend {
	c.t.Helper()
	statuses := map[backendKey]api.Backend{}
	for _, backend := range c.listBackends() {
		statuses[backendKey{getChaosServiceIndex(backend.ServiceName), c.backendNames[backend.Address.Addr]}] = backend
	}
	return statuses
}

// takeNextEvent returns events in a random order that keeps their exact frequencies, so that every run has each kind.
func (c *chaosTest) takeNextEvent() chaosEvent {
	if len(c.schedule) == 0 {
		for _, event := range chaosEvents {
			c.schedule = append(c.schedule, slices.Repeat([]chaosEvent{event}, event.frequency)...)
		}
		c.random.Shuffle(len(c.schedule), reflect.Swapper(c.schedule))
	}
	event := c.schedule[0]
	c.schedule = c.schedule[1:]
	return event
}

// tryEvent runs event, and then checks the balancer. It skips the event if none of five randomly selected actions is
// possible.
func (c *chaosTest) tryEvent(event chaosEvent) {
	start := time.Now()
	defer func() { c.stats.eventDurations[event.name] += time.Since(start) }()
	for range 5 {
		if description := event.run(c); description != "" {
			c.stats.eventCounts[event.name]++
			c.history = append(c.history,
				fmt.Sprintf("%s  %s: %s", time.Now().Format(chaosTimeLayout), event.name, description))
			c.expectBalancerMatchesModel()
			c.attributeNewConnections()
			return
		}
	}
}

// expectBalancerMatchesModel compares the stored spec, the slot tables and new connections with c.model.
func (c *chaosTest) expectBalancerMatchesModel() {
	if stored := c.getStoredModel(); !stored.isEqual(c.model) {
		c.t.Fatalf("stored spec:\n%sexpected:\n%s", c.formatYAML(stored), c.formatYAML(c.model))
	}
	eligible := c.getEligibleBackends(c.model, nil)
	for key, status := range c.getBackendStatuses() {
		if status.Slots > 0 && !eligible[key] {
			c.t.Fatalf("%s owns slots, expected none: %+v", key.backendName, status)
		}
	}
	for serviceIndex, service := range chaosServices {
		for range 5 {
			conn, err := c.probeClient.Connect(service.getAddress())
			testutil.Must(c.t, err)
			testutil.Must(c.t, conn.Close())
			if !eligible[backendKey{serviceIndex, conn.Backend}] {
				c.t.Fatalf("a new connection to service %s reached the ineligible backend %s",
					service.name, conn.Backend)
			}
		}
	}
}

// attributeNewConnections divides the connections opened since its last call among the slot states, in proportion
// to the current number of slots in each state.
func (c *chaosTest) attributeNewConnections() {
	services := c.getStatus().Services
	openedTotal := c.clients.openedTotal.Load()
	counts := c.stats.openedBySlotState
	for _, service := range services {
		perSlot := float64(openedTotal-c.stats.attributedConnectionCount) / float64(len(services)*service.Slots)
		counts[api.Adopting] += perSlot * float64(service.AdoptingSlots)
		counts[api.Holding] += perSlot * float64(service.HoldingSlots)
		counts[api.Settled] += perSlot * float64(service.Slots-service.AdoptingSlots-service.HoldingSlots)
	}
	c.stats.attributedConnectionCount = openedTotal
}

// runEvents runs count events, and stops early if a connection breaks.
func (c *chaosTest) runEvents(count int, allowRestarts bool) {
	c.attributeNewConnections()
	targetCount := len(c.history) + count
	for len(c.history) < targetCount && !c.clients.hasFailed() {
		if event := c.takeNextEvent(); allowRestarts || !event.restartsDaemon {
			c.tryEvent(event)
		}
	}
}

// hasCoveredSlotState reports whether at least one connection per 100 clients was opened in a slot that had the given
// state.
func (c *chaosTest) hasCoveredSlotState(state api.SlotState) bool {
	return c.stats.openedBySlotState[state] >= float64(c.size.clientCount/100)
}

// waitForHoldingSlots runs no event until slots have changed from adopting to holding, and connections have been opened
// in them.
func (c *chaosTest) waitForHoldingSlots() {
	waitUntilWithExtraTime(c.t, 2*c.size.idleTimeout, "connections to be opened in holding slots", func() bool {
		c.attributeNewConnections()
		return c.hasCoveredSlotState(api.Holding) || c.clients.hasFailed()
	})
}

// expectNoUnexplainedFailure stops the clients. It fails the test if a connection broke, or if the run did not
// cover every kind of event and every slot state.
func (c *chaosTest) expectNoUnexplainedFailure() {
	c.waitForAllClientsConnected()
	testutil.Must(c.t, c.clients.stop())
	c.logStats()
	for _, state := range []api.SlotState{api.Settled, api.Adopting, api.Holding} {
		if !c.hasCoveredSlotState(state) {
			c.t.Errorf("too few connections were opened in %s slots", state)
		}
	}
	for _, event := range chaosEvents {
		if c.stats.eventCounts[event.name] == 0 {
			c.t.Errorf("the run had no event %q; try another -chaos.seed", event.name)
		}
	}
}

func (c *chaosTest) logStats() {
	c.t.Logf("%d events, %d clients, %d connections, %d requests",
		len(c.history), c.size.clientCount, c.clients.openedTotal.Load(), c.clients.requestTotal.Load())
	c.t.Logf("%d connections ended with their backends; %d new ones failed before the balancer had reacted",
		c.clients.endedWithBackendCount.Load(), c.clients.failedDuringFaultCount.Load())
	for _, state := range slices.Sorted(maps.Keys(c.stats.openedBySlotState)) {
		c.t.Logf("about %.0f connections were opened in %s slots", c.stats.openedBySlotState[state], state)
	}
	c.t.Logf("%d commands were interrupted by a kill; %d of them were stored completely, and the rest not at all",
		c.stats.interruptedCount, c.stats.interruptedButStoredCount)
	for _, name := range slices.Sorted(maps.Keys(c.stats.eventCounts)) {
		c.t.Logf("%5d in %5.1f s  %s", c.stats.eventCounts[name], c.stats.eventDurations[name].Seconds(), name)
	}
}

func TestChaosBreaksOnlyConnectionsOfLostBackends(t *testing.T) {
	t.Parallel()
	c := newChaosTest(t, chooseSize(shortChaosSize, longChaosSize), "on-demand", "always")
	c.runEvents(c.size.eventCount/2, true)
	c.waitForHoldingSlots()
	c.runEvents(c.size.eventCount/2, true)
	c.expectNoUnexplainedFailure()
}

// This negative control shows that the clientPool detects a broken connection.
func TestChaosBreaksConnectionsWithoutTracking(t *testing.T) {
	t.Parallel()
	size := shortChaosSize
	size.clientCount = 300
	c := newChaosTest(t, size, "none")
	c.runEvents(20, false)
	if err := c.clients.stop(); !errors.Is(err, errConnectionBroke) {
		t.Errorf("the clients' error = %v, expected %v", err, errConnectionBroke)
	}
}
