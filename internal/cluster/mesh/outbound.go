package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"
)

// failedPeerRetention is how long the mesh keeps trying to reach a failed member that is not a seed (a configured
// peer). These attempts reconnect the cluster after a partition even if no seed is running.
const failedPeerRetention = time.Hour

var errClosedByPeer = errors.New("the stream was closed by the peer")

// runOutboundStreams keeps a stream open to peer while it is a live member, and otherwise keeps trying to join it.
func (m *Mesh) runOutboundStreams(ctx context.Context, peer *peerState) {
	for ctx.Err() == nil && !m.removePeerIfExpired(peer) {
		m.mu.Lock()
		aliveContext := peer.aliveContext
		m.mu.Unlock()

		if aliveContext == nil {
			m.joinPeer(ctx, peer)
		} else if err := m.runOutboundStream(aliveContext, peer); err != nil && aliveContext.Err() == nil {
			m.reportOutboundError(peer, err)
		}
		waitForDelay(ctx, minRetryDelay, nil)
		waitForDelay(ctx, maxRetryDelay-minRetryDelay, peer.reconnect)
	}
}

// removePeerIfExpired reports whether it has removed peer because failedPeerRetention has passed.
func (m *Mesh) removePeerIfExpired(peer *peerState) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if peer.isAlive() || peer.isSeed || time.Since(peer.lastContactTime) <= failedPeerRetention {
		return false
	}
	delete(m.peers, peer.address)
	peer.closeInbound()
	peer.stopWorkers()
	return true
}

// joinPeer exchanges member lists with peer.
func (m *Mesh) joinPeer(ctx context.Context, peer *peerState) {
	_, err := m.members.Join([]string{peer.address.String()})
	if err != nil && ctx.Err() == nil {
		// Join wraps its single error in a list that is formatted on several lines.
		if cause := errors.Unwrap(err); cause != nil {
			err = cause
		}
		m.reportOutboundError(peer, err)
	}
}

func (m *Mesh) reportOutboundError(peer *peerState, err error) {
	if peer.outboundLogLimiter.tryAcquire() {
		slog.Warn("no stream to cluster peer", "peer", peer.address, "error", err)
	}
	m.setProblem(peer, err.Error())
}

func (m *Mesh) setProblem(peer *peerState, problem string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	peer.problem = problem
}

// runOutboundStream opens one stream to peer, and returns when that stream has ended.
func (m *Mesh) runOutboundStream(ctx context.Context, peer *peerState) error {
	tlsConn, err := m.transport.dial(ctx, peer.address, streamConnection)
	if err != nil {
		return err
	}
	conn := abortiveConn{tlsConn}
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { conn.Close() })

	if err := waitForStreamAccepted(ctx, conn); err != nil {
		return fmt.Errorf("wait for the peer to accept the stream: %w", err)
	}
	m.setProblem(peer, "")

	// The peer sends nothing more, so this read detects the end of the connection even while the stream is idle.
	m.workers.Go(func() {
		_, err := conn.Read(make([]byte, 1))
		if err == nil || errors.Is(err, io.EOF) {
			err = errClosedByPeer
		}
		cancel(err)
	})
	stream := countingStream{conn: conn, byteCount: &peer.bytesSent, onError: cancel}
	sendErr := m.handler.Send(ctx, peer.address, stream)
	cancel(sendErr)
	if firstErr := context.Cause(ctx); !errors.Is(firstErr, context.Canceled) {
		return firstErr
	}
	return nil
}

func waitForStreamAccepted(ctx context.Context, conn net.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	return runCancelableIO(ctx, conn, func() error {
		_, err := io.ReadFull(conn, make([]byte, len(streamAccepted)))
		return err
	})
}
