//go:build linux

package daemon

// This file answers the API's read-only requests. The event loop is the one goroutine that owns the daemon's state.
// callOnLoop runs a function there.

import (
	"context"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/spec"
)

// Status implements [api.Balancer].
func (s *apiServer) Status(ctx context.Context) (api.Status, error) {
	return callOnLoop(ctx, s.requests, func() (api.Status, error) {
		return s.reporter.GetStatus(s.node.readState(), s.announcer.getStatus())
	})
}

// Snapshot implements [api.Balancer]. It returns the status and all backends, possibly from a cache.
func (s *apiServer) Snapshot(ctx context.Context) (api.Snapshot, error) { return s.snapshots.get(ctx) }

// buildSnapshot runs on the event loop.
func (s *apiServer) buildSnapshot() (api.Snapshot, error) {
	return s.reporter.GetSnapshot(s.node.readState(), s.announcer.getStatus())
}

// Node implements [api.Balancer]. It returns whether this balancer is ready for traffic.
func (s *apiServer) Node(ctx context.Context) (api.Node, error) {
	return callOnLoop(ctx, s.requests, func() (api.Node, error) { return report.DescribeNode(s.node.readState()), nil })
}

// Spec implements [api.Balancer]. It returns the services as the operator configured them.
func (s *apiServer) Spec(ctx context.Context) ([]spec.Service, error) {
	return callOnLoop(ctx, s.requests, func() ([]spec.Service, error) {
		// The copy is never nil, so an empty spec is encoded as [].
		return append([]spec.Service{}, s.reconciler.ListServices()...), nil
	})
}

// Services implements [api.Balancer].
func (s *apiServer) Services(ctx context.Context) ([]api.Service, error) {
	return callOnLoop(ctx, s.requests, s.reporter.ListServices)
}

// Backends implements [api.Balancer].
func (s *apiServer) Backends(ctx context.Context, serviceReference string) ([]api.Backend, error) {
	list, err := callOnLoop(ctx, s.requests, func() (*report.BackendList, error) {
		services, err := s.reporter.SelectServices(serviceReference)
		if err != nil {
			return nil, err
		}
		for _, service := range services {
			if err := s.reconciler.SampleActivity(service.Address); err != nil {
				return nil, err
			}
		}
		return s.reporter.StartBackendList(services)
	})
	if err != nil {
		return nil, err
	}
	return list.Finish()
}

// Explain implements [api.Inspector]. It returns where a flow would be sent, and why.
func (s *apiServer) Explain(ctx context.Context, query api.ExplainQuery) (api.Explanation, error) {
	return callOnLoop(ctx, s.requests, func() (api.Explanation, error) { return s.reporter.Explain(query) })
}

// Flows implements [api.Inspector].
func (s *apiServer) Flows(ctx context.Context, query api.FlowQuery, visit func(api.Flow) error) error {
	list, err := callOnLoop(ctx, s.requests, func() (*report.FlowList, error) {
		return s.reporter.StartFlowList(query)
	})
	if err != nil {
		return err
	}
	return list.Stream(ctx, visit)
}

// Doctor implements [api.Inspector]. It looks for misconfigurations. The daemon runs the checks, because the client may
// be in another network namespace.
func (s *apiServer) Doctor(ctx context.Context, query api.DoctorQuery) (api.Diagnosis, error) {
	servicesToProbe, err := callOnLoop(ctx, s.requests, func() ([]spec.Service, error) {
		return s.reporter.ListServicesToProbe(), nil
	})
	if err != nil {
		return api.Diagnosis{}, err
	}
	probeResults := s.reconciler.CheckOnce(ctx, servicesToProbe)
	diagnosis, err := callOnLoop(ctx, s.requests, func() (*report.Diagnosis, error) {
		return s.reporter.StartDiagnosis(probeResults)
	})
	if err != nil {
		return api.Diagnosis{}, err
	}
	backendFindings, err := diagnosis.Finish()
	if err != nil {
		return api.Diagnosis{}, err
	}
	hostFindings := doctor.CheckHost(s.config.PinDir, s.config.Interfaces, query.Interfaces)
	return api.Diagnosis{Findings: append(hostFindings, backendFindings...)}, nil
}

// Events implements web.Source.
func (s *apiServer) Events() []*api.Event { return s.config.Events.ListAfter(0) }
