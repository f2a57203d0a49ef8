//go:build linux

package dataplanetest

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

// A fixture simulates two clocks. The program's clock determines when flow entries expire, and when a slot (hash
// bucket) finishes moving to another backend. The wall clock determines only when maintenance starts a sweep, which is
// a pass that deletes unneeded flow entries, or retries a failed task.

// jiffiesPerSecond is the length of a second on a stopped clock. It is so long that real time has no effect.
const jiffiesPerSecond = 1 << 32

// NewDeterministic returns a fixture whose program's clock is stopped shortly before the slots' 16-bit timestamps wrap
// around, and whose flow table hash depends only on seed.
func NewDeterministic(t testing.TB, maxFlows int, seed uint64) *Fixture {
	t.Helper()
	f := New(t, maxFlows)
	f.MakeDeterministic(seed)
	f.AdvanceClock(1<<16 - 100)
	return f
}

// MakeDeterministic derives the flow table's hash secret from seed, and stops the program's clock at 0. Both settings
// are in the pinned state, so they survive a restart.
func (f *Fixture) MakeDeterministic(seed uint64) {
	settings := &f.Loader.State().Settings
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range settings.HashSecret {
		settings.HashSecret[i] = random.Uint64()
	}
	settings.ClockScale = 1 // The scale is in seconds per jiffy, times 2^32.
}

// AdvanceClock advances the program's stopped clock.
func (f *Fixture) AdvanceClock(seconds int) {
	f.moveEpochBack(uint64(seconds) * jiffiesPerSecond)
	f.Now += seconds
	actual, err := f.Loader.ReadClock()
	if err != nil || int(actual) != f.Now {
		f.t.Helper()
		f.t.Fatalf("the program's clock reads %d (error %v), expected %d", actual, err, f.Now)
	}
}

// AdvanceClockByFraction advances the program's stopped clock within the current second.
func (f *Fixture) AdvanceClockByFraction(fraction float64) {
	f.moveEpochBack(uint64(fraction * jiffiesPerSecond))
}

func (f *Fixture) moveEpochBack(jiffies uint64) {
	atomic.AddUint64(&f.Loader.State().Settings.ClockEpoch, -jiffies)
}

// AllowSweep advances the wall clock past any delay between sweeps and any backoff.
func (f *Fixture) AllowSweep() {
	f.latestWallTime = f.latestWallTime.Add(24 * time.Hour)
	f.wallTime = f.latestWallTime
}

// PostponeSweep sets the wall clock back so far that no sweep starts before the next AllowSweep.
func (f *Fixture) PostponeSweep() { f.wallTime = time.Time{}.Add(-24 * time.Hour) }

// Maintain calls the data plane's Maintain with the simulated wall clock.
func (f *Fixture) Maintain() (time.Duration, error) { return f.Dataplane.Maintain(f.wallTime) }

// StepMaintenance performs one step of maintenance, and reports whether more work is pending.
func (f *Fixture) StepMaintenance() bool {
	delay, err := f.Maintain()
	f.Must(err)
	return delay == 0
}

// RunMaintenance performs all maintenance that is due, including at most one new sweep.
func (f *Fixture) RunMaintenance() {
	f.AllowSweep()
	for hasMore := true; hasMore; {
		hasMore = f.StepMaintenance()
	}
}

// FinishMaintenance runs maintenance twice. The second sweep deletes the entries that the first one had to keep.
func (f *Fixture) FinishMaintenance() {
	f.RunMaintenance()
	f.RunMaintenance()
}

// MaxEntryLifetime returns the idle time, in seconds, after which an open flow's entry is certain to have expired. An
// entry is refreshed lazily, and may outlive idleTimeout by 1/64 of that timeout.
func MaxEntryLifetime(idleTimeout int) int { return idleTimeout + idleTimeout/64 + 1 }

// Seconds converts a number of seconds to a spec.Duration.
func Seconds(count int) spec.Duration { return spec.Duration(time.Duration(count) * time.Second) }
