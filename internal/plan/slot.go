package plan

// A BackendID identifies a backend within its service on this node. It does not change while
// the backend exists.
type BackendID uint16

// NoBackend is the owner of every slot of a service that has no serving backend.
const NoBackend BackendID = 0

// A SlotState determines how the XDP program selects a backend for the flows that hash to a slot.
//
//	             owner changes               adoption ends
//	settled ----------------------> adopting -------------> holding
//	   ^                               ^   owner changes     |  |
//	   |                               +---------------------+  |
//	   +--------------------------------------------------------+
//	            no flow entry differs from the owner
type SlotState string

// The slot states, spelled as users see them.
const (
	// SlotSettled sends every packet to the owner, without a flow table lookup.
	SlotSettled SlotState = "settled"
	// SlotAdopting is the state after a change of owner, in which each flow gets a flow entry. A new flow
	// goes to the owner, and an existing flow without an entry goes to the previous owner.
	SlotAdopting SlotState = "adopting"
	// SlotHolding creates no flow entries. A flow with an entry goes to that entry's backend, and a flow without
	// one goes to the owner.
	SlotHolding SlotState = "holding"
)

// A Slot is one entry of a service's hash table. Its Owner is the backend for the new flows that
// hash to it. Its methods implement the state transitions that the daemon makes; docs/tracking.md
// also describes those of the XDP program. An adoption is the period that a slot spends in state [SlotAdopting].
// Every timestamp and timeout is in seconds.
//
// Invariant: a connection without a flow entry belongs to PreviousOwner in an adopting slot,
// and to Owner in any other slot.
type Slot struct {
	Owner BackendID
	// PreviousOwner is NoBackend unless the slot is adopting.
	PreviousOwner BackendID
	// AdoptionStart is the low 16 bits of the time, in seconds, at which the adoption timeout
	// last started.
	AdoptionStart uint16
	// Unsettled is set while the slot is adopting or holding.
	Unsettled bool
}

const (
	// maxElapsedSeconds is the longest time that the 16-bit AdoptionStart can measure. The last
	// 600 values before the wrap denote a start in the future, which occurs when the XDP program
	// restarts the timeout after the daemon has read the clock.
	maxElapsedSeconds = 1<<16 - 600
	// timeoutMarginSeconds extends each adoption, because both timestamps are rounded down and
	// the clock is read before the slot changes.
	timeoutMarginSeconds = 2
)

// State returns the state of s.
func (s Slot) State() SlotState {
	switch {
	case s.IsAdopting():
		return SlotAdopting
	case s.IsHolding():
		return SlotHolding
	}
	return SlotSettled
}

// IsAdopting reports whether s is in state [SlotAdopting].
func (s Slot) IsAdopting() bool { return s.PreviousOwner != NoBackend }

// IsHolding reports whether s is in state [SlotHolding].
func (s Slot) IsHolding() bool { return s.Unsettled && !s.IsAdopting() }

// DefaultBackend returns the backend of the untracked flows of s, which are those without a flow entry.
func (s Slot) DefaultBackend() BackendID {
	if s.IsAdopting() {
		return s.PreviousOwner
	}
	return s.Owner
}

// Settle returns s in state [SlotSettled].
func (s Slot) Settle() Slot { return Slot{Owner: s.Owner} }

// RestartAdoption returns s in state [SlotAdopting] with the given previous owner, and with a timeout that starts
// at the time now.
func (s Slot) RestartAdoption(previousOwner BackendID, now uint32) Slot {
	return Slot{Owner: s.Owner, PreviousOwner: previousOwner, AdoptionStart: uint16(now), Unsettled: true}
}

// endAdoption turns an adopting slot into a holding slot, and keeps any other state.
func (s Slot) endAdoption() Slot { return Slot{Owner: s.Owner, Unsettled: s.Unsettled} }

// getElapsedSeconds returns the time from AdoptionStart to now.
func (s Slot) getElapsedSeconds(now uint32) uint32 {
	elapsed := uint32(uint16(now) - s.AdoptionStart)
	if elapsed > maxElapsedSeconds {
		return 0
	}
	return elapsed
}

// A Reassignment describes the update of a service's backends for which [Slot.Reassign] is called.
type Reassignment struct {
	// Retained is indexed by BackendID, and is true for each backend that the service still has.
	Retained []bool
	// Untracked is set if the service does not use the flow table, so that a slot changes its owner without
	// entering state [SlotAdopting].
	Untracked bool
	// Now is the time of the change, in seconds.
	Now uint32
}

// Reassign returns s with the given owner, in the state that results from the update that the argument change
// describes.
func (s Slot) Reassign(owner BackendID, change Reassignment) Slot {
	// An adoption ends when the previous owner is removed.
	if s.IsAdopting() && !change.Retained[s.PreviousOwner] {
		s = s.endAdoption()
	}
	// A change of owner starts an adoption, but a running adoption keeps its previous owner.
	if owner != s.Owner && !s.IsAdopting() && change.Retained[s.Owner] && !change.Untracked {
		s = s.RestartAdoption(s.Owner, change.Now)
	}
	s.Owner = owner
	return s
}

// ApplyTimeout ends the adoption of s if its timeout has expired at the time now, or if the previous owner is the
// owner again. remaining is the number of seconds until expiry, or 0 if aged is not adopting.
func (s Slot) ApplyTimeout(now uint32, timeout uint16) (aged Slot, remaining uint32) {
	elapsed := s.getElapsedSeconds(now)
	duration := uint32(timeout) + timeoutMarginSeconds
	if !s.IsAdopting() || s.PreviousOwner == s.Owner || elapsed >= duration {
		return s.endAdoption(), 0
	}
	return s, duration - elapsed
}

// MergeProgramUpdate returns s with the changes that the XDP program made to oldCopy during an upgrade. oldCopy is
// the same slot in the old program's BPF maps.
//
// The program changes an adopting slot only when it fails to create a flow entry. It then
// restarts the timeout, or ends the adoption if the previous owner is down or draining.
// previousUnavailable is true if the previous owner of s is down or draining.
func (s Slot) MergeProgramUpdate(oldCopy Slot, now uint32, previousUnavailable bool) Slot {
	switch {
	case !s.IsAdopting():
	case oldCopy.PreviousOwner == s.PreviousOwner && oldCopy.getElapsedSeconds(now) < s.getElapsedSeconds(now):
		s.AdoptionStart = oldCopy.AdoptionStart
	case oldCopy.IsHolding() && oldCopy.Owner == s.Owner && previousUnavailable:
		return oldCopy
	}
	return s
}
