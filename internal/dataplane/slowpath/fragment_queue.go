//go:build linux

package slowpath

import "time"

// These limit the fragments that a [Worker] holds while it waits for their first fragments.
const (
	MaxHeldFragments = 4096
	MaxHeldBytes     = 8 << 20
)

// retryDelays holds the delay before each attempt to forward a fragment that arrived before its first fragment. The
// fragment is dropped after the last attempt.
var retryDelays = [...]time.Duration{
	time.Millisecond, 4 * time.Millisecond, 16 * time.Millisecond, 64 * time.Millisecond, 256 * time.Millisecond,
	time.Second,
}

// A fragmentQueue holds fragments that arrived before their first fragment, which has the ports.
type fragmentQueue struct {
	// byAttempt has one FIFO queue for each of retryDelays, so each queue is ordered by retry time.
	byAttempt     [len(retryDelays)][]heldFragment
	fragmentCount int
	byteCount     int
}

type heldFragment struct {
	frame     []byte
	retryTime time.Time
}

// push schedules the given attempt, counted from 0, for frame.
func (q *fragmentQueue) push(attempt int, frame []byte) {
	q.byAttempt[attempt] = append(q.byAttempt[attempt], heldFragment{frame, time.Now().Add(retryDelays[attempt])})
	q.fragmentCount++
	q.byteCount += len(frame)
}

// pop removes and returns the first frame that waits for the given attempt.
func (q *fragmentQueue) pop(attempt int) []byte {
	frame := q.byAttempt[attempt][0].frame
	q.byAttempt[attempt][0] = heldFragment{} // The backing array must not keep the frame alive.
	q.byAttempt[attempt] = q.byAttempt[attempt][1:]
	q.fragmentCount--
	q.byteCount -= len(frame)
	return frame
}

// popOldest removes and returns the frame that has had the most attempts, and is the least likely to be forwarded.
// The queue must not be empty.
func (q *fragmentQueue) popOldest() []byte {
	attempt := len(q.byAttempt) - 1
	for len(q.byAttempt[attempt]) == 0 {
		attempt--
	}
	return q.pop(attempt)
}

func (q *fragmentQueue) isOverCapacity() bool {
	return q.fragmentCount > MaxHeldFragments || q.byteCount > MaxHeldBytes
}

// isDue reports whether a frame is due for the given attempt at now.
func (q *fragmentQueue) isDue(attempt int, now time.Time) bool {
	return len(q.byAttempt[attempt]) > 0 && !q.byAttempt[attempt][0].retryTime.After(now)
}

// getNextRetryTime returns the earliest retry time, or the zero time if the queue is empty.
func (q *fragmentQueue) getNextRetryTime() (earliest time.Time) {
	for _, queue := range q.byAttempt {
		if len(queue) > 0 && (earliest.IsZero() || queue[0].retryTime.Before(earliest)) {
			earliest = queue[0].retryTime
		}
	}
	return earliest
}
