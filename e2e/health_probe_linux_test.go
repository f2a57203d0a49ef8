package e2e

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

const (
	dnsPort   = 53
	httpsPort = 443
	grpcPort  = 50051
	// No server listens on closedPort or on the port after it.
	closedPort = 81
)

// mustServeProbeProtocols starts HTTPS, gRPC and DNS servers on node, at both VIPs. It returns the path of a file
// with the HTTPS certificate, which is the same for every node.
func (env *testEnv) mustServeProbeProtocols(node *netlab.Node) (caFile string) {
	env.t.Helper()
	for _, vip := range netlab.VIP {
		caFile = mustServeHTTPS(env.t, node, netip.AddrPortFrom(vip, httpsPort))

		grpcListener, err := node.Listen(netip.AddrPortFrom(vip, grpcPort))
		testutil.Must(env.t, err)
		grpcServer := grpc.NewServer()
		grpc_health_v1.RegisterHealthServer(grpcServer, grpchealth.NewServer())
		go grpcServer.Serve(grpcListener) //nolint:errcheck // Serve returns only when the server is stopped.
		env.t.Cleanup(grpcServer.Stop)

		dnsSocket, err := node.ListenUDP(netip.AddrPortFrom(vip, dnsPort))
		testutil.Must(env.t, err)
		env.t.Cleanup(func() { dnsSocket.Close() })
		go serveEmptyDNSResponses(dnsSocket)
	}
	return caFile
}

// mustServeHTTPS starts a server whose response body spans many packets and ends with "the end".
func mustServeHTTPS(t testing.TB, node *netlab.Node, address netip.AddrPort) (caFile string) {
	t.Helper()
	listener, err := node.Listen(address)
	testutil.Must(t, err)
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Repeat(".", 50_000), "the end")
	})
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.StartTLS()
	t.Cleanup(server.Close)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return mustWriteTempFile(t, "ca.pem", string(certificate))
}

// serveEmptyDNSResponses answers each query with a response that has no records, until socket is closed.
func serveEmptyDNSResponses(socket net.PacketConn) {
	const flagsOffset, responseFlag = 2, 0x80
	message := make([]byte, 512)
	for {
		size, client, err := socket.ReadFrom(message)
		if err != nil {
			return
		}
		message[flagsOffset] |= responseFlag
		_, _ = socket.WriteTo(message[:size], client) // A lost response fails the health check.
	}
}

// expectEveryCheckTypeWorks applies one service for each type of health check, and checks its first result. The HTTPS,
// gRPC and DNS servers listen only at the VIP, so those probes pass only if they are addressed to the VIP, like a
// client's packets.
func (env *testEnv) expectEveryCheckTypeWorks(path forwardingPath, backend *netlab.Node, caFile string) {
	env.t.Helper()
	checks := []struct {
		port                 uint16
		protocol, healthYAML string
		expectedProblem      string
	}{
		{netlab.Port, "tcp", "type: http, body: " + backend.Name, ""},
		{netlab.Port, "udp", "type: udp, send: hello, expect: " + backend.Name, ""},
		{httpsPort, "tcp", "type: https, host: example.com, body: the end, ca_file: " + caFile, ""},
		{httpsPort, "udp", "type: ping", ""},
		{grpcPort, "tcp", "type: grpc", ""},
		{dnsPort, "udp", "type: dns", ""},
		{closedPort, "tcp", "type: tcp", connectionRefused},
		{closedPort + 1, "tcp", "type: tcp, port: 80", ""},
		// The interval is long because the kernel rate-limits ICMP errors.
		{closedPort, "udp", "type: udp, send: hello, interval: 1h", connectionRefused},
	}
	yaml := []byte("services:\n")
	expectedProblems := map[string]string{}
	for _, check := range checks {
		address := fmt.Sprintf("%s/%s", getVIPAddrPort(path.vipFamily, check.port), check.protocol)
		yaml = fmt.Appendf(yaml, "- {address: %q, mode: %s, slots: 251, health: {%s, timeout: 15s}, backends: [%q]}\n",
			address, path.mode, check.healthYAML, backend.Addr[path.backendFamily])
		expectedProblems[address] = check.expectedProblem
	}
	env.mustApplyYAML("%s", yaml)

	statuses := env.listBackends()
	if len(statuses) != len(checks) {
		env.t.Errorf("%d backends exist, expected %d", len(statuses), len(checks))
	}
	for _, status := range statuses {
		expected := expectedProblems[status.Service.String()]
		if status.Healthy != (expected == "") || !strings.Contains(status.Problem, expected) {
			env.t.Errorf("problem of service %s = %q, expected %q", status.Service, status.Problem, expected)
		}
	}
	env.mustApplyYAML("services: []")
}

func TestEveryCheckTypeOnEveryDSRPath(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ hasLocalVIP, isGenericXDP bool }{
		"default": {}, "local VIP": {hasLocalVIP: true}, "generic XDP": {isGenericXDP: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnv(t, netlab.Config{Backends: 1, RoutedBackends: 1, GenericXDP: test.isGenericXDP})
			onLink := env.Backends[0]
			behindRouter := env.Backends[1]
			if test.hasLocalVIP {
				env.mustRunDocBlocks(env.Balancer.Host, "vip")
			}
			env.mustEnableDecap(behindRouter)
			env.mustServeProbeProtocols(onLink)
			caFile := env.mustServeProbeProtocols(behindRouter)
			env.reuseForEachPath(dsrPaths, func(env *testEnv, path forwardingPath) {
				backend := onLink
				if path.isTunnel() {
					backend = behindRouter
				}
				env.expectEveryCheckTypeWorks(path, backend, caFile)
			})
		})
	}
}

func TestFailedCheckNamesMissingBackendConfiguration(t *testing.T) {
	t.Parallel()
	paths := []forwardingPath{l2IPv4, l2IPv6, ipipIPv4, gueIPv6, ipip6in4}
	forEachPath(t, paths, func(t *testing.T, path forwardingPath) {
		env := newTestEnv(t, netlab.Config{Backends: 4})
		configured := env.Backends[0]
		noVIP := env.Backends[1]
		noDecap := env.Backends[3]
		// This backend also lacks the VIP, and routes the probes back to the balancer, which must not balance them.
		noVIPRouting := env.Backends[2]
		env.mustEnableDecap(configured, noVIP, noVIPRouting)
		testutil.Must(t, noVIPRouting.SetSysctls(ipForwardingSysctls))
		env.mustRemoveVIPFromLoopback(noVIP, path.vipFamily)
		env.mustRemoveVIPFromLoopback(noVIPRouting, path.vipFamily)
		env.mustAddWebService(path, "tcp", nil, "--health", "{type: tcp, interval: 100ms, timeout: 2s}")
		addArgs := []any{"backend", "add", webService}
		for _, backend := range env.Backends {
			addArgs = append(addArgs, backend.Addr[path.backendFamily])
		}
		expectMatch(t, env.mustRun(addArgs...),
			fmt.Sprint(noVIP.Addr[path.backendFamily], " failed its health check"),
			fmt.Sprint(noVIPRouting.Addr[path.backendFamily], " failed its health check"))
		env.waitForHealthy(configured)

		healthyBackends := []*netlab.Node{configured}
		notAtVIP := regexp.QuoteMeta(fmt.Sprint("not at the VIP ", netlab.VIP[path.vipFamily]))
		vipRemedy := regexp.QuoteMeta(fmt.Sprintf("ip address add %s dev lo", netlab.VIP.HostPrefix(path.vipFamily)))
		decapRemedy := regexp.QuoteMeta(
			fmt.Sprint("lbctl decap --interface DEVICE --from ", env.Balancer.Addr[path.backendFamily]))
		switch {
		case !path.isTunnel():
			env.waitForUnhealthy(notAtVIP+".*"+vipRemedy, noVIP, noVIPRouting)
			healthyBackends = append(healthyBackends, noDecap)
		case path.vipFamily == path.backendFamily:
			env.waitForUnhealthy(notAtVIP+".*"+vipRemedy, noVIP, noVIPRouting)
			env.waitForUnhealthy("does not decapsulate "+path.mode+".*"+decapRemedy, noDecap)
		default:
			// Across address families the daemon cannot distinguish a missing VIP from missing decapsulation, so it
			// gives both remedies.
			env.waitForUnhealthy(vipRemedy+".*"+decapRemedy, noVIP, noVIPRouting, noDecap)
		}
		if packets := env.getOnlyService().Packets; packets != 0 {
			t.Errorf("the service forwarded %d probe packets, expected 0", packets)
		}
		env.waitForHealthy(healthyBackends...)
		env.expectEvenDistribution(path.vipFamily, healthyBackends)

		env.mustEnableDecap(noDecap)
		env.mustAddVIPToLoopback(noVIP, path.vipFamily)
		env.mustAddVIPToLoopback(noVIPRouting, path.vipFamily)
		env.waitForHealthy(env.Backends...)
		env.expectEvenDistribution(path.vipFamily, env.Backends)
	})
}

func TestHealthChecksAmongHostsThatAreBalancerAndBackend(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newStoppedEnv(t, netlab.Config{})
		balancers := []*testEnv{env, env.mustAddBalancer("balancer2"), env.mustAddBalancer("balancer3")}
		var hosts []*netlab.Node
		for _, balancer := range balancers {
			balancer.mustStartDaemon()
			env.mustRunDocBlocks(balancer.Balancer.Host, "vip")
			env.mustServeVIPs(balancer.Balancer)
			hosts = append(hosts, balancer.Balancer)
		}
		for _, balancer := range balancers {
			balancer.mustAddWebService(path, "tcp", hosts, "--health", formatFastCheck("http"))
		}
		for _, balancer := range balancers {
			balancer.waitForHealthy(hosts...)
		}
		for _, host := range hosts {
			env.mustRouteVIPs(host.Addr[path.vipFamily])
			env.expectEvenDistribution(path.vipFamily, hosts)
		}

		// The probed host must not forward a probe to another backend, or its missing VIP would not be detected.
		env.mustRemoveVIPFromLoopback(hosts[2], path.vipFamily)
		for _, balancer := range balancers {
			balancer.mustRun("service", "set", webService, "--health", "{type: tcp, interval: 100ms}")
		}
		for _, balancer := range balancers {
			balancer.waitForUnhealthy("ip address add", hosts[2])
			balancer.waitForHealthy(hosts[:2]...)
		}
	})
}
