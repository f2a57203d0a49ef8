//go:build linux

package daemon

// The spec is the set of services that the operator has configured. A revision is the old and the new configuration of
// one service in a transaction. The event loop is the one goroutine that owns the daemon's state. callOnLoop runs a
// function there.

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/server/web"
	"github.com/lbctl/lbctl/internal/spec"
)

// Change implements [api.Balancer]. It edits one service.
func (s *apiServer) Change(ctx context.Context, change api.Change) (api.Result, error) {
	results, err := s.runTransaction(ctx, reconcile.NewChangeRequest(change))
	if change.Action == api.RemoveService && errors.Is(err, spec.ErrUnknownService) {
		return report.DescribeRedundantRemoval(change), nil
	}
	if err != nil {
		return api.Result{}, err
	}
	return results[0], nil
}

// Apply implements [api.Balancer]. It replaces all services.
func (s *apiServer) Apply(ctx context.Context, apply api.Apply) (api.ApplyResult, error) {
	results, err := s.runTransaction(ctx, reconcile.NewApplyRequest(apply))
	if err != nil {
		return api.ApplyResult{}, err
	}
	return report.SummarizeApply(apply, results), nil
}

// runTransaction executes every request that changes the spec.
func (s *apiServer) runTransaction(ctx context.Context, request reconcile.Request) ([]api.Result, error) {
	startTime := time.Now()

	// Step 1: compute the revisions. A request that adds no backend is complete after this step.
	var servicesToProbe []spec.Service
	results, err := callOnLoop(ctx, s.requests, func() ([]api.Result, error) {
		transaction, err := s.reconciler.Begin(request)
		if err != nil {
			return nil, err
		}
		servicesToProbe = transaction.ListAddedBackends()
		if len(servicesToProbe) > 0 {
			return nil, nil
		}
		return s.commitTransaction(ctx, transaction, nil, startTime)
	})
	if len(servicesToProbe) == 0 {
		return results, err
	}

	// Step 2: resolve and probe the added backends outside the event loop, so that an unresponsive backend cannot block
	// the loop.
	stopWatching := s.resolver.WatchTemporarily(reconcile.ListBackendAddresses(servicesToProbe))
	defer stopWatching()
	initialHealth := s.reconciler.CheckOnce(ctx, servicesToProbe)
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	// Step 3: compute the revisions again, because other requests may have changed the spec, and commit them.
	return callOnLoop(ctx, s.requests, func() ([]api.Result, error) {
		transaction, err := s.reconciler.Begin(request)
		if err != nil {
			return nil, err
		}
		return s.commitTransaction(ctx, transaction, initialHealth, startTime)
	})
}

// commitTransaction validates, commits and logs transaction. It runs on the event loop.
func (s *apiServer) commitTransaction(
	ctx context.Context, transaction *reconcile.Transaction, initialHealth reconcile.HealthStates, startTime time.Time,
) ([]api.Result, error) {
	if err := s.reconciler.Review(transaction, initialHealth); err != nil {
		return nil, err
	}
	notes := s.reporter.ListChangeNotes(transaction)
	if err := s.reconciler.Commit(transaction); err != nil {
		return nil, err
	}
	results := report.DescribeTransaction(transaction, notes)
	if transaction.ChangesSpec() {
		s.metrics.observeChangeLatency(web.CauseCommand, startTime)
		for _, result := range results {
			slog.InfoContext(ctx, string(result.Action), report.ListEventAttrs(result)...)
		}
	}
	return results, nil
}

// SetNode implements [api.Balancer]. It takes this balancer out of service, or returns it to service.
func (s *apiServer) SetNode(ctx context.Context, change api.NodeChange) (api.NodeResult, error) {
	return callOnLoop(ctx, s.requests, func() (api.NodeResult, error) {
		result := s.reporter.DescribeNodeChange(change, s.node.isDrained)
		if change.DryRun || !result.Changed {
			return result, nil
		}
		if err := s.node.setDrained(change.Drained); err != nil {
			return api.NodeResult{}, err
		}
		s.announcer.updateRoutes()
		if change.Drained {
			slog.InfoContext(ctx, "node.drain")
		} else {
			slog.InfoContext(ctx, "node.enable")
		}
		return result, nil
	})
}
