package e2e

import (
	"testing"

	"github.com/lbctl/lbctl/internal/netlab"
)

// These tests upgrade from the last released lbctl binary to the binary under test. A node is one balancer of a
// cluster. Nodes send each other their flow entries, each of which records the backend of one flow. Each flow hashes to
// a slot of its service's slot table, and the slot's owner is a backend. After its owner changes, a slot is adopting
// (it records its flows in flow entries), then holding (it uses those entries but adds none), and then settled. Pins
// are the files in the BPF file system that keep the XDP program and its maps loaded while no daemon runs. "lbctl
// unload" removes them.

// newReleasedCluster returns a cluster with three backends whose nodes will run releasedBinary. It starts no daemon.
func newReleasedCluster(t *testing.T, releasedBinary string, config clusterConfig) *testCluster {
	t.Helper()
	config.backendCount = 3
	cluster := newTestCluster(t, l2IPv4, config)
	for _, node := range cluster.nodes {
		node.useBinary(releasedBinary)
	}
	return cluster
}

// testMixedClusterSynchronizesBothWays moves connections between a released and a current node. A connection in a slot
// whose owner changed survives only if the nodes can decode each other's advertisements (of slot tables and slot
// states) and flow entries.
func testMixedClusterSynchronizesBothWays(t *testing.T, releasedBinary string) {
	cluster := newReleasedCluster(t, releasedBinary, clusterConfig{nodeCount: 2, disableBGP: true})
	released := cluster.nodes[0]
	upgraded := cluster.nodes[1]
	cluster.mustStartNodes(cluster.nodes, cluster.Backends[:2])
	cluster.waitForSync()
	conns := cluster.mustConnectAcrossChange(200)
	failOverTo := func(node *testEnv) {
		t.Helper()
		cluster.waitForSync()
		cluster.mustRouteVia(node)
		cluster.expectForwardedBy(conns, node)
	}

	// Without its pins, the upgraded node must get the adopting slots and all flow entries from the released node.
	upgraded.mustStopDaemon()
	upgraded.mustRun("unload")
	upgraded.mustStartCurrentDaemon()
	released.expectReleasedDaemon(true)
	cluster.waitForSync()
	cluster.waitForTableAgreement(released)
	cluster.waitForTableAgreement(upgraded)
	conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 100)...)
	failOverTo(upgraded)

	// Only the upgraded node gets this weight change. The released node must still forward every connection to its
	// backend, using the slot states and flow entries that the upgraded node sends.
	upgraded.mustRun("backend", "set", webService, cluster.getBackendAddr(1), "--weight", "5")
	conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 100)...)
	failOverTo(released)

	// Without its pins, the released node must get the whole state from the upgraded node.
	cluster.mustRouteVia(upgraded)
	released.mustRun("backend", "set", webService, cluster.getBackendAddr(1), "--weight", "5")
	released.mustStopDaemon()
	released.mustRun("unload")
	released.mustStartDaemon()
	released.expectReleasedDaemon(true)
	failOverTo(released)
}

// testRollingUpgradeBehindBGP follows "Upgrading a cluster" in docs/upgrades.md, during a change of backends.
func testRollingUpgradeBehindBGP(t *testing.T, releasedBinary string) {
	cluster := newReleasedCluster(t, releasedBinary, clusterConfig{nodeCount: 3})
	cluster.mustStartBIRD()
	cluster.mustStartNodes(cluster.nodes, cluster.Backends[:2])
	cluster.waitForSync()
	cluster.waitForRoutesVia(cluster.nodes...)
	conns := cluster.mustConnectAcrossChange(300)

	for _, node := range cluster.nodes {
		node.expectReleasedDaemon(true)
		otherNodes := cluster.listLiveNodesExcept(node)
		cluster.waitForSync()
		node.mustRun("node", "drain")
		cluster.waitForRoutesVia(otherNodes...)
		cluster.expectForwardedBy(conns, otherNodes...)

		node.mustStopDaemon()
		conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 50)...)
		node.mustStartCurrentDaemon()
		cluster.waitForSync()
		cluster.waitForTableAgreement(node)

		node.mustRun("node", "enable")
		cluster.waitForRoutesVia(cluster.nodes...)
		cluster.expectForwardedBy(conns, cluster.nodes...)
		conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 50)...)
	}
}
