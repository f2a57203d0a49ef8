package mesh

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// connectTimeout limits a connection attempt including its TLS handshake, and an exchange of member lists.
	connectTimeout = 2 * time.Second
	// maxPendingHandshakes limits the number of inbound connections that are not yet authenticated.
	maxPendingHandshakes = 256
	maxDatagramSize      = 1 << 16
)

// A transport owns a node's UDP and TCP port, and implements [memberlist.Transport]. Every datagram belongs to
// memberlist, which encrypts it. Every TCP connection uses TLS, so memberlist never reads an unauthenticated one.
type transport struct {
	localAddress netip.AddrPort
	tlsConfig    *tls.Config
	sockets      socketFactory
	udpConn      *net.UDPConn
	listener     net.Listener

	packets             chan *memberlist.Packet
	membershipConns     chan net.Conn
	acceptStream        func(peer netip.AddrPort, conn net.Conn)
	rejectionLogLimiter logLimiter

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// newTransport binds localAddress. The transport receives nothing until start is called.
func newTransport(localAddress netip.AddrPort, tlsConfig *tls.Config, sockets socketFactory) (*transport, error) {
	listener, udpConn, err := sockets.listen(localAddress)
	if err != nil {
		return nil, fmt.Errorf("%w; set cluster.listen to an address of this host and a free port", err)
	}
	t := &transport{
		localAddress:    localAddress,
		tlsConfig:       tlsConfig,
		sockets:         sockets,
		udpConn:         udpConn,
		listener:        listener,
		packets:         make(chan *memberlist.Packet),
		membershipConns: make(chan net.Conn),
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t, nil
}

// start begins receiving. acceptStream takes ownership of each authenticated stream connection.
func (t *transport) start(acceptStream func(peer netip.AddrPort, conn net.Conn)) {
	t.acceptStream = acceptStream
	t.workers.Go(t.readPackets)
	t.workers.Go(t.acceptConnections)
}

func (t *transport) readPackets() {
	buffer := make([]byte, maxDatagramSize)
	for t.ctx.Err() == nil {
		length, source, err := t.udpConn.ReadFrom(buffer)
		if err != nil || length == 0 {
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: slices.Clone(buffer[:length]), From: source, Timestamp: time.Now()}:
		case <-t.ctx.Done():
		}
	}
}

// acceptConnections evicts the oldest handshake when maxPendingHandshakes is reached. Rejecting the new connection
// instead would let idle, unauthenticated connections prevent members from connecting.
func (t *transport) acceptConnections() {
	var cancelHandshake [maxPendingHandshakes]context.CancelFunc
	for index := 0; t.ctx.Err() == nil; index = (index + 1) % maxPendingHandshakes {
		conn, err := t.listener.Accept()
		if err != nil {
			// The process may be out of file descriptors.
			waitForDelay(t.ctx, minRetryDelay, nil)
			continue
		}
		if cancelOldest := cancelHandshake[index]; cancelOldest != nil {
			cancelOldest()
		}
		ctx, cancel := context.WithTimeout(t.ctx, connectTimeout)
		cancelHandshake[index] = cancel
		t.workers.Go(func() {
			defer cancel()
			if err := t.dispatchConnection(ctx, tls.Server(conn, t.tlsConfig)); err != nil {
				t.rejectConnection(conn, err)
			}
		})
	}
}

// dispatchConnection authenticates conn, and passes it to memberlist or to acceptStream.
func (t *transport) dispatchConnection(ctx context.Context, conn *tls.Conn) error {
	var connType connectionType
	var peer netip.AddrPort
	err := runCancelableIO(ctx, conn, func() (err error) {
		connType, peer, err = readConnectionHeader(conn)
		return err
	})
	if err != nil {
		return fmt.Errorf("authenticate with the cluster key: %w", err)
	}
	switch connType {
	case membershipConnection:
		select {
		case t.membershipConns <- conn:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	case streamConnection:
		t.acceptStream(peer, abortiveConn{conn})
		return nil
	default:
		return fmt.Errorf("unknown connection type %d", connType)
	}
}

func (t *transport) rejectConnection(conn net.Conn, cause error) {
	conn.Close()
	if t.ctx.Err() == nil && t.rejectionLogLimiter.tryAcquire() {
		slog.Warn("rejected a connection to the cluster port", "from", conn.RemoteAddr(), "error", cause)
	}
}

// dial opens an authenticated connection to peer, and sends its header.
func (t *transport) dial(ctx context.Context, peer netip.AddrPort, connType connectionType) (*tls.Conn, error) {
	// memberlist may still run one probe after it has shut down.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	tcpConn, err := t.sockets.dial(ctx, t.localAddress.Addr(), peer)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(tcpConn, t.tlsConfig)
	err = runCancelableIO(ctx, conn, func() error { return writeConnectionHeader(conn, connType, t.localAddress) })
	if err != nil {
		tcpConn.Close()
		return nil, err
	}
	return conn, nil
}

// The remaining methods implement [memberlist.Transport].

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.localAddress.Addr().AsSlice(), int(t.localAddress.Port()), nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }

func (t *transport) StreamCh() <-chan net.Conn { return t.membershipConns }

func (t *transport) WriteTo(packet []byte, address string) (time.Time, error) {
	peer, err := netip.ParseAddrPort(address)
	if err != nil {
		return time.Time{}, err
	}
	_, err = t.udpConn.WriteToUDPAddrPort(packet, peer)
	return time.Now(), err
}

func (t *transport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	peer, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(t.ctx, timeout)
	defer cancel()
	conn, err := t.dial(ctx, peer, membershipConnection)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (t *transport) Shutdown() error {
	t.cancel()
	tcpErr := t.listener.Close()
	udpErr := t.udpConn.Close()
	t.workers.Wait()
	return errors.Join(tcpErr, udpErr)
}
