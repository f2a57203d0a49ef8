package netstate

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	balancerAddrs = netlab.Addrs{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8:1::1")}
	peerAddrs     = netlab.Addrs{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8:1::2")}
	remoteAddrs   = netlab.Addrs{netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("2001:db8:2::1")}
	subnetBits    = [...]int{netlab.IPv4: 24, netlab.IPv6: 64}
)

// A resolverFixture is a resolver in the balancer's network namespace, which a veth pair connects to a peer.
// The peer acts as an on-link backend or as a router.
type resolverFixture struct {
	*Resolver
	t              *testing.T
	balancer, peer netlab.Interface
}

func newResolverFixture(t *testing.T) resolverFixture {
	t.Parallel()
	f := resolverFixture{
		t:        t,
		balancer: netlab.Interface{Host: testutil.NewHost(t), Name: "eth0"},
		peer:     netlab.Interface{Host: testutil.NewHost(t), Name: "eth1"},
	}
	testutil.Must(t, netlab.AddVethPair(f.balancer, f.peer, 0))
	for _, family := range netlab.Families {
		testutil.Must(t, f.balancer.AddAddress(netip.PrefixFrom(balancerAddrs[family], subnetBits[family])))
		testutil.Must(t, f.peer.AddAddress(netip.PrefixFrom(peerAddrs[family], subnetBits[family])))
	}
	attachedIndexes := []int{f.mustGetAttrs(f.balancer).Index}
	testutil.Must(t, f.balancer.Host.RunInNamespace(func() (err error) {
		f.Resolver, err = StartResolver(t.Context(), attachedIndexes)
		return err
	}))
	return f
}

func (f resolverFixture) mustGetAttrs(iface netlab.Interface) *netlink.LinkAttrs {
	f.t.Helper()
	link, err := iface.Link()
	testutil.Must(f.t, err)
	return link.Attrs()
}

// buildNextHop returns the expected next hop through the peer.
func (f resolverFixture) buildNextHop(family netlab.Family, onLink bool) plan.NextHop {
	attrs := f.mustGetAttrs(f.balancer)
	return plan.NextHop{
		Interface: attrs.Index,
		MAC:       [6]byte(f.mustGetAttrs(f.peer).HardwareAddr),
		SourceMAC: [6]byte(attrs.HardwareAddr),
		Source:    balancerAddrs[family],
		MTU:       attrs.MTU,
		OnLink:    onLink,
	}
}

func (f resolverFixture) waitForPath(backend netip.Addr, expected Path) {
	f.t.Helper()
	testutil.WaitUntil(f.t, fmt.Sprintf("the path to %s to be %+v", backend, expected), func() bool {
		return f.GetPath(backend) == expected
	})
}

func (f resolverFixture) expectPathError(backend netip.Addr, expected string) {
	f.t.Helper()
	path := f.GetPath(backend)
	if path.Err == nil || !strings.Contains(path.Err.Error(), expected) || path.NextHop != (plan.NextHop{}) {
		f.t.Errorf("path to %s = %+v, expected no next hop and an error containing %q", backend, path, expected)
	}
}

func TestResolverFindsOnLinkAndLocalBackends(t *testing.T) {
	f := newResolverFixture(t)
	for _, family := range netlab.Families {
		f.Watch([]netip.Addr{peerAddrs[family], balancerAddrs[family]})
		f.waitForPath(peerAddrs[family], Path{NextHop: f.buildNextHop(family, true), IsOnLinkOrLocal: true})
		f.waitForPath(balancerAddrs[family], Path{NextHop: plan.NextHop{Local: true}, IsOnLinkOrLocal: true})
	}
}

func TestResolverReportsNewRoute(t *testing.T) {
	f := newResolverFixture(t)
	for _, family := range netlab.Families {
		backend := remoteAddrs[family]
		f.Watch([]netip.Addr{backend})
		f.expectPathError(backend, "no route to "+backend.String())
		f.TakeChangedAddresses()

		testutil.Must(t, f.balancer.Host.SetRoute(remoteAddrs.HostPrefix(family), peerAddrs[family]))
		f.waitForPath(backend, Path{NextHop: f.buildNextHop(family, false), IsViaGateway: true})
		if changed := f.TakeChangedAddresses(); !slices.Contains(changed, backend) {
			t.Errorf("changed addresses = %v, expected %s among them", changed, backend)
		}
	}
}

func TestResolverExplainsUnusablePaths(t *testing.T) {
	f := newResolverFixture(t)
	absentAddr := netip.MustParseAddr("192.0.2.99")
	broadcastAddr := netip.MustParseAddr("192.0.2.255")
	f.Watch([]netip.Addr{absentAddr, broadcastAddr})
	f.WaitForNextHops([]netip.Addr{absentAddr, broadcastAddr})
	f.expectPathError(absentAddr, "does not answer ARP or neighbour discovery on eth0")
	f.expectPathError(broadcastAddr, "broadcast")

	f.SetInterfaces(nil)
	testutil.WaitUntil(t, "the error about a route through an interface without XDP", func() bool {
		return errors.Is(f.GetPath(absentAddr).Err, UnattachedInterfaceError{absentAddr, "eth0"})
	})
}

func TestResolverPreservesPermanentNeighbourEntry(t *testing.T) {
	f := newResolverFixture(t)
	backend := peerAddrs[netlab.IPv4]
	expected := f.buildNextHop(netlab.IPv4, true)
	expected.MAC = [6]byte{2, 0, 0, 0, 0, 7}
	testutil.Must(t, f.balancer.Host.Netlink.NeighSet(&netlink.Neigh{
		LinkIndex:    expected.Interface,
		IP:           backend.AsSlice(),
		HardwareAddr: net.HardwareAddr(expected.MAC[:]),
		State:        netlink.NUD_PERMANENT,
	}))
	f.Watch([]netip.Addr{backend})
	f.waitForPath(backend, Path{NextHop: expected, IsOnLinkOrLocal: true})
	entry := f.client.getNeighbourEntry(neighbourKey{linkIndex: expected.Interface, addr: backend})
	if entry.State != netlink.NUD_PERMANENT {
		t.Errorf("neighbour state = %#x, expected NUD_PERMANENT", entry.State)
	}
}

func TestTemporaryWatchesAreReferenceCounted(t *testing.T) {
	f := newResolverFixture(t)
	backend := peerAddrs[netlab.IPv4]
	releaseFirst := f.WatchTemporarily([]netip.Addr{backend})
	releaseSecond := f.WatchTemporarily([]netip.Addr{backend})
	releaseFirst()
	f.Unwatch(backend)
	f.waitForPath(backend, Path{NextHop: f.buildNextHop(netlab.IPv4, true), IsOnLinkOrLocal: true})

	releaseSecond()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.routes)+len(f.neighbours)+len(f.temporaryWatchCounts) != 0 {
		t.Errorf("routes = %v and neighbours = %v after the last release, expected none", f.routes, f.neighbours)
	}
}

func TestResolverAvoidsVIPAsSourceAddress(t *testing.T) {
	f := newResolverFixture(t)
	backend := peerAddrs[netlab.IPv6]
	// The kernel prefers this source address, because it shares the longest prefix with the backend.
	vip := backend.Next()
	if f.WatchVIP(vip) || !f.IsOnlyAddress(balancerAddrs[netlab.IPv6]) {
		t.Fatalf("%s is local before it was added, or eth0 has a second address", vip)
	}
	testutil.Must(t, f.balancer.AddAddress(netip.PrefixFrom(vip, vip.BitLen())))
	testutil.WaitUntil(t, "the VIP to be local", func() bool { return f.WatchVIP(vip) })

	f.Watch([]netip.Addr{backend})
	f.waitForPath(backend, Path{NextHop: f.buildNextHop(netlab.IPv6, true), IsOnLinkOrLocal: true})
	if actual := f.FindHostAddress(vip); actual != balancerAddrs[netlab.IPv6] {
		t.Errorf("host address = %s, expected %s", actual, balancerAddrs[netlab.IPv6])
	}
}

// An attached interface is one on which the XDP program runs. A stacked device, such as a VLAN, has it as its parent.
func TestLinkSnapshotMapsStackedDevicesToAttachedInterface(t *testing.T) {
	const attachedIndex, sameNamespace = 2, -1
	newAttrs := func(index, parentIndex, namespaceID int) netlink.LinkAttrs {
		mac := net.HardwareAddr{2, 0, 0, 0, 0, byte(index)}
		return netlink.LinkAttrs{Index: index, ParentIndex: parentIndex, NetNsID: namespaceID, HardwareAddr: mac}
	}
	const dot1Q = netlink.VLAN_PROTOCOL_8021Q
	snapshot := newLinkSnapshot([]netlink.Link{
		&netlink.Vlan{LinkAttrs: newAttrs(3, attachedIndex, sameNamespace), VlanId: 7, VlanProtocol: dot1Q},
		&netlink.Device{LinkAttrs: newAttrs(attachedIndex, 0, sameNamespace)},
		&netlink.Macvlan{LinkAttrs: newAttrs(4, attachedIndex, sameNamespace)},
		&netlink.Veth{LinkAttrs: newAttrs(5, attachedIndex, sameNamespace)},
		&netlink.Vlan{LinkAttrs: newAttrs(6, attachedIndex, 0), VlanId: 8, VlanProtocol: dot1Q},
	}, nil, []int{attachedIndex})

	for index, expected := range map[int]int{attachedIndex: attachedIndex, 3: attachedIndex, 4: 0, 5: 0, 6: 0} {
		if actual := snapshot.byIndex[index].egressIndex; actual != expected {
			t.Errorf("egress index of link %d = %d, expected %d", index, actual, expected)
		}
	}
	if actual := snapshot.byIndex[3].vlanID; actual != 7 {
		t.Errorf("VLAN ID = %d, expected 7", actual)
	}
	expectedMACs := [][6]byte{{2, 0, 0, 0, 0, attachedIndex}, {2, 0, 0, 0, 0, 3}, {2, 0, 0, 0, 0, 4}}
	if !slices.Equal(snapshot.macs, expectedMACs) {
		t.Errorf("MAC addresses = %x, expected %x", snapshot.macs, expectedMACs)
	}
}
