package replica_test

import (
	"errors"
	"math/bits"
	"testing"

	"github.com/lbctl/lbctl/replica"
)

// doAllSubsetsIntersect reports whether every subset of size a intersects every subset of size b, among n replicas.
func doAllSubsetsIntersect(n, a, b int) bool {
	for x := range uint(1) << n {
		for y := range uint(1) << n {
			if bits.OnesCount(x) == a && bits.OnesCount(y) == b && x&y == 0 {
				return false
			}
		}
	}
	return true
}

func TestOverlapMatchesEnumeration(t *testing.T) {
	// N, R and W each range from 0 to 5.
	for i := range 6 * 6 * 6 {
		quorum := replica.Quorum{N: i / 36, R: i / 6 % 6, W: i % 6}
		if quorum.R == 0 || quorum.W == 0 || quorum.R > quorum.N || quorum.W > quorum.N {
			if err := quorum.Validate(); !errors.Is(err, replica.ErrQuorum) {
				t.Errorf("%+v: error = %v, expected ErrQuorum", quorum, err)
			}
		} else if quorum.Validate() != nil ||
			quorum.Overlaps() != doAllSubsetsIntersect(quorum.N, quorum.R, quorum.W) ||
			quorum.WritesOverlap() != doAllSubsetsIntersect(quorum.N, quorum.W, quorum.W) {
			t.Errorf("%+v: Validate = %v, Overlaps = %t, WritesOverlap = %t; expected nil and the enumerated results",
				quorum, quorum.Validate(), quorum.Overlaps(), quorum.WritesOverlap())
		}
	}
}

func TestAccess(t *testing.T) {
	quorum := replica.Quorum{N: 3, R: 1, W: 3}
	none := replica.Access{}
	read := replica.Access{Read: true}
	both := replica.Access{Read: true, Write: true}
	for reach, expected := range map[replica.Reach][2]replica.Access{
		{Homes: 3}:              {both, both},
		{Homes: 2, StandIns: 1}: {read, both},
		{Homes: 1, StandIns: 1}: {read, read},
		{StandIns: 1}:           {none, read},
		{}:                      {none, none},
	} {
		if actual := [2]replica.Access{quorum.Strict(reach), quorum.Sloppy(reach)}; actual != expected {
			t.Errorf("%+v: strict and sloppy access = %+v, expected %+v", reach, actual, expected)
		}
	}
}
