package mesh

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// greetingPrefix, the sender's address and a newline are all that a testNode sends on a stream.
const greetingPrefix = "plaintext greeting from "

// handlerReturnDelay keeps a call of the handler running after its stream has ended, so that a mesh that did not wait
// for the call to return would overlap it with the next one.
const handlerReturnDelay = 50 * time.Millisecond

// namespaceSockets is a [socketFactory] for the network namespace of host.
type namespaceSockets struct{ host *netlab.Node }

func (s namespaceSockets) listen(address netip.AddrPort) (listener net.Listener, udpConn *net.UDPConn, err error) {
	err = s.host.RunInNamespace(func() (err error) {
		listener, udpConn, err = hostSockets{}.listen(address)
		return err
	})
	return listener, udpConn, err
}

func (s namespaceSockets) dial(ctx context.Context, source netip.Addr, destination netip.AddrPort) (net.Conn, error) {
	var conn net.Conn
	err := s.host.RunInNamespace(func() (err error) {
		conn, err = hostSockets{}.dial(ctx, source, destination)
		return err
	})
	return conn, err
}

// A testNode is a mesh in its own network namespace. As a [Handler] it sends a greeting to each peer and then idles.
type testNode struct {
	*Mesh
	t       *testing.T
	network *netlab.Network
	host    *netlab.Node
	address netip.AddrPort

	mu sync.Mutex
	// sendCalls counts the running calls of Send for each peer. receiveCalls counts those of Receive that have read the
	// peer's greeting.
	sendCalls, receiveCalls map[netip.AddrPort]int
}

// newTestNodes marks the test as parallel, and returns count nodes on one LAN. The nodes are not started.
func newTestNodes(t *testing.T, count int, family netlab.Family) []*testNode {
	t.Parallel()
	network := testutil.NewNetwork(t, netlab.Config{})
	nodes := make([]*testNode, count)
	for i := range nodes {
		host, err := network.AddNode(fmt.Sprint("node", i), network.LAN, netlab.PlainVeth)
		testutil.Must(t, err)
		nodes[i] = &testNode{
			t:            t,
			network:      network,
			host:         host,
			address:      netip.AddrPortFrom(host.Addr[family], 7946),
			sendCalls:    map[netip.AddrPort]int{},
			receiveCalls: map[netip.AddrPort]int{},
		}
	}
	return nodes
}

// mustStart starts the node with seeds as its configured peers, through which it discovers the other members.
func (n *testNode) mustStart(seeds ...*testNode) { n.mustStartWith(clusterKey, n, seeds...) }

func (n *testNode) mustStartWith(key string, handler Handler, seeds ...*testNode) {
	settings := config.Cluster{Listen: n.address, KeyFile: mustWriteKeyFile(n.t, key)}
	for _, seed := range seeds {
		settings.Peers = append(settings.Peers, seed.address)
	}
	mesh, err := startWithSockets(settings, handler, namespaceSockets{n.host})
	testutil.Must(n.t, err)
	n.Mesh = mesh
	n.t.Cleanup(mesh.Close)
}

// trackCall increments calls[peer] until finish is called, and fails the test if two calls overlap.
func (n *testNode) trackCall(calls map[netip.AddrPort]int, peer netip.AddrPort) (finish func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	calls[peer]++
	if calls[peer] > 1 {
		n.t.Errorf("%v has %d concurrent calls for %v, expected 1", n.address, calls[peer], peer)
	}
	return func() {
		time.Sleep(handlerReturnDelay)
		n.mu.Lock()
		defer n.mu.Unlock()
		calls[peer]--
	}
}

func (n *testNode) Send(ctx context.Context, peer netip.AddrPort, w io.Writer) error {
	finish := n.trackCall(n.sendCalls, peer)
	defer finish()
	_, err := fmt.Fprintln(w, greetingPrefix+n.address.String())
	<-ctx.Done()
	return err
}

func (n *testNode) Receive(_ context.Context, peer netip.AddrPort, r io.Reader) error {
	greeting, err := bufio.NewReader(r).ReadString('\n')
	if err != nil {
		return err
	}
	if expected := greetingPrefix + peer.String() + "\n"; greeting != expected {
		n.t.Errorf("received %q, expected %q", greeting, expected)
	}
	finish := n.trackCall(n.receiveCalls, peer)
	defer finish()
	_, err = io.Copy(io.Discard, r)
	return err
}

// findPeer returns the zero Peer if n does not list other.
func (n *testNode) findPeer(other *testNode) Peer {
	peers := n.ListPeers()
	if i := slices.IndexFunc(peers, func(peer Peer) bool { return peer.Address == other.address }); i >= 0 {
		return peers[i]
	}
	return Peer{}
}

// A connectivity is one node's view of another.
type connectivity struct{ isMember, isSending, isReceiving bool }

func (n *testNode) getConnectivity(other *testNode) connectivity {
	isMember := n.findPeer(other).Alive
	n.mu.Lock()
	defer n.mu.Unlock()
	return connectivity{
		isMember:    isMember,
		isSending:   n.sendCalls[other.address] > 0,
		isReceiving: n.receiveCalls[other.address] > 0,
	}
}

// isDisconnectedFrom reports whether n has neither membership nor a stream with any of others.
func (n *testNode) isDisconnectedFrom(others ...*testNode) bool {
	return !slices.ContainsFunc(others, func(other *testNode) bool {
		return n.getConnectivity(other) != connectivity{}
	})
}

// waitForFullMesh waits until every node sees every other as a member, and has a stream in each direction with it.
func waitForFullMesh(t *testing.T, nodes ...*testNode) {
	t.Helper()
	connected := connectivity{isMember: true, isSending: true, isReceiving: true}
	testutil.WaitUntil(t, "a full mesh", func() bool {
		for _, node := range nodes {
			for _, other := range nodes {
				if node != other && node.getConnectivity(other) != connected {
					return false
				}
			}
		}
		return true
	})
}
