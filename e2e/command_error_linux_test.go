package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

func TestInvalidChangesAreRejectedAndChangeNothing(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 3, RoutedBackends: 1})
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:2])
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	stateBefore := env.describeState()
	member := env.getBackendIPv4(0).String()
	nonMember := env.getBackendIPv4(2).String()
	behindRouter := env.getBackendIPv4(3).String()

	for _, test := range []struct {
		commandLine   string
		status        int
		cause, remedy string
	}{
		{"service add 203.0.113.256:80", exitUsage, `203\.0\.113\.256`, `use the form`},
		{"service add 203.0.113.2", exitUsage, `port`, `use the form`},
		{"service add 203.0.113.2:65536", exitUsage, `port`, `use the form`},
		{"service add 2001:db8:f::2:80", exitUsage, `2001:db8:f::2:80`, `\[2001:db8::1\]:`},
		{"service add 203.0.113.2:80/sctp", exitUsage, `sctp`, `/tcp.*/udp`},
		{"service add 203.0.113.2:80 --mode bogus", exitUsage, `bogus`, `l2.*ipip`},
		{"service add 203.0.113.2:80 --name 10.0.0.1", exitUsage, `no IP address`, `--help`},
		{"service add 203.0.113.2:80 --health none --name web", exitFailure, `"web" belongs to`, `choose another`},
		{"service add 203.0.113.1:80 --health none --hash jump", exitFailure, `already exists`, `service set`},
		{"service set shop --hash jump", exitFailure, `no service "shop"`, `service list`},
		{"service set web --slots 1000", exitUsage, `not a prime`, `--help`},
		{"service remove 203.0.113.1", exitUsage, `not an IP address and a port`, `--help`},
		{"backend list shop", exitFailure, `no service "shop"`, `service list`},
		{"backend add shop " + nonMember, exitFailure, `no service "shop"`, `service list`},
		{"backend add 203.0.113.1:80/udp " + nonMember, exitFailure, `no service .*/udp`, `service list`},
		{"backend add web " + nonMember + " 192.0.2", exitUsage, `not an IP address`, `use the form`},
		{"backend add web " + nonMember + ":80", exitFailure, `port`, `specify only ` + nonMember},
		{"backend add web " + nonMember + " --weight -1", exitUsage, `from 0 to 65535`, `--help`},
		{"backend add web " + nonMember + " --weight 1.5", exitUsage, `expected an integer`, `--help`},
		{"backend add web " + nonMember + " " + behindRouter, exitFailure, behindRouter + `.* link`, `--mode ipip`},
		{"backend add web " + behindRouter + " --dry-run", exitFailure, behindRouter + `.* link`, `--mode ipip`},
		{"backend drain web " + member + " " + nonMember, exitFailure, `no backend ` + nonMember, `backend list`},
		{"backend set web " + member, exitUsage, `weight`, `--help`},
		{"unload", exitFailure, `running lbctl daemon`, `stop that daemon`},
	} {
		expectFailure(t, env.newCommandLine(test.commandLine), test.status, test.cause, test.remedy)
		env.expectState(stateBefore)
	}
	env.expectConnectionsAlive(conns)

	env.mustKillAndRestartDaemon()
	env.expectState(stateBefore)
}

// newUnprivilegedCommand is like newCommandLine, but the command runs as the user nobody.
func (env *testEnv) newUnprivilegedCommand(line string) *netlab.Cmd {
	env.t.Helper()
	const nobodyID = 65534
	// The user nobody may lack access to the binary's directory, so the binary is run through a file descriptor.
	binary, err := os.Open(env.commandBinary)
	testutil.Must(env.t, err)
	env.t.Cleanup(func() { binary.Close() })
	cmd := env.newCommandLine(line)
	cmd.ExtraFiles = []*os.File{binary}
	cmd.Path = "/proc/self/fd/3"
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobodyID, Gid: nobodyID}
	return cmd
}

func TestMissingPrivilegesAreExplained(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{})
	for _, line := range []string{
		"run --interface eth0", "decap --interface eth0 --from 192.0.2.0/24", "unload", "demo", "demo --keep",
	} {
		expectFailure(t, env.newUnprivilegedCommand(line), exitFailure, `privileges|root`, `sudo`)
	}
	env.expectUnloaded()
}

func TestOtherUsersCannotOpenControlSocket(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{Backends: 1})
	// Every user may enter this directory, so only the socket's own mode can deny access.
	socketDir, err := os.MkdirTemp("", "lbctl-e2e")
	testutil.Must(t, err)
	defer os.RemoveAll(socketDir)
	testutil.Must(t, os.Chmod(socketDir, 0o755))
	env.installation.Socket = filepath.Join(socketDir, "lbctl.sock")
	env.mustStartDaemon()
	env.mustAddWebService(l2IPv4, "tcp", env.Backends)
	stateBefore := env.describeState()

	for _, line := range []string{"status", "service remove web"} {
		expectFailure(t, env.newUnprivilegedCommand(line), exitFailure, `permission denied`, `sudo`)
	}
	env.expectState(stateBefore)
	socketInfo, err := os.Stat(env.installation.Socket)
	testutil.Must(t, err)
	if socketInfo.Mode().Perm()&0o077 != 0 {
		t.Errorf("socket mode = %s, expected no access for group and others", socketInfo.Mode())
	}
}
