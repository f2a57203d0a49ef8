package plan

import "github.com/lbctl/lbctl/internal/spec"

// Each flow hashes to a slot, whose owner is a backend. After a change of owner the slot is adopting
// until a timeout expires: it tracks its flows, and sends existing connections to the previous owner.
// It is settled once it needs no tracking; see [SlotState]. A node is one load balancer of a cluster,
// and the other nodes are its peers.

// An AdoptionGroup lists the adopting slots of one node that have the same previous owner. It omits slots whose
// previous owner is also their current owner.
type AdoptionGroup struct {
	PreviousOwner spec.Endpoint
	// Unexpired is set until the slots' timeout expires. After that, they remain adopting only because of a peer.
	Unexpired bool
	Slots     []uint32
}

// PeerConstraints lists the slots of a service that must keep tracking flows for the other nodes
// of a cluster. A nil pointer is equivalent to empty sets.
type PeerConstraints struct {
	// OwnerMismatch contains the slots that have a different owner on some peer.
	OwnerMismatch SlotSet
	// Adopting contains the slots in an [AdoptionGroup] of some peer.
	Adopting SlotSet
	// Unexpired is the subset of Adopting whose timeout has not expired on some peer.
	Unexpired SlotSet
}

// NewPeerConstraints returns empty constraints for a table of slotCount slots.
func NewPeerConstraints(slotCount int) *PeerConstraints {
	return &PeerConstraints{
		OwnerMismatch: NewSlotSet(slotCount),
		Adopting:      NewSlotSet(slotCount),
		Unexpired:     NewSlotSet(slotCount),
	}
}

// AddAdoptions adds the adopting slots that one peer advertises.
func (p *PeerConstraints) AddAdoptions(groups []AdoptionGroup) {
	for _, group := range groups {
		for _, index := range group.Slots {
			p.Adopting.Add(int(index))
			if group.Unexpired {
				p.Unexpired.Add(int(index))
			}
		}
	}
}

// IsConstrained reports whether the slot at index must not become settled, because on some peer it has a different
// owner or is adopting.
func (p *PeerConstraints) IsConstrained(index int) bool {
	return p != nil && (p.OwnerMismatch.Has(index) || p.Adopting.Has(index))
}

// AgeSlot ends the adopting state of slot when its timeout expires, unless p contains the slot's index. now and
// timeout are in seconds. If the returned slot is adopting, the caller must call AgeSlot again after recheckAfter
// seconds.
//
// A router may send any connection to any node. Therefore every node keeps a slot's previous owner
// until the timeout has expired on all nodes, and keeps tracking flows while any node still sends untracked flows
// to the previous owner.
func (p *PeerConstraints) AgeSlot(slot Slot, index int, now uint32, timeout uint16) (aged Slot, recheckAfter uint32) {
	aged, remaining := slot.ApplyTimeout(now, timeout)
	defaultBackend := slot.DefaultBackend()
	// A change of the constraints triggers an earlier call, so this interval can be long.
	interval := max(1, uint32(timeout)/16)
	switch {
	case p == nil || defaultBackend == NoBackend:
	case p.OwnerMismatch.Has(index):
		// The timeout keeps restarting while the nodes disagree on the owner.
		return slot.RestartAdoption(defaultBackend, now), interval
	case aged.IsAdopting():
	case defaultBackend != slot.Owner && p.Unexpired.Has(index):
		// The previous owner stays until the timeout has expired on every node.
		expired, validFor := keepTimeoutExpired(slot, now, timeout)
		return expired, min(interval, validFor)
	case p.Adopting.Has(index) && slot.Owner != NoBackend:
		// The slot tracks flows while a peer sends untracked flows to its previous owner.
		return slot.RestartAdoption(slot.Owner, now), interval
	}
	return aged, remaining
}

// keepTimeoutExpired returns slot with a timeout that expires exactly at now. The caller must call this function
// again after validFor seconds; otherwise the 16-bit AdoptionStart wraps and the timeout appears to restart.
func keepTimeoutExpired(slot Slot, now uint32, timeout uint16) (expired Slot, validFor uint32) {
	duration := uint32(timeout) + timeoutMarginSeconds
	slot.AdoptionStart = uint16(now - duration)
	// validFor is a quarter of the time until AdoptionStart wraps. The rest is a margin for a delayed call.
	untilWrap := maxElapsedSeconds - int(duration)
	return slot, uint32(max(1, untilWrap/4))
}
