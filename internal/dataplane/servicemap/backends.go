//go:build linux

package servicemap

import (
	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow entry refers to a backend by ID and generation. IDs are reused, so each new backend gets a new generation, and
// changing a backend's generation invalidates its entries. A backend is cut if it is down and its connections were
// moved to other backends.

// backendRecords is a copy of a service's backend records, indexed by ID. A record with generation 0 is free, and
// ID 0 is never allocated.
type backendRecords []bpf.Backend

func (s *Service) readBackendRecords() (backendRecords, error) {
	return readGroups(s, s.pages.ReadBackends)
}

func (s *Service) writeBackendRecord(id plan.BackendID, record bpf.Backend) error {
	s.snapshot = nil
	return s.pages.WriteBackend(s.locateBackend(id), record)
}

// inUse is an iterator over the records that are not free.
func (r backendRecords) inUse(yield func(plan.BackendID, *bpf.Backend) bool) {
	for id := range r {
		if r[id].Generation != 0 && !yield(plan.BackendID(id), &r[id]) {
			return
		}
	}
}

func (r backendRecords) countInUse() (count int) {
	for range r.inUse {
		count++
	}
	return count
}

func (r backendRecords) indexByEndpoint() map[spec.Endpoint]plan.BackendID {
	ids := make(map[spec.Endpoint]plan.BackendID, r.countInUse())
	for id, record := range r.inUse {
		ids[decodeEndpoint(record)] = id
	}
	return ids
}

// findFreeID returns the lowest free ID that is greater than its argument. The result may lie beyond the end of r.
func (r backendRecords) findFreeID(after plan.BackendID) plan.BackendID {
	id := after + 1
	for int(id) < len(r) && r[id].Generation != 0 {
		id++
	}
	return id
}

// putBackends adds or updates the records of planned.Backends and the maps that refer to them. It returns their IDs.
func (m *Map) putBackends(s *Service, planned plan.Service, now uint32) ([]plan.BackendID, error) {
	installed, err := s.readBackendRecords()
	if err != nil {
		return nil, err
	}
	installedIDs := installed.indexByEndpoint()
	ids := make([]plan.BackendID, len(planned.Backends))
	lastAllocatedID := plan.NoBackend
	for i, backend := range planned.Backends {
		var current bpf.Backend
		id, exists := installedIDs[backend.Address]
		if exists {
			current = installed[id]
		} else {
			id = installed.findFreeID(lastAllocatedID)
			lastAllocatedID = id
			if err := m.prepareBackendID(s, id); err != nil {
				return nil, err
			}
			current.Generation = s.allocateGeneration()
		}
		ids[i] = id
		record := m.encodeBackend(planned.Mode, backend, current, now)
		if record == current {
			continue
		}
		if m.changesSNATAddress(planned, current, record) {
			record.Generation = s.allocateGeneration()
			m.invalidationCount++
			s.revision++
		}
		if err := s.writeBackendRecord(id, record); err != nil {
			return nil, err
		}
	}
	if err := m.putAdmission(s, planned, ids); err != nil {
		return nil, err
	}
	return ids, m.putBackendMACs(s, planned, ids)
}

// changesSNATAddress reports whether a backend's NAT connections use the route's source address, and that address
// differs between the records current and next. Those connections must be invalidated, because their replies would
// match no NAT entry.
func (m *Map) changesSNATAddress(planned plan.Service, current, next bpf.Backend) bool {
	familyIndex := valueIf[uint8](planned.Address.VIP.Is6(), 1)
	usesRouteSource := !planned.PreserveClient && m.state.Nat.SnatAddressCounts[familyIndex] == 0
	hadNextHop := current.Mtu != 0
	return planned.Mode == spec.NAT && usesRouteSource && hadNextHop && current.Source != next.Source
}

// prepareBackendID makes a free ID usable for a new backend.
func (m *Map) prepareBackendID(s *Service, id plan.BackendID) error {
	if err := m.AwaitFreedRecords(); err != nil {
		return err
	}
	if int(id)/bpf.BackendsPerGroup == len(s.getGroups()) {
		if err := m.growService(s); err != nil {
			return err
		}
	}
	// The counters of the backend that last had this ID move to ID 0, so that the service's totals do not decrease.
	return s.pages.MoveTraffic(s.locateBackend(id), s.locateBackend(plan.NoBackend))
}

// allocateGeneration returns the next generation, which cycles from 1 to bpf.MaxGeneration.
func (s *Service) allocateGeneration() uint16 {
	s.record.LastGeneration = s.record.LastGeneration%bpf.MaxGeneration + 1
	return s.record.LastGeneration
}

// invalidateBackends changes the generation of each backend whose isRetained element is false, which invalidates its
// flow entries. It also frees the ID unless it is in plannedIDs.
// The rest of a freed record stays intact for packets in flight.
func (m *Map) invalidateBackends(s *Service, plannedIDs []plan.BackendID, isRetained []bool) error {
	installed, err := s.readBackendRecords()
	if err != nil {
		return err
	}
	isPlanned := make([]bool, len(installed))
	for _, id := range plannedIDs {
		isPlanned[id] = true
	}
	for id, record := range installed.inUse {
		switch {
		case isRetained[id]:
			continue
		case !isPlanned[id]:
			record.Generation = 0
			m.needsGracePeriod = true
		case record.Flags&bpf.BackendCut == 0:
			record.Generation = s.allocateGeneration()
			record.Flags |= bpf.BackendCut
		}
		m.invalidationCount++
		if err := s.writeBackendRecord(id, *record); err != nil {
			return err
		}
	}
	return nil
}
