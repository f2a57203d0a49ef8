//go:build linux

package report

import (
	"context"
	"fmt"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/spec"
)

// flowStateByPhase maps the flow table's connection states to the API's. A synced flow, which the API calls borrowed,
// is established, and another cluster node saw its latest packet.
var flowStateByPhase = map[flowtable.Phase]api.FlowState{
	flowtable.Open:      api.FlowOpen,
	flowtable.Synced:    api.FlowBorrowed,
	flowtable.OnePacket: api.FlowOnePacket,
	flowtable.HalfOpen:  api.FlowHalfOpen,
	flowtable.Closed:    api.FlowClosed,
}

// A FlowList is a query of the flow table that has not been run yet.
type FlowList struct {
	query  api.FlowQuery
	reader *conntrack.FlowReader
}

// StartFlowList validates query. [FlowList.Stream] then scans the flow table, which is slow.
func (r *Reporter) StartFlowList(query api.FlowQuery) (*FlowList, error) {
	if query.State != "" {
		state, err := spec.ParseChoice(string(query.State), api.FlowStates)
		if err != nil {
			return nil, fmt.Errorf("state: %w", err)
		}
		query.State = state
	}
	selected, err := r.ResolveFilter(query.Filter)
	if err != nil {
		return nil, err
	}
	reader, err := r.Flows.NewFlowReader(func(service spec.Address) bool {
		return query.Service == "" || service == selected
	})
	if err != nil {
		return nil, err
	}
	return &FlowList{query: query, reader: reader}, nil
}

// Stream calls visit for each flow that matches the query. It stops at the query's limit, at the first error of
// visit, or when ctx is canceled. Any goroutine may call it.
func (l *FlowList) Stream(ctx context.Context, visit func(api.Flow) error) error {
	var visitErr error
	var flowCount uint
	isFinished := func() bool { return visitErr != nil || l.query.Limit > 0 && flowCount >= l.query.Limit }
	sweep := l.reader.NewSweep(func(service spec.Address, flow conntrack.Flow) {
		if !isFinished() && matchesQuery(l.query, flow) {
			flowCount++
			visitErr = visit(describeFlow(service, flow))
		}
	})
	for !isFinished() && !sweep.IsDone() && ctx.Err() == nil {
		if err := sweep.Step(); err != nil {
			return err
		}
	}
	return visitErr
}

func matchesQuery(query api.FlowQuery, flow conntrack.Flow) bool {
	return (!query.Client.IsValid() || query.Client.Contains(flow.Client.Addr())) &&
		(!query.Backend.IsValid() || query.Backend.Covers(flow.Backend)) &&
		(query.State == "" || query.State == flowStateByPhase[flow.Phase])
}

func describeFlow(service spec.Address, flow conntrack.Flow) api.Flow {
	return api.Flow{
		Service:     service,
		Client:      flow.Client,
		Port:        flow.Port,
		Backend:     flow.Backend,
		State:       flowStateByPhase[flow.Phase],
		ExpiresIn:   secondsToDuration(flow.SecondsLeft),
		Source:      flow.SNATSource,
		BackendPort: flow.BackendPort,
	}
}

func secondsToDuration(seconds uint32) spec.Duration {
	return spec.Duration(time.Duration(seconds) * time.Second)
}
