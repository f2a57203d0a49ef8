//go:build linux

package cluster

// This file has the spec changes and the faults of TestConnectionsSurviveMovingBetweenNodes. The spec is the set of
// services that the operator has configured. A rollout applies its versions to one node at a time. To cut a backend is
// to move its established connections to other backends, which breaks them.

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// permanentBackendCount is the number of backends at the start of backendPool that are never removed.
const permanentBackendCount = 2

// A removalPolicy says whether a spec change may remove a backend.
type removalPolicy bool

const (
	mayRemoveBackends removalPolicy = true
	keepAllBackends   removalPolicy = false
)

func (c *randomizedCluster) getLatestVersion() int { return len(c.specVersions) - 1 }

func (c *randomizedCluster) addNodeWithLatestSpec() {
	node := c.mustAddNode(c.specVersions[c.getLatestVersion()]...)
	c.appliedVersion[node] = c.getLatestVersion()
}

// makeRandomChanges does each of the following with some probability: add a spec version, change a backend's health on
// one node, and advance the rollout.
func (c *randomizedCluster) makeRandomChanges() {
	if c.drawChance(6) {
		c.addSpecVersion(mayRemoveBackends)
	}
	node := pickRandom(c, c.nodes)
	if c.drawChance(15) {
		c.setBackendHealth(node, pickRandom(c, backendPool), plan.BackendHealth{Failing: c.drawChance(2)})
	}
	c.advanceRollout()
}

// advanceRollout may apply a later spec version to a random node, skipping up to two versions.
func (c *randomizedCluster) advanceRollout() {
	node := pickRandom(c, c.nodes)
	if c.appliedVersion[node] < c.getLatestVersion() && c.drawChance(3) {
		c.applyVersion(node, min(c.getLatestVersion(), c.appliedVersion[node]+1+c.random.IntN(3)))
	}
}

func (c *randomizedCluster) applyVersion(node *simulatedNode, version int) {
	if version > c.appliedVersion[node]+1 {
		c.coverageCounts[skippedVersion]++
	}
	c.appliedVersion[node] = version
	for _, service := range c.specVersions[version] {
		node.mustApplyService(service)
	}
}

func (c *randomizedCluster) setBackendHealth(node *simulatedNode, backend netip.Addr, health plan.BackendHealth) {
	node.HealthByBackend[spec.Endpoint{Addr: backend}] = health
	c.applyVersion(node, c.appliedVersion[node])
}

// addSpecVersion makes one random change to each service, unless that would leave only draining backends.
func (c *randomizedCluster) addSpecVersion(policy removalPolicy) {
	services := slices.Clone(c.specVersions[c.getLatestVersion()])
	for i, service := range services {
		changed, err := c.changeServiceRandomly(service, policy)
		testutil.Must(c.t, err)
		if slices.ContainsFunc(changed.Backends, func(backend spec.Backend) bool { return !backend.Draining() }) {
			services[i] = changed
		}
	}
	c.specVersions = append(c.specVersions, services)
}

func (c *randomizedCluster) changeServiceRandomly(service spec.Service, policy removalPolicy) (spec.Service, error) {
	index := c.random.IntN(len(backendPool))
	target := []spec.Endpoint{{Addr: backendPool[index]}}
	switch {
	case !hasBackend(service, backendPool[index]):
		return service.Add(target, nil)
	case index >= permanentBackendCount && policy == mayRemoveBackends && c.drawChance(2):
		return service.Remove(target), nil
	case c.drawChance(2):
		return service.Update(target, func(backend *spec.Backend) { backend.Drain = !backend.Drain })
	case c.drawChance(4):
		return service.Patched(spec.Patch{Hash: new(pickRandom(c, spec.Hashes))}), nil
	default:
		return service.Update(target, func(backend *spec.Backend) { backend.Weight = 1 + c.random.IntN(5) })
	}
}

// injectRestart stops one daemon for up to 20 seconds, during which another node changes its tables.
func (c *randomizedCluster) injectRestart() {
	index := c.random.IntN(len(c.nodes))
	node := c.nodes[index]
	c.t.Logf("second %d: the daemon of node %v restarts", c.currentSecond, node.address)
	node.stopDaemon()
	c.addSpecVersion(keepAllBackends)
	c.applyVersion(c.nodes[(index+1)%len(c.nodes)], c.getLatestVersion())
	c.runTraffic(c.random.IntN(20))
	node.mustRestartDaemon()
	c.runTrafficUntilReplicated()
}

// injectHostFailure removes a node, and adds a replacement with an empty data plane up to 45 seconds later.
func (c *randomizedCluster) injectHostFailure() {
	failed := pickRandom(c, c.nodes)
	// A connection may break if its node fails before the peers have received the state from its latest packet, so the
	// test discards such connections.
	c.connections = slices.DeleteFunc(c.connections, func(conn *connection) bool {
		return conn.node == failed && !c.isReplicatedThrough(conn.lastPacketSecond)
	})
	c.t.Logf("second %d: node %v fails", c.currentSecond, failed.address)
	c.removeNode(failed)
	c.runTraffic(c.random.IntN(45))
	c.addNodeWithLatestSpec()
	c.runTrafficUntilReplicated()
}

// injectLocalCut makes the health check of a single node cut a backend for 20 seconds.
func (c *randomizedCluster) injectLocalCut() {
	node := pickRandom(c, c.nodes)
	backend := backendPool[c.random.IntN(permanentBackendCount)]
	c.t.Logf("second %d: only node %v cuts %v", c.currentSecond, node.address, backend)
	c.setBackendHealth(node, backend, plan.BackendHealth{Failing: true, Cut: true})
	c.runTraffic(20)
	c.setBackendHealth(node, backend, plan.BackendHealth{})
}

// injectPartition separates one node from its peers for longer than disconnectedPeerTimeout, and applies several spec
// changes to that node only when the partition ends. When it is called, no slot (hash bucket) may still be tracking
// flows because of an earlier change.
func (c *randomizedCluster) injectPartition() {
	partitioned := pickRandom(c, c.nodes)
	c.t.Logf("second %d: node %v is partitioned from its peers", c.currentSecond, partitioned.address)
	partitioned.partitionFromPeers()
	for range 4 {
		c.addSpecVersion(keepAllBackends)
	}
	for _, node := range c.nodes {
		if node != partitioned {
			c.applyVersion(node, c.getLatestVersion())
		}
	}
	c.runTraffic(idleTimeoutSeconds * 3 / 4)
	c.applyVersion(partitioned, c.getLatestVersion())
	partitioned.isPartitioned = false
	c.runTraffic(idleTimeoutSeconds)
}
