//go:build linux

package servicemap

import (
	"fmt"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Traffic counts forwarded packets, their bytes, and the connections that they opened.
type Traffic = pagestore.Traffic

// TrackingCounters counts a service's attempts to create a flow entry.
type TrackingCounters struct {
	// FlowsRecorded is the number of entries that were created.
	FlowsRecorded uint64
	// PacketsUnrecorded is the number of packets that needed an entry while the flow table was full.
	PacketsUnrecorded uint64
}

// readTraffic returns the counters of each backend ID. A removed backend's counts stay under its ID until the ID is
// reused, and then move to ID 0, so the sum over all IDs is the service's total.
func (s *Service) readTraffic() ([]Traffic, error) { return readGroups(s, s.pages.ReadTraffic) }

func sumTraffic(byID []Traffic) (total Traffic) {
	for _, traffic := range byID {
		total.Add(traffic)
	}
	return total
}

func (s *Service) isUsed() (bool, error) {
	if s.record.UsedByPeer != 0 {
		return true, nil
	}
	byID, err := s.readTraffic()
	return sumTraffic(byID).Packets > 0, err
}

// IsUsed reports whether this node or a peer has forwarded a packet for the service at address.
func (m *Map) IsUsed(address spec.Address) (bool, error) {
	if s := m.services[address]; s != nil {
		return s.isUsed()
	}
	return false, nil
}

// ReadPacketCount returns the number of packets that were sent to a backend, or 0 if it is not installed. It is cheap
// enough to poll, for any services in any order.
func (m *Map) ReadPacketCount(key spec.BackendKey) (uint64, error) {
	s := m.services[key.Service]
	if s == nil {
		return 0, nil
	}
	snapshot, err := s.GetSnapshot()
	if err != nil {
		return 0, err
	}
	id := snapshot.BackendIDs[key.Backend]
	if id == plan.NoBackend {
		return 0, nil
	}
	return m.pages.ReadPacketCount(s.locateBackend(id))
}

// ReadTrackingCounters returns the tracking counters of s, summed over all CPUs.
func (m *Map) ReadTrackingCounters(s *Service) (TrackingCounters, error) {
	var perCPU []bpf.TrackingCounters
	if err := m.loader.Map(bpf.BalancerMapRecords).Lookup(uint32(s.id), &perCPU); err != nil {
		return TrackingCounters{}, fmt.Errorf("read the tracking counters of %s: %w", s.address, err)
	}
	var total TrackingCounters
	for _, counters := range perCPU {
		total.FlowsRecorded += counters.FlowsRecorded
		total.PacketsUnrecorded += counters.PacketsUnrecorded
	}
	return total, nil
}
