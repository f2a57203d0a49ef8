//go:build linux

package cluster

// An outbox queues the updates for one peer. An advertisement is a node's description of one service: its backends and
// the other inputs of its hash table. A full sync sends all flow entries of a service. The initial state is all
// advertisements and flows, with which each stream starts.

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/spec"
)

const sendBufferSize = 64 << 10

// A sender writes the updates from an outbox to one stream. It runs outside the event loop.
type sender struct {
	environment environment
	peer        netip.AddrPort
	outbox      *outbox
	buffer      *bufio.Writer
	encoder     *wire.Encoder
	// needsFullSync holds the services whose full sync has been requested but not started.
	needsFullSync map[spec.Address]bool
	// hasSentInitialState is true once the SyncComplete message has been written.
	hasSentInitialState bool
}

// openSender starts a stream to peer, with this node's complete state in the outbox.
func openSender(env environment, peer netip.AddrPort, stream io.Writer) (*sender, error) {
	buffer := bufio.NewWriterSize(stream, sendBufferSize)
	s := &sender{
		environment:   env,
		peer:          peer,
		outbox:        newOutbox(),
		buffer:        buffer,
		encoder:       wire.NewEncoder(buffer),
		needsFullSync: map[spec.Address]bool{},
	}
	if err := env.submitEvent(outboundOpened{peer: peer, outbox: s.outbox}); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *sender) close() {
	// An error means that this node has shut down, so the event can be discarded.
	_ = s.environment.submitEvent(outboundClosed{peer: s.peer})
}

// sendPending sends the content of the outbox, including each requested full sync. The first call ends with a
// SyncComplete message, which marks the end of the initial state.
func (s *sender) sendPending() error {
	if err := s.sendQueuedUpdates(); err != nil {
		return err
	}
	for len(s.needsFullSync) > 0 {
		if err := s.sendFullSync(); err != nil {
			return err
		}
	}
	if s.hasSentInitialState {
		return nil
	}
	s.hasSentInitialState = true
	return s.sendMessages([]wire.Message{{SyncComplete: true}})
}

// sendQueuedUpdates empties the outbox. Advertisements precede flows, because flows refer to their backends.
func (s *sender) sendQueuedUpdates() error {
	updates := s.outbox.takeUpdates()
	maps.Copy(s.needsFullSync, updates.needsFullSync)

	var messages []wire.Message
	if updates.nodeInfo != nil {
		messages = append(messages, wire.Message{NodeInfo: updates.nodeInfo})
	}
	for service, latest := range updates.advertisements {
		if latest == nil {
			messages = append(messages, wire.Message{RemovedService: &service})
		} else {
			messages = append(messages, wire.Message{Advertisement: (*wire.Advertisement)(latest)})
		}
	}
	messages = appendFlowMessages(messages, updates.flowBatches)
	if len(updates.activeBackends) > 0 {
		messages = append(messages, wire.Message{ActiveBackends: slices.Collect(maps.Keys(updates.activeBackends))})
	}
	return s.sendMessages(messages)
}

// sendFullSync sends all flows of the services in needsFullSync, at the rate at which the peer reads. It interleaves
// the queued updates, so that a long scan does not delay them.
func (s *sender) sendFullSync() error {
	request := &flowReaderRequested{peer: s.peer, services: s.needsFullSync}
	if err := s.environment.submitEvent(request); err != nil {
		return err
	}
	if request.err != nil {
		return fmt.Errorf("start a full sync: %w", request.err)
	}
	s.needsFullSync = map[spec.Address]bool{}
	// The outbox may hold newer advertisements, with backends that the reader's flows refer to.
	if err := s.sendQueuedUpdates(); err != nil {
		return err
	}
	err := scanFlows(request.reader, hasProgressedPastFirstPacket, func(batches []*wire.FlowBatch) error {
		if err := s.sendMessages(appendFlowMessages(nil, batches)); err != nil {
			return err
		}
		// The queued updates are newer than the scanned flows, so they must follow them.
		return s.sendQueuedUpdates()
	})
	if err != nil || len(request.syncsToReport) == 0 {
		return err
	}
	return s.sendMessages([]wire.Message{{CompletedSyncs: request.syncsToReport}})
}

// hasProgressedPastFirstPacket excludes flows that consist of a SYN or a single datagram, which a flood could create.
func hasProgressedPastFirstPacket(_ spec.Address, flow conntrack.Flow) bool {
	return flow.Phase != flowtable.HalfOpen && flow.Phase != flowtable.OnePacket
}

func appendFlowMessages(messages []wire.Message, batches []*wire.FlowBatch) []wire.Message {
	for _, batch := range batches {
		messages = append(messages, wire.Message{Flows: batch})
	}
	return messages
}

// sendMessages writes messages and flushes the buffer.
func (s *sender) sendMessages(messages []wire.Message) error {
	for _, message := range messages {
		if message.Flows != nil {
			s.outbox.sentFlowCount.Add(uint64(len(message.Flows.Flows)))
		}
		if err := s.encoder.Encode(message); err != nil {
			return err
		}
	}
	return s.buffer.Flush()
}
