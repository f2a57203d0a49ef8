// Package slots implements what the tables of packages maglev and jump share: the array of slot owners, the
// permutations in which nodes visit the slots, and the reassignment of a failed node's slots. Use it through those
// packages.
package slots

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/lbctl/lbctl/consistent"
)

const (
	// Default is the default number of slots in a table.
	Default = 65537
	// Max is the maximum number of slots in a table.
	Max = 1 << 21
	// MaxNodes is the maximum number of nodes, since a slot holds a 16-bit node index.
	MaxNodes = 1 << 16
)

// ErrSize is wrapped by errors about the number of slots or nodes.
var ErrSize = errors.New("invalid table size")

// CheckSize returns an error that wraps [ErrSize] if the slot count or the node count is out of range.
func CheckSize(slots, nodes int) error {
	if slots < 2 || slots > Max {
		return fmt.Errorf("%w: %d slots, expected 2 to %d", ErrSize, slots, Max)
	}
	if nodes > MaxNodes {
		return fmt.Errorf("%w: %d nodes, expected at most %d", ErrSize, nodes, MaxNodes)
	}
	return nil
}

// A Table holds the index of the node that owns each slot.
type Table struct{ owners []uint16 }

// NewTable returns a table that uses owners, the node index of each slot, without copying it.
func NewTable(owners []uint16) Table { return Table{owners} }

// Lookup returns the owner of the slot that key falls in, which is
// key × Slots / 2⁶⁴.
func (t *Table) Lookup(key consistent.Key) int {
	slot, _ := bits.Mul64(uint64(key), uint64(len(t.owners)))
	return int(t.owners[slot])
}

// Owner returns the index of the node that owns slot, which must be at least 0
// and below Slots.
func (t *Table) Owner(slot int) int { return int(t.owners[slot]) }

// Slots returns the number of slots.
func (t *Table) Slots() int { return len(t.owners) }

// Owners returns a copy of every slot's owner.
func (t *Table) Owners() []uint16 { return slices.Clone(t.owners) }
