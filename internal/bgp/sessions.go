package bgp

import (
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/osrg/gobgp/v4/pkg/apiutil"
	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"
)

// A sessionTable records the state of each BGP session, and logs each change once. It is safe for concurrent use.
type sessionTable struct {
	mu     sync.Mutex
	byPeer map[netip.Addr]session
}

type session struct {
	established bool
	// changeTime is when established last changed.
	changeTime time.Time
	// failureReason explains why the session is not established, if that is known.
	failureReason string
}

func newSessionTable() *sessionTable { return &sessionTable{byPeer: map[netip.Addr]session{}} }

// recordState stores the state that GoBGP reported for peer at eventTime.
func (t *sessionTable) recordState(peer apiutil.Peer, eventTime time.Time) (becameEstablished bool) {
	address := peer.Conf.NeighborAddress
	established := peer.State.SessionState == packet.BGP_FSM_ESTABLISHED
	t.mu.Lock()
	defer t.mu.Unlock()
	if established == t.byPeer[address].established {
		return false
	}
	if established {
		t.byPeer[address] = session{established: true, changeTime: eventTime}
		slog.Info("BGP session is up", "peer", address)
		return true
	}
	// GoBGP reports any lost connection as "graceful-restart" if that capability was negotiated.
	reason := strings.Replace(peer.State.DisconnectMessage, "graceful-restart", "the connection was lost", 1)
	t.byPeer[address] = session{changeTime: eventTime, failureReason: reason}
	slog.Warn("BGP session is down", "peer", address, "reason", reason)
	return false
}

// recordFailure stores why an attempt to establish the session with the peer at address failed.
func (t *sessionTable) recordFailure(address netip.Addr, reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	current := t.byPeer[address]
	if current.established || current.failureReason == reason {
		return
	}
	current.failureReason = reason
	t.byPeer[address] = current
	slog.Warn("cannot establish BGP session", "peer", address, "reason", reason)
}

func (t *sessionTable) getSession(address netip.Addr) session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byPeer[address]
}
