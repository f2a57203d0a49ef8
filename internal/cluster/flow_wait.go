//go:build linux

package cluster

// A node discards the flow entries of a service that it does not have. When it adds a service that its peers already
// serve, they send their entries again (a full sync). Until those arrive, the node must not announce a route for the
// service's traffic, because it would send connections that the peers are tracking to the wrong backend.

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flowWait is a new service's wait for the full syncs of its peers.
type flowWait struct {
	// peers holds the peers whose full sync is not complete.
	peers     map[netip.AddrPort]bool
	startTime time.Time
	// lastProgressTime is when the wait began, or when the latest batch of a full sync arrived.
	lastProgressTime time.Time
}

// ListServicesAwaitingFlows implements [Node].
func (m *Member) ListServicesAwaitingFlows() []spec.Address {
	return slices.Collect(maps.Keys(m.flowWaits))
}

// startFlowWait makes a newly created service wait for each connected peer that has carried the service's traffic.
func (m *Member) startFlowWait(service spec.Address) {
	now := m.environment.now()
	wait := &flowWait{peers: map[netip.AddrPort]bool{}, startTime: now, lastProgressTime: now}
	for address, peer := range m.peers {
		remote := peer.advertisements[service]
		if peer.isConnected() && remote != nil && remote.IsAuthoritative {
			wait.peers[address] = true
		}
	}
	if len(wait.peers) > 0 {
		m.flowWaits[service] = wait
	}
}

// recordFlowProgress restarts the inactivity timeout of the flowWait of batch.Service, if batch comes from a scan of a
// peer's flow table.
func (m *Member) recordFlowProgress(batch *wire.FlowBatch) {
	if wait := m.flowWaits[batch.Service]; wait != nil && !batch.IsAuthoritative {
		wait.lastProgressTime = m.environment.now()
	}
}

// completeFullSyncs removes peer from the flowWait of each service whose full sync it reports as complete. A full sync
// that the peer began before it learned of the service's creation is ignored, because this node discarded its first
// entries.
func (m *Member) completeFullSyncs(peer netip.AddrPort, syncs []wire.CompletedSync) {
	for _, completed := range syncs {
		wait := m.flowWaits[completed.Service]
		if wait == nil || completed.CreationTime != m.services[completed.Service].creationTime {
			continue
		}
		delete(wait.peers, peer)
		if len(wait.peers) == 0 {
			delete(m.flowWaits, completed.Service)
		}
	}
}

// expireFlowWaits ends the waits for peers that have stopped sending, are too slow, or run release 0.1.0, which does
// not report the end of a full sync.
func (m *Member) expireFlowWaits() {
	now := m.environment.now()
	maps.DeleteFunc(m.flowWaits, func(_ spec.Address, wait *flowWait) bool {
		return now.Sub(wait.lastProgressTime) >= peerDiscoveryTimeout || now.Sub(wait.startTime) >= peerSyncTimeout
	})
}

// listSyncsToReport returns the completion records to send to peer at the end of a full sync that starts now and covers
// the given services.
func (m *Member) listSyncsToReport(peer netip.AddrPort, services map[spec.Address]bool) []wire.CompletedSync {
	state := m.peers[peer]
	if state == nil {
		return nil
	}
	var syncs []wire.CompletedSync
	for service := range services {
		if remote := state.advertisements[service]; remote != nil && remote.CreationTime != 0 {
			syncs = append(syncs, wire.CompletedSync{Service: service, CreationTime: remote.CreationTime})
		}
	}
	return syncs
}
