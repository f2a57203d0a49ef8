package analysis

import (
	"math"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// Balance measures how closely the nodes' key counts match their weights.
type Balance struct {
	// PeakToMean is the largest of Loads.
	PeakToMean float64 `json:"peak_to_mean"`
	// Deviation is the root mean square of the differences between Loads and 1.
	Deviation float64 `json:"deviation"`
	// Loads holds each node's key count divided by its fair share, which is proportional to its weight.
	Loads []float64 `json:"loads"`
}

func newBalance(nodes []consistent.Node, keyCounts []int) Balance {
	loads := computeRelativeLoads(nodes, keyCounts, sumValues(keyCounts))
	sumOfSquares := 0.0
	for _, load := range loads {
		sumOfSquares += (load - 1) * (load - 1)
	}
	return Balance{
		PeakToMean: slices.Max(loads),
		Deviation:  math.Sqrt(sumOfSquares / float64(len(nodes))),
		Loads:      loads,
	}
}

// computeFairShares returns each node's weight divided by the total weight.
func computeFairShares(nodes []consistent.Node) []float64 {
	totalWeight := 0.0
	for _, node := range nodes {
		totalWeight += float64(node.Weight)
	}
	shares := make([]float64, len(nodes))
	for i, node := range nodes {
		shares[i] = float64(node.Weight) / totalWeight
	}
	return shares
}

// computeRelativeLoads divides each node's entry in keyCounts by the node's fair share of totalKeyCount.
func computeRelativeLoads(nodes []consistent.Node, keyCounts []int, totalKeyCount int) []float64 {
	loads := make([]float64, len(nodes))
	for i, share := range computeFairShares(nodes) {
		loads[i] = float64(keyCounts[i]) / (share * float64(totalKeyCount))
	}
	return loads
}

// computeRandomDeviation returns the expected [Balance.Deviation] if keyCount keys are assigned to nodes at random,
// by weight. Each node's key count then has a binomial distribution.
func computeRandomDeviation(nodes []consistent.Node, keyCount int) float64 {
	totalVariance := 0.0
	for _, share := range computeFairShares(nodes) {
		totalVariance += (1 - share) / (share * float64(keyCount))
	}
	return math.Sqrt(totalVariance / float64(len(nodes)))
}

func sumValues[T int | float64](values []T) T {
	var total T
	for _, value := range values {
		total += value
	}
	return total
}
