//go:build linux

package cluster

// An advertisement is a node's description of one service: its backends and the other inputs of its hash table. A full
// sync sends all flow entries of a service, from a scan of the flow table.

import (
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/spec"
)

// maxQueuedFlows bounds the memory of the flows that are queued for a slow peer. The outboxes of all peers share the
// same batches.
const maxQueuedFlows = 1 << 19

// An outbox queues the updates for one peer. It is safe for concurrent use. Adding to it never blocks and its size is
// bounded: an advertisement replaces the previous one, and flows beyond maxQueuedFlows cause a full sync instead.
type outbox struct {
	// hasUpdates receives a value after each addition.
	hasUpdates    chan struct{}
	sentFlowCount atomic.Uint64

	mu      sync.Mutex
	updates pendingUpdates
}

type pendingUpdates struct {
	nodeInfo *wire.NodeInfo
	// advertisements has a nil value for a service that has been removed.
	advertisements map[spec.Address]*advertisement
	flowBatches    []*wire.FlowBatch
	// flowCount is the number of flows in flowBatches.
	flowCount int
	// activeBackends holds the draining backends that have just received packets.
	activeBackends map[spec.BackendKey]bool
	// needsFullSync holds the services whose flows must all be read from the flow table and sent.
	needsFullSync map[spec.Address]bool
}

func newPendingUpdates() pendingUpdates {
	return pendingUpdates{
		advertisements: map[spec.Address]*advertisement{},
		activeBackends: map[spec.BackendKey]bool{},
		needsFullSync:  map[spec.Address]bool{},
	}
}

func newOutbox() *outbox {
	return &outbox{hasUpdates: make(chan struct{}, 1), updates: newPendingUpdates()}
}

// addOutbox registers the outbox of a new stream to peer, and fills it with this node's complete state.
func (m *Member) addOutbox(peer netip.AddrPort, outbox *outbox) {
	m.outboxes[peer] = outbox
	outbox.addNodeInfo(m.nodeInfo)
	for address, service := range m.services {
		if service.advertisement != nil {
			outbox.addAdvertisement(address, service.advertisement)
		}
		outbox.requestFullSync(address)
	}
}

func (o *outbox) addNodeInfo(info wire.NodeInfo) {
	o.modifyUpdates(func(updates *pendingUpdates) { updates.nodeInfo = &info })
}

// addAdvertisement queues latest as the advertisement of service, or queues the removal of service if latest is nil.
func (o *outbox) addAdvertisement(service spec.Address, latest *advertisement) {
	o.modifyUpdates(func(updates *pendingUpdates) { updates.advertisements[service] = latest })
}

func (o *outbox) addActiveBackend(key spec.BackendKey) {
	o.modifyUpdates(func(updates *pendingUpdates) { updates.activeBackends[key] = true })
}

func (o *outbox) requestFullSync(service spec.Address) {
	o.modifyUpdates(func(updates *pendingUpdates) { updates.needsFullSync[service] = true })
}

func (o *outbox) addFlows(batches []*wire.FlowBatch) {
	if len(batches) == 0 {
		return
	}
	o.modifyUpdates(func(updates *pendingUpdates) {
		for _, batch := range batches {
			if updates.flowCount+len(batch.Flows) > maxQueuedFlows {
				updates.needsFullSync[batch.Service] = true
				continue
			}
			updates.flowBatches = append(updates.flowBatches, batch)
			updates.flowCount += len(batch.Flows)
		}
	})
}

// modifyUpdates calls modify with the lock held, and wakes the sender.
func (o *outbox) modifyUpdates(modify func(*pendingUpdates)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	modify(&o.updates)
	select {
	case o.hasUpdates <- struct{}{}:
	default:
	}
}

// takeUpdates returns the queued updates and empties the outbox.
func (o *outbox) takeUpdates() pendingUpdates {
	o.mu.Lock()
	defer o.mu.Unlock()
	taken := o.updates
	o.updates = newPendingUpdates()
	return taken
}
