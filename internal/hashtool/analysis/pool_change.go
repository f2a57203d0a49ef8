package analysis

import "github.com/lbctl/lbctl/consistent"

// noIndex marks a node that is absent from a list.
const noIndex = -1

// A poolChange matches the nodes of an old and a new node list by name.
type poolChange struct {
	// newIndexes holds each old node's index in the new list, or noIndex if the node was removed.
	newIndexes []int
	// A node is unchanged if it has the same weight in both lists. The two slices are indexed like those lists.
	isOldNodeUnchanged []bool
	isNewNodeUnchanged []bool
	// minimumShare is the smallest fraction of the keys that must move to keep key counts proportional to weights.
	minimumShare float64
}

func newPoolChange(oldNodes, newNodes []consistent.Node) *poolChange {
	change := &poolChange{
		newIndexes:         mapNodeIndexes(oldNodes, newNodes),
		isOldNodeUnchanged: make([]bool, len(oldNodes)),
		isNewNodeUnchanged: make([]bool, len(newNodes)),
	}
	oldShares := computeFairShares(oldNodes)
	newShares := computeFairShares(newNodes)
	for oldIndex, newIndex := range change.newIndexes {
		if newIndex == noIndex {
			change.minimumShare += oldShares[oldIndex]
			continue
		}
		change.minimumShare += max(oldShares[oldIndex]-newShares[newIndex], 0)
		isUnchanged := oldNodes[oldIndex].Weight == newNodes[newIndex].Weight
		change.isOldNodeUnchanged[oldIndex] = isUnchanged
		change.isNewNodeUnchanged[newIndex] = isUnchanged
	}
	return change
}

// hasKeyMoved reports whether oldOwner, an index into the old list, and newOwner, an index into the new list, are
// different nodes.
func (c *poolChange) hasKeyMoved(oldOwner, newOwner int) bool {
	return c.newIndexes[oldOwner] != newOwner
}

// areOwnersUnchanged reports whether both nodes are unchanged. An ideal algorithm moves no key between such nodes.
func (c *poolChange) areOwnersUnchanged(oldOwner, newOwner int) bool {
	return c.isOldNodeUnchanged[oldOwner] && c.isNewNodeUnchanged[newOwner]
}

// mapNodeIndexes returns, for each node in source, the index of the node with the same name in target, or noIndex.
func mapNodeIndexes(source, target []consistent.Node) []int {
	indexByName := make(map[string]int, len(target))
	for i, node := range target {
		indexByName[node.Name] = i
	}
	indexes := make([]int, len(source))
	for i, node := range source {
		index, exists := indexByName[node.Name]
		if !exists {
			index = noIndex
		}
		indexes[i] = index
	}
	return indexes
}
