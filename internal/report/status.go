//go:build linux

package report

import (
	"time"

	"github.com/lbctl/lbctl/api"
)

// GetStatus returns the status of the balancer. bgp is nil if BGP is not configured.
func (r *Reporter) GetStatus(node NodeState, bgp *api.BGP) (api.Status, error) {
	services, err := r.ListServices()
	if err != nil {
		return api.Status{}, err
	}
	return r.buildStatus(node, bgp, services)
}

// GetSnapshot returns the status and all backends, from one read of the counters. bgp is nil if BGP is not
// configured.
func (r *Reporter) GetSnapshot(node NodeState, bgp *api.BGP) (api.Snapshot, error) {
	now := time.Now()
	services := r.State.ListServices()
	states, err := r.Services.ReadStates(listAddresses(services)...)
	if err != nil {
		return api.Snapshot{}, err
	}
	status, err := r.buildStatus(node, bgp, r.describeServices(services, states))
	if err != nil {
		return api.Snapshot{}, err
	}
	return api.Snapshot{Time: now, Status: status, Backends: r.describeBackends(services, states)}, nil
}

func (r *Reporter) buildStatus(node NodeState, bgp *api.BGP, services []api.Service) (api.Status, error) {
	drops, err := r.Program.ReadDropCounters()
	if err != nil {
		return api.Status{}, err
	}
	handled, err := r.Program.ReadHandledCounters()
	if err != nil {
		return api.Status{}, err
	}
	clusterStatus := r.Cluster.GetStatus()
	status := api.Status{
		Version:   r.Host.Version,
		MaxFlows:  r.Host.MaxFlows,
		Started:   r.Host.StartTime,
		Node:      DescribeNode(node),
		FlowsLive: r.Flows.LiveFlows(),
		Services:  services,
		NAT:       r.describeNATTable(),
		BGP:       bgp,
		Cluster:   clusterStatus.Cluster,
		Drops:     drops,
		Handled:   handled,
		Notes:     []string{},
	}
	for _, state := range node.Interfaces {
		status.Interfaces = append(status.Interfaces, api.Interface{Name: state.Name, XDP: string(state.Mode)})
	}
	status.Notes = append(status.Notes, ListInterfaceNotes(node.Interfaces)...)
	status.Notes = append(status.Notes, r.listNATNotes()...)
	status.Notes = append(status.Notes, r.listServiceNotes(services)...)
	status.Notes = append(status.Notes, listBGPNotes(bgp)...)
	status.Notes = append(status.Notes, listClusterNotes(clusterStatus)...)
	return status, nil
}

// describeNATTable returns nil if no service is in mode nat.
func (r *Reporter) describeNATTable() *api.NATTable {
	if !r.State.UsesNAT() {
		return nil
	}
	stats := r.Flows.NATStats()
	return &api.NATTable{
		Open:          stats.Open,
		HalfOpen:      stats.HalfOpen,
		Closed:        stats.Closed,
		Ports:         r.State.SNATPortCount(),
		MostPortsUsed: stats.MaxPortsInUse,
	}
}
