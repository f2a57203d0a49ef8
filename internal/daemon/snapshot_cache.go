//go:build linux

package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/lbctl/lbctl/api"
)

const (
	// snapshotReuseFactor is a snapshot's lifetime as a multiple of the time that building it took. With any number of
	// readers, snapshots therefore use at most one tenth of the time of the event loop, the one goroutine that owns the
	// daemon's state.
	snapshotReuseFactor = 9
	// snapshotTimeout is how long a reader waits for a busy event loop, for example during a change of thousands of
	// services, before the reader accepts an expired snapshot of up to maxSnapshotAge.
	snapshotTimeout = time.Second
	maxSnapshotAge  = time.Minute
)

// snapshotCache shares snapshots of the daemon's state between concurrent readers, such as metrics scrapers.
type snapshotCache struct {
	requests *requestQueue
	// build runs on the event loop.
	build func() (api.Snapshot, error)

	mu sync.Mutex
	// latest is the last snapshot that was built successfully. pending is the snapshot that is being built. Both may be
	// nil.
	latest, pending *cachedSnapshot
}

// cachedSnapshot is the result of one call of snapshotCache.build. Its fields are valid once done is closed.
type cachedSnapshot struct {
	snapshot api.Snapshot
	err      error
	// requestCount is requestQueue.startedCount at the time of the snapshot. Any later request may have changed
	// the state, and therefore invalidates the snapshot.
	requestCount uint64
	expiry       time.Time
	done         chan struct{}
}

// get returns the latest snapshot if it is still valid, and otherwise waits for the next snapshot.
func (c *snapshotCache) get(ctx context.Context) (api.Snapshot, error) {
	latest, pending := c.refreshIfInvalid()
	if pending == nil {
		return latest.snapshot, nil
	}
	var timeout <-chan time.Time
	if latest != nil && time.Since(latest.snapshot.Time) < maxSnapshotAge {
		timeout = time.After(snapshotTimeout)
	}
	select {
	case <-pending.done:
		return pending.snapshot, pending.err
	case <-timeout:
		return latest.snapshot, nil
	case <-ctx.Done():
		return api.Snapshot{}, ctx.Err()
	}
}

// refreshIfInvalid returns c.latest and nil if c.latest is still valid. Otherwise it starts building a snapshot, unless
// one is being built, and also returns that pending entry.
func (c *snapshotCache) refreshIfInvalid() (latest, pending *cachedSnapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	requestCount := c.requests.startedCount.Load()
	if c.latest != nil && c.latest.requestCount == requestCount && time.Now().Before(c.latest.expiry) {
		return c.latest, nil
	}
	if c.pending == nil {
		c.pending = &cachedSnapshot{done: make(chan struct{})}
		go c.fillEntry(c.pending)
	}
	return c.latest, c.pending
}

// fillEntry builds the snapshot for entry. It uses no reader's context, because all readers share the result.
func (c *snapshotCache) fillEntry(entry *cachedSnapshot) {
	_, err := callOnLoop(context.Background(), c.requests, func() (struct{}, error) {
		entry.requestCount = c.requests.startedCount.Load()
		entry.snapshot, entry.err = c.build()
		// Completing the entry before the loop's next request ensures that a reader who arrives after that request does
		// not wait for this outdated entry.
		c.completeEntry(entry)
		return struct{}{}, nil
	})
	if err != nil {
		entry.err = err
		c.completeEntry(entry)
	}
}

// completeEntry delivers entry to its readers, and makes it the latest snapshot unless it failed.
func (c *snapshotCache) completeEntry(entry *cachedSnapshot) {
	defer close(entry.done)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = nil
	if entry.err == nil {
		entry.expiry = time.Now().Add(snapshotReuseFactor * time.Since(entry.snapshot.Time))
		c.latest = entry
	}
}
