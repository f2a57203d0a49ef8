//go:build linux

package cluster

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. After its
// owner changes, a slot is adopting: it records flow entries, and sends older flows to the previous owner. A serving
// backend receives new connections. To cut a backend is to move its established connections to other backends, which
// breaks them.

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// An advertisement describes one service on one node, so that a peer can rebuild that node's slot table. Goroutines
// share it, so it is immutable once it has been published or received.
type advertisement wire.Advertisement

// newAdvertisement returns the part of the advertisement of service that does not depend on the data plane.
func newAdvertisement(service *localService) *advertisement {
	result := &advertisement{
		Service:      service.plan.Address,
		Hash:         service.plan.Hash,
		SlotCount:    service.plan.Slots,
		Affinity:     service.plan.Affinity,
		CreationTime: service.creationTime,
	}
	for _, backend := range service.plan.ConfiguredBackends() {
		result.Backends = append(result.Backends, wire.Backend{
			Config:  backend.Backend,
			Serving: backend.Serving,
			// CutDeferred means that this node delays the cut while a peer still uses the backend. It is advertised as
			// Cut, because otherwise two nodes would wait for each other indefinitely.
			Cut:              backend.Cut || backend.CutDeferred,
			SlowStartPercent: backend.SlowStartPercent,
		})
	}
	return result
}

// publishAdvertisement completes a result of newAdvertisement from the data plane, and sends it to the peers if it
// differs from the previous one. A failed read leaves its field zero.
func (m *Member) publishAdvertisement(next *advertisement) error {
	service := m.services[next.Service]
	var fingerprintErr, adoptionsErr error
	next.Fingerprint, fingerprintErr = m.serviceReader.Fingerprint(next.Service)
	next.Adoptions, adoptionsErr = m.serviceReader.ListAdoptions(next.Service)
	next.IsAuthoritative = m.isAuthoritative(service)
	service.advertisedSlotVersion = m.serviceReader.SlotVersion(next.Service)
	if !reflect.DeepEqual(next, service.advertisement) {
		service.advertisement = next
		for _, outbox := range m.outboxes {
			outbox.addAdvertisement(next.Service, next)
		}
	}
	return errors.Join(fingerprintErr, adoptionsErr)
}

// findBackend returns the advertised backend whose address is endpoint. It may be called on a nil advertisement.
func (a *advertisement) findBackend(endpoint spec.Endpoint) (backend wire.Backend, found bool) {
	if a == nil {
		return wire.Backend{}, false
	}
	index, found := slices.BinarySearchFunc(a.Backends, endpoint, func(backend wire.Backend, key spec.Endpoint) int {
		return backend.Config.Address.Compare(key)
	})
	if !found {
		return wire.Backend{}, false
	}
	return a.Backends[index], true
}

// listUncutBackends returns the backends to which the advertising node may have connections. It may be called on
// a nil advertisement.
func (a *advertisement) listUncutBackends() (endpoints []spec.Endpoint) {
	if a == nil {
		return nil
	}
	for _, backend := range a.Backends {
		if !backend.Cut {
			endpoints = append(endpoints, backend.Config.Address)
		}
	}
	return endpoints
}

func (a *advertisement) hasServingBackend() bool {
	return slices.ContainsFunc(a.Backends, func(backend wire.Backend) bool { return backend.Serving })
}

// hasSameSlotMapping reports whether each flow hashes to the same slot under both advertisements.
func (a *advertisement) hasSameSlotMapping(other *advertisement) bool {
	return a.getTableSettings().KeepsSlots(other.getTableSettings())
}

// hasSameTable reports whether the two advertisements, which must have the same slot mapping, produce the same slot
// table.
func (a *advertisement) hasSameTable(other *advertisement) bool {
	return a.Hash == other.Hash && slices.Equal(a.Backends, other.Backends)
}

func (a *advertisement) getTableSettings() spec.Settings {
	return spec.Settings{Hash: a.Hash, Slots: a.SlotCount, Affinity: a.Affinity}
}

// buildPlan returns a plan with only the fields that determine the slot table.
func (a *advertisement) buildPlan() plan.Service {
	result := plan.Service{Address: a.Service, Settings: a.getTableSettings()}
	for _, backend := range a.Backends {
		result.Backends = append(result.Backends, plan.Backend{
			Backend:          backend.Config,
			Serving:          backend.Serving,
			SlowStartPercent: backend.SlowStartPercent,
		})
	}
	return result
}

// validate returns an error if no slot table can be built from the advertisement. For example, a later release may
// advertise a hash algorithm that this one lacks.
func (a *advertisement) validate() error {
	for _, group := range a.Adoptions {
		for _, slot := range group.Slots {
			if int64(slot) >= int64(a.SlotCount) {
				return fmt.Errorf("adopting slot %d is outside the table of %d slots", slot, a.SlotCount)
			}
		}
	}
	service := spec.NewService(a.Service)
	service.Hash = a.Hash
	service.Slots = a.SlotCount
	service.Health = spec.NewHealth(spec.NoCheck, 0)
	for _, backend := range a.Backends {
		service.Backends = append(service.Backends, backend.Config)
		// The mode is not advertised, and only mode nat allows a backend to have a port.
		if backend.Config.Address.Port != 0 {
			service.Mode = spec.NAT
		}
	}
	return service.Validate()
}
