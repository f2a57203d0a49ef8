package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

const nginxPort = 8080

// mustAddNATServices adds a TCP and a UDP service in mode nat, at the VIP of each address family.
func (env *testEnv) mustAddNATServices(backends []*netlab.Node, flags ...any) {
	env.t.Helper()
	for _, path := range natPaths {
		for _, protocol := range []string{"tcp", "udp"} {
			env.mustAddService(getServiceAddress(path.vipFamily, protocol), path, backends, flags...)
		}
	}
}

// expectTransfersInBothDirections exchanges large TCP transfers, and small and fragmented datagrams, with server.
func (env *testEnv) expectTransfersInBothDirections(server netip.AddrPort) {
	env.t.Helper()
	conn := env.mustConnectFrom(env.Client, server)
	testutil.Must(env.t, conn.Upload(largeTransferSize))
	testutil.Must(env.t, conn.Download(largeTransferSize, io.Discard))
	for _, size := range []int{1, fragmentedPayloadSize} {
		env.mustEcho(env.mustOpenUDPFlowTo(server), newPayload(size))
	}
}

func TestNATOnEveryTopology(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]netlab.Config{
		"one interface":  {Backends: 1, RoutedBackends: 1},
		"two interfaces": {SecondLANBackends: 2},
		"generic XDP":    {Backends: 1, SecondLANBackends: 1, GenericXDP: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newNATEnv(t, config)
			env.mustAddNATServices(env.Backends)
			for _, path := range natPaths {
				env.expectTransfersInBothDirections(netlab.VIP.ServerAddr(path.vipFamily))
				env.expectEvenDistribution(path.vipFamily, env.Backends)

				// The balancer's own address can be a VIP too.
				hostAddr := env.Balancer.Addr.ServerAddr(path.vipFamily)
				env.mustAddService(hostAddr.String()+"/tcp", path, env.Backends[:1])
				env.mustAddService(hostAddr.String()+"/udp", path, env.Backends[:1])
				env.expectTransfersInBothDirections(hostAddr)

				// The host's own connections to a backend coexist with translated connections to it.
				backendAddr := env.Backends[0].Addr.ServerAddr(path.vipFamily)
				var conns []*netlab.Conn
				for range 50 {
					conns = append(conns, env.mustConnectFrom(env.Client, hostAddr))
					conns = append(conns, env.mustConnectFrom(env.Balancer, backendAddr))
				}
				env.expectConnectionsAlive(conns)
			}
			for reason, count := range env.getStatus().Drops {
				if count > 0 {
					t.Errorf("%s drops = %d, expected 0", reason, count)
				}
			}
		})
	}
}

// expectSourceSeenByNginx sends an HTTP request to server with curl, and checks the source address that nginx reports.
func (env *testEnv) expectSourceSeenByNginx(server netip.AddrPort, expected netip.Addr) {
	env.t.Helper()
	testutil.RequireProgram(env.t, "curl")
	output := env.mustRunShell(env.Client.Host, "curl %s 'http://%s'", curlFlags, server)
	actual, err := netip.ParseAddr(strings.TrimSpace(output))
	testutil.Must(env.t, err)
	if actual.Unmap() != expected {
		env.t.Errorf("nginx sees the source address %s, expected %s", actual, expected)
	}
}

// expectTXTLookups repeatedly queries server, from the client, for the TXT record of name. The first record of each
// response must equal expected.
func (env *testEnv) expectTXTLookups(server netip.AddrPort, name, expected string) {
	env.t.Helper()
	dial := func(context.Context, string, string) (net.Conn, error) { return env.Client.Dial("udp", server) }
	resolver := net.Resolver{PreferGo: true, Dial: dial}
	for range 50 {
		records, err := resolver.LookupTXT(env.t.Context(), name)
		if err != nil || records[0] != expected {
			env.t.Fatalf("TXT records of %s = %q (error: %v), expected %q", name, records, err, expected)
		}
	}
}

func TestNATWithNginxAndDnsmasq(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{RoutedBackends: 1})
	backend := env.Backends[0]
	testutil.StartNginx(t, backend.Host, nginxPort)
	txtStrings := slices.Repeat([]string{strings.Repeat("x", 200)}, 4)
	testutil.StartBackground(t, backend.Command(testutil.RequireProgram(t, "dnsmasq"), "--no-daemon",
		"--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--txt-record=lbctl.test,"+strings.Join(txtStrings, ",")))
	testutil.WaitForListener(t, backend.Host, dnsPort)
	for _, path := range natPaths {
		httpServer := getVIPAddrPort(path.vipFamily, nginxPort)
		dnsServer := getVIPAddrPort(path.vipFamily, dnsPort)
		env.mustAddService(httpServer, path, env.Backends, "--health", "http")
		env.mustAddService(dnsServer.String()+"/udp", path, env.Backends, "--health", "ping")
		env.expectSourceSeenByNginx(httpServer, env.Balancer.Addr[path.vipFamily])
		env.expectTXTLookups(dnsServer, "lbctl.test.", strings.Join(txtStrings, ""))
	}
	for _, header := range []string{"Connection: keep-alive", "Connection: close"} {
		httpServer := getVIPAddrPort(netlab.IPv4, nginxPort)
		requestCount, failures := testutil.RunWrk(t, env.Client.Host, httpServer, 8, time.Second, "-H", header)
		if requestCount == 0 || failures != "" {
			t.Errorf("wrk with %q completed %d requests, with the failures %q", header, requestCount, failures)
		}
	}

	// The backend's ICMP Port Unreachable errors must be translated back to the client.
	for _, path := range natPaths {
		closed := getVIPAddrPort(path.vipFamily, closedPort)
		env.mustAddService(closed.String()+"/udp", path, env.Backends)
		if _, err := env.mustOpenUDPFlowTo(closed).RoundTrip(newPayload(33)); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("datagram to the closed port %s: error %v, expected ECONNREFUSED", closed, err)
		}
	}
}

func TestNATPreservesClientAddress(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{SecondLANBackends: 1})
	backend := env.Backends[0]
	testutil.StartNginx(t, backend.Host, nginxPort)
	env.mustAddNATServices(env.Backends, "--preserve-client")

	// At first the backend's route to the client bypasses the balancer, so its replies are not translated.
	if conn, err := env.dialVIP(200 * time.Millisecond); err == nil {
		conn.Close()
		t.Fatal("a connection opened although the backend does not reply through the balancer")
	}
	expectMatch(t, env.getDoctorOutput(), `none of 1 handshakes with `,
		fmt.Sprint("ip route replace default via ", env.BalancerEth1[netlab.IPv4]), `ip_forward=1`)

	for _, path := range natPaths {
		family := path.vipFamily
		testutil.Must(t, backend.SetRoute(env.ClientLAN.Subnet[family], env.BalancerEth1[family]))
		env.expectTransfersInBothDirections(netlab.VIP.ServerAddr(family))
		httpServer := getVIPAddrPort(family, nginxPort)
		env.mustAddService(httpServer, path, env.Backends, "--preserve-client")
		env.expectSourceSeenByNginx(httpServer, env.Client.Addr[family])
	}
	expectMatch(t, env.getDoctorOutput(), `every backend with preserve_client replies through this host`)
}

// Each endpoint's own link has a larger MTU than a hop between them, so both depend on translated ICMP errors.
func TestNATSupportsPathMTUDiscovery(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{
		RoutedBackends: 1, SecondLANBackends: 1, SecondLANMTU: jumboMTU, ClientLANMTU: jumboMTU,
	})
	expectPathMTUs := func(backend *netlab.Node, snatAddrs netlab.Addrs, port uint16, clientMTU, backendMTU int) {
		t.Helper()
		for _, path := range natPaths {
			family := path.vipFamily
			env.mustFlushPathMTUCache(env.Client)
			env.mustFlushPathMTUCache(backend)
			testutil.Must(t, backend.Serve(netip.AddrPortFrom(backend.Addr[family], port)))
			server := getVIPAddrPort(family, port)
			env.mustAddService(server, path, []*netlab.Node{backend})
			conn := env.mustConnectFrom(env.Client, server)
			testutil.Must(t, conn.Upload(largeTransferSize))
			testutil.Must(t, conn.Download(largeTransferSize, io.Discard))
			if actual := env.getCachedPathMTU(env.Client, server.Addr()); actual != clientMTU {
				t.Errorf("service %s: the client's path MTU = %d, expected %d", server, actual, clientMTU)
			}
			if actual := env.getCachedPathMTU(backend, snatAddrs[family]); actual != backendMTU {
				t.Errorf("service %s: the backend's path MTU = %d, expected %d", server, actual, backendMTU)
			}
		}
	}
	// The router generates the ICMP errors for the client, and the balancer generates those for the backend.
	expectPathMTUs(env.Backends[1], env.BalancerEth1, 81, ethernetMTU, ethernetMTU)

	// The router generates all ICMP errors, and the balancer translates them.
	const routedLANMTU = 1400
	env.mustRunShell(env.Router, "ip link set %s mtu %d", env.RoutedLAN.Bridge.Name, routedLANMTU)
	env.mustRunShell(env.Router, "ip link set %s mtu %d", env.ClientLAN.Bridge.Name, minIPv6MTU)
	expectPathMTUs(env.Backends[0], env.Balancer.Addr, 82, routedLANMTU, minIPv6MTU)
}

func TestNATDrainByAddressKeepsBackendWithPort(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1})
	env.mustAddWebService(natIPv4, "tcp", env.Backends)
	addr := env.getBackendIPv4(0)
	env.mustRun("backend", "add", webService, netip.AddrPortFrom(addr, 8080))
	output := env.mustRun("backend", "drain", webService, addr, "--wait", "--timeout", netlab.DefaultTimeout)
	expectMatch(t, output, fmt.Sprintf("draining %s;", addr))
	if activeCount := env.getOnlyService().ActiveBackends; activeCount != 1 {
		t.Errorf("%d backends are active, expected 1", activeCount)
	}
}

func TestNATBackendsShareAddressOnDifferentPorts(t *testing.T) {
	t.Parallel()
	env := newNATEnv(t, netlab.Config{Backends: 1})
	host := env.Backends[0]
	for _, family := range netlab.Families {
		service := netlab.VIP.ServerAddr(family)
		first := netip.AddrPortFrom(host.Addr[family], 8080)
		second := netip.AddrPortFrom(host.Addr[family], 8081)
		notListening := netip.AddrPortFrom(host.Addr[family], 8082)
		for _, address := range []netip.AddrPort{first, second} {
			// Each server reports its address and port as its name.
			server := *host
			server.Name = address.String()
			testutil.Must(t, server.Serve(address))
		}
		env.mustRun("service", "add", service, "--mode", "nat")
		addOutput := env.mustRun("backend", "add", service, first, second, notListening)
		expectMatch(t, addOutput, `:8082 failed its health check`, `:8080 and .*:8081 passed`)
		conns := env.expectConnectionsReach(service, first.String(), second.String())

		env.mustRun("backend", "drain", service, first)
		env.mustKillAndRestartDaemon()
		env.expectConnectionsReach(service, second.String())
		env.expectConnectionsAlive(conns)
		env.expectExportRoundTrips()

		// A DSR mode cannot change the destination port.
		setMode := env.newCommand("service", "set", service, "--mode", "ipip", "--force")
		expectFailure(t, setMode, exitFailure, "keep the service's port")
		// An address without a port selects all backends at that address for "set", but not for "remove".
		expectMatch(t, env.mustRun("backend", "set", service, host.Addr[family], "--weight", 2), "changed 3 backends")
		remove := env.newCommand("backend", "remove", service, host.Addr[family])
		expectFailure(t, remove, exitFailure, regexp.QuoteMeta(notListening.String()))
	}
}
