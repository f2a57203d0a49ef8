//go:build linux

package conntrack

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed. A settled slot needs no entries.

// viewsPerStep limits one step to about as many services as share one BPF map,
// so that a configuration change does not wait long.
const viewsPerStep = bpf.GroupsPerPage

// A sweep is one pass over the flow and NAT tables. It deletes the entries that are expired, invalid or redundant, and
// then settles each holding slot in which every live entry refers to the owner (rule 4 in docs/tracking.md).
//
// It first captures a view of each service and then scans the tables, both in short steps. A service that is added or
// changed between steps is skipped.
type sweep struct {
	loader   *loader.Loader
	services *servicemap.Map
	// startTime is on the program's clock.
	startTime flowtable.Time
	// pending holds the services whose views have not been captured yet.
	pending []*servicemap.Service
	views   map[flowtable.ServiceID]*serviceView
	scan    *flowtable.Sweep
	// keptUnviewedEntry is true if the scan found an entry of a service that was added after the sweep started.
	keptUnviewedEntry bool
	natCounter        natCounter
	// workTime is the time spent capturing views and scanning, without the pauses between steps.
	workTime time.Duration
}

func newSweep(programLoader *loader.Loader, services *servicemap.Map) (*sweep, error) {
	now, err := programLoader.ReadClock()
	if err != nil {
		return nil, err
	}
	s := &sweep{
		loader:     programLoader,
		services:   services,
		startTime:  flowtable.Time(now),
		pending:    services.ListInPageOrder(),
		views:      map[flowtable.ServiceID]*serviceView{},
		natCounter: natCounter{portsInUse: map[portPool]int{}},
	}
	s.scan = programLoader.NewSweep(s.shouldKeep)
	return s, nil
}

// step captures more views or scans more buckets, and reports whether the scan is complete.
func (s *sweep) step() (isDone bool, _ error) {
	if len(s.pending) > 0 {
		return false, s.captureViews()
	}
	start := time.Now()
	err := s.scan.Step()
	s.workTime += time.Since(start)
	return s.scan.IsDone(), err
}

// captureViews captures the views of the next few pending services.
func (s *sweep) captureViews() error {
	start := time.Now()
	count := min(viewsPerStep, len(s.pending))
	for _, service := range s.pending[:count] {
		if s.services.GetByID(service.ID()) != service {
			continue // The service was removed after the sweep started.
		}
		view, err := captureView(service)
		if err != nil {
			return err
		}
		s.views[service.ID()] = view
	}
	s.pending = s.pending[count:]
	s.workTime += time.Since(start)
	if len(s.pending) > 0 {
		return nil
	}
	// A packet that saw a slot as adopting must have created its entry before the scan starts.
	return s.loader.WaitForGracePeriod()
}

func (s *sweep) shouldKeep(entry flowtable.Entry) bool {
	view := s.views[entry.Service]
	if view == nil {
		isNewService := s.services.GetByID(entry.Service) != nil
		s.keptUnviewedEntry = s.keptUnviewedEntry || isNewService
		return isNewService
	}
	if !view.isStale() && !view.shouldKeep(entry, s.startTime) {
		return false
	}
	if entry.IsNAT() && int(entry.Backend) < len(view.natEndpoints) {
		s.natCounter.add(entry, view.protocol, view.natEndpoints[entry.Backend])
	}
	return true
}

// preventSettling keeps the slot at index from being settled by this sweep, whose scan may miss a new entry in it.
func (s *sweep) preventSettling(id flowtable.ServiceID, index int) {
	if view := s.views[id]; view != nil && !view.isStale() && view.settleable != nil {
		view.settleable.Remove(index)
	}
}

// hasSkippedServices reports whether entries that should be deleted may remain, because a service changed.
func (s *sweep) hasSkippedServices() bool {
	for _, view := range s.views {
		if view.isStale() {
			return true
		}
	}
	return s.keptUnviewedEntry
}

func (s *sweep) settleSlots() error {
	for _, view := range s.views {
		hasSettleable := slices.ContainsFunc(view.settleable, func(bits uint64) bool { return bits != 0 })
		if view.isStale() || !hasSettleable {
			continue
		}
		if err := view.service.SettleSlots(view.settleable); err != nil {
			return err
		}
	}
	return nil
}

// A serviceView is a compact copy of a service's backends and slots at the start of a sweep.
type serviceView struct {
	service  *servicemap.Service
	revision int
	protocol spec.Protocol
	// generations and natEndpoints are indexed by backend ID. A generation distinguishes the backends that have had the
	// same ID. natEndpoints is nil except in NAT mode.
	generations  []uint16
	natEndpoints []spec.Endpoint

	// unsettled holds the adopting and holding slots. It and the following fields are nil if all slots are settled.
	unsettled plan.SlotSet
	// holdingIndexes lists the holding slots in increasing order, and holdingOwners has the owner of each.
	holdingIndexes []int32
	holdingOwners  []plan.BackendID
	// settleable holds the holding slots in which the scan has found no entry for a backend other than the owner.
	settleable plan.SlotSet
}

func captureView(service *servicemap.Service) (*serviceView, error) {
	backends, err := service.ListBackends()
	if err != nil {
		return nil, err
	}
	view := &serviceView{
		service:     service,
		revision:    service.Revision(),
		protocol:    service.Address().Protocol,
		generations: make([]uint16, len(backends)),
	}
	for id, backend := range backends {
		view.generations[id] = backend.Generation
		if service.IsNAT() {
			view.natEndpoints = append(view.natEndpoints, backend.Endpoint)
		}
	}
	if !service.MayHaveUnsettledSlots() {
		return view, nil
	}
	view.unsettled = plan.NewSlotSet(service.SlotCount())
	view.settleable = plan.NewSlotSet(service.SlotCount())
	err = service.VisitUnsettledSlots(func(index int, slot plan.Slot) {
		view.unsettled.Add(index)
		if slot.IsHolding() {
			view.holdingIndexes = append(view.holdingIndexes, int32(index))
			view.holdingOwners = append(view.holdingOwners, slot.Owner)
			view.settleable.Add(index)
		}
	})
	return view, err
}

func (v *serviceView) isStale() bool { return v.service.Revision() != v.revision }

// shouldKeep reports whether entry is still needed. If entry keeps its flow on a backend other than the owner,
// shouldKeep also removes the slot from v.settleable.
func (v *serviceView) shouldKeep(entry flowtable.Entry, now flowtable.Time) bool {
	isBackendRemoved := int(entry.Backend) >= len(v.generations) || v.generations[entry.Backend] != entry.Generation
	if isBackendRemoved || now >= entry.ExpiryTime(v.service.IdleTimeout()) {
		return false
	}
	if entry.IsNAT() {
		return true
	}
	if v.unsettled == nil {
		return v.service.TracksAllFlows()
	}
	index := v.service.ComputeSlot(entry.Client, entry.Port)
	if !v.unsettled.Has(index) {
		return v.service.TracksAllFlows()
	}
	position, isHolding := slices.BinarySearch(v.holdingIndexes, int32(index))
	if !isHolding || plan.BackendID(entry.Backend) != v.holdingOwners[position] {
		v.settleable.Remove(index)
		return true
	}
	// The entry is redundant, because it refers to the slot's owner. A settled slot would not refresh it, so it is
	// deleted before the slot settles.
	return v.service.TracksAllFlows()
}
