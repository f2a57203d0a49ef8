package e2e

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// startCapture starts "lbctl capture", and returns when the daemon has begun to capture packets.
func (env *testEnv) startCapture(args ...any) *runningCommand {
	env.t.Helper()
	capture := startCommand(env.t, env.newCommand(append([]any{"capture"}, args...)...))
	capture.waitForOutput(&capture.stderr, "^Capturing")
	return capture
}

func TestCaptureShowsVerdicts(t *testing.T) {
	t.Parallel()
	env := newEnvForPath(t, ipipIPv4, 1)
	env.mustAddTCPAndUDPServices(ipipIPv4, env.Backends)
	vip := netlab.VIP[netlab.IPv4]
	client := env.Client.Addr[netlab.IPv4]
	backend := env.getBackendIPv4(0)

	capture := env.startCapture("-c", 3)
	env.expectPingReply(vip, newPayload(10))
	env.mustSend(env.mustOpenUDPFlowTo(getVIPAddrPort(netlab.IPv4, discardPort)), newPayload(10))
	env.mustConnectAndClose(netlab.IPv4)
	capture.expectExit(exitSuccess, `3 captured, 0 lost\.\n$`)
	expectMatch(t, capture.stdout.String(),
		fmt.Sprintf(`eth0 icmp %s > %s, \d+ bytes: answered`, client, vip),
		`:9, 52 bytes: dropped as no_service`,
		fmt.Sprintf(`tcp %s:\d+ > %s:80 SYN, 74 bytes: forwarded to %s\n`, client, vip, backend))

	capture = env.startCapture(webService, "--drop", "too_big", "--client", client, "--backend", backend, "--json",
		"-c", 1)
	testutil.Must(t, env.mustConnect(netlab.IPv4).Upload(100_000))
	capture.expectExit(exitSuccess)
	var packet api.Packet
	testutil.Must(t, json.Unmarshal([]byte(capture.stdout.String()), &packet))
	const fullFrameSize, defaultSnapLength = 1514, 128
	if packet.Verdict != api.Dropped || !packet.Reported || packet.Length != fullFrameSize ||
		len(packet.Frame) != defaultSnapLength || time.Since(packet.Time).Abs() > time.Minute {
		t.Errorf("captured %+v, expected a recent, full-sized frame that was dropped with an ICMP error", packet)
	}

	expectFailure(t, env.newCommandLine("capture --drop bogus"), exitUsage, "no_service")
	expectFailure(t, env.newCommandLine("capture -s 100000"), exitUsage, "9216")
	expectFailure(t, env.newCommandLine("capture other"), exitFailure, "no service")
}

func TestTsharkReadsCaptureFile(t *testing.T) {
	t.Parallel()
	tshark := testutil.RequireProgram(t, "tshark")
	env := newEnvForPath(t, gueIPv6, 1)
	env.mustAddWebService(gueIPv6, "udp", env.Backends)
	captureFile := filepath.Join(t.TempDir(), "capture.pcapng")
	capture := env.startCapture("-w", captureFile, "-c", 2)
	env.mustSend(env.mustOpenUDPFlow(netlab.IPv6), newPayload(1001))
	env.mustSend(env.mustOpenUDPFlowTo(getVIPAddrPort(netlab.IPv6, discardPort)), newPayload(2))
	capture.expectExit(exitSuccess)

	args := []string{"-n", "-r", captureFile, "-o", "udp.check_checksum:true", "-T", "fields"}
	for _, field := range []string{
		"frame.interface_name", "frame.cap_len", "ipv6.hlim", "udp.dstport", "udp.checksum.status", "frame.comment",
	} {
		args = append(args, "-e", field)
	}
	output, err := exec.Command(tshark, args...).Output()
	testutil.Must(t, err)
	expected := []string{
		fmt.Sprintf("eth0\t1063\t63\t80\t1\tforwarded to %s\n", env.Backends[0].Addr[netlab.IPv6]),
		"eth0\t64\t63\t9\t1\tdropped as no_service\n",
	}
	if actual := slices.Sorted(strings.Lines(string(output))); !slices.Equal(actual, expected) {
		t.Errorf("tshark printed %q, expected %q", actual, expected)
	}
}

// A capture attaches a variant of the XDP program. The regular program must be attached again when the capture ends.
func TestCaptureEndsWithItsClientOrTheDaemon(t *testing.T) {
	t.Parallel()
	const killedBySignal = -1
	env := newWebEnv(t, 1)
	conns := env.mustOpenConnections(netlab.IPv4, 3)
	regularProgramID := env.getXDPProgramID(env.Balancer.Eth0)
	isRegularProgramAttached := func() bool { return env.getXDPProgramID(env.Balancer.Eth0) == regularProgramID }
	for _, test := range []struct {
		signal        os.Signal
		status        int
		stderrPattern string
	}{{os.Kill, killedBySignal, ""}, {os.Interrupt, exitSuccess, `0 lost\.\n$`}} {
		capture := env.startCapture()
		env.expectConnectionsAlive(conns)
		if isRegularProgramAttached() {
			t.Fatal("the regular XDP program is attached during a capture")
		}
		expectFailure(t, env.newCommand("capture"), exitFailure, "another capture")
		testutil.Must(t, capture.Process.Signal(test.signal))
		capture.expectExit(test.status, test.stderrPattern)
		testutil.WaitUntil(t, "the regular XDP program to be attached", isRegularProgramAttached)
	}

	capture := env.startCapture()
	env.daemon.Kill()
	capture.expectExit(exitFailure, "the daemon stopped")
	env.expectConnectionsAlive(conns)

	env.mustStartDaemon()
	regularProgramID = env.getXDPProgramID(env.Balancer.Eth0)
	capture = env.startCapture()
	env.mustStopDaemon()
	capture.expectExit(exitFailure, "the daemon is stopping")
	if !isRegularProgramAttached() {
		t.Error("the stopped daemon left the capture's XDP program attached")
	}
	env.expectConnectionsAlive(conns)
}
