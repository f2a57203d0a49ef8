package chord

import (
	"cmp"
	"slices"
)

// A circle lists nodes in order of identifier. ids[i] is the identifier of the node whose index is nodes[i].
type circle struct {
	ids   []ID
	nodes []int
}

func newCircle(ids []ID, nodes []int) circle {
	c := circle{make([]ID, len(nodes)), slices.Clone(nodes)}
	slices.SortFunc(c.nodes, func(a, b int) int { return cmp.Compare(ids[a], ids[b]) })
	for i, node := range c.nodes {
		c.ids[i] = ids[node]
	}
	return c
}

// findIndex returns the index in c.nodes of the first node at or after id, wrapping around.
func (c circle) findIndex(id ID) int {
	if i, _ := slices.BinarySearch(c.ids, id); i < len(c.ids) {
		return i
	}
	return 0
}

func (c circle) findSuccessor(id ID) int { return c.nodes[c.findIndex(id)] }

// appendFrom appends the first n nodes at or after id to dst.
func (c circle) appendFrom(dst []int, id ID, n int) []int {
	first := c.findIndex(id)
	beforeWrap := min(n, len(c.nodes)-first)
	return append(append(dst, c.nodes[first:first+beforeWrap]...), c.nodes[:n-beforeWrap]...)
}

func (c circle) listNodesExcept(nodes []int) []int {
	excluded := slices.Sorted(slices.Values(nodes))
	return slices.DeleteFunc(slices.Clone(c.nodes), func(node int) bool {
		_, found := slices.BinarySearch(excluded, node)
		return found
	})
}
