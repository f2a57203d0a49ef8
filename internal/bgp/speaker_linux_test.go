package bgp

// A demoted route has attributes that make routers prefer another balancer's route. It is used for a VIP without a
// healthy backend.

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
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

func TestRouterPrefersHealthyRoutes(t *testing.T) {
	t.Parallel()
	for _, routerKind := range routerKinds {
		for sessionType, asn := range map[string]uint32{"eBGP": testutil.BalancerASN, "iBGP": testutil.RouterASN} {
			t.Run(routerKind+"/"+sessionType, func(t *testing.T) {
				network := newTestNetwork(t, 2, asn, netlab.IPv4)
				balancerA := network.balancers[0]
				balancerB := network.balancers[1]
				network.startRouter(routerKind)
				network.mustStartSpeakers()
				network.waitForRoutesVia("ECMP over the healthy routes", balancerA, balancerB)
				balancerA.mustSetRoutes(demotedRoutes...)
				network.waitForRoutesVia("only the healthy route", balancerB)
				balancerB.mustSetRoutes(demotedRoutes...)
				network.waitForRoutesVia("ECMP over the demoted routes", balancerA, balancerB)
				balancerA.mustSetRoutes(healthyRoutes...)
				network.waitForRoutesVia("only the recovered route", balancerA)
				balancerA.mustSetRoutes()
				network.waitForRoutesVia("only the demoted route after a withdrawal", balancerB)
			})
		}
	}
}

// Routers compare MEDs only between routes from the same AS, so only the longer AS path makes the demoted route less
// preferred here.
func TestRouterPrefersHealthyRouteFromAnotherAS(t *testing.T) {
	network := newTestNetwork(t, 2, testutil.BalancerASN, netlab.IPv6)
	balancerA := network.balancers[0]
	balancerB := network.balancers[1]
	balancerB.settings.ASN = 4_200_000_000
	network.startRouter(birdRouter)
	network.mustStartSpeakers()
	network.waitForRoutesVia("ECMP over the healthy routes", balancerA, balancerB)
	balancerB.mustSetRoutes(demotedRoutes...)
	network.waitForRoutesVia("only the healthy route", balancerA)
}

func TestPathAttributesAndStatus(t *testing.T) {
	network := newTestNetwork(t, 1, testutil.RouterASN, netlab.IPv4, netlab.IPv6)
	balancer := network.balancers[0]
	balancer.settings.MED = new(uint32(7))
	balancer.settings.LocalPref = new(uint32(250))
	balancer.communities = []string{"65000:100", "4200000000:1:2"}
	bird := network.startBIRD("", "")
	network.mustStartSpeakers()
	network.waitForRoutesVia("the initial routes", balancer)
	expectedAttributes := []string{"BGP.med: 7\n", "BGP.local_pref: 250\n", "(65000,100)", "(4200000000, 1, 2)"}
	for _, vip := range netlab.VIP {
		route := bird.RunCommand("show route all for " + vip.String())
		for _, expected := range expectedAttributes {
			if strings.Count(route, expected) != 1 {
				t.Errorf("expected %q once in:\n%s", expected, route)
			}
		}
	}

	status := balancer.mustGetStatus()
	routerID := balancer.Addr[netlab.IPv4]
	if !status.HasEstablishedSession || status.RouterID != routerID || !slices.Equal(status.Routes, healthyRoutes) {
		t.Errorf("the status is %+v, expected a session, router ID %v and routes %v", status, routerID, healthyRoutes)
	}
	for _, peer := range status.Peers {
		isEstablished := peer.State == "established" && peer.Established && !peer.Since.IsZero()
		if !isEstablished || peer.Problem != "" || peer.BFD != "" {
			t.Errorf("the peer's status is %+v, expected an established session without a problem or BFD", peer)
		}
	}
}

func TestSpeakerOpensNoListeningSocketByDefault(t *testing.T) {
	// bfdStartDelay is how long GoBGP can take to open the BFD port after a session is established.
	const bfdStartDelay = time.Second
	network := newTestNetwork(t, 1, testutil.RouterASN, netlab.IPv4, netlab.IPv6)
	balancer := network.balancers[0]
	network.startRouter(birdRouter)
	network.mustStartSpeakers()
	testutil.WaitUntil(t, "every session to be older than "+bfdStartDelay.String(), func() bool {
		return !slices.ContainsFunc(balancer.mustGetStatus().Peers, func(peer api.BGPPeer) bool {
			return peer.Since.IsZero() || time.Since(peer.Since) <= bfdStartDelay
		})
	})
	ss := testutil.RequireProgram(t, "ss")
	sockets, err := balancer.Command(ss, "--no-header", "--listening", "--tcp", "--udp").Output()
	testutil.Must(t, err)
	if len(sockets) > 0 {
		t.Errorf("expected no listening socket, found:\n%s", sockets)
	}
}

func TestNextHopOfOtherIPVersion(t *testing.T) {
	t.Parallel()
	otherFamilies := map[netlab.Family]netlab.Family{netlab.IPv4: netlab.IPv6, netlab.IPv6: netlab.IPv4}
	for sessionFamily, otherFamily := range otherFamilies {
		t.Run(sessionFamily.String(), func(t *testing.T) {
			network := newTestNetwork(t, 1, testutil.BalancerASN, sessionFamily)
			balancer := network.balancers[0]
			network.startRouter(birdRouter)
			network.mustStartSpeakers()
			network.waitForRoutesVia("the initial routes", balancer)

			hostAddresses := balancer.Addr
			hostAddresses[otherFamily] = network.Balancer.Addr[otherFamily]
			balancer.mustCall(speakerRequest{SetNextHops: &hostAddresses})
			testutil.WaitForNextHops(t, network.Router, netlab.VIP[otherFamily], hostAddresses[otherFamily])

			hostAddresses[otherFamily] = netip.Addr{}
			status := balancer.mustCall(speakerRequest{SetNextHops: &hostAddresses})
			if problem := status.Peers[0].Problem; problem != missingNextHopProblem {
				t.Errorf("the peer's problem is %q, expected %q", problem, missingNextHopProblem)
			}
			testutil.WaitForNextHops(t, network.Router, netlab.VIP[otherFamily])
			testutil.WaitForNextHops(t, network.Router, netlab.VIP[sessionFamily], balancer.Addr[sessionFamily])
		})
	}
}

func TestTCPMD5Passwords(t *testing.T) {
	const password = "correct password"
	network := newTestNetwork(t, 3, testutil.BalancerASN, netlab.IPv4)
	withPassword := network.balancers[0]
	withFile := network.balancers[1]
	withWrongPassword := network.balancers[2]
	passwordFile := filepath.Join(t.TempDir(), "password")
	// The file has a byte-order mark and a CRLF, as some editors write them.
	testutil.Must(t, os.WriteFile(passwordFile, []byte("\ufeff"+password+"\r\n"), 0o600))
	withPassword.settings.Peers[0].Password = password
	withFile.settings.Peers[0].PasswordFile = passwordFile
	withWrongPassword.settings.Peers[0].Password = "wrong password"
	network.startBIRD(fmt.Sprintf("password %q;", password), "")
	network.mustStartSpeakers()
	testutil.WaitUntil(t, "a problem that mentions the password", func() bool {
		return strings.Contains(withWrongPassword.mustGetStatus().Peers[0].Problem, "password")
	})
	network.waitForRoutesVia("the routes of the balancers with the correct password", withPassword, withFile)
}

func TestStatusExplainsWrongASN(t *testing.T) {
	network := newTestNetwork(t, 2, testutil.BalancerASN, netlab.IPv4)
	withWrongLocalASN := network.balancers[0]
	withWrongPeerASN := network.balancers[1]
	network.startRouter(birdRouter)
	withWrongLocalASN.settings.ASN++
	withWrongPeerASN.settings.Peers[0].ASN += 2
	network.mustStartSpeakers()
	for balancer, expected := range map[*testBalancer]string{
		withWrongLocalASN: "expects this host's asn",
		withWrongPeerASN:  "bad peer as",
	} {
		testutil.WaitUntil(t, fmt.Sprintf("a problem that contains %q", expected), func() bool {
			status := balancer.mustGetStatus()
			return !status.HasEstablishedSession && strings.Contains(status.Peers[0].Problem, expected)
		})
	}
}

// The first router sends many routes. The second, two hops away, must receive only the speaker's own route.
func TestReceivedRoutesAreNotReadvertisedToMultihopPeer(t *testing.T) {
	// The second router needs an AS of its own, or loop detection alone would filter the first router's routes.
	const secondRouterASN = 65002
	network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
	balancer := network.balancers[0]
	var staticRoutes strings.Builder
	for _, route := range generateRoutes(receivedRouteWarningThreshold) {
		fmt.Fprintf(&staticRoutes, "route %s/32 blackhole;\n", route.VIP)
	}
	network.startBIRD("", "protocol static { ipv4;\n"+staticRoutes.String()+"}")
	secondRouter := testutil.StartBIRD(t, network.Client.Host, "", testutil.Neighbor{
		Address: balancer.Addr[netlab.IPv4],
		ASN:     balancer.settings.ASN,
		Options: fmt.Sprintf("multihop 2; local as %d;", secondRouterASN),
	})
	balancer.settings.Peers = append(balancer.settings.Peers, config.BGPPeer{
		Address: network.Client.Addr[netlab.IPv4], ASN: secondRouterASN, Port: bgpPort, Multihop: 2,
	})
	balancer.mustStart(nil)
	testutil.WaitUntil(t, "both sessions and the warning about received routes", func() bool {
		peers := balancer.mustGetStatus().Peers
		return strings.Contains(peers[0].Problem, "export none") && peers[1].Established
	})

	balancer.mustSetRoutes(healthyRoutes[0])
	var receivedRoutes string
	testutil.WaitUntil(t, "the speaker's route on the second router", func() bool {
		receivedRoutes = secondRouter.RunCommand("show route protocol balancer0")
		return strings.Contains(receivedRoutes, healthyRoutes[0].VIP.String())
	})
	if strings.Count(receivedRoutes, "/32") != 1 {
		t.Errorf("expected one route on the second router, found:\n%.500s", receivedRoutes)
	}
}

func TestSpeakerAcceptsInboundSession(t *testing.T) {
	network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
	balancer := network.balancers[0]
	balancer.settings.Listen = netip.AddrPortFrom(balancer.Addr[netlab.IPv4], bgpPort)
	// The router does not listen on this port, so only the router can open the connection.
	balancer.settings.Peers[0].Port = 1179
	network.mustStartSpeakers()
	network.startBIRD("passive off; connect delay time 1;", "")
	network.waitForRoutesVia("the initial routes", balancer)
}

func TestSpeakerAnnouncesMaximumNumberOfVIPs(t *testing.T) {
	network := newTestNetwork(t, 1, testutil.BalancerASN, netlab.IPv4)
	balancer := network.balancers[0]
	bird := network.startBIRD("", "")
	routes := generateRoutes(spec.MaxServices)
	balancer.mustStart(routes)
	for _, count := range []int{len(routes), 1000, 0, len(routes)} {
		balancer.mustSetRoutes(routes[:count]...)
		testutil.WaitUntil(t, fmt.Sprint(count, " routes on the router"), func() bool {
			summary := bird.RunCommand("show route protocol balancer0 count")
			return strings.Contains(summary, fmt.Sprintf("Total: %d of", count))
		})
	}
}

// generateRoutes returns routes to count consecutive addresses in 10.0.0.0/8.
func generateRoutes(count int) []api.Route {
	routes := make([]api.Route, count)
	for i := range routes {
		routes[i].VIP = netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
	}
	return routes
}
