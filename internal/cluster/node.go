//go:build linux

// Package cluster lets a router move a connection from one balancer to another without changing its backend.
//
// A flow hashes to a slot of its service's table, and the slot's owner is a backend. After the owner changes, the slot
// is adopting: it records flow entries, and sends flows without an entry (untracked flows) to the previous owner. Any
// node may receive any packet, so the nodes must agree on each slot's default backend, which receives its untracked
// flows, and must share their flow entries. To that end each node sends its peers its flows and an advertisement of
// each service, with the inputs of the slot table and the adopting slots. docs/cluster.md states the rules.
//
// The package only reads the data plane. The daemon's event loop passes changes and events to a [Node], and then
// executes the [Actions] that the node returns. The package's own goroutines only perform I/O, so a slow peer cannot
// block the loop.
package cluster

import (
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Node is the local balancer's role in a cluster: a [*Member], or a [*Standalone] if no cluster is configured. Its
// methods must be called from one goroutine, the event loop.
type Node interface {
	// Events delivers the events that the loop must pass to HandleEvent.
	Events() <-chan Event
	// HandleEvent processes an event from Events. Its sender is blocked until NextActions has returned false.
	HandleEvent(event Event)
	// Tick performs periodic work, and must be called twice a second. isReachable is true if routers can send traffic
	// to this node.
	Tick(isReachable bool)
	// NextActions returns the next batch of work, or false if there is none. After each event the loop must call it
	// until it returns false, and must execute each batch before the next call, which reads the result from the data
	// plane.
	NextActions() (actions Actions, ok bool)

	// UpdateService records that the given service plan has been installed in the data plane.
	UpdateService(planned plan.Service)
	// RemoveService records that a service has been removed from the data plane.
	RemoveService(address spec.Address)
	// SetDrained records whether the operator has taken this node out of service.
	SetDrained(isDrained bool)
	// RecordRejectedFlows counts flows from [Actions.Imports] for which the flow table had no capacity.
	RecordRejectedFlows(count int)

	// ListPeerOnlyBackends returns, in address order, the backends that are missing from the service plan or are cut in
	// it (not used even for established connections), but that must be installed because a peer keeps connections to
	// them.
	ListPeerOnlyBackends(planned plan.Service) []spec.Endpoint
	// RetainBackend keeps a peer-only backend installed although no connected peer advertises it. The backend stays
	// until ReleaseBackend is called, or until every peer is synchronized and none advertises it.
	RetainBackend(key spec.BackendKey)
	// ReleaseBackend reverses RetainBackend. If it returns true, the caller must install the service again.
	ReleaseBackend(key spec.BackendKey) (wasRetained bool)

	// ReportBackendActivity tells the peers that a draining backend has just received a packet.
	ReportBackendActivity(key spec.BackendKey)
	// GetDrainBlocker returns the reason why a draining backend may still have connections through a peer, or "" if
	// there is no such reason.
	GetDrainBlocker(key spec.BackendKey) string

	// IsJoining reports whether this node is waiting for its peers' state, and therefore must not announce routes.
	IsJoining() bool
	// ListServicesAwaitingFlows returns the newly added services whose flow entries the peers are still sending. This
	// node must not begin to announce routes to them.
	ListServicesAwaitingFlows() []spec.Address
	// CanSettleSlots is false after a start until the peers have sent their state or have timed out. Until then no slot
	// may stop tracking flows, because a peer may depend on the slot's flow entries.
	CanSettleSlots() bool
	// HasSyncedPeer reports whether at least one connected peer has sent its complete state.
	HasSyncedPeer() bool
	// GetStatus describes the cluster and its problems.
	GetStatus() Status

	// Close disconnects from the peers.
	Close()
}
