package analysis

import (
	"cmp"
	"slices"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/hashtool/algorithm"
)

// A Difference describes the keys that move when an old node list is replaced by a new one.
type Difference struct {
	Algorithm  string  `json:"algorithm"`
	KeyCount   int     `json:"keys"`
	MovedCount int     `json:"moved"`
	MovedShare float64 `json:"moved_share"`
	// MinimumShare is the fraction of the keys that must move to keep key counts proportional to weights.
	MinimumShare float64 `json:"minimum_share"`
	// BetweenUnchangedCount is the number of keys that move between nodes whose weight is the same in both lists.
	BetweenUnchangedCount int `json:"moved_between_unchanged"`
	// Nodes lists the old nodes, followed by the added nodes.
	Nodes []NodeChange `json:"nodes"`
	// Moves is sorted by descending key count.
	Moves []Move `json:"moves"`
}

// A NodeChange holds one node's key counts under the old and the new node list.
type NodeChange struct {
	Name        string     `json:"name"`
	Status      NodeStatus `json:"status"`
	OldKeyCount int        `json:"keys_before"`
	NewKeyCount int        `json:"keys_after"`
}

// A NodeStatus describes how a node differs between the old and the new list.
type NodeStatus string

// These are the values of NodeStatus.
const (
	NodeUnchanged  NodeStatus = "unchanged"
	NodeReweighted NodeStatus = "reweighted"
	NodeAdded      NodeStatus = "added"
	NodeRemoved    NodeStatus = "removed"
)

// A Move counts the keys that move from one node to another.
type Move struct {
	From     string `json:"from"`
	To       string `json:"to"`
	KeyCount int    `json:"keys"`
}

// An ownerPair holds a key's owners, as indexes into the old and the new node list.
type ownerPair struct{ oldIndex, newIndex int32 }

// ComparePools maps every key to both oldNodes and newNodes, and reports which keys move.
func ComparePools(
	selected algorithm.Algorithm, oldNodes, newNodes []consistent.Node, keys KeySource, reportProgress ProgressFunc,
) (*Difference, error) {
	oldPicker, err := selected.NewPicker(oldNodes)
	if err != nil {
		return nil, err
	}
	newPicker, err := selected.NewPicker(newNodes)
	if err != nil {
		return nil, err
	}
	change := newPoolChange(oldNodes, newNodes)
	difference := &Difference{Algorithm: selected.Name, MinimumShare: change.minimumShare}
	oldKeyCounts := make([]int, len(oldNodes))
	newKeyCounts := make([]int, len(newNodes))
	moveCounts := map[ownerPair]int{}
	difference.KeyCount, err = keys.visitAll(reportProgress, func(text []byte) {
		key := selected.HashKey(text)
		oldOwner := oldPicker.Lookup(key)
		newOwner := newPicker.Lookup(key)
		oldKeyCounts[oldOwner]++
		newKeyCounts[newOwner]++
		if !change.hasKeyMoved(oldOwner, newOwner) {
			return
		}
		difference.MovedCount++
		moveCounts[ownerPair{oldIndex: int32(oldOwner), newIndex: int32(newOwner)}]++
		if change.areOwnersUnchanged(oldOwner, newOwner) {
			difference.BetweenUnchangedCount++
		}
	})
	if err != nil {
		return nil, err
	}
	difference.MovedShare = float64(difference.MovedCount) / float64(difference.KeyCount)
	difference.Nodes = change.listNodeChanges(oldNodes, newNodes, oldKeyCounts, newKeyCounts)
	difference.Moves = listMoves(oldNodes, newNodes, moveCounts)
	return difference, nil
}

func (c *poolChange) listNodeChanges(
	oldNodes, newNodes []consistent.Node, oldKeyCounts, newKeyCounts []int,
) []NodeChange {
	var changes []NodeChange
	isInOldList := make([]bool, len(newNodes))
	for oldIndex, newIndex := range c.newIndexes {
		change := NodeChange{Name: oldNodes[oldIndex].Name, Status: NodeRemoved, OldKeyCount: oldKeyCounts[oldIndex]}
		if newIndex != noIndex {
			isInOldList[newIndex] = true
			change.NewKeyCount = newKeyCounts[newIndex]
			change.Status = NodeReweighted
			if c.isOldNodeUnchanged[oldIndex] {
				change.Status = NodeUnchanged
			}
		}
		changes = append(changes, change)
	}
	for i, node := range newNodes {
		if !isInOldList[i] {
			changes = append(changes, NodeChange{Name: node.Name, Status: NodeAdded, NewKeyCount: newKeyCounts[i]})
		}
	}
	return changes
}

// listMoves converts moveCounts to a list that is sorted by descending key count, and then by node names.
func listMoves(oldNodes, newNodes []consistent.Node, moveCounts map[ownerPair]int) []Move {
	moves := make([]Move, 0, len(moveCounts))
	for owners, keyCount := range moveCounts {
		move := Move{From: oldNodes[owners.oldIndex].Name, To: newNodes[owners.newIndex].Name, KeyCount: keyCount}
		moves = append(moves, move)
	}
	slices.SortFunc(moves, func(a, b Move) int {
		if a.KeyCount != b.KeyCount {
			return cmp.Compare(b.KeyCount, a.KeyCount)
		}
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	})
	return moves
}
