//go:build linux

package dataplanetest

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/spec"
)

// TCPFlags is a set of TCP header flags.
type TCPFlags uint8

// The flags have their values in the TCP header.
const (
	FIN TCPFlags = 0x01
	SYN TCPFlags = 0x02
	RST TCPFlags = 0x04
	ACK TCPFlags = 0x10
)

// A Flow is the 5-tuple of the packets from a client to a service.
type Flow struct {
	Client, VIP netip.AddrPort
	Protocol    spec.Protocol
}

// FlowsPerClient is the number of consecutive flow indexes that differ only in the client's port.
const FlowsPerClient = 60000

// NewFlow returns the flow with the given index among many distinct flows to the first port of service.
func NewFlow(service spec.Address, index int) Flow {
	const firstPort = 1024
	host := index / FlowsPerClient
	client := netip.AddrFrom4([4]byte{198, 18, byte(host >> 8), byte(host)})
	if service.VIP.Is6() {
		client = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, 0xc, 14: byte(host >> 8), 15: byte(host)})
	}
	return Flow{
		Client:   netip.AddrPortFrom(client, uint16(firstPort+index%FlowsPerClient)),
		VIP:      netip.AddrPortFrom(service.VIP, service.Ports.First),
		Protocol: service.Protocol,
	}
}

// ipLayer is an IPv4 or IPv6 header.
type ipLayer interface {
	gopacket.SerializableLayer
	gopacket.NetworkLayer
}

// BuildLayers returns the headers of a packet from the client, which a test may modify. UDP ignores flags.
func (f Flow) BuildLayers(flags TCPFlags) (ethernet *layers.Ethernet, ip, transport gopacket.SerializableLayer) {
	ethernet = &layers.Ethernet{SrcMAC: RouterMAC[:], DstMAC: BalancerMAC[:], EthernetType: layers.EthernetTypeIPv4}
	if f.VIP.Addr().Is6() {
		ethernet.EthernetType = layers.EthernetTypeIPv6
	}
	network := f.buildIPLayer()
	return ethernet, network, f.buildTransportLayer(network, flags)
}

func (f Flow) buildIPLayer() ipLayer {
	source := f.Client.Addr().AsSlice()
	destination := f.VIP.Addr().AsSlice()
	protocol := layers.IPProtocol(f.Protocol)
	if f.VIP.Addr().Is6() {
		return &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: source, DstIP: destination}
	}
	return &layers.IPv4{
		Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: protocol, SrcIP: source, DstIP: destination,
	}
}

func (f Flow) buildTransportLayer(network ipLayer, flags TCPFlags) gopacket.SerializableLayer {
	// SetNetworkLayerForChecksum fails only for a layer other than IPv4 or IPv6.
	if f.Protocol == spec.UDP {
		udp := &layers.UDP{SrcPort: layers.UDPPort(f.Client.Port()), DstPort: layers.UDPPort(f.VIP.Port())}
		_ = udp.SetNetworkLayerForChecksum(network)
		return udp
	}
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(f.Client.Port()), DstPort: layers.TCPPort(f.VIP.Port()), Window: 65535,
		FIN: flags&FIN != 0, SYN: flags&SYN != 0, RST: flags&RST != 0, ACK: flags&ACK != 0,
	}
	_ = tcp.SetNetworkLayerForChecksum(network)
	return tcp
}

// BuildFrame returns an Ethernet frame from the client with a payload of payloadSize zero bytes.
func (f Flow) BuildFrame(flags TCPFlags, payloadSize int) []byte {
	ethernet, ip, transport := f.BuildLayers(flags)
	return Serialize(ethernet, ip, transport, gopacket.Payload(make([]byte, payloadSize)))
}

// Serialize concatenates packetLayers and fills in their lengths and checksums. Like a NIC, it pads an Ethernet frame
// to 60 bytes.
func Serialize(packetLayers ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, packetLayers...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}
