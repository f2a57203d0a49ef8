package plan_test

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

var (
	backendIPv4 = netip.MustParseAddr("192.0.2.1")
	backendIPv6 = netip.MustParseAddr("2001:db8:b::1")
)

func newSingleBackendService(mode spec.Mode, vip, backend netip.Addr) spec.Service {
	service := spec.NewService(spec.Address{VIP: vip})
	service.Mode = mode
	service.Backends = []spec.Backend{{Address: spec.Endpoint{Addr: backend}, Weight: 1}}
	return service
}

// The client MTU is the size of the largest client packet that fits the path after encapsulation.
func TestClientMTU(t *testing.T) {
	for name, test := range map[string]struct {
		mode                                            spec.Mode
		vip, backend                                    netip.Addr
		linkMTU, configuredMTU, discoveredMTU, expected int
	}{
		"l2":                            {spec.L2, vipIPv4, backendIPv4, 1500, 0, 0, 1500},
		"l2 ignores the path MTU":       {spec.L2, vipIPv4, backendIPv4, 9000, 1400, 1300, 9000},
		"link above the IP maximum":     {spec.L2, vipIPv4, backendIPv4, 65536, 0, 0, 65535},
		"ipip over IPv4":                {spec.IPIP, vipIPv6, backendIPv4, 1500, 0, 0, 1480},
		"ipip over IPv6":                {spec.IPIP, vipIPv4, backendIPv6, 1500, 0, 0, 1460},
		"gue over IPv4":                 {spec.GUE, vipIPv4, backendIPv4, 1500, 0, 0, 1468},
		"gue over IPv6":                 {spec.GUE, vipIPv6, backendIPv6, 1500, 0, 0, 1448},
		"configured":                    {spec.IPIP, vipIPv4, backendIPv4, 9000, 1500, 0, 1480},
		"configured above link":         {spec.IPIP, vipIPv4, backendIPv4, 1500, 9000, 0, 1480},
		"discovered":                    {spec.IPIP, vipIPv4, backendIPv4, 1500, 0, 1400, 1380},
		"discovered below configured":   {spec.IPIP, vipIPv4, backendIPv4, 1500, 1450, 1400, 1380},
		"discovered above configured":   {spec.IPIP, vipIPv4, backendIPv4, 1500, 1300, 1400, 1280},
		"IPv4 clients, path below 1280": {spec.IPIP, vipIPv4, backendIPv4, 1500, 0, 576, 556},
		"IPv6 clients, path of 1280":    {spec.IPIP, vipIPv6, backendIPv6, 1500, 0, 1280, 1280},
		"IPv6 clients, link of 1280":    {spec.IPIP, vipIPv6, backendIPv6, 1280, 0, 0, 1240},
		"no link":                       {spec.GUE, vipIPv6, backendIPv6, 0, 1500, 0, 0},
	} {
		service := newSingleBackendService(test.mode, test.vip, test.backend)
		service.MTU = test.configuredMTU
		network := plan.NewObservations()
		network.PathMTUs[test.backend] = test.discoveredMTU
		network.NextHops[test.backend] = plan.NextHop{MTU: test.linkMTU, OnLink: true}
		if actual := plan.BuildServicePlan(service, network, nil).Backends[0].MTU; actual != test.expected {
			t.Errorf("%s: got MTU %d, expected %d", name, actual, test.expected)
		}
	}
}

func TestBackendWithoutAUsableNextHopIsUnhealthy(t *testing.T) {
	routerHop := plan.NextHop{Interface: 1, MTU: 1500}
	localHop := plan.NextHop{Local: true}
	for name, test := range map[string]struct {
		mode             spec.Mode
		hop              plan.NextHop
		localVIP, usable bool
	}{
		"on-link":                       {mode: spec.L2, hop: onLinkHop, usable: true},
		"tunnel through a router":       {mode: spec.IPIP, hop: routerHop, usable: true},
		"l2 through a router":           {mode: spec.L2, hop: routerHop},
		"unresolved":                    {mode: spec.IPIP},
		"local backend with the VIP":    {mode: spec.L2, hop: localHop, localVIP: true, usable: true},
		"local backend without the VIP": {mode: spec.IPIP, hop: localHop},
		"local backend in mode nat":     {mode: spec.NAT, hop: localHop, localVIP: true},
	} {
		network := plan.NewObservations()
		network.NextHops[backendIPv4] = test.hop
		network.LocalVIPs[vipIPv4] = test.localVIP
		service := newSingleBackendService(test.mode, vipIPv4, backendIPv4)
		backend := plan.BuildServicePlan(service, network, nil).Backends[0]

		var expectedHop plan.NextHop
		if test.usable {
			expectedHop = test.hop
		}
		if backend.IsHealthy() != test.usable || backend.NextHop != expectedHop {
			t.Errorf("%s: got %+v, expected IsHealthy %t and next hop %+v", name, backend, test.usable, expectedHop)
		}
		if backend.Down {
			t.Errorf("%s: the only backend is marked Down, expected the service to fail open", name)
		}
	}
}
