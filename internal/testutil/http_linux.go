package testutil

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
)

// StartNginx runs nginx as a single process until the test ends. It answers every request with the client's address.
func StartNginx(t testing.TB, host *netlab.Host, port uint16) {
	t.Helper()
	const config = `daemon off; master_process off; pid nginx.pid;
events { worker_connections 1000; }
http {
	access_log off; keepalive_requests 100000000;
	server { listen [::]:%d ipv6only=off backlog=4096; return 200 "$remote_addr\n"; }
}`
	program := RequireProgram(t, "nginx")
	dir := t.TempDir()
	Must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, config, port), 0o600))
	StartBackground(t, host.Command(program, "-p", dir, "-c", "nginx.conf", "-e", "stderr"))
	WaitForListener(t, host, port)
}

// WaitForListener waits until host accepts TCP connections on port.
func WaitForListener(t testing.TB, host *netlab.Host, port uint16) {
	t.Helper()
	WaitUntil(t, fmt.Sprint("a listener on port ", port), func() bool {
		conn, err := host.Dial("tcp", netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port))
		return err == nil && conn.Close() == nil
	})
}

var (
	wrkRequests = regexp.MustCompile(`(\d+) requests in`)
	wrkFailures = regexp.MustCompile(`Socket errors.*|Non-2xx.*`)
)

// RunWrk sends HTTP requests to address over connectionCount connections for duration, which is rounded to seconds.
// It returns the number of completed requests, and wrk's summary line of the failures if there were any.
func RunWrk(
	t testing.TB, host *netlab.Host, address netip.AddrPort, connectionCount int, duration time.Duration,
	flags ...string,
) (requests int, failures string) {
	t.Helper()
	flags = append(flags, "-t1", fmt.Sprint("-c", connectionCount), fmt.Sprintf("-d%.0f", duration.Seconds()),
		"--timeout=20", "http://"+address.String())
	output, err := host.Command(RequireProgram(t, "wrk"), flags...).CombinedOutput()
	match := wrkRequests.FindSubmatch(output)
	if err != nil || match == nil {
		t.Fatalf("wrk: %v\n%s", err, output)
	}
	requests, err = strconv.Atoi(string(match[1]))
	Must(t, err)
	return requests, string(wrkFailures.Find(output))
}
