package testutil

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
)

// RouterASN is the AS number of the test router. BalancerASN is that of the balancers, except in iBGP tests.
const (
	RouterASN   = 65000
	BalancerASN = 65001
)

// A Neighbor is the router's BGP configuration for one balancer. The router is passive, so the balancer connects.
type Neighbor struct {
	Address netip.Addr
	ASN     uint32
	BFD     bool
	// Options holds extra lines for the session, in the router's configuration syntax.
	Options string
}

// A BIRD is a running BIRD 2 that installs BGP routes in its host's routing table, with ECMP.
type BIRD struct {
	t      testing.TB
	host   *netlab.Host
	socket string
}

const birdConfig = `
router id 10.255.255.1;
log stderr all;
protocol device {}
protocol direct { ipv4; ipv6; }
protocol kernel { merge paths on; ipv4 { export where source = RTS_BGP; }; }
protocol kernel { merge paths on; ipv6 { export where source = RTS_BGP; }; }
protocol bfd { interface "*" { interval 300 ms; multiplier 3; }; }
template bgp balancer {
	local as %d;
	passive on;
	error wait time 1, 1;
	ipv4 { import all; export where source = RTS_STATIC; };
	ipv6 { import all; export where source = RTS_STATIC; };
}
`

// StartBIRD runs BIRD on router until the test ends. The BGP sessions are named balancer0, balancer1 and so on.
// extraConfig is appended to the configuration, and any static routes in it are announced to the neighbors.
//
// The network's static route to [netlab.VIPs] stays, and the more specific host routes from BGP override it.
func StartBIRD(t testing.TB, router *netlab.Host, extraConfig string, neighbors ...Neighbor) *BIRD {
	t.Helper()
	config := fmt.Appendf(nil, birdConfig, RouterASN)
	for i, n := range neighbors {
		if n.BFD {
			n.Options = "bfd on; " + n.Options
		}
		if !strings.Contains(n.Options, "multihop") {
			n.Options += " direct;" // BIRD makes iBGP sessions multihop by default.
		}
		config = fmt.Appendf(config, "protocol bgp balancer%d from balancer { neighbor %s as %d; %s }\n",
			i, n.Address, n.ASN, n.Options)
	}
	dir := newSocketDir(t)
	path := filepath.Join(dir, "bird.conf")
	Must(t, os.WriteFile(path, append(config, extraConfig...), 0o600))
	Must(t, router.SetSysctls(netlab.FiveTupleECMP))

	b := &BIRD{t, router, filepath.Join(dir, "bird.ctl")}
	RequireProgram(t, "birdc")
	StartBackground(t, router.Command(RequireProgram(t, "bird"), "-f", "-c", path, "-s", b.socket))
	WaitUntil(t, "BIRD to start", func() bool {
		return router.Command("birdc", "-s", b.socket, "show status").Run() == nil
	})
	return b
}

// RunCommand returns the output of a birdc command.
func (b *BIRD) RunCommand(command string) string {
	b.t.Helper()
	// The exit status is ignored, because birdc also fails when a query matches no route.
	out, _ := b.host.Command("birdc", "-s", b.socket, command).CombinedOutput()
	return string(out)
}

// GetNextHops returns the sorted next hops of router's host route to vip, or nil if it has no such route.
func GetNextHops(t testing.TB, router *netlab.Host, vip netip.Addr) []netip.Addr {
	t.Helper()
	routes, err := router.Netlink.RouteGetWithOptions(vip.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if errors.Is(err, unix.ENETUNREACH) {
		return nil
	}
	Must(t, err)
	route := routes[0]
	if ones, _ := route.Dst.Mask.Size(); ones != vip.BitLen() {
		return nil
	}
	var hops []netip.Addr
	for _, path := range append(route.MultiPath, &netlink.NexthopInfo{Gw: route.Gw}) {
		if hop, ok := netip.AddrFromSlice(path.Gw); ok {
			hops = append(hops, hop.Unmap())
		}
	}
	slices.SortFunc(hops, netip.Addr.Compare)
	return hops
}

// WaitForNextHops waits until router's host route to vip has exactly the given next hops.
func WaitForNextHops(t testing.TB, router *netlab.Host, vip netip.Addr, hops ...netip.Addr) {
	t.Helper()
	expected := slices.SortedFunc(slices.Values(hops), netip.Addr.Compare)
	WaitUntil(t, fmt.Sprintf("the route to %v to have next hops %v", vip, expected), func() bool {
		return slices.Equal(GetNextHops(t, router, vip), expected)
	})
}
