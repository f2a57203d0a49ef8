package jump

import "slices"

// AppendHashes appends Hash(key, buckets) for each of keys to dst, and returns
// the extended slice. It uses AVX-512 or AVX2 where the processor has them.
func AppendHashes(dst []int32, keys []uint64, buckets int) []int32 {
	return appendHashes(fastestKernel, dst, keys, buckets)
}

// A kernel selects the vector instruction set with which blocks of keys are hashed.
type kernel int

const portable kernel = 0

func appendHashes(k kernel, dst []int32, keys []uint64, buckets int) []int32 {
	dst = slices.Grow(dst, len(keys))
	out := dst[len(dst):][:len(keys)]
	hashedCount := 0
	if canUseFloatLoop(buckets) {
		hashedCount = k.hashBlocks(out, keys, float64(buckets))
	}
	for i := hashedCount; i < len(keys); i++ {
		out[i] = Hash(keys[i], buckets)
	}
	return dst[:len(dst)+len(keys)]
}
