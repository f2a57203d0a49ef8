package netlab

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// DefaultTimeout limits each wait for an operation that normally completes immediately. It is long so that high CPU
// load does not fail a test.
const DefaultTimeout = 20 * time.Second

// noKeepAlive disables TCP keepalives, so that an idle connection sends no packets.
const noKeepAlive = -1

// Dial connects from the host to address. The network is "tcp" or "udp".
func (h *Host) Dial(network string, address netip.AddrPort) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: DefaultTimeout, KeepAlive: noKeepAlive}
	err = h.RunInNamespace(func() error {
		conn, err = dialer.Dial(network, address.String())
		return err
	})
	return conn, err
}

// listenConfig sets IP_FREEBIND, because the kernel finishes adding an IPv6 address asynchronously.
var listenConfig = net.ListenConfig{
	KeepAlive: noKeepAlive,
	Control: func(_, _ string, conn syscall.RawConn) error {
		var optionErr error
		controlErr := conn.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1)
		})
		return errors.Join(controlErr, optionErr)
	},
}

// Listen opens a TCP listener on the host.
func (h *Host) Listen(address netip.AddrPort) (listener net.Listener, err error) {
	err = h.RunInNamespace(func() error {
		listener, err = listenConfig.Listen(context.Background(), "tcp", address.String())
		return err
	})
	return listener, err
}

// ListenUDP opens a UDP socket on the host.
func (h *Host) ListenUDP(address netip.AddrPort) (conn net.PacketConn, err error) {
	err = h.RunInNamespace(func() error {
		conn, err = listenConfig.ListenPacket(context.Background(), "udp", address.String())
		return err
	})
	return conn, err
}
