//go:build linux

package daemon

import (
	"context"
	"net"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/eventlog"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/server/control"
)

// shutdownTimeout is how long a stopping daemon waits for the requests in progress.
const shutdownTimeout = 5 * time.Second

// apiServer implements [api.Balancer] and web.Source. Its methods run on the goroutines of HTTP requests. They do slow
// work there, and use callOnLoop to run everything that touches the daemon's state on the event loop, the one goroutine
// that owns that state.
type apiServer struct {
	// Any goroutine may use these fields.
	config    Config
	requests  *requestQueue
	snapshots *snapshotCache
	resolver  *netstate.Resolver
	metrics   *metricsServer
	// shutdown is canceled when the daemon is asked to stop.
	shutdown context.Context

	// Only the event loop may use these fields, except for Reconciler.CheckOnce.
	reconciler *reconcile.Reconciler
	reporter   *report.Reporter
	node       *nodeController
	announcer  *routeAnnouncer
}

func (d *daemon) newAPIServer(shutdown context.Context) *apiServer {
	server := &apiServer{
		config:     d.config,
		requests:   d.requests,
		resolver:   d.resolver,
		metrics:    d.metrics,
		shutdown:   shutdown,
		reconciler: d.reconciler,
		reporter:   d.newReporter(),
		node:       d.node,
		announcer:  d.announcer,
	}
	server.snapshots = &snapshotCache{requests: d.requests, build: server.buildSnapshot}
	return server
}

func (d *daemon) newReporter() *report.Reporter {
	return &report.Reporter{
		Host: report.HostSettings{
			Version:       d.config.Version,
			StartTime:     d.startTime,
			MaxFlows:      d.config.MaxFlows,
			InterfaceName: d.interfaces.interfaces[0].Name,
			SNATAddresses: d.config.NATSources,
			HasBGP:        d.config.BGP != nil,
		},
		State:     d.reconciler,
		Services:  d.dataplane.Services,
		Flows:     d.dataplane.Conntrack,
		Program:   d.dataplane.Loader,
		Explainer: d.dataplane,
		Network:   d.resolver,
		Cluster:   d.cluster,
	}
}

// serveControlAPI serves the control API on listener until the shutdown context is canceled, and then waits up to
// shutdownTimeout for the requests in progress.
func serveControlAPI(shutdown context.Context, listener net.Listener, balancer api.Balancer, log *eventlog.Log) error {
	server := control.NewServer(balancer, log)
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	select {
	case err := <-serveErr:
		return err
	case <-shutdown.Done():
		ctx, cancel := context.WithTimeout(context.WithoutCancel(shutdown), shutdownTimeout)
		defer cancel()
		_ = server.Shutdown(ctx) // A request that outlasts the timeout gets no response.
		return nil
	}
}
