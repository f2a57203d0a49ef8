//go:build !purego

package rendezvous

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// useKernel makes new tables use k until the test ends.
func useKernel(t *testing.T, k kernel) {
	if k > fastestKernel {
		t.Skip("this processor lacks the kernel's instruction set")
	}
	previous := fastestKernel
	t.Cleanup(func() { fastestKernel = previous })
	fastestKernel = k
}

func TestEveryKernel(t *testing.T) {
	for name, k := range map[string]kernel{"portable": portable, "AVX2": avx2, "AVX-512": avx512} {
		t.Run(name, func(t *testing.T) {
			useKernel(t, k)
			t.Run("pins", TestMappingsArePinned)
			t.Run("near ties", TestNearTies)
			t.Run("every size", testEverySize)
		})
	}
}

func testEverySize(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for size := 1; size < 5000; size += 1 + size/70*size {
		for _, weights := range [][]int{{1}, {3, 0}, {1, 2, 0, 3}, {1, 1, 1, 65535}} {
			table := hashtest.Must(New(hashtest.NewNodes(size, weights...)))
			reference := *table
			reference.vectors = vectorColumns{}
			for range 200 {
				key := consistent.Key(rng.Uint64())
				replicaCount := 1 + rng.IntN(min(table.Live(), maxStackListLength))
				actual := hashtest.Must(table.AppendReplicas(nil, key, replicaCount))
				expected := hashtest.Must(reference.AppendReplicas(nil, key, replicaCount))
				if !slices.Equal(actual, expected) || table.Lookup(key) != expected[0] {
					t.Fatalf("%d nodes of %v, key %#x: owner = %d, replicas = %v, expected %v",
						size, weights, key, table.Lookup(key), actual, expected)
				}
			}
		}
	}
}
