package chord

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// paperIDs are the node identifiers of the example ring in the Chord paper.
var paperIDs = []ID{1, 8, 14, 21, 32, 38, 42, 48, 51, 56}

func newPaperRing() *Ring { return hashtest.Must(FromIDs(paperIDs, Options{Bits: 6, Successors: 3})) }

func TestPaperFigures(t *testing.T) {
	ring := newPaperRing()
	for key, expected := range map[ID]ID{10: 14, 24: 32, 30: 32, 38: 38, 54: 56, 57: 1} {
		if actual := ring.NodeID(ring.Successor(key)); actual != expected {
			t.Errorf("key %d belongs to %d, expected %d", key, actual, expected)
		}
	}
	expected := []Finger{{9, 2}, {10, 2}, {12, 2}, {16, 3}, {24, 4}, {40, 6}}
	if actual := hashtest.Must(ring.Fingers(1)); !slices.Equal(actual, expected) {
		t.Errorf("node 8 has fingers %v, expected %v", actual, expected)
	}
	expectedHops := []Hop{{6, 6}, {8, 4}, {9, 0}}
	if actual := hashtest.Must(ring.Route(1, 54)); !slices.Equal(actual, expectedHops) {
		t.Errorf("node 8 finds key 54 by %v, expected %v", actual, expectedHops)
	}
	if actual := hashtest.Must(ring.Successors(8)); !slices.Equal(actual, []int{9, 0, 1}) {
		t.Errorf("node 51 has successors %v, expected [9 0 1]", actual)
	}
}

func TestPickerContract(t *testing.T) {
	hashtest.ExpectPickerContract(t, func(nodes []consistent.Node) (*Ring, error) { return New(nodes, Options{}) })
}

func TestMeanPathIsHalfOfLogN(t *testing.T) {
	const lookupCount = 4000
	rng := hashtest.NewSeededRand()
	for log2NodeCount := 3; log2NodeCount <= 14; log2NodeCount++ {
		ring := hashtest.Must(New(hashtest.NewRandomPool(0, 1<<log2NodeCount, 1), Options{}))
		totalHops := 0
		for range lookupCount {
			hops := hashtest.Must(ring.Route(rng.IntN(1<<log2NodeCount), ID(rng.Uint64())))
			// The paper does not count the last hop, which leads to the owner.
			totalHops += max(len(hops)-1, 0)
		}
		mean := float64(totalHops) / lookupCount
		t.Logf("%5d nodes: mean path %.2f", 1<<log2NodeCount, mean)
		if math.Abs(mean-float64(log2NodeCount)/2) > 0.5 {
			t.Errorf("expected a mean path of about %.1f", float64(log2NodeCount)/2)
		}
	}
}

// routeNaively follows the paper's pseudocode, stepping through the 256 identifiers one at a time.
func routeNaively(ids []ID, from, key ID) (path []ID) {
	findSuccessor := func(id ID) ID {
		for !slices.Contains(ids, id%256) {
			id++
		}
		return id % 256
	}
	isBetween := func(id, low, high ID) bool {
		for current := (low + 1) % 256; current != high; current = (current + 1) % 256 {
			if current == id {
				return true
			}
		}
		return false
	}
	for from != findSuccessor(key) {
		next := findSuccessor(from + 1)
		for bit := range 8 {
			if finger := findSuccessor(from + 1<<bit); isBetween(finger, from, key) {
				next = finger
			}
		}
		path = append(path, next)
		from = next
	}
	return path
}

func TestRouteMatchesNaive(t *testing.T) {
	rng := hashtest.NewSeededRand()
	for n := 1; n <= 40; n++ {
		var ids []ID
		for _, id := range rng.Perm(256)[:n] {
			ids = append(ids, ID(id))
		}
		ring := hashtest.Must(FromIDs(ids, Options{Bits: 8}))
		for key := range ID(256) {
			var actual []ID
			from := rng.IntN(n)
			for _, hop := range hashtest.Must(ring.Route(from, key)) {
				actual = append(actual, ids[hop.Node])
			}
			if expected := routeNaively(ids, ids[from], key); !slices.Equal(actual, expected) {
				t.Fatalf("ring %v, key %d from %d: path = %v, expected %v", ids, key, ids[from], actual, expected)
			}
		}
	}
}

func TestJoinAndLeaveMoveOnlyThatNodesKeys(t *testing.T) {
	const keyCount = 10_000
	nodes := hashtest.NewRandomPool(0, 21, 1)
	ring := hashtest.Must(New(nodes[:20], Options{}))
	joined := hashtest.Must(ring.Join(ring.KeyID(consistent.String(nodes[20].Name))))
	owners := hashtest.LookUpOwners(joined, keyCount)
	hashtest.ExpectOwnersChecksum(t, "owners", owners, 0x5618d09b)
	if !slices.Equal(owners, hashtest.LookUpOwners(hashtest.Must(New(nodes, Options{})), keyCount)) {
		t.Error("joining differs from building a new ring")
	}
	hashtest.ExpectOnlyNodeMoved(t, 20, hashtest.LookUpOwners(ring, keyCount), owners)

	ownersAfterLeave := hashtest.LookUpOwners(hashtest.Must(joined.Leave(4)), keyCount)
	for i, owner := range owners {
		replicas := hashtest.Must(joined.AppendReplicas(nil, consistent.Uint64(uint64(i)), 2))
		expected := replicas[0]
		if owner == 4 {
			expected = replicas[1]
		}
		if int(ownersAfterLeave[i]) != expected {
			t.Fatalf("key %d with replicas %v went to %d", i, replicas, ownersAfterLeave[i])
		}
	}
}

func TestSuccessorListsRouteAroundFailedNodes(t *testing.T) {
	rng := hashtest.NewSeededRand()
	order := rng.Perm(1000)
	healthy := hashtest.Must(New(hashtest.NewRandomPool(0, 1000, 1), Options{Successors: 20}))
	ring := hashtest.Must(healthy.Fail(order[:500]...))
	for _, from := range order[500:] {
		id := ID(rng.Uint64())
		current := from
		for _, hop := range hashtest.Must(ring.Route(from, id)) {
			current = hop.Node
			if slices.Contains(order[:500], current) {
				t.Fatalf("the route includes the failed node %d", current)
			}
		}
		if current != ring.Successor(id) {
			t.Fatalf("the route ends at node %d, expected %d", current, ring.Successor(id))
		}
	}

	partitioned := hashtest.Must(newPaperRing().Fail(2, 3, 4))
	if _, err := partitioned.Route(1, 30); !errors.Is(err, ErrNoRoute) {
		t.Errorf("with every successor failed: error = %v, expected ErrNoRoute", err)
	}
	repaired := hashtest.Must(partitioned.Leave(2, 3, 4))
	if actual := hashtest.Must(repaired.Route(1, 30)); !slices.Equal(actual, []Hop{{5, 0}}) {
		t.Errorf("after repair: hops = %v, expected one hop to node 5", actual)
	}
}

func TestErrors(t *testing.T) {
	ring := newPaperRing()
	for i, test := range []struct{ actual, expected error }{
		{getError(New(nil, Options{})), consistent.ErrNoNodes},
		{getError(New(consistent.Nodes("a", "a"), Options{})), consistent.ErrDuplicate},
		{getError(New(hashtest.NewRandomPool(0, 5, 1), Options{Bits: 2})), ErrID},
		{getError(FromIDs(nil, Options{})), consistent.ErrNoNodes},
		{getError(ring.Join(8)), ErrID},
		{getError(ring.Join(64)), ErrID},
		{getError(ring.Leave(10)), consistent.ErrIndex},
		{getError(ring.Fail(0, 1, 2, 3, 4, 5, 6, 7, 8, 9)), consistent.ErrNoNodes},
		{getError(ring.Fingers(-1)), consistent.ErrIndex},
		{getError(hashtest.Must(ring.Leave(3)).Successors(3)), consistent.ErrIndex},
		{getError(hashtest.Must(ring.Fail(3)).Route(3, 0)), consistent.ErrIndex},
		{getError(ring.AppendReplicas(nil, 0, 11)), consistent.ErrReplicas},
	} {
		if !errors.Is(test.actual, test.expected) {
			t.Errorf("case %d: error = %v, expected %v", i, test.actual, test.expected)
		}
	}
	for _, opts := range []Options{{Bits: 65}, {Bits: -1}, {Successors: -1}} {
		if _, err := New(consistent.Nodes("a"), opts); err == nil {
			t.Errorf("%+v was accepted", opts)
		}
	}
}

func getError[T any](_ T, err error) error { return err }
