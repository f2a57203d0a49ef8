package health

// A stall is a pause of the whole process, as in a suspended virtual machine. A probe that a stall affects is retried
// rather than counted as a failure. fake_prober_test.go defines the fixture, which identifies backends by index.

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

func TestUnreachableBackendsAreDownWithinThreeSeconds(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		const backendCount = 200
		f.watchBackends(backendCount, nil)
		advanceClock(5 * time.Second)
		for index := range backendCount {
			f.setOutcome(outcomeUnreachable, index)
		}
		advanceClock(3 * time.Second)
		<-f.checker.TransitionsReady()
		for _, expected := range []int{backendCount, 0} {
			if actual := len(f.checker.TakeTransitions()); actual != expected {
				t.Errorf("TakeTransitions returned %d transitions, expected %d", actual, expected)
			}
		}
		for index := range backendCount {
			if state := f.getState(index); state.Up || !strings.Contains(state.Reason, "the host is unreachable") {
				t.Fatalf("state of backend %d = %+v, expected down and unreachable", index, state)
			}
		}
	})
}

func TestProbesAreSpreadAndOnScheduleWhileOthersTimeOut(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		const backendCount = 1000
		for index := 0; index < backendCount; index += 2 {
			f.setOutcome(outcomeUnreachable, index)
		}
		start := time.Now()
		f.watchBackends(backendCount, nil)
		for range 20 {
			advanceClock(500 * time.Millisecond)
			f.watchBackends(backendCount, nil) // Watching an unchanged target must not affect its schedule.
		}

		// The histogram divides the first interval into five buckets. The sixth is for its exact end.
		const bucketWidth = 200 * time.Millisecond
		var firstProbeHistogram [6]int
		distinctGaps := map[time.Duration]bool{}
		for index := range backendCount {
			probeTimes := f.getProbeTimes(index)
			firstProbeHistogram[probeTimes[0].Sub(start)/bucketWidth]++
			for i := 1; i < len(probeTimes); i++ {
				gap := probeTimes[i].Sub(probeTimes[i-1])
				distinctGaps[gap] = true
				if gap < 900*time.Millisecond || gap > time.Second {
					t.Fatalf("two probes of backend %d are %s apart, expected 900ms to 1s", index, gap)
				}
			}
		}
		if slices.Min(firstProbeHistogram[:5]) < backendCount/10 {
			t.Errorf("first probes per %s = %v, expected an even spread", bucketWidth, firstProbeHistogram)
		}
		if len(distinctGaps) < 5 {
			t.Errorf("jitter produced %d distinct gaps between probes, expected at least 5", len(distinctGaps))
		}
	})
}

// The fake prober fails the test if two probes of one backend overlap.
func TestProbesDoNotOverlapWhenTimeoutExceedsInterval(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.setOutcome(outcomeUnreachable, 0)
		for intervalCount := spec.Duration(3); intervalCount <= 7; intervalCount++ {
			timeout := intervalCount * spec.DefaultCheckInterval
			f.watchBackends(1, func(target *Target) { target.Check.Timeout = timeout })
			advanceClock(10 * time.Second)
		}
		if probeCount := len(f.getProbeTimes(0)); probeCount < 10 || probeCount > 16 {
			t.Errorf("%d probes ran, expected 10 to 16", probeCount)
		}
	})
}

func TestStallRetriesAreBounded(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.setOutcome(outcomeStalled, 0)
		f.watchBackends(1, func(target *Target) { target.Check.Fall = 1 })
		f.advanceUntil(isDown)
		if probeTimes := f.getProbeTimes(0); time.Since(probeTimes[0]) < (maxStallRetries+1)*stallDuration {
			t.Errorf("down after the probes at %v, expected %d retries first", probeTimes, maxStallRetries)
		}
	})
}

func TestProbesDelayedByStallAreSpreadAgain(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		const backendCount = 1000
		f.watchBackends(backendCount, nil)
		// Make all timers fire together, one second late.
		f.checker.mu.Lock()
		for _, check := range f.checker.checks {
			check.scheduleProbe(0)
			check.dueTime = check.dueTime.Add(-time.Second)
		}
		f.checker.mu.Unlock()
		advanceClock(500 * time.Millisecond)

		probeCount := 0
		for index := range backendCount {
			probeCount += len(f.getProbeTimes(index))
		}
		if probeCount < backendCount/3 || probeCount > 2*backendCount/3 {
			t.Errorf("%d of %d backends were probed in half an interval, expected about half", probeCount, backendCount)
		}
	})
}
