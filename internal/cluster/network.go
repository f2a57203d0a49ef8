//go:build linux

package cluster

// This file connects a Member, which holds the cluster's state, to the peers' TCP streams and to the XDP program's flow
// updates. Its goroutines pass events to the event loop, the one goroutine that may change that state.

import (
	"context"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/mesh"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
)

// flowBatchingDelay lets flow updates accumulate, so that a busy node sends them in batches.
const flowBatchingDelay = time.Millisecond

// A network is the [environment] of a running daemon, and the [mesh.Handler] of its streams.
type network struct {
	mesh        *mesh.Mesh
	flowUpdates *conntrack.UpdateReader
	resolver    NextHopResolver
	events      chan<- Event

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Start starts connecting to the peers. Their messages are processed once the event loop reads [Node.Events].
func Start(options Options) (*Member, error) {
	flowUpdates, err := options.Flows.OpenUpdateReader()
	if err != nil {
		return nil, err
	}
	n := &network{flowUpdates: flowUpdates, resolver: options.Resolver}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	member := newMember(n, options)
	n.events = member.events
	n.mesh, err = mesh.Start(options.Config, n)
	if err != nil {
		n.cancel()
		flowUpdates.Close()
		return nil, err
	}
	n.workers.Go(n.forwardFlowUpdates)
	return member, nil
}

func (n *network) close() {
	n.cancel()
	n.flowUpdates.Close()
	n.mesh.Close()
	n.workers.Wait()
}

func (n *network) now() time.Time { return time.Now() }

func (n *network) getLocalAddress() netip.AddrPort { return n.mesh.LocalAddress() }

func (n *network) listPeers() []mesh.Peer { return n.mesh.ListPeers() }

func (n *network) runInBackground(task func()) { n.workers.Go(task) }

func (n *network) submitEvent(payload eventPayload) error {
	event := Event{payload: payload, completed: make(chan struct{})}
	select {
	case n.events <- event:
	case <-n.ctx.Done():
		return n.ctx.Err()
	}
	select {
	case <-event.completed:
		return nil
	case <-n.ctx.Done():
		return n.ctx.Err()
	}
}

// forwardFlowUpdates passes the XDP program's flow updates to the event loop until the member is closed.
func (n *network) forwardFlowUpdates() {
	for {
		entries, err := n.flowUpdates.Read()
		if err != nil {
			if n.ctx.Err() == nil {
				logSyncError(err)
			}
			return
		}
		if err := n.submitEvent(flowsChanged{entries: entries}); err != nil {
			return
		}
		time.Sleep(flowBatchingDelay)
	}
}

// Send implements [mesh.Handler].
func (n *network) Send(ctx context.Context, peer netip.AddrPort, stream io.Writer) error {
	sender, err := openSender(n, peer, stream)
	if err != nil {
		return err
	}
	defer sender.close()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-sender.outbox.hasUpdates:
		}
		if err := sender.sendPending(); err != nil {
			return err
		}
	}
}

// Receive implements [mesh.Handler].
func (n *network) Receive(_ context.Context, peer netip.AddrPort, stream io.Reader) error {
	return receiveStream(n, n.resolver, peer, stream)
}
