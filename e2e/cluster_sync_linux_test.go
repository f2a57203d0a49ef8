package e2e

import (
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A node is one balancer of a cluster. Nodes send each other their flow entries, each of which records the backend of
// one flow. Each flow hashes to a slot of its service's slot table, and the slot's owner is a backend.

func TestUnresponsivePeerBlocksNothingAndResynchronizes(t *testing.T) {
	t.Parallel()
	for name, makeUnresponsive := range map[string]func(*testEnv) (restore func()){
		"SIGSTOP": func(node *testEnv) func() {
			testutil.Must(node.t, node.daemon.Signal(syscall.SIGSTOP))
			return func() { testutil.Must(node.t, node.daemon.Signal(syscall.SIGCONT)) }
		},
		"partition": func(node *testEnv) func() { return testutil.IsolateNode(node.t, node.Network, node.Balancer) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, active, standby := newActiveStandbyPair(t)
			conns := cluster.mustOpenConnections(netlab.IPv4, 100)
			// A dry run lists backends whose connections would be cut only if the node knows that the service has had
			// traffic.
			testutil.WaitUntil(t, "the standby to learn that the service is in use", func() bool {
				preview := standby.mustRunJSON[api.Result]("service", "set", webService, "--slots", 251,
					"--force", "--dry-run")
				return len(preview.Cut) > 0
			})

			restore := makeUnresponsive(standby)
			active.mustRun("backend", "add", webService, cluster.getBackendAddr(2))
			active.mustRun("backend", "drain", webService, cluster.getBackendAddr(0))
			conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 100)...)
			active.waitForStatusNote("is not synchronized")
			conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 100)...)
			restore()
			cluster.waitForSync()

			// The standby must forward every connection correctly, both before and after the same backend changes are
			// applied to it.
			expectMatch(t, standby.mustRun("cluster", "status"), `disagree on: web`)
			cluster.mustRouteVia(standby)
			cluster.expectForwardedBy(conns, standby)
			cluster.mustChangeBackends()
			cluster.waitForTableAgreement(active)
			cluster.expectForwardedBy(conns, standby)
		})
	}
}

func TestHalfOpenFlowsAreNotSynchronized(t *testing.T) {
	t.Parallel()
	const synCount = 20_000
	// A node resends its flow entries to its peers eight times per idle timeout.
	const idleTimeout = 16 * time.Second
	const refreshInterval = idleTimeout / 8
	cluster, active, standby := newActiveStandbyPair(t, "--idle-timeout", idleTimeout)
	cluster.mustConnectAndClose(netlab.IPv4)
	cluster.mustChangeBackends()
	cluster.waitForTableAgreement(active)
	cluster.waitForSync()
	sentBefore := cluster.getPeerStatus(active, standby).FlowsSent

	// No host has this address of the client's subnet, so no handshake completes.
	source := cluster.Client.Addr[netlab.IPv4].Next()
	server := netlab.VIP.ServerAddr(netlab.IPv4)
	socket := cluster.mustOpenRawSocket("ip4:255", server.Addr())
	for i := range uint16(synCount) {
		_, err := socket.Write(buildSYNPacket(t, netip.AddrPortFrom(source, 1024+i), server))
		testutil.Must(t, err)
	}
	testutil.WaitUntil(t, "the SYNs to create flow entries", func() bool {
		return active.getOnlyService().FlowsRecorded >= synCount/4
	})
	expectFor(refreshInterval*3/2, 200*time.Millisecond, func() {
		if sentCount := cluster.getPeerStatus(active, standby).FlowsSent - sentBefore; sentCount > 0 {
			t.Fatalf("%d flow entries were sent to the peer, expected 0", sentCount)
		}
	})

	// A full synchronization may include only the one connection that was established.
	standby.mustRestartDaemon()
	cluster.waitForSync()
	if receivedCount := cluster.getPeerStatus(standby, active).FlowsReceived; receivedCount > 1 {
		t.Errorf("the restarted peer received %d flow entries, expected at most 1", receivedCount)
	}
}

func TestTrackingAlwaysSynchronizesEveryFlow(t *testing.T) {
	t.Parallel()
	cluster, active, standby := newActiveStandbyPair(t, "--tracking", "always")
	udpService := getServiceAddress(netlab.IPv4, "udp")
	for _, node := range cluster.nodes {
		node.mustAddService(udpService, l2IPv4, cluster.Backends[:2])
	}
	backendByFlow := map[netlab.UDPFlow]string{}
	cluster.mustOpenTrackedUDPFlows(netlab.IPv4, 50, backendByFlow)
	conns := cluster.mustConnectAcrossChange(100)
	cluster.mustRunOnLiveNodes("backend", "add", udpService, cluster.getBackendAddr(2))
	cluster.mustRunOnLiveNodes("backend", "drain", udpService, cluster.getBackendAddr(0))
	cluster.mustOpenTrackedUDPFlows(netlab.IPv4, 50, backendByFlow)
	testutil.WaitUntil(t, "the standby to receive every flow entry", func() bool {
		return cluster.getPeerStatus(standby, active).FlowsReceived >= uint64(len(conns)+len(backendByFlow))
	})
	cluster.waitForSync()

	cluster.mustRouteVia(standby)
	cluster.expectForwardedBy(conns, standby)
	cluster.expectUDPFlowsUnmoved(backendByFlow, "")
}

func TestDrainWaitCoversAllNodes(t *testing.T) {
	t.Parallel()
	cluster, active, standby := newActiveStandbyPair(t, "--idle-timeout", shortIdleTimeout)
	conn := cluster.mustConnect(netlab.IPv4)
	for conn.Backend != cluster.Backends[0].Name {
		conn = cluster.mustConnect(netlab.IPv4)
	}

	// The commands run on the standby, which forwards none of the connection's packets.
	drain := drainFixture{standby, cluster.getBackendAddr(0)}
	var safeWaitCommand, quietWaitCommand *runningCommand
	cluster.keepAliveDuring([]*netlab.Conn{conn}, func() {
		safeWaitCommand = drain.startDrainCommand("--wait")
		quietWaitCommand = drain.startDrainCommand("--quiet-for", "3s")
		expectMatch(t, drain.getProgress().HeldUp, "has not drained the backend")
		active.mustRun("backend", "drain", webService, drain.drainedAddr)
		safeWaitCommand.expectRunningFor(2*shortIdleTimeout + time.Second)
		quietWaitCommand.expectRunningFor(0)
	})
	testutil.Must(t, conn.Close())
	quietWaitCommand.expectExit(exitSuccess)
	safeWaitCommand.expectExit(exitSuccess, safeToRemoveMessage)
}

func TestSlotTablesAgreeRegardlessOfChangeHistory(t *testing.T) {
	t.Parallel()
	cluster, active, standby := newActiveStandbyPair(t)
	backendA := cluster.getBackendAddr(0)
	backendB := cluster.getBackendAddr(1)
	backendC := cluster.getBackendAddr(2)
	cluster.mustConnectAndClose(netlab.IPv4)
	active.mustRun("backend", "add", webService, backendC)
	testutil.WaitUntil(t, "the standby to report a disagreement", func() bool {
		return len(standby.getStatus().Cluster.Disagreements) == 1
	})
	standby.mustRun("backend", "remove", webService, backendA, backendB)
	standby.mustRun("backend", "add", webService, backendC, backendB, "--weight", 5)
	standby.mustRun("backend", "add", webService, backendA)
	standby.mustRun("backend", "set", webService, backendB, backendC, "--weight", 1)
	cluster.waitForTableAgreement(active)

	fingerprint := active.getOnlyService().Fingerprint
	expectMatch(t, active.mustRun("cluster", "status"), fingerprint+` +`+fingerprint, `agree on every table`)
	members := active.mustRunJSON[api.Cluster]("cluster", "status").Members
	if version := active.getStatus().Version; len(members) != 2 || members[1].Version != version {
		t.Errorf("members = %+v, expected two with version %s", members, version)
	}
}

func TestDocumentedKeepalivedConfigFailsOver(t *testing.T) {
	t.Parallel()
	keepalived := testutil.RequireProgram(t, "keepalived")
	cluster, active, standby := newActiveStandbyPair(t)
	documentedConfig := getCodeBlocks(t, "docs/cluster.md", "conf keepalived")
	// The documented configuration moves this address between the nodes.
	floatingAddr := netip.MustParseAddr("192.0.2.250")
	testutil.Must(t, cluster.Router.SetRoute(netlab.VIP.HostPrefix(netlab.IPv4), floatingAddr))
	isMaster := func(node *testEnv) bool {
		return strings.Contains(node.mustRunShell(node.Balancer.Host, "ip address"), floatingAddr.String()+"/")
	}
	for _, node := range cluster.nodes {
		command := lbctlBinary + " --socket " + node.installation.Socket
		config := strings.ReplaceAll(documentedConfig, "/usr/local/bin/lbctl", command)
		configPath := mustWriteTempFile(t, node.Balancer.Name+".conf", config)
		testutil.StartBackground(t, node.Balancer.Command(keepalived, "--dont-fork", "--log-console", "--no-syslog",
			"--vrrp", "--use-file", configPath, "--pid", configPath+".pid", "--vrrp_pid", configPath+".vrrp.pid"))
	}
	testutil.WaitUntil(t, "VRRP to elect one master", func() bool { return isMaster(active) != isMaster(standby) })
	if isMaster(standby) {
		active, standby = standby, active
	}
	conns := cluster.mustConnectAcrossChange(200)
	cluster.expectForwardedBy(conns, active)
	cluster.waitForSync()

	active.mustRun("node", "drain")
	testutil.WaitUntil(t, "the standby to become master", func() bool { return isMaster(standby) && !isMaster(active) })
	cluster.expectForwardedBy(conns, standby)
	conns = append(conns, cluster.mustOpenConnections(netlab.IPv4, 50)...)
	active.mustRun("node", "enable")
	cluster.waitForSync()
	cluster.isolateNode(standby)
	testutil.WaitUntil(t, "the first node to become master again", func() bool { return isMaster(active) })
	cluster.expectForwardedBy(conns, active)
}
