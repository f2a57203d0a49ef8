package probe

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"
)

const (
	maxReceiveWindow = math.MaxUint16
	// maxTCPPacketSize limits segments in both directions to the minimum IPv6 MTU, because path MTU discovery works at
	// neither end. This stack ignores "packet too big" errors. Such errors for the backend's packets are addressed to
	// the VIP, and may be hashed to a different backend.
	maxTCPPacketSize = 1280
	// defaultMSS applies if the peer sends no MSS option (RFC 9293, section 3.7.1).
	defaultMSS = 536
)

// A tcpConn is the client side of a short TCP connection. It has no congestion control, and a timeout retransmits
// all unacknowledged data, which is adequate for a request of a few segments. Callers of the unexported methods
// must hold mu, except for the callbacks handlePacket and handleRetransmitTimeout.
type tcpConn struct {
	baseConn
	// isEstablished means that the SYN-ACK has arrived, and hasSentACK that it has been acknowledged.
	isEstablished, hasSentACK bool
	mss                       int

	// sendBuffer holds the data from sequence number oldestUnackedSeq (SND.UNA) on. Its first bytesInFlight bytes
	// have been sent. The SYN has the sequence number before the initial oldestUnackedSeq.
	oldestUnackedSeq uint32
	sendBuffer       []byte
	bytesInFlight    int
	peerWindow       int
	retransmitTimer  *time.Timer
	retransmitCount  int

	// receiveBuffer holds the unread data before sequence number nextReceiveSeq (RCV.NXT).
	nextReceiveSeq     uint32
	receiveBuffer      bytes.Buffer
	outOfOrderSegments []packet
	hasReceivedFIN     bool
}

func (s *Stack) dialTCP(ctx context.Context, path Path, destination netip.AddrPort) (net.Conn, error) {
	mss := min(path.MTU, maxTCPPacketSize) - getIPHeaderSize(path.VIP) - tcpHeaderSize
	conn := &tcpConn{oldestUnackedSeq: rand.Uint32(), mss: max(mss, 1)}
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if err := conn.register(s, path, protocolTCP, destination, conn); err != nil {
		return nil, err
	}
	stopWaking := context.AfterFunc(ctx, conn.wakeWaiters)
	defer stopWaking()
	conn.retransmitTimer = time.AfterFunc(GetRetransmitTimeout(0), conn.handleRetransmitTimeout)
	conn.sendSYN()
	err := conn.waitUntil(func() bool { return conn.isEstablished || ctx.Err() != nil })
	if !conn.isEstablished {
		conn.retransmitTimer.Stop()
		_ = conn.closeLocked()
		return nil, cmp.Or(err, ctx.Err())
	}
	return conn, nil
}

func (c *tcpConn) Read(buffer []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasSentACK && c.err == nil {
		c.sendACK()
	}
	if err := c.waitUntil(func() bool { return c.receiveBuffer.Len() > 0 || c.hasReceivedFIN }); err != nil {
		return 0, err
	}
	if c.receiveBuffer.Len() == 0 {
		return 0, io.EOF
	}
	const windowUpdateThreshold = maxReceiveWindow / 2
	previousWindow := c.getReceiveWindow()
	size, _ := c.receiveBuffer.Read(buffer)
	if previousWindow < windowUpdateThreshold && c.getReceiveWindow() >= windowUpdateThreshold && c.err == nil {
		c.sendACK()
	}
	return size, nil
}

// Write buffers all of data, and never blocks.
func (c *tcpConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkWritable(); err != nil {
		return 0, err
	}
	wasIdle := len(c.sendBuffer) == 0
	c.sendBuffer = append(c.sendBuffer, data...)
	if wasIdle {
		c.resetRetransmitTimer()
	}
	c.sendBufferedData(c.peerWindow)
	return len(data), nil
}

// Close resets the connection.
func (c *tcpConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		// The peer accepts a reset only with the exact next sequence number (RFC 5961), which depends on whether the
		// data in flight arrives.
		c.transmitSegment(packet{flags: tcpFlagRST, seq: c.getNextSendSeq()})
		if c.bytesInFlight > 0 {
			c.transmitSegment(packet{flags: tcpFlagRST, seq: c.oldestUnackedSeq})
		}
	}
	c.retransmitTimer.Stop()
	return c.closeLocked()
}

func (c *tcpConn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.flow.local) }
func (c *tcpConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.flow.remote) }

func (c *tcpConn) getNextSendSeq() uint32 { return c.oldestUnackedSeq + uint32(c.bytesInFlight) }

func (c *tcpConn) getReceiveWindow() int { return maxReceiveWindow - c.receiveBuffer.Len() }

// setError ends the connection with err, unless it has already ended.
func (c *tcpConn) setError(err error) {
	c.err = cmp.Or(c.err, err)
	c.stateChanged.Broadcast()
}

func (c *tcpConn) transmitSegment(segment packet) {
	if err := ignoreQueueFull(c.stack.transport.Send(c.path, c.flow.buildTCP(segment))); err != nil {
		c.setError(err)
	}
}

func (c *tcpConn) sendSYN() {
	c.transmitSegment(packet{
		flags: tcpFlagSYN, seq: c.oldestUnackedSeq - 1, window: maxReceiveWindow, mss: uint16(c.mss),
	})
}

func (c *tcpConn) sendACK() { c.sendData(nil) }

// sendData sends one segment whose payload is data, which must directly follow the bytes in flight.
func (c *tcpConn) sendData(data []byte) {
	segment := packet{
		flags:   tcpFlagACK,
		seq:     c.getNextSendSeq(),
		ack:     c.nextReceiveSeq,
		window:  uint16(c.getReceiveWindow()),
		payload: data,
	}
	if len(data) > 0 {
		segment.flags |= tcpFlagPSH
	}
	c.hasSentACK = true
	c.bytesInFlight += len(data)
	c.transmitSegment(segment)
}

// sendBufferedData sends segments until the number of bytes in flight reaches window, or no unsent data remains.
func (c *tcpConn) sendBufferedData(window int) {
	end := min(len(c.sendBuffer), window)
	for c.bytesInFlight < end {
		c.sendData(c.sendBuffer[c.bytesInFlight:min(c.bytesInFlight+c.mss, end)])
	}
}

func (c *tcpConn) handleRetransmitTimeout() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil, c.isEstablished && len(c.sendBuffer) == 0:
		return
	case c.isEstablished:
		// With nothing in flight the peer's window is zero, and one byte serves as a window probe.
		window := max(c.bytesInFlight, 1)
		c.bytesInFlight = 0
		c.sendBufferedData(window)
	default:
		c.sendSYN()
	}
	c.retransmitCount++
	c.retransmitTimer.Reset(GetRetransmitTimeout(c.retransmitCount))
}

// resetRetransmitTimer clears the backoff, and runs the timer only if there is unacknowledged data.
func (c *tcpConn) resetRetransmitTimer() {
	c.retransmitCount = 0
	if len(c.sendBuffer) == 0 {
		c.retransmitTimer.Stop()
	} else {
		c.retransmitTimer.Reset(GetRetransmitTimeout(0))
	}
}
