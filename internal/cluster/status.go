//go:build linux

package cluster

// An advertisement is a node's description of one service: its backends and the other inputs of its hash table. Its
// fingerprint is a hash of that table. A peer is synchronized once it has sent its complete state.

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Status describes a cluster as one node sees it.
type Status struct {
	// Cluster is nil if no cluster is configured.
	Cluster *api.Cluster
	// UnsyncedPeers lists the peers that are not synchronized. Connections that move from such a peer to this node may
	// break.
	UnsyncedPeers []UnsyncedPeer
	// RejectedFlows is the number of flows from peers for which the flow table had no capacity.
	RejectedFlows uint64
}

// An UnsyncedPeer is a live or configured peer whose current state this node lacks.
type UnsyncedPeer struct {
	Address netip.AddrPort
	Reason  string
}

// GetStatus implements [Node].
func (m *Member) GetStatus() Status {
	localAdvertisements := map[spec.Address]*advertisement{}
	for address, service := range m.services {
		if service.advertisement != nil {
			localAdvertisements[address] = service.advertisement
		}
	}
	members := []api.Member{{
		Address:      m.environment.getLocalAddress(),
		Self:         true,
		Connected:    true,
		Version:      m.nodeInfo.Release,
		Drained:      m.nodeInfo.Drained,
		Fingerprints: formatFingerprints(localAdvertisements),
	}}

	var unsyncedPeers []UnsyncedPeer
	differingServices := map[spec.Address]bool{}
	for _, peer := range m.environment.listPeers() {
		member := api.Member{
			Address:       peer.Address,
			BytesSent:     peer.BytesSent,
			BytesReceived: peer.BytesReceived,
			Fingerprints:  map[string]string{},
		}
		if outbox := m.outboxes[peer.Address]; outbox != nil {
			member.FlowsSent = outbox.sentFlowCount.Load()
		}
		if m.isPeerSynced(peer) {
			state := m.peers[peer.Address]
			member.Connected = true
			member.Version = state.nodeInfo.Release
			member.Drained = state.nodeInfo.Drained
			member.Fingerprints = formatFingerprints(state.advertisements)
			member.FlowsReceived = state.receivedFlowCount
			addDifferingServices(differingServices, localAdvertisements, state.advertisements)
			addDifferingServices(differingServices, state.advertisements, localAdvertisements)
		} else {
			reason := cmp.Or(peer.Problem, m.incompatiblePeers[peer.Address], "the peer has not sent its state yet")
			unsyncedPeers = append(unsyncedPeers, UnsyncedPeer{Address: peer.Address, Reason: reason})
		}
		members = append(members, member)
	}
	return Status{
		Cluster:       &api.Cluster{Members: members, Disagreements: m.formatServiceNames(differingServices)},
		UnsyncedPeers: unsyncedPeers,
		RejectedFlows: m.rejectedFlowCount,
	}
}

// addDifferingServices adds a service to the set differing if it is in the first map, and is missing from the second
// map or has a different table there.
func addDifferingServices(differing map[spec.Address]bool, first, second map[spec.Address]*advertisement) {
	for address, inFirst := range first {
		inSecond := second[address]
		if inSecond == nil || inSecond.Fingerprint != inFirst.Fingerprint || !inSecond.hasSameSlotMapping(inFirst) {
			differing[address] = true
		}
	}
}

// formatServiceNames returns the name of each service, or its address if it has no name here, in address order.
func (m *Member) formatServiceNames(services map[spec.Address]bool) []string {
	names := []string{}
	for _, address := range slices.SortedFunc(maps.Keys(services), spec.Address.Compare) {
		if service := m.services[address]; service != nil {
			names = append(names, service.plan.String())
		} else {
			names = append(names, address.String())
		}
	}
	return names
}

func formatFingerprints(advertisements map[spec.Address]*advertisement) map[string]string {
	fingerprints := make(map[string]string, len(advertisements))
	for address, advertised := range advertisements {
		fingerprints[address.String()] = plan.FormatFingerprint(advertised.Fingerprint)
	}
	return fingerprints
}
