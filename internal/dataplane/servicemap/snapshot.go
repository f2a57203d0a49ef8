//go:build linux

package servicemap

import (
	"net/netip"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Backend is the part of a backend's record that is needed to interpret flow entries.
type Backend struct {
	Endpoint spec.Endpoint
	// RouteSource is the host's address on the route to the backend.
	RouteSource netip.Addr
	// DrainingSince is the time, in seconds on the program's clock, at which the backend started draining, or 0.
	DrainingSince uint32
	// Generation distinguishes the backend from earlier ones with the same ID. It is 0 if the ID is free.
	Generation uint16
	// IsCut is true if the backend is down and its connections were moved to other backends.
	IsCut bool
	// IsReachable is true if the backend has a next hop or is this host.
	IsReachable bool
}

// A BackendList holds a service's backends, indexed by [plan.BackendID].
type BackendList []Backend

// Get returns the backend with the given ID, or the zero Backend if the ID is free.
func (l BackendList) Get(id plan.BackendID) Backend {
	if int(id) >= len(l) {
		return Backend{}
	}
	return l[id]
}

// IndexByEndpoint returns each backend's ID by its endpoint.
func (l BackendList) IndexByEndpoint() map[spec.Endpoint]plan.BackendID {
	ids := make(map[spec.Endpoint]plan.BackendID, len(l))
	for id, backend := range l {
		if backend.Generation != 0 {
			ids[backend.Endpoint] = plan.BackendID(id)
		}
	}
	return ids
}

// ListBackends reads the backends of s from the kernel.
func (s *Service) ListBackends() (BackendList, error) {
	records, err := s.readBackendRecords()
	if err != nil {
		return nil, err
	}
	length := 0
	for id := range records.inUse {
		length = int(id) + 1
	}
	backends := make(BackendList, length)
	for id, record := range records.inUse {
		backends[id] = Backend{
			Endpoint:      decodeEndpoint(record),
			RouteSource:   record.Source.Addr(),
			DrainingSince: record.DrainingSince,
			Generation:    record.Generation,
			IsCut:         record.Flags&bpf.BackendCut != 0,
			IsReachable:   record.Mtu != 0 || record.Flags&bpf.BackendLocal != 0,
		}
	}
	return backends, nil
}

// A Snapshot is an immutable copy of a service's identity and backends, which any goroutine may read.
type Snapshot struct {
	Address spec.Address
	// IdleTimeout is in seconds.
	IdleTimeout uint16
	Backends    BackendList
	BackendIDs  map[spec.Endpoint]plan.BackendID
}

// GetSnapshot returns a snapshot of s. The result is cached until s changes.
func (s *Service) GetSnapshot() (*Snapshot, error) {
	if s.snapshot != nil {
		return s.snapshot, nil
	}
	backends, err := s.ListBackends()
	if err != nil {
		return nil, err
	}
	s.snapshot = &Snapshot{
		Address:     s.address,
		IdleTimeout: s.IdleTimeout(),
		Backends:    backends,
		BackendIDs:  backends.IndexByEndpoint(),
	}
	return s.snapshot, nil
}
