package ring

import (
	"math"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// getPosition returns key's position on the circle.
func getPosition(key consistent.Key) uint32 { return uint32(key >> 32) }

// A packedPoint is a position and a node index, packed so that integer order is position order.
type packedPoint uint64

func newPackedPoint(position uint32, node int) packedPoint {
	return packedPoint(position)<<32 | packedPoint(node)
}

func (point packedPoint) position() uint32 { return uint32(point >> 32) }
func (point packedPoint) node() int        { return int(uint32(point)) }

// lookahead is the number of points that findNextPoint compares before its first branch.
const lookahead = 4

// A circle holds the points (virtual nodes) of a hash ring, and finds the first point at or after a position in
// constant time. It is divided into as many equal sectors as it has points, so few points share a sector.
type circle struct {
	// points is sorted. It is padded with lookahead copies of the first point at the highest position, so that no
	// search has to wrap around.
	points []packedPoint
	// sectorStarts holds, for each sector, the number of points in the sectors before it.
	sectorStarts []uint32
}

func getSector(position uint32, sectorCount int) int {
	return int(uint64(position) * uint64(sectorCount) >> 32)
}

// countPointsThroughSectors returns, for each sector, the number of points up to its end.
func countPointsThroughSectors(packedPoints []packedPoint) []uint32 {
	ends := make([]uint32, len(packedPoints))
	for _, point := range packedPoints {
		ends[getSector(point.position(), len(ends))]++
	}
	sum := uint32(0)
	for sector, pointCount := range ends {
		sum += pointCount
		ends[sector] = sum
	}
	return ends
}

// newCircle returns the circle of packedPoints, which must be sorted.
func newCircle(packedPoints []packedPoint) circle {
	sectorStarts := countPointsThroughSectors(packedPoints)
	copy(sectorStarts[1:], sectorStarts)
	sectorStarts[0] = 0
	return circle{points: appendPadding(packedPoints), sectorStarts: sectorStarts}
}

// sortIntoCircle returns the circle of unsorted packedPoints, by a bucket sort. Points at the same position are ordered
// by their nodes' names, so that the order of the nodes does not matter.
func sortIntoCircle(packedPoints []packedPoint, names []string) circle {
	sectorStarts := countPointsThroughSectors(packedPoints)
	sorted := make([]packedPoint, len(packedPoints), len(packedPoints)+lookahead)
	for _, point := range packedPoints {
		sector := getSector(point.position(), len(sectorStarts))
		sectorStarts[sector]--
		sorted[sectorStarts[sector]] = point
	}
	// Only points within one sector can still be out of order, so this insertion sort takes linear time.
	for i := 1; i < len(sorted); i++ {
		for j := i; j > 0 && isOrderedBefore(sorted[j], sorted[j-1], names); j-- {
			sorted[j], sorted[j-1] = sorted[j-1], sorted[j]
		}
	}
	return circle{points: appendPadding(sorted), sectorStarts: sectorStarts}
}

func isOrderedBefore(a, b packedPoint, names []string) bool {
	if a.position() == b.position() {
		return names[a.node()] < names[b.node()]
	}
	return a < b
}

func appendPadding(packedPoints []packedPoint) []packedPoint {
	padding := newPackedPoint(math.MaxUint32, packedPoints[0].node())
	return append(packedPoints, slices.Repeat([]packedPoint{padding}, lookahead)...)
}

// unpaddedPoints returns the points without the padding.
func (c *circle) unpaddedPoints() []packedPoint { return c.points[:len(c.sectorStarts)] }

// findNextPoint returns the index of the first point at or after position. After the last point, that is the first
// element of the padding.
func (c *circle) findNextPoint(position uint32) int {
	i := int(c.sectorStarts[getSector(position, len(c.sectorStarts))])
	target := newPackedPoint(position, 0)
	// A branch for each point would be mispredicted in about half of the lookups.
	next := (*[lookahead]packedPoint)(c.points[i:])
	i += boolToInt(next[0] < target) + boolToInt(next[1] < target) +
		boolToInt(next[2] < target) + boolToInt(next[3] < target)
	for c.points[i] < target {
		i++
	}
	return i
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
