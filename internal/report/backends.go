//go:build linux

package report

// A plan is a service's configuration combined with its backends' health and next hops, ready to be installed in the
// kernel. A slot is a bucket of a service's hash table, so a backend's slots determine its share of the new
// connections.

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/spec"
)

// A BackendList is a list of backends whose drain progress still lacks the result of a flow table scan.
type BackendList struct {
	backends  []api.Backend
	scanFlows func() (map[spec.BackendKey]conntrack.DrainStatus, error)
}

// StartBackendList describes the backends of services. [BackendList.Finish] then scans the flow table, which is slow.
func (r *Reporter) StartBackendList(services []spec.Service) (*BackendList, error) {
	states, err := r.Services.ReadStates(listAddresses(services)...)
	if err != nil {
		return nil, err
	}
	backends := r.describeBackends(services, states)
	draining := map[spec.Address][]spec.BackendKey{}
	for i := range backends {
		if backend := &backends[i]; backend.State == api.Draining {
			key := spec.BackendKey{Service: backend.Service, Backend: backend.Address}
			draining[key.Service] = append(draining[key.Service], key)
			backend.Progress = r.describeDrainProgress(key)
		}
	}
	scanFlows, err := r.Flows.ScanDrainStatus(draining)
	if err != nil {
		return nil, err
	}
	return &BackendList{backends: backends, scanFlows: scanFlows}, nil
}

// describeDrainProgress returns the part of the progress that does not depend on the flow table.
func (r *Reporter) describeDrainProgress(backend spec.BackendKey) *api.DrainProgress {
	idleTime := r.State.GetIdleTime(backend)
	// Quiet is the time since the backend's last packet. HeldUp is the reason why a cluster peer may still use the
	// backend.
	progress := &api.DrainProgress{
		Quiet:  spec.Duration(idleTime.Truncate(time.Millisecond)),
		HeldUp: r.Cluster.GetDrainBlocker(backend),
	}
	// A QUIC connection that is routed by its connection ID has no flow entry, so only the idle time shows that it has
	// ended.
	if service := r.State.GetPlan(backend.Service); service.Affinity == spec.ByQUIC {
		progress.SafeIn = max(0, service.IdleTimeout-spec.Duration(idleTime.Truncate(time.Second)))
	}
	return progress
}

// Finish scans the flow table for the flows of draining backends, and returns the list. Any goroutine may call it.
func (l *BackendList) Finish() ([]api.Backend, error) {
	drainStatus, err := l.scanFlows()
	if err != nil {
		return nil, err
	}
	for _, backend := range l.backends {
		if progress := backend.Progress; progress != nil {
			status := drainStatus[spec.BackendKey{Service: backend.Service, Backend: backend.Address}]
			progress.Flows = status.Flows
			progress.SafeIn = max(progress.SafeIn, spec.Duration(status.Remaining))
			progress.Safe = progress.SafeIn == 0 && progress.HeldUp == ""
		}
	}
	return l.backends, nil
}

func (r *Reporter) describeBackends(services []spec.Service, states serviceStates) []api.Backend {
	backendCount := 0
	for _, service := range services {
		backendCount += len(service.Backends)
	}
	descriptions := make([]api.Backend, 0, backendCount)
	for _, service := range services {
		planned := r.State.GetPlan(service.Address)
		backendStates := states[service.Address].Backends
		for _, backend := range planned.ConfiguredBackends() {
			descriptions = append(descriptions, r.describeBackend(planned, backend, backendStates[backend.Address]))
		}
	}
	return descriptions
}

func (r *Reporter) describeBackend(
	service plan.Service, backend plan.Backend, state servicemap.BackendState,
) api.Backend {
	description := api.Backend{
		Service:     service.Address,
		ServiceName: service.Name,
		Backend:     backend.Backend,
		State:       getBackendState(backend),
		Healthy:     backend.IsHealthy(),
		HealthSince: r.State.GetHealthState(spec.BackendKey{Service: service.Address, Backend: backend.Address}).Since,
		Warmth:      int(state.SlowStartPercent),
		Problem:     r.describeBackendProblem(service, backend),
		Local:       state.NextHop.Local,
		Slots:       state.Slots,
		Share:       float64(state.Slots) / float64(service.Slots),
		Traffic:     api.Traffic(state.Traffic),
	}
	if service.Affinity == spec.ByQUIC {
		description.ServerID = spec.ServerID(hex.EncodeToString(service.QUICRoute(backend.Backend).ServerID))
	}
	if nextHop := state.NextHop; nextHop.Interface != 0 {
		description.Interface = r.Network.GetInterfaceName(nextHop.Interface)
		description.NextHopMAC = net.HardwareAddr(nextHop.MAC[:]).String()
		description.VLAN = nextHop.VLAN
		description.MTU = state.MTU
		if service.Mode.Tunnels() {
			description.TunnelSource = nextHop.Source
		}
	}
	return description
}

func getBackendState(backend plan.Backend) api.BackendState {
	switch {
	case backend.Draining():
		return api.Draining
	case !backend.IsHealthy():
		return api.Down
	case !backend.Serving:
		return api.Standby
	}
	return api.Active
}

// describeBackendProblem returns why backend is unreachable or fails its health check, or "" if it is healthy.
func (r *Reporter) describeBackendProblem(service plan.Service, backend plan.Backend) string {
	if problem := r.describePathProblem(service, backend.Address.Addr); problem != "" || !backend.Failing {
		return problem
	}
	return r.State.GetHealthState(spec.BackendKey{Service: service.Address, Backend: backend.Address}).Reason
}

// describePathProblem returns why service cannot send packets to backend, with the remedy, or "" if it can.
func (r *Reporter) describePathProblem(service plan.Service, backend netip.Addr) string {
	path := r.Network.GetPath(backend)
	switch {
	case service.Mode == spec.L2 && path.IsViaGateway:
		return fmt.Sprintf("%s is behind a router, where mode l2 cannot reach it; fix the route, or use --mode ipip",
			backend)
	case path.NextHop.Local && service.Mode == spec.NAT:
		return (&reconcile.LocalNATBackendError{Backend: backend}).Error()
	case path.NextHop.Local && !service.LocalVIP:
		return fmt.Sprintf("%s is this host, which does not have the VIP; run 'ip address add %s dev lo'",
			backend, getHostPrefix(service.Address.VIP))
	case path.Err != nil:
		return AddRemedy(path.Err).Error()
	}
	return ""
}

// getHostPrefix returns address as a /32 or /128 prefix.
func getHostPrefix(address netip.Addr) netip.Prefix {
	return netip.PrefixFrom(address, address.BitLen())
}
