//go:build linux

package dataplane_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// This file is a mutation fuzz test of the XDP program in the direct server return (DSR) modes. A packetFixture
// (packet_fixture_test.go) is a VIP with a TCP and a UDP service. A local VIP is also one of the host's own addresses,
// so the program may pass its packets to the host.

// buildFuzzSeeds returns valid frames that together take every path through the program.
func (f *packetFixture) buildFuzzSeeds() (frames [][]byte) {
	ping := f.newPing(1, makePattern(20))
	packets := []ipPacket{ping, ping.withOptions(1).withVLANs(1)}
	flows := append(f.getFlows(0), f.getFlowToPort(spec.TCP, 8080), f.getFlowToPort(spec.TCP, 22))
	for id, flow := range flows {
		syn := newRequest(flow, flagSYN, 60)
		packets = append(packets,
			syn, syn, // The most common packet has twice the weight.
			newRequest(flow, flagACK, 0), syn.withTTL(1), syn.withVLANs(1), syn.withVLANs(1, 2),
			syn.withOptions(1),
			syn.withOptions(selectByFamily(f.vip, 5, 8)), syn.withOptions(selectByFamily(f.vip, 2, 9)),
			newRequestOfSize(flow, f.getInnerMTU()), newRequestOfSize(flow, 1501),
			newRequestOfSize(flow, 5000).withoutDF(9),
			newTooBigForReply(flow), icmpTimeExceeded.newRouterError(newReply(flow, 0).withOptions(2), 0, 99))
		packets = append(packets, syn.buildFragments(uint16(id), 32)...)
	}
	for _, packet := range packets {
		frames = append(frames, packet.buildFrame())
	}
	return frames
}

// significantBytes holds protocol numbers, ports, lengths, flags and version bytes that select paths in the program.
var significantBytes = []byte{0, 1, 4, 6, 8, 17, 20, 41, 43, 44, 51, 53, 58, 60, 80, 0x20, 0x45, 0x4f, 0x60, 0x81, 0xff}

// mutateSeed returns a copy of a random frame from seeds with one to four random mutations, mostly in its headers.
func mutateSeed(random *rand.Rand, seeds [][]byte) []byte {
	frame := bytes.Clone(seeds[random.IntN(len(seeds))])
	for range 1 + random.IntN(4) {
		// The offset skips the MAC addresses, because the program passes a frame for another MAC address at once.
		offset := frameOffsetEtherType + random.IntN(min(len(frame)-frameOffsetEtherType, 16<<random.IntN(4)))
		cutOffset := max(ethernetHeaderSize, offset) // The kernel requires a whole Ethernet header.
		switch random.IntN(16) {
		case 0:
			frame[random.IntN(len(frame))]++
		case 1:
			frame = frame[:cutOffset]
		case 2:
			frame = append(frame, make([]byte, random.IntN(64))...)
		case 3:
			frame = slices.Insert(frame, offset, make([]byte, 1+random.IntN(8))...)
		case 4:
			frame = slices.Delete(frame, cutOffset, min(len(frame), cutOffset+1+random.IntN(8)))
		case 5:
			other := seeds[random.IntN(len(seeds))]
			frame = append(frame[:cutOffset], other[min(offset, len(other)):]...)
		case 6, 7, 8:
			frame[offset] = significantBytes[random.IntN(len(significantBytes))]
		case 9, 10:
			frame[offset] = byte(random.Uint32())
		default:
			frame[offset] ^= 1 << random.IntN(8)
		}
	}
	return frame
}

// A fuzzOracle runs mutated frames, and checks that the program's result is allowed for each frame.
type fuzzOracle struct {
	*packetDataplane
	// servicesByVIP lists the services of each VIP, with the narrowest port range first.
	servicesByVIP map[netip.Addr][]spec.Address
	// servicesByDatagram lists the services to which first fragments of each datagram were addressed.
	servicesByDatagram map[datagramKey][]spec.Address

	trafficByBackend map[netip.Addr]servicemap.Traffic
	// nonVIPCount is the number of generated frames that are not for a VIP, including the skipped ones.
	nonVIPCount                                            uint64
	sentCount, passedCount, icmpErrorCount, echoReplyCount uint64
}

// findService returns the service that a TCP or UDP packet, or an ICMP error that quotes one, is addressed to. It
// returns the zero value if there is none.
func (o *fuzzOracle) findService(headers rawHeaders) spec.Address {
	vip := headers.destination
	protocol := headers.protocol
	portBytes := headers.payload[min(2, len(headers.payload)):]
	if headers.isICMP() {
		quoted, ok := parseRawHeaders(headers.payload[min(icmpHeaderSize, len(headers.payload)):], vip.Is6())
		if !ok || quoted.source != vip || quoted.isLaterFragment {
			return spec.Address{}
		}
		protocol = quoted.protocol
		portBytes = quoted.payload
	}
	if len(portBytes) < 2 {
		return spec.Address{}
	}
	port := binary.BigEndian.Uint16(portBytes)
	for _, service := range o.servicesByVIP[vip] {
		if service.Protocol == spec.Protocol(protocol) && service.Ports.Contains(spec.Ports{First: port, Last: port}) {
			return service
		}
	}
	return spec.Address{}
}

// listAllowedServices returns the services that may forward a packet to a VIP. It records the service of a first
// fragment for the later fragments.
func (o *fuzzOracle) listAllowedServices(headers rawHeaders) []spec.Address {
	recorded := o.servicesByDatagram[headers.datagramKey]
	if headers.isLaterFragment {
		return recorded
	}
	service := o.findService(headers)
	if headers.hasMoreFragments && !slices.Contains(recorded, service) {
		o.servicesByDatagram[headers.datagramKey] = append(recorded, service)
	}
	return []spec.Address{service}
}

// checkFrame runs the input frame through the program, except for the two kinds of frame that it skips. It returns an
// error for a wrong result.
func (o *fuzzOracle) checkFrame(input []byte) error {
	frame, headers := parseRawFrame(input)
	isForVIP := o.servicesByVIP[headers.destination] != nil && frame.etherType == getEtherType(headers.destination) &&
		frame.destinationMAC == dataplanetest.BalancerMAC && len(frame.vlanIDs) <= 2
	isLocalVIP := o.Observations.LocalVIPs[headers.destination]
	var allowedServices []spec.Address
	switch {
	case !isForVIP:
		// Mutations often change the destination. Only one in 8 such frames is run, or they would dominate the test.
		o.nonVIPCount++
		if o.nonVIPCount%8 != 0 {
			return nil
		}
	case isLocalVIP && headers.isLaterFragment:
		return nil // The frame may be both passed and punted to the daemon, so it would be counted twice.
	default:
		allowedServices = o.listAllowedServices(headers)
	}

	o.sentCount++
	verdict, output := o.RunFrame(input)
	switch {
	case verdict == xdp.VerdictPass && (!isForVIP || isLocalVIP):
		o.passedCount++
		if !bytes.Equal(output, input) {
			return fmt.Errorf("the frame was passed to the host modified: %.200x", output)
		}
		return nil
	case verdict == xdp.VerdictDrop && isForVIP:
		return nil
	case verdict == xdp.VerdictTransmit && isForVIP && [6]byte(output) == frame.sourceMAC:
		return o.checkResponse(frame, headers, output)
	case verdict == xdp.VerdictTransmit && isForVIP:
		return o.checkDelivery(frame.payload[:headers.totalLength], allowedServices, output)
	default:
		return fmt.Errorf("verdict %d is not allowed (isForVIP is %t)", verdict, isForVIP)
	}
}

// checkDelivery checks that output carries the IP packet to a backend of one of allowedServices.
func (o *fuzzOracle) checkDelivery(packet []byte, allowedServices []spec.Address, output []byte) error {
	delivered, service, err := o.decodeForwardedFrame(output)
	if err != nil {
		return err
	}
	if !slices.Contains(allowedServices, service) {
		return fmt.Errorf("service %s forwarded the packet, expected one of %v", service, allowedServices)
	}
	ttlOffset := selectByFamily(service.VIP, 8, 7)
	expected := replaceBytes(packet, ttlOffset, packet[ttlOffset]-1)
	if service.VIP.Is4() {
		// Most mutated packets have an invalid header checksum, and another test covers the checksum update.
		copy(expected[10:12], delivered.packet[10:])
	}
	if packet[ttlOffset] <= 1 || len(packet) > dataplanetest.LinkMTU {
		return fmt.Errorf("a packet with TTL %d and %d bytes was forwarded", packet[ttlOffset], len(packet))
	}
	padding, hasPrefix := bytes.CutPrefix(delivered.packet, expected)
	if !hasPrefix || delivered.isEncapsulated() && len(padding) > 0 {
		return fmt.Errorf("the packet was forwarded modified: %.200x", delivered.packet)
	}
	headers, _ := parseRawHeaders(packet, service.VIP.Is6())
	o.trafficByBackend[delivered.backend] = addPacket(o.trafficByBackend[delivered.backend], packet, headers.isSYN())
	return nil
}

// checkResponse checks that output is a valid echo reply or ICMP error for the request in requestFrame.
func (o *fuzzOracle) checkResponse(requestFrame ethernetFrame, request rawHeaders, output []byte) error {
	frame, response := parseRawFrame(output)
	if response.source != request.destination || response.destination != request.source ||
		request.source.IsMulticast() {
		return fmt.Errorf("the response has wrong addresses: %.200x", output)
	}
	if request.isFragment() && response.isFragment() {
		// A fragment of an echo request is answered with the corresponding fragment of the reply.
		o.echoReplyCount++
		if len(frame.payload) != len(requestFrame.payload) {
			return fmt.Errorf("the echo reply fragment differs in size from the request: %.200x", output)
		}
		return nil
	}
	header, err := decodeGeneratedHeader(frame)
	if err != nil {
		return err
	}
	if !slices.Equal(frame.vlanIDs, requestFrame.vlanIDs) || header.protocol != getICMPProtocol(request.destination) {
		return fmt.Errorf("the response has wrong VLAN tags or is not ICMP: %.200x", output)
	}
	allowedData := requestFrame.payload
	if header.payload[0] == selectByFamily(request.destination, icmpEchoReply.ipv4.Type(), icmpEchoReply.ipv6.Type()) {
		o.echoReplyCount++
		allowedData = request.payload[icmpHeaderSize:]
	} else {
		o.icmpErrorCount++
		if request.isICMP() && !request.isLaterFragment {
			return errors.New("an ICMP message was answered with an ICMP error")
		}
	}
	if !bytes.HasPrefix(allowedData, header.payload[icmpHeaderSize:]) {
		return fmt.Errorf("the response contains data that is not from the request: %.200x", output)
	}
	return nil
}

// expectBackendCounters compares the backends' counters with the observed traffic, and returns their total packets.
func (o *fuzzOracle) expectBackendCounters(t *testing.T) (forwardedCount uint64) {
	t.Helper()
	for _, service := range o.services {
		state := o.ReadState(service.Address)
		// A UDP connection is counted when a flow needs a new entry, which the oracle cannot observe.
		isUDP := service.Address.Protocol == spec.UDP
		maxConnections := state.FlowsRecorded + state.PacketsUnrecorded // Unrecorded packets found the table full.
		if isUDP && (state.Connections == 0 || state.Connections > maxConnections) {
			t.Errorf("service %s counted %d connections, expected 1 to %d", service, state.Connections, maxConnections)
		}
		for backend, backendState := range state.Backends {
			actual := backendState.Traffic
			if isUDP {
				actual.Connections = 0
			}
			if expected := o.trafficByBackend[backend.Addr]; actual != expected {
				t.Errorf("backend %s counted %+v, expected %+v", backend, actual, expected)
			}
			forwardedCount += actual.Packets
		}
		if active := service.Backends[1].Address; state.Backends[active].Packets == 0 {
			t.Errorf("backend %s received no packet, although it was the only active backend in round 2", active)
		}
	}
	return forwardedCount
}

// expectEveryFrameCounted checks that each frame was passed or counted exactly once, and that the mutations reached
// the program's main drop reasons.
func (o *fuzzOracle) expectEveryFrameCounted(t *testing.T, forwardedCount uint64) {
	t.Helper()
	counters := o.readCounters()
	t.Logf("passed %d, forwarded %d, ICMP errors %d, counters %v",
		o.passedCount, forwardedCount, o.icmpErrorCount, counters)
	total := o.passedCount + forwardedCount
	for _, count := range counters {
		total += count
	}
	if total != o.sentCount {
		t.Errorf("the counters account for %d frames, expected %d", total, o.sentCount)
	}
	if actual := counters["ping_answered"]; actual != o.echoReplyCount {
		t.Errorf("ping_answered is %d, expected %d", actual, o.echoReplyCount)
	}
	for _, label := range []string{
		"malformed", "too_many_headers", "no_service", "short_quote", "ttl_expired", "too_big", "slow_path_busy",
		"ping_answered",
	} {
		if minimum := o.sentCount / 2000; counters[label] < minimum {
			t.Errorf("only %d frames were counted as %s, expected at least %d", counters[label], label, minimum)
		}
	}
}

func TestMutatedFramesAreHandledSafely(t *testing.T) {
	t.Parallel()
	oracle := &fuzzOracle{
		packetDataplane:    newPacketDataplane(t, packetTestMaxFlows),
		servicesByVIP:      map[netip.Addr][]spec.Address{},
		servicesByDatagram: map[datagramKey][]spec.Address{},
		trafficByBackend:   map[netip.Addr]servicemap.Traffic{},
	}
	var f *packetFixture
	var seeds [][]byte
	for i, kind := range dsrKinds {
		f = oracle.addVIP(t, kind)
		portRange := f.addService("8000-8999")
		oracle.servicesByVIP[f.vip] = []spec.Address{f.tcpService.Address, f.udpService.Address, portRange.Address}
		f.editNextHops(func(nextHop *plan.NextHop) { nextHop.VLAN = uint16(i % 3) })
		f.setVIPLocal(i%5 == 4)
		seeds = append(seeds, f.buildFuzzSeeds()...)
	}

	const roundCount = 2
	framesPerRound := uint64(chooseSize(100_000, 1_000_000) / roundCount)
	random := rand.New(rand.NewPCG(4, 2026))
	for round := uint64(1); round <= roundCount; round++ {
		for attempt := 0; oracle.sentCount < round*framesPerRound; attempt++ {
			if attempt%50_000 == 0 {
				oracle.AdvanceClock(1) // This resets the rate limits of ICMP errors, and expires fragment entries.
			}
			frame := mutateSeed(random, seeds)
			if err := oracle.checkFrame(frame); err != nil {
				t.Fatalf("frame %d (%d bytes): %v\ninput: %.200x", oracle.sentCount, len(frame), err, frame)
			}
		}
		// After a change of backends, the program tracks flows in its flow table. The next round covers that code.
		for _, service := range oracle.services {
			f.drainAllExcept(service, service.Backends[round].Address.Addr)
		}
	}
	oracle.expectEveryFrameCounted(t, oracle.expectBackendCounters(t))
}
