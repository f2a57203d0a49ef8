// Package modulo maps a key to the node at index key mod N.
//
// Choose it only for a pool that never changes, or as the baseline that shows why consistent hashing exists: it is fast
// and distributes keys evenly, but going from N nodes to N+1 moves all but 1/(N+1) of the keys.
//
// A node is identified by its index in the slice, not by its name.
package modulo

import (
	"slices"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/slots"
)

// A Picker maps keys to nodes by their remainders. A node is assigned as many consecutive remainders as its weight,
// after the weights are divided by their common divisor. It is immutable.
type Picker struct {
	modulus uint64
	// cumulativeWeights holds the prefix sums of the reduced weights. It is nil if the weights are all equal.
	cumulativeWeights []uint64
}

// New returns the picker for nodes.
func New(nodes []consistent.Node) (*Picker, error) {
	if err := consistent.Validate(nodes); err != nil {
		return nil, err
	}
	var divisor uint64
	for _, node := range nodes {
		divisor = slots.GCD(divisor, uint64(node.Weight))
	}
	p := &Picker{cumulativeWeights: make([]uint64, len(nodes))}
	hasEqualWeights := true
	for i, node := range nodes {
		p.modulus += uint64(node.Weight) / divisor
		p.cumulativeWeights[i] = p.modulus
		hasEqualWeights = hasEqualWeights && uint64(node.Weight) == divisor
	}
	if hasEqualWeights {
		p.cumulativeWeights = nil
	}
	return p, nil
}

// Lookup returns the index of key's node.
func (p *Picker) Lookup(key consistent.Key) int {
	remainder := uint64(key) % p.modulus
	if p.cumulativeWeights == nil {
		return int(remainder)
	}
	node, _ := slices.BinarySearch(p.cumulativeWeights, remainder+1)
	return node
}
