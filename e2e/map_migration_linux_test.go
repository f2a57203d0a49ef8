package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Pins are the files in the BPF file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl
// unload" removes them. Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend.
// After its owner changes, a slot is adopting (it records its flows in flow entries), then holding (it uses those
// entries but adds none), and then settled.

// flowTablePins matches the pins of all flow tables. There are two of them while the table is resized.
const flowTablePins = "lbctl-maps/flows-*"

// listPins returns the paths of the pins that match a glob pattern, which is relative to the pin directory.
func (env *testEnv) listPins(pattern string) []string {
	env.t.Helper()
	paths, err := filepath.Glob(filepath.Join(env.installation.PinDir, pattern))
	testutil.Must(env.t, err)
	return paths
}

// killDaemonDuringStart starts a daemon, and waits until it creates a pin that matches pinPattern. It then sleeps for
// the given delay, and kills the daemon. If the polling misses that pin, it waits until the daemon is ready instead.
func (env *testEnv) killDaemonDuringStart(pinPattern string, delay time.Duration) {
	env.t.Helper()
	pinsBefore := env.listPins(pinPattern)
	isNewPin := func(pin string) bool { return !slices.Contains(pinsBefore, pin) }
	daemon := startCommand(env.t, env.newDaemonCommand())
	defer daemon.kill()
	deadline := time.Now().Add(netlab.DefaultTimeout)
	for !slices.ContainsFunc(env.listPins(pinPattern), isNewPin) && !strings.Contains(daemon.stderr.String(), "ready") {
		if daemon.hasExited() || time.Now().After(deadline) {
			env.t.Fatalf("the daemon did not start:\n%s", &daemon.stderr)
		}
		// Some pins exist for only about a millisecond, which testutil.WaitUntil would miss.
		time.Sleep(200 * time.Microsecond)
	}
	time.Sleep(delay)
}

// expectNoStalePins expects one flow table, and none of the directories that exist only during a map migration.
func (env *testEnv) expectNoStalePins() {
	env.t.Helper()
	if staleDirs := env.listPins("lbctl-maps-*"); len(staleDirs) > 0 {
		env.t.Errorf("stale pin directories: %s", staleDirs)
	}
	if flowTables := env.listPins(flowTablePins); len(flowTables) != 1 {
		env.t.Errorf("flow tables = %s, expected one", flowTables)
	}
}

func TestFlowTableResizeBreaksNoConnection(t *testing.T) {
	t.Parallel()
	const finalMaxFlows = 90_000
	env := newEnvForPath(t, l2IPv4, 3)
	conns := env.mustCreateAdoptingSlots()
	stateBefore := env.describeState()
	random := rand.New(rand.NewPCG(5, 1))
	env.expectNoDisruptionDuring(func() {
		env.daemon.Kill()
		for _, maxFlows := range []int{300_000, 60_000, 200_000} {
			env.daemonFlags = []string{"--max-flows", fmt.Sprint(maxFlows)}
			env.killDaemonDuringStart(flowTablePins, time.Duration(random.IntN(20_000))*time.Microsecond)
			env.expectConnectionsAlive(conns[len(conns)-20:])
		}
		env.daemonFlags = []string{"--max-flows", fmt.Sprint(finalMaxFlows)}
		env.mustStartDaemon()
	})
	if actual := env.getStatus().MaxFlows; actual != finalMaxFlows {
		t.Errorf("max flows = %d, expected %d", actual, finalMaxFlows)
	}
	env.expectState(stateBefore)
	env.expectNoStalePins()

	env.mustStopDaemon()
	expectFailure(t, env.newCommandLine("run --interface eth0 --max-flows 10"), exitFailure,
		`too small for \d+ live flows`, `--max-flows 90000`)
	env.expectConnectionsAlive(conns)
}

// trackingTotals are sums over all services.
type trackingTotals struct {
	adoptingSlotCount      int
	packets, flowsRecorded uint64
}

func (env *testEnv) getTrackingTotals() trackingTotals {
	env.t.Helper()
	var totals trackingTotals
	for _, service := range env.getStatus().Services {
		totals.adoptingSlotCount += service.AdoptingSlots
		totals.packets += service.Packets
		totals.flowsRecorded += service.FlowsRecorded
	}
	return totals
}

func TestUpgradeToNewMapLayoutKeepsStateAndRejectsDowngrade(t *testing.T) {
	t.Parallel()
	nextRelease := wrapWithCapabilities(t, buildWithChangedLayout(t), "-sys_admin")
	env := newEnvForPath(t, l2IPv4, 3)
	conns := env.mustCreateAdoptingSlots()
	env.mustSend(env.mustOpenUDPFlowTo(getVIPAddrPort(netlab.IPv4, discardPort)), nil)
	env.waitForDropCount("no_service", 1)
	stateBefore := env.describeState()
	totalsBefore := env.getTrackingTotals()

	env.expectNoDisruptionDuring(func() {
		// A start of the next release that fails must leave the maps usable by the current release.
		env.mustStopDaemon()
		env.useBinary(nextRelease)
		wrongStateDir := env.newCommand("run", "--interface", "eth0", "--state-dir", t.TempDir())
		expectFailure(t, wrongStateDir, exitFailure, `no spec`, `--state-dir`)
		env.expectNoStalePins()
		env.useBinary(lbctlBinary)
		env.mustStartDaemon()
		env.daemon.Kill()

		// The map migration is interrupted at each of its steps, and then completed.
		env.useBinary(nextRelease)
		env.daemonFlags = []string{"--max-flows", "150000"}
		for _, pin := range []string{"lbctl-maps-draft", "lbctl-maps-draft/state", "lbctl-maps-former"} {
			env.killDaemonDuringStart(pin, 0)
		}
		env.mustStartDaemon()
	})
	env.expectState(stateBefore)
	env.expectNoStalePins()
	totals := env.getTrackingTotals()
	if totals.adoptingSlotCount == 0 || totals.adoptingSlotCount != totalsBefore.adoptingSlotCount ||
		totals.packets <= totalsBefore.packets || totals.flowsRecorded <= totalsBefore.flowsRecorded {
		t.Errorf("totals changed from %+v to %+v, expected the same slots and higher counters", totalsBefore, totals)
	}
	drops := env.getStatus().Drops
	if addedCount, isKnown := drops["added"]; !isKnown || addedCount != 0 || drops["no_service"] != 1 {
		t.Errorf("drops = %v, expected added = 0 and no_service = 1", drops)
	}
	env.mustRun("backend", "drain", webService, env.getBackendIPv4(0))
	env.expectEvenDistribution(netlab.IPv4, env.Backends[1:])

	env.mustStopDaemon()
	env.useBinary(lbctlBinary)
	expectFailure(t, env.newDaemonCommand(), exitFailure, `layout is too new`, `a later one`)
	env.expectConnectionsAlive(conns)
	env.mustRun("unload")
	env.expectUnloaded()
}
