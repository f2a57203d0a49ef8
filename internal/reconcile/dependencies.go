//go:build linux

package reconcile

// The spec is the set of services that the operator has configured. A plan is a service's configuration combined with
// its backends' health and next hops, ready to be installed in the kernel. A slot is a bucket of a service's hash
// table. The type that implements each interface documents its methods.

import (
	"context"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/netstate"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Program is the XDP program as a whole. *dataplane.Dataplane implements it.
type Program interface {
	Attach() error
	Maintain(now time.Time) (delay time.Duration, err error)
}

// Links is the data plane's configuration of the network interfaces. *loader.Loader implements it.
type Links interface {
	Reattach(interfaces []xdp.Interface) error
	SetMTUs(mtuByInterface map[int]int)
	SetMACs(macs [][6]byte) (excessCount int)
}

// ServiceMap is the kernel's copy of the services. *servicemap.Map implements it.
type ServiceMap interface {
	ServiceReader
	ServiceWriter
	SlotWriter
}

// ServiceReader reads the installed services.
type ServiceReader interface {
	Addresses() []spec.Address
	ReadBackends(service spec.Address) (map[spec.Endpoint]servicemap.BackendState, error)
	ReadPacketCount(backend spec.BackendKey) (uint64, error)
	IsUsed(service spec.Address) (bool, error)
	HasTable(planned plan.Service) bool
	CountMovedSlots(planned plan.Service) (int, error)
}

// ServiceWriter installs and removes services.
type ServiceWriter interface {
	Reserve(plans []plan.Service) error
	Install(planned plan.Service) error
	UpdateBackends(planned plan.Service) error
	Remove(service spec.Address)
}

// SlotWriter applies the state of cluster peers to the slots of installed services.
type SlotWriter interface {
	RestartAdoptions(service spec.Address) error
	MarkUsed(service spec.Address)
	InheritDefaultBackends(service spec.Address, backendBySlot []spec.Endpoint) error
	SetPeerConstraints(service spec.Address, constraints *plan.PeerConstraints) error
	MarkSynchronized()
}

// FlowTable is the data plane's connection tracking. *conntrack.Tracker implements it.
type FlowTable interface {
	ImportFlows(service spec.Address, flows []conntrack.Flow, isAuthoritative bool) (rejectedCount int, err error)
	SetSNATAddresses(addresses []netip.Addr) error
	SetSNATPorts(ports []uint16)
}

// Store keeps the spec on disk. *store.Store implements it.
type Store interface {
	Load() (*spec.Spec, error)
	IsInitialized() bool
	// Commit is atomic: after an error, the store is unchanged.
	Commit(put []spec.Service, remove []spec.Address) error
}

// HealthChecker probes backends. *health.Checker implements it. It must be safe for concurrent use.
type HealthChecker interface {
	CheckOnce(ctx context.Context, targets []health.Target) []health.State
	Watch(target health.Target, initial health.State)
	Unwatch(backend spec.BackendKey)
	GetState(backend spec.BackendKey) health.State
	TakeTransitions() []health.Transition
}

// Resolver reads the host's routes, neighbors, addresses and links. *netstate.Resolver implements it. It must be
// safe for concurrent use.
type Resolver interface {
	netstate.PathResolver
	FindHostAddress(family netip.Addr) netip.Addr
	IsOnlyAddress(address netip.Addr) bool
	SetInterfaces(indexes []int)
	MTUs() map[int]int
	MACs() [][6]byte
}

// Cluster is the part of [cluster.Node] that the reconciler uses.
type Cluster interface {
	DrainCoordinator
	UpdateService(planned plan.Service)
	RemoveService(service spec.Address)
	ListPeerOnlyBackends(planned plan.Service) []spec.Endpoint
	RetainBackend(backend spec.BackendKey)
	ReleaseBackend(backend spec.BackendKey) (wasRetained bool)
	Tick(isReachable bool)
	CanSettleSlots() bool
	NextActions() (actions cluster.Actions, ok bool)
	RecordRejectedFlows(count int)
}

// DrainCoordinator shares the activity of draining backends with cluster peers.
type DrainCoordinator interface {
	ReportBackendActivity(backend spec.BackendKey)
	GetDrainBlocker(backend spec.BackendKey) string
}
