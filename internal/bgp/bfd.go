package bgp

import (
	"log/slog"
	"net/netip"
	"slices"
	"time"

	gobgp "github.com/osrg/gobgp/v4/api"

	"github.com/lbctl/lbctl/internal/config"
)

// A router detects a failed host after bfdDetectionMultiplier intervals without a BFD packet.
const (
	bfdIntervalMicroseconds = 300_000
	bfdDetectionMultiplier  = 3
)

// bfdExpiryDelay exceeds the detection time, so the previous daemon's BFD sessions expire during the delay.
const bfdExpiryDelay = 1500 * time.Millisecond

func usesBFD(settings config.BGP) bool {
	return slices.ContainsFunc(settings.Peers, func(peer config.BGPPeer) bool { return peer.BFD })
}

// addPeersAfterBFDExpiry delays the sessions of a restarted speaker. If the previous daemon's BFD session expired after
// the new BGP session had started, the router would end that session too, and drop the routes that it had kept.
func (s *Speaker) addPeersAfterBFDExpiry() {
	select {
	case <-s.ctx.Done():
		return
	case <-time.After(bfdExpiryDelay):
	}
	if err := s.addPeers(); err != nil && s.ctx.Err() == nil {
		slog.Error("cannot start the BGP sessions", "error", err)
	}
}

// startBFD enables BFD for the peer at address, if the peer is configured with BFD. It must be called only after the
// BGP session is established: FRR recreates its BFD session at that moment, and GoBGP would treat the end of an earlier
// BFD session as a failure.
//
// BFD stops with the daemon. FRR still keeps the routes during a graceful restart. BIRD 2.0 keeps them only with
// "bfd graceful", which also keeps the routes of a failed host for the restart time.
func (s *Speaker) startBFD(address netip.Addr) {
	index := slices.IndexFunc(s.settings.Peers, func(peer config.BGPPeer) bool { return peer.Address == address })
	if index < 0 || !s.settings.Peers[index].BFD {
		return
	}
	peerConfig := s.peerConfigs[index]
	peerConfig.Bfd = &gobgp.BfdPeerConfig{
		Enabled:                  true,
		DetectionMultiplier:      bfdDetectionMultiplier,
		DesiredMinimumTxInterval: bfdIntervalMicroseconds,
		RequiredMinimumReceive:   bfdIntervalMicroseconds,
	}
	_, err := s.server.UpdatePeer(s.ctx, &gobgp.UpdatePeerRequest{Peer: peerConfig})
	if err != nil && s.ctx.Err() == nil {
		slog.Error("cannot start BFD", "peer", address, "error", err)
	}
}
