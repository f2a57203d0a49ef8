//go:build linux

package servicemap

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// putBackendMACs handles a service in L2 mode, which rewrites only MAC addresses, for which this host is also a
// backend. The other backends may be balancers too, so the program needs their MAC addresses to deliver a packet from
// one of them locally instead of balancing it again. ids holds the ID of each of planned.Backends.
func (m *Map) putBackendMACs(s *Service, planned plan.Service, ids []plan.BackendID) error {
	localID := plan.NoBackend
	macs := map[[6]byte]bool{}
	localIndex := slices.IndexFunc(planned.Backends, func(backend plan.Backend) bool { return backend.NextHop.Local })
	if localIndex >= 0 && planned.Mode == spec.L2 {
		localID = ids[localIndex]
		for _, backend := range planned.Backends {
			if backend.NextHop.OnLink {
				macs[backend.NextHop.MAC] = true
			}
		}
	}
	bpf.StoreUint16(&s.record.LocalBackend, uint16(localID))
	s.updateFullPathFlag()

	m.removeBackendMACsExcept(s, macs)
	s.backendMACs = macs
	for mac := range macs {
		key := bpf.BackendMACKey{Mac: mac, ServiceId: uint16(s.id)}
		if err := m.loader.Map(bpf.BalancerMapBackendMacs).Put(key, uint8(1)); err != nil {
			return fmt.Errorf("install the backend MAC addresses of %s: %w", s.address, err)
		}
	}
	return nil
}

func (m *Map) removeBackendMACsExcept(s *Service, retained map[[6]byte]bool) {
	for mac := range s.backendMACs {
		if !retained[mac] {
			// The key is absent if inserting it failed.
			_ = m.loader.Map(bpf.BalancerMapBackendMacs).Delete(bpf.BackendMACKey{Mac: mac, ServiceId: uint16(s.id)})
		}
	}
}
