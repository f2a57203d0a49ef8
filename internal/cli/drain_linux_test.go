package cli

import (
	"context"
	"net"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
)

// A pollResponder computes the drain progress of backendA from the time since the command started. In the
// result, Quiet is the time since the backend's last packet, and Safe means that its removal breaks no connection.
type pollResponder func(ctx context.Context, elapsed time.Duration) (*api.DrainProgress, error)

// A drainingClient accepts every change, and calls its respond function for each Backends request.
type drainingClient struct {
	command.Client
	startTime time.Time
	respond   pollResponder
}

func newDrainingClient(respond pollResponder) drainingClient {
	client := &fakeClient{result: api.Result{Service: "web", Changed: true}}
	return drainingClient{Client: client, startTime: time.Now(), respond: respond}
}

func (c drainingClient) Backends(ctx context.Context, _ string) ([]api.Backend, error) {
	progress, err := c.respond(ctx, time.Since(c.startTime))
	draining := api.Backend{Address: backendA, Progress: progress}
	active := api.Backend{Address: backendB}
	return []api.Backend{draining, active}, err
}

func reportSafeAfterOneMinute(_ context.Context, elapsed time.Duration) (*api.DrainProgress, error) {
	return &api.DrainProgress{Quiet: api.Duration(elapsed), Safe: elapsed >= time.Minute}, nil
}

func reportOutageAndThenSafe(_ context.Context, elapsed time.Duration) (*api.DrainProgress, error) {
	if elapsed == 0 {
		return nil, &api.Error{Code: api.CodeUnavailable, Message: "the daemon is stopping"}
	}
	if elapsed < 5*time.Second {
		return nil, api.ErrUnreachable
	}
	return &api.DrainProgress{Safe: true}, nil
}

func reportNotDraining(context.Context, time.Duration) (*api.DrainProgress, error) { return nil, nil }

func blockUntilCanceled(ctx context.Context, _ time.Duration) (*api.DrainProgress, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestDrainWait(t *testing.T) {
	for _, test := range []struct {
		name, flags      string
		respond          pollResponder
		expectedDuration time.Duration
		expectedStatus   int
		expectedStderr   string
	}{
		{"safe", "--wait", reportSafeAfterOneMinute, time.Minute, 0, "192.0.2.1 is safe to remove."},
		{"quiet", "--quiet-for 20s", reportSafeAfterOneMinute, 20 * time.Second, 0, "has had no packet for 20s"},
		{"dry run", "--wait --dry-run", blockUntilCanceled, 0, 0, ""},
		{"daemon restarts", "--wait", reportOutageAndThenSafe, 5 * time.Second, 0, "is safe to remove."},
		{"backend is enabled", "--wait", reportNotDraining, 0, 1, "was enabled during the wait"},
		{
			"timeout between polls", "--wait --timeout 2500ms", reportSafeAfterOneMinute, 2500 * time.Millisecond, 1,
			"timed out after 2.5s; the drain continues: 192.0.2.1: 0 known flows",
		},
		{
			"timeout during a poll", "--wait --timeout 30s", blockUntilCanceled, 30 * time.Second, 1,
			"timed out after 30s; the drain continues: the daemon did not respond",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := newDrainingClient(test.respond)
				result := runCommand(t, client, "", "backend drain web 192.0.2.1 "+test.flags)
				result.expectContains(t, test.expectedStatus, "web: draining", test.expectedStderr)
				if elapsed := time.Since(client.startTime); elapsed != test.expectedDuration {
					t.Errorf("the command took %s, expected %s", elapsed, test.expectedDuration)
				}
			})
		})
	}
}

// To a client, a listener that never accepts looks like a daemon after SIGSTOP: the kernel completes the connection
// and buffers the request, and no response follows.
func TestDrainTimesOutAgainstSuspendedDaemon(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// If the command ignores --timeout, closing the listener ends the command with another error.
	watchdog := time.AfterFunc(20*time.Second, func() { listener.Close() })
	defer watchdog.Stop()

	result := runCommand(t, api.NewClient(socket), "", "backend drain web 192.0.2.1 --wait --timeout 50ms")
	result.expectContains(t, 1, "", "timed out after 50ms; the daemon did not respond")
}

func TestCompletionTimesOutAgainstSuspendedDaemon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newDrainingClient(blockUntilCanceled)
		result := runCommand(t, client, "", "__complete backend drain web 1")
		if elapsed := time.Since(client.startTime); elapsed != completionTimeout || result.status != 0 {
			t.Errorf("exit status %d after %s, expected 0 after %s", result.status, elapsed, completionTimeout)
		}
	})
}
