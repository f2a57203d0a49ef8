//go:build linux

package conntrack_test

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. A change of owner makes a settled slot
// adopting: its existing flows stay on the previous owner, and every flow gets an entry in the flow table. After the
// idle timeout the slot is holding, and only uses the existing entries. It settles once all its entries refer to the
// owner. A backend is cut if it is down and its connections were moved to other backends.

// This file is the reference model of the property tests. For each packet it derives the set of backends that
// docs/tracking.md allows. It reads slot states and counters from the data plane, but never the flow table.

const (
	// wrongBackendMessage starts the report of a packet that went to a backend that the model does not allow.
	wrongBackendMessage = "a packet went to the wrong backend"
	// modelIdleTimeout is every service's idle timeout in seconds. It exceeds the time for which a closed entry is
	// protected from eviction.
	modelIdleTimeout = 200
)

// A coverageCase names a case that a test run is expected to exercise.
type coverageCase string

const (
	connectionStays          coverageCase = "a connection stays on its backend"
	connectionOnDownBackend  coverageCase = "a connection stays on a backend that is down"
	connectionOnNonOwner     coverageCase = "a connection stays on a backend that does not own its slot"
	synKeepsEntry            coverageCase = "a SYN keeps its entry's backend"
	tableFull                coverageCase = "the flow table is full"
	tableFullAndPreviousDown coverageCase = "the flow table is full and the previous owner is unavailable"
	newConnection            coverageCase = "a new connection"
	staleEntryMayApply       coverageCase = "an old entry may still apply"
	connectionAlreadyMoved   coverageCase = "a packet of a connection that has already changed its backend"
	possiblyOldUDPFlow       coverageCase = "a UDP flow that may predate the slot's change of owner"
	allBackendsDown          coverageCase = "all backends are down"
	backendCut               coverageCase = "a connection's backend is cut"
)

func getSlotCoverageCase(protocol spec.Protocol, state plan.SlotState) coverageCase {
	return coverageCase(fmt.Sprintf("%s in slot state %s", protocol, state))
}

// A model checks the packets and changes that a test applies through it.
type model struct {
	*dataplanetest.Fixture
	t *testing.T
	// isTableSmall is true if the flow table cannot hold all connections, so that entries may be evicted.
	isTableSmall   bool
	coverageCounts map[coverageCase]int
}

// A modelService is a service and the connections of its clients.
type modelService struct {
	spec.Service
	health map[spec.Endpoint]plan.BackendHealth
	// installed is the last installed plan, and installedBackends has its backends by address.
	installed         plan.Service
	installedBackends map[netip.Addr]plan.Backend
	// drainStartTimes holds the time, in seconds, at which each draining backend started to drain.
	drainStartTimes map[netip.Addr]int
	// untrackedUntil is the last time at which the service may have flows without entries despite tracking "always".
	untrackedUntil int
	connections    []*modelConnection
}

func (s *modelService) isUDP() bool { return s.Address.Protocol == spec.UDP }

// A modelConnection is the most recent connection on one 5-tuple.
type modelConnection struct {
	flow dataplanetest.Flow
	// backend is invalid before the first packet, and after the backend was removed or cut.
	backend netip.Addr
	// guaranteedUntil is the last time, in seconds, at which a packet must still go to backend.
	guaranteedUntil int
	isHalfOpen      bool
	// isClosed is true if the client has sent a FIN or RST since its last SYN.
	isClosed bool
	// isEntryClosed is true if the program has marked the connection's entry, if any, as closed.
	isEntryClosed bool
	// dependsOnEntry is true if the connection has an entry without which it could change its backend.
	dependsOnEntry bool
}

func (c *modelConnection) String() string {
	return fmt.Sprintf("connection %v on %s until %d: half-open %t, closed %t, depends on an entry %t",
		c.flow, c.backend, c.guaranteedUntil, c.isHalfOpen, c.isClosed, c.dependsOnEntry)
}

// An observedPacket is a packet and what the program did with it.
type observedPacket struct {
	flags dataplanetest.TCPFlags
	// slot is the flow's slot just before the packet.
	slot           dataplanetest.FlowSlot
	backend        netip.Addr
	createdEntry   bool
	foundTableFull bool
}

func (p observedPacket) String() string {
	return fmt.Sprintf("packet with flags %#x in %s slot %d (owner %s, previous %s): new entry %t, table full %t",
		p.flags, p.slot.State(), p.slot.Index, p.slot.OwnerAddress, p.slot.PreviousAddress,
		p.createdEntry, p.foundTableFull)
}

// isUnavailable reports whether new connections, and all UDP flows, must avoid backend.
func (m *model) isUnavailable(s *modelService, backend netip.Addr) bool {
	drainStartTime, isDraining := s.drainStartTimes[backend]
	isDrainComplete := s.isUDP() && isDraining && m.Now > drainStartTime+modelIdleTimeout
	return s.installedBackends[backend].Down || isDrainComplete
}

// sendAndCheck sends a packet of c, and fails the test if it goes to a backend that is not allowed.
func (m *model) sendAndCheck(s *modelService, c *modelConnection, flags dataplanetest.TCPFlags) {
	countersBefore := m.ReadTrackingCounters(s.Address)
	packet := observedPacket{flags: flags, slot: m.ReadSlot(s.Address, c.flow)}
	packet.backend = m.SendPacket(c.flow, flags)
	countersAfter := m.ReadTrackingCounters(s.Address)
	packet.createdEntry = countersAfter.FlowsRecorded > countersBefore.FlowsRecorded
	packet.foundTableFull = countersAfter.PacketsUnrecorded > countersBefore.PacketsUnrecorded

	// A packet that finds the table full while the previous owner is unavailable ends the adoption.
	if packet.slot.IsAdopting() && packet.foundTableFull && m.isUnavailable(s, packet.slot.PreviousAddress) {
		m.revokeUntrackedGuarantees(s, packet.slot)
	}
	coveredCase, allowed := m.getAllowedBackends(s, c, packet)
	m.coverageCounts[coveredCase]++
	m.coverageCounts[getSlotCoverageCase(c.flow.Protocol, packet.slot.State())]++
	backend, exists := s.installedBackends[packet.backend]
	if !exists || backend.Cut || !slices.Contains(allowed, packet.backend) {
		m.t.Fatalf("%s at %d s (%s): got %s, expected one of %s\n%s\n%s\ntracking %s",
			wrongBackendMessage, m.Now, coveredCase, packet.backend, allowed, c, packet, s.Tracking)
	}
	m.updateConnection(s, c, packet)
}

// getAllowedBackends returns the backends to which packet may go, and the coverage case that determines them.
func (m *model) getAllowedBackends(
	s *modelService, c *modelConnection, packet observedPacket,
) (coverageCase, []netip.Addr) {
	owner := s.installed.SlotOwner(packet.slot.Index).Addr
	previousOwner := packet.slot.PreviousAddress
	isSYN := packet.flags == syn && !s.isUDP()
	isEstablishedTCP := !isSYN && !s.isUDP()
	mayKeepBackend := c.backend.IsValid() && (isEstablishedTCP || !m.isUnavailable(s, c.backend))

	if mayKeepBackend && m.Now <= c.guaranteedUntil {
		switch {
		case !isSYN && s.installedBackends[c.backend].Down:
			return connectionOnDownBackend, []netip.Addr{c.backend}
		case !isSYN && c.backend != owner:
			return connectionOnNonOwner, []netip.Addr{c.backend}
		case !isSYN:
			return connectionStays, []netip.Addr{c.backend}
		case c.dependsOnEntry && !c.isClosed:
			return synKeepsEntry, []netip.Addr{c.backend}
		}
	}
	// A flow that cannot get an entry goes to the previous owner, unless that backend is unavailable.
	if packet.slot.IsAdopting() && packet.foundTableFull {
		if m.isUnavailable(s, previousOwner) {
			return tableFullAndPreviousDown, []netip.Addr{owner}
		}
		return tableFull, []netip.Addr{previousOwner}
	}

	coveredCase := newConnection
	allowed := []netip.Addr{owner}
	if mayKeepBackend && !packet.createdEntry && !packet.foundTableFull && (!isSYN || !c.isEntryClosed) {
		coveredCase = staleEntryMayApply
		allowed = append(allowed, c.backend)
	}
	switch {
	case !packet.slot.IsAdopting() || isSYN:
	case isEstablishedTCP:
		return connectionAlreadyMoved, append(allowed, previousOwner)
	case !m.isUnavailable(s, previousOwner) && (s.Tracking != spec.Always || m.Now <= s.untrackedUntil):
		return possiblyOldUDPFlow, append(allowed, previousOwner)
	}
	return coveredCase, allowed
}

// updateConnection records the effect of packet on c.
func (m *model) updateConnection(s *modelService, c *modelConnection, packet observedPacket) {
	if packet.foundTableFull {
		s.untrackedUntil = m.Now + modelIdleTimeout
	}
	switch {
	case packet.flags == syn:
		c.isClosed = false
		c.isEntryClosed = false
	case packet.flags&(fin|rst) != 0:
		c.isClosed = true
		// The program consults the flow table only in these cases.
		c.isEntryClosed = packet.slot.Unsettled || s.Tracking == spec.Always
	case packet.createdEntry:
		c.isEntryClosed = false
	}
	c.backend = packet.backend
	c.isHalfOpen = packet.flags == syn
	needsEntry := packet.slot.IsAdopting() || packet.backend != packet.slot.OwnerAddress
	c.dependsOnEntry = needsEntry && !packet.foundTableFull
	c.guaranteedUntil = m.computeAffinityDeadline(s, c, packet)
}

// computeAffinityDeadline returns the time until which c may stay idle after packet without changing its backend.
func (m *model) computeAffinityDeadline(s *modelService, c *modelConnection, packet observedPacket) int {
	switch {
	case s.isUDP() && packet.createdEntry && packet.backend == packet.slot.OwnerAddress:
		return m.Now + onePacketEvictionDelaySeconds // The program treated it as the first packet of a flow.
	case s.isUDP():
	case !packet.slot.Unsettled:
		return math.MaxInt
	case m.isTableSmall && c.isHalfOpen: // A half-open or closed entry may be evicted before it expires.
		return m.Now + halfOpenEvictionDelaySeconds
	case m.isTableSmall && c.isClosed:
		return m.Now + closedEvictionDelaySeconds
	}
	return m.Now + modelIdleTimeout
}

// revokeUntrackedGuarantees lets the connections in slot change their backend if they are on the previous owner and
// have no flow entry.
func (m *model) revokeUntrackedGuarantees(s *modelService, slot dataplanetest.FlowSlot) {
	for _, c := range s.connections {
		if !c.dependsOnEntry && c.backend == slot.PreviousAddress && m.ReadSlot(s.Address, c.flow).Index == slot.Index {
			c.guaranteedUntil = 0
		}
	}
}

// install plans and installs s, and updates the guarantees of its connections.
func (m *model) install(s *modelService) {
	slotsBefore := make([]dataplanetest.FlowSlot, len(s.connections))
	for i, c := range s.connections {
		if c.backend.IsValid() {
			slotsBefore[i] = m.ReadSlot(s.Address, c.flow)
		}
	}
	if s.Tracking == spec.Always && s.installed.Tracking == spec.OnDemand {
		s.untrackedUntil = m.Now + modelIdleTimeout
	}

	planned := plan.BuildServicePlan(s.Service, m.Observations, s.health)
	planned.ApplySlowStart(s.installed, time.Unix(int64(m.Now), 0))
	planned, err := planned.WithTable()
	m.Must(err)
	m.Must(m.Services.Install(planned))
	if planned.AllDown {
		m.coverageCounts[allBackendsDown]++
	}

	s.setInstalled(planned, m.Now)
	for i, c := range s.connections {
		m.applyChangeToConnection(s, c, slotsBefore[i])
	}
}

func (s *modelService) setInstalled(planned plan.Service, now int) {
	previousStartTimes := s.drainStartTimes
	s.installed = planned
	s.installedBackends = map[netip.Addr]plan.Backend{}
	s.drainStartTimes = map[netip.Addr]int{}
	for _, backend := range planned.Backends {
		address := backend.Address.Addr
		s.installedBackends[address] = backend
		if !backend.ShouldMoveUDPFlows() {
			continue
		}
		s.drainStartTimes[address] = now
		if startTime, wasDraining := previousStartTimes[address]; wasDraining {
			s.drainStartTimes[address] = startTime
		}
	}
}

func (m *model) applyChangeToConnection(s *modelService, c *modelConnection, slotBefore dataplanetest.FlowSlot) {
	backend, exists := s.installedBackends[c.backend]
	if backend.Cut {
		m.coverageCounts[backendCut]++
	}
	if !exists || backend.Cut {
		*c = modelConnection{flow: c.flow}
		return
	}
	if slotBefore.IsAdopting() || slotBefore.OwnerAddress != c.backend {
		return
	}
	// The connection needed no entry, so the idle time of a TCP connection counts only from a change of owner.
	c.dependsOnEntry = false
	switch {
	case s.isUDP():
	case s.installed.SlotOwner(slotBefore.Index).Addr == c.backend:
		c.guaranteedUntil = math.MaxInt
	default:
		c.guaranteedUntil = m.Now + modelIdleTimeout
	}
}
