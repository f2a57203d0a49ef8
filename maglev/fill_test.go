package maglev

import (
	"math/bits"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
	"github.com/lbctl/lbctl/slots"
)

// The permutations and the expected owners are those of Table 1 in the Maglev paper.
func TestPaperFillMatchesPaperExample(t *testing.T) {
	runners := []slots.Runner{
		{Node: 0},
		{Slot: 3, Skip: 4, Weight: 1, Node: 1},
		{Slot: 0, Skip: 2, Weight: 1, Node: 2},
		{Slot: 3, Skip: 1, Weight: 1, Node: 3},
	}
	expected := []uint16{2, 1, 2, 1, 3, 3, 1}
	if actual := fillByPaper(runners, 7); !slices.Equal(actual, expected) {
		t.Errorf("owners = %v, expected %v", actual, expected)
	}
	runners[2].Weight = 0
	expected = []uint16{1, 1, 1, 1, 3, 3, 3}
	if actual := fillByPaper(runners, 7); !slices.Equal(actual, expected) {
		t.Errorf("without node 2: owners = %v, expected %v", actual, expected)
	}
}

// fillNaively is the reference implementation of fillByRace and fillByPaper, which assign a node to every slot. It
// examines every node at every tick of the weighted round-robin schedule, without groups, batches or the removal of
// full nodes. The weights must be below 16.
func fillNaively(runners []slots.Runner, size int, isPaperFill bool) []uint16 {
	const noOwner = 0xffff
	runners = slices.Clone(runners)
	slices.SortStableFunc(runners, func(a, b slots.Runner) int { return int(a.Weight) - int(b.Weight) })
	var divisor uint64
	totalWeight := 0
	tolerancePercent := 1
	if isPaperFill {
		tolerancePercent = 0
	}
	for _, runner := range runners {
		divisor = slots.GCD(divisor, uint64(runner.Weight))
		totalWeight += int(runner.Weight)
	}
	isWithinQuota := func(runner slots.Runner, slotCount int) bool {
		deviation := max(slotCount*totalWeight-size*int(runner.Weight), size*int(runner.Weight)-slotCount*totalWeight)
		return deviation < totalWeight || deviation*100 <= tolerancePercent*size*int(runner.Weight)
	}
	// floors holds the minimum number of slots that each node must get.
	floors := make([]int, len(runners))
	for i, runner := range runners {
		for !isWithinQuota(runner, floors[i]) {
			floors[i]++
		}
	}

	owners := slices.Repeat([]uint16{noOwner}, size)
	ownedCounts := make([]int, len(runners))
	steps := make([]int, len(runners))
	credit := make([]int, len(runners))
	for tick, free := uint(1), size; free > 0; tick++ {
		for i, runner := range runners {
			// Every second tick serves the weights with bit 3 set, every fourth tick those with bit 2, and so on.
			if uint64(runner.Weight)/divisor&(8>>bits.TrailingZeros(tick)) == 0 {
				continue
			}
			slotsBelowFloors := 0
			for j := range runners {
				slotsBelowFloors += max(floors[j]-ownedCounts[j], 0)
			}
			mayTakeSlot := ownedCounts[i] < floors[i] ||
				free > slotsBelowFloors && isWithinQuota(runner, ownedCounts[i]+1)
			getSlot := func() int { return (int(runner.Slot) + steps[i]*int(runner.Skip)) % size }
			if isPaperFill {
				for mayTakeSlot && owners[getSlot()] != noOwner {
					steps[i]++
				}
			} else {
				credit[i] += size - steps[i]
				if credit[i] < size {
					continue
				}
			}
			if mayTakeSlot && owners[getSlot()] == noOwner {
				owners[getSlot()] = runner.Node
				ownedCounts[i]++
				free--
			}
			steps[i]++
			credit[i] -= size
		}
	}
	return owners
}

func TestFillMatchesNaive(t *testing.T) {
	rng := hashtest.NewSeededRand()
	for trial := range 120 {
		nodes := hashtest.NewRandomPool(trial, 1+rng.IntN(25), []int{1, 3, 15}[trial%3])
		nodes = append(nodes, consistent.Node{Name: "zero-weight"})
		opts := Options{Slots: []int{2, 13, 251, 4099}[rng.IntN(4)], PaperFill: trial%2 == 0}
		table := hashtest.Must(New(nodes, opts))
		if !slices.Equal(table.Owners(), fillNaively(table.runners, opts.Slots, opts.PaperFill)) {
			t.Fatalf("options %+v: the table differs from the naive fill for nodes %v", opts, nodes)
		}
	}
}
