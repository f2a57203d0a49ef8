//go:build linux

package cluster

// The event loop is the one goroutine that owns the daemon's state. An outbox queues the messages for one peer. An
// advertisement is a node's description of one service: its backends and the other inputs of its hash table.

import (
	"net/netip"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/spec"
)

// An Event is input from one of the package's I/O goroutines, for [Node.HandleEvent].
type Event struct {
	payload eventPayload
	// completed is closed when the actions that result from the event have been executed.
	completed chan struct{}
}

// An eventPayload is one of the types below. Some have result fields, which the sender may read after completion.
type eventPayload interface{ applyTo(*Member) }

// Events implements [Node].
func (m *Member) Events() <-chan Event { return m.events }

// HandleEvent implements [Node].
func (m *Member) HandleEvent(event Event) {
	event.payload.applyTo(m)
	m.pending.acknowledgments = append(m.pending.acknowledgments, event.completed)
}

// outboundOpened registers the outbox of a new stream to peer.
type outboundOpened struct {
	peer   netip.AddrPort
	outbox *outbox
}

func (e outboundOpened) applyTo(m *Member) { m.addOutbox(e.peer, e.outbox) }

// outboundClosed reports the end of the stream to peer.
type outboundClosed struct{ peer netip.AddrPort }

func (e outboundClosed) applyTo(m *Member) { delete(m.outboxes, e.peer) }

// inboundOpened reports a new stream from peer.
type inboundOpened struct{ peer netip.AddrPort }

func (e inboundOpened) applyTo(m *Member) { m.connectPeer(e.peer) }

// inboundClosed reports that no more messages will be read from the stream from peer.
type inboundClosed struct {
	peer  netip.AddrPort
	cause error
}

func (e inboundClosed) applyTo(m *Member) { m.disconnectPeer(e.peer, e.cause) }

// messageReceived delivers a valid message from peer.
type messageReceived struct {
	peer    netip.AddrPort
	message wire.Message
}

func (e messageReceived) applyTo(m *Member) { m.applyMessage(e.peer, e.message) }

// advertisementOffered offers a valid advertisement from peer, which is applied only if all of its backends are
// installed. Otherwise the sender of the event must resolve their next hops and submit the advertisement again.
type advertisementOffered struct {
	peer          netip.AddrPort
	advertisement *advertisement
	// unknownBackends is the result: the backends that are not installed.
	unknownBackends []spec.Endpoint
}

func (e *advertisementOffered) applyTo(m *Member) {
	e.unknownBackends = m.listUnknownBackends(e.advertisement)
	if len(e.unknownBackends) == 0 {
		m.setPeerAdvertisement(e.peer, e.advertisement.Service, e.advertisement)
	}
}

// flowsChanged delivers the entries of flows that have just opened or closed on this node.
type flowsChanged struct{ entries []flowtable.Entry }

func (e flowsChanged) applyTo(m *Member) { logSyncError(m.broadcastFlowChanges(e.entries)) }

// flowReaderRequested requests a reader for the flow entries of the given services. Only the event loop can create one.
type flowReaderRequested struct {
	peer     netip.AddrPort
	services map[spec.Address]bool
	// The remaining fields are the result. syncsToReport is sent to the peer after the flows, to report that the
	// transfer of each service's flows is complete.
	syncsToReport []wire.CompletedSync
	reader        *conntrack.FlowReader
	err           error
}

func (e *flowReaderRequested) applyTo(m *Member) {
	e.syncsToReport = m.listSyncsToReport(e.peer, e.services)
	e.reader, e.err = m.flowSource.NewFlowReader(func(address spec.Address) bool { return e.services[address] })
}
