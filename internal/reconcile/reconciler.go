//go:build linux

// Package reconcile keeps the data plane equal to the plan that follows from the spec (the services that the user
// configured) and from observations: health states, next hops and the state of cluster peers. A plan is a service in
// the form that is installed in the kernel. Its slot table assigns each slot (hash bucket) to a backend. No other
// package writes to the data plane.
//
// A change of the spec is a [Transaction], which takes effect completely or is rolled back:
//
//	Begin      computes the new services from the request         transaction.go, edit.go, apply.go
//	CheckOnce  probes the backends that the request adds          health.go
//	Review     plans the new services, or rejects the request     review.go
//	Commit     writes the store, then the spec, then the kernel   commit.go, install.go
//
// A change of an observation leaves the spec unchanged. The affected services are planned and installed again,
// independently of each other, and a service that fails is retried by every [Reconciler.Tick].
package reconcile

import (
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Options are the dependencies and the host settings of a [Reconciler].
type Options struct {
	Program  Program
	Links    Links
	Services ServiceMap
	Flows    FlowTable
	Store    Store
	Checker  HealthChecker
	Resolver Resolver
	Cluster  Cluster
	// ListFreePorts returns, in ascending order, the ports that the host does not use for outgoing connections.
	ListFreePorts func() ([]uint16, error)
	// StartCapture attaches the variant of the XDP program that samples the packets that filter selects.
	StartCapture func(filter capture.Filter) (*capture.Session, error)
	// Logger receives the health events, such as backend.down.
	Logger *slog.Logger
	// TunnelSources and SNATAddresses override the source address of the route to a backend.
	TunnelSources, SNATAddresses []netip.Addr
}

// A Reconciler owns the spec and the plans of the installed services. Except for [Reconciler.CheckOnce], its
// methods must be called from one goroutine.
type Reconciler struct {
	program  Program
	links    Links
	services ServiceMap
	flows    FlowTable
	store    Store
	resolver Resolver
	cluster  Cluster
	logger   *slog.Logger

	startCapture  func(capture.Filter) (*capture.Session, error)
	tunnelSources []netip.Addr

	// spec always equals the store's content on disk.
	spec *spec.Spec
	// installed has the plan of each service in the data plane.
	installed servicePlans
	// planVersion is incremented whenever a plan is installed or removed.
	planVersion uint64
	// pendingServices has the services that the next tick plans and installs again.
	pendingServices serviceSet

	nextHops      *netstate.NextHopCache
	hostAddresses HostAddresses
	health        healthMonitor
	activity      activityTracker
	snat          snatPortPool
}

// servicePlans holds plans without their slot tables, which are too large to keep.
type servicePlans map[spec.Address]plan.Service

type serviceSet map[spec.Address]bool

// New returns a reconciler with an empty spec. Call [Reconciler.Restore] before any other method.
func New(options Options) *Reconciler {
	r := &Reconciler{
		program:         options.Program,
		links:           options.Links,
		services:        options.Services,
		flows:           options.Flows,
		store:           options.Store,
		resolver:        options.Resolver,
		cluster:         options.Cluster,
		logger:          options.Logger,
		startCapture:    options.StartCapture,
		tunnelSources:   options.TunnelSources,
		spec:            spec.New(),
		installed:       servicePlans{},
		pendingServices: serviceSet{},
	}
	r.nextHops = netstate.NewNextHopCache(options.Resolver, options.TunnelSources, r.UsesNAT)
	r.health = healthMonitor{
		checker:   options.Checker,
		resolver:  options.Resolver,
		observed:  &r.nextHops.Observations,
		installed: r.installed,
	}
	r.activity = activityTracker{
		serviceReader: options.Services,
		cluster:       options.Cluster,
		services:      map[spec.Address]map[spec.Endpoint]backendActivity{},
	}
	r.snat = snatPortPool{
		flows:         options.Flows,
		listFreePorts: options.ListFreePorts,
		addresses:     options.SNATAddresses,
		installed:     r.installed,
	}
	return r
}

// Tick does the periodic work, and retries the services whose installation failed. A step that fails does not
// stop the other steps. isReachable reports whether routers can send traffic to this node.
func (r *Reconciler) Tick(now time.Time, isReachable bool) error {
	for address := range r.findServicesUsing(r.nextHops.ExpirePathMTUs(now)) {
		r.pendingServices[address] = true
	}
	sampleErr := r.activity.sampleAll(now)
	r.cluster.Tick(isReachable)
	r.releaseIdleBackends(now)
	portsErr := r.updateSNATPorts()
	refreshErr := r.refreshServices(r.pendingServices)
	return errors.Join(sampleErr, portsErr, refreshErr)
}

// FinishEvent executes the actions that the cluster requests, and stops watching the next hops that no service
// uses. Call it after every event: a transaction, a tick, or a change of health, network or cluster state.
func (r *Reconciler) FinishEvent() error {
	err := r.executeClusterActions()
	r.nextHops.PruneUnused()
	return err
}

// maintenanceRetryDelay is the interval at which Maintain polls while Cluster.CanSettleSlots returns false.
const maintenanceRetryDelay = 500 * time.Millisecond

// Maintain runs one short step of the data plane's maintenance, which frees memory and settles slots: it stops their
// flow tracking once no flow depends on a previous backend. It returns the delay until the next call, even if it
// returns an error.
func (r *Reconciler) Maintain(now time.Time) (time.Duration, error) {
	// A peer that has not sent its state yet may still need a slot to keep tracking flows.
	if !r.cluster.CanSettleSlots() {
		return maintenanceRetryDelay, nil
	}
	return r.program.Maintain(now)
}
