//go:build linux

package servicemap

import (
	"cmp"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries
// are still needed. An adoption is one slot's period in the adopting state.

// This file has the operations with which the nodes of a cluster keep their slots consistent. A slot's default backend
// receives its flows that have no entry: it is the previous owner while the slot is adopting, and otherwise the owner.

// FlowSyncInterval returns the maximum number of seconds between a flow's packet and the update that peers receive
// about it, given the service's idleTimeout in seconds.
func FlowSyncInterval(idleTimeout uint16) uint16 {
	return max(1, idleTimeout/uint16(bpf.FlowSyncsPerTimeout))
}

// AdoptionTimeout returns the number of seconds for which a slot stays adopting. In a cluster it includes the time that
// it takes to synchronize the last new flow entry to the peers.
func (s *Service) AdoptionTimeout() uint16 {
	if s.isClustered {
		return s.IdleTimeout() + FlowSyncInterval(s.IdleTimeout()) + 1
	}
	return s.IdleTimeout()
}

// SetPeerConstraints sets which slots of the service must keep tracking flows for other nodes. constraints is nil if
// every node has the same slot table and no node has an adopting slot.
func (m *Map) SetPeerConstraints(address spec.Address, constraints *plan.PeerConstraints) error {
	s, err := m.Find(address)
	if err != nil {
		return err
	}
	if s.peerConstraints == nil && constraints == nil {
		return nil
	}
	s.peerConstraints = constraints
	now, err := m.loader.ReadClock()
	if err != nil {
		return err
	}
	return s.ageSlots(now)
}

// FindOwnerMismatches returns the slots to which peerPlan assigns an owner other than the installed one.
func (m *Map) FindOwnerMismatches(peerPlan plan.Service) (plan.SlotSet, error) {
	s, err := m.Find(peerPlan.Address)
	if err != nil {
		return nil, err
	}
	mismatches := plan.NewSlotSet(peerPlan.Slots)
	err = s.visitDifferingSlots(peerPlan, func(index int) {
		if peerPlan.Owners[index] != 0 {
			mismatches.Add(index)
		}
	})
	return mismatches, err
}

// SlotVersion returns a number that changes whenever the adoptions of the installed service may have changed.
func (m *Map) SlotVersion(address spec.Address) int { return m.services[address].slotVersion }

// HasUnsettledSlots reports whether the installed service may have adopting or holding slots.
func (m *Map) HasUnsettledSlots(address spec.Address) bool {
	return m.services[address].MayHaveUnsettledSlots()
}

// ListAdoptions returns the service's slots whose default backend is not their owner, grouped by that backend and by
// whether their timeout has expired.
func (m *Map) ListAdoptions(address spec.Address) ([]plan.AdoptionGroup, error) {
	s, err := m.Find(address)
	if err != nil || !s.MayHaveUnsettledSlots() {
		return nil, err
	}
	now, err := m.loader.ReadClock()
	if err != nil {
		return nil, err
	}
	records, err := s.readBackendRecords()
	if err != nil {
		return nil, err
	}
	timeout := s.AdoptionTimeout()
	slotsByPreviousOwner := make([]struct{ unexpired, expired []uint32 }, len(records))
	err = s.VisitUnsettledSlots(func(index int, slot plan.Slot) {
		if slot.DefaultBackend() == slot.Owner {
			return
		}
		slots := &slotsByPreviousOwner[slot.PreviousOwner]
		if aged, _ := slot.ApplyTimeout(now, timeout); aged.IsAdopting() {
			slots.unexpired = append(slots.unexpired, uint32(index))
		} else {
			slots.expired = append(slots.expired, uint32(index))
		}
	})
	if err != nil {
		return nil, err
	}
	var groups []plan.AdoptionGroup
	for id, slots := range slotsByPreviousOwner {
		backend := decodeEndpoint(&records[id])
		if slots.unexpired != nil {
			groups = append(groups, plan.AdoptionGroup{PreviousOwner: backend, Unexpired: true, Slots: slots.unexpired})
		}
		if slots.expired != nil {
			groups = append(groups, plan.AdoptionGroup{PreviousOwner: backend, Slots: slots.expired})
		}
	}
	return groups, nil
}

// InheritDefaultBackends sets the default backend of each slot to backends[index], which comes from a peer that has
// been forwarding the existing connections. A slot is unchanged if the service has no such backend.
func (m *Map) InheritDefaultBackends(address spec.Address, backends []spec.Endpoint) error {
	s, err := m.Find(address)
	if err != nil {
		return err
	}
	s.record.UsedByPeer = 1
	records, err := s.readBackendRecords()
	if err != nil {
		return err
	}
	ids := records.indexByEndpoint()
	return m.restartSelectedAdoptions(s, func(index int, slot plan.Slot) (plan.BackendID, bool) {
		previousOwner := cmp.Or(ids[backends[index]], slot.DefaultBackend())
		return previousOwner, previousOwner != slot.DefaultBackend()
	})
}

// MarkUsed records that a peer has forwarded packets for the installed service.
func (m *Map) MarkUsed(address spec.Address) { m.services[address].record.UsedByPeer = 1 }

// RestartAdoptions restarts the timeout of each of the service's adopting slots.
func (m *Map) RestartAdoptions(address spec.Address) error {
	s, err := m.Find(address)
	if err != nil || !s.MayHaveUnsettledSlots() {
		return err
	}
	return m.restartSelectedAdoptions(s, func(_ int, slot plan.Slot) (plan.BackendID, bool) {
		return slot.PreviousOwner, slot.IsAdopting()
	})
}

// An adoptionSelector decides whether the slot at index starts a new adoption, and from which previous owner.
type adoptionSelector func(index int, slot plan.Slot) (previousOwner plan.BackendID, isSelected bool)

func (m *Map) restartSelectedAdoptions(s *Service, selectSlot adoptionSelector) error {
	now, err := m.loader.ReadClock()
	if err != nil {
		return err
	}
	return s.modifySlots(func(table pagestore.SlotTable) error {
		for index := range table.Len() {
			previousOwner, isSelected := selectSlot(index, table.Slot(index))
			if !isSelected {
				continue
			}
			table.Update(index, func(slot plan.Slot) plan.Slot { return slot.RestartAdoption(previousOwner, now) })
			s.revision++
			s.requestAging()
		}
		return nil
	})
}

// MarkSynchronized records in the pinned state that the slots' default backends are correct for all connections.
func (m *Map) MarkSynchronized() {
	if now, err := m.loader.ReadClock(); err == nil {
		m.state.Settings.LastSyncTime = now + 1 // 0 means never.
	}
}

// SecondsSinceSync returns the time since this or an earlier daemon last called [Map.MarkSynchronized]. ok is false
// if none did, or if the clock cannot be read.
func (m *Map) SecondsSinceSync() (seconds uint32, ok bool) {
	now, err := m.loader.ReadClock()
	lastSyncTime := m.state.Settings.LastSyncTime
	return now + 1 - lastSyncTime, err == nil && lastSyncTime != 0
}
