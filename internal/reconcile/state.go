//go:build linux

package reconcile

// The spec is the set of services that the operator has configured. A plan is a service's configuration combined with
// its backends' health and next hops, ready to be installed in the kernel. Its slot table is the hash table that maps
// flows to backends.

import (
	"iter"
	"maps"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// ListServices returns the services of the spec in address order.
func (r *Reconciler) ListServices() []spec.Service { return r.spec.Services() }

// FindService returns the service whose name or address equals the string reference.
func (r *Reconciler) FindService(reference string) (spec.Service, error) {
	return r.spec.Find(reference)
}

// ListEnclosingServices returns the services whose port range contains the ports of target, narrowest first.
func (r *Reconciler) ListEnclosingServices(target spec.Address) []spec.Address {
	return r.spec.ListEnclosingServices(target)
}

// GetPlan returns the installed plan of service, without its slot table. The plan is zero if none is installed.
func (r *Reconciler) GetPlan(service spec.Address) plan.Service { return r.installed[service] }

// Plans yields the installed plans in no particular order.
func (r *Reconciler) Plans() iter.Seq[plan.Service] { return maps.Values(r.installed) }

// PlanVersion returns a number that increases whenever a plan is installed or removed.
func (r *Reconciler) PlanVersion() uint64 { return r.planVersion }

// GetHealthState returns the health state of an installed backend.
func (r *Reconciler) GetHealthState(backend spec.BackendKey) health.State {
	return r.health.getState(backend, nil)
}

// IsChecked reports whether backend has a health check that this host is able to run.
func (r *Reconciler) IsChecked(service plan.Service, backend plan.Backend) bool {
	hostAddress := r.resolver.FindHostAddress(service.Address.VIP)
	_, isChecked := health.BuildTarget(service, backend, r.nextHops.Observations, hostAddress)
	return isChecked
}

// GetIdleTime returns how long a draining backend is known to have received no packet on any node.
func (r *Reconciler) GetIdleTime(backend spec.BackendKey) time.Duration {
	idleSince := r.activity.services[backend.Service][backend.Backend].idleSince
	if idleSince.IsZero() {
		return 0
	}
	return time.Since(idleSince)
}

// HostAddresses returns the host's addresses as of the last network change.
func (r *Reconciler) HostAddresses() HostAddresses { return r.hostAddresses }

// IsLocalVIP reports whether the VIP of a service that is installed, or is being added, is also an address of this
// host.
func (r *Reconciler) IsLocalVIP(vip netip.Addr) bool { return r.nextHops.LocalVIPs[vip] }

// UsesNAT reports whether any service is in mode nat.
func (r *Reconciler) UsesNAT() bool { return r.spec.NATServiceCount() > 0 }

// UsesSNAT reports whether any service is in mode nat without preserve_client, and so replaces the clients' addresses.
func (r *Reconciler) UsesSNAT() bool {
	if !r.UsesNAT() {
		return false
	}
	for _, service := range r.installed {
		if usesSNAT(service.Settings) {
			return true
		}
	}
	return false
}

// IsSNATSource reports whether an installed service uses the given source address and protocol for SNAT connections to
// its backends.
func (r *Reconciler) IsSNATSource(address netip.Addr, protocol spec.Protocol) bool {
	return r.UsesNAT() && r.snat.listSources()[snatSource{address, protocol}]
}

// SNATPortCount returns the number of source ports that each SNAT address has for each backend.
func (r *Reconciler) SNATPortCount() int { return len(r.snat.ports) }
