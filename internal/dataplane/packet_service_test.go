//go:build linux

package dataplane_test

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
)

// These tests cover how the XDP program finds the service of a packet, and which packets it passes to the host. Each
// test gets a packetFixture (packet_fixture_test.go), which is a VIP with services on TCP port 80 and UDP port 53. A
// local VIP is also one of the host's own addresses.

func TestServiceLookup(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"HostTrafficIsPassed", isSameFamilyIPIP, testHostTrafficIsPassed},
		{"IPv4MappedAddressIsNotTheVIP", hasIPv4VIP, testIPv4MappedAddressIsNotTheVIP},
		{"UnservedPortsDoNotLoop", isAnyKind, testUnservedPortsDoNotLoop},
		{"ForeignMACsArePassed", isAnyKind, testForeignMACsArePassed},
		{"NarrowestPortRangeWins", isAnyKind, testNarrowestPortRangeWins},
		{"ClientAffinityAgreesAcrossBalancers", isSameFamilyIPIP, testClientAffinityAgreesAcrossBalancers},
		{"All32PortRangesAreFound", isSameFamilyIPIP, testAll32PortRangesAreFound},
	})
}

// buildUnservedPackets returns valid packets of many kinds, except echo requests, for a destination and port that
// have no service.
func (f *packetFixture) buildUnservedPackets(destination netip.Addr, port uint16) (packets []ipPacket) {
	for _, protocol := range []spec.Protocol{spec.TCP, spec.UDP} {
		flow := f.getFlowToPort(protocol, port)
		flow.VIP = netip.AddrPortFrom(destination, port)
		packet := newRequest(flow, flagSYN, 100)
		packets = append(packets, packet, packet.withTTL(1), packet.withOptions(3), packet.withVLANs(9),
			packet.withVLANs(9, 10), newRequestOfSize(flow, jumboMTU), newTooBigForReply(flow))
		packets = append(packets, packet.buildFragments(port, 48)...)
	}
	// The payload of each other protocol looks like a TCP header for the service on port 80.
	tcpHeader := newRequest(f.getTCPFlow(0), flagSYN, 0).payload
	otherFamilyICMP := selectByFamily(destination, layers.IPProtocolICMPv6, layers.IPProtocolICMPv4)
	const experimentalProtocol = 253
	for _, protocol := range []layers.IPProtocol{
		layers.IPProtocolSCTP, layers.IPProtocolUDPLite, layers.IPProtocolGRE, layers.IPProtocolESP,
		layers.IPProtocolIPv4, layers.IPProtocolIPv6, layers.IPProtocolNoNextHeader,
		otherFamilyICMP, experimentalProtocol,
	} {
		packets = append(packets, newIPPacket(f.getClient(), destination, protocol, tcpHeader))
	}
	return append(packets,
		icmpEchoReply.newPacket(f.getClient(), destination, 1, nil),
		icmpRedirect.newRouterError(newReply(f.getTCPFlow(0), 0).withSource(destination), 0, 99))
}

func testHostTrafficIsPassed(f *packetFixture) {
	host := getBalancerAddress(f.vip)
	ping := icmpEchoRequest.newPacket(f.getClient(), host, 1, makePattern(100))
	packets := slices.Concat(f.buildUnservedPackets(host, 80), ping.buildFragments(1, 48), []ipPacket{ping})
	// In reverse order, later fragments arrive before their first fragment.
	for _, packet := range slices.Backward(packets) {
		frame := packet.buildFrame()
		f.expectFramePassed(frame)
		for size := ethernetHeaderSize; size < min(len(frame), 130); size += 3 {
			f.expectFramePassed(frame[:size])
		}
	}

	frame := f.getTCPFlow(0).BuildFrame(flagSYN, 0)
	for _, etherType := range []layers.EthernetType{
		layers.EthernetTypeARP, layers.EthernetTypeLinkLayerDiscovery, layers.EthernetTypeMPLSUnicast,
	} {
		binary.BigEndian.PutUint16(frame[frameOffsetEtherType:], uint16(etherType))
		f.expectFramePassed(frame)
	}
}

func testIPv4MappedAddressIsNotTheVIP(f *packetFixture) {
	packet := newRequest(f.getTCPFlow(0), flagSYN, 0)
	mappedVIP := netip.AddrFrom16(f.vip.As16())
	f.expectPassed(newIPPacket(dataplanetest.Source6, mappedVIP, packet.protocol, packet.payload))
}

// A host that forwards IP and lacks the VIP would send these packets back to the router, so they must be dropped.
func testUnservedPortsDoNotLoop(f *packetFixture) {
	packets := append(f.buildUnservedPackets(f.vip, 22),
		newRequest(f.getFlowToPort(spec.UDP, 80), 0, 0),
		newRequest(f.getFlowToPort(spec.TCP, 53), flagSYN, 0),
		newRequest(f.getFlowToPort(spec.TCP, 0), flagSYN, 0),
		newRequest(f.getFlowToPort(spec.TCP, 80<<8), flagSYN, 0)) // This is port 80 in the wrong byte order.
	for _, isLocal := range []bool{false, true, false} {
		f.setVIPLocal(isLocal)
		if isLocal {
			f.expectPassed(packets...)
		} else {
			f.expectDropped("no_service", packets...)
		}
		f.mustFindBackend(f.getTCPFlow(0))
	}

	// The address stops being a VIP when its last service is removed.
	syn := newRequest(f.getTCPFlow(0), flagSYN, 0)
	f.Services.Remove(f.tcpService.Address)
	f.expectDropped("no_service", syn)
	f.Services.Remove(f.udpService.Address)
	f.expectPassed(syn)
}

// The program handles only frames whose destination MAC address is one of the host's own.
func testForeignMACsArePassed(f *packetFixture) {
	const maxMACCount = 64
	ownMACs := [][6]byte{dataplanetest.BalancerMAC}
	for i := range maxMACCount - 1 {
		ownMACs = append(ownMACs, [6]byte{6, 0, 0, 0, 1, byte(i)})
	}
	excessMAC := [6]byte{6, 0, 0, 0, 2, 0}
	if excessCount := f.Loader.SetMACs(append(slices.Clone(ownMACs), excessMAC)); excessCount != 1 {
		f.t.Errorf("SetMACs reported %d excess addresses, expected 1", excessCount)
	}
	foreignMACs := [][6]byte{excessMAC, {}, {0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, {1, 0, 0x5e, 0, 0, 1}}
	for i := range 6 {
		mac := dataplanetest.BalancerMAC
		mac[i] ^= 0x10
		foreignMACs = append(foreignMACs, mac)
	}

	syn := newRequest(f.getTCPFlow(0), flagSYN, 100)
	for _, mac := range ownMACs {
		f.mustForward(syn.withDestinationMAC(mac))
		f.mustForward(syn.withDestinationMAC(mac).withVLANs(4))
	}
	packets := append(syn.buildFragments(1, 64),
		syn, syn.withVLANs(4), syn.withTTL(1), syn.withPayload(nil), f.newPing(1, nil))
	for _, mac := range foreignMACs {
		for _, packet := range packets {
			f.expectPassed(packet.withDestinationMAC(mac))
		}
	}
	f.Loader.SetMACs(ownMACs[:1])
	f.expectPassed(syn.withDestinationMAC(ownMACs[1]))
}

// expectService fails the test unless ordinary packets, ICMP errors and fragments for each of ports go to service.
func (f *packetFixture) expectService(service spec.Service, ports ...uint16) {
	f.t.Helper()
	for _, port := range ports {
		flow := f.getFlowToPort(service.Address.Protocol, port)
		backend := f.mustFindBackend(flow)
		if !hasBackend(service, backend) {
			f.t.Fatalf("a packet to port %d went to %s, expected a backend of %s", port, backend, service)
		}
		f.expectBackend(backend, newTooBigForReply(flow))
		f.expectBackend(backend, newRequest(flow, flagACK, 100).buildFragments(port, 64)...)
	}
}

func testNarrowestPortRangeWins(f *packetFixture) {
	expectNoService := func(protocol spec.Protocol, port uint16) {
		f.t.Helper()
		f.expectDropped("no_service", newRequest(f.getFlowToPort(protocol, port), flagSYN, 0))
	}
	// The order of installation is unrelated to the width of the ranges.
	wide := f.addService("8000-8999")
	allPorts := f.addService("*")
	singlePort := f.addService("8050")
	narrow := f.addService("8000-8099")
	udpRange := f.addService("8090-8110/udp")

	f.expectService(f.tcpService, 80)
	f.expectService(singlePort, 8050)
	f.expectService(narrow, 8000, 8049, 8051, 8099)
	f.expectService(wide, 8100, 8999)
	f.expectService(allPorts, 1, 53, 79, 81, 7999, 9000, 65535)
	f.expectService(udpRange, 8090, 8110)
	expectNoService(spec.UDP, 8089)
	expectNoService(spec.UDP, 8111)
	expectNoService(spec.TCP, 0)

	f.Services.Remove(narrow.Address)
	f.expectService(wide, 8000, 8099)
	f.Services.Remove(allPorts.Address)
	f.expectService(wide, 8999)
	expectNoService(spec.TCP, 9000)
}

func testAll32PortRangesAreFound(f *packetFixture) {
	var services []spec.Service
	for i := range 32 {
		firstPort := 1000 + i*100
		services = append(services, f.addService(fmt.Sprintf("%d-%d", firstPort, firstPort+1+i)))
	}
	f.Restart()
	for _, service := range services {
		f.expectService(service, service.Address.Ports.Last)
	}
}

// With client affinity, the backend depends only on the client's address.
func testClientAffinityAgreesAcrossBalancers(f *packetFixture) {
	service := f.addService("1000-1999")
	service.Affinity = spec.ByClient
	f.installService(service)

	// The second balancer has another hash secret, and gives the service another ID in its BPF maps.
	peer := *f
	peer.packetDataplane = wrapSharedFixture(newSharedFixture(f.t, packetTestMaxFlows, 2))
	peer.installService(f.udpService)
	peer.installService(service)

	clientCounts := map[netip.Addr]int{}
	for _, client := range dataplanetest.AddressRange(f.getClient().String(), 200) {
		getFlow := func(index uint16) dataplanetest.Flow {
			flow := f.getFlowToPort(spec.TCP, 1000+index*91)
			flow.Client = netip.AddrPortFrom(client, 2000+index*977)
			return flow
		}
		backend := f.mustFindBackend(getFlow(0))
		clientCounts[backend]++
		for index := range uint16(10) {
			syn := newRequest(getFlow(index), flagSYN, 0)
			f.expectBackend(backend, syn)
			peer.expectBackend(backend, syn)
		}
		f.expectBackend(backend, newTooBigForReply(getFlow(10)))
	}
	for _, backend := range service.BackendAddresses() {
		if clientCounts[backend] < 25 {
			f.t.Errorf("backend %s has %d of 200 clients, expected about 50", backend, clientCounts[backend])
		}
	}
}
