package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// secondaryLANAddr is a free address on the balancer's LAN, which tests add to the balancer.
var secondaryLANAddr = netip.MustParseAddr("192.0.2.200")

// expectSNATAddress opens a connection to webService, and checks the source address that it is translated to.
func (env *testEnv) expectSNATAddress(expected netip.Addr) *netlab.Conn {
	env.t.Helper()
	conn := env.mustConnect(netlab.IPv4)
	if entry := env.explainFlow(conn.LocalAddr()).Entry; entry == nil || entry.Source.Addr() != expected {
		env.t.Errorf("NAT entry of a new connection = %+v, expected the SNAT address %s", entry, expected)
	}
	return conn
}

func filterByBackend(conns []*netlab.Conn, backend *netlab.Node) []*netlab.Conn {
	var matching []*netlab.Conn
	for _, conn := range conns {
		if conn.Backend == backend.Name {
			matching = append(matching, conn)
		}
	}
	return matching
}

func TestNATConnectionsSurviveChangesAndRestarts(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 3})
	env.mustAddWebService(natIPv4, "tcp", env.Backends[:2])
	env.mustAddService(getServiceAddress(netlab.IPv4, "udp"), natIPv4, env.Backends)
	conns := env.mustOpenConnections(netlab.IPv4, 100)
	env.expectNoPacketLossDuring(env.mustOpenUDPFlow(netlab.IPv4), func() {
		env.mustRun("backend", "add", webService, env.getBackendIPv4(2))
		env.mustRun("service", "set", webService, "--hash", "jump")
		env.daemon.Kill()
		conns = append(conns, env.mustOpenConnections(netlab.IPv4, 100)...)
		env.expectConnectionsAlive(conns)

		testutil.Must(t, env.Balancer.Eth0.AddAddress(netip.PrefixFrom(secondaryLANAddr, 32)))
		env.daemonFlags = []string{"--max-flows", "50000", "--nat-source", secondaryLANAddr.String()}
		env.mustStartDaemon()
		// The daemon handles this command after it has resized the NAT table.
		env.mustRun("service", "set", webService, "--hash", "maglev")
		conns = append(conns, env.mustOpenConnections(netlab.IPv4, 100)...)
		conns = append(conns, env.expectSNATAddress(secondaryLANAddr))
	})
	env.expectConnectionsAlive(conns)

	// In mode nat the balancer observes the close of every connection, so the drain ends long before the idle timeout.
	drainWait := drainFixture{env, env.getBackendIPv4(0)}.startDrainCommand("--wait")
	env.expectEvenDistribution(netlab.IPv4, env.Backends[1:])
	drainWait.expectRunningFor(500 * time.Millisecond)
	env.expectConnectionsAlive(conns)
	for _, conn := range filterByBackend(conns, env.Backends[0]) {
		testutil.Must(t, conn.Close())
	}
	drainWait.expectExit(exitSuccess)

	env.mustRun("backend", "remove", webService, env.getBackendIPv4(2))
	for _, conn := range filterByBackend(conns, env.Backends[2]) {
		if err := conn.CheckBackend(); !isConnectionReset(err) {
			t.Fatalf("connection to the removed backend: error %v, expected a connection reset", err)
		}
	}
}

func TestNATAvoidsUnhealthyBackends(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1})
	failing := env.mustAddNode("backend2", env.LAN, netlab.PlainVeth)
	server := startStoppableServer(t, failing, failing.Addr.ServerAddr(netlab.IPv4))
	allBackends := []*netlab.Node{env.Backends[0], failing}
	env.mustApplyYAML("services: [{address: '%s', mode: nat, health: %s, backends: [%s, %s]}]",
		netlab.VIP.ServerAddr(netlab.IPv4), formatFastCheck("tcp"), env.getBackendIPv4(0), failing.Addr[netlab.IPv4])
	env.waitForHealthy(allBackends...)
	conns := env.mustOpenConnections(netlab.IPv4, 40)

	server.stopAccepting()
	env.waitForUnhealthy(connectionRefused, failing)
	env.expectEvenDistribution(netlab.IPv4, allBackends[:1])
	env.expectConnectionsAlive(conns)

	server.mustStartAccepting()
	env.waitForHealthy(failing)
	env.expectEvenDistribution(netlab.IPv4, allBackends)
}

func TestFullNATTableDropsOnlyNewConnections(t *testing.T) {
	t.Parallel()
	const maxFlows, minDropCount = 200, 50
	env := newNATEnv(t, netlab.Config{Backends: 1}, "--max-flows", fmt.Sprint(maxFlows), "--http", httpAddress)
	env.mustAddWebService(natIPv4, "tcp", env.Backends)
	conns := env.mustOpenConnections(netlab.IPv4, maxFlows/2)
	env.keepAliveDuring(conns, func() {
		testutil.WaitUntil(t, "new connections to be dropped", func() bool {
			for range 50 {
				conn, err := env.dialVIP(5 * time.Millisecond)
				if !os.IsTimeout(err) {
					testutil.Must(t, err)
					t.Cleanup(func() { conn.Close() })
				}
			}
			return env.getDropCount("nat_full") >= minDropCount
		})
	})
	env.expectConnectionsAlive(conns)
	expectMatch(t, env.mustRun("status"), `dropped \d+ packets \(nat_full\)`)
	testutil.WaitUntil(t, "the metrics to show the used ports", func() bool {
		return env.getMetric("lbctl_nat_most_ports_used") >= maxFlows
	})
	if status := env.getStatus(); status.FlowsLive != 0 || status.NAT.Open < maxFlows {
		t.Errorf("%d DSR flow entries and NAT status %+v, expected 0 and a full table", status.FlowsLive, status.NAT)
	}
	if actual := env.getMetric("lbctl_service_unrecorded_packets_total"); actual < minDropCount {
		t.Errorf("unrecorded packets = %.0f, expected at least %d", actual, minDropCount)
	}
}

func TestDoctorChecksSNATAddressesAndPorts(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1}, "--nat-source", "2001:db8:1::99")
	env.mustAddWebService(natIPv4, "tcp", env.Backends)
	conn := env.mustConnect(netlab.IPv4)
	const addSNATAddress = "ip address add 2001:db8:1::99/128 dev eth0"
	expectMatch(t, env.getDoctorOutput(), `2001:db8:1::99 is not an address of this host`, addSNATAddress)
	waitForDoctorOutput := func(pattern string) {
		t.Helper()
		testutil.WaitUntil(t, "lbctl doctor to print "+pattern, func() bool {
			return regexp.MustCompile(pattern).MatchString(env.getDoctorOutput())
		})
	}

	// NAT uses only source ports that the kernel cannot assign to the host's own sockets as ephemeral ports.
	testutil.Must(t, env.Balancer.SetSysctls(netlab.Sysctls{"ipv4/ip_local_port_range": "1024 65535"}))
	waitForDoctorOutput("too few SNAT ports")
	testutil.Must(t, conn.CheckBackend())
	env.mustRunShell(env.Balancer.Host, "sysctl -w net.ipv4.ip_local_reserved_ports=1024-32767; %s", addSNATAddress)
	waitForDoctorOutput("31744 ports")
	env.mustConnectAndClose(netlab.IPv4)
}

func TestNATKeepsSNATAddressUntilHostLosesIt(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1})
	backendAddr := env.getBackendIPv4(0)
	env.mustRunShell(env.Balancer.Host, "ip address add %s/32 dev eth0; ip route add %s dev eth0 src %[1]s",
		secondaryLANAddr, backendAddr)
	env.mustAddWebService(natIPv4, "tcp", env.Backends)
	// The new route has another source address. It also has another MTU, by which the test detects that the daemon has
	// applied it.
	env.mustRunShell(env.Balancer.Host, "ip route replace %s dev eth0 mtu 1400", backendAddr)
	testutil.WaitUntil(t, "the daemon to apply the new route", func() bool { return env.listBackends()[0].MTU == 1400 })
	conn := env.expectSNATAddress(secondaryLANAddr)

	env.mustRunShell(env.Balancer.Host, "ip address delete %s/32 dev eth0", secondaryLANAddr)
	testutil.WaitUntil(t, "the NAT entries of the deleted address to be removed", func() bool {
		return env.explainFlow(conn.LocalAddr()).Entry == nil
	})
	env.expectSNATAddress(env.Balancer.Addr[netlab.IPv4])
}

// The tunnel service uses another source address for the same backend. A restarted daemon must not use that address as
// the SNAT address.
func TestNATSurvivesRestartWhenTunnelServiceSharesBackend(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1}, "--tunnel-source", secondaryLANAddr.String())
	testutil.Must(t, env.Balancer.Eth0.AddAddress(netip.PrefixFrom(secondaryLANAddr, 32)))
	env.mustAddWebService(natIPv4, "tcp", env.Backends)
	// This address sorts after webService's, so the daemon restores this service last.
	env.mustAddService("203.0.113.254:80", ipipIPv4, env.Backends)
	conns := env.mustOpenConnections(netlab.IPv4, 5)
	env.mustKillAndRestartDaemon()
	env.expectConnectionsAlive(conns)
}

func TestNATExcludesServicePortsOnSNATAddress(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1})
	env.mustAddWebService(natIPv4, "tcp", env.Backends)
	portCountBefore := env.getStatus().NAT.Ports
	snatAddr := env.Balancer.Addr[netlab.IPv4]
	output := env.mustRun("service", "add", fmt.Sprint(snatAddr, ":2000-29999"), "--health", "none")
	expectMatch(t, output, `mode nat .* loses these ports`)
	// A UDP service excludes no port, because the only NAT service uses TCP.
	env.mustRun("service", "add", fmt.Sprint(snatAddr, ":1024-32767/udp"), "--health", "none")
	expected := portCountBefore - 28000
	if actual := env.getStatus().NAT.Ports; actual != expected {
		t.Errorf("NAT has %d ports, expected %d", actual, expected)
	}
	env.mustOpenConnections(netlab.IPv4, 20)
}

func TestFirstNATServiceIsAddedWhileInterfaceIsMissing(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1, SecondLANBackends: 1})
	env.mustRunShell(env.Balancer.Host, "ip link delete eth1")
	env.mustAddWebService(natIPv4, "tcp", env.Backends[:1])
	env.mustConnectAndClose(netlab.IPv4)
}
