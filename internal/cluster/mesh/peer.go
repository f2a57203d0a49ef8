package mesh

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
)

// A peerState belongs to a seed (a configured peer), a live member or a recently failed member. Each has one goroutine
// for its outbound streams and one for its inbound streams.
type peerState struct {
	address                  netip.AddrPort
	bytesSent, bytesReceived atomic.Uint64
	// reconnect shortens the backoff of the outbound goroutine.
	reconnect chan struct{}
	// nextInbound holds the newest inbound stream until the handler has returned from the previous one.
	nextInbound                           chan inboundStream
	outboundLogLimiter, inboundLogLimiter logLimiter
	// stopWorkers ends both goroutines.
	stopWorkers context.CancelFunc

	// Mesh.mu guards the remaining fields.
	isSeed          bool
	lastContactTime time.Time
	// problem explains why there is no outbound stream, and is otherwise empty.
	problem string
	// aliveContext is nil unless the peer is a live member. cancelAlive cancels it when the peer fails.
	aliveContext context.Context
	cancelAlive  context.CancelFunc
	// closeInbound closes the newest inbound stream.
	closeInbound context.CancelFunc
}

func newPeerState(address netip.AddrPort, stopWorkers context.CancelFunc) *peerState {
	return &peerState{
		address:      address,
		reconnect:    make(chan struct{}, 1),
		nextInbound:  make(chan inboundStream, 1),
		stopWorkers:  stopWorkers,
		cancelAlive:  func() {},
		closeInbound: func() {},
	}
}

func (p *peerState) isAlive() bool { return p.aliveContext != nil }

// triggerReconnect shortens the delay before the next attempt to reach the peer.
func (p *peerState) triggerReconnect() {
	select {
	case p.reconnect <- struct{}{}:
	default:
	}
}

// A countingStream adds the bytes that it transfers to byteCount, and reports each I/O error to onError.
type countingStream struct {
	conn      net.Conn
	byteCount *atomic.Uint64
	onError   func(error)
}

func (s countingStream) Read(buffer []byte) (int, error) {
	return s.recordTransfer(s.conn.Read(buffer))
}

func (s countingStream) Write(data []byte) (int, error) { return s.recordTransfer(s.conn.Write(data)) }

func (s countingStream) recordTransfer(length int, err error) (int, error) {
	s.byteCount.Add(uint64(length))
	if err != nil {
		s.onError(err)
	}
	return length, err
}
