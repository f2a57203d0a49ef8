package e2e

import (
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// expectAllTrafficTypesForwarded adds a TCP and a UDP service for the given forwardingPath. It expects them to forward
// TCP connections, UDP fragments and oversized packets, to answer pings, and to support path MTU discovery.
func (env *testEnv) expectAllTrafficTypesForwarded(path forwardingPath) {
	env.mustAddTCPAndUDPServices(path, env.Backends)
	env.expectEvenDistribution(path.vipFamily, env.Backends)
	env.expectPingReplies(netlab.VIP[path.vipFamily])
	env.expectFragmentsForwarded(path.vipFamily)
	if path.vipFamily == netlab.IPv4 {
		env.expectPacketWithoutDFForwarded(ethernetMTU)
	}
	env.expectPathMTUDiscovery(path, ethernetMTU)
}

// This test covers every DSR path with only two daemon starts, so that it is fast enough under emulation.
func TestSmokeOnEveryDSRPath(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 2})
	env.mustEnableDecap(env.Backends...)
	env.reuseForEachPath(dsrPaths, func(env *testEnv, path forwardingPath) {
		env.expectAllTrafficTypesForwarded(path)
		conns := env.mustOpenConnections(path.vipFamily, 20)
		for _, verb := range []string{"drain", "enable"} {
			env.mustRun("backend", verb, webService, env.Backends[0].Addr[path.backendFamily])
			conns = append(conns, env.mustOpenConnections(path.vipFamily, 20)...)
			env.expectConnectionsAlive(conns)
		}
	})

	// The services of the last subtest still exist.
	path := dsrPaths[len(dsrPaths)-1]
	conns := env.mustOpenConnections(path.vipFamily, 20)
	env.mustRun("backend", "drain", webService, env.Backends[1].Addr[path.backendFamily])
	env.expectNoPacketLossDuring(env.mustOpenUDPFlow(path.vipFamily), env.mustKillAndRestartDaemon)
	env.expectConnectionsAlive(conns)
	env.expectEvenDistribution(path.vipFamily, env.Backends[:1])
	env.expectFragmentsForwarded(path.vipFamily)
}

func TestTunnelsSupportEveryAddressFamilyCombination(t *testing.T) {
	t.Parallel()
	newEnvForPath(t, ipipIPv4, 3).reuseForEachPath(encapPaths, func(env *testEnv, path forwardingPath) {
		env.mustAddWebService(path, "tcp", env.Backends)
		env.expectEvenDistribution(path.vipFamily, env.Backends)
	})
}

func TestTunnelPacketsPassStrictReversePathFilter(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, ipipIPv4, 2)
	testutil.Must(t, env.Router.SetSysctls(netlab.Sysctls{"ipv4/conf/" + env.LAN.Bridge.Name + "/rp_filter": "1"}))
	env.mustAddWebService(ipipIPv4, "tcp", env.Backends)
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
}

func TestPacketsAreForwardedBetweenTwoInterfaces(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 1, SecondLANBackends: 1})
	env.reuseForEachPath(l2Paths, func(env *testEnv, path forwardingPath) {
		env.mustAddWebService(path, "tcp", env.Backends)
		for _, ingressAddrs := range []netlab.Addrs{env.Balancer.Addr, env.BalancerEth1} {
			env.mustRouteVIPs(ingressAddrs[path.vipFamily])
			env.expectEvenDistribution(path.vipFamily, env.Backends)
		}
	})
}

// forEachXDPMode runs test as a parallel subtest for native XDP and for generic XDP.
func forEachXDPMode(t *testing.T, test func(t *testing.T, isGeneric bool)) {
	for name, isGeneric := range map[string]bool{"native": false, "generic": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, isGeneric)
		})
	}
}

func TestGenericXDPForwardsAndIsShownInStatus(t *testing.T) {
	t.Parallel()
	forEachXDPMode(t, func(t *testing.T, isGeneric bool) {
		env := newTestEnv(t, netlab.Config{Backends: 2, GenericXDP: isGeneric})
		env.mustAddWebService(l2IPv4, "tcp", env.Backends)
		env.expectEvenDistribution(netlab.IPv4, env.Backends)
		if status := env.mustRun("status"); strings.Contains(status, "generic") != isGeneric {
			t.Errorf("expected the status to mention generic XDP: %t; status:\n%s", isGeneric, status)
		}
	})
}

func TestBalancerHostTrafficIsNotBalanced(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		env.mustAddWebService(path, "tcp", env.Backends)
		testutil.Must(t, env.Balancer.Serve(env.Balancer.Addr.ServerAddr(path.vipFamily)))
		serverByClient := map[*netlab.Node]*netlab.Node{env.Client: env.Balancer, env.Balancer: env.Backends[0]}
		for client, server := range serverByClient {
			serverAddr := server.Addr.ServerAddr(path.vipFamily)
			conn := env.mustConnectFrom(client, serverAddr)
			testutil.Must(t, conn.Upload(largeTransferSize))
			testutil.Must(t, conn.Download(largeTransferSize, io.Discard))

			flow, err := client.OpenUDPFlow(serverAddr)
			testutil.Must(t, err)
			defer flow.Close()
			udpServer := env.mustEcho(flow, newPayload(fragmentedPayloadSize))
			if conn.Backend != server.Name || udpServer != server.Name {
				t.Errorf("%s reached %s over TCP and %s over UDP, expected %s",
					client.Name, conn.Backend, udpServer, server.Name)
			}
		}
		if packets := env.getOnlyService().Packets; packets != 0 {
			t.Errorf("the service counted %d packets, expected 0", packets)
		}
	})
}

// addSinglePacketFlow returns the counters in traffic, incremented by one flow with one packet of packetSize bytes.
func addSinglePacketFlow(traffic api.Traffic, packetSize int) api.Traffic {
	traffic.Connections++
	traffic.Packets++
	traffic.Bytes += uint64(packetSize)
	return traffic
}

func TestCountersMatchSentTraffic(t *testing.T) {
	t.Parallel()
	forEachPath(t, sameFamilyDSRPaths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 3)
		env.mustAddWebService(path, "udp", env.Backends)
		expectedByBackend := map[string]api.Traffic{}
		var expectedTotal api.Traffic
		for payloadSize := range 300 {
			name := env.mustEcho(env.mustOpenUDPFlow(path.vipFamily), make([]byte, payloadSize))
			packetSize := ipHeaderSize[path.vipFamily] + udpHeaderSize + payloadSize
			expectedByBackend[name] = addSinglePacketFlow(expectedByBackend[name], packetSize)
			expectedTotal = addSinglePacketFlow(expectedTotal, packetSize)
		}

		actualByAddr := map[netip.Addr]api.Traffic{}
		for _, backend := range env.mustRunJSON[[]api.Backend]("backend", "list") {
			actualByAddr[backend.Address.Addr] = backend.Traffic
		}
		for _, node := range env.Backends {
			if actual := actualByAddr[node.Addr[path.backendFamily]]; actual != expectedByBackend[node.Name] {
				t.Errorf("counters of %s = %+v, expected %+v", node.Name, actual, expectedByBackend[node.Name])
			}
		}
		services := env.mustRunJSON[[]api.Service]("service", "list")
		if len(services) != 1 || services[0].Traffic != expectedTotal {
			t.Errorf("services = %+v, expected one with the counters %+v", services, expectedTotal)
		}
	})
}
