package slots

import (
	"math/bits"
	"slices"
)

// unitDistance is a distance of 1 in fixed point. Distances stay below 256 units, so that the product of a distance
// and a weight fits in 64 bits.
const unitDistance = 1 << 36

// A Race assigns slots by an exponential race, which is equivalent to weighted rendezvous hashing.
//
// Each [Runner], which represents a node, visits the slots in the order of its permutation. The steps lengthen so that
// its distance to any one slot is exponentially distributed, and its arrival time is that distance divided by its
// weight. The earliest arrival wins the slot, so a runner wins in proportion to its weight. Arrival times do not depend
// on the other runners, so the winner stays the same when a loser is removed or all weights are scaled.
//
// It costs O(slots × log slots) for any number of runners. It uses only integers, so all machines agree.
type Race struct {
	owners  []uint16
	runners []Runner
	// distances holds the distance of each step of a permutation from its start.
	distances []uint64
	// earliest and isOpen are indexed by slot. An open slot is one whose winner is not decided yet.
	earliest  []arrival
	isOpen    []bool
	openSlots []uint32
}

// An arrival happens at the time distance / weight.
type arrival struct {
	distance       uint64
	weight, runner uint32
}

// noArrival has weight 0, so its time is infinite.
var noArrival = arrival{distance: 1}

// isBefore compares the arrival times by cross-multiplication. The lower runner index wins a tie.
func (a arrival) isBefore(b arrival) bool {
	timeA := a.distance * uint64(b.weight)
	timeB := b.distance * uint64(a.weight)
	return timeA < timeB || timeA == timeB && a.runner < b.runner
}

// NewRace returns a race that writes each winner's node index to owners. At least one runner must have a positive
// weight. The runner that is listed first wins a tie.
func NewRace(owners []uint16, runners []Runner) *Race {
	size := len(owners)
	distances := make([]uint64, size)
	var distance uint64
	for step := range distances {
		// The stride is the expected gap between consecutive order statistics of exponential variables, one for each
		// slot.
		stride := unitDistance / uint64(size-step)
		distances[step] = distance + stride/2
		distance += stride
	}
	return &Race{
		owners:    owners,
		runners:   runners,
		distances: distances,
		earliest:  make([]arrival, size),
		isOpen:    make([]bool, size),
	}
}

// Open adds slot to the slots that [Race.Run] assigns.
func (r *Race) Open(slot int) {
	r.isOpen[slot] = true
	r.openSlots = append(r.openSlots, uint32(slot))
	r.earliest[slot] = noArrival
}

// Distance converts uniformly random bits into an exponentially distributed distance.
func (r *Race) Distance(random uint64) uint64 {
	step, _ := bits.Mul64(random, uint64(len(r.distances)))
	return r.distances[step]
}

// Arrive records that the runner with the given index reaches an open slot at distance.
func (r *Race) Arrive(slot, runner int, distance uint64) {
	candidate := arrival{distance, r.runners[runner].Weight, uint32(runner)}
	if candidate.weight > 0 && candidate.isBefore(r.earliest[slot]) {
		r.earliest[slot] = candidate
	}
}

// runnerProgress is a runner's position after stepCount steps, which have covered every slot up to maxDistance.
type runnerProgress struct {
	walk        Walk
	stepCount   int
	maxDistance uint64
}

// Run assigns every open slot. If extraDistance is not nil, its result is added to a runner's distance to a slot.
func (r *Race) Run(extraDistance func(slot, runner int) uint64) {
	var totalWeight uint64
	progress := make([]runnerProgress, len(r.runners))
	for i, runner := range r.runners {
		progress[i].walk = runner.Walk
		totalWeight += uint64(runner.Weight)
	}
	// Each round advances all runners to the same time, and decides about 1 - 1/e of the open slots.
	for round := uint64(1); len(r.openSlots) > 0; round++ {
		for i, runner := range r.runners {
			high, low := bits.Mul64(round*unitDistance, uint64(runner.Weight))
			progress[i].maxDistance, _ = bits.Div64(high, low, totalWeight)
			r.advanceRunner(i, &progress[i], extraDistance)
		}
		r.openSlots = slices.DeleteFunc(r.openSlots, func(slot uint32) bool {
			earliest := r.earliest[slot]
			if earliest.weight == 0 || earliest.distance > progress[earliest.runner].maxDistance {
				return false
			}
			r.owners[slot] = r.runners[earliest.runner].Node
			r.isOpen[slot] = false
			return true
		})
	}
}

// advanceRunner advances a runner to progress.maxDistance, and records its arrival at each open slot that it passes.
func (r *Race) advanceRunner(runner int, progress *runnerProgress, extraDistance func(slot, runner int) uint64) {
	// Local copies stay in registers during the loop.
	distances := r.distances
	isOpen := r.isOpen
	walk := progress.walk
	step := progress.stepCount
	maxDistance := progress.maxDistance
	for ; step < len(distances) && distances[step] <= maxDistance; step++ {
		if slot := int(walk.Slot); isOpen[slot] {
			candidate := arrival{distances[step], r.runners[runner].Weight, uint32(runner)}
			if extraDistance != nil && candidate.isBefore(r.earliest[slot]) {
				candidate.distance += extraDistance(slot, runner)
			}
			r.Arrive(slot, runner, candidate.distance)
		}
		walk = walk.Next(uint32(len(isOpen)))
	}
	progress.walk = walk
	progress.stepCount = step
}
