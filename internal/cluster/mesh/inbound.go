package mesh

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/netip"
)

// An inboundStream is a stream from a peer. Canceling ctx closes conn.
type inboundStream struct {
	ctx    context.Context
	cancel context.CancelFunc
	conn   net.Conn
}

// acceptStream takes ownership of a new stream from the peer at address, and closes any older stream from that peer.
func (m *Mesh) acceptStream(address netip.AddrPort, conn net.Conn) {
	isAccepted := m.updatePeer(address, func(peer *peerState) {
		peer.closeInbound()
		select {
		case <-peer.nextInbound:
		default:
		}

		ctx, cancel := context.WithCancel(m.ctx)
		context.AfterFunc(ctx, func() { conn.Close() })
		peer.closeInbound = cancel
		peer.nextInbound <- inboundStream{ctx: ctx, cancel: cancel, conn: conn}
		// A new stream suggests that one of the two nodes has restarted, so the outbound stream may be down too.
		peer.triggerReconnect()
	})
	if !isAccepted {
		conn.Close()
	}
}

// runInboundStreams passes the streams from peer to the handler, one at a time.
func (m *Mesh) runInboundStreams(ctx context.Context, peer *peerState) {
	for {
		select {
		case <-ctx.Done():
			return
		case stream := <-peer.nextInbound:
			m.runInboundStream(peer, stream)
		}
	}
}

func (m *Mesh) runInboundStream(peer *peerState, stream inboundStream) {
	defer stream.cancel()
	if _, err := io.WriteString(stream.conn, streamAccepted); err != nil {
		return
	}
	reader := countingStream{
		conn:      stream.conn,
		byteCount: &peer.bytesReceived,
		onError:   func(error) { stream.cancel() },
	}
	err := m.handler.Receive(stream.ctx, peer.address, reader)
	// An I/O error cancels stream.ctx, so this condition logs only the handler's own errors.
	if err != nil && stream.ctx.Err() == nil && peer.inboundLogLimiter.tryAcquire() {
		slog.Warn("dropped the stream from a cluster peer", "peer", peer.address, "error", err)
	}
}
