package bgp

import (
	"context"
	"fmt"
	"math"
	"net/netip"

	gobgp "github.com/osrg/gobgp/v4/api"
	"github.com/osrg/gobgp/v4/pkg/apiutil"
	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"
	"github.com/osrg/gobgp/v4/pkg/server"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
)

// The route of a VIP without a healthy backend is demoted: it is less preferred by local preference, AS path length and
// MED. Every balancer demotes by the same amount, so that ECMP still spreads traffic if all routes are demoted. The
// GRACEFUL_SHUTDOWN community (RFC 8326) asks another AS to assign its lowest local preference.
const (
	demotedLocalPref    = 0
	demotedPrependCount = 10
	demotedMEDIncrease  = 1_000_000
	demotedCommunity    = uint32(packet.COMMUNITY_PLANNED_SHUT)

	// maxMED is one less than the largest value, which some routers treat as unreachable.
	maxMED = math.MaxUint32 - 1
)

// A serverRIB implements [rib], the routing information base, with a GoBGP server.
type serverRIB struct {
	server   *server.BgpServer
	settings config.BGP
}

// installPolicies defines the import and export policies and assigns them to the global table.
func (r serverRIB) installPolicies(ctx context.Context, hostAddresses nextHops) error {
	if err := r.server.SetPolicies(ctx, buildPolicies(r.settings, hostAddresses)); err != nil {
		return err
	}
	for direction, policyName := range map[gobgp.PolicyDirection]string{
		gobgp.PolicyDirection_POLICY_DIRECTION_IMPORT: importPolicyName,
		gobgp.PolicyDirection_POLICY_DIRECTION_EXPORT: exportPolicyName,
	} {
		request := &gobgp.SetPolicyAssignmentRequest{Assignment: &gobgp.PolicyAssignment{
			Name:          globalTableName,
			Direction:     direction,
			Policies:      []*gobgp.Policy{{Name: policyName}},
			DefaultAction: gobgp.RouteAction_ROUTE_ACTION_ACCEPT,
		}}
		if err := r.server.SetPolicyAssignment(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

// setNextHops replaces the policies, and resends the routes with a soft reset, which keeps the sessions up.
func (r serverRIB) setNextHops(ctx context.Context, hostAddresses nextHops) error {
	if err := r.server.SetPolicies(ctx, buildPolicies(r.settings, hostAddresses)); err != nil {
		return err
	}
	request := &gobgp.ResetPeerRequest{Address: "all", Soft: true, Direction: gobgp.ResetPeerRequest_DIRECTION_OUT}
	return r.server.ResetPeer(ctx, request)
}

func (r serverRIB) announceRoutes(routes []api.Route) error {
	var request apiutil.AddPathRequest
	for _, route := range routes {
		path, err := buildPath(r.settings, route)
		if err != nil {
			return err
		}
		request.Paths = append(request.Paths, path)
	}
	_, err := r.server.AddPath(request)
	return err
}

func (r serverRIB) withdrawRoutes(vips []netip.Addr) error {
	var request apiutil.DeletePathRequest
	for _, vip := range vips {
		path, err := buildPath(r.settings, api.Route{VIP: vip})
		if err != nil {
			return err
		}
		request.Paths = append(request.Paths, path)
	}
	return r.server.DeletePath(request)
}

// buildPath returns the host route to route.VIP in GoBGP's form.
func buildPath(settings config.BGP, route api.Route) (*apiutil.Path, error) {
	prefix, err := packet.NewIPAddrPrefix(netip.PrefixFrom(route.VIP, route.VIP.BitLen()))
	if err != nil {
		return nil, fmt.Errorf("encode the prefix of %s: %w", route.VIP, err)
	}
	// GoBGP replaces an unspecified next hop by the local address of each session.
	family := packet.RF_IPv6_UC
	unspecified := netip.IPv6Unspecified()
	if route.VIP.Is4() {
		family = packet.RF_IPv4_UC
		unspecified = netip.IPv4Unspecified()
	}
	nextHop, err := packet.NewPathAttributeNextHop(unspecified)
	if err != nil {
		return nil, fmt.Errorf("encode the next hop of %s: %w", route.VIP, err)
	}
	attributes := append(buildPathAttributes(settings, route.Demoted), nextHop)
	return &apiutil.Path{Family: family, Nlri: prefix, Attrs: attributes}, nil
}

// buildPathAttributes returns the attributes that are the same for every peer. GoBGP sends the local preference only
// to iBGP peers.
func buildPathAttributes(settings config.BGP, demoted bool) []packet.PathAttributeInterface {
	var standardCommunities []uint32
	var largeCommunities []*packet.LargeCommunity
	for _, community := range settings.Communities {
		if community.Large {
			parts := community.Parts
			largeCommunities = append(largeCommunities, packet.NewLargeCommunity(parts[0], parts[1], parts[2]))
		} else {
			standardCommunities = append(standardCommunities, community.StandardValue())
		}
	}
	med := settings.MED
	localPref := settings.LocalPref
	if demoted {
		demotedMED := uint64(demotedMEDIncrease)
		if med != nil {
			demotedMED += uint64(*med)
		}
		med = new(uint32(min(demotedMED, maxMED)))
		localPref = new(uint32(demotedLocalPref))
		standardCommunities = append(standardCommunities, demotedCommunity)
	}

	attributes := []packet.PathAttributeInterface{packet.NewPathAttributeOrigin(packet.BGP_ORIGIN_ATTR_TYPE_IGP)}
	if med != nil {
		attributes = append(attributes, packet.NewPathAttributeMultiExitDisc(*med))
	}
	if localPref != nil {
		attributes = append(attributes, packet.NewPathAttributeLocalPref(*localPref))
	}
	if len(standardCommunities) > 0 {
		attributes = append(attributes, packet.NewPathAttributeCommunities(standardCommunities))
	}
	if len(largeCommunities) > 0 {
		attributes = append(attributes, packet.NewPathAttributeLargeCommunities(largeCommunities))
	}
	return attributes
}
