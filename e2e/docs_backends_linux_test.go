package e2e

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustRunDocBlocks runs the named shell code blocks of docs/backends.md on a host. A forwardingPath, such as l2IPv4, is
// a forwarding mode with the address families of the VIP and the backends.

func TestDocumentedBackendServesVIPWithoutAnsweringARP(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 0)
		backend := env.mustAddDocumentedBackend(env.LAN, "vip")
		env.mustAddWebService(path, "tcp", env.Backends)
		env.mustConnectAndClose(path.vipFamily)

		// With an on-link route the router resolves the VIP itself, and the backend must not answer that request.
		env.mustRunShell(env.Router, "ip route replace %s dev %s", netlab.VIPs[path.vipFamily], env.LAN.Bridge.Name)
		flow := env.mustOpenUDPFlow(path.vipFamily)
		for range 5 {
			if env.isAnsweredBy(flow, backend) {
				t.Fatal("the router resolved the VIP to the backend's MAC address")
			}
		}
	})
}

func TestDocumentedReversePathSettingAllowsAsymmetricRoute(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 0)
	backend := env.mustAddDocumentedBackend(env.LAN, "vip")
	// The backend receives the client's packets on eth0, and its route back to the client uses eth1.
	_, err := env.RoutedLAN.AddInterface(netlab.Interface{Host: backend.Host, Name: "eth1"}, netlab.PlainVeth)
	testutil.Must(t, err)
	testutil.Must(t, backend.SetRoute(env.ClientLAN.Subnet[netlab.IPv4], env.RoutedLAN.Gateway[netlab.IPv4]))
	env.mustAddWebService(l2IPv4, "udp", env.Backends)
	if env.isAnsweredBy(env.mustOpenUDPFlow(netlab.IPv4), backend) {
		t.Error("the backend replied, expected its strict reverse-path filter to drop the datagram")
	}
	env.mustRunDocBlocks(backend.Host, "rp-filter")
	env.mustQueryBackend(env.mustOpenUDPFlow(netlab.IPv4))
}

func TestDocumentedMSSServesClientThatFiltersICMP(t *testing.T) {
	t.Parallel()
	icmpProtocols := [...]int{netlab.IPv4: unix.IPPROTO_ICMP, netlab.IPv6: unix.IPPROTO_ICMPV6}
	forEachPath(t, encapPaths, func(t *testing.T, path forwardingPath) {
		family := path.vipFamily
		env := newTestEnv(t, netlab.Config{})
		backend := env.mustAddDocumentedBackend(env.RoutedLAN, "vip", "decap")
		env.mustAddWebService(path, "tcp", env.Backends)
		env.mustRunShell(env.Router, "ip %s rule add from %s ipproto %d blackhole",
			ipFamilyFlag[family], netlab.VIP[family], icmpProtocols[family])

		// As a negative control, an upload that starts before the MSS is lowered must stall.
		stalledConn := env.mustConnect(family)
		stalledErr := make(chan error, 1)
		go func() { stalledErr <- stalledConn.Upload(largeTransferSize) }()
		testutil.WaitUntil(t, "a too_big drop", func() bool { return env.getDropCount("too_big") > 0 })

		env.mustRunDocBlocks(backend.Host, "mss")
		testutil.Must(t, env.mustConnect(family).Upload(largeTransferSize))
		testutil.Must(t, stalledConn.Close())
		if <-stalledErr == nil {
			t.Error("the upload with the original MSS completed, expected it to stall")
		}
		if pathMTU := env.getCachedPathMTU(env.Client, netlab.VIP[family]); pathMTU != 0 {
			t.Errorf("the client learned the path MTU %d, expected the router to filter the ICMP errors", pathMTU)
		}
	})
}

func TestDocumentedBackendOnBalancerHost(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{l2IPv4, ipipIPv4, gue6in4}, func(t *testing.T, path forwardingPath) {
		family := path.vipFamily
		env := newEnvForPath(t, path, 1)
		env.mustServeVIPs(env.Balancer)
		env.mustAddWebService(path, "tcp", env.Backends)
		conns := env.mustOpenConnections(family, 50)

		env.mustRunDocBlocks(env.Balancer.Host, "vip", "local")
		testutil.WaitUntil(t, "a connection to reach the balancer's host", func() bool {
			return env.mustConnectAndClose(family) == env.Balancer.Name
		})
		env.expectEvenDistribution(family, []*netlab.Node{env.Backends[0], env.Balancer})
		conns = append(conns, env.mustOpenConnections(family, 50)...)

		env.mustRun("backend", "drain", webService, env.Balancer.Addr[path.backendFamily])
		env.expectEvenDistribution(family, env.Backends)
		for _, conn := range conns {
			testutil.Must(t, conn.Upload(20_000))
		}
	})
}
