package plan_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Slow start gradually raises a new or recovered backend's share of the slots, which are the entries of
// the service's hash table. A slot's owner is its backend, and the fingerprint is a digest of the table.

func TestApplySlowStart(t *testing.T) {
	// percents holds the SlowStartPercent of up to three backends.
	type percents [3]uint8
	type step struct {
		second   int
		backends string // the state of each backend, in the syntax of buildPlan
		expected percents
	}
	for name, steps := range map[string][]step{
		"a recovered backend ramps up in steps": {
			{0, "up, failing", percents{}},
			{10, "up, up", percents{0, 1}},
			{14, "up, up", percents{0, 1}},
			{15, "up, up", percents{0, 5}},
			{109, "up, up", percents{0, 95}},
			{110, "up, up", percents{}},
			{111, "up, up", percents{}},
		},
		"each backend has its own start time": {
			{0, "up, drain", percents{}},
			{0, "up, up", percents{0, 1}},
			{30, "up, up, up", percents{0, 30, 1}},
			{100, "up, up, up", percents{0, 0, 70}},
		},
		"a failure restarts slow start": {
			{0, "up", percents{}},
			{0, "up, up", percents{0, 1}},
			{50, "up, failing", percents{}},
			{60, "up, up", percents{0, 1}},
		},
		"slow start ends when no backend has its full share": {
			{0, "up", percents{}},
			{0, "up, up", percents{0, 1}},
			{10, "failing, up", percents{}},
			{20, "up, up", percents{1, 0}},
		},
		"no slow start for the first backends": {{0, "up, up", percents{}}},
		"no slow start on failover":            {{0, "up, backup", percents{}}, {1, "failing, backup", percents{}}},
		"no slow start when all are down":      {{0, "up, failing", percents{}}, {1, "failing, failing", percents{}}},
	} {
		service := newService(spec.Maglev)
		service.SlowStart = spec.Duration(100 * time.Second)
		var previous plan.Service
		for _, step := range steps {
			planned := buildPlan(service, step.backends)
			planned.ApplySlowStart(previous, time.Unix(int64(step.second), 0))
			var actual percents
			for i, backend := range planned.Backends {
				actual[i] = backend.SlowStartPercent
			}
			if actual != step.expected || planned.IsInSlowStart() != (actual != percents{}) {
				t.Errorf("%s: at %d s got percentages %d with IsInSlowStart %t, expected %d",
					name, step.second, actual, planned.IsInSlowStart(), step.expected)
			}
			previous = planned
		}
	}
}

func TestSlowStartIsDisabledByDefault(t *testing.T) {
	service := newService(spec.Maglev)
	planned := buildPlan(service, "up, up")
	planned.ApplySlowStart(buildPlan(service, "up"), time.Now())
	if planned.IsInSlowStart() {
		t.Errorf("a backend is in slow start: %+v", planned.Backends)
	}
}

func TestSlowStartMovesSlotsOnlyToTheRecoveredBackend(t *testing.T) {
	const recoveredIndex, afterRecovery = 1, "up, up, up, drain, backup"
	forEachHash(t, func(t *testing.T, hash spec.Hash) {
		service := newService(hash)
		service.Slots = 16381
		service.SlowStart = spec.Duration(100 * time.Second)
		previous := mustBuildTable(t, buildPlan(service, "up, failing, up, drain, backup"))
		final := mustBuildTable(t, buildPlan(service, afterRecovery))
		finalSlotCount := countOwnedSlots(final, recoveredIndex)
		for second := 0; second <= 100; second += 5 {
			current := buildPlan(service, afterRecovery)
			current.ApplySlowStart(previous, time.Unix(int64(second), 0))
			current = mustBuildTable(t, current)
			for slot, owner := range current.Owners {
				if owner != previous.Owners[slot] && owner != 1+recoveredIndex {
					t.Fatalf("at %d s slot %d moved from %s to %s",
						second, slot, previous.SlotOwner(slot), current.SlotOwner(slot))
				}
			}
			percent := 100 * float64(countOwnedSlots(current, recoveredIndex)) / float64(finalSlotCount)
			if math.Abs(percent-float64(second)) > 3 {
				t.Errorf("at %d s the backend owns %.1f%% of its final slots, expected %[1]d%%", second, percent)
			}
			if calculateFingerprint(current) != calculateFingerprint(final) {
				t.Errorf("at %d s the fingerprint differs from that of the final table", second)
			}
			previous = current
		}
		if !slices.Equal(previous.Owners, final.Owners) {
			t.Error("the table after slow start differs from the table without slow start")
		}
	})
}
