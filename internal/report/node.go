//go:build linux

package report

import (
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
)

// NodeState is everything that decides whether this balancer should receive traffic.
type NodeState struct {
	Interfaces []InterfaceState
	// IsDrained reports that the operator has taken the node out of service.
	IsDrained bool
	// IsJoining reports that the node is waiting for the state of its cluster peers.
	IsJoining bool
}

// InterfaceState is the state of an interface that the XDP program should be attached to.
type InterfaceState struct {
	Name string
	Mode xdp.Mode
	// IsRunning reports that the interface is up and has a carrier.
	IsRunning bool
}

// GetNotReadyReason returns why the node must not receive traffic, or "" if the node is ready. It is the only
// definition of readiness: the status, /healthz and the BGP routes are all derived from it.
func (n NodeState) GetNotReadyReason() string {
	isForwarding := func(i InterfaceState) bool { return i.IsRunning && i.Mode != xdp.Detached }
	// Packets for a VIP that arrive on such an interface would reach the host's network stack.
	isBypassingXDP := func(i InterfaceState) bool { return i.IsRunning && i.Mode == xdp.Detached }
	switch {
	case !slices.ContainsFunc(n.Interfaces, isForwarding):
		return "no interface is up with the XDP program attached"
	case slices.ContainsFunc(n.Interfaces, isBypassingXDP):
		return "an interface is up without the XDP program; restart the daemon"
	case n.IsDrained:
		return "this balancer is drained; 'lbctl node enable' returns it to service"
	case n.IsJoining:
		return "this balancer is waiting for its peers' state"
	}
	return ""
}

// IsReady reports whether the node should receive traffic.
func (n NodeState) IsReady() bool { return n.GetNotReadyReason() == "" }

// DescribeNode returns the API's form of node.
func DescribeNode(node NodeState) api.Node {
	return api.Node{Unready: node.GetNotReadyReason(), Drained: node.IsDrained}
}

// BuildRoutes returns the BGP routes to announce, in address order. A node that is not ready announces none. A VIP on
// which no service has a healthy backend is demoted (announced with worse attributes) or withdrawn, according to
// onUnhealthy.
func BuildRoutes(node NodeState, services iter.Seq[plan.Service], onUnhealthy config.UnhealthyAction) []api.Route {
	if !node.IsReady() {
		return nil
	}
	isHealthy := map[netip.Addr]bool{}
	for service := range services {
		vip := service.Address.VIP
		isHealthy[vip] = isHealthy[vip] || service.IsHealthy()
	}
	var routes []api.Route
	for _, vip := range slices.SortedFunc(maps.Keys(isHealthy), netip.Addr.Compare) {
		if isHealthy[vip] || onUnhealthy != config.Withdraw {
			routes = append(routes, api.Route{VIP: vip, Demoted: !isHealthy[vip]})
		}
	}
	return routes
}

// DescribeNodeChange returns the result of applying change to this node. isDrained is the node's current drain state.
func (r *Reporter) DescribeNodeChange(change api.NodeChange, isDrained bool) api.NodeResult {
	result := api.NodeResult{
		Drained: change.Drained,
		Changed: change.Drained != isDrained,
		DryRun:  change.DryRun,
		Notes:   []string{},
	}
	if change.Drained && !r.Host.HasBGP {
		result.Notes = append(result.Notes, "BGP is not configured, so there are no routes to withdraw; "+
			"traffic moves only if another program, such as keepalived, polls 'lbctl status --check'")
	}
	if change.Drained && !r.Cluster.HasSyncedPeer() {
		result.Notes = append(result.Notes, "no peer shares this balancer's state, "+
			"so connections in recently changed slots may break when they move to another balancer")
	}
	return result
}

// ListInterfaceNotes returns a warning for each problem of the given interfaces.
func ListInterfaceNotes(interfaces []InterfaceState) []string {
	var notes []string
	for _, state := range interfaces {
		if state.Mode == xdp.Detached {
			notes = append(notes, fmt.Sprintf(
				"%s was deleted or lost its XDP program; if the interface exists, restart the daemon", state.Name))
			continue
		}
		if state.Mode == xdp.Generic {
			notes = append(notes, fmt.Sprintf("%s runs generic XDP, which is several times slower, "+
				"because its driver or that of another interface refused native XDP; "+
				"check the drivers and the MTUs, then run 'lbctl unload' and start the daemon again", state.Name))
		}
		if !state.IsRunning {
			notes = append(notes, fmt.Sprintf("%s is down or has no carrier, so it forwards nothing; "+
				"check 'ip link show %[1]s' and the cable", state.Name))
		}
	}
	return notes
}
