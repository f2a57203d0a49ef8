package bgp

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	gobgp "github.com/osrg/gobgp/v4/api"

	"github.com/lbctl/lbctl/internal/config"
)

// After a graceful restart (RFC 4724), a router keeps the old routes only if the new session's OPEN message has the
// Forwarding State bit. GoBGP 4.13 sets the bit only while it defers some address family, and it sends no routes of a
// deferred family to any router. A single deferral timer would therefore either delay the announcements to the
// reachable routers, or clear the bit for a router whose session starts late.
//
// The speaker makes the bit independent of the deferral by adding a placeholder peer, which never has a session. The
// routers' families are deferred only briefly, and the placeholder's family, which no router uses, keeps the bit set.

// selectionDeferralSeconds is the longest that a restarting speaker waits for the routers' End-of-RIB before it sends
// its own routes. It is GoBGP's minimum, because the speaker uses none of the routers' routes.
const selectionDeferralSeconds = 1

// placeholderPeerAddress is in the discard-only prefix of RFC 6666, so it cannot be the address of a router.
const placeholderPeerAddress = "100::1"

// addPlaceholderPeer keeps the Forwarding State bit set for the restart time, after which the routers have dropped the
// old routes anyway. It must be called before the other peers are added, because GoBGP cannot extend a restart that has
// ended.
func (s *Speaker) addPlaceholderPeer() error {
	unusedFamily := &gobgp.Family{Afi: gobgp.Family_AFI_IP, Safi: gobgp.Family_SAFI_MULTICAST}
	placeholder := &gobgp.Peer{
		// A peer that is passive and administratively down neither opens nor accepts a connection.
		Conf:      &gobgp.PeerConf{NeighborAddress: placeholderPeerAddress, PeerAsn: s.settings.ASN, AdminDown: true},
		Transport: &gobgp.Transport{PassiveMode: true},
		AfiSafis:  []*gobgp.AfiSafi{{Config: &gobgp.AfiSafiConfig{Family: unusedFamily, Enabled: true}}},
		GracefulRestart: &gobgp.GracefulRestart{
			Enabled:         true,
			LocalRestarting: true,
			DeferralTime:    uint32(time.Duration(s.settings.RestartTime) / time.Second),
		},
	}
	if err := s.server.AddPeer(s.ctx, &gobgp.AddPeerRequest{Peer: placeholder}); err != nil {
		return fmt.Errorf("start the graceful restart: %w", err)
	}
	return nil
}

// finishRestartIfComplete removes the placeholder peer once every router has had a session, so that later sessions
// are not marked as part of a restart.
func (s *Speaker) finishRestartIfComplete() {
	hasHadNoSession := func(peer config.BGPPeer) bool { return s.sessions.getSession(peer.Address).changeTime.IsZero() }
	if slices.ContainsFunc(s.settings.Peers, hasHadNoSession) {
		return
	}
	wasRestarting := s.isRestarting.Swap(false)
	if !wasRestarting {
		return
	}
	err := s.server.DeletePeer(s.ctx, &gobgp.DeletePeerRequest{Address: placeholderPeerAddress})
	if err != nil && s.ctx.Err() == nil {
		slog.Error("cannot finish the BGP graceful restart", "error", err)
	}
}
