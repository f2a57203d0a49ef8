package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The spec is the configuration of services and backends that the daemon stores on disk. Each flow hashes to a slot of
// its service's slot table, and the slot's owner is a backend. After its owner changes, a slot is adopting (it records
// its flows in flow entries), then holding (it uses those entries but adds none), and then settled. Pins are the files
// in the BPF file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl unload" removes
// them.

// TestUpgradeFromRelease checks that the binary under test is compatible with the released version's stored spec,
// pinned maps and cluster protocol.
func TestUpgradeFromRelease(t *testing.T) {
	t.Parallel()
	releasedBinary := mustGetReleasedBinary(t)
	for name, test := range map[string]func(t *testing.T, releasedBinary string){
		"pinned maps":           testUpgradeKeepsPinnedState,
		"stored spec":           testUpgradeReadsStoredSpec,
		"mixed cluster":         testMixedClusterSynchronizesBothWays,
		"rolling BGP upgrade":   testRollingUpgradeBehindBGP,
		"decap on the backends": testUpgradeKeepsDecapAttached,
		"interrupted resize":    testUpgradeCompletesInterruptedResize,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, releasedBinary)
		})
	}
}

// allSettingsYAML has a value other than the default for every key of the released services file.
const allSettingsYAML = `
services:
  - name: filtered
    address: 203.0.113.20:8000-8099/tcp
    mode: gue
    hash: jump
    affinity: client
    tracking: always
    idle_timeout: 16h
    slots: 10007
    mtu: 1400
    health: none
    allow: [10.0.0.0/8, 10.66.0.7, "2001:db8::/32"]
    deny: [10.66.0.0/16]
    client_rate: 100
    service_rate: 50000
    backends:
      - {address: 192.0.2.3, weight: 3, bucket: 4}
      - {address: 192.0.2.4, drain: true}
      - {address: 192.0.2.5, backup: true}
  - name: quic
    address: "[2001:db8:f::20]:443/udp"
    mode: ipip
    hash: rendezvous
    affinity: quic
    quic_config: 2
    server_id_length: 2
    health: none
    backends: [{address: 192.0.2.3, server_id: "7a01"}, {address: "2001:db8:1::4", server_id: "c35e"}]
  - name: preserved
    address: 203.0.113.21:80/tcp
    mode: nat
    preserve_client: true
    hash: ring
    health: none
    backends: ["192.0.2.3:8080", 192.0.2.4]
  - name: https
    address: 203.0.113.22:443/tcp
    on_down: reset
    slow_start: 30s
    health: {type: https, port: 8443, path: /healthz, host: example.com, status: [200, 204], body: ok,
             insecure: true, interval: 5s, timeout: 2s, jitter: 1s, rise: 3, fall: 4}
  - address: 203.0.113.22:50051/tcp
    health: {type: grpc, service: orders, tls: true}
  - address: 203.0.113.22:53/udp
    health: {type: dns, query: example.com, record: soa}
  - address: 203.0.113.22:*/udp
    tracking: none
    health: {type: udp, port: 7, send: "hex:00ff", expect: pong}
`

// newReleasedEnv returns an environment whose daemon and commands are the released binary.
func newReleasedEnv(t *testing.T, releasedBinary string, config netlab.Config) *testEnv {
	t.Helper()
	env := newStoppedEnv(t, config)
	env.useBinary(releasedBinary)
	env.mustStartDaemon()
	env.expectReleasedDaemon(true)
	return env
}

// expectOutput runs an lbctl command and compares its standard output with that of an earlier run.
func (env *testEnv) expectOutput(expected string, args ...any) {
	env.t.Helper()
	if actual := env.mustRun(args...); actual != expected {
		env.t.Errorf("lbctl %v printed:\n%s\nexpected:\n%s", args, actual, expected)
	}
}

func testUpgradeReadsStoredSpec(t *testing.T, releasedBinary string) {
	env := newReleasedEnv(t, releasedBinary, netlab.Config{Backends: 3})
	env.mustApplyYAML("%s", allSettingsYAML)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends)
	env.mustRun("node", "drain")
	conns := env.mustOpenConnections(netlab.IPv4, 100)
	state := env.describeState()
	exported := env.mustRun("export", "--json")

	// Without the pins, as after a reboot, the new daemon has only the stored spec.
	env.mustStopDaemon()
	env.mustRun("unload")
	env.expectUnloaded()
	env.mustStartCurrentDaemon()

	env.expectState(state)
	env.expectOutput(exported, "export", "--json")
	if !env.getStatus().Drained {
		t.Error("the node is enabled after the upgrade, expected it to stay drained")
	}
	// These connections have no flow entries, so they survive only if the flow hash and the slot table are unchanged.
	env.expectConnectionsAlive(conns)
}

// A udpSession is a UDP flow together with the backend that answered it first.
type udpSession struct {
	flow    netlab.UDPFlow
	backend string
}

// liveTraffic holds the open connections and UDP flows of a test.
type liveTraffic struct {
	conns    []*netlab.Conn
	sessions []udpSession
}

// mustOpen opens 50 TCP connections and 10 UDP flows to each of servers.
func (traffic *liveTraffic) mustOpen(env *testEnv, servers []netip.AddrPort) {
	env.t.Helper()
	for _, server := range servers {
		for range 50 {
			traffic.conns = append(traffic.conns, env.mustConnectFrom(env.Client, server))
		}
		for range 10 {
			flow := env.mustOpenUDPFlowTo(server)
			// The entry of a flow with only one packet would expire after 10 s.
			env.mustQueryBackend(flow)
			traffic.sessions = append(traffic.sessions, udpSession{flow, env.mustQueryBackend(flow)})
		}
	}
}

// expectAlive fails the test unless every connection and flow still reaches its first backend.
func (traffic *liveTraffic) expectAlive(env *testEnv) {
	env.t.Helper()
	env.expectConnectionsAlive(traffic.conns)
	for _, session := range traffic.sessions {
		if actual := env.mustQueryBackend(session.flow); actual != session.backend {
			env.t.Fatalf("the UDP flow from %s moved from %s to %s", session.flow.LocalAddr(), session.backend, actual)
		}
	}
}

func testUpgradeKeepsPinnedState(t *testing.T, releasedBinary string) {
	env := newReleasedEnv(t, releasedBinary, netlab.Config{Backends: 3})
	env.mustApplyYAML("%s", allSettingsYAML)

	// The VIP has DSR services and the balancer's own address has NAT services, for TCP and UDP in both families.
	var servers []netip.AddrPort
	addedBackends := map[string]netip.Addr{}
	for _, path := range []forwardingPath{l2IPv4, l2IPv6, natIPv4, natIPv6} {
		server := netlab.VIP.ServerAddr(path.vipFamily)
		if path.mode == "nat" {
			server = env.Balancer.Addr.ServerAddr(path.vipFamily)
		}
		servers = append(servers, server)
		for _, protocol := range []string{"tcp", "udp"} {
			service := fmt.Sprintf("%s/%s", server, protocol)
			env.mustAddService(service, path, env.Backends[:2], "--idle-timeout", "15m")
			addedBackends[service] = env.Backends[2].Addr[path.backendFamily]
		}
	}

	// Connections opened before a backend is added stay idle until after the upgrade, so they depend on the slots'
	// previous owners. Connections opened afterwards depend on their flow entries.
	var traffic liveTraffic
	traffic.mustOpen(env, servers)
	for service, backend := range addedBackends {
		env.mustRun("backend", "add", service, backend)
	}
	traffic.mustOpen(env, servers)
	env.mustSendSYN(getVIPAddrPort(netlab.IPv4, discardPort))
	env.waitForDropCount("no_service", 1)
	filteredService := netip.MustParseAddrPort("203.0.113.20:8000")
	env.mustSendSYN(filteredService)
	env.waitForDropCount("not_allowed", 1)

	statusBefore := env.getStatus()
	state := env.describeState()
	exported := env.mustRun("export", "--json")
	programID := env.getXDPProgramID(env.Balancer.Eth0)
	busyNATConns := []*netlab.Conn{env.mustConnectFrom(env.Client, env.Balancer.Addr.ServerAddr(netlab.IPv4))}
	env.keepAliveDuring(busyNATConns, func() {
		env.expectNoDisruptionDuring(func() {
			env.mustStopDaemon()
			env.mustStartCurrentDaemon()
		})
	})

	if env.getXDPProgramID(env.Balancer.Eth0) == programID {
		t.Error("the released XDP program is still attached after the upgrade")
	}
	env.expectState(state)
	env.expectOutput(exported, "export", "--json")
	expectCountersKept(t, statusBefore, env.getStatus())
	traffic.expectAlive(env)
	env.mustSendSYN(filteredService)
	env.waitForDropCount("not_allowed", 2)

	// The migrated state must also support further backend changes and a restart.
	for service, backend := range addedBackends {
		env.mustRun("backend", "set", service, backend, "--weight", "4")
	}
	traffic.mustOpen(env, servers)
	env.mustKillAndRestartDaemon()
	traffic.expectAlive(env)
}

// expectCountersKept compares the statuses from before and after an upgrade. It expects the same number of adopting
// slots, and no counter to have decreased.
func expectCountersKept(t *testing.T, before, after api.Status) {
	t.Helper()
	for reason, count := range before.Drops {
		if after.Drops[reason] < count {
			t.Errorf("drop counter %s fell from %d to %d", reason, count, after.Drops[reason])
		}
	}
	adoptingSlots := 0
	for i, expected := range before.Services {
		actual := after.Services[i]
		if actual.Packets < expected.Packets || actual.Bytes < expected.Bytes {
			t.Errorf("service %s: counters fell from %d packets and %d bytes to %d and %d",
				expected.Address, expected.Packets, expected.Bytes, actual.Packets, actual.Bytes)
		}
		if actual.AdoptingSlots != expected.AdoptingSlots {
			t.Errorf("service %s has %d adopting slots, expected %d",
				expected.Address, actual.AdoptingSlots, expected.AdoptingSlots)
		}
		adoptingSlots += expected.AdoptingSlots
	}
	if adoptingSlots == 0 {
		t.Error("no slot was adopting during the upgrade")
	}
}

func testUpgradeKeepsDecapAttached(t *testing.T, releasedBinary string) {
	env := newReleasedEnv(t, releasedBinary, netlab.Config{RoutedBackends: 2})
	env.mustEnableDecap(env.Backends...)
	env.mustAddTCPAndUDPServices(gueIPv4, env.Backends)
	conns := env.mustOpenConnections(netlab.IPv4, 100)
	backend := env.Backends[0]
	programID := env.getXDPProgramID(backend.Eth0)

	// The balancer is upgraded first, so that it also sends to backends that run the released decapsulator.
	env.expectNoDisruptionDuring(func() {
		env.daemon.Kill()
		env.mustStartCurrentDaemon()
		env.expectConnectionsAlive(conns)
		env.mustEnableDecap(env.Backends...)
	})

	if env.getXDPProgramID(backend.Eth0) == programID {
		t.Errorf("the released decapsulator is still attached on %s", backend.Name)
	}
	env.expectConnectionsAlive(conns)
	counters, err := env.getCLI(backend.Host).Run("decap", "--interface", "eth0", "--json")
	testutil.Must(t, err)
	expectMatch(t, counters, `"unwrapped": ?[1-9]`)
}
