package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. Each flow
// hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a slot is
// adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled.

// expectSingleBackend expects all new connections of client to reach one backend, and returns that backend's name.
func (env *testEnv) expectSingleBackend(client *netlab.Node, family netlab.Family) string {
	env.t.Helper()
	first := env.mustConnectFrom(client, netlab.VIP.ServerAddr(family)).Backend
	for range 20 {
		if other := env.mustConnectFrom(client, netlab.VIP.ServerAddr(family)).Backend; other != first {
			env.t.Fatalf("%s reached both %s and %s, expected one backend", client.Name, first, other)
		}
	}
	return first
}

func TestClientAffinityIsConsistentAcrossBalancers(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{l2IPv4, gueIPv6}, func(t *testing.T, path forwardingPath) {
		env := newTestEnv(t, path.placeBackends(netlab.Config{}, 3))
		second := env.mustStartSecondBalancer()
		env.mustEnableDecapFrom(env.Backends, env.LAN.Subnet[path.backendFamily])
		env.mustAddWebService(path, "tcp", env.Backends, "--affinity", "client")
		// The second balancer gets the same backends in a different order.
		second.mustAddWebService(path, "tcp", env.Backends[2:], "--affinity", "client")
		second.mustRun("backend", "add", webService,
			env.Backends[1].Addr[path.backendFamily], env.Backends[0].Addr[path.backendFamily])

		backendByClient := map[*netlab.Node]string{}
		reachedBackends := map[string]bool{}
		for i := range 10 {
			client := env.mustAddNode(fmt.Sprint("client", i), env.ClientLAN, netlab.PlainVeth)
			backendByClient[client] = env.expectSingleBackend(client, path.vipFamily)
			reachedBackends[backendByClient[client]] = true
		}
		if len(reachedBackends) == 1 {
			t.Errorf("all clients reached %v, expected several backends", reachedBackends)
		}

		env.mustRouteVIPs(second.Balancer.Addr[path.vipFamily])
		for client, expected := range backendByClient {
			if actual := env.expectSingleBackend(client, path.vipFamily); actual != expected {
				t.Errorf("the second balancer sends %s to %s, expected %s", client.Name, actual, expected)
			}
		}
		if second.getOnlyService().Packets == 0 {
			t.Error("the second balancer forwarded no packet")
		}
	})
}

func TestDrainWithClientAffinityMovesOnlyNewConnections(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 3)
		env.mustAddWebService(path, "tcp", env.Backends, "--affinity", "client")
		conns := env.mustOpenConnections(path.vipFamily, 10)
		original := env.getBackendByName(conns[0].Backend)

		env.mustRun("backend", "drain", webService, original.Addr[path.backendFamily])
		if actual := env.expectSingleBackend(env.Client, path.vipFamily); actual == original.Name {
			t.Errorf("a new connection reached the drained backend %s", actual)
		}
		conns = append(conns, env.mustOpenConnections(path.vipFamily, 10)...)
		env.expectConnectionsAlive(conns)

		env.mustRun("backend", "enable", webService, original.Addr[path.backendFamily])
		if actual := env.expectSingleBackend(env.Client, path.vipFamily); actual != original.Name {
			t.Errorf("a new connection reached %s, expected the enabled backend %s", actual, original.Name)
		}
		env.expectConnectionsAlive(conns)
	})
}

func TestChangingAffinityOfUsedServiceRequiresForce(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 3)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends, "--affinity", "client")
	// The service has forwarded nothing yet, so this change needs no --force.
	env.mustRun("service", "set", webService, "--affinity", "flow")
	conns := env.mustOpenConnections(netlab.IPv4, 50)
	stateBefore := env.describeState()

	expectFailure(t, env.newCommandLine("service set web --affinity client"), exitFailure, `affinity`, `--force`)
	preview := env.mustRun("service", "set", webService, "--affinity", "client", "--force", "--dry-run")
	expectMatch(t, preview, `(?i)connections`)
	env.expectState(stateBefore)
	env.expectConnectionsAlive(conns)

	env.mustRun("service", "set", webService, "--affinity", "client", "--force")
	env.expectSingleBackend(env.Client, netlab.IPv4)
}

func TestNarrowestPortRangeMatches(t *testing.T) {
	t.Parallel()
	// Each constant names a service, and is the index in env.Backends of that service's only backend.
	const allPorts, portRange, singlePort = 0, 1, 2
	forEachPath(t, []forwardingPath{l2IPv4, ipipIPv6}, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 3)
		formatAddress := func(ports string) string {
			return net.JoinHostPort(netlab.VIP[path.vipFamily].String(), ports)
		}
		for i, ports := range []string{allPorts: "*", portRange: "8000-8099", singlePort: "8050"} {
			for _, protocol := range []string{"/tcp", "/udp"} {
				env.mustAddService(formatAddress(ports)+protocol, path, env.Backends[i:i+1])
			}
		}
		for port, backendIndex := range map[uint16]int{
			1: allPorts, 7999: allPorts, 8000: portRange, 8049: portRange,
			8050: singlePort, 8099: portRange, 8100: allPorts, 65535: allPorts,
		} {
			serverAddr := getVIPAddrPort(path.vipFamily, port)
			for _, backend := range env.Backends {
				testutil.Must(t, backend.Serve(serverAddr))
			}
			tcpBackend := env.mustConnectFrom(env.Client, serverAddr).Backend
			udpBackend := env.mustQueryBackend(env.mustOpenUDPFlowTo(serverAddr))
			if expected := env.Backends[backendIndex].Name; tcpBackend != expected || udpBackend != expected {
				t.Errorf("port %d reaches %s over TCP and %s over UDP, expected %s",
					port, tcpBackend, udpBackend, expected)
			}
		}

		addOverlapping := env.newCommand("service", "add", "--health", "none", formatAddress("8090-8199"))
		expectFailure(t, addOverlapping, exitFailure, `8000-8099`, `;`)
		env.mustRun("service", "remove", formatAddress("8000-8099"))
		actual := env.mustConnectFrom(env.Client, getVIPAddrPort(path.vipFamily, 8000)).Backend
		if expected := env.Backends[allPorts].Name; actual != expected {
			t.Errorf("a port of the removed range reaches %s, expected %s", actual, expected)
		}
	})
}

func TestAllPortsOfOnlyHostAddressRequireForce(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{})
	hostAddr := env.Balancer.Addr[netlab.IPv4]
	addAllPorts := []any{"service", "add", fmt.Sprint(hostAddr, ":*"), "--health", "none"}
	expectFailure(t, env.newCommand(addAllPorts...), exitFailure, `only address`, `--force`)
	expectMatch(t, env.mustRun(append(addAllPorts, "--dry-run")...), `--force`)
	env.mustRun("service", "add", fmt.Sprint(hostAddr, ":8000-8099"), "--health", "none")
	expectMatch(t, env.mustRun(append(addAllPorts, "--force")...), `SSH`)
}

func TestNonLocalVIPProducesRouteAdvice(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		family := path.vipFamily
		env := newEnvForPath(t, path, 0)
		routeHint := fmt.Sprintf("route add %s via %s", netlab.VIP.HostPrefix(family), env.Balancer.Addr[family])
		addServiceAndExpectHint := func(port uint16, expected bool) {
			t.Helper()
			addOutput := env.mustRun("service", "add", getVIPAddrPort(family, port), "--health", "none")
			for _, output := range []string{addOutput, env.mustRun("status")} {
				if strings.Contains(output, routeHint) != expected {
					t.Errorf("expected the output to contain %q: %t; output:\n%s", routeHint, expected, output)
				}
			}
		}
		addServiceAndExpectHint(80, true)
		testutil.Must(t, env.Balancer.Eth0.AddAddress(netlab.VIP.HostPrefix(family)))
		env.waitForLocalVIP(netlab.VIP[family])
		addServiceAndExpectHint(443, false)
	})
}

// The slot tables of 16 services span several pages (BPF maps that hold slots and backend records), and a pool of 256
// backends needs a larger block of backend records. Relocating the records of one service must not affect any other
// service.
func TestGrowingOnePoolMovesNoConnectionOfAnotherService(t *testing.T) {
	t.Parallel()
	const serviceCount, grownPoolSize = 16, 256
	env := newTestEnv(t, netlab.Config{Backends: 4})
	getAddress := func(index int) netip.AddrPort {
		return getVIPAddrPort(netlab.IPv4, uint16(netlab.Port-serviceCount+1+index))
	}
	for i := range serviceCount - 1 {
		env.mustAddService(getAddress(i), ipipIPv4, env.Backends[:1])
	}
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:2])
	conns := env.mustOpenConnections(netlab.IPv4, 200)
	env.mustRun("backend", "add", webService, env.getBackendIPv4(2), env.getBackendIPv4(3))
	webBefore := env.getStatus().Services[serviceCount-1]

	// The added backends are behind the default route. They need not exist, because the service has no traffic.
	growFirstPool := []any{"backend", "add", getAddress(0)}
	for i := range grownPoolSize - 1 {
		growFirstPool = append(growFirstPool, netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + i)}))
	}
	env.mustRun(growFirstPool...)

	webAfter := env.getStatus().Services[serviceCount-1]
	if webAfter.Fingerprint != webBefore.Fingerprint || webAfter.AdoptingSlots != webBefore.AdoptingSlots {
		t.Errorf("the other service changed from %+v to %+v", webBefore, webAfter)
	}
	env.expectConnectionsAlive(conns)
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
}
