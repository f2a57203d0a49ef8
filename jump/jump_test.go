package jump

import (
	"math"
	"slices"
	"testing"

	gojump "github.com/dgryski/go-jump"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// sentinel marks the elements of an output slice that must not be overwritten.
const sentinel = -5

// newTestKeys returns n keys: some whose first generator outputs are extreme values, and then random ones.
func newTestKeys(n int) []uint64 {
	// Newton's iteration gives the multiplier's inverse modulo 2⁶⁴, which steps the generator backwards.
	inverse := uint64(multiplier)
	for range 6 {
		inverse *= 2 - multiplier*inverse
	}
	keys := []uint64{0, 1, math.MaxUint64}
	for _, state := range []uint64{0, 1 << 33, 1<<63 - 1, 1<<62 - 1, math.MaxUint64} {
		first := (state - 1) * inverse
		keys = append(keys, first, (first-1)*inverse)
	}
	for rng := hashtest.NewSeededRand(); len(keys) < n; {
		keys = append(keys, rng.Uint64())
	}
	return keys
}

func TestEveryKernelMatchesGoJump(t *testing.T) {
	bucketCounts := []int{
		math.MinInt, -1, 0, 10, 100, 1000, math.MaxInt32, min(math.MaxInt, 1<<31), min(math.MaxInt, 1<<32-1),
	}
	for bit := range 31 {
		bucketCounts = append(bucketCounts, 1<<bit, 1<<bit+1)
	}
	keys := newTestKeys(10_007)
	for _, buckets := range bucketCounts {
		expected := []int32{sentinel}
		for _, key := range keys {
			expected = append(expected, gojump.Hash(key, buckets))
		}
		for testedKernel := portable; testedKernel <= fastestKernel; testedKernel++ {
			if !slices.Equal(appendHashes(testedKernel, []int32{sentinel}, keys, buckets), expected) {
				t.Errorf("kernel %d differs from go-jump at %d buckets", testedKernel, buckets)
			}
		}
	}
}

func TestHugeBucketCounts(t *testing.T) {
	const buckets = min(math.MaxInt, 1<<40)
	// The first 20 keys, which include the extreme ones, are skipped because those cause an integer overflow in
	// go-jump.
	for _, key := range newTestKeys(2000)[20:] {
		expected := gojump.Hash(key, buckets)
		if actual := Hash(key, buckets); actual != expected {
			t.Fatalf("key %#x: bucket = %d, expected %d", key, actual, expected)
		}
		// With this bucket count the computation overflows for most keys, and Hash must still terminate.
		Hash(key, math.MaxInt)
	}
}

func TestBatchStaysInBounds(t *testing.T) {
	keys := newTestKeys(100)
	for testedKernel := portable; testedKernel <= fastestKernel; testedKernel++ {
		for keyCount := range keys {
			buffer := slices.Repeat([]int32{sentinel}, 200)
			actual := appendHashes(testedKernel, buffer[:0], keys[:keyCount], 77)
			isRestUnchanged := slices.Max(buffer[keyCount:]) == sentinel
			if len(actual) != keyCount || slices.Index(buffer, sentinel) != keyCount || !isRestUnchanged {
				t.Fatalf("kernel %d with %d keys wrote %v", testedKernel, keyCount, buffer)
			}
		}
	}
}

func FuzzHash(f *testing.F) {
	f.Add(uint64(42), int32(57))
	f.Fuzz(func(t *testing.T, key uint64, buckets int32) {
		expected := gojump.Hash(key, int(buckets))
		actual := AppendHashes(nil, slices.Repeat([]uint64{key}, 33), int(buckets))
		if actual[0] != expected || actual[32] != expected {
			t.Errorf("buckets = %v, expected %d", actual, expected)
		}
	})
}

func TestPickerWithEqualWeightsIsHash(t *testing.T) {
	// The trailing node of weight 0 makes the weights unequal, which selects the weighted lookup code.
	for _, nodes := range [][]consistent.Node{
		hashtest.NewWeightedNodes(7, 7, 7, 7, 7),
		hashtest.NewWeightedNodes(7, 7, 7, 7, 7, 0),
	} {
		picker := hashtest.Must(New(nodes))
		hashtest.ExpectNoAllocations(t, func(key consistent.Key) { picker.Lookup(key) })
		for _, key := range newTestKeys(10_000) {
			expected := int(gojump.Hash(key, 5))
			if actual := picker.Lookup(consistent.Key(key)); actual != expected {
				t.Fatalf("%d nodes: key %#x maps to node %d, expected %d", len(nodes), key, actual, expected)
			}
		}
	}
}

func TestAppendingNodesKeepsSharesProportionalToWeights(t *testing.T) {
	const keyCount = 50_000
	nodes := hashtest.NewWeightedNodes(0, 6, 3, 0, 0, 1, 40, 7, 0, 2)
	before := slices.Repeat([]uint16{1}, keyCount)
	for nodeCount := 2; nodeCount <= len(nodes); nodeCount++ {
		after := hashtest.LookUpOwners(hashtest.Must(New(nodes[:nodeCount])), keyCount)
		hashtest.ExpectOnlyNodeMoved(t, nodeCount-1, before, after)
		hashtest.ExpectFairShares(t, nodes[:nodeCount], after)
		before = after
	}
	hashtest.ExpectOwnersChecksum(t, "picker", before, 0xa52c833c)
	if _, err := New(nil); err == nil {
		t.Error("New(nil) succeeded, expected an error")
	}
}
