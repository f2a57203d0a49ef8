//go:build linux

package daemon

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/lbctl/lbctl/api"
)

var errStopping = api.NewError(api.CodeUnavailable, errors.New("the daemon is stopping"))

// requestQueue carries functions from other goroutines to the event loop, which owns the daemon's state.
type requestQueue struct {
	functions chan func()
	// closed is closed when the event loop has returned.
	closed chan struct{}
	// startedCount is the number of functions that the event loop has started.
	startedCount atomic.Uint64
}

func newRequestQueue() *requestQueue {
	return &requestQueue{functions: make(chan func()), closed: make(chan struct{})}
}

// close makes all later calls of callOnLoop fail with errStopping.
func (q *requestQueue) close() { close(q.closed) }

// callOnLoop runs the given function on the event loop and returns its results. Canceling ctx cancels the call if the
// function has not started. A function that has started always runs to completion, and callOnLoop waits for it.
func callOnLoop[T any](ctx context.Context, queue *requestQueue, function func() (T, error)) (T, error) {
	var result T
	var err error
	done := make(chan struct{})
	request := func() {
		defer close(done)
		queue.startedCount.Add(1)
		result, err = function()
	}
	select {
	case queue.functions <- request:
		<-done
		return result, err
	case <-queue.closed:
		return result, errStopping
	case <-ctx.Done():
		return result, ctx.Err()
	}
}
