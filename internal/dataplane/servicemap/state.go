//go:build linux

package servicemap

import (
	"slices"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed. A slow start gives a new backend its slots gradually.

// A ServiceState is the state of a service as read from the kernel.
type ServiceState struct {
	Traffic
	TrackingCounters
	Backends map[spec.Endpoint]BackendState
	// Adopting and Holding are the numbers of slots in those states.
	Adopting, Holding int
	// Fingerprint is a hash of which endpoint owns each slot, ignoring slow starts.
	Fingerprint uint64
}

// A BackendState is the state of a backend as read from the kernel.
type BackendState struct {
	Traffic
	plan.BackendHealth
	NextHop plan.NextHop
	// MTU is the size of the largest client packet that can be forwarded to the backend.
	MTU int
	// Slots is the number of slots that the backend owns.
	Slots int
	// Serving is true if the backend receives new connections.
	Serving bool
	// PeerOnly is true if only the configuration of a cluster peer has the backend.
	PeerOnly bool
	// SlowStartPercent is the share of its slots that the backend has during a slow start, and 0 otherwise.
	SlowStartPercent uint8
}

// ReadStates returns the state of the services at addresses, which must be installed.
func (m *Map) ReadStates(addresses ...spec.Address) (map[spec.Address]ServiceState, error) {
	return m.readStates(addresses, true)
}

// ReadTotals is like [Map.ReadStates], but is faster because it leaves [ServiceState.Backends] nil.
func (m *Map) ReadTotals(addresses ...spec.Address) (map[spec.Address]ServiceState, error) {
	return m.readStates(addresses, false)
}

func (m *Map) readStates(addresses []spec.Address, includeBackends bool) (map[spec.Address]ServiceState, error) {
	services, err := m.FindInPageOrder(slices.Values(addresses))
	if err != nil {
		return nil, err
	}
	states := make(map[spec.Address]ServiceState, len(services))
	for _, s := range services {
		state, err := m.readState(s, includeBackends)
		if err != nil {
			return nil, err
		}
		states[s.address] = state
	}
	return states, nil
}

func (m *Map) readState(s *Service, includeBackends bool) (ServiceState, error) {
	traffic, err := s.readTraffic()
	if err != nil {
		return ServiceState{}, err
	}
	counters, err := m.ReadTrackingCounters(s)
	if err != nil {
		return ServiceState{}, err
	}
	ownership, err := s.getOwnership()
	if err != nil {
		return ServiceState{}, err
	}
	unsettled, err := s.countUnsettledSlots(counters.PacketsUnrecorded)
	if err != nil {
		return ServiceState{}, err
	}
	state := ServiceState{
		Traffic:          sumTraffic(traffic),
		TrackingCounters: counters,
		Adopting:         unsettled.adopting,
		Holding:          unsettled.holding,
		Fingerprint:      s.getFingerprint(ownership),
	}
	if !includeBackends {
		return state, nil
	}
	state.Backends, err = s.readBackendStates(func(id plan.BackendID) (Traffic, int) {
		return traffic[id], ownership.slotCounts[id]
	})
	return state, err
}

// ReadBackends returns the state of a service's backends without their traffic and slot counts, which makes it cheap.
// It returns nil if no service is installed at address.
func (m *Map) ReadBackends(address spec.Address) (map[spec.Endpoint]BackendState, error) {
	s := m.services[address]
	if s == nil {
		return nil, nil
	}
	return s.readBackendStates(func(plan.BackendID) (Traffic, int) { return Traffic{}, 0 })
}

func (s *Service) readBackendStates(
	getCounts func(plan.BackendID) (traffic Traffic, slotCount int),
) (map[spec.Endpoint]BackendState, error) {
	records, err := s.readBackendRecords()
	if err != nil {
		return nil, err
	}
	states := make(map[spec.Endpoint]BackendState, records.countInUse())
	for id, record := range records.inUse {
		traffic, slotCount := getCounts(id)
		states[decodeEndpoint(record)] = BackendState{
			Traffic:          traffic,
			Failing:          record.Flags&bpf.BackendFailing != 0,
			Cut:              record.Flags&bpf.BackendCut != 0,
			NextHop:          decodeNextHop(record),
			MTU:              int(record.Mtu),
			Slots:            slotCount,
			Serving:          record.Flags&(bpf.BackendDown|bpf.BackendDraining|bpf.BackendPeerOnly) == 0,
			PeerOnly:         record.Flags&bpf.BackendPeerOnly != 0,
			SlowStartPercent: record.SlowStartPercent,
		}
	}
	return states, nil
}

// unsettledCounts caches the number of adopting and holding slots.
type unsettledCounts struct {
	adopting, holding int
	// unrecordedPackets is TrackingCounters.PacketsUnrecorded at the time of counting. The program changes a slot from
	// adopting to holding only when a packet finds the flow table full, so the counts are valid while that counter is
	// unchanged.
	unrecordedPackets uint64
}

func (s *Service) countUnsettledSlots(unrecordedPackets uint64) (unsettledCounts, error) {
	if !s.MayHaveUnsettledSlots() {
		return unsettledCounts{}, nil
	}
	if s.unsettledCounts != nil && s.unsettledCounts.unrecordedPackets == unrecordedPackets {
		return *s.unsettledCounts, nil
	}
	counts := unsettledCounts{unrecordedPackets: unrecordedPackets}
	err := s.readSlots(func(table pagestore.SlotTable) {
		for index := range table.UnsettledIndexes {
			if table.Slot(index).IsAdopting() {
				counts.adopting++
			} else {
				counts.holding++
			}
		}
	})
	if err != nil {
		return unsettledCounts{}, err
	}
	s.unsettledCounts = &counts
	return counts, nil
}
