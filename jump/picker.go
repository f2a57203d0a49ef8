package jump

import (
	"math"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// A Picker is jump hash over weighted nodes. Appending a node or removing the last node moves only that node's keys;
// any other change also moves keys between the other nodes. With equal weights, Lookup is [Hash].
type Picker struct {
	buckets int
	// cumulativeWeights holds the prefix sums of the weights, divided by the first positive weight. It is nil if the
	// weights are all equal.
	cumulativeWeights []float64
}

// New returns the picker for nodes.
func New(nodes []consistent.Node) (*Picker, error) {
	if err := consistent.Validate(nodes); err != nil {
		return nil, err
	}
	p := &Picker{buckets: len(nodes)}
	if !slices.ContainsFunc(nodes, func(n consistent.Node) bool { return n.Weight != nodes[0].Weight }) {
		return p, nil
	}
	p.cumulativeWeights = make([]float64, len(nodes))
	var sum, firstWeight float64
	for i, n := range nodes {
		sum += float64(n.Weight)
		if firstWeight == 0 {
			firstWeight = sum
		}
		p.cumulativeWeights[i] = sum / max(firstWeight, 1)
	}
	return p, nil
}

// Lookup returns the index of key's node.
func (p *Picker) Lookup(key consistent.Key) int {
	if p.cumulativeWeights == nil {
		return int(Hash(uint64(key), p.buckets))
	}
	// The nodes are consecutive intervals on a line, each as long as its weight. The key jumps from the end of one
	// interval to a point in a later one.
	state := uint64(key)
	node := -1
	for point := 0.0; point < p.cumulativeWeights[len(p.cumulativeWeights)-1]; {
		// Find the first interval that ends beyond point.
		skippedCount, _ := slices.BinarySearch(p.cumulativeWeights[node+1:], math.Nextafter(point, math.MaxFloat64))
		node += 1 + skippedCount
		var factor float64
		state, factor = drawJumpFactor(state)
		point = p.cumulativeWeights[node] * factor
	}
	return node
}
