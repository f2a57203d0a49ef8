// Package ring is a hash ring with weighted virtual nodes, and libketama's variant.
//
// Choose it for stores that move data when the pool changes: a node owns ranges of keys, and [Diff] lists those that
// change owner. Lookups and short replica lists take constant time for any number of nodes. The costs are memory, 12
// bytes per point, and imbalance: shares deviate by about 1/sqrt(points per node). Package rendezvous has neither cost,
// but provides no ranges.
//
// Every node has the same number of points on a circle. A key goes to the point
// with the least clockwise distance divided by its node's weight, which with
// equal weights is simply the next point. So only the ratios of weights matter,
// the ring's size does not depend on them, and adding, removing or reweighting
// a node never moves a key between two others.
package ring

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

const (
	// DefaultPoints is the number of points per node unless [Options] sets another.
	DefaultPoints = 200
	// MaxPoints limits the points of all nodes together.
	MaxPoints = 1 << 25
)

// ErrPoints is wrapped by the error for too few or too many points.
var ErrPoints = errors.New("points out of range")

// Options tunes a ring. The zero value gives the defaults.
type Options struct {
	// Points is the number of virtual nodes per node (at least 1), or 0 for
	// [DefaultPoints]. Changing it moves keys.
	Points int
}

// A Ring maps keys to nodes. It is immutable and safe for concurrent use.
type Ring struct {
	// arcs holds the end of each owner's range. With equal weights it is the same as points.
	arcs circle
	// points holds the virtual nodes.
	points circle

	names           []string
	weights         consistent.Weights
	maxWeight       uint64
	liveCount       int
	hasEqualWeights bool
}

// New returns the ring of nodes, which does not depend on their order.
func New(nodes []consistent.Node, opts Options) (*Ring, error) {
	seeds, err := consistent.Seeds(nodes)
	if err != nil {
		return nil, err
	}
	pointsPerNode := opts.Points
	if pointsPerNode == 0 {
		pointsPerNode = DefaultPoints
	}
	weights := consistent.WeightsOf(nodes)
	liveCount, _ := weights.Live()
	if err := validatePoints(pointsPerNode, liveCount); err != nil {
		return nil, err
	}

	packedPoints := make([]packedPoint, 0, pointsPerNode*liveCount)
	for node, seed := range seeds {
		if weights[node] == 0 {
			continue
		}
		for i := range uint64(pointsPerNode) {
			position := getPosition(consistent.Uint64(uint64(seed) + i))
			packedPoints = append(packedPoints, newPackedPoint(position, node))
		}
	}
	names := listNames(nodes)
	return newRing(sortIntoCircle(packedPoints, names), names, weights), nil
}

func validatePoints(pointsPerNode, liveCount int) error {
	if pointsPerNode < 1 || pointsPerNode > MaxPoints/liveCount {
		return fmt.Errorf("%w: %d for each of %d nodes, expected at least 1 each and at most %d in all",
			ErrPoints, pointsPerNode, liveCount, MaxPoints)
	}
	return nil
}

func listNames(nodes []consistent.Node) []string {
	names := make([]string, len(nodes))
	for i := range nodes {
		names[i] = nodes[i].Name
	}
	return names
}

func newRing(points circle, names []string, weights consistent.Weights) *Ring {
	r := &Ring{arcs: points, points: points, names: names, weights: weights, maxWeight: slices.Max(weights)}
	r.liveCount, r.hasEqualWeights = weights.Live()
	if !r.hasEqualWeights {
		r.arcs = newCircle(r.computeWeightedArcs())
	}
	return r
}

// Lookup returns the index of key's node.
func (r *Ring) Lookup(key consistent.Key) int {
	return r.arcs.points[r.arcs.findNextPoint(getPosition(key))].node()
}

// Live returns the number of nodes that have points on the ring.
func (r *Ring) Live() int { return r.liveCount }

// Without returns the ring in which the nodes at the given indexes get no keys. No other node's keys move, and indexes
// keep their meaning.
func (r *Ring) Without(down ...int) (*Ring, error) {
	weights, err := r.weights.Without(down...)
	if err != nil {
		return nil, err
	}
	packedPoints := make([]packedPoint, 0, len(r.points.points))
	for _, point := range r.points.unpaddedPoints() {
		if weights[point.node()] > 0 {
			packedPoints = append(packedPoints, point)
		}
	}
	return newRing(newCircle(packedPoints), r.names, weights), nil
}
