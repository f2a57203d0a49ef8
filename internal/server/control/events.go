//go:build linux

package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/eventlog"
)

// shutdownWriteTimeout is the time limit for writing an event stream's remaining events at shutdown.
const shutdownWriteTimeout = 100 * time.Millisecond

// eventsHandler serves the event log as one line of JSON per event.
type eventsHandler struct {
	log *eventlog.Log
	// shutdown is canceled when the server shuts down.
	shutdown context.Context
}

// ServeHTTP sends the retained events whose ID is above the query parameter "after". With "follow=true", it
// then sends each new event until the client disconnects or the server shuts down.
func (h eventsHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	afterID, follow, err := parseEventsQuery(r)
	if err != nil {
		writeError(w, api.NewError(api.CodeInvalidRequest, err))
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	// The write deadline keeps a client that has stopped reading from delaying the shutdown.
	controller := http.NewResponseController(w)
	cancelDeadline := context.AfterFunc(h.shutdown, func() {
		_ = controller.SetWriteDeadline(time.Now().Add(shutdownWriteTimeout))
	})
	defer cancelDeadline()

	pastEvents, newEvents, unsubscribe := h.log.Subscribe(afterID)
	defer unsubscribe()
	for _, event := range pastEvents {
		if err := writeJSONLine(w, event); err != nil {
			return
		}
	}
	if follow {
		h.streamNewEvents(r.Context(), w, newEvents)
	}
}

func parseEventsQuery(r *http.Request) (afterID uint64, follow bool, err error) {
	afterID, err = strconv.ParseUint(cmp.Or(r.FormValue("after"), "0"), 10, 64)
	if err != nil {
		return 0, false, fmt.Errorf("parameter after is %q; specify the ID of an event", r.FormValue("after"))
	}
	follow, err = strconv.ParseBool(cmp.Or(r.FormValue("follow"), "false"))
	if err != nil {
		return 0, false, fmt.Errorf("parameter follow is %q; specify true or false", r.FormValue("follow"))
	}
	return afterID, follow, nil
}

// streamNewEvents writes each event from the channel events to w, and flushes whenever the channel is empty. At
// shutdown, it sends the queued events before it returns.
func (h eventsHandler) streamNewEvents(ctx context.Context, w http.ResponseWriter, events <-chan *api.Event) {
	for {
		// The shutdown is checked before the queue, so that no event from before the shutdown is left unsent.
		isShuttingDown := h.shutdown.Err() != nil
		if len(events) == 0 {
			if err := http.NewResponseController(w).Flush(); err != nil || isShuttingDown {
				return
			}
		}
		select {
		case event, isOpen := <-events:
			// The log closes the channel of a reader that falls too far behind.
			if !isOpen {
				return
			}
			if err := writeJSONLine(w, event); err != nil {
				return
			}
		case <-h.shutdown.Done():
		case <-ctx.Done():
			return
		}
	}
}
