package cli

import (
	"context"
	"encoding/json"
	"iter"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/testutil/apitest"
)

var (
	backendA      = api.Endpoint{Addr: netip.MustParseAddr("192.0.2.1")}
	backendB      = api.Endpoint{Addr: netip.MustParseAddr("192.0.2.2")}
	clientAddress = netip.MustParseAddrPort("198.51.100.7:40000")
	webAddress    = api.Address{
		VIP: netip.MustParseAddr("203.0.113.1"), Ports: api.Ports{First: 80, Last: 80}, Protocol: api.TCP,
	}
)

// A fakeClient returns canned responses, and records the last request that has a body.
type fakeClient struct {
	snapshot       api.Snapshot
	specs          []api.ServiceSpec
	result         api.Result
	applyResult    api.ApplyResult
	explanation    api.Explanation
	diagnosis      api.Diagnosis
	flows          []api.Flow
	captureRecords []api.CaptureRecord
	events         []api.Event
	// err is returned by every request. A streaming request returns it after its records.
	err error

	lastRequest any
}

func newFakeClient() *fakeClient { return &fakeClient{snapshot: apitest.NewSnapshot(1, 1)} }

func (c *fakeClient) Status(context.Context) (api.Status, error) { return c.snapshot.Status, c.err }
func (c *fakeClient) Services(context.Context) ([]api.Service, error) {
	return c.snapshot.Services, c.err
}
func (c *fakeClient) Snapshot(context.Context) (api.Snapshot, error)  { return c.snapshot, c.err }
func (c *fakeClient) Spec(context.Context) ([]api.ServiceSpec, error) { return c.specs, c.err }
func (c *fakeClient) Node(context.Context) (api.Node, error)          { return c.snapshot.Node, c.err }

func (c *fakeClient) Backends(context.Context, string) ([]api.Backend, error) {
	return c.snapshot.Backends, c.err
}

func (c *fakeClient) Change(_ context.Context, change api.Change) (api.Result, error) {
	c.lastRequest = change
	return c.result, c.err
}

func (c *fakeClient) Apply(_ context.Context, apply api.Apply) (api.ApplyResult, error) {
	c.lastRequest = apply
	return c.applyResult, c.err
}

func (c *fakeClient) SetNode(_ context.Context, change api.NodeChange) (api.NodeResult, error) {
	c.lastRequest = change
	isChange := change.Drained != c.snapshot.Drained
	return api.NodeResult{Drained: change.Drained, Changed: isChange, DryRun: change.DryRun}, c.err
}

func (c *fakeClient) Explain(_ context.Context, query api.ExplainQuery) (api.Explanation, error) {
	c.lastRequest = query
	return c.explanation, c.err
}

func (c *fakeClient) Doctor(_ context.Context, query api.DoctorQuery) (api.Diagnosis, error) {
	c.lastRequest = query
	return c.diagnosis, c.err
}

func (c *fakeClient) Flows(_ context.Context, query api.FlowQuery, visit func(api.Flow) error) error {
	c.lastRequest = query
	return streamRecords(c.flows, visit, c.err)
}

func (c *fakeClient) Capture(_ context.Context, query api.CaptureQuery, visit func(api.CaptureRecord) error) error {
	c.lastRequest = query
	return streamRecords(c.captureRecords, visit, c.err)
}

func streamRecords[Record any](records []Record, visit func(Record) error, finalErr error) error {
	for _, record := range records {
		if err := visit(record); err != nil {
			return err
		}
	}
	return finalErr
}

func (c *fakeClient) Events(context.Context, uint64) ([]api.Event, error) { return c.events, c.err }

// Follow simulates a restart of the daemon, followed by one event.
func (c *fakeClient) Follow(_ context.Context, after uint64) iter.Seq2[api.Event, error] {
	return func(yield func(api.Event, error) bool) {
		if yield(api.Event{}, api.ErrUnreachable) {
			yield(api.Event{ID: after + 1, Message: "backend.up"}, nil)
		}
	}
}

// expectRequest compares the JSON encoding of the last request with expected.
func (c *fakeClient) expectRequest(t *testing.T, expected string) {
	t.Helper()
	actual, err := json.Marshal(c.lastRequest)
	if err != nil || string(actual) != expected {
		t.Errorf("request = %s (error %v), expected %s", actual, err, expected)
	}
}

// expectOutput runs commandLine, which must succeed, and compares its standard output with expected. It ignores a
// leading newline in expected.
func expectOutput(t *testing.T, client *fakeClient, commandLine, expected string) {
	t.Helper()
	result := runCommand(t, client, "", commandLine)
	expected = strings.TrimPrefix(expected, "\n")
	if result.status != 0 || result.stdout != expected {
		t.Errorf("lbctl %s: exit status %d, stderr %q, stdout:\n%s\nexpected:\n%s",
			commandLine, result.status, result.stderr, result.stdout, expected)
	}
}
