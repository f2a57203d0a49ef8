//go:build linux

// Package conntrack manages the entries of the flow table and the NAT tables. It expires them, settles the slots that
// no longer need them, reports what still depends on a draining backend, and exchanges flows with cluster peers.
//
// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed. The XDP program creates and refreshes the entries, and a background pass, the sweep, deletes them. A
// [Tracker] is not safe for concurrent use.
package conntrack

import (
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
)

const (
	// minSweepDelay is the minimum delay between two sweeps.
	minSweepDelay = time.Second
	// sweepDelayFactor is the ratio of the delay after a sweep to its duration. It is large because a slot may stay
	// holding, and so keep sweeps running, for days.
	sweepDelayFactor = 200
	// countOnlyDelay is added to the delay when a sweep would only count entries and delete expired ones.
	countOnlyDelay = 10 * time.Second
)

// A Tracker manages the flow entries of the installed services.
type Tracker struct {
	loader   *loader.Loader
	services *servicemap.Map

	// sweep is nil unless a sweep is in progress.
	sweep         *sweep
	nextSweepTime time.Time
	// sweptInvalidationCount is the services' InvalidationCount at the start of the last sweep.
	sweptInvalidationCount uint64
	// hasStaleEntries is true if invalid entries may remain for a reason that InvalidationCount does not reflect.
	hasStaleEntries bool

	// These are the results of the last complete sweep.
	liveFlowCount      int
	natStats           NATStats
	isOldNATTableEmpty bool
}

// NewTracker returns a tracker for the tables of programLoader and the given services.
func NewTracker(programLoader *loader.Loader, services *servicemap.Map) *Tracker {
	// An earlier daemon may have exited before it swept the entries of the services and backends that it removed.
	return &Tracker{loader: programLoader, services: services, hasStaleEntries: !programLoader.IsFresh()}
}

// LiveFlows returns the number of entries that the last sweep left in the flow table.
func (t *Tracker) LiveFlows() int { return t.liveFlowCount }

// IsSweeping reports whether a sweep has started and not finished.
func (t *Tracker) IsSweeping() bool { return t.sweep != nil }

// StepSweep performs a few milliseconds of the current sweep, or starts a sweep if one is due at now. It reports
// whether it did any work. An error cancels the sweep, and a later call starts over.
func (t *Tracker) StepSweep(now time.Time) (bool, error) {
	if t.sweep == nil && !t.isSweepDue(now) {
		return false, nil
	}
	if err := t.advanceSweep(now); err != nil {
		t.sweep = nil
		t.hasStaleEntries = true
		return false, err
	}
	return true, nil
}

func (t *Tracker) isSweepDue(now time.Time) bool {
	overdue := now.Sub(t.nextSweepTime)
	if overdue < 0 {
		return false
	}
	if t.hasStaleEntries || t.services.InvalidationCount() != t.sweptInvalidationCount {
		return true
	}
	mayHaveEntries := t.liveFlowCount > 0
	for service := range t.services.All {
		if service.HasHoldingSlots() {
			return true
		}
		if service.MayHaveUnsettledSlots() || service.IsNAT() || service.TracksAllFlows() {
			mayHaveEntries = true
		}
	}
	return mayHaveEntries && overdue >= countOnlyDelay
}

func (t *Tracker) advanceSweep(now time.Time) error {
	if t.sweep == nil {
		started, err := newSweep(t.loader, t.services)
		if err != nil {
			return err
		}
		t.sweep = started
		t.hasStaleEntries = false
		t.sweptInvalidationCount = t.services.InvalidationCount()
		return t.sweep.captureViews()
	}
	isDone, err := t.sweep.step()
	if err != nil || !isDone {
		return err
	}
	return t.finishSweep(now)
}

func (t *Tracker) finishSweep(now time.Time) error {
	finished := t.sweep
	t.sweep = nil
	t.nextSweepTime = now.Add(max(minSweepDelay, sweepDelayFactor*finished.workTime))

	// The flow table comes first, and then the NAT tables from the oldest to the newest.
	keptCounts := finished.scan.KeptCounts
	t.liveFlowCount = keptCounts[0]
	t.isOldNATTableEmpty = len(keptCounts) > 2 && keptCounts[1] == 0
	t.natStats = finished.natCounter.stats
	t.hasStaleEntries = finished.hasSkippedServices()
	return finished.settleSlots()
}
