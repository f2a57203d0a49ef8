package e2e

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. Each flow
// hashes to a slot of its service's slot table, and the slot's owner is a backend.

// A killPoint is the step of a configuration change at which a test kills the daemon. The daemon stores a change by
// writing a temporary file and renaming it over the service's file. It then installs the slot table, and then replies.
type killPoint int

const (
	// killBeforeStore kills the daemon when it creates the temporary file.
	killBeforeStore killPoint = iota
	// killAfterStore kills the daemon when it renames the temporary file.
	killAfterStore
	// killDuringInstall kills the daemon at a random time after the rename.
	killDuringInstall
	killPointCount
)

// watchServiceFiles returns an inotify instance that reports the first event in eventMask for the directory of the
// stored services.
func (env *testEnv) watchServiceFiles(eventMask uint32) *os.File {
	env.t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	testutil.Must(env.t, err)
	watcher := os.NewFile(uintptr(fd), "inotify")
	env.t.Cleanup(func() { watcher.Close() })
	_, err = unix.InotifyAddWatch(fd, filepath.Join(env.installation.StateDir, "services"), eventMask|unix.IN_ONESHOT)
	testutil.Must(env.t, err)
	return watcher
}

// killDaemonOnEvent makes the kernel send SIGKILL to the daemon when watcher gets an event. The kernel sends the
// signal within the daemon's own system call, so the moment of the kill does not depend on scheduling.
func (env *testEnv) killDaemonOnEvent(watcher *os.File) {
	env.t.Helper()
	env.mustControlSocket(watcher, func(fd int) error {
		for _, setting := range [][2]int{
			{unix.F_SETFL, unix.O_ASYNC | unix.O_NONBLOCK},
			{unix.F_SETOWN, env.daemon.PID()},
			{unix.F_SETSIG, int(unix.SIGKILL)},
		} {
			if _, err := unix.FcntlInt(uintptr(fd), setting[0], setting[1]); err != nil {
				return err
			}
		}
		return nil
	})
}

// runAndKillDaemon runs an lbctl command and kills the daemon at the given killPoint. For killDuringInstall,
// installDelay is the time from the rename to the kill. It reports whether the command succeeded.
func (env *testEnv) runAndKillDaemon(point killPoint, installDelay time.Duration, args []any) (isAcknowledged bool) {
	env.t.Helper()
	eventMask := uint32(unix.IN_MOVED_TO)
	if point == killBeforeStore {
		eventMask = unix.IN_CREATE
	}
	watcher := env.watchServiceFiles(eventMask)
	if point == killBeforeStore || point == killAfterStore {
		env.killDaemonOnEvent(watcher)
	}
	command := startCommand(env.t, env.newCommand(args...))
	testutil.Must(env.t, watcher.SetReadDeadline(time.Now().Add(netlab.DefaultTimeout)))
	_, err := watcher.Read(make([]byte, 4096))
	testutil.Must(env.t, err)
	if point == killDuringInstall {
		time.Sleep(installDelay)
	}
	env.daemon.Kill()
	testutil.Must(env.t, watcher.Close())
	return command.waitForExit() == exitSuccess
}

func (env *testEnv) expectOwnedSlotCount(expected int) {
	env.t.Helper()
	actual := 0
	for _, backend := range env.listBackends() {
		actual += backend.Slots
	}
	if actual != expected {
		env.t.Fatalf("the backends own %d slots, expected %d", actual, expected)
	}
}

// The test kills the daemon at each of the three kill points, in each of five kinds of configuration change. A second
// balancer, which gets the same changes and is never killed, provides the expected state.
func TestKillDuringChangeLosesNothing(t *testing.T) {
	t.Parallel()
	// A slot table of this size takes long enough to install that a kill can interrupt it.
	slotCount := chooseSize(262_147, 655_373)
	const changeCount = 5
	env := newEnvForPath(t, l2IPv4, 4)
	reference := env.mustStartSecondBalancer()
	for _, balancer := range []*testEnv{env, reference} {
		balancer.mustAddWebService(l2IPv4, "tcp", env.Backends[:3], "--slots", slotCount)
	}
	conns := env.mustOpenConnections(netlab.IPv4, 100)
	random := rand.New(rand.NewPCG(5, 2))

	for round := range changeCount * int(killPointCount) {
		point := killPoint(round) % killPointCount
		change := [changeCount][]any{
			{"backend", "add", webService, env.getBackendIPv4(3)},
			{"backend", "drain", webService, env.getBackendIPv4(1)},
			{"backend", "set", webService, env.getBackendIPv4(2), "--weight", 2 + round},
			{"backend", "remove", webService, env.getBackendIPv4(3)},
			{"backend", "enable", webService, env.getBackendIPv4(1)},
		}[round%changeCount]
		stateBefore := reference.describeState()
		start := time.Now()
		reference.mustRun(change...)
		installDelay := time.Duration(0.7 * random.Float64() * float64(time.Since(start)))
		stateAfter := reference.describeState()

		isAcknowledged := env.runAndKillDaemon(point, installDelay, change)
		// At the first two kill points, the daemon dies before it replies, so the command must fail.
		if isAcknowledged && point != killDuringInstall {
			t.Fatalf("lbctl %v succeeded, expected the kill at point %d to interrupt it", change, point)
		}
		t.Logf("kill point %d, change %v, acknowledged: %t", point, change, isAcknowledged)
		env.expectConnectionsAlive(conns)

		env.mustStartDaemon()
		env.expectOwnedSlotCount(slotCount)
		if point == killBeforeStore {
			env.expectState(stateBefore)
			env.mustRun(change...)
		}
		env.expectState(stateAfter)
		// New connections are opened only while env.Backends[3] is not in the service, because a later round removes
		// that backend and would break its connections.
		if round%changeCount >= 3 {
			conns = append(conns, env.mustOpenConnections(netlab.IPv4, 20)...)
		}
	}
	env.expectConnectionsAlive(conns)
}
