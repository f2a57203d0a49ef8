//go:build linux

package daemon

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallOnLoopWaitsForStartedFunctionDespiteCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := newRequestQueue()
		go func() { (<-queue.functions)() }()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		result, err := callOnLoop(ctx, queue, func() (int, error) {
			time.Sleep(time.Minute)
			return 7, nil
		})
		if result != 7 || err != nil || queue.startedCount.Load() != 1 {
			t.Errorf("got %d, %v after %d functions, expected 7 after 1", result, err, queue.startedCount.Load())
		}
	})
}

func TestCallOnLoopFailsIfFunctionCannotStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := newRequestQueue()
		function := func() (int, error) { return 0, errors.New("the function ran") }
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := callOnLoop(ctx, queue, function); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("busy event loop: got %v, expected %v", err, context.DeadlineExceeded)
		}
		queue.close()
		if _, err := callOnLoop(t.Context(), queue, function); !errors.Is(err, errStopping) {
			t.Errorf("stopped event loop: got %v, expected %v", err, errStopping)
		}
	})
}
