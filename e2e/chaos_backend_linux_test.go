package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// The chaos test (chaos_linux_test.go) applies random changes and faults to a balancer while clients hold connections
// through it.

const (
	// If backendServerVariable is set, the test binary runs a backend server with that name instead of the tests.
	backendServerVariable = "LBCTL_TEST_SERVER"
	chaosServerPort       = 8080
)

// runBackendServer serves HTTP on every address of its host. It prints a line when it is listening.
func runBackendServer(name string) error {
	// TCP keepalives would refresh the flow entries of idle connections.
	config := net.ListenConfig{KeepAlive: -1}
	listener, err := config.Listen(context.Background(), "tcp", fmt.Sprint(":", chaosServerPort))
	if err != nil {
		return err
	}
	fmt.Println("listening")
	return http.Serve(listener, netlab.NewHandler(name))
}

// A backendProcess is a backend whose server is a separate process. The test can therefore kill the server, and
// the server's sockets do not count against the test's limit on open files.
type backendProcess struct {
	*netlab.Node
	// server is nil while the server process is not running.
	server *runningCommand
	// reconnect ends the host's network isolation. It is nil unless the host is isolated.
	reconnect func()
}

func (b *backendProcess) isAlive() bool { return b.server != nil }

// mustStartBackendServer reconnects the host of backend, if necessary, and starts its server.
func (env *testEnv) mustStartBackendServer(backend *backendProcess) {
	env.t.Helper()
	if backend.reconnect != nil {
		backend.reconnect()
		backend.reconnect = nil
	}
	testBinary, err := os.Executable()
	testutil.Must(env.t, err)
	cmd := backend.Command(testBinary)
	cmd.Env = append(os.Environ(), backendServerVariable+"="+backend.Name)
	backend.server = startCommand(env.t, cmd)
	backend.server.waitForOutput(&backend.server.stdout, "listening")
}

func (b *backendProcess) killServer() {
	b.server.kill()
	b.server = nil
}

// killBackendHost simulates a power failure: the server is killed, and no FIN or RST reaches a client.
func (env *testEnv) killBackendHost(backend *backendProcess) {
	backend.reconnect = testutil.IsolateNode(env.t, env.Network, backend.Node)
	backend.killServer()
}

// A backendLifetime is one period in which a backend must keep its connections of one service. It begins when the
// backend is added or restarted, and ends when the backend is removed or killed.
type backendLifetime struct {
	// isEnding is set before the removal or kill starts. From then on, the backend's connections may break.
	isEnding atomic.Bool
	// ctx is canceled when the removal or kill is complete.
	ctx    context.Context
	cancel context.CancelFunc
}

func newBackendLifetime() *backendLifetime {
	ctx, cancel := context.WithCancel(context.Background())
	return &backendLifetime{ctx: ctx, cancel: cancel}
}
