package web

import (
	"embed"
	"encoding/json"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"slices"

	"github.com/lbctl/lbctl/api"
)

//go:embed page
var pageFiles embed.FS

// maxPageEvents is the number of recent events that the status page shows.
const maxPageEvents = 100

// A pageState is the body of /state.json. It is private to the status page, whose page/types.js describes it too.
type pageState struct {
	// Snapshot has only the backends of SelectedService.
	api.Snapshot
	Hostname        string      `json:"host"`
	SelectedService api.Address `json:"selected_service,omitzero"`
	// DownCounts has the number of backends that are down, for each service that has such a backend.
	DownCounts map[api.Address]int `json:"down_counts"`
	// Events lists the recent events, newest first.
	Events []api.Event `json:"events"`
}

func newPageFileHandler() http.Handler {
	files, _ := fs.Sub(pageFiles, "page") // Sub fails only for an invalid path.
	return http.FileServerFS(files)
}

func newPageStateHandler(source Source) http.Handler {
	return newSnapshotHandler(source, func(w http.ResponseWriter, r *http.Request, snapshot api.Snapshot) {
		state := newPageState(snapshot, source.Events(), r.FormValue("service"))
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(state) // Encode fails only if the client has disconnected.
	})
}

// newPageState selects the service whose label (its name, or else its address) is serviceLabel, or the first service
// if none has that label.
//
// Anyone who can connect to the port can read the result. It therefore omits user names, and the settings of health
// checks, which may hold a token.
func newPageState(snapshot api.Snapshot, events []*api.Event, serviceLabel string) pageState {
	state := pageState{Snapshot: snapshot, DownCounts: map[api.Address]int{}, Events: []api.Event{}}
	state.Hostname, _ = os.Hostname() // The page works without a hostname.
	for _, backend := range snapshot.Backends {
		if backend.State == api.Down {
			state.DownCounts[backend.Service]++
		}
	}
	if len(snapshot.Services) > 0 {
		index := slices.IndexFunc(snapshot.Services, func(service api.Service) bool {
			return service.Label() == serviceLabel
		})
		state.SelectedService = snapshot.Services[max(index, 0)].Address
	}
	state.Services = redactHealthChecks(snapshot.Services)
	// The page needs an empty array, not null, for a service without backends.
	state.Backends = append([]api.Backend{}, snapshot.BackendsOf(state.SelectedService)...)
	if snapshot.Cluster != nil {
		state.Cluster = omitFingerprints(*snapshot.Cluster)
	}
	for _, event := range slices.Backward(events[max(len(events)-maxPageEvents, 0):]) {
		state.Events = append(state.Events, redactEvent(*event))
	}
	return state
}

// redactHealthChecks returns a copy of services in which each health check has only its type.
func redactHealthChecks(services []api.Service) []api.Service {
	redacted := slices.Clone(services)
	for index, service := range services {
		redacted[index].Health = api.Health{Type: service.Health.Type}
	}
	return redacted
}

// redactEvent removes the caller, and the attribute "diff", which may quote the settings of a health check.
func redactEvent(event api.Event) api.Event {
	event.By = nil
	event.Attrs = maps.Clone(event.Attrs)
	delete(event.Attrs, "diff")
	return event
}

// omitFingerprints removes each member's hash table digests, which the page does not show and which would be most of
// the response.
func omitFingerprints(cluster api.Cluster) *api.Cluster {
	cluster.Members = slices.Clone(cluster.Members)
	for index := range cluster.Members {
		cluster.Members[index].Fingerprints = nil
	}
	return &cluster
}
