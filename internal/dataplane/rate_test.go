//go:build linux

package dataplane_test

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/spec"
)

// The XDP program limits new connections per second with token buckets, one for each client and one for the service.
// setRateLimits takes those two limits in that order, and 0 means no limit. A serviceScenario
// (service_scenario_test.go) is one service that sends every new flow to one backend, initially BackendA. The program's
// clock advances only when a test advances it.

func TestRateLimits(t *testing.T) {
	runServiceTests(t, []serviceTest{
		{"IPv6ClientsAreLimitedPerPrefixAndService", []string{tcp6Address}, testIPv6ClientsAreLimitedPerPrefix},
		{"FullFlowTableKeepsTheLimit", udpOnly, testFullFlowTableKeepsTheLimit},
		{"CPUsShareOneLimit", tcpOnly, testCPUsShareOneLimit},
		{"TokensRefillEvenlyAndSurviveUpgrade", tcpOnly, testTokensRefillEvenlyAndSurviveUpgrade},
	})
}

// expectAdmittedCount fails the test unless exactly count new connections from client are admitted, and the next one
// is dropped with dropReason. It returns the admitted flows.
func (s *serviceScenario) expectAdmittedCount(client string, count int, dropReason string) []dataplanetest.Flow {
	s.t.Helper()
	address := netip.MustParseAddr(client)
	admitted := make([]dataplanetest.Flow, count)
	for i := range admitted {
		admitted[i] = s.newFlowFrom(address)
		s.ExpectBackend(admitted[i], flagSYN, dataplanetest.BackendA)
	}
	s.expectOutcome(dropReason, s.newFlowFrom(address).BuildFrame(flagSYN, 0))
	return admitted
}

func TestRateLimitsApplyOnlyToNewConnections(t *testing.T) {
	t.Parallel()
	fixture := dataplanetest.NewDeterministic(t, dataplanetest.AmpleMaxFlows, 1)
	for _, mode := range []spec.Mode{spec.L2, spec.NAT} {
		for _, address := range []string{dataplanetest.TCPAddress, dataplanetest.UDPAddress} {
			s := &serviceScenario{fixture.AddScenario(address), t}
			s.Service.Mode = mode
			s.setRateLimits(3, 5)
			admitted := s.expectAdmittedCount("10.0.0.1", 3, "over_client_rate")
			for range 20 { // A connection over its client's limit consumes none of the service's tokens.
				s.expectAdmittedCount("10.0.0.1", 0, "over_client_rate")
			}
			admitted = append(admitted, s.expectAdmittedCount("10.0.0.2", 2, "over_service_rate")...)
			for _, flow := range admitted {
				s.ExpectBackend(flow, flagACK, dataplanetest.BackendA)
				s.expectPacketOutcome(outcomeAdmitted, newTooBigForLargeReply(flow))
			}
			s.AdvanceClock(50) // In the second iteration, this wraps the timestamps of the token buckets.
			s.expectAdmittedCount("10.0.0.1", 3, "over_client_rate")
			s.setRateLimits(0, 0)
			s.MustOpen(dataplanetest.BackendA)
			s.Services.Remove(s.Service.Address)
			s.AdvanceClock(1)
		}
	}
}

func testFullFlowTableKeepsTheLimit(s *serviceScenario) {
	s.setRateLimits(3, 0)
	admitted := s.expectAdmittedCount("10.0.0.1", 3, "over_client_rate")
	for _, client := range dataplanetest.AddressRange("11.0.0.0", 4*dataplanetest.AmpleMaxFlows) {
		s.SendPacket(s.newFlowFrom(client), 0)
	}
	// PacketsUnrecorded counts the packets that needed a flow entry while the flow table was full.
	if s.ReadTrackingCounters(s.Service.Address).PacketsUnrecorded == 0 {
		s.t.Fatal("the test did not fill the flow table")
	}
	s.expectAdmittedCount("10.0.0.1", 0, "over_client_rate")
	s.ExpectBackend(admitted[0], 0, dataplanetest.BackendA)
}

func testTokensRefillEvenlyAndSurviveUpgrade(s *serviceScenario) {
	s.setRateLimits(100, 150)
	s.expectAdmittedCount("10.0.0.1", 100, "over_client_rate")
	s.ForceUpgrade() // The restart then migrates the BPF maps, as it does for a new release.
	s.Restart()
	s.SetOwner(dataplanetest.BackendA) // This installs the service again.
	s.expectAdmittedCount("10.0.0.1", 0, "over_client_rate")
	s.expectAdmittedCount("10.0.0.2", 50, "over_service_rate")

	s.AdvanceClockByFraction(0.255) // This adds 25 tokens for each client, and 38 for the service.
	s.expectAdmittedCount("10.0.0.1", 25, "over_client_rate")
	s.expectAdmittedCount("10.0.0.3", 13, "over_service_rate")
}

// All addresses in an IPv6 /64 count as one client, and each service limits that client separately.
func testIPv6ClientsAreLimitedPerPrefix(s *serviceScenario) {
	other := s.addService("[2001:db8::2]:80")
	s.setRateLimits(2, 0)
	other.setRateLimits(2, 0)
	s.expectAdmittedCount("2001:db8:c:1::1", 2, "over_client_rate")
	s.expectAdmittedCount("2001:db8:c:1:ffff::2", 0, "over_client_rate")
	s.expectAdmittedCount("2001:db8:c:2::1", 2, "over_client_rate")
	other.expectAdmittedCount("2001:db8:c:1::1", 2, "over_client_rate")
}

// A flood from spoofed addresses must neither cause new clients to be rejected nor reset the limit of a known client.
func TestClientRateLimitSurvivesSpoofedFlood(t *testing.T) {
	t.Parallel()
	const clientTableCapacity = 1 << 18
	s := newServiceScenario(t, dataplanetest.TCPAddress)
	s.setRateLimits(5, 0)
	s.expectAdmittedCount("10.0.0.1", 5, "over_client_rate")

	// The clock is stopped, so no client's bucket refills, and the flood overflows the BPF map of per-client token
	// buckets.
	floodSize := chooseSize(clientTableCapacity*3/2, clientTableCapacity*3)
	frame := s.NewFlow().BuildFrame(flagSYN, 0)
	rejectedCount := 0
	for _, spoofed := range dataplanetest.AddressRange("11.0.0.0", floodSize) {
		copy(frame[frameOffsetIPv4Source:], spoofed.AsSlice())
		if verdict, _ := s.RunFrame(frame); verdict != xdp.VerdictTransmit {
			rejectedCount++
		}
	}
	if rejectedCount > 0 {
		t.Errorf("the first connection of %d clients was rejected, expected none", rejectedCount)
	}
	s.expectAdmittedCount("10.0.0.1", 0, "over_client_rate")
	for _, client := range dataplanetest.AddressRange("10.1.0.0", 50) {
		s.expectAdmittedCount(client.String(), 5, "over_client_rate")
	}
}

func testCPUsShareOneLimit(s *serviceScenario) {
	const rate = 1 << 15
	const senderCount = 4
	for _, limits := range []struct{ perClient, perService int }{{rate, 0}, {0, rate}} {
		s.setRateLimits(limits.perClient, limits.perService)
		frame := s.NewFlow().BuildFrame(flagSYN, 0)
		var admittedCount atomic.Int64
		var senders sync.WaitGroup
		for range senderCount {
			senders.Go(func() {
				for range rate / (senderCount - 1) {
					verdict, err := s.Loader.Program().Run(&ebpf.RunOptions{Data: frame})
					if err != nil {
						s.t.Error(err)
						return
					}
					if xdp.Verdict(verdict) == xdp.VerdictTransmit {
						admittedCount.Add(1)
					}
				}
			})
		}
		senders.Wait()
		// The test clock is not stopped exactly, but it drifts by far less than the interval between two tokens.
		if actual := admittedCount.Load(); actual != rate {
			s.t.Errorf("with the limits %+v, %d connections were admitted, expected %d", limits, actual, rate)
		}
	}
}
