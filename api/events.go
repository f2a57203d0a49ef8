package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"time"
)

// An Event is one record of the daemon's log.
type Event struct {
	// ID increases by one with each event. After a restart of the daemon it continues from a much higher value.
	ID    uint64     `json:"id"`
	Time  time.Time  `json:"time"`
	Level slog.Level `json:"level"`
	// Message is an event name, such as backend.down, for a configuration change or a health state transition. For
	// other events it is a sentence.
	Message string `json:"message"`
	// Attrs holds the event's attributes, such as service, backend and reason.
	Attrs map[string]any `json:"attrs,omitempty"`
	// By is the client whose request caused the event, or nil if no request did.
	By *Caller `json:"by,omitempty"`
}

// EventsLost is the Message of a synthetic event that marks a gap in the log. Its attribute "count" is the number
// of events that the reader missed.
const EventsLost = "events.lost"

// A Caller identifies a client process by the peer credentials of its connection to the control socket.
type Caller struct {
	// User is the user name, or the UID if the user has no name.
	User string `json:"user"`
	// PID is 0 for a process outside the daemon's PID namespace.
	PID int `json:"pid"`
	// Login is the login user if it differs from User, as it does under sudo.
	Login string `json:"login,omitempty"`
}

// reconnectInterval is the delay before [Client.Follow] reconnects to the daemon.
const reconnectInterval = 200 * time.Millisecond

// Events returns the daemon's retained events whose ID is greater than after. If after is 0, it returns all
// retained events.
func (c *Client) Events(ctx context.Context, after uint64) ([]Event, error) {
	var events []Event
	for event, err := range c.streamEvents(ctx, after, false) {
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
	return events, nil
}

// Follow yields the events that [Client.Events] returns, and then each new event, until ctx ends. When the daemon
// stops, Follow yields one error that matches [ErrUnreachable], and resumes when the daemon restarts. Any other
// error ends the sequence.
func (c *Client) Follow(ctx context.Context, after uint64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		isOutageReported := false
		for ctx.Err() == nil {
			for event, err := range c.streamEvents(ctx, after, true) {
				isUnreachable := errors.Is(err, ErrUnreachable)
				switch {
				case err == nil:
					after = event.ID
				case ctx.Err() != nil:
					return
				case isUnreachable && isOutageReported:
					continue
				}
				isOutageReported = isUnreachable
				if !yield(event, err) || err != nil && !isUnreachable {
					return
				}
			}
			select {
			case <-ctx.Done():
			case <-time.After(reconnectInterval):
			}
		}
	}
}

// streamEvents yields the events of one request. An error is the last element.
func (c *Client) streamEvents(ctx context.Context, after uint64, follow bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		body, err := c.sendRequest(ctx, http.MethodGet, fmt.Sprintf("events?after=%d&follow=%t", after, follow), nil)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer body.Close()
		decoder := json.NewDecoder(body)
		// Callers receive numeric attributes as json.Number, which represents 64-bit integers exactly.
		decoder.UseNumber()
		for {
			var event Event
			err := decoder.Decode(&event)
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(Event{}, classifyDisconnect(err))
				return
			}
			if !yield(event, nil) {
				return
			}
		}
	}
}
