//go:build linux

package reconcile

// The spec is the set of services that the operator has configured. The store is its copy on disk. A plan is a
// service's configuration combined with its backends' health and next hops, ready to be installed in the kernel. A slot
// is a bucket of a service's hash table.

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// backendStates holds the installed state of each backend of one service.
type backendStates = map[spec.Endpoint]servicemap.BackendState

// Restore loads the stored spec, replaces the services in the data plane with it, and attaches the XDP program. It
// thereby completes a transaction that a crash interrupted. The health states, next hops and path MTUs that the
// previous daemon installed stay in effect until this daemon observes new values.
func (r *Reconciler) Restore(ctx context.Context, interfaceIndexes []int) error {
	if err := r.loadSpec(); err != nil {
		return err
	}
	var forwarding, notInstalled []spec.Service
	restoredHealth := HealthStates{}
	var unresolved []netip.Addr
	for _, service := range r.spec.Services() {
		r.nextHops.ResolveVIP(service.Address.VIP)
		backends, err := r.services.ReadBackends(service.Address)
		if err != nil {
			return newDataPlaneError("read the backends of", service.Address, err)
		}
		if backends == nil {
			notInstalled = append(notInstalled, service)
			continue
		}
		forwarding = append(forwarding, service)
		unresolved = append(unresolved, r.restoreNextHops(service, backends, interfaceIndexes)...)
		r.restorePathMTUs(service, backends)
		r.restoreBackends(service, backends, restoredHealth)
	}
	// Startup waits only for the next hops that cannot be read from the data plane, so an unresponsive backend of a
	// service that is already forwarding does not delay it.
	r.nextHops.ResolveBackends(append(unresolved, ListBackendAddresses(notInstalled)...))
	r.nextHops.WatchBackends(ListBackendAddresses(forwarding))

	r.updateLinks()
	if err := r.flows.SetSNATAddresses(r.snat.addresses); err != nil {
		return fmt.Errorf("set the SNAT addresses: %w", err)
	}
	if err := r.installServices(forwarding, restoredHealth); err != nil {
		return err
	}
	// If this update fails, the first tick repeats and reports it.
	_ = r.updateSNATPorts()
	if err := r.program.Attach(); err != nil {
		return err
	}
	r.health.enable(restoredHealth)

	// A service that is not in the data plane is probed before it is installed. Otherwise, the first backend to pass
	// its check would get all slots, and the existing connections of every slot would then be sent to that backend.
	return r.installServices(notInstalled, r.CheckOnce(ctx, notInstalled))
}

// loadSpec reads the store, and uninstalls from the data plane every service that is not in the store.
func (r *Reconciler) loadSpec() error {
	stored, err := r.store.Load()
	if err != nil {
		return err
	}
	r.spec = stored
	forwarding := r.services.Addresses()
	if len(forwarding) > 0 && !r.store.IsInitialized() {
		return ErrSpecMissing
	}
	for _, address := range forwarding {
		if _, isStored := r.spec.Get(address); !isStored {
			r.services.Remove(address)
		}
	}
	return nil
}

// restoreNextHops copies the installed next hops of service to the cache. It returns the backends that must be
// resolved before service is planned: those that are not installed, or whose interface is not in interfaceIndexes.
func (r *Reconciler) restoreNextHops(
	service spec.Service, backends backendStates, interfaceIndexes []int,
) []netip.Addr {
	var unresolved []netip.Addr
	for _, backend := range service.Backends {
		if _, isInstalled := backends[backend.Address]; !isInstalled {
			unresolved = append(unresolved, backend.Address.Addr)
		}
	}
	for backend, state := range backends {
		if !slices.Contains(interfaceIndexes, state.NextHop.Interface) {
			if state.NextHop != (plan.NextHop{}) {
				unresolved = append(unresolved, backend.Addr)
			}
			continue
		}
		// Services can share a backend. The next hop of a service in mode nat takes precedence, because its open
		// connections depend on the source address, and a tunnel's source address may be overridden.
		if _, isRestored := r.nextHops.NextHops[backend.Addr]; !isRestored || service.Mode == spec.NAT {
			r.nextHops.RestoreNextHop(backend.Addr, state.NextHop)
		}
	}
	return unresolved
}

// restorePathMTUs treats an installed MTU below the planned MTU as a path MTU that a router reported to the previous
// daemon.
func (r *Reconciler) restorePathMTUs(service spec.Service, backends backendStates) {
	if !service.Mode.Tunnels() {
		return
	}
	for _, backend := range plan.BuildServicePlan(service, r.nextHops.Observations, nil).Backends {
		address := backend.Address.Addr
		if mtu := backends[backend.Address].MTU; mtu > 0 && mtu < backend.MTU {
			r.nextHops.SetPathMTU(address, plan.CalculatePathMTU(service.Mode, address, mtu))
		}
	}
}

// restoreBackends adds the installed health states of service to restoredHealth, and records a partial plan with the
// progress of each slow start. It asks the cluster to retain the installed backends that are not in the service's
// configuration, because a peer may have connections to them.
func (r *Reconciler) restoreBackends(service spec.Service, backends backendStates, restoredHealth HealthStates) {
	for backend := range backends {
		if _, isConfigured := service.Find(backend); !isConfigured {
			r.cluster.RetainBackend(spec.BackendKey{Service: service.Address, Backend: backend})
		}
	}
	now := time.Now()
	restored := plan.Service{Address: service.Address, Backends: make([]plan.Backend, 0, len(service.Backends))}
	for _, backend := range service.Backends {
		state, isInstalled := backends[backend.Address]
		if !isInstalled {
			continue
		}
		if service.Health.Type != spec.NoCheck {
			healthState := health.State{Known: true, Up: !state.Failing, Cut: state.Cut}
			if state.Failing {
				healthState.Reason = "the backend was down when the previous daemon stopped"
			}
			restoredHealth[spec.BackendKey{Service: service.Address, Backend: backend.Address}] = healthState
		}
		elapsed := time.Duration(service.SlowStart) * time.Duration(state.SlowStartPercent) / 100
		restored.Backends = append(restored.Backends, plan.Backend{
			Backend:          backend,
			Serving:          state.Serving,
			SlowStartPercent: state.SlowStartPercent,
			SlowStartTime:    now.Add(-elapsed),
		})
	}
	r.installed[service.Address] = restored
}

// installServices plans and installs services, and stops at the first error.
func (r *Reconciler) installServices(services []spec.Service, initialHealth HealthStates) error {
	plans := make([]plan.Service, len(services))
	for i, service := range services {
		plans[i] = r.planService(service, initialHealth)
	}
	if err := r.reserveCapacity(plans); err != nil {
		return err
	}
	for planned, err := range r.buildTables(plans) {
		if err != nil {
			return err
		}
		if err := r.installPlan(planned, initialHealth); err != nil {
			return err
		}
	}
	return nil
}
