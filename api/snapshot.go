package api

import (
	"slices"
	"time"
)

// A Snapshot is the state of a balancer and of all its backends at one instant. It is meant for polling: the daemon
// may respond with a recently cached snapshot, and it omits the progress of draining backends ([Backend.Progress]),
// which needs a scan of the whole flow table.
type Snapshot struct {
	// Time is when the counters were read.
	Time time.Time `json:"time"`
	Status
	// Backends is sorted by service address.
	Backends []Backend `json:"backends"`
}

// BackendsOf returns the elements of s.Backends that belong to service.
func (s Snapshot) BackendsOf(service Address) []Backend {
	start, _ := slices.BinarySearchFunc(s.Backends, service, func(backend Backend, target Address) int {
		return backend.Service.Compare(target)
	})
	end := start
	for end < len(s.Backends) && s.Backends[end].Service == service {
		end++
	}
	return s.Backends[start:end:end]
}

// Label returns the service's name, or its address if it has no name.
func (s Service) Label() string {
	return ServiceSpec{Address: s.Address, Settings: s.Settings}.String()
}

// ServiceLabel returns the [Service.Label] of the backend's service.
func (b Backend) ServiceLabel() string {
	return Service{Address: b.Service, Name: b.ServiceName}.Label()
}
