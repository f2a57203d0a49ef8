package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The spec is the configuration of services and backends that the daemon stores on disk. Pins are the files in the BPF
// file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl unload" removes them.

func TestCorruptSpecFailsStartAndIsNotOverwritten(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2)
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	stateBefore := env.describeState()
	env.daemon.Kill()
	serviceFiles, err := filepath.Glob(filepath.Join(env.installation.StateDir, "services", "*.json"))
	if err != nil || len(serviceFiles) != 1 {
		t.Fatalf("service files = %v (error: %v), expected one", serviceFiles, err)
	}
	serviceFile := serviceFiles[0]
	intact := mustReadFile(t, serviceFile)
	expectStartFails := func(corrupt string) {
		t.Helper()
		testutil.Must(t, os.WriteFile(serviceFile, []byte(corrupt), 0o600))
		expectFailure(t, env.newDaemonCommand(), exitFailure, regexp.QuoteMeta(serviceFile), `restore the file`)
		if actual := mustReadFile(t, serviceFile); actual != corrupt {
			t.Errorf("the failed start changed the file from %q to %q", corrupt, actual)
		}
	}
	expectStartFails(intact[:len(intact)/2])
	expectStartFails("")
	env.expectConnectionsAlive(conns)

	// Without pinned maps, as after a reboot, the start must fail too.
	env.mustRun("unload")
	expectStartFails(string(make([]byte, len(intact))))
	env.expectUnloaded()

	testutil.Must(t, os.WriteFile(serviceFile, []byte(intact), 0o600))
	env.mustStartDaemon()
	env.expectState(stateBefore)
	env.expectConnectionsAlive(conns)
}

// mustFillStateDisk shrinks the tmpfs that holds the state directory, and fills it with a file, whose path it returns.
func (env *testEnv) mustFillStateDisk() (fillerPath string) {
	env.t.Helper()
	mountRoot := filepath.Dir(env.installation.StateDir)
	mountFD, err := unix.Fspick(unix.AT_FDCWD, mountRoot, unix.FSPICK_CLOEXEC)
	testutil.Must(env.t, err)
	defer unix.Close(mountFD)
	testutil.Must(env.t, unix.FsconfigSetString(mountFD, "size", "1m"))
	testutil.Must(env.t, unix.FsconfigReconfigure(mountFD))
	fillerPath = filepath.Join(mountRoot, "filler")
	if err := os.WriteFile(fillerPath, make([]byte, 2<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		env.t.Fatalf("write 2 MiB to a 1 MiB file system: error %v, expected ENOSPC", err)
	}
	return fillerPath
}

func TestFullDiskRejectsChangesAndLosesNothing(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, l2IPv4, 3)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:2])
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	stateBefore := env.describeState()
	fillerPath := env.mustFillStateDisk()
	addBackend := []any{"backend", "add", webService, env.getBackendIPv4(2)}
	addService := []any{"service", "add", "203.0.113.9:80", "--health", "none"}
	for _, args := range [][]any{addBackend, addService} {
		expectFailure(t, env.newCommand(args...), exitFailure, `no space left`, `check the space`)
	}
	env.expectState(stateBefore)
	env.mustKillAndRestartDaemon()
	env.expectState(stateBefore)

	testutil.Must(t, os.Remove(fillerPath))
	env.mustRun(addBackend...)
	env.expectEvenDistribution(netlab.IPv4, env.Backends)
	env.expectConnectionsAlive(conns)
}
