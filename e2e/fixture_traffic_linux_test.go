package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// fragmentedPayloadSize is the size in bytes of a payload that needs three fragments at an MTU of 1,500.
const fragmentedPayloadSize = 4000

// largeTransferSize is the size in bytes of a TCP transfer that needs many full-sized packets.
const largeTransferSize = 1 << 20

// fileDescriptorBudget limits the file descriptors that all tests with thousands of connections use at one time.
var fileDescriptorBudget = semaphore.NewWeighted(10_500)

// reserveFileDescriptors blocks until count descriptors of fileDescriptorBudget are free, and holds them until the test
// ends.
func reserveFileDescriptors(t testing.TB, count int) {
	t.Helper()
	testutil.Must(t, fileDescriptorBudget.Acquire(t.Context(), int64(count)))
	t.Cleanup(func() { fileDescriptorBudget.Release(int64(count)) })
}

// forEachIndexConcurrently calls request for each index below count, several at a time, and returns the first
// error. On a loaded machine each round trip waits for the scheduler, so sequential requests would be slow.
func forEachIndexConcurrently(count int, request func(index int) error) error {
	const maxConcurrentRequests = 16
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(maxConcurrentRequests)
	for index := 0; index < count && ctx.Err() == nil; index++ {
		group.Go(func() error { return request(index) })
	}
	return group.Wait()
}

// mustConnectFrom opens a TCP connection that is closed when the test ends.
func (env *testEnv) mustConnectFrom(client *netlab.Node, server netip.AddrPort) *netlab.Conn {
	env.t.Helper()
	conn, err := client.Connect(server)
	testutil.Must(env.t, err)
	env.t.Cleanup(func() { conn.Close() })
	return conn
}

// mustConnect opens a TCP connection from the client to the VIP. It is closed when the test ends.
func (env *testEnv) mustConnect(family netlab.Family) *netlab.Conn {
	env.t.Helper()
	return env.mustConnectFrom(env.Client, netlab.VIP.ServerAddr(family))
}

// mustOpenConnections is like mustConnect, for count connections.
func (env *testEnv) mustOpenConnections(family netlab.Family, count int) []*netlab.Conn {
	env.t.Helper()
	conns := make([]*netlab.Conn, count)
	env.t.Cleanup(func() {
		for _, conn := range conns {
			if conn != nil {
				conn.Close()
			}
		}
	})
	testutil.Must(env.t, forEachIndexConcurrently(count, func(i int) (err error) {
		conns[i], err = env.Client.Connect(netlab.VIP.ServerAddr(family))
		return err
	}))
	return slices.Clone(conns)
}

// mustConnectAndClose makes one request to the VIP on a new connection, and returns the backend's name.
func (env *testEnv) mustConnectAndClose(family netlab.Family) string {
	env.t.Helper()
	return env.mustSampleBackends(family, 1)[0]
}

// mustSampleBackends is like mustConnectAndClose, for count connections.
func (env *testEnv) mustSampleBackends(family netlab.Family, count int) []string {
	env.t.Helper()
	names := make([]string, count)
	testutil.Must(env.t, forEachIndexConcurrently(count, func(i int) error {
		conn, err := env.Client.Connect(netlab.VIP.ServerAddr(family))
		if err != nil {
			return err
		}
		names[i] = conn.Backend
		return conn.Close()
	}))
	return names
}

// dialVIP performs a TCP handshake from the client to the IPv4 VIP, and sends no request. It is for connections that
// may fail.
func (env *testEnv) dialVIP(timeout time.Duration) (conn net.Conn, err error) {
	err = env.Client.RunInNamespace(func() error {
		conn, err = net.DialTimeout("tcp", netlab.VIP.ServerAddr(netlab.IPv4).String(), timeout)
		return err
	})
	return conn, err
}

// checkConnections makes a request on each connection. It returns an error for the first connection that fails or
// reaches a different backend than before.
func checkConnections(conns []*netlab.Conn) error {
	return forEachIndexConcurrently(len(conns), func(i int) error {
		conn := conns[i]
		if err := conn.CheckBackend(); err != nil {
			return fmt.Errorf("connection from %s to %s broke: %w", conn.LocalAddr(), conn.Backend, err)
		}
		return nil
	})
}

// expectConnectionsAlive fails and stops the test if checkConnections fails.
func (env *testEnv) expectConnectionsAlive(conns []*netlab.Conn) {
	env.t.Helper()
	testutil.Must(env.t, checkConnections(conns))
}

// mustFlushDelayedACKs makes conns send any pending ACK at once. A delayed ACK that is sent after a change of
// backends creates a flow entry, which matters to tests that count entries.
func (env *testEnv) mustFlushDelayedACKs(conns []*netlab.Conn) {
	env.t.Helper()
	for _, conn := range conns {
		env.mustControlSocket(conn, func(fd int) error {
			return syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1)
		})
	}
}

func isConnectionReset(err error) bool { return errors.Is(err, syscall.ECONNRESET) }

// expectConnectionsReach opens 40 connections to server and returns them. It expects the sorted names of the
// backends that they reach to equal expected.
func (env *testEnv) expectConnectionsReach(server netip.AddrPort, expected ...string) []*netlab.Conn {
	env.t.Helper()
	var conns []*netlab.Conn
	var backendNames []string
	for range 40 {
		conn := env.mustConnectFrom(env.Client, server)
		conns = append(conns, conn)
		backendNames = append(backendNames, conn.Backend)
	}
	slices.Sort(backendNames)
	if actual := slices.Compact(backendNames); !slices.Equal(actual, expected) {
		env.t.Fatalf("connections reached %q, expected %q", actual, expected)
	}
	return conns
}

// expectDistribution opens connectionCount connections. It expects them to reach only the backends in weights,
// which is keyed by backend name, and in proportion to those weights.
func (env *testEnv) expectDistribution(family netlab.Family, connectionCount int, weights map[string]int) {
	env.t.Helper()
	counts := map[string]int{}
	for _, name := range env.mustSampleBackends(family, connectionCount) {
		if weights[name] == 0 {
			env.t.Fatalf("a new connection reached %s, expected a backend with a weight in %v", name, weights)
		}
		counts[name]++
	}
	totalWeight := 0
	for _, weight := range weights {
		totalWeight += weight
	}
	for name, weight := range weights {
		share := float64(weight) / float64(totalWeight)
		expected := share * float64(connectionCount)
		// A binomial count is six standard deviations from its mean less than once in a million runs.
		tolerance := 6 * math.Sqrt(expected*(1-share))
		if math.Abs(float64(counts[name])-expected) > tolerance {
			env.t.Errorf("%s received %d of %d new connections, expected about %.0f",
				name, counts[name], connectionCount, expected)
		}
	}
}

// expectEvenDistribution expects new connections to be divided equally among the given backends, and to reach no other.
func (env *testEnv) expectEvenDistribution(family netlab.Family, backends []*netlab.Node) {
	env.t.Helper()
	weights := map[string]int{}
	for _, backend := range backends {
		weights[backend.Name] = 1
	}
	env.expectDistribution(family, 100*len(backends), weights)
}

// mustOpenUDPFlow opens a UDP socket from the client to the VIP. It is closed when the test ends.
func (env *testEnv) mustOpenUDPFlow(family netlab.Family) netlab.UDPFlow {
	env.t.Helper()
	return env.mustOpenUDPFlowTo(netlab.VIP.ServerAddr(family))
}

func (env *testEnv) mustOpenUDPFlowTo(server netip.AddrPort) netlab.UDPFlow {
	env.t.Helper()
	flow, err := env.Client.OpenUDPFlow(server)
	testutil.Must(env.t, err)
	env.t.Cleanup(func() { flow.Close() })
	return flow
}

// mustEcho sends payload in one datagram, and returns the name of the backend that echoes it. There is no
// retransmission, so a lost datagram fails the test.
func (env *testEnv) mustEcho(flow netlab.UDPFlow, payload []byte) string {
	env.t.Helper()
	name, err := flow.RoundTrip(payload)
	testutil.Must(env.t, err)
	return name
}

// mustQueryBackend returns the name of the backend that answers a small datagram on flow.
func (env *testEnv) mustQueryBackend(flow netlab.UDPFlow) string {
	env.t.Helper()
	return env.mustEcho(flow, []byte("name"))
}

// mustSend sends a datagram without waiting for a reply.
func (env *testEnv) mustSend(flow netlab.UDPFlow, payload []byte) {
	env.t.Helper()
	testutil.Must(env.t, flow.SetDeadline(time.Time{}))
	_, err := flow.Write(payload)
	testutil.Must(env.t, err)
}

// expectEcho expects the named backend to echo payload, which the caller has already sent.
func (env *testEnv) expectEcho(flow netlab.UDPFlow, payload []byte, expectedBackend string) {
	env.t.Helper()
	name, err := flow.ReadEcho(payload)
	testutil.Must(env.t, err)
	if name != expectedBackend {
		env.t.Fatalf("the echo came from %s, expected %s", name, expectedBackend)
	}
}

// isAnsweredBy sends a datagram that may be lost. It reports whether backend's reply to that datagram, or to an
// earlier one on flow, arrives within 50 ms.
func (env *testEnv) isAnsweredBy(flow netlab.UDPFlow, backend *netlab.Node) bool {
	env.t.Helper()
	env.mustSend(flow, nil)
	testutil.Must(env.t, flow.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	reply := make([]byte, 64)
	size, err := flow.Read(reply)
	return err == nil && bytes.HasPrefix(reply[:size], []byte(backend.Name+"\n"))
}

// waitForReplyFrom sends datagrams on flow until backend replies.
func (env *testEnv) waitForReplyFrom(flow netlab.UDPFlow, backend *netlab.Node) {
	env.t.Helper()
	testutil.WaitUntil(env.t, "a UDP reply from "+backend.Name, func() bool { return env.isAnsweredBy(flow, backend) })
}
