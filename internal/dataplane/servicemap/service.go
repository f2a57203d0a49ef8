//go:build linux

package servicemap

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. Slots and backend records are stored in
// pages, which are BPF maps that several services share. Backend records are allocated in groups.

// A Service is an installed service. After its removal only [Service.Revision] may be called.
type Service struct {
	id      flowtable.ServiceID
	address spec.Address
	// record points into the program's state, in mapped kernel memory.
	record *bpf.Service
	pages  *pagestore.Store
	// isClustered is true if the node has peers.
	isClustered bool

	// revision changes whenever the set of flow entries that the service needs may have changed.
	revision int
	// slotVersion changes after each call of ageSlots, which may start or end the adopting state of any slot.
	slotVersion int
	summary     slotSummary
	// peerConstraints is nil if no slot is adopting, or has another owner, on a cluster peer.
	peerConstraints *plan.PeerConstraints
	// backendMACs holds the service's keys in the program's map of backend MAC addresses.
	backendMACs map[[6]byte]bool

	// These caches are nil until they are needed, and are dropped when their source changes.
	ownership       *slotOwnership
	unsettledCounts *unsettledCounts
	snapshot        *Snapshot
}

func (m *Map) newService(id uint16) *Service {
	record := &m.state.Services[id]
	return &Service{
		id:          flowtable.ServiceID(id),
		address:     decodeAddress(record),
		record:      record,
		pages:       m.pages,
		isClustered: m.loader.Options().Clustered,
	}
}

// ID returns the number by which flow entries refer to s.
func (s *Service) ID() flowtable.ServiceID { return s.id }

// Address returns the VIP, ports and protocol of s.
func (s *Service) Address() spec.Address { return s.address }

// Revision returns a number that changes when s is removed, or changes in a way that affects which flow entries it
// needs. A sweep of the flow table uses it to detect that its copy of s is stale.
func (s *Service) Revision() int { return s.revision }

// IdleTimeout returns the idle timeout in seconds.
func (s *Service) IdleTimeout() uint16 { return s.record.IdleTimeout }

// IsNAT reports whether s uses NAT mode.
func (s *Service) IsNAT() bool { return s.record.Features&bpf.ServiceNAT != 0 }

// TracksAllFlows reports whether s keeps a flow entry for every flow, not only after a change of owner.
func (s *Service) TracksAllFlows() bool { return s.record.Tracking == bpf.TrackingAlways }

// SlotCount returns the number of slots.
func (s *Service) SlotCount() int { return int(s.record.SlotCount) }

// ComputeSlot returns the index of the slot for a flow from client to the service's port.
func (s *Service) ComputeSlot(client netip.AddrPort, port uint16) int {
	return s.record.ComputeSlot(client, port)
}

// getGroups returns the groups that hold the backend records of s, in order of backend ID.
func (s *Service) getGroups() []uint16 {
	groups := s.record.BackendGroups[:]
	if end := slices.Index(groups, 0); end >= 0 {
		return groups[:end]
	}
	return groups
}

func (s *Service) locateBackend(id plan.BackendID) pagestore.BackendRef {
	return pagestore.BackendRef{
		Group:  pagestore.Group(s.record.BackendGroups[int(id)/bpf.BackendsPerGroup]),
		Offset: int(id) % bpf.BackendsPerGroup,
	}
}

// readGroups returns one value for each backend ID of s. readGroup fills in the values of one group.
func readGroups[T any](s *Service, readGroup func(pagestore.Group, []T) error) ([]T, error) {
	groups := s.getGroups()
	values := make([]T, len(groups)*bpf.BackendsPerGroup)
	for i, group := range groups {
		groupValues := values[i*bpf.BackendsPerGroup:][:bpf.BackendsPerGroup]
		if err := readGroup(pagestore.Group(group), groupValues); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// hasSameSlotMapping reports whether flows would hash to the same slots under settings as they do in s.
func (s *Service) hasSameSlotMapping(settings spec.Settings) bool {
	installed := spec.Settings{Slots: s.SlotCount(), Affinity: spec.ByFlow}
	if s.record.PortMask == 0 {
		installed.Affinity = spec.ByClient
	}
	if s.IsNAT() {
		installed.Mode = spec.NAT
	}
	return installed.KeepsSlots(settings)
}

// setFeature enables or disables one of the bpf.Service feature flags.
func (s *Service) setFeature(feature uint8, enabled bool) {
	s.record.Features = s.record.Features&^feature | valueIf(enabled, feature)
	s.updateFullPathFlag()
}

// updateFullPathFlag sends the packets of s through the program's full path while s has any feature flag or a backend
// that is this host. The fast path implements neither.
func (s *Service) updateFullPathFlag() {
	s.record.Node.SetFullPath(s.record.LocalBackend != 0 || s.record.Features != 0)
}
