package jump

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"testing"

	gojump "github.com/dgryski/go-jump"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/slots"
)

func mustBuildOwners(nodes []consistent.Node, size int) []uint16 {
	return hashtest.Must(NewTable(nodes, size)).Owners()
}

func TestTableIsPinned(t *testing.T) {
	nodes := hashtest.NewRandomPool(1, 100, 50)
	hashtest.ExpectOwnersChecksum(t, "weighted", mustBuildOwners(nodes, 0), 0x85488a9c)
	nodes[0] = consistent.Node{}
	nodes[40] = consistent.Node{}
	hashtest.ExpectOwnersChecksum(t, "holes", mustBuildOwners(nodes, 1000), 0x0fde4216)
}

func TestTableWithEqualWeightsMatchesHash(t *testing.T) {
	for slot, owner := range mustBuildOwners(hashtest.NewRandomPool(0, 37, 1), 0) {
		if expected := gojump.Hash(uint64(consistent.Uint64(uint64(slot))), 37); int32(owner) != expected {
			t.Fatalf("slot %d belongs to node %d, expected %d", slot, owner, expected)
		}
	}
}

// assignSlotsNaively computes every bucket's distance to every slot, without any optimization.
func assignSlotsNaively(runners []slots.Runner, size int) []uint16 {
	owners := make([]uint16, size)
	race := slots.NewRace(owners, runners)
	earliestTimes := slices.Repeat([]float64{math.Inf(1)}, size)
	for bucket, runner := range runners {
		for step := range size {
			slot := (int(runner.Slot) + step*int(runner.Skip)) % size
			targets := listJumpTargets(nil, race, slot, bucket+1)
			distance := targets[len(targets)-1].distance
			if int(gojump.Hash(getSlotKey(slot), bucket+1)) != bucket {
				distance += race.Distance(math.MaxUint64 / uint64(size) * uint64(step+1))
			}
			if time := float64(distance) / float64(runner.Weight); time < earliestTimes[slot] {
				earliestTimes[slot] = time
				owners[slot] = uint16(bucket)
			}
		}
	}
	return owners
}

func TestTableMatchesNaive(t *testing.T) {
	rng := hashtest.NewSeededRand()
	for trial := range 60 {
		nodes := hashtest.NewRandomPool(trial, 2+rng.IntN(30), []int{1, 4, consistent.MaxWeight}[trial%3])
		nodes[rng.IntN(len(nodes))] = consistent.Node{}
		table := hashtest.Must(NewTable(nodes, 2+rng.IntN(300)))
		if !slices.Equal(table.Owners(), assignSlotsNaively(table.runners, table.Slots())) {
			t.Fatalf("the table of %d slots differs from the naive one for nodes %v", table.Slots(), nodes)
		}
	}
}

func TestAnyChangeMovesOnlyThatNodesSlots(t *testing.T) {
	const size = 2000
	rng := hashtest.NewSeededRand()
	nodes := hashtest.NewWeightedNodes(3)
	before := mustBuildOwners(nodes, size)
	for step := range 600 {
		next := append(slices.Clone(nodes), make([]consistent.Node, 3)...)
		bucket := rng.IntN(min(len(next), 20))
		next[bucket] = consistent.Node{}
		if rng.IntN(2) == 0 {
			weight := []int{3, 3, 3, 6, 1, 7, 100, consistent.MaxWeight}[rng.IntN(8)]
			next[bucket] = consistent.Node{Name: strconv.Itoa(step), Weight: weight}
		}
		for len(next) > 0 && next[len(next)-1].Weight == 0 {
			next = next[:len(next)-1]
		}
		if len(next) == 0 {
			continue
		}
		after := mustBuildOwners(next, size)
		hashtest.ExpectOnlyNodeMoved(t, bucket, before, after)
		nodes = next
		before = after
	}
}

func TestTableSharesFollowRelativeWeights(t *testing.T) {
	for _, nodes := range [][]consistent.Node{
		hashtest.NewWeightedNodes(1, 10),
		hashtest.NewWeightedNodes(10, 1),
		hashtest.NewWeightedNodes(0, 0, 0, 1, 1, 0, 1),
		hashtest.NewWeightedNodes(1, 1, 1, 1, 1, 1, 1, 1, 90, 1),
		hashtest.NewRandomPool(0, 300, 10),
	} {
		owners := mustBuildOwners(nodes, 0)
		hashtest.ExpectFairShares(t, nodes, owners)
		for i := range nodes {
			nodes[i].Weight *= 101
		}
		if !slices.Equal(owners, mustBuildOwners(nodes, 0)) {
			t.Errorf("scaling the weights of %d nodes changed the table", len(nodes))
		}
	}
}

func TestWithoutIsATableWithHoles(t *testing.T) {
	nodes := hashtest.NewRandomPool(0, 4096, 3)
	table := hashtest.Must(NewTable(nodes, 0))
	order := hashtest.NewSeededRand().Perm(len(nodes))
	for _, down := range [][]int{order[:1], order[1:100], order[100:4090]} {
		table = hashtest.Must(table.Without(down...))
		for _, bucket := range down {
			nodes[bucket] = consistent.Node{}
		}
		if !slices.Equal(table.Owners(), mustBuildOwners(nodes, 0)) {
			t.Fatalf("the table differs from one with holes after removing %d more nodes", len(down))
		}
	}
	hashtest.ExpectFairShares(t, nodes, table.Owners())
	if _, err := table.Without(order[4090:]...); !errors.Is(err, consistent.ErrNoNodes) {
		t.Errorf("with all nodes down: error = %v, expected ErrNoNodes", err)
	}
}

func TestTableErrors(t *testing.T) {
	for expected, nodes := range map[error][]consistent.Node{
		consistent.ErrNoNodes:   {{}, {}},
		consistent.ErrDuplicate: consistent.Nodes("a", "a"),
		consistent.ErrWeight:    hashtest.NewWeightedNodes(-1),
		slots.ErrSize:           make([]consistent.Node, slots.MaxNodes+1),
	} {
		if _, err := NewTable(nodes, 0); !errors.Is(err, expected) {
			t.Errorf("error = %v, expected %v", err, expected)
		}
	}
}
