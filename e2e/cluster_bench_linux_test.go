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
// one flow.

// measureUntil returns the time from the start of action until isDone is true. The polling interval is 2% of the
// elapsed time, and at most 10 ms.
func measureUntil(b testing.TB, action func(), isDone func() bool) time.Duration {
	b.Helper()
	start := time.Now()
	action()
	for !isDone() {
		elapsed := time.Since(start)
		if elapsed > netlab.DefaultTimeout {
			b.Fatalf("the measured event did not occur within %s", netlab.DefaultTimeout)
		}
		time.Sleep(min(elapsed/50, 10*time.Millisecond))
	}
	return time.Since(start)
}

// reportPercentiles calls measure sampleCount times, and reports the distribution of its results.
func reportPercentiles(b *testing.B, sampleCount int, measure func() time.Duration) {
	samples := make([]time.Duration, sampleCount)
	for i := range samples {
		samples[i] = measure()
	}
	slices.Sort(samples)
	b.ReportMetric(toMilliseconds(samples[0]), "min-ms")
	b.ReportMetric(toMilliseconds(samples[sampleCount/2]), "median-ms")
	b.ReportMetric(toMilliseconds(samples[sampleCount*99/100]), "p99-ms")
	b.ReportMetric(toMilliseconds(samples[sampleCount-1]), "max-ms")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkClusterFailover measures how long the router's routes take to reflect the isolation, drain or boot of one
// node of three, and how long a restarted node takes to reconnect to a peer. It uses the default BGP timers. Each case
// sets its own number of samples, so run it with -benchtime 1x.
func BenchmarkClusterFailover(b *testing.B) {
	// measure is called with a cluster whose router has a route through every node. It must leave every node running
	// and enabled.
	run := func(name string, useBFD bool, sampleCount int, measure func(*testCluster, *testEnv) time.Duration) {
		b.Run(name, func(b *testing.B) {
			config := clusterConfig{nodeCount: 3, backendCount: 2, bgpPeerOptions: fmt.Sprint("bfd: ", useBFD)}
			cluster := newTestCluster(b, l2IPv4, config)
			testutil.StartBIRD(b, cluster.Router, "", cluster.listBGPNeighbors(useBFD)...)
			cluster.mustStartNodes(cluster.nodes, cluster.Backends)
			node := cluster.nodes[0]
			reportPercentiles(b, sampleCount, func() time.Duration {
				cluster.waitForRoutesVia(cluster.nodes...)
				node.waitForBGPSession()
				testutil.WaitUntil(b, "BFD to be up", func() bool {
					return !useBFD || node.getStatus().BGP.Peers[0].BFD == "up"
				})
				return measure(cluster, node)
			})
		})
	}
	run("isolation", false, 5, measureIsolation)
	run("isolation-with-bfd", true, 5, measureIsolation)
	run("node-drain", false, 9, measureNodeDrain)
	run("restart-until-synchronized", false, 5, measureRestart)
	run("boot-until-routed", false, 3, measureBoot)
}

func measureIsolation(cluster *testCluster, node *testEnv) time.Duration {
	var reconnect func()
	elapsed := measureUntil(cluster.t,
		func() { reconnect = cluster.isolateNode(node) },
		func() bool { return cluster.isRoutedVia(cluster.liveNodes...) })
	reconnect()
	return elapsed
}

func measureNodeDrain(cluster *testCluster, node *testEnv) time.Duration {
	defer node.mustRun("node", "enable")
	return measureUntil(cluster.t,
		func() { node.mustRun("node", "drain") },
		func() bool { return cluster.isRoutedVia(cluster.listLiveNodesExcept(node)...) })
}

func measureRestart(cluster *testCluster, node *testEnv) time.Duration {
	peer := cluster.listLiveNodesExcept(node)[0]
	node.mustStopDaemon()
	return measureUntil(cluster.t, node.mustStartDaemon, func() bool {
		return cluster.getPeerStatus(node, peer).Connected && cluster.getPeerStatus(peer, node).Connected
	})
}

func measureBoot(cluster *testCluster, node *testEnv) time.Duration {
	node.mustRun("node", "drain")
	cluster.waitForRoutesVia(cluster.listLiveNodesExcept(node)...)
	node.mustStopDaemon()
	node.mustRun("unload")
	boot := func() {
		node.mustStartDaemon()
		node.mustRun("node", "enable")
	}
	return measureUntil(cluster.t, boot, func() bool { return cluster.isRoutedVia(cluster.nodes...) })
}

// BenchmarkClusterFlowSync measures the latency and the traffic of synchronizing flow entries between two nodes.
// Each case sets its own number of samples, so run it with -benchtime 1x.
func BenchmarkClusterFlowSync(b *testing.B) {
	// A slot table (the hash buckets of a service) with few slots reduces the cost of polling the status.
	serviceFlags := []any{"--tracking", "always", "--slots", 251}
	b.Run("syn-until-peer-has-flow", func(b *testing.B) {
		cluster, active, standby := newActiveStandbyPair(b, serviceFlags...)
		reportPercentiles(b, 1000, func() time.Duration {
			time.Sleep(3 * time.Millisecond) // The pause keeps consecutive flows out of the same batch.
			receivedBefore := cluster.getPeerStatus(standby, active).FlowsReceived
			return measureUntil(b,
				func() { cluster.mustConnect(netlab.IPv4) },
				func() bool { return cluster.getPeerStatus(standby, active).FlowsReceived > receivedBefore })
		})
	})
	for _, period := range []time.Duration{5 * time.Millisecond, 0} {
		b.Run(fmt.Sprint("traffic/period=", period), func(b *testing.B) {
			const connectionCount = 2000
			cluster, active, standby := newActiveStandbyPair(b, serviceFlags...)
			getWireBytes := func() uint64 { return standby.getLink(standby.Balancer.Eth0).Attrs().Statistics.RxBytes }
			before := cluster.getPeerStatus(active, standby)
			wireBytesBefore := getWireBytes()
			start := time.Now()
			for range connectionCount {
				conn, err := cluster.Client.Connect(netlab.VIP.ServerAddr(netlab.IPv4))
				testutil.Must(b, err)
				time.Sleep(period / 2)
				testutil.Must(b, conn.Close())
				time.Sleep(period / 2)
			}
			b.ReportMetric(connectionCount/time.Since(start).Seconds(), "connections/s")
			cluster.waitForSync()
			after := cluster.getPeerStatus(active, standby)
			b.ReportMetric(float64(after.FlowsSent-before.FlowsSent)/connectionCount, "records/connection")
			b.ReportMetric(float64(after.BytesSent-before.BytesSent)/connectionCount, "message-B/connection")
			b.ReportMetric(float64(getWireBytes()-wireBytesBefore)/connectionCount, "wire-B/connection")
			b.ReportMetric(0, "ns/op")
		})
	}
}
