package e2e

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbctl/lbctl/internal/demo"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend.

// A demoProcess is "lbctl demo" in a network namespace of its own, with the state needed to detect leaked processes,
// namespaces, files and mounts.
type demoProcess struct {
	*runningCommand
	host *netlab.Host
	// homeDir is the demo's working, home and temporary directory, and its default socket, state and pin path.
	homeDir      string
	mountsBefore string
	// exitPipe reaches EOF when the demo and all of its descendants, which inherit the write end, have exited.
	exitPipe *os.File
}

func startDemo(t *testing.T, flags ...string) *demoProcess {
	t.Helper()
	d := &demoProcess{host: testutil.NewHost(t), homeDir: t.TempDir(), mountsBefore: listBPFAndNamespaceMounts(t)}
	readEnd, writeEnd, err := os.Pipe()
	testutil.Must(t, err)
	defer writeEnd.Close()
	t.Cleanup(func() { readEnd.Close() })
	d.exitPipe = readEnd

	cmd := d.host.Command(lbctlBinary, append([]string{"demo"}, flags...)...)
	cmd.Dir = d.homeDir
	cmd.ExtraFiles = []*os.File{writeEnd}
	// The environment has no PATH, because the demo must need no other program.
	cmd.Env = []string{"GORACE=" + os.Getenv("GORACE")}
	for _, variable := range []string{"TMPDIR", "HOME", "LBCTL_SOCKET", "LBCTL_STATE_DIR", "LBCTL_PIN_DIR"} {
		cmd.Env = append(cmd.Env, variable+"="+d.homeDir)
	}
	d.runningCommand = startCommand(t, cmd)
	return d
}

func listBPFAndNamespaceMounts(t testing.TB) string {
	t.Helper()
	mounts := regexp.MustCompile(`.* - (bpf|nsfs) .*`).FindAllString(mustReadFile(t, "/proc/self/mountinfo"), -1)
	return strings.Join(mounts, "\n")
}

// waitForDemoExit has a timeout of over 5 minutes, although the demo usually takes seconds, because the demo opens
// thousands of connections one after another, and on a loaded machine each of them waits for the scheduler.
func (d *demoProcess) waitForDemoExit() {
	d.t.Helper()
	waitUntilWithExtraTime(d.t, 5*time.Minute, "the demo to exit", d.hasExited)
}

// mustFinish waits for the demo to succeed, and returns its standard output.
func (d *demoProcess) mustFinish() string {
	d.t.Helper()
	d.waitForDemoExit()
	if !d.ProcessState.Success() {
		d.t.Fatalf("the demo ended with %s:\n%s%s", d.ProcessState, &d.stdout, &d.stderr)
	}
	return d.stdout.String()
}

func (d *demoProcess) mustFinishWithReport() demo.Report {
	d.t.Helper()
	var report demo.Report
	testutil.Must(d.t, json.Unmarshal([]byte(d.mustFinish()), &report))
	return report
}

// watchNamespaces connects d.host by a veth to each network namespace that is open in the process with the given pid,
// and returns the number of those namespaces. The kernel deletes such a veth only with its namespace, so a remaining
// veth shows a leak.
func (d *demoProcess) watchNamespaces(pid int) int {
	d.t.Helper()
	descriptorPaths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	testutil.Must(d.t, err)
	count := 0
	for _, path := range descriptorPaths {
		if d.tryConnectNamespace(path, fmt.Sprint("watch", count)) {
			count++
		}
	}
	return count
}

// tryConnectNamespace adds a veth between d.host and the namespace that descriptorPath refers to. It reports false
// if that is not one of the demo's namespaces, or if the running demo has closed or reused the descriptor.
func (d *demoProcess) tryConnectNamespace(descriptorPath, linkName string) bool {
	d.t.Helper()
	hostNamespace, err := os.Readlink(d.host.NamespacePath())
	testutil.Must(d.t, err)
	isDemoNamespace := func(path string) bool {
		target, err := os.Readlink(path)
		return err == nil && strings.HasPrefix(target, "net:") && target != hostNamespace
	}
	if !isDemoNamespace(descriptorPath) {
		return false
	}
	namespace, err := os.Open(descriptorPath)
	if err != nil {
		return false
	}
	defer namespace.Close()
	if !isDemoNamespace(fmt.Sprint("/proc/self/fd/", namespace.Fd())) {
		return false
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name = linkName
	veth := netlink.NewVeth(attrs)
	veth.PeerName = linkName
	veth.PeerNamespace = netlink.NsFd(namespace.Fd())
	return d.host.Netlink.LinkAdd(veth) == nil
}

// expectNoLeaks expects that no process, namespace, file or mount of the demo remains.
func (d *demoProcess) expectNoLeaks() {
	d.t.Helper()
	testutil.Must(d.t, d.exitPipe.SetReadDeadline(time.Now().Add(netlab.DefaultTimeout)))
	if _, err := io.ReadAll(d.exitPipe); err != nil {
		d.t.Fatalf("a process of the demo is still running: %v", err)
	}
	isLabLink := func(link netlink.Link) bool { return link.Type() == "veth" || link.Type() == "bridge" }
	testutil.WaitUntil(d.t, "the demo's namespaces to be deleted", func() bool {
		links, err := d.host.Netlink.LinkList()
		return err == nil && !slices.ContainsFunc(links, isLabLink)
	})
	if files, err := os.ReadDir(d.homeDir); err != nil || len(files) > 0 {
		d.t.Errorf("remaining files = %v (error: %v), expected none", files, err)
	}
	if mounts := listBPFAndNamespaceMounts(d.t); mounts != d.mountsBefore {
		d.t.Errorf("mounts after the demo:\n%s\nexpected:\n%s", mounts, d.mountsBefore)
	}
}

func TestDemoReportsMeasurementsAndLeaksNothing(t *testing.T) {
	t.Parallel()
	process := startDemo(t, "--json")
	report := process.mustFinishWithReport()
	process.expectNoLeaks()
	if report.Broken != 0 || report.Held < 1000 || report.Requests == 0 || report.Kept != nil ||
		len(report.Steps) != 3 {
		t.Fatalf("report = %+v, expected 3 steps and at least 1000 connections, none broken", report)
	}
	for i, expectedBackendCount := range []int{4, 5, 4} {
		step := report.Steps[i]
		if len(step.Spread) != expectedBackendCount {
			t.Errorf("%s: connections by backend = %v, expected %d backends",
				step.Name, step.Spread, expectedBackendCount)
		}
		// Each later step adds or drains one backend of five.
		if i > 0 && (math.Abs(step.Moved.Lbctl-0.2) > 0.01 || math.Abs(step.Moved.Modulo-0.8) > 0.01) {
			t.Errorf("%s: shares of slots moved = %+v, expected 0.2 for lbctl and 0.8 for modulo",
				step.Name, *step.Moved)
		}
	}
}

func TestClusterDemoLosesBalancerButNoConnection(t *testing.T) {
	t.Parallel()
	process := startDemo(t, "--cluster")
	expectMatch(t, process.mustFinish(),
		`\ndrain backend2( +[234]\d\.\d%){3}\n`, `\nlose balancer3( +[456]\d\.\d%){2} +-\n`, `Broken connections: 0\n`)
	process.expectNoLeaks()
}

func TestInterruptedDemoLeaksNothing(t *testing.T) {
	t.Parallel()
	delays := []time.Duration{0, 40 * time.Millisecond, 200 * time.Millisecond, 800 * time.Millisecond}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		for _, delay := range delays {
			for _, keep := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s,%s,keep=%t", signal, delay, keep), func(t *testing.T) {
					t.Parallel()
					process := startDemo(t, "--json", fmt.Sprint("--keep=", keep))
					time.Sleep(delay)
					process.watchNamespaces(process.Process.Pid)
					process.interrupt(signal)
					process.expectNoLeaks()
				})
			}
		}
	}
}

// interrupt sends signal to the demo's process group, as a terminal does, and waits for the demo to exit. If the demo
// had already finished and left its lab network running (--keep), interrupt stops the lab's process.
func (d *demoProcess) interrupt(signal syscall.Signal) {
	d.t.Helper()
	if !d.hasExited() {
		if err := syscall.Kill(-d.Process.Pid, signal); !errors.Is(err, syscall.ESRCH) {
			testutil.Must(d.t, err)
		}
	}
	d.waitForDemoExit()
	if d.ProcessState.ExitCode() > exitSuccess {
		expectMatch(d.t, d.stderr.String(), `interrupted`)
	}
	var report demo.Report
	if json.Unmarshal([]byte(d.stdout.String()), &report) == nil && report.Kept != nil {
		testutil.Must(d.t, syscall.Kill(report.Kept.PID, syscall.SIGTERM))
	}
}

func TestKeptDemoPrintsWorkingCommands(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"sh", "nsenter", "curl"} {
		testutil.RequireProgram(t, program)
	}
	process := startDemo(t, "--keep")
	output := process.mustFinish()
	labPID, err := strconv.Atoi(strings.TrimPrefix(regexp.MustCompile(`kill \d+`).FindString(output), "kill "))
	testutil.Must(t, err)
	labProcess, err := os.FindProcess(labPID)
	testutil.Must(t, err)
	defer labProcess.Kill() //nolint:errcheck // The process has already exited, unless the test failed.

	expectMatch(t, output,
		`hash mod N`, `add backend5( +\d+\.\d%){7}\n`, `drain backend2 +\S+% +- `, `Broken connections: 0\n`)
	if count := process.watchNamespaces(labPID); count != 8 {
		t.Errorf("the lab has %d namespaces, expected 8: a client, a router, a balancer and five backends", count)
	}
	_, suggestions, _ := strings.Cut(output, "Try:")
	commands := regexp.MustCompile(`(?m)^  .+`).FindAllString(suggestions, -1)
	outputPatterns := []string{`web`, `^backend[1345]\n$`, `\d%`, `(?s)draining.*draining`, `^$`}
	if len(commands) != len(outputPatterns) {
		t.Fatalf("suggested commands = %q, expected %d", commands, len(outputPatterns))
	}
	expectOutput := func(command, pattern string) {
		t.Helper()
		commandOutput, err := process.host.Command("sh", "-c", command).CombinedOutput()
		if err != nil {
			t.Fatalf("run %s: %v\n%s", command, err, commandOutput)
		}
		expectMatch(t, string(commandOutput), pattern)
	}
	// "lbctl doctor" must find no problem, although it runs outside the balancer's namespace.
	doctorCommand := regexp.MustCompile(`(service list|status).*`).ReplaceAllString(commands[0], "doctor")
	expectOutput(doctorCommand, `^(ok .*\n){9}$`)
	for i, command := range commands {
		expectOutput(command, outputPatterns[i])
	}
	process.expectNoLeaks()
}

func TestKeptDemoServesStatusPage(t *testing.T) {
	t.Parallel()
	process := startDemo(t, "--keep", "--json", "--http", httpAddress)
	lab := process.mustFinishWithReport().Kept
	defer func() {
		testutil.Must(t, syscall.Kill(lab.PID, syscall.SIGTERM))
		process.expectNoLeaks()
	}()
	code, page, err := fetchURL(process.host, lab.Page)
	if code != http.StatusOK || !strings.Contains(page, "<title>lbctl") {
		t.Errorf("GET %s = %d %.100q (error: %v), expected the status page", lab.Page, code, page, err)
	}
	countConnections := func() float64 {
		return mustScrapeMetrics(t, process.host).sumMatching("lbctl_service_connections_total")
	}
	countBefore := countConnections()
	testutil.WaitUntil(t, "the lab to generate traffic", func() bool { return countConnections() > countBefore })
}
