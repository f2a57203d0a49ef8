// Package eventlog keeps the daemon's most recent log records as events, and delivers new events to subscribers.
package eventlog

import (
	"log/slog"
	"sync"
	"time"

	"github.com/lbctl/lbctl/api"
)

const (
	// Capacity is the number of events that a [Log] retains.
	Capacity = 1000
	// subscriberBufferSize is the number of events that can be queued for one subscriber. It is large enough for the
	// burst of events when thousands of backends fail together.
	subscriberBufferSize = 16384
)

// A Log is a ring buffer of events. It is safe for concurrent use, and adding an event never waits for a subscriber.
// The zero value is an empty log.
type Log struct {
	mu   sync.Mutex
	ring [Capacity]*api.Event
	// The IDs assigned so far range from firstID to nextID-1. firstID is a Unix time in microseconds, which keeps the
	// IDs distinct from those of an earlier daemon and is small enough to be exact as a JSON number.
	firstID, nextID uint64
	subscribers     map[chan *api.Event]bool
}

// addEvent assigns event.ID, stores the event, and disconnects each subscriber whose buffer is full.
func (l *Log) addEvent(event *api.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.firstID == 0 {
		l.firstID = uint64(time.Now().UnixMicro())
		l.nextID = l.firstID
	}
	event.ID = l.nextID
	l.nextID++
	l.ring[event.ID%Capacity] = event
	for subscriber := range l.subscribers {
		select {
		case subscriber <- event:
		default:
			delete(l.subscribers, subscriber)
			close(subscriber)
		}
	}
}

// ListAfter returns the retained events that follow the event with ID afterID. If some of the following events are no
// longer retained, an [api.EventsLost] event comes first. An afterID of 0 selects every retained event, and an ID from
// another daemon selects every event since this daemon started. The caller must not modify the events.
func (l *Log) ListAfter(afterID uint64) []*api.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listAfterLocked(afterID)
}

func (l *Log) listAfterLocked(afterID uint64) []*api.Event {
	oldestID := l.nextID - min(l.nextID-l.firstID, Capacity)
	startID := afterID + 1
	switch {
	case afterID == 0:
		startID = oldestID
	case afterID < l.firstID || afterID >= l.nextID:
		startID = l.firstID
	}

	var events []*api.Event
	if startID < oldestID {
		events = append(events, &api.Event{
			ID:      oldestID - 1,
			Time:    l.ring[oldestID%Capacity].Time,
			Level:   slog.LevelWarn,
			Message: api.EventsLost,
			Attrs:   map[string]any{"count": oldestID - startID},
		})
	}
	for id := max(startID, oldestID); id < l.nextID; id++ {
		events = append(events, l.ring[id%Capacity])
	}
	return events
}

// Subscribe returns the result of [Log.ListAfter], and a channel that delivers every later event until unsubscribe is
// called. The channel is closed if more than subscriberBufferSize events are unread.
func (l *Log) Subscribe(afterID uint64) (retained []*api.Event, updates <-chan *api.Event, unsubscribe func()) {
	subscriber := make(chan *api.Event, subscriberBufferSize)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.subscribers == nil {
		l.subscribers = map[chan *api.Event]bool{}
	}
	l.subscribers[subscriber] = true
	unsubscribe = func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.subscribers, subscriber)
	}
	return l.listAfterLocked(afterID), subscriber, unsubscribe
}
