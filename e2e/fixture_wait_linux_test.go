package e2e

import (
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

// waitUntilWithExtraTime is like testutil.WaitUntil, for a condition that depends on a timer or on a long computation.
// It fails the test if condition is still false [netlab.DefaultTimeout] after expectedDelay has passed.
func waitUntilWithExtraTime(t testing.TB, expectedDelay time.Duration, description string, condition func() bool) {
	t.Helper()
	timeout := expectedDelay + netlab.DefaultTimeout
	deadline := time.Now().Add(timeout)
	for !condition() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", timeout, description)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// expectFor calls assertion repeatedly, at the given interval, until duration has passed. It is for properties that
// must hold throughout a period, such as that a timer does not fire early.
func expectFor(duration, interval time.Duration, assertion func()) {
	deadline := time.Now().Add(duration)
	for {
		assertion()
		if time.Now().After(deadline) {
			return
		}
		time.Sleep(interval)
	}
}
