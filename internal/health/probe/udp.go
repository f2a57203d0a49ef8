package probe

import (
	"bytes"
	"net"
	"net/netip"
	"syscall"
)

// A udpConn is a connected UDP socket whose packets go through the [Transport]. It does not fragment datagrams.
type udpConn struct {
	baseConn
	receiveQueue [][]byte
}

func (s *Stack) dialUDP(path Path, destination netip.AddrPort) (net.Conn, error) {
	conn := new(udpConn)
	if err := conn.register(s, path, protocolUDP, destination, conn); err != nil {
		return nil, err
	}
	return conn, nil
}

func (c *udpConn) handlePacket(datagram packet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
	case datagram.icmpErr != nil:
		c.err = datagram.icmpErr
	case len(c.receiveQueue) < maxQueuedPackets:
		c.receiveQueue = append(c.receiveQueue, bytes.Clone(datagram.payload))
	}
	c.stateChanged.Broadcast()
}

func (c *udpConn) Read(buffer []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.waitUntil(func() bool { return len(c.receiveQueue) > 0 }); err != nil {
		return 0, err
	}
	size := copy(buffer, c.receiveQueue[0])
	c.receiveQueue = c.receiveQueue[1:]
	return size, nil
}

func (c *udpConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkWritable(); err != nil {
		return 0, err
	}
	if getIPHeaderSize(c.path.VIP)+udpHeaderSize+len(data) > c.path.MTU {
		return 0, syscall.EMSGSIZE
	}
	if err := ignoreQueueFull(c.stack.transport.Send(c.path, c.flow.buildUDP(data))); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (c *udpConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closeLocked()
}

func (c *udpConn) LocalAddr() net.Addr  { return net.UDPAddrFromAddrPort(c.flow.local) }
func (c *udpConn) RemoteAddr() net.Addr { return net.UDPAddrFromAddrPort(c.flow.remote) }
