//go:build linux

package servicemap

import (
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. A fingerprint is a hash of all owners,
// which cluster nodes compare. A slow start gives a new backend its slots gradually.

// slotOwnership summarizes which backends own a service's slots.
type slotOwnership struct {
	// slotCounts is indexed by backend ID.
	slotCounts []int
	// tableHash is a hash of which endpoint owns each slot. It does not depend on the backend IDs.
	tableHash uint64
}

// getOwnership returns the ownership of the slots of s. The result is cached until the next [Map.Install].
func (s *Service) getOwnership() (*slotOwnership, error) {
	if s.ownership != nil {
		return s.ownership, nil
	}
	records, err := s.readBackendRecords()
	if err != nil {
		return nil, err
	}
	backendHashes := make([]plan.BackendHash, len(records))
	for id, record := range records.inUse {
		backendHashes[id] = plan.HashBackend(decodeEndpoint(record))
	}
	err = s.readSlots(func(table pagestore.SlotTable) {
		slotCounts := make([]int, len(records))
		tableHash := uint64(0)
		for index := range table.Len() {
			owner := table.Owner(index)
			slotCounts[owner]++
			tableHash += backendHashes[owner].FingerprintTerm(index)
		}
		s.ownership = &slotOwnership{slotCounts: slotCounts, tableHash: tableHash}
	})
	return s.ownership, err
}

// getFingerprint returns the hash that the slot table would have if no backend were in a slow start.
func (s *Service) getFingerprint(ownership *slotOwnership) uint64 {
	return ownership.tableHash + s.record.SlowStartHash
}

// Fingerprint returns the [ServiceState.Fingerprint] of the service at address.
func (m *Map) Fingerprint(address spec.Address) (uint64, error) {
	s, err := m.Find(address)
	if err != nil {
		return 0, err
	}
	ownership, err := s.getOwnership()
	if err != nil {
		return 0, err
	}
	return s.getFingerprint(ownership), nil
}

// CountMovedSlots returns the number of slots whose owner would change if planned were installed.
func (m *Map) CountMovedSlots(planned plan.Service) (int, error) {
	s := m.services[planned.Address]
	if s == nil {
		return 0, nil
	}
	if !s.hasSameSlotMapping(planned.Settings) {
		return planned.Slots, nil
	}
	movedCount := 0
	err := s.visitDifferingSlots(planned, func(int) { movedCount++ })
	return movedCount, err
}

// visitDifferingSlots calls visit with the index of each slot that has a different owner in the planned service.
func (s *Service) visitDifferingSlots(planned plan.Service, visit func(index int)) error {
	const notInstalled = -1
	records, err := s.readBackendRecords()
	if err != nil {
		return err
	}
	installedIDs := records.indexByEndpoint()
	// planned.Owners numbers the backends from 1, and uses 0 for no backend.
	ownerIDs := make([]int, 1+len(planned.Backends))
	for i, backend := range planned.Backends {
		ownerIDs[1+i] = notInstalled
		if id, isInstalled := installedIDs[backend.Address]; isInstalled {
			ownerIDs[1+i] = int(id)
		}
	}
	return s.readSlots(func(table pagestore.SlotTable) {
		for index := range table.Len() {
			if int(table.Owner(index)) != ownerIDs[planned.Owners[index]] {
				visit(index)
			}
		}
	})
}
