//go:build linux

package reconcile

// A revision is the old and the new configuration of one service in a transaction. A change is a command that edits one
// service, such as "lbctl backend add". The parameter current is the configuration of all services before that command.

import (
	"cmp"
	"slices"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/spec"
)

// computeChangeRevision returns the revision that results from applying change to the current configuration.
func computeChangeRevision(current *spec.Spec, change api.Change) (*Revision, error) {
	var revision *Revision
	var err error
	if change.Action == api.AddService {
		revision, err = addService(current, change)
	} else {
		revision, err = editService(current, change)
	}
	if err != nil {
		return nil, err
	}
	if !revision.IsRemoval() {
		if err := current.ValidatePut(revision.New); err != nil {
			return nil, err
		}
	}
	return revision, nil
}

// addService is idempotent: adding a service that already has the requested settings changes nothing.
func addService(current *spec.Spec, change api.Change) (*Revision, error) {
	address, err := spec.ParseAddress(change.Service)
	if err != nil {
		return nil, err
	}
	existing, exists := current.Get(address)
	if !exists {
		return &Revision{New: spec.NewService(address).Patched(change.Settings)}, nil
	}
	if !existing.Patched(change.Settings).Equal(existing) {
		return nil, &ServiceExistsError{Existing: existing}
	}
	return &Revision{Old: existing, New: existing}, nil
}

func editService(current *spec.Spec, change api.Change) (*Revision, error) {
	service, err := current.Find(change.Service)
	if err != nil {
		return nil, err
	}
	revision := &Revision{Old: service}
	switch change.Action {
	case api.RemoveService:
	case api.SetService:
		revision.New = service.Patched(change.Settings)
	case api.AddBackends:
		revision.New, err = service.Add(change.Backends, func(b *spec.Backend) { patchBackend(b, change) })
	case api.RemoveBackends:
		revision.New, err = removeBackends(service, change.Backends)
	case api.DrainBackends, api.EnableBackends:
		revision.New, err = service.Update(service.Named(change.Backends), func(b *spec.Backend) {
			b.Drain = change.Action == api.DrainBackends
		})
	case api.SetBackends:
		revision.New, err = setBackends(service, change)
	default:
		err = spec.Errorf(spec.ErrInvalidArgument, "unknown action %q", change.Action)
	}
	return revision, err
}

// removeBackends rejects an address without a port if the configured backend has a port. Otherwise, repeating a removal
// could remove a backend that was added since at the same address with another port.
func removeBackends(service spec.Service, backends []spec.Endpoint) (spec.Service, error) {
	if resolved := service.Named(backends); !slices.Equal(resolved, backends) {
		example := slices.MaxFunc(resolved, func(a, b spec.Endpoint) int { return cmp.Compare(a.Port, b.Port) })
		return service, spec.Errorf(spec.ErrInvalidArgument,
			"cannot remove %s: the backend has a port; specify ADDRESS:PORT, for example %s", example.Addr, example)
	}
	return service.Remove(backends), nil
}

func setBackends(service spec.Service, change api.Change) (spec.Service, error) {
	if change.Weight == nil && change.Backup == nil && change.ServerID == nil {
		return service, spec.Errorf(spec.ErrInvalidArgument,
			"nothing to set; specify a weight, a server ID, or whether the backend is a backup")
	}
	backends := service.Named(change.Backends)
	return service.Update(backends, func(b *spec.Backend) { patchBackend(b, change) })
}

// patchBackend sets the fields of backend that are not nil in change: the weight, the backup flag and the server ID.
func patchBackend(backend *spec.Backend, change api.Change) {
	if change.Weight != nil {
		backend.Weight = *change.Weight
	}
	if change.Backup != nil {
		backend.Backup = *change.Backup
	}
	if change.ServerID != nil {
		backend.ServerID = *change.ServerID
	}
}
