//go:build linux

package pagestore

import (
	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/plan"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed. An adoption records the previous owner and the time of the change. A page is a BPF map that holds the
// slots and backend records of several services.

// A SlotRange locates a service's slots.
type SlotRange struct {
	PageIndex int
	// First is the index of the service's first slot within the page.
	First, Count int
}

// A SlotTable gives access to a service's slots for the duration of one [Store.WithSlots] call.
type SlotTable struct {
	// memory is emptied when the call returns. A retained SlotTable, or a copy of one, then panics on access instead
	// of touching memory that may have been unmapped or reused for another page.
	memory *slotMemory
}

type slotMemory struct {
	// owners holds each slot's owner and its bpf.SlotUnsettled flag.
	owners []uint16
	// adoptions is meaningful only for unsettled slots.
	adoptions []bpf.Adoption
}

func newSlotTable(page *bpf.BalancerPage, slots SlotRange) SlotTable {
	return SlotTable{&slotMemory{
		owners:    page.SlotOwners[slots.First:][:slots.Count],
		adoptions: page.SlotAdoptions[slots.First:][:slots.Count],
	}}
}

// WithSlots calls use with the given slots. Their page stays mapped until use returns, even if use accesses other pages
// through the store.
func (s *Store) WithSlots(slots SlotRange, use func(SlotTable) error) error {
	return s.pages.withMemory(slots.PageIndex, func(memory []byte) error {
		table := newSlotTable(bpf.AsPage(memory).BalancerPage, slots)
		defer func() { *table.memory = slotMemory{} }()
		return use(table)
	})
}

// Len returns the number of slots.
func (t SlotTable) Len() int { return len(t.memory.owners) }

// Owner returns the owner of the slot at index.
func (t SlotTable) Owner(index int) plan.BackendID {
	return plan.BackendID(t.memory.owners[index] &^ bpf.SlotUnsettled)
}

// IsUnsettled reports whether the slot at index is adopting or holding.
func (t SlotTable) IsUnsettled(index int) bool { return t.memory.owners[index] >= bpf.SlotUnsettled }

// Slot returns the slot at index.
func (t SlotTable) Slot(index int) plan.Slot {
	if !t.IsUnsettled(index) {
		return plan.Slot{Owner: t.Owner(index)}
	}
	return decodeSlot(t.memory.owners[index], t.memory.adoptions[index].Load())
}

func decodeSlot(ownerWord uint16, adoption bpf.Adoption) plan.Slot {
	slot := plan.Slot{Owner: plan.BackendID(ownerWord &^ bpf.SlotUnsettled), Unsettled: ownerWord >= bpf.SlotUnsettled}
	if slot.Unsettled {
		slot.PreviousOwner = plan.BackendID(adoption.PreviousOwner)
		slot.AdoptionStart = adoption.StartTime
	}
	return slot
}

// Initialize makes every slot settled, with the owner backendIDs[owners[index]]. It uses plain stores, so the service
// must not be visible to the program yet.
func (t SlotTable) Initialize(owners []uint16, backendIDs []plan.BackendID) {
	ownerWords := t.memory.owners
	clear(ownerWords)
	clear(t.memory.adoptions)
	for index, owner := range owners {
		ownerWords[index] = uint16(backendIDs[owner])
	}
}

// Update replaces the slot at index by the result of transition. It writes the previous owner before the owner, so the
// program never sees the new owner without the matching previous owner. If the program changes the slot meanwhile,
// transition is called again.
func (t SlotTable) Update(index int, transition func(plan.Slot) plan.Slot) {
	ownerWord := &t.memory.owners[index]
	adoption := &t.memory.adoptions[index]
	for {
		current := adoption.Load()
		slot := transition(decodeSlot(*ownerWord, current))
		next := bpf.Adoption{PreviousOwner: uint16(slot.PreviousOwner), StartTime: slot.AdoptionStart}
		if next != current && !adoption.CompareAndSwap(current, next) {
			continue
		}
		nextOwnerWord := uint16(slot.Owner)
		if slot.Unsettled {
			nextOwnerWord |= bpf.SlotUnsettled
		}
		if nextOwnerWord != *ownerWord {
			bpf.StoreUint16(ownerWord, nextOwnerWord)
		}
		return
	}
}

// UnsettledIndexes is an iterator over the indexes of the adopting and holding slots, in increasing order.
func (t SlotTable) UnsettledIndexes(yield func(index int) bool) {
	for index := t.findUnsettled(0); index < t.Len(); index = t.findUnsettled(index + 1) {
		if !yield(index) {
			return
		}
	}
}

// findUnsettled returns the index of the first unsettled slot at or after start, or Len if there is none.
func (t SlotTable) findUnsettled(start int) int {
	// Unsettled slots are usually rare, so eight slots are tested at a time.
	const stride = 8
	rest := t.memory.owners[start:]
	for len(rest) > stride && rest[0]|rest[1]|rest[2]|rest[3]|rest[4]|rest[5]|rest[6]|rest[7] < bpf.SlotUnsettled {
		rest = rest[stride:]
	}
	for len(rest) > 0 && rest[0] < bpf.SlotUnsettled {
		rest = rest[1:]
	}
	return t.Len() - len(rest)
}
