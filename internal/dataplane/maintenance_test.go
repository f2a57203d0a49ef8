//go:build linux

package dataplane_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Maintenance is the daemon's periodic work on the BPF maps, such as resizing the NAT table and settling slots. Each
// flow hashes to a slot of its service's lookup table, and the owner of a slot is the backend for its new flows. After
// its owner changes, a slot tracks flows until its old connections have ended, and is then settled.

// maintainUntilIdle runs all maintenance that is due at now, and reports whether any step failed.
func maintainUntilIdle(f *dataplanetest.Fixture, now time.Time) (hasFailed bool) {
	for {
		delay, err := f.Dataplane.Maintain(now)
		hasFailed = hasFailed || err != nil
		if delay > 0 {
			return hasFailed
		}
	}
}

func TestFailingNATResizeBacksOffWhileOtherMaintenanceRuns(t *testing.T) {
	t.Parallel()
	s := dataplanetest.NewScenario(t, dataplanetest.TCPAddress, dataplanetest.AmpleMaxFlows)
	natService := dataplanetest.NewService(t, "203.0.113.2:80", dataplanetest.BackendA)
	s.MustInstall(natService.Patched(spec.Patch{Mode: new(spec.NAT)}))
	s.MustOpen(dataplanetest.BackendA)
	s.SetOwner(dataplanetest.BackendB)

	s.Resize(2 * dataplanetest.AmpleMaxFlows)
	s.Must(s.TakeOver(func(*ebpf.Program) error { return nil })) // The test has no interface to attach the program to.
	// The resized NAT table cannot be pinned in the BPF file system while a directory occupies its path.
	blockedPath := s.MapPinPath("connections-1")
	s.Must(os.MkdirAll(filepath.Join(blockedPath, "child"), 0o700))
	s.AdvanceClock(dataplanetest.TCPIdleTimeout + 2)

	start := time.Now()
	var failureSeconds []int
	for second := range 200 {
		if hasFailed := maintainUntilIdle(s.Fixture, start.Add(time.Duration(second)*time.Second)); hasFailed {
			failureSeconds = append(failureSeconds, second)
		}
		s.ExpectSlotState(plan.SlotSettled)
	}
	if expected := []int{0, 1, 3, 7, 15, 31, 63, 123, 183}; !slices.Equal(failureSeconds, expected) {
		t.Errorf("the resize was attempted at seconds %v, expected %v", failureSeconds, expected)
	}

	s.Must(os.RemoveAll(blockedPath))
	hasFailed := maintainUntilIdle(s.Fixture, start.Add(time.Hour))
	if _, err := os.Stat(blockedPath); hasFailed || err != nil {
		t.Errorf("the resize did not succeed once its path was free: maintenance failed: %t, stat: %v", hasFailed, err)
	}
}
