package bench

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// BenchmarkNAT measures the XDP program's CPU time per packet in mode nat. It is comparable with the case
// tracking-always of [BenchmarkPacket], which also looks up every packet in a table of flows.
//
// A workload (workload_linux_test.go) is a service with 100 backends and a flow to it, in one IP version. A
// packetStream derives the frames of many flows from one frame, by varying two bytes at each of its addressOffset and
// portOffset.
func BenchmarkNAT(b *testing.B) {
	for _, w := range listWorkloads(b) {
		w.service.Mode = spec.NAT
		for _, size := range []struct {
			name      string
			flowCount uint32
		}{{"256", 256}, {"16k", defaultFlowCount}, {"1M", 1 << 20}} {
			b.Run(w.name+"/request-"+size.name, func(b *testing.B) { w.measureNATRequests(b, size.flowCount) })
		}
		b.Run(w.name+"/reply-16k", w.measureNATReplies)

		flood := w.newPlainStream(dataplanetest.SYN)
		flood.flowCount = 1 << 22
		w.runCases(b, []packetCase{{"syn-flood", flood, xdp.VerdictTransmit, installUnchanged}})
	}
}

func (w workload) measureNATRequests(b *testing.B, flowCount uint32) {
	fixture := dataplanetest.New(b, loader.DefaultMaxFlows)
	fixture.MustInstall(w.service)
	requests := w.newPlainStream(dataplanetest.ACK)
	requests.flowCount = flowCount
	openNATConnections(b, fixture, requests)
	measurePacketCost(b, fixture.Loader.Program(), requests, xdp.VerdictTransmit, nil)
}

// measureNATReplies uses one backend, and exactly the SNAT ports that a sequential stream iterates over. The replies
// then differ only in their destination port.
func (w workload) measureNATReplies(b *testing.B) {
	fixture := dataplanetest.New(b, loader.DefaultMaxFlows)
	fixture.MustInstall(w.service.Remove(w.service.Endpoints()[1:]))
	requests := w.newPlainStream(dataplanetest.ACK)
	requests.isSequential = true
	ports := make([]uint16, defaultFlowCount)
	for i := range ports {
		ports[i] = binary.BigEndian.Uint16(requests.buildFrame(uint32(i))[requests.portOffset:])
	}
	slices.Sort(ports)
	fixture.Conntrack.SetSNATPorts(ports)

	requests.flowCount -= defaultFlowCount / 32 // Some ports hash to the same table entry, so not all are usable.
	reply := openNATConnections(b, fixture, requests)
	replies := packetStream{
		frame:         reply,
		flowCount:     defaultFlowCount,
		addressOffset: int16(len(reply) - 2), // This is in the payload, so that the addresses stay the same.
		portOffset:    requests.portOffset + 2,
		isSequential:  true,
	}
	measurePacketCost(b, fixture.Loader.Program(), replies, xdp.VerdictTransmit, nil)
}

// openNATConnections sends a request and a reply for each flow of requests, and returns the last reply.
func openNATConnections(b *testing.B, fixture *dataplanetest.Fixture, requests packetStream) (reply []byte) {
	for flowIndex := range requests.flowCount {
		verdict, translated := fixture.RunFrame(requests.buildFrame(flowIndex))
		if verdict != xdp.VerdictTransmit {
			b.Fatalf("the request of flow %d got verdict %d, expected XDP_TX", flowIndex, verdict)
		}
		reply = buildReplyFrame(translated)
		verdict, _ = fixture.RunFrame(reply)
		if verdict != xdp.VerdictTransmit {
			b.Fatalf("the reply of flow %d got verdict %d, expected XDP_TX", flowIndex, verdict)
		}
	}
	return reply
}

// buildReplyFrame returns a TCP segment in the opposite direction of request.
func buildReplyFrame(request []byte) []byte {
	packet := gopacket.NewPacket(request, layers.LayerTypeEthernet, gopacket.NoCopy)
	source, destination := packet.NetworkLayer().NetworkFlow().Endpoints()
	tcp := packet.TransportLayer().(*layers.TCP)
	makeAddrPort := func(host gopacket.Endpoint, port layers.TCPPort) netip.AddrPort {
		address, _ := netip.AddrFromSlice(host.Raw())
		return netip.AddrPortFrom(address, uint16(port))
	}
	flow := dataplanetest.Flow{
		Client: makeAddrPort(destination, tcp.DstPort), VIP: makeAddrPort(source, tcp.SrcPort), Protocol: spec.TCP,
	}
	return flow.BuildFrame(dataplanetest.ACK, payloadSize)
}
