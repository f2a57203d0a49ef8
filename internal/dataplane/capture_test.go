//go:build linux

package dataplane_test

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"os"
	"regexp"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

// These tests cover packet capture, in which the XDP program copies input frames to a ring buffer, each with its
// verdict, backend and drop reason. A serviceScenario (service_scenario_test.go) is one service that sends every new
// flow to one backend, initially BackendA.

func TestCapture(t *testing.T) {
	runServiceTests(t, []serviceTest{
		{"RecordsInputWithoutChangingOutput", []string{tcp6Address}, testCaptureRecordsInputWithoutChangingOutput},
		{"FiltersInTheProgram", tcpOnly, testCaptureFiltersInTheProgram},
		{"HandlesFloods", tcpOnly, testCaptureHandlesFloods},
		{"ExpiresWithoutRenewal", tcpOnly, testCaptureExpiresWithoutRenewal},
	})
}

// captureTraffic calls sendTraffic during a capture that uses the given filter. It waits until at least minPacketCount
// packets have been captured or lost, and also returns any further samples that are buffered by then.
func (s *serviceScenario) captureTraffic(
	filter capture.Filter, minPacketCount int, sendTraffic func(),
) (samples []*capture.Sample, lostCount int) {
	s.t.Helper()
	session, err := capture.Start(s.Loader, filter)
	s.Must(err)
	defer func() { s.Must(session.Stop()) }()
	sendTraffic()

	ctx, cancel := context.WithTimeout(s.t.Context(), netlab.DefaultTimeout)
	defer cancel()
	err = session.Read(ctx, func(sample *capture.Sample, lostSoFar uint64) error {
		lostCount = int(lostSoFar)
		if sample != nil {
			samples = append(samples, sample)
		}
		if len(samples)+lostCount >= minPacketCount {
			cancel() // Read still delivers the samples that are in the ring buffer.
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		s.t.Fatalf("read the capture: %v, after %d samples and %d lost packets of an expected %d",
			err, len(samples), lostCount, minPacketCount)
	}
	return samples, lostCount
}

// buildUnservedFrame returns a frame to a port of the scenario's VIP that has no service. Its drop reason is
// no_service.
func (s *serviceScenario) buildUnservedFrame() []byte {
	flow := dataplanetest.NewFlow(s.Service.Address, 0)
	flow.VIP = netip.AddrPortFrom(flow.VIP.Addr(), 1)
	return flow.BuildFrame(flagACK, 0)
}

// sendUnservedFlood runs the frame of buildUnservedFrame count times in one system call. That is possible because the
// program does not modify the frame.
func (s *serviceScenario) sendUnservedFlood(count int) {
	_, err := s.Loader.Program().Run(&ebpf.RunOptions{Data: s.buildUnservedFrame(), Repeat: uint32(count)})
	s.Must(err)
}

func testCaptureRecordsInputWithoutChangingOutput(s *serviceScenario) {
	s.editService(func(service *spec.Service) { service.Mode = spec.GUE }) // GUE is Generic UDP Encapsulation.
	flow := s.NewFlow()
	// The address of this flow is not a VIP, so its frames must not be captured.
	hostFlow := dataplanetest.NewFlow(dataplanetest.NewService(s.t, dataplanetest.TCPAddress).Address, 7)
	cases := []struct {
		frame   []byte
		verdict xdp.Verdict
		backend netip.Addr
		drop    string
	}{
		{flow.BuildFrame(flagSYN, 33), xdp.VerdictTransmit, dataplanetest.BackendA, ""},
		{flow.BuildFrame(flagACK, 3000), xdp.VerdictTransmit, dataplanetest.BackendA, "too_big"},
		{s.buildUnservedFrame(), xdp.VerdictDrop, netip.Addr{}, "no_service"},
		{flow.BuildFrame(flagACK, 100)[:90], xdp.VerdictDrop, netip.Addr{}, "malformed"},
	}
	sendFrames := func() (outputs [][]byte) {
		s.RunFrame(hostFlow.BuildFrame(flagSYN, 0))
		for _, testCase := range cases {
			_, output := s.RunFrame(testCase.frame)
			outputs = append(outputs, bytes.Clone(output))
		}
		return outputs
	}
	var outputsDuringCapture [][]byte
	samples, _ := s.captureTraffic(capture.Filter{}, len(cases), func() { outputsDuringCapture = sendFrames() })
	outputsAfterCapture := sendFrames()

	if len(samples) != len(cases) {
		s.t.Fatalf("captured %d packets, expected %d", len(samples), len(cases))
	}
	first := samples[0]
	if first.Client != flow.Client || first.Service != s.Service.Address || first.TCPFlags != uint8(flagSYN) {
		s.t.Errorf("the first sample is %+v, expected a SYN from %s to %s", first, flow.Client, s.Service.Address)
	}
	for i, expected := range cases {
		actual := samples[i]
		if !bytes.Equal(actual.Frame, expected.frame) || actual.Length != len(expected.frame) ||
			actual.Verdict != expected.verdict || actual.Backend != expected.backend || actual.Drop != expected.drop {
			s.t.Errorf("sample %d is %+v, expected %+v", i, actual, expected)
		}
		if !bytes.Equal(outputsDuringCapture[i], outputsAfterCapture[i]) {
			s.t.Errorf("output frame %d is %x during the capture, and %x after it",
				i, outputsDuringCapture[i], outputsAfterCapture[i])
		}
	}
}

// sendMixedTraffic sends three packets to the scenario's VIP and protocol, of which one is too big and one is for an
// unserved port. It also sends one packet from each of four consecutive client addresses to udpService.
func (s *serviceScenario) sendMixedTraffic(udpService spec.Address) {
	flow := dataplanetest.NewFlow(s.Service.Address, 0)
	s.RunFrame(flow.BuildFrame(flagACK, 0))
	s.RunFrame(flow.BuildFrame(flagACK, 2000))
	for clientIndex := range 4 {
		s.SendPacket(dataplanetest.NewFlow(udpService, clientIndex*dataplanetest.FlowsPerClient), 0)
	}
	s.RunFrame(s.buildUnservedFrame())
}

func (s *serviceScenario) addUDPServiceOnBackendB() spec.Address {
	service := dataplanetest.NewService(s.t, dataplanetest.UDPAddress, dataplanetest.BackendB)
	return s.MustInstall(service).Address
}

func testCaptureFiltersInTheProgram(s *serviceScenario) {
	const snapLength = 40
	udpService := s.addUDPServiceOnBackendB()
	for _, testCase := range []struct {
		filter        capture.Filter
		expectedCount int
	}{
		{capture.Filter{Service: s.Service.Address}, 3},
		{capture.Filter{Client: netip.MustParsePrefix("198.18.0.3/31")}, 2},
		{capture.Filter{Backend: dataplanetest.BackendB}, 4},
		{capture.Filter{Drop: capture.AnyDrop}, 2},
	} {
		testCase.filter.SnapLength = snapLength
		samples, _ := s.captureTraffic(testCase.filter, testCase.expectedCount, func() {
			s.sendMixedTraffic(udpService)
		})
		if len(samples) != testCase.expectedCount || len(samples[0].Frame) != snapLength {
			s.t.Errorf("filter %+v captured %d packets of %d bytes, expected %d of %d bytes",
				testCase.filter, len(samples), len(samples[0].Frame), testCase.expectedCount, snapLength)
		}
	}
}

func testCaptureHandlesFloods(s *serviceScenario) {
	// Packets that the filter rejects must use no buffer space.
	udpService := s.addUDPServiceOnBackendB()
	samples, lostCount := s.captureTraffic(capture.Filter{Drop: "too_big"}, 1, func() {
		s.sendUnservedFlood(chooseSize(200_000, 2_000_000))
		s.sendMixedTraffic(udpService)
	})
	if len(samples) != 1 || lostCount != 0 || samples[0].Drop != "too_big" {
		s.t.Errorf("captured %d packets and lost %d, expected only the one too_big packet", len(samples), lostCount)
	}

	// The bounds are six standard deviations from the mean of 1,000 samples.
	const floodSize, minSampleCount, maxSampleCount = 100_000, 810, 1190
	sendFlood := func() { s.sendUnservedFlood(floodSize) }
	samples, _ = s.captureTraffic(capture.Filter{OneIn: 100}, minSampleCount, sendFlood)
	if len(samples) > maxSampleCount {
		s.t.Errorf("sampling 1 in 100 of %d packets captured %d, expected at most %d",
			floodSize, len(samples), maxSampleCount)
	}

	samples, lostCount = s.captureTraffic(capture.Filter{}, floodSize, sendFlood)
	if lostCount == 0 || len(samples)+lostCount != floodSize {
		s.t.Errorf("captured %d packets and lost %d, expected some losses and a total of %d",
			len(samples), lostCount, floodSize)
	}
}

// The process that reads a capture renews the capture's deadline, so the XDP program stops capturing if that process
// dies.
func testCaptureExpiresWithoutRenewal(s *serviceScenario) {
	samples, lostCount := s.captureTraffic(capture.Filter{}, 2, func() {
		s.MustOpen(dataplanetest.BackendA) // This sends two packets, a SYN and an ACK.
		s.AdvanceClock(5)
		s.MustOpen(dataplanetest.BackendA)
	})
	if len(samples) != 2 || lostCount != 0 {
		s.t.Errorf("captured %d packets and lost %d, expected only the 2 before the deadline", len(samples), lostCount)
	}
}

func TestTroubleshootingGuideCoversEveryDropReason(t *testing.T) {
	guide, err := os.ReadFile("../../docs/troubleshooting.md")
	testutil.Must(t, err)
	reasons := capture.DropReasons()
	if len(reasons) == 0 {
		t.Fatal("DropReasons returned no reasons")
	}
	for _, reason := range reasons {
		if !regexp.MustCompile("(?m)^\\| `" + reason + "` \\| .+ \\| .+ \\|$").Match(guide) {
			t.Errorf("docs/troubleshooting.md has no table row with a cause and a remedy for %s", reason)
		}
	}
}
