//go:build linux

package servicemap

import (
	"encoding/binary"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

var dropReasonsByAdmission = map[spec.Admission]bpf.DropReason{
	spec.Admitted:   bpf.DropNone,
	spec.Denied:     bpf.DropDenied,
	spec.NotAllowed: bpf.DropNotAllowed,
}

// putFilter atomically replaces the source filter of s, which holds its allow and deny lists, unless the installed one
// already matches planned.
func (m *Map) putFilter(s *Service, planned plan.Service) error {
	installed := &m.admission[s.id]
	isIPv4 := planned.Address.VIP.Is4()
	isEmpty := planned.Filter == spec.Filter{}
	if planned.Filter == installed.filter && (isEmpty || isIPv4 == installed.isIPv4) {
		return nil
	}
	var err error
	if isEmpty {
		err = m.loader.Map(bpf.BalancerMapFilters).Delete(uint32(s.id))
	} else {
		err = m.installFilterTree(s, buildFilterTree(planned.BuildFilterRanges()))
	}
	if err != nil {
		return err
	}
	installed.filter = planned.Filter
	installed.isIPv4 = isIPv4
	return nil
}

func (m *Map) installFilterTree(s *Service, nodes []bpf.FilterNode) error {
	outerSpec, err := loader.NewMapSpec(bpf.BalancerMapFilters)
	if err != nil {
		return err
	}
	outerSpec.InnerMap.MaxEntries = uint32(len(nodes))
	tree, err := ebpf.NewMap(outerSpec.InnerMap)
	if err != nil {
		return err
	}
	defer tree.Close()
	indexes := make([]uint32, len(nodes))
	for i := range indexes {
		indexes[i] = uint32(i)
	}
	if _, err := tree.BatchUpdate(indexes, nodes, nil); err != nil {
		return err
	}
	return m.loader.Map(bpf.BalancerMapFilters).Put(uint32(s.id), tree)
}

// A filterBranch is one child of a node in a filter tree.
type filterBranch struct {
	// high and low are the halves of the first address that the branch covers. An IPv4 address is entirely in high.
	high, low uint64
	// next is the index of a node, or bpf.FilterLeaf combined with a drop reason.
	next uint32
}

// buildFilterTree builds, bottom-up, the search tree that the program uses to find a client among the sorted ranges.
// Node 0 is the root.
func buildFilterTree(ranges []plan.FilterRange) []bpf.FilterNode {
	const fanout = len(bpf.FilterNode{}.Next)
	level := make([]filterBranch, len(ranges))
	for i, addressRange := range ranges {
		level[i] = newFilterLeaf(addressRange)
	}
	nodes := make([]bpf.FilterNode, 1, len(ranges)/8+2)
	for len(level) > fanout {
		var parents []filterBranch
		for children := range slices.Chunk(level, fanout) {
			parents = append(parents, filterBranch{children[0].high, children[0].low, uint32(len(nodes))})
			nodes = append(nodes, newFilterNode(children))
		}
		level = parents
	}
	nodes[0] = newFilterNode(level)
	return nodes
}

func newFilterLeaf(addressRange plan.FilterRange) filterBranch {
	address := addressRange.First.As16()
	high := binary.BigEndian.Uint64(address[:8])
	low := binary.BigEndian.Uint64(address[8:])
	next := uint32(bpf.FilterLeaf) | uint32(dropReasonsByAdmission[addressRange.Admission])
	if addressRange.First.Is4() {
		return filterBranch{high: low, next: next}
	}
	return filterBranch{high: high, low: low, next: next}
}

// newFilterNode returns a node with the given children. Unused array elements repeat the last child.
func newFilterNode(children []filterBranch) (node bpf.FilterNode) {
	for i := range node.Next {
		child := children[min(i, len(children)-1)]
		node.High[i] = child.high
		node.Low[i] = child.low
		node.Next[i] = child.next
	}
	return node
}
