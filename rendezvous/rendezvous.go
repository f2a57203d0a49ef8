// Package rendezvous is weighted highest-random-weight hashing, flat or as a tree.
//
// Every node gets a pseudo-random score for a key, and the key maps to the node with the best score. Choose a [Table]
// for pools of up to a few thousand nodes: shares follow the weights with no tuning, only the ratios of weights matter,
// a change to one node moves no key between two others, and a failed node's keys spread over all the rest. It is also
// the fastest to build. A lookup takes time in proportion to the number of nodes, which on amd64 are scored 8 or 16 at
// once. A [Tree] takes logarithmic time, but a change moves more keys than the minimum.
//
// Scores are defined in integers, so every machine computes the same mapping.
package rendezvous

import "github.com/lbctl/lbctl/consistent"

// A Table maps keys to nodes by scoring them all. It is immutable and safe for concurrent use.
type Table struct {
	candidateSet
	liveCount int
}

// New returns the table of nodes, which does not depend on their order.
func New(nodes []consistent.Node) (*Table, error) {
	seeds, err := consistent.Seeds(nodes)
	if err != nil {
		return nil, err
	}
	return newTable(seeds, consistent.WeightsOf(nodes)), nil
}

func newTable(seeds []consistent.Key, weights consistent.Weights) *Table {
	live, equal := weights.Live()
	return &Table{candidateSet{seeds, weights, equal, newVectorColumns(seeds, weights)}, live}
}

// Lookup returns the index of key's node.
func (t *Table) Lookup(key consistent.Key) int { return t.findBest(key, 0, len(t.seeds)) }

// Live returns the number of nodes that have a positive weight.
func (t *Table) Live() int { return t.liveCount }

// AppendReplicas appends the indexes of key's n best nodes to dst: its owner, then
// the node that would own it without the owner, and so on. Package replica also
// spreads them over zones.
func (t *Table) AppendReplicas(dst []int, key consistent.Key, n int) ([]int, error) {
	if err := consistent.ValidateReplicas(n, t.liveCount); err != nil {
		return dst, err
	}
	return t.appendBest(dst, key, n), nil
}

// Without returns the table in which the nodes at the given indexes get no keys. No other node's keys move, and indexes
// keep their meaning.
func (t *Table) Without(down ...int) (*Table, error) {
	weights, err := t.weights.Without(down...)
	if err != nil {
		return nil, err
	}
	return newTable(t.seeds, weights), nil
}
