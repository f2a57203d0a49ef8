package e2e

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

var churnDuration = flag.Duration("nat.churn", time.Minute, "how long BenchmarkNATChurn opens connections")

const (
	churnConnectionsPerSecond = 10_000
	churnWorkerCount          = 32
	churnClientAddrCount      = 32
)

// retryOnEINTR repeats a system call that a signal interrupted.
func retryOnEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// openBlockingSocket returns a TCP socket with timeouts, bound to source. Blocking system calls use less CPU time
// than Go's network poller.
func openBlockingSocket(source netip.Addr) (int, error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	timeout := unix.NsecToTimeval(netlab.DefaultTimeout.Nanoseconds())
	err = errors.Join(
		unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout),
		unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetsockoptInt(socket, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1))
	if err == nil {
		err = unix.Bind(socket, &unix.SockaddrInet4{Addr: source.As4()})
	}
	if err != nil {
		unix.Close(socket)
		return 0, err
	}
	return socket, nil
}

// requestOnNewConnection makes one HTTP/1.0 request, so the server closes first and keeps the TIME-WAIT state.
func requestOnNewConnection(source netip.Addr, server netip.AddrPort) (handshakeTime time.Duration, _ error) {
	socket, err := openBlockingSocket(source)
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	start := time.Now()
	serverAddr := &unix.SockaddrInet4{Addr: server.Addr().As4(), Port: int(server.Port())}
	if err := retryOnEINTR(func() error { return unix.Connect(socket, serverAddr) }); err != nil {
		return 0, fmt.Errorf("connect: %w", err)
	}
	handshakeTime = time.Since(start)
	err = retryOnEINTR(func() error { return unix.Send(socket, []byte("GET / HTTP/1.0\r\n\r\n"), 0) })
	if err != nil {
		return 0, fmt.Errorf("send the request: %w", err)
	}
	response := make([]byte, 512)
	size := 0
	err = retryOnEINTR(func() error {
		for {
			count, err := unix.Read(socket, response[size:])
			if count <= 0 {
				return err
			}
			size += count
		}
	})
	if err != nil {
		return 0, fmt.Errorf("read the response: %w", err)
	}
	if !bytes.HasPrefix(response, []byte("HTTP/1.1 200")) {
		return 0, fmt.Errorf("unexpected response %q", response[:size])
	}
	return handshakeTime, nil
}

// getClientTCPCounter returns one of the client's TcpExt counters, such as TCPSynRetrans.
func (env *testEnv) getClientTCPCounter(name string) int {
	env.t.Helper()
	var netstat []byte
	testutil.Must(env.t, env.Client.RunInNamespace(func() (err error) {
		netstat, err = os.ReadFile("/proc/thread-self/net/netstat")
		return err
	}))
	// The first line has the names of the TcpExt counters, and the second line their values.
	lines := strings.Split(string(netstat), "\n")
	value, err := strconv.Atoi(strings.Fields(lines[1])[slices.Index(strings.Fields(lines[0]), name)])
	testutil.Must(env.t, err)
	return value
}

func newChurnEnv(t testing.TB) *testEnv {
	t.Helper()
	return newNATEnv(t, netlab.Config{Backends: 1}, "--max-flows", "2000000")
}

// expectChurnSucceeds sends connectionCount short connections to one nginx backend, at no more than
// churnConnectionsPerSecond, and returns the achieved rate. Each SNAT port is reused, for another client, long
// before the backend's TIME-WAIT state for that port ends.
func (env *testEnv) expectChurnSucceeds(connectionCount int) (connectionsPerSecond float64) {
	env.t.Helper()
	sources := make([]netip.Addr, churnClientAddrCount)
	for i := range sources {
		sources[i] = netip.AddrFrom4([4]byte{198, 51, 100, byte(20 + i)})
		testutil.Must(env.t, env.Client.Eth0.AddAddress(netip.PrefixFrom(sources[i], 32)))
	}
	server := getVIPAddrPort(netlab.IPv4, nginxPort)
	testutil.StartNginx(env.t, env.Backends[0].Host, nginxPort)
	env.mustAddService(server, natIPv4, env.Backends)

	var startedCount, slowHandshakeCount atomic.Int64
	workers, ctx := errgroup.WithContext(env.t.Context())
	start := time.Now()
	runWorker := func() error {
		for ctx.Err() == nil {
			number := startedCount.Add(1)
			if number > int64(connectionCount) {
				break
			}
			time.Sleep(time.Until(start.Add(time.Duration(number) * time.Second / churnConnectionsPerSecond)))
			handshakeTime, err := requestOnNewConnection(sources[number%churnClientAddrCount], server)
			if err != nil {
				return fmt.Errorf("connection %d: %w", number, err)
			}
			if handshakeTime >= time.Second {
				slowHandshakeCount.Add(1)
			}
		}
		return nil
	}
	for range churnWorkerCount {
		workers.Go(func() error { return env.Client.RunInNamespace(runWorker) })
	}
	testutil.Must(env.t, workers.Wait())
	connectionsPerSecond = float64(connectionCount) / time.Since(start).Seconds()

	retransmitCount := env.getClientTCPCounter("TCPSynRetrans")
	dropCount := env.getDropCount("nat_full")
	env.t.Logf("%d connections at %.0f per second: %d SYN retransmissions, %d handshakes of 1 s or more, %d drops",
		connectionCount, connectionsPerSecond, retransmitCount, slowHandshakeCount.Load(), dropCount)
	if retransmitCount > connectionCount/20 || dropCount > 0 {
		env.t.Error("expected under 5% SYN retransmissions and no nat_full drops")
	}
	return connectionsPerSecond
}

func TestNATReusesPortsDuringBackendTimeWait(t *testing.T) {
	t.Parallel()
	env := newChurnEnv(t)
	// This leaves about 1,000 SNAT ports, so that 8,000 connections reuse each port several times.
	testutil.Must(t, env.Balancer.SetSysctls(netlab.Sysctls{"ipv4/ip_local_port_range": "2100 65535"}))
	env.expectChurnSucceeds(8000)
}

// BenchmarkNATChurn sustains churnConnectionsPerSecond with all SNAT ports, for the duration set by the flag
// -nat.churn. It needs two idle cores. Run it with -benchtime 1x.
func BenchmarkNATChurn(b *testing.B) {
	rate := newChurnEnv(b).expectChurnSucceeds(int(churnDuration.Seconds() * churnConnectionsPerSecond))
	b.ReportMetric(rate, "connections/s")
	b.ReportMetric(0, "ns/op")
	if rate < 0.99*churnConnectionsPerSecond {
		b.Errorf("%.0f connections per second, expected %d", rate, churnConnectionsPerSecond)
	}
}
