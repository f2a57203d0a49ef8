//go:build linux

package servicemap

import (
	"iter"
	"math"

	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. A settled slot tracks no flows. A change
// of owner makes it adopting: its existing flows stay on the previous owner, and every flow gets an entry in the flow
// table. That period, the adoption, lasts one idle timeout. The slot is then holding, and only uses the existing
// entries. It settles again once all its entries refer to the owner.

// A slotSummary caches what the last pass over a service's slots found, so that maintenance can skip most services.
type slotSummary struct {
	// mayBeUnsettled is false only if every slot is settled.
	mayBeUnsettled bool
	hasHolding     bool
	// nextAgingTime is the earliest time, on the program's clock, at which an adoption may end.
	nextAgingTime uint32
}

// requestAging discards the summary, so that the next call of AgeOneService examines the slots.
func (s *Service) requestAging() { s.summary = slotSummary{mayBeUnsettled: true} }

// MayHaveUnsettledSlots returns false if every slot is known to be settled.
func (s *Service) MayHaveUnsettledSlots() bool { return s.summary.mayBeUnsettled }

// HasHoldingSlots reports whether a slot is known to be holding,
// and therefore waits for a sweep of the flow table to settle it.
func (s *Service) HasHoldingSlots() bool { return s.summary.hasHolding }

func (s *Service) getSlotRange() pagestore.SlotRange {
	return pagestore.SlotRange{PageIndex: int(s.record.PageIndex), First: int(s.record.FirstSlot), Count: s.SlotCount()}
}

// readSlots passes the slots of s to the callback, which must not modify or retain them.
func (s *Service) readSlots(read func(pagestore.SlotTable)) error {
	return s.pages.WithSlots(s.getSlotRange(), func(table pagestore.SlotTable) error {
		read(table)
		return nil
	})
}

// modifySlots passes the slots of s to the callback, which must not retain them.
func (s *Service) modifySlots(modify func(pagestore.SlotTable) error) error {
	s.unsettledCounts = nil
	return s.pages.WithSlots(s.getSlotRange(), modify)
}

// ReadSlot returns the slot at index.
func (s *Service) ReadSlot(index int) (slot plan.Slot, _ error) {
	err := s.readSlots(func(table pagestore.SlotTable) { slot = table.Slot(index) })
	return slot, err
}

// VisitUnsettledSlots calls visit for each adopting or holding slot, in order of index.
func (s *Service) VisitUnsettledSlots(visit func(index int, slot plan.Slot)) error {
	return s.readSlots(func(table pagestore.SlotTable) {
		for index := range table.UnsettledIndexes {
			visit(index, table.Slot(index))
		}
	})
}

func markUnsettled(slot plan.Slot) plan.Slot {
	slot.Unsettled = true
	return slot
}

// EnableFlowLookup makes the settled slot at index holding, so that its packets are looked up in the flow table.
func (s *Service) EnableFlowLookup(index int) error {
	return s.modifySlots(func(table pagestore.SlotTable) error {
		table.Update(index, markUnsettled)
		s.revision++
		s.summary.mayBeUnsettled = true
		s.summary.hasHolding = true
		return nil
	})
}

// SettleSlots makes the given slots settled. Every live flow entry in them must refer to the slot's owner.
func (s *Service) SettleSlots(indexes plan.SlotSet) error {
	return s.modifySlots(func(table pagestore.SlotTable) error {
		for index := range table.UnsettledIndexes {
			if indexes.Has(index) {
				table.Update(index, plan.Slot.Settle)
			}
		}
		s.requestAging()
		return nil
	})
}

// AgeOneService ends the expired adoptions of one service whose nextAgingTime has been reached.
// It reports whether it found such a service.
func (m *Map) AgeOneService() (bool, error) {
	now, err := m.loader.ReadClock()
	if err != nil {
		return false, err
	}
	for _, s := range m.services {
		if s.summary.mayBeUnsettled && now >= s.summary.nextAgingTime {
			return true, s.ageSlots(now)
		}
	}
	return false, nil
}

// ageSlots ends the adoptions that have timed out (rule 3 in docs/tracking.md). It starts an adoption in each slot that
// is adopting, or has another owner, on a cluster peer.
func (s *Service) ageSlots(now uint32) error {
	timeout := s.AdoptionTimeout()
	summary := slotSummary{nextAgingTime: math.MaxUint32}
	return s.modifySlots(func(table pagestore.SlotTable) error {
		for index := range s.selectSlotsToAge(table) {
			table.Update(index, func(current plan.Slot) plan.Slot {
				aged, recheckAfter := s.peerConstraints.AgeSlot(current, index, now, timeout)
				summary.mayBeUnsettled = true
				if !aged.IsAdopting() {
					summary.hasHolding = true
					return aged
				}
				if !current.IsAdopting() {
					s.revision++
				}
				summary.nextAgingTime = min(summary.nextAgingTime, now+recheckAfter)
				return aged
			})
		}
		s.summary = summary
		s.slotVersion++
		return nil
	})
}

// selectSlotsToAge returns the indexes of the slots that are not settled here, or that are adopting or have another
// owner on a cluster peer.
func (s *Service) selectSlotsToAge(table pagestore.SlotTable) iter.Seq[int] {
	if s.peerConstraints == nil {
		return table.UnsettledIndexes
	}
	return func(yield func(int) bool) {
		for index := range table.Len() {
			if (table.IsUnsettled(index) || s.peerConstraints.IsConstrained(index)) && !yield(index) {
				return
			}
		}
	}
}
