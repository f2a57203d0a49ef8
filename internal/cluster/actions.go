//go:build linux

package cluster

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. After its
// owner changes, a slot is adopting: it records flow entries, and sends older flows to the previous owner. An untracked
// flow is one without a flow entry. A peer-only backend is not in this node's configuration, but is installed because a
// cluster peer has connections to it. node.go introduces the protocol.

import (
	"maps"
	"slices"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Actions is a batch of work for the event loop, the daemon's goroutine that writes to the data plane. The loop must
// execute the fields in order.
type Actions struct {
	// Reconcile lists services to plan and install again, because their peer-only backends have changed.
	Reconcile []spec.Address
	// SlotUpdate may be nil. A batch has only one, because its size is proportional to the number of slots.
	SlotUpdate *SlotUpdate
	// Imports holds flows from peers to add to the flow table.
	Imports []wire.FlowBatch
	// ActiveBackends lists draining backends to which a peer has just forwarded packets.
	ActiveBackends []spec.BackendKey
	// MarkSynchronized stores the current time, as the last time at which the slots were up to date, in a pinned BPF
	// map, which outlives the daemon.
	MarkSynchronized bool
}

// A SlotUpdate changes the slots of one installed service. Its fields must be executed in order.
type SlotUpdate struct {
	Service spec.Address
	// RestartAdoptions restarts the timeout of each adopting slot.
	RestartAdoptions bool
	// MarkUsed records that a peer has forwarded packets for the service.
	MarkUsed bool
	// DefaultBackends, unless it is nil, gives the backend for each slot's untracked flows. It implies MarkUsed.
	DefaultBackends []spec.Endpoint
	// SetConstraints replaces the service's peer constraints by Constraints, which is nil if there are none. The
	// constraints list the slots that must keep tracking flows because, on a peer, the same slot is adopting or has
	// another owner.
	SetConstraints bool
	Constraints    *plan.PeerConstraints
}

// pendingWork is the input of [Member.NextActions], which processes the fields in order.
type pendingWork struct {
	// advertisement is the next description of a service to send to the peers. It can be completed only after the loop
	// has executed the previous batch's SlotUpdate. reconciles and slotUpdates hold the services that await the action
	// of the same name.
	advertisement *advertisement
	reconciles    map[spec.Address]bool
	slotUpdates   map[spec.Address]bool
	// checkJoinProgress and checkFlowRefresh request calls of advanceJoin and refreshFlowsIfDue. Both depend on the
	// slots and the advertisements, so they run when no slot update is pending.
	checkJoinProgress, checkFlowRefresh bool

	imports          []wire.FlowBatch
	activeBackends   []spec.BackendKey
	markSynchronized bool
	// acknowledgments holds the completion channels of the events that caused this work.
	acknowledgments []chan<- struct{}
}

func newPendingWork() pendingWork {
	return pendingWork{reconciles: map[spec.Address]bool{}, slotUpdates: map[spec.Address]bool{}}
}

func (p *pendingWork) removeService(address spec.Address) {
	delete(p.reconciles, address)
	delete(p.slotUpdates, address)
	if p.advertisement != nil && p.advertisement.Service == address {
		p.advertisement = nil
	}
}

// scheduleSlotUpdate recomputes the constraints and the advertisement of an installed service in a later batch.
func (m *Member) scheduleSlotUpdate(address spec.Address) { m.pending.slotUpdates[address] = true }

// NextActions implements [Node]. It returns the next batch of pending work, or false if there is none.
func (m *Member) NextActions() (actions Actions, ok bool) {
	pending := &m.pending
	for {
		switch {
		case pending.advertisement != nil:
			logSyncError(m.publishAdvertisement(pending.advertisement))
			pending.advertisement = nil
		case len(pending.reconciles) > 0:
			actions.Reconcile = slices.Collect(maps.Keys(pending.reconciles))
			clear(pending.reconciles)
			return actions, true
		case len(pending.slotUpdates) > 0:
			service := m.services[takeAnyKey(pending.slotUpdates)]
			pending.advertisement = newAdvertisement(service)
			return Actions{SlotUpdate: m.buildSlotUpdate(service, pending.advertisement)}, true
		case pending.checkJoinProgress:
			pending.checkJoinProgress = m.advanceJoin()
		case pending.checkFlowRefresh:
			pending.checkFlowRefresh = false
			logSyncError(m.refreshFlowsIfDue())
		case len(pending.imports) > 0 || len(pending.activeBackends) > 0 || pending.markSynchronized:
			return pending.takeFinalBatch(), true
		default:
			pending.acknowledgeEvents()
			return Actions{}, false
		}
	}
}

// takeFinalBatch returns the actions that cause no further work. Imports must follow the reconciles, which install
// the backends that the flows refer to.
func (p *pendingWork) takeFinalBatch() Actions {
	actions := Actions{Imports: p.imports, ActiveBackends: p.activeBackends, MarkSynchronized: p.markSynchronized}
	p.imports = nil
	p.activeBackends = nil
	p.markSynchronized = false
	return actions
}

func (p *pendingWork) acknowledgeEvents() {
	for _, completed := range p.acknowledgments {
		close(completed)
	}
	p.acknowledgments = nil
}

// takeAnyKey removes an arbitrary key from set, which must not be empty, and returns it.
func takeAnyKey(set map[spec.Address]bool) (key spec.Address) {
	for key = range set {
		break
	}
	delete(set, key)
	return key
}
