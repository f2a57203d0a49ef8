package ring

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

func newBuilder(points int) func([]consistent.Node) (*Ring, error) {
	return func(nodes []consistent.Node) (*Ring, error) { return New(nodes, Options{Points: points}) }
}

// rankByPointsNaively measures the distance from position to every point of every node.
func rankByPointsNaively(nodes []consistent.Node, getPoints func(node int) []uint32, position uint32) []int {
	var ranking []int
	nearest := make([]uint64, len(nodes))
	for i, n := range nodes {
		if n.Weight == 0 {
			continue
		}
		ranking = append(ranking, i)
		nearest[i] = math.MaxUint64
		for _, point := range getPoints(i) {
			nearest[i] = min(nearest[i], uint64(point-position))
		}
	}
	slices.SortFunc(ranking, func(a, b int) int {
		return cmp.Or(
			cmp.Compare(nearest[a]*uint64(nodes[b].Weight), nearest[b]*uint64(nodes[a].Weight)),
			cmp.Compare(nearest[a], nearest[b]),
			strings.Compare(nodes[a].Name, nodes[b].Name))
	})
	return ranking
}

func newNaiveRanker(points int) func([]consistent.Node, consistent.Key) []int {
	return func(nodes []consistent.Node, key consistent.Key) []int {
		return rankByPointsNaively(nodes, func(node int) (positions []uint32) {
			for i := range points {
				seed := uint64(consistent.String(nodes[node].Name))
				positions = append(positions, uint32(consistent.Uint64(seed+uint64(i))>>32))
			}
			return positions
		}, uint32(key>>32))
	}
}

func TestRing(t *testing.T) {
	for _, points := range []int{1, 30} {
		t.Run(fmt.Sprint(points, " points"), func(t *testing.T) {
			hashtest.ExpectPickerContract(t, newBuilder(points))
			hashtest.ExpectRankerContract(t, newBuilder(points), newNaiveRanker(points))
		})
	}
}

func TestMappingIsPinned(t *testing.T) {
	equal := hashtest.Must(New(hashtest.NewNodes(100, 1), Options{}))
	weighted := hashtest.Must(New(hashtest.NewNodes(100, 1, 2, 999, 1000), Options{}))
	singlePoint := hashtest.Must(New(hashtest.NewNodes(100, 1, 2), Options{Points: 1}))
	hashtest.ExpectMappingDigest(t, equal, 0xb9c133960d404bba)
	hashtest.ExpectMappingDigest(t, weighted, 0x00d1c847fc8baada)
	hashtest.ExpectMappingDigest(t, singlePoint, 0x9539c12fa0cb0822)
}

// Points within 8 positions of the wrap-around produce every kind of collision and tie.
func TestCollidingPoints(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for round := range 2000 {
		nodes := hashtest.NewNodes(1+rng.IntN(6), 1)
		rng.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		points := make([][]uint32, len(nodes))
		var packedPoints []packedPoint
		for i := range nodes {
			nodes[i].Weight += round % 2 * rng.IntN(5)
			for range 1 + rng.IntN(3) {
				position := uint32(rng.IntN(16) - 8)
				points[i] = append(points[i], position)
				packedPoints = append(packedPoints, newPackedPoint(position, i))
			}
		}
		names := listNames(nodes)
		hashRing := newRing(sortIntoCircle(packedPoints, names), names, consistent.WeightsOf(nodes))
		arcs := hashRing.Arcs()
		for offset := -50; offset < 12; offset++ {
			key := consistent.Key(offset) << 32
			expected := rankByPointsNaively(nodes, func(i int) []uint32 { return points[i] }, getPosition(key))
			actual := hashtest.Must(hashRing.AppendReplicas(nil, key, len(nodes)))
			arc := arcs[slices.IndexFunc(arcs, func(a Arc) bool { return a.Contains(key) })]
			if !slices.Equal(actual, expected) || hashRing.Lookup(key) != expected[0] || arc.Node != expected[0] {
				t.Fatalf("%v at %v, key at %d: owner = %d, replicas = %v, arc = %v, expected %v",
					nodes, points, offset, hashRing.Lookup(key), actual, arc, expected)
			}
		}
	}
}

func TestArcsCoverAllKeysAndEndWhereTheOwnerChanges(t *testing.T) {
	for name, nodes := range hashtest.NewPools() {
		hashRing := hashtest.Must(New(nodes, Options{Points: 3}))
		next := consistent.Key(0)
		for _, arc := range hashRing.Arcs() {
			if arc.First != next || arc.Last < arc.First {
				t.Fatalf("%s: arc %x should start at %x", name, arc, next)
			}
			for _, key := range []consistent.Key{arc.First, arc.Last} {
				expected := newNaiveRanker(3)(nodes, key)[0]
				if arc.Node != expected || hashRing.Lookup(key) != expected {
					t.Fatalf("%s: key %x has arc %x and owner %d, expected node %d",
						name, key, arc, hashRing.Lookup(key), expected)
				}
			}
			next = arc.Last + 1
		}
		if next != 0 {
			t.Errorf("%s: the arcs end before %x", name, next)
		}
	}
}

func TestEveryNodeKeepsItsPointsAndShareAtAnyWeight(t *testing.T) {
	for name, nodes := range hashtest.NewPools() {
		hashRing := hashtest.Must(New(nodes, Options{}))
		points := make([]int, len(nodes))
		shares := make([]float64, len(nodes))
		for _, point := range hashRing.Points() {
			points[point.Node]++
		}
		for _, arc := range hashRing.Arcs() {
			shares[arc.Node] += arc.Share()
		}
		fairShares := hashtest.GetFairShares(nodes, 1)
		for i, n := range nodes {
			expected := fairShares[i]
			// The tolerance is 4.5 standard deviations, plus the one position that each point always owns.
			tolerance := expected*4.5/math.Sqrt(DefaultPoints) + float64(points[i])/(1<<32)
			if points[i] != DefaultPoints*min(n.Weight, 1) || math.Abs(shares[i]-expected) > tolerance {
				t.Errorf("%s: %v has %d points and share %.3g, expected %.3g", name, n, points[i], shares[i], expected)
			}
		}
		if len(hashRing.Arcs()) > 2*len(hashRing.Points())+1 {
			t.Errorf("%s: %d arcs for %d points", name, len(hashRing.Arcs()), len(hashRing.Points()))
		}
	}
}

func TestDiffListsExactlyTheKeysThatMove(t *testing.T) {
	oldNodes := hashtest.NewNodes(12, 1, 2, 3)
	newNodes := hashtest.NewNodes(14, 1, 2, 4)[1:]
	slices.Reverse(newNodes)
	from := hashtest.Must(New(oldNodes, Options{Points: 10}))
	to := hashtest.Must(New(newNodes, Options{Points: 10}))
	moves := Diff(from, to)
	keys := hashtest.NewKeys(5000)
	for i, move := range moves {
		keys = append(keys, move.First-1, move.First, move.Last, move.Last+1)
		if i > 0 && moves[i-1].Last >= move.First {
			t.Errorf("moves %x and %x are out of order", moves[i-1], move)
		}
	}
	for _, key := range keys {
		oldOwner := from.Lookup(key)
		newOwner := to.Lookup(key)
		i := slices.IndexFunc(moves, func(move Move) bool { return move.Contains(key) })
		hasMoved := oldNodes[oldOwner].Name != newNodes[newOwner].Name
		if hasMoved != (i >= 0) || hasMoved && (moves[i].From != oldOwner || moves[i].To != newOwner) {
			t.Fatalf("key %x goes from %v to %v, and is in move %d", key, oldNodes[oldOwner], newNodes[newOwner], i)
		}
	}
	if moves := Diff(from, from); len(moves) > 0 {
		t.Errorf("a ring differs from itself in %x", moves)
	}
}

func TestPointsOutOfRangeAreRefused(t *testing.T) {
	for _, points := range []int{-1, MaxPoints/4 + 1, math.MaxInt} {
		if _, err := New(hashtest.NewNodes(4, 1), Options{Points: points}); !errors.Is(err, ErrPoints) {
			t.Errorf("%d points: error = %v, expected ErrPoints", points, err)
		}
	}
}
