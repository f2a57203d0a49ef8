//go:build linux

package cluster

import (
	"fmt"

	"github.com/lbctl/lbctl/internal/spec"
)

// ReportBackendActivity implements [Node]. It notifies the peers that the draining backend that key identifies has just
// received a packet.
func (m *Member) ReportBackendActivity(key spec.BackendKey) {
	for _, outbox := range m.outboxes {
		outbox.addActiveBackend(key)
	}
}

// GetDrainBlocker implements [Node]. It returns why the draining backend that key identifies may still have connections
// through a peer, and so is not yet safe to remove, or "" if there is no such reason.
func (m *Member) GetDrainBlocker(key spec.BackendKey) string {
	if m.IsJoining() || !m.CanSettleSlots() {
		return "this balancer is waiting for its peers' state"
	}
	for _, address := range m.listPeerAddresses() {
		peer := m.peers[address]
		switch backend, found := peer.advertisements[key.Service].findBackend(key.Backend); {
		case found && !peer.isSynced:
			return fmt.Sprintf("peer %s is not synchronized", address)
		case found && !backend.Config.Draining():
			return fmt.Sprintf("peer %s has not drained the backend", address)
		}
	}
	return ""
}
