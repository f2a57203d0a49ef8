package health

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// timerGranularity is the multiple to which probe start times are rounded, if their jitter allows it, so that
	// probes start in batches. Waking a thread uses more CPU time than a probe.
	timerGranularity = 10 * time.Millisecond
	// immediateProbeSpacing paces the probes that start on demand rather than at their interval. Thousands of
	// simultaneous replies would overflow a receive queue, and the dropped ones would be mistaken for unresponsive
	// backends.
	immediateProbeSpacing = 50 * time.Microsecond

	// A timer that fires more than stallThreshold late shows that the process was stalled, for example in a paused
	// virtual machine. The affected probe is retried and not counted. There are at most maxStallRetries retries in a
	// row, so that a permanently overloaded process still detects a failed backend.
	stallThreshold  = 100 * time.Millisecond
	maxStallRetries = 3
)

// A scheduledCheck is the periodic health check of one target. It has either a pending timer or a running probe,
// never both. [Checker.mu] guards all of its fields.
type scheduledCheck struct {
	stateTracker
	timer   *time.Timer
	dueTime time.Time
	// stallRetryCount counts the retries since the last recorded result.
	stallRetryCount int
	// cancelProbe is set while a probe runs.
	cancelProbe context.CancelFunc
	isRemoved   bool
}

func (s *scheduledCheck) scheduleProbe(delay time.Duration) {
	s.dueTime = time.Now().Add(max(delay, 0))
	s.timer.Reset(delay)
}

// wasStalled reports whether an event that was due at dueTime is late enough to justify a retry.
func (s *scheduledCheck) wasStalled(dueTime time.Time) bool {
	return time.Since(dueTime) > stallThreshold && s.stallRetryCount < maxStallRetries
}

// scheduleStallRetry uses a random delay, because all probes that one stall affected would otherwise start at
// once and compete for the CPU.
func (s *scheduledCheck) scheduleStallRetry() {
	s.stallRetryCount++
	s.scheduleProbe(rand.N(min(time.Duration(s.target.Check.Interval), time.Second)))
}

// stop cancels the running probe or the pending timer. It reports whether the timer was still pending.
func (s *scheduledCheck) stop() bool {
	if s.cancelProbe != nil {
		s.cancelProbe()
	}
	return s.timer.Stop()
}

// restartCheck schedules the first probe of a new or changed target. If a probe is running, it is cancelled, and
// runScheduledProbe does the scheduling when the probe returns. The caller must hold c.mu.
func (c *Checker) restartCheck(check *scheduledCheck) {
	if check.timer == nil {
		check.timer = time.AfterFunc(math.MaxInt64, func() { c.runScheduledProbe(check) })
	}
	if wasPending := check.stop(); wasPending {
		c.scheduleFirstProbe(check)
	}
}

// scheduleFirstProbe probes a backend of unknown state immediately, and schedules the probe of any other backend at a
// random time within one check interval. The caller must hold c.mu.
func (c *Checker) scheduleFirstProbe(check *scheduledCheck) {
	if !check.state.Known {
		check.scheduleProbe(c.reserveImmediateStart())
		return
	}
	interval := time.Duration(check.target.Check.Interval)
	check.scheduleProbe(c.pickJitteredDelay(time.Now().Add(interval), interval))
}

// reserveImmediateStart returns the delay of the next on-demand probe. The caller must hold c.mu.
func (c *Checker) reserveImmediateStart() time.Duration {
	now := time.Now()
	c.nextImmediateStart = maxTime(c.nextImmediateStart, now).Add(immediateProbeSpacing)
	return c.nextImmediateStart.Sub(now).Truncate(timerGranularity)
}

// pickJitteredDelay returns the delay until a random time that is at most jitter before dueTime.
func (c *Checker) pickJitteredDelay(dueTime time.Time, jitter time.Duration) time.Duration {
	startTime := dueTime.Add(-rand.N(jitter + 1))
	alignedTime := startTime.Add(-startTime.Sub(c.epoch) % timerGranularity)
	if dueTime.Sub(alignedTime) <= jitter {
		startTime = alignedTime
	}
	return time.Until(startTime)
}

// runScheduledProbe is the timer callback of check. It runs one probe without holding c.mu, and schedules the next.
func (c *Checker) runScheduledProbe(check *scheduledCheck) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if check.isRemoved {
		return
	}
	if check.wasStalled(check.dueTime) {
		check.scheduleStallRetry()
		return
	}
	c.runningProbes.Add(1)
	defer c.runningProbes.Done()
	target := check.target
	diagnosticDelay := check.getDiagnosticDelay(time.Now())
	check.cancelProbe = cancel

	c.mu.Unlock()
	result := c.probeWithDiagnostics(ctx, target, diagnosticDelay)
	c.mu.Lock()

	check.cancelProbe = nil
	settings := target.Check
	switch {
	case check.isRemoved:
	case ctx.Err() != nil: // The target changed during the probe.
		c.scheduleFirstProbe(check)
	case result.err != nil && check.wasStalled(result.startTime.Add(time.Duration(settings.Timeout))):
		check.scheduleStallRetry()
	default:
		check.stallRetryCount = 0
		if transition, changed := check.recordResult(result); changed {
			c.queueTransition(transition)
		}
		nextDueTime := result.startTime.Add(time.Duration(settings.Interval))
		check.scheduleProbe(c.pickJitteredDelay(nextDueTime, time.Duration(settings.Jitter)))
	}
}

// probeWithDiagnostics runs one probe of target. If the probe has not finished after diagnosticDelay, the diagnostic
// probes (pings to the backend and its VIP) run concurrently with it, so that finding the cause of a timeout adds no
// delay.
func (c *Checker) probeWithDiagnostics(ctx context.Context, target Target, diagnosticDelay time.Duration) probeResult {
	startTime := time.Now()
	ctx, cancel := context.WithTimeout(ctx, time.Duration(target.Check.Timeout))
	defer cancel()
	var getReachability func() reachability
	if diagnosticDelay != noDiagnostics {
		getReachability = sync.OnceValue(func() reachability { return c.prober.runDiagnosticProbes(ctx, target) })
		diagnosticTimer := time.AfterFunc(diagnosticDelay, func() { getReachability() })
		defer diagnosticTimer.Stop()
	}
	result := c.prober.runProbe(ctx, target)
	result.startTime = startTime
	if result.noReply && getReachability != nil {
		result.reachability = getReachability()
	}
	return result
}
