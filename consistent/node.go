package consistent

import (
	"errors"
	"fmt"
	"math/bits"
)

// A Node is a server, shard or backend to which keys are mapped.
type Node struct {
	// Name identifies the node. Renaming a node moves its keys.
	Name string
	// Weight is the node's relative share of the keys. A node of weight 0 gets no keys.
	Weight int
	// Zone is the failure domain that replicas are spread over. It may be empty.
	Zone string
}

// MaxWeight is the largest weight of a node.
const MaxWeight = 1_000_000

// The hashing packages wrap these errors.
var (
	ErrNoNodes   = errors.New("no node has a weight above 0")
	ErrDuplicate = errors.New("duplicate node")
	ErrWeight    = errors.New("weight out of range")
	ErrIndex     = errors.New("no such node")
	ErrReplicas  = errors.New("replica count out of range")
)

// Nodes returns nodes of weight 1 with the given names.
func Nodes(names ...string) []Node {
	nodes := make([]Node, len(names))
	for i, name := range names {
		nodes[i] = Node{Name: name, Weight: 1}
	}
	return nodes
}

// Validate returns an error if nodes has a duplicate name, a weight out of range, or no positive weight.
func Validate(nodes []Node) error {
	_, err := Seeds(nodes)
	return err
}

// Seeds validates nodes as [Validate] does, and also returns the key of each node's name, for constructors that need
// those keys. No two of the keys are equal.
func Seeds(nodes []Node) ([]Key, error) {
	seeds := make([]Key, len(nodes))
	hasWeight := false
	for i := range nodes {
		node := &nodes[i]
		if node.Weight < 0 || node.Weight > MaxWeight {
			return nil, fmt.Errorf("%w: %q has %d, expected 0 to %d", ErrWeight, node.Name, node.Weight, MaxWeight)
		}
		seeds[i] = String(node.Name)
		hasWeight = hasWeight || node.Weight > 0
	}
	if i, j, found := findDuplicateKeys(seeds); found {
		if nodes[i].Name != nodes[j].Name {
			return nil, fmt.Errorf("%w: %q and %q have the same hash, rename one",
				ErrDuplicate, nodes[i].Name, nodes[j].Name)
		}
		return nil, fmt.Errorf("%w %q", ErrDuplicate, nodes[j].Name)
	}
	if !hasWeight {
		return nil, ErrNoNodes
	}
	return seeds, nil
}

// findDuplicateKeys finds indexes i < j with equal keys. It uses its own open-addressing table, because filling a Go
// map takes longer than all the rest of a rendezvous build.
func findDuplicateKeys(keys []Key) (i, j int, found bool) {
	// Each element is an index into keys plus 1, or 0 if it is free. A small table stays on the stack.
	var stackTable [512]uint32
	table := stackTable[:]
	if 2*len(keys) > len(table) {
		table = make([]uint32, 2<<bits.Len(uint(len(keys))))
	}
	mask := Key(len(table) - 1)
	for j, key := range keys {
		index := key & mask
		for ; table[index] != 0; index = (index + 1) & mask {
			if i := int(table[index] - 1); keys[i] == key {
				return i, j, true
			}
		}
		table[index] = uint32(j + 1)
	}
	return 0, 0, false
}
