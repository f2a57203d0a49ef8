//go:build linux

package dataplanetest

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/spec/spectest"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The addresses of the simulated network. Source4 and Source6 are the balancer's addresses towards the backends.
var (
	BalancerMAC = [6]byte{2, 0, 0, 0, 0, 1}
	RouterMAC   = [6]byte{2, 0, 0, 0, 0, 0xfe}
	Source4     = netip.MustParseAddr("192.0.2.250")
	Source6     = netip.MustParseAddr("2001:db8:b::fa")
)

const (
	// InterfaceIndex is the index of the balancer's only interface. It is too high to belong to a real interface.
	InterfaceIndex = 1 << 20
	// LinkMTU is the MTU of that interface.
	LinkMTU = 1500
)

// DefaultNextHop returns the next hop of a directly connected backend. Its MAC address ends in the last four bytes of
// the backend's IP address.
func DefaultNextHop(backend netip.Addr) plan.NextHop {
	address := backend.As16()
	nextHop := plan.NextHop{
		Interface: InterfaceIndex,
		MAC:       [6]byte{2, 0xb, address[12], address[13], address[14], address[15]},
		SourceMAC: BalancerMAC,
		Source:    Source6,
		MTU:       LinkMTU,
		OnLink:    true,
	}
	if backend.Is4() {
		nextHop.Source = Source4
	}
	return nextHop
}

// DecodeBackend returns the IPv4 backend whose [DefaultNextHop] is the destination of the program's output frame. The
// address is invalid unless verdict transmits the frame.
func DecodeBackend(verdict xdp.Verdict, frame []byte) netip.Addr {
	if verdict != xdp.VerdictTransmit {
		return netip.Addr{}
	}
	return netip.AddrFrom4([4]byte(frame[2:6]))
}

// NewService returns a service at address that has no health check, and the given backends with weight 1.
func NewService(t testing.TB, address string, backends ...netip.Addr) spec.Service {
	t.Helper()
	parsed, err := spec.ParseAddress(address)
	testutil.Must(t, err)
	service := spec.NewService(parsed).Patched(spec.Patch{Health: new(spec.NewHealth(spec.NoCheck, 0))})
	service, err = service.Add(spectest.EndpointsFromAddrs(backends), nil)
	testutil.Must(t, err)
	return service
}

// AddressRange returns count consecutive IP addresses that start at first.
func AddressRange(first string, count int) []netip.Addr {
	addresses := make([]netip.Addr, count)
	next := netip.MustParseAddr(first)
	for i := range addresses {
		addresses[i] = next
		next = next.Next()
	}
	return addresses
}

// PortRange returns count consecutive ports that start at first.
func PortRange(first uint16, count int) []uint16 {
	ports := make([]uint16, count)
	for i := range ports {
		ports[i] = first + uint16(i)
	}
	return ports
}
