//go:build linux

package report

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

var (
	forwardingInterface = InterfaceState{Mode: xdp.Native, IsRunning: true}
	downInterface       = InterfaceState{Mode: xdp.Native}
	detachedInterface   = InterfaceState{Mode: xdp.Detached, IsRunning: true}
	deletedInterface    = InterfaceState{Mode: xdp.Detached}
)

func newNodeState(interfaces ...InterfaceState) NodeState { return NodeState{Interfaces: interfaces} }

// newPlan returns an installed service with one backend, which is down unless isHealthy.
func newPlan(vip netip.Addr, isHealthy bool) plan.Service {
	return plan.Service{Address: spec.Address{VIP: vip}, Backends: []plan.Backend{{Serving: true}}, AllDown: !isHealthy}
}

func TestRoutesAreAnnouncedExactlyWhenNodeIsReady(t *testing.T) {
	plans := slices.Values([]plan.Service{newPlan(netip.MustParseAddr("203.0.113.1"), true)})
	forwarding := []InterfaceState{forwardingInterface}
	for _, test := range []struct {
		name           string
		node           NodeState
		expectedReason string
	}{
		{"forwarding", newNodeState(forwardingInterface), ""},
		{"one interface down", newNodeState(downInterface, forwardingInterface), ""},
		{"one interface deleted", newNodeState(deletedInterface, forwardingInterface), ""},
		{"every interface down", newNodeState(downInterface, downInterface), "no interface is up"},
		{"every interface deleted", newNodeState(deletedInterface), "no interface is up"},
		{"one interface detached", newNodeState(forwardingInterface, detachedInterface), "without the XDP program"},
		{"drained", NodeState{Interfaces: forwarding, IsDrained: true}, "drained"},
		{"joining", NodeState{Interfaces: forwarding, IsJoining: true}, "waiting for its peers"},
	} {
		expectedReady := test.expectedReason == ""
		reason := DescribeNode(test.node).Unready
		if (reason == "") != expectedReady || !strings.Contains(reason, test.expectedReason) {
			t.Errorf("%s: got the reason %q, expected %q", test.name, reason, test.expectedReason)
		}
		if routes := BuildRoutes(test.node, plans, config.Withdraw); (len(routes) > 0) != expectedReady {
			t.Errorf("%s: got the routes %v, expected routes: %t", test.name, routes, expectedReady)
		}
	}
}

// A demoted route is announced with worse attributes, so that routers prefer another balancer.
func TestVIPWithoutHealthyServiceIsDemotedOrWithdrawn(t *testing.T) {
	healthyVIP := netip.MustParseAddr("203.0.113.1")
	unhealthyVIP := netip.MustParseAddr("203.0.113.2")
	plans := slices.Values([]plan.Service{
		newPlan(unhealthyVIP, false), newPlan(healthyVIP, true), newPlan(healthyVIP, false),
	})
	for action, expected := range map[config.UnhealthyAction][]api.Route{
		config.Demote:   {{VIP: healthyVIP}, {VIP: unhealthyVIP, Demoted: true}},
		config.Withdraw: {{VIP: healthyVIP}},
	} {
		if actual := BuildRoutes(newNodeState(forwardingInterface), plans, action); !slices.Equal(actual, expected) {
			t.Errorf("%s: got the routes %v, expected %v", action, actual, expected)
		}
	}
}
