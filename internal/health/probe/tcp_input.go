package probe

import (
	"bytes"
	"cmp"
	"slices"
	"syscall"
)

// handlePacket processes an inbound segment or ICMP error. It locks c.mu, which the other methods in this file need.
func (c *tcpConn) handlePacket(segment packet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
	case !c.isEstablished:
		c.handleSYNReply(segment)
	case segment.hasFlag(tcpFlagRST):
		if segment.seq-c.nextReceiveSeq <= maxReceiveWindow {
			c.setError(syscall.ECONNRESET)
		}
	case segment.hasFlag(tcpFlagSYN):
		// If the handshake's final ACK has been sent, a retransmitted SYN-ACK shows that it was lost.
		if c.hasSentACK {
			c.sendACK()
		}
	case segment.hasFlag(tcpFlagACK):
		c.handleACK(segment)
		if len(segment.payload) > 0 || segment.hasFlag(tcpFlagFIN) {
			c.handleData(segment)
			c.sendACK()
		}
	}
}

// handleSYNReply processes a packet in the SYN-SENT state. All backends reply from the same VIP, so only the
// sequence numbers distinguish the reply from a late packet of another backend.
func (c *tcpConn) handleSYNReply(segment packet) {
	switch {
	case segment.icmpErr != nil && segment.seq == c.oldestUnackedSeq-1:
		c.setError(segment.icmpErr)
	case !segment.hasFlag(tcpFlagACK):
	case segment.ack != c.oldestUnackedSeq:
		// The backend may still have an older connection from this port, whose reset was lost.
		if !segment.hasFlag(tcpFlagRST) {
			c.transmitSegment(packet{flags: tcpFlagRST, seq: segment.ack})
		}
	case segment.hasFlag(tcpFlagRST):
		c.setError(syscall.ECONNREFUSED)
	case segment.hasFlag(tcpFlagSYN):
		c.isEstablished = true
		c.nextReceiveSeq = segment.seq + 1
		c.peerWindow = int(segment.window)
		c.mss = min(c.mss, cmp.Or(int(segment.mss), defaultMSS))
		c.resetRetransmitTimer()
		c.stateChanged.Broadcast()
	}
}

// handleACK discards the acknowledged data, and sends as much as the peer's new window allows.
func (c *tcpConn) handleACK(segment packet) {
	ackedBytes := segment.ack - c.oldestUnackedSeq
	if ackedBytes > uint32(c.bytesInFlight) {
		return
	}
	c.peerWindow = int(segment.window)
	if ackedBytes > 0 {
		c.oldestUnackedSeq = segment.ack
		c.sendBuffer = c.sendBuffer[ackedBytes:]
		c.bytesInFlight -= int(ackedBytes)
		c.resetRetransmitTimer()
	}
	c.sendBufferedData(c.peerWindow)
}

// handleData reassembles the byte stream. A segment that follows a gap is queued until the gap is filled.
func (c *tcpConn) handleData(segment packet) {
	if gapSize := compareSeq(segment.seq, c.nextReceiveSeq); gapSize > 0 {
		if gapSize+len(segment.payload) <= c.getReceiveWindow() && len(c.outOfOrderSegments) < maxQueuedPackets {
			segment.payload = bytes.Clone(segment.payload)
			c.outOfOrderSegments = append(c.outOfOrderSegments, segment)
		}
		return
	}
	c.appendInOrderSegment(segment)
	slices.SortFunc(c.outOfOrderSegments, func(a, b packet) int { return compareSeq(a.seq, b.seq) })
	for len(c.outOfOrderSegments) > 0 && compareSeq(c.outOfOrderSegments[0].seq, c.nextReceiveSeq) <= 0 {
		c.appendInOrderSegment(c.outOfOrderSegments[0])
		c.outOfOrderSegments = c.outOfOrderSegments[1:]
	}
	c.stateChanged.Broadcast()
}

// appendInOrderSegment appends the new bytes of a segment that starts at or before c.nextReceiveSeq.
func (c *tcpConn) appendInOrderSegment(segment packet) {
	duplicateBytes := c.nextReceiveSeq - segment.seq
	if c.hasReceivedFIN || duplicateBytes > uint32(len(segment.payload)) {
		return
	}
	newData := segment.payload[duplicateBytes:]
	acceptedBytes := min(len(newData), c.getReceiveWindow())
	c.receiveBuffer.Write(newData[:acceptedBytes])
	c.nextReceiveSeq += uint32(acceptedBytes)
	if segment.hasFlag(tcpFlagFIN) && acceptedBytes == len(newData) {
		c.hasReceivedFIN = true
		c.nextReceiveSeq++
	}
}

// compareSeq returns the signed distance between two sequence numbers, a - b modulo 2^32.
func compareSeq(a, b uint32) int { return int(int32(a - b)) }
