//go:build linux

package daemon

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/testutil"
)

// startSnapshotCache returns a cache whose snapshots take buildTime each, and a pointer to the number of
// snapshots built. A minimal event loop serves the cache until the test ends.
func startSnapshotCache(t *testing.T, buildTime time.Duration) (cache *snapshotCache, buildCount *int) {
	buildCount = new(int)
	cache = &snapshotCache{requests: newRequestQueue(), build: func() (api.Snapshot, error) {
		snapshot := api.Snapshot{Time: time.Now()}
		*buildCount++
		time.Sleep(buildTime)
		return snapshot, nil
	}}
	go func() {
		defer cache.requests.close()
		for {
			select {
			case request := <-cache.requests.functions:
				request()
			case <-t.Context().Done():
				return
			}
		}
	}()
	return cache, buildCount
}

// blockLoop returns after the event loop has spent duration on one request.
func blockLoop(t *testing.T, queue *requestQueue, duration time.Duration) {
	_, err := callOnLoop(t.Context(), queue, func() (struct{}, error) {
		time.Sleep(duration)
		return struct{}{}, nil
	})
	if err != nil {
		t.Errorf("block the event loop: %v", err)
	}
}

func TestSnapshotReadersUseOneTenthOfEventLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const buildTime, testDuration = 20 * time.Millisecond, 2 * time.Second
		cache, buildCount := startSnapshotCache(t, buildTime)
		deadline := time.Now().Add(testDuration)
		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() {
				for time.Now().Before(deadline) {
					snapshot, err := cache.get(t.Context())
					if age := time.Since(snapshot.Time); err != nil || age > 10*buildTime {
						t.Errorf("got a snapshot of age %s and error %v", age, err)
					}
					time.Sleep(time.Millisecond)
				}
			})
		}
		readers.Wait()
		if expected := int(testDuration / buildTime / 10); *buildCount != expected {
			t.Errorf("built %d snapshots, expected %d", *buildCount, expected)
		}
	})
}

func TestRequestInvalidatesSnapshotUnlessEventLoopIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, _ := startSnapshotCache(t, time.Millisecond)
		first, err := cache.get(t.Context())
		testutil.Must(t, err)
		blockLoop(t, cache.requests, 0)
		second, err := cache.get(t.Context())
		testutil.Must(t, err)
		if !second.Time.After(first.Time) {
			t.Error("a snapshot from before a request was returned after the request")
		}

		var blocker sync.WaitGroup
		defer blocker.Wait()
		blocker.Go(func() { blockLoop(t, cache.requests, time.Hour) })
		synctest.Wait()
		expired, err := cache.get(t.Context())
		if age := time.Since(expired.Time); err != nil || expired.Time != second.Time || age > 2*snapshotTimeout {
			t.Errorf("busy event loop: got a snapshot of age %s and error %v, expected the last snapshot", age, err)
		}

		time.Sleep(maxSnapshotAge)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := cache.get(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("hung event loop: got error %v, expected %v", err, context.DeadlineExceeded)
		}
		blocker.Wait()
		_, err = cache.get(t.Context())
		testutil.Must(t, err)
	})
}
