//go:build linux

package cluster

// An advertisement is a node's description of one service: its backends and the other inputs of its hash table. The
// event loop is the one goroutine that owns the daemon's state.

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/spec"
)

// A receiver reads one stream from a peer, and passes its messages to the event loop. It runs outside the loop.
type receiver struct {
	environment environment
	resolver    NextHopResolver
	peer        netip.AddrPort
	decoder     *wire.Decoder
}

// receiveStream processes the messages from peer until stream ends.
func receiveStream(env environment, resolver NextHopResolver, peer netip.AddrPort, stream io.Reader) error {
	receiver, err := openReceiver(env, resolver, peer, stream)
	if err != nil {
		return err
	}
	for err == nil {
		err = receiver.receiveMessage()
	}
	receiver.close(err)
	if _, ok := errors.AsType[*wire.UnsupportedVersionError](err); ok {
		// Closing the stream would make the peer reconnect and resend its whole flow table twice a second.
		_, _ = io.Copy(io.Discard, stream)
	}
	return err
}

func openReceiver(env environment, resolver NextHopResolver, peer netip.AddrPort, stream io.Reader) (*receiver, error) {
	if err := env.submitEvent(inboundOpened{peer: peer}); err != nil {
		return nil, err
	}
	return &receiver{environment: env, resolver: resolver, peer: peer, decoder: wire.NewDecoder(stream)}, nil
}

// close reports that reading has ended with the error cause.
func (r *receiver) close(cause error) {
	// An error means that this node has shut down, so the event can be discarded.
	_ = r.environment.submitEvent(inboundClosed{peer: r.peer, cause: cause})
}

// receiveMessage reads one message, and returns when the event loop has processed it.
func (r *receiver) receiveMessage() error {
	message, err := r.decoder.Decode()
	if err != nil {
		return err
	}
	if message.Advertisement != nil {
		return r.receiveAdvertisement(message.Advertisement)
	}
	return r.submitMessage(message)
}

func (r *receiver) submitMessage(message wire.Message) error {
	return r.environment.submitEvent(messageReceived{peer: r.peer, message: message})
}

// receiveAdvertisement validates the advertisement and resolves its next hops, which is slow, and then passes it to the
// event loop.
func (r *receiver) receiveAdvertisement(received *wire.Advertisement) error {
	remote := (*advertisement)(received)
	if err := remote.validate(); err != nil {
		slog.Warn("cannot use a peer's table; upgrade this balancer",
			"peer", r.peer, "service", remote.Service, "error", err)
		return r.submitMessage(wire.Message{RemovedService: &remote.Service})
	}
	offer := &advertisementOffered{peer: r.peer, advertisement: remote}
	if err := r.environment.submitEvent(offer); err != nil {
		return err
	}
	if len(offer.unknownBackends) == 0 {
		return nil
	}
	release := r.resolver.WatchTemporarily(spec.ListUniqueAddrs(offer.unknownBackends))
	defer release()
	return r.submitMessage(wire.Message{Advertisement: received})
}
