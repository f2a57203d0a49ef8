//go:build linux

package dataplane_test

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/ip4defrag"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Only the first fragment of a datagram has ports. The XDP program records its backend for the later fragments. An
// early fragment is one that arrives before the first fragment. The program punts it to the slow path, which is code in
// the daemon that holds it until the first fragment arrives. The slow path also fragments packets that exceed the MTU.
//
// A punted packet gets XDP_DROP, and is counted as fragment_held or oversize_split, or as slow_path_busy if the slow
// path cannot accept it. Each test gets a packetFixture (packet_fixture_test.go), which is a VIP with a TCP and a UDP
// service.
func TestFragments(t *testing.T) {
	hasIPv4VIPAndTunnel := func(k forwardingKind) bool { return hasIPv4VIP(k) && isTunnel(k) }
	runPacketTests(t, []packetTest{
		{"InOrderFragmentsFollowTheFlow", isAnyKind, testInOrderFragmentsFollowTheFlow},
		{"DatagramsAreDistinguished", isAnyKind, testDatagramsAreDistinguished},
		{"DatagramKeepsBackendAcrossChange", isAnyKind, testDatagramKeepsBackendAcrossChange},
		{"RemovedServiceDropsFragments", isSameFamilyIPIP, testRemovedServiceDropsFragments},
		{"OutOfOrderFragmentsFollowTheFlow", isAnyKind, testOutOfOrderFragmentsFollowTheFlow},
		{"EarlyFragmentsToLocalVIPAreCopied", isSameFamilyIPIP, testEarlyFragmentsToLocalVIPAreCopied},
		{"OversizeWithoutDFIsFragmented", hasIPv4VIP, testOversizeWithoutDFIsFragmented},
		{"OversizeFragmentsAreRefragmented", hasIPv4VIPAndTunnel, testOversizeFragmentsAreRefragmented},
		{"BadHeaderChecksumIsNotFragmented", hasIPv4VIP, testBadHeaderChecksumIsNotFragmented},
	})
}

// No slow path runs in this test, so the XDP program alone must forward the fragments.
func testInOrderFragmentsFollowTheFlow(f *packetFixture) {
	type route struct {
		backend    netip.Addr
		sourcePort uint16
		flowLabel  uint32
	}
	for index := range 30 {
		id := uint16(index % 3) // The identification repeats, as it does on a busy client.
		for _, flow := range f.getFlows(index) {
			backend := f.mustFindBackend(flow)
			datagram := newRequest(flow, flagACK, 4000)
			for _, packet := range []ipPacket{datagram, datagram.withOptions(2), datagram.withVLANs(1, 2)} {
				routes := map[route]bool{}
				for _, fragment := range packet.buildFragments(id, 1328) {
					delivered := f.mustForward(fragment)
					routes[route{delivered.backend, delivered.sourcePort, delivered.outer.flowLabel}] = true
					if delivered.backend != backend || len(routes) > 1 {
						f.t.Fatalf("the fragments took the routes %v, expected one route to %s", routes, backend)
					}
				}
			}
		}
	}
}

func testDatagramsAreDistinguished(f *packetFixture) {
	fragments := newRequest(f.getUDPFlow(0), 0, 100).buildFragments(7, 64)
	second := fragments[1]
	otherVIP := second
	otherVIP.destination = f.addVIP(f.t, f.forwardingKind).vip
	unrelated := []ipPacket{otherVIP, second.withoutDF(second.id + 1), second.withSource(second.source.Next())}
	if f.vip.Is4() { // In IPv6 the protocol is not part of a datagram's identity.
		otherProtocol := second
		otherProtocol.protocol = layers.IPProtocolTCP
		unrelated = append(unrelated, otherProtocol)
	}

	backend := f.mustForward(fragments[0]).backend
	f.expectDropped("slow_path_busy", unrelated...) // No first fragment matches, and no slow path is running.
	f.expectBackend(backend, second)
}

func testDatagramKeepsBackendAcrossChange(f *packetFixture) {
	backends := f.tcpService.BackendAddresses()
	fragments := newRequest(f.getTCPFlow(0), flagACK, 100).buildFragments(1, 48)
	f.drainAllExcept(f.tcpService, backends[0])
	f.expectBackend(backends[0], fragments[0])
	f.drainAllExcept(f.tcpService, backends[1])
	f.expectBackend(backends[0], fragments[1])
}

// The backend that was recorded for a datagram must not be used after its service is removed, because its record in the
// BPF maps may already belong to another service.
func testRemovedServiceDropsFragments(f *packetFixture) {
	fragments := newRequest(f.getTCPFlow(0), flagACK, 100).buildFragments(1, 64)
	f.mustForward(fragments[0])
	f.Services.Remove(f.tcpService.Address)
	f.expectDropped("no_service", fragments[1])
}

// expectFragmentsDelivered sends fragments in the given order, and fails the test unless all of them reach backend.
// Those that precede the fragment with offset 0 must come from the slow path, and the rest from the XDP program.
func (s *slowPathFixture) expectFragmentsDelivered(backend netip.Addr, fragments []ipPacket) {
	s.t.Helper()
	firstIndex := slices.IndexFunc(fragments, func(p ipPacket) bool { return p.fragment.byteOffset == 0 })
	held := slices.Clone(fragments[:firstIndex])
	s.expectDropped("fragment_held", held...)
	s.expectBackend(backend, fragments[firstIndex:]...)
	for len(held) > 0 {
		delivered := s.mustReceiveDelivery()
		index := slices.IndexFunc(held, delivered.matchesPacket)
		if index < 0 || delivered.backend != backend {
			s.t.Fatalf("the slow path sent %.80x to %s, expected a held fragment to %s",
				delivered.packet, delivered.backend, backend)
		}
		held = slices.Delete(held, index, index+1)
	}
}

func testOutOfOrderFragmentsFollowTheFlow(f *packetFixture) {
	slowPath := f.startSlowPath()
	random := rand.New(rand.NewPCG(1, 2))
	before := f.readCounters()
	f.editNextHops(func(nextHop *plan.NextHop) {
		nextHop.VLAN = 12
		nextHop.MTU = jumboMTU
	})
	for index := range 24 {
		flow := f.getFlows(index)[index%2]
		id := uint16(index)
		datagram := newRequest(flow, flagACK, 4000)
		fragments := [][]ipPacket{
			datagram.buildFragments(id, 1328),
			datagram.withVLANs(3).withOptions(1).buildFragments(id, 400),
			newRequest(flow, flagACK, 20000).buildFragments(id, 8800),
		}[index%3]
		slices.Reverse(fragments)
		if index >= 6 {
			random.Shuffle(len(fragments), func(i, j int) { fragments[i], fragments[j] = fragments[j], fragments[i] })
		}
		slowPath.expectFragmentsDelivered(f.mustFindBackend(flow), fragments)
	}
	if deltas := f.readCounters().subtract(before); len(deltas) != 1 {
		f.t.Errorf("the counters increased by %v, expected only fragment_held", deltas)
	}
	slowPath.expectNothingSent()
}

// A local VIP is also one of the host's own addresses. Before its first fragment arrives, a datagram to it may be for
// the host or for a service. The host gets each early fragment, and the slow path holds a copy.
func testEarlyFragmentsToLocalVIPAreCopied(f *packetFixture) {
	slowPath := f.startSlowPath()
	before := f.readCounters()
	f.setVIPLocal(true)
	forHost := newRequest(f.getFlowToPort(spec.UDP, 123), 0, 100).buildFragments(1, 64)
	forService := newRequest(f.getUDPFlow(0), 0, 100).buildFragments(2, 64)
	for _, fragment := range []ipPacket{forHost[1], forHost[0], forService[1]} {
		frame := fragment.buildFrame()
		if actual := f.mustRun(frame, xdp.VerdictPass); !bytes.Equal(actual, frame) {
			f.t.Errorf("the host received %x, expected %x", actual, frame)
		}
	}
	backend := f.mustForward(forService[0]).backend
	delivered := slowPath.mustReceiveDelivery()
	if delivered.backend != backend || !delivered.matchesPacket(forService[1]) {
		f.t.Errorf("the slow path sent %x to %s, expected the service's second fragment to %s",
			delivered.packet, delivered.backend, backend)
	}
	f.expectCounterDeltas(before, counterValues{"fragment_held": 2})
}

// expectReassembly fails the test unless backend can reassemble the original IPv4 packet. It first uses the fragments
// in forwarded, which the XDP program sent itself, and then reads the rest from the slow path.
func (s *slowPathFixture) expectReassembly(backend netip.Addr, original ipPacket, forwarded ...delivery) {
	s.t.Helper()
	defragmenter := ip4defrag.NewIPv4Defragmenter()
	var reassembled *layers.IPv4
	for index := 0; reassembled == nil; index++ {
		if index == len(forwarded) {
			forwarded = append(forwarded, s.mustReceiveDelivery())
		}
		delivered := forwarded[index]
		header := &layers.IPv4{}
		s.Must(header.DecodeFromBytes(delivered.packet, gopacket.NilDecodeFeedback))
		if delivered.backend != backend || int(header.Length) > s.getInnerMTU() || !hasValidChecksum(header) ||
			header.TTL != original.ttl-1 || header.TOS != original.trafficClass || header.Id != original.id ||
			len(header.Options) != len(original.options) {
			s.t.Fatalf("backend %s received %.80x, expected backend %s to receive a fragment of %.80x",
				delivered.backend, delivered.packet, backend, original.buildIP())
		}
		var err error
		reassembled, err = defragmenter.DefragIPv4(header)
		s.Must(err)
	}
	if !bytes.Equal(reassembled.Payload, original.payload) {
		s.t.Fatalf("the reassembled payload (%d bytes) differs from the original (%d bytes)",
			len(reassembled.Payload), len(original.payload))
	}
}

// expectFragmentation sends the oversize packet, and fails the test unless the slow path sends it to backend in
// fragments.
func (s *slowPathFixture) expectFragmentation(backend netip.Addr, oversize ipPacket) {
	s.t.Helper()
	s.expectDropped("oversize_split", oversize)
	s.expectReassembly(backend, oversize)
}

func testOversizeWithoutDFIsFragmented(f *packetFixture) {
	slowPath := f.startSlowPath()
	mtu := f.getInnerMTU()
	for _, flow := range f.getFlows(0) {
		backend := f.mustFindBackend(flow)
		f.expectBackend(backend, newRequestOfSize(flow, mtu).withoutDF(1))
		for id, packet := range []ipPacket{
			newRequestOfSize(flow, mtu+1),
			newRequestOfSize(flow, max(1500, mtu+2)),
			newRequestOfSize(flow, jumboMTU),
			newRequestOfSize(flow, 3001).withOptions(2).withVLANs(1, 2).withTrafficClass(0xb9).withTTL(2),
			icmpPortUnreachable.newRouterError(newReply(flow, 2000), 0, 2000),
		} {
			slowPath.expectFragmentation(backend, packet.withoutDF(uint16(id)))
		}
	}
}

// A client on Ethernet sends fragments of 1,500 bytes, which exceed the MTU of every tunnel.
func testOversizeFragmentsAreRefragmented(f *packetFixture) {
	slowPath := f.startSlowPath()
	random := rand.New(rand.NewPCG(3, 4))
	for index := range 12 {
		flow := f.getUDPFlow(index)
		datagram := newRequest(flow, 0, 4000).withoutDF(uint16(index))
		fragments := datagram.buildFragments(datagram.id, 1480)
		var forwarded []delivery
		for _, i := range random.Perm(len(fragments)) {
			verdict, output := f.RunFrame(fragments[i].buildFrame())
			if verdict == xdp.VerdictTransmit {
				forwarded = append(forwarded, f.mustDecode(output))
			}
		}
		slowPath.expectReassembly(f.mustFindBackend(flow), datagram, forwarded...)
	}
}

// Fragmenting a corrupt packet would give its fragments valid header checksums.
func testBadHeaderChecksumIsNotFragmented(f *packetFixture) {
	slowPath := f.startSlowPath()
	frame := newRequestOfSize(f.getUDPFlow(0), 2000).withoutDF(1).buildFrame()
	frame[frameOffsetIPv4Checksum] ^= 0xff
	f.mustRun(frame, xdp.VerdictDrop)
	slowPath.flushEvents()
	slowPath.expectNothingSent()
}
