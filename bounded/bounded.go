// Package bounded is consistent hashing with bounded loads, after Mirrokni, Thorup and Zadimoghaddam: a key goes to the
// first node in its order of preference whose load is below its bound.
//
// Choose it for requests or sessions when some keys are far more popular than others,
// and any node can serve any key at some cost, as a cache can. Do not choose it to
// find stored data: the result depends on the loads at that moment.
package bounded

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/lbctl/lbctl/consistent"
)

// The package's functions wrap these errors.
var (
	ErrFactor = errors.New("load factor out of range")
	ErrIdle   = errors.New("node has no load to release")
)

// A Balancer counts the load of each node and keeps it bounded. Unlike the ranker that it is built on, it is mutable.
// It is safe for concurrent use.
type Balancer struct {
	ranker      consistent.Ranker
	weights     consistent.Weights
	totalWeight float64
	factor      float64

	mu sync.Mutex
	// loads holds, by node index, the number of Acquire calls that have not been released.
	loads     []int
	totalLoad int
	// ranked is a buffer of node indexes that findNodeWithCapacity reuses.
	ranked []int
}

// New returns a balancer over ranker, which is a ring or a rendezvous table that was built from nodes. No node gets
// more than factor times its weighted share of the load, rounded up. The factor must be at least 1, and 1.25 is
// typical. The closer it is to 1, the more keys are diverted from their most preferred nodes.
func New(nodes []consistent.Node, ranker consistent.Ranker, factor float64) (*Balancer, error) {
	if factor < 1 || math.IsNaN(factor) || math.IsInf(factor, 0) {
		return nil, fmt.Errorf("%w: got %v, expected a finite number of at least 1, such as 1.25", ErrFactor, factor)
	}
	weights, err := consistent.RankedWeights(nodes, ranker)
	if err != nil {
		return nil, err
	}
	b := &Balancer{ranker: ranker, weights: weights, factor: factor, loads: make([]int, len(nodes))}
	for _, w := range weights {
		b.totalWeight += float64(w)
	}
	return b, nil
}

// Acquire returns the index of the node that is selected for key, and adds 1 to that node's load.
func (b *Balancer) Acquire(key consistent.Key) int {
	node := b.ranker.Lookup(key)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.totalLoad++
	if !b.hasCapacity(node) {
		node = b.findNodeWithCapacity(key)
	}
	b.loads[node]++
	return node
}

// hasCapacity reports whether node is below its bound. It uses no addition, because a fused multiply-add would round
// differently on some architectures.
func (b *Balancer) hasCapacity(node int) bool {
	return float64(b.loads[node])*b.totalWeight < b.factor*float64(b.totalLoad)*float64(b.weights[node])
}

// findNodeWithCapacity returns the first node in key's order of preference that is below its bound. Such a node exists,
// since the bounds add up to more than the loads.
func (b *Balancer) findNodeWithCapacity(key consistent.Key) int {
	for checkedCount := 1; ; checkedCount = len(b.ranked) {
		// The replica count is within range, so AppendReplicas cannot fail.
		b.ranked, _ = b.ranker.AppendReplicas(b.ranked[:0], key, min(3*checkedCount, b.ranker.Live()))
		for _, node := range b.ranked[checkedCount:] {
			if b.hasCapacity(node) {
				return node
			}
		}
	}
}

// Release subtracts 1 from the load of a node that [Balancer.Acquire] returned. No load is moved, so a node that
// exceeds its bound after the total has fallen only stops getting new load.
func (b *Balancer) Release(node int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if node < 0 || node >= len(b.loads) || b.loads[node] == 0 {
		return fmt.Errorf("%w: index %d; release once for each acquire", ErrIdle, node)
	}
	b.loads[node]--
	b.totalLoad--
	return nil
}

// AppendLoads appends the load of each node to dst.
func (b *Balancer) AppendLoads(dst []int) []int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return append(dst, b.loads...)
}
