package bench

import (
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// This file defines the services and the traffic of the XDP benchmarks. A packetStream (generator_linux_test.go)
// derives the frames of many flows from one frame, by varying two bytes at each of its addressOffset and portOffset.

const (
	defaultFlowCount   = 1 << 14
	ethernetHeaderSize = 14
	// payloadSize is large enough that no frame needs Ethernet padding.
	payloadSize = 26
)

// A workload is a service in mode ipip (IP in IP) with 100 backends, and a TCP flow to it, in one IP version.
type workload struct {
	name    string
	service spec.Service
	flow    dataplanetest.Flow
	// sourceEnd and destinationEnd are the offsets in the IP header at which the two addresses end.
	ipHeaderSize, sourceEnd, destinationEnd int16
}

func newIPIPService(b *testing.B, address, firstBackend string, backendCount int) spec.Service {
	service := dataplanetest.NewService(b, address, dataplanetest.AddressRange(firstBackend, backendCount)...)
	service.Mode = spec.IPIP
	return service
}

func newIPv4Workload(b *testing.B) workload {
	service := newIPIPService(b, "203.0.113.1:80", "192.0.2.1", 100)
	return workload{
		name: "ipv4", service: service, flow: dataplanetest.NewFlow(service.Address, 0),
		ipHeaderSize: 20, sourceEnd: 16, destinationEnd: 20,
	}
}

func newIPv6Workload(b *testing.B) workload {
	service := newIPIPService(b, "[2001:db8:f::1]:80", "2001:db8:b::1", 100)
	return workload{
		name: "ipv6", service: service, flow: dataplanetest.NewFlow(service.Address, 0),
		ipHeaderSize: 40, sourceEnd: 24, destinationEnd: 40,
	}
}

func listWorkloads(b *testing.B) []workload {
	return []workload{newIPv4Workload(b), newIPv6Workload(b)}
}

func (w workload) isIPv6() bool { return w.service.Address.VIP.Is6() }

// A setUpFunc installs a variant of service. It may return a function to call before each round of packets.
type setUpFunc func(fixture *dataplanetest.Fixture, service spec.Service) (beforeRound func())

func installUnchanged(fixture *dataplanetest.Fixture, service spec.Service) func() {
	fixture.MustInstall(service)
	return nil
}

// installEdited returns a setUpFunc that applies edit to the service first.
func installEdited(edit func(*spec.Service)) setUpFunc {
	return func(fixture *dataplanetest.Fixture, service spec.Service) func() {
		edit(&service)
		return installUnchanged(fixture, service)
	}
}

// A packetCase is one measurement of the cost per packet.
type packetCase struct {
	name    string
	stream  packetStream
	verdict xdp.Verdict
	setUp   setUpFunc
}

// runCase measures c in a sub-benchmark, on a new data plane.
func (w workload) runCase(b *testing.B, c packetCase, maxFlows int) {
	b.Run(c.name, func(b *testing.B) {
		fixture := dataplanetest.New(b, maxFlows)
		beforeRound := c.setUp(fixture, w.service)
		// Installing a service can replace the program, so the program is read after the setup.
		measurePacketCost(b, fixture.Loader.Program(), c.stream, c.verdict, beforeRound)
	})
}

// runCases measures each of cases with the default flow table, under the workload's name.
func (w workload) runCases(b *testing.B, cases []packetCase) {
	for _, c := range cases {
		c.name = w.name + "/" + c.name
		w.runCase(b, c, loader.DefaultMaxFlows)
	}
}

// newStream varies the source port and the last 16 bits of the source address of frame. The frame has tagSize bytes
// of VLAN tags before its IP header, and optionsSize bytes of options or extension headers after the fixed header.
func (w workload) newStream(frame []byte, tagSize, optionsSize int16) packetStream {
	ipOffset := ethernetHeaderSize + tagSize
	return packetStream{
		frame:         frame,
		flowCount:     defaultFlowCount,
		addressOffset: ipOffset + w.sourceEnd - 2,
		portOffset:    ipOffset + w.ipHeaderSize + optionsSize,
	}
}

func (w workload) newPlainStream(flags dataplanetest.TCPFlags) packetStream {
	return w.newStream(w.flow.BuildFrame(flags, payloadSize), 0, 0)
}

func (w workload) newVLANStream() packetStream {
	const etherTypeOffset = 12
	tag := []byte{0x81, 0, 0, 7}
	frame := slices.Insert(w.flow.BuildFrame(dataplanetest.ACK, payloadSize), etherTypeOffset, tag...)
	return w.newStream(frame, int16(len(tag)), 0)
}

// buildIPFrame returns a frame of the flow whose IP packet carries payload. editIPv4 may be nil.
func (w workload) buildIPFrame(
	protocol layers.IPProtocol, editIPv4 func(*layers.IPv4), payload ...gopacket.SerializableLayer,
) []byte {
	ethernet, ip, _ := w.flow.BuildLayers(dataplanetest.ACK)
	switch header := ip.(type) {
	case *layers.IPv4:
		header.Protocol = protocol
		if editIPv4 != nil {
			editIPv4(header)
		}
	case *layers.IPv6:
		header.NextHeader = protocol
	}
	return dataplanetest.Serialize(append([]gopacket.SerializableLayer{ethernet, ip}, payload...)...)
}

func (w workload) buildTCPSegment() gopacket.Payload {
	return w.flow.BuildFrame(dataplanetest.ACK, payloadSize)[ethernetHeaderSize+w.ipHeaderSize:]
}

// newOptionsStream returns packets with one IPv4 option or one IPv6 extension header.
func (w workload) newOptionsStream() packetStream {
	if w.isIPv6() {
		header := gopacket.Payload{byte(layers.IPProtocolTCP), 0, 1, 4, 0, 0, 0, 0} // Its only option is PadN.
		return w.newStream(w.buildIPFrame(layers.IPProtocolIPv6Destination, nil, header, w.buildTCPSegment()), 0, 8)
	}
	addRouterAlert := func(header *layers.IPv4) {
		header.Options = []layers.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}
	}
	return w.newStream(w.buildIPFrame(layers.IPProtocolTCP, addRouterAlert, w.buildTCPSegment()), 0, 4)
}

// newFragmentStream returns fragments that are extraSize bytes longer than a plain packet. The unit of fragmentOffset
// is 8 bytes.
func (w workload) newFragmentStream(fragmentOffset uint16, extraSize int) packetStream {
	payload := append(w.buildTCPSegment(), make([]byte, extraSize)...)
	if w.isIPv6() {
		header := &layers.IPv6Fragment{
			NextHeader: layers.IPProtocolTCP, FragmentOffset: fragmentOffset, MoreFragments: true, Identification: 1,
		}
		return w.newStream(w.buildIPFrame(layers.IPProtocolIPv6Fragment, nil, header, payload), 0, 8)
	}
	markFragment := func(header *layers.IPv4) {
		header.Flags = layers.IPv4MoreFragments
		header.FragOffset = fragmentOffset
	}
	return w.newStream(w.buildIPFrame(layers.IPProtocolTCP, markFragment, payload), 0, 0)
}

const icmpHeaderSize = 8

// buildICMPFrame returns an ICMP message whose type is type4 for IPv4, and type6 for IPv6. Its checksum is 0, which the
// program does not verify.
func (w workload) buildICMPFrame(type4, type6 byte, data []byte) []byte {
	message := append(make(gopacket.Payload, icmpHeaderSize), data...)
	if w.isIPv6() {
		message[0] = type6
		return w.buildIPFrame(layers.IPProtocolICMPv6, nil, message)
	}
	message[0] = type4
	return w.buildIPFrame(layers.IPProtocolICMPv4, nil, message)
}

// newICMPErrorStream returns ICMP errors that quote replies to many clients.
func (w workload) newICMPErrorStream() packetStream {
	reply := dataplanetest.Flow{Client: w.flow.VIP, VIP: w.flow.Client, Protocol: spec.TCP}
	quote := reply.BuildFrame(dataplanetest.ACK, payloadSize)[ethernetHeaderSize:]
	frame := w.buildICMPFrame(layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv6TypeDestinationUnreachable, quote)
	quoteOffset := ethernetHeaderSize + w.ipHeaderSize + icmpHeaderSize
	return packetStream{
		frame:         frame,
		flowCount:     defaultFlowCount,
		addressOffset: quoteOffset + w.destinationEnd - 2,
		portOffset:    quoteOffset + w.ipHeaderSize + 2,
	}
}

func (w workload) newPingStream() packetStream {
	frame := w.buildICMPFrame(layers.ICMPv4TypeEchoRequest, layers.ICMPv6TypeEchoRequest, make([]byte, 56))
	return packetStream{frame: frame}
}
