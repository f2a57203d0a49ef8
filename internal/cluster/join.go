//go:build linux

package cluster

// A slot is a bucket of a service's hash table, and records which backend has the connections that hash to it. A node's
// slots stay up to date while it receives traffic or has a synchronized peer. After a period with neither, it joins: it
// announces no routes, waits for the peers' state, and inherits (copies) the slots' backends from an authoritative
// peer, which is one whose slots are up to date. A peer is synchronized once it has sent its complete state.

import (
	"log/slog"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/mesh"
)

const (
	// staleStateTimeout is how long a node may have neither traffic nor peers before it must join again.
	staleStateTimeout = 30 * time.Second
	// peerDiscoveryTimeout limits the wait for peers that do not respond.
	peerDiscoveryTimeout = 3 * time.Second
	// peerSyncTimeout limits the wait for live peers that have not finished sending their state.
	peerSyncTimeout = time.Minute
)

type joinState struct {
	daemonStartTime time.Time
	// isStartupWaitOver is true once the peers have sent their state, or have timed out, after daemonStartTime. Even a
	// node that need not join waits for them. [Node.CanSettleSlots] returns this value.
	isStartupWaitOver bool
	// startTime is when the node last began joining, or zero if it is not joining.
	startTime time.Time
	// hasAttractedTraffic is true if routers have been able to send traffic here at any time since daemonStartTime.
	hasAttractedTraffic bool
}

// IsJoining implements [Node].
func (m *Member) IsJoining() bool { return !m.join.startTime.IsZero() }

// CanSettleSlots implements [Node]. A slot may settle, that is, stop tracking flows, only after the startup wait for
// the peers, because any peer may depend on its flow entries.
func (m *Member) CanSettleSlots() bool { return m.join.isStartupWaitOver }

// HasSyncedPeer implements [Node].
func (m *Member) HasSyncedPeer() bool {
	for _, peer := range m.peers {
		if peer.isSynced {
			return true
		}
	}
	return false
}

func (m *Member) isPeerSynced(peer mesh.Peer) bool {
	state := m.peers[peer.Address]
	return state != nil && state.isSynced
}

// areAllPeersSynced reports whether every live or configured peer has sent its initial state.
func (m *Member) areAllPeersSynced() bool {
	return !slices.ContainsFunc(m.environment.listPeers(), func(peer mesh.Peer) bool { return !m.isPeerSynced(peer) })
}

// hasUnsyncedLivePeer reports whether a live peer has not sent its initial state.
func (m *Member) hasUnsyncedLivePeer() bool {
	return slices.ContainsFunc(m.environment.listPeers(), func(peer mesh.Peer) bool {
		return peer.Alive && !m.isPeerSynced(peer)
	})
}

// shouldWaitForPeers reports whether a wait for the peers' state that began at waitStart must continue.
func (m *Member) shouldWaitForPeers(waitStart time.Time) bool {
	if m.HasSyncedPeer() && m.areAllPeersSynced() {
		return false
	}
	elapsed := m.environment.now().Sub(waitStart)
	return elapsed < peerDiscoveryTimeout || (elapsed < peerSyncTimeout && m.hasUnsyncedLivePeer())
}

// isLocalStateStale reports whether the slots were last known to be up to date more than staleStateTimeout ago. The
// time is in a pinned BPF map, so it survives a restart of the daemon.
func (m *Member) isLocalStateStale() bool {
	seconds, ok := m.serviceReader.SecondsSinceSync()
	return !ok || time.Duration(seconds)*time.Second > staleStateTimeout
}

// updateJoinState starts joining if the slots may be out of date, and otherwise records that they are up to date.
func (m *Member) updateJoinState(attractsTraffic bool) {
	if attractsTraffic {
		m.join.hasAttractedTraffic = true
	}
	isIsolated := !attractsTraffic && !m.HasSyncedPeer()
	switch {
	case isIsolated && (m.join.hasAttractedTraffic || m.IsJoining()):
		// Each tick restarts the wait for the peers' state, so that the peers get the full timeout once the network has
		// recovered.
		m.startJoining()
	case m.IsJoining():
	case m.isLocalStateStale():
		m.startJoining()
	case isIsolated:
		// A daemon that has just restarted has no BGP session and no peer yet, but the routers keep its routes.
	default:
		m.pending.markSynchronized = true
	}
	m.pending.checkJoinProgress = true
}

func (m *Member) startJoining() {
	m.join.startTime = m.environment.now()
	for address, service := range m.services {
		service.mustInherit = true
		if service.advertisement != nil && service.advertisement.IsAuthoritative {
			m.scheduleSlotUpdate(address)
		}
	}
}

// advanceJoin ends the startup wait, or else the join, if the peers are synchronized or have timed out. It reports
// whether it ended either. It must be called when no slot update is pending, so that the node has inherited the slots'
// backends before it finishes joining.
func (m *Member) advanceJoin() bool {
	switch {
	case !m.join.isStartupWaitOver && !m.shouldWaitForPeers(m.join.daemonStartTime):
		m.join.isStartupWaitOver = true
	case m.IsJoining() && !m.shouldWaitForPeers(m.join.startTime):
		m.finishJoining()
	default:
		return false
	}
	for address := range m.services {
		m.scheduleSlotUpdate(address)
	}
	return true
}

func (m *Member) finishJoining() {
	m.join.startTime = time.Time{}
	m.pending.markSynchronized = true
	for _, service := range m.services {
		service.mustInherit = false
	}
	if m.hasUnsyncedLivePeer() {
		slog.Warn("cluster.joined",
			"reason", "a peer did not send its complete state in time; connections that move from it may break")
	} else {
		slog.Info("cluster.joined", "peers", len(m.peers))
	}
}
