package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A node is one balancer of a cluster. Nodes send each other their flow entries, each of which records the backend of
// one flow. Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend.

// shortHoldTime lets the router detect an isolated node quickly, and is long enough for a loaded machine.
const shortHoldTime = "hold_time: 5s"

func (env *testEnv) isBGPEstablished() bool {
	env.t.Helper()
	return env.getStatus().BGP.Peers[0].Established
}

func (env *testEnv) waitForBGPSession() {
	env.t.Helper()
	testutil.WaitUntil(env.t, "the BGP session to be established", env.isBGPEstablished)
}

// expectGracefulRestart restarts the daemon of node, and expects the router's routes not to change.
func (c *testCluster) expectGracefulRestart(node *testEnv) {
	c.t.Helper()
	expectRoutesUnchanged := func() {
		if !c.isRoutedVia(c.liveNodes...) {
			c.t.Fatalf("the router's routes changed while %s restarted", node.Balancer.Name)
		}
	}
	node.mustRestartDaemon()
	testutil.WaitUntil(c.t, "the BGP session to be established", func() bool {
		expectRoutesUnchanged()
		return node.isBGPEstablished()
	})
	// The router deletes stale routes when it receives End-of-RIB, shortly after the session is established.
	expectFor(1500*time.Millisecond, 20*time.Millisecond, expectRoutesUnchanged)
}

// A clusterScenario holds connections open through a sequence of cluster events.
type clusterScenario struct {
	*testCluster
	// activeConns are the half of conns that make requests during each event. The rest stay idle.
	conns, activeConns []*netlab.Conn
}

func (s *clusterScenario) mustHoldConnections(count int) {
	s.t.Helper()
	opened := s.mustOpenConnections(s.path.vipFamily, count)
	s.conns = append(s.conns, opened...)
	s.activeConns = append(s.activeConns, opened[:count/2]...)
}

// runUnderLoad runs action while each active connection makes a request about every two seconds.
func (s *clusterScenario) runUnderLoad(action func()) {
	s.t.Helper()
	const batchCount = 20
	batches := slices.Collect(slices.Chunk(s.activeConns, len(s.activeConns)/batchCount))
	next := 0
	checkNextBatch := func() error {
		next++
		return checkConnections(batches[next%len(batches)])
	}
	s.repeatDuring(100*time.Millisecond, checkNextBatch, action)
}

// expectConnectionsSurvive calls event, which returns the nodes that should forward traffic afterwards. It waits until
// those nodes are the router's next hops, and then checks every connection.
func (s *clusterScenario) expectConnectionsSurvive(description string, event func() (forwarders []*testEnv)) {
	s.t.Helper()
	s.t.Log("event:", description)
	s.waitForSync()
	var forwarders []*testEnv
	s.runUnderLoad(func() {
		forwarders = event()
		s.waitForRoutesVia(forwarders...)
	})
	s.expectForwardedBy(s.conns, forwarders...)
}

func TestClusterKeepsEveryConnection(t *testing.T) {
	t.Parallel()
	forEachPath(t, []forwardingPath{l2IPv4, gueIPv6}, func(t *testing.T, path forwardingPath) {
		connectionCount := chooseSize(1000, 5000)
		// Both ends of each connection are in this process.
		reserveFileDescriptors(t, 2*(connectionCount+100))
		config := clusterConfig{nodeCount: 4, backendCount: 5, bgpOptions: shortHoldTime}
		s := &clusterScenario{testCluster: newTestCluster(t, path, config)}
		first := s.nodes[0]
		second := s.nodes[1]
		third := s.nodes[2]
		fourth := s.nodes[3]
		s.mustStartBIRD()
		s.mustStartNodes(s.nodes[:3], s.Backends[:4])
		s.waitForRoutesVia(s.liveNodes...)

		s.mustHoldConnections(connectionCount * 7 / 10)
		s.expectForwardedBy(s.conns, first, second, third)
		s.runUnderLoad(s.mustChangeBackends)
		s.mustHoldConnections(connectionCount * 3 / 10)
		s.expectConnectionsSurvive("a node fails after a backend change", func() []*testEnv {
			s.isolateNode(third)
			third.daemon.Kill()
			return s.liveNodes
		})
		s.expectConnectionsSurvive("a node is added", func() []*testEnv {
			fourth.mustStartDaemon()
			fourth.mustApplyYAML("%s", first.mustRun("export"))
			s.liveNodes = append(s.liveNodes, fourth)
			return s.liveNodes
		})

		// This change moves more slots, and no node has flow entries for the connections in them.
		s.mustRunOnLiveNodes("backend", "set", webService, s.getBackendAddr(1), "--weight", 3)
		s.mustHoldConnections(50)
		s.expectConnectionsSurvive("a node is drained", func() []*testEnv {
			second.mustRun("node", "drain")
			return s.listLiveNodesExcept(second)
		})
		s.expectConnectionsSurvive("the drained node is enabled", func() []*testEnv {
			second.mustRun("node", "enable")
			return s.liveNodes
		})
		s.expectConnectionsSurvive("every daemon restarts", func() []*testEnv {
			for _, node := range s.liveNodes {
				s.expectGracefulRestart(node)
			}
			return s.liveNodes
		})
		var reconnect func()
		s.expectConnectionsSurvive("a node is isolated", func() []*testEnv {
			reconnect = s.isolateNode(first)
			return s.liveNodes
		})
		s.mustHoldConnections(50)
		s.expectConnectionsSurvive("the isolated node returns", func() []*testEnv {
			reconnect()
			return s.liveNodes
		})
	})
}

// mustStartAllNodesAndWaitForRoutes starts every node, with the first two backends in webService.
func (c *testCluster) mustStartAllNodesAndWaitForRoutes() {
	c.t.Helper()
	c.mustStartNodes(c.nodes, c.Backends[:2])
	c.waitForRoutesVia(c.nodes...)
}

// This negative control shows that the other cluster tests depend on the synchronization of flow entries.
func TestReroutedConnectionsBreakWithoutFlowSync(t *testing.T) {
	t.Parallel()
	cluster := newTestCluster(t, l2IPv4, clusterConfig{nodeCount: 2, backendCount: 3, disableFlowSync: true})
	cluster.mustStartBIRD()
	cluster.mustStartAllNodesAndWaitForRoutes()
	conns := cluster.mustConnectAcrossChange(200)
	expectMatch(t, cluster.nodes[0].mustRun("node", "drain"), `no peer shares`)
	cluster.waitForRoutesVia(cluster.nodes[1])
	if checkConnections(conns) == nil {
		t.Error("every connection survived, expected some to break")
	}
}

func TestClusterWithFRR(t *testing.T) {
	t.Parallel()
	cluster := newTestCluster(t, ipipIPv4, clusterConfig{nodeCount: 2, backendCount: 3})
	first := cluster.nodes[0]
	second := cluster.nodes[1]
	testutil.StartFRR(t, cluster.Router, cluster.listBGPNeighbors(false)...)
	cluster.mustStartAllNodesAndWaitForRoutes()
	conns := cluster.mustConnectAcrossChange(200)
	cluster.expectForwardedBy(conns, first, second)
	expectMatch(t, first.mustRun("status"), `BGP peer: +192\.0\.2\.1, .*established`, `203\.0\.113\.1`)
	cluster.expectGracefulRestart(first)
	cluster.waitForSync()
	first.mustRun("node", "drain")
	cluster.waitForRoutesVia(second)
	cluster.expectForwardedBy(conns, second)
}

func TestNodeDrainSurvivesRestartAndRebootedNodeWaitsForPeers(t *testing.T) {
	t.Parallel()
	cluster := newTestCluster(t, l2IPv4, clusterConfig{nodeCount: 2, backendCount: 3})
	peer := cluster.nodes[0]
	node := cluster.nodes[1]
	cluster.mustStartBIRD()
	cluster.mustStartAllNodesAndWaitForRoutes()
	conns := cluster.mustConnectAcrossChange(200)
	cluster.waitForSync()

	node.mustRun("node", "drain")
	cluster.waitForRoutesVia(peer)
	node.mustRestartDaemon()
	node.waitForBGPSession()
	if status := node.getStatus(); !status.Drained || len(status.BGP.Routes) > 0 || !cluster.isRoutedVia(peer) {
		t.Fatalf("after the restart: node %+v, routes %v; expected drained and no routes",
			status.Node, status.BGP.Routes)
	}
	expectFailure(t, node.newCommandLine("status --check"), exitFailure, `drained`, `node enable`)
	cluster.waitForSync()
	expectMatch(t, peer.mustRun("cluster", "status"), `[^s]connected, drained`)

	// A reboot loses the pinned maps. The node then starts while it can reach neither its peer nor the router.
	node.mustStopDaemon()
	node.mustRun("unload")
	reconnect := cluster.isolateNode(node)
	node.mustStartDaemon()
	node.mustRun("node", "enable")
	expectFor(4*time.Second, 100*time.Millisecond, func() {
		if status := node.getStatus(); status.Unready == "" || len(status.BGP.Routes) > 0 {
			t.Fatalf("before synchronization: node %+v, routes %v; expected not ready and no routes",
				status.Node, status.BGP.Routes)
		}
	})
	conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 50)...)
	reconnect()
	testutil.WaitUntil(t, "the node to announce the VIP", func() bool { return len(node.getStatus().BGP.Routes) > 0 })
	if peerStatus := cluster.getPeerStatus(node, peer); !peerStatus.Connected || peerStatus.FlowsReceived == 0 {
		t.Fatalf("the node announced the VIP before it had its peer's flows: %+v", peerStatus)
	}
	cluster.waitForRoutesVia(cluster.nodes...)
	peer.mustRun("node", "drain")
	cluster.waitForRoutesVia(node)
	cluster.expectForwardedBy(conns, node)
}

func TestRouterPrefersNodesWithHealthyBackends(t *testing.T) {
	t.Parallel()
	cluster := newTestCluster(t, l2IPv4, clusterConfig{nodeCount: 2, backendCount: 1})
	first := cluster.nodes[0]
	second := cluster.nodes[1]
	formatCheck := func(port int) string { return formatFastCheck(fmt.Sprint("tcp, port: ", port)) }
	setCheckPort := func(node *testEnv, port int) {
		node.mustRun("service", "set", webService, "--health", formatCheck(port))
	}
	cluster.mustStartBIRD()
	cluster.mustStartNodes(cluster.nodes, cluster.Backends, "--health", formatCheck(netlab.Port))
	uncheckedVIP := netlab.VIP[netlab.IPv4].Next()
	for _, node := range cluster.nodes {
		node.mustAddService(fmt.Sprint(uncheckedVIP, ":80"), l2IPv4, cluster.Backends)
	}
	cluster.waitForRoutesVia(first, second)

	setCheckPort(first, closedPort)
	cluster.waitForRoutesVia(second)
	testutil.WaitForNextHops(t, cluster.Router, uncheckedVIP, cluster.getNextHops(cluster.nodes)...)

	// When no node has a healthy backend, the routes are equal again, and all nodes forward.
	setCheckPort(second, closedPort)
	cluster.waitForRoutesVia(first, second)
	cluster.expectForwardedBy(cluster.mustOpenConnections(netlab.IPv4, 100), first, second)

	setCheckPort(first, netlab.Port)
	cluster.waitForRoutesVia(first)
	setCheckPort(second, netlab.Port)
	cluster.waitForRoutesVia(first, second)
}
