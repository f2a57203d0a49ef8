package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
	"github.com/lbctl/lbctl/quiclb"
)

// A testEnv (fixture_env_linux_test.go) is a client, a router, a balancer and backends in network namespaces. A
// forwardingPath, such as l2IPv4, is a forwarding mode with the address families of the VIP and the backends.

const (
	quicPort = 443
	quicALPN = "echo"
)

var quicConfig = &quic.Config{MaxIdleTimeout: 10 * time.Minute, HandshakeIdleTimeout: netlab.DefaultTimeout}

func (env *testEnv) newQUICTransport(node *netlab.Node, address netip.AddrPort) *quic.Transport {
	env.t.Helper()
	socket, err := node.ListenUDP(address)
	testutil.Must(env.t, err)
	// The anonymous struct hides the socket's type, which disables UDP segmentation offload in quic-go. A veth would
	// pass the unsegmented packets to XDP.
	transport := &quic.Transport{Conn: struct{ net.PacketConn }{socket}}
	env.t.Cleanup(func() {
		transport.Close()
		socket.Close()
	})
	return transport
}

// mustServeQUIC starts a server whose connection IDs contain serverID. On the first stream of each connection it
// sends the backend's name and a newline, and then echoes the stream.
func (env *testEnv) mustServeQUIC(backend *netlab.Node, listenAddr netip.Addr, serverID []byte) {
	env.t.Helper()
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	testutil.Must(env.t, err)
	template := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	testutil.Must(env.t, err)
	tlsConfig := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: privateKey}},
		NextProtos:   []string{quicALPN},
	}
	generator, err := quiclb.NewGenerator(quiclb.Config{ServerID: serverID}, quic.ConnectionIDFromBytes)
	testutil.Must(env.t, err)
	transport := env.newQUICTransport(backend, netip.AddrPortFrom(listenAddr, quicPort))
	transport.ConnectionIDGenerator = generator
	listener, err := transport.Listen(tlsConfig, quicConfig)
	testutil.Must(env.t, err)

	ctx := env.t.Context()
	echo := func(conn *quic.Conn) {
		if stream, err := conn.AcceptStream(ctx); err == nil {
			// The client detects and reports any error.
			_, _ = io.Copy(stream, io.MultiReader(strings.NewReader(backend.Name+"\n"), stream))
		}
	}
	go func() {
		for {
			conn, err := listener.Accept(ctx)
			if err != nil {
				return
			}
			go echo(conn)
		}
	}()
}

// A quicTransfer is a client's QUIC stream that always has unread data in flight.
type quicTransfer struct {
	// testEnv is the balancer that currently forwards the connection.
	*testEnv
	family  netlab.Family
	conn    *quic.Conn
	stream  *quic.Stream
	backend *netlab.Node
	// inFlight is the data that has been sent and whose echo has not been read.
	inFlight []byte
}

func (env *testEnv) mustStartQUICTransfer(family netlab.Family) *quicTransfer {
	env.t.Helper()
	transport := env.newQUICTransport(env.Client, netip.AddrPortFrom(env.Client.Addr[family], 0))
	// The server's certificate is self-signed.
	tlsConfig := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{quicALPN}}
	server := net.UDPAddrFromAddrPort(getVIPAddrPort(family, quicPort))
	conn, err := transport.Dial(env.t.Context(), server, tlsConfig, quicConfig)
	testutil.Must(env.t, err)
	stream, err := conn.OpenStream()
	testutil.Must(env.t, err)
	transfer := &quicTransfer{testEnv: env, family: family, conn: conn, stream: stream}
	transfer.expectProgress()
	var backendName string
	_, err = fmt.Fscanln(stream, &backendName)
	testutil.Must(env.t, err)
	transfer.backend = env.getBackendByName(backendName)
	return transfer
}

// expectProgress sends more data, and then verifies the echo of the data that its previous call sent.
func (q *quicTransfer) expectProgress() {
	q.t.Helper()
	testutil.Must(q.t, q.stream.SetDeadline(time.Now().Add(netlab.DefaultTimeout)))
	data := make([]byte, 32<<10)
	rand.Read(data)
	_, err := q.stream.Write(data)
	testutil.Must(q.t, err)
	echo := make([]byte, len(q.inFlight))
	if _, err := io.ReadFull(q.stream, echo); err != nil || !slices.Equal(echo, q.inFlight) {
		q.t.Fatalf("the QUIC echo is missing or differs from the sent data (error: %v)", err)
	}
	q.inFlight = data
}

// migrate moves the connection to a new source port on the given client host. The flow hash maps that port to a
// different backend.
func (q *quicTransfer) migrate(client *netlab.Node, timeout time.Duration) error {
	path, err := q.conn.AddPath(q.newQUICTransport(client, q.findPortHashedToOtherBackend(client)))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(q.t.Context(), timeout)
	defer cancel()
	if err := path.Probe(ctx); err != nil {
		return err
	}
	return path.Switch()
}

// expectMigration migrates the connection to the given client host, and checks the data that is sent both before and
// after the migration.
func (q *quicTransfer) expectMigration(client *netlab.Node) {
	q.t.Helper()
	testutil.Must(q.t, q.migrate(client, netlab.DefaultTimeout))
	q.expectProgress()
	q.expectProgress()
}

func (q *quicTransfer) findPortHashedToOtherBackend(client *netlab.Node) netip.AddrPort {
	for {
		socket, err := client.ListenUDP(netip.AddrPortFrom(client.Addr[q.family], 0))
		testutil.Must(q.t, err)
		source := socket.LocalAddr().(*net.UDPAddr).AddrPort()
		testutil.Must(q.t, socket.Close())
		if !slices.Contains(q.backend.Addr[:], q.explainFlow(source).Backend.Addr) {
			return source
		}
	}
}

func (env *testEnv) mustAddQUICService(path forwardingPath, affinity string, backends []*netlab.Node) {
	env.t.Helper()
	address := fmt.Sprint(getVIPAddrPort(path.vipFamily, quicPort), "/udp")
	env.mustAddService(address, path, backends, "--name", webService, "--affinity", affinity)
}

// newQUICEnv starts four QUIC servers, and adds webService with the first three.
func newQUICEnv(t *testing.T, path forwardingPath, affinity string) *testEnv {
	t.Helper()
	env := newTestEnv(t, netlab.Config{Backends: 4})
	for _, backend := range env.Backends {
		backendAddr := backend.Addr[path.backendFamily]
		listenAddr := netlab.VIP[path.vipFamily]
		if path.mode == "nat" {
			listenAddr = backendAddr
		}
		env.mustServeQUIC(backend, listenAddr, quiclb.ServerID(backendAddr, quiclb.DefaultServerIDLength))
	}
	env.mustAddQUICService(path, affinity, env.Backends[:3])
	return env
}

func TestQUICConnectionMigratesDuringTransfer(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{l2IPv4, l2IPv6, natIPv4}, func(t *testing.T, path forwardingPath) {
		env := newQUICEnv(t, path, "quic")
		transfer := env.mustStartQUICTransfer(path.vipFamily)
		transfer.expectMigration(env.Client)

		backendAddr := transfer.backend.Addr[path.backendFamily]
		env.mustRun("backend", "add", webService, env.Backends[3].Addr[path.backendFamily])
		env.mustRun("backend", "drain", webService, backendAddr)
		env.mustRestartDaemon()
		transfer.expectProgress()
		otherClient := env.mustAddNode("client2", env.ClientLAN, netlab.PlainVeth)
		transfer.expectMigration(otherClient)

		// A QUIC-LB connection ID is one byte with the configuration and length, the server ID, and a nonce.
		connectionID := fmt.Sprintf("0c%x0123456789abcdef", quiclb.ServerID(backendAddr, quiclb.DefaultServerIDLength))
		source := netip.AddrPortFrom(otherClient.Addr[path.vipFamily], 1)
		decision := env.explainFlow(source, "--connection-id", connectionID).Decision
		if decision.Backend.Addr != backendAddr {
			t.Errorf("explain's decision = %+v, expected the backend %s", decision, backendAddr)
		}
		// NAT connections cannot move to another balancer.
		if path.mode == "nat" {
			return
		}

		// The second balancer has no state about the connection, and can route it only by its connection ID.
		second := env.mustStartSecondBalancer()
		second.mustAddQUICService(path, "quic", env.Backends)
		env.mustRouteVIPs(second.Balancer.Addr[path.vipFamily])
		transfer.testEnv = second
		transfer.expectProgress()
		transfer.expectMigration(env.Client)
		if service := second.getOnlyService(); service.Packets == 0 || service.FlowsRecorded != 0 {
			t.Errorf("the second balancer has %d packets and %d recorded flows, expected packets but no flows",
				service.Packets, service.FlowsRecorded)
		}
	})
}

func TestQUICMigrationRequiresQUICAffinity(t *testing.T) {
	t.Parallel()
	env := newQUICEnv(t, l2IPv4, "flow")
	transfer := env.mustStartQUICTransfer(netlab.IPv4)
	if transfer.migrate(env.Client, time.Second) == nil {
		t.Fatal("the migration succeeded with affinity flow, expected it to time out")
	}
	// Enabling affinity quic breaks no connection, but disabling it would.
	env.mustRun("service", "set", webService, "--affinity", "quic")
	transfer.expectProgress()
	transfer.expectMigration(env.Client)
	expectFailure(t, env.newCommandLine("service set web --affinity flow"), exitFailure, `QUIC connections`, `--force`)
}

// An ordinary UDP flow leaves a draining backend after one idle timeout. A flow that is routed by QUIC connection ID
// stays on it, so the backend is not safe to remove while such packets arrive.
func TestDrainWaitsForPacketsRoutedByConnectionID(t *testing.T) {
	t.Parallel()
	env := newQUICEnv(t, l2IPv4, "quic")
	env.mustRun("service", "set", webService, "--idle-timeout", shortIdleTimeout)
	backendAddr := env.getBackendIPv4(0)
	// This is a short-header packet whose connection ID contains the backend's server ID, its IPv4 address.
	packet := slices.Concat([]byte{0x40, 0}, backendAddr.AsSlice(), make([]byte, 30))
	flow := env.mustOpenUDPFlowTo(getVIPAddrPort(netlab.IPv4, quicPort))
	env.mustSend(flow, packet)
	sendPacket := func() error {
		_, err := flow.Write(packet)
		return err
	}
	env.repeatDuring(50*time.Millisecond, sendPacket, func() {
		env.mustRun("backend", "drain", webService, backendAddr)
		expectFor(2*shortIdleTimeout, 100*time.Millisecond, func() {
			if progress := env.listBackends()[0].Progress; progress.Safe {
				t.Fatalf("drain progress = %+v, expected not safe while packets arrive", progress)
			}
		})
	})
	env.mustRun("backend", "drain", webService, backendAddr, "--wait", "--timeout", netlab.DefaultTimeout)
}
