//go:build linux

package daemon

// The announcer sends the BGP speaker one route for the VIP of each plan (installed service), while the node is ready
// to receive traffic.

import (
	"iter"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/spec"
)

// fakeSpeaker records the number of routes in each update. It implements only SetRoutes.
type fakeSpeaker struct {
	bgpSpeaker
	routeCounts []int
}

func (s *fakeSpeaker) SetRoutes(routes []api.Route) {
	s.routeCounts = append(s.routeCounts, len(routes))
}

// fakePlans is a list of plans that only grows, so its length serves as the version.
type fakePlans []plan.Service

func (p *fakePlans) addService(vip string) {
	*p = append(*p, plan.Service{Address: spec.Address{VIP: netip.MustParseAddr(vip)}})
}

func (p *fakePlans) Plans() iter.Seq[plan.Service]          { return slices.Values(*p) }
func (p *fakePlans) PlanVersion() uint64                    { return uint64(len(*p)) }
func (p *fakePlans) HostAddresses() reconcile.HostAddresses { return reconcile.HostAddresses{} }

// fakeCluster is a node without peers whose services can be made to wait for flow entries.
type fakeCluster struct {
	cluster.Standalone
	awaitingFlows []spec.Address
}

func (c *fakeCluster) ListServicesAwaitingFlows() []spec.Address { return c.awaitingFlows }

func TestAnnouncerUpdatesRoutesOnlyWhenAnInputChanges(t *testing.T) {
	interfaces := &interfaceMonitor{states: []report.InterfaceState{{Mode: xdp.Native, IsRunning: true}}}
	clusterNode := new(fakeCluster)
	node := &nodeController{cluster: clusterNode, interfaces: interfaces}
	speaker := new(fakeSpeaker)
	plans := new(fakePlans)
	announcer := &routeAnnouncer{config: new(config.BGP), speaker: speaker, node: node, plans: plans}
	addAwaitingService := func(vip string) {
		plans.addService(vip)
		clusterNode.awaitingFlows = append(clusterNode.awaitingFlows, spec.Address{VIP: netip.MustParseAddr(vip)})
	}

	for _, step := range []struct {
		name               string
		change             func()
		expectedRouteCount int
	}{
		{"first service", func() { plans.addService("203.0.113.1") }, 1},
		{"second service", func() { plans.addService("203.0.113.2") }, 2},
		{"every interface down", func() { interfaces.states[0].IsRunning = false }, 0},
		{"interface up", func() { interfaces.states[0].IsRunning = true }, 2},
		{"service on a new VIP awaits flows", func() { addAwaitingService("203.0.113.3") }, 2},
		{"service on an announced VIP awaits flows", func() { addAwaitingService("203.0.113.1") }, 2},
		{"flows have arrived", func() { clusterNode.awaitingFlows = nil }, 3},
		{"node drained", func() { node.isDrained = true }, 0},
	} {
		speaker.routeCounts = nil
		step.change()
		announcer.updateRoutes()
		announcer.updateRoutes()
		if !slices.Equal(speaker.routeCounts, []int{step.expectedRouteCount}) {
			t.Errorf("%s: got updates with %v routes, expected one update with %d",
				step.name, speaker.routeCounts, step.expectedRouteCount)
		}
	}
}
