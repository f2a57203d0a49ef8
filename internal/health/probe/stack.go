package probe

import (
	"context"
	"errors"
	"hash/maphash"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/spec"
)

var (
	// ErrRejected means that the destination sent an ICMP "destination unreachable" error with a code other than
	// "port unreachable", as firewalls do.
	ErrRejected = errors.New("rejected by an ICMP error")
	// ErrNoPorts means that concurrent probes of one destination use all source ports.
	ErrNoPorts = errors.New("all source ports are in use")
)

// A flowKey is the 5-tuple of a connection. For a ping, the local port holds the echo sequence number.
type flowKey struct {
	local, remote netip.AddrPort
	protocol      uint8
}

// A packetHandler receives the packets of one flow. It must not retain their payload.
type packetHandler interface{ handlePacket(packet) }

// A Stack opens connections and sends pings, either through a [Transport] or through the host's sockets. It is
// safe for concurrent use.
type Stack struct {
	transport                Transport
	icmp4Socket, icmp6Socket *icmpSocket

	mu       sync.Mutex
	handlers map[flowKey]packetHandler
	// portCounters allocate source ports round-robin, so that a late reply does not match a new flow. A hash of
	// the rest of the 5-tuple selects the counter.
	portCounters [4096]uint16
	hashSeed     maphash.Seed
}

// NewStack returns a stack that reads from transport until transport is closed.
func NewStack(transport Transport) (*Stack, error) {
	stack := &Stack{transport: transport, handlers: map[flowKey]packetHandler{}, hashSeed: maphash.MakeSeed()}
	for i := range stack.portCounters {
		stack.portCounters[i] = uint16(rand.Uint32())
	}
	var err error
	stack.icmp4Socket, err = openICMPSocket(icmpV4, stack.dispatchPacket)
	if err != nil {
		return nil, err
	}
	stack.icmp6Socket, err = openICMPSocket(icmpV6, stack.dispatchPacket)
	if err != nil {
		stack.icmp4Socket.close()
		return nil, err
	}
	go stack.receivePackets()
	return stack, nil
}

// Close closes the stack's ICMP sockets. It does not close the transport.
func (s *Stack) Close() {
	s.icmp4Socket.close()
	s.icmp6Socket.close()
}

// Dial connects to destination. If path is not zero, the address of destination must be path.VIP.
//
// Closing a TCP connection sends a reset, so that neither end enters TIME_WAIT. The handshake's final ACK is
// delayed until the first read or write, so the server never accepts a connection that is closed unused.
func (s *Stack) Dial(
	ctx context.Context, path Path, protocol spec.Protocol, destination netip.AddrPort,
) (net.Conn, error) {
	switch {
	case path == Path{}:
		return dialSocket(ctx, protocol, destination)
	case protocol == spec.UDP:
		return s.dialUDP(path, destination)
	}
	return s.dialTCP(ctx, path, destination)
}

// GetRetransmitTimeout returns how long to wait for the reply to a packet that has been retransmitted
// retransmitCount times. The timeout starts short, so that one lost packet does not fail a probe, and then backs
// off exponentially.
func GetRetransmitTimeout(retransmitCount int) time.Duration {
	const (
		initialTimeout           = 200 * time.Millisecond
		retransmitsBeforeBackoff = 2
		maxDoublings             = 4
	)
	return initialTimeout << min(max(retransmitCount-retransmitsBeforeBackoff, 0), maxDoublings)
}

// registerFlow allocates a free local port, stores it in flow, and directs the flow's packets to handler.
func (s *Stack) registerFlow(flow *flowKey, handler packetHandler) error {
	counter := &s.portCounters[maphash.Comparable(s.hashSeed, *flow)%uint64(len(s.portCounters))]
	s.mu.Lock()
	defer s.mu.Unlock()
	for range bpf.ProbePortCount {
		*counter++
		flow.local = netip.AddrPortFrom(flow.local.Addr(), bpf.ProbeFirstPort+*counter%bpf.ProbePortCount)
		if s.handlers[*flow] == nil {
			s.handlers[*flow] = handler
			return nil
		}
	}
	return ErrNoPorts
}

func (s *Stack) unregisterFlow(flow flowKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.handlers, flow)
}

func (s *Stack) dispatchPacket(received packet) {
	s.mu.Lock()
	handler := s.handlers[received.flow]
	s.mu.Unlock()
	if handler != nil {
		handler.handlePacket(received)
	}
}

func (s *Stack) receivePackets() {
	// GRO merges segments up to 64 KiB, and the transport may also read a link-layer header into the buffer.
	buffer := make([]byte, 1<<16+256)
	readUntilClosed(func() error {
		data, err := s.transport.Receive(buffer)
		if err != nil {
			return err
		}
		if received, ok := parsePacket(data); ok {
			s.dispatchPacket(received)
		}
		return nil
	})
}

// readUntilClosed calls read until it reports a closed file or socket. Other errors, such as an interface that is
// down, are temporary.
func readUntilClosed(read func() error) {
	const retryDelay = 10 * time.Millisecond
	for {
		err := read()
		if errors.Is(err, os.ErrClosed) || errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(retryDelay)
		}
	}
}
