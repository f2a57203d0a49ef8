// Package bgp announces the VIPs to routers through an embedded GoBGP server. It rejects every route that it receives,
// so it never readvertises or installs one.
package bgp

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	gobgp "github.com/osrg/gobgp/v4/api"
	"github.com/osrg/gobgp/v4/pkg/apiutil"
	"github.com/osrg/gobgp/v4/pkg/server"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
)

// Options holds the run-time state that a speaker starts with.
type Options struct {
	// Restarting is true if forwarding continued while the daemon was stopped. Routers may then keep the previous
	// routes until they have received the new ones (graceful restart, RFC 4724).
	Restarting bool
	// Routes are announced before End-of-RIB, so that a restart withdraws none of them.
	Routes []api.Route
	// NextHopIPv4 and NextHopIPv6 are the host's addresses; see [Speaker.SetNextHops]. NextHopIPv4 is also the default
	// router ID.
	NextHopIPv4, NextHopIPv6 netip.Addr
}

// A Speaker maintains the BGP sessions with the routers. It is safe for concurrent use.
type Speaker struct {
	settings config.BGP
	server   *server.BgpServer
	// peerConfigs has one entry for each entry of settings.Peers.
	peerConfigs []*gobgp.Peer
	sessions    *sessionTable
	updater     *updater
	// isRestarting is true from the start of a graceful restart until every router has had a session.
	isRestarting atomic.Bool

	// ctx is canceled when the speaker is closed.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Start starts a speaker without waiting for a session. It connects to the routers within 1 s, or within 2.5 s after a
// restart with BFD. Start returns the errors of [CheckSettings], among others.
func Start(settings config.BGP, options Options) (*Speaker, error) {
	routerID, err := resolveRouterID(settings, options.NextHopIPv4)
	if err != nil {
		return nil, err
	}
	settings.RouterID = routerID
	peerConfigs, err := buildPeerConfigs(settings, options.Restarting)
	if err != nil {
		return nil, err
	}

	s := &Speaker{settings: settings, peerConfigs: peerConfigs, sessions: newSessionTable()}
	s.isRestarting.Store(options.Restarting && settings.GracefulRestart)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	logger := slog.New(logHandler{sessions: s.sessions, speakerDone: s.ctx.Done()})
	s.server = server.NewBgpServer(server.LoggerOption(logger, nil))
	go s.server.Serve()
	if err := s.configureServer(options); err != nil {
		s.cancel()
		s.stopServer()
		return nil, fmt.Errorf("start BGP: %w", err)
	}
	s.workers.Go(func() { s.updater.run(s.ctx) })
	return s, nil
}

// configureServer adds the peers last, so that each session starts with all the routes.
func (s *Speaker) configureServer(options Options) error {
	const noListener = -1
	global := &gobgp.Global{Asn: s.settings.ASN, RouterId: s.settings.RouterID.String(), ListenPort: noListener}
	if listen := s.settings.Listen; listen.IsValid() {
		global.ListenAddresses = []string{listen.Addr().String()}
		global.ListenPort = int32(listen.Port())
	}
	if err := s.server.StartBgp(s.ctx, &gobgp.StartBgpRequest{Global: global}); err != nil {
		return err
	}
	callbacks := server.WatchEventMessageCallbacks{OnPeerUpdate: s.handlePeerEvent}
	if err := s.server.WatchEvent(s.ctx, callbacks, server.WatchPeer()); err != nil {
		return fmt.Errorf("watch peer events: %w", err)
	}

	table := serverRIB{server: s.server, settings: s.settings}
	hostAddresses := nextHops{ipv4: options.NextHopIPv4, ipv6: options.NextHopIPv6}
	if err := table.installPolicies(s.ctx, hostAddresses); err != nil {
		return fmt.Errorf("install the routing policies: %w", err)
	}
	s.updater = newUpdater(table, hostAddresses)
	s.updater.setRoutes(options.Routes)
	if err := s.updater.applyDesiredState(s.ctx); err != nil {
		return err
	}

	if options.Restarting && usesBFD(s.settings) {
		s.workers.Go(s.addPeersAfterBFDExpiry)
		return nil
	}
	return s.addPeers()
}

func (s *Speaker) addPeers() error {
	if s.isRestarting.Load() {
		if err := s.addPlaceholderPeer(); err != nil {
			return err
		}
	}
	for _, peer := range s.peerConfigs {
		if err := s.server.AddPeer(s.ctx, &gobgp.AddPeerRequest{Peer: peer}); err != nil {
			return fmt.Errorf("add peer %s: %w", peer.Conf.NeighborAddress, err)
		}
	}
	return nil
}

func (s *Speaker) handlePeerEvent(event *apiutil.WatchEventMessage_PeerEvent, eventTime time.Time) {
	if s.ctx.Err() != nil {
		return
	}
	becameEstablished := s.sessions.recordState(event.Peer, eventTime)
	if becameEstablished {
		s.startBFD(event.Peer.Conf.NeighborAddress)
		s.finishRestartIfComplete()
	}
}

// SetRoutes replaces the announced routes. It returns before they are sent. A failed update is retried with backoff.
func (s *Speaker) SetRoutes(routes []api.Route) { s.updater.setRoutes(routes) }

// SetNextHops sets the host's address of each IP version, which is the zero Addr if the host has none. They are the
// next hops of routes that cannot use the local address of their session.
func (s *Speaker) SetNextHops(ipv4, ipv6 netip.Addr) {
	s.updater.setNextHops(nextHops{ipv4: ipv4, ipv6: ipv6})
}

// Close stops the speaker before the process exits. Routers that negotiated graceful restart keep the routes for the
// restart time. If a peer uses both BFD and graceful restart, the sessions end only when the process exits.
func (s *Speaker) Close() {
	s.cancel()
	s.workers.Wait()
	// When GoBGP stops, it sends BFD AdminDown while it closes the TCP connection. If FRR 8.4 processes AdminDown
	// first, it drops the routes. The exit of the process closes the connection without any BFD packet.
	if s.settings.GracefulRestart && usesBFD(s.settings) {
		return
	}
	s.stopServer()
}

func (s *Speaker) stopServer() {
	// StopBgp fails only if GoBGP has already stopped.
	_ = s.server.StopBgp(context.Background(), &gobgp.StopBgpRequest{AllowGracefulRestart: true})
	// StopBgp leaves GoBGP's BFD server running.
	s.server.Stop()
}
