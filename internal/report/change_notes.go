//go:build linux

package report

// A note is a warning in a command's output. A revision is the old and the new configuration of one service in a
// transaction. Its plan is the new configuration combined with the backends' health and next hops. An apply is a
// request that replaces all services, as "lbctl apply" sends.

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/spec"
)

// ListChangeNotes returns the warnings for each revision of a validated transaction. Call it before the commit, because
// the warnings compare a revision with the services that exist before the transaction.
func (r *Reporter) ListChangeNotes(transaction *reconcile.Transaction) [][]string {
	notes := make([][]string, len(transaction.Revisions))
	for i, revision := range transaction.Revisions {
		if !revision.IsRemoval() {
			notes[i] = r.listRevisionNotes(transaction.Change, revision)
		}
	}
	return notes
}

// listRevisionNotes returns the warnings for one revision. change is nil for an apply.
func (r *Reporter) listRevisionNotes(change *api.Change, revision *reconcile.Revision) []string {
	planned := revision.Plan
	var notes []string
	if revision.Disruption != nil {
		notes = append(notes, AddRemedy(revision.Disruption).Error())
	}
	if revision.IsAddition() || change != nil && change.Action == api.AddService {
		notes = append(notes, r.listPortNotes(planned.Address)...)
		notes = append(notes, r.listVIPNotes(planned.Address.VIP)...)
		notes = append(notes, r.listHealthCheckNotes(planned)...)
	}
	if revision.New.Allow != revision.Old.Allow && !canAllowListMatch(revision.New) {
		notes = append(notes, fmt.Sprintf(
			"no prefix in the allow list has the IP version of %s, so every client is dropped", planned.Address.VIP))
	}
	wasConfigured := func(backend plan.Backend) bool { return revision.HadBackend(backend.Address) }
	if slices.ContainsFunc(planned.PeerOnlyBackends(), wasConfigured) {
		notes = append(notes, "peers still have the removed backends, "+
			"so their connections continue until the last peer removes them")
	}
	notes = append(notes, truncateNotes(r.listBackendNotes(change, revision), "backends")...)
	if planned.AllDown {
		notes = append(notes, describeAllDown(planned))
	} else if !planned.IsHealthy() && len(revision.Old.Backends)+len(revision.New.Backends) > 0 {
		notes = append(notes, describeNoActiveBackend(planned))
	}
	return notes
}

// listPortNotes warns if the added service intercepts ports that are used by the host itself, by SNAT or by a service
// with a wider port range.
func (r *Reporter) listPortNotes(added spec.Address) []string {
	var notes []string
	if r.State.IsLocalVIP(added.VIP) && reconcile.CoversHostPorts(added) {
		notes = append(notes, fmt.Sprintf("%s is also an address of this host, and the host receives nothing "+
			"on these ports, such as SSH or replies to its own connections", added.VIP))
	}
	if added.Ports.IsRange() && r.State.IsSNATSource(added.VIP, added.Protocol) {
		notes = append(notes, fmt.Sprintf(
			"mode nat connects from %s, so it loses these ports, and any open connections from them", added.VIP))
	}
	for _, enclosing := range r.State.ListEnclosingServices(added) {
		if enclosing != added {
			notes = append(notes, fmt.Sprintf(
				"%s takes its ports from %s, and with them any open connections", added, enclosing))
		}
	}
	return notes
}

// canAllowListMatch reports whether the allow list of service is empty or has a prefix of the VIP's IP version.
func canAllowListMatch(service spec.Service) bool {
	for prefix := range service.Allow.All() {
		if prefix.Addr().Is4() == service.Address.VIP.Is4() {
			return true
		}
	}
	return service.Allow.Len() == 0
}

// listBackendNotes warns about the backends in change.Backends. If change is nil, as it is for an apply, it warns about
// the added backends.
func (r *Reporter) listBackendNotes(change *api.Change, revision *reconcile.Revision) []string {
	var notes []string
	var backends []spec.Endpoint
	switch {
	case change == nil:
		backends = revision.AddedBackends().Endpoints()
	case change.Action == api.RemoveBackends:
		for _, backend := range change.Backends {
			if !revision.HadBackend(backend) {
				notes = append(notes, fmt.Sprintf("%s has no backend %s", revision.New, backend))
			}
		}
	case change.Action != api.DrainBackends:
		backends = revision.New.Named(change.Backends)
	}
	for _, backend := range backends {
		if note := r.describeInactiveBackend(revision, backend); note != "" {
			notes = append(notes, note)
		}
	}
	return notes
}

// describeInactiveBackend returns why a backend gets no new connections after revision, or "" if there is nothing
// to warn about. The failed first check of an added backend is in [api.Result.Checks] instead.
func (r *Reporter) describeInactiveBackend(revision *reconcile.Revision, endpoint spec.Endpoint) string {
	backend := revision.Plan.FindBackend(endpoint)
	if !backend.Address.IsValid() {
		return ""
	}
	pathProblem := r.describePathProblem(revision.Plan, endpoint.Addr)
	switch {
	case backend.Drain:
		return fmt.Sprintf("%s is draining; 'lbctl backend enable' returns it to service", endpoint)
	case backend.Weight == 0:
		return fmt.Sprintf("%s has weight 0, so it gets no new connections; 'lbctl backend set' changes the weight",
			endpoint)
	case pathProblem != "":
		return fmt.Sprintf("backend %s cannot be reached: %s", endpoint, pathProblem)
	case backend.Failing && revision.HadBackend(endpoint):
		return fmt.Sprintf("backend %s is down: %s", endpoint, r.describeBackendProblem(revision.Plan, backend))
	}
	return ""
}
