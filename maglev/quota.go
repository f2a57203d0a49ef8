package maglev

import (
	"slices"

	"github.com/lbctl/lbctl/slots"
)

// A filler assigns the slots of a new table, and keeps each node within its quota.
type filler struct {
	owners []uint16
	// free is 1 for a slot without an owner. It is not a bool, so that visitSlots can add it without a branch.
	free          []uint8
	freeSlotCount int
	// quotas is indexed by node.
	quotas []quota
	// spareSlotCount counts the free slots that no node needs in order to reach its floor (minimum slot count).
	spareSlotCount int
	// scheduledWeight is the total weight of the nodes that still take turns to claim slots.
	scheduledWeight int64
	// fullWeight is an upper bound on the weight of the scheduled nodes that have reached their limits.
	fullWeight int64
}

// A quota holds the number of slots that a node owns, and the minimum (floor) and maximum (limit) for that number.
type quota struct{ owned, floor, limit, weight int32 }

// newFiller allows each node to deviate from its fair share by tolerancePercent, or by less than one slot.
func newFiller(runners []slots.Runner, size int, tolerancePercent int64) *filler {
	var totalWeight int64
	for _, runner := range runners {
		totalWeight += int64(runner.Weight)
	}
	f := &filler{
		owners:          make([]uint16, size),
		free:            slices.Repeat([]uint8{1}, size),
		freeSlotCount:   size,
		quotas:          make([]quota, len(runners)),
		spareSlotCount:  size,
		scheduledWeight: totalWeight,
	}
	for _, runner := range runners {
		// The fair share is scaledShare / totalWeight slots.
		scaledShare := int64(size) * int64(runner.Weight)
		floor := min(scaledShare/totalWeight, ceilDiv(scaledShare*(100-tolerancePercent), totalWeight*100))
		limit := max(ceilDiv(scaledShare, totalWeight), scaledShare*(100+tolerancePercent)/(totalWeight*100))
		f.quotas[runner.Node] = quota{floor: int32(floor), limit: int32(limit), weight: int32(runner.Weight)}
		f.spareSlotCount -= int(floor)
	}
	if f.spareSlotCount == 0 {
		f.limitQuotasToFloors()
	}
	return f
}

func ceilDiv(dividend, divisor int64) int64 { return (dividend + divisor - 1) / divisor }

func (f *filler) isFull(node uint16) bool { return f.quotas[node].owned >= f.quotas[node].limit }

func (f *filler) assignSlot(slot uint32, node uint16) {
	f.owners[slot] = node
	f.free[slot] = 0
	f.freeSlotCount--
	nodeQuota := &f.quotas[node]
	nodeQuota.owned++
	if nodeQuota.owned >= nodeQuota.floor {
		f.updateQuotaAtFloor(nodeQuota)
	}
}

// updateQuotaAtFloor accounts for a slot that was assigned to a node which is now at or above its floor.
func (f *filler) updateQuotaAtFloor(nodeQuota *quota) {
	if nodeQuota.owned == nodeQuota.limit {
		f.fullWeight += int64(nodeQuota.weight)
	}
	if nodeQuota.owned > nodeQuota.floor {
		f.spareSlotCount--
		if f.spareSlotCount == 0 {
			f.limitQuotasToFloors()
		}
	}
}

// limitQuotasToFloors reserves the remaining slots for the nodes that are below their floors.
func (f *filler) limitQuotasToFloors() {
	for i := range f.quotas {
		f.quotas[i].limit = f.quotas[i].floor
	}
	f.fullWeight = f.scheduledWeight
}

// removeFullNodes removes the nodes that have reached their limits from the schedule. Removal scans all nodes, so it is
// deferred until the full nodes use a sixteenth of the turns.
func (f *filler) removeFullNodes(turns *schedule) {
	if f.fullWeight*16 >= f.scheduledWeight {
		f.scheduledWeight = turns.removeNodes(f.isFull)
		f.fullWeight = 0
	}
}
