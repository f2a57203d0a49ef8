package netstate

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
)

// maxDumpAttempts bounds [RetryDump]. If three quarters of all dumps are interrupted, one call in 10,000 fails.
const maxDumpAttempts = 32

// RetryDump calls dump until the kernel returns a consistent result. The kernel marks a netlink dump as
// interrupted when the table changes between two of its messages, which is common with thousands of entries.
// If every attempt is interrupted, the error wraps [netlink.ErrDumpInterrupted].
func RetryDump[T any](dump func() (T, error)) (T, error) {
	for range maxDumpAttempts {
		result, err := dump()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return result, err
		}
	}
	var zero T
	return zero, fmt.Errorf("netlink dump interrupted %d times: %w", maxDumpAttempts, netlink.ErrDumpInterrupted)
}
