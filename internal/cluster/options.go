//go:build linux

package cluster

import (
	"net/netip"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Options holds the settings and the dependencies of a [Member].
type Options struct {
	Config   config.Cluster
	Services ServiceReader
	Flows    FlowSource
	Resolver NextHopResolver
	// Release is the lbctl version that the peers display.
	Release string
	// Drained is true if the operator has taken this node out of service; see [Node.SetDrained].
	Drained bool
}

// A ServiceReader reads the installed services. It is the read-only part of servicemap.Map, which documents it. A slot
// is a bucket of a service's hash table, and its owner is a backend. An adoption is the period after a change of owner
// in which the slot's older flows stay with the previous owner.
type ServiceReader interface {
	IsUsed(address spec.Address) (bool, error)
	Fingerprint(address spec.Address) (uint64, error)
	SlotVersion(address spec.Address) int
	HasUnsettledSlots(address spec.Address) bool
	ListAdoptions(address spec.Address) ([]plan.AdoptionGroup, error)
	FindOwnerMismatches(peerPlan plan.Service) (plan.SlotSet, error)
	SecondsSinceSync() (seconds uint32, ok bool)
}

// A FlowSource reads the flow table. It is the read-only part of [conntrack.Tracker], which documents it.
type FlowSource interface {
	OpenUpdateReader() (*conntrack.UpdateReader, error)
	ResolveEntries(entries []flowtable.Entry) (map[spec.Address][]conntrack.Flow, error)
	NewFlowReader(include func(spec.Address) bool) (*conntrack.FlowReader, error)
}

// A NextHopResolver resolves the next hops of backends. It is called outside the event loop.
type NextHopResolver interface {
	// WatchTemporarily blocks while it resolves the next hops of backends, and caches them until release is called.
	WatchTemporarily(backends []netip.Addr) (release func())
}
