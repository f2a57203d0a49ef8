//go:build linux

package servicemap

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Admission consists of a service's source filter (allow and deny lists), rate limits and QUIC routes.

// admissionState mirrors what the filter and QUIC route maps hold for one service ID. Those maps are not pinned, so
// each daemon fills its own before it attaches its program.
type admissionState struct {
	// The installed filter tree was built from filter, for the address family given by isIPv4.
	filter     spec.Filter
	isIPv4     bool
	quicRoutes quicRoutes
}

type quicRoutes map[bpf.QUICRoute]plan.BackendID

// putAdmission installs the source filter, rate limits and QUIC routes of planned, writing only what has changed.
// ids holds the ID of each of planned.Backends.
func (m *Map) putAdmission(s *Service, planned plan.Service, ids []plan.BackendID) error {
	if err := m.putFilter(s, planned); err != nil {
		return fmt.Errorf("install the allow and deny lists of %s: %w", s.address, err)
	}
	if err := m.putQUICRoutes(s, planned, ids); err != nil {
		return fmt.Errorf("install the QUIC server IDs of %s: %w", s.address, err)
	}
	atomic.StoreUint32(&s.record.ClientRate, uint32(planned.ClientRate))
	atomic.StoreUint32(&s.record.ServiceRate, uint32(planned.ServiceRate))
	s.setFeature(bpf.ServiceSourceFilter, planned.Filter != spec.Filter{})
	s.setFeature(bpf.ServiceRateLimit, planned.LimitsRate())
	s.setFeature(bpf.ServiceQUICRouting, planned.Affinity == spec.ByQUIC)
	return nil
}

// releaseAdmission frees the filter and the QUIC routes of a removed service. The service's record stays unchanged for
// packets in flight.
func (m *Map) releaseAdmission(s *Service) {
	m.removeQUICRoutesExcept(s, nil)
	if m.admission[s.id].filter == (spec.Filter{}) {
		return
	}
	// A packet in flight would be admitted if it found no filter. If either step fails, the next service with this ID
	// replaces the filter.
	if err := m.AwaitFreedRecords(); err == nil {
		_ = m.putFilter(s, plan.Service{})
	}
}

// putQUICRoutes maps each server ID to its backend. If two backends have the same server ID the first is used, so a
// configured backend has precedence over one that only a cluster peer has.
func (m *Map) putQUICRoutes(s *Service, planned plan.Service, ids []plan.BackendID) error {
	if planned.Affinity != spec.ByQUIC {
		m.removeQUICRoutesExcept(s, nil)
		return nil
	}
	idLength := planned.IDLength()
	format := uint8(planned.QUICConfig<<5 | idLength)
	routes := quicRoutes{}
	for i, backend := range planned.Backends {
		route := bpf.QUICRoute{ServiceId: uint32(s.id), Format: format}
		copy(route.ServerId[:], planned.QUICRoute(backend.Backend).ServerID)
		if routes[route] != plan.NoBackend {
			continue
		}
		routes[route] = ids[i]
		if err := m.putQUICRoute(s, route, ids[i]); err != nil {
			return err
		}
	}
	bpf.StoreUint16(&s.record.ServerIdLength, uint16(idLength))
	m.removeQUICRoutesExcept(s, routes)
	return nil
}

func (m *Map) putQUICRoute(s *Service, route bpf.QUICRoute, id plan.BackendID) error {
	installed := &m.admission[s.id]
	if installed.quicRoutes[route] == id {
		return nil
	}
	routeMap := m.loader.Map(bpf.BalancerMapQuicRoutes)
	err := routeMap.Put(route, uint16(id))
	if errors.Is(err, unix.E2BIG) {
		return fmt.Errorf("%w: the limit is %d server IDs for all services",
			ErrCapacityExhausted, routeMap.MaxEntries())
	}
	if err != nil {
		return err
	}
	if installed.quicRoutes == nil {
		installed.quicRoutes = quicRoutes{}
	}
	installed.quicRoutes[route] = id
	return nil
}

func (m *Map) removeQUICRoutesExcept(s *Service, retained quicRoutes) {
	installed := m.admission[s.id].quicRoutes
	for route := range installed {
		if retained[route] == plan.NoBackend {
			_ = m.loader.Map(bpf.BalancerMapQuicRoutes).Delete(route) // This fails only if the key is absent.
			delete(installed, route)
		}
	}
}
