package e2e

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

// The chaos test (chaos_linux_test.go) applies random changes and faults to a balancer while clients hold connections
// through it. Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend. After its
// owner changes, a slot is adopting (it records its flows in flow entries), then holding (it uses those entries but
// adds none), and then settled.

var soakDuration = flag.Duration("chaos.soak", 0, "how long TestSoak runs; 0 skips it")

// resourceUsage is the memory, goroutine count and file descriptor count of the daemon process.
type resourceUsage struct{ residentMiB, goroutineCount, descriptorCount float64 }

func (u resourceUsage) String() string {
	return fmt.Sprintf("%.1f MiB resident, %.0f goroutines, %.0f file descriptors",
		u.residentMiB, u.goroutineCount, u.descriptorCount)
}

// getResourceUsage returns the minimum of several samples, which excludes the health probes that are in progress.
func (env *testEnv) getResourceUsage() resourceUsage {
	getMinimum := func(metric string) float64 {
		minimum := env.getMetric(metric)
		for range 10 {
			time.Sleep(30 * time.Millisecond)
			minimum = min(minimum, env.getMetric(metric))
		}
		return minimum
	}
	return resourceUsage{
		residentMiB:     getMinimum("process_resident_memory_bytes") / (1 << 20),
		goroutineCount:  getMinimum("go_goroutines"),
		descriptorCount: getMinimum("process_open_fds"),
	}
}

// runEventsFor runs bursts of events until duration has passed, and at least one burst. Slots settle in the pause after
// each burst.
func (c *chaosTest) runEventsFor(duration time.Duration, allowRestarts bool) {
	deadline := time.Now().Add(duration)
	for {
		c.runEvents(c.size.eventCount/2, allowRestarts)
		expectFor(min(c.size.idleTimeout*3/2, time.Until(deadline)), time.Second, c.attributeNewConnections)
		if c.clients.hasFailed() || time.Now().After(deadline) {
			return
		}
	}
}

// TestSoak runs the chaos test for -chaos.soak. Halfway through, it upgrades to a build with another map layout. The
// upgraded daemon is never restarted, so that any resource leak accumulates.
func TestSoak(t *testing.T) {
	if *soakDuration == 0 {
		t.Skip("run this test with 'make soak'")
	}
	nextRelease := buildWithChangedLayout(t)
	c := newChaosTest(t, longChaosSize, "on-demand", "always")
	t.Logf("first daemon, at its start: %s", c.getResourceUsage())
	c.runEventsFor(*soakDuration/2, true)

	c.useBinary(nextRelease)
	c.mustRestartDaemon()
	upgradeTime := time.Now()
	eventsBeforeUpgrade := len(c.history)
	initial := c.getResourceUsage()
	c.runEventsFor(*soakDuration/2, false)
	final := c.getResourceUsage()
	t.Logf("last daemon, at its start: %s", initial)
	t.Logf("last daemon, after %s and %d events: %s",
		time.Since(upgradeTime).Round(time.Second), len(c.history)-eventsBeforeUpgrade, final)
	// The margins allow for a different number of backends, and for the timing of garbage collection.
	if final.residentMiB > initial.residentMiB+32 || final.goroutineCount > initial.goroutineCount+20 ||
		final.descriptorCount > initial.descriptorCount+10 {
		t.Errorf("resource usage grew from %s to %s", initial, final)
	}
	c.expectNoUnexplainedFailure()
}
