//go:build linux

package dataplane_test

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// These tests cover forwarding by the XDP program in the modes l2 (MAC rewriting), ipip (IP in IP) and gue (Generic UDP
// Encapsulation). Each test gets a packetFixture (packet_fixture_test.go), which is a VIP with a TCP and a UDP service.
// Its mustForward checks that a backend receives the packet intact.

func TestForwarding(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"PacketsAreCountedPerBackend", isAnyKind, testPacketsAreCountedPerBackend},
		{"IPv4ChecksumIsUpdatedWithTTL", isIPv4InIPv4, testIPv4ChecksumIsUpdatedWithTTL},
		{"GUEChecksumIsValid", isGUEOverIPv6, testGUEChecksumIsValid},
		{"ZeroGUEChecksumIsSentAsOnes", isGUEOverIPv6, testZeroGUEChecksumIsSentAsOnes},
		{"PaddingIsNotEncapsulated", isTunnel, testPaddingIsNotEncapsulated},
		{"TrafficClassIsCopied", isAnyKind, testTrafficClassIsCopied},
		{"OuterHeadersCarryFlowEntropy", hasEntropyField, testOuterHeadersCarryFlowEntropy},
		{"JumboFramesAreForwarded", isAnyKind, testJumboFramesAreForwarded},
		{"JumboTrailerIsNotEncapsulated", isTunnel, testJumboTrailerIsNotEncapsulated},
		{"VLANTagsAreReplaced", isAnyKind, testVLANTagsAreReplaced},
		{"NextHopChangeTakesEffect", isAnyKind, testNextHopChangeTakesEffect},
		{"EgressInterfaceFollowsNextHop", isAnyKind, testEgressInterfaceFollowsNextHop},
		{"DropsWithoutNextHopOrBackend", isAnyKind, testDropsWithoutNextHopOrBackend},
		{"DropsWithoutHeadroom", isTunnel, testDropsWithoutHeadroom},
	})
}

func testPacketsAreCountedPerBackend(f *packetFixture) {
	for _, service := range f.listServices() {
		var expectedTotal servicemap.Traffic
		expectedByBackend := map[netip.Addr]servicemap.Traffic{}
		for index := range 300 {
			flow := dataplanetest.NewFlow(service.Address, index)
			for _, flags := range []dataplanetest.TCPFlags{flagSYN, flagSYN | flagACK, flagACK} {
				packet := newRequest(flow, flags, index).withOptions(index % 2)
				backend := f.mustForward(packet).backend
				isFirst := flags == flagSYN // Only a flow's first packet counts as a connection.
				expectedByBackend[backend] = addPacket(expectedByBackend[backend], packet.buildIP(), isFirst)
				expectedTotal = addPacket(expectedTotal, packet.buildIP(), isFirst)
			}
		}
		if actual := f.ReadState(service.Address).Traffic; actual != expectedTotal {
			f.t.Errorf("service %s counted %+v, expected %+v", service, actual, expectedTotal)
		}
		for _, backend := range service.BackendAddresses() {
			actual := f.readBackendTraffic(service, backend)
			if actual != expectedByBackend[backend] || actual.Connections < 40 {
				f.t.Errorf("backend %s counted %+v, expected %+v with about 75 connections",
					backend, actual, expectedByBackend[backend])
			}
		}
	}
}

// Varying the IP identification makes the header checksum take every value.
func testIPv4ChecksumIsUpdatedWithTTL(f *packetFixture) {
	packet := newRequest(f.getTCPFlow(0), flagACK, 6)
	for id := range 1 << 16 {
		packet.id = uint16(id)
		frame := packet.buildFrame()
		f.mustForwardFrame(frame, packet)
		if readUint16(frame[frameOffsetIPv4Checksum:]) == 0 {
			// In one's complement, 0xffff is an equally valid encoding of zero.
			f.mustForwardFrame(replaceBytes(frame, frameOffsetIPv4Checksum, 0xff, 0xff), packet)
		}
	}
}

// The program derives the outer UDP checksum from the inner checksum if it can, and otherwise sums the whole packet.
func testGUEChecksumIsValid(f *packetFixture) {
	f.enableJumboFrames()
	sizes := []int{1300, 3400, 3500, 4097, 8191, 8800}
	for size := range 300 {
		sizes = append(sizes, size)
	}
	for _, size := range sizes {
		tcp := newRequest(f.getTCPFlow(size), flagACK, size)
		udp := newRequest(f.getUDPFlow(size), 0, size)
		packets := []ipPacket{
			tcp, udp, tcp.withOptions(2), udp.withOptions(1), tcp.withVLANs(7), tcp.withTrafficClass(0xff),
			udp.withPayloadBytes(udpChecksumOffset, 0, 0),          // The inner checksum is absent.
			udp.withPayload(slices.Concat(udp.payload, []byte{9})), // One byte is beyond the UDP length.
			icmpPortUnreachable.newRouterError(newReply(f.getUDPFlow(size), size), 0, jumboMTU),
		}
		for _, packet := range append(packets, udp.buildFragments(uint16(size), max(8, size/16*8))...) {
			f.mustForward(packet)
		}
	}
}

func testZeroGUEChecksumIsSentAsOnes(f *packetFixture) {
	getOuterChecksum := func(packet ipPacket) []byte {
		return f.mustForward(packet).outer.payload[udpChecksumOffset:][:2]
	}
	// The inner checksum and the two data bytes after it are zero.
	packet := newRequest(f.getUDPFlow(0), 0, 2).withPayloadBytes(udpChecksumOffset, 0, 0, 0, 0)
	// Writing a checksum into the data that it covers makes the new checksum zero.
	packet = packet.withPayloadBytes(udpChecksumOffset+2, getOuterChecksum(packet)...)
	if actual := getOuterChecksum(packet); !bytes.Equal(actual, []byte{0xff, 0xff}) {
		f.t.Errorf("the outer UDP checksum is %x, expected ffff", actual)
	}
}

func testPaddingIsNotEncapsulated(f *packetFixture) {
	for _, flow := range f.getFlows(0) {
		small := newRequest(flow, flagACK, 0)
		largest := newRequestOfSize(flow, f.getInnerMTU())
		for _, packet := range []ipPacket{small, small.withOptions(1), small.withVLANs(5), largest} {
			for _, paddingSize := range []int{0, 1, 4, 100} {
				f.mustForwardFrame(append(packet.buildFrame(), bytes.Repeat([]byte{0xee}, paddingSize)...), packet)
			}
		}
	}
}

// The inner packet keeps its DSCP and ECN bits, and a tunnel's outer header gets a copy of them.
func testTrafficClassIsCopied(f *packetFixture) {
	for trafficClass := range 256 {
		packet := newRequest(f.getTCPFlow(trafficClass), flagACK, 0).withTrafficClass(uint8(trafficClass))
		actual := f.mustForward(packet).outer.trafficClass
		if f.mode != spec.L2 && actual != packet.trafficClass {
			f.t.Fatalf("the outer traffic class is %#x, expected %#x", actual, trafficClass)
		}
	}
}

// hasEntropyField reports whether the outer headers have a UDP source port or an IPv6 flow label.
func hasEntropyField(k forwardingKind) bool {
	return k.mode == spec.GUE || isTunnel(k) && k.backendIPVersion == 6
}

// Receive-side scaling and ECMP hash only the outer headers. The outer source port and flow label must therefore be
// constant within a flow, and evenly distributed over the flows of each backend.
func testOuterHeadersCarryFlowEntropy(f *packetFixture) {
	const flowCount = 6400
	const bucketCount = 8
	type bucket struct {
		backend netip.Addr
		field   string
		index   uint32
	}
	histogram := map[bucket]int{}
	for index := range flowCount {
		first := f.mustForward(newRequest(f.getTCPFlow(index), flagSYN, 0))
		if index < 100 {
			second := f.mustForward(newRequest(f.getTCPFlow(index), flagACK, 99).withOptions(1))
			if second.sourcePort != first.sourcePort || second.outer.flowLabel != first.outer.flowLabel {
				f.t.Fatalf("the outer source port or flow label of flow %d changed between packets", index)
			}
		}
		if f.mode == spec.GUE {
			portOffset := uint32(first.sourcePort - gueFirstSourcePort)
			histogram[bucket{first.backend, "low bits of the source port", portOffset % bucketCount}]++
			histogram[bucket{first.backend, "high bits of the source port", portOffset * bucketCount >> 14}]++
		}
		if f.backendIPVersion == 6 {
			label := first.outer.flowLabel
			histogram[bucket{first.backend, "low bits of the flow label", label % bucketCount}]++
			histogram[bucket{first.backend, "high bits of the flow label", label * bucketCount >> 20}]++
		}
	}
	mean := flowCount / bucketCount / len(f.tcpService.Backends)
	for key, count := range histogram {
		if count < mean*2/3 || count > mean*4/3 {
			f.t.Errorf("backend %s, %s: bucket %d has %d flows, expected about %d",
				key.backend, key.field, key.index, count, mean)
		}
	}
}

func testJumboFramesAreForwarded(f *packetFixture) {
	f.enableJumboFrames()
	innerMTU := jumboMTU - f.overhead
	sizes := []int{1501, 4096, 7600, 7601, innerMTU}
	// The first buffer of a multi-buffer frame ends at about 3,500 bytes.
	for size := 3440; size < 3540; size++ {
		sizes = append(sizes, size)
	}
	for _, flow := range f.getFlows(0) {
		backend := f.mustFindBackend(flow)
		for _, size := range sizes {
			packet := newRequestOfSize(flow, size)
			f.expectBackend(backend, packet, packet.withVLANs(3))
			f.expectFrameDropped("malformed", packet.buildFrame()[:ethernetHeaderSize+size-1])
		}
		f.expectTooBig(newRequestOfSize(flow, innerMTU+1), innerMTU)
	}
}

func testJumboTrailerIsNotEncapsulated(f *packetFixture) {
	f.enableJumboFrames()
	for _, size := range []int{100, 3000, 4000, 8900} {
		untagged := newRequestOfSize(f.getTCPFlow(0), size)
		for _, packet := range []ipPacket{untagged, untagged.withVLANs(3)} {
			f.mustForwardFrame(append(packet.buildFrame(), makePattern(jumboMTU-size)...), packet)
		}
	}
}

// The program removes up to two tags, and adds the next hop's tag.
func testVLANTagsAreReplaced(f *packetFixture) {
	for _, egressVLAN := range []uint16{0, 1, 0x123, 4094} {
		f.editNextHops(func(nextHop *plan.NextHop) { nextHop.VLAN = egressVLAN })
		for _, flow := range f.getFlows(int(egressVLAN)) {
			backend := f.mustFindBackend(flow)
			for _, ingressVLANs := range [][]uint16{nil, {0}, {100}, {100, 200}} {
				f.expectBackend(backend,
					newRequest(flow, flagACK, 0).withVLANs(ingressVLANs...),
					newRequest(flow, flagACK, 33).withVLANs(ingressVLANs...).withOptions(2),
					newRequestOfSize(flow, f.getInnerMTU()).withVLANs(ingressVLANs...),
					newTooBigForReply(flow).withVLANs(ingressVLANs...))
			}
			f.expectPassed(newRequest(flow, flagACK, 0).withVLANs(1, 2, 3))
		}
	}
}

func testNextHopChangeTakesEffect(f *packetFixture) {
	flow := f.getTCPFlow(0)
	backend := f.mustFindBackend(flow)
	delete(f.backendsByMAC, f.Observations.NextHops[backend].MAC) // A frame to the old MAC address fails to decode.
	f.editNextHops(func(nextHop *plan.NextHop) {
		nextHop.MAC[1]++
		nextHop.SourceMAC[5]++
		nextHop.Source = nextHop.Source.Next()
	})
	f.expectBackend(backend, newRequest(flow, flagACK, 0))
}

func testEgressInterfaceFollowsNextHop(f *packetFixture) {
	packet := newRequest(f.getTCPFlow(0), flagACK, 10)
	f.editNextHops(func(nextHop *plan.NextHop) { nextHop.Interface = dataplanetest.InterfaceIndex + 1 })
	delivered := f.mustDecode(f.mustRun(packet.buildFrame(), xdp.VerdictRedirect))
	if !delivered.matchesPacket(packet) {
		f.t.Errorf("the redirected packet is %x, expected %x", delivered.packet, packet.buildForwardedIP())
	}
	f.expectTimeExceeded(packet.withTTL(1)) // An ICMP error leaves by the ingress interface.

	const loopbackIndex = 1 // It is the ingress interface of BPF_PROG_TEST_RUN.
	f.editNextHops(func(nextHop *plan.NextHop) { nextHop.Interface = loopbackIndex })
	f.mustForward(packet)
}

func testDropsWithoutNextHopOrBackend(f *packetFixture) {
	expectAllDropped := func(reason string) {
		f.t.Helper()
		for _, flow := range f.getFlows(0) {
			packet := newRequest(flow, flagSYN, 100)
			f.expectDropped(reason, packet.buildFragments(1, 64)...)
			f.expectDropped(reason, packet, packet.withTTL(1), newTooBigForReply(flow))
		}
	}
	f.editNextHops(func(nextHop *plan.NextHop) { *nextHop = plan.NextHop{} })
	expectAllDropped("no_next_hop")
	for _, service := range f.listServices() {
		f.installWithout(service, service.BackendAddresses()...)
	}
	expectAllDropped("no_backend")
}

// XDP metadata in front of the frame simulates a driver that provides too little headroom for the outer headers.
func testDropsWithoutHeadroom(f *packetFixture) {
	const metadataSize = 208
	input := append(make([]byte, metadataSize), f.getTCPFlow(0).BuildFrame(flagACK, 0)...)
	xdpContext := [6]uint32{metadataSize, uint32(len(input))} // These are data and data_end of struct xdp_md.
	before := f.readCounters()
	verdict, err := f.Loader.Program().Run(&ebpf.RunOptions{Data: input, Context: xdpContext})
	if errors.Is(err, unix.EINVAL) {
		f.t.Skipf("this kernel does not allow the %d bytes of metadata that exhaust the headroom", metadataSize)
	}
	f.Must(err)
	if xdp.Verdict(verdict) != xdp.VerdictDrop {
		f.t.Errorf("the verdict is %d, expected XDP_DROP", verdict)
	}
	f.expectCounterDeltas(before, counterValues{"no_headroom": 1})
}
