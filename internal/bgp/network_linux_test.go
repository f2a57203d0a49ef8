package bgp

// A speaker is the BGP process of a balancer. A demoted route has attributes that make routers prefer another
// balancer's route. It is used for a VIP without a healthy backend.

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

const bgpPort = 179

// The router implementations that the tests run against.
const (
	birdRouter = "BIRD"
	frrRouter  = "FRR"
)

var (
	routerKinds = []string{birdRouter, frrRouter}

	healthyRoutes = []api.Route{{VIP: netlab.VIP[netlab.IPv4]}, {VIP: netlab.VIP[netlab.IPv6]}}
	demotedRoutes = []api.Route{
		{VIP: netlab.VIP[netlab.IPv4], Demoted: true},
		{VIP: netlab.VIP[netlab.IPv6], Demoted: true},
	}

	// These patterns match a router's report of one BFD session that is up, with a detection time of 3 x 300 ms.
	birdBFDSessionPattern = regexp.MustCompile(`(?m)\sUp\s.*\s0\.900$`)
	frrBFDSessionPattern  = regexp.MustCompile(`"status":"up"[^}]*"remote-transmit-interval":300\b`)
)

// A testNetwork is a router and its balancers, each in a network namespace.
type testNetwork struct {
	*netlab.Network
	t         testing.TB
	balancers []*testBalancer
	// countBFDSessions returns the number of the router's BFD sessions that are up and use the configured interval.
	countBFDSessions func() int
}

// newTestNetwork creates balancerCount balancers in the AS asn, each configured with one BGP session per IP version in
// families. It marks the test as parallel, and starts neither the router nor the speakers.
func newTestNetwork(t testing.TB, balancerCount int, asn uint32, families ...netlab.Family) *testNetwork {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	network := &testNetwork{Network: testutil.NewNetwork(t, netlab.Config{}), t: t}
	for i := range balancerCount {
		node, err := network.AddNode(fmt.Sprint("balancer", i), network.LAN, netlab.PlainVeth)
		testutil.Must(t, err)
		balancer := &testBalancer{Node: node, t: t, settings: config.BGP{ASN: asn}}
		balancer.settings.SetDefaults()
		for _, family := range families {
			router := config.BGPPeer{Address: network.LAN.Gateway[family], ASN: testutil.RouterASN, Port: bgpPort}
			balancer.settings.Peers = append(balancer.settings.Peers, router)
		}
		network.balancers = append(network.balancers, balancer)
	}
	return network
}

// listNeighbors returns the router's side of each session that a balancer has with it.
func (n *testNetwork) listNeighbors(sessionOptions string) (neighbors []testutil.Neighbor) {
	for _, balancer := range n.balancers {
		for _, peer := range balancer.settings.Peers {
			if family := slices.Index(n.LAN.Gateway[:], peer.Address); family >= 0 {
				neighbors = append(neighbors, testutil.Neighbor{
					Address: balancer.Addr[family], ASN: balancer.settings.ASN, BFD: peer.BFD, Options: sessionOptions,
				})
			}
		}
	}
	return neighbors
}

// startBIRD starts BIRD on the router. Both parameters are in BIRD's configuration language.
func (n *testNetwork) startBIRD(sessionOptions, extraConfig string) *testutil.BIRD {
	bird := testutil.StartBIRD(n.t, n.Router, extraConfig, n.listNeighbors(sessionOptions)...)
	n.countBFDSessions = func() int {
		return len(birdBFDSessionPattern.FindAllString(bird.RunCommand("show bfd sessions"), -1))
	}
	return bird
}

// startRouter starts one of routerKinds with its default configuration.
func (n *testNetwork) startRouter(kind string) {
	if kind == birdRouter {
		n.startBIRD("", "")
		return
	}
	frr := testutil.StartFRR(n.t, n.Router, n.listNeighbors("")...)
	n.countBFDSessions = func() int {
		report := strings.ReplaceAll(frr.RunCommand("show bfd peers json"), " ", "")
		return len(frrBFDSessionPattern.FindAllString(report, -1))
	}
}

func (n *testNetwork) mustStartSpeakers() {
	for _, balancer := range n.balancers {
		balancer.mustStart(healthyRoutes)
	}
}

func (n *testNetwork) getNextHops(vip netip.Addr) []netip.Addr {
	return testutil.GetNextHops(n.t, n.Router, vip)
}

// hasRoutesVia reports whether the router's kernel routes both VIPs to exactly the given balancers.
func (n *testNetwork) hasRoutesVia(balancers ...*testBalancer) bool {
	for _, family := range netlab.Families {
		var expected []netip.Addr
		for _, balancer := range balancers {
			expected = append(expected, balancer.Addr[family])
		}
		if !slices.Equal(n.getNextHops(netlab.VIP[family]), expected) {
			return false
		}
	}
	return true
}

func (n *testNetwork) waitForRoutesVia(description string, balancers ...*testBalancer) {
	n.t.Helper()
	testutil.WaitUntil(n.t, description, func() bool { return n.hasRoutesVia(balancers...) })
}

// waitForBFD waits until both ends report every BFD session of balancer as up.
func (n *testNetwork) waitForBFD(balancer *testBalancer) {
	n.t.Helper()
	testutil.WaitUntil(n.t, "the speaker's BFD sessions to be up", func() bool {
		peers := balancer.mustGetStatus().Peers
		return !slices.ContainsFunc(peers, func(peer api.BGPPeer) bool { return peer.BFD != "up" })
	})
	testutil.WaitUntil(n.t, "the router's BFD sessions to be up", func() bool {
		return n.countBFDSessions() == len(balancer.settings.Peers)
	})
}
