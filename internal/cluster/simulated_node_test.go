//go:build linux

package cluster

// The spec is the set of services that the operator has configured. A slot is a bucket of a service's hash table. A
// peer-only backend is not in this node's configuration, but is installed because a cluster peer has connections to it.
// A sweep is a scan of the flow table for expired entries. actions.go describes each of the member's actions.

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/mesh"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

const (
	idleTimeoutSeconds = 120
	flowTableCapacity  = 30_000
)

// backendPool holds the addresses of all backends in the tests.
var backendPool = dataplanetest.AddressRange("192.0.2.1", 6)

// newTestService returns a service with a small slot table, so that a few connections cover every slot.
func newTestService(t *testing.T, address string, backends ...netip.Addr) spec.Service {
	service := dataplanetest.NewService(t, address, backends...)
	service.Slots = 31
	service.IdleTimeout = spec.Duration(idleTimeoutSeconds * time.Second)
	return service
}

// A simulatedNode is a balancer in a [simulation]. It replaces the daemon: it installs services and executes the
// member's actions. It is also the member's [environment] and [NextHopResolver].
type simulatedNode struct {
	*dataplanetest.Fixture
	simulation *simulation
	address    netip.AddrPort
	// configuredServices holds the node's spec.
	configuredServices map[spec.Address]spec.Service
	// member and flowUpdates are nil while the daemon is stopped. The XDP program keeps forwarding meanwhile.
	member      *Member
	flowUpdates *conntrack.UpdateReader
	// isPartitioned is true while the node receives traffic but cannot reach its peers.
	isPartitioned bool
	// isUnreachable is true while routers cannot send traffic to the node.
	isUnreachable bool
	// activeBackends collects the values of [Actions.ActiveBackends].
	activeBackends []spec.BackendKey
}

// mustAddNode starts a node with an empty data plane and the given spec.
func (s *simulation) mustAddNode(services ...spec.Service) *simulatedNode {
	s.createdNodeCount++
	node := &simulatedNode{
		Fixture:            dataplanetest.NewClustered(s.t, flowTableCapacity),
		simulation:         s,
		address:            netip.AddrPortFrom(netip.MustParseAddr("10.9.0.1"), uint16(s.createdNodeCount)),
		configuredServices: map[spec.Address]spec.Service{},
	}
	node.MakeDeterministic(s.random.Uint64())
	// The clocks of different nodes are unrelated.
	node.AdvanceClock(s.random.IntN(1 << 16))
	for _, service := range services {
		node.configuredServices[service.Address] = service
	}
	s.nodes = append(s.nodes, node)
	s.t.Cleanup(node.stopDaemon)
	node.mustStartDaemon()
	return node
}

// removeNode simulates the permanent failure of a host.
func (s *simulation) removeNode(node *simulatedNode) {
	node.stopDaemon()
	s.nodes = slices.DeleteFunc(s.nodes, func(other *simulatedNode) bool { return other == node })
}

func (n *simulatedNode) must(err error) {
	n.simulation.t.Helper()
	testutil.Must(n.simulation.t, err)
}

func (n *simulatedNode) isDaemonRunning() bool { return n.member != nil }

func (n *simulatedNode) isOnline() bool { return n.isDaemonRunning() && !n.isPartitioned }

// mustStartDaemon installs the node's spec in the existing data plane, and retains the installed backends that the spec
// lacks.
func (n *simulatedNode) mustStartDaemon() {
	var err error
	n.flowUpdates, err = n.Conntrack.OpenUpdateReader()
	n.must(err)
	n.member = newMember(n, Options{Services: n.Services, Flows: n.Conntrack, Release: "test"})
	for address, service := range n.configuredServices {
		installed, err := n.Services.ReadBackends(address)
		n.must(err)
		for backend := range installed {
			if _, isConfigured := service.Find(backend); !isConfigured {
				n.member.RetainBackend(spec.BackendKey{Service: address, Backend: backend})
			}
		}
		n.mustApplyService(service)
	}
}

// mustRestartDaemon reopens the pinned maps and starts the daemon, which must be stopped.
func (n *simulatedNode) mustRestartDaemon() {
	n.Restart()
	n.mustStartDaemon()
}

func (n *simulatedNode) stopDaemon() {
	if n.isDaemonRunning() {
		n.simulation.disconnectNode(n)
		n.flowUpdates.Close()
		n.flowUpdates = nil
		n.member = nil
	}
}

func (n *simulatedNode) partitionFromPeers() {
	n.isPartitioned = true
	n.simulation.disconnectNode(n)
}

func (n *simulatedNode) mustApplyService(service spec.Service) {
	n.configuredServices[service.Address] = service
	n.mustReconcileService(service.Address)
	n.mustExecuteActions()
}

func (n *simulatedNode) mustRemoveService(address spec.Address) {
	delete(n.configuredServices, address)
	n.Services.Remove(address)
	n.member.RemoveService(address)
	n.mustExecuteActions()
}

func (n *simulatedNode) mustReconcileService(address spec.Address) {
	planned := n.MustPlan(n.configuredServices[address])
	peerOnlyBackends := n.member.ListPeerOnlyBackends(planned)
	n.WatchTemporarily(spec.ListUniqueAddrs(peerOnlyBackends))
	planned = planned.WithPeerOnlyBackends(peerOnlyBackends, n.Observations)
	n.must(n.Services.Install(planned))
	n.member.UpdateService(planned)
}

func (n *simulatedNode) mustExecuteActions() {
	for {
		actions, ok := n.member.NextActions()
		if !ok {
			return
		}
		for _, address := range actions.Reconcile {
			n.mustReconcileService(address)
		}
		if actions.SlotUpdate != nil {
			n.mustUpdateSlots(actions.SlotUpdate)
		}
		for _, batch := range actions.Imports {
			rejectedCount, err := n.Conntrack.ImportFlows(batch.Service, batch.Flows, batch.IsAuthoritative)
			n.must(err)
			n.member.RecordRejectedFlows(rejectedCount)
		}
		n.activeBackends = append(n.activeBackends, actions.ActiveBackends...)
		if actions.MarkSynchronized {
			n.Services.MarkSynchronized()
		}
	}
}

func (n *simulatedNode) mustUpdateSlots(update *SlotUpdate) {
	if update.RestartAdoptions {
		n.must(n.Services.RestartAdoptions(update.Service))
	}
	if update.MarkUsed {
		n.Services.MarkUsed(update.Service)
	}
	if update.DefaultBackends != nil {
		n.must(n.Services.InheritDefaultBackends(update.Service, update.DefaultBackends))
	}
	if update.SetConstraints {
		n.must(n.Services.SetPeerConstraints(update.Service, update.Constraints))
	}
}

// mustRunPeriodicWork does what the daemon does in one second. The flow table is swept only if allowSweep is true.
func (n *simulatedNode) mustRunPeriodicWork(allowSweep bool) {
	for n.HasPendingFlowUpdates() {
		entries, err := n.flowUpdates.Read()
		n.must(err)
		n.must(n.submitEvent(flowsChanged{entries: entries}))
	}
	n.member.Tick(!n.isUnreachable)
	n.mustExecuteActions()

	if allowSweep {
		n.AllowSweep()
	} else {
		n.PostponeSweep()
	}
	for n.member.CanSettleSlots() {
		delay, err := n.Maintain()
		n.must(err)
		if delay > 0 {
			return
		}
	}
}

// sendPacket runs a TCP packet through the XDP program and returns its backend, or the zero Addr if it is dropped.
func (n *simulatedNode) sendPacket(flow dataplanetest.Flow, flags dataplanetest.TCPFlags) netip.Addr {
	verdict, frame := n.RunFrame(flow.BuildFrame(flags, 0))
	if verdict != xdp.VerdictTransmit {
		return netip.Addr{}
	}
	// dataplanetest.DefaultNextHop puts the backend's IPv4 address in the last four bytes of the destination MAC.
	return netip.AddrFrom4([4]byte(frame[2:6]))
}

func (n *simulatedNode) mustReadState(address spec.Address) servicemap.ServiceState {
	states, err := n.Services.ReadStates(address)
	n.must(err)
	return states[address]
}

// WatchTemporarily implements [NextHopResolver].
func (n *simulatedNode) WatchTemporarily(backends []netip.Addr) (release func()) {
	for _, backend := range backends {
		n.Observations.NextHops[backend] = dataplanetest.DefaultNextHop(backend)
	}
	return func() {}
}

// The remaining methods implement [environment].

func (n *simulatedNode) now() time.Time { return n.simulation.getTime() }

func (n *simulatedNode) getLocalAddress() netip.AddrPort { return n.address }

func (n *simulatedNode) listPeers() (peers []mesh.Peer) {
	for _, other := range n.simulation.nodes {
		if other != n {
			peers = append(peers, mesh.Peer{Address: other.address, Alive: n.isOnline() && other.isOnline()})
		}
	}
	return peers
}

func (n *simulatedNode) submitEvent(payload eventPayload) error {
	event := Event{payload: payload, completed: make(chan struct{})}
	n.member.HandleEvent(event)
	n.mustExecuteActions()
	select {
	case <-event.completed:
	default:
		n.simulation.t.Fatalf("the event %T was not completed after its actions", payload)
	}
	return nil
}

func (n *simulatedNode) runInBackground(task func()) { task() }

func (n *simulatedNode) close() {}
