//go:build linux

package dataplane

import (
	"errors"
	"fmt"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
)

const (
	// idleInterval is the delay until the next call of Maintain when there is no work.
	idleInterval = time.Second
	// A task that fails is retried after a backoff that doubles from minBackoff to maxBackoff.
	minBackoff = time.Second
	maxBackoff = time.Minute
)

// A maintenanceTask is one kind of background work.
type maintenanceTask struct {
	name string
	// step performs one short increment of the work, and reports whether there was any work to do.
	step func(now time.Time) (bool, error)
	// backoff is 0 unless the last step failed. While it is nonzero, the task does not run before retryTime.
	backoff   time.Duration
	retryTime time.Time
}

// maintenance holds the background tasks in order of priority. The sweep, which scans the flow and NAT tables for
// entries to delete, is last.
type maintenance []*maintenanceTask

func newMaintenance(services *servicemap.Map, tracker *conntrack.Tracker) maintenance {
	// Waiting for the RCU grace period in the background saves the next configuration change from waiting for it before
	// it reuses freed backend records.
	awaitFreedRecords := func(time.Time) (bool, error) { return false, services.AwaitFreedRecords() }
	return maintenance{
		{name: "release freed records", step: awaitFreedRecords},
		// A page is a BPF map that holds the slots and backend records of several services.
		{name: "free unused pages", step: func(time.Time) (bool, error) { return services.FreeUnusedPage() }},
		{name: "adjust the NAT tables", step: func(time.Time) (bool, error) { return tracker.ReconcileNATTables() }},
		{name: "age slots", step: func(time.Time) (bool, error) { return services.AgeOneService() }},
		{name: "sweep the flow table", step: tracker.StepSweep},
	}
}

// Maintain performs one short step of the background work that expires flows, frees memory, and stops tracking the
// flows of slots (hash buckets) that have finished moving to another backend. now is the current time. It returns the
// delay until it should be called again. That delay is valid even if the error is not nil.
//
// A task that fails backs off and does not prevent the other tasks from running.
func (d *Dataplane) Maintain(now time.Time) (time.Duration, error) {
	tasks := d.maintenance
	if d.Conntrack.IsSweeping() {
		// The other tasks wait for the sweep, which requires the set of NAT tables to stay the same.
		tasks = tasks[len(tasks)-1:]
	}
	var failures []error
	for _, task := range tasks {
		didWork, err := task.run(now)
		if err != nil {
			failures = append(failures, err)
		} else if didWork {
			return 0, errors.Join(failures...)
		}
	}
	return idleInterval, errors.Join(failures...)
}

func (t *maintenanceTask) run(now time.Time) (didWork bool, _ error) {
	if t.backoff > 0 && now.Before(t.retryTime) {
		return false, nil
	}
	didWork, err := t.step(now)
	if err != nil {
		t.backoff = min(max(2*t.backoff, minBackoff), maxBackoff)
		t.retryTime = now.Add(t.backoff)
		return false, fmt.Errorf("%s: %w", t.name, err)
	}
	t.backoff = 0
	return didWork, nil
}
