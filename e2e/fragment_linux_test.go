package e2e

import (
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The slow path is the code in the daemon that holds out-of-order fragments and fragments oversized packets. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

// lastFragmentID is the IP identification of the most recent fragmented datagram.
var lastFragmentID atomic.Uint32

// buildFragments returns the IP fragments, in order, of a datagram from flow's socket to the VIP. Each fragment
// but the last has fragmentSize bytes after its IP headers.
func buildFragments(
	t testing.TB, family netlab.Family, flow netlab.UDPFlow, payload []byte, fragmentSize int,
) [][]byte {
	t.Helper()
	const offsetUnit = 8
	id := uint16(lastFragmentID.Add(1))
	source := flow.LocalAddr().(*net.UDPAddr).AddrPort()
	destination := netlab.VIP.ServerAddr(family)
	datagram := buildUDPPacket(t, source, destination, payload)[ipHeaderSize[family]:]

	var fragments [][]byte
	for offset := 0; offset < len(datagram); offset += fragmentSize {
		end := min(offset+fragmentSize, len(datagram))
		data := gopacket.Payload(datagram[offset:end])
		hasMore := end < len(datagram)
		if family == netlab.IPv6 {
			ip := newIPHeader(source.Addr(), destination.Addr(), layers.IPProtocolIPv6Fragment)
			fragmentHeader := &layers.IPv6Fragment{
				NextHeader:     layers.IPProtocolUDP,
				FragmentOffset: uint16(offset / offsetUnit),
				MoreFragments:  hasMore,
				Identification: uint32(id),
			}
			fragments = append(fragments, mustSerialize(t, ip, fragmentHeader, data))
			continue
		}
		ip := newIPHeader(source.Addr(), destination.Addr(), layers.IPProtocolUDP).(*layers.IPv4)
		ip.Id = id
		ip.FragOffset = uint16(offset / offsetUnit)
		if hasMore {
			ip.Flags = layers.IPv4MoreFragments
		}
		fragments = append(fragments, mustSerialize(t, ip, data))
	}
	return fragments
}

// expectFragmentsForwarded sends fragmented datagrams in order, reversed and shuffled. It expects each datagram to
// reach its flow's backend intact, and the slow path to hold fragments only when they arrive out of order.
func (env *testEnv) expectFragmentsForwarded(family netlab.Family) {
	env.t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	shuffle := func(fragments [][]byte) {
		random.Shuffle(len(fragments), func(i, j int) { fragments[i], fragments[j] = fragments[j], fragments[i] })
	}
	for _, order := range []struct {
		name       string
		reorder    func([][]byte)
		expectHeld bool
	}{
		{"in order", func([][]byte) {}, false},
		{"reversed", slices.Reverse[[][]byte], true},
		{"shuffled", shuffle, true},
	} {
		heldBefore := env.getStatus().Handled["fragment_held"]
		env.expectReassembly(family, order.reorder)
		heldCount := env.getStatus().Handled["fragment_held"] - heldBefore
		if (heldCount > 0) != order.expectHeld {
			env.t.Errorf("fragments %s: the slow path held %d; expected any: %t",
				order.name, heldCount, order.expectHeld)
		}
	}
}

// expectReassembly sends datagrams of several sizes, each on a new flow and with its fragments permuted by reorder.
func (env *testEnv) expectReassembly(family netlab.Family, reorder func(fragments [][]byte)) {
	env.t.Helper()
	network := [...]string{netlab.IPv4: "ip4:255", netlab.IPv6: "ip6:255"}[family]
	rawSocket := env.mustOpenRawSocket(network, netlab.VIP[family])
	// small and large are fragment payload sizes in bytes. Over a tunnel, the balancer must refragment MTU-sized IPv4
	// fragments. It cannot refragment IPv6 packets, so the IPv6 size leaves space for the encapsulation.
	const small = 800
	large := [...]int{netlab.IPv4: ethernetMTU - ipHeaderSize[netlab.IPv4], netlab.IPv6: 1400}[family]
	for _, size := range []struct{ payload, fragment int }{
		{4000, small}, {4000, small}, {4000, small}, {4000, large}, {4000, large}, {60_000, large},
	} {
		flow := env.mustOpenUDPFlow(family)
		backend := env.mustQueryBackend(flow)
		payload := newPayload(size.payload)
		fragments := buildFragments(env.t, family, flow, payload, size.fragment)
		reorder(fragments)
		env.runOnOneCPU(func() {
			for _, fragment := range fragments {
				_, err := rawSocket.Write(fragment)
				testutil.Must(env.t, err)
			}
		})
		env.expectEcho(flow, payload, backend)
	}
}

func TestFragmentsReachTheFlowBackendInAnyOrder(t *testing.T) {
	t.Parallel()
	forEachPath(t, dsrPaths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 3)
		env.mustAddWebService(path, "udp", env.Backends)
		env.expectFragmentsForwarded(path.vipFamily)
	})
}

func TestSlowPathUsesTheBackendInterface(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{l2IPv4, l2IPv6, ipipIPv4, gueIPv6}, func(t *testing.T, path forwardingPath) {
		env := newTestEnv(t, netlab.Config{Backends: 1, SecondLANBackends: 1})
		env.mustEnableDecapFrom(env.Backends, env.Balancer.Addr[path.backendFamily],
			env.BalancerEth1[path.backendFamily])
		env.mustAddWebService(path, "udp", env.Backends[:1])
		for _, backend := range env.Backends {
			env.mustRun("backend", "remove", webService, env.Backends[0].Addr[path.backendFamily])
			env.mustRun("backend", "add", webService, backend.Addr[path.backendFamily])
			for _, ingressAddrs := range []netlab.Addrs{env.Balancer.Addr, env.BalancerEth1} {
				env.mustRouteVIPs(ingressAddrs[path.vipFamily])
				env.expectFragmentsForwarded(path.vipFamily)
				if path.vipFamily == netlab.IPv4 {
					env.expectPacketWithoutDFForwarded(ethernetMTU)
				}
			}
		}
	})
}

func TestFragmentsReachBackendOnBalancerHost(t *testing.T) {
	t.Parallel()
	forEachPath(t, l2Paths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 1)
		env.mustRunDocBlocks(env.Balancer.Host, "vip")
		env.mustServeVIPs(env.Balancer)
		env.mustAddWebService(path, "udp", []*netlab.Node{env.Backends[0], env.Balancer})
		env.expectFragmentsForwarded(path.vipFamily)
	})
}

func TestIPOptionsAndExtensionHeadersKeepTheBackend(t *testing.T) {
	t.Parallel()
	const (
		ipv4NoOperationOptions = "\x01\x01\x01\x01\x01\x01\x01\x01"
		ipv6PaddingOnlyHeader  = "\x00\x00\x01\x04\x00\x00\x00\x00"
	)
	socketOptions := [...]map[int]string{
		netlab.IPv4: {unix.IP_OPTIONS: ipv4NoOperationOptions},
		netlab.IPv6: {unix.IPV6_HOPOPTS: ipv6PaddingOnlyHeader, unix.IPV6_DSTOPTS: ipv6PaddingOnlyHeader},
	}
	forEachPath(t, sameFamilyDSRPaths, func(t *testing.T, path forwardingPath) {
		env := newEnvForPath(t, path, 3)
		env.mustAddTCPAndUDPServices(path, env.Backends)
		payload := newPayload(100)
		for _, conn := range env.mustOpenConnections(path.vipFamily, 10) {
			flow := env.mustOpenUDPFlow(path.vipFamily)
			backend := env.mustQueryBackend(flow)
			for option, value := range socketOptions[path.vipFamily] {
				setOption := func(fd int) error {
					return unix.SetsockoptString(fd, ipOptionLevel[path.vipFamily], option, value)
				}
				env.mustControlSocket(conn, setOption)
				env.mustControlSocket(flow, setOption)
				testutil.Must(t, conn.Upload(100_000))
				env.mustSend(flow, payload)
				env.expectEcho(flow, payload, backend)
			}
		}
	})
}
