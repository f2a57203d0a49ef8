//go:build linux

package cluster

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. After its
// owner changes, a slot is adopting: it records flow entries, and sends older flows to the previous owner. An untracked
// flow is one without a flow entry. An advertisement is a node's description of one service's backends and slots. To
// inherit is to copy from a peer's advertisement which backend has each slot's untracked flows. join.go describes when
// a node must do so.

import (
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/cluster/mesh"
	"github.com/lbctl/lbctl/internal/cluster/wire"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// An environment provides a [Member] with time, membership and concurrency.
type environment interface {
	now() time.Time
	getLocalAddress() netip.AddrPort
	// listPeers returns the live members and the configured peers.
	listPeers() []mesh.Peer
	// submitEvent passes payload to the event loop, and waits until the loop has handled it and executed the resulting
	// actions. It must not be called from the loop, and fails only if the member is closed.
	submitEvent(payload eventPayload) error
	// runInBackground runs task outside the event loop.
	runInBackground(task func())
	close()
}

// A Member is the [Node] of a balancer in a cluster.
type Member struct {
	environment   environment
	serviceReader ServiceReader
	flowSource    FlowSource
	events        chan Event

	nodeInfo wire.NodeInfo
	services map[spec.Address]*localService
	// peers holds the state that has been received from each peer, and outboxes the updates to be sent to each.
	peers    map[netip.AddrPort]*peerState
	outboxes map[netip.AddrPort]*outbox
	// incompatiblePeers holds an error message for each peer whose latest stream has an unsupported protocol version.
	incompatiblePeers map[netip.AddrPort]string
	// retainedBackends holds, by service, the backends that stay installed for a disconnected peer.
	retainedBackends  map[spec.Address]map[spec.Endpoint]bool
	rejectedFlowCount uint64
	// flowWaits holds the newly created services whose flows have not arrived from every peer.
	flowWaits map[spec.Address]*flowWait

	join    joinState
	pending pendingWork
	// isRefreshingFlows is true while a background goroutine scans the flow table for refreshFlowsIfDue.
	isRefreshingFlows atomic.Bool
}

var _ Node = (*Member)(nil)

// A localService is the cluster's state for one installed service.
type localService struct {
	plan plan.Service
	// creationTime is the Unix time in nanoseconds at which the service was added, or 0 if there were no peers then.
	creationTime int64
	// advertisement is the one most recently sent to the peers, or nil if none has been sent.
	advertisement *advertisement
	// advertisedSlotVersion is the data plane's counter of slot changes at the time when advertisement was built.
	advertisedSlotVersion int

	// ownerMismatches caches the slots in which a peer's table has a different owner, by that table's config hash.
	ownerMismatches map[uint64]plan.SlotSet
	// mustInherit is true while the node is joining, when its own slots may be out of date.
	mustInherit bool
	// inheritedFrom is the peer advertisement from which the service has inherited since its table last changed, or
	// nil.
	inheritedFrom *advertisement
	// mustRestartAdoptions makes the next slot update restart the timeout of each adopting slot.
	mustRestartAdoptions bool
	lastFlowRefreshTime  time.Time
}

func newMember(env environment, options Options) *Member {
	m := &Member{
		environment:       env,
		serviceReader:     options.Services,
		flowSource:        options.Flows,
		events:            make(chan Event),
		nodeInfo:          wire.NodeInfo{Release: options.Release, Drained: options.Drained},
		services:          map[spec.Address]*localService{},
		peers:             map[netip.AddrPort]*peerState{},
		outboxes:          map[netip.AddrPort]*outbox{},
		incompatiblePeers: map[netip.AddrPort]string{},
		retainedBackends:  map[spec.Address]map[spec.Endpoint]bool{},
		flowWaits:         map[spec.Address]*flowWait{},
		join:              joinState{daemonStartTime: env.now()},
		pending:           newPendingWork(),
	}
	if m.isLocalStateStale() {
		m.startJoining()
	}
	return m
}

// Close implements [Node].
func (m *Member) Close() { m.environment.close() }

// UpdateService implements [Node].
func (m *Member) UpdateService(planned plan.Service) {
	service := m.services[planned.Address]
	// If the mapping of flows to slots has changed, the data plane has recreated the service.
	if service == nil || !service.plan.KeepsSlots(planned.Settings) {
		service = &localService{mustInherit: m.IsJoining()}
		if len(m.peers) > 0 {
			service.creationTime = m.environment.now().UnixNano()
		}
		m.services[planned.Address] = service
		if !planned.Untracked() {
			m.startFlowWait(planned.Address)
		}
	}
	if planned.ConfigHash() != service.plan.ConfigHash() {
		service.ownerMismatches = nil
		service.inheritedFrom = nil
	}
	service.plan = planned
	m.scheduleSlotUpdate(planned.Address)
	for _, backend := range planned.ConfiguredBackends() {
		m.ReleaseBackend(spec.BackendKey{Service: planned.Address, Backend: backend.Address})
	}
}

// RemoveService implements [Node].
func (m *Member) RemoveService(address spec.Address) {
	delete(m.services, address)
	delete(m.retainedBackends, address)
	delete(m.flowWaits, address)
	m.pending.removeService(address)
	for _, outbox := range m.outboxes {
		outbox.addAdvertisement(address, nil)
	}
}

// SetDrained implements [Node].
func (m *Member) SetDrained(isDrained bool) {
	m.nodeInfo.Drained = isDrained
	for _, outbox := range m.outboxes {
		outbox.addNodeInfo(m.nodeInfo)
	}
}

// RecordRejectedFlows implements [Node].
func (m *Member) RecordRejectedFlows(count int) { m.rejectedFlowCount += uint64(count) }

// Tick implements [Node].
func (m *Member) Tick(isReachable bool) {
	m.removeExpiredPeers()
	m.expireFlowWaits()
	m.updateJoinState(isReachable && !m.nodeInfo.Drained)
	// The data plane sends no event when an adopting slot's timeout expires or a service receives its first packet.
	for address, service := range m.services {
		advertised := service.advertisement
		becameAuthoritative := advertised != nil && !advertised.IsAuthoritative && m.isAuthoritative(service)
		if becameAuthoritative || service.advertisedSlotVersion != m.serviceReader.SlotVersion(address) {
			m.scheduleSlotUpdate(address)
		}
	}
	m.pending.checkFlowRefresh = true
}

// hasCarriedTraffic reports whether this node, or a peer from which it has inherited, has forwarded packets for
// service.
func (m *Member) hasCarriedTraffic(service *localService) bool {
	isUsed, err := m.serviceReader.IsUsed(service.plan.Address)
	logSyncError(err)
	return isUsed
}

// isAuthoritative reports whether this node knows which backend has the untracked flows of each slot of service.
func (m *Member) isAuthoritative(service *localService) bool {
	return !service.mustInherit && m.hasCarriedTraffic(service)
}

func logSyncError(err error) {
	if err != nil {
		slog.Error("cannot synchronize with the cluster", "error", err)
	}
}
