package e2e

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// shortIdleTimeout is short enough to wait for, and long enough for a loaded machine to keep a connection alive.
const shortIdleTimeout = 4 * time.Second

// safeToRemoveMessage matches the last message of a successful "backend drain --wait".
const safeToRemoveMessage = `is safe to remove\.`

// A drainFixture drains the first backend of webService.
type drainFixture struct {
	*testEnv
	drainedAddr netip.Addr
}

// newDrainFixture adds webService with the first of two backends.
func newDrainFixture(t *testing.T, protocol string, idleTimeout time.Duration) drainFixture {
	t.Helper()
	env := newEnvForPath(t, l2IPv4, 2)
	env.mustAddWebService(l2IPv4, protocol, env.Backends[:1], "--idle-timeout", idleTimeout)
	return drainFixture{env, env.getBackendIPv4(0)}
}

func (f drainFixture) mustAddReplacement() {
	f.t.Helper()
	f.mustRun("backend", "add", webService, f.getBackendIPv4(1))
}

func (f drainFixture) mustAddReplacementAndDrain() {
	f.t.Helper()
	f.mustAddReplacement()
	f.mustRun("backend", "drain", webService, f.drainedAddr)
}

func (f drainFixture) getProgress() api.DrainProgress {
	f.t.Helper()
	backends := f.listBackends()
	if backends[0].Progress == nil || backends[1].Progress != nil {
		f.t.Fatalf("backends = %+v, expected drain progress only for the first", backends)
	}
	return *backends[0].Progress
}

// startDrainCommand starts "backend drain" with flags, and returns when the command prints its first output, after it
// has drained the backend.
func (f drainFixture) startDrainCommand(flags ...any) *runningCommand {
	f.t.Helper()
	args := append([]any{"backend", "drain", webService, f.drainedAddr}, flags...)
	command := startCommand(f.t, f.newCommand(args...))
	command.waitForOutput(&command.stdout, `.`)
	return command
}

// expectRunningFor expects the command to keep running for the given duration.
func (c *runningCommand) expectRunningFor(duration time.Duration) {
	c.t.Helper()
	select {
	case <-c.exited:
	case <-time.After(duration):
	}
	if c.hasExited() {
		c.t.Fatalf("lbctl %v exited early with status %d:\n%s", c.Args[1:], c.ProcessState.ExitCode(), &c.stderr)
	}
}

func TestBackendListShowsDrainProgress(t *testing.T) {
	t.Parallel()
	const idleTimeout = 15 * time.Minute
	f := newDrainFixture(t, "tcp", idleTimeout)
	conns := f.mustOpenConnections(netlab.IPv4, 5)
	f.mustFlushDelayedACKs(conns)
	f.mustAddReplacementAndDrain()
	expectKnownFlows := func(expected int) {
		t.Helper()
		progress := f.getProgress()
		if progress.Flows != expected || progress.Safe ||
			(time.Duration(progress.SafeIn)-idleTimeout).Abs() > time.Minute {
			t.Errorf("progress = %+v, expected %d flows and about %s until it is safe", progress, expected, idleTimeout)
		}
		expectMatch(t, f.mustRun("backend", "list"),
			fmt.Sprintf(`draining .* %d known flows, no packet for \d+s, safe to remove in 1[45]m`, expected))
	}
	expectKnownFlows(0)
	testutil.WaitUntil(t, "a quiet time over 1 s", func() bool {
		return time.Duration(f.getProgress().Quiet) > time.Second
	})

	requestTime := time.Now()
	f.expectConnectionsAlive(conns[:3])
	if quiet := time.Duration(f.getProgress().Quiet); quiet > time.Since(requestTime) {
		t.Errorf("quiet time = %s, expected at most the time since the last request", quiet)
	}
	f.mustOpenConnections(netlab.IPv4, 5) // These reach the other backend, so they are not counted.
	expectKnownFlows(3)
	testutil.Must(t, conns[0].Close())
	testutil.WaitUntil(t, "the closed connection to stop counting", func() bool { return f.getProgress().Flows == 2 })
}

func TestDrainWaitGivesIdleConnectionsTheIdleTimeout(t *testing.T) {
	t.Parallel()
	f := newDrainFixture(t, "tcp", shortIdleTimeout)
	idleConns := f.mustOpenConnections(netlab.IPv4, 20)
	f.mustAddReplacement()
	start := time.Now()
	f.startDrainCommand("--wait").expectExit(exitSuccess, `0 known flows.* safe to remove in \d+s`, safeToRemoveMessage)
	if elapsed := time.Since(start); elapsed < shortIdleTimeout {
		t.Errorf("the command waited %s, expected at least %s", elapsed, shortIdleTimeout)
	}
	// "Safe to remove" means that no packet reaches the backend any more, so a removal would change nothing.
	for _, conn := range idleConns {
		if conn.CheckBackend() == nil {
			t.Fatal("a connection still reaches the backend that was reported as safe to remove")
		}
	}
	expectMatch(t, f.mustRun("backend", "list"), `(?m)safe to remove$`)
}

func TestDrainWaitContinuesThroughActiveConnectionAndRestart(t *testing.T) {
	t.Parallel()
	f := newDrainFixture(t, "tcp", shortIdleTimeout)
	drainedConn := f.mustConnect(netlab.IPv4)
	var drainWait *runningCommand
	var otherConns []*netlab.Conn
	f.keepAliveDuring([]*netlab.Conn{drainedConn}, func() {
		f.mustAddReplacementAndDrain()
		drainWait = f.startDrainCommand("--wait")
		otherConns = f.mustOpenConnections(netlab.IPv4, 20)
		f.keepAliveDuring(otherConns, func() {
			drainWait.expectRunningFor(shortIdleTimeout)
			f.daemon.Kill()
			drainWait.expectRunningFor(1500 * time.Millisecond)
			f.mustStartDaemon()
			drainWait.expectRunningFor(shortIdleTimeout)
		})
	})

	testutil.Must(t, drainedConn.Close())
	f.keepAliveDuring(otherConns, func() {
		drainWait.expectExit(exitSuccess, safeToRemoveMessage)
		f.mustRun("backend", "remove", webService, f.drainedAddr)
	})
	f.expectConnectionsAlive(otherConns)
}

// An active UDP flow stays on a draining backend for one idle timeout, and then moves.
func TestDrainWaitEndsAfterActiveUDPFlowHasMoved(t *testing.T) {
	t.Parallel()
	f := newDrainFixture(t, "udp", shortIdleTimeout)
	flow := f.mustOpenUDPFlow(netlab.IPv4)
	drainedName := f.mustQueryBackend(flow)
	f.mustQueryBackend(flow)
	f.mustAddReplacement()
	start := time.Now()
	drainWait := f.startDrainCommand("--wait")
	waitUntilWithExtraTime(t, shortIdleTimeout, "the flow to move", func() bool {
		hadExited := drainWait.hasExited()
		hasMoved := f.mustQueryBackend(flow) != drainedName
		if hadExited && !hasMoved {
			t.Fatal("the command exited while the flow still reached the drained backend")
		}
		return hasMoved
	})
	if elapsed := time.Since(start); elapsed < shortIdleTimeout {
		t.Errorf("the flow moved after %s, expected at least %s", elapsed, shortIdleTimeout)
	}
	testutil.WaitUntil(t, "the command to exit", func() bool {
		if f.mustQueryBackend(flow) == drainedName {
			t.Fatal("the flow returned to the drained backend")
		}
		return drainWait.hasExited()
	})
	drainWait.expectExit(exitSuccess, `1 known flow`, safeToRemoveMessage)
}

func TestDrainQuietForWaitsOnlyUntilTrafficStops(t *testing.T) {
	t.Parallel()
	const quietPeriod = 3 * time.Second
	f := newDrainFixture(t, "tcp", time.Hour)
	conns := f.mustOpenConnections(netlab.IPv4, 1)
	var drainWait *runningCommand
	f.keepAliveDuring(conns, func() {
		f.mustAddReplacementAndDrain()
		drainWait = f.startDrainCommand("--quiet-for", quietPeriod)
		drainWait.expectRunningFor(quietPeriod + 2*time.Second)
	})
	lastRequestTime := time.Now()
	f.expectConnectionsAlive(conns)
	drainWait.expectExit(exitSuccess, `has had no packet for 3s; removing it cuts only idle`)
	if elapsed := time.Since(lastRequestTime); elapsed < quietPeriod {
		t.Errorf("the command exited %s after a packet, expected at least %s", elapsed, quietPeriod)
	}
	f.expectConnectionsAlive(conns)
}

func TestDrainWaitFailures(t *testing.T) {
	t.Parallel()
	f := newDrainFixture(t, "tcp", time.Hour)
	conns := f.mustOpenConnections(netlab.IPv4, 1)
	f.mustAddReplacementAndDrain()
	start := time.Now()
	f.startDrainCommand("--wait", "--timeout", "2s").expectExit(exitFailure, `timed out after 2s; the drain continues`)
	if elapsed := time.Since(start); elapsed < 2*time.Second || f.getProgress().Safe {
		t.Errorf("the command timed out after %s with progress %+v, expected 2s and not safe", elapsed, f.getProgress())
	}

	drainWait := f.startDrainCommand("--wait")
	f.mustRun("backend", "enable", webService, f.drainedAddr)
	drainWait.expectExit(exitFailure, `enabled during the wait`)

	stateBefore := f.describeState()
	for flags, cause := range map[string]string{
		"--timeout 1s":         `needs --wait`,
		"--quiet-for -1s":      `must be positive`,
		"--wait --timeout -1s": `must be positive`,
	} {
		command := f.newCommandLine(fmt.Sprint("backend drain web ", f.drainedAddr, " ", flags))
		expectFailure(t, command, exitUsage, cause)
	}
	f.startDrainCommand("--wait", "--dry-run").expectExit(exitSuccess)
	f.expectState(stateBefore)
	f.expectConnectionsAlive(conns)
}

// After SIGSTOP the kernel still accepts connections on the control socket, but the daemon answers no request.
func TestDrainWaitTimesOutWhileDaemonIsStopped(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	for name, signal := range map[string]syscall.Signal{"SIGSTOP": syscall.SIGSTOP, "SIGTERM": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newDrainFixture(t, "tcp", time.Hour)
			f.mustConnect(netlab.IPv4)
			f.mustAddReplacement()
			startedBeforeSignal := f.startDrainCommand("--wait", "--timeout", timeout)
			testutil.Must(t, f.daemon.Signal(signal))
			startedAfterSignal := startCommand(t,
				f.newCommand("backend", "drain", webService, f.drainedAddr, "--wait", "--timeout", timeout))
			startedBeforeSignal.expectExit(exitFailure, `after 3s`)
			startedAfterSignal.expectExit(exitFailure)
		})
	}
}

func TestIdleConnectionsSurviveFullFlowTable(t *testing.T) {
	t.Parallel()
	const maxFlows = 300
	const unrecordedMetric = "lbctl_service_unrecorded_packets_total"
	env := newTestEnv(t, netlab.Config{Backends: 3}, "--max-flows", fmt.Sprint(maxFlows), "--http", httpAddress)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:1])
	idleConns := env.mustOpenConnections(netlab.IPv4, 100)
	env.mustRun("backend", "add", webService, env.getBackendIPv4(1), env.getBackendIPv4(2))
	idleConns = append(idleConns, env.mustOpenConnections(netlab.IPv4, 100)...)
	env.mustRun("backend", "drain", webService, env.getBackendIPv4(0))
	if actual := env.getMetric(unrecordedMetric); actual != 0 {
		t.Errorf("%s = %.0f before the table is full, expected 0", unrecordedMetric, actual)
	}

	env.mustSampleBackends(netlab.IPv4, 10*maxFlows)
	env.expectConnectionsAlive(idleConns)
	if actual := env.getMetric(unrecordedMetric); actual < 5*maxFlows {
		t.Errorf("%s = %.0f, expected at least %d", unrecordedMetric, actual, 5*maxFlows)
	}
	expectMatch(t, env.mustRun("status"), `--max-flows`)
}
