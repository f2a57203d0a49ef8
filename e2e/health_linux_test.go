package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. Each flow
// hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a slot is
// adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled.

func TestNewConnectionsAvoidUnhealthyBackends(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 0)
		servers := env.mustAddStoppableBackends(path.vipFamily, 4)
		env.mustAddWebService(path, "tcp", env.Backends[:3], "--health", formatFastCheck("tcp"))
		addOutput := env.mustRun("backend", "add", webService, env.Backends[3].Addr[path.backendFamily])
		expectMatch(t, addOutput, "passed the health check")
		conns := slices.Concat(slices.Collect(maps.Values(env.mustConnectToEveryBackend(path.vipFamily)))...)

		for i, server := range servers[:3] {
			server.stopAccepting()
			env.waitForUnhealthy(connectionRefused, env.Backends[:i+1]...)
			env.expectEvenDistribution(path.vipFamily, env.Backends[i+1:])
		}
		env.expectConnectionsAlive(conns)

		for _, server := range servers[:3] {
			server.mustStartAccepting()
		}
		env.waitForHealthy(env.Backends...)
		env.expectEvenDistribution(path.vipFamily, env.Backends)
		env.expectConnectionsAlive(conns)
	})
}

func TestHealthStateSurvivesCheckChange(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{})
	servers := env.mustAddStoppableBackends(netlab.IPv4, 2)
	address := netlab.VIP.ServerAddr(netlab.IPv4)
	backendA := env.getBackendIPv4(0)
	backendB := env.getBackendIPv4(1)
	const yaml = "services: [{address: '%s', health: %s, backends: [%s, %s]}]"
	env.mustApplyYAML(yaml, address, formatFastCheck("tcp"), backendA, backendB)
	servers[0].stopAccepting()
	env.waitForUnhealthy(connectionRefused, env.Backends[0])

	const rise = 20
	httpCheck := formatFastCheck(fmt.Sprint("http, path: /healthz, rise: ", rise))
	env.mustApplyYAML(yaml, address, httpCheck, backendB, backendA)
	env.expectEvenDistribution(netlab.IPv4, env.Backends[1:])
	servers[0].mustStartAccepting()
	testutil.WaitUntil(t, "the backend to recover", func() bool {
		isHealthy := env.getBackendStatus(env.Backends[0]).Healthy
		if probeCount := servers[0].healthzCount.Load(); isHealthy && probeCount < rise {
			t.Fatalf("the backend is healthy after %d probes, expected at least %d", probeCount, rise)
		}
		return isHealthy
	})
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
}

func TestTrafficFallsBackToBackupsAndThenToAllBackends(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 3})
	primaries := env.Backends[:2]
	backup := env.Backends[2]
	// The check uses a separate port, so an unhealthy backend still answers the connections that reach it.
	const checkPort = 81
	checkServers := map[*netlab.Node]*stoppableServer{}
	for _, node := range env.Backends {
		checkServers[node] = startStoppableServer(t, node, netip.AddrPortFrom(node.Addr[netlab.IPv4], checkPort))
	}
	failCheck := func(node *netlab.Node) {
		checkServers[node].stopAccepting()
		env.waitForUnhealthy(connectionRefused, node)
	}
	env.mustAddWebService(l2IPv4, "tcp", primaries, "--health", formatFastCheck(fmt.Sprint("tcp, port: ", checkPort)))
	env.mustRun("backend", "add", webService, backup.Addr[netlab.IPv4], "--backup")
	if state := env.getBackendStatus(backup).State; state != api.Standby {
		t.Errorf("state of the backup = %s, expected %s", state, api.Standby)
	}

	failCheck(primaries[0])
	env.expectEvenDistribution(netlab.IPv4, primaries[1:])
	failCheck(primaries[1])
	env.expectEvenDistribution(netlab.IPv4, []*netlab.Node{backup})
	failCheck(backup)
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
	expectMatch(t, env.mustRun("status"), "EVERY BACKEND OF web IS DOWN")

	checkServers[primaries[0]].mustStartAccepting()
	env.waitForHealthy(primaries[0])
	env.expectEvenDistribution(netlab.IPv4, primaries[:1])
	env.mustStopDaemon()
	expectMatch(t, env.daemon.WaitForLog(),
		`backend\.down.*`+connectionRefused, `service\.all_down`, `backend\.up`, `service\.recovered`)
}

func TestOnDownResetMovesConnectionsImmediately(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{})
	servers := env.mustAddStoppableBackends(netlab.IPv4, 2)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends, "--health", formatFastCheck("tcp"), "--on-down", "reset")
	connsByBackend := env.mustConnectToEveryBackend(netlab.IPv4)
	servers[0].stopAccepting()
	var err error
	testutil.WaitUntil(t, "a connection of the failed backend to break", func() bool {
		err = connsByBackend[env.Backends[0].Name][0].CheckBackend()
		return err != nil
	})
	if !isConnectionReset(err) {
		t.Errorf("the client's error = %v, expected a connection reset", err)
	}
	env.expectConnectionsAlive(connsByBackend[env.Backends[1].Name])
}

// By default a backend that is down keeps its connections, unless its host has been unreachable for 30 s.
func TestOnlyUnreachableHostLosesItsConnections(t *testing.T) {
	t.Parallel()
	const unreachableTimeout = 30 * time.Second
	env := newTestEnv(t, netlab.Config{})
	servers := env.mustAddStoppableBackends(netlab.IPv4, 3)
	unreachable := env.Backends[0]
	refusing := env.Backends[1]
	healthy := env.Backends[2]
	env.mustAddWebService(l2IPv4, "tcp", env.Backends, "--health", "{type: tcp, interval: 200ms, timeout: 3s}")
	connsByBackend := env.mustConnectToEveryBackend(netlab.IPv4)

	servers[1].stopAccepting()
	linkDownTime := time.Now()
	// Port 0 of the LAN belongs to the balancer, and port 1 to the first backend.
	testutil.Must(t, env.Router.Netlink.LinkSetDown(env.getLink(env.LAN.Ports[1])))
	env.waitForUnhealthy("the host is unreachable", unreachable)
	// TCP retransmits with exponential backoff, so the request is sent only 2 s before unreachableTimeout expires.
	time.Sleep(time.Until(linkDownTime.Add(unreachableTimeout - 2*time.Second)))
	err := connsByBackend[unreachable.Name][0].CheckBackend()
	if elapsed := time.Since(linkDownTime); !isConnectionReset(err) || elapsed < unreachableTimeout {
		t.Errorf("the client's error after %s = %v, expected a reset after at least %s",
			elapsed, err, unreachableTimeout)
	}
	env.expectConnectionsAlive(connsByBackend[refusing.Name])
	env.expectConnectionsAlive(connsByBackend[healthy.Name])
}

func TestSlowStartRampsUpRecoveredBackend(t *testing.T) {
	t.Parallel()
	const slowStart = 4 * time.Second
	env := newTestEnv(t, netlab.Config{})
	servers := env.mustAddStoppableBackends(netlab.IPv4, 2)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends, "--health", formatFastCheck("tcp"), "--slow-start", slowStart)
	fullSlotCount := env.getBackendStatus(env.Backends[0]).Slots
	servers[0].stopAccepting()
	env.waitForUnhealthy(connectionRefused, env.Backends[0])
	recoveryTime := time.Now()
	servers[0].mustStartAccepting()

	var slotCounts []int
	testutil.WaitUntil(t, "the backend to own its full share of slots", func() bool {
		slotCount := env.getBackendStatus(env.Backends[0]).Slots
		slotCounts = slices.Compact(append(slotCounts, slotCount))
		return slotCount == fullSlotCount
	})
	if elapsed := time.Since(recoveryTime); len(slotCounts) < 3 || !slices.IsSorted(slotCounts) || elapsed < slowStart {
		t.Errorf("slot counts = %v over %s, expected at least 3 rising steps over %s", slotCounts, elapsed, slowStart)
	}
}

func TestHealthStateSurvivesRestart(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{})
	servers := env.mustAddStoppableBackends(netlab.IPv4, 2)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends, "--health", formatFastCheck("tcp"))
	connsByBackend := env.mustConnectToEveryBackend(netlab.IPv4)
	servers[0].stopAccepting()
	env.waitForUnhealthy(connectionRefused, env.Backends[0])
	// With a probe interval of one hour, the next daemon can learn the health state only from the pinned maps.
	env.mustRun("service", "set", webService, "--health", "{type: tcp, interval: 1h}")
	servers[0].mustStartAccepting()
	stateBefore := env.describeState()

	env.mustKillAndRestartDaemon()
	env.expectState(stateBefore)
	env.expectEvenDistribution(netlab.IPv4, env.Backends[1:])
	env.expectConnectionsAlive(connsByBackend[env.Backends[0].Name])

	// Without pinned maps, as after a reboot, the daemon probes every backend before it forwards.
	servers[1].stopAccepting()
	env.daemon.Kill()
	env.mustRun("unload")
	env.mustStartDaemon()
	if problem := env.getBackendStatus(env.Backends[1]).Problem; !strings.Contains(problem, connectionRefused) {
		t.Errorf("problem of the stopped backend = %q, expected %q", problem, connectionRefused)
	}
	if adoptingCount := env.getOnlyService().AdoptingSlots; adoptingCount != 0 {
		t.Errorf("%d slots are adopting, expected 0", adoptingCount)
	}
	env.expectEvenDistribution(netlab.IPv4, env.Backends[:1])
}
