//go:build linux

package dataplane_test

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/quiclb"
)

// With affinity quic, a backend encodes its server ID in the connection IDs that it issues (QUIC-LB), and the XDP
// program routes by that server ID. Any other packet is routed by its flow entry or its flow hash. In a serviceScenario
// (service_scenario_test.go), every flow hashes to one backend, which is BackendA until SetOwner changes it.
func TestQUICRouting(t *testing.T) {
	withQUIC := func(test func(*serviceScenario)) func(*serviceScenario) {
		return func(s *serviceScenario) {
			s.editService(func(service *spec.Service) {
				service.Affinity = spec.ByQUIC
				service.Slots = 5
			})
			test(s)
		}
	}
	addresses := []string{dataplanetest.UDPAddress, "[2001:db8::1]:443/udp", "203.0.113.1:*/udp"}
	runServiceTests(t, []serviceTest{
		{"ConnectionIDsRouteWithoutEntries", addresses, withQUIC(testConnectionIDsRouteWithoutEntries)},
		{"UnroutableIDsFallBackToFlowHash", udpOnly, withQUIC(testUnroutableIDsFallBackToFlowHash)},
		{"RoutesFollowBackendState", udpOnly, withQUIC(testQUICRoutesFollowBackendState)},
		{"EveryServerIDLengthAndConfig", udpOnly, withQUIC(testEveryServerIDLengthAndConfig)},
		{"HandshakeStaysOnOneBackend", udpOnly, withQUIC(testQUICHandshakeStaysOnOneBackend)},
		{"RateLimitsExemptMigrations", udpOnly, withQUIC(testRateLimitsExemptQUICMigrations)},
	})
}

// generateConnectionID returns a connection ID that backend could issue.
func (s *serviceScenario) generateConnectionID(backend netip.Addr) []byte {
	s.t.Helper()
	index := slices.Index(s.Service.BackendAddresses(), backend)
	generator, err := quiclb.NewGenerator(s.Service.QUICRoute(s.Service.Backends[index]), bytes.Clone)
	s.Must(err)
	id, err := generator.GenerateConnectionID()
	s.Must(err)
	return id
}

// buildShortHeaderPacket returns a QUIC packet of an established connection whose destination connection ID is id.
func buildShortHeaderPacket(id []byte) []byte {
	return slices.Concat([]byte{0x41}, id, makePattern(30))
}

// buildLongHeaderPacket returns a QUIC version 1 Initial packet whose destination connection ID is id.
func buildLongHeaderPacket(id []byte) []byte {
	return slices.Concat([]byte{0xc1, 0, 0, 0, 1, byte(len(id))}, id, makePattern(200))
}

// expectQUICRoute fails the test unless quicPacket, sent on flow, is forwarded to the expected backend.
func (s *serviceScenario) expectQUICRoute(flow dataplanetest.Flow, quicPacket []byte, expected netip.Addr) {
	s.t.Helper()
	s.expectPacketOutcome(expected.String(), newDataPacket(flow, 0, quicPacket))
}

func testConnectionIDsRouteWithoutEntries(s *serviceScenario) {
	for _, backend := range s.Service.BackendAddresses() {
		quicPacket := append(buildShortHeaderPacket(s.generateConnectionID(backend)), makePattern(200)...)
		packet := newDataPacket(s.NewFlow(), 0, quicPacket)
		s.expectPacketOutcome(backend.String(), packet.buildFragments(9, 80)...)
		s.expectPacketOutcome(backend.String(), packet, packet.withVLANs(7).withOptions(1))
	}
	s.ExpectEntryCount(0)

	// A connection ID overrides a flow entry. The length bits of its first byte may be random.
	flow := s.MustOpen(dataplanetest.BackendA)
	id := s.generateConnectionID(dataplanetest.BackendB)
	id[0] ^= 0x1f
	s.expectQUICRoute(flow, buildShortHeaderPacket(id), dataplanetest.BackendB)
	s.Restart()
	s.Must(s.Services.UpdateBackends(s.MustPlan(s.Service)))
	s.expectQUICRoute(flow, buildShortHeaderPacket(id), dataplanetest.BackendB)
}

func testUnroutableIDsFallBackToFlowHash(s *serviceScenario) {
	id := s.generateConnectionID(dataplanetest.BackendB)
	unroutable := [][]byte{
		nil, {0x41}, {0xc1, 0, 0, 0, 1}, makePattern(100), buildLongHeaderPacket(nil),
		buildShortHeaderPacket(replaceBytes(id, 0, 0xe0|id[0])), // The config ID is the reserved one.
		buildShortHeaderPacket(replaceBytes(id, 0, 0x20|id[0])), // The config ID is not the service's.
		buildShortHeaderPacket(replaceBytes(id, 4, 99)),         // The server ID is unknown.
		replaceBytes(buildLongHeaderPacket(id), 5, 4),           // The length field truncates the server ID.
	}
	flows := make([]dataplanetest.Flow, len(unroutable))
	for i, quicPacket := range unroutable {
		flows[i] = s.NewFlow()
		s.expectQUICRoute(flows[i], quicPacket, dataplanetest.BackendA)
	}
	// The datagram ends inside the server ID, and the rest of the ID is in the frame's padding.
	truncated := newDataPacket(s.NewFlow(), 0, buildShortHeaderPacket(id)[:5])
	unpadded := truncated.buildFrame()[:ethernetHeaderSize+len(truncated.buildIP())]
	s.expectOutcome(outcomeAdmitted, append(unpadded, id[4:]...))

	s.SetOwner(dataplanetest.BackendC)
	for i, quicPacket := range unroutable {
		s.expectQUICRoute(flows[i], quicPacket, dataplanetest.BackendA)
		s.expectQUICRoute(s.NewFlow(), quicPacket, dataplanetest.BackendC)
	}
	// An ICMP error quotes a reply. The client chose that reply's connection ID, so the ID must be ignored.
	reply := newDataPacket(reverseFlow(flows[0]), 0, buildShortHeaderPacket(id))
	s.expectPacketOutcome(outcomeAdmitted, icmpTooBig.newRouterError(reply, 1300, 100))
}

func testQUICRoutesFollowBackendState(s *serviceScenario) {
	packetForB := buildShortHeaderPacket(s.generateConnectionID(dataplanetest.BackendB))
	packetForC := buildShortHeaderPacket(s.generateConnectionID(dataplanetest.BackendC))
	// The second argument of DrainBackend, FailBackend and RemoveBackend is the backend that flows then hash to.
	s.DrainBackend(dataplanetest.BackendB, dataplanetest.BackendA)
	s.AdvanceAndMaintain(10 * dataplanetest.UDPIdleTimeout)
	s.expectQUICRoute(s.NewFlow(), packetForB, dataplanetest.BackendB)

	s.FailBackend(dataplanetest.BackendC, dataplanetest.BackendA)
	s.expectQUICRoute(s.NewFlow(), packetForC, dataplanetest.BackendA)
	s.FailBackend(netip.Addr{}, dataplanetest.BackendA) // BackendC recovers.
	s.expectQUICRoute(s.NewFlow(), packetForC, dataplanetest.BackendC)

	added := dataplanetest.BackendC.Next()
	s.RemoveBackend(dataplanetest.BackendB, dataplanetest.BackendA)
	s.AddBackend(added) // It reuses BackendB's index in the BPF maps, but has another server ID.
	s.expectQUICRoute(s.NewFlow(), packetForB, dataplanetest.BackendA)
	s.expectQUICRoute(s.NewFlow(), buildShortHeaderPacket(s.generateConnectionID(added)), added)

	s.editService(func(service *spec.Service) { service.Affinity = spec.ByFlow })
	s.expectQUICRoute(s.NewFlow(), packetForC, dataplanetest.BackendA)
}

func testEveryServerIDLengthAndConfig(s *serviceScenario) {
	const configCount = 7
	for length := 1; length <= quiclb.MaxServerIDLength; length++ {
		obsoleteID := s.generateConnectionID(dataplanetest.BackendC)
		s.editService(func(service *spec.Service) {
			service.ServerIDLength = length
			service.QUICConfig = length % configCount
			service.Backends[1].ServerID = spec.ServerID(strings.Repeat("ab", length))
		})
		s.expectQUICRoute(s.NewFlow(), buildShortHeaderPacket(obsoleteID), dataplanetest.BackendA)
		// This packet ends with the last byte of the server ID.
		shortest := buildShortHeaderPacket(s.generateConnectionID(dataplanetest.BackendB))[:2+length]
		s.expectQUICRoute(s.NewFlow(), shortest, dataplanetest.BackendB)
		initial := buildLongHeaderPacket(s.generateConnectionID(dataplanetest.BackendC))
		s.expectQUICRoute(s.NewFlow(), initial, dataplanetest.BackendC)
	}
}

// A client chooses the connection ID of its first packet at random, so that ID may contain a valid server ID.
func testQUICHandshakeStaysOnOneBackend(s *serviceScenario) {
	buildInitialFor := func(backend netip.Addr) []byte { return buildLongHeaderPacket(s.generateConnectionID(backend)) }
	added := dataplanetest.BackendC.Next()
	// The default server ID of a backend is its IPv4 address.
	collidingInitial := buildLongHeaderPacket(slices.Concat([]byte{0}, added.AsSlice(), makePattern(8)))

	// The client's ID becomes routable during the handshake, because a backend is added.
	flow := s.NewFlow()
	s.expectQUICRoute(flow, collidingInitial, dataplanetest.BackendA)
	s.AddBackend(added)
	s.SetOwner(dataplanetest.BackendB)
	s.expectQUICRoute(flow, collidingInitial, dataplanetest.BackendA)
	s.expectQUICRoute(flow, buildInitialFor(dataplanetest.BackendA), dataplanetest.BackendA)

	// The client's ID is routable from the start, and then a second connection starts from the same port.
	flow = s.NewFlow()
	s.expectQUICRoute(flow, collidingInitial, added)
	s.expectQUICRoute(flow, buildLongHeaderPacket(makePattern(8)), added)
	s.expectQUICRoute(flow, buildInitialFor(added), added)

	// The server has issued an ID, and the handshake continues from another port or through another balancer.
	s.expectQUICRoute(s.NewFlow(), buildInitialFor(dataplanetest.BackendC), dataplanetest.BackendC)
	s.SetTracking(spec.NoTracking)
	s.expectQUICRoute(s.NewFlow(), buildInitialFor(dataplanetest.BackendC), dataplanetest.BackendC)
}

// A handshake counts as a new connection. An established connection that migrates to another client port does not,
// but the source filter still applies to it.
func testRateLimitsExemptQUICMigrations(s *serviceScenario) {
	backend := dataplanetest.BackendB
	for _, mode := range []spec.Mode{spec.L2, spec.NAT} {
		s.Service.Mode = mode
		s.setRateLimits(1, 0) // Each client may open one connection per second.
		flow := s.NewFlow()
		s.expectQUICRoute(flow, buildLongHeaderPacket(s.generateConnectionID(backend)), backend)
		s.expectQUICRoute(flow, buildLongHeaderPacket(s.generateConnectionID(backend)), backend)
		secondHandshake := newDataPacket(s.NewFlow(), 0, buildLongHeaderPacket(s.generateConnectionID(backend)))
		s.expectPacketOutcome("over_client_rate", secondHandshake)
		s.expectQUICRoute(s.NewFlow(), buildShortHeaderPacket(s.generateConnectionID(backend)), backend)
		s.AdvanceClock(1)
	}
	s.setDenyList("0.0.0.0/0")
	migration := newDataPacket(s.NewFlow(), 0, buildShortHeaderPacket(s.generateConnectionID(backend)))
	s.expectPacketOutcome("denied", migration)
}
