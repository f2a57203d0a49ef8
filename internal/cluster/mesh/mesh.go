// Package mesh maintains an authenticated, encrypted and ordered byte stream from each node of a cluster to every
// other node. It does not interpret the streams.
//
// A node is identified by its listen address. hashicorp/memberlist discovers the members and detects failures by
// gossip over UDP. The streams use mutual TLS 1.3 over TCP on the same port. Both derive their keys from the cluster's
// shared key.
package mesh

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/lbctl/lbctl/internal/config"
)

// A Handler writes and reads the streams. Each call runs on its own goroutine, and must return when ctx is canceled.
// Returning closes the stream, which is then reopened. Data that was written shortly before a stream closed may be
// lost. For a given peer, calls of the same method never overlap.
type Handler interface {
	// Send writes the outbound stream to peer. w is not buffered.
	Send(ctx context.Context, peer netip.AddrPort, w io.Writer) error
	// Receive reads the inbound stream from peer.
	Receive(ctx context.Context, peer netip.AddrPort, r io.Reader) error
}

// A Peer is a live member of the cluster, or a seed: a peer that the configuration lists.
type Peer struct {
	Address netip.AddrPort
	// Alive is true if memberlist considers the peer a live member.
	Alive bool
	// BytesSent and BytesReceived count the bytes that the handler wrote and read, summed over all streams.
	BytesSent, BytesReceived uint64
	// Problem explains why there is no outbound stream to the peer, and is otherwise empty.
	Problem string
}

// A Mesh is the local node's connection to a cluster. It is safe for concurrent use.
type Mesh struct {
	handler   Handler
	transport *transport
	members   *memberlist.Memberlist

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	peers map[netip.AddrPort]*peerState
}

// Start listens on settings.Listen, and keeps trying to reach settings.Peers until [Mesh.Close] is called. It may call
// handler before it returns.
func Start(settings config.Cluster, handler Handler) (*Mesh, error) {
	return startWithSockets(settings, handler, hostSockets{})
}

func startWithSockets(settings config.Cluster, handler Handler, sockets socketFactory) (*Mesh, error) {
	self := unmapAddress(settings.Listen)
	seeds, err := selectSeeds(self, settings.Peers)
	if err != nil {
		return nil, err
	}
	key, err := readKey(settings.KeyFile)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := key.buildTLSConfig()
	if err != nil {
		return nil, fmt.Errorf("derive the cluster's TLS certificate: %w", err)
	}
	gossipKey, err := key.deriveKey(gossipKeyLabel)
	if err != nil {
		return nil, fmt.Errorf("derive the cluster's gossip key: %w", err)
	}
	transport, err := newTransport(self, tlsConfig, sockets)
	if err != nil {
		return nil, err
	}

	m := &Mesh{handler: handler, transport: transport, peers: map[netip.AddrPort]*peerState{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.members, err = memberlist.Create(m.buildMemberlistConfig(gossipKey))
	if err != nil {
		m.cancel()
		_ = transport.Shutdown() // The error of Create is the one to report.
		return nil, fmt.Errorf("start cluster membership: %w", err)
	}
	for _, seed := range seeds {
		m.updatePeer(seed, func(peer *peerState) {
			peer.isSeed = true
			peer.problem = "the peer has not responded yet"
		})
	}
	transport.start(m.acceptStream)
	return m, nil
}

// selectSeeds validates the configured addresses, and returns peers without self.
func selectSeeds(self netip.AddrPort, peers []netip.AddrPort) ([]netip.AddrPort, error) {
	if !isNodeAddress(self) {
		return nil, fmt.Errorf("invalid cluster.listen %v: specify the address and port at which the other "+
			"balancers reach this one, such as 10.9.0.1:7946", self)
	}
	var seeds []netip.AddrPort
	for _, peer := range peers {
		seed := unmapAddress(peer)
		if !isNodeAddress(seed) || seed.Addr().Is4() != self.Addr().Is4() {
			return nil, fmt.Errorf("invalid cluster peer %v: specify its listen address, which must have the same "+
				"IP version as cluster.listen %v", seed, self)
		}
		if seed != self {
			seeds = append(seeds, seed)
		}
	}
	return seeds, nil
}

// isNodeAddress reports whether address identifies the same single node on every host.
func isNodeAddress(address netip.AddrPort) bool {
	ip := address.Addr()
	return address.IsValid() && address.Port() != 0 && !ip.IsUnspecified() && !ip.IsMulticast() && ip.Zone() == ""
}

// unmapAddress converts an IPv4-mapped IPv6 address to IPv4.
func unmapAddress(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}

// updatePeer records contact with the peer at address, adds the peer if it is new, and calls update with m.mu held.
// It does nothing and returns false if address is the local node or the mesh is closed.
func (m *Mesh) updatePeer(address netip.AddrPort, update func(*peerState)) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if address == m.LocalAddress() || m.ctx.Err() != nil {
		return false
	}
	peer := m.peers[address]
	if peer == nil {
		ctx, cancel := context.WithCancel(m.ctx)
		peer = newPeerState(address, cancel)
		m.peers[address] = peer
		m.workers.Go(func() { m.runOutboundStreams(ctx, peer) })
		m.workers.Go(func() { m.runInboundStreams(ctx, peer) })
	}
	peer.lastContactTime = time.Now()
	update(peer)
	return true
}

// LocalAddress returns the address that identifies the local node.
func (m *Mesh) LocalAddress() netip.AddrPort { return m.transport.localAddress }

// ListPeers returns the other live members and the seeds, in address order.
func (m *Mesh) ListPeers() []Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	var peers []Peer
	for _, peer := range m.peers {
		if peer.isAlive() || peer.isSeed {
			peers = append(peers, Peer{
				Address:       peer.address,
				Alive:         peer.isAlive(),
				BytesSent:     peer.bytesSent.Load(),
				BytesReceived: peer.bytesReceived.Load(),
				Problem:       peer.problem,
			})
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return a.Address.Compare(b.Address) })
	return peers
}

// Close closes the streams and waits for the handler's calls to return. It sends no leave message, so the other nodes
// treat a restart like a crash.
func (m *Mesh) Close() {
	// The lock keeps updatePeer from starting a worker after Wait has begun.
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	_ = m.members.Shutdown() // Shutdown always returns nil.
	m.workers.Wait()
}
