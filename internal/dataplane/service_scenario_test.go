//go:build linux

package dataplane_test

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
)

const tcp6Address = "[2001:db8::1]:80/tcp"

// A serviceScenario is a service that sends every new flow to one backend, s.Owner, which is initially BackendA. It
// adds assertions on whether the XDP program admits a packet, and on the reason for a drop.
type serviceScenario struct {
	*dataplanetest.Scenario
	t *testing.T
}

// newServiceScenario returns a scenario on a new data plane (the XDP program and its maps) whose clock is stopped.
func newServiceScenario(t *testing.T, address string) *serviceScenario {
	t.Helper()
	return &serviceScenario{dataplanetest.NewScenario(t, address, dataplanetest.AmpleMaxFlows), t}
}

// addService returns the scenario of another service on the same data plane.
func (s *serviceScenario) addService(address string) *serviceScenario {
	s.t.Helper()
	return &serviceScenario{s.AddScenario(address), s.t}
}

// A serviceTest runs once for each of the service addresses.
type serviceTest struct {
	name      string
	addresses []string
	run       func(*serviceScenario)
}

var (
	tcpOnly = []string{dataplanetest.TCPAddress}
	udpOnly = []string{dataplanetest.UDPAddress}
)

// runServiceTests runs tests in order on one data plane, and removes all services and flow entries after each run.
// It marks t as parallel.
func runServiceTests(t *testing.T, tests []serviceTest) {
	t.Parallel()
	fixture := newSharedFixture(t, dataplanetest.AmpleMaxFlows, 1)
	for _, test := range tests {
		for _, address := range test.addresses {
			fixture.runSubtest(t, test.name+"/"+address, func(t *testing.T) {
				defer func() {
					for _, address := range fixture.Services.Addresses() {
						fixture.Services.Remove(address)
					}
					fixture.FinishMaintenance()
				}()
				test.run(&serviceScenario{fixture.AddScenario(address), t})
			})
		}
	}
}

// editService applies edit to the service and installs it.
func (s *serviceScenario) editService(edit func(*spec.Service)) {
	s.t.Helper()
	edit(&s.Service)
	s.SetOwner(s.Owner) // SetOwner installs s.Service.
}

func (s *serviceScenario) setFilter(allow, deny spec.Prefixes) {
	s.t.Helper()
	s.editService(func(service *spec.Service) { service.Filter = spec.Filter{Allow: allow, Deny: deny} })
}

func (s *serviceScenario) mustParsePrefixes(texts ...string) spec.Prefixes {
	s.t.Helper()
	prefixes, err := spec.ParsePrefixes(texts...)
	s.Must(err)
	return prefixes
}

// setDenyList replaces the service's source filter with one that has only a deny list.
func (s *serviceScenario) setDenyList(texts ...string) {
	s.t.Helper()
	s.setFilter(spec.Prefixes{}, s.mustParsePrefixes(texts...))
}

// setRateLimits sets the limits in new connections per second. 0 means no limit.
func (s *serviceScenario) setRateLimits(perClient, perService int) {
	s.t.Helper()
	s.editService(func(service *spec.Service) {
		service.ClientRate = perClient
		service.ServiceRate = perService
	})
}

// newFlowFrom returns a flow from client that has not sent a packet yet.
func (s *serviceScenario) newFlowFrom(client netip.Addr) dataplanetest.Flow {
	flow := s.NewFlow()
	flow.Client = netip.AddrPortFrom(client, flow.Client.Port())
	return flow
}

// outcomeAdmitted is the outcome of a frame that is forwarded to the scenario's initial backend.
var outcomeAdmitted = dataplanetest.BackendA.String()

// expectOutcome fails the test unless frame has the expected outcome, which is either the address of the backend that
// it is forwarded to, or the only drop reason that it is counted under.
func (s *serviceScenario) expectOutcome(expected string, frame []byte) {
	s.t.Helper()
	before, err := s.Loader.ReadDropCounters()
	s.Must(err)
	backend := dataplanetest.DecodeBackend(s.RunFrame(frame))
	actual := backend.String()
	if !backend.IsValid() {
		after, err := s.Loader.ReadDropCounters()
		s.Must(err)
		actual = strings.Join(slices.Sorted(maps.Keys(counterValues(after).subtract(before))), ",")
	}
	if actual != expected {
		s.t.Fatalf("the outcome is %q, expected %q, for the frame %.100x", actual, expected, frame)
	}
}

// expectPacketOutcome calls expectOutcome for each of packets.
func (s *serviceScenario) expectPacketOutcome(expected string, packets ...ipPacket) {
	s.t.Helper()
	for _, packet := range packets {
		s.expectOutcome(expected, packet.buildFrame())
	}
}
