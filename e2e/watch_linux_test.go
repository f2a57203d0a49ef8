package e2e

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// A jsonLinesReader reads the output of a running command that prints one JSON object of type T on each line.
type jsonLinesReader[T any] struct {
	command *runningCommand
	// offset is the number of bytes of the standard output that have been consumed.
	offset int
}

// readUntil consumes records up to the first for which isLast is true, and returns that record.
func (r *jsonLinesReader[T]) readUntil(description string, isLast func(T) bool) T {
	t := r.command.t
	t.Helper()
	var last T
	waitUntilWithExtraTime(t, netlab.DefaultTimeout, description, func() bool {
		for line := range strings.Lines(r.command.stdout.String()[r.offset:]) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			r.offset += len(line)
			var record T
			testutil.Must(t, json.Unmarshal([]byte(line), &record))
			if isLast(record) {
				last = record
				return true
			}
		}
		return false
	})
	return last
}

func TestEventsIdentifyCallerAndContinueAcrossRestart(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2, "--http", httpAddress)
	backendAddr := env.getBackendIPv4(0)
	events := jsonLinesReader[api.Event]{command: startCommand(t, env.newCommandLine("events --json"))}
	waitForEvent := func(name string) api.Event {
		t.Helper()
		return events.readUntil("the event "+name, func(event api.Event) bool { return event.Message == name })
	}
	waitForEvent("backend.add")

	drain := env.newCommand("backend", "drain", webService, backendAddr)
	testutil.Must(t, drain.Run())
	pid := drain.Process.Pid
	event := waitForEvent("backend.drain")
	if event.By == nil || event.By.User != "root" || event.By.PID != pid || event.Attrs["service"] != webService {
		t.Errorf("event = %+v with the caller %+v, expected user root, PID %d and service web", event, event.By, pid)
	}
	logLine := fmt.Sprintf(`level=INFO msg=backend.drain service=web backends=%s slots_moved=\d+ user=root pid=%d\b`,
		backendAddr, pid)
	expectMatch(t, env.mustRun("events", "--follow=false"), logLine)
	env.mustStopDaemon()
	expectMatch(t, env.daemon.WaitForLog(), logLine)

	env.mustStartDaemon()
	env.mustRun("service", "set", webService, "--health", "tcp")
	expectMatch(t, fmt.Sprint(waitForEvent("service.set").Attrs["diff"]), `health\.\w+: none -> `)
	env.mustRemoveVIPFromLoopback(env.Backends[0], netlab.IPv4)
	event = waitForEvent("backend.down")
	if event.By != nil || event.Attrs["backend"] != backendAddr.String() || event.Attrs["reason"] == nil {
		t.Errorf("event = %+v, expected no caller, the backend %s and a reason", event, backendAddr)
	}
	env.mustScrapeMetrics().expectValues(t, metricSamples{`lbctl_change_duration_seconds_count{cause="health"}`: 1})
}

func TestTopRatesIntegrateToConnectionCount(t *testing.T) {
	t.Parallel()
	type topSample struct {
		Time                 time.Time `json:"time"`
		ConnectionsPerSecond float64   `json:"connections_per_second"`
	}
	env := newWebEnv(t, 2)
	top := startCommand(t, env.newCommandLine("top web --json --interval 100ms"))
	samples := jsonLinesReader[topSample]{command: top}
	previous := samples.readUntil("the first sample", func(topSample) bool { return true })
	env.mustOpenConnections(netlab.IPv4, 30)
	env.mustRestartDaemon()
	env.mustOpenConnections(netlab.IPv4, 30)
	expected := float64(env.getOnlyService().Connections)
	endTime := time.Now()

	actual := 0.0
	samples.readUntil("a sample after the last connection", func(sample topSample) bool {
		actual += sample.ConnectionsPerSecond * sample.Time.Sub(previous.Time).Seconds()
		previous = sample
		return sample.Time.After(endTime)
	})
	if expected < 60 || math.Abs(actual-expected) > 0.01 {
		t.Errorf("the rates integrate to %v connections, expected the service's %v, and at least 60", actual, expected)
	}
	// Without a terminal, top prints each screen as plain text, with no escape sequences.
	expectMatch(t, env.mustRun("top", "--count", 2, "--interval", "100ms"), `^([^\x1b]*\nweb +2/2 [^\x1b]*){2}$`)
}

func TestTopOnTerminal(t *testing.T) {
	t.Parallel()
	tmux := testutil.RequireProgram(t, "tmux")
	env := newWebEnv(t, 2)
	tmuxSocket := filepath.Join(t.TempDir(), "tmux")
	runTmux := func(args ...string) string {
		t.Helper()
		return mustExec(t, "", tmux, append([]string{"-u", "-f", os.DevNull, "-S", tmuxSocket}, args...)...)
	}
	waitForScreen := func(pattern string) {
		t.Helper()
		testutil.WaitUntil(t, "the screen to match "+pattern, func() bool {
			return regexp.MustCompile(pattern).MatchString(runTmux("capture-pane", "-p"))
		})
	}
	// The script runs top twice, and checks each time that the terminal settings are restored. The first interval is so
	// long that only the window resize can cause a redraw.
	const script = `for interval in 1h 100ms; do
		settings=$(stty -g)
		echo before
		"$0" top --socket "$1" --interval $interval
		echo "status $?"
		[ "$settings" = "$(stty -g)" ] && echo restored
		read line
	done`
	runTmux("new-session", "-d", "-x", "160", "-y", "20", "sh", "-c", script, lbctlBinary, env.installation.Socket)
	defer runTmux("kill-server")
	waitForScreen(`(?s)SLOTS TRAFFIC  DETAIL\nweb +2/2 .*active.*q quit`)
	runTmux("resize-window", "-x", "60", "-y", "10")
	waitForScreen(`(?s)SLOTS\nweb +2/2 .*active.*q quit`)
	runTmux("send-keys", "q")
	waitForScreen(`before\nstatus 0\nrestored\n`)

	runTmux("send-keys", "Enter")
	waitForScreen(`web +2/2`)
	env.daemon.Kill()
	waitForScreen(`(?s)web .*The daemon is unreachable`)
	env.mustStartDaemon()
	env.mustRun("backend", "drain", webService, env.getBackendIPv4(0))
	waitForScreen(`(?s)web +1/2 .*draining.*q quit`)
	runTmux("send-keys", "C-c")
	waitForScreen(`(?s)restored.*status 0\nrestored\n`)
}
