package mesh

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"
)

// buildMemberlistConfig returns settings that declare a member failed 2 to 4 s after its first missed probe.
func (m *Mesh) buildMemberlistConfig(gossipKey []byte) *memberlist.Config {
	settings := memberlist.DefaultLANConfig()
	settings.Name = m.LocalAddress().String()
	settings.Transport = m.transport
	settings.SecretKey = gossipKey
	settings.Events = membershipListener{mesh: m}
	settings.Logger = slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug)
	settings.EnableCompression = false
	settings.TCPTimeout = connectTimeout
	settings.ProbeInterval = 500 * time.Millisecond
	settings.ProbeTimeout = 250 * time.Millisecond
	settings.SuspicionMaxTimeoutMult = 2
	settings.AwarenessMaxMultiplier = 2
	settings.GossipInterval = 100 * time.Millisecond
	settings.PushPullInterval = 10 * time.Second
	return settings
}

// A membershipListener implements [memberlist.EventDelegate]. memberlist holds its lock during each call, so the
// methods must not call memberlist.
type membershipListener struct{ mesh *Mesh }

func (l membershipListener) NotifyJoin(node *memberlist.Node) {
	l.updateMember(node, func(peer *peerState) {
		slog.Info("cluster peer joined", "peer", peer.address)
		peer.aliveContext, peer.cancelAlive = context.WithCancel(l.mesh.ctx)
		peer.problem = ""
		peer.triggerReconnect()
	})
}

func (l membershipListener) NotifyLeave(node *memberlist.Node) {
	l.updateMember(node, func(peer *peerState) {
		slog.Warn("cluster peer lost", "peer", peer.address)
		peer.cancelAlive()
		peer.closeInbound()
		peer.aliveContext = nil
		peer.problem = "the peer stopped responding"
	})
}

func (membershipListener) NotifyUpdate(*memberlist.Node) {}

func (l membershipListener) updateMember(node *memberlist.Node, update func(*peerState)) {
	if address, err := netip.ParseAddrPort(node.Name); err == nil {
		l.mesh.updatePeer(address, update)
	}
}
