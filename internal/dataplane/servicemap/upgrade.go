//go:build linux

package servicemap

import (
	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
)

// An upgrade converts the pinned maps of the previous XDP program to this release's format. That program keeps writing
// to its own maps until it is replaced. A page is a BPF map that holds the slots (hash buckets), backend records and
// counters of several services. An unsettled slot is one that is moving to another backend.

// MergePreviousProgram copies what the previous program has written since the last call: counters, and the changes
// that it makes to slots when the flow table is full. It may be called only during a layout upgrade.
func (m *Map) MergePreviousProgram() error {
	now, err := m.loader.ReadClock()
	if err != nil {
		return err
	}
	previousState := m.loader.Upgrade().ReadPreviousState()
	servicesByPage := map[int][]*Service{}
	for _, s := range m.services {
		previous := &previousState.Services[s.id]
		// If the slots differ, this daemon has recreated the service, and the previous slots do not apply to it.
		if hasSameSlots(previous, s.record) {
			s.record.UntrackedUntil = max(s.record.UntrackedUntil, previous.UntrackedUntil)
			pageIndex := int(s.record.PageIndex)
			servicesByPage[pageIndex] = append(servicesByPage[pageIndex], s)
		}
	}
	for pageIndex, services := range servicesByPage {
		if err := m.mergePreviousPage(pageIndex, services, now); err != nil {
			return err
		}
	}
	return m.pages.MergePreviousCounters()
}

// FinishUpgrade releases the previous program's pages, if any are open.
func (m *Map) FinishUpgrade() { m.pages.ClosePreviousPages() }

func hasSameSlots(a, b *bpf.Service) bool {
	return a.HashSeed == b.HashSeed && a.PageIndex == b.PageIndex &&
		a.FirstSlot == b.FirstSlot && a.SlotCount == b.SlotCount
}

func (m *Map) mergePreviousPage(pageIndex int, services []*Service, now uint32) error {
	page, exists, err := m.pages.ReadPreviousPage(pageIndex)
	if err != nil || !exists {
		return err
	}
	for _, s := range services {
		if err := s.mergePreviousSlots(page.Slots(s.getSlotRange()), now); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) mergePreviousSlots(previous pagestore.SlotTable, now uint32) error {
	records, err := s.readBackendRecords()
	if err != nil {
		return err
	}
	return s.modifySlots(func(table pagestore.SlotTable) error {
		for index := range previous.UnsettledIndexes {
			table.Update(index, func(slot plan.Slot) plan.Slot {
				isUnavailable := records[slot.PreviousOwner].Flags&(bpf.BackendDown|bpf.BackendDraining) != 0
				return slot.MergeProgramUpdate(previous.Slot(index), now, isUnavailable)
			})
		}
		return nil
	})
}
