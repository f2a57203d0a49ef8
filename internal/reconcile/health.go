//go:build linux

package reconcile

// A plan is a service's configuration combined with its backends' health and next hops, ready to be installed in the
// kernel. A target is the health check of one backend. The initial states are those of backends that the checker has
// not probed yet, from a one-time probe or from the previous daemon.

import (
	"context"

	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// HealthStates has the health states of backends that the health checker does not watch yet.
type HealthStates map[spec.BackendKey]health.State

// healthMonitor keeps the health checker's targets equal to the installed backends, and reads their states.
type healthMonitor struct {
	checker  HealthChecker
	resolver Resolver
	// The reconciler owns the fields observed and installed. The monitor only reads them.
	observed  *plan.Observations
	installed servicePlans
	// isEnabled is false until the XDP program is attached, because the program delivers the replies to probes.
	isEnabled bool
}

// CheckOnce probes each backend of services once, and blocks until all probes finish or ctx is canceled. It uses
// no state of the reconciler, so any goroutine may call it. The resolver must be watching the backends.
func (r *Reconciler) CheckOnce(ctx context.Context, services []spec.Service) HealthStates {
	observed := plan.NewObservations()
	observed.TunnelSources = r.tunnelSources
	for _, backend := range ListBackendAddresses(services) {
		observed.NextHops[backend] = r.resolver.GetPath(backend).NextHop
	}
	var targets []health.Target
	for _, service := range services {
		vip := service.Address.VIP
		observed.LocalVIPs[vip] = r.resolver.IsLocalAddress(vip)
		planned := plan.BuildServicePlan(service, observed, nil)
		hostAddress := r.resolver.FindHostAddress(vip)
		for _, backend := range planned.Backends {
			if target, isChecked := health.BuildTarget(planned, backend, observed, hostAddress); isChecked {
				targets = append(targets, target)
			}
		}
	}
	states := make(HealthStates, len(targets))
	for i, state := range r.health.checker.CheckOnce(ctx, targets) {
		states[targets[i].Key] = state
	}
	return states
}

// getState returns the best available health state of backend. A backend that was serving without a health check counts
// as up until a check fails.
func (m *healthMonitor) getState(backend spec.BackendKey, initial HealthStates) health.State {
	if state := m.checker.GetState(backend); state.Known {
		return state
	}
	if state, ok := initial[backend]; ok {
		return state
	}
	if m.installed[backend.Service].FindBackend(backend.Backend).IsHealthy() {
		return health.State{Known: true, Up: true}
	}
	return health.State{Reason: "the backend has not passed a health check yet"}
}

// listFailing returns the backends of service that are not up.
func (m *healthMonitor) listFailing(service spec.Service, initial HealthStates) map[spec.Endpoint]plan.BackendHealth {
	vip := service.Address.VIP
	if service.Health.Type == spec.NoCheck ||
		health.LacksProbeSource(service.Mode, vip, m.resolver.FindHostAddress(vip)) {
		return nil
	}
	failing := map[spec.Endpoint]plan.BackendHealth{}
	for _, backend := range service.Backends {
		state := m.getState(spec.BackendKey{Service: service.Address, Backend: backend.Address}, initial)
		if !state.Up {
			failing[backend.Address] = plan.BackendHealth{Failing: true, Cut: state.Cut}
		}
	}
	return failing
}

// updateTargets makes the checker watch the backends of the current plan instead of those of the previous plan.
func (m *healthMonitor) updateTargets(previous, current plan.Service, initial HealthStates) {
	if !m.isEnabled || previous.Health.Type == spec.NoCheck && current.Health.Type == spec.NoCheck {
		return
	}
	for _, backend := range previous.ConfiguredBackends() {
		if !current.FindBackend(backend.Address).Address.IsValid() {
			m.checker.Unwatch(spec.BackendKey{Service: previous.Address, Backend: backend.Address})
		}
	}
	hostAddress := m.resolver.FindHostAddress(current.Address.VIP)
	for _, backend := range current.ConfiguredBackends() {
		key := spec.BackendKey{Service: current.Address, Backend: backend.Address}
		if target, isChecked := health.BuildTarget(current, backend, *m.observed, hostAddress); isChecked {
			m.checker.Watch(target, m.getState(key, initial))
		} else {
			m.checker.Unwatch(key)
		}
	}
}

// removeTargets stops the health checks of service.
func (m *healthMonitor) removeTargets(service plan.Service) {
	for _, backend := range service.ConfiguredBackends() {
		m.checker.Unwatch(spec.BackendKey{Service: service.Address, Backend: backend.Address})
	}
}

// enable starts the health checks of all installed services.
func (m *healthMonitor) enable(initial HealthStates) {
	m.isEnabled = true
	for _, service := range m.installed {
		m.updateTargets(service, service, initial)
	}
}
