//go:build linux

package daemon

import (
	"context"
	"log/slog"
	"time"

	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/server/web"
)

// tickInterval is the period of Reconciler.Tick, which retries failed writes to the data plane and checks the timeouts,
// including those of the cluster.
const tickInterval = 500 * time.Millisecond

const (
	reconcileFailureMessage = "cannot update the data plane; retrying"
	clusterFailureMessage   = "cannot apply the state of cluster peers"
)

// runEventLoop handles one event at a time until ctx is canceled.
func (d *daemon) runEventLoop(ctx context.Context) {
	defer d.requests.close()
	ticks := time.Tick(tickInterval)
	maintenanceTimer := time.NewTimer(0)
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-d.requests.functions:
			request()
		case <-d.checker.TransitionsReady():
			d.handleHealthTransitions()
		case <-d.resolver.Changes():
			d.handleNetworkChange()
		case pathMTU := <-d.pathMTUs:
			err := d.reconciler.HandlePathMTU(pathMTU.Source, pathMTU.Backend, pathMTU.MTU)
			logFailure(reconcileFailureMessage, err)
		case event := <-d.cluster.Events():
			d.cluster.HandleEvent(event)
		case now := <-ticks:
			err := d.reconciler.Tick(now, d.announcer.isReachable())
			logFailure(reconcileFailureMessage, err)
		case now := <-maintenanceTimer.C:
			delay, err := d.reconciler.Maintain(now)
			logFailure("data plane maintenance failed; retrying", err)
			maintenanceTimer.Reset(delay)
		}
		err := d.reconciler.FinishEvent()
		logFailure(clusterFailureMessage, err)
		d.announcer.updateRoutes()
	}
}

func (d *daemon) handleHealthTransitions() {
	transitionTimes, err := d.reconciler.HandleHealthTransitions()
	logFailure(reconcileFailureMessage, err)
	for _, transitionTime := range transitionTimes {
		d.metrics.observeChangeLatency(web.CauseHealth, transitionTime)
	}
}

func (d *daemon) handleNetworkChange() {
	recreatedNames := d.interfaces.replaceRecreated()
	if len(recreatedNames) > 0 {
		if err := d.reconciler.Reattach(d.interfaces.interfaces); err != nil {
			logFailure("cannot attach to a recreated interface; restart the daemon", err)
		} else {
			slog.Info("attached again", "interface", report.FormatList(recreatedNames))
		}
	}
	d.interfaces.readStates()

	changedAddresses, err := d.reconciler.HandleNetworkChange()
	if len(changedAddresses) > 0 {
		slog.Info("next hops or local addresses changed", "addresses", report.FormatList(changedAddresses))
	}
	logFailure(reconcileFailureMessage, err)
}

// logFailure logs err with its remedy, unless err is nil.
func logFailure(message string, err error) {
	if err != nil {
		slog.Error(message, "error", report.AddRemedy(err))
	}
}
