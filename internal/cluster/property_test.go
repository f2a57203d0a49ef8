//go:build linux

package cluster

// The spec is the set of services that the operator has configured. A peer-only backend is not in this node's
// configuration, but is installed because a cluster peer has connections to it. A slot is a bucket of a service's hash
// table. It is adopting or holding while it tracks flows after a change of its backend, and is otherwise settled.

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	firstSeed = flag.Uint64("property.seed", 1, "first random seed of TestConnectionsSurviveMovingBetweenNodes")
	seedCount = flag.Uint64("property.seeds", 0, "number of seeds to run (default 1, or 3 in a long run)")
)

// connectionBrokenMessage starts the report of a connection that has changed its backend.
const connectionBrokenMessage = "a connection broke"

// maxIdleSeconds is the longest idle time after which every node still has a connection's flow entry: the idle timeout,
// minus the interval at which entries are resent and the network delay.
var maxIdleSeconds = idleTimeoutSeconds - int(servicemap.FlowSyncInterval(idleTimeoutSeconds)) - maxMessageDelaySeconds

// These are the keys of coverageCounts. The test fails unless each of these cases has occurred at least once.
const (
	movedConnection = "a connection moved to another node"
	peerOnlyPacket  = "a packet went to a peer-only backend"
	skippedVersion  = "a node skipped a spec version"
)

// A randomizedCluster is a [simulation] with random clients, routing, spec changes and faults.
type randomizedCluster struct {
	*simulation
	// specVersions holds every spec that the operator has written, oldest first. appliedVersion maps each node to the
	// index of its current spec in specVersions.
	specVersions   [][]spec.Service
	appliedVersion map[*simulatedNode]int

	connections []*connection
	// openedConnectionCount includes the connections that have been closed.
	openedConnectionCount int
	coverageCounts        map[string]int
}

type connection struct {
	flow dataplanetest.Flow
	// serviceIndex is the index of the connection's service in each spec version.
	serviceIndex int
	// backend is the address of the backend that received the SYN, and must receive every later packet.
	backend netip.Addr
	// openVersion is the spec version of the node that received the SYN at openSecond.
	openVersion, openSecond int
	// node is the balancer that received the connection's latest packet, at lastPacketSecond.
	node                               *simulatedNode
	lastPacketSecond, nextPacketSecond int
}

// TestConnectionsSurviveMovingBetweenNodes sends each packet to a random node while specs change and faults occur, and
// expects no connection to change its backend. It avoids only the cases in which docs/cluster.md allows a connection to
// break, such as a connection that moves before its flow entry has reached the peers.
func TestConnectionsSurviveMovingBetweenNodes(t *testing.T) {
	t.Parallel()
	seeds := uint64(1)
	rounds := 1
	if testutil.IsLongRun() {
		seeds = 3
		rounds = 2
	}
	if *seedCount > 0 {
		seeds = *seedCount
	}
	for seed := *firstSeed; seed < *firstSeed+seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			cluster := newRandomizedCluster(t, seed)
			for range rounds {
				cluster.runRound()
			}
			cluster.expectRequiredCoverage()
		})
	}
}

func newRandomizedCluster(t *testing.T, seed uint64) *randomizedCluster {
	onDemandService := newTestService(t, "203.0.113.1:80", backendPool[:4]...)
	alwaysTrackedService := newTestService(t, "[2001:db8::1]:443", backendPool[:4]...)
	alwaysTrackedService.Tracking = spec.Always
	c := &randomizedCluster{
		simulation:     newSimulation(t, seed),
		specVersions:   [][]spec.Service{{onDemandService, alwaysTrackedService}},
		appliedVersion: map[*simulatedNode]int{},
		coverageCounts: map[string]int{},
	}
	for range 3 {
		c.addNodeWithLatestSpec()
	}
	c.synchronize()
	c.runTraffic(20)
	return c
}

// runRound injects every kind of fault, with random spec changes in between, and then lets the cluster converge.
func (c *randomizedCluster) runRound() {
	c.injectPartition()
	for _, injectFault := range []func(){
		c.injectRestart, c.injectHostFailure, c.injectLocalCut, c.injectRestart, c.injectHostFailure,
	} {
		for range 60 {
			c.makeRandomChanges()
			c.runTraffic(1)
		}
		c.runTrafficUntilReplicated()
		injectFault()
		for range c.random.IntN(2 * idleTimeoutSeconds) {
			c.advanceRollout()
			c.runTraffic(1)
		}
	}
	c.expectConvergence()
}

// drawChance returns true with a probability of 1/denominator.
func (c *randomizedCluster) drawChance(denominator int) bool { return c.random.IntN(denominator) == 0 }

func pickRandom[T any](c *randomizedCluster, choices []T) T {
	return choices[c.random.IntN(len(choices))]
}

func hasBackend(service spec.Service, backend netip.Addr) bool {
	_, found := service.Find(spec.Endpoint{Addr: backend})
	return found
}

// runTraffic advances the clock by the given number of seconds, while clients open, use and close connections.
func (c *randomizedCluster) runTraffic(seconds int) {
	const newConnectionsPerSecond = 5
	for range seconds {
		for range newConnectionsPerSecond {
			c.openConnection()
		}
		var stillOpen []*connection
		for _, conn := range c.connections {
			if conn.nextPacketSecond > c.currentSecond || c.sendNextPacket(conn) {
				stillOpen = append(stillOpen, conn)
			}
		}
		c.connections = stillOpen
		c.advanceClock(1)
	}
}

// runTrafficUntilReplicated runs until every node has received the current state of the others.
func (c *randomizedCluster) runTrafficUntilReplicated() {
	startSecond := c.currentSecond
	for !c.isReplicatedThrough(startSecond) {
		c.runTraffic(1)
	}
}

// pickRoutedNode returns a random node that announces its routes. The routes of a stopped daemon remain.
func (c *randomizedCluster) pickRoutedNode() *simulatedNode {
	return pickRandom(c, slices.DeleteFunc(slices.Clone(c.nodes), func(node *simulatedNode) bool {
		return node.isDaemonRunning() && node.member.IsJoining()
	}))
}

// isBackendConfigured reports whether the spec of conn.node lists conn.backend.
func (c *randomizedCluster) isBackendConfigured(conn *connection) bool {
	return hasBackend(c.specVersions[c.appliedVersion[conn.node]][conn.serviceIndex], conn.backend)
}

func (c *randomizedCluster) openConnection() {
	conn := &connection{node: c.pickRoutedNode(), openSecond: c.currentSecond, lastPacketSecond: c.currentSecond}
	if c.drawChance(5) {
		conn.serviceIndex = 1
	}
	c.openedConnectionCount++
	conn.flow = dataplanetest.NewFlow(c.specVersions[0][conn.serviceIndex].Address, c.openedConnectionCount)
	conn.openVersion = c.appliedVersion[conn.node]
	conn.backend = conn.node.sendPacket(conn.flow, dataplanetest.SYN)
	if !c.isBackendConfigured(conn) {
		c.t.Fatalf("second %d: node %v sent a new connection to %v, which is not in its spec",
			c.currentSecond, conn.node.address, conn.backend)
	}
	c.expectSameBackend(conn, dataplanetest.ACK)
	c.connections = append(c.connections, conn)
}

// sendNextPacket sends a packet of conn, through another node if the peers have received the state from the
// connection's SYN.
func (c *randomizedCluster) sendNextPacket(conn *connection) (isStillOpen bool) {
	if c.wasBackendRemoved(conn) {
		return false
	}
	nextNode := c.pickRoutedNode()
	hasNodeFailed := !slices.Contains(c.nodes, conn.node)
	if hasNodeFailed || (nextNode != conn.node && c.isReplicatedThrough(conn.openSecond)) {
		conn.node = nextNode
		c.coverageCounts[movedConnection]++
	}
	if c.drawChance(4) {
		c.expectSameBackend(conn, dataplanetest.FIN|dataplanetest.ACK)
		return false
	}
	c.expectSameBackend(conn, dataplanetest.ACK)
	return true
}

// expectSameBackend sends a packet of conn through conn.node, and schedules the next packet.
func (c *randomizedCluster) expectSameBackend(conn *connection, flags dataplanetest.TCPFlags) {
	if actual := conn.node.sendPacket(conn.flow, flags); actual != conn.backend {
		c.t.Fatalf("%s at second %d: node %v sent %v to %v, expected %v (opened at second %d, last packet at %d)",
			connectionBrokenMessage, c.currentSecond, conn.node.address, conn.flow, actual, conn.backend,
			conn.openSecond, conn.lastPacketSecond)
	}
	if !c.isBackendConfigured(conn) {
		c.coverageCounts[peerOnlyPacket]++
	}
	conn.lastPacketSecond = c.currentSecond
	idleLimitSeconds := pickRandom(c, []int{3, 20, maxIdleSeconds, maxIdleSeconds})
	conn.nextPacketSecond = c.currentSecond + 1 + c.random.IntN(idleLimitSeconds)
}

// wasBackendRemoved reports whether any node has applied a spec without conn.backend since conn was opened. The
// operator has then ended the connection on purpose.
func (c *randomizedCluster) wasBackendRemoved(conn *connection) bool {
	newestApplied := slices.Max(slices.Collect(maps.Values(c.appliedVersion)))
	return slices.ContainsFunc(c.specVersions[conn.openVersion:newestApplied+1], func(services []spec.Service) bool {
		return !hasBackend(services[conn.serviceIndex], conn.backend)
	})
}

// expectConvergence gives every node the same spec and health, ends all connections, and then expects every slot to
// settle and every peer-only backend to be removed.
func (c *randomizedCluster) expectConvergence() {
	for _, node := range c.nodes {
		clear(node.HealthByBackend)
		c.applyVersion(node, c.getLatestVersion())
	}
	c.runTraffic(idleTimeoutSeconds * 3 / 2)
	c.connections = nil
	c.advanceClock(idleTimeoutSeconds * 3 / 2)
	for _, node := range c.nodes {
		node.mustRunPeriodicWork(true)
		for address, service := range node.configuredServices {
			state := node.mustReadState(address)
			isSettled := state.Adopting == 0 && state.Holding == 0
			hasSameTable := state.Fingerprint == c.nodes[0].mustReadState(address).Fingerprint
			if !isSettled || !hasSameTable || len(state.Backends) != len(service.Backends) {
				c.t.Fatalf("second %d: %v has not converged on node %v: %+v",
					c.currentSecond, address, node.address, state)
			}
		}
	}
}

func (c *randomizedCluster) expectRequiredCoverage() {
	for _, requiredCase := range []string{movedConnection, peerOnlyPacket, skippedVersion} {
		if c.coverageCounts[requiredCase] == 0 {
			c.t.Errorf("the run never covered this situation: %s", requiredCase)
		}
	}
	c.t.Logf("%d connections and %d spec versions in %d seconds: %v",
		c.openedConnectionCount, len(c.specVersions), c.currentSecond, c.coverageCounts)
}
