//go:build linux

package servicemap

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those
// entries are still needed. A plan.Service is the desired state of a service, including its slot table, which
// gives each slot's owner.

// Install adds or updates a service so that it matches planned. It writes the backend records, then each slot's
// previous owner and owner, then the service's hash table entry, and finally removes backends. That order keeps
// forwarding correct throughout. Calling it again completes an interrupted call.
//
// The error may match [ErrCapacityExhausted] or loader.ErrOutOfMemory.
func (m *Map) Install(planned plan.Service) error {
	now, err := m.loader.ReadClock()
	if err != nil {
		return err
	}
	if err := m.prepareNAT(planned); err != nil {
		return err
	}
	s, err := m.getOrAllocateService(planned)
	if err != nil {
		return err
	}
	s.revision++
	s.ownership = nil
	s.snapshot = nil
	// The hash stays 0 until the table is complete, so that the next daemon repeats an interrupted installation.
	atomic.StoreUint64(&s.record.ConfigHash, 0)

	backendIDs, err := m.putBackends(s, planned, now)
	if err != nil {
		return err
	}
	change := plan.Reassignment{
		Retained:  make([]bool, len(s.record.BackendGroups)*bpf.BackendsPerGroup),
		Untracked: planned.Untracked(),
		Now:       now,
	}
	for i, id := range backendIDs {
		change.Retained[id] = !planned.Backends[i].Cut
	}
	if err := s.applySettings(planned.Settings, now); err != nil {
		return err
	}
	if err := m.publishTable(s, planned, backendIDs, change); err != nil {
		return err
	}
	if err := m.invalidateBackends(s, backendIDs, change.Retained); err != nil {
		return err
	}
	s.record.SlowStartHash = planned.SlowStartOffset
	atomic.StoreUint64(&s.record.ConfigHash, planned.ConfigHash())
	return nil
}

// HasTable reports whether the installed slot table was built from the same inputs as planned's would be.
func (m *Map) HasTable(planned plan.Service) bool {
	s := m.services[planned.Address]
	return s != nil && s.record.ConfigHash == planned.ConfigHash()
}

// UpdateBackends updates the next hops, flags, source filter and rate limits of a service for which [Map.HasTable] is
// true. It does not read planned's slot table.
func (m *Map) UpdateBackends(planned plan.Service) error {
	s := m.services[planned.Address]
	if s == nil {
		return nil
	}
	now, err := m.loader.ReadClock()
	if err != nil {
		return err
	}
	if _, err := m.putBackends(s, planned, now); err != nil {
		return err
	}
	return m.putVIP(planned.Address.VIP, planned.LocalVIP)
}

// getOrAllocateService returns the installed service, or a new one if there is none or its slots cannot be kept.
func (m *Map) getOrAllocateService(planned plan.Service) (*Service, error) {
	if s := m.services[planned.Address]; s != nil {
		if s.hasSameSlotMapping(planned.Settings) {
			return s, nil
		}
		m.unlinkService(s)
	}
	return m.allocateService(planned.Address, planned.Settings)
}

// prepareNAT makes the program recognize replies from planned.Backends, if the service uses NAT mode.
func (m *Map) prepareNAT(planned plan.Service) error {
	if planned.Mode != spec.NAT {
		return nil
	}
	usage := bpf.NATUsageSNAT
	if planned.PreserveClient {
		usage = bpf.NATUsagePreserveClient
	}
	// Usage bits are never cleared, because existing connections may depend on an earlier setting.
	for _, backend := range planned.Backends {
		m.state.Nat.BackendUsage[bpf.HashAddress(backend.Address.Addr)] |= uint8(usage)
	}
	return m.loader.EnsureNATTable()
}

func (s *Service) applySettings(settings spec.Settings, now uint32) error {
	s.record.IdleTimeout = uint16(time.Duration(settings.IdleTimeout) / time.Second)
	s.setFeature(bpf.ServiceNAT, settings.Mode == spec.NAT)
	s.setFeature(bpf.ServicePreserveClient, settings.PreserveClient)
	tracksAllFlows := settings.Tracking == spec.Always && settings.Mode != spec.NAT
	switch {
	case tracksAllFlows == s.TracksAllFlows():
		return nil
	case tracksAllFlows:
		return s.startTrackingAllFlows(now)
	}
	return s.stopTrackingAllFlows()
}

func (s *Service) startTrackingAllFlows(now uint32) error {
	isUsed, err := s.isUsed()
	if err != nil {
		return err
	}
	if isUsed {
		// Existing flows have no entries yet, so for one idle timeout a missing entry does not imply a new flow.
		atomic.StoreUint32(&s.record.UntrackedUntil, now+uint32(s.IdleTimeout())+1)
	}
	s.record.Tracking = bpf.TrackingAlways
	return nil
}

// stopTrackingAllFlows leaves every slot unsettled until the background sweep of the flow table has
// deleted its entries.
func (s *Service) stopTrackingAllFlows() error {
	return s.modifySlots(func(table pagestore.SlotTable) error {
		for index := range table.Len() {
			table.Update(index, markUnsettled)
		}
		s.record.Tracking = bpf.TrackingOnDemand
		return nil
	})
}

// publishTable writes the slots of planned, and makes s visible to the program if it is new. backendIDs holds the ID
// of each of planned.Backends.
func (m *Map) publishTable(
	s *Service, planned plan.Service, backendIDs []plan.BackendID, change plan.Reassignment,
) error {
	// planned.Owners numbers the backends from 1, and uses 0 for no backend.
	ownerIDs := slices.Concat([]plan.BackendID{plan.NoBackend}, backendIDs)
	isNew := !m.isLinked(s)
	err := s.modifySlots(func(table pagestore.SlotTable) error {
		if isNew {
			table.Initialize(planned.Owners, ownerIDs)
			return nil
		}
		return s.reassignSlots(table, planned.Owners, ownerIDs, change)
	})
	if err != nil {
		return err
	}
	if err := m.putVIP(planned.Address.VIP, planned.LocalVIP); err != nil {
		return err
	}
	if isNew {
		return m.linkService(s)
	}
	return nil
}

// reassignSlots gives the slot at each index to ownerIDs[owners[index]].
func (s *Service) reassignSlots(
	table pagestore.SlotTable, owners []uint16, ownerIDs []plan.BackendID, change plan.Reassignment,
) error {
	for index := range table.Len() {
		owner := ownerIDs[owners[index]]
		if table.Owner(index) != owner || table.IsUnsettled(index) {
			table.Update(index, func(slot plan.Slot) plan.Slot { return slot.Reassign(owner, change) })
		}
	}
	s.requestAging()

	// A service that has never forwarded a packet has no connections to protect. The counters are read after the
	// slots have changed, so that they include a first packet that arrived while the slots were being written.
	isUsed, err := s.isUsed()
	if err != nil || isUsed {
		return err
	}
	for index := range table.UnsettledIndexes {
		table.Update(index, plan.Slot.Settle)
	}
	s.summary = slotSummary{}
	return nil
}
