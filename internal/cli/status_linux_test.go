package cli

import (
	"log/slog"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
)

// newFakeClient responds with the sample state of apitest.NewSnapshot. The fields of [api.Service] and [api.Backend]
// define the columns of the expected tables.

func TestStatusOutput(t *testing.T) {
	expectOutput(t, newFakeClient(), "status", `
Version:     v1
Interfaces:  eth0 (native XDP)
BGP peer:    10.0.0.1, AS 65000, established, BFD up
BGP peer:    10.0.0.2, AS 65000, idle
Announced:   203.0.113.1 (demoted)
Cluster:     10.9.0.1:7946 (self), 10.9.0.2:7946 (disconnected)
Flow table:  capacity 1000 flows
NAT:         3 open connections; the busiest backend uses 2 of 36280 ports per SNAT address
Drops:       no_service 7
Handled:     ping_answered 1

ADDRESS            NAME  MODE  HASH    TRACKING   ACTIVE  ADOPTING  HOLDING  PACKETS  BYTES  FINGERPRINT
203.0.113.1:1/tcp  s1    l2    maglev  on-demand  2/3     10        1        600      0      ffffffffffff

Note: sample note
`)
}

func TestReadinessCheck(t *testing.T) {
	client := newFakeClient()
	expectOutput(t, client, "status --check", "This balancer is ready for traffic.\n")
	client.snapshot.Unready = "every interface is down"
	runCommand(t, client, "", "status --check").expectContains(t, 1, "", "every interface is down")
}

func TestBackendListOutput(t *testing.T) {
	client := newFakeClient()
	backends := client.snapshot.Backends
	backends[1].Warmth = 40 // The backend is in slow start, at 40% of its normal traffic.
	backends[1].Local = true
	backends[2].State = api.Draining
	backends[2].Progress = &api.DrainProgress{Flows: 2, Quiet: api.Duration(3500 * time.Millisecond), Safe: true}
	expectOutput(t, client, "backend list", `
SERVICE  BACKEND    WEIGHT  STATE                   SLOTS   PACKETS  BYTES  DETAIL
s1       192.0.2.1  0       down                    25.00%  100      0      connection refused
s1       192.0.2.2  0       active, slow start 40%  25.00%  200      0      via this host
s1       192.0.2.3  0       draining                25.00%  300      0      `+
		"2 known flows, no packet for 3s, safe to remove\n")
}

func TestEmptyListsSuggestTheAddCommand(t *testing.T) {
	expectOutput(t, &fakeClient{}, "service list", "No services. Add one with 'lbctl service add'.\n")
	expectOutput(t, &fakeClient{}, "backend list", "No backends. Add some with 'lbctl backend add'.\n")
}

func TestClusterStatusOutput(t *testing.T) {
	expectOutput(t, newFakeClient(), "cluster status", `
BALANCER       STATE         VERSION  FLOWS SENT  RECEIVED  BYTES SENT  RECEIVED
10.9.0.1:7946  self          -        0           0         0           0
10.9.0.2:7946  disconnected  -        5           0         0           0

SERVICE            10.9.0.1:7946  10.9.0.2:7946
203.0.113.1:1/tcp  ffffffffffff   -

The balancers disagree on: s1
`)
	runCommand(t, &fakeClient{}, "", "cluster status").expectContains(t, 1, "", "not in a cluster")
}

func TestEventsOutput(t *testing.T) {
	client := &fakeClient{events: []api.Event{
		{ID: 7, Level: slog.LevelWarn, Message: "backend.down", Attrs: map[string]any{"service": "web"}},
	}}
	expectOutput(t, client, "events --follow=false", "level=WARN msg=backend.down service=web\n")
	runCommand(t, client, "", "events --json").expectContains(t, 0, "}\n{\"id\":8,", command.ReconnectingMessage)
}

func TestTopRejectsUnknownService(t *testing.T) {
	runCommand(t, newFakeClient(), "", "top shop").expectContains(t, 1, "", "'lbctl service list'")
}

func TestCompletionListsServicesAndBackends(t *testing.T) {
	// The last line is cobra's directive not to complete file names.
	expectOutput(t, newFakeClient(), "__complete backend drain s", "s1\n:4\n")
	expectOutput(t, newFakeClient(), "__complete backend drain s1 192.0.2.2 1", "192.0.2.1\n192.0.2.3\n:4\n")
}
