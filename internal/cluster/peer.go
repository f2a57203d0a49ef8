//go:build linux

package cluster

// An advertisement is a node's description of one service: its backends and the other inputs of its hash table. A
// peer's stream starts with its initial state: all of its advertisements and flows.

import (
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/spec"
)

// disconnectedPeerTimeout is how long a disconnected peer is assumed to keep forwarding with its last advertisements.
const disconnectedPeerTimeout = staleStateTimeout

// A peerState holds what has been received from one peer.
type peerState struct {
	nodeInfo       wire.NodeInfo
	advertisements map[spec.Address]*advertisement
	// unconfirmedServices holds the services that an earlier stream advertised and that the current stream has not
	// advertised yet.
	unconfirmedServices map[spec.Address]bool
	// isSynced is true if the peer is connected and has sent its initial state.
	isSynced bool
	// disconnectTime is when the peer's stream ended, or zero while it is open.
	disconnectTime    time.Time
	receivedFlowCount uint64
}

func (p *peerState) isConnected() bool { return p.disconnectTime.IsZero() }

// listPeerAddresses returns the keys of m.peers in order.
func (m *Member) listPeerAddresses() []netip.AddrPort {
	return slices.SortedFunc(maps.Keys(m.peers), netip.AddrPort.Compare)
}

// connectPeer prepares for a new stream from the peer at address. The advertisements from its previous stream remain
// valid until the new one replaces them or completes its initial state.
func (m *Member) connectPeer(address netip.AddrPort) {
	peer := &peerState{advertisements: map[spec.Address]*advertisement{}, unconfirmedServices: map[spec.Address]bool{}}
	if previous := m.peers[address]; previous != nil {
		peer.advertisements = previous.advertisements
		peer.receivedFlowCount = previous.receivedFlowCount
	}
	for service := range peer.advertisements {
		peer.unconfirmedServices[service] = true
	}
	m.peers[address] = peer
	delete(m.incompatiblePeers, address)
}

// disconnectPeer records that reading from the peer at address has ended with the error cause.
func (m *Member) disconnectPeer(address netip.AddrPort, cause error) {
	slog.Warn("peer.lost", "peer", address)
	if versionErr, ok := errors.AsType[*wire.UnsupportedVersionError](cause); ok {
		slog.Warn("cannot read a peer's state; upgrade this balancer", "peer", address, "error", versionErr)
		m.incompatiblePeers[address] = versionErr.Error() + "; upgrade this balancer"
	}
	peer := m.peers[address]
	peer.disconnectTime = m.environment.now()
	peer.isSynced = false
	for _, remote := range peer.advertisements {
		m.retainAdvertisedBackends(remote)
	}
}

// removeExpiredPeers discards the state of peers that have been disconnected for disconnectedPeerTimeout.
func (m *Member) removeExpiredPeers() {
	for address, peer := range m.peers {
		if peer.isConnected() || m.environment.now().Sub(peer.disconnectTime) < disconnectedPeerTimeout {
			continue
		}
		delete(m.peers, address)
		for serviceAddress := range peer.advertisements {
			if service := m.services[serviceAddress]; service != nil {
				// The peer may have recorded flow entries after a backend change, and never sent them. This node needs
				// a full idle timeout to see and record those flows itself.
				service.mustRestartAdoptions = true
				m.scheduleReconcileIfBackendsDiffer(service)
				m.scheduleSlotUpdate(serviceAddress)
			}
		}
	}
}

// applyMessage processes a message from the peer at address. It ignores a message of an unknown kind.
func (m *Member) applyMessage(address netip.AddrPort, message wire.Message) {
	peer := m.peers[address]
	switch {
	case message.Advertisement != nil:
		m.setPeerAdvertisement(address, message.Advertisement.Service, (*advertisement)(message.Advertisement))
	case message.NodeInfo != nil:
		peer.nodeInfo = *message.NodeInfo
	case message.RemovedService != nil:
		m.setPeerAdvertisement(address, *message.RemovedService, nil)
	case message.Flows != nil:
		peer.receivedFlowCount += uint64(len(message.Flows.Flows))
		m.recordFlowProgress(message.Flows)
		if service := m.services[message.Flows.Service]; service != nil && !service.plan.Untracked() {
			m.pending.imports = append(m.pending.imports, *message.Flows)
		}
	case message.ActiveBackends != nil:
		m.pending.activeBackends = append(m.pending.activeBackends, message.ActiveBackends...)
	case message.CompletedSyncs != nil:
		m.completeFullSyncs(address, message.CompletedSyncs)
	case message.SyncComplete:
		m.completePeerSync(address)
	}
}

func (m *Member) completePeerSync(address netip.AddrPort) {
	peer := m.peers[address]
	for service := range peer.unconfirmedServices {
		m.setPeerAdvertisement(address, service, nil)
	}
	slog.Info("peer.synced", "peer", address, "version", peer.nodeInfo.Release)
	peer.isSynced = true
	if len(m.retainedBackends) > 0 && m.areAllPeersSynced() {
		m.releaseAllBackends()
	}
	m.pending.checkJoinProgress = true
}

// setPeerAdvertisement replaces a peer's advertisement of a service. next is nil if the peer lacks the service.
func (m *Member) setPeerAdvertisement(peerAddress netip.AddrPort, serviceAddress spec.Address, next *advertisement) {
	peer := m.peers[peerAddress]
	previous := peer.advertisements[serviceAddress]
	delete(peer.unconfirmedServices, serviceAddress)
	if next == nil {
		delete(peer.advertisements, serviceAddress)
	} else {
		peer.advertisements[serviceAddress] = next
	}

	service := m.services[serviceAddress]
	if service == nil {
		return
	}
	m.releaseRemovedBackends(serviceAddress, previous, next)
	m.scheduleReconcileIfBackendsDiffer(service)
	m.scheduleSlotUpdate(serviceAddress)
	if outbox := m.outboxes[peerAddress]; outbox != nil && isNewlyCreated(previous, next) {
		outbox.requestFullSync(serviceAddress)
	}
}

// isNewlyCreated reports whether a peer has created a service between two of its advertisements, either of which may
// be nil. The peer then lacks the service's flows.
func isNewlyCreated(previous, next *advertisement) bool {
	return next != nil && next.CreationTime != 0 && (previous == nil || previous.CreationTime != next.CreationTime)
}
