//go:build linux

package dataplane_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// These tests cover the life cycle of a connection in mode nat. A natFixture (nat_fixture_test.go) is a VIP with a TCP
// and a UDP service in mode nat. Each connection has an entry in the NAT table, whose phase is half-open, open or
// closed. A connection's outside flow is its 5-tuple on the client side.

func TestNATConnections(t *testing.T) {
	runNATTests(t, []natTest{
		{"TCPPhases", testNATTCPPhases},
		{"UDPPhases", testNATUDPPhases},
		{"IdleTimeout", testNATIdleTimeout},
		{"ServiceChanges", testNATServiceChanges},
		{"TCPDrain", testNATTCPDrain},
		{"UDPDrain", testNATUDPDrain},
		{"ServicesShareBackend", testNATServicesShareBackend},
	})
}

// expectPhase fails the test unless the entry of conn is in the expected phase. history describes the sent packets.
func (f *natFixture) expectPhase(conn natConnection, expected flowtable.Phase, history string) {
	f.t.Helper()
	if actual := f.listEntries()[conn.outside].Phase; actual != expected {
		f.t.Errorf("after %q, the phase is %d, expected %d", history, actual, expected)
	}
}

// In each sequence, ">" marks a segment from the client and "<" a segment from the backend.
func testNATTCPPhases(f *natFixture) {
	const handshake = ">syn <synack >ack "
	segments := map[string]packetTemplate{
		"syn": emptySYN, "ack": emptyACK, "fin": emptyFIN, "rst": emptyRST,
		// The sequence number wraps around, so that "ack", with acknowledgment number 0, acknowledges this segment.
		"synack": newSegmentTemplate(flagSYN|flagACK, 1<<32-1, 1),
		// A sender with a spoofed address has not seen the SYN-ACK, and acknowledges a wrong number.
		"badack": newSegmentTemplate(flagACK, 1, 1<<31),
	}
	// Without SNAT, a connection whose NAT entry was lost can resume, because the backend sees the same 5-tuple.
	resumedPhase := flowtable.Closed
	if f.preservesClient {
		resumedPhase = flowtable.Open
	}
	for index, testCase := range []struct {
		sequence string
		expected flowtable.Phase
	}{
		{">syn", flowtable.HalfOpen},
		{">syn >syn <synack <synack", flowtable.HalfOpen},
		{">syn >ack", flowtable.HalfOpen},
		{">syn <synack >badack <ack", flowtable.HalfOpen},
		{">syn <synack >rst >badack <ack", flowtable.Closed},
		{">syn <rst", flowtable.Closed},
		{">syn <ack >rst " + handshake, flowtable.Open},
		{">syn <synack >fin", flowtable.Open},
		{handshake, flowtable.Open},
		{handshake + ">syn <ack", flowtable.Open},
		{handshake + ">fin <ack", flowtable.Open},
		{handshake + "<fin >ack", flowtable.Open},
		{handshake + ">fin <fin >ack", flowtable.Closed},
		{handshake + "<fin >fin <ack >ack", flowtable.Closed},
		{handshake + "<rst", flowtable.Closed},
		{handshake + ">rst <ack", flowtable.Closed},
		{handshake + ">rst <ack >ack <ack", flowtable.Open},
		{handshake + ">fin <fin >syn", flowtable.HalfOpen},
		{handshake + ">fin <fin " + handshake, flowtable.Open},
		{handshake + ">fin " + handshake + "<fin", flowtable.Open},
		{">ack <rst", flowtable.Closed},
		{">ack <ack", resumedPhase},
	} {
		steps := strings.Fields(testCase.sequence)
		conn := f.mustConnect(f.getTCPFlow(1+index), segments[steps[0][1:]])
		for _, step := range steps[1:] {
			if step[0] == '>' {
				f.mustSendRequest(conn, segments[step[1:]])
			} else {
				f.mustSendReply(conn, segments[step[1:]])
			}
		}
		f.expectPhase(conn, testCase.expected, testCase.sequence)
	}
	f.expectDropped("no_connection", emptyRST(f.getTCPFlow(0)))
}

// A short UDP exchange, such as a DNS query, counts as closed so that its port can be reused early.
func testNATUDPPhases(f *natFixture) {
	unanswered := f.mustConnect(f.getUDPFlow(0), emptyACK)
	f.AdvanceClock(5)
	f.mustSendRequest(unanswered, emptyACK)
	f.expectPhase(unanswered, flowtable.HalfOpen, "two requests without a reply")

	answered := f.mustOpen(f.getUDPFlow(1))
	f.expectPhase(answered, flowtable.Closed, "an exchange within one second")
	f.AdvanceClock(3)
	f.expectTranslated(answered)
	f.expectPhase(answered, flowtable.Open, "a second exchange 3 s later")
}

func testNATIdleTimeout(f *natFixture) {
	// idleTimeout is in seconds.
	const idleTimeout = 640
	const pauseSeconds = 5
	f.editServices(func(service *spec.Service) { service.IdleTimeout = dataplanetest.Seconds(idleTimeout) })
	for _, flow := range f.getFlows(0) {
		conn := f.mustOpen(flow)
		for range 2 { // A packet in either direction refreshes the entry for both directions.
			f.AdvanceClock(pauseSeconds)
			f.mustSendRequest(conn, emptyACK)
			f.AdvanceClock(idleTimeout)
			f.RunMaintenance()
			f.mustSendReply(conn, emptyACK)
			f.AdvanceClock(idleTimeout - pauseSeconds)
		}
		f.AdvanceClock(dataplanetest.MaxEntryLifetime(idleTimeout) - (idleTimeout - pauseSeconds))
		f.expectNoEntry(conn)
		f.expectDropped("no_connection", tooBigError(flow))
		f.AdvanceClock(1)
		if _, isListed := f.listEntries()[flow]; isListed {
			f.t.Errorf("flow %v is still listed after its idle timeout", flow)
		}
		f.expectTranslated(f.mustOpen(flow))
	}
}

func (f *natFixture) setBackendHealth(backend netip.Addr, health plan.BackendHealth) {
	f.HealthByBackend[spec.Endpoint{Addr: backend}] = health
	f.reinstallServices()
}

// drainBackend installs a copy of service in which backend is draining.
func (f *natFixture) drainBackend(service spec.Service, backend netip.Addr) {
	service, err := service.Update([]spec.Endpoint{{Addr: backend}}, func(b *spec.Backend) { b.Drain = true })
	f.Must(err)
	f.installService(service)
}

func partitionByBackend(conns []natConnection, backend netip.Addr) (matching, others []natConnection) {
	for _, conn := range conns {
		if conn.getBackend() == backend {
			matching = append(matching, conn)
		} else {
			others = append(others, conn)
		}
	}
	return matching, others
}

// A connection survives every change of its service, unless its backend is removed, or fails its health check with
// BackendHealth.Cut set. That field moves the existing connections to other backends, as a removal does.
func testNATServiceChanges(f *natFixture) {
	backends := f.tcpService.Endpoints()
	drained := backends[0]
	zeroWeight := backends[1]
	failing := backends[2]
	conns := f.mustOpenMany(0, 40)
	applyChange := func(service spec.Service, err error) {
		f.t.Helper()
		f.Must(err)
		f.tcpService = service
		f.installService(service)
		f.expectTranslated(conns...)
	}
	applyChange(f.tcpService.Add([]spec.Endpoint{{Addr: backends[3].Addr.Next()}}, nil))
	applyChange(f.tcpService.Update([]spec.Endpoint{drained}, func(b *spec.Backend) { b.Drain = true }))
	applyChange(f.tcpService.Update([]spec.Endpoint{zeroWeight}, func(b *spec.Backend) { b.Weight = 0 }))
	f.tcpService.Hash = spec.Rendezvous
	f.tcpService.PreserveClient = !f.preservesClient
	applyChange(f.tcpService, nil)
	f.setBackendHealth(failing.Addr, plan.BackendHealth{Failing: true})
	for _, conn := range f.mustOpenMany(40, 40) {
		if slices.Contains([]netip.Addr{drained.Addr, zeroWeight.Addr, failing.Addr}, conn.getBackend()) {
			f.t.Fatalf("a new connection went to the unavailable backend %s", conn.getBackend())
		}
		conns = append(conns, conn)
	}
	f.FinishMaintenance()
	f.expectTranslated(conns...)

	failingConns, conns := partitionByBackend(conns, failing.Addr)
	removedConns, conns := partitionByBackend(conns, drained.Addr)
	if len(failingConns) == 0 || len(removedConns) == 0 {
		f.t.Fatalf("the test needs connections on both backends, but has %d and %d",
			len(failingConns), len(removedConns))
	}
	f.setBackendHealth(failing.Addr, plan.BackendHealth{Failing: true, Cut: true})
	applyChange(f.tcpService.Remove([]spec.Endpoint{drained}), nil)
	applyChange(f.tcpService.Add([]spec.Endpoint{drained}, nil)) // The backend gets its former ID in the BPF maps.
	f.expectNoEntry(failingConns...)
	f.expectNoEntry(removedConns...)

	// The client's next segment goes to a healthy backend, whose RST ends the connection.
	conn := f.mustConnect(failingConns[0].outside, emptyACK)
	if conn.getBackend() == failing.Addr {
		f.t.Fatalf("connection %v went to the failing backend", conn)
	}
	f.mustSendReply(conn, emptyRST)
}

// readDrainTime returns the time for which flows of the given service may still be sent to the given backend.
func (f *natFixture) readDrainTime(service spec.Service, backend netip.Addr) time.Duration {
	key := spec.BackendKey{Service: service.Address, Backend: spec.Endpoint{Addr: backend}}
	scan, err := f.Conntrack.ScanDrainStatus(map[spec.Address][]spec.BackendKey{service.Address: {key}})
	f.Must(err)
	statuses, err := scan()
	f.Must(err)
	return statuses[key].Remaining
}

func testNATTCPDrain(f *natFixture) {
	conn := f.mustOpen(f.getTCPFlow(0))
	backend := conn.getBackend()
	f.drainBackend(f.tcpService, backend)
	idleTimeout := time.Duration(f.tcpService.IdleTimeout)
	if actual := f.readDrainTime(f.tcpService, backend); actual < idleTimeout {
		f.t.Errorf("with an open connection, the drain time is %s, expected at least %s", actual, idleTimeout)
	}
	f.mustClose(conn)
	f.AdvanceClock(3)
	if actual := f.readDrainTime(f.tcpService, backend); actual != 0 {
		f.t.Errorf("3 s after the connection closed, the drain time is %s, expected 0", actual)
	}
	if f.mustOpen(conn.outside).getBackend() == backend {
		f.t.Errorf("a new connection from the same client port went to the draining backend %s", backend)
	}
}

// An active UDP flow leaves a draining backend after the idle timeout, and a failing backend at once.
func testNATUDPDrain(f *natFixture) {
	flow := f.getUDPFlow(0)
	first := f.mustOpen(flow)
	f.drainBackend(f.udpService, first.getBackend())
	for range 2 {
		f.AdvanceClock(dataplanetest.UDPIdleTimeout / 2)
		f.expectTranslated(first)
	}
	f.AdvanceClock(2)
	second := f.mustOpen(flow)
	f.expectNoEntry(first)

	f.setBackendHealth(second.getBackend(), plan.BackendHealth{Failing: true})
	f.expectTranslated(f.mustOpen(flow))
	f.expectNoEntry(second)
}

// One client address and port connects to two VIPs that have the same backend.
func testNATServicesShareBackend(f *natFixture) {
	f.limitSNATPorts(100)
	secondFlow := dataplanetest.NewFlow(f.addServiceWithSameBackends(), 0)
	first := f.mustOpen(f.getTCPFlow(0))
	if !f.preservesClient {
		f.expectTranslated(first, f.mustOpen(secondFlow))
		return
	}
	// Without SNAT, both connections would have the same 5-tuple on the backend.
	f.expectDropped("nat_full", emptySYN(secondFlow))
	f.expectTranslated(first)
	f.mustClose(first)
	f.expectTranslated(f.mustOpen(secondFlow))
}
