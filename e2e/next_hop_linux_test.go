package e2e

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// getNeighbor returns the balancer's neighbor entry for addr, or the zero value if there is none.
func (env *testEnv) getNeighbor(addr netip.Addr) netlink.Neigh {
	env.t.Helper()
	for _, entry := range env.listNeighbors() {
		if entry.IP.Equal(addr.AsSlice()) {
			return entry
		}
	}
	return netlink.Neigh{}
}

func TestForwardingSurvivesNeighborFlushAndMACChange(t *testing.T) {
	t.Parallel()
	forEachPath(t, sameFamilyDSRPaths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		env.mustAddWebService(path, "udp", env.Backends)
		backend := env.Backends[0]
		nextHop := backend.Eth0
		nextHopAddr := backend.Addr[path.backendFamily]
		if path.isTunnel() {
			nextHop = env.LAN.Bridge
			nextHopAddr = env.LAN.Gateway[path.backendFamily]
		}
		flow := env.mustOpenUDPFlow(path.vipFamily)
		env.mustQueryBackend(flow)

		// No datagram may be lost while the daemon handles the deletion of the neighbor entry.
		entry := env.getNeighbor(nextHopAddr)
		testutil.Must(t, env.Balancer.Netlink.NeighDel(&entry))
		expectFor(200*time.Millisecond, 10*time.Millisecond, func() { env.mustQueryBackend(flow) })

		// A MAC change flushes the next hop's own neighbor table. To send to the balancer, the next hop must therefore
		// resolve it, and that ARP request or neighbor solicitation gives the balancer's kernel the new MAC address.
		newMAC := netlab.RandomMAC()
		testutil.Must(t, nextHop.Host.Netlink.LinkSetHardwareAddr(env.getLink(nextHop), newMAC))
		socket, err := nextHop.Host.Dial("udp", env.Balancer.Addr.ServerAddr(path.backendFamily))
		testutil.Must(t, err)
		defer socket.Close()
		_, err = socket.Write(nil)
		testutil.Must(t, err)
		testutil.WaitUntil(t, "the kernel to learn the new MAC address", func() bool {
			return bytes.Equal(env.getNeighbor(nextHopAddr).HardwareAddr, newMAC)
		})
		env.waitForReplyFrom(flow, backend)
	})
}

func TestPermanentNeighborIsUsedAndStaysPermanent(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		// No host has this address, so only the permanent entry leads to the backend.
		addr := env.Backends[0].Addr[path.backendFamily].Next()
		testutil.Must(t, env.Balancer.Netlink.NeighAdd(&netlink.Neigh{
			LinkIndex:    env.getLink(env.Balancer.Eth0).Attrs().Index,
			IP:           addr.AsSlice(),
			HardwareAddr: env.getLink(env.Backends[0].Eth0).Attrs().HardwareAddr,
			State:        netlink.NUD_PERMANENT,
		}))
		env.mustAddWebService(path, "tcp", nil)
		env.mustRun("backend", "add", webService, addr)
		env.mustConnectAndClose(path.vipFamily)
		env.mustRestartDaemon()
		env.mustConnectAndClose(path.vipFamily)
		env.mustRun("backend", "remove", webService, addr)
		if state := env.getNeighbor(addr).State; state != netlink.NUD_PERMANENT {
			t.Errorf("neighbor state = %#x, expected NUD_PERMANENT", state)
		}
	})
}

// newAnycastEnv returns an environment whose UDP service has one backend, whose anycast address is assigned to two
// hosts. It also returns a function that changes the balancer's route to one of those hosts, and waits for a reply from
// it.
func newAnycastEnv(t testing.TB, path forwardingPath) (_ *testEnv, rerouteTo func(host *netlab.Node)) {
	t.Helper()
	env := newTestEnv(t, netlab.Config{Backends: 2})
	anycastPrefix := unassignedAddrs.HostPrefix(path.backendFamily)
	for _, host := range env.Backends {
		testutil.Must(t, netlab.Interface{Host: host.Host, Name: "lo"}.AddAddress(anycastPrefix))
	}
	env.mustEnableDecap(env.Backends...)
	env.mustAddWebService(path, "udp", nil)
	env.mustRun("backend", "add", webService, anycastPrefix.Addr())
	flow := env.mustOpenUDPFlow(path.vipFamily)
	return env, func(host *netlab.Node) {
		testutil.Must(t, env.Balancer.SetRoute(anycastPrefix, host.Addr[path.backendFamily]))
		env.waitForReplyFrom(flow, host)
	}
}

func TestRouteChangeIsApplied(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{ipipIPv4, ipipIPv6}, func(t *testing.T, path forwardingPath) {
		env, rerouteTo := newAnycastEnv(t, path)
		for _, host := range env.Backends {
			rerouteTo(host)
		}
	})
}

// BenchmarkRouteChange measures the time from a route change in the kernel until packets take the new route. Its
// resolution is the polling interval of testutil.WaitUntil.
func BenchmarkRouteChange(b *testing.B) {
	env, rerouteTo := newAnycastEnv(b, ipipIPv4)
	for i := 0; b.Loop(); i++ {
		rerouteTo(env.Backends[i%2])
	}
}

// Each "backend add" waits one second for an ARP reply, which no host sends. The commands must wait concurrently.
func TestUnresolvableBackendsDoNotBlockOtherCommands(t *testing.T) {
	t.Parallel()
	const commandCount, minOverlap = 30, 3
	env := newWebEnv(t, 1)
	var commands []*runningCommand
	var absentAddrs []netip.Addr
	for i := range commandCount {
		addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(100 + i)})
		absentAddrs = append(absentAddrs, addr)
		commands = append(commands, startCommand(t, env.newCommand("backend", "add", webService, addr)))
	}
	testutil.WaitUntil(t, fmt.Sprint(minOverlap, " commands to wait for ARP at the same time"), func() bool {
		waitingCount := 0
		for i, command := range commands {
			// The kernel creates the neighbor entry when the command starts to wait.
			if env.getNeighbor(absentAddrs[i]).IP != nil && !command.hasExited() {
				waitingCount++
			}
		}
		return waitingCount >= minOverlap
	})
	for _, command := range commands {
		command.expectExit(exitSuccess)
	}
	if service := env.getOnlyService(); service.Backends != commandCount+1 || service.ActiveBackends != 1 {
		t.Errorf("%d of %d backends are active, expected 1 of %d",
			service.ActiveBackends, service.Backends, commandCount+1)
	}
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
}
