package e2e

import (
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv is a lab network (client, router, backends) together with one balancer host that runs lbctl.
// Its methods fail the test on any error. Environments share no state, so tests can run in parallel.
type testEnv struct {
	*netlab.Network
	t testing.TB

	// installation holds the balancer's socket path, state directory and pin directory.
	installation *netlab.Installation
	// daemon is the most recently started daemon process.
	daemon *netlab.Daemon
	// daemonBinary is the binary that the next daemon runs, and commandBinary is the binary that all other lbctl
	// commands run. Both default to lbctlBinary.
	daemonBinary, commandBinary string
	// The next daemon starts with one --interface flag for each of interfaces, and with the flags in daemonFlags.
	interfaces, daemonFlags []string

	// installations caches the lbctl paths of each host. All testEnvs of one network share this map.
	installations map[*netlab.Host]*netlab.Installation
}

// newTestEnv builds a network and starts the daemon on its balancer.
func newTestEnv(t testing.TB, config netlab.Config, daemonFlags ...string) *testEnv {
	t.Helper()
	env := newStoppedEnv(t, config)
	env.daemonFlags = daemonFlags
	env.mustStartDaemon()
	return env
}

// newStoppedEnv builds a network without starting a daemon.
func newStoppedEnv(t testing.TB, config netlab.Config) *testEnv {
	t.Helper()
	env := &testEnv{
		Network:       testutil.NewNetwork(t, config),
		t:             t,
		daemonBinary:  lbctlBinary,
		commandBinary: lbctlBinary,
		interfaces:    []string{"eth0"},
		installations: map[*netlab.Host]*netlab.Installation{},
	}
	if config.SecondLANBackends > 0 {
		env.interfaces = append(env.interfaces, "eth1")
	}
	env.installation = env.getInstallation(env.Balancer.Host)
	return env
}

// useBinary selects the binary for both the next daemon and all later commands.
func (env *testEnv) useBinary(path string) {
	env.daemonBinary = path
	env.commandBinary = path
}

// withTest returns a copy of env that reports failures to t, a subtest or a sub-benchmark.
func (env *testEnv) withTest(t testing.TB) *testEnv {
	subtestEnv := *env
	subtestEnv.t = t
	return &subtestEnv
}

// mustAddBalancer adds a balancer host to the LAN, and returns an environment whose Balancer is that host.
// It starts no daemon, and the router has no route through the new host.
func (env *testEnv) mustAddBalancer(name string) *testEnv {
	env.t.Helper()
	added := *env
	added.Network = new(*env.Network)
	added.Balancer = env.mustAddNode(name, env.LAN, netlab.NativeXDP)
	added.installation = env.getInstallation(added.Balancer.Host)
	added.daemon = nil
	return &added
}

// mustStartSecondBalancer is mustAddBalancer followed by mustStartDaemon.
func (env *testEnv) mustStartSecondBalancer() *testEnv {
	env.t.Helper()
	second := env.mustAddBalancer("balancer2")
	second.mustStartDaemon()
	return second
}

func (env *testEnv) mustAddNode(name string, segment *netlab.Segment, kind netlab.LinkKind) *netlab.Node {
	env.t.Helper()
	node, err := env.AddNode(name, segment, kind)
	testutil.Must(env.t, err)
	return node
}

// getInstallation returns the lbctl paths of host, and creates them on first use.
func (env *testEnv) getInstallation(host *netlab.Host) *netlab.Installation {
	env.t.Helper()
	if env.installations[host] == nil {
		installation, err := host.Install(lbctlBinary)
		testutil.Must(env.t, err)
		env.installations[host] = installation
	}
	return env.installations[host]
}

// getRunFlags returns all flags of "lbctl run". The flow table is smaller than the default, to start faster;
// a --max-flows in daemonFlags overrides that size.
func (env *testEnv) getRunFlags() []string {
	flags := slices.Concat([]string{"--max-flows", "100000"}, env.daemonFlags)
	for _, name := range env.interfaces {
		flags = append(flags, "--interface", name)
	}
	return flags
}

// newDaemonCommand returns the "lbctl run" that mustStartDaemon would start, for tests in which the start fails.
func (env *testEnv) newDaemonCommand() *netlab.Cmd {
	return env.installation.WithBinary(env.daemonBinary).Command(slices.Concat([]string{"run"}, env.getRunFlags())...)
}

// mustStartDaemon starts a daemon and waits until it responds on its control socket. If the test fails, the daemon's
// log is printed.
func (env *testEnv) mustStartDaemon() {
	env.t.Helper()
	daemon, err := env.installation.WithBinary(env.daemonBinary).StartDaemon(env.getRunFlags()...)
	testutil.Must(env.t, err)
	env.daemon = daemon
	env.t.Cleanup(func() {
		daemon.Kill()
		if env.t.Failed() {
			env.t.Logf("daemon log of %s:\n%s", env.Balancer.Name, daemon.WaitForLog())
		}
	})
}

// mustStopDaemon sends SIGTERM, and expects the daemon to exit with status 0.
func (env *testEnv) mustStopDaemon() {
	env.t.Helper()
	testutil.Must(env.t, env.daemon.Stop())
}

// mustRestartDaemon stops the daemon with SIGTERM and starts a new one.
func (env *testEnv) mustRestartDaemon() {
	env.t.Helper()
	env.mustStopDaemon()
	env.mustStartDaemon()
}

// mustKillAndRestartDaemon ends the daemon with SIGKILL and starts a new one.
func (env *testEnv) mustKillAndRestartDaemon() {
	env.t.Helper()
	env.daemon.Kill()
	env.mustStartDaemon()
}
