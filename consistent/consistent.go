// Package consistent defines what lbctl's hashing packages share: nodes, keys, and the interfaces that the algorithms
// implement.
//
// Every algorithm is built from a slice of nodes, is immutable and safe for concurrent use, and returns indexes into
// that slice. The mapping of keys to nodes is a compatibility guarantee: it is the same in every release and on every
// architecture.
package consistent

import "fmt"

// A Picker maps keys to nodes.
type Picker interface {
	// Lookup returns the index of key's node in the slice that the Picker was
	// built from. It does not allocate.
	Lookup(key Key) int
}

// A Ranker also orders the nodes by preference for each key. The first node is the key's owner, and each later node
// would own the key if the earlier nodes were removed.
type Ranker interface {
	Picker
	// Live returns the number of nodes that have a positive weight.
	Live() int
	// AppendReplicas appends the indexes of key's first n nodes to dst. It fails only if n is not from 1 to Live, and
	// does not allocate if dst has enough capacity.
	AppendReplicas(dst []int, key Key, n int) ([]int, error)
}

// ValidateReplicas returns an error that wraps [ErrReplicas] unless the replica count n is from 1 to live, the number
// of nodes with a positive weight.
func ValidateReplicas(n, live int) error {
	if n < 1 || n > live {
		return newReplicasError(n, live)
	}
	return nil
}

// newReplicasError is a separate function so that ValidateReplicas is small enough to be inlined into lookups.
func newReplicasError(n, live int) error {
	return fmt.Errorf("%w: got %d, expected 1 to %d, the number of nodes that take keys", ErrReplicas, n, live)
}
