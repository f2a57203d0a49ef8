package bench

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/quiclb"
)

// getNetworkOffset returns the index of the first byte of a client's address that differs between client networks.
// All IPv6 clients share the documentation prefix 2001:db8::/32.
func (w workload) getNetworkOffset() int {
	if w.isIPv6() {
		return 4
	}
	return 0
}

// generateHostPrefixes returns count single addresses in random networks. None of them is the address of a client,
// because the clients' addresses end in a zero byte.
func (w workload) generateHostPrefixes(count int) spec.Prefixes {
	random := rand.New(rand.NewPCG(1, 1))
	prefixes := make([]netip.Prefix, count)
	for i := range prefixes {
		octets := w.flow.Client.Addr().AsSlice()
		for j := range 4 {
			octets[w.getNetworkOffset()+j] = byte(random.Uint32())
		}
		octets[len(octets)-1] = 1
		address, _ := netip.AddrFromSlice(octets)
		prefixes[i] = netip.PrefixFrom(address, address.BitLen())
	}
	return mustSucceed(spec.NewPrefixes(prefixes))
}

// newManyNetworksStream returns variants of frame that differ in the source port and the source network.
func (w workload) newManyNetworksStream(frame []byte) packetStream {
	stream := w.newStream(frame, 0, 0)
	sourceStart := w.sourceEnd - int16(w.flow.Client.Addr().BitLen()/8)
	stream.addressOffset = ethernetHeaderSize + sourceStart + int16(w.getNetworkOffset())
	return stream
}

// newQUICStream returns QUIC short-header packets whose connection ID contains serverID.
func (w workload) newQUICStream(serverID []byte) packetStream {
	const shortHeader = 0x40
	const configID = 0
	ethernet, ip, udp := w.flow.BuildLayers(0)
	payload := gopacket.Payload(slices.Concat([]byte{shortHeader, configID}, serverID, make([]byte, 32)))
	return w.newManyNetworksStream(dataplanetest.Serialize(ethernet, ip, udp, payload))
}

// BenchmarkAdmission measures the XDP program's CPU time per packet with source filters, rate limits and routing by
// QUIC connection ID. The cases "plain" and "udp" are the baselines without those features. The cases that end in
// "rates-open" send packets of open connections to a service that has both rate limits.
//
// A workload (workload_linux_test.go) is a service with 100 backends and a flow to it, in one IP version.
func BenchmarkAdmission(b *testing.B) {
	const transmit, drop = xdp.VerdictTransmit, xdp.VerdictDrop
	useMaxRates := installEdited(func(s *spec.Service) {
		s.ClientRate = spec.MaxClientRate
		s.ServiceRate = spec.MaxServiceRate
	})
	useMaxClientRate := installEdited(func(s *spec.Service) { s.ClientRate = spec.MaxClientRate })
	useQUIC := installEdited(func(s *spec.Service) { s.Affinity = spec.ByQUIC })
	for _, w := range listWorkloads(b) {
		useDenyList := func(count int) setUpFunc {
			return installEdited(func(s *spec.Service) { s.Deny = w.generateHostPrefixes(count) })
		}
		useAllowList := installEdited(func(s *spec.Service) { s.Allow = w.generateHostPrefixes(spec.MaxPrefixes) })
		ack := w.newManyNetworksStream(w.flow.BuildFrame(dataplanetest.ACK, payloadSize))
		syn := w.newManyNetworksStream(w.flow.BuildFrame(dataplanetest.SYN, payloadSize))
		w.runCases(b, []packetCase{
			{"plain", ack, transmit, installUnchanged},
			{"deny-5", ack, transmit, useDenyList(5)},
			{"deny-100000", ack, transmit, useDenyList(spec.MaxPrefixes)},
			{"not-allowed-100000", ack, drop, useAllowList},
			{"rates-open", ack, transmit, useMaxRates},
			{"client-rate-syn", syn, transmit, useMaxClientRate},
			{"over-service-rate-syn", syn, drop, installEdited(func(s *spec.Service) { s.ServiceRate = 1 })},
		})

		const serverIDLength = 4
		w.flow.Protocol = spec.UDP
		w.service.Address.Protocol = spec.UDP
		w.service.Tracking = spec.Always // Every flow gets a flow entry, which is the default for UDP.
		routable := w.newQUICStream(quiclb.ServerID(w.service.Backends[7].Address.Addr, serverIDLength))
		w.runCases(b, []packetCase{
			{"udp", routable, transmit, installUnchanged},
			{"udp-rates-open", routable, transmit, useMaxRates},
			{"quic-by-id", routable, transmit, useQUIC},
			{"quic-unroutable", w.newQUICStream(make([]byte, serverIDLength)), transmit, useQUIC},
		})
	}
}
