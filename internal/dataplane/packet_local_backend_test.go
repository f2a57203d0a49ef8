//go:build linux

package dataplane_test

import (
	"bytes"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A balancer's host may itself be a backend of a service, called the local backend. The service's other backends are
// then its siblings, and they may be balancers too. Each test gets a packetFixture (packet_fixture_test.go), which is a
// VIP with a TCP and a UDP service. Each service has four backends.
func TestLocalBackend(t *testing.T) {
	runPacketTests(t, []packetTest{
		{"PacketsArePassedAndCounted", isAnyKind, testLocalBackendPacketsArePassedAndCounted},
		{"SiblingPacketsAreNotRebalanced", isL2, testSiblingPacketsAreNotRebalanced},
	})
}

func testLocalBackendPacketsArePassedAndCounted(f *packetFixture) {
	flow := f.getTCPFlow(0)
	localBackend := f.mustFindBackend(flow)
	f.Observations.NextHops[localBackend] = plan.NextHop{Local: true}
	f.setVIPLocal(true)

	small := newRequest(flow, flagACK, 100)
	jumbo := newRequestOfSize(flow, jumboMTU)
	packets := append(small.buildFragments(1, 64), small, small.withTTL(1), small.withVLANs(8), small.withOptions(1),
		jumbo, jumbo.withoutDF(2), newTooBigForReply(flow))
	expected := f.readBackendTraffic(f.tcpService, localBackend)
	for _, packet := range packets {
		f.expectPassed(packet)
		expected = addPacket(expected, packet.buildIP(), false)
	}
	if actual := f.readBackendTraffic(f.tcpService, localBackend); actual != expected {
		f.t.Errorf("the local backend counted %+v, expected %+v", actual, expected)
	}

	verdictCounts := map[xdp.Verdict]int{}
	for index := range 400 {
		verdict, _ := f.RunFrame(f.getTCPFlow(index).BuildFrame(flagSYN, 0))
		verdictCounts[verdict]++
	}
	passedCount := verdictCounts[xdp.VerdictPass]
	if passedCount < 60 || passedCount > 140 || passedCount+verdictCounts[xdp.VerdictTransmit] != 400 {
		f.t.Errorf("the verdict counts are %v, expected about 100 XDP_PASS and the rest XDP_TX", verdictCounts)
	}

	// A host that lacks the VIP would route passed packets back out, so the local backend must get no new flows.
	f.setVIPLocal(false)
	for index := range 100 {
		f.mustForward(newRequest(f.getTCPFlow(index), flagSYN, 0))
	}
}

// countLocalFlows sends SYNs of 100 flows from sourceMAC to service, and returns how many are passed to the host.
func (f *packetFixture) countLocalFlows(service spec.Service, sourceMAC [6]byte) (count int) {
	for index := range 100 {
		packet := newRequest(dataplanetest.NewFlow(service.Address, index), flagSYN, 0)
		frame := packet.withSourceMAC(sourceMAC).buildFrame()
		verdict, output := f.RunFrame(frame)
		if verdict == xdp.VerdictPass && bytes.Equal(output, frame) {
			count++
		}
	}
	return count
}

// A sibling has already selected this host for the packets that it sends. Balancing them again could cause a loop.
func testSiblingPacketsAreNotRebalanced(f *packetFixture) {
	tcp := f.tcpService
	backends := tcp.BackendAddresses()
	localBackend := backends[0]
	sibling := backends[1]
	siblingMAC := dataplanetest.DefaultNextHop(sibling).MAC
	expectLocalFlows := func(description string, service spec.Service, sourceMAC [6]byte, minimum, maximum int) {
		f.t.Helper()
		if actual := f.countLocalFlows(service, sourceMAC); actual < minimum || actual > maximum {
			f.t.Errorf("%s: the host received %d of 100 flows, expected %d to %d",
				description, actual, minimum, maximum)
		}
	}
	expectLocalFlows("the host is not a backend", tcp, siblingMAC, 0, 0)

	for _, service := range f.listServices() {
		f.Observations.NextHops[service.Backends[0].Address.Addr] = plan.NextHop{Local: true}
	}
	f.setVIPLocal(true)
	connectionsBefore := f.readBackendTraffic(tcp, localBackend).Connections
	expectLocalFlows("the sender is a sibling", tcp, siblingMAC, 100, 100)
	if actual := f.readBackendTraffic(tcp, localBackend).Connections - connectionsBefore; actual != 100 {
		f.t.Errorf("the local backend counted %d connections, expected 100", actual)
	}
	expectLocalFlows("the sender is the router", tcp, dataplanetest.RouterMAC, 10, 50)
	expectLocalFlows("the sender is a backend of another service", f.udpService, siblingMAC, 10, 50)

	f.drainAllExcept(tcp, sibling)
	expectLocalFlows("the local backend is draining", tcp, siblingMAC, 100, 100)
	f.installWithout(tcp, sibling)
	expectLocalFlows("the sibling was removed", tcp, siblingMAC, 10, 70)

	// A restarted daemon rebuilds the list of siblings before it attaches its program.
	f.installService(tcp)
	f.Restart()
	f.Must(f.Services.UpdateBackends(f.MustPlan(tcp)))
	expectLocalFlows("the daemon restarted", tcp, siblingMAC, 100, 100)
	f.Restart()
	f.installWithout(tcp, sibling)
	expectLocalFlows("the sibling was removed during a restart", tcp, siblingMAC, 10, 70)

	f.installWithout(tcp, localBackend)
	expectLocalFlows("the local backend was removed", tcp, dataplanetest.DefaultNextHop(backends[2]).MAC, 0, 0)
}
