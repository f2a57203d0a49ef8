package web

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/testutil/apitest"
)

// untrustedMarkup is added to each text that can come from outside the daemon. The page must show it as text.
const untrustedMarkup = `<img src=x onerror="alert(1)"> & </td>`

// A fakeSource returns the snapshots of [apitest.NewSnapshot], each one second later than the previous one.
type fakeSource struct {
	serviceCount int
	node         api.Node
	err          error

	uptimeSeconds atomic.Uint64
}

func (s *fakeSource) Snapshot(context.Context) (api.Snapshot, error) {
	snapshot := apitest.NewSnapshot(s.serviceCount, s.uptimeSeconds.Add(1))
	snapshot.Node = s.node
	snapshot.Notes = []string{"note " + untrustedMarkup}
	for index, backend := range snapshot.Backends {
		if backend.State == api.Down {
			snapshot.Backends[index].Problem = "reason " + untrustedMarkup
		}
	}
	return snapshot, s.err
}

// Events returns more events than the page shows. The word "secret" marks values that the page must not reveal.
func (*fakeSource) Events() []*api.Event {
	event := &api.Event{
		Level:   slog.LevelWarn,
		Message: "service.set",
		By:      &api.Caller{User: "secret"},
		Attrs:   map[string]any{"service": "event " + untrustedMarkup, "diff": "health.path: / -> /?token=secret"},
	}
	return slices.Repeat([]*api.Event{event}, 2*maxPageEvents)
}
