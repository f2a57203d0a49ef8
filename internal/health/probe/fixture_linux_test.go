package probe_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/health/probe/probetest"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestMain(m *testing.M) { probetest.RunIsolated(m) }

// A stackFixture is a probe stack with a path to a backend that runs the kernel's network stack.
type stackFixture struct {
	t          *testing.T
	backend    *probetest.Backend
	stack      *probe.Stack
	path       probe.Path
	serverAddr netip.AddrPort
	// ctx carries the deadline of the whole test.
	ctx context.Context
}

// runForEachFamily runs test in parallel for IPv4 and IPv6, each with its own fixture.
func runForEachFamily(t *testing.T, test func(*testing.T, stackFixture)) {
	t.Parallel()
	for _, family := range netlab.Families {
		t.Run(family.String(), func(t *testing.T) {
			t.Parallel()
			backend := probetest.NewBackend(t)
			stack, err := probe.NewStack(backend)
			testutil.Must(t, err)
			defer stack.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 3*netlab.DefaultTimeout)
			defer cancel()
			test(t, stackFixture{t, backend, stack, probetest.NewPath(family), netlab.VIP.ServerAddr(family), ctx})
		})
	}
}

// startTCPServer listens on f.serverAddr. It calls handle for each connection, and then closes the connection.
func (f stackFixture) startTCPServer(handle func(*net.TCPConn)) {
	listener, err := f.backend.Listen(f.serverAddr)
	testutil.Must(f.t, err)
	f.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
}

// mustDial connects to f.serverAddr. The connection has the deadline of f.ctx.
func (f stackFixture) mustDial(protocol spec.Protocol) net.Conn {
	f.t.Helper()
	conn, err := f.stack.Dial(f.ctx, f.path, protocol, f.serverAddr)
	testutil.Must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	deadline, _ := f.ctx.Deadline()
	testutil.Must(f.t, conn.SetDeadline(deadline))
	return conn
}

// countBackendSockets returns the number of the backend's TCP sockets in any state, including listeners.
func (f stackFixture) countBackendSockets() int {
	socketCount := 0
	for _, path := range []string{"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"} {
		testutil.Must(f.t, f.backend.RunInNamespace(func() error {
			table, err := os.ReadFile(path)
			socketCount += strings.Count(string(table), ": ") // Each row starts with "NUMBER: ".
			return err
		}))
	}
	return socketCount
}

func expectErrorIs(t *testing.T, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Errorf("error = %v, expected %v", actual, expected)
	}
}

// newRandomBytes returns reproducible pseudo-random data.
func newRandomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func decodeIPPacket(data []byte) gopacket.Packet {
	if data[0]>>4 == 4 {
		return gopacket.NewPacket(data, layers.LayerTypeIPv4, gopacket.Default)
	}
	return gopacket.NewPacket(data, layers.LayerTypeIPv6, gopacket.Default)
}
