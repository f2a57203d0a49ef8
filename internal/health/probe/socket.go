package probe

import (
	"context"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/spec"
)

// tcpDialer makes kernel sockets behave as [Stack.Dial] documents: they delay the handshake's final ACK, and
// close with a reset.
var tcpDialer = net.Dialer{
	KeepAlive: -1,
	Control: func(_, _ string, conn syscall.RawConn) error {
		return conn.Control(func(fd uintptr) {
			// The probe also works without these options.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
			_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		})
	},
}

// dialSocket connects to destination through the kernel's network stack.
func dialSocket(ctx context.Context, protocol spec.Protocol, destination netip.AddrPort) (net.Conn, error) {
	if protocol == spec.UDP {
		return new(net.Dialer).DialContext(ctx, "udp", destination.String())
	}
	return tcpDialer.DialContext(ctx, "tcp", destination.String())
}

// IsLocalAddress reports whether addr is an address of this host. The kernel selects such an address as the
// source of packets to itself.
func IsLocalAddress(addr netip.Addr) bool {
	const discardPort = 9 // Any port works, because connecting a UDP socket sends no packet.
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, discardPort)))
	if err != nil {
		return false
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap() == addr
}
