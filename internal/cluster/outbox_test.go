//go:build linux

package cluster

import (
	"testing"

	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
)

// An outbox is the queue of messages for one peer. When it drops flows, it must request a full sync, which resends the
// service's flows from the flow table.
func TestOutboxOverflowRequestsFullSync(t *testing.T) {
	outbox := newOutbox()
	batch := &wire.FlowBatch{Flows: make([]conntrack.Flow, maxFlowsPerBatch)}
	for range 2 * maxQueuedFlows / maxFlowsPerBatch {
		outbox.addFlows([]*wire.FlowBatch{batch})
	}
	updates := outbox.takeUpdates()
	if updates.flowCount > maxQueuedFlows {
		t.Errorf("%d flows are queued, expected at most %d", updates.flowCount, maxQueuedFlows)
	}
	if !updates.needsFullSync[batch.Service] {
		t.Error("the outbox dropped flows without requesting a full sync")
	}
}
