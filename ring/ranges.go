package ring

import (
	"math"

	"github.com/lbctl/lbctl/consistent"
)

// A Point is a virtual node. Its position on the circle is the fraction Key / 2^64.
type Point struct {
	// Key is the highest key at the point's position.
	Key  consistent.Key
	Node int
}

// A Range holds the keys from First to Last, both included. It never wraps around, so First is at most Last.
type Range struct {
	First, Last consistent.Key
}

// Contains reports whether key is in the range.
func (r Range) Contains(key consistent.Key) bool { return r.First <= key && key <= r.Last }

// Share returns the fraction of all keys that is in the range, from 0 to 1.
func (r Range) Share() float64 { return (float64(r.Last-r.First) + 1) / (1 << 64) }

// An Arc is a range of keys with its owner.
type Arc struct {
	Range
	Node int
}

// A Move is a range of keys that changes owner. From is an index into the nodes of the old ring, and To is an index
// into the nodes of the new ring.
type Move struct {
	Range
	From, To int
}

func (point packedPoint) lastKey() consistent.Key { return consistent.Key(point) | math.MaxUint32 }

// Points returns the ring's points in clockwise order.
func (r *Ring) Points() []Point {
	points := make([]Point, len(r.points.unpaddedPoints()))
	for i, point := range r.points.unpaddedPoints() {
		points[i] = Point{point.lastKey(), point.node()}
	}
	return points
}

// Arcs returns every range of keys with its owner, in key order. With unequal weights an arc may also end between two
// points, where ownership passes to a nearer point of lower weight.
func (r *Ring) Arcs() []Arc {
	arcs := make([]Arc, 0, len(r.arcs.points))
	for _, point := range r.arcs.points {
		if len(arcs) == 0 {
			arcs = append(arcs, Arc{Range{0, point.lastKey()}, point.node()})
			continue
		}
		last := &arcs[len(arcs)-1]
		switch {
		case last.Node == point.node():
			last.Last = point.lastKey()
		case last.Last < point.lastKey():
			// A point at the same position as the previous point owns no keys, and gets no arc.
			arcs = append(arcs, Arc{Range{last.Last + 1, point.lastKey()}, point.node()})
		}
	}
	return arcs
}

// Diff returns, in order, the ranges of keys whose owners have different names in the old ring (from) and the new ring
// (to). A store that changes from one ring to the other migrates only those ranges.
func Diff(from, to *Ring) []Move {
	var moves []Move
	for oldArcs, newArcs := from.Arcs(), to.Arcs(); len(oldArcs) > 0; {
		oldArc := oldArcs[0]
		newArc := newArcs[0]
		overlap := Range{max(oldArc.First, newArc.First), min(oldArc.Last, newArc.Last)}
		if from.names[oldArc.Node] != to.names[newArc.Node] {
			moves = append(moves, Move{overlap, oldArc.Node, newArc.Node})
		}
		if oldArc.Last == overlap.Last {
			oldArcs = oldArcs[1:]
		}
		if newArc.Last == overlap.Last {
			newArcs = newArcs[1:]
		}
	}
	return moves
}
