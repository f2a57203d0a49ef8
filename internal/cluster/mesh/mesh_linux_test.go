package mesh

// A seed is a peer that the configuration lists; a node discovers the other members through it. The arguments of
// mustStart (node_linux_test.go) are the node's seeds.

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestMain(m *testing.M) {
	// The tests spend most of their time waiting for timeouts, so more of them can run than there are CPUs.
	if err := flag.Set("test.parallel", "16"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func TestNodeDiscoversMembersThroughOneSeed(t *testing.T) {
	t.Parallel()
	for _, family := range netlab.Families {
		t.Run(family.String(), func(t *testing.T) {
			nodes := newTestNodes(t, 4, family)
			nodeA := nodes[0]
			nodeB := nodes[1]
			nodeC := nodes[2]
			absentNode := nodes[3]
			nodeA.mustStart(nodeA)
			nodeB.mustStart(nodeA, nodeB)
			waitForFullMesh(t, nodeA, nodeB)
			nodeC.mustStart(nodeA, nodeA, absentNode)
			waitForFullMesh(t, nodeA, nodeB, nodeC)

			testutil.WaitUntil(t, "a failed attempt to join the absent seed", func() bool {
				return strings.Contains(nodeC.findPeer(absentNode).Problem, "connection refused")
			})
			if peer := nodeC.findPeer(absentNode); peer.Alive || strings.Contains(peer.Problem, "\n") {
				t.Errorf("the absent seed is %+v, expected it to be down with a problem of one line", peer)
			}
			if peer := nodeC.findPeer(nodeB); peer.BytesSent == 0 || peer.BytesReceived == 0 || peer.Problem != "" {
				t.Errorf("the discovered member is %+v, expected traffic in both directions and no problem", peer)
			}
		})
	}
}

// A node that restarts without seeds can rejoin only because the others keep trying to reach it.
func TestRestartedNodeRejoins(t *testing.T) {
	nodes := newTestNodes(t, 3, netlab.IPv4)
	nodeA := nodes[0]
	nodeB := nodes[1]
	nodeC := nodes[2]
	nodeA.mustStart()
	nodeB.mustStart(nodeA)
	nodeC.mustStart(nodeA)
	waitForFullMesh(t, nodes...)

	nodeB.Close()
	nodeB.mustStart(nodeA)
	waitForFullMesh(t, nodes...)

	nodeA.Close()
	nodeA.mustStart()
	waitForFullMesh(t, nodes...)

	nodeC.Close()
	testutil.WaitUntil(t, "the other nodes to detect the failure", func() bool {
		return nodeA.isDisconnectedFrom(nodeC) && nodeB.isDisconnectedFrom(nodeC)
	})
	nodeC.mustStart()
	waitForFullMesh(t, nodes...)
}

func TestMeshRecoversFromPartition(t *testing.T) {
	nodes := newTestNodes(t, 3, netlab.IPv4)
	nodeA := nodes[0]
	nodeB := nodes[1]
	isolatedNode := nodes[2]
	for _, node := range nodes {
		node.mustStart(nodeA)
	}
	waitForFullMesh(t, nodes...)
	reconnect := testutil.IsolateNode(t, isolatedNode.network, isolatedNode.host)
	testutil.WaitUntil(t, "every node to detect the partition", func() bool {
		return nodeA.isDisconnectedFrom(isolatedNode) && nodeB.isDisconnectedFrom(isolatedNode) &&
			isolatedNode.isDisconnectedFrom(nodeA, nodeB)
	})
	waitForFullMesh(t, nodeA, nodeB)
	reconnect()
	waitForFullMesh(t, nodes...)
}

func TestNodeWithDifferentKeyIsRejected(t *testing.T) {
	nodes := newTestNodes(t, 2, netlab.IPv4)
	nodeA := nodes[0]
	nodeB := nodes[1]
	nodeA.mustStart(nodeB)
	nodeB.mustStartWith(differentKey, nodeB, nodeA)
	testutil.WaitUntil(t, "both nodes to report the key mismatch", func() bool {
		return strings.Contains(nodeA.findPeer(nodeB).Problem, errKeyMismatch.Error()) &&
			strings.Contains(nodeB.findPeer(nodeA).Problem, errKeyMismatch.Error())
	})

	// The server must reject the key even if the client does not verify the server's.
	nodeB.Close()
	unverifyingClient := transport{
		localAddress: nodeB.address,
		sockets:      namespaceSockets{nodeB.host},
		tlsConfig:    &tls.Config{Certificates: nodeB.transport.tlsConfig.Certificates, InsecureSkipVerify: true},
	}
	if conn, err := unverifyingClient.dial(t.Context(), nodeA.address, streamConnection); err == nil {
		defer conn.Close()
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			t.Error("the server accepted a stream from a client with a different key")
		}
	}
	if !nodeA.isDisconnectedFrom(nodeB) || !nodeB.isDisconnectedFrom(nodeA) {
		t.Errorf("the nodes list the peers %+v and %+v, expected no connection", nodeA.ListPeers(), nodeB.ListPeers())
	}
}

func TestUnknownConnectionTypeLeavesStreamsIntact(t *testing.T) {
	nodes := newTestNodes(t, 2, netlab.IPv4)
	nodeA := nodes[0]
	nodeB := nodes[1]
	nodeA.mustStart()
	nodeB.mustStart(nodeA)
	waitForFullMesh(t, nodes...)
	bytesReceived := nodeA.findPeer(nodeB).BytesReceived

	const futureType connectionType = 200
	conn, err := nodeB.transport.dial(t.Context(), nodeA.address, futureType)
	testutil.Must(t, err)
	defer conn.Close()
	expectClosedByServer(t, conn)
	waitForFullMesh(t, nodes...)
	// A reopened stream would have carried another greeting.
	if actual := nodeA.findPeer(nodeB).BytesReceived; actual != bytesReceived {
		t.Errorf("the node has received %d bytes, expected %d", actual, bytesReceived)
	}
}

func expectClosedByServer(t *testing.T, conn net.Conn) {
	t.Helper()
	testutil.Must(t, conn.SetDeadline(time.Now().Add(netlab.DefaultTimeout)))
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection from %v is still open: Read returned %v", conn.LocalAddr(), err)
	}
}

// A continuousWriter writes to the peer at destination until the write fails.
type continuousWriter struct {
	*testNode
	destination  netip.AddrPort
	failureCount atomic.Int32
}

func (c *continuousWriter) Send(ctx context.Context, peer netip.AddrPort, w io.Writer) error {
	if peer != c.destination {
		return c.testNode.Send(ctx, peer, w)
	}
	chunk := make([]byte, 1<<16)
	for {
		if _, err := w.Write(chunk); err != nil {
			<-ctx.Done()
			c.failureCount.Add(1)
			return err
		}
	}
}

// A stalledReader never reads. It counts the streams from the peer at source.
type stalledReader struct {
	*testNode
	source      netip.AddrPort
	streamCount atomic.Int32
}

func (s *stalledReader) Receive(ctx context.Context, peer netip.AddrPort, _ io.Reader) error {
	finish := s.trackCall(s.receiveCalls, peer)
	defer finish()
	if peer == s.source {
		s.streamCount.Add(1)
	}
	<-ctx.Done()
	return nil
}

func TestStalledReaderLosesOnlyItsOwnStream(t *testing.T) {
	nodes := newTestNodes(t, 3, netlab.IPv4)
	writerNode := nodes[0]
	readerNode := nodes[1]
	healthyNode := nodes[2]
	writer := &continuousWriter{testNode: writerNode, destination: readerNode.address}
	reader := &stalledReader{testNode: readerNode, source: writerNode.address}
	writerNode.mustStartWith(clusterKey, writer)
	readerNode.mustStartWith(clusterKey, reader, writerNode)
	testutil.WaitUntil(t, "the first write", func() bool { return writerNode.findPeer(readerNode).BytesSent > 0 })

	healthyNode.mustStart(writerNode)
	waitForFullMesh(t, writerNode, healthyNode)
	testutil.WaitUntil(t, "the stalled stream to be replaced", func() bool {
		return writer.failureCount.Load() > 0 && reader.streamCount.Load() > 1
	})
}

func TestTrafficContainsNoPlaintext(t *testing.T) {
	const minCapturedBytes = 4000
	nodes := newTestNodes(t, 2, netlab.IPv4)
	nodeA := nodes[0]
	nodeB := nodes[1]
	packetSocket, err := nodeA.host.Eth0.OpenPacketSocket()
	testutil.Must(t, err)
	nodeA.mustStart()
	nodeB.mustStart(nodeA)
	waitForFullMesh(t, nodeA, nodeB)

	// The packet socket preserves order, so all earlier traffic is read before this datagram.
	const endMarker = "end of capture"
	conn, err := nodeB.host.Dial("udp", nodeA.address)
	testutil.Must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, endMarker)
	testutil.Must(t, err)
	var captured []byte
	_, err = packetSocket.ReadMatching(func(frame []byte) bool {
		captured = append(captured, frame...)
		return bytes.Contains(frame, []byte(endMarker))
	})
	testutil.Must(t, err)

	if len(captured) < minCapturedBytes {
		t.Errorf("captured %d bytes, expected at least %d", len(captured), minCapturedBytes)
	}
	for _, plaintext := range []string{greetingPrefix, nodeA.address.String(), nodeB.address.String()} {
		if bytes.Contains(captured, []byte(plaintext)) {
			t.Errorf("the captured traffic contains %q", plaintext)
		}
	}
}

func TestIdleConnectionsAreClosedAndDoNotBlockMembers(t *testing.T) {
	nodes := newTestNodes(t, 2, netlab.IPv4)
	nodeA := nodes[0]
	nodeB := nodes[1]
	nodeA.mustStart()
	var idleConns []net.Conn
	for range 2 * maxPendingHandshakes {
		conn, err := nodeB.host.Dial("tcp", nodeA.address)
		testutil.Must(t, err)
		defer conn.Close()
		idleConns = append(idleConns, conn)
	}
	nodeB.mustStart(nodeA)
	waitForFullMesh(t, nodeA, nodeB)
	for _, conn := range idleConns {
		expectClosedByServer(t, conn)
	}
}
