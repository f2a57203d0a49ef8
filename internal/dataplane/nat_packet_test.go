//go:build linux

package dataplane_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// These tests cover how the XDP program rewrites packets in mode nat. A natFixture (nat_fixture_test.go) is a VIP with
// a TCP and a UDP service in mode nat. The outside flow of a connection is its 5-tuple on the client side, and the
// inside flow is its 5-tuple on the backend side. A template builds an equivalent packet for either flow, so it gives
// both the input and the expected output.
//
// The slow path is the code in the daemon that handles the packets that the XDP program punts to user space.

func TestNATPackets(t *testing.T) {
	runNATTests(t, []natTest{
		{"AddressesAreTranslated", testNATAddressesAreTranslated},
		{"BackendPortIsTranslated", testNATBackendPortIsTranslated},
		{"ChecksumsOfRandomPackets", testNATChecksumsOfRandomPackets},
		{"ZeroChecksums", testNATZeroChecksums},
		{"ReplyUsesClientLink", testNATReplyUsesClientLink},
		{"TTLAndMTU", testNATTTLAndMTU},
		{"ICMPErrors", testNATICMPErrors},
		{"Fragments", testNATFragments},
		{"OversizeWithoutDF", testNATOversizeWithoutDF},
		{"HostTrafficIsPassed", testNATHostTrafficIsPassed},
		{"MutatedFrames", testNATMutatedFrames},
	})
}

func testNATAddressesAreTranslated(f *natFixture) {
	portRange := f.addService("8000-8999/tcp")
	portRange.PreserveClient = f.preservesClient
	f.installService(portRange)
	for flow, service := range map[dataplanetest.Flow]spec.Service{
		f.getTCPFlow(0):                 f.tcpService,
		f.getUDPFlow(0):                 f.udpService,
		f.getFlowToPort(spec.TCP, 8443): portRange,
	} {
		conn := f.mustOpen(flow)
		port := flow.VIP.Port()
		if !hasBackend(service, conn.getBackend()) || conn.inside.VIP.Port() != port {
			f.t.Errorf("flow %v went to %s, expected port %d of a backend of %s", flow, conn.inside.VIP, port, service)
		}
		source := conn.inside.Client
		expectedSource := flow.Client
		if !f.preservesClient {
			expectedSource = netip.AddrPortFrom(getBalancerAddress(f.vip), source.Port())
		}
		if source != expectedSource {
			f.t.Errorf("flow %v got the source %s, expected %s", flow, source, expectedSource)
		}
		entry := f.listEntries()[flow]
		if entry.SNATSource != source || entry.Backend.Addr != conn.getBackend() || entry.BackendPort != port {
			f.t.Errorf("the listed entry %+v does not match the connection %v", entry, conn)
		}
	}
	if actual := f.ReadState(f.tcpService.Address).Traffic; actual.Connections != 1 || actual.Packets != 2 {
		f.t.Errorf("the service counted %+v for a handshake, expected 1 connection and 2 packets", actual)
	}
}

func testNATBackendPortIsTranslated(f *natFixture) {
	const backendPort = 8080
	f.editServices(func(service *spec.Service) {
		service.Backends = slices.Clone(service.Backends)
		for i := range service.Backends {
			service.Backends[i].Address.Port = backendPort
		}
	})
	for _, flow := range f.getFlows(0) {
		conn := f.mustOpen(flow)
		listedPort := f.listEntries()[flow].BackendPort
		if conn.inside.VIP.Port() != backendPort || listedPort != backendPort {
			f.t.Errorf("flow %v went to %s and is listed with port %d, expected port %d",
				flow, conn.inside.VIP, listedPort, backendPort)
		}
		f.mustSendRequest(conn, newErrorTemplate(icmpTooBig, newSizeTemplate(100), 98))
		f.mustSendReply(conn, newErrorTemplate(icmpPortUnreachable, newSizeTemplate(100), 98))
	}
}

// makeEdgeCaseBytes returns random bytes of which two thirds are 0x00 or 0xff, to cause carries in checksums.
func makeEdgeCaseBytes(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = []byte{0, 0xff, byte(random.Uint32())}[random.IntN(3)]
	}
	return data
}

func testNATChecksumsOfRandomPackets(f *natFixture) {
	random := rand.New(rand.NewPCG(1, 2))
	for index := range 100 {
		flow := f.getFlows(0)[index%2]
		client := flow.Client.Addr().AsSlice()
		copy(client[1:], makeEdgeCaseBytes(random, len(client)-1))
		flow.Client = netip.AddrPortFrom(convertIP(client), binary.BigEndian.Uint16(makeEdgeCaseBytes(random, 2)))
		conn := f.mustConnect(flow, emptySYN)
		for range 10 {
			optionCount := random.IntN(6) * random.IntN(2)
			ttl := uint8(4 + random.IntN(252))
			trafficClass := uint8(random.Uint32())
			data := makeEdgeCaseBytes(random, random.IntN(1<<random.IntN(11)))
			template := newDataTemplate(data).withEdit(func(p ipPacket) ipPacket {
				return p.withOptions(optionCount).withTTL(ttl).withTrafficClass(trafficClass)
			})
			quoteSize := getIPHeaderSize(f.vip) + 8*optionCount + 8 + 2*random.IntN(100)
			f.mustSendBothWays(conn, template, newErrorTemplate(icmpTooBig, template, quoteSize))
		}
	}
}

// newZeroChecksumTemplate returns a template whose two data bytes make the transport checksum zero for flow.
func newZeroChecksumTemplate(flow dataplanetest.Flow) packetTemplate {
	checksumOffset := map[spec.Protocol]int{spec.TCP: 16, spec.UDP: udpChecksumOffset}[flow.Protocol]
	return newDataTemplate(newDataPacket(flow, flagACK, []byte{0, 0}).payload[checksumOffset:][:2])
}

// UDP transmits a computed checksum of zero as 0xffff. A transmitted zero means that there is no checksum.
func testNATZeroChecksums(f *natFixture) {
	for _, flow := range f.getFlows(0) {
		conn := f.mustOpen(flow)
		for _, side := range []dataplanetest.Flow{conn.inside, conn.outside} {
			template := newZeroChecksumTemplate(side)
			payload := template(side).payload
			if flow.Protocol == spec.UDP && readUint16(payload[udpChecksumOffset:]) != 0xffff {
				f.t.Fatalf("the test's datagram %x does not have the checksum ffff", payload)
			}
			withOption := template.withEdit(func(p ipPacket) ipPacket { return p.withOptions(1) })
			f.mustSendBothWays(conn, template, withOption, newErrorTemplate(icmpPortUnreachable, template, 99))
		}
	}
	withoutChecksum := newDataTemplate(makePattern(9)).withEdit(func(p ipPacket) ipPacket {
		return p.withPayloadBytes(udpChecksumOffset, 0, 0)
	})
	conn := f.mustOpen(f.getUDPFlow(1))
	f.mustSendBothWays(conn, withoutChecksum, newErrorTemplate(icmpPortUnreachable, withoutChecksum, 99))
}

// A reply goes to the VLAN and the MAC address from which the client's latest packet came.
func testNATReplyUsesClientLink(f *natFixture) {
	const backendVLAN = 20
	template := newDataTemplate(makePattern(30))
	for index, vlanID := range []uint16{0, backendVLAN} {
		f.editNextHops(func(nextHop *plan.NextHop) { nextHop.VLAN = vlanID })
		conn := f.mustOpen(f.getTCPFlow(index))
		reply := template(reverseFlow(conn.inside))
		for _, clientVLANs := range [][]uint16{{10}, nil} {
			f.mustSendRequest(conn, template.withEdit(func(p ipPacket) ipPacket { return p.withVLANs(clientVLANs...) }))
			expected := buildExpectedReply(conn, template).withVLANs(clientVLANs...)
			f.expectTranslation(reply, expected)
			f.expectTranslation(reply.withVLANs(backendVLAN), expected)
		}
	}

	otherRouterMAC := [6]byte{2, 0, 0, 0, 0, 0xfd}
	conn := f.mustOpen(f.getTCPFlow(2))
	reply := template(reverseFlow(conn.inside))
	f.mustSendRequest(conn, template.withEdit(func(p ipPacket) ipPacket { return p.withSourceMAC(otherRouterMAC) }))
	f.expectTranslation(reply, buildExpectedReply(conn, template).withDestinationMAC(otherRouterMAC))
	f.expectPassed(reply.withDestinationMAC(otherRouterMAC))

	// An entry stores only one VLAN tag, so a double-tagged packet cannot open a connection.
	f.expectDropped("no_connection", emptySYN(f.getTCPFlow(3)).withVLANs(1, 2))
}

func testNATTTLAndMTU(f *natFixture) {
	const backendMTU = 1400
	const clientMTU = dataplanetest.LinkMTU
	f.editNextHops(func(nextHop *plan.NextHop) { nextHop.MTU = backendMTU })
	for _, flow := range f.getFlows(0) {
		conn := f.mustOpen(flow)
		f.mustSendBothWays(conn, emptyACK.withEdit(func(p ipPacket) ipPacket { return p.withTTL(2) }))
		f.mustSendRequest(conn, newSizeTemplate(backendMTU))
		f.mustSendReply(conn, newSizeTemplate(clientMTU))
		for direction, mtu := range map[dataplanetest.Flow]int{flow: backendMTU, reverseFlow(conn.inside): clientMTU} {
			f.expectTimeExceeded(newRequest(direction, flagACK, 9).withTTL(1))
			f.expectTooBig(newRequestOfSize(direction, mtu+1), mtu)
			f.expectDropped("ttl_expired", tooBigError(direction).withTTL(1))
		}
	}
}

func testNATICMPErrors(f *natFixture) {
	const elapsedSeconds = 5
	headerSize := getIPHeaderSize(f.vip)
	quoted := newSizeTemplate(1000)
	for _, flow := range f.getFlows(0) {
		conn := f.mustConnect(flow, emptySYN)
		before := f.listEntries()[flow]
		f.AdvanceClock(elapsedSeconds)
		for _, kind := range icmpErrorKinds {
			// The quoted packet ends before, directly after or beyond its TCP checksum.
			for _, transportSize := range []int{8, 16, 18, 19, 20, 500} {
				f.mustSendBothWays(conn, newErrorTemplate(kind, quoted, headerSize+transportSize))
			}
		}
		firstFragment := quoted.withEdit(func(p ipPacket) ipPacket { return p.buildFragments(1, 64)[0] })
		f.mustSendBothWays(conn, newErrorTemplate(icmpTimeExceeded, firstFragment, 500))
		after := f.listEntries()[flow]
		if after.Phase != before.Phase || after.SecondsLeft != before.SecondsLeft-elapsedSeconds {
			f.t.Errorf("ICMP errors refreshed the entry: it was %+v, and is %+v after %d s",
				before, after, elapsedSeconds)
		}

		withoutPorts := newErrorTemplate(icmpTooBig, newSizeTemplate(100), headerSize+3)
		f.expectDropped("short_quote", withoutPorts(flow))
		f.expectPassed(withoutPorts(reverseFlow(conn.inside)))
	}
	f.expectDropped("no_connection", tooBigError(f.getTCPFlow(1)))
}

// expectFragmentsOf fails the test unless frames are valid fragments that share one identification and reassemble to
// the expected packet.
func (f *natFixture) expectFragmentsOf(expected ipPacket, frames [][]byte) {
	f.t.Helper()
	reassembled := make([]byte, len(expected.payload))
	keys := map[datagramKey]bool{}
	totalSize := 0
	for _, data := range frames {
		frame, headers := parseRawFrame(data)
		if headers.totalLength > dataplanetest.LinkMTU {
			f.t.Fatalf("a fragment has %d bytes, which exceeds the MTU", headers.totalLength)
		}
		paddingSize := len(frame.payload) - headers.totalLength
		payload := headers.payload[:len(headers.payload)-paddingSize]
		offsetField := readUint16(frame.payload[selectByFamily(f.vip, 6, 42):])
		byteOffset := selectByFamily(f.vip, (offsetField&0x1fff)*8, offsetField&^7)

		fragment := expected.withoutDF(uint16(headers.id)).withPayload(payload)
		fragment.fragment = &fragmentFields{byteOffset: byteOffset, hasMore: headers.hasMoreFragments}
		f.expectFrame(data, fragment)
		totalSize += copy(reassembled[byteOffset:], payload)
		keys[headers.datagramKey] = true
	}
	if !bytes.Equal(reassembled, expected.payload) || totalSize != len(reassembled) || len(keys) != 1 {
		f.t.Fatalf("the fragments have %d of %d bytes and the keys %v:\nactual   %.60x\nexpected %.60x",
			totalSize, len(reassembled), keys, reassembled, expected.payload)
	}
}

// collectOutput sends packets, and returns the first frameCount frames that the program or the slow path transmits.
func (s *slowPathFixture) collectOutput(frameCount int, packets ...ipPacket) (frames [][]byte) {
	s.t.Helper()
	for _, packet := range packets {
		verdict, output := s.RunFrame(packet.buildFrame())
		if verdict == xdp.VerdictTransmit {
			frames = append(frames, bytes.Clone(output))
		}
	}
	for len(frames) < frameCount {
		frames = append(frames, mustReceive(s.t, s.sentFrames).data)
	}
	return frames
}

func testNATFragments(f *natFixture) {
	slowPath := f.startSlowPath()
	template := newDataTemplate(makePattern(4000))
	var id uint16
	sendFragments := func(flow dataplanetest.Flow, order []int) [][]byte {
		id++
		fragments := template(flow).buildFragments(id, 1200)
		var reordered []ipPacket
		for _, i := range order {
			reordered = append(reordered, fragments[i])
		}
		return slowPath.collectOutput(len(order), reordered...)
	}
	for index, order := range [][]int{{0, 1, 2, 3}, {3, 2, 1, 0}, {2, 0, 3, 1}} {
		for _, flow := range f.getFlows(index) {
			if flow.Protocol == spec.TCP { // For UDP, the fragmented datagram itself creates the entry.
				f.mustOpen(flow)
			}
			requestFrames := sendFragments(flow, order)
			conn := f.mustConnect(flow, emptyACK)
			f.expectFragmentsOf(f.buildExpectedRequest(conn, template), requestFrames)
			f.expectFragmentsOf(buildExpectedReply(conn, template), sendFragments(reverseFlow(conn.inside), order))
		}
	}
}

func testNATOversizeWithoutDF(f *natFixture) {
	if f.vip.Is6() {
		return // In IPv6, only the sender fragments a packet.
	}
	slowPath := f.startSlowPath()
	template := newSizeTemplate(2000).withEdit(func(p ipPacket) ipPacket { return p.withoutDF(7) })
	requestFrames := slowPath.collectOutput(2, template(f.getUDPFlow(0)))
	conn := f.mustConnect(f.getUDPFlow(0), emptySYN)
	f.expectFragmentsOf(f.buildExpectedRequest(conn, template), requestFrames)
	replyFrames := slowPath.collectOutput(2, template(reverseFlow(conn.inside)))
	f.expectFragmentsOf(buildExpectedReply(conn, template), replyFrames)
	slowPath.expectNothingSent()
}

// A packet that differs from a backend's reply in any part of the 5-tuple belongs to the host.
func testNATHostTrafficIsPassed(f *natFixture) {
	conn := f.mustOpen(f.getTCPFlow(0))
	source := conn.inside.Client
	backend := conn.inside.VIP
	unreachable := newErrorTemplate(icmpPortUnreachable, newSizeTemplate(100), 99)
	for _, other := range []dataplanetest.Flow{
		{Client: source, VIP: backend, Protocol: spec.UDP},
		{Client: netip.AddrPortFrom(source.Addr(), 40000), VIP: backend, Protocol: spec.TCP},
		{Client: netip.AddrPortFrom(source.Addr().Next(), source.Port()), VIP: backend, Protocol: spec.TCP},
		{Client: source, VIP: netip.AddrPortFrom(backend.Addr(), 81), Protocol: spec.TCP},
		{Client: source, VIP: netip.AddrPortFrom(backend.Addr().Next(), backend.Port()), Protocol: spec.TCP},
	} {
		f.expectPassed(newReply(other, 0), unreachable(reverseFlow(other)))
		f.expectPassed(newReply(other, 100).buildFragments(1, 64)...)
	}
	f.expectPassed(icmpEchoRequest.newPacket(backend.Addr(), source.Addr(), 1, nil))
}
