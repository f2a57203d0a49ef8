package rendezvous

import (
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/consistent"
)

// For each key, every candidate gets a pseudo-random number, its draw. Its distance is the draw converted to an
// exponential distribution, and its score is the distance divided by its weight. The lowest score is the best.

// A candidateSet holds the candidates that compete for keys: the nodes of a [Table], or the groups and leaves of a
// [Tree]. Most of its methods consider the index range [from, to).
type candidateSet struct {
	seeds   []consistent.Key
	weights consistent.Weights
	// hasEqualWeights is true if all positive weights are equal.
	hasEqualWeights bool
	// vectors is a copy of seeds and weights in the layout that the vector kernels read.
	vectors vectorColumns
}

func (c *candidateSet) computeScore(key consistent.Key, i int) score {
	return score{toExponential(drawUniform(key, c.seeds[i])), c.weights[i], c.seeds[i], i}
}

// A topK holds the best scores so far, best first. Its capacity is k.
type topK []score

func (top topK) isFull() bool { return len(top) == cap(top) }

// insert adds s at its rank, and drops the worst score if top is full.
func (top topK) insert(s score) topK {
	switch {
	case !top.isFull():
		top = top[:len(top)+1]
	case !s.isBetterThan(top[len(top)-1]):
		return top
	}
	i := len(top) - 1
	for ; i > 0 && s.isBetterThan(top[i-1]); i-- {
		top[i] = top[i-1]
	}
	top[i] = s
	return top
}

// findBestPortably returns the index of the best candidate in [from, to), without vector instructions.
func (c *candidateSet) findBestPortably(key consistent.Key, from, to int) int {
	if c.hasEqualWeights && to-from <= maxBranchFreeCandidates {
		if i, tied := findLowestDraw(c.seeds[from:to], key); !tied && c.weights[from+i] > 0 {
			return from + i
		}
	}
	var best [1]score
	return c.selectTopKPortably(best[:0], key, from, to)[0].index
}

// maxBranchFreeCandidates is the candidate count up to which findLowestDraw is faster than selectTopKPortably, which
// does less work but mispredicts a branch for each new best candidate.
const maxBranchFreeCandidates = 512

// findLowestDraw returns the index of the seed with the lowest draw. If it detects two equal draws, tied is true and
// the index is not valid.
//
// It is not inlined, because its result would then feed a load and the compiler would compile min as a branch.
//
//go:noinline
func findLowestDraw(seeds []consistent.Key, key consistent.Key) (index int, tied bool) {
	// best holds a draw in its high half and the seed's index in its low half.
	best := uint64(math.MaxUint64)
	for i, seed := range seeds {
		draw := uint64(drawUniform(key, seed))
		if draw == best>>32 {
			return 0, true
		}
		best = min(best, draw<<32|uint64(i))
	}
	return int(uint32(best)), false
}

// selectTopKPortably fills top, which must be empty, with the best scores of the candidates in [from, to), without
// vector instructions.
func (c *candidateSet) selectTopKPortably(top topK, key consistent.Key, from, to int) topK {
	drawLimit := uint64(noDrawLimit)
	for i := c.findNextWithinLimit(drawLimit, key, from, to); i < to; {
		top = top.insert(c.computeScore(key, i))
		if top.isFull() {
			drawLimit = top[len(top)-1].getDrawLimit()
		}
		i = c.findNextWithinLimit(drawLimit, key, i+1, to)
	}
	return top
}

// noDrawLimit is the draw limit that excludes no candidate.
const noDrawLimit = math.MaxUint32

// getDrawLimit returns a draw per unit of weight above which no candidate is better than s. A distance is never less
// than its draw, so the limit excludes most candidates without computing a logarithm.
func (s score) getDrawLimit() uint64 { return min(s.distance/s.weight+1, noDrawLimit) }

// findNextWithinLimit returns the index of the first candidate in [from, to) whose draw is at most drawLimit times its
// weight. If there is none, it returns the end of the range. It is not inlined because its loop would then spill
// registers.
//
//go:noinline
func (c *candidateSet) findNextWithinLimit(drawLimit uint64, key consistent.Key, from, to int) int {
	seeds := c.seeds[from:to]
	weights := c.weights[from:to]
	for i, seed := range seeds {
		high, low := bits.Mul64(drawLimit, weights[i])
		if (uint64(drawUniform(key, seed)) <= low || high != 0) && weights[i] > 0 {
			return from + i
		}
	}
	return to
}

// maxStackListLength is the longest replica list that is kept on the stack and sorted by insertion.
const maxStackListLength = 16

var longListPool = sync.Pool{New: func() any { return new([]score) }}

// appendBest appends the indexes of the n best candidates. At least n candidates must have a positive weight.
func (c *candidateSet) appendBest(dst []int, key consistent.Key, n int) []int {
	if n <= maxStackListLength {
		var best [maxStackListLength]score
		return appendIndexes(dst, c.selectTopK(best[:0:n], key, 0, len(c.seeds)))
	}
	list := longListPool.Get().(*[]score)
	*list = c.selectBestBySorting((*list)[:0], key, n)
	dst = appendIndexes(dst, *list)
	longListPool.Put(list)
	return dst
}

// selectBestBySorting returns the n best scores, for large n. It reuses list, and drops the worse half whenever list
// reaches 2n scores.
func (c *candidateSet) selectBestBySorting(list []score, key consistent.Key, n int) []score {
	drawLimit := uint64(noDrawLimit)
	to := len(c.seeds)
	for i := c.findNextWithinLimit(drawLimit, key, 0, to); i < to; {
		list = append(list, c.computeScore(key, i))
		if len(list) == 2*n {
			slices.SortFunc(list, compareScores)
			list = list[:n]
			drawLimit = list[n-1].getDrawLimit()
		}
		i = c.findNextWithinLimit(drawLimit, key, i+1, to)
	}
	slices.SortFunc(list, compareScores)
	return list[:n]
}

func appendIndexes(dst []int, scores []score) []int {
	for i := range scores {
		dst = append(dst, scores[i].index)
	}
	return dst
}
