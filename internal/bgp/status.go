package bgp

import (
	"fmt"
	"slices"
	"strings"

	gobgp "github.com/osrg/gobgp/v4/api"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
)

// receivedRouteWarningThreshold is the number of received routes at which a peer is reported as misconfigured. GoBGP
// stores even rejected routes, and can limit their number only by ending the session.
const receivedRouteWarningThreshold = 10_000

const missingNextHopProblem = "the peer receives only the VIPs of its own IP version, because this host has no " +
	"address of the other version; add one, or set next_hop_ipv4 or next_hop_ipv6"

// HasEstablishedSession reports whether at least one session is established.
func (s *Speaker) HasEstablishedSession() bool {
	return slices.ContainsFunc(s.settings.Peers, func(peer config.BGPPeer) bool {
		return s.sessions.getSession(peer.Address).established
	})
}

// GetStatus returns the peers in configuration order, and the routes in address order.
func (s *Speaker) GetStatus() api.BGP {
	desired := s.updater.getDesiredState()
	status := api.BGP{
		ASN:      s.settings.ASN,
		RouterID: s.settings.RouterID,
		Routes:   make([]api.Route, 0, len(desired.routes)),
	}
	hasRoutes := map[*gobgp.Family]bool{}
	for _, route := range desired.routes {
		status.Routes = append(status.Routes, route)
		hasRoutes[getAddressFamily(route.VIP)] = true
	}
	slices.SortFunc(status.Routes, func(a, b api.Route) int { return a.VIP.Compare(b.VIP) })

	for _, peer := range s.settings.Peers {
		peerStatus := s.getPeerStatus(peer)
		lacksNextHop := slices.ContainsFunc(listSessionFamilies(s.settings, peer), func(family *gobgp.Family) bool {
			return hasRoutes[family] && !selectNextHop(s.settings, desired.nextHops, peer, family).IsValid()
		})
		if lacksNextHop && peerStatus.Problem == "" {
			peerStatus.Problem = missingNextHopProblem
		}
		status.Peers = append(status.Peers, peerStatus)
	}
	return status
}

func (s *Speaker) getPeerStatus(peer config.BGPPeer) api.BGPPeer {
	session := s.sessions.getSession(peer.Address)
	status := api.BGPPeer{
		Address: peer.Address,
		ASN:     peer.ASN,
		State:   "idle",
		Since:   session.changeTime,
		Problem: session.failureReason,
	}
	if peer.BFD {
		status.BFD = "down"
	}
	// ListPeer finds nothing before the peer is added, and fails after Close. The defaults above are then correct.
	_ = s.server.ListPeer(s.ctx, &gobgp.ListPeerRequest{Address: peer.Address.String()}, func(listed *gobgp.Peer) {
		state := listed.GetState()
		status.State = formatState(state.GetSessionState())
		status.Established = state.GetSessionState() == gobgp.PeerState_SESSION_STATE_ESTABLISHED
		status.GracefulRestart = status.Established && s.settings.GracefulRestart && supportsGracefulRestart(state)
		bfdState := state.GetBfdState().GetSessionState()
		if peer.BFD && bfdState != gobgp.BfdSessionState_BFD_SESSION_STATE_UNSPECIFIED {
			status.BFD = formatState(bfdState)
		}
		if count := countReceivedRoutes(listed); count >= receivedRouteWarningThreshold {
			status.Problem = fmt.Sprintf(
				"the peer sends %d routes, which are unused but consume memory; configure it to export none", count)
		}
	})
	return status
}

func supportsGracefulRestart(state *gobgp.PeerState) bool {
	return slices.ContainsFunc(state.GetRemoteCap(), func(capability *gobgp.Capability) bool {
		return capability.GetGracefulRestart() != nil
	})
}

func countReceivedRoutes(peer *gobgp.Peer) (count uint64) {
	for _, family := range peer.GetAfiSafis() {
		count += family.GetState().GetReceived()
	}
	return count
}

// formatState shortens the name of a GoBGP state, for example from SESSION_STATE_ACTIVE to "active".
func formatState(state fmt.Stringer) string {
	_, name, _ := strings.Cut(state.String(), "STATE_")
	return strings.ToLower(name)
}
