package eventlog

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"io"
	"log/slog"
	"math"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/testutil"
)

// newLogger returns a logger that writes text to output and records events in the returned log.
func newLogger(output io.Writer) (*Log, *slog.Logger) {
	log := new(Log)
	return log, slog.New(log.WrapHandler(slog.NewTextHandler(output, nil)))
}

func TestEventPrintsLikeItsLogLineAfterJSONRoundTrip(t *testing.T) {
	var logLine bytes.Buffer
	log, logger := newLogger(&logLine)
	ctx := WithCaller(t.Context(), &api.Caller{User: "root", PID: 7, Login: "ops"})
	logger.Debug("below the handler's level")
	check := slog.Group("check", "count", 3, "error", errors.New("a\n\x1b[2Jb"), "loss", math.NaN())
	logger.With("service", "web").WarnContext(ctx, "backend.down", check)
	const expectedSuffix = `level=WARN msg=backend.down service=web check.count=3 check.error="a\n\x1b[2Jb" ` +
		"check.loss=NaN user=root pid=7 login=ops\n"
	if !strings.HasSuffix(logLine.String(), expectedSuffix) {
		t.Errorf("the log line is %q, expected the suffix %q", &logLine, expectedSuffix)
	}

	encoded, err := json.Marshal(log.ListAfter(0))
	testutil.Must(t, err)
	var events []api.Event
	testutil.Must(t, json.Unmarshal(encoded, &events))
	if len(events) != 1 {
		t.Fatalf("the events are %s, expected one event", encoded)
	}
	var printed bytes.Buffer
	testutil.Must(t, slog.NewTextHandler(&printed, nil).Handle(ctx, NewRecord(events[0])))
	if printed.String() != logLine.String() {
		t.Errorf("the event prints as %q, expected %q", &printed, &logLine)
	}
}

func TestListAfterReturnsOrCountsEveryEvent(t *testing.T) {
	log, logger := newLogger(io.Discard)
	if events := log.ListAfter(5); events != nil {
		t.Errorf("an empty log returned %v, expected no events", events)
	}
	const eventCount = 2500
	logger.Info("first")
	firstID := log.ListAfter(0)[0].ID
	for range eventCount - 1 {
		logger.Info("later")
	}
	lastID := firstID + eventCount - 1

	for _, test := range []struct {
		name                                    string
		afterID, expectedRetained, expectedLost uint64
	}{
		{"no ID", 0, Capacity, 0},
		{"newest ID", lastID, 0, 0},
		{"ID before the oldest retained event", lastID - Capacity, Capacity, 0},
		{"ID before the newest overwritten event", lastID - Capacity - 1, Capacity, 1},
		{"ID from an earlier daemon", firstID - 1e6, Capacity, eventCount - Capacity},
		{"ID from before the clock was set back", lastID + 1e6, Capacity, eventCount - Capacity},
	} {
		events := log.ListAfter(test.afterID)
		for i, event := range events {
			if expectedID := lastID - uint64(len(events)-1-i); event.ID != expectedID {
				t.Fatalf("%s: event %d has ID %d, expected %d", test.name, i, event.ID, expectedID)
			}
		}
		var lostCount uint64
		if len(events) > 0 && events[0].Message == api.EventsLost {
			lostCount = events[0].Attrs["count"].(uint64)
			events = events[1:]
		}
		if uint64(len(events)) != test.expectedRetained || lostCount != test.expectedLost {
			t.Errorf("%s: got %d retained and %d lost events, expected %d and %d",
				test.name, len(events), lostCount, test.expectedRetained, test.expectedLost)
		}
	}
}

func TestSubscriberBuffersBurstAndIsClosedOnOverflow(t *testing.T) {
	const minBurstSize = 10_000
	log, logger := newLogger(io.Discard)
	_, updates, unsubscribe := log.Subscribe(0)
	defer unsubscribe()
	for range subscriberBufferSize + 10 {
		logger.Warn("backend.down")
	}
	// The loop ends only if the log has closed the channel.
	receivedCount := 0
	for range updates {
		receivedCount++
	}
	if receivedCount != subscriberBufferSize || receivedCount < minBurstSize {
		t.Errorf("received %d events, expected %d and at least %d", receivedCount, subscriberBufferSize, minBurstSize)
	}
}

func TestBlockedOutputDoesNotBlockReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipeReader, blockedOutput := io.Pipe()
		defer pipeReader.Close()
		log, logger := newLogger(blockedOutput)
		go logger.Info("backend.up")
		synctest.Wait()
		if events := log.ListAfter(0); len(events) != 1 {
			t.Errorf("the events are %v, expected one event", events)
		}
	})
}

func BenchmarkLogLine(b *testing.B) {
	_, eventLogger := newLogger(io.Discard)
	textLogger := slog.New(slog.NewTextHandler(io.Discard, nil))
	for name, logger := range map[string]*slog.Logger{"text": textLogger, "text+event": eventLogger} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				logger.Warn("backend.down", "service", "web", "backend", "192.0.2.1", "reason", "connection refused")
			}
		})
	}
}
