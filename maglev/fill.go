package maglev

import "github.com/lbctl/lbctl/slots"

// Each node has its own permutation of the slots. The nodes take turns to visit the next slot of their permutations,
// and claim the slots that are free.

// turnsPerBatch is roughly the number of turns that are taken before their claims are resolved. It affects speed, but
// not the resulting table.
const turnsPerBatch = 1024

// fillByRace is the default algorithm that fills a table, and returns each slot's node index. Each node visits one slot
// of its permutation per turn, and a slot goes to its first visitor that is within its quota. A node's position in its
// permutation therefore never depends on the other nodes, which is why few slots move when the set of nodes changes.
func fillByRace(runners []slots.Runner, size int) []uint16 {
	const tolerancePercent = 1
	filler := newFiller(runners, size, tolerancePercent)
	turns := newSchedule(runners)
	claims := make([]slotClaim, turnsPerBatch+len(runners))
	for filler.freeSlotCount > 0 {
		// Most visits find an owned slot, so a branch-free loop filters those out before the claims are resolved.
		for _, claim := range collectClaims(turns, filler.free, claims) {
			if filler.free[claim.slot()] != 0 && !filler.isFull(claim.node()) {
				filler.assignSlot(claim.slot(), claim.node())
			}
		}
		filler.removeFullNodes(turns)
	}
	return filler.owners
}

// A slotClaim is a node's visit to a slot that was free. The slot is in the low 32 bits, and the node above them.
type slotClaim uint64

func (c slotClaim) slot() uint32 { return uint32(c) }
func (c slotClaim) node() uint16 { return uint16(c >> 32) }

// collectClaims takes one batch of turns, and returns the resulting claims as a prefix of buffer.
func collectClaims(turns *schedule, free []uint8, buffer []slotClaim) []slotClaim {
	if len(turns.groups) == 1 {
		// A single group needs no interleaving with other groups.
		runners := turns.groups[0].runners
		return buffer[:visitSlots(runners, turnsPerBatch/len(runners)+1, free, buffer)]
	}
	claimCount := 0
	for turnCount := 0; turnCount < turnsPerBatch; turnCount++ {
		for _, group := range turns.advanceTick() {
			if group.useTurn(uint32(len(free))) {
				claimCount += visitSlots(group.runners, 1, free, buffer[claimCount:])
				turnCount += len(group.runners)
			}
		}
	}
	return buffer[:claimCount]
}

// visitSlots gives each runner (a node and its position in its permutation) turnCount turns, and writes a claim for
// each visit to a free slot. It is not inlined because its loop would then spill registers.
//
//go:noinline
func visitSlots(runners []slots.Runner, turnCount int, free []uint8, claims []slotClaim) (claimCount int) {
	for range turnCount {
		for i := range runners {
			runner := &runners[i]
			walk := runner.Walk
			claims[claimCount] = slotClaim(walk.Slot) | slotClaim(runner.Node)<<32
			claimCount += int(free[walk.Slot])
			runner.Slot = walk.Next(uint32(len(free))).Slot
		}
	}
	return claimCount
}

// fillByPaper is the table population algorithm of the Maglev paper: in each turn, a node takes the next free slot of
// its permutation.
func fillByPaper(runners []slots.Runner, size int) []uint16 {
	const tolerancePercent = 0
	filler := newFiller(runners, size, tolerancePercent)
	turns := newSchedule(runners)
	for filler.freeSlotCount > 0 {
		for _, group := range turns.advanceTick() {
			for i := range group.runners {
				runner := &group.runners[i]
				if filler.isFull(runner.Node) {
					continue
				}
				walk := runner.Walk
				for filler.free[walk.Slot] == 0 {
					walk = walk.Next(uint32(size))
				}
				filler.assignSlot(walk.Slot, runner.Node)
				runner.Walk = walk
			}
		}
		filler.removeFullNodes(turns)
	}
	return filler.owners
}
