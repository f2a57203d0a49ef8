package replica

import (
	"errors"
	"fmt"
)

// ErrQuorum is wrapped by the error for a quorum that can never be met.
var ErrQuorum = errors.New("invalid quorum")

// A Quorum specifies that a read waits for R of a key's N replicas, and a write for W of them.
type Quorum struct{ N, R, W int }

// Validate returns an error that wraps [ErrQuorum] unless R and W are from 1 to N.
func (q Quorum) Validate() error {
	if min(q.R, q.W) < 1 || max(q.R, q.W) > q.N {
		return fmt.Errorf("%w: N=%d R=%d W=%d, expected R and W from 1 to N", ErrQuorum, q.N, q.R, q.W)
	}
	return nil
}

// Overlaps reports whether every read quorum includes a replica of the latest write, provided that neither quorum
// includes a substitute, which is a node that stores a copy for a node that is down.
func (q Quorum) Overlaps() bool { return q.R > q.N-q.W }

// WritesOverlap reports whether any two write quorums share a replica, so that only one side of a partition can accept
// a write.
func (q Quorum) WritesOverlap() bool { return q.W > q.N-q.W }

// A Reach counts the replicas of a key that are up during an [Outage]: Homes counts those on the nodes of the key's
// preference list (its home nodes), and StandIns those on substitutes.
type Reach struct{ Homes, StandIns int }

// Access reports which operations can reach their quorum.
type Access struct{ Read, Write bool }

// Strict returns the access that the home nodes alone allow.
func (q Quorum) Strict(r Reach) Access { return q.getAccess(r.Homes) }

// Sloppy returns the access that home nodes and substitutes together allow. A read may then not see the latest write.
func (q Quorum) Sloppy(r Reach) Access { return q.getAccess(r.Homes + r.StandIns) }

func (q Quorum) getAccess(replicaCount int) Access {
	return Access{Read: replicaCount >= q.R, Write: replicaCount >= q.W}
}
