//go:build linux

package dataplanetest

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot
// is adopting for one idle timeout: its existing flows stay on the previous owner, and every flow gets an entry
// in the flow table.

// The backends of a [Scenario].
var (
	BackendA = netip.MustParseAddr("192.0.2.1")
	BackendB = netip.MustParseAddr("192.0.2.2")
	BackendC = netip.MustParseAddr("192.0.2.3")
)

// Service addresses for scenarios, and their default idle timeouts in seconds.
const (
	TCPAddress     = "203.0.113.1:80/tcp"
	UDPAddress     = "203.0.113.1:53/udp"
	TCPIdleTimeout = 900
	UDPIdleTimeout = 120
)

// Values for maxFlows.
const (
	// AmpleMaxFlows gives a flow table that ordinary tests do not fill.
	AmpleMaxFlows = 3000
	// OneBucketMaxFlows gives a flow table of one bucket.
	OneBucketMaxFlows = 1
	entriesPerBucket  = 8
)

// A Scenario is a service whose slots all have the same owner, which the test chooses. All its flows hash to one slot.
type Scenario struct {
	*Fixture
	// Service is installed by SetOwner. A test may edit it first.
	Service spec.Service
	Owner   netip.Addr
	// DownBackend is the backend that SetOwner marks as down, or the zero Addr for none.
	DownBackend netip.Addr
	flowCount   int
}

// NewScenario returns a scenario on a new deterministic fixture. See [Fixture.AddScenario].
func NewScenario(t testing.TB, address string, maxFlows int) *Scenario {
	t.Helper()
	return NewDeterministic(t, maxFlows, 1).AddScenario(address)
}

// AddScenario installs a service at address with BackendA, BackendB and BackendC. BackendA owns every slot.
func (f *Fixture) AddScenario(address string) *Scenario {
	f.t.Helper()
	s := &Scenario{Fixture: f, Service: NewService(f.t, address, BackendA, BackendB, BackendC)}
	s.Service.Slots = 3
	s.Service.Affinity = spec.ByClient // The flows come from one client address, so they share a slot.
	s.SetOwner(BackendA)
	return s
}

// SetOwner installs s.Service and assigns every slot to the given backend.
func (s *Scenario) SetOwner(owner netip.Addr) {
	s.t.Helper()
	planned := s.MustPlan(s.Service)
	for i, backend := range planned.Backends {
		planned.Backends[i].Down = backend.Address.Addr == s.DownBackend
	}
	ownerNumber := uint16(1 + slices.Index(s.Service.BackendAddresses(), owner))
	planned.Owners = slices.Repeat([]uint16{ownerNumber}, planned.Slots)
	s.Owner = owner
	s.Must(s.Services.Install(planned))
}

// SetTracking changes the service's tracking mode.
func (s *Scenario) SetTracking(tracking spec.Tracking) {
	s.Service.Tracking = tracking
	s.SetOwner(s.Owner)
}

// AddBackend adds backend to the service, without slots.
func (s *Scenario) AddBackend(backend netip.Addr) {
	service, err := s.Service.Add([]spec.Endpoint{{Addr: backend}}, nil)
	s.Must(err)
	s.Service = service
	s.SetOwner(s.Owner)
}

// RemoveBackend removes backend from the service and gives every slot to newOwner.
func (s *Scenario) RemoveBackend(backend, newOwner netip.Addr) {
	s.Service = s.Service.Remove([]spec.Endpoint{{Addr: backend}})
	s.SetOwner(newOwner)
}

// DrainBackend drains backend and gives every slot to newOwner.
func (s *Scenario) DrainBackend(backend, newOwner netip.Addr) {
	service, err := s.Service.Update([]spec.Endpoint{{Addr: backend}}, func(b *spec.Backend) { b.Drain = true })
	s.Must(err)
	s.Service = service
	s.SetOwner(newOwner)
}

// FailBackend marks backend as down and gives every slot to newOwner.
func (s *Scenario) FailBackend(backend, newOwner netip.Addr) {
	s.DownBackend = backend
	s.SetOwner(newOwner)
}

// NewFlow returns a flow that has not sent a packet yet.
func (s *Scenario) NewFlow() Flow {
	s.flowCount++
	return NewFlow(s.Service.Address, s.flowCount)
}

// MustOpen returns a new flow whose SYN and ACK were both forwarded to expected.
func (s *Scenario) MustOpen(expected netip.Addr) Flow {
	s.t.Helper()
	flow := s.NewFlow()
	s.ExpectBackend(flow, SYN, expected)
	s.ExpectBackend(flow, ACK, expected)
	return flow
}

// FillFlowTable opens connections to the owner until a flow table of one bucket is full, and returns them.
func (s *Scenario) FillFlowTable() (flows []Flow) {
	s.t.Helper()
	for range entriesPerBucket - len(s.ListEntries()) {
		flows = append(flows, s.MustOpen(s.Owner))
	}
	s.ExpectEntryCount(entriesPerBucket)
	return flows
}

// AdvanceAndMaintain advances the program's clock and then finishes the maintenance that is due.
func (s *Scenario) AdvanceAndMaintain(seconds int) {
	s.AdvanceClock(seconds)
	s.FinishMaintenance()
}

// ExpireAdoption advances the clock until the slots stop adopting. activeFlows send packets meanwhile, so their entries
// stay live.
func (s *Scenario) ExpireAdoption(activeFlows ...Flow) {
	s.t.Helper()
	halfTimeout := int(s.Service.IdleTimeout / Seconds(2))
	for range 2 {
		s.AdvanceClock(halfTimeout + 1)
		for _, flow := range activeFlows {
			s.SendPacket(flow, ACK)
		}
	}
	s.FinishMaintenance()
}

// ExpectBackend sends a packet of flow, and fails the test unless it is forwarded to expected.
func (s *Scenario) ExpectBackend(flow Flow, flags TCPFlags, expected netip.Addr) {
	s.t.Helper()
	if actual := s.SendPacket(flow, flags); actual != expected {
		s.t.Fatalf("a packet from %s with flags %#x went to %s, expected %s", flow.Client, flags, actual, expected)
	}
}

// ExpectSlotState fails the test unless the slot of the scenario's flows has the expected state and s.Owner as its
// owner. It also checks the previous owner if one is given.
func (s *Scenario) ExpectSlotState(expected plan.SlotState, previousOwner ...netip.Addr) {
	s.t.Helper()
	slot := s.ReadSlot(s.Service.Address, NewFlow(s.Service.Address, 0))
	hasWrongPrevious := len(previousOwner) > 0 && slot.PreviousAddress != previousOwner[0]
	if slot.State() != expected || slot.OwnerAddress != s.Owner || hasWrongPrevious {
		s.t.Fatalf("the slot is %s with owner %s and previous owner %s; expected %s, %s and %s",
			slot.State(), slot.OwnerAddress, slot.PreviousAddress, expected, s.Owner, previousOwner)
	}
}

// ExpectEntryCount fails the test unless the flow table has the expected number of entries, including expired ones.
func (s *Scenario) ExpectEntryCount(expected int) {
	s.t.Helper()
	if entries := s.ListEntries(); len(entries) != expected {
		s.t.Fatalf("the flow table has %d entries, expected %d: %+v", len(entries), expected, entries)
	}
}
