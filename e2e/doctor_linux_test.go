package e2e

import (
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// "lbctl doctor" diagnoses the host and the backends. A finding can include a shell command that fixes it. A testEnv
// (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

func requireDoctorTestPrograms(t *testing.T) {
	t.Helper()
	for _, program := range []string{"ethtool", "nsenter", "setarch", "setpriv", "sysctl", "unshare"} {
		testutil.RequireProgram(t, program)
	}
}

// getDoctorOutput returns the combined output of "lbctl doctor", whether or not it finds a fault.
func (env *testEnv) getDoctorOutput() string {
	output, _ := env.newCommand("doctor").CombinedOutput() // A fault causes exit status 1.
	return string(output)
}

// A doctorRunner runs "lbctl doctor" on the balancer.
type doctorRunner struct {
	*testEnv
	// wrapper is a command prefix under which lbctl runs, such as setpriv. flags are appended to "lbctl doctor".
	wrapper, flags string
}

// listProblems returns the findings that are not OK, except those of the check "daemon", which notes that no daemon is
// running.
func (d doctorRunner) listProblems() []api.Finding {
	d.t.Helper()
	output := d.mustRunShell(d.Balancer.Host, `%s "$0" doctor --json %s 2>/dev/null || echo "status $?"`,
		d.wrapper, d.flags)
	output, hasFailed := strings.CutSuffix(output, "status 1\n")
	var diagnosis api.Diagnosis
	testutil.Must(d.t, json.Unmarshal([]byte(output), &diagnosis))
	hasFault := slices.ContainsFunc(diagnosis.Findings, func(finding api.Finding) bool {
		return finding.Level == api.Fault
	})
	if hasFailed != hasFault {
		d.t.Errorf("exit status 1: %t, but a fault was found: %t\n%s", hasFailed, hasFault, output)
	}
	return slices.DeleteFunc(diagnosis.Findings, func(finding api.Finding) bool {
		return finding.Level == api.OK || finding.Check == "daemon"
	})
}

func (d doctorRunner) expectNoProblem() {
	d.t.Helper()
	if problems := d.listProblems(); len(problems) > 0 {
		d.t.Fatalf("findings = %+v, expected none", problems)
	}
}

// waitForOnlyProblem waits until there is exactly one problem, with the given level and check name, and a message
// that contains messagePart.
func (d doctorRunner) waitForOnlyProblem(level api.Level, check, messagePart string) api.Finding {
	d.t.Helper()
	var problems []api.Finding
	defer func() {
		if d.t.Failed() {
			d.t.Logf("last findings: %+v", problems)
		}
	}()
	testutil.WaitUntil(d.t, fmt.Sprintf("the only finding to be %s %s %q", level, check, messagePart), func() bool {
		problems = d.listProblems()
		return len(problems) == 1 && problems[0].Level == level && problems[0].Check == check &&
			strings.Contains(problems[0].Message, messagePart)
	})
	return problems[0]
}

// expectFixWorks calls waitForOnlyProblem, runs the finding's fix command on the host that the finding names, and
// waits until no problem remains.
func (d doctorRunner) expectFixWorks(level api.Level, check, messagePart string) {
	d.t.Helper()
	finding := d.waitForOnlyProblem(level, check, messagePart)
	host := d.Balancer.Host
	for _, backend := range d.Backends {
		if slices.Contains(backend.Addr[:], finding.FixOn) {
			host = backend.Host
		}
	}
	d.mustRunShell(host, "%s", strings.ReplaceAll(finding.Fix, "GATEWAY", d.LAN.Gateway[netlab.IPv4].String()))
	testutil.WaitUntil(d.t, "no finding after "+finding.Fix, func() bool { return len(d.listProblems()) == 0 })
}

func TestDoctorWithoutDaemon(t *testing.T) {
	t.Parallel()
	requireDoctorTestPrograms(t)
	env := newStoppedEnv(t, netlab.Config{})
	doctor := doctorRunner{testEnv: env, flags: "--interface eth0"}
	doctor.expectNoProblem()
	expectMatch(t, env.mustRun("doctor"), `ok +kernel`, `note +daemon +backends were not checked, nor were interfaces`)

	for _, test := range []struct{ wrapper, flags, check, messagePart string }{
		{"setarch --uname-2.6", "--interface eth0", "kernel", "6.1 or later"},
		{"setpriv --bounding-set -net_raw", "", "privileges", "CAP_NET_RAW"},
		{"setpriv --bounding-set -net_admin", "", "privileges", "CAP_NET_ADMIN"},
		{"", "--interface eth9", "interface", "eth9"},
	} {
		doctorRunner{env, test.wrapper, test.flags}.waitForOnlyProblem(api.Fault, test.check, test.messagePart)
	}

	// The fix mounts a bpffs. It runs in a mount namespace of its own, together with the next run of "lbctl doctor".
	pinDirDoctor := doctorRunner{testEnv: env, flags: "--pin-dir " + t.TempDir() + "/pins"}
	mountCommand := pinDirDoctor.waitForOnlyProblem(api.Fault, "bpffs", "not on a bpffs").Fix
	pinDirDoctor.wrapper = fmt.Sprintf(`unshare --mount sh -ec '%s; exec "$@"' sh`, mountCommand)
	pinDirDoctor.expectNoProblem()

	env.mustRunShell(env.Balancer.Host, "ip link set eth0 down")
	doctor.expectFixWorks(api.Fault, "interface", "is down")
	testutil.Must(t, env.Balancer.Eth0.AttachPassProgram())
	doctor.expectFixWorks(api.Fault, "xdp", "another XDP program")
}

func TestDoctorFixesVethPeerSettings(t *testing.T) {
	t.Parallel()
	requireDoctorTestPrograms(t)
	env := newEnvForPath(t, l2IPv4, 1)
	env.mustAddTCPAndUDPServices(l2IPv4, env.Backends)
	doctor := doctorRunner{testEnv: env}
	doctor.expectNoProblem()
	flow := env.mustOpenUDPFlow(netlab.IPv4)
	expectBrokenUntilFixed := func(messagePart string) {
		t.Helper()
		if env.isAnsweredBy(flow, env.Backends[0]) {
			t.Errorf("forwarding works, expected the fault %q to break it", messagePart)
		}
		doctor.expectFixWorks(api.Fault, "offloads", messagePart)
		env.mustQueryBackend(flow)
	}
	vethPeer := env.LAN.Ports[0].Name

	env.mustRunShell(env.Router, "ip link set dev %s xdpdrv off; ethtool -K %[1]s gro off", vethPeer)
	expectBrokenUntilFixed("drops every frame that XDP transmits")

	env.mustRunShell(env.Router, "ethtool -K %s tx on", vethPeer)
	env.mustRunShell(env.Client.Host, "ethtool -K eth0 tx on")
	expectBrokenUntilFixed("sends partial checksums")
}

func TestDoctorFixesGROWithGenericXDP(t *testing.T) {
	t.Parallel()
	requireDoctorTestPrograms(t)
	env := newEnvForPathWithConfig(t, l2IPv4, 1, netlab.Config{GenericXDP: true})
	env.mustAddWebService(l2IPv4, "tcp", env.Backends)
	doctor := doctorRunner{testEnv: env}
	doctor.waitForOnlyProblem(api.Note, "xdp", "generic XDP")

	env.mustRunShell(env.Balancer.Host, "ethtool -K eth0-port gro on")
	conn := env.mustConnect(netlab.IPv4)
	go conn.Upload(largeTransferSize) //nolint:errcheck // The upload may stall, and only its drops matter.
	testutil.WaitUntil(t, "packets merged by GRO to be dropped", func() bool { return env.getDropCount("too_big") > 0 })
	problems := doctor.listProblems()
	if len(problems) != 2 || problems[1].Level != api.Fault {
		t.Fatalf("findings = %+v, expected the note about generic XDP and a fault about GRO", problems)
	}

	env.mustRunShell(env.Balancer.Host, "%s", problems[1].Fix)
	doctor.waitForOnlyProblem(api.Note, "xdp", "generic XDP")
	dropsBefore := env.getDropCount("too_big")
	testutil.Must(t, env.mustConnect(netlab.IPv4).Upload(largeTransferSize))
	if dropCount := env.getDropCount("too_big") - dropsBefore; dropCount > 0 {
		t.Errorf("%d too_big drops after the fix, expected 0", dropCount)
	}
}

// mtuWithTunnelHeadroom lets an encapsulated 1,500-byte packet pass, so the doctor has no finding about the MTU.
const mtuWithTunnelHeadroom = 1600

func newDoctorTunnelEnv(t *testing.T, serviceFlags ...any) *testEnv {
	t.Helper()
	requireDoctorTestPrograms(t)
	config := netlab.Config{LANMTU: mtuWithTunnelHeadroom, RoutedLANMTU: mtuWithTunnelHeadroom}
	env := newEnvForPathWithConfig(t, ipipIPv4, 1, config)
	env.mustAddWebService(ipipIPv4, "tcp", env.Backends, serviceFlags...)
	return env
}

func TestDoctorFixesBackendConfiguration(t *testing.T) {
	t.Parallel()
	for _, checkType := range []string{"none", "tcp"} {
		t.Run("health="+checkType, func(t *testing.T) {
			t.Parallel()
			env := newDoctorTunnelEnv(t, "--health", checkType)
			doctor := doctorRunner{testEnv: env}
			doctor.expectNoProblem()
			env.mustRemoveVIPFromLoopback(env.Backends[0], netlab.IPv4)
			doctor.expectFixWorks(api.Fault, "backends", "add the VIP")
			env.mustRunShell(env.Backends[0].Host, "lbctl decap --interface eth0 --remove")
			doctor.expectFixWorks(api.Fault, "backends", "does not decapsulate")
			env.mustConnectAndClose(netlab.IPv4)
		})
	}
}

func TestDoctorFixesL2BackendBehindRouter(t *testing.T) {
	t.Parallel()
	env := newEnvForPathWithConfig(t, l2IPv4, 1, netlab.Config{LANMTU: mtuWithTunnelHeadroom})
	env.mustEnableDecap(env.Backends...)
	env.mustAddWebService(l2IPv4, "tcp", env.Backends)
	env.mustRunShell(env.Balancer.Host, "ip route add %s via %s", env.getBackendIPv4(0), env.LAN.Gateway[netlab.IPv4])
	doctorRunner{testEnv: env}.expectFixWorks(api.Fault, "next-hops", "behind a router")
	env.mustConnectAndClose(netlab.IPv4)
}

func TestDoctorFixesRoutesAndMTUs(t *testing.T) {
	t.Parallel()
	env := newDoctorTunnelEnv(t)
	doctor := doctorRunner{testEnv: env}
	env.mustRunShell(env.Balancer.Host, "ip route delete default")
	doctor.expectFixWorks(api.Fault, "next-hops", "no route")

	env.mustRunShell(env.Balancer.Host, "ip link set eth0 mtu 1500")
	doctor.expectFixWorks(api.Note, "mtu", "up to 1480 bytes")
	testutil.Must(t, env.mustConnect(netlab.IPv4).Upload(100_000))
	if dropCount := env.getDropCount("too_big"); dropCount > 0 {
		t.Errorf("%d too_big drops after the fix, expected 0", dropCount)
	}

	ipv6Service := netlab.VIP.ServerAddr(netlab.IPv6)
	env.mustAddService(ipv6Service, ipip6in4, env.Backends)
	env.mustRun("service", "remove", webService)
	env.mustRunShell(env.Balancer.Host, "ip link set eth0 mtu 1290")
	doctor.expectFixWorks(api.Fault, "mtu", "minimum of 1280")

	const absentBackend = "192.0.2.99"
	env.mustRun("backend", "add", ipv6Service, absentBackend)
	doctor.waitForOnlyProblem(api.Fault, "next-hops", "does not answer ARP")
	env.mustRun("backend", "drain", ipv6Service, absentBackend)
	doctor.expectNoProblem()
}
