package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Pins are the files in the BPF file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl
// unload" removes them. The host file is the daemon's YAML configuration file.

// expectNoDirectoriesCreated expects that a rejected start created neither the pin nor the state directory.
func (env *testEnv) expectNoDirectoriesCreated() {
	env.t.Helper()
	for _, dir := range []string{env.installation.PinDir, env.installation.StateDir} {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			env.t.Errorf("stat %s: error %v, expected the directory not to exist", dir, err)
		}
	}
}

func TestInvalidSetupIsRejected(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{})
	for _, test := range []struct {
		commandLine   string
		status        int
		cause, remedy string
	}{
		{"status", exitFailure, `no daemon`, `lbctl run`},
		{"run --interface eth0 --max-flows 100000001", exitUsage, `--max-flows 100000001`, `1 to 100000000`},
		{"run --interface eth9", exitFailure, `eth9`, `ip link`},
		{"run --interface eth0 --pin-dir " + t.TempDir(), exitFailure, `not on a bpffs`, `mount`},
		{"decap --interface eth0 --from 192.0.2.0/33", exitUsage, `192\.0\.2\.0/33`, `expected a value like`},
	} {
		expectFailure(t, env.newCommandLine(test.commandLine), test.status, test.cause, test.remedy)
	}
	env.expectUnloaded()
}

func TestSecondDaemonIsRejected(t *testing.T) {
	t.Parallel()
	env := newWebEnv(t, 2)
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	stateBefore := env.describeState()
	other, err := env.Balancer.Install(lbctlBinary)
	testutil.Must(t, err)
	otherSocket := "--socket " + other.Socket
	otherPaths := otherSocket + " --state-dir " + other.StateDir + " --pin-dir " + other.PinDir
	for _, test := range []struct{ flags, cause, remedy string }{
		{"", `another lbctl daemon`, `stop that daemon`},
		{otherSocket, `running lbctl daemon`, `stop that daemon`},
		{otherPaths, `another XDP program`, `--pin-dir`},
	} {
		run := env.newCommandLine("run --interface eth0 --max-flows 100000 " + test.flags)
		expectFailure(t, run, exitFailure, test.cause, test.remedy)
		env.expectState(stateBefore)
		env.expectConnectionsAlive(conns)
	}
}

func TestForeignXDPProgramIsNotReplaced(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{SecondLANBackends: 1})
	eth1 := netlab.Interface{Host: env.Balancer.Host, Name: "eth1"}
	testutil.Must(t, eth1.AttachPassProgram())
	foreignID := env.getXDPProgramID(eth1)
	for _, cmd := range []*netlab.Cmd{
		env.newDaemonCommand(), env.newCommandLine("decap --interface eth1 --from 192.0.2.0/24"),
	} {
		expectFailure(t, cmd, exitFailure, `eth1.* another XDP program`, `xdp off`)
		env.expectUnloaded()
		if actual := env.getXDPProgramID(eth1); actual != foreignID {
			t.Errorf("lbctl %v replaced XDP program %d with %d", cmd.Args[1:], foreignID, actual)
		}
	}
}

func TestForeignPinsAreNotRemoved(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{})
	foreignDir := filepath.Join(env.installation.PinDir, "maps", "other-tool")
	testutil.Must(t, os.MkdirAll(foreignDir, 0o700))
	env.mustStartDaemon()
	env.mustStopDaemon()
	env.mustRun("unload")
	_, err := os.Stat(foreignDir)
	testutil.Must(t, err)
}

func TestFailedStartDoesNotAffectForwarding(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, netlab.Config{Backends: 2, SecondLANBackends: 1})
	env.mustAddWebService(l2IPv4, "tcp", env.Backends[:2])
	conns := env.mustOpenConnections(netlab.IPv4, 20)
	env.mustStopDaemon()
	// If this configuration were installed, no backend would have a next hop, because the backends are on eth0.
	run := env.newCommandLine("run --interface eth1 --max-flows 100000 --socket /dev/null/socket")
	expectFailure(t, run, exitFailure, `control socket`, `--socket`)
	env.expectConnectionsAlive(conns)
}

func TestHTTPPortInUseFailsStartWithoutChanges(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{})
	listener, err := env.Balancer.Listen(netip.MustParseAddrPort(httpAddress))
	testutil.Must(t, err)
	defer listener.Close()
	env.daemonFlags = []string{"--http", httpAddress}
	expectFailure(t, env.newDaemonCommand(), exitFailure, `--http 127.0.0.1:9100.*already in use`, `free port`)
	env.expectNoDirectoriesCreated()
}

func TestDaemonListensOnNoTCPPortByDefault(t *testing.T) {
	t.Parallel()
	testutil.RequireProgram(t, "ss")
	env := newTestEnv(t, netlab.Config{})
	if listeners := env.mustRunShell(env.Balancer.Host, "ss -Hltn"); listeners != "" {
		t.Errorf("TCP listeners without --http:\n%s", listeners)
	}
}

// BGP needs a 32-bit router ID, which the daemon takes from an IPv4 address unless the host file sets router_id.
func TestIPv6OnlyHostWithoutRouterIDFailsStartWithoutChanges(t *testing.T) {
	t.Parallel()
	env := newStoppedEnv(t, netlab.Config{Backends: 2})
	env.mustRunShell(env.Balancer.Host, "ip -4 address flush dev eth0")
	hostFile := mustWriteTempFile(t, "lbctl.yaml", fmt.Sprintf("bgp: {asn: %d, peers: [{address: %q, asn: %d}]}",
		testutil.BalancerASN, env.LAN.Gateway[netlab.IPv6], testutil.RouterASN))
	expectRejectedStart := func() {
		t.Helper()
		// If the start were not rejected, this --max-flows would also resize any existing flow table.
		env.daemonFlags = []string{"--config", hostFile, "--max-flows", "50000"}
		expectFailure(t, env.newDaemonCommand(), exitFailure, `IPv4 address`, `router_id`)
		env.daemonFlags = nil
	}
	expectRejectedStart()
	env.expectUnloaded()

	env.mustStartDaemon()
	env.mustAddWebService(l2IPv6, "tcp", env.Backends)
	conns := env.mustOpenConnections(netlab.IPv6, 20)
	env.mustStopDaemon()
	programID := env.getXDPProgramID(env.Balancer.Eth0)
	pins := env.listPins("*/*")
	expectRejectedStart()
	if actual := env.getXDPProgramID(env.Balancer.Eth0); actual != programID {
		t.Errorf("the rejected start replaced XDP program %d with %d", programID, actual)
	}
	if actual := env.listPins("*/*"); !slices.Equal(actual, pins) {
		t.Errorf("the rejected start changed the pins from %v to %v", pins, actual)
	}
	env.expectConnectionsAlive(conns)
}
