//go:build linux

package cluster

// A peer-only backend is one that this node lacks or has cut, but to which a peer keeps connections. It is installed
// without a share of the new connections, so that flow entries can refer to it. Removing or cutting a backend therefore
// takes effect only when every node has done so.
//
// To cut a backend is to move its established connections to other backends, which breaks them. Each peer lists its
// backends in its advertisement of the service. A retained backend stays installed although no connected peer lists it,
// because a disconnected peer may still use it.

import (
	"maps"
	"slices"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// ListPeerOnlyBackends implements [Node].
func (m *Member) ListPeerOnlyBackends(planned plan.Service) []spec.Endpoint {
	peerOnly := map[spec.Endpoint]bool{}
	maps.Copy(peerOnly, m.retainedBackends[planned.Address])
	for _, backend := range planned.ConfiguredBackends() {
		delete(peerOnly, backend.Address)
	}
	for _, peer := range m.peers {
		for _, endpoint := range peer.advertisements[planned.Address].listUncutBackends() {
			local := planned.FindBackend(endpoint)
			isCutLocally := local.Cut || local.CutDeferred
			// A backend that only a disconnected peer lists is included only through retainedBackends, so that
			// ReleaseBackend can remove it.
			isMissingLocally := !local.Address.IsValid() && peer.isConnected()
			if isCutLocally || isMissingLocally {
				peerOnly[endpoint] = true
			}
		}
	}
	// A peer may run the service in another mode, with backends that this node's mode cannot reach.
	maps.DeleteFunc(peerOnly, func(endpoint spec.Endpoint, _ bool) bool {
		return !planned.Mode.Reaches(planned.Address.VIP, endpoint)
	})
	return slices.SortedFunc(maps.Keys(peerOnly), spec.Endpoint.Compare)
}

// scheduleReconcileIfBackendsDiffer requests a new installation of service if its installed peer-only backends differ
// from those that it needs.
func (m *Member) scheduleReconcileIfBackendsDiffer(service *localService) {
	var installed []spec.Endpoint
	for _, backend := range service.plan.Backends {
		if backend.PeerOnly || backend.CutDeferred {
			installed = append(installed, backend.Address)
		}
	}
	slices.SortFunc(installed, spec.Endpoint.Compare)
	if !slices.Equal(installed, m.ListPeerOnlyBackends(service.plan)) {
		m.pending.reconciles[service.plan.Address] = true
	}
}

// listUnknownBackends returns the uncut backends in remote, a peer's advertisement, that are not installed for the
// local service.
func (m *Member) listUnknownBackends(remote *advertisement) []spec.Endpoint {
	service := m.services[remote.Service]
	if service == nil {
		return nil
	}
	isInstalled := map[spec.Endpoint]bool{}
	for _, backend := range service.plan.Backends {
		isInstalled[backend.Address] = true
	}
	return slices.DeleteFunc(remote.listUncutBackends(), func(endpoint spec.Endpoint) bool {
		return isInstalled[endpoint]
	})
}

// RetainBackend implements [Node].
func (m *Member) RetainBackend(key spec.BackendKey) {
	if m.retainedBackends[key.Service] == nil {
		m.retainedBackends[key.Service] = map[spec.Endpoint]bool{}
	}
	m.retainedBackends[key.Service][key.Backend] = true
}

// ReleaseBackend implements [Node].
func (m *Member) ReleaseBackend(key spec.BackendKey) (wasRetained bool) {
	retained := m.retainedBackends[key.Service]
	wasRetained = retained[key.Backend]
	delete(retained, key.Backend)
	if len(retained) == 0 {
		delete(m.retainedBackends, key.Service)
	}
	return wasRetained
}

// retainAdvertisedBackends retains the peer-only backends in remote, the advertisement of a disconnected peer.
func (m *Member) retainAdvertisedBackends(remote *advertisement) {
	service := m.services[remote.Service]
	if service == nil {
		return
	}
	for _, endpoint := range remote.listUncutBackends() {
		if !service.plan.FindBackend(endpoint).Address.IsValid() {
			m.RetainBackend(spec.BackendKey{Service: remote.Service, Backend: endpoint})
		}
	}
}

// releaseRemovedBackends releases the backends that a peer has removed between two of its advertisements, either of
// which may be nil.
func (m *Member) releaseRemovedBackends(service spec.Address, previous, next *advertisement) {
	for endpoint := range m.retainedBackends[service] {
		_, wasAdvertised := previous.findBackend(endpoint)
		_, isAdvertised := next.findBackend(endpoint)
		if wasAdvertised && !isAdvertised {
			m.ReleaseBackend(spec.BackendKey{Service: service, Backend: endpoint})
		}
	}
}

// releaseAllBackends clears the set of retained backends. A backend stays installed if a connected peer advertises it.
func (m *Member) releaseAllBackends() {
	for address := range m.retainedBackends {
		delete(m.retainedBackends, address)
		if service := m.services[address]; service != nil {
			m.scheduleReconcileIfBackendsDiffer(service)
		}
	}
}
