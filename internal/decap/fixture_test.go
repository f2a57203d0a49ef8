//go:build linux

package decap_test

import (
	"bytes"
	"maps"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/decap"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The labels of the program's counters.
const (
	outcomeNone            = "" // The packet is not counted.
	outcomeDecapsulated    = "unwrapped"
	outcomeUntrustedSource = "untrusted_source"
	outcomeForeignAddress  = "foreign_address"
	outcomeMalformed       = "malformed"
	outcomeCongested       = "congested"
)

// Each prefix has 16 addresses, and contains the balancer's address of its family.
var (
	trustedIPv4     = netip.MustParsePrefix("192.0.2.16/28")
	trustedIPv6     = netip.MustParsePrefix("2001:db8:b::10/124")
	trustedPrefixes = []netip.Prefix{trustedIPv4, trustedIPv6}
)

// A backendHost is a network namespace that has the VIPs and forwards packets for all other addresses, so that the
// program must distinguish local from forwarded destinations.
type backendHost struct {
	*netlab.Host
	t            *testing.T
	program      *ebpf.Program
	readCounters func() (map[string]uint64, error)
	outputBuffer []byte
}

func newBackendHost(t *testing.T) *backendHost {
	b := &backendHost{Host: testutil.NewHost(t), t: t, outputBuffer: make([]byte, 1<<14)}
	peer := netlab.Interface{Host: testutil.NewHost(t), Name: "eth0"}
	testutil.Must(t, netlab.AddVethPair(b.getInterface("eth0"), peer, 0))
	for _, family := range families {
		bitCount := family.vip.BitLen()
		b.mustAddAddress("eth0", netip.PrefixFrom(family.backend, bitCount-12))
		b.mustAddAddress("lo", netip.PrefixFrom(family.vip, bitCount))
		testutil.Must(t, b.SetRoute(netip.PrefixFrom(family.vip, 0).Masked(), family.balancer))
	}
	b.mustSetForwarding("1")
	return b
}

func (b *backendHost) getInterface(name string) netlab.Interface {
	return netlab.Interface{Host: b.Host, Name: name}
}

func (b *backendHost) mustSetForwarding(value string) {
	b.t.Helper()
	testutil.Must(b.t, b.SetSysctls(netlab.Sysctls{"ipv4/ip_forward": value, "ipv6/conf/all/forwarding": value}))
}

// mustAddAddress also waits for the address's local route, which IPv6 adds asynchronously.
func (b *backendHost) mustAddAddress(interfaceName string, address netip.Prefix) {
	b.t.Helper()
	testutil.Must(b.t, b.getInterface(interfaceName).AddAddress(address))
	testutil.WaitUntil(b.t, address.String()+" has a local route", func() bool {
		routes, err := b.Netlink.RouteGet(address.Addr().AsSlice())
		return err == nil && routes[0].Type == unix.RTN_LOCAL
	})
}

// mustLoadProgram loads the program that runProgram uses, without attaching it.
func (b *backendHost) mustLoadProgram(trusted ...netip.Prefix) {
	b.t.Helper()
	objects, err := decap.Load(trusted, "")
	testutil.Must(b.t, err)
	b.t.Cleanup(func() { objects.Close() })
	b.program = objects.LbctlDecap
	b.readCounters = func() (map[string]uint64, error) { return bpf.ReadDecapCounters(objects.Outcomes) }
}

// runForEachTunnel runs test as a subtest for each of listTunnelPackets, on a host that trusts trustedPrefixes.
func runForEachTunnel(t *testing.T, test func(*backendHost, tunnelPacket)) {
	t.Parallel()
	sharedHost := newBackendHost(t)
	sharedHost.mustLoadProgram(trustedPrefixes...)
	for _, packet := range listTunnelPackets() {
		t.Run(packet.String(), func(t *testing.T) {
			b := *sharedHost
			b.t = t
			test(&b, packet)
		})
	}
}

// runProgram returns the verdict and the output for frame. The caller must be in the host's namespace, because the
// program reads the routes of the current namespace.
func (b *backendHost) runProgram(frame []byte) (xdp.Verdict, []byte, error) {
	options := ebpf.RunOptions{Data: frame, DataOut: b.outputBuffer}
	verdict, err := b.program.Run(&options)
	return xdp.Verdict(verdict), options.DataOut, err
}

// mustRunProgram calls runProgram in the host's namespace.
func (b *backendHost) mustRunProgram(frame []byte) (verdict xdp.Verdict, output []byte) {
	b.t.Helper()
	testutil.Must(b.t, b.RunInNamespace(func() (err error) {
		verdict, output, err = b.runProgram(frame)
		return err
	}))
	return verdict, output
}

// expectResult runs the program on frame, and checks that it returns XDP_PASS with the output in expected, or XDP_DROP
// if expected is nil. It also checks that only the counter named by outcome increases.
func (b *backendHost) expectResult(frame, expected []byte, outcome string) {
	b.t.Helper()
	expectedCounts, err := b.readCounters()
	testutil.Must(b.t, err)
	if outcome != outcomeNone {
		expectedCounts[outcome]++
	}
	expectedVerdict := xdp.VerdictPass
	if expected == nil {
		expectedVerdict = xdp.VerdictDrop
	}
	verdict, output := b.mustRunProgram(frame)
	if verdict != expectedVerdict || expected != nil && !bytes.Equal(output, expected) {
		b.t.Fatalf("frame %.140x\nhas verdict %d and output %.140x\nexpected %d and %.140x",
			frame, verdict, output, expectedVerdict, expected)
	}
	counts, err := b.readCounters()
	testutil.Must(b.t, err)
	if !maps.Equal(counts, expectedCounts) {
		b.t.Fatalf("counters after frame %.140x = %v, expected %v", frame, counts, expectedCounts)
	}
}

func (b *backendHost) expectDecapsulated(packet tunnelPacket) {
	b.t.Helper()
	b.expectResult(packet.buildFrame(), packet.buildDecapsulatedFrame(), outcomeDecapsulated)
}

func (b *backendHost) expectUnchanged(frame []byte, outcome string) {
	b.t.Helper()
	b.expectResult(frame, frame, outcome)
}

func (b *backendHost) expectDropped(frame []byte, outcome string) {
	b.t.Helper()
	b.expectResult(frame, nil, outcome)
}
