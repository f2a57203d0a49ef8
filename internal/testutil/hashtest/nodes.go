// Package hashtest provides node sets, keys and assertions for the tests of the hashing libraries.
package hashtest

import (
	"fmt"
	"math/rand/v2"

	"github.com/lbctl/lbctl/consistent"
)

// Must returns value, and panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// NewSeededRand returns a generator that produces the same sequence in every run.
func NewSeededRand() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// NewKeys returns the keys of the integers from 0 to count-1.
func NewKeys(count int) []consistent.Key {
	keys := make([]consistent.Key, count)
	for i := range keys {
		keys[i] = consistent.Uint64(uint64(i))
	}
	return keys
}

// NewNodes returns count nodes named node-0, node-1 and so on, whose weights cycle through weights.
func NewNodes(count int, weights ...int) []consistent.Node {
	nodes := make([]consistent.Node, count)
	for i := range nodes {
		nodes[i] = consistent.Node{Name: fmt.Sprintf("node-%d", i), Weight: weights[i%len(weights)]}
	}
	return nodes
}

// NewRandomPool returns count nodes that are named like IPv4 addresses, with pseudo-random weights from 1 to
// maxWeight. Both the names and the weights depend on seed.
func NewRandomPool(seed, count, maxWeight int) []consistent.Node {
	nodes := make([]consistent.Node, count)
	for i := range nodes {
		weight := 1 + consistent.Uint64(uint64(seed)<<32|uint64(i))%consistent.Key(maxWeight)
		nodes[i] = consistent.Node{Name: fmt.Sprintf("10.%d.%d.%d", seed, i/256, i%256), Weight: int(weight)}
	}
	return nodes
}

// NewWeightedNodes returns one node for each of weights.
func NewWeightedNodes(weights ...int) []consistent.Node {
	nodes := NewRandomPool(0, len(weights), 1)
	for i, weight := range weights {
		nodes[i].Weight = weight
	}
	return nodes
}

// NewPools returns node sets that cover the edge cases of size and weight, keyed by a name for subtests.
func NewPools() map[string][]consistent.Node {
	random := NewNodes(150, 1)
	rng := NewSeededRand()
	for i := range random {
		random[i].Weight = 1 + rng.IntN(65535)
	}
	return map[string][]consistent.Node{
		"one":     NewNodes(1, 1),
		"equal":   NewNodes(10, 7),
		"many":    NewNodes(300, 1),
		"mixed":   NewNodes(33, 1, 2, 0, 5),
		"coprime": NewNodes(4, 999, 1000),
		"extreme": NewNodes(17, 1, 3, consistent.MaxWeight),
		"random":  random,
	}
}
