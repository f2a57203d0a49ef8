//go:build linux

// Package report converts the daemon's state to the types of package api, and writes the notes (warnings) and remedies
// that operators read. It only reads: none of its interfaces has a method that changes state.
package report

import (
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Reporter reads the daemon's state. Its methods must be called on the goroutine that owns that state.
type Reporter struct {
	Host      HostSettings
	State     State
	Services  ServiceReader
	Flows     FlowTableReader
	Program   ProgramReader
	Explainer Explainer
	Network   NetworkReader
	Cluster   ClusterReader
}

// HostSettings are the daemon's settings that reports show or that remedies depend on.
type HostSettings struct {
	Version   string
	StartTime time.Time
	MaxFlows  int
	// InterfaceName is the interface that suggested commands use.
	InterfaceName string
	SNATAddresses []netip.Addr
	HasBGP        bool
}

// State is the spec (the configured services) and their plans, which add the backends' health and next hops.
// *reconcile.Reconciler implements it.
type State interface {
	ListServices() []spec.Service
	FindService(reference string) (spec.Service, error)
	ListEnclosingServices(target spec.Address) []spec.Address
	GetPlan(service spec.Address) plan.Service
	GetHealthState(backend spec.BackendKey) health.State
	IsChecked(service plan.Service, backend plan.Backend) bool
	GetIdleTime(backend spec.BackendKey) time.Duration
	IsLocalVIP(vip netip.Addr) bool
	UsesNAT() bool
	UsesSNAT() bool
	IsSNATSource(address netip.Addr, protocol spec.Protocol) bool
	SNATPortCount() int
}

// ServiceReader reads services and their counters from the kernel. *servicemap.Map implements it.
type ServiceReader interface {
	ReadStates(services ...spec.Address) (map[spec.Address]servicemap.ServiceState, error)
	ReadTotals(services ...spec.Address) (map[spec.Address]servicemap.ServiceState, error)
}

// FlowTableReader reads the flow table and the NAT table. *conntrack.Tracker implements it.
type FlowTableReader interface {
	LiveFlows() int
	NATStats() conntrack.NATStats
	NewFlowReader(include func(spec.Address) bool) (*conntrack.FlowReader, error)
	ScanDrainStatus(
		backends map[spec.Address][]spec.BackendKey,
	) (func() (map[spec.BackendKey]conntrack.DrainStatus, error), error)
}

// ProgramReader reads the XDP program's global state. *loader.Loader implements it.
type ProgramReader interface {
	ReadDropCounters() (map[string]uint64, error)
	ReadHandledCounters() (map[string]uint64, error)
	IsNATResizePending() bool
}

// Explainer asks the XDP program where it would send a flow. *dataplane.Dataplane implements it.
type Explainer interface {
	Explain(service spec.Address, client netip.AddrPort, port uint16) (dataplane.Explanation, error)
}

// NetworkReader reads the host's routes and addresses. *netstate.Resolver implements it.
type NetworkReader interface {
	GetPath(backend netip.Addr) netstate.Path
	GetInterfaceName(index int) string
	FindHostAddress(family netip.Addr) netip.Addr
	IsLocalAddress(address netip.Addr) bool
}

// ClusterReader is the part of [cluster.Node] that reports use.
type ClusterReader interface {
	GetStatus() cluster.Status
	GetDrainBlocker(backend spec.BackendKey) string
	HasSyncedPeer() bool
}
