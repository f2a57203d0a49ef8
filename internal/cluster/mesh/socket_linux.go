package mesh

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// setStallTimeout makes the kernel close the connection if its data or keepalives stay unacknowledged, or the peer's
// receive window stays zero, for stallTimeout. Accepted sockets inherit the option from the listener.
func setStallTimeout(_, _ string, socket syscall.RawConn) error {
	var optionErr error
	controlErr := socket.Control(func(fd uintptr) {
		milliseconds := int(stallTimeout.Milliseconds())
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds)
	})
	return cmp.Or(controlErr, optionErr)
}
