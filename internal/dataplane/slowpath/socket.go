//go:build linux

package slowpath

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/bpf"
)

const (
	etherTypeOffset    = 12
	ethernetHeaderSize = 14
)

// A packetSocket is a non-blocking AF_PACKET socket that sends and receives whole Ethernet frames.
type packetSocket struct{ *os.File }

// openPacketSocket opens a socket that receives the frames with the given etherType, or none if that is 0.
func openPacketSocket(etherType uint16) (packetSocket, error) {
	const socketType = unix.SOCK_RAW | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	fd, err := unix.Socket(unix.AF_PACKET, socketType, int(bpf.SwapPortBytes(etherType)))
	if err != nil {
		return packetSocket{}, fmt.Errorf("open a packet socket: %w; this requires CAP_NET_RAW", err)
	}
	return packetSocket{os.NewFile(uintptr(fd), "packet socket")}, nil
}

// control calls use with the socket's file descriptor, which stays open during the call.
func (s packetSocket) control(use func(fd int) error) error {
	conn, err := s.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	controlErr := conn.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(controlErr, useErr)
}

// setBufferSizes sets the send and receive buffers to size bytes, regardless of the system's limits.
func (s packetSocket) setBufferSizes(size int) error {
	return s.control(func(fd int) error {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size); err != nil {
			return err
		}
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size)
	})
}

// SendFrame implements [FrameSender]. It returns an error instead of blocking if the send buffer is full.
func (s packetSocket) SendFrame(ifindex int, frame []byte) error {
	// Protocol is in network byte order, as the frame's EtherType is.
	address := &unix.SockaddrLinklayer{Ifindex: ifindex, Protocol: binary.NativeEndian.Uint16(frame[etherTypeOffset:])}
	return s.control(func(fd int) error { return unix.Sendto(fd, frame, 0, address) })
}
