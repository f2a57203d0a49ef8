package testutil

import (
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

const pollInterval = 20 * time.Millisecond

// WaitUntil polls condition until it is true, and fails the test after [netlab.DefaultTimeout]. The description
// completes the sentence "timed out waiting for ...".
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(netlab.DefaultTimeout)
	for !condition() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", netlab.DefaultTimeout, description)
		}
		time.Sleep(pollInterval)
	}
}
