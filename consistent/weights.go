package consistent

import (
	"fmt"
	"slices"
)

// Weights holds each node's weight by index, for implementers of an algorithm. An excluded node has weight 0.
type Weights []uint64

// WeightsOf returns the weights of nodes, which must be valid.
func WeightsOf(nodes []Node) Weights {
	weights := make(Weights, len(nodes))
	for i := range nodes {
		weights[i] = uint64(nodes[i].Weight)
	}
	return weights
}

// RankedWeights returns the weights of nodes, with 0 for each node to which ranker maps no keys. It fails if ranker
// cannot have been built from nodes.
func RankedWeights(nodes []Node, ranker Ranker) (Weights, error) {
	if err := Validate(nodes); err != nil {
		return nil, err
	}
	if ranker == nil {
		return nil, fmt.Errorf("%w: the ranker is nil; pass a ring or table", ErrNoNodes)
	}
	ranked, err := ranker.AppendReplicas(nil, 0, ranker.Live())
	if err != nil {
		return nil, err
	}
	weights := make(Weights, len(nodes))
	for _, i := range ranked {
		if i >= len(nodes) || nodes[i].Weight == 0 {
			return nil, fmt.Errorf("%w: keys go to index %d; pass the nodes that the ring or table was built from",
				ErrIndex, i)
		}
		weights[i] = uint64(nodes[i].Weight)
	}
	return weights, nil
}

// Without returns a copy in which the nodes at the given indexes have weight 0.
// It fails if no positive weight remains.
func (w Weights) Without(down ...int) (Weights, error) {
	w = slices.Clone(w)
	for _, i := range down {
		if i < 0 || i >= len(w) {
			return nil, fmt.Errorf("%w: index %d, expected 0 to %d", ErrIndex, i, len(w)-1)
		}
		w[i] = 0
	}
	if live, _ := w.Live(); live == 0 {
		return nil, fmt.Errorf("every node is excluded: %w", ErrNoNodes)
	}
	return w, nil
}

// Live counts the positive weights, and reports whether those are all equal.
func (w Weights) Live() (n int, equal bool) {
	// The weights are equal exactly if every bit that is set in one of them is set in all.
	bitsInAny := uint64(0)
	bitsInAll := ^uint64(0)
	for _, weight := range w {
		if weight > 0 {
			n++
			bitsInAny |= weight
			bitsInAll &= weight
		}
	}
	return n, bitsInAny == bitsInAll
}
