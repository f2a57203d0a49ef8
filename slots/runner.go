package slots

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

// A Walk is a position in a permutation of the slots. The permutation advances by Skip, modulo the table size.
type Walk struct{ Slot, Skip uint32 }

// NewWalk returns the start of the permutation that seed selects. size is the table's slot count.
func NewWalk(seed consistent.Key, size int) Walk {
	n := uint64(size)
	skip := uint64(consistent.Uint64(uint64(seed)))%(n-1) + 1
	for GCD(skip, n) != 1 {
		skip++
	}
	return Walk{Slot: uint32(uint64(seed) % n), Skip: uint32(skip)}
}

// Next returns the next position of the permutation. size is the table's slot count.
func (w Walk) Next(size uint32) Walk {
	// If the sum is below size, the subtraction wraps around, so min computes the remainder without a branch.
	w.Slot = min(w.Slot+w.Skip, w.Slot+w.Skip-size)
	return w
}

// GCD returns the greatest common divisor of a and b.
func GCD(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// A Runner is a node that competes for slots, together with its position in its permutation.
type Runner struct {
	Walk
	// Weight is 0 for a node that must get no slots.
	Weight uint32
	// Node is the node's index in the caller's slice.
	Node uint16
}

// Retire returns a copy of runners, which must have one element for each node, with weight 0 for the node indexes in
// down. It also reports, by node index, whether each node still has a positive weight.
func Retire(runners []Runner, down []int) (remaining []Runner, isLive []bool, err error) {
	isLive = make([]bool, len(runners))
	for _, runner := range runners {
		isLive[runner.Node] = runner.Weight > 0
	}
	for _, node := range down {
		if node < 0 || node >= len(isLive) {
			return nil, nil, fmt.Errorf("%w: index %d, expected 0 to %d", consistent.ErrIndex, node, len(isLive)-1)
		}
		isLive[node] = false
	}
	if !slices.Contains(isLive, true) {
		return nil, nil, fmt.Errorf("every node is down: %w", consistent.ErrNoNodes)
	}
	remaining = slices.Clone(runners)
	for i, runner := range remaining {
		if !isLive[runner.Node] {
			remaining[i].Weight = 0
		}
	}
	return remaining, isLive, nil
}
