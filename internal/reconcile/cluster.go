//go:build linux

package reconcile

// A slot is a bucket of a service's hash table. Package cluster decides how the slots and flow entries must change to
// agree with the peers, and this file writes those changes. [cluster.Actions] describes each one.

import (
	"errors"
	"time"

	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/spec"
)

// executeClusterActions executes batches of actions until the cluster has none left. Before it returns the next batch,
// the cluster reads the result of the previous one from the data plane. An action that fails does not stop the others.
func (r *Reconciler) executeClusterActions() error {
	var errs []error
	for {
		actions, ok := r.cluster.NextActions()
		if !ok {
			return errors.Join(errs...)
		}
		if err := r.executeBatch(actions); err != nil {
			errs = append(errs, err)
		}
	}
}

func (r *Reconciler) executeBatch(actions cluster.Actions) error {
	affected := serviceSet{}
	for _, address := range actions.Reconcile {
		affected[address] = true
	}
	errs := []error{r.refreshServices(affected)}
	if actions.SlotUpdate != nil {
		errs = append(errs, r.updateSlots(actions.SlotUpdate))
	}
	for _, batch := range actions.Imports {
		rejectedCount, err := r.flows.ImportFlows(batch.Service, batch.Flows, batch.IsAuthoritative)
		r.cluster.RecordRejectedFlows(rejectedCount)
		if err != nil {
			errs = append(errs, newDataPlaneError("import the flows of", batch.Service, err))
		}
	}
	for _, backend := range actions.ActiveBackends {
		r.activity.recordPeerActivity(backend, time.Now())
	}
	if actions.MarkSynchronized {
		r.services.MarkSynchronized()
	}
	return errors.Join(errs...)
}

func (r *Reconciler) updateSlots(update *cluster.SlotUpdate) error {
	var errs []error
	if update.RestartAdoptions {
		errs = append(errs, r.services.RestartAdoptions(update.Service))
	}
	if update.MarkUsed {
		r.services.MarkUsed(update.Service)
	}
	if update.DefaultBackends != nil {
		errs = append(errs, r.services.InheritDefaultBackends(update.Service, update.DefaultBackends))
	}
	if update.SetConstraints {
		errs = append(errs, r.services.SetPeerConstraints(update.Service, update.Constraints))
	}
	if err := errors.Join(errs...); err != nil {
		return newDataPlaneError("update the slots of", update.Service, err)
	}
	return nil
}

// releaseIdleBackends removes the backends that are retained for a disconnected peer, once they have received no
// packet for their service's idle timeout.
func (r *Reconciler) releaseIdleBackends(now time.Time) {
	for address, backends := range r.activity.services {
		idleTimeout := time.Duration(r.installed[address].IdleTimeout)
		for backend, activity := range backends {
			if now.Sub(activity.idleSince) <= idleTimeout {
				continue
			}
			wasRetained := r.cluster.ReleaseBackend(spec.BackendKey{Service: address, Backend: backend})
			if wasRetained {
				r.pendingServices[address] = true
			}
		}
	}
}
