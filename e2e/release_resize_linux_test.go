package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// These tests upgrade from the last released lbctl binary to the binary under test. Pins are the files in the BPF file
// system that keep the XDP program and its maps loaded while no daemon runs. "lbctl unload" removes them.

const natTablePins = "lbctl-maps/connections-*"

// mustInterruptFlowTableResize restarts the daemon with a smaller flow table, and kills it while both tables are
// pinned. If the migration finishes before the kill, it restores the previous size and tries again.
func (env *testEnv) mustInterruptFlowTableResize() {
	env.t.Helper()
	const maxAttempts = 5
	previousFlags := env.daemonFlags
	for range maxAttempts {
		env.daemon.Kill()
		env.daemonFlags = []string{"--max-flows", "50000"}
		env.killDaemonDuringStart(flowTablePins, 0)
		if len(env.listPins(flowTablePins)) == 2 {
			return
		}
		env.daemonFlags = previousFlags
		env.mustStartDaemon()
	}
	env.t.Fatalf("the flow table's migration finished before the kill in all %d attempts", maxAttempts)
}

// testUpgradeCompletesInterruptedResize upgrades from pins that hold two flow tables and two NAT tables, with
// connections that depend on each of them.
func testUpgradeCompletesInterruptedResize(t *testing.T, releasedBinary string) {
	env := newReleasedEnv(t, releasedBinary, netlab.Config{Backends: 3})
	dsrServer := netlab.VIP.ServerAddr(netlab.IPv4)
	natServer := env.Balancer.Addr.ServerAddr(netlab.IPv4)
	servers := []netip.AddrPort{dsrServer, natServer}
	for _, protocol := range []string{"tcp", "udp"} {
		env.mustAddService(fmt.Sprintf("%s/%s", dsrServer, protocol), l2IPv4, env.Backends[:2])
		env.mustAddService(fmt.Sprintf("%s/%s", natServer, protocol), natIPv4, env.Backends[:2])
	}
	var traffic liveTraffic
	traffic.mustOpen(env, servers)
	env.mustRun("backend", "add", dsrServer.String()+"/tcp", env.Backends[2].Addr[netlab.IPv4])
	traffic.mustOpen(env, servers)

	// The open NAT connections keep the old NAT table in use. The large flow table makes the next migration last long
	// enough to be interrupted.
	env.daemonFlags = []string{"--max-flows", "2000000"}
	env.mustRestartDaemon()
	testutil.WaitUntil(t, "the second NAT table", func() bool { return len(env.listPins(natTablePins)) == 2 })
	// The second NAT table is pinned before the XDP program uses it. After another restart, the program is certain to
	// use both NAT tables.
	env.mustRestartDaemon()
	traffic.mustOpen(env, servers)
	stateBefore := env.describeState()

	env.mustInterruptFlowTableResize()
	traffic.mustOpen(env, servers)

	env.daemonFlags = []string{"--max-flows", "70000"}
	env.mustStartCurrentDaemon()

	env.expectState(stateBefore)
	env.expectNoStalePins()
	if natTables := env.listPins(natTablePins); len(natTables) != 2 {
		t.Errorf("NAT tables = %s after the upgrade, expected two", natTables)
	}
	traffic.expectAlive(env)
}
