package maglev

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/lbctl/lbctl/slots"
)

// weightBits is the bit length of consistent.MaxWeight.
const weightBits = 20

// A weightGroup holds the nodes of one weight that still claim slots. In a turn, each of them visits its next slot, in
// name order.
type weightGroup struct {
	weight  uint32
	runners []slots.Runner
	// usedTurns counts the turns that the group has used.
	usedTurns uint32
	// credit is the fraction of the next turn that the group has accumulated, in units of 1 / table size.
	credit uint32
}

// groupByWeight returns the groups in order of increasing weight, with the weights divided by their common divisor.
func groupByWeight(runners []slots.Runner) []*weightGroup {
	var divisor uint64
	var groups []*weightGroup
	byWeight := map[uint32]*weightGroup{}
	for _, runner := range runners {
		if runner.Weight == 0 {
			continue
		}
		group := byWeight[runner.Weight]
		if group == nil {
			group = &weightGroup{weight: runner.Weight}
			byWeight[runner.Weight] = group
			groups = append(groups, group)
			divisor = slots.GCD(divisor, uint64(runner.Weight))
		}
		group.runners = append(group.runners, runner)
	}
	for _, group := range groups {
		group.weight /= uint32(divisor)
	}
	slices.SortFunc(groups, func(a, b *weightGroup) int { return cmp.Compare(a.weight, b.weight) })
	return groups
}

// useTurn reports whether the group uses this turn instead of skipping it. size is the table's slot count. The fraction
// of turns that it uses is the fraction of slots that it has yet to visit. A node of high weight would otherwise finish
// its permutation so early that it would win more than its share of the slots.
func (g *weightGroup) useTurn(size uint32) bool {
	g.credit += size - g.usedTurns
	if g.credit < size {
		return false
	}
	g.credit -= size
	g.usedTurns++
	return true
}

// A schedule is a weighted round-robin: in each cycle, a group gets as many evenly spaced turns as its weight. Every
// second tick serves the weights with the highest bit set, every fourth tick the next bit, and so on. A turn therefore
// costs the same for any weights, and a group's turns do not depend on the other groups.
type schedule struct {
	groups []*weightGroup
	// groupsByTrailingZeros lists the groups that a tick serves, indexed by the tick's number of trailing zero bits.
	groupsByTrailingZeros [weightBits + 1][]*weightGroup
	tick                  uint32
	// unusedTickBits masks the low bits of tick that would serve no group, so that advanceTick skips those ticks.
	unusedTickBits uint32
}

func newSchedule(runners []slots.Runner) *schedule {
	s := &schedule{groups: groupByWeight(runners)}
	s.indexGroups()
	return s
}

// indexGroups rebuilds groupsByTrailingZeros and unusedTickBits from groups.
func (s *schedule) indexGroups() {
	for zeros := range s.groupsByTrailingZeros {
		s.groupsByTrailingZeros[zeros] = s.groupsByTrailingZeros[zeros][:0]
	}
	for _, group := range s.groups {
		for setBits := group.weight; setBits != 0; setBits &= setBits - 1 {
			zeros := weightBits - 1 - bits.TrailingZeros32(setBits)
			s.groupsByTrailingZeros[zeros] = append(s.groupsByTrailingZeros[zeros], group)
		}
		// The last group has the highest weight, so its mask is the final value.
		s.unusedTickBits = 1<<(weightBits-bits.Len32(group.weight)) - 1
	}
}

// advanceTick returns the groups that get a turn at the next tick.
func (s *schedule) advanceTick() []*weightGroup {
	s.tick = (s.tick | s.unusedTickBits) + 1
	return s.groupsByTrailingZeros[bits.TrailingZeros32(s.tick|1<<weightBits)]
}

// removeNodes removes the nodes for which isDone is true, and returns the total weight of the others.
func (s *schedule) removeNodes(isDone func(node uint16) bool) (remainingWeight int64) {
	groupCount := len(s.groups)
	s.groups = slices.DeleteFunc(s.groups, func(group *weightGroup) bool {
		group.runners = slices.DeleteFunc(group.runners, func(runner slots.Runner) bool { return isDone(runner.Node) })
		if len(group.runners) == 0 {
			return true
		}
		remainingWeight += int64(len(group.runners)) * int64(group.runners[0].Weight)
		return false
	})
	if len(s.groups) < groupCount {
		s.indexGroups()
	}
	return remainingWeight
}
