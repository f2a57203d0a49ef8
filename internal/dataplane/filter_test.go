//go:build linux

package dataplane_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// A service's source filter consists of an allow list and a deny list of client prefixes. The drop reason is denied for
// a client that the deny list matches, and not_allowed for a client outside a non-empty allow list. A serviceScenario
// (service_scenario_test.go) is one service that sends every new flow to one backend, initially BackendA.

func TestSourceFilters(t *testing.T) {
	runServiceTests(t, []serviceTest{
		{"LongestPrefixWinsAndDenyWinsTies", tcpOnly, testLongestPrefixWinsAndDenyWinsTies},
		{"LargestListsAreFullySearched", tcpOnly, testLargestListsAreFullySearched},
		{
			"FilterAppliesToFlowClient", []string{dataplanetest.UDPAddress, tcp6Address, "203.0.113.2:*"},
			testFilterAppliesToFlowClient,
		},
		{"ProgramAgreesWithSpec", tcpOnly, testFilterProgramAgreesWithSpec},
		{"CaptureSeesFilterChanges", tcpOnly, testCaptureSeesFilterChanges},
		{"ReplacementIsAtomic", tcpOnly, testFilterReplacementIsAtomic},
	})
}

// expectClientOutcome sends a packet of a new flow from client. expected is outcomeAdmitted or a drop reason.
func (s *serviceScenario) expectClientOutcome(expected string, client netip.Addr) {
	s.t.Helper()
	s.expectOutcome(expected, s.newFlowFrom(client).BuildFrame(flagACK, 0))
}

func testLongestPrefixWinsAndDenyWinsTies(s *serviceScenario) {
	expectClients := func(outcome string, clients ...string) {
		s.t.Helper()
		for _, client := range clients {
			s.expectClientOutcome(outcome, netip.MustParseAddr(client))
		}
	}
	s.setDenyList("10.1.0.0/16", "10.2.0.0/16", "::/0")
	expectClients(outcomeAdmitted, "10.0.255.255", "10.3.0.0")
	expectClients("denied", "10.1.0.0", "10.2.255.255")

	s.setFilter(s.mustParsePrefixes("10.0.0.0/8", "10.1.2.3", "10.2.0.0/16"), s.Service.Deny)
	expectClients(outcomeAdmitted, "10.0.0.1", "10.1.2.3")
	expectClients("denied", "10.1.2.2", "10.2.0.1")
	expectClients("not_allowed", "9.0.0.1", "255.255.255.255")

	s.setFilter(spec.Prefixes{}, spec.Prefixes{})
	expectClients(outcomeAdmitted, "9.0.0.1", "10.1.0.0")

	// A new service that reuses the service id must not inherit the filter.
	s.setDenyList("0.0.0.0/0")
	s.Services.Remove(s.Service.Address)
	s = s.addService(dataplanetest.UDPAddress)
	expectClients(outcomeAdmitted, "9.0.0.1")
}

// generatePrefixes returns up to count random prefixes, and the addresses on both sides of each prefix's boundaries.
// The prefixes differ in at most four bytes from all zeros or all ones, so they are often nested or adjacent.
func (s *serviceScenario) generatePrefixes(random *rand.Rand, count int) (spec.Prefixes, []netip.Addr) {
	bitCount := s.Service.Address.VIP.BitLen()
	var list []netip.Prefix
	var boundaries []netip.Addr
	for range count {
		octets := bytes.Repeat([]byte{byte(0xff * random.IntN(2))}, bitCount/8)
		for range 4 {
			octets[random.IntN(len(octets))] = byte(random.Uint32())
		}
		address := convertIP(octets)
		prefix := netip.PrefixFrom(address, bitCount-random.IntN(1+random.IntN(bitCount+1))).Masked()
		if address.Is4In6() {
			continue
		}
		for bit := prefix.Bits(); bit < bitCount; bit++ {
			octets[bit/8] |= 0x80 >> (bit % 8)
		}
		last := convertIP(octets)
		list = append(list, prefix)
		boundaries = append(boundaries, prefix.Addr().Prev(), prefix.Addr(), last, last.Next())
	}
	prefixes, err := spec.NewPrefixes(list)
	s.Must(err)
	return prefixes, slices.DeleteFunc(boundaries, func(a netip.Addr) bool { return !a.IsValid() || a.Is4In6() })
}

// The XDP program's decisions must equal those of spec.Service.Judge, which implements the source filter in Go.
func testFilterProgramAgreesWithSpec(ipv4 *serviceScenario) {
	random := rand.New(rand.NewPCG(1, 2))
	decisionCounts := map[spec.Admission]int{}
	for _, s := range []*serviceScenario{ipv4, ipv4.addService(tcp6Address)} {
		for _, size := range []struct{ allow, deny int }{
			{0, 1}, {1, 0}, {3, 5}, {0, 8}, {100, 100}, {0, 3000}, {3000, 3000},
		} {
			allow, allowBoundaries := s.generatePrefixes(random, size.allow)
			deny, denyBoundaries := s.generatePrefixes(random, size.deny)
			s.setFilter(allow, deny)
			clients := slices.Concat(allowBoundaries, denyBoundaries)
			stride := 1 + (size.allow+size.deny)/50
			for i := 0; i < len(clients); i += stride {
				decision, _ := s.Service.Judge(clients[i])
				decisionCounts[decision]++
				expected := string(decision)
				if decision == spec.Admitted {
					expected = outcomeAdmitted
				}
				s.expectClientOutcome(expected, clients[i])
			}
		}
	}
	if min(decisionCounts[spec.Admitted], decisionCounts[spec.Denied], decisionCounts[spec.NotAllowed]) < 20 {
		ipv4.t.Errorf("the decisions were %v, expected at least 20 of each kind", decisionCounts)
	}
}

// Both lists have the maximum length, and no two of their addresses are adjacent, so none can be merged.
func testLargestListsAreFullySearched(s *serviceScenario) {
	outcomes := []string{outcomeAdmitted, "not_allowed", "denied", "not_allowed"}
	clients := dataplanetest.AddressRange("10.0.0.0", len(outcomes)*spec.MaxPrefixes)
	buildList := func(firstIndex int) spec.Prefixes {
		var list []netip.Prefix
		for i := firstIndex; i < len(clients); i += len(outcomes) {
			list = append(list, netip.PrefixFrom(clients[i], 32))
		}
		prefixes, err := spec.NewPrefixes(list)
		s.Must(err)
		return prefixes
	}
	s.setFilter(buildList(0), buildList(2))
	const stride = 997 // It is odd, so the sampled clients have all four outcomes.
	for i := len(clients) - 1; i >= 0; i -= stride {
		s.expectClientOutcome(outcomes[i%len(outcomes)], clients[i])
	}
}

// For an ICMP error, the filter applies to the client in the quoted packet, and not to the router that sent the error.
func testFilterAppliesToFlowClient(s *serviceScenario) {
	admitted := s.NewFlow()
	denied := s.newFlowFrom(admitted.Client.Addr().Next())
	s.setDenyList(denied.Client.Addr().String(), getRemoteRouter(s.Service.Address.VIP).String())
	for flow, expected := range map[dataplanetest.Flow]string{admitted: outcomeAdmitted, denied: "denied"} {
		packet := newRequest(flow, flagACK, 200)
		s.expectPacketOutcome(expected, packet.withVLANs(7).withOptions(1), newTooBigForLargeReply(flow))
		s.expectPacketOutcome(expected, packet.buildFragments(9, 80)...)
	}
}

func testFilterReplacementIsAtomic(s *serviceScenario) {
	attachment := s.NewAttachment()
	framesByVerdict := map[xdp.Verdict][]byte{
		xdp.VerdictTransmit: s.newFlowFrom(netip.MustParseAddr("10.0.0.1")).BuildFrame(flagACK, 0),
		xdp.VerdictDrop:     s.newFlowFrom(netip.MustParseAddr("10.0.0.2")).BuildFrame(flagACK, 0),
	}
	// Both filters give the verdicts in framesByVerdict. A partly installed or missing filter would change one of them.
	filters := []spec.Filter{
		{Allow: s.mustParsePrefixes("10.0.0.1"), Deny: s.mustParsePrefixes("10.0.0.0/8")},
		{Allow: s.mustParsePrefixes("10.0.0.0/9"), Deny: s.mustParsePrefixes("10.0.0.2")},
	}
	checkVerdicts := func(program *ebpf.Program) error {
		for expected, frame := range framesByVerdict {
			actual, err := program.Run(&ebpf.RunOptions{Data: frame})
			if err != nil {
				return err
			}
			if xdp.Verdict(actual) != expected {
				return fmt.Errorf("the verdict is %d during a filter change, expected %d", actual, expected)
			}
		}
		return nil
	}
	s.setFilter(filters[0].Allow, filters[0].Deny)

	var shouldStop atomic.Bool
	var checkCount atomic.Int64
	var sender sync.WaitGroup
	defer sender.Wait()
	defer shouldStop.Store(true)
	sender.Go(func() {
		for !shouldStop.Load() {
			if err := attachment.WithProgram(checkVerdicts); err != nil {
				s.t.Error(err)
				return
			}
			checkCount.Add(1)
		}
	})
	for round := range 12 {
		if round == 6 { // This round also simulates a restart that upgrades the BPF maps and resizes the flow table.
			s.ForceUpgrade()
			s.Resize(2 * dataplanetest.AmpleMaxFlows)
			s.SetOwner(dataplanetest.BackendA)
			s.Must(s.TakeOver(attachment.Attach))
		}
		next := filters[(round+1)%2]
		s.setFilter(next.Allow, next.Deny)
	}
	if checkCount.Load() == 0 {
		s.t.Error("no packet was sent while the filter was being replaced")
	}
}

// A packet capture runs a variant of the XDP program, which must use the current source filter.
func testCaptureSeesFilterChanges(s *serviceScenario) {
	samples, _ := s.captureTraffic(capture.Filter{}, 3, func() {
		s.MustOpen(dataplanetest.BackendA) // This sends two packets, a SYN and an ACK.
		s.setDenyList("0.0.0.0/0")
		s.expectOutcome("denied", s.NewFlow().BuildFrame(flagSYN, 0))
	})
	if len(samples) != 3 {
		s.t.Fatalf("captured %d packets, expected 3", len(samples))
	}
	if last := samples[2]; last.Drop != "denied" || last.Backend.IsValid() {
		s.t.Errorf("the last sample is %+v, expected the drop reason denied and no backend", last)
	}
}
