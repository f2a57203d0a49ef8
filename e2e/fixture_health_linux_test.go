package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces.

// fastCheckTiming detects a refused connection quickly. Its long timeout prevents false failures under CPU load.
const fastCheckTiming = "interval: 50ms, timeout: 10s"

// connectionRefused is part of the problem description that lbctl reports for a backend whose port is closed.
const connectionRefused = "connection refused"

// formatFastCheck returns a value for --health, with the given check type and fastCheckTiming.
func formatFastCheck(checkType string) string {
	return fmt.Sprintf("{type: %s, %s}", checkType, fastCheckTiming)
}

// A stoppableServer is an HTTP server that can stop accepting connections while it keeps serving the open ones.
type stoppableServer struct {
	t        testing.TB
	node     *netlab.Node
	address  netip.AddrPort
	listener net.Listener
	// healthzCount is the number of requests for /healthz.
	healthzCount atomic.Int32
}

func startStoppableServer(t testing.TB, node *netlab.Node, address netip.AddrPort) *stoppableServer {
	t.Helper()
	server := &stoppableServer{t: t, node: node, address: address}
	server.mustStartAccepting()
	return server
}

func (s *stoppableServer) mustStartAccepting() {
	s.t.Helper()
	listener, err := s.node.Listen(s.address)
	testutil.Must(s.t, err)
	s.listener = listener
	httpServer := &http.Server{Handler: s}
	s.t.Cleanup(func() { httpServer.Close() })
	go httpServer.Serve(listener) //nolint:errcheck // Serve returns only when the listener is closed.
}

func (s *stoppableServer) stopAccepting() { s.listener.Close() }

// ServeHTTP answers every request with the node's name.
func (s *stoppableServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" {
		s.healthzCount.Add(1)
	}
	fmt.Fprintln(w, s.node.Name)
}

// mustAddStoppableBackends appends count LAN nodes to env.Backends, in ascending address order. It returns their
// servers, which listen at the VIP.
func (env *testEnv) mustAddStoppableBackends(family netlab.Family, count int) []*stoppableServer {
	env.t.Helper()
	var servers []*stoppableServer
	for range count {
		node := env.mustAddNode(fmt.Sprint("backend", len(env.Backends)+1), env.LAN, netlab.PlainVeth)
		env.mustRunDocBlocks(node.Host, "vip")
		env.Backends = append(env.Backends, node)
		servers = append(servers, startStoppableServer(env.t, node, netlab.VIP.ServerAddr(family)))
	}
	return servers
}

func (env *testEnv) waitForHealthy(backends ...*netlab.Node) {
	env.t.Helper()
	for _, node := range backends {
		testutil.WaitUntil(env.t, node.Name+" to be healthy", func() bool { return env.getBackendStatus(node).Healthy })
	}
}

// waitForUnhealthy waits until each of backends is down, with a problem description that matches problemPattern.
func (env *testEnv) waitForUnhealthy(problemPattern string, backends ...*netlab.Node) {
	env.t.Helper()
	pattern := regexp.MustCompile(problemPattern)
	for _, node := range backends {
		lastProblem := ""
		testutil.WaitUntil(env.t, fmt.Sprintf("%s to be down with %q", node.Name, problemPattern), func() bool {
			status := env.getBackendStatus(node)
			if status.Problem != lastProblem {
				env.t.Logf("problem of %s: %s", node.Name, status.Problem)
				lastProblem = status.Problem
			}
			return !status.Healthy && pattern.MatchString(status.Problem)
		})
	}
}

// mustConnectToEveryBackend opens connections until each of env.Backends has one, and groups them by backend name.
func (env *testEnv) mustConnectToEveryBackend(family netlab.Family) map[string][]*netlab.Conn {
	env.t.Helper()
	connsByBackend := map[string][]*netlab.Conn{}
	testutil.WaitUntil(env.t, "a connection to every backend", func() bool {
		for _, conn := range env.mustOpenConnections(family, 10) {
			connsByBackend[conn.Backend] = append(connsByBackend[conn.Backend], conn)
		}
		return len(connsByBackend) == len(env.Backends)
	})
	return connsByBackend
}
