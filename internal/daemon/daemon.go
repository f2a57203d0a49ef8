//go:build linux

// Package daemon implements "lbctl run": it starts the components, connects them, and runs the event loop.
//
// One goroutine, the event loop, owns all state. API requests, health transitions, network changes and messages from
// cluster peers reach it as events. Package reconcile makes every change, and package report builds every response.
// Read start.go for the startup order, loop.go for the events, and api_changes.go for the path of a command.
package daemon

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/dataplane/slowpath"
	"github.com/lbctl/lbctl/internal/eventlog"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/store"
)

// Config holds the settings of this host.
type Config struct {
	Interfaces []string
	MaxFlows   int
	// Socket is the path of the control API's Unix socket. StateDir holds the configured services, and PinDir the
	// pinned BPF objects.
	Socket, StateDir, PinDir string
	// TunnelSources override the outer source address of encapsulated packets, with at most one per IP version.
	TunnelSources []netip.Addr
	// NATSources are the SNAT addresses. An IP version without one uses the source address of each route.
	NATSources []netip.Addr
	Version    string
	// HTTP is the listen address for the metrics and the status page. If it is empty, they are not served.
	HTTP string
	// Events must receive the records of the default slog logger.
	Events *eventlog.Log
	// BGP and Cluster are nil if they are not configured.
	BGP     *config.BGP
	Cluster *config.Cluster
}

// daemon holds the running components. The functions in start.go create them.
type daemon struct {
	config    Config
	startTime time.Time
	cleanups  cleanupStack

	// The sources of the event loop's events.
	requests *requestQueue
	resolver *netstate.Resolver
	checker  *health.Checker
	cluster  cluster.Node
	pathMTUs chan slowpath.PathMTU

	dataplane  *dataplane.Dataplane
	store      *store.Store
	reconciler *reconcile.Reconciler
	// isRestored reports that the XDP program is attached and that all stored services are installed.
	isRestored bool

	interfaces      *interfaceMonitor
	node            *nodeController
	announcer       *routeAnnouncer
	metrics         *metricsServer
	controlListener net.Listener
}

// Run starts the daemon and serves until ctx is canceled. The pinned XDP program keeps forwarding after Run
// returns.
func Run(ctx context.Context, config Config) error {
	d := &daemon{config: config, startTime: time.Now(), requests: newRequestQueue()}
	defer d.cleanups.runAll()
	// The event loop outlives ctx, so that it can finish the requests in progress.
	loopCtx, stopLoop := context.WithCancel(context.WithoutCancel(ctx))
	defer stopLoop()

	if err := d.start(loopCtx); err != nil {
		return report.AddRemedy(err)
	}
	server := d.newAPIServer(ctx)
	d.metrics.startServing(server)
	serveErr := make(chan error, 1)
	go func() {
		defer stopLoop()
		serveErr <- serveControlAPI(ctx, d.controlListener, server, config.Events)
	}()
	go releaseMemoryAfterBursts(loopCtx)

	slog.Info("ready", "interfaces", config.Interfaces, "services", len(d.reconciler.ListServices()),
		"socket", config.Socket)
	if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
		slog.Warn("cannot notify systemd that the daemon is ready", "error", err)
	}
	d.runEventLoop(loopCtx)
	slog.Info("stopped; forwarding continues until 'lbctl unload'")
	return <-serveErr
}

// cleanupStack releases resources in the reverse order of their acquisition.
type cleanupStack []func()

func (s *cleanupStack) push(cleanup func()) { *s = append(*s, cleanup) }

func (s *cleanupStack) runAll() {
	for _, cleanup := range slices.Backward(*s) {
		cleanup()
	}
}
