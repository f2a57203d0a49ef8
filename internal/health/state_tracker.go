package health

// Rise and fall are the numbers of consecutive successes and failures that bring a backend up and down. To cut a
// backend is to move its established connections to other backends, which breaks them. The on_down policy "reset" does
// so when the backend goes down, and "keep" only when its host is unresponsive. Diagnostic probes are pings and a TCP
// handshake that show whether the host replies at all.

import (
	"fmt"
	"time"

	"github.com/lbctl/lbctl/internal/spec"
)

const (
	// unresponsiveTimeout is how long a host may send no reply at all before its connections are cut.
	unresponsiveTimeout = 30 * time.Second

	// diagnosticInterval is the time between two runs of the diagnostic probes of an unresponsive backend.
	diagnosticInterval = 5 * time.Second
	// noDiagnostics is the diagnostic delay that disables the diagnostic probes.
	noDiagnostics = time.Duration(-1)

	// Flap damping: each recent up-to-down transition after the first doubles the number of successes that the backend
	// needs to come up again. The number doubles at most maxFlapDoublings times, and the additional probes take at most
	// maxFlapDelay. The count of these transitions (flaps) decreases by one for every flapDecayIntervals check
	// intervals that the backend is up.
	maxFlapDoublings   = 4
	maxFlapDelay       = 5 * time.Minute
	flapDecayIntervals = 60
)

// A poolStatus aggregates the probe results of one service's backends. A reply from one backend rules out a fault at
// the balancer as the reason why another backend is unresponsive.
type poolStatus struct {
	backendCount int
	// Remote backends have replied to probes continuously from repliesSince until lastReplyTime.
	repliesSince, lastReplyTime time.Time
	// lastSuccessTime is the time of the latest successful probe of a backend that was up, and lastSuccessState
	// points to that backend's current state.
	lastSuccessTime  time.Time
	lastSuccessState *State
}

// A stateTracker is the state machine that derives one backend's [State] from its probe results.
type stateTracker struct {
	target Target
	pool   *poolStatus
	// isLocal means that the backend is this host, so that its replies do not show that the network works.
	isLocal bool
	state   State

	// opposingResultCount counts the latest consecutive results that contradict state.Up.
	opposingResultCount int
	// flapCount counts the up-to-down transitions that have not decayed.
	flapCount int
	// lastFailure describes the latest failed probe.
	lastFailure string

	lastProbeStart time.Time
	// lastProbeHadNoReply says whether the latest probe received no packet at all.
	lastProbeHadNoReply bool
	// unresponsiveSince is zero while the host replies to either the probes or the diagnostic probes.
	unresponsiveSince time.Time
	// reachability is the result of the diagnostic probes that started at lastDiagnosticTime.
	reachability       reachability
	lastDiagnosticTime time.Time
}

// setTarget replaces the target, and restarts the rise and fall counts. Changed check settings also reset
// flap damping.
func (t *stateTracker) setTarget(target Target, isLocal bool) {
	if target.Check != t.target.Check {
		t.flapCount = 0
	}
	t.target = target
	t.isLocal = isLocal
	t.opposingResultCount = 0
	t.lastDiagnosticTime = time.Time{}
}

// getDiagnosticDelay returns how long the next probe may run before the diagnostic probes start, or noDiagnostics.
func (t *stateTracker) getDiagnosticDelay(now time.Time) time.Duration {
	switch {
	case !t.lastProbeHadNoReply:
		return time.Duration(t.target.Check.Timeout) / 2
	case now.Sub(t.lastDiagnosticTime) >= diagnosticInterval:
		return 0
	}
	return noDiagnostics
}

// recordResult updates the state with result. If Known, Up or Cut changed, it returns the transition and true.
func (t *stateTracker) recordResult(result probeResult) (transition Transition, changed bool) {
	if result.isInconclusive && t.state.Known {
		return Transition{}, false
	}
	now := time.Now()
	previous := t.state
	t.updateResponsiveness(result, now)
	t.applyThresholds(result.err == nil, now)
	switch {
	case result.noReply:
		t.lastFailure = explainNoReply(t.target, result.err, t.reachability)
	case result.err != nil:
		t.lastFailure = result.err.Error()
	case t.state.Up:
		t.pool.lastSuccessTime = now
		t.pool.lastSuccessState = &t.state
	}
	t.state.Cut = t.shouldCut(result)
	t.state.Reason = t.formatReason()
	t.lastProbeStart = result.startTime

	changed = t.state.Known != previous.Known || t.state.Up != previous.Up || t.state.Cut != previous.Cut
	return Transition{Key: t.target.Key, Previous: previous, Current: t.state}, changed
}

// updateResponsiveness records whether the host replied in any way, even with an error.
func (t *stateTracker) updateResponsiveness(result probeResult, now time.Time) {
	if result.reachability != reachabilityUnknown {
		t.reachability = result.reachability
		t.lastDiagnosticTime = result.startTime
	}
	t.lastProbeHadNoReply = result.noReply
	switch {
	case !result.noReply, result.reachability.isHostReachable():
		t.unresponsiveSince = time.Time{}
	case t.unresponsiveSince.IsZero():
		t.unresponsiveSince = result.startTime
	}
	if result.noReply || result.isInconclusive || t.isLocal {
		return
	}
	maxReplyGap := time.Duration(t.target.Check.Interval + t.target.Check.Timeout)
	if now.Sub(t.pool.lastReplyTime) > maxReplyGap {
		t.pool.repliesSince = now
	}
	t.pool.lastReplyTime = now
}

// applyThresholds counts one result towards the rise or fall threshold, and sets state.Up when that is reached. If
// state.Known is false, the first result sets the state.
func (t *stateTracker) applyThresholds(succeeded bool, now time.Time) {
	if t.state.Known && succeeded == t.state.Up {
		t.opposingResultCount = 0
		return
	}
	t.opposingResultCount++
	threshold := t.target.Check.Fall
	if succeeded {
		threshold = t.getRiseThreshold()
	}
	if t.state.Known && t.opposingResultCount < threshold {
		return
	}
	if t.state.Up {
		decay := int(now.Sub(t.state.Since) / (flapDecayIntervals * time.Duration(t.target.Check.Interval)))
		t.flapCount = min(max(t.flapCount-decay, 0), maxFlapDoublings) + 1
	}
	t.state.Known = true
	t.state.Up = succeeded
	t.state.Since = now
	t.opposingResultCount = 0
}

// getRiseThreshold returns the number of consecutive successes that bring the backend up, with flap damping.
func (t *stateTracker) getRiseThreshold() int {
	rise := t.target.Check.Rise
	maxExtraProbes := int(maxFlapDelay / time.Duration(t.target.Check.Interval))
	return min(rise<<max(t.flapCount-1, 0), rise+maxExtraProbes)
}

// shouldCut returns the value of state.Cut after result. Both on_down policies require a reply from another
// backend of the service, so that a fault at the balancer cuts no connections.
func (t *stateTracker) shouldCut(result probeResult) bool {
	resetsOnDown := t.target.OnDown == spec.Reset
	switch {
	case t.state.Up, !resetsOnDown && t.unresponsiveSince.IsZero():
		return false
	case t.state.Cut, result.err == nil:
		return t.state.Cut
	case resetsOnDown:
		// A success from before this backend stopped replying does not rule out a fault at the balancer.
		isOtherBackendUp := t.pool.lastSuccessState != nil && t.pool.lastSuccessState.Up
		return isOtherBackendUp && !t.pool.lastSuccessTime.Before(maxTime(t.lastProbeStart, t.unresponsiveSince))
	}
	return t.pool.lastReplyTime.Sub(maxTime(t.unresponsiveSince, t.pool.repliesSince)) >= unresponsiveTimeout
}

// formatReason returns the value of state.Reason.
func (t *stateTracker) formatReason() string {
	if t.state.Up {
		return ""
	}
	riseThreshold := t.getRiseThreshold()
	reason := t.lastFailure
	if t.opposingResultCount > 0 {
		reason = fmt.Sprintf("passed %d of %d checks", t.opposingResultCount, riseThreshold)
		if t.lastFailure != "" {
			reason += "; last failure: " + t.lastFailure
		}
	}
	if riseThreshold > t.target.Check.Rise {
		reason += fmt.Sprintf("; the backend is flapping, so it must pass %d consecutive checks", riseThreshold)
	}
	return reason
}

func maxTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
