package e2e

import (
	"fmt"
	"maps"
	"net"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// "lbctl decap" attaches an XDP program that decapsulates tunnel packets on a backend. A forwardingPath, such as
// l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// mustSendIPIP makes the kernel of sender encapsulate innerPacket in an IP header and send it to backend.
func mustSendIPIP(t testing.TB, path forwardingPath, sender, backend *netlab.Node, innerPacket []byte) {
	t.Helper()
	innerProtocols := [...]layers.IPProtocol{netlab.IPv4: layers.IPProtocolIPv4, netlab.IPv6: layers.IPProtocolIPv6}
	network := fmt.Sprintf("ip:%d", innerProtocols[path.vipFamily])
	testutil.Must(t, sender.RunInNamespace(func() error {
		socket, err := net.Dial(network, backend.Addr[path.backendFamily].String())
		if err != nil {
			return err
		}
		defer socket.Close()
		_, err = socket.Write(innerPacket)
		return err
	}))
}

// waitForDecapCounters waits until the nonzero counters of "lbctl decap" on backend equal expected.
func (env *testEnv) waitForDecapCounters(backend *netlab.Node, expected map[string]uint64) {
	env.t.Helper()
	testutil.WaitUntil(env.t, fmt.Sprint("the decap counters to be ", expected), func() bool {
		var status struct {
			Packets map[string]uint64 `json:"packets"`
		}
		testutil.Must(env.t, env.getCLI(backend.Host).RunJSON(&status, "decap", "--interface", "eth0"))
		maps.DeleteFunc(status.Packets, func(_ string, count uint64) bool { return count == 0 })
		return maps.Equal(status.Packets, expected)
	})
}

func TestDecapAcceptsOnlyTrustedSourcesAndLocalDestinations(t *testing.T) {
	t.Parallel()
	forEachPath(t, ipipPaths, func(t *testing.T, path forwardingPath) {
		env := newStoppedEnv(t, netlab.Config{Backends: 2})
		backend := env.Backends[0]
		otherHost := env.Backends[1]
		testutil.Must(t, backend.SetSysctls(ipForwardingSysctls))
		env.mustEnableDecap(backend)
		clientAddr := env.Client.Addr.ServerAddr(path.vipFamily)
		client, err := env.Client.ListenUDP(clientAddr)
		testutil.Must(t, err)
		defer client.Close()

		vipAddr := netlab.VIP.ServerAddr(path.vipFamily)
		otherAddr := otherHost.Addr.ServerAddr(path.vipFamily)
		mustSendIPIP(t, path, otherHost, backend, buildUDPPacket(t, clientAddr, vipAddr, []byte("untrusted source")))
		mustSendIPIP(t, path, env.Balancer, backend, buildUDPPacket(t, clientAddr, otherAddr, []byte("other host")))
		mustSendIPIP(t, path, env.Balancer, backend, buildUDPPacket(t, clientAddr, vipAddr, []byte("valid")))

		// A reply to an invalid packet would arrive before the valid reply, or shortly after it.
		var replies []string
		buffer := make([]byte, 100)
		for timeout := netlab.DefaultTimeout; ; timeout = 200 * time.Millisecond {
			testutil.Must(t, client.SetReadDeadline(time.Now().Add(timeout)))
			size, _, err := client.ReadFrom(buffer)
			if err != nil {
				break
			}
			replies = append(replies, string(buffer[:size]))
		}
		if expected := backend.Name + "\nvalid"; len(replies) != 1 || replies[0] != expected {
			t.Errorf("replies = %q, expected only %q", replies, expected)
		}
		env.waitForDecapCounters(backend,
			map[string]uint64{"untrusted_source": 1, "foreign_address": 1, "unwrapped": 1})
	})
}

func TestDecapCountersAndRemoval(t *testing.T) {
	t.Parallel()
	const notAttached = `does not decapsulate tunnels`
	forEachPath(t, []forwardingPath{ipipIPv4, gueIPv6}, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		env.mustAddWebService(path, "udp", env.Backends)
		backend := env.Backends[0]
		flow := env.mustOpenUDPFlow(path.vipFamily)
		for range 5 {
			env.mustQueryBackend(flow)
		}
		env.waitForDecapCounters(backend, map[string]uint64{"unwrapped": 5})

		// A new list of sources replaces the old list, and keeps the counters.
		env.mustEnableDecapFrom(env.Backends, unassignedAddrs[path.backendFamily])
		env.mustSend(flow, nil)
		env.waitForDecapCounters(backend, map[string]uint64{"unwrapped": 5, "untrusted_source": 1})
		env.mustEnableDecap(backend)
		env.mustQueryBackend(flow)

		expectMatch(t, env.mustRunDocBlocks(backend.Host, "decap-remove"),
			`untrusted_source 1, unwrapped 6`, notAttached)
		if env.hasXDPProgram(backend.Eth0) || env.isAnsweredBy(flow, backend) {
			t.Error("the decap program is still attached after its removal")
		}
		statusCommand := env.getCLI(backend.Host).Command("decap", "--interface", "eth0")
		expectFailure(t, statusCommand, exitFailure, notAttached, `--from`)
		// Removal is idempotent.
		env.mustRunShell(backend.Host, "lbctl decap --interface eth0 --remove")

		env.mustEnableDecap(backend)
		env.waitForDecapCounters(backend, nil)
		env.mustQueryBackend(env.mustOpenUDPFlow(path.vipFamily))
	})
}

func TestTunnelSourceFlag(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{ipipIPv4, ipipIPv6, gueIPv4, gueIPv6}, func(t *testing.T, path forwardingPath) {
		family := path.backendFamily
		env := newTestEnv(t, path.placeBackends(jumboUpToRouter, 1),
			"--tunnel-source", unassignedAddrs[family].String())
		env.mustEnableDecapFrom(env.Backends, unassignedAddrs[family])
		env.mustAddWebService(path, "tcp", env.Backends)
		// Path MTU discovery for the upload needs the router's ICMP errors, which are addressed to the tunnel source.
		testutil.Must(t, env.Router.SetRoute(unassignedAddrs.HostPrefix(family), env.Balancer.Addr[family]))
		env.expectPathMTUDiscovery(path, ethernetMTU)
	})
}

// The second host balances IPv6, and is also the first balancer's backend for IPv4.
func TestDecapAndBalancerShareOneInterface(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 1})
	shared := env.mustStartSecondBalancer()
	env.mustRunDocBlocks(shared.Balancer.Host, "vip")
	env.mustServeVIPs(shared.Balancer)
	env.mustAddWebService(ipipIPv4, "udp", []*netlab.Node{shared.Balancer})
	// This service has no backend, so it would drop any decapsulated packet that was wrongly balanced again.
	shared.mustAddService(getServiceAddress(netlab.IPv4, "udp"), ipipIPv4, nil)
	shared.mustAddWebService(l2IPv6, "udp", env.Backends)
	env.mustRouteVIPs(shared.Balancer.Addr[netlab.IPv6])
	decapsulatedFlow := env.mustOpenUDPFlow(netlab.IPv4)
	balancedFlow := env.mustOpenUDPFlow(netlab.IPv6)

	enableDecap := func() { shared.mustRun("decap", "--interface", "eth0", "--from", env.Balancer.Addr[netlab.IPv4]) }
	removeDecap := func() { shared.mustRun("decap", "--interface", "eth0", "--remove") }
	unloadBalancer := func() {
		shared.daemon.Kill()
		shared.mustRun("unload")
	}

	env.expectNoPacketLossDuring(balancedFlow, func() {
		enableDecap()
		env.expectNoPacketLossDuring(decapsulatedFlow, func() {
			enableDecap()
			shared.daemonFlags = []string{"--max-flows", "50000"}
			shared.mustKillAndRestartDaemon()
		})
		removeDecap()
		if env.isAnsweredBy(env.mustOpenUDPFlow(netlab.IPv4), shared.Balancer) {
			t.Error("packets are still decapsulated after decap --remove")
		}
		enableDecap()
	})
	env.expectNoPacketLossDuring(decapsulatedFlow, func() {
		unloadBalancer()
		if env.isAnsweredBy(env.mustOpenUDPFlow(netlab.IPv6), env.Backends[0]) {
			t.Error("packets are still balanced after unload")
		}
		shared.mustStartDaemon()
	})
	env.expectNoPacketLossDuring(env.mustOpenUDPFlow(netlab.IPv6), removeDecap)
	if actual := env.mustQueryBackend(env.mustOpenUDPFlow(netlab.IPv6)); actual != env.Backends[0].Name {
		t.Errorf("an IPv6 datagram reached %s, expected %s", actual, env.Backends[0].Name)
	}
	unloadBalancer()
	shared.expectUnloaded()
}
