package e2e

import (
	"bytes"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// twoUnreachableBackendsNote matches the status note of a service that has no next hop for two backends.
const twoUnreachableBackendsNote = "cannot reach 2 of its backends"

func TestConnectionsSurviveInterfaceDownAndUp(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2)
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	stateBefore := env.describeState()
	env.mustRunShell(env.Balancer.Host, "ip link set eth0 down")
	env.waitForStatusNote(twoUnreachableBackendsNote)
	// A daemon that starts while the interface is down must keep the connections too.
	env.mustKillAndRestartDaemon()
	env.mustRunShell(env.Balancer.Host, "ip link set eth0 up")
	testutil.WaitUntil(t, "the backends to be active again", func() bool { return env.describeState() == stateBefore })
	env.expectConnectionsAlive(conns)
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
}

func TestConnectionsSurviveInterfaceDeletionAndRecreation(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2)
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	env.mustRunShell(env.Balancer.Host, "ip link set eth0 down")
	env.waitForStatusNote("eth0 is down")
	env.waitForStatusNote(twoUnreachableBackendsNote)

	env.mustRunShell(env.Balancer.Host, "ip link delete eth0")
	env.waitForStatusNote("eth0 was deleted")
	newAddrs, err := env.LAN.AddInterface(env.Balancer.Eth0, netlab.NativeXDP)
	testutil.Must(t, err)
	env.mustRouteVIPs(newAddrs[netlab.IPv4])
	isUnreachable := func(backend api.Backend) bool { return backend.Problem != "" || backend.Interface != "eth0" }
	testutil.WaitUntil(t, "the daemon to attach to the new eth0 and resolve the backends", func() bool {
		return env.getStatus().Interfaces[0].XDP == "native" && !slices.ContainsFunc(env.listBackends(), isUnreachable)
	})
	env.expectConnectionsAlive(conns)
}

func TestOneGenericXDPInterfaceMakesAllGeneric(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{GenericXDP: true, SecondLANBackends: 2})
	expectFailure(t, env.newCommandLine("run --interface eth0-port"), exitFailure, `port of eth0`,
		`--interface eth0\b[^-]`)
	env.mustStartDaemon()
	env.expectXDPMode("generic")
	env.mustAddWebService(l2IPv4, "tcp", env.Backends)
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
}

func TestBalancerMACChangeIsApplied(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{l2IPv4, ipipIPv6}, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		env.mustAddWebService(path, "udp", env.Backends)
		env.mustQueryBackend(env.mustOpenUDPFlow(path.vipFamily))

		newMAC := netlab.RandomMAC()
		testutil.Must(t, env.Balancer.Netlink.LinkSetHardwareAddr(env.getLink(env.Balancer.Eth0), newMAC))
		env.mustRunShell(env.Router, "ip neighbor flush all")
		flow := env.mustOpenUDPFlow(path.vipFamily)
		env.waitForReplyFrom(flow, env.Backends[0])

		balancerPort := env.mustOpenPacketSocket(env.LAN.Ports[0])
		payload := newPayload(20)
		testutil.WaitUntil(t, "forwarded frames to have the new source MAC address", func() bool {
			env.mustSend(flow, payload)
			env.mustCaptureFrame(balancerPort, payload) // This is the frame on its way to the balancer.
			forwarded := env.mustCaptureFrame(balancerPort, payload)
			return bytes.Equal(forwarded.LinkLayer().(*layers.Ethernet).SrcMAC, newMAC)
		})
	})
}

func TestNewInterfaceAddressBecomesTunnelSource(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 1})
	newAddr := env.getBackendIPv4(0).Next()
	env.mustEnableDecapFrom(env.Backends, newAddr)
	env.mustAddWebService(ipipIPv4, "udp", env.Backends)
	prefixLength := env.LAN.Subnet[netlab.IPv4].Bits()
	env.mustRunShell(env.Balancer.Host, "ip address delete %s dev eth0; ip address add %s dev eth0",
		netip.PrefixFrom(env.Balancer.Addr[netlab.IPv4], prefixLength), netip.PrefixFrom(newAddr, prefixLength))
	env.mustRouteVIPs(newAddr)
	env.waitForReplyFrom(env.mustOpenUDPFlow(netlab.IPv4), env.Backends[0])
}

// waitForLocalVIP waits until no status note recommends a route to vip, which shows that the daemon has detected that
// address on the host.
func (env *testEnv) waitForLocalVIP(vip netip.Addr) {
	env.t.Helper()
	testutil.WaitUntil(env.t, fmt.Sprint("the daemon to see the local address ", vip), func() bool {
		return !env.hasStatusNote(regexp.QuoteMeta(fmt.Sprintf("route add %s/", vip)))
	})
}

// The kernel would select this VIP as the source, because it has the longest prefix in common with the backend.
func TestVIPIsNotSelectedAsTunnelSource(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 2})
	env.mustEnableDecap(env.Backends...)
	env.mustAddWebService(ipipIPv6, "udp", env.Backends[1:])
	vip := env.Backends[1].Addr[netlab.IPv6].Next()
	env.mustAddService(netip.AddrPortFrom(vip, netlab.Port), l2IPv6, nil)
	testutil.Must(t, env.Balancer.Eth0.AddAddress(netip.PrefixFrom(vip, vip.BitLen())))
	env.waitForLocalVIP(vip)
	env.mustQueryBackend(env.mustOpenUDPFlow(netlab.IPv6))
}

func TestVIPAsRouteSourceIsNotTunnelSourceAfterRestart(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, ipipIPv6, 1)
	backendAddr := env.Backends[0].Addr[netlab.IPv6]
	vip := backendAddr.Next()
	env.mustAddWebService(ipipIPv6, "tcp", env.Backends)
	env.mustRun("service", "add", netip.AddrPortFrom(vip, netlab.Port), "--mode", "ipip")
	env.mustRunShell(env.Balancer.Host, "ip address add %s/128 dev eth0 nodad; ip route replace %s dev eth0 src %[1]s",
		vip, backendAddr)
	env.waitForLocalVIP(vip)
	env.mustRestartDaemon()
	expected := env.Balancer.Addr[netlab.IPv6]
	if actual := env.getBackendStatus(env.Backends[0]).TunnelSource; actual != expected {
		t.Errorf("tunnel source = %s, expected %s", actual, expected)
	}
	env.mustConnectAndClose(netlab.IPv6)
}

// The kernel interrupts a netlink dump that spans several messages if an address changes meanwhile. The daemon
// must repeat the dump rather than fail.
func TestDaemonStartsWhileAddressesChange(t *testing.T) {
	t.Parallel()
	const addressCount = 2000
	env := newStoppedEnv(t, netlab.Config{Backends: 1})
	loopback := netlab.Interface{Host: env.Balancer.Host, Name: "lo"}
	addr := netip.MustParseAddr("10.0.0.0")
	for range addressCount {
		addr = addr.Next()
		testutil.Must(t, loopback.AddAddress(netip.PrefixFrom(addr, 32)))
	}

	link := env.getLink(loopback)
	changingAddr, err := netlink.ParseAddr("10.1.0.1/32")
	testutil.Must(t, err)
	isAssigned := false
	toggleAddress := func() error {
		isAssigned = !isAssigned
		if isAssigned {
			return env.Balancer.Netlink.AddrAdd(link, changingAddr)
		}
		return env.Balancer.Netlink.AddrDel(link, changingAddr)
	}
	env.repeatDuring(20*time.Millisecond, toggleAddress, func() {
		env.mustStartDaemon()
		env.mustAddWebService(l2IPv4, "tcp", env.Backends)
		for range chooseSize(10, 20) {
			env.mustRestartDaemon()
			env.mustConnectAndClose(netlab.IPv4)
		}
	})
}
