package probe

import (
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
)

// maxQueuedPackets limits the unread UDP datagrams, or the out-of-order TCP segments, of one connection.
const maxQueuedPackets = 64

// A baseConn implements the parts of [net.Conn] that TCP and UDP share: flow registration, deadlines and blocking.
type baseConn struct {
	stack *Stack
	path  Path
	flow  flowKey

	// mu guards the fields below, and those of the type that embeds baseConn.
	mu           sync.Mutex
	stateChanged sync.Cond
	// err is the error that ended the connection, or nil while the connection is open.
	err                         error
	readDeadline, writeDeadline time.Time
	readTimer                   *time.Timer
}

// register initializes the connection, allocates its local port, and directs its packets to handler.
func (c *baseConn) register(
	stack *Stack, path Path, protocol uint8, destination netip.AddrPort, handler packetHandler,
) error {
	c.stack = stack
	c.path = path
	c.stateChanged.L = &c.mu
	c.flow = flowKey{local: netip.AddrPortFrom(path.Source, 0), remote: destination, protocol: protocol}
	return stack.registerFlow(&c.flow, handler)
}

// waitUntil blocks until isReady returns true, the read deadline passes or the connection ends. Data that arrived
// before an error stays readable. The caller must hold c.mu.
func (c *baseConn) waitUntil(isReady func() bool) error {
	for {
		switch {
		case c.isClosed():
			return c.err
		case isExpired(c.readDeadline):
			return os.ErrDeadlineExceeded
		case isReady():
			return nil
		case c.err != nil:
			return c.err
		}
		c.stateChanged.Wait()
	}
}

func (c *baseConn) wakeWaiters() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stateChanged.Broadcast()
}

// checkWritable returns the error that a write must fail with, if any. Writes never block, so their deadline needs
// no timer. The caller must hold c.mu.
func (c *baseConn) checkWritable() error {
	if c.err == nil && isExpired(c.writeDeadline) {
		return os.ErrDeadlineExceeded
	}
	return c.err
}

func isExpired(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }

func (c *baseConn) isClosed() bool {
	return c.err == net.ErrClosed //nolint:errorlint // Only closeLocked sets the unwrapped error.
}

// closeLocked wakes all readers, and frees the local port. The caller must hold c.mu.
func (c *baseConn) closeLocked() error {
	if c.isClosed() {
		return c.err
	}
	c.err = net.ErrClosed
	c.stateChanged.Broadcast()
	c.stopReadTimer()
	c.stack.unregisterFlow(c.flow)
	return nil
}

func (c *baseConn) stopReadTimer() {
	if c.readTimer != nil {
		c.readTimer.Stop()
	}
}

func (c *baseConn) SetDeadline(deadline time.Time) error {
	_ = c.SetWriteDeadline(deadline)
	return c.SetReadDeadline(deadline)
}

func (c *baseConn) SetReadDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopReadTimer()
	c.readDeadline = deadline
	if !deadline.IsZero() && !c.isClosed() {
		c.readTimer = time.AfterFunc(time.Until(deadline), c.wakeWaiters)
	}
	return nil
}

func (c *baseConn) SetWriteDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeDeadline = deadline
	return nil
}
