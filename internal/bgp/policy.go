package bgp

import (
	"fmt"
	"net/netip"
	"strconv"

	gobgp "github.com/osrg/gobgp/v4/api"

	"github.com/lbctl/lbctl/internal/config"
)

const (
	globalTableName  = "global"
	importPolicyName = "import"
	exportPolicyName = "export"
)

// importPolicy rejects every received route. It must accept local routes, because GoBGP applies it to them too.
var importPolicy = &gobgp.Policy{Name: importPolicyName, Statements: []*gobgp.Statement{
	{
		Name:       "accept-local",
		Conditions: &gobgp.Conditions{RouteType: gobgp.Conditions_ROUTE_TYPE_LOCAL},
		Actions:    &gobgp.Actions{RouteAction: gobgp.RouteAction_ROUTE_ACTION_ACCEPT},
	},
	{Name: "reject-received", Actions: &gobgp.Actions{RouteAction: gobgp.RouteAction_ROUTE_ACTION_REJECT}},
}}

// nextHops holds the host's address of each IP version, or the zero Addr if the host has none.
type nextHops struct{ ipv4, ipv6 netip.Addr }

// selectNextHop returns the next hop for the routes of the given address family in the session with peer. The result is
// the unspecified address if the session's local address is to be used, and the zero Addr if no next hop is available.
func selectNextHop(settings config.BGP, hostAddresses nextHops, peer config.BGPPeer, family *gobgp.Family) netip.Addr {
	configured := settings.NextHopIPv6
	hostAddress := hostAddresses.ipv6
	if family == ipv4Unicast {
		configured = settings.NextHopIPv4
		hostAddress = hostAddresses.ipv4
	}
	isLinkLocalSession := peer.Address.Is6() && peer.Address.IsLinkLocalUnicast()
	switch {
	case configured.IsValid():
		return configured
	case family != getAddressFamily(peer.Address), isLinkLocalSession && hostAddress.IsValid():
		return hostAddress
	default:
		return netip.IPv6Unspecified()
	}
}

// buildPolicies returns the import and export policies. The export policy sets the attributes that differ between
// peers: the next hop, and the AS path of a demoted route, which is the less preferred route of a VIP without a healthy
// backend.
func buildPolicies(settings config.BGP, hostAddresses nextHops) *gobgp.SetPoliciesRequest {
	var export policyBuilder
	matchDemoted := export.defineSet(gobgp.DefinedType_DEFINED_TYPE_COMMUNITY, fmt.Sprint(demotedCommunity))
	for _, peer := range settings.Peers {
		peerPrefix := netip.PrefixFrom(peer.Address, peer.Address.BitLen())
		matchPeer := export.defineSet(gobgp.DefinedType_DEFINED_TYPE_NEIGHBOR, peerPrefix.String())
		for _, family := range listSessionFamilies(settings, peer) {
			conditions := &gobgp.Conditions{NeighborSet: matchPeer, AfiSafiIn: []*gobgp.Family{family}}
			switch nextHop := selectNextHop(settings, hostAddresses, peer, family); {
			case !nextHop.IsValid():
				export.addStatement(conditions, &gobgp.Actions{RouteAction: gobgp.RouteAction_ROUTE_ACTION_REJECT})
			case !nextHop.IsUnspecified():
				setNextHop := &gobgp.NexthopAction{Address: nextHop.String()}
				export.addStatement(conditions, &gobgp.Actions{Nexthop: setNextHop})
			}
		}
		// An iBGP peer would reject a path that contains its own AS as a loop.
		if peer.ASN != settings.ASN {
			export.addStatement(&gobgp.Conditions{NeighborSet: matchPeer, CommunitySet: matchDemoted}, &gobgp.Actions{
				AsPrepend:   &gobgp.AsPrependAction{Asn: settings.ASN, Repeat: demotedPrependCount},
				RouteAction: gobgp.RouteAction_ROUTE_ACTION_ACCEPT,
			})
		}
	}
	return &gobgp.SetPoliciesRequest{
		DefinedSets: export.sets,
		Policies:    []*gobgp.Policy{{Name: exportPolicyName, Statements: export.statements}, importPolicy},
	}
}

// A policyBuilder collects the sets and statements of a policy, and gives each the unique name that GoBGP requires.
type policyBuilder struct {
	sets       []*gobgp.DefinedSet
	statements []*gobgp.Statement
}

// defineSet adds a set with one member, and returns a condition that matches it.
func (b *policyBuilder) defineSet(setType gobgp.DefinedType, member string) *gobgp.MatchSet {
	name := "set" + strconv.Itoa(len(b.sets))
	b.sets = append(b.sets, &gobgp.DefinedSet{DefinedType: setType, Name: name, List: []string{member}})
	return &gobgp.MatchSet{Type: gobgp.MatchSet_TYPE_ANY, Name: name}
}

func (b *policyBuilder) addStatement(conditions *gobgp.Conditions, actions *gobgp.Actions) {
	name := "statement" + strconv.Itoa(len(b.statements))
	b.statements = append(b.statements, &gobgp.Statement{Name: name, Conditions: conditions, Actions: actions})
}
