package probe

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// icmpSocketBufferSize is large because a ping to an unresolved neighbour occupies the send buffer for seconds,
// and must not block the pings to other backends.
const icmpSocketBufferSize = 64 << 20

// An icmpSocket is a raw socket that sends pings over the host's routes. A nil *icmpSocket represents an address family
// that the kernel does not support.
type icmpSocket struct {
	conn    *net.IPConn
	rawConn syscall.RawConn
}

// openICMPSocket opens a raw socket for ICMP or ICMPv6, and passes the replies to handleReply until the socket is
// closed.
func openICMPSocket(version icmpVersion, handleReply func(packet)) (*icmpSocket, error) {
	network := "ip4:1"
	if version == icmpV6 {
		network = "ip6:58"
	}
	conn, err := net.ListenIP(network, nil)
	if errors.Is(err, syscall.EAFNOSUPPORT) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("open raw ICMP socket: %w; pings need CAP_NET_RAW", err)
	}
	rawConn, err := conn.SyscallConn()
	if err == nil {
		err = rawConn.Control(func(fd uintptr) { setICMPSocketOptions(int(fd), version) })
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("configure raw ICMP socket: %w", err)
	}
	socket := &icmpSocket{conn: conn, rawConn: rawConn}
	go socket.receiveReplies(handleReply)
	return socket, nil
}

// setICMPSocketOptions enlarges the buffers, and filters out all messages except echo replies. Errors are ignored,
// because pings work without these options.
func setICMPSocketOptions(fd int, version icmpVersion) {
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, icmpSocketBufferSize)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, icmpSocketBufferSize)
	// In both filters, a set bit blocks the ICMP type.
	if version == icmpV4 {
		_ = unix.SetsockoptInt(fd, unix.SOL_RAW, unix.ICMP_FILTER, ^(1 << version.echoReplyType))
		return
	}
	var filter unix.ICMPv6Filter
	for i := range filter.Data {
		filter.Data[i] = ^uint32(0)
	}
	filter.Data[version.echoReplyType/32] &^= 1 << (version.echoReplyType % 32)
	_ = unix.SetsockoptICMPv6Filter(fd, unix.IPPROTO_ICMPV6, unix.ICMPV6_FILTER, &filter)
}

func (s *icmpSocket) receiveReplies(handleReply func(packet)) {
	buffer := make([]byte, 256)
	readUntilClosed(func() error {
		size, sender, err := s.conn.ReadFromIP(buffer)
		if err != nil {
			return err
		}
		source, _ := netip.AddrFromSlice(sender.IP)
		if reply, ok := parseICMP(ipPacket{source: source.Unmap(), payload: buffer[:size]}); ok {
			handleReply(reply)
		}
		return nil
	})
}

// sendMessage sends an ICMP message without blocking. It returns EAGAIN if the send buffer is full.
func (s *icmpSocket) sendMessage(destination netip.Addr, message []byte) error {
	if s == nil {
		return syscall.EAFNOSUPPORT
	}
	var sockaddr unix.Sockaddr = &unix.SockaddrInet6{Addr: destination.As16()}
	if destination.Is4() {
		sockaddr = &unix.SockaddrInet4{Addr: destination.As4()}
	}
	var sendErr error
	if err := s.rawConn.Control(func(fd uintptr) { sendErr = unix.Sendto(int(fd), message, 0, sockaddr) }); err != nil {
		return err
	}
	return sendErr
}

func (s *icmpSocket) close() {
	if s != nil {
		s.conn.Close()
	}
}
