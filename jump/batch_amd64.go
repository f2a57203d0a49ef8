//go:build !purego

package jump

import "golang.org/x/sys/cpu"

const (
	avx2 kernel = iota + 1
	avx512
)

var fastestKernel = func() kernel {
	switch {
	case cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ:
		return avx512
	case cpu.X86.HasAVX2:
		return avx2
	}
	return portable
}()

// hashBlocks hashes as many whole blocks of keys as there are into out, and returns the number of keys hashed.
func (k kernel) hashBlocks(out []int32, keys []uint64, buckets float64) (hashedCount int) {
	// The runtime cannot preempt assembly, so the number of keys in one call is limited.
	const maxKeysPerCall = 4096
	// The portable kernel's block size exceeds maxKeysPerCall, so it hashes no keys here and leaves them all to the
	// caller.
	blockSize := [...]int{portable: maxKeysPerCall + 1, avx2: 12, avx512: 32}[k]
	for {
		n := min(len(keys)-hashedCount, maxKeysPerCall) / blockSize * blockSize
		if n == 0 {
			return hashedCount
		}
		if k == avx512 {
			hashAVX512(&out[hashedCount], &keys[hashedCount], n, buckets)
		} else {
			hashAVX2(&out[hashedCount], &keys[hashedCount], n, buckets)
		}
		hashedCount += n
	}
}

//go:noescape
func hashAVX512(out *int32, keys *uint64, n int, buckets float64)

//go:noescape
func hashAVX2(out *int32, keys *uint64, n int, buckets float64)
