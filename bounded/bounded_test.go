package bounded_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/lbctl/lbctl/bounded"
	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/rendezvous"
	"github.com/lbctl/lbctl/ring"
)

// acquireNaively returns the first node of key's whole ranking that is below its capacity, for a load factor of
// factorQuarters/4.
func acquireNaively(
	nodes []consistent.Node, ranker consistent.Ranker, factorQuarters int64, loads []int, key consistent.Key,
) int {
	ranking := hashtest.Must(ranker.AppendReplicas(nil, key, ranker.Live()))
	// The total includes the load that is being acquired.
	totalLoad := int64(1)
	totalWeight := int64(0)
	for _, i := range ranking {
		totalLoad += int64(loads[i])
		totalWeight += int64(nodes[i].Weight)
	}
	return ranking[slices.IndexFunc(ranking, func(i int) bool {
		capacity := (factorQuarters*totalLoad*int64(nodes[i].Weight) + 4*totalWeight - 1) / (4 * totalWeight)
		return int64(loads[i]) < capacity
	})]
}

func TestMatchesNaiveUnderHotKeys(t *testing.T) {
	for name, nodes := range hashtest.NewPools() {
		rankers := []consistent.Ranker{hashtest.Must(ring.New(nodes, ring.Options{}))}
		if len(nodes) > 1 {
			rankers = append(rankers, hashtest.Must(hashtest.Must(rendezvous.New(nodes)).Without(0)))
		}
		for _, ranker := range rankers {
			for _, factorQuarters := range []int64{4, 5, 12} {
				balancer := hashtest.Must(bounded.New(nodes, ranker, float64(factorQuarters)/4))
				rng := rand.New(rand.NewPCG(9, 10))
				zipf := rand.NewZipf(rng, 1.2, 1, 1000)
				loads := make([]int, len(nodes))
				for range 600 {
					key := consistent.Uint64(zipf.Uint64())
					expected := acquireNaively(nodes, ranker, factorQuarters, loads, key)
					if actual := balancer.Acquire(key); actual != expected {
						t.Fatalf("%s, %T, factor %d/4, loads %v: node = %d, expected %d",
							name, ranker, factorQuarters, loads, actual, expected)
					}
					loads[expected]++
					// Half of the iterations try to release a random node, which fails if it has no load.
					if i := rng.IntN(2 * len(nodes)); i < len(nodes) {
						if err := balancer.Release(i); err == nil {
							loads[i]--
						}
					}
				}
				if actual := balancer.AppendLoads(nil); !slices.Equal(actual, loads) {
					t.Errorf("%s: loads %v, expected %v", name, actual, loads)
				}
			}
		}
	}
}

func TestBoundHoldsAcrossGoroutines(t *testing.T) {
	nodes := hashtest.NewNodes(20, 1)
	balancer := hashtest.Must(bounded.New(nodes, hashtest.Must(ring.New(nodes, ring.Options{})), 1.25))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range uint64(1000) {
				balancer.Acquire(consistent.Uint64(i % 3))
			}
		})
	}
	wg.Wait()
	if loads := balancer.AppendLoads(nil); slices.Max(loads) != 250 {
		t.Errorf("loads %v, expected the highest at 1.25 times the mean of 200", loads)
	}
	hashtest.ExpectNoAllocations(t, func(consistent.Key) { balancer.Acquire(consistent.Uint64(0)) })
}

func TestBadInputIsRefused(t *testing.T) {
	nodes := hashtest.NewNodes(3, 1)
	table := hashtest.Must(rendezvous.New(nodes))
	for _, factor := range []float64{0, 0.99, math.NaN(), math.Inf(1)} {
		if _, err := bounded.New(nodes, table, factor); !errors.Is(err, bounded.ErrFactor) {
			t.Errorf("factor %v: error = %v, expected ErrFactor", factor, err)
		}
	}
	if _, err := bounded.New(nodes[:2], table, 2); !errors.Is(err, consistent.ErrIndex) {
		t.Errorf("another table's nodes: error = %v, expected ErrIndex", err)
	}
	if _, err := bounded.New(nodes, nil, 2); !errors.Is(err, consistent.ErrNoNodes) {
		t.Errorf("no table: error = %v, expected ErrNoNodes", err)
	}
	balancer := hashtest.Must(bounded.New(nodes, table, math.MaxFloat64))
	for _, node := range []int{-1, 0, 3} {
		if err := balancer.Release(node); !errors.Is(err, bounded.ErrIdle) {
			t.Errorf("release %d: error = %v, expected ErrIdle", node, err)
		}
	}
}
