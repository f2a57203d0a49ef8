package e2e

import (
	"errors"
	"io"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// jumboUpToRouter has jumbo frames from the client to the balancer, and an MTU of 1,500 behind the router.
var jumboUpToRouter = netlab.Config{ClientLANMTU: jumboMTU, LANMTU: jumboMTU}

// expectPathMTUDiscovery expects a large upload and download to complete. Over a tunnel, it also expects the client
// to learn a path MTU of linkMTU minus the encapsulation overhead.
func (env *testEnv) expectPathMTUDiscovery(path forwardingPath, linkMTU int) {
	env.t.Helper()
	conn := env.mustConnect(path.vipFamily)
	testutil.Must(env.t, conn.Upload(largeTransferSize))
	testutil.Must(env.t, conn.Download(largeTransferSize, io.Discard))
	if !path.isTunnel() {
		return
	}
	expected := linkMTU - path.getEncapOverhead()
	if actual := env.getCachedPathMTU(env.Client, netlab.VIP[path.vipFamily]); actual != expected {
		env.t.Errorf("the client's path MTU = %d, expected %d", actual, expected)
	}
}

// newPayloadForPacketSize returns the UDP payload of an IP packet of packetSize bytes.
func newPayloadForPacketSize(family netlab.Family, packetSize int) []byte {
	return newPayload(packetSize - ipHeaderSize[family] - udpHeaderSize)
}

// expectPacketWithoutDFForwarded expects the echo of an IPv4 packet whose Don't Fragment (DF) flag is clear.
func (env *testEnv) expectPacketWithoutDFForwarded(packetSize int) {
	env.t.Helper()
	flow := env.mustOpenUDPFlow(netlab.IPv4)
	env.mustSetSocketOption(flow, netlab.IPv4, optionMTUDiscover, unix.IP_PMTUDISC_OMIT)
	env.mustEcho(flow, newPayloadForPacketSize(netlab.IPv4, packetSize))
}

// echoUnfragmented sends one packet that must not be fragmented, whatever path MTU the client has cached. It
// returns nil if the packet is echoed.
func (env *testEnv) echoUnfragmented(family netlab.Family, packetSize int) error {
	env.t.Helper()
	flow := env.mustOpenUDPFlow(family)
	env.mustSetSocketOption(flow, family, optionMTUDiscover, unix.IP_PMTUDISC_PROBE)
	_, err := flow.RoundTrip(newPayloadForPacketSize(family, packetSize))
	return err
}

// expectBackendMTU checks the MTU that the daemon reports for the first backend.
func (env *testEnv) expectBackendMTU(expected int) {
	env.t.Helper()
	if actual := env.listBackends()[0].MTU; actual != expected {
		env.t.Errorf("backend MTU = %d, expected %d", actual, expected)
	}
}

func TestClientDiscoversTunnelMTU(t *testing.T) {
	t.Parallel()
	newEnvForPath(t, ipipIPv4, 1).reuseForEachPath(encapPaths, func(env *testEnv, path forwardingPath) {
		env.mustAddWebService(path, "tcp", env.Backends)
		env.expectPathMTUDiscovery(path, ethernetMTU)
	})
}

func TestOversizedPacketsWithoutDFAreFragmented(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{ipipIPv4, gueIPv4, ipip4in6, gue4in6}, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		env.mustAddWebService(path, "tcp", env.Backends)
		testutil.Must(t, env.Client.SetSysctls(netlab.Sysctls{"ipv4/ip_no_pmtu_disc": "1"}))
		testutil.Must(t, env.mustConnect(path.vipFamily).Upload(largeTransferSize))
		status := env.getStatus()
		if status.Handled["oversize_split"] == 0 || status.Drops["too_big"] > 0 {
			t.Errorf("handled = %v, drops = %v; expected oversize_split > 0 and too_big = 0",
				status.Handled, status.Drops)
		}
	})
}

func TestPacketOneByteOverTunnelMTUIsTooBig(t *testing.T) {
	t.Parallel()
	forEachPath(t, encapPaths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		env.mustAddWebService(path, "udp", env.Backends)
		tunnelMTU := ethernetMTU - path.getEncapOverhead()
		expectedErrors := map[int]error{tunnelMTU: nil, tunnelMTU + 1: unix.EMSGSIZE, ethernetMTU: unix.EMSGSIZE}
		for packetSize, expectedErr := range expectedErrors {
			if err := env.echoUnfragmented(path.vipFamily, packetSize); !errors.Is(err, expectedErr) {
				t.Errorf("packet of %d bytes: error %v, expected %v", packetSize, err, expectedErr)
			}
			if path.vipFamily == netlab.IPv4 {
				env.expectPacketWithoutDFForwarded(packetSize)
			}
		}
		if dropCount := env.getDropCount("too_big"); dropCount != 2 {
			t.Errorf("too_big drops = %d, expected 2", dropCount)
		}

		// The client has learned the tunnel's MTU, and fragments its datagrams to that size.
		env.mustEcho(env.mustOpenUDPFlow(path.vipFamily), newPayload(fragmentedPayloadSize))
	})
}

func TestICMPErrorReachesBackendThroughAnotherBalancer(t *testing.T) {
	t.Parallel()
	forEachPath(t, sameFamilyDSRPaths, func(t *testing.T, path forwardingPath) {
		env := newTestEnv(t, path.placeBackends(netlab.Config{}, 3))
		second := env.mustStartSecondBalancer()
		env.mustEnableDecapFrom(env.Backends, env.LAN.Subnet[path.backendFamily])
		env.mustAddWebService(path, "tcp", env.Backends)
		second.mustAddWebService(path, "tcp", env.Backends)
		// The client's link gets a low MTU. A policy rule sends the router's own ICMP errors to the second balancer.
		family := path.vipFamily
		env.mustRunShell(env.Router, "ip link set %s mtu %d", env.ClientLAN.Bridge.Name, minIPv6MTU)
		env.mustRunShell(env.Router, "ip route add %s via %s table 100; ip %s rule add iif lo table 100",
			netlab.VIPs[family], second.Balancer.Addr[family], ipFamilyFlag[family])

		conn := env.mustConnect(family)
		if packets := second.getOnlyService().Packets; packets > 0 {
			t.Fatalf("the second balancer forwarded %d packets of the connection, expected 0", packets)
		}
		testutil.Must(t, conn.Download(largeTransferSize, io.Discard))
		if second.getOnlyService().Packets == 0 {
			t.Error("the second balancer forwarded no ICMP error")
		}
		for _, backend := range env.Backends {
			pathMTU := env.getCachedPathMTU(backend, env.Client.Addr[family])
			if (pathMTU == minIPv6MTU) != (backend.Name == conn.Backend) {
				t.Errorf("path MTU on %s = %d, expected %d only on %s", backend.Name, pathMTU, minIPv6MTU, conn.Backend)
			}
		}
	})
}

func TestBalancerLearnsLowerMTUOfLaterHop(t *testing.T) {
	t.Parallel()
	forEachPath(t, encapPaths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPathWithConfig(t, path, 1, jumboUpToRouter)
		env.mustAddWebService(path, "tcp", env.Backends)
		env.expectBackendMTU(jumboMTU - path.getEncapOverhead())
		env.expectPathMTUDiscovery(path, ethernetMTU)
		env.expectBackendMTU(ethernetMTU - path.getEncapOverhead())
	})
}

func TestConfiguredMTUWorksWithoutICMPFromRouter(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{ipipIPv4, gueIPv6}, func(t *testing.T, path forwardingPath) {
		env := newEnvForPathWithConfig(t, path, 1, jumboUpToRouter)
		env.mustRunShell(env.Router, "ip %s rule add iif lo to %s blackhole",
			ipFamilyFlag[path.backendFamily], env.Balancer.Addr[path.backendFamily])
		env.mustAddWebService(path, "tcp", env.Backends, "--mtu", ethernetMTU)
		env.expectPathMTUDiscovery(path, ethernetMTU)

		env.mustRun("service", "set", webService, "--mtu", 1400)
		env.expectPathMTUDiscovery(path, 1400)
		env.mustRun("service", "set", webService, "--mtu", 0)
		env.expectBackendMTU(jumboMTU - path.getEncapOverhead())
	})
}

func TestJumboFramesAreForwardedWithNativeXDP(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 1, ClientLANMTU: jumboMTU, LANMTU: jumboMTU})
	env.expectXDPMode("native")
	env.mustEnableDecap(env.Backends...)
	env.reuseForEachPath(dsrPaths, func(env *testEnv, path forwardingPath) {
		env.mustAddTCPAndUDPServices(path, env.Backends)
		testutil.Must(env.t, env.echoUnfragmented(path.vipFamily, jumboMTU-path.getEncapOverhead()))
		if path.vipFamily == netlab.IPv4 {
			env.expectPacketWithoutDFForwarded(jumboMTU)
		}
		env.expectPathMTUDiscovery(path, jumboMTU)
	})
}

func TestInterfaceMTUChangeIsApplied(t *testing.T) {
	t.Parallel()
	const loweredMTU = 1400
	env := newEnvForPath(t, ipipIPv4, 1)
	env.mustAddWebService(ipipIPv4, "tcp", env.Backends)
	env.mustRunShell(env.Balancer.Host, "ip link set eth0 mtu %d", loweredMTU)
	testutil.WaitUntil(t, "the backend MTU to decrease", func() bool {
		return env.listBackends()[0].MTU == loweredMTU-ipipIPv4.getEncapOverhead()
	})
	// A veth drops frames that exceed its MTU, so the router needs the lower MTU too.
	env.mustRunShell(env.Router, "ip link set %s mtu %d", env.LAN.Bridge.Name, loweredMTU)
	env.expectPathMTUDiscovery(ipipIPv4, loweredMTU)
}
