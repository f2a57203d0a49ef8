package health

// Rise and fall are the numbers of consecutive successes and failures that bring a backend up and down. To cut a
// backend is to move its established connections to other backends, which breaks them. OnDown "reset" does so as soon
// as the backend is down. fake_prober_test.go defines the fixture, which identifies backends by index.

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

// takeEvents empties the transition queue, and returns "down", "up" or "cut" for each event in it.
func (f checkerFixture) takeEvents() []string {
	var events []string
	for _, transition := range f.checker.TakeTransitions() {
		if transition.IsDown() {
			events = append(events, "down")
		}
		if transition.IsUp() {
			events = append(events, "up")
		}
		if transition.IsCut() {
			events = append(events, "cut")
		}
	}
	return events
}

func TestEveryTransitionIsDeliveredExactlyOnce(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		resetOnDown := func(target *Target) { target.OnDown = spec.Reset }
		f.watchBackends(2, resetOnDown)
		// Each state is read, and the targets are watched again, before any transition is taken.
		for range 2 {
			f.setOutcome(outcomeRefused, 0)
			f.advanceUntil(isCut)
			f.watchBackends(2, resetOnDown)
			f.setOutcome(outcomeSuccess, 0)
			f.advanceUntil(isUp)
		}
		f.checker.Unwatch(newTestTarget(0).Key)

		select {
		case <-f.checker.TransitionsReady():
		default:
			t.Error("TransitionsReady is not ready, although transitions are queued")
		}
		expected := []string{"down", "cut", "up", "down", "cut", "up"}
		if actual := f.takeEvents(); !slices.Equal(actual, expected) {
			t.Errorf("events = %q, expected %q", actual, expected)
		}
		if repeated := f.takeEvents(); len(repeated) != 0 {
			t.Errorf("the events %q were delivered twice", repeated)
		}
	})
}

func TestTransitionKeepsReasonAfterRecovery(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.watchBackends(1, nil)
		f.setOutcome(outcomeRefused, 0)
		f.advanceUntil(isDown)
		expected := Transition{Key: newTestTarget(0).Key, Previous: stateUp, Current: f.getState(0)}
		f.setOutcome(outcomeSuccess, 0)
		f.advanceUntil(isUp)
		if actual := f.checker.TakeTransitions()[0]; actual != expected || actual.Current.Reason != "refused" {
			t.Errorf("first transition = %+v, expected %+v with the reason \"refused\"", actual, expected)
		}
	})
}

func TestFirstProbeAloneSetsUnknownState(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.setOutcome(outcomeRefused, 1)
		f.checker.Watch(newTestTarget(0), State{})
		f.checker.Watch(newTestTarget(1), State{})
		synctest.Wait()
		if !isUp(f.getState(0)) || !isDown(f.getState(1)) {
			t.Errorf("states = %+v and %+v, expected up and down", f.getState(0), f.getState(1))
		}
		if transitions := f.checker.TakeTransitions(); len(transitions) != 2 {
			t.Errorf("transitions = %+v, expected one for each backend", transitions)
		}
	})
}

func TestCheckOnce(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.setOutcome(outcomeRefused, 1)
		f.setOutcome(outcomeUnreachable, 2)
		f.setOutcome(outcomeFiltered, 3)
		targets := []Target{newTestTarget(0), newTestTarget(1), newTestTarget(2), newTestTarget(3)}
		start := time.Now()
		states := f.checker.CheckOnce(t.Context(), targets)
		timeout := time.Duration(targets[0].Check.Timeout)
		if elapsed := time.Since(start); elapsed != timeout {
			t.Errorf("CheckOnce took %s, expected one probe timeout of %s", elapsed, timeout)
		}
		for index, reason := range []string{"", "refused", "the host is unreachable", "the host replies to pings"} {
			state := states[index]
			if !state.Known || state.Up != (reason == "") || state.Cut || !strings.Contains(state.Reason, reason) {
				t.Errorf("state of backend %d = %+v, expected the reason %q", index, state, reason)
			}
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		states = f.checker.CheckOnce(ctx, targets)
		if !states[0].Up || states[2].Known {
			t.Errorf("states after cancellation = %+v, expected backend 0 up and backend 2 unknown", states)
		}
	})
}

func TestChangedCheckKeepsStateAndRestartsRiseCount(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.setOutcome(outcomeRefused, 0)
		f.watchBackends(1, nil)
		f.advanceUntil(isDown)
		f.setOutcome(outcomeSuccess, 0)
		f.advanceUntil(func(state State) bool { return state.Reason == "passed 1 of 2 checks; last failure: refused" })
		const rise = 5
		f.watchBackends(1, func(target *Target) { target.Check.Rise = rise })
		if _, probeCount := f.advanceUntil(isUp); probeCount != rise {
			t.Errorf("up after %d probes, expected %d", probeCount, rise)
		}
	})
}

func TestUnwatchStopsProbesAndFreesState(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, f checkerFixture) {
		f.setOutcome(outcomeUnreachable, 0)
		f.checker.Watch(newTestTarget(0), State{})
		f.checker.Watch(newTestTarget(1), State{})
		synctest.Wait()
		// The probe of backend 0 is still running, and that of backend 1 has succeeded.
		f.checker.TakeTransitions()
		f.checker.Unwatch(newTestTarget(0).Key)
		f.checker.Unwatch(newTestTarget(1).Key)
		advanceClock(time.Minute)

		if probeCount := len(f.getProbeTimes(0)) + len(f.getProbeTimes(1)); probeCount != 2 {
			t.Errorf("%d probes ran, expected only the first of each backend", probeCount)
		}
		if transitions := f.checker.TakeTransitions(); len(transitions) != 0 {
			t.Errorf("transitions after Unwatch = %+v, expected none", transitions)
		}
		if f.getState(1).Known || len(f.checker.pools) != 0 {
			t.Errorf("state = %+v with %d pools, expected neither", f.getState(1), len(f.checker.pools))
		}
	})
}
