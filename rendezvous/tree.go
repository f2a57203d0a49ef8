package rendezvous

import (
	"math/bits"

	"github.com/lbctl/lbctl/consistent"
)

const (
	digitBits = 4
	fanOut    = 1 << digitBits
	// groupSalt makes the groups' seeds differ from the keys of small integers.
	groupSalt = 0x6a09e667f3bcc908
)

// A Tree maps keys to nodes in O(log N) time. It groups the nodes by the leading hexadecimal digits of their names'
// hashes, and a lookup descends one level at a time by rendezvous hashing among at most 16 groups, each with the total
// weight of its members.
//
// Shares are as even as a [Table]'s. However, a change to a node changes the weight of every group that contains it,
// and so moves up to the minimum number of keys multiplied by the number of levels. A Tree is immutable and safe for
// concurrent use.
type Tree struct {
	// The candidates have the same indexes as treeNodes, in which siblings are adjacent.
	candidateSet
	treeNodes []treeNode
	root      treeNode
}

// A treeNode has its children at the indexes [from, to) of Tree.treeNodes. In a leaf, the field to is 0 and the field
// from is an index into the nodes that were passed to NewTree.
type treeNode struct{ from, to uint32 }

// A member is a node of positive weight while NewTree builds the tree. Its node field is an index into NewTree's
// argument.
type member struct {
	seed   consistent.Key
	node   uint32
	weight uint32
}

// NewTree returns the tree of nodes, which does not depend on their order.
func NewTree(nodes []consistent.Node) (*Tree, error) {
	seeds, err := consistent.Seeds(nodes)
	if err != nil {
		return nil, err
	}
	members := make([]member, 0, len(nodes))
	for i, seed := range seeds {
		if weight := nodes[i].Weight; weight > 0 {
			members = append(members, member{seed, uint32(i), uint32(weight)})
		}
	}
	// Random names give about 1.4 tree nodes for each member.
	size := len(members) + len(members)/2
	t := &Tree{treeNodes: make([]treeNode, 0, size)}
	t.seeds = make([]consistent.Key, 0, size)
	t.weights = make(consistent.Weights, 0, size)
	t.root = t.buildSubtree(members, make([]member, len(members)), 0)
	t.vectors = newVectorColumns(t.seeds, t.weights)
	return t, nil
}

// buildSubtree builds the subtree that contains members, and returns its root. depth is the number of leading digits
// that the members' seeds have in common. It overwrites members and scratch, which must have the same length.
func (t *Tree) buildSubtree(members, scratch []member, depth int) treeNode {
	if len(members) == 1 {
		return treeNode{from: members[0].node}
	}
	shift := 64 - digitBits*(depth+1)
	var weights [fanOut]uint64
	var sizes, ends [fanOut]uint32
	var presentDigits digitSet
	for _, member := range members {
		digit := member.seed >> shift % fanOut
		weights[digit] += uint64(member.weight)
		sizes[digit]++
		presentDigits |= 1 << digit
	}

	// This is a counting sort of members by digit, into scratch.
	from := len(t.treeNodes)
	offset := uint32(0)
	for digit := range presentDigits.all {
		ends[digit] = offset
		offset += sizes[digit]
		// A key visits only one set of siblings at each depth, so groups with different parents can share a seed.
		t.seeds = append(t.seeds, consistent.Uint64(groupSalt+uint64(depth*fanOut+digit)))
		t.weights = append(t.weights, weights[digit])
		t.treeNodes = append(t.treeNodes, treeNode{})
	}
	for _, member := range members {
		digit := member.seed >> shift % fanOut
		scratch[ends[digit]] = member
		ends[digit]++
	}

	to := from
	for digit := range presentDigits.all {
		end := ends[digit]
		start := end - sizes[digit]
		child := t.buildSubtree(scratch[start:end], members[start:end], depth+1)
		t.treeNodes[to] = child
		to++
	}
	return treeNode{uint32(from), uint32(to)}
}

// A digitSet is a bit set of hexadecimal digits.
type digitSet uint16

func (set digitSet) all(yield func(int) bool) {
	for set != 0 && yield(bits.TrailingZeros16(uint16(set))) {
		set &= set - 1
	}
}

// Lookup returns the index of key's node.
func (t *Tree) Lookup(key consistent.Key) int {
	current := t.root
	for current.to != 0 {
		current = t.treeNodes[t.findBest(key, int(current.from), int(current.to))]
	}
	return int(current.from)
}
