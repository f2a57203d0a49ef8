package bgp

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// failoverCases names each combination of a router kind and BFD.
var failoverCases = []struct {
	name, routerKind string
	useBFD           bool
}{
	{"BIRD", birdRouter, false},
	{"BIRD+BFD", birdRouter, true},
	{"FRR", frrRouter, false},
	{"FRR+BFD", frrRouter, true},
}

func TestRestartKeepsRoutes(t *testing.T) {
	t.Parallel()
	stopMethods := map[string]func(*testBalancer){"close": (*testBalancer).mustClose, "kill": (*testBalancer).mustKill}
	for _, routerKind := range routerKinds {
		for method, stop := range stopMethods {
			t.Run(routerKind+"/"+method, func(t *testing.T) {
				network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
				balancer := network.balancers[0]
				// This peer runs no router, and must not prevent the restart from completing.
				absentPeer := config.BGPPeer{Address: network.Balancer.Addr[netlab.IPv4], ASN: 65002, Port: bgpPort}
				balancer.settings.Peers = append(balancer.settings.Peers, absentPeer)
				network.startRouter(routerKind)
				staleVIP := network.mustAnnounceWithStaleRoute(balancer)
				stop(balancer)
				balancer.mustRestart(healthyRoutes)
				network.expectRoutesUntilEndOfRIB(balancer, staleVIP)
			})
		}
	}
}

// The speaker's first connection attempt fails, and its session starts with a retry.
func TestRestartKeepsRoutesIfFirstConnectionFails(t *testing.T) {
	network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
	balancer := network.balancers[0]
	bird := network.startBIRD("", "")
	staleVIP := network.mustAnnounceWithStaleRoute(balancer)
	balancer.mustClose()

	reconnect := balancer.mustDisconnectFirstPeer()
	balancer.mustRestart(healthyRoutes)
	testutil.WaitUntil(t, "a failed connection attempt", func() bool {
		return balancer.mustGetStatus().Peers[0].Problem != ""
	})
	reconnect()
	network.expectRoutesUntilEndOfRIB(balancer, staleVIP)
	expectForwardingStateBit(t, bird)
}

// One router stays unreachable until the restarted speaker has sent its routes to the other router.
func TestRestartKeepsRoutesOfLateRouter(t *testing.T) {
	network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
	balancer := network.balancers[0]
	balancer.settings.RestartTime = spec.Duration(time.Minute)
	lateRouter := network.startBIRD("", "")
	staleVIP := network.mustAnnounceWithStaleRoute(balancer)
	balancer.mustClose()

	otherNode := network.Balancer
	testutil.StartBIRD(t, otherNode.Host, "", network.listNeighbors("")...)
	otherPeer := config.BGPPeer{Address: otherNode.Addr[netlab.IPv4], ASN: testutil.RouterASN, Port: bgpPort}
	balancer.settings.Peers = append(balancer.settings.Peers, otherPeer)

	reconnect := balancer.mustDisconnectFirstPeer()
	restartTime := time.Now()
	balancer.mustRestart(healthyRoutes)
	testutil.WaitForNextHops(t, otherNode.Host, netlab.VIP[netlab.IPv4], balancer.Addr[netlab.IPv4])
	t.Logf("the reachable router had the routes after %v", time.Since(restartTime))
	reconnect()
	network.expectRoutesUntilEndOfRIB(balancer, staleVIP)
	expectForwardingStateBit(t, lateRouter)
}

// mustDisconnectFirstPeer makes the balancer's connection attempts to its first peer fail until reconnect is called.
func (b *testBalancer) mustDisconnectFirstPeer() (reconnect func()) {
	prefix := netip.PrefixFrom(b.settings.Peers[0].Address, 32).String()
	ip := testutil.RequireProgram(b.t, "ip")
	testutil.Must(b.t, b.Command(ip, "route", "add", "unreachable", prefix).Run())
	return func() { testutil.Must(b.t, b.Command(ip, "route", "delete", "unreachable", prefix).Run()) }
}

// expectForwardingStateBit checks the OPEN message that router received from the speaker. Without the Forwarding State
// bit (RFC 4724), the router drops its stale routes, but may relearn them too quickly for polling to detect.
func expectForwardingStateBit(t *testing.T, router *testutil.BIRD) {
	t.Helper()
	_, capabilities, _ := strings.Cut(router.RunCommand("show protocols all balancer0"), "Neighbor capabilities")
	if expected := "AF preserved: ipv4 ipv6"; !strings.Contains(capabilities, expected) {
		t.Errorf("expected %q in the speaker's capabilities:\n%s", expected, capabilities)
	}
}

// Once the speaker has had a session with every router, later sessions must not have the Restart State bit.
func TestRestartEndsWhenEveryRouterIsReached(t *testing.T) {
	network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
	balancer := network.balancers[0]
	balancer.settings.RestartTime = spec.Duration(time.Hour)
	bird := network.startBIRD("", "")
	balancer.mustRestart(healthyRoutes)
	network.waitForRoutesVia("the initial routes", balancer)
	expectForwardingStateBit(t, bird)

	bird.RunCommand("restart balancer0")
	testutil.WaitUntil(t, "a session without the Restart State bit", func() bool {
		_, capabilities, found := strings.Cut(bird.RunCommand("show protocols all balancer0"), "Neighbor capabilities")
		return found && !strings.Contains(capabilities, "Restart recovery")
	})
}

func TestRestartKeepsRoutesWithBFD(t *testing.T) {
	t.Parallel()
	for _, routerKind := range routerKinds {
		t.Run(routerKind, func(t *testing.T) {
			network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4, netlab.IPv6)
			balancer := network.balancers[0]
			for i := range balancer.settings.Peers {
				balancer.settings.Peers[i].BFD = true
			}
			if routerKind == birdRouter {
				network.startBIRD("bfd graceful;", "")
			} else {
				network.startRouter(routerKind)
			}
			staleVIP := network.mustAnnounceWithStaleRoute(balancer)
			network.waitForBFD(balancer)
			balancer.mustClose()
			if count := network.countBFDSessions(); count != len(balancer.settings.Peers) {
				t.Errorf("Close ended a BFD session, which can make a router drop the routes; %d are up", count)
			}
			// With BFD the sessions end when the process exits, as the daemon does after Close.
			balancer.mustKill()
			balancer.mustRestart(healthyRoutes)
			network.expectRoutesUntilEndOfRIB(balancer, staleVIP)
			network.waitForBFD(balancer)
		})
	}
}

// mustAnnounceWithStaleRoute starts a speaker with healthyRoutes and a route to staleVIP, and waits for the router to
// install them. A restarted speaker omits staleVIP, so the router removes it when it processes End-of-RIB.
func (n *testNetwork) mustAnnounceWithStaleRoute(balancer *testBalancer) (staleVIP netip.Addr) {
	staleVIP = netlab.VIP[netlab.IPv4].Next()
	balancer.mustStart(append([]api.Route{{VIP: staleVIP}}, healthyRoutes...))
	n.waitForRoutesVia("the initial routes", balancer)
	testutil.WaitUntil(n.t, "the route to "+staleVIP.String(), func() bool { return n.getNextHops(staleVIP) != nil })
	if peer := balancer.mustGetStatus().Peers[0]; !peer.GracefulRestart {
		n.t.Errorf("the session did not negotiate graceful restart: %+v", peer)
	}
	return staleVIP
}

// expectRoutesUntilEndOfRIB checks that the router keeps healthyRoutes until it has removed the route to staleVIP.
func (n *testNetwork) expectRoutesUntilEndOfRIB(balancer *testBalancer, staleVIP netip.Addr) {
	testutil.WaitUntil(n.t, "End-of-RIB", func() bool {
		isComplete := n.getNextHops(staleVIP) == nil
		if !n.hasRoutesVia(balancer) {
			n.t.Fatal("the router dropped a route during the restart")
		}
		return isComplete
	})
}

func TestRestartKeepsECMPPaths(t *testing.T) {
	network := newTestNetwork(t, 3, testutil.BalancerASN, netlab.IPv4)
	network.startRouter(birdRouter)
	network.mustStartSpeakers()
	network.waitForRoutesVia("ECMP over all balancers", network.balancers...)
	before := network.mustListFlowNextHops()
	if used := slices.Compact(slices.Sorted(slices.Values(before))); len(used) != len(network.balancers) {
		t.Errorf("the flows use the next hops %v, expected %d next hops", used, len(network.balancers))
	}

	// The appearance of newRoute shows that the router has received the restarted speaker's routes.
	newRoute := api.Route{VIP: netlab.VIP[netlab.IPv4].Next()}
	balancer := network.balancers[0]
	balancer.mustClose()
	balancer.mustRestart(append([]api.Route{newRoute}, healthyRoutes...))
	testutil.WaitForNextHops(t, network.Router, newRoute.VIP, balancer.Addr[netlab.IPv4])
	if after := network.mustListFlowNextHops(); !slices.Equal(before, after) {
		t.Errorf("the restart changed the next hops of flows from\n%v\nto\n%v", before, after)
	}
}

// mustListFlowNextHops returns the next hop that the router's kernel selects for each of 100 TCP flows.
func (n *testNetwork) mustListFlowNextHops() (nextHops []string) {
	const flowCount = 100
	var batch strings.Builder
	for i := range flowCount {
		fmt.Fprintf(&batch, "route get %v ipproto tcp sport %d dport 80\n", netlab.VIP[netlab.IPv4], 1024+i)
	}
	command := n.Router.Command(testutil.RequireProgram(n.t, "ip"), "-oneline", "-batch", "-")
	command.Stdin = strings.NewReader(batch.String())
	output, err := command.Output()
	testutil.Must(n.t, err)
	for line := range strings.Lines(string(output)) {
		// Each line starts with "VIP via NEXT_HOP".
		nextHops = append(nextHops, strings.Fields(line)[2])
	}
	if len(nextHops) != flowCount {
		n.t.Fatalf("ip printed %d routes, expected %d", len(nextHops), flowCount)
	}
	return nextHops
}

func TestRoutesExpireAfterRestartTime(t *testing.T) {
	network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
	balancer := network.balancers[0]
	balancer.settings.RestartTime = spec.Duration(time.Second)
	network.startRouter(birdRouter)
	network.mustStartSpeakers()
	network.waitForRoutesVia("the initial routes", balancer)
	balancer.mustClose()
	network.waitForRoutesVia("the routes to expire")
}

// Only the timer under test, either the hold timer or BFD, is shorter than the test's timeout.
func TestRouterDropsRoutesOfUnreachableHost(t *testing.T) {
	t.Parallel()
	for _, test := range failoverCases {
		t.Run(test.name, func(t *testing.T) {
			network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
			balancer := network.balancers[0]
			balancer.settings.RestartTime = spec.Duration(time.Minute)
			balancer.settings.HoldTime = spec.Duration(3 * time.Second)
			if test.useBFD {
				balancer.settings.HoldTime = spec.Duration(time.Minute)
				balancer.settings.Peers[0].BFD = true
			}
			network.startRouter(test.routerKind)
			network.mustStartSpeakers()
			network.measureFailover(balancer)
		})
	}
}

// measureFailover disconnects balancer, and returns the time until the router drops its routes.
func (n *testNetwork) measureFailover(balancer *testBalancer) time.Duration {
	n.waitForRoutesVia("the initial routes", balancer)
	if balancer.settings.Peers[0].BFD {
		n.waitForBFD(balancer)
	}
	reconnect := testutil.IsolateNode(n.t, n.Network, balancer.Node)
	defer reconnect()
	start := time.Now()
	n.waitForRoutesVia("the router to drop the routes")
	return time.Since(start)
}

// BenchmarkFailover measures the time until a router drops the routes of an unreachable host, with default settings.
func BenchmarkFailover(b *testing.B) {
	for _, test := range failoverCases {
		b.Run(test.name, func(b *testing.B) {
			network := newTestNetwork(b, 1, testutil.BalancerASN, netlab.IPv4)
			balancer := network.balancers[0]
			balancer.settings.Peers[0].BFD = test.useBFD
			network.startRouter(test.routerKind)
			network.mustStartSpeakers()
			var total time.Duration
			for b.Loop() {
				total += network.measureFailover(balancer)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(total.Seconds()/float64(b.N), "s/failover")
		})
	}
}
