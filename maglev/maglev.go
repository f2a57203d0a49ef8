// Package maglev builds Maglev lookup tables (Eisenbud et al., NSDI 2016).
//
// Choose it when lookups must be as cheap as an array read, shares must be even, and the nodes change rarely enough to
// spend a millisecond on a new table. Each node's share of the slots is within 1% (or one slot) of its share of the
// total weight, so give a table at least 100 slots per node. A node whose fair share is below one slot may get none.
//
// Adding or removing a node also moves a few slots between the unchanged nodes. [Table.Without] moves no such slots,
// and is the way to handle a failure or a drain.
//
// A table depends on the nodes' names and the ratios of their weights, not on
// their order.
package maglev

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/slots"
)

// Options are the settings of a table. The zero value is the default.
type Options struct {
	// Slots is the size of the table, a prime up to [slots.Max]. 0 means 65,537.
	Slots int
	// PaperFill selects the paper's table population algorithm, in which a node that finds a slot already assigned
	// immediately tries its next slot. Shares are then even to within one slot, but adding or removing a node moves two
	// to ten times as many slots between the unchanged nodes.
	PaperFill bool
}

// A Table maps keys to slots and slots to nodes. It is immutable.
type Table struct {
	slots.Table
	// runners holds each node's weight and slot permutation, sorted by node name, which makes the table independent of
	// the nodes' order.
	runners []slots.Runner
}

// New returns the table for nodes.
func New(nodes []consistent.Node, opts Options) (*Table, error) {
	size := cmp.Or(opts.Slots, slots.Default)
	if err := CheckSlots(size); err != nil {
		return nil, err
	}
	if err := cmp.Or(slots.CheckSize(size, len(nodes)), consistent.Validate(nodes)); err != nil {
		return nil, err
	}
	runners := make([]slots.Runner, len(nodes))
	for i, node := range nodes {
		walk := slots.NewWalk(consistent.String(node.Name), size)
		runners[i] = slots.Runner{Walk: walk, Weight: uint32(node.Weight), Node: uint16(i)}
	}
	slices.SortFunc(runners, func(a, b slots.Runner) int { return cmp.Compare(nodes[a.Node].Name, nodes[b.Node].Name) })
	fill := fillByRace
	if opts.PaperFill {
		fill = fillByPaper
	}
	return &Table{slots.NewTable(fill(runners, size)), runners}, nil
}

// Without returns a table in which the slots of the nodes at the indexes in down are reassigned to the other nodes, in
// proportion to their weights. No other slot moves. The result depends only on the set of down nodes, so one more
// failure moves only that node's slots. Most slots go to the node that would own them in a new table without the down
// nodes.
func (t *Table) Without(down ...int) (*Table, error) {
	if len(down) == 0 {
		return t, nil
	}
	runners, isLive, err := slots.Retire(t.runners, down)
	if err != nil {
		return nil, err
	}
	owners := t.Owners()
	race := slots.NewRace(owners, runners)
	for slot, owner := range owners {
		if !isLive[owner] {
			race.Open(slot)
		}
	}
	race.Run(nil)
	return &Table{slots.NewTable(owners), runners}, nil
}

// CheckSlots returns an error that wraps [slots.ErrSize] unless n is a prime up to [slots.Max].
func CheckSlots(n int) error {
	if err := slots.CheckSize(n, 0); err != nil || slots.IsPrime(n) {
		return err
	}
	below := n
	for !slots.IsPrime(below) {
		below--
	}
	above := slots.NextPrime(n)
	if above > slots.Max {
		return fmt.Errorf("%w: maglev needs a prime number of slots, and %d is not; use %d", slots.ErrSize, n, below)
	}
	return fmt.Errorf("%w: maglev needs a prime number of slots, and %d is not; use %d or %d",
		slots.ErrSize, n, below, above)
}
