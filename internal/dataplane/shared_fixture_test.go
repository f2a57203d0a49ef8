//go:build linux

package dataplane_test

import (
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A sharedFixture is a data plane (the XDP program and its BPF maps) that several subtests use in turn, because loading
// the program takes longer than most tests do. The fixture reports its failures to the subtest that is running.
type sharedFixture struct {
	*dataplanetest.Fixture
	reporter *switchableTB
}

// A switchableTB forwards to a testing.TB that can be replaced.
type switchableTB struct{ testing.TB }

// newSharedFixture returns a fixture in which the XDP program's clock advances only by calls of AdvanceClock. seed
// determines the flow table's hash secret.
func newSharedFixture(t *testing.T, maxFlows int, seed uint64) sharedFixture {
	t.Helper()
	reporter := &switchableTB{t}
	return sharedFixture{dataplanetest.NewDeterministic(reporter, maxFlows, seed), reporter}
}

// runSubtest runs test as a subtest of t. It first advances the program's clock by one second, which resets all rate
// limits. The subtest must not call t.Parallel.
func (s sharedFixture) runSubtest(t *testing.T, name string, test func(*testing.T)) {
	previous := s.reporter.TB
	defer func() { s.reporter.TB = previous }()
	t.Run(name, func(t *testing.T) {
		s.reporter.TB = t
		s.AdvanceClock(1)
		test(t)
	})
}

// chooseSize returns its argument long if LBCTL_TEST_LONG=1 is set, and its argument short otherwise.
func chooseSize(short, long int) int {
	if testutil.IsLongRun() {
		return long
	}
	return short
}

// counterValues maps the labels of the program's counters to packet counts.
type counterValues map[string]uint64

// subtract returns the increase of each counter that differs from its value in before.
func (c counterValues) subtract(before counterValues) counterValues {
	deltas := counterValues{}
	for label, count := range c {
		if count != before[label] {
			deltas[label] = count - before[label]
		}
	}
	return deltas
}
