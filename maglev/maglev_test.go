package maglev

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/slots"
)

// bothFills selects each of the two algorithms that fill a table with nodes: the default, and the Maglev paper's.
var bothFills = []Options{{}, {PaperFill: true}}

func TestMappingIsPinned(t *testing.T) {
	weighted := hashtest.Must(New(hashtest.NewRandomPool(1, 100, 50), Options{}))
	equal := hashtest.Must(New(hashtest.NewRandomPool(1, 10, 1), Options{}))
	paper := hashtest.Must(New(hashtest.NewRandomPool(1, 10, 3), Options{PaperFill: true}))
	hashtest.ExpectOwnersChecksum(t, "equal", equal.Owners(), 0xd4886cde)
	hashtest.ExpectOwnersChecksum(t, "paper", paper.Owners(), 0xe9910dcb)
	hashtest.ExpectOwnersChecksum(t, "weighted", weighted.Owners(), 0x2580f764)
	hashtest.ExpectOwnersChecksum(t, "without", hashtest.Must(weighted.Without(3, 50, 99)).Owners(), 0x2ecf8f75)
	hashtest.ExpectOwnersChecksum(t, "keys", hashtest.LookUpOwners(weighted, 1000), 0x88c2707e)
}

func TestPickerContract(t *testing.T) {
	hashtest.ExpectPickerContract(t, func(nodes []consistent.Node) (*Table, error) { return New(nodes, Options{}) })
}

func TestSharesAreWithinOnePercentOrOneSlot(t *testing.T) {
	skewed := hashtest.NewRandomPool(0, 10_000, 1)
	skewed[7].Weight = consistent.MaxWeight
	for _, nodes := range [][]consistent.Node{
		hashtest.NewRandomPool(0, 1, 1),
		hashtest.NewRandomPool(0, 10, 1),
		hashtest.NewRandomPool(0, 1000, 1),
		hashtest.NewRandomPool(0, 100, 100),
		hashtest.NewRandomPool(0, 10_000, consistent.MaxWeight),
		hashtest.NewWeightedNodes(1, 10),
		hashtest.NewWeightedNodes(1, 0, consistent.MaxWeight),
		skewed,
	} {
		for _, opts := range append(bothFills, Options{Slots: 251}) {
			table := hashtest.Must(New(nodes, opts))
			counts := hashtest.CountOwners(table.Owners(), len(nodes))
			for i, expected := range hashtest.GetFairShares(nodes, table.Slots()) {
				deviation := math.Abs(float64(counts[i]) - expected)
				if deviation >= 1 && deviation > expected/100 {
					t.Fatalf("%+v: node %d of %d has %d slots, expected %.1f", opts, i, len(nodes), counts[i], expected)
				}
			}
		}
	}
}

func TestOrderAndScaleDoNotMatter(t *testing.T) {
	nodes := hashtest.NewRandomPool(2, 50, 10)
	equivalentNodes := slices.Clone(nodes)
	slices.Reverse(equivalentNodes)
	for i := range equivalentNodes {
		equivalentNodes[i].Weight *= 77
	}
	for _, opts := range bothFills {
		table := hashtest.Must(hashtest.Must(New(nodes, opts)).Without(0, 1))
		equivalentTable := hashtest.Must(hashtest.Must(New(equivalentNodes, opts)).Without(48, 49))
		for slot := range table.Slots() {
			expected := nodes[table.Owner(slot)].Name
			if actual := equivalentNodes[equivalentTable.Owner(slot)].Name; actual != expected {
				t.Fatalf("%+v: slot %d belongs to %s, expected %s", opts, slot, actual, expected)
			}
		}
	}
}

func TestRemovalMovesFewerSlotsThanPaperFill(t *testing.T) {
	const poolCount = 20
	for nodeCount, maxRatio := range map[int]float64{10: 0.5, 100: 0.5, 1000: 0.6} {
		// movedPercent is indexed like bothFills.
		var movedPercent [2]float64
		for seed := range poolCount {
			nodes := hashtest.NewRandomPool(seed, nodeCount, 1)
			for i, opts := range bothFills {
				before := hashtest.Must(New(nodes, opts))
				after := hashtest.Must(New(nodes[:nodeCount-1], opts))
				for slot := range before.Slots() {
					if owner := before.Owner(slot); owner != nodeCount-1 && owner != after.Owner(slot) {
						movedPercent[i] += 100.0 / poolCount / slots.Default
					}
				}
			}
		}
		t.Logf("%d nodes: %.3f%% of slots move between the remaining nodes; %.3f%% with the paper's fill",
			nodeCount, movedPercent[0], movedPercent[1])
		if movedPercent[0] > maxRatio*movedPercent[1] {
			t.Errorf("%d nodes: expected at most %g times the slots that the paper's fill moves", nodeCount, maxRatio)
		}
	}
}

func TestEachFailureMovesOnlyItsOwnSlots(t *testing.T) {
	nodes := hashtest.NewRandomPool(3, 30, 10)
	base := hashtest.Must(New(nodes, Options{}))
	order := hashtest.NewSeededRand().Perm(len(nodes))
	before := base
	for i, node := range order[:len(order)-1] {
		after := hashtest.Must(base.Without(order[:i+1]...))
		hashtest.ExpectOnlyNodeMoved(t, node, before.Owners(), after.Owners())
		if !slices.Equal(after.Owners(), hashtest.Must(before.Without(node)).Owners()) {
			t.Fatal("removing nodes one at a time gives a different table than removing them at once")
		}
		nodes[node].Weight = 0
		hashtest.ExpectFairShares(t, nodes, after.Owners())
		before = after
	}
}

func TestSharesStayFairWithMostNodesDown(t *testing.T) {
	nodes := hashtest.NewRandomPool(4, 4096, 3)
	down := hashtest.NewSeededRand().Perm(len(nodes))[5:]
	table := hashtest.Must(hashtest.Must(New(nodes, Options{})).Without(down...))
	for _, node := range down {
		nodes[node].Weight = 0
	}
	hashtest.ExpectFairShares(t, nodes, table.Owners())
}

func TestNodeWithoutSlotsReceivesFailedNodesSlots(t *testing.T) {
	nodes := hashtest.NewWeightedNodes(consistent.MaxWeight, 0, 1)
	table := hashtest.Must(hashtest.Must(New(nodes, Options{Slots: 7})).Without(0))
	if actual := table.Owners(); !slices.Equal(actual, slices.Repeat([]uint16{2}, 7)) {
		t.Errorf("owners = %v, expected node 2 in every slot", actual)
	}
}

func TestErrors(t *testing.T) {
	twoNodes := consistent.Nodes("a", "b")
	for _, test := range []struct {
		nodes    []consistent.Node
		slots    int
		expected error
		text     string
	}{
		{nil, 0, consistent.ErrNoNodes, ""},
		{consistent.Nodes("a", "a"), 0, consistent.ErrDuplicate, ""},
		{hashtest.NewWeightedNodes(1, -1), 0, consistent.ErrWeight, ""},
		{twoNodes, 65536, slots.ErrSize, "use 65521 or 65537"},
		{twoNodes, slots.Max, slots.ErrSize, "use 2097143"},
		{twoNodes, -7, slots.ErrSize, ""},
		{twoNodes, math.MaxInt, slots.ErrSize, ""},
		{make([]consistent.Node, slots.MaxNodes+1), 0, slots.ErrSize, "nodes"},
	} {
		_, err := New(test.nodes, Options{Slots: test.slots})
		if !errors.Is(err, test.expected) || !strings.Contains(err.Error(), test.text) {
			t.Errorf("%d nodes, %d slots: error = %v, expected %v with %q",
				len(test.nodes), test.slots, err, test.expected, test.text)
		}
	}
	table := hashtest.Must(New(hashtest.NewWeightedNodes(1, 1, 0), Options{}))
	for _, down := range [][]int{{-1}, {3}, {0, 1}} {
		if _, err := table.Without(down...); err == nil {
			t.Errorf("Without(%v) succeeded, expected an error", down)
		}
	}
}
