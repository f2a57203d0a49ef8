//go:build linux

package cluster

// This file sends flow entries, which map a connection to its backend, to the peers. The entries of a service's active
// flows are resent once per sync interval, which is a fraction of the service's idle timeout.

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/spec"
)

// maxFlowsPerBatch limits the import of one batch to about a millisecond of the receiver's event loop.
const maxFlowsPerBatch = 2048

// A flowFilter reports whether a flow of service is to be sent.
type flowFilter func(service spec.Address, flow conntrack.Flow) bool

// splitIntoBatches groups the flows into messages. If isAuthoritative is true, the flows replace the receiver's own
// entries.
func splitIntoBatches(flowsByService map[spec.Address][]conntrack.Flow, isAuthoritative bool) []*wire.FlowBatch {
	var batches []*wire.FlowBatch
	for service, flows := range flowsByService {
		for chunk := range slices.Chunk(flows, maxFlowsPerBatch) {
			batches = append(batches, &wire.FlowBatch{Service: service, IsAuthoritative: isAuthoritative, Flows: chunk})
		}
	}
	return batches
}

// scanFlows reads the flow table in steps, and calls send after each step with the flows for which include returns
// true.
func scanFlows(reader *conntrack.FlowReader, include flowFilter, send func([]*wire.FlowBatch) error) error {
	flowsByService := map[spec.Address][]conntrack.Flow{}
	sweep := reader.NewSweep(func(service spec.Address, flow conntrack.Flow) {
		if include(service, flow) {
			flowsByService[service] = append(flowsByService[service], flow)
		}
	})
	for !sweep.IsDone() {
		if err := sweep.Step(); err != nil {
			return fmt.Errorf("scan the flow table: %w", err)
		}
		if err := send(splitIntoBatches(flowsByService, false)); err != nil {
			return err
		}
		clear(flowsByService)
	}
	return nil
}

// broadcastFlowChanges sends every peer the entries of flows that have just opened or closed.
func (m *Member) broadcastFlowChanges(entries []flowtable.Entry) error {
	flowsByService, err := m.flowSource.ResolveEntries(entries)
	if err != nil {
		return fmt.Errorf("resolve %d flow entries: %w", len(entries), err)
	}
	batches := splitIntoBatches(flowsByService, true)
	for _, outbox := range m.outboxes {
		outbox.addFlows(batches)
	}
	return nil
}

// refreshFlowsIfDue resends, in the background, the open flows that have received packets on this node since the
// previous refresh, so that their entries on the peers do not expire. Each service needs one refresh per sync interval.
func (m *Member) refreshFlowsIfDue() error {
	now := m.environment.now()
	if m.isRefreshingFlows.Load() || len(m.outboxes) == 0 || !m.isFlowRefreshDue(now) {
		return nil
	}
	// A flow that has had a packet since its service's previous refresh has at least this lifetime left.
	minSecondsLeft := map[spec.Address]int64{}
	for address, service := range m.services {
		// Refreshing a service up to half an interval early aligns the services, so that they share one scan.
		elapsed := now.Sub(service.lastFlowRefreshTime)
		if m.isTrackingFlows(service) && elapsed >= service.getFlowSyncInterval()/2 {
			minSecondsLeft[address] = int64(service.getIdleTimeoutSeconds()) - int64(elapsed/time.Second) - 1
			service.lastFlowRefreshTime = now
		}
	}
	reader, err := m.flowSource.NewFlowReader(func(address spec.Address) bool {
		_, isRefreshed := minSecondsLeft[address]
		return isRefreshed
	})
	if err != nil {
		return fmt.Errorf("start a flow refresh: %w", err)
	}

	hasRecentPacket := func(service spec.Address, flow conntrack.Flow) bool {
		return flow.Phase == flowtable.Open && int64(flow.SecondsLeft) >= minSecondsLeft[service]
	}
	outboxes := slices.Collect(maps.Values(m.outboxes))
	broadcast := func(batches []*wire.FlowBatch) error {
		for _, outbox := range outboxes {
			outbox.addFlows(batches)
		}
		return nil
	}
	m.isRefreshingFlows.Store(true)
	m.environment.runInBackground(func() {
		defer m.isRefreshingFlows.Store(false)
		logSyncError(scanFlows(reader, hasRecentPacket, broadcast))
	})
	return nil
}

func (m *Member) isFlowRefreshDue(now time.Time) bool {
	for _, service := range m.services {
		if m.isTrackingFlows(service) && now.Sub(service.lastFlowRefreshTime) >= service.getFlowSyncInterval() {
			return true
		}
	}
	return false
}

// isTrackingFlows reports whether the flow table may have entries of service that the peers need. Unless its tracking
// is "always", a service has entries only for the slots (hash buckets) whose backend has changed recently, which are
// called unsettled.
func (m *Member) isTrackingFlows(service *localService) bool {
	if service.plan.Untracked() {
		return false
	}
	return service.plan.Tracking == spec.Always || m.serviceReader.HasUnsettledSlots(service.plan.Address)
}

func (s *localService) getIdleTimeoutSeconds() uint16 {
	return uint16(time.Duration(s.plan.IdleTimeout) / time.Second)
}

func (s *localService) getFlowSyncInterval() time.Duration {
	return time.Duration(servicemap.FlowSyncInterval(s.getIdleTimeoutSeconds())) * time.Second
}
