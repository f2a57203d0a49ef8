package jump

import (
	"cmp"
	"slices"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/slots"
)

// A Table is jump hash with weights and holes, precomputed for a fixed number of slots. A hole is a bucket without a
// node. A Table is immutable.
//
// Removing any node moves only its own slots. Filling a hole or appending moves
// slots only to the new node, and changing a weight only to or from that node.
// Only the ratios of the weights matter. With equal weights and no holes, slot s
// belongs to Hash(consistent.Uint64(s), len(nodes)).
//
// Each slot is assigned independently at random, so a node with n slots typically deviates from its share by √n.
type Table struct {
	slots.Table
	// runners is indexed by bucket.
	runners []slots.Runner
}

// NewTable returns a table whose slot count is size, or 65,537 if size is 0. A node's index in nodes is its bucket, and
// the zero Node is a hole.
func NewTable(nodes []consistent.Node, size int) (*Table, error) {
	size = cmp.Or(size, slots.Default)
	present := slices.DeleteFunc(slices.Clone(nodes), func(n consistent.Node) bool { return n == consistent.Node{} })
	if err := cmp.Or(slots.CheckSize(size, len(nodes)), consistent.Validate(present)); err != nil {
		return nil, err
	}
	runners := make([]slots.Runner, len(nodes))
	for i, n := range nodes {
		// The index is complemented, so that the seeds differ from the slots' keys.
		seed := consistent.Uint64(^uint64(i))
		runners[i] = slots.Runner{Walk: slots.NewWalk(seed, size), Weight: uint32(n.Weight), Node: uint16(i)}
	}
	return assignSlots(make([]uint16, size), runners, make([]bool, len(nodes))), nil
}

// Without returns the table that has holes at the given indexes. Only the slots
// of those nodes move, to the others in proportion to their weights.
func (t *Table) Without(down ...int) (*Table, error) {
	if len(down) == 0 {
		return t, nil
	}
	runners, isLive, err := slots.Retire(t.runners, down)
	if err != nil {
		return nil, err
	}
	return assignSlots(t.Owners(), runners, isLive), nil
}

// assignSlots reassigns each slot for which keepsSlots[owners[slot]] is false.
//
// Jump hash behaves as if each bucket had a random distance to each slot, and the nearest bucket won: a key jumps to
// exactly those buckets that are nearer than all earlier ones. [listJumpTargets] generates such distances. A slot then
// goes to the bucket with the least distance / weight, which depends neither on the other buckets nor on the scale of
// the weights.
func assignSlots(owners []uint16, runners []slots.Runner, keepsSlots []bool) *Table {
	compareWeights := func(a, b slots.Runner) int { return cmp.Compare(a.Weight, b.Weight) }
	maxWeight := slices.MaxFunc(runners, compareWeights).Weight
	race := slots.NewRace(owners, runners)
	var targets []jumpTarget
	for slot, owner := range owners {
		if keepsSlots[owner] {
			continue
		}
		if nearest := Hash(getSlotKey(slot), len(runners)); runners[nearest].Weight == maxWeight {
			owners[slot] = uint16(nearest)
			continue
		}
		race.Open(slot)
		targets = listJumpTargets(targets, race, slot, len(runners))
		for _, target := range targets {
			race.Arrive(slot, target.bucket, target.distance)
		}
	}
	// A bucket that the key skipped is farther away than the last jump target before it.
	race.Run(func(slot, bucket int) uint64 {
		targets = listJumpTargets(targets, race, slot, bucket+1)
		return targets[len(targets)-1].distance
	})
	return &Table{slots.NewTable(owners), runners}
}

func getSlotKey(slot int) uint64 { return uint64(consistent.Uint64(uint64(slot))) }

// A jumpTarget is a bucket that a slot's key jumps to, and its distance to the slot.
type jumpTarget struct {
	bucket   int
	distance uint64
}

// listJumpTargets returns the jump targets of slot's key whose bucket index is less than buckets. It overwrites buffer.
//
// The distances are independent exponential variables, and each jump target is a new minimum among them. If a new
// minimum occurs at bucket n, its gap to the previous minimum is exponentially distributed with mean 1/n. The gaps are
// summed up to [slots.MaxNodes], so that no distance depends on the number of buckets.
func listJumpTargets(buffer []jumpTarget, race *slots.Race, slot, buckets int) []jumpTarget {
	targets := buffer[:0]
	var gapSum uint64
	for key, bucket := getSlotKey(slot), int64(0); bucket < slots.MaxNodes; {
		if bucket < int64(buckets) {
			targets = append(targets, jumpTarget{int(bucket), gapSum})
		}
		key, bucket = findNextJump(key, bucket)
		gapSum += 1 + race.Distance(uint64(consistent.Uint64(key)))/uint64(min(bucket, slots.MaxNodes))
	}
	for i := range targets {
		targets[i].distance = gapSum - targets[i].distance
	}
	return targets
}
