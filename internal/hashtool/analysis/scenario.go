package analysis

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/lbctl/lbctl/consistent"
)

const (
	// resizeStepCount is the number of nodes that are appended to the list, and the maximum number that are removed
	// from its end.
	resizeStepCount = 8
	// maxSingleRemovals is the maximum number of nodes, other than the last, whose removal is tested.
	maxSingleRemovals = 4
	// viewCount is the number of simulated clients, each of which knows a different subset of the nodes.
	viewCount = 10
)

// A scenario holds the pools (node lists) on which every algorithm is measured.
type scenario struct {
	// nodes is the initial pool: the user's nodes whose weight is above 0.
	nodes       []consistent.Node
	failedIndex int
	// survivors is nodes without the failed node.
	survivors []consistent.Node
	// Each of growingPools has one more node at its end than the pool before it, and each of shrinkingPools one fewer.
	growingPools   [][]consistent.Node
	shrinkingPools [][]consistent.Node
	// Each of singleRemovalPools is nodes without one node that is not the last.
	singleRemovalPools [][]consistent.Node
	// Each of views is one client's node list, which lacks up to maxMissingNodes nodes.
	views           [][]consistent.Node
	maxMissingNodes int
}

// newScenario derives the pools from allNodes. An empty failedName selects the middle node.
func newScenario(allNodes []consistent.Node, failedName string) (*scenario, error) {
	nodes := slices.DeleteFunc(slices.Clone(allNodes), hasZeroWeight)
	if len(nodes) < 2 {
		return nil, errors.New("an analysis needs at least 2 nodes with a weight above 0, so that one can fail")
	}
	failedIndex := (len(nodes) - 1) / 2
	if failedName != "" {
		failedIndex = findNodeIndex(nodes, failedName)
		if failedIndex == noIndex {
			return nil, fmt.Errorf("simulate failure of %q: expected a node with a weight above 0, such as %q",
				failedName, nodes[0].Name)
		}
	}
	// A view lacks up to a fifth of the nodes, or up to 2 if that is more, but never all of them.
	maxMissingNodes := min(max(len(nodes)/5, 2), len(nodes)-1)
	return &scenario{
		nodes:              nodes,
		failedIndex:        failedIndex,
		survivors:          excludeNodes(nodes, failedIndex),
		growingPools:       buildGrowingPools(nodes),
		shrinkingPools:     buildShrinkingPools(nodes),
		singleRemovalPools: buildSingleRemovalPools(nodes),
		views:              buildViews(nodes, maxMissingNodes),
		maxMissingNodes:    maxMissingNodes,
	}, nil
}

// buildGrowingPools appends nodes of the median weight, one at a time.
func buildGrowingPools(nodes []consistent.Node) [][]consistent.Node {
	weights := slices.Sorted(slices.Values(consistent.WeightsOf(nodes)))
	medianWeight := int(weights[len(weights)/2])
	var pools [][]consistent.Node
	pool := slices.Clone(nodes)
	for suffix := 1; len(pools) < resizeStepCount; suffix++ {
		// The names are hashed, so changing this prefix changes the results.
		name := "joiner-" + strconv.Itoa(suffix)
		if findNodeIndex(nodes, name) == noIndex {
			pool = append(pool, consistent.Node{Name: name, Weight: medianWeight})
			pools = append(pools, pool)
		}
	}
	return pools
}

// buildShrinkingPools removes up to half of nodes from the end of the list, one at a time.
func buildShrinkingPools(nodes []consistent.Node) [][]consistent.Node {
	pools := make([][]consistent.Node, min(resizeStepCount, len(nodes)/2))
	for i := range pools {
		pools[i] = nodes[:len(nodes)-i-1]
	}
	return pools
}

// buildSingleRemovalPools divides the list into equal parts, and removes the middle node of one part for each pool. The
// removed node's index affects the algorithms that identify nodes by index.
func buildSingleRemovalPools(nodes []consistent.Node) [][]consistent.Node {
	candidateCount := len(nodes) - 1
	pools := make([][]consistent.Node, min(maxSingleRemovals, candidateCount))
	for i := range pools {
		pools[i] = excludeNodes(nodes, (2*i+1)*candidateCount/(2*len(pools)))
	}
	return pools
}

// buildViews returns pseudo-random subsets of nodes. The number of missing nodes rises evenly to maxMissingNodes.
func buildViews(nodes []consistent.Node, maxMissingNodes int) [][]consistent.Node {
	rng := rand.New(rand.NewPCG(0, 0))
	views := make([][]consistent.Node, viewCount)
	for i := range views {
		missingCount := ((i+1)*maxMissingNodes + viewCount - 1) / viewCount
		views[i] = excludeNodes(nodes, rng.Perm(len(nodes))[:missingCount]...)
	}
	return views
}

func findNodeIndex(nodes []consistent.Node, name string) int {
	return slices.IndexFunc(nodes, func(node consistent.Node) bool { return node.Name == name })
}

// excludeNodes returns a copy of nodes without the elements at indexes. Every node must have a weight above 0.
func excludeNodes(nodes []consistent.Node, indexes ...int) []consistent.Node {
	remaining := slices.Clone(nodes)
	for _, index := range indexes {
		remaining[index].Weight = 0
	}
	return slices.DeleteFunc(remaining, hasZeroWeight)
}

func hasZeroWeight(node consistent.Node) bool { return node.Weight == 0 }
