//go:build linux

package daemon

// A plan is a service as it is installed in the kernel, with its backends' health. The node is ready if it should
// receive traffic; see [report.NodeState.GetNotReadyReason].

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/bgp"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/report"
)

// bgpSpeaker is the part of *bgp.Speaker that the announcer uses. The speaker retries an update that fails.
type bgpSpeaker interface {
	SetRoutes(routes []api.Route)
	SetNextHops(ipv4, ipv6 netip.Addr)
	HasEstablishedSession() bool
	GetStatus() api.BGP
	Close()
}

// planSource is the part of *reconcile.Reconciler that the routes depend on.
type planSource interface {
	Plans() iter.Seq[plan.Service]
	PlanVersion() uint64
	HostAddresses() reconcile.HostAddresses
}

// routeAnnouncer keeps the BGP routes equal to the installed VIPs while the node is ready.
type routeAnnouncer struct {
	// config and speaker are nil if BGP is not configured.
	config  *config.BGP
	speaker bgpSpeaker
	node    *nodeController
	plans   planSource

	// These fields are the inputs of the speaker's current routes.
	wasReady    bool
	planVersion uint64
	nextHops    reconcile.HostAddresses
	// awaitingServiceCount is the number of services that were waiting for flow entries from cluster peers.
	awaitingServiceCount int

	// announcedVIPs holds the VIPs of the speaker's current routes.
	announcedVIPs map[netip.Addr]bool
}

// start opens the BGP sessions. If isRestart is true, it signals to the routers that forwarding continued without a
// daemon, so that they keep the previous routes until they receive the new ones.
func (a *routeAnnouncer) start(isRestart bool) error {
	if a.config == nil {
		return nil
	}
	a.nextHops = a.plans.HostAddresses()
	speaker, err := bgp.Start(*a.config, bgp.Options{
		Restarting:  isRestart,
		Routes:      a.rebuildRoutes(a.node.getCachedState()),
		NextHopIPv4: a.nextHops.IPv4,
		NextHopIPv6: a.nextHops.IPv6,
	})
	if err != nil {
		return err
	}
	a.speaker = speaker
	return nil
}

// updateRoutes passes changes to the speaker. Unless a service is waiting for flow entries, it takes constant time if
// no input has changed.
func (a *routeAnnouncer) updateRoutes() {
	if a.speaker == nil {
		return
	}
	if nextHops := a.plans.HostAddresses(); nextHops != a.nextHops {
		a.nextHops = nextHops
		a.speaker.SetNextHops(nextHops.IPv4, nextHops.IPv6)
	}
	node := a.node.getCachedState()
	if node.IsReady() != a.wasReady || a.plans.PlanVersion() != a.planVersion ||
		len(a.node.cluster.ListServicesAwaitingFlows()) != a.awaitingServiceCount {
		a.speaker.SetRoutes(a.rebuildRoutes(node))
	}
}

// rebuildRoutes returns the routes, and records the inputs that they were built from.
func (a *routeAnnouncer) rebuildRoutes(node report.NodeState) []api.Route {
	a.wasReady = node.IsReady()
	a.planVersion = a.plans.PlanVersion()
	awaitingFlows := a.node.cluster.ListServicesAwaitingFlows()
	a.awaitingServiceCount = len(awaitingFlows)

	// A VIP is first announced once all its services have their peers' flow entries. A VIP that is already announced is
	// not withdrawn, because that would move the connections of its other services.
	isDeferred := map[netip.Addr]bool{}
	for _, service := range awaitingFlows {
		isDeferred[service.VIP] = !a.announcedVIPs[service.VIP]
	}
	routes := report.BuildRoutes(node, a.plans.Plans(), a.config.Unhealthy)
	routes = slices.DeleteFunc(routes, func(route api.Route) bool { return isDeferred[route.VIP] })
	a.announcedVIPs = map[netip.Addr]bool{}
	for _, route := range routes {
		a.announcedVIPs[route.VIP] = true
	}
	return routes
}

// isReachable reports whether routers can send traffic to this node. Without BGP, static routes are assumed.
func (a *routeAnnouncer) isReachable() bool {
	return a.speaker == nil || a.speaker.HasEstablishedSession()
}

// getStatus returns nil if BGP is not configured.
func (a *routeAnnouncer) getStatus() *api.BGP {
	if a.speaker == nil {
		return nil
	}
	return new(a.speaker.GetStatus())
}

func (a *routeAnnouncer) close() {
	if a.speaker != nil {
		a.speaker.Close()
	}
}
