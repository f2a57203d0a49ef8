//go:build linux

package reconcile

// The spec is the set of services that the operator has configured. A plan is a service's configuration combined with
// its backends' health and next hops, ready to be installed in the kernel. A slot is a bucket of a service's hash
// table, and its owner is a backend.

import (
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Request describes a change of the spec.
type Request struct {
	// Change edits one service. If Change is nil, the request replaces all services with Services.
	Change   *api.Change
	Services []spec.Declared
	// DryRun computes the effects of the request without changing anything.
	DryRun bool
	// Force allows a change that cuts connections.
	Force bool
}

// NewChangeRequest returns the request that edits one service.
func NewChangeRequest(change api.Change) Request {
	return Request{Change: &change, DryRun: change.DryRun, Force: change.Force}
}

// NewApplyRequest returns the request that replaces all services.
func NewApplyRequest(apply api.Apply) Request {
	return Request{Services: apply.Services, DryRun: apply.DryRun, Force: apply.Force}
}

// A Transaction holds the state of a request between the calls of [Reconciler.Begin], [Reconciler.Review] and
// [Reconciler.Commit]. No other event may change the reconciler between those calls.
type Transaction struct {
	Request
	// Revisions are in address order. A request with a Change has exactly one.
	Revisions []*Revision
	// InitialHealth has the result of the first probe of each added backend. Review sets it.
	InitialHealth HealthStates
}

// A Revision is the change of one service.
type Revision struct {
	// Old is zero if the service is added, and New is zero if the service is removed.
	Old, New spec.Service

	// Review sets the following fields.

	// Plan is the plan of New, without a slot table.
	Plan plan.Service
	// CutBackends are the backends whose established connections the revision breaks.
	CutBackends []spec.Endpoint
	// Disruption is set only in a dry run. It is the error with which a real run would reject the revision.
	Disruption error

	// Commit sets the following fields.

	// MovedSlotCount is the number of slots that get a different owner.
	MovedSlotCount int
	// CutsUntrackedFlows reports that slots move in a service that has traffic and does not track flows.
	CutsUntrackedFlows bool
}

// Begin validates request against the current spec and computes the revisions. It changes nothing, so the caller
// may discard the transaction.
func (r *Reconciler) Begin(request Request) (*Transaction, error) {
	if request.Change == nil {
		revisions, err := computeApplyRevisions(r.spec, request.Services)
		if err != nil {
			return nil, err
		}
		return &Transaction{Request: request, Revisions: revisions}, nil
	}
	revision, err := computeChangeRevision(r.spec, *request.Change)
	if err != nil {
		return nil, err
	}
	return &Transaction{Request: request, Revisions: []*Revision{revision}}, nil
}

// ListAddedBackends returns the services to which the transaction adds backends, each with only the added backends.
func (t *Transaction) ListAddedBackends() []spec.Service {
	var services []spec.Service
	for _, revision := range t.Revisions {
		if service := revision.AddedBackends(); len(service.Backends) > 0 {
			services = append(services, service)
		}
	}
	return services
}

// ChangesSpec reports whether committing the transaction writes anything.
func (t *Transaction) ChangesSpec() bool {
	return !t.DryRun && slices.ContainsFunc(t.Revisions, (*Revision).IsChange)
}

// IsAddition reports whether r adds a service.
func (r *Revision) IsAddition() bool { return !r.Old.Address.VIP.IsValid() }

// IsRemoval reports whether r removes a service.
func (r *Revision) IsRemoval() bool { return !r.New.Address.VIP.IsValid() }

// IsChange reports whether r.New differs from r.Old.
func (r *Revision) IsChange() bool { return !r.New.Equal(r.Old) }

// Service returns r.New, or r.Old for a removal.
func (r *Revision) Service() spec.Service {
	if r.IsRemoval() {
		return r.Old
	}
	return r.New
}

// AddedBackends returns r.New with only the backends that r.Old does not have.
func (r *Revision) AddedBackends() spec.Service { return r.New.Remove(r.Old.Endpoints()) }

// HadBackend reports whether r.Old has backend.
func (r *Revision) HadBackend(backend spec.Endpoint) bool {
	_, found := r.Old.Find(backend)
	return found
}
