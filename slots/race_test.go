package slots

import (
	"math/big"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/internal/testutil/hashtest"
)

// findWinnersNaively computes every runner's arrival time at every slot, in exact arithmetic.
func findWinnersNaively(runners []Runner, distances []uint64, extraDistance func(slot, runner int) uint64) []uint16 {
	winners := make([]uint16, len(distances))
	earliestTimes := make([]*big.Rat, len(distances))
	for i, runner := range runners {
		if runner.Weight == 0 {
			continue
		}
		for step, distance := range distances {
			slot := (int(runner.Slot) + step*int(runner.Skip)) % len(distances)
			time := big.NewRat(int64(distance+extraDistance(slot, i)), int64(runner.Weight))
			if earliestTimes[slot] == nil || time.Cmp(earliestTimes[slot]) < 0 {
				earliestTimes[slot] = time
				winners[slot] = runner.Node
			}
		}
	}
	return winners
}

func TestRaceMatchesNaive(t *testing.T) {
	rng := hashtest.NewSeededRand()
	for trial := range 200 {
		size := 2 + rng.IntN(200)
		maxWeight := []int{1, 5, consistent.MaxWeight}[trial%3]
		runners := make([]Runner, 1+rng.IntN(30))
		for i, node := range rng.Perm(len(runners)) {
			walk := NewWalk(consistent.Key(rng.Uint64()), size)
			runners[i] = Runner{walk, uint32(rng.IntN(maxWeight + 1)), uint16(node)}
		}
		runners[0].Weight = uint32(maxWeight)
		extraDistance := func(slot, runner int) uint64 {
			return uint64(trial%2) * uint64(consistent.Uint64(uint64(slot<<16|runner))) % unitDistance
		}

		// The race must leave this owner in every slot that is not opened.
		const initialOwner = 9999
		actual := slices.Repeat([]uint16{initialOwner}, size)
		race := NewRace(actual, runners)
		expected := findWinnersNaively(runners, race.distances, extraDistance)
		for slot := range size {
			if rng.IntN(3) > 0 {
				race.Open(slot)
			} else {
				expected[slot] = actual[slot]
			}
		}
		race.Run(extraDistance)
		if !slices.Equal(actual, expected) {
			t.Fatalf("trial %d:\nactual   %v\nexpected %v", trial, actual, expected)
		}
	}
}

func TestWalkVisitsEverySlot(t *testing.T) {
	for size := 2; size < 300; size++ {
		seen := make([]bool, size)
		walk := NewWalk(consistent.Uint64(uint64(size)), size)
		for range size {
			seen[walk.Slot] = true
			walk = walk.Next(uint32(size))
		}
		if slices.Contains(seen, false) {
			t.Errorf("%+v misses one of %d slots", walk, size)
		}
	}
}

func TestLookupScalesKeysToSlots(t *testing.T) {
	table := NewTable([]uint16{7, 8, 9})
	for key, expected := range map[consistent.Key]int{0: 7, 1 << 64 / 3: 7, 1<<64/3 + 1: 8, 1<<64 - 1: 9} {
		if actual := table.Lookup(key); actual != expected {
			t.Errorf("Lookup(%#x) = %d, expected %d", key, actual, expected)
		}
	}
}
