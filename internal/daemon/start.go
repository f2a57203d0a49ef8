//go:build linux

package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/lbctl/lbctl/internal/bgp"
	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/slowpath"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/reconcile"
	"github.com/lbctl/lbctl/internal/server/control"
	"github.com/lbctl/lbctl/internal/store"
)

// pathMTUQueueLength is the number of ICMP "packet too big" reports that can wait for the event loop. Further reports
// are dropped.
const pathMTUQueueLength = 256

// start creates the components, which run until ctx is canceled or d.cleanups runs. Every step that can reject the
// configuration comes before restoreForwarding, which is the first step that changes how packets are forwarded.
func (d *daemon) start(ctx context.Context) error {
	if err := d.checkHost(ctx); err != nil {
		return err
	}
	if err := d.openState(); err != nil {
		return err
	}
	if err := d.startPacketWorkers(); err != nil {
		return err
	}
	if err := d.openListeners(ctx); err != nil {
		return err
	}
	wasForwarding := len(d.dataplane.Services.Addresses()) > 0
	if err := d.restoreForwarding(ctx); err != nil {
		return err
	}
	// BGP starts last: after a graceful restart, routers replace the routes that they kept with the first update.
	d.announcer = &routeAnnouncer{config: d.config.BGP, node: d.node, plans: d.reconciler}
	if err := d.announcer.start(wasForwarding); err != nil {
		return err
	}
	d.cleanups.push(d.announcer.close)
	return nil
}

// checkHost validates the configuration against this host. It loads no program, and changes no pinned BPF object or
// file.
func (d *daemon) checkHost(ctx context.Context) error {
	err := xdp.CheckHost(d.config.PinDir)
	if err != nil {
		return err
	}
	if err := control.CheckSocketPath(d.config.Socket); err != nil {
		return err
	}
	d.interfaces, err = newInterfaceMonitor(d.config.Interfaces)
	if err != nil {
		return err
	}
	if err := d.getLoaderOptions().CheckInterfaces(); err != nil {
		return err
	}
	d.resolver, err = netstate.StartResolver(ctx, reconcile.ListInterfaceIndexes(d.interfaces.interfaces))
	if err != nil {
		return err
	}
	if d.config.BGP != nil {
		if err := bgp.CheckSettings(*d.config.BGP, d.resolver.FindHostAddress(netip.IPv4Unspecified())); err != nil {
			return err
		}
	}
	d.metrics, err = listenForMetrics(ctx, d.config.HTTP)
	if err != nil {
		return err
	}
	d.cleanups.push(d.metrics.close)
	return nil
}

func (d *daemon) getLoaderOptions() loader.Options {
	return loader.Options{
		PinDir:     d.config.PinDir,
		MaxFlows:   d.config.MaxFlows,
		Interfaces: d.interfaces.interfaces,
		Clustered:  d.config.Cluster != nil,
	}
}

// openState locks and opens the pin directory, which has the BPF maps, and the state directory, which has the
// configured services.
func (d *daemon) openState() error {
	var err error
	d.dataplane, err = dataplane.Open(d.getLoaderOptions())
	if err != nil {
		return err
	}
	d.cleanups.push(func() {
		if d.isRestored {
			d.dataplane.Close()
		} else {
			d.dataplane.Abort() // Abort unpins the BPF maps if this failed start created them.
		}
	})
	d.store, err = store.Open(d.config.StateDir)
	if err != nil {
		return err
	}
	d.cleanups.push(func() { d.store.Close() })
	return nil
}

// startPacketWorkers starts the slow path, which handles the packets that XDP punts to the daemon, and the health
// checker. Both exchange packets with the XDP program.
func (d *daemon) startPacketWorkers() error {
	d.pathMTUs = make(chan slowpath.PathMTU, pathMTUQueueLength)
	worker, err := slowpath.Start(d.dataplane.Loader, d.pathMTUs)
	if err != nil {
		return err
	}
	d.cleanups.push(worker.Close)
	transport, err := slowpath.OpenProbeTransport(d.dataplane.Loader)
	if err != nil {
		return err
	}
	d.cleanups.push(transport.Close)
	d.checker, err = health.NewChecker(transport)
	if err != nil {
		return err
	}
	d.cleanups.push(d.checker.Close)
	return nil
}

// openListeners binds the control socket and, in a cluster, the port for peers.
func (d *daemon) openListeners(ctx context.Context) error {
	isDrained, err := d.store.IsNodeDrained()
	if err != nil {
		return err
	}
	d.controlListener, err = control.Listen(ctx, d.config.Socket)
	if err != nil {
		return err
	}
	d.cleanups.push(func() { d.controlListener.Close() })
	d.cluster, err = d.startCluster(isDrained)
	if err != nil {
		return err
	}
	d.cleanups.push(d.cluster.Close)
	d.node = &nodeController{store: d.store, cluster: d.cluster, interfaces: d.interfaces, isDrained: isDrained}
	return nil
}

func (d *daemon) startCluster(isDrained bool) (cluster.Node, error) {
	if d.config.Cluster == nil {
		return cluster.NewStandalone(isDrained), nil
	}
	return cluster.Start(cluster.Options{
		Config:   *d.config.Cluster,
		Services: d.dataplane.Services,
		Flows:    d.dataplane.Conntrack,
		Resolver: d.resolver,
		Release:  d.config.Version,
		Drained:  isDrained,
	})
}

// restoreForwarding installs the stored services and attaches the XDP program.
func (d *daemon) restoreForwarding(ctx context.Context) error {
	d.reconciler = reconcile.New(reconcile.Options{
		Program:       d.dataplane,
		Links:         d.dataplane.Loader,
		Services:      d.dataplane.Services,
		Flows:         d.dataplane.Conntrack,
		Store:         d.store,
		Checker:       d.checker,
		Resolver:      d.resolver,
		Cluster:       d.cluster,
		ListFreePorts: netstate.ListFreePorts,
		Logger:        slog.Default(),
		TunnelSources: d.config.TunnelSources,
		SNATAddresses: d.config.NATSources,
		StartCapture: func(filter capture.Filter) (*capture.Session, error) {
			return capture.Start(d.dataplane.Loader, filter)
		},
	})
	err := d.reconciler.Restore(ctx, reconcile.ListInterfaceIndexes(d.interfaces.interfaces))
	if errors.Is(err, reconcile.ErrSpecMissing) {
		return fmt.Errorf("open %s: %w", d.config.StateDir, err)
	}
	if err != nil {
		return err
	}
	d.isRestored = true
	d.interfaces.readStates()
	err = d.reconciler.FinishEvent()
	logFailure(clusterFailureMessage, err)
	return nil
}
