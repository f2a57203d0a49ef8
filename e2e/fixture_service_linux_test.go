package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. Each flow
// hashes to a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a slot is
// adopting (it records its flows in flow entries), then holding (it uses those entries but adds none), and then
// settled.

// webService is the name of the service that mustAddWebService adds.
const webService = "web"

// A forwardingPath is a forwarding mode, together with the address families of the VIP and of the backends. The modes
// are l2 (MAC rewriting), ipip (IP in IP), gue (Generic UDP Encapsulation) and nat.
type forwardingPath struct {
	mode                     string
	vipFamily, backendFamily netlab.Family
}

var (
	l2IPv4   = forwardingPath{"l2", netlab.IPv4, netlab.IPv4}
	l2IPv6   = forwardingPath{"l2", netlab.IPv6, netlab.IPv6}
	ipipIPv4 = forwardingPath{"ipip", netlab.IPv4, netlab.IPv4}
	ipipIPv6 = forwardingPath{"ipip", netlab.IPv6, netlab.IPv6}
	ipip4in6 = forwardingPath{"ipip", netlab.IPv4, netlab.IPv6}
	ipip6in4 = forwardingPath{"ipip", netlab.IPv6, netlab.IPv4}
	gueIPv4  = forwardingPath{"gue", netlab.IPv4, netlab.IPv4}
	gueIPv6  = forwardingPath{"gue", netlab.IPv6, netlab.IPv6}
	gue4in6  = forwardingPath{"gue", netlab.IPv4, netlab.IPv6}
	gue6in4  = forwardingPath{"gue", netlab.IPv6, netlab.IPv4}
	natIPv4  = forwardingPath{"nat", netlab.IPv4, netlab.IPv4}
	natIPv6  = forwardingPath{"nat", netlab.IPv6, netlab.IPv6}

	l2Paths    = []forwardingPath{l2IPv4, l2IPv6}
	ipipPaths  = []forwardingPath{ipipIPv4, ipipIPv6, ipip4in6, ipip6in4}
	encapPaths = slices.Concat(ipipPaths, []forwardingPath{gueIPv4, gueIPv6, gue4in6, gue6in4})
	natPaths   = []forwardingPath{natIPv4, natIPv6}
	// dsrPaths are all paths with direct server return (DSR), and sameFamilyDSRPaths are those among them whose
	// VIP and backends have the same address family.
	dsrPaths           = slices.Concat(l2Paths, encapPaths)
	sameFamilyDSRPaths = []forwardingPath{l2IPv4, l2IPv6, ipipIPv4, ipipIPv6, gueIPv4, gueIPv6}
)

func (p forwardingPath) String() string {
	return fmt.Sprintf("%s,%s-to-%s", p.mode, p.vipFamily, p.backendFamily)
}

func (p forwardingPath) isTunnel() bool { return p.mode == "ipip" || p.mode == "gue" }

// getEncapOverhead returns the number of bytes that encapsulation adds to each packet.
func (p forwardingPath) getEncapOverhead() int {
	switch p.mode {
	case "ipip":
		return ipHeaderSize[p.backendFamily]
	case "gue":
		return ipHeaderSize[p.backendFamily] + udpHeaderSize + gueHeaderSize
	}
	return 0
}

// placeBackends returns config with backendCount backends: behind the router for a tunnel, and otherwise on the
// balancer's LAN.
func (p forwardingPath) placeBackends(config netlab.Config, backendCount int) netlab.Config {
	if p.isTunnel() {
		config.RoutedBackends = backendCount
	} else {
		config.Backends = backendCount
	}
	return config
}

// newEnvForPath returns an environment with a running daemon, and backends that can receive traffic over the given
// forwardingPath.
func newEnvForPath(t testing.TB, path forwardingPath, backendCount int) *testEnv {
	t.Helper()
	return newEnvForPathWithConfig(t, path, backendCount, netlab.Config{})
}

func newEnvForPathWithConfig(t testing.TB, path forwardingPath, backendCount int, config netlab.Config) *testEnv {
	t.Helper()
	env := newTestEnv(t, path.placeBackends(config, backendCount))
	if path.isTunnel() {
		env.mustEnableDecap(env.Backends...)
	}
	return env
}

// newNATEnv returns an environment with a running daemon, and backends that do not have the VIP configured.
func newNATEnv(t testing.TB, config netlab.Config, daemonFlags ...string) *testEnv {
	t.Helper()
	env := newTestEnv(t, config, daemonFlags...)
	for _, backend := range env.Backends {
		env.mustRunShell(backend.Host, "ip address flush dev lo scope global")
	}
	return env
}

// forEachPath runs test as a parallel subtest for each path.
func forEachPath(t *testing.T, paths []forwardingPath, test func(*testing.T, forwardingPath)) {
	for _, path := range paths {
		t.Run(path.String(), func(t *testing.T) {
			t.Parallel()
			test(t, path)
		})
	}
}

// reuseForEachPath runs test as a sequential subtest for each path. All subtests use env, which saves starting a
// daemon for each. Every subtest starts with no services, and with an empty path MTU cache on the client.
func (env *testEnv) reuseForEachPath(paths []forwardingPath, test func(*testEnv, forwardingPath)) {
	for _, path := range paths {
		env.t.(*testing.T).Run(path.String(), func(t *testing.T) {
			subtestEnv := env.withTest(t)
			for _, service := range subtestEnv.getStatus().Services {
				subtestEnv.mustRun("service", "remove", service.Address)
			}
			subtestEnv.mustFlushPathMTUCache(env.Client)
			test(subtestEnv, path)
		})
	}
}

// mustEnableDecap makes backends decapsulate the tunnel packets of env's balancer.
func (env *testEnv) mustEnableDecap(backends ...*netlab.Node) {
	env.t.Helper()
	env.mustEnableDecapFrom(backends, env.Balancer.Addr[netlab.IPv4], env.Balancer.Addr[netlab.IPv6])
}

// mustEnableDecapFrom makes backends decapsulate tunnel packets from sources, which are addresses or prefixes.
func (env *testEnv) mustEnableDecapFrom(backends []*netlab.Node, sources ...any) {
	env.t.Helper()
	args := append([]string{"decap", "--interface", "eth0", "--from"}, formatArgs(sources)...)
	for _, backend := range backends {
		_, err := env.getCLI(backend.Host).Run(args...)
		testutil.Must(env.t, err)
	}
}

// getServiceAddress returns the address of the service at the lab's VIP and port. protocol is "tcp" or "udp".
func getServiceAddress(family netlab.Family, protocol string) string {
	return fmt.Sprintf("%s/%s", netlab.VIP.ServerAddr(family), protocol)
}

// mustAddService adds a service and its backends. The service has no health check unless flags set one.
func (env *testEnv) mustAddService(address any, path forwardingPath, backends []*netlab.Node, flags ...any) {
	env.t.Helper()
	env.mustRun(append([]any{"service", "add", address, "--mode", path.mode, "--health", "none"}, flags...)...)
	if len(backends) == 0 {
		return
	}
	args := []any{"backend", "add", address}
	for _, backend := range backends {
		args = append(args, backend.Addr[path.backendFamily])
	}
	env.mustRun(args...)
}

// mustAddWebService adds webService at the lab's VIP and port. protocol is "tcp" or "udp".
func (env *testEnv) mustAddWebService(path forwardingPath, protocol string, backends []*netlab.Node, flags ...any) {
	env.t.Helper()
	flags = append([]any{"--name", webService}, flags...)
	env.mustAddService(getServiceAddress(path.vipFamily, protocol), path, backends, flags...)
}

// mustAddTCPAndUDPServices adds webService for TCP, and an unnamed UDP service at the same address.
func (env *testEnv) mustAddTCPAndUDPServices(path forwardingPath, backends []*netlab.Node) {
	env.t.Helper()
	env.mustAddWebService(path, "tcp", backends)
	env.mustAddService(getServiceAddress(path.vipFamily, "udp"), path, backends)
}

// newWebEnv returns an environment in which webService forwards IPv4 TCP to all backends in mode l2.
func newWebEnv(t testing.TB, backendCount int, daemonFlags ...string) *testEnv {
	t.Helper()
	env := newTestEnv(t, netlab.Config{Backends: backendCount}, daemonFlags...)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends)
	return env
}

// mustCreateAdoptingSlots adds IPv4 TCP and UDP services on the first two backends, and then adds the third backend to
// webService, so that a third of its slots are adopting. It returns connections that were opened before the backend was
// added, which depend on the slots' previous owners, and connections that were opened afterwards, which depend on flow
// entries.
func (env *testEnv) mustCreateAdoptingSlots() []*netlab.Conn {
	env.t.Helper()
	env.mustAddTCPAndUDPServices(l2IPv4, env.Backends[:2])
	conns := env.mustOpenConnections(netlab.IPv4, 200)
	env.mustRun("backend", "add", webService, env.getBackendIPv4(2))
	return append(conns, env.mustOpenConnections(netlab.IPv4, 200)...)
}
