package mesh

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// The next attempt to reach a peer follows after maxRetryDelay, or after minRetryDelay if the peer has joined or
	// has opened a stream.
	minRetryDelay = 100 * time.Millisecond
	maxRetryDelay = 500 * time.Millisecond

	// minLogInterval is the shortest time between two records that one logLimiter permits.
	minLogInterval = 30 * time.Second
)

// waitForDelay returns after delay, or earlier if interrupt receives a value or ctx is canceled. interrupt may be nil.
func waitForDelay(ctx context.Context, delay time.Duration, interrupt <-chan struct{}) {
	select {
	case <-time.After(delay):
	case <-interrupt:
	case <-ctx.Done():
	}
}

// A logLimiter permits one log record per minLogInterval. The zero value is ready to use.
type logLimiter struct{ isBlocked atomic.Bool }

// tryAcquire reports whether a record may be logged now.
func (l *logLimiter) tryAcquire() bool {
	if !l.isBlocked.CompareAndSwap(false, true) {
		return false
	}
	time.AfterFunc(minLogInterval, func() { l.isBlocked.Store(false) })
	return true
}
