//go:build linux

package cluster

// newScenario (scenario_test.go) starts a simulated cluster with one service. flow_wait.go explains why a node that
// adds a service waits for its peers' flow entries.

import (
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/wire"
)

// newLateServiceScenario returns a peer with tracked connections, and a node that has just added the peer's service.
func newLateServiceScenario(t *testing.T) (s *scenario, peer, node *simulatedNode) {
	s = newScenario(t, 1, backendPool[0])
	peer = s.nodes[0]
	s.openConnections(peer)
	s.setBackends(peer, backendPool[:2]...)
	s.openConnections(peer)
	node = s.mustAddNode()
	s.synchronize()
	s.setBackends(node, backendPool[:2]...)
	return s, peer, node
}

func expectAwaitingFlows(t *testing.T, node *simulatedNode, expected bool) {
	t.Helper()
	if actual := len(node.member.ListServicesAwaitingFlows()) > 0; actual != expected {
		t.Fatalf("a service is awaiting flows: %t, expected %t", actual, expected)
	}
}

func TestAddedServiceWaitsUntilPeersHaveSentItsFlows(t *testing.T) {
	s, _, node := newLateServiceScenario(t)
	expectAwaitingFlows(t, node, true)
	for second := 0; second < 3*maxMessageDelaySeconds && len(node.member.flowWaits) > 0; second++ {
		// This prevents a timeout, so that only the peer's report can end the wait.
		node.member.flowWaits[s.service].lastProgressTime = s.getTime()
		s.advanceClock(1)
	}
	expectAwaitingFlows(t, node, false)
	s.expectNoBrokenConnections(node)
}

func TestSyncThatPredatesTheServiceDoesNotEndItsWait(t *testing.T) {
	s, peer, node := newLateServiceScenario(t)
	earlierSync := wire.CompletedSync{Service: s.service, CreationTime: s.getTime().UnixNano() - 1}
	node.member.applyMessage(peer.address, wire.Message{CompletedSyncs: []wire.CompletedSync{earlierSync}})
	expectAwaitingFlows(t, node, true)
}

func TestWaitForFlowsEndsIfThePeerSendsNothing(t *testing.T) {
	s, peer, node := newLateServiceScenario(t)
	peer.stopDaemon()
	s.advanceClock(int(peerDiscoveryTimeout/time.Second) - 1)
	expectAwaitingFlows(t, node, true)
	s.advanceClock(1)
	expectAwaitingFlows(t, node, false)
}

func TestServiceWithoutTrafficDoesNotWaitForFlows(t *testing.T) {
	s := newScenario(t, 1, backendPool[0])
	node := s.mustAddNode()
	s.synchronize()
	s.setBackends(node, backendPool[0])
	expectAwaitingFlows(t, node, false)
}
