//go:build linux

package servicemap

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A page is a BPF map that holds the slots (hash buckets), backend records and counters of several services. A service
// gets one range of slots, and its backend records in groups of bpf.BackendsPerGroup.

// Free IDs, groups and slot ranges are derived from the services' records on every allocation, so there is no free
// list that a crash could corrupt. Group 0 means "no group" and is never allocated.

func newCapacityError(resource string) error {
	return fmt.Errorf("allocate %s: %w; remove some services or backends", resource, ErrCapacityExhausted)
}

// Reserve creates the pages that the planned services need. It creates them concurrently, whereas [Map.Install] would
// create them one at a time.
func (m *Map) Reserve(planned []plan.Service) error {
	groupCount := 1 // Group 0.
	slotCount := 0
	for _, service := range planned {
		if m.services[service.Address] == nil {
			groupCount += 1 + len(service.Backends)/bpf.BackendsPerGroup
			slotCount += service.Slots
		}
	}
	if groupCount <= bpf.GroupsPerPage && slotCount <= int(bpf.SlotsPerPage) {
		return nil
	}
	for _, s := range m.services {
		groupCount += len(s.getGroups())
		slotCount += s.SlotCount()
	}
	pageCount := 1 + max((groupCount-1)/bpf.GroupsPerPage, (slotCount-1)/int(bpf.SlotsPerPage))
	if pageCount > bpf.MaxPages {
		return newCapacityError(fmt.Sprintf("%d pages", pageCount))
	}
	// The pages stay unused if the caller does not install the services.
	m.mayHaveUnusedPages = true
	if pageCount <= m.pages.PageCount() {
		return nil
	}
	indexes := make([]int, pageCount)
	for i := range indexes {
		indexes[i] = i
	}
	return m.pages.Allocate(indexes...)
}

// allocateService returns a service that has no backends and uninitialized slots, and is not visible to the program.
func (m *Map) allocateService(address spec.Address, settings spec.Settings) (*Service, error) {
	if err := m.AwaitFreedRecords(); err != nil {
		return nil, err
	}
	id := 1 + slices.Index(m.servicesByID[1:], nil)
	if id == 0 {
		return nil, newCapacityError("a service ID")
	}
	group, firstSlot, err := m.findFreeSpace(uint32(settings.Slots))
	if err != nil {
		return nil, err
	}
	record := &m.state.Services[id]
	*record = bpf.Service{
		Node:      bpf.NewHashNode(uint16(id), address.VIP, uint8(address.Protocol), address.Ports.First),
		Protocol:  uint8(address.Protocol),
		FirstPort: address.Ports.First,
		LastPort:  address.Ports.Last,
		PageIndex: uint32(group.PageIndex()),
		FirstSlot: firstSlot,
		SlotCount: uint32(settings.Slots),
		// Flow entries of an earlier service with this ID may remain, so the generation numbers that those entries
		// store for its backends must not be reused.
		LastGeneration: record.LastGeneration,
	}
	record.ConfigureFlowHash(settings.Affinity.HashesPorts())
	s := m.newService(uint16(id))
	if err := s.appendGroup(group); err != nil {
		return nil, err
	}
	zeroes := make([]bpf.TrackingCounters, ebpf.MustPossibleCPU())
	if err := m.loader.Map(bpf.BalancerMapRecords).Put(uint32(id), zeroes); err != nil {
		return nil, fmt.Errorf("reset the tracking counters of %s: %w", address, err)
	}
	return s, nil
}

// findAllocatedGroups reports, for each group, whether it is allocated.
func (m *Map) findAllocatedGroups() []bool {
	isAllocated := make([]bool, bpf.MaxPages*bpf.GroupsPerPage)
	isAllocated[0] = true
	for _, s := range m.services {
		s.markGroups(isAllocated)
	}
	return isAllocated
}

func (s *Service) markGroups(isAllocated []bool) {
	for _, group := range s.getGroups() {
		isAllocated[group] = true
	}
}

// findFreeSpace returns a free group, and the start of slotCount free slots in the same page.
func (m *Map) findFreeSpace(slotCount uint32) (_ pagestore.Group, firstSlot uint32, _ error) {
	servicesByPage := map[int][]*bpf.Service{}
	for _, s := range m.services {
		pageIndex := int(s.record.PageIndex)
		servicesByPage[pageIndex] = append(servicesByPage[pageIndex], s.record)
	}
	for index, isAllocated := range m.findAllocatedGroups() {
		if isAllocated {
			continue
		}
		group := pagestore.Group(index)
		firstSlot = findFirstGap(servicesByPage[group.PageIndex()], slotCount)
		if firstSlot+slotCount <= bpf.SlotsPerPage {
			return group, firstSlot, nil
		}
	}
	return 0, 0, newCapacityError(fmt.Sprintf("%d slots", slotCount))
}

// findFirstGap returns the start of the first run of slotCount slots that none of services uses. The run may extend
// past the end of the page.
func findFirstGap(services []*bpf.Service, slotCount uint32) (start uint32) {
	slices.SortFunc(services, func(a, b *bpf.Service) int { return cmp.Compare(a.FirstSlot, b.FirstSlot) })
	for _, next := range services {
		if start+slotCount <= next.FirstSlot {
			break
		}
		start = next.FirstSlot + next.SlotCount
	}
	return start
}

// growService gives s another group of backend records, from any page.
func (m *Map) growService(s *Service) error {
	isAllocated := m.findAllocatedGroups()
	s.markGroups(isAllocated) // s is not in m.services until it is linked.
	group := slices.Index(isAllocated, false)
	if group < 0 || len(s.getGroups()) == len(s.record.BackendGroups) {
		return newCapacityError("backend records")
	}
	return s.appendGroup(pagestore.Group(group))
}

func (s *Service) appendGroup(group pagestore.Group) error {
	if err := s.pages.InitGroup(group); err != nil {
		return err
	}
	bpf.StoreUint16(&s.record.BackendGroups[len(s.getGroups())], uint16(group))
	return nil
}

// FreeUnusedPage frees one page that no service uses, and reports whether there was one. Page 0 is always kept.
func (m *Map) FreeUnusedPage() (bool, error) {
	if !m.mayHaveUnusedPages {
		return false, nil
	}
	usedPages := map[int]bool{}
	for group, isAllocated := range m.findAllocatedGroups() {
		if isAllocated {
			usedPages[pagestore.Group(group).PageIndex()] = true
		}
	}
	freed, err := m.pages.FreeOneUnused(usedPages)
	m.mayHaveUnusedPages = freed || err != nil
	return freed, err
}
