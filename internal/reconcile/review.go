//go:build linux

package reconcile

// A revision is the old and the new configuration of one service in a transaction. To plan a service is to combine its
// configuration with its backends' health and next hops. A revision is disruptive if it cuts (breaks) established
// connections.

import (
	"fmt"

	"github.com/lbctl/lbctl/internal/spec"
)

// Review plans every service of transaction. It returns an error if this host's network configuration does not support
// a revision, or if a revision is disruptive and not forced. initialHealth is the result of [Reconciler.CheckOnce] for
// the added backends, and may be nil.
func (r *Reconciler) Review(transaction *Transaction, initialHealth HealthStates) error {
	transaction.InitialHealth = initialHealth
	for _, revision := range transaction.Revisions {
		revision.CutBackends = revision.Old.Remove(revision.New.Endpoints()).Endpoints()
		if revision.IsRemoval() {
			continue
		}
		r.resolveAddresses(revision.New)
		if err := r.checkHostSupport(revision); err != nil {
			return &Error{Kind: HostUnsupported, Err: fmt.Errorf("%s: %w", revision.New, err)}
		}
		if err := r.checkDisruptiveChange(transaction.Request, revision); err != nil {
			return err
		}
		revision.Plan = r.planService(revision.New, initialHealth)
	}
	return nil
}

// checkHostSupport checks only the backends and the mode that the revision adds or changes, so an existing fault does
// not block other changes.
func (r *Reconciler) checkHostSupport(revision *Revision) error {
	mode := revision.New.Mode
	for _, backend := range revision.New.Backends {
		if revision.Old.Mode == mode && revision.HadBackend(backend.Address) {
			continue
		}
		if err := r.checkBackendPath(mode, backend.Address); err != nil {
			return err
		}
	}
	if usesSNAT(revision.New.Settings) && !usesSNAT(revision.Old.Settings) {
		return r.snat.checkPortCount()
	}
	return nil
}

// checkBackendPath returns an error if the given forwarding mode cannot reach the backend over the host's current
// route.
func (r *Reconciler) checkBackendPath(mode spec.Mode, backend spec.Endpoint) error {
	path := r.resolver.GetPath(backend.Addr)
	switch {
	case mode == spec.NAT && path.NextHop.Local:
		return &LocalNATBackendError{Backend: backend.Addr}
	case mode != spec.L2 || path.IsOnLinkOrLocal:
		return nil
	case path.IsViaGateway:
		return fmt.Errorf("backend %s is %w: the backend is behind a router", backend, ErrNotOnLink)
	}
	return fmt.Errorf("backend %s is %w: %w", backend, ErrNotOnLink, path.Err)
}

// checkDisruptiveChange rejects a revision that cuts connections as a side effect, unless request.Force or
// request.DryRun is set. It adds the affected backends to revision.CutBackends.
func (r *Reconciler) checkDisruptiveChange(request Request, revision *Revision) error {
	service := revision.New
	isUsed, err := r.services.IsUsed(service.Address)
	if err != nil {
		return newDataPlaneError("read the counters of", service.Address, err)
	}
	lostQUICRoutes := revision.Old.LostRoutes(service)
	var cause error
	switch {
	case isUsed && !revision.Old.KeepsSlots(service.Settings):
		// A flow keeps its backend through a change only if it still hashes to the same slot (hash bucket).
		revision.CutBackends = revision.Old.Endpoints()
		cause = fmt.Errorf("%s is in use, and changing its slots or affinity, or its mode to or from nat, "+
			"cuts its connections", service)
	case isUsed && lostQUICRoutes != nil:
		revision.CutBackends = append(revision.CutBackends, lostQUICRoutes...)
		cause = fmt.Errorf("%s is in use, and this change cuts the QUIC connections that are routed by "+
			"their current connection IDs", service)
	case revision.IsAddition() && CoversHostPorts(service.Address) && r.resolver.IsOnlyAddress(service.Address.VIP):
		cause = fmt.Errorf("%s is this host's only address on its interface, and the ports of service %s "+
			"would make the host unreachable", service.Address.VIP, service)
	}
	if cause == nil || request.Force {
		return nil
	}
	disruption := &Error{Kind: DisruptiveChange, Err: cause}
	if !request.DryRun {
		return disruption
	}
	revision.Disruption = disruption
	return nil
}

// CoversHostPorts reports whether service is a port range that includes SSH or any of Linux's default ephemeral ports.
// If the VIP is a local address, such a service intercepts traffic that is meant for the host itself.
func CoversHostPorts(service spec.Address) bool {
	const sshPort, firstEphemeralPort = 22, 32768
	ports := service.Ports
	return ports.IsRange() && (ports.Contains(spec.SinglePort(sshPort)) || ports.Last >= firstEphemeralPort)
}
