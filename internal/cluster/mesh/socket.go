package mesh

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"time"
)

// stallTimeout is how long a peer may leave data unacknowledged or unread before its connection is closed.
const stallTimeout = 5 * time.Second

// keepAlive sends probes on an idle connection, so that stallTimeout applies to it too.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 4}

// A socketFactory opens the sockets of a node.
type socketFactory interface {
	// listen binds address for both TCP and UDP.
	listen(address netip.AddrPort) (net.Listener, *net.UDPConn, error)
	dial(ctx context.Context, source netip.Addr, destination netip.AddrPort) (net.Conn, error)
}

// hostSockets opens sockets in the network namespace of the calling thread.
type hostSockets struct{}

func (hostSockets) listen(address netip.AddrPort) (net.Listener, *net.UDPConn, error) {
	options := net.ListenConfig{KeepAliveConfig: keepAlive, Control: setStallTimeout}
	options.SetMultipathTCP(false) // Multipath TCP does not support TCP_USER_TIMEOUT.
	listener, err := options.Listen(context.Background(), "tcp", address.String())
	if err != nil {
		return nil, nil, err
	}
	udpConn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		listener.Close()
		return nil, nil, err
	}
	return listener, udpConn, nil
}

func (hostSockets) dial(ctx context.Context, source netip.Addr, destination netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{
		LocalAddr:       &net.TCPAddr{IP: source.AsSlice()},
		KeepAliveConfig: keepAlive,
		Control:         setStallTimeout,
	}
	return dialer.DialContext(ctx, "tcp", destination.String())
}

// runCancelableIO calls transfer, and makes its reads and writes on conn fail if ctx is canceled first.
func runCancelableIO(ctx context.Context, conn net.Conn, transfer func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	err := transfer()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// An abortiveConn closes without sending the TLS close_notify alert, which would block if the peer is not reading.
type abortiveConn struct{ *tls.Conn }

func (c abortiveConn) Close() error { return c.NetConn().Close() }
