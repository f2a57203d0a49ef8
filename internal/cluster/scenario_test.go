//go:build linux

package cluster

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. After its
// owner changes, a slot is adopting: it records flow entries, and sends older flows to the previous owner. To adopt a
// flow is to record such an entry. To inherit is to copy the slots' state from a peer. To cut a backend is to move its
// established connections to other backends, which breaks them. A drain blocker is the reason why a draining backend is
// not yet safe to remove. A peer-only backend is not in this node's configuration, but is installed because a cluster
// peer has connections to it.

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

const scenarioServiceAddress = "203.0.113.1:80"

// A scenario is a [simulation] with one service, in which the test itself opens and routes the connections.
type scenario struct {
	*simulation
	service spec.Address
	// connections maps each open connection to its backend.
	connections map[dataplanetest.Flow]netip.Addr
}

// newScenario marks the test as parallel, and returns nodeCount synchronized nodes whose service has the given
// backends.
func newScenario(t *testing.T, nodeCount int, backends ...netip.Addr) *scenario {
	t.Parallel()
	service := newTestService(t, scenarioServiceAddress, backends...)
	s := &scenario{
		simulation:  newSimulation(t, 1),
		service:     service.Address,
		connections: map[dataplanetest.Flow]netip.Addr{},
	}
	for range nodeCount {
		s.mustAddNode(service)
	}
	s.synchronize()
	return s
}

func (s *scenario) setBackends(node *simulatedNode, backends ...netip.Addr) {
	node.mustApplyService(newTestService(s.t, scenarioServiceAddress, backends...))
}

// openConnections completes enough handshakes through node to cover every slot.
func (s *scenario) openConnections(node *simulatedNode) {
	for range 200 {
		flow := dataplanetest.NewFlow(s.service, len(s.connections))
		s.connections[flow] = node.sendPacket(flow, dataplanetest.SYN)
		node.sendPacket(flow, dataplanetest.ACK)
	}
}

// countBrokenConnections sends a packet of each connection through node, and counts those that go to another backend.
func (s *scenario) countBrokenConnections(node *simulatedNode) (count int) {
	for flow, backend := range s.connections {
		if node.sendPacket(flow, dataplanetest.ACK) != backend {
			count++
		}
	}
	return count
}

func (s *scenario) expectNoBrokenConnections(node *simulatedNode) {
	s.t.Helper()
	if count := s.countBrokenConnections(node); count > 0 {
		s.t.Errorf("%d of %d connections broke on node %v, expected none", count, len(s.connections), node.address)
	}
}

func TestReceivedFlowsReplaceAdoptedEntries(t *testing.T) {
	s := newScenario(t, 2, backendPool[0])
	nodeA := s.nodes[0]
	nodeB := s.nodes[1]
	s.openConnections(nodeA)
	s.setBackends(nodeA, backendPool[:2]...)
	s.synchronize()

	// Before the flows arrive, nodeB assigns the new connections to the previous owner.
	s.openConnections(nodeA)
	if s.countBrokenConnections(nodeB) == 0 {
		t.Error("no connection broke, expected some before their flows have arrived")
	}
	s.synchronize()
	s.expectNoBrokenConnections(nodeB)
}

func TestRecreatedServiceReceivesItsFlowsAgain(t *testing.T) {
	s := newScenario(t, 2, backendPool[0])
	nodeA := s.nodes[0]
	nodeB := s.nodes[1]
	s.openConnections(nodeA)
	s.setBackends(nodeA, backendPool[:2]...)
	s.openConnections(nodeA)
	s.synchronize()

	// No time passes between these two steps, so nodeA never receives the removal.
	nodeB.mustRemoveService(s.service)
	s.setBackends(nodeB, backendPool[:2]...)
	s.synchronize()
	s.expectNoBrokenConnections(nodeB)
}

func TestNodeWithoutBackendsInheritsFromServingPeer(t *testing.T) {
	s := newScenario(t, 2, backendPool[0])
	nodeA := s.nodes[0]
	nodeB := s.nodes[1]
	s.openConnections(nodeA)
	s.setBackends(nodeA)
	s.setBackends(nodeB)
	s.synchronize()
	clear(s.connections)

	s.setBackends(nodeA, backendPool[1])
	s.openConnections(nodeA)
	s.synchronize()
	s.setBackends(nodeB, backendPool[1:4]...)
	s.synchronize()
	s.expectNoBrokenConnections(nodeB)
}

func TestBackendIsCutOnlyWhenEveryNodeCutsIt(t *testing.T) {
	s := newScenario(t, 2, backendPool[:2]...)
	failedBackend := spec.Endpoint{Addr: backendPool[0]}
	s.openConnections(s.nodes[0])
	for _, node := range s.nodes {
		s.expectNoBrokenConnections(s.nodes[0])
		node.HealthByBackend[failedBackend] = plan.BackendHealth{Failing: true, Cut: true}
		s.setBackends(node, backendPool[:2]...)
		s.synchronize()
	}
	for _, node := range s.nodes {
		if !node.mustReadState(s.service).Backends[failedBackend].Cut || s.countBrokenConnections(node) == 0 {
			t.Errorf("node %v has not cut %v", node.address, failedBackend)
		}
	}
}

func TestRestartedDaemonKeepsTrackingUntilEveryPeerHasReported(t *testing.T) {
	s := newScenario(t, 3, backendPool[:2]...)
	restarted := s.nodes[0]
	fastPeer := s.nodes[1]
	slowPeer := s.nodes[2]
	s.openConnections(restarted)
	s.synchronize()
	s.setBackends(fastPeer, backendPool[:3]...)
	s.setBackends(slowPeer, backendPool[0], backendPool[1], backendPool[3])
	s.synchronize()
	expected := restarted.mustReadState(s.service).Adopting

	restarted.stopDaemon()
	restarted.mustRestartDaemon()
	link := s.mustConnect(fastPeer, restarted)
	for link.deliveredSecond == 0 {
		s.currentSecond++
		s.mustTransferData(link)
	}
	if actual := restarted.mustReadState(s.service).Adopting; actual != expected {
		t.Errorf("%d slots are adopting after one of two peers has reported, expected %d", actual, expected)
	}
}

func TestBackendWithPortIsNotInstalledOutsideNATMode(t *testing.T) {
	s := newScenario(t, 2, backendPool[:2]...)
	directReturnNode := s.nodes[0]
	natNode := s.nodes[1]
	s.openConnections(directReturnNode)
	natService := newTestService(t, scenarioServiceAddress, backendPool[:2]...)
	natService.Mode = spec.NAT
	natService.Backends[0].Address.Port = 8080
	natNode.mustApplyService(natService)
	s.synchronize()

	received := directReturnNode.member.peers[natNode.address].advertisements[s.service]
	if _, found := received.findBackend(natService.Backends[0].Address); !found {
		t.Error("the advertisement with the backend's port was rejected")
	}
	if peerOnly := directReturnNode.member.services[s.service].plan.PeerOnlyBackends(); len(peerOnly) > 0 {
		t.Errorf("the peer-only backends are %v, expected none", peerOnly)
	}
	s.expectNoBrokenConnections(directReturnNode)
}

func TestStatusAndDrainBlockerFollowPeer(t *testing.T) {
	s := newScenario(t, 2, backendPool[:2]...)
	node := s.nodes[0]
	peer := s.nodes[1]
	backend := spec.BackendKey{Service: s.service, Backend: spec.Endpoint{Addr: backendPool[0]}}
	expectState := func(blocker string, disagreementCount, unsyncedCount int) {
		t.Helper()
		actual := node.member.GetDrainBlocker(backend)
		if !strings.Contains(actual, blocker) || (blocker == "" && actual != "") {
			t.Errorf("the drain blocker is %q, expected %q", actual, blocker)
		}
		status := node.member.GetStatus()
		if len(status.Cluster.Disagreements) != disagreementCount || len(status.UnsyncedPeers) != unsyncedCount {
			t.Errorf("the status has the disagreements %v and the unsynchronized peers %v, expected %d and %d",
				status.Cluster.Disagreements, status.UnsyncedPeers, disagreementCount, unsyncedCount)
		}
	}
	withDrain := newTestService(t, scenarioServiceAddress, backendPool[:2]...)
	withDrain.Backends[0].Drain = true
	node.mustApplyService(withDrain)
	expectState("has not drained the backend", 1, 0)

	peer.mustApplyService(withDrain)
	peer.member.ReportBackendActivity(backend)
	peer.member.SetDrained(true)
	s.synchronize()
	expectState("", 0, 0)
	if !slices.Equal(node.activeBackends, []spec.BackendKey{backend}) {
		t.Errorf("the active backends are %v, expected %v", node.activeBackends, backend)
	}
	if member := node.member.GetStatus().Cluster.Members[1]; !member.Connected || !member.Drained {
		t.Errorf("the peer is %+v, expected it to be connected and drained", member)
	}

	peer.stopDaemon()
	expectState("is not synchronized", 0, 1)
	s.advanceClock(int(disconnectedPeerTimeout / time.Second))
	expectState("", 0, 1)
}

func TestIsolatedNodeJoinsAgainAndInherits(t *testing.T) {
	s := newScenario(t, 2, backendPool[:2]...)
	isolated := s.nodes[0]
	peer := s.nodes[1]
	s.openConnections(isolated)
	s.synchronize()
	isolated.partitionFromPeers()
	isolated.isUnreachable = true
	clear(s.connections)

	// The isolated node does not learn that all connections now use the peer's new table.
	s.setBackends(peer, backendPool[:3]...)
	s.advanceClock(2 * idleTimeoutSeconds)
	s.openConnections(peer)
	if !isolated.member.IsJoining() {
		t.Error("IsJoining is false on a node that has neither traffic nor peers")
	}

	isolated.isPartitioned = false
	isolated.isUnreachable = false
	s.synchronize()
	if isolated.member.IsJoining() {
		t.Error("IsJoining is true after the node has received its peer's state")
	}
	s.expectNoBrokenConnections(isolated)
}
