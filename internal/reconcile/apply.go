//go:build linux

package reconcile

// An apply is a request that replaces all services, as "lbctl apply" sends. A revision is the old and the new
// configuration of one service in a transaction.

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/internal/spec"
)

// computeApplyRevisions returns, in address order, the revisions that turn the current spec into exactly the declared
// services. An unchanged service has no revision.
func computeApplyRevisions(current *spec.Spec, declared []spec.Declared) ([]*Revision, error) {
	if declared == nil {
		return nil, spec.Errorf(spec.ErrInvalidArgument,
			"the request has no list of services; to remove all services, send an empty list")
	}
	var revisions []*Revision
	desired := spec.New()
	for _, declaration := range declared {
		if _, isDuplicate := desired.Get(declaration.Address); isDuplicate {
			return nil, spec.Errorf(spec.ErrInvalidArgument,
				"%s is listed twice; list each service once", declaration.Address)
		}
		oldService, _ := current.Get(declaration.Address)
		// The drain flags and jump hash bucket numbers that the declaration omits are kept from oldService.
		newService := declaration.Over(oldService)
		if err := desired.ValidatePut(newService); err != nil {
			return nil, fmt.Errorf("%s: %w", newService, err)
		}
		desired.Put(newService)
		if !newService.Equal(oldService) {
			revisions = append(revisions, &Revision{Old: oldService, New: newService})
		}
	}
	for _, service := range current.Services() {
		if _, isDeclared := desired.Get(service.Address); !isDeclared {
			revisions = append(revisions, &Revision{Old: service})
		}
	}
	slices.SortFunc(revisions, func(a, b *Revision) int { return a.Service().Address.Compare(b.Service().Address) })
	return revisions, nil
}
