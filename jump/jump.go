// Package jump implements jump consistent hashing (Lamping and Veach, 2014).
//
// Choose [Hash] or a [Picker] for numbered shards that are added and removed only at the end of the list: it needs no
// memory, distributes keys as evenly as a random assignment, and moves the fewest keys possible. Choose a [Table] when
// any node may be removed.
//
// A node is identified by its index in the slice, not by its name, so all users must list the nodes in the same order.
package jump

import (
	"math"
	"math/bits"
)

// multiplier is the multiplier of the paper's linear congruential generator.
const multiplier = 2862933555777941757

// Hash returns the bucket of key, from 0 to buckets-1, or -1 if buckets is not
// positive. With one more bucket, a key either stays or moves to the new one.
// The result equals that of the paper's code whenever that code terminates. Above 2³²
// buckets the paper's code can overflow and loop forever, which Hash does not.
func Hash(key uint64, buckets int) int32 {
	if !canUseFloatLoop(buckets) {
		return hashWithIntegers(key, buckets)
	}
	// The paper's loop ends in a mispredicted branch, and converts between integers and floats on its critical path.
	// This loop stays in floats, and takes as many steps as most keys need before it tests the exit condition. Positive
	// floats are ordered as their bit patterns are, which allows a conditional move.
	limit := math.Float64bits(float64(buckets))
	var lastPointBits uint64
	// bucketEnd is the key's current bucket plus one.
	bucketEnd := 1.0
	for steps := int(minStepCounts[bits.Len32(uint32(buckets))]); ; steps-- {
		var factor float64
		key, factor = drawJumpFactor(key)
		point := bucketEnd * factor
		pointBits := math.Float64bits(point)
		if pointBits < limit {
			lastPointBits = pointBits
		}
		if steps <= 1 && pointBits >= limit {
			return int32(math.Float64frombits(lastPointBits))
		}
		bucketEnd = math.Floor(point) + 1
	}
}

// minStepCounts holds the number of steps that Hash takes unconditionally, indexed by the bit length of the bucket
// count. Each is about the mean number of steps plus one standard deviation.
var minStepCounts = [33]uint8{
	0, 1, 3, 4, 4, 5, 6, 7, 8, 9, 10, 10, 11, 12, 13, 14,
	14, 15, 16, 17, 18, 18, 19, 20, 21, 21, 22, 23, 24, 24, 25, 26,
}

// canUseFloatLoop reports whether buckets is positive and too small to overflow the floating-point loop.
func canUseFloatLoop(buckets int) bool { return buckets > 0 && buckets <= math.MaxInt32 }

// hashWithIntegers is the paper's loop, with saturation in place of overflow.
func hashWithIntegers(key uint64, buckets int) int32 {
	bucket := int64(-1)
	next := int64(0)
	for next < int64(buckets) {
		bucket = next
		key, next = findNextJump(key, bucket)
	}
	return int32(bucket)
}

// findNextJump advances the random number generator whose state is key. It returns the new state, and the next bucket
// to which the key moves from the given bucket as the bucket count grows.
func findNextJump(key uint64, bucket int64) (uint64, int64) {
	key, factor := drawJumpFactor(key)
	if next := float64(bucket+1) * factor; next < 1<<63 {
		return key, int64(next)
	}
	return key, math.MaxInt64
}

// drawJumpFactor advances the random number generator whose state is key. It returns the new state, and the reciprocal
// of a uniform number in (0, 1].
func drawJumpFactor(key uint64) (uint64, float64) {
	key = key*multiplier + 1
	return key, (math.MaxInt32 + 1) / float64(int64(key>>33)+1)
}
