// Package spec defines the desired state of a load balancer: its services and their backends,
// with defaults, limits, validation and edits. It does no I/O.
package spec

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// The limits of a [Spec].
const (
	MaxServices = 4096
	// MaxBackendAddresses limits the distinct IP addresses of the backends of all services.
	MaxBackendAddresses = 65535
	// MaxPortRanges limits the services on one VIP that have more than one port.
	MaxPortRanges = 32
)

// A Spec is the set of all services of a load balancer. It keeps indexes, so that changing
// a service does not visit the services of other VIPs.
type Spec struct {
	services       map[Address]Service
	addressByName  map[string]Address
	addressesByVIP map[netip.Addr][]Address
	// backendRefCounts holds the number of services that use each backend IP address.
	backendRefCounts map[netip.Addr]int
	natServiceCount  int
}

// New returns an empty spec.
func New() *Spec {
	return &Spec{
		services:         map[Address]Service{},
		addressByName:    map[string]Address{},
		addressesByVIP:   map[netip.Addr][]Address{},
		backendRefCounts: map[netip.Addr]int{},
	}
}

// Services returns all services, sorted by address.
func (s *Spec) Services() []Service {
	return slices.SortedFunc(maps.Values(s.services), func(a, b Service) int { return a.Address.Compare(b.Address) })
}

// Get returns the service at address.
func (s *Spec) Get(address Address) (Service, bool) {
	service, found := s.services[address]
	return service, found
}

// Find returns the service whose name or address is reference, or an error of kind
// [ErrUnknownService]. The kind is [ErrInvalidArgument] if reference is malformed.
func (s *Spec) Find(reference string) (Service, error) {
	address := s.addressByName[reference]
	if !isValidName(reference) {
		var err error
		address, err = ParseAddress(reference)
		if err != nil {
			return Service{}, err
		}
	}
	service, found := s.services[address]
	if !found {
		return Service{}, fmt.Errorf("%w %q", ErrUnknownService, reference)
	}
	return service, nil
}

// ValidateReference returns an error unless reference has the form of a service name or address.
func ValidateReference(reference string) error {
	if isValidName(reference) {
		return nil
	}
	_, err := ParseAddress(reference)
	return err
}

// HasBackendAddress reports whether any service has a backend at addr.
func (s *Spec) HasBackendAddress(addr netip.Addr) bool { return s.backendRefCounts[addr] > 0 }

// BackendAddresses returns the distinct IP addresses of all backends, in no particular order.
func (s *Spec) BackendAddresses() []netip.Addr { return slices.Collect(maps.Keys(s.backendRefCounts)) }

// NATServiceCount returns the number of services in mode nat.
func (s *Spec) NATServiceCount() int { return s.natServiceCount }

// ServicesOnVIP returns the addresses of the services on vip. The slice is valid until s changes.
func (s *Spec) ServicesOnVIP(vip netip.Addr) []Address { return s.addressesByVIP[vip] }

// ListEnclosingServices returns the services on the VIP and protocol of target whose ports
// include all ports of target, narrowest first. The first service in the result receives the packets to target.
func (s *Spec) ListEnclosingServices(target Address) []Address {
	var enclosing []Address
	for _, address := range s.ServicesOnVIP(target.VIP) {
		if address.Protocol == target.Protocol && address.Ports.Contains(target.Ports) {
			enclosing = append(enclosing, address)
		}
	}
	slices.SortFunc(enclosing, func(a, b Address) int { return ComparePrecedence(a.Ports, b.Ports) })
	return enclosing
}

// ValidatePut returns an error if service is invalid, conflicts with another service of s,
// or would exceed a limit.
func (s *Spec) ValidatePut(service Service) error {
	if err := service.Validate(); err != nil {
		return err
	}
	replaced, exists := s.services[service.Address]
	if !exists && len(s.services) >= MaxServices {
		return Errorf(ErrLimitExceeded, "the limit is %d services; remove a service first", MaxServices)
	}
	if other, inUse := s.addressByName[service.Name]; inUse && other != service.Address {
		err := Errorf(ErrAlreadyExists, "%q belongs to %s; choose another name", service.Name, other)
		return &FieldError{Key: "name", Err: err}
	}
	if err := s.validatePortRange(service.Address); err != nil {
		return err
	}
	if count := s.countBackendAddressesAfterPut(replaced, service); count > MaxBackendAddresses {
		return Errorf(ErrLimitExceeded, "%d distinct backend addresses: the limit is %d; remove some backends first",
			count, MaxBackendAddresses)
	}
	return nil
}

// validatePortRange ensures that the port ranges on a VIP are disjoint or nested, so that each
// port has exactly one narrowest service.
func (s *Spec) validatePortRange(added Address) error {
	if !added.Ports.IsRange() {
		return nil
	}
	rangeCount := 1
	for _, other := range s.ServicesOnVIP(added.VIP) {
		if other.Protocol == added.Protocol && other.Ports.overlapsPartially(added.Ports) {
			return Errorf(ErrAlreadyExists, "%s partially overlaps %s; port ranges must be disjoint or nested",
				added, other)
		}
		if other.Ports.IsRange() && other != added {
			rangeCount++
		}
	}
	if rangeCount > MaxPortRanges {
		return Errorf(ErrLimitExceeded, "the limit is %d port ranges on one VIP; merge some ranges, or use another VIP",
			MaxPortRanges)
	}
	return nil
}

func (s *Spec) countBackendAddressesAfterPut(replaced, replacement Service) int {
	count := len(s.backendRefCounts)
	newAddrs := replacement.BackendAddresses()
	for _, addr := range newAddrs {
		if !s.HasBackendAddress(addr) {
			count++
		}
	}
	for _, addr := range replaced.BackendAddresses() {
		_, retained := slices.BinarySearchFunc(newAddrs, addr, netip.Addr.Compare)
		if !retained && s.backendRefCounts[addr] == 1 {
			count--
		}
	}
	return count
}

// Put adds or replaces service, which must have passed [Spec.ValidatePut].
func (s *Spec) Put(service Service) {
	address := service.Address
	s.Delete(address)
	s.services[address] = service
	s.addressesByVIP[address.VIP] = append(s.addressesByVIP[address.VIP], address)
	if service.Mode == NAT {
		s.natServiceCount++
	}
	if service.Name != "" {
		s.addressByName[service.Name] = address
	}
	for _, addr := range service.BackendAddresses() {
		s.backendRefCounts[addr]++
	}
}

// Delete removes the service at address, if there is one.
func (s *Spec) Delete(address Address) {
	service, exists := s.services[address]
	if !exists {
		return
	}
	delete(s.services, address)
	delete(s.addressByName, service.Name)
	if service.Mode == NAT {
		s.natServiceCount--
	}
	remaining := slices.DeleteFunc(s.addressesByVIP[address.VIP], func(other Address) bool { return other == address })
	if len(remaining) == 0 {
		delete(s.addressesByVIP, address.VIP)
	} else {
		s.addressesByVIP[address.VIP] = remaining
	}
	for _, addr := range service.BackendAddresses() {
		s.backendRefCounts[addr]--
		if s.backendRefCounts[addr] == 0 {
			delete(s.backendRefCounts, addr)
		}
	}
}
