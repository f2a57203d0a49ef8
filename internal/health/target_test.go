package health

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// targetInputs are the values from which a test plans a service with one backend.
type targetInputs struct {
	settings      spec.Settings
	nextHop       plan.NextHop
	hostAddr      netip.Addr
	tunnelSources []netip.Addr
}

func TestBuildTarget(t *testing.T) {
	key := newTestTarget(1).Key
	vip := key.Service.VIP
	routeSource := netip.MustParseAddr("10.0.0.254")
	hostAddr := netip.MustParseAddr("192.0.2.1")
	// noPath is the expected source of probes that use an ordinary socket rather than the clients' forwarding path.
	var noPath netip.Addr
	for _, test := range []struct {
		name   string
		modify func(*targetInputs)
		// expectedAddress is empty if the backend must not be checked.
		expectedAddress string
		expectedSource  netip.Addr
	}{
		{"direct server return", func(*targetInputs) {}, "203.0.113.1:80", routeSource},
		{
			"with a tunnel source, probes come from the host address",
			func(in *targetInputs) { in.tunnelSources = []netip.Addr{netip.MustParseAddr("198.51.100.9")} },
			"203.0.113.1:80", hostAddr,
		},
		{"route source is the VIP", func(in *targetInputs) { in.nextHop.Source = vip }, "203.0.113.1:80", hostAddr},
		{"local backend", func(in *targetInputs) { in.nextHop = plan.NextHop{Local: true} }, "203.0.113.1:80", noPath},
		{"NAT", func(in *targetInputs) { in.settings.Mode = spec.NAT }, "10.0.0.1:80", noPath},
		{"separate health port", func(in *targetInputs) { in.settings.Health.Port = 8080 }, "10.0.0.1:8080", noPath},
		{"no host address", func(in *targetInputs) { in.hostAddr = netip.Addr{} }, "10.0.0.1:80", noPath},
		{"the VIP is the host's only address", func(in *targetInputs) { in.hostAddr = vip }, "", noPath},
		{"no next hop", func(in *targetInputs) { in.nextHop = plan.NextHop{} }, "", noPath},
		{"no health check", func(in *targetInputs) { in.settings.Health.Type = spec.NoCheck }, "", noPath},
	} {
		t.Run(test.name, func(t *testing.T) {
			inputs := targetInputs{
				settings: spec.Settings{Mode: spec.IPIP, Health: newTestTarget(1).Check},
				nextHop:  plan.NextHop{Interface: 2, Source: routeSource, MTU: 1500},
				hostAddr: hostAddr,
			}
			test.modify(&inputs)
			observed := plan.NewObservations()
			observed.NextHops[key.Backend.Addr] = inputs.nextHop
			observed.LocalVIPs[vip] = true
			observed.TunnelSources = inputs.tunnelSources
			backends := []spec.Backend{{Address: key.Backend}}
			service := spec.Service{Address: key.Service, Settings: inputs.settings, Backends: backends}
			planned := plan.BuildServicePlan(service, observed, nil)

			target, ok := BuildTarget(planned, planned.Backends[0], observed, inputs.hostAddr)
			if expectedOK := test.expectedAddress != ""; ok != expectedOK || target.Key != key {
				t.Fatalf("key = %v and ok = %t, expected %v and %t", target.Key, ok, key, expectedOK)
			}
			if ok && (target.Address.String() != test.expectedAddress || target.Path.Source != test.expectedSource) {
				t.Errorf("probes go from %s to %s, expected from %s to %s",
					target.Path.Source, target.Address, test.expectedSource, test.expectedAddress)
			}
		})
	}
}
