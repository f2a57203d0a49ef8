//go:build linux

package doctor

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

var testBackendAddr = netip.MustParseAddr("192.0.2.3")

// newHealthyBackend returns a backend of the IPIP service "web" that passes every check.
func newHealthyBackend() Backend {
	backend := Backend{InterfaceName: "eth0", Checked: true}
	backend.Address.Addr = testBackendAddr
	backend.NextHop = plan.NextHop{Interface: 2, Source: netip.MustParseAddr("192.0.2.2"), MTU: 1520}
	backend.MTU = 1500
	backend.Service.Address.VIP = netip.MustParseAddr("203.0.113.1")
	backend.Service.Name = "web"
	backend.Service.Mode = spec.IPIP
	return backend
}

// expectOnlyFinding checks that exactly one finding has a level other than OK, and that this finding equals expected in
// every field but Message.
func expectOnlyFinding(t *testing.T, findings []api.Finding, expected api.Finding) {
	t.Helper()
	findings = slices.DeleteFunc(findings, func(finding api.Finding) bool { return finding.Level == api.OK })
	if len(findings) != 1 {
		t.Fatalf("findings = %+v, expected only %+v", findings, expected)
	}
	expected.Message = findings[0].Message
	if findings[0] != expected {
		t.Errorf("finding = %+v, expected %+v", findings[0], expected)
	}
}

func TestCheckBackendsSuggestsFixes(t *testing.T) {
	for _, test := range []struct {
		name     string
		modify   func(*Backend)
		expected api.Finding
	}{
		{
			"no route",
			func(b *Backend) { b.PathProblem = "no route; add one with 'ip route add'" },
			api.Finding{Check: "next-hops", Level: api.Fault, Fix: "ip route add 192.0.2.3/32 via GATEWAY"},
		},
		{
			"mode l2 behind a router",
			func(b *Backend) {
				b.Service.Mode = spec.L2
				b.Routed = true
				b.PathProblem = "behind a router"
			},
			api.Finding{Check: "next-hops", Level: api.Fault, Fix: "lbctl service set web --mode ipip"},
		},
		{
			"interface MTU too low for the tunnel",
			func(b *Backend) {
				b.NextHop.MTU = 1500
				b.MTU = 1480
			},
			api.Finding{Check: "mtu", Level: api.Note, Fix: "ip link set dev eth0 mtu 1520"},
		},
		{
			"service MTU below the IPv6 minimum",
			func(b *Backend) {
				b.Service.Address.VIP = netip.MustParseAddr("2001:db8:f::1")
				b.Service.MTU = 1290
				b.MTU = 1270
			},
			api.Finding{Check: "mtu", Level: api.Fault, Fix: "lbctl service set web --mtu 0"},
		},
		{
			"low MTU on a remote link",
			func(b *Backend) { b.MTU = 1400 },
			api.Finding{Check: "mtu", Level: api.Note},
		},
		{
			"VIP missing on the backend",
			func(b *Backend) { b.Failure = "add the VIP there ('ip address add 203.0.113.1/32 dev lo')" },
			api.Finding{
				Check: "backends", Level: api.Fault, FixOn: testBackendAddr,
				Fix: "sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 && " +
					"ip address add 203.0.113.1/32 dev lo",
			},
		},
		{
			"not probed",
			func(b *Backend) { b.Checked = false },
			api.Finding{Check: "backends", Level: api.Note},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			backend := newHealthyBackend()
			test.modify(&backend)
			expectOnlyFinding(t, CheckBackends([]Backend{newHealthyBackend(), backend}), test.expected)
		})
	}
}

func TestIncompleteHandshakesSuggestReturnRoute(t *testing.T) {
	backend := PreserveClientBackend{Backend: newHealthyBackend(), HalfOpenCount: 1}
	expected := api.Finding{
		Check: "nat", Level: api.Fault, Fix: "ip route replace default via 192.0.2.2", FixOn: testBackendAddr,
	}
	expectOnlyFinding(t, []api.Finding{backend.newReturnRouteFinding()}, expected)
}
