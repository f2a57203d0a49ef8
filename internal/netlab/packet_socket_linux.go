package netlab

import (
	"encoding/binary"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A PacketSocket is an AF_PACKET socket. It reads the frames that the network stack sends and receives on one
// interface, and sends raw frames from that interface. It stays open until the host is closed.
type PacketSocket struct{ socket *os.File }

// OpenPacketSocket starts capturing the interface's frames.
func (i Interface) OpenPacketSocket() (*PacketSocket, error) {
	link, err := i.Link()
	if err != nil {
		return nil, err
	}
	var socket int
	err = i.Host.RunInNamespace(func() (err error) {
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a packet socket on %s: %w", i.Name, err)
	}
	packetSocket := &PacketSocket{os.NewFile(uintptr(socket), i.Name)}
	i.Host.onClose(packetSocket.socket.Close)
	allProtocols := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	address := &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index, Protocol: allProtocols}
	return packetSocket, unix.Bind(socket, address)
}

// ReadMatching returns the next frame for which matches is true, and discards the frames before it.
func (s *PacketSocket) ReadMatching(matches func(frame []byte) bool) ([]byte, error) {
	if err := s.socket.SetReadDeadline(time.Now().Add(DefaultTimeout)); err != nil {
		return nil, err
	}
	frame := make([]byte, maxDatagramSize)
	for {
		size, err := s.socket.Read(frame)
		if err != nil || matches(frame[:size]) {
			return frame[:size], err
		}
	}
}

// Send transmits frame unmodified.
func (s *PacketSocket) Send(frame []byte) error {
	_, err := s.socket.Write(frame)
	return err
}
