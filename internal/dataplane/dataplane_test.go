//go:build linux

package dataplane_test

import (
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
)

// BenchmarkOpen measures how long a restarting daemon takes to open the pinned BPF maps and load the XDP program. The
// kernel's BPF verifier takes most of that time.
func BenchmarkOpen(b *testing.B) {
	f := dataplanetest.New(b, dataplanetest.AmpleMaxFlows)
	for b.Loop() {
		f.Restart()
	}
}
