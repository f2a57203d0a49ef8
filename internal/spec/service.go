package spec

import (
	"net/netip"
	"slices"
)

// The limits of a [Service].
const (
	MaxBackends = 4096
	MaxWeight   = 65535
)

// DefaultWeight is the weight of a backend for which the user specifies none.
const DefaultWeight = 1

// A Service is an address, its settings and the backends that serve it. The methods that edit
// a Service return a copy, so values can be shared.
type Service struct {
	Address Address `json:"address"`
	Settings
	// Backends is sorted by address.
	Backends []Backend `json:"backends"`
}

// A Backend is one server of a service.
type Backend struct {
	Address Endpoint `json:"address"`
	Weight  int      `json:"weight"`
	// Drain stops new connections to the backend and keeps the existing ones.
	Drain bool `json:"drain,omitzero"`
	// Backup makes the backend serve only while no primary backend can.
	Backup bool `json:"backup,omitzero"`
	// Bucket is the backend's number in jump consistent hashing, from 1. It is 0 with any other hash.
	Bucket int `json:"bucket,omitzero"`
	// ServerID identifies the backend in QUIC connection IDs. It defaults to the last bytes of Address.
	ServerID ServerID `json:"server_id,omitzero"`
}

// Draining reports whether b keeps its existing connections but receives no new ones.
func (b Backend) Draining() bool { return b.Drain || b.Weight == 0 }

func equalIgnoringBucket(a, b Backend) bool {
	a.Bucket = b.Bucket
	return a == b
}

// SortBackends sorts backends by address, as [Service.Backends] requires.
func SortBackends(backends []Backend) {
	slices.SortFunc(backends, func(a, b Backend) int { return a.Address.Compare(b.Address) })
}

// NewService returns a service with default settings and no backends.
func NewService(address Address) Service {
	return Service{Address: address, Settings: newDefaultSettings(address.Protocol)}
}

// String returns the name of s, or its address if it has no name.
func (s Service) String() string {
	if s.Name != "" {
		return s.Name
	}
	return s.Address.String()
}

// Equal reports whether s and other have the same address, settings and backends.
func (s Service) Equal(other Service) bool {
	return s.Address == other.Address && s.Settings == other.Settings && slices.Equal(s.Backends, other.Backends)
}

// Find returns the index of endpoint in s.Backends, or the index at which to insert it.
func (s Service) Find(endpoint Endpoint) (index int, found bool) {
	return slices.BinarySearchFunc(s.Backends, endpoint, func(backend Backend, target Endpoint) int {
		return backend.Address.Compare(target)
	})
}

// Endpoints returns the endpoint of each backend, in sorted order.
func (s Service) Endpoints() []Endpoint {
	endpoints := make([]Endpoint, len(s.Backends))
	for i, backend := range s.Backends {
		endpoints[i] = backend.Address
	}
	return endpoints
}

// BackendAddresses returns the distinct IP addresses of the backends, in sorted order.
func (s Service) BackendAddresses() []netip.Addr { return ListUniqueAddrs(s.Endpoints()) }

// Named returns the endpoints of the backends of s that match selectors. A selector that has no port, and is not
// itself a backend, matches every backend at its IP address. A selector that matches no backend is returned
// unchanged.
func (s Service) Named(selectors []Endpoint) []Endpoint {
	var resolved []Endpoint
	for _, selector := range selectors {
		first, exact := s.Find(selector)
		end := first
		for !exact && end < len(s.Backends) && selector.Covers(s.Backends[end].Address) {
			resolved = append(resolved, s.Backends[end].Address)
			end++
		}
		if end == first {
			resolved = append(resolved, selector)
		}
	}
	return resolved
}

// Differences returns the backends that are in only one of s and other, or that differ
// between the two in any field except Bucket.
func (s Service) Differences(other Service) []Endpoint {
	var changed []Endpoint
	for _, backend := range s.Backends {
		i, found := other.Find(backend.Address)
		if !found || !equalIgnoringBucket(backend, other.Backends[i]) {
			changed = append(changed, backend.Address)
		}
	}
	onlyInOther := other.Remove(s.Endpoints()).Endpoints()
	return append(changed, onlyInOther...)
}

// Validate returns the first error in s. It does not consider other services; see [Spec.ValidatePut].
func (s Service) Validate() error {
	if _, err := ParseAddress(s.Address.String()); err != nil {
		return err
	}
	if err := validateSettings(s.Settings, s.Address.Protocol); err != nil {
		return err
	}
	if err := s.validateHealthCheckPort(); err != nil {
		return err
	}
	if s.PreserveClient && s.Mode != NAT {
		return FieldErrorf("preserve_client",
			"only mode nat translates the client's address; remove the setting, or change the mode")
	}
	if err := s.validateBackends(); err != nil {
		return err
	}
	return s.validateServerIDs()
}

func (s Service) validateBackends() error {
	if len(s.Backends) > MaxBackends {
		return Errorf(ErrLimitExceeded, "%d backends: the limit is %d in a service; split the pool",
			len(s.Backends), MaxBackends)
	}
	// Slots is the size of the hash table, in which each backend needs at least one entry.
	if len(s.Backends) > s.Slots {
		return Errorf(ErrLimitExceeded, "%d backends cannot share %d slots; raise the slots setting",
			len(s.Backends), s.Slots)
	}
	var usedBuckets [MaxBackends + 1]bool
	for i, backend := range s.Backends {
		if err := s.validateBackend(i); err != nil {
			return err
		}
		if s.Hash != Jump {
			continue
		}
		if backend.Bucket < 1 || backend.Bucket > MaxBackends || usedBuckets[backend.Bucket] {
			return backendErrorf(backend.Address,
				"bucket %d is out of range or in use; specify a unique bucket from 1 to %d",
				backend.Bucket, MaxBackends)
		}
		usedBuckets[backend.Bucket] = true
	}
	return nil
}

func (s Service) validateBackend(index int) error {
	endpoint := s.Backends[index].Address
	if err := endpoint.validate(); err != nil {
		return err
	}
	switch {
	case index > 0 && s.Backends[index-1].Address == endpoint:
		return backendErrorf(endpoint, "listed twice; list each backend once")
	case index > 0 && s.Backends[index-1].Address.Compare(endpoint) > 0:
		return backendErrorf(endpoint, "out of order; sort the backends by address")
	case endpoint.Port != 0 && s.Mode != NAT:
		return backendErrorf(endpoint, "in mode %s packets keep the service's port; specify only %s, or use mode nat",
			s.Mode, endpoint.Addr)
	case endpoint.Addr == s.Address.VIP:
		return backendErrorf(endpoint, "the address is the service's VIP; specify the server's own address")
	case s.Mode == NAT && !s.Mode.Reaches(s.Address.VIP, endpoint):
		return backendErrorf(endpoint,
			"mode nat cannot change a packet's IP version; specify an address of the VIP's family, or use mode ipip")
	}
	if err := ValidateWeight(s.Backends[index].Weight); err != nil {
		return &BackendError{Address: endpoint, Err: err}
	}
	return nil
}

// ValidateWeight returns an error if weight is out of range.
func ValidateWeight(weight int) error {
	if weight < 0 || weight > MaxWeight {
		return invalidErrorf("weight %d is out of range; specify a weight from 0 to %d", weight, MaxWeight)
	}
	return nil
}
