//go:build linux

package cluster

import (
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Standalone is the [Node] of a balancer without a cluster. Its only action is to mark the data plane as synchronized
// (up to date) while it carries traffic. If the daemon later restarts with peers, it then keeps its own mapping of
// flows to backends rather than copy a peer's.
type Standalone struct {
	isDrained       bool
	needsSyncMarker bool
}

var _ Node = (*Standalone)(nil)

// NewStandalone returns the node of a balancer without a cluster.
func NewStandalone(isDrained bool) *Standalone { return &Standalone{isDrained: isDrained} }

// Tick implements [Node].
func (s *Standalone) Tick(isReachable bool) { s.needsSyncMarker = isReachable && !s.isDrained }

// NextActions implements [Node].
func (s *Standalone) NextActions() (actions Actions, ok bool) {
	actions.MarkSynchronized = s.needsSyncMarker
	s.needsSyncMarker = false
	return actions, actions.MarkSynchronized
}

// SetDrained implements [Node].
func (s *Standalone) SetDrained(isDrained bool) { s.isDrained = isDrained }

// Events returns a nil channel, which never delivers.
func (*Standalone) Events() <-chan Event { return nil }

// HandleEvent does nothing.
func (*Standalone) HandleEvent(Event) {}

// UpdateService does nothing.
func (*Standalone) UpdateService(plan.Service) {}

// RemoveService does nothing.
func (*Standalone) RemoveService(spec.Address) {}

// RecordRejectedFlows does nothing.
func (*Standalone) RecordRejectedFlows(int) {}

// ListPeerOnlyBackends returns nil, because no backend is installed on behalf of a peer.
func (*Standalone) ListPeerOnlyBackends(plan.Service) []spec.Endpoint { return nil }

// RetainBackend does nothing.
func (*Standalone) RetainBackend(spec.BackendKey) {}

// ReleaseBackend returns false.
func (*Standalone) ReleaseBackend(spec.BackendKey) bool { return false }

// ReportBackendActivity does nothing.
func (*Standalone) ReportBackendActivity(spec.BackendKey) {}

// GetDrainBlocker returns "", because no peer can have connections to a draining backend.
func (*Standalone) GetDrainBlocker(spec.BackendKey) string { return "" }

// IsJoining returns false.
func (*Standalone) IsJoining() bool { return false }

// ListServicesAwaitingFlows returns nil, because no peer has flow entries to send.
func (*Standalone) ListServicesAwaitingFlows() []spec.Address { return nil }

// CanSettleSlots returns true, because no peer depends on this node's flow tracking.
func (*Standalone) CanSettleSlots() bool { return true }

// HasSyncedPeer returns false.
func (*Standalone) HasSyncedPeer() bool { return false }

// GetStatus returns the zero Status.
func (*Standalone) GetStatus() Status { return Status{} }

// Close does nothing.
func (*Standalone) Close() {}
