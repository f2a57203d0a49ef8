package ring

import (
	"math"
	"slices"
)

// A weightedPoint is a virtual node on the hash ring that competes for the positions before it. A position belongs to
// the point with the least weighted distance, which is the clockwise distance divided by the weight.
type weightedPoint struct {
	// position exceeds 1<<32 for a point that is reached by wrapping around.
	position int64
	weight   int64
	node     int
}

// isCloserThan reports whether p has a smaller weighted distance from position than other has.
func (p weightedPoint) isCloserThan(other weightedPoint, position int64) bool {
	return (p.position-position)*other.weight < (other.position-position)*p.weight
}

// findCrossover returns the highest position from which p is closer than other, which must be a nearer point of lower
// weight. Such a position must exist and be non-negative.
func (p weightedPoint) findCrossover(other weightedPoint) int64 {
	return (other.position*p.weight - p.position*other.weight - 1) / (p.weight - other.weight)
}

// A candidateStack holds the points that may still own a position during a counterclockwise sweep. Each point is nearer
// and has a lower weight than the one below it, so a ring of n nodes has about ln n candidates.
type candidateStack []weightedPoint

// push adds point, which is nearer than all candidates, after removing those whose weight is not higher.
func (stack candidateStack) push(point weightedPoint) candidateStack {
	for len(stack) > 0 && stack[len(stack)-1].weight <= point.weight {
		stack = stack[:len(stack)-1]
	}
	return append(stack, point)
}

// popToOwner removes candidates until the top one owns position. The removal is safe, because a point of lower weight
// that loses one position also loses every lower position. The nearer point wins a tie.
func (stack candidateStack) popToOwner(position int64) candidateStack {
	ownerIndex := len(stack) - 1
	for i := ownerIndex - 1; i >= 0; i-- {
		if stack[i].isCloserThan(stack[ownerIndex], position) {
			ownerIndex = i
		}
	}
	return stack[:ownerIndex+1]
}

// computeWeightedArcs returns the last position of each range that has one owner, with that owner. Looking a key up in
// these ranges takes the same time with unequal weights as with equal weights. There are at most two ranges for each
// point.
func (r *Ring) computeWeightedArcs() []packedPoint {
	points := r.points.unpaddedPoints()
	toWeightedPoint := func(point packedPoint, wrapCount int64) weightedPoint {
		return weightedPoint{int64(point.position()) + wrapCount<<32, int64(r.weights[point.node()]), point.node()}
	}

	// The highest positions may belong to points after the wrap-around to position 0, but to none beyond the first
	// point of maximum weight.
	var stack candidateStack
	maxWeightIndex := slices.IndexFunc(points, func(point packedPoint) bool {
		return r.weights[point.node()] == r.maxWeight
	})
	for _, point := range slices.Backward(points[:maxWeightIndex+1]) {
		stack = stack.push(toWeightedPoint(point, 1))
	}

	arcs := make([]packedPoint, 0, 2*len(points)+1)
	position := int64(math.MaxUint32)
	sweepTo := func(stopPosition int64) {
		for position > stopPosition {
			stack = stack.popToOwner(position)
			owner := stack[len(stack)-1]
			if len(arcs) == 0 || arcs[len(arcs)-1].node() != owner.node {
				arcs = append(arcs, newPackedPoint(uint32(position), owner.node))
			}
			position = stopPosition
			for _, candidate := range stack[:len(stack)-1] {
				if candidate.isCloserThan(owner, position+1) {
					position = candidate.findCrossover(owner)
				}
			}
		}
	}
	for _, point := range slices.Backward(points) {
		sweepTo(int64(point.position()))
		stack = stack.push(toWeightedPoint(point, 0))
	}
	sweepTo(-1)

	slices.Reverse(arcs)
	return append(make([]packedPoint, 0, len(arcs)+lookahead), arcs...)
}
