//go:build linux

package loader

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A layout is the versioned format of the XDP program's pinned maps. A description of it is pinned with them.

// After any of the three layout errors the pinned maps are unchanged, and their program keeps forwarding.
var (
	// ErrLayoutUnreadable means that the description of the pinned maps is missing or corrupt.
	ErrLayoutUnreadable = errors.New("the layout description is unreadable")
	// ErrLayoutTooNew means that a later release pinned the maps.
	ErrLayoutTooNew = errors.New("the layout is too new")
	// ErrLayoutIncompatible means that the pinned maps cannot be converted to this release's layout.
	ErrLayoutIncompatible = errors.New("the layout is incompatible")
)

// ErrOutOfMemory means that the kernel could not allocate the tables that [Options.MaxFlows] requires.
var ErrOutOfMemory = errors.New("out of kernel memory")

// ErrVariantActive means that a [Variant], such as the packet capture program, already runs in place of
// the main program.
var ErrVariantActive = errors.New("another variant of the XDP program is active")

// A FlowCapacityError means that [Options.MaxFlows] is too small for the live flows in the pinned flow table.
type FlowCapacityError struct {
	MaxFlows  int
	LiveFlows int
	// CurrentCapacity is the value of MaxFlows that keeps the pinned table.
	CurrentCapacity int
}

func (e *FlowCapacityError) Error() string {
	return fmt.Sprintf("resize the flow table: a capacity of %d is too small for %d live flows",
		e.MaxFlows, e.LiveFlows)
}

// classifyMemoryError makes err match [ErrOutOfMemory] if the kernel returned ENOMEM.
func classifyMemoryError(err error) error {
	if errors.Is(err, unix.ENOMEM) {
		return fmt.Errorf("%w: %w", ErrOutOfMemory, err)
	}
	return err
}
