//go:build linux

package reconcile

// A plan is a service's configuration combined with its backends' health and next hops, ready to be installed in the
// kernel. Its slot table assigns each slot (hash bucket) to a backend, and is stored in Owners. Observations are the
// host's next hops, path MTUs and local VIPs. A peer-only backend is not in this node's configuration, but is installed
// because a cluster peer has connections to it.

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// resolveAddresses starts watching the VIP and the next hops of service. It waits briefly for new next hops.
func (r *Reconciler) resolveAddresses(service spec.Service) {
	r.nextHops.ResolveVIP(service.Address.VIP)
	r.nextHops.ResolveBackends(service.BackendAddresses())
}

// planService returns the plan of service under the current observations, without a slot table. initialHealth
// has the states of backends that the health checker does not watch yet, and may be nil.
func (r *Reconciler) planService(service spec.Service, initialHealth HealthStates) plan.Service {
	planned := plan.BuildServicePlan(service, r.nextHops.Observations, r.health.listFailing(service, initialHealth))
	planned.ApplySlowStart(r.installed[service.Address], time.Now())
	peerOnlyBackends := r.cluster.ListPeerOnlyBackends(planned)
	r.nextHops.ResolveBackends(spec.ListUniqueAddrs(peerOnlyBackends))
	return planned.WithPeerOnlyBackends(peerOnlyBackends, r.nextHops.Observations)
}

// buildTables yields each plan with its slot table. Owners is nil in a plan whose table is already installed.
func (r *Reconciler) buildTables(plans []plan.Service) iter.Seq2[plan.Service, error] {
	return func(yield func(plan.Service, error) bool) {
		for planned, err := range plan.BuildTables(plans, r.services.HasTable) {
			if err != nil {
				err = fmt.Errorf("build the slot table of %s: %w", planned.Address, err)
			}
			if !yield(planned, err) {
				return
			}
		}
	}
}

// reserveCapacity allocates the kernel memory for all plans in one step, which is faster than one step per plan.
func (r *Reconciler) reserveCapacity(plans []plan.Service) error {
	if err := r.services.Reserve(plans); err != nil {
		return &Error{Kind: DataPlaneFailure, Err: fmt.Errorf("reserve memory for %d services: %w", len(plans), err)}
	}
	return nil
}

// installPlan writes one result of buildTables to the data plane, and then updates the components that depend on
// the installed plan.
func (r *Reconciler) installPlan(planned plan.Service, initialHealth HealthStates) error {
	var err error
	if planned.Owners == nil {
		err = r.services.UpdateBackends(planned)
	} else {
		err = r.services.Install(planned)
	}
	if err != nil {
		return newDataPlaneError("install", planned.Address, err)
	}

	planned.Table = plan.Table{}
	previous := r.installed[planned.Address]
	r.installed[planned.Address] = planned
	r.planVersion++
	if planned.IsInSlowStart() {
		r.pendingServices[planned.Address] = true // Each tick raises the share of the backends in slow start.
	} else {
		delete(r.pendingServices, planned.Address)
	}
	r.health.updateTargets(previous, planned, initialHealth)
	r.activity.updateService(planned)
	r.nextHops.SetServiceBackends(planned.Address, planned.BackendAddresses())
	r.cluster.UpdateService(planned)
	r.logPlanChange(previous, planned)
	return nil
}

// uninstallService removes a service from the data plane and from the components that depend on it. It also accepts a
// service that is not installed, or whose first installation failed after a partial write.
func (r *Reconciler) uninstallService(address spec.Address) {
	r.services.Remove(address)
	delete(r.pendingServices, address)
	previous, wasInstalled := r.installed[address]
	if !wasInstalled {
		return
	}
	delete(r.installed, address)
	r.planVersion++
	r.health.removeTargets(previous)
	r.activity.removeService(address)
	r.nextHops.RemoveService(address)
	r.cluster.RemoveService(address)
}

// refreshServices plans and installs services again after an observation has changed. A service whose installation
// fails stays in r.pendingServices, and does not delay the others. The caller may pass r.pendingServices as addresses.
func (r *Reconciler) refreshServices(addresses serviceSet) error {
	var plans []plan.Service
	for address := range addresses {
		service, inSpec := r.spec.Get(address)
		if !inSpec {
			r.uninstallService(address)
			continue
		}
		r.resolveAddresses(service)
		plans = append(plans, r.planService(service, nil))
		r.pendingServices[address] = true
	}
	return r.installIndependently(plans)
}

// installIndependently tries to install every plan, even if some fail. It returns the first error.
func (r *Reconciler) installIndependently(plans []plan.Service) error {
	if len(plans) == 0 {
		return nil
	}
	// If the reservation fails, the loop below reports an error for each plan that needs more memory.
	_ = r.reserveCapacity(plans)
	var firstErr error
	failureCount := 0
	for planned, err := range r.buildTables(plans) {
		if err == nil {
			err = r.installPlan(planned, nil)
		}
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			failureCount++
		}
	}
	if failureCount > 1 {
		return fmt.Errorf("%d services failed; the first: %w", failureCount, firstErr)
	}
	return firstErr
}
