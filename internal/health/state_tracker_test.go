package health

// Rise and fall are the numbers of consecutive successes and failures that bring a backend up and down. To cut a
// backend is to move its established connections to other backends, which breaks them. OnDown "reset" does so when the
// backend goes down, and "keep" only when its host has been unresponsive for 30 s. fake_prober_test.go defines the
// fixture, which identifies backends by index.

import (
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

func TestOnlyConsecutiveFailuresCount(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.watchBackends(1, func(target *Target) { target.Check.Jitter = 0 })
		for _, outcome := range []probeOutcome{
			outcomeRefused, outcomeSuccess, outcomeRefused, outcomeSuccess,
			outcomeNoSocket, outcomeNoSocket, outcomeNoSocket, outcomeRefused,
		} {
			f.setOutcome(outcome, 0)
			advanceClock(time.Second)
		}
		if transitions := f.checker.TakeTransitions(); len(transitions) != 0 {
			t.Errorf("transitions = %+v, expected none", transitions)
		}
		if _, probeCount := f.advanceUntil(isDown); probeCount != 1 {
			t.Errorf("down after %d more probes, expected 1", probeCount)
		}
	})
}

func TestFlapDampingDoublesRiseAndDecays(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		const configuredRise = 2
		f.watchBackends(1, nil)
		expectRiseAfterFailure := func(expectedRise int) {
			t.Helper()
			f.setOutcome(outcomeRefused, 0)
			f.advanceUntil(isDown)
			isDamped := expectedRise > configuredRise
			if reason := f.getState(0).Reason; strings.Contains(reason, "flapping") != isDamped {
				t.Errorf("reason = %q, expected it to mention flapping: %t", reason, isDamped)
			}
			f.setOutcome(outcomeSuccess, 0)
			if _, probeCount := f.advanceUntil(isUp); probeCount != expectedRise {
				t.Errorf("up after %d probes, expected %d", probeCount, expectedRise)
			}
		}
		for _, expectedRise := range []int{2, 4, 8, 16, 32, 32} {
			expectRiseAfterFailure(expectedRise)
		}
		advanceClock(3 * time.Minute)
		expectRiseAfterFailure(8)
		advanceClock(5 * time.Minute)
		expectRiseAfterFailure(2)
	})
}

// expectCutAfterUnresponsiveTimeout advances the clock until the connections of backend 0 are cut.
func (f checkerFixture) expectCutAfterUnresponsiveTimeout() {
	f.t.Helper()
	if elapsed, _ := f.advanceUntil(isCut); elapsed < 30*time.Second || elapsed > 34*time.Second {
		f.t.Errorf("connections were cut after %s, expected 30s to 34s", elapsed)
	}
}

func TestOnDownKeepCutsOnlyUnresponsiveHosts(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.watchBackends(2, nil)
		for _, outcome := range []probeOutcome{outcomeRefused, outcomeFiltered} {
			f.setOutcome(outcome, 0)
			f.expectNoCut(2 * time.Minute)
		}
		f.setOutcome(outcomeRefused, 0)
		advanceClock(2 * time.Second)
		f.setOutcome(outcomeUnreachable, 0)
		f.expectCutAfterUnresponsiveTimeout()

		f.setOutcome(outcomeFiltered, 0)
		if elapsed, _ := f.advanceUntil(isNotCut); elapsed > 7*time.Second || f.getState(0).Up {
			t.Errorf("state = %+v %s after the host began to reply, expected down but not cut within 7s",
				f.getState(0), elapsed)
		}
	})
}

func TestOnDownResetCutsImmediately(t *testing.T) {
	for _, outcome := range []probeOutcome{outcomeRefused, outcomeUnreachable} {
		runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
			f.watchBackends(4, func(target *Target) { target.OnDown = spec.Reset })
			advanceClock(5 * time.Second)
			f.setOutcome(outcome, 0)
			f.advanceUntil(isDown)
			if elapsed, _ := f.advanceUntil(isCut); elapsed > time.Second {
				t.Errorf("connections were cut %s after the backend went down, expected at most 1s", elapsed)
			}
			f.setOutcome(outcomeSuccess, 0)
			f.advanceUntil(isNotCut)
			if !f.getState(0).Up {
				t.Error("Cut was cleared while the backend was still down")
			}
		})
	}
}

// When all backends are unreachable at once, the fault is probably at the balancer.
func TestBalancerOutageCutsNoConnections(t *testing.T) {
	allBackends := []int{0, 1, 2, 3, 4, 5, 6, 7}
	for name, modify := range map[string]func(*Target){
		"keep": nil,
		"keep with a 40s interval": func(target *Target) {
			target.Check = spec.NewHealth(spec.TCPCheck, spec.Duration(40*time.Second))
		},
		"reset": func(target *Target) { target.OnDown = spec.Reset },
		"reset with fall 1": func(target *Target) {
			target.OnDown = spec.Reset
			target.Check.Fall = 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
				f.watchBackends(len(allBackends), modify)
				advanceClock(time.Minute)
				f.setOutcome(outcomeUnreachable, allBackends...)
				f.expectNoCut(3 * time.Minute)
				if !isDown(f.getState(0)) {
					t.Errorf("state during the outage = %+v, expected down", f.getState(0))
				}
				f.setOutcome(outcomeSuccess, allBackends...)
				f.expectNoCut(2 * time.Minute)
			})
		})
	}
}

func TestUnresponsiveTimeoutRestartsAfterBalancerOutage(t *testing.T) {
	runWithFakeClock(t, func(_ *testing.T, f checkerFixture) {
		// Backend 2 is the balancer's own host, so its replies during the outage do not show that the network works.
		f.prober.localAddr = getBackendAddr(2)
		f.watchBackends(3, nil)
		f.setOutcome(outcomeUnreachable, 0)
		advanceClock(20 * time.Second)
		f.setOutcome(outcomeUnreachable, 1)
		f.expectNoCut(time.Minute)
		f.setOutcome(outcomeSuccess, 1)
		f.expectCutAfterUnresponsiveTimeout()
	})
}
