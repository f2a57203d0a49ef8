// Package probe connects to a service's VIP on one particular backend, over the path that client packets take.
//
// The kernel's network stack cannot do this: it has a single route to a VIP, and the VIP may be a local address.
// This package therefore implements a minimal TCP, UDP and ICMP echo client on raw IP packets, which a
// [Transport] forwards.
package probe

import (
	"errors"
	"net/netip"
	"syscall"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Path describes how packets for a VIP reach one backend. The zero Path selects the host's ordinary routes
// and sockets.
type Path struct {
	// Source and VIP are the addresses of the inner IP header, and have the same address family.
	Source, VIP netip.Addr
	Mode        spec.Mode
	Backend     netip.Addr
	NextHop     plan.NextHop
	// MTU is the maximum size in bytes of an IP packet before encapsulation.
	MTU int
}

// A Transport forwards IP packets to backends, and receives their replies.
type Transport interface {
	// Send forwards a complete IP packet from path.Source to path.VIP, or a ping to path.Backend. It must be safe
	// for concurrent use, and must not retain packet.
	Send(path Path, packet []byte) error
	// Receive reads the next reply, an IP packet, into buffer. It returns [os.ErrClosed] once the transport
	// is closed.
	Receive(buffer []byte) (packet []byte, err error)
}

// ignoreQueueFull returns nil if the send error err only means that a full queue dropped the packet, which
// retransmission recovers from. It returns any other error unchanged.
func ignoreQueueFull(err error) error {
	if errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.EAGAIN) {
		return nil
	}
	return err
}
