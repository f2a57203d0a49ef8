package flowtable_test

import (
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/flowtable"
)

// A client that sent its FIN at time 0 may still be waiting for a reply, so its entry stays valid after its protection
// from eviction ends.
func ExampleEntry_ExpiryTime() {
	entry := flowtable.Entry{Phase: flowtable.Closed, ProtectedUntil: 121}
	fmt.Println("may be evicted from", entry.ProtectedUntil)
	fmt.Println("otherwise expires at", entry.ExpiryTime(15*60))
	// Output:
	// may be evicted from 121
	// otherwise expires at 901
}

func TestExpiryTimeDependsOnPhaseAndIdleTimeout(t *testing.T) {
	for _, testCase := range []struct {
		phase       flowtable.Phase
		idleTimeout uint16
		expected    flowtable.Time
	}{
		{flowtable.Open, 900, 1000},
		{flowtable.OnePacket, 120, 1000},
		{flowtable.HalfOpen, 900, 1870},
		{flowtable.HalfOpen, 31, 1001},
		{flowtable.HalfOpen, 1, 1000},
		{flowtable.Closed, 57600, 58480},
		{flowtable.Closed, 121, 1001},
		{flowtable.Closed, 60, 1000},
	} {
		entry := flowtable.Entry{Phase: testCase.phase, ProtectedUntil: 1000}
		if actual := entry.ExpiryTime(testCase.idleTimeout); actual != testCase.expected {
			t.Errorf("phase %d with idle timeout %d expires at %d, expected %d",
				testCase.phase, testCase.idleTimeout, actual, testCase.expected)
		}
	}
}

// A pinned table is reused only if its size is unchanged, so a new formula would resize every table at an upgrade.
func TestBucketCountIsStable(t *testing.T) {
	for maxFlows, expected := range map[int]uint32{1: 1, 3: 1, 4: 2, 2_000_000: 666_667, 100_000_000: 33_333_334} {
		if actual := flowtable.BucketCount(maxFlows); actual != expected {
			t.Errorf("BucketCount(%d) = %d, expected %d", maxFlows, actual, expected)
		}
	}
}
