//go:build linux

package dataplane_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// A natFixture is a VIP with a TCP and a UDP service in mode nat. Its methods run frames through the XDP program, and
// compare the output with the expected translation.
type natFixture struct {
	*packetFixture
	// preservesClient is true if the backends see the client's address, and false if they see an SNAT address.
	preservesClient bool
}

// addNATVIP installs the services of a new VIP in mode nat. ipVersion is 4 or 6.
func (d *packetDataplane) addNATVIP(t *testing.T, ipVersion int, preservesClient bool) *natFixture {
	t.Helper()
	kind := forwardingKind{mode: spec.NAT, vipIPVersion: ipVersion, backendIPVersion: ipVersion}
	f := &natFixture{packetFixture: d.addVIP(t, kind), preservesClient: preservesClient}
	f.editServices(func(service *spec.Service) { service.PreserveClient = preservesClient })
	return f
}

// newSNATFixture returns an IPv4 VIP with SNAT on a new data plane.
func newSNATFixture(t *testing.T, maxFlows int) *natFixture {
	t.Helper()
	return newPacketDataplane(t, maxFlows).addNATVIP(t, 4, false)
}

// A natTest is a named subtest that gets its own natFixture.
type natTest struct {
	name string
	run  func(*natFixture)
}

// runNATTests runs each of tests for both IP versions, with and without SNAT. Each run gets a new VIP on one shared
// data plane. It marks t as parallel.
func runNATTests(t *testing.T, tests []natTest) {
	t.Parallel()
	d := newPacketDataplane(t, packetTestMaxFlows)
	for _, test := range tests {
		for _, ipVersion := range []int{4, 6} {
			for _, preservesClient := range []bool{false, true} {
				name := fmt.Sprintf("%s/IPv%d,preserve_client=%t", test.name, ipVersion, preservesClient)
				d.runSubtest(t, name, func(t *testing.T) { test.run(d.addNATVIP(t, ipVersion, preservesClient)) })
			}
		}
	}
}

// editServices applies edit to the TCP and UDP services, and installs them.
func (f *natFixture) editServices(edit func(*spec.Service)) {
	edit(&f.tcpService)
	edit(&f.udpService)
	f.reinstallServices()
}

// limitSNATPorts leaves each service with one backend and portCount SNAT ports, until the test ends.
func (f *natFixture) limitSNATPorts(portCount int) {
	f.editServices(func(service *spec.Service) { service.Backends = service.Backends[:1] })
	f.Conntrack.SetSNATPorts(dataplanetest.PortRange(2000, portCount))
	f.t.Cleanup(func() { f.Conntrack.SetSNATPorts(dataplanetest.PortRange(1024, 30000)) })
}

// addServiceWithSameBackends installs a copy of the TCP service on the next VIP, and returns its address.
func (f *natFixture) addServiceWithSameBackends() spec.Address {
	service := f.tcpService
	service.Address.VIP = f.vip.Next()
	f.installService(service)
	return service.Address
}

// A natConnection holds the two 5-tuples of a translated connection. The outside flow is from the client to the VIP. In
// the inside flow, Client is the translated source and VIP is the backend.
type natConnection struct{ outside, inside dataplanetest.Flow }

func (c natConnection) getBackend() netip.Addr { return c.inside.VIP.Addr() }

// getSource returns the source address that the backend sees.
func (c natConnection) getSource() netip.Addr { return c.inside.Client.Addr() }

// A packetTemplate builds an equivalent packet for any flow. Applied to the translated flow, it gives the expected
// output of the program, with every checksum computed from scratch.
type packetTemplate func(dataplanetest.Flow) ipPacket

// The templates of packets without data. For a UDP flow, each gives an empty datagram.
var (
	emptySYN = newFlagsTemplate(flagSYN)
	emptyACK = newFlagsTemplate(flagACK)
	emptyFIN = newFlagsTemplate(flagFIN | flagACK)
	emptyRST = newFlagsTemplate(flagRST)
)

func newFlagsTemplate(flags dataplanetest.TCPFlags) packetTemplate {
	return func(flow dataplanetest.Flow) ipPacket { return newRequest(flow, flags, 0) }
}

// newSegmentTemplate returns a template of a TCP segment with the given sequence and acknowledgment numbers.
func newSegmentTemplate(flags dataplanetest.TCPFlags, seq, ack uint32, options ...layers.TCPOption) packetTemplate {
	return func(flow dataplanetest.Flow) ipPacket {
		_, _, transport := flow.BuildLayers(flags)
		if tcp, isTCP := transport.(*layers.TCP); isTCP {
			tcp.Seq = seq
			tcp.Ack = ack
			tcp.Options = options
		}
		return newTransportPacket(flow, transport)
	}
}

func newDataTemplate(data []byte) packetTemplate {
	return func(flow dataplanetest.Flow) ipPacket { return newDataPacket(flow, flagACK, data) }
}

func newSizeTemplate(ipSize int) packetTemplate {
	return func(flow dataplanetest.Flow) ipPacket { return newRequestOfSize(flow, ipSize) }
}

// newErrorTemplate returns a template of a router's ICMP error. The error travels in the flow's direction, so it
// quotes quoteSize bytes of a packet in the opposite direction.
func newErrorTemplate(kind icmpKind, quoted packetTemplate, quoteSize int) packetTemplate {
	return func(flow dataplanetest.Flow) ipPacket {
		return kind.newRouterError(quoted(reverseFlow(flow)), 1280, quoteSize)
	}
}

// tooBigError is the template of a typical ICMP error.
var tooBigError = newErrorTemplate(icmpTooBig, newSizeTemplate(100), 99)

// withEdit returns a template that applies edit to each packet.
func (template packetTemplate) withEdit(edit func(ipPacket) ipPacket) packetTemplate {
	return func(flow dataplanetest.Flow) ipPacket { return edit(template(flow)) }
}

// withTranslatedSource sets the source address, and recomputes an ICMPv6 checksum, which covers that address.
func (p ipPacket) withTranslatedSource(source netip.Addr) ipPacket {
	if p.protocol == layers.IPProtocolICMPv6 {
		kind := newICMPKind(0, 0, p.payload[0], p.payload[1])
		restOfHeader := binary.BigEndian.Uint32(p.payload[4:])
		p.payload = kind.newPacket(source, p.destination, restOfHeader, p.payload[icmpHeaderSize:]).payload
	}
	return p.withSource(source)
}

// buildExpectedRequest returns the packet that the backend of conn must receive when the client sends the packet that
// template builds.
func (f *natFixture) buildExpectedRequest(conn natConnection, template packetTemplate) ipPacket {
	nextHop := f.Observations.NextHops[conn.getBackend()]
	packet := template(conn.inside).withTranslatedSource(conn.getSource())
	packet = packet.withSourceMAC(nextHop.SourceMAC).withDestinationMAC(nextHop.MAC).withVLANs(getVLANIDs(nextHop)...)
	return packet.withTTL(packet.ttl - 1)
}

// buildExpectedReply returns the untagged packet that the client of conn must receive when the backend sends the packet
// that template builds.
func buildExpectedReply(conn natConnection, template packetTemplate) ipPacket {
	packet := template(reverseFlow(conn.outside)).withTranslatedSource(conn.outside.VIP.Addr())
	packet = packet.withSourceMAC(dataplanetest.BalancerMAC).withDestinationMAC(dataplanetest.RouterMAC).withVLANs()
	return packet.withTTL(packet.ttl - 1)
}

// expectFrame fails the test unless actual equals the serialized frame of the given packet. It ignores the content of
// the padding.
func (f *natFixture) expectFrame(actual []byte, packet ipPacket) {
	const maxPaddedSize = minFrameSize + vlanTagSize
	expected := packet.buildFrame()[:ethernetHeaderSize+vlanTagSize*len(packet.vlanIDs)+len(packet.buildIP())]
	if !bytes.HasPrefix(actual, expected) || len(actual) > max(len(expected), maxPaddedSize) {
		f.t.Helper()
		f.t.Fatalf("the output frame has %d bytes, expected %d:\nactual   %.150x\nexpected %.150x",
			len(actual), len(expected), actual, expected)
	}
}

// expectTranslation fails the test unless the program translates the input packet to the expected packet and transmits
// it.
func (f *natFixture) expectTranslation(input, expected ipPacket) {
	f.t.Helper()
	f.expectFrame(f.mustRun(input.buildFrame(), xdp.VerdictTransmit), expected)
}

// mustSendRequest sends the template's packet from the client of conn, and checks the packet that the backend receives.
func (f *natFixture) mustSendRequest(conn natConnection, template packetTemplate) {
	f.t.Helper()
	f.expectTranslation(template(conn.outside), f.buildExpectedRequest(conn, template))
}

// mustSendReply sends the template's packet from the backend of conn, and checks the packet that the client receives.
func (f *natFixture) mustSendReply(conn natConnection, template packetTemplate) {
	f.t.Helper()
	f.expectTranslation(template(reverseFlow(conn.inside)), buildExpectedReply(conn, template))
}

// mustSendBothWays sends each of templates as a request and then as a reply.
func (f *natFixture) mustSendBothWays(conn natConnection, templates ...packetTemplate) {
	f.t.Helper()
	for _, template := range templates {
		f.mustSendRequest(conn, template)
		f.mustSendReply(conn, template)
	}
}

// tryConnect sends the template's packet from the client of flow, and returns the connection that the program selects
// or creates. isAccepted is false if the packet is not forwarded.
func (f *natFixture) tryConnect(flow dataplanetest.Flow, template packetTemplate) (_ natConnection, isAccepted bool) {
	f.t.Helper()
	verdict, output := f.RunFrame(template(flow).buildFrame())
	if verdict != xdp.VerdictTransmit {
		return natConnection{}, false
	}
	conn := natConnection{outside: flow, inside: parseFlow(output)}
	f.expectFrame(output, f.buildExpectedRequest(conn, template))
	return conn, true
}

// mustConnect is like tryConnect, but fails the test if the packet is not forwarded.
func (f *natFixture) mustConnect(flow dataplanetest.Flow, template packetTemplate) natConnection {
	f.t.Helper()
	conn, isAccepted := f.tryConnect(flow, template)
	if !isAccepted {
		f.t.Fatalf("the packet of flow %v was not forwarded; the counters are %v", flow, f.readCounters())
	}
	return conn
}

// mustCompleteHandshake sends the SYN-ACK and the ACK of conn, and returns conn.
func (f *natFixture) mustCompleteHandshake(conn natConnection) natConnection {
	f.t.Helper()
	const backendSeq = 1 << 30
	f.mustSendReply(conn, newSegmentTemplate(flagSYN|flagACK, backendSeq, 1))
	f.mustSendRequest(conn, newSegmentTemplate(flagACK, 1, backendSeq+1))
	return conn
}

// mustOpen performs a TCP handshake, or exchanges three UDP datagrams.
func (f *natFixture) mustOpen(flow dataplanetest.Flow) natConnection {
	f.t.Helper()
	return f.mustCompleteHandshake(f.mustConnect(flow, emptySYN))
}

// mustOpenMany opens count TCP connections, whose flows have consecutive indexes from firstIndex.
func (f *natFixture) mustOpenMany(firstIndex, count int) (conns []natConnection) {
	f.t.Helper()
	for i := range count {
		conns = append(conns, f.mustOpen(f.getTCPFlow(firstIndex+i)))
	}
	return conns
}

func (f *natFixture) mustClose(conn natConnection) {
	f.t.Helper()
	f.mustSendReply(conn, emptyFIN)
	f.mustSendRequest(conn, emptyFIN)
}

// expectTranslated fails the test unless each of conns is translated in both directions.
func (f *natFixture) expectTranslated(conns ...natConnection) {
	f.t.Helper()
	for _, conn := range conns {
		f.mustSendReply(conn, emptyACK) // The reply is first, because a request could recreate a lost entry.
		f.mustSendRequest(conn, emptyACK)
	}
}

// expectNoEntry fails the test unless a reply on each of conns is passed to the host untranslated.
func (f *natFixture) expectNoEntry(conns ...natConnection) {
	f.t.Helper()
	for _, conn := range conns {
		f.expectPassed(newReply(conn.inside, 0))
	}
}

// listEntries returns the NAT table's unexpired entries for all services, by their flow from the client to the VIP.
func (f *natFixture) listEntries() map[dataplanetest.Flow]conntrack.Flow {
	f.t.Helper()
	reader, err := f.Conntrack.NewFlowReader(func(spec.Address) bool { return true })
	f.Must(err)
	entries := map[dataplanetest.Flow]conntrack.Flow{}
	sweep := reader.NewSweep(func(service spec.Address, entry conntrack.Flow) {
		vip := netip.AddrPortFrom(service.VIP, entry.Port)
		entries[dataplanetest.Flow{Client: entry.Client, VIP: vip, Protocol: service.Protocol}] = entry
	})
	f.Must(sweep.Finish())
	return entries
}
