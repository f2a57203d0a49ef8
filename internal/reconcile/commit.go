//go:build linux

package reconcile

// The spec is the set of services that the operator has configured. The store is its copy on disk. A revision is the
// old and the new configuration of one service in a transaction. A plan is a service's configuration combined with its
// backends' health and next hops, ready to be installed in the kernel. A slot is a bucket of a service's hash table,
// and it moves when it gets another backend. A tick is the periodic call of [Reconciler.Tick].

import (
	"errors"
	"fmt"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Commit stores and installs a reviewed transaction. If Commit returns an error, the store and the spec are unchanged
// unless the error matches [ErrRollbackFailed], and either the data plane equals the spec or the next tick retries the
// installation. For a dry run, Commit only counts the slots that would move.
func (r *Reconciler) Commit(transaction *Transaction) error {
	revisions := transaction.Revisions
	if !transaction.ChangesSpec() {
		return r.simulateRevisions(revisions)
	}
	previousPlans := r.listInstalledPlans(revisions)

	// The store is written first: after a crash, the next start installs what is stored.
	if err := r.storeRevisions(revisions); err != nil {
		return err
	}
	if err := r.installRevisions(revisions, transaction.InitialHealth); err != nil {
		return r.rollBack(revisions, previousPlans, err)
	}
	// The new services may use ports of a SNAT address. If this update fails, the next tick repeats and reports it.
	_ = r.updateSNATPorts()
	return nil
}

// simulateRevisions computes the slot movement of each revision without installing anything.
func (r *Reconciler) simulateRevisions(revisions []*Revision) error {
	plans, revisionByAddress := indexPlans(revisions)
	for planned, err := range r.buildTables(plans) {
		if err != nil {
			return err
		}
		if err := r.measureSlotMovement(revisionByAddress[planned.Address], planned); err != nil {
			return err
		}
	}
	return nil
}

// storeRevisions applies revisions to the store and, if that succeeds, to r.spec.
func (r *Reconciler) storeRevisions(revisions []*Revision) error {
	var put []spec.Service
	var remove []spec.Address
	for _, revision := range revisions {
		if revision.IsRemoval() {
			remove = append(remove, revision.Old.Address)
		} else {
			put = append(put, revision.New)
		}
	}
	if err := r.store.Commit(put, remove); err != nil {
		return &Error{Kind: StoreFailure, Err: err}
	}
	// All deletions come before the first insertion, because two services may swap names.
	for _, revision := range revisions {
		r.spec.Delete(revision.Old.Address)
	}
	for _, service := range put {
		r.spec.Put(service)
	}
	return nil
}

// installRevisions writes revisions to the data plane, and stops at the first error.
func (r *Reconciler) installRevisions(revisions []*Revision, initialHealth HealthStates) error {
	plans, revisionByAddress := indexPlans(revisions)
	// Uninstalling a service cuts its connections irreversibly, so it is done last, unless the installed and the new
	// services together could exceed spec.MaxServices.
	needsCapacity := len(r.installed)+len(plans) > spec.MaxServices
	if needsCapacity {
		r.uninstallRemovedServices(revisions)
	}
	if err := r.reserveCapacity(plans); err != nil {
		return err
	}
	for planned, err := range r.buildTables(plans) {
		if err != nil {
			return err
		}
		if err := r.measureSlotMovement(revisionByAddress[planned.Address], planned); err != nil {
			return err
		}
		if err := r.installPlan(planned, initialHealth); err != nil {
			return err
		}
	}
	if !needsCapacity {
		r.uninstallRemovedServices(revisions)
	}
	return nil
}

// measureSlotMovement compares the planned slot table with the installed table, and records the result in revision.
func (r *Reconciler) measureSlotMovement(revision *Revision, planned plan.Service) error {
	if planned.Owners == nil { // The installed table is unchanged.
		return nil
	}
	movedCount, err := r.services.CountMovedSlots(planned)
	if err != nil {
		return newDataPlaneError("read the slots of", planned.Address, err)
	}
	isUsed, err := r.services.IsUsed(planned.Address)
	if err != nil {
		return newDataPlaneError("read the counters of", planned.Address, err)
	}
	revision.MovedSlotCount = movedCount
	revision.CutsUntrackedFlows = isUsed && movedCount > 0 && planned.Tracking == spec.NoTracking &&
		planned.Mode != spec.NAT
	return nil
}

// rollBack reverts revisions that are stored, but whose installation failed with installErr. previousPlans are the
// plans that were installed before the transaction. rollBack returns the transaction's error.
func (r *Reconciler) rollBack(revisions []*Revision, previousPlans []plan.Service, installErr error) error {
	// Whichever step below fails, the next tick makes the data plane equal to the spec.
	defer func() {
		for _, revision := range revisions {
			r.pendingServices[revision.Service().Address] = true
		}
	}()
	inverse := make([]*Revision, len(revisions))
	for i, revision := range revisions {
		inverse[i] = &Revision{Old: revision.New, New: revision.Old}
	}
	if err := r.storeRevisions(inverse); err != nil {
		return fmt.Errorf("%w; %w: %w", installErr, ErrRollbackFailed, err)
	}
	r.uninstallRemovedServices(inverse)
	return errors.Join(installErr, r.installIndependently(previousPlans))
}

func (r *Reconciler) uninstallRemovedServices(revisions []*Revision) {
	for _, revision := range revisions {
		if revision.IsRemoval() {
			r.uninstallService(revision.Old.Address)
		}
	}
}

// listInstalledPlans returns the installed plan of each service that revisions change or remove.
func (r *Reconciler) listInstalledPlans(revisions []*Revision) []plan.Service {
	var plans []plan.Service
	for _, revision := range revisions {
		if installed, ok := r.installed[revision.Old.Address]; ok {
			plans = append(plans, installed)
		}
	}
	return plans
}

// indexPlans returns the plans of all revisions except removals, and those revisions by service address.
func indexPlans(revisions []*Revision) ([]plan.Service, map[spec.Address]*Revision) {
	var plans []plan.Service
	revisionByAddress := map[spec.Address]*Revision{}
	for _, revision := range revisions {
		if !revision.IsRemoval() {
			plans = append(plans, revision.Plan)
			revisionByAddress[revision.New.Address] = revision
		}
	}
	return plans, revisionByAddress
}
