package analysis

import "slices"

// Spread is the number of distinct nodes to which one key is sent by clients that each know a different subset of
// the nodes. Mean and Max are taken over the keys.
type Spread struct {
	Mean float64 `json:"mean"`
	Max  int     `json:"max"`
}

// Load is the number of distinct keys that the clients of [Spread] send to one node, divided by the node's fair share
// of the keys. Mean and Max are taken over the nodes.
type Load struct {
	Mean float64 `json:"mean"`
	Max  float64 `json:"max"`
}

func (e *evaluator) measureSpreadAndLoad() (Spread, Load, error) {
	// ownersByKey holds each sample key's owner in each client's view, as an index into e.nodes.
	ownersByKey := make([][viewCount]int32, len(e.sampleKeys))
	for viewIndex, view := range e.views {
		viewAssignment, err := e.buildAssignment(view)
		if err != nil {
			return Spread{}, Load{}, err
		}
		nodeIndexes := mapNodeIndexes(view, e.nodes)
		for keyIndex, owner := range viewAssignment.owners {
			ownersByKey[keyIndex][viewIndex] = int32(nodeIndexes[owner])
		}
	}

	var spread Spread
	keyCounts := make([]int, len(e.nodes))
	for _, owners := range ownersByKey {
		slices.Sort(owners[:])
		distinctOwners := slices.Compact(owners[:])
		spread.Max = max(spread.Max, len(distinctOwners))
		for _, owner := range distinctOwners {
			keyCounts[owner]++
		}
	}
	spread.Mean = float64(sumValues(keyCounts)) / float64(len(e.sampleKeys))

	var load Load
	for _, relativeLoad := range computeRelativeLoads(e.nodes, keyCounts, len(e.sampleKeys)) {
		load.Mean += relativeLoad / float64(len(e.nodes))
		load.Max = max(load.Max, relativeLoad)
	}
	return spread, load, nil
}
