//go:build !purego

package rendezvous

import (
	"math"
	"math/bits"

	"golang.org/x/sys/cpu"

	"github.com/lbctl/lbctl/consistent"
)

// The vector kernels never decide between close scores. They only yield the candidates in the order of a lower bound on
// their scores, and exact scores are compared until the next bound exceeds the scores already selected. Rounding
// therefore cannot change a result.

// A kernel selects the vector instruction set.
type kernel uint8

const (
	portable kernel = iota
	avx2
	avx512
)

// fastestKernel is the kernel that new tables use.
var fastestKernel = func() kernel {
	switch {
	case cpu.X86.HasAVX512F:
		return avx512
	case cpu.X86.HasAVX2:
		return avx2
	}
	return portable
}()

const (
	maxVectorLanes = 16
	// maxVectorCandidates keeps a candidate's index within the mantissa of its lowerBound.
	maxVectorCandidates = 1 << 22
	// roundingMargin is far larger than the rounding error of a lowerBound.
	roundingMargin = 1 + 1.0/(1<<18)
)

// vectorColumns holds three columns: the low halves of the seeds, their high halves, and the scale 2^-31/weight as a
// float32. A kernel may read past the last candidate, so one vector of padding follows.
type vectorColumns struct {
	columns []uint32
	// stride is the offset from one column to the next.
	stride int
	kernel kernel
}

func newVectorColumns(seeds []consistent.Key, weights consistent.Weights) vectorColumns {
	if fastestKernel == portable || len(seeds) > maxVectorCandidates {
		return vectorColumns{}
	}
	stride := (len(seeds) + maxVectorLanes - 1) &^ (maxVectorLanes - 1)
	columns := make([]uint32, 3*stride+maxVectorLanes)
	low := columns[:len(seeds)]
	high := columns[stride:][:len(seeds)]
	scale := columns[2*stride:][:len(seeds)]
	for i, seed := range seeds {
		low[i] = uint32(seed)
		high[i] = uint32(seed >> 32)
		// The scale of weight 0 is infinite.
		scale[i] = math.Float32bits(0x1p-31 / float32(int64(weights[i])))
	}
	return vectorColumns{columns, stride, fastestKernel}
}

// A lowerBound is the float32 (u + u²/2)/weight for a candidate's uniform pseudo-random draw u, which is the start of
// the Taylor series of its score. Its lowest bits are replaced by the candidate's index. Bounds sort as integers, and
// no two are equal.
type lowerBound uint32

const infiniteBound lowerBound = 0x7f800000

// getIndexMask returns the bits of a lowerBound that hold the index, for n candidates.
func getIndexMask(n int) lowerBound { return 1<<bits.Len32(uint32(n)) - 1 }

// The kernels return the two lowest bounds that are at least floor, among n candidates. If there is only one such
// bound, next is below floor or at least infiniteBound.

//go:noescape
func findLowestAVX512(
	columns *uint32, stride, n int, key consistent.Key, mask, floor lowerBound,
) (first, next lowerBound)

//go:noescape
func findLowestAVX2(
	columns *uint32, stride, n int, key consistent.Key, mask, floor lowerBound,
) (first, next lowerBound)

// isWorseThan reports whether every candidate whose bound is at least b has a worse (higher) score than
// distance/weight. The index bits of b must be cleared.
func (b lowerBound) isWorseThan(distance, weight uint64) bool {
	return float32(int64(distance))*roundingMargin < math.Float32frombits(uint32(b))*float32(int64(weight))
}

// findBest returns the index of the best candidate in [from, to).
func (c *candidateSet) findBest(key consistent.Key, from, to int) int {
	vectors := &c.vectors
	mask := getIndexMask(to - from)
	var first, next lowerBound
	switch vectors.kernel {
	case avx512:
		first, next = findLowestAVX512(&vectors.columns[from], vectors.stride, to-from, key, mask, 0)
	case avx2:
		first, next = findLowestAVX2(&vectors.columns[from], vectors.stride, to-from, key, mask, 0)
	default:
		return c.findBestPortably(key, from, to)
	}
	i := from + int(first&mask)
	// With equal weights, a lower bound means a lower draw.
	if c.hasEqualWeights && first^next > mask ||
		(next&^mask).isWorseThan(toExponential(drawUniform(key, c.seeds[i])), c.weights[i]) {
		return i
	}
	var best [1]score
	return c.selectTopK(best[:0], key, from, to)[0].index
}

// selectTopK fills top, which must be empty, with the best scores of the candidates in [from, to).
func (c *candidateSet) selectTopK(top topK, key consistent.Key, from, to int) topK {
	vectors := &c.vectors
	mask := getIndexMask(to - from)
	for floor := lowerBound(0); ; {
		var first, next lowerBound
		switch vectors.kernel {
		case avx512:
			first, next = findLowestAVX512(&vectors.columns[from], vectors.stride, to-from, key, mask, floor)
		case avx2:
			first, next = findLowestAVX2(&vectors.columns[from], vectors.stride, to-from, key, mask, floor)
		default:
			return c.selectTopKPortably(top, key, from, to)
		}
		top = top.insert(c.computeScore(key, from+int(first&mask)))
		last := &top[len(top)-1]
		if next < first || next >= infiniteBound ||
			top.isFull() && (next&^mask).isWorseThan(last.distance, last.weight) {
			return top
		}
		floor = next
	}
}
