package probe

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"time"
)

// A pendingPing waits for the reply to an echo request.
type pendingPing struct {
	// nonce is the request's random payload, which the reply must repeat.
	nonce []byte
	// result receives nil for a valid reply, or an ICMP error.
	result chan error
}

func (p *pendingPing) handlePacket(reply packet) {
	if reply.icmpErr == nil && !bytes.Equal(reply.payload, p.nonce) {
		return
	}
	select {
	case p.result <- reply.icmpErr:
	default:
	}
}

// Ping sends echo requests to destination until one is answered or ctx is done. If path is not zero, destination is
// either path.VIP or the backend's own address in the VIP's family. A ping to the backend's own address tests the
// tunnel without depending on the VIP.
func (s *Stack) Ping(ctx context.Context, path Path, destination netip.Addr) error {
	flow := newEchoFlow(destination, 0)
	ping := &pendingPing{nonce: binary.BigEndian.AppendUint64(nil, rand.Uint64()), result: make(chan error, 1)}
	if err := s.registerFlow(&flow, ping); err != nil {
		return err
	}
	defer s.unregisterFlow(flow)
	sequence := flow.local.Port()

	retransmitTimer := time.NewTimer(GetRetransmitTimeout(0))
	defer retransmitTimer.Stop()
	for retransmitCount := 1; ; retransmitCount++ {
		if err := ignoreQueueFull(s.sendEchoRequest(path, destination, sequence, ping.nonce)); err != nil {
			return err
		}
		select {
		case err := <-ping.result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-retransmitTimer.C:
			retransmitTimer.Reset(GetRetransmitTimeout(retransmitCount))
		}
	}
}

func (s *Stack) sendEchoRequest(path Path, destination netip.Addr, sequence uint16, payload []byte) error {
	if path != (Path{}) {
		return s.transport.Send(path, buildEchoRequest(path.Source, destination, sequence, payload))
	}
	socket := s.icmp6Socket
	if destination.Is4() {
		socket = s.icmp4Socket
	}
	// The kernel adds the IP header and computes the ICMPv6 checksum, so the source address here is a placeholder.
	request := buildEchoRequest(destination, destination, sequence, payload)
	return socket.sendMessage(destination, request[getIPHeaderSize(destination):])
}
