package ring

import (
	"cmp"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/consistent"
)

// maxLinearSearchReplicas is the longest list in which a linear search finds duplicates faster than a bit set does.
const maxLinearSearchReplicas = 16

// AppendReplicas appends the indexes of key's first n distinct nodes to dst: its owner, then the node that would own it
// without the owner, and so on. Package replica also spreads them over zones.
//
// With unequal weights, the search takes longer by about the ratio of the largest weight to the mean.
func (r *Ring) AppendReplicas(dst []int, key consistent.Key, n int) ([]int, error) {
	if err := consistent.ValidateReplicas(n, r.liveCount); err != nil {
		return dst, err
	}
	if !r.hasEqualWeights || n > maxLinearSearchReplicas {
		return r.appendRanked(dst, getPosition(key), n), nil
	}
	points := r.points.unpaddedPoints()
	start := len(dst)
	for i := r.points.findNextPoint(getPosition(key)); len(dst)-start < n; i++ {
		if i == len(points) {
			i = 0
		}
		if node := points[i].node(); !slices.Contains(dst[start:], node) {
			dst = append(dst, node)
		}
	}
	return dst, nil
}

// A candidate is a node with the clockwise distance from a key to the node's nearest point.
type candidate struct {
	distance, weight uint64
	node             int
	// discoveryIndex is the node's rank in clockwise order, which breaks ties.
	discoveryIndex int
}

// compareCandidates is negative if a is preferred to b.
func compareCandidates(a, b candidate) int {
	// Cross-multiplication compares distance / weight exactly.
	if order := cmp.Compare(a.distance*b.weight, b.distance*a.weight); order != 0 {
		return order
	}
	return a.discoveryIndex - b.discoveryIndex
}

// A candidateHeap is a binary heap with the worst candidate at its root.
type candidateHeap []candidate

// siftDown restores the heap order below index i.
func (heap candidateHeap) siftDown(i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && compareCandidates(heap[child+1], heap[child]) > 0 {
			child++
		}
		if compareCandidates(heap[i], heap[child]) > 0 {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}

// pushIfAmongBest adds c if it is among the n best candidates so far. The slice is in heap order once it holds n
// candidates.
func (heap candidateHeap) pushIfAmongBest(c candidate, n int) candidateHeap {
	if len(heap) < n {
		heap = append(heap, c)
		if len(heap) == n {
			for i := n/2 - 1; i >= 0; i-- {
				heap.siftDown(i)
			}
		}
	} else if compareCandidates(c, heap[0]) < 0 {
		heap[0] = c
		heap.siftDown(0)
	}
	return heap
}

// rankingBuffers holds the memory that appendRanked reuses.
type rankingBuffers struct {
	// seen is a bit set of node indexes.
	seen []uint64
	best candidateHeap
}

var rankingBufferPool = sync.Pool{New: func() any { return new(rankingBuffers) }}

// appendRanked is AppendReplicas for unequal weights or long lists. It scans clockwise from position.
func (r *Ring) appendRanked(dst []int, position uint32, n int) []int {
	buffers := rankingBufferPool.Get().(*rankingBuffers)
	wordCount := len(r.weights)/64 + 1
	seen := slices.Grow(buffers.seen[:0], wordCount)[:wordCount]
	clear(seen)
	best := buffers.best[:0]

	points := r.points.unpaddedPoints()
	for i, foundCount := r.points.findNextPoint(position), 0; foundCount < r.liveCount; i++ {
		if i == len(points) {
			i = 0
		}
		current := candidate{uint64(points[i].position() - position), r.maxWeight, points[i].node(), foundCount}
		if len(best) == n && compareCandidates(current, best[0]) > 0 {
			// At this distance, not even a node of maximum weight would be among the best.
			break
		}
		word := &seen[current.node/64]
		bit := uint64(1) << (current.node % 64)
		if *word&bit == 0 {
			*word |= bit
			foundCount++
			current.weight = r.weights[current.node]
			best = best.pushIfAmongBest(current, n)
		}
	}

	slices.SortFunc(best, compareCandidates)
	for _, current := range best {
		dst = append(dst, current.node)
	}
	buffers.seen = seen
	buffers.best = best
	rankingBufferPool.Put(buffers)
	return dst
}
