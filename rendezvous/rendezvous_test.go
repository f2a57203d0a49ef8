package rendezvous

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// rankSeedsNaively returns the indexes of the candidates with a positive weight, sorted by their exact scores.
func rankSeedsNaively(seeds []consistent.Key, weights []uint64, key consistent.Key) []int {
	var ranking []int
	scores := make([]*big.Rat, len(seeds))
	for i, seed := range seeds {
		if weights[i] > 0 {
			u := (uint32(key) ^ uint32(seed)) * (uint32(key>>32) ^ uint32(seed>>32))
			ranking = append(ranking, i)
			scores[i] = big.NewRat(int64(toExponential(u)), int64(weights[i]))
		}
	}
	slices.SortFunc(ranking, func(a, b int) int {
		return cmp.Or(scores[a].Cmp(scores[b]), cmp.Compare(seeds[a], seeds[b]))
	})
	return ranking
}

func rankNaively(nodes []consistent.Node, key consistent.Key) []int {
	return rankSeedsNaively(hashtest.Must(consistent.Seeds(nodes)), consistent.WeightsOf(nodes), key)
}

// lookUpInTreeNaively selects among the nodes by one hexadecimal digit of their names' hashes at a time, without
// building a tree.
func lookUpInTreeNaively(nodes []consistent.Node, key consistent.Key) consistent.Node {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n consistent.Node) bool { return n.Weight == 0 })
	for depth := uint64(0); len(nodes) > 1; depth++ {
		groups := make([][]consistent.Node, 16)
		seeds := make([]consistent.Key, 16)
		weights := make([]uint64, 16)
		for _, n := range nodes {
			digit := uint64(consistent.String(n.Name)) << (4 * depth) >> 60
			groups[digit] = append(groups[digit], n)
			seeds[digit] = consistent.Uint64(groupSalt + 16*depth + digit)
			weights[digit] += uint64(n.Weight)
		}
		nodes = groups[rankSeedsNaively(seeds, weights, key)[0]]
	}
	return nodes[0]
}

func TestTable(t *testing.T) {
	hashtest.ExpectPickerContract(t, New)
	hashtest.ExpectRankerContract(t, New, rankNaively)
}

func TestTree(t *testing.T) {
	hashtest.ExpectPickerContract(t, NewTree)
	pools := hashtest.NewPools()
	pools["sums beyond 32 bits"] = hashtest.NewNodes(80000, consistent.MaxWeight)
	for name, nodes := range pools {
		tree := hashtest.Must(NewTree(nodes))
		for _, key := range hashtest.NewKeys(min(1000, 1000000/len(nodes))) {
			expected := lookUpInTreeNaively(nodes, key)
			if actual := nodes[tree.Lookup(key)]; actual != expected {
				t.Fatalf("%s: key %#x maps to %v, expected %v", name, key, actual, expected)
			}
		}
	}
}

func TestMappingsArePinned(t *testing.T) {
	equal := hashtest.NewNodes(100, 1)
	weighted := hashtest.NewNodes(100, 1, 2, 999, 1000)
	hashtest.ExpectMappingDigest(t, hashtest.Must(New(equal)), 0x6a582b98b33fc92a)
	hashtest.ExpectMappingDigest(t, hashtest.Must(New(weighted)), 0xa17b1eaf51ce0c9e)
	hashtest.ExpectMappingDigest(t, hashtest.Must(NewTree(equal)), 0xff2b1286b5598955)
	hashtest.ExpectMappingDigest(t, hashtest.Must(NewTree(weighted)), 0x22271fa187420ccc)
	sum := uint64(0)
	for _, key := range hashtest.NewKeys(10000) {
		sum += toExponential(uint32(key))
	}
	if expected := uint64(0x271587822663); sum != expected {
		t.Errorf("distances have changed: digest %#x, expected %#x", sum, expected)
	}
}

// toExponential interpolates linearly between table entries, so it could only decrease next to an entry.
func TestToExponentialIsAnIncreasingLogarithm(t *testing.T) {
	for halvings := range 32 {
		for step := range uint32(256) {
			tableEntry := ^(^(step << stepBits) >> halvings)
			for _, u := range []uint32{tableEntry - 1, tableEntry, tableEntry + 1<<(stepBits-1)>>halvings} {
				actual := toExponential(u)
				expected := -math.Log1p(-float64(u)/(1<<32)) * (1 << 32)
				vectorLowerBound := float64(u) + float64(u)*float64(u)/(1<<33)
				isAccurate := math.Abs(float64(actual)-expected) <= 2e-6*(1<<32)
				isAboveBounds := float64(actual)*(1+1e-6) >= vectorLowerBound && actual >= uint64(u)
				isIncreasing := u == 0 || actual > toExponential(u-1)
				if !isAccurate || !isAboveBounds || !isIncreasing {
					t.Fatalf("toExponential(%#x) = %d after %d, expected about %.0f",
						u, actual, toExponential(u-1), expected)
				}
			}
		}
	}
}

func TestSharesFollowWeights(t *testing.T) {
	for _, nodes := range [][]consistent.Node{
		hashtest.NewNodes(8, 1, 2, 3, 50),
		hashtest.NewNodes(200, 1),
		hashtest.NewNodes(200, 1, 10, 40),
		hashtest.NewNodes(1000, 999, 1000),
	} {
		for _, picker := range []consistent.Picker{hashtest.Must(New(nodes)), hashtest.Must(NewTree(nodes))} {
			// The limit allows for 4 standard errors of the measurement.
			limit := 1 + 4/math.Sqrt(2*float64(len(nodes)))
			if actual := hashtest.MeasureDeviation(picker, nodes, 300000); actual > limit {
				t.Errorf("%T of %d nodes: deviation = %.2f, expected under %.2f", picker, len(nodes), actual, limit)
			}
		}
	}
}

// A rankingPicker maps each key to an id for the order of its first three replicas.
type rankingPicker struct {
	table *Table
	ids   map[[3]int]int
}

func (p rankingPicker) Lookup(key consistent.Key) int {
	order := [3]int(hashtest.Must(p.table.AppendReplicas(nil, key, 3)))
	if _, ok := p.ids[order]; !ok {
		p.ids[order] = len(p.ids)
	}
	return p.ids[order]
}

// If the nodes' pseudo-random scores were correlated, a failed node's keys would not be spread evenly over the other
// nodes.
func TestEveryOrderIsEquallyLikely(t *testing.T) {
	orders := rankingPicker{hashtest.Must(New(hashtest.NewNodes(12, 1))), map[[3]int]int{}}
	if actual := hashtest.MeasureDeviation(orders, hashtest.NewNodes(12*11*10, 1), 300000); actual > 1.08 {
		t.Errorf("deviation = %.2f, expected at most 1.08", actual)
	}
}

func TestTreeMovesAtMostTheMinimumPerLevel(t *testing.T) {
	const keyCount = 100000
	for size, maxRatio := range map[int]float64{16: 2, 200: 2.5, 1000: 3} {
		nodes := hashtest.NewNodes(size+size/10, 1)
		from := hashtest.Must(NewTree(nodes[:size]))
		to := hashtest.Must(NewTree(nodes))
		movedCount := 0.0
		for _, key := range hashtest.NewKeys(keyCount) {
			if from.Lookup(key) != to.Lookup(key) {
				movedCount++
			}
		}
		ratio := movedCount / keyCount / (float64(size/10) / float64(len(nodes)))
		t.Logf("%d nodes: %.2f times the minimum", size, ratio)
		if ratio > maxRatio {
			t.Errorf("%d nodes: moved %.2f times the minimum, expected at most %.1f", size, ratio, maxRatio)
		}
	}
}

// newNearTieTables returns tables whose candidates have equal or nearly equal scores for key 0.
func newNearTieTables() map[string]*Table {
	tables := map[string]*Table{}
	for _, size := range []int{2, 7, 8, 9, 16, 17, 100} {
		for _, u := range []uint64{0, 500, 1 << 12, 1 << 28, 1<<32 - 200} {
			for maxWeightGap := range uint64(6) {
				seeds := make([]consistent.Key, size)
				weights := make(consistent.Weights, size)
				for i, key := range hashtest.NewKeys(size) {
					// For key 0, a candidate's pseudo-random number (its draw) is the product of its seed's halves.
					// Swapping the halves therefore gives two seeds with the same draw.
					n := u + uint64(size-1-i)/2 + 2
					seeds[i] = consistent.Key(n<<32 | 1)
					if i%2 == 0 {
						seeds[i] = consistent.Key(1<<32 | n)
					}
					weights[i] = consistent.MaxWeight - uint64(key)%(maxWeightGap+1)
				}
				name := fmt.Sprintf("%d candidates, draws near %d, weights within %d", size, u, maxWeightGap)
				tables[name] = newTable(seeds, weights)
			}
		}
	}
	return tables
}

func TestNearTies(t *testing.T) {
	tables := newNearTieTables()
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		table := tables[name]
		expected := rankSeedsNaively(table.seeds, table.weights, 0)
		n := min(5, len(expected))
		actual := hashtest.Must(table.AppendReplicas(nil, 0, n))
		if table.Lookup(0) != expected[0] || !slices.Equal(actual, expected[:n]) {
			t.Errorf("%s: owner = %d, replicas = %v, expected %v", name, table.Lookup(0), actual, expected[:n])
		}
	}
}
