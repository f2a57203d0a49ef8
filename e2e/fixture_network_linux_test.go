package e2e

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// MTUs, in bytes.
const (
	minIPv6MTU  = 1280
	ethernetMTU = 1500
	jumboMTU    = 9000
)

// discardPort is a port of the VIP for which no test adds a service.
const discardPort = 9

var (
	// unassignedAddrs are addresses outside every subnet of the lab network.
	unassignedAddrs = netlab.Addrs{netip.MustParseAddr("198.51.100.200"), netip.MustParseAddr("2001:db8:9::1")}
	// ipForwardingSysctls make a host route packets.
	ipForwardingSysctls = netlab.Sysctls{"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1"}
	// ipFamilyFlag is the flag that selects each address family in the ip command.
	ipFamilyFlag = [...]string{netlab.IPv4: "-4", netlab.IPv6: "-6"}
)

// getVIPAddrPort returns the lab's VIP of the given address family, combined with the given port.
func getVIPAddrPort(family netlab.Family, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netlab.VIP[family], port)
}

// getBackendIPv4 returns the IPv4 address of env.Backends[index].
func (env *testEnv) getBackendIPv4(index int) netip.Addr {
	return env.Backends[index].Addr[netlab.IPv4]
}

func (env *testEnv) getBackendByName(name string) *netlab.Node {
	env.t.Helper()
	index := slices.IndexFunc(env.Backends, func(backend *netlab.Node) bool { return backend.Name == name })
	if index < 0 {
		env.t.Fatalf("the network has no backend named %q", name)
	}
	return env.Backends[index]
}

func (env *testEnv) getLink(iface netlab.Interface) netlink.Link {
	env.t.Helper()
	link, err := iface.Link()
	testutil.Must(env.t, err)
	return link
}

func (env *testEnv) hasXDPProgram(iface netlab.Interface) bool {
	env.t.Helper()
	xdp := env.getLink(iface).Attrs().Xdp
	return xdp != nil && xdp.Attached
}

func (env *testEnv) getXDPProgramID(iface netlab.Interface) uint32 {
	env.t.Helper()
	return env.getLink(iface).Attrs().Xdp.ProgId
}

// listNeighbors returns the balancer's ARP and IPv6 neighbor entries.
func (env *testEnv) listNeighbors() []netlink.Neigh {
	env.t.Helper()
	entries, err := env.Balancer.Netlink.NeighList(0, netlink.FAMILY_ALL)
	testutil.Must(env.t, err)
	return entries
}

// mustRouteVIPs makes the router send the VIP range of nextHop's address family to nextHop.
func (env *testEnv) mustRouteVIPs(nextHop netip.Addr) {
	env.t.Helper()
	vips := netlab.VIPs[netlab.IPv4]
	if nextHop.Is6() {
		vips = netlab.VIPs[netlab.IPv6]
	}
	testutil.Must(env.t, env.Router.SetRoute(vips, nextHop))
}

// mustServeVIPs starts TCP and UDP servers on node, at the VIP of each address family.
func (env *testEnv) mustServeVIPs(node *netlab.Node) {
	env.t.Helper()
	for _, family := range netlab.Families {
		testutil.Must(env.t, node.Serve(netlab.VIP.ServerAddr(family)))
	}
}

// getCachedPathMTU returns the path MTU to destination that node has learned from ICMP errors, or 0.
func (env *testEnv) getCachedPathMTU(node *netlab.Node, destination netip.Addr) int {
	env.t.Helper()
	routes, err := node.Netlink.RouteGet(destination.AsSlice())
	testutil.Must(env.t, err)
	return routes[0].MTU
}

func (env *testEnv) mustFlushPathMTUCache(node *netlab.Node) {
	env.t.Helper()
	env.mustRunShell(node.Host, "ip -4 route flush cache; ip -6 route flush cache")
}

func (env *testEnv) mustAddVIPToLoopback(node *netlab.Node, family netlab.Family) {
	env.t.Helper()
	env.mustRunShell(node.Host, "ip address add %s dev lo", netlab.VIP.HostPrefix(family))
}

func (env *testEnv) mustRemoveVIPFromLoopback(node *netlab.Node, family netlab.Family) {
	env.t.Helper()
	env.mustRunShell(node.Host, "ip address delete %s dev lo", netlab.VIP.HostPrefix(family))
}
