package e2e

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A node is one balancer of a cluster. Nodes send each other their flow entries, each of which records the backend of
// one flow. The host file is the daemon's YAML configuration file. Each flow hashes to a slot of its service's slot
// table, and the slot's owner is a backend.

const clusterListenPort = 7946

// A testCluster is several balancers on one LAN. The embedded testEnv is nodes[0].
type testCluster struct {
	*testEnv
	path forwardingPath
	// nodes has an environment for each balancer. liveNodes are those that are started and not isolated.
	nodes, liveNodes []*testEnv
}

// A clusterConfig describes a testCluster.
type clusterConfig struct {
	nodeCount, backendCount int
	// bgpOptions is YAML that is added to the bgp section of each host file, and bgpPeerOptions is YAML that is
	// added to the router's entry in bgp.peers.
	bgpOptions, bgpPeerOptions string
	// disableBGP and disableFlowSync omit the bgp section and the cluster section of the host files.
	disableBGP, disableFlowSync bool
}

// newTestCluster builds the network and writes each node's host file. It starts no daemon and no BGP router.
func newTestCluster(t testing.TB, path forwardingPath, config clusterConfig) *testCluster {
	t.Helper()
	first := newStoppedEnv(t, path.placeBackends(netlab.Config{}, config.backendCount))
	cluster := &testCluster{testEnv: first, path: path, nodes: []*testEnv{first}}
	for number := 2; number <= config.nodeCount; number++ {
		cluster.nodes = append(cluster.nodes, first.mustAddBalancer(fmt.Sprint("balancer", number)))
	}
	if path.isTunnel() {
		first.mustEnableDecapFrom(first.Backends, first.LAN.Subnet[path.backendFamily])
	}
	keyFile := mustWriteTempFile(t, "key", base64.StdEncoding.EncodeToString(newPayload(32))+"\n")
	for _, node := range cluster.nodes {
		hostFile := mustWriteTempFile(t, node.Balancer.Name+".yaml", cluster.formatHostFile(node, config, keyFile))
		node.daemonFlags = []string{"--config", hostFile}
	}
	return cluster
}

func (c *testCluster) formatHostFile(node *testEnv, config clusterConfig, keyFile string) string {
	var yaml strings.Builder
	if !config.disableBGP {
		fmt.Fprintf(&yaml, "bgp:\n  asn: %d\n  peers: [{address: %q, asn: %d, %s}]\n  %s\n", testutil.BalancerASN,
			c.LAN.Gateway[c.path.vipFamily], testutil.RouterASN, config.bgpPeerOptions, config.bgpOptions)
	}
	if !config.disableFlowSync {
		// Only the first two nodes are listed, so any other node must be discovered through those two.
		fmt.Fprintf(&yaml, "cluster: {listen: %q, peers: [%q, %q], key_file: %q}\n",
			c.getClusterAddress(node), c.getClusterAddress(c.nodes[0]), c.getClusterAddress(c.nodes[1]), keyFile)
	}
	return yaml.String()
}

// newActiveStandbyPair starts two synchronized nodes without BGP. The router sends all traffic to active.
// webService uses the first two of three backends, and has the given flags.
func newActiveStandbyPair(t testing.TB, serviceFlags ...any) (cluster *testCluster, active, standby *testEnv) {
	t.Helper()
	cluster = newTestCluster(t, l2IPv4, clusterConfig{nodeCount: 2, backendCount: 3, disableBGP: true})
	cluster.mustStartNodes(cluster.nodes, cluster.Backends[:2], serviceFlags...)
	cluster.waitForSync()
	return cluster, cluster.nodes[0], cluster.nodes[1]
}

// getNextHop returns the address through which the router sends the VIP's traffic to node.
func (c *testCluster) getNextHop(node *testEnv) netip.Addr {
	return node.Balancer.Addr[c.path.vipFamily]
}

// getNextHops returns the sorted next hops of nodes.
func (c *testCluster) getNextHops(nodes []*testEnv) []netip.Addr {
	var nextHops []netip.Addr
	for _, node := range nodes {
		nextHops = append(nextHops, c.getNextHop(node))
	}
	slices.SortFunc(nextHops, netip.Addr.Compare)
	return nextHops
}

// getClusterAddress returns the address on which node listens for its peers.
func (c *testCluster) getClusterAddress(node *testEnv) netip.AddrPort {
	return netip.AddrPortFrom(c.getNextHop(node), clusterListenPort)
}

func (c *testCluster) getBackendAddr(index int) netip.Addr {
	return c.Backends[index].Addr[c.path.backendFamily]
}

// listBGPNeighbors returns all nodes as BGP neighbors of the router.
func (c *testCluster) listBGPNeighbors(useBFD bool) []testutil.Neighbor {
	var neighbors []testutil.Neighbor
	for _, nextHop := range c.getNextHops(c.nodes) {
		neighbors = append(neighbors, testutil.Neighbor{Address: nextHop, ASN: testutil.BalancerASN, BFD: useBFD})
	}
	return neighbors
}

// mustStartBIRD starts BIRD on the router, with a BGP session for each node.
func (c *testCluster) mustStartBIRD() {
	c.t.Helper()
	testutil.StartBIRD(c.t, c.Router, "", c.listBGPNeighbors(false)...)
}

// mustStartNodes starts the daemon on each of nodes, and adds webService for TCP to it.
func (c *testCluster) mustStartNodes(nodes []*testEnv, backends []*netlab.Node, serviceFlags ...any) {
	c.t.Helper()
	for _, node := range nodes {
		node.mustStartDaemon()
		node.mustAddWebService(c.path, "tcp", backends, serviceFlags...)
		c.liveNodes = append(c.liveNodes, node)
	}
}

// isolateNode drops every frame to and from node, whose link stays up, until the caller calls reconnect.
func (c *testCluster) isolateNode(node *testEnv) (reconnect func()) {
	c.t.Helper()
	restoreLink := testutil.IsolateNode(c.t, c.Network, node.Balancer)
	c.liveNodes = c.listLiveNodesExcept(node)
	return func() {
		restoreLink()
		c.liveNodes = append(c.liveNodes, node)
	}
}

func (c *testCluster) listLiveNodesExcept(excluded *testEnv) []*testEnv {
	return slices.DeleteFunc(slices.Clone(c.liveNodes), func(node *testEnv) bool { return node == excluded })
}

// mustRunOnLiveNodes runs an lbctl command on one live node after another.
func (c *testCluster) mustRunOnLiveNodes(args ...any) {
	c.t.Helper()
	for _, node := range c.liveNodes {
		node.mustRun(args...)
	}
}

// isRoutedVia reports whether the router's host route for the VIP has exactly nodes as its next hops.
func (c *testCluster) isRoutedVia(nodes ...*testEnv) bool {
	c.t.Helper()
	return slices.Equal(testutil.GetNextHops(c.t, c.Router, netlab.VIP[c.path.vipFamily]), c.getNextHops(nodes))
}

// waitForRoutesVia waits until isRoutedVia(nodes...) is true.
func (c *testCluster) waitForRoutesVia(nodes ...*testEnv) {
	c.t.Helper()
	testutil.WaitForNextHops(c.t, c.Router, netlab.VIP[c.path.vipFamily], c.getNextHops(nodes)...)
}

// mustRouteVia sends the VIP's traffic to node with a static route. It is for clusters without BGP.
func (c *testCluster) mustRouteVia(node *testEnv) {
	c.t.Helper()
	testutil.Must(c.t, c.Router.SetRoute(netlab.VIP.HostPrefix(c.path.vipFamily), c.getNextHop(node)))
}

// getPeerStatus returns observer's status of peer, or the zero Member if observer does not know peer.
func (c *testCluster) getPeerStatus(observer, peer *testEnv) api.Member {
	c.t.Helper()
	for _, member := range observer.getStatus().Cluster.Members {
		if member.Address == c.getClusterAddress(peer) {
			return member
		}
	}
	return api.Member{}
}

// waitForSync waits until all live nodes are connected to each other and have stopped exchanging flow entries.
func (c *testCluster) waitForSync() {
	c.t.Helper()
	const requiredStablePolls = 5
	var previousFlowCount uint64
	stablePolls := 0
	testutil.WaitUntil(c.t, "the live nodes to synchronize", func() bool {
		flowCount, isConnected := c.countSyncedFlows()
		if isConnected && flowCount == previousFlowCount {
			stablePolls++
		} else {
			stablePolls = 0
		}
		previousFlowCount = flowCount
		return stablePolls >= requiredStablePolls
	})
}

// countSyncedFlows returns the number of flow entries that the live nodes have received from each other, and
// whether every pair of them is connected.
func (c *testCluster) countSyncedFlows() (flowCount uint64, isConnected bool) {
	c.t.Helper()
	for _, observer := range c.liveNodes {
		for _, peer := range c.listLiveNodesExcept(observer) {
			member := c.getPeerStatus(observer, peer)
			if !member.Connected {
				return 0, false
			}
			flowCount += member.FlowsReceived
		}
	}
	return flowCount, true
}

// waitForTableAgreement waits until node reports that its peers have the same slot tables as itself.
func (c *testCluster) waitForTableAgreement(node *testEnv) {
	c.t.Helper()
	testutil.WaitUntil(c.t, "the nodes to agree on every slot table", func() bool {
		return len(node.getStatus().Cluster.Disagreements) == 0
	})
}

// expectForwardedBy makes a request on each of conns. It expects each node in forwarders to forward at least
// 0.5/len(forwarders) of those packets, and every other live node at most 1%.
func (c *testCluster) expectForwardedBy(conns []*netlab.Conn, forwarders ...*testEnv) {
	c.t.Helper()
	countsBefore := c.getPacketCounts()
	c.expectConnectionsAlive(conns)
	counts := c.getPacketCounts()
	var total uint64
	for i := range counts {
		counts[i] -= countsBefore[i]
		total += counts[i]
	}
	if total == 0 {
		c.t.Fatal("no live node forwarded a packet")
	}
	minShare := 0.5 / float64(len(forwarders))
	for i, node := range c.liveNodes {
		share := float64(counts[i]) / float64(total)
		isForwarder := slices.Contains(forwarders, node)
		if isForwarder && share < minShare || !isForwarder && share > 0.01 {
			c.t.Fatalf("%s forwarded %.1f%% of the packets; expected to forward: %t",
				node.Balancer.Name, 100*share, isForwarder)
		}
	}
}

// getPacketCounts returns the packet counter of the first service on each live node.
func (c *testCluster) getPacketCounts() []uint64 {
	c.t.Helper()
	var counts []uint64
	for _, node := range c.liveNodes {
		counts = append(counts, node.getStatus().Services[0].Packets)
	}
	return counts
}

// mustChangeBackends adds the last backend to webService and drains the first, on every live node.
func (c *testCluster) mustChangeBackends() {
	c.t.Helper()
	c.mustRunOnLiveNodes("backend", "add", webService, c.getBackendAddr(len(c.Backends)-1))
	c.mustRunOnLiveNodes("backend", "drain", webService, c.getBackendAddr(0))
}

// mustConnectAcrossChange opens count connections, half before and half after a call of mustChangeBackends.
func (c *testCluster) mustConnectAcrossChange(count int) []*netlab.Conn {
	c.t.Helper()
	conns := c.mustOpenConnections(c.path.vipFamily, count/2)
	c.mustChangeBackends()
	return append(conns, c.mustOpenConnections(c.path.vipFamily, count/2)...)
}
