// Package plan computes the state to install in the data plane from the spec, the health states
// and observations of the network. It also defines the state machine of a hash table slot.
// It does no I/O and reads no clock.
//
// The spec is the configured set of services. Each flow hashes to one slot of its service's hash
// table, and the slot's owner is the backend that receives it. A backend is serving if it receives
// new connections. A node is one load balancer of a cluster, and the other nodes are its peers.
package plan

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/spec"
)

// A Service is the planned data plane state of one service.
type Service struct {
	Address spec.Address
	spec.Settings
	// LocalVIP is set if the VIP is an address of this host, which then receives the packets
	// that match no service on the VIP.
	LocalVIP bool
	// Backends holds the configured backends in address order, followed by those that only peers have.
	Backends []Backend
	// AllDown is set if no healthy backend is available. The service then fails open, and sends new connections to
	// unhealthy backends.
	AllDown bool
	// Table is empty until [Service.WithTable] or [BuildTables] computes it.
	Table
}

// BuildServicePlan plans everything for service except its hash table. A backend that has no entry in the map
// health is treated as passing its health check.
func BuildServicePlan(service spec.Service, network Observations, health map[spec.Endpoint]BackendHealth) Service {
	planned := Service{
		Address:  service.Address,
		Settings: service.Settings,
		LocalVIP: network.LocalVIPs[service.Address.VIP],
		Backends: make([]Backend, len(service.Backends)),
	}
	for i, backend := range service.Backends {
		planned.Backends[i] = planned.buildBackend(backend, network, health[backend.Address])
	}
	planned.selectServingBackends()
	return planned
}

// String returns the name of s, or its address if it has no name.
func (s Service) String() string {
	return spec.Service{Address: s.Address, Settings: s.Settings}.String()
}

// WithPeerOnlyBackends returns s with a backend added for each of endpoints, to which other cluster nodes still
// forward connections. Those backends own no slots, but flow entries can refer to them. If an endpoint is a
// configured backend of s, the termination of its connections (Cut) is deferred instead.
func (s Service) WithPeerOnlyBackends(endpoints []spec.Endpoint, network Observations) Service {
	if len(endpoints) > 0 {
		s.Backends = slices.Clone(s.Backends)
	}
	configured := s.Backends
	for _, endpoint := range endpoints {
		if i, found := searchBackends(configured, endpoint); found {
			s.Backends[i].Cut = false
			s.Backends[i].CutDeferred = true
			continue
		}
		backend := s.buildBackend(spec.Backend{Address: endpoint}, network, BackendHealth{})
		backend.PeerOnly = true
		backend.Down = !backend.IsHealthy()
		s.Backends = append(s.Backends, backend)
	}
	return s
}

// ConfiguredBackends returns the backends that are in this node's spec.
func (s Service) ConfiguredBackends() []Backend {
	count := len(s.Backends)
	for count > 0 && s.Backends[count-1].PeerOnly {
		count--
	}
	return s.Backends[:count]
}

// PeerOnlyBackends returns the backends that only other cluster nodes have in their specs.
func (s Service) PeerOnlyBackends() []Backend { return s.Backends[len(s.ConfiguredBackends()):] }

// BackendAddresses returns the IP address of each element of s.Backends.
func (s Service) BackendAddresses() []netip.Addr {
	addrs := make([]netip.Addr, len(s.Backends))
	for i := range s.Backends {
		addrs[i] = s.Backends[i].Address.Addr
	}
	return addrs
}

// FindBackend returns the configured backend at endpoint, or the zero Backend.
func (s Service) FindBackend(endpoint spec.Endpoint) Backend {
	configured := s.ConfiguredBackends()
	if i, found := searchBackends(configured, endpoint); found {
		return configured[i]
	}
	return Backend{}
}

func searchBackends(sorted []Backend, endpoint spec.Endpoint) (index int, found bool) {
	return slices.BinarySearchFunc(sorted, endpoint, func(backend Backend, target spec.Endpoint) int {
		return backend.Address.Compare(target)
	})
}

// IsHealthy reports whether new connections go to at least one healthy backend.
func (s Service) IsHealthy() bool { return !s.AllDown && slices.ContainsFunc(s.Backends, isServing) }

// SlotOwner returns the backend that owns the slot at index, or the zero Endpoint if none does.
func (s Service) SlotOwner(index int) spec.Endpoint {
	if s.Owners[index] == 0 {
		return spec.Endpoint{}
	}
	return s.Backends[s.Owners[index]-1].Address
}
