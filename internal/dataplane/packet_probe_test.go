//go:build linux

package dataplane_test

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A health check probe for a backend in a direct server return (DSR) mode is addressed to the VIP, like a client's
// packet. The XDP program recognizes probes by their TTL and by a mark in the IPv4 identification or the IPv6 flow
// label. It diverts their replies to the daemon, and drops any probe that it would otherwise forward, with the drop
// reason stray_check. Each test gets a packetFixture (packet_fixture_test.go), which is a VIP with a TCP and a UDP
// service.
func TestHealthProbes(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"ProbesAreNeverForwarded", isSameFamilyIPIP, testProbesAreNeverForwarded},
		{"ProbeRepliesAreDiverted", isL2, testProbeRepliesAreDiverted},
		{"RepliesToHostSocketsAreNotDiverted", isL2, testRepliesToHostSocketsAreNotDiverted},
	})
}

// withProbeMark marks p as a probe that has crossed hopCount routers.
func (p ipPacket) withProbeMark(hopCount uint8) ipPacket {
	p.id = bpf.ProbeMark
	p.flowLabel = uint32(bpf.ProbeMark)
	return p.withTTL(bpf.ProbeTTL - hopCount)
}

// registerProbeFlow returns the flow of a probe from sourcePort to service, and makes the program divert its replies.
func (f *packetFixture) registerProbeFlow(service spec.Service, sourcePort uint16) dataplanetest.Flow {
	f.t.Helper()
	source := getBalancerAddress(f.vip)
	f.RegisterProbe(f.vip, source)
	flow := dataplanetest.NewFlow(service.Address, 0)
	flow.Client = netip.AddrPortFrom(source, sourcePort)
	return flow
}

// expectDiverted fails the test unless packet is passed with the EtherType of the daemon's packet socket, and is
// otherwise unmodified.
func (f *packetFixture) expectDiverted(packet ipPacket) {
	f.t.Helper()
	expected := packet.buildFrame()
	binary.BigEndian.PutUint16(expected[frameOffsetEtherType+vlanTagSize*len(packet.vlanIDs):], bpf.ProbeEtherType)
	f.expectFramePassedAs(packet.buildFrame(), expected)
}

func testProbesAreNeverForwarded(f *packetFixture) {
	for _, flow := range f.getFlows(0) {
		packet := newRequest(flow, flagSYN, 0)
		f.setVIPLocal(false)
		f.expectDropped("stray_check", packet.withProbeMark(0), packet.withProbeMark(1).withVLANs(7))

		// A host that has the VIP answers a probe that was sent directly to it, but not one that was routed.
		f.setVIPLocal(true)
		f.expectPassed(packet.withProbeMark(0))
		f.expectDropped("stray_check", packet.withProbeMark(1))

		// A client's packet may have the probe TTL or the probe mark by chance.
		f.mustForward(packet.withTTL(bpf.ProbeTTL))
		f.mustForward(packet.withProbeMark(0).withTTL(bpf.ProbeTTL + 1))
	}
	f.expectPassed(newReply(f.getTCPFlow(0), 0).withProbeMark(1))
}

func testProbeRepliesAreDiverted(f *packetFixture) {
	const firstPort, lastPort = bpf.ProbeFirstPort, bpf.ProbeFirstPort + bpf.ProbePortCount - 1
	for _, service := range f.listServices() {
		probeFlow := f.registerProbeFlow(service, firstPort)
		reply := newReply(probeFlow, 100)
		f.expectDiverted(reply)
		f.expectDiverted(reply.withVLANs(7).withOptions(1))
		f.expectDiverted(newReply(f.registerProbeFlow(service, lastPort), 0))

		otherClientFlow := probeFlow
		otherClientFlow.Client = netip.AddrPortFrom(f.getClient(), firstPort)
		f.expectPassed(
			newReply(f.registerProbeFlow(service, firstPort-1), 0),
			newReply(f.registerProbeFlow(service, lastPort+1), 0),
			reply.withSource(getRemoteRouter(f.vip)),
			reply.buildFragments(1, 64)[0],
			newReply(otherClientFlow, 0))

		// An ICMP error is diverted if it quotes a marked packet, and an echo reply if its identifier is the mark.
		source := probeFlow.Client.Addr()
		unmarked := newRequest(probeFlow, flagSYN, 0)
		f.expectDiverted(icmpPortUnreachable.newPacket(f.vip, source, 0, unmarked.withProbeMark(0).buildIP()))
		f.expectPassed(icmpPortUnreachable.newPacket(f.vip, source, 0, unmarked.buildIP()))
		f.expectDiverted(icmpEchoReply.newPacket(f.vip, source, uint32(bpf.ProbeMark)<<16|1, nil))
		f.expectPassed(icmpEchoReply.newPacket(f.vip, source, uint32(bpf.ProbeMark+1)<<16|1, nil))
	}
}

// The program looks up sockets in the network namespace of the thread that runs it.
func testRepliesToHostSocketsAreNotDiverted(f *packetFixture) {
	host := testutil.NewHost(f.t)
	// The host's ephemeral ports overlap the source ports of probes.
	f.Must(host.SetSysctls(netlab.Sysctls{"ipv4/ip_local_port_range": "20000 21000"}))
	loopback := netlab.Interface{Host: host, Name: "lo"}
	f.Must(loopback.AddAddress(netip.PrefixFrom(f.vip, f.vip.BitLen())))
	startListener := func(address netip.AddrPort) {
		listener, err := host.Listen(address)
		f.Must(err)
		f.t.Cleanup(func() { listener.Close() })
	}
	startListener(f.getTCPFlow(0).VIP)
	f.setVIPLocal(true)
	f.RegisterProbe(f.vip, f.vip)
	for _, flow := range f.getFlows(0) {
		conn, err := host.Dial(flow.Protocol.String(), flow.VIP)
		f.Must(err)
		f.t.Cleanup(func() { conn.Close() })
		hostFlow := flow
		hostFlow.Client = netip.MustParseAddrPort(conn.LocalAddr().String())
		probeFlow := flow
		probeFlow.Client = netip.AddrPortFrom(f.vip, 22000+uint16(flow.Protocol))
		startListener(probeFlow.Client) // A listening socket expects no reply, so it does not prevent the diversion.

		f.Must(host.RunInNamespace(func() error {
			f.expectPassed(newReply(hostFlow, 10))
			f.expectDiverted(newReply(probeFlow, 10))
			return nil
		}))
		f.expectDiverted(newReply(hostFlow, 10)) // The socket does not exist outside the namespace.
	}
}
