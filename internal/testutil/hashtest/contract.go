package hashtest

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil"
)

// ExpectNoAllocations fails the test if lookUp allocates. It checks nothing under the race detector, which makes
// sync.Pool discard items at random.
func ExpectNoAllocations(t testing.TB, lookUp func(consistent.Key)) {
	t.Helper()
	if testutil.RaceEnabled {
		return
	}
	keys := NewKeys(50)
	allocationCount := testing.AllocsPerRun(10, func() {
		for _, key := range keys {
			lookUp(key)
		}
	})
	if allocationCount > 0 {
		t.Errorf("%v allocations in %d lookups, expected none", allocationCount, len(keys))
	}
}

// A Builder constructs a hashing algorithm of type T from nodes.
type Builder[T any] = func(nodes []consistent.Node) (T, error)

// ExpectPickerContract tests an algorithm that maps each key to one node. It checks that build rejects invalid nodes,
// and that its mapping does not depend on the order of the nodes, the scale of the weights, or nodes of weight 0.
func ExpectPickerContract[P consistent.Picker](t *testing.T, build Builder[P]) {
	for expected, nodes := range map[error][]consistent.Node{
		consistent.ErrNoNodes:   nil,
		consistent.ErrDuplicate: consistent.Nodes("a", "b", "a"),
		consistent.ErrWeight:    NewNodes(2, 1, -1),
	} {
		if _, err := build(nodes); !errors.Is(err, expected) {
			t.Errorf("nodes %v: error = %v, expected %v", nodes, err, expected)
		}
	}
	for name, nodes := range NewPools() {
		t.Run(name, func(t *testing.T) {
			equivalentNodes := reverseAndScale(nodes)
			equivalentPicker := Must(build(equivalentNodes))
			input := slices.Clone(nodes)
			picker := Must(build(input))
			// A picker must not retain the caller's slice.
			clear(input)
			for _, key := range NewKeys(5000) {
				expected := nodes[picker.Lookup(key)].Name
				actual := equivalentNodes[equivalentPicker.Lookup(key)].Name
				if actual != expected {
					t.Fatalf("key %#x maps to %s after reversing and scaling, expected %s", key, actual, expected)
				}
			}
			ExpectNoAllocations(t, func(key consistent.Key) { picker.Lookup(key) })
		})
	}
}

// reverseAndScale returns the nodes of positive weight in reverse order, with their weights multiplied by the largest
// integer that keeps them within consistent.MaxWeight.
func reverseAndScale(nodes []consistent.Node) []consistent.Node {
	result := slices.DeleteFunc(slices.Clone(nodes), func(node consistent.Node) bool { return node.Weight == 0 })
	slices.Reverse(result)
	scale := consistent.MaxWeight / int(slices.Max(consistent.WeightsOf(nodes)))
	for i := range result {
		result[i].Weight *= scale
	}
	return result
}

// A RemovableRanker is a [consistent.Ranker] that can return a copy of itself without some nodes.
type RemovableRanker[R any] interface {
	consistent.Ranker
	Without(down ...int) (R, error)
}

// ExpectRankerContract tests an algorithm that orders all nodes by preference for each key. It checks that build's
// rankers agree with rankNaively, and that a change to some nodes moves no key between the others. rankNaively returns
// the indexes of all nodes of positive weight, most preferred first.
func ExpectRankerContract[R RemovableRanker[R]](
	t *testing.T, build Builder[R], rankNaively func([]consistent.Node, consistent.Key) []int,
) {
	for name, nodes := range NewPools() {
		t.Run(name, func(t *testing.T) {
			ranker := Must(build(nodes))
			for _, key := range append(NewKeys(150), 0, math.MaxUint64, consistent.String(nodes[0].Name)) {
				expectRanking(t, ranker, key, rankNaively(nodes, key))
			}
			expectInvalidArgumentsRefused(t, ranker, len(nodes))
			replicas := make([]int, 0, ranker.Live())
			ExpectNoAllocations(t, func(key consistent.Key) {
				replicas = Must(ranker.AppendReplicas(replicas[:0], key, min(3, ranker.Live())))
				replicas = Must(ranker.AppendReplicas(replicas[:0], key, ranker.Live()))
			})
			if ranker.Live() > 2 {
				expectMinimalMovement(t, build, nodes)
			}
		})
	}
}

func expectRanking(t *testing.T, ranker consistent.Ranker, key consistent.Key, expected []int) {
	t.Helper()
	if owner := ranker.Lookup(key); owner != expected[0] || ranker.Live() != len(expected) {
		t.Fatalf("key %#x: owner = %d of %d, expected %d of %d", key, owner, ranker.Live(), expected[0], len(expected))
	}
	for _, count := range []int{1, 2, 3, 16, 17, 40, len(expected)} {
		count = min(count, len(expected))
		// An element that is already in dst must neither change nor count as a replica.
		actual := Must(ranker.AppendReplicas([]int{expected[0]}, key, count))
		if actual[0] != expected[0] || !slices.Equal(actual[1:], expected[:count]) {
			t.Fatalf("key %#x: replicas = %v, expected %d and then %v", key, actual, expected[0], expected[:count])
		}
	}
}

func expectInvalidArgumentsRefused[R RemovableRanker[R]](t *testing.T, ranker R, nodeCount int) {
	t.Helper()
	for _, count := range []int{-1, 0, ranker.Live() + 1} {
		if _, err := ranker.AppendReplicas(nil, 0, count); !errors.Is(err, consistent.ErrReplicas) {
			t.Errorf("%d replicas: error = %v, expected ErrReplicas", count, err)
		}
	}
	for _, index := range []int{-1, nodeCount} {
		if _, err := ranker.Without(index); !errors.Is(err, consistent.ErrIndex) {
			t.Errorf("Without(%d): error = %v, expected ErrIndex", index, err)
		}
	}
	liveNodes := Must(ranker.AppendReplicas(nil, 0, ranker.Live()))
	if _, err := ranker.Without(liveNodes...); !errors.Is(err, consistent.ErrNoNodes) {
		t.Errorf("Without(all nodes): error = %v, expected ErrNoNodes", err)
	}
}

// expectMinimalMovement removes the first and last node, and separately reweights the first. Neither change may move a
// key between the other nodes.
func expectMinimalMovement[R RemovableRanker[R]](t *testing.T, build Builder[R], nodes []consistent.Node) {
	t.Helper()
	lastIndex := len(nodes) - 1
	ranker := Must(build(nodes))
	withoutEnds := Must(Must(ranker.Without(0, 0)).Without(lastIndex))
	rebuiltWithoutEnds := Must(build(nodes[1:lastIndex]))
	reweightedNodes := slices.Clone(nodes)
	reweightedNodes[0].Weight = 3*reweightedNodes[0].Weight + 1
	reweighted := Must(build(reweightedNodes))
	for _, key := range NewKeys(500) {
		ranking := Must(ranker.AppendReplicas(nil, key, ranker.Live()))
		if owner := reweighted.Lookup(key); owner != ranking[0] && owner != 0 {
			t.Fatalf("key %#x moved from node %d to node %d when node 0 gained weight", key, ranking[0], owner)
		}
		remaining := slices.DeleteFunc(ranking, func(index int) bool { return index == 0 || index == lastIndex })
		expectRanking(t, withoutEnds, key, remaining)
		if owner := rebuiltWithoutEnds.Lookup(key) + 1; owner != remaining[0] {
			t.Fatalf("key %#x maps to node %d after two removals, expected %d", key, owner, remaining[0])
		}
	}
}
