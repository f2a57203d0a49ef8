//go:build linux

package dataplane_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Explain, which implements "lbctl explain", predicts the backend or the drop reason of a flow's next packet.
//
// Each flow hashes to a slot of its service's lookup table, and the owner of a slot is the backend for its new flows. A
// flow entry records the backend of one flow, and can override the owner. A slot has one of three states. A settled
// slot sends every flow to its owner. After a change of owner the slot is adopting: it creates flow entries, and sends
// existing flows without an entry to the previous owner. After the idle timeout it is holding: it sends flows with an
// entry to that entry's backend, but creates no entries.

// The cases that an explanation can describe, in addition to the drop reasons.
const (
	caseEntryOverridesOwner = "entry overrides the slot's owner"
	caseEntryIsIgnored      = "entry is ignored"
	casePreviousOwner       = "previous owner is selected"
	caseFailingBackend      = "failing backend is selected"
	caseTableFull           = "flow table is full"
)

// recentFlowCount is the number of most recent flows for which an explainChecker sends further packets.
const recentFlowCount = 5000

// An explainChecker calls Explain for a flow, and then sends a packet of that flow to verify the prediction.
type explainChecker struct {
	*dataplanetest.Fixture
	t         *testing.T
	service   spec.Service
	random    *rand.Rand
	flowCount int
	// caseCounts counts the verified predictions by case or drop reason.
	caseCounts map[string]int
}

func newExplainChecker(t *testing.T, service spec.Service, maxFlows int) *explainChecker {
	t.Helper()
	c := &explainChecker{
		Fixture: dataplanetest.NewDeterministic(t, maxFlows, 1), t: t, service: service,
		random: rand.New(rand.NewPCG(1, 0)), caseCounts: map[string]int{},
	}
	c.MustInstall(service)
	return c
}

// newExplainedService returns a service with 20 backends.
func newExplainedService(t *testing.T, address string) spec.Service {
	t.Helper()
	service := dataplanetest.NewService(t, address, dataplanetest.AddressRange("192.0.2.1", 20)...)
	service.Slots = 4099
	return service
}

func (c *explainChecker) mustExplain(flowIndex int) dataplane.Explanation {
	flow := dataplanetest.NewFlow(c.service.Address, flowIndex)
	explanation, err := c.Explain(c.service.Address, flow.Client, flow.VIP.Port())
	c.Must(err)
	return explanation
}

// checkFlow verifies the prediction for a random packet of a flow, and returns the state of the flow's slot.
func (c *explainChecker) checkFlow(flowIndex int) plan.SlotState {
	flow := dataplanetest.NewFlow(c.service.Address, flowIndex)
	explanation := c.mustExplain(flowIndex)
	flags := []dataplanetest.TCPFlags{flagSYN, flagACK, flagACK, flagFIN | flagACK}[c.random.IntN(4)]
	decision := explanation.Established
	if flags == flagSYN && flow.Protocol == spec.TCP {
		decision = explanation.SYN
	}
	expected := decision.Backend
	if decision.Drop != "" {
		expected = spec.Endpoint{}
	}
	if actual := c.SendPacket(flow, flags); actual != expected.Addr {
		c.t.Fatalf("a packet of %v with flags %#x went to %s, but the explanation was %+v with the entry %+v",
			flow, flags, actual, explanation, explanation.Entry)
	}

	entry := explanation.Entry
	c.countCase(decision.Drop, decision.Drop != "")
	c.countCase(caseEntryOverridesOwner, decision.ByEntry && expected != explanation.Owner)
	c.countCase(caseEntryIsIgnored, entry != nil && !decision.ByEntry && expected != entry.Backend)
	c.countCase(casePreviousOwner, !decision.ByEntry && expected == explanation.Previous && expected.IsValid())
	c.countCase(caseFailingBackend, c.HealthByBackend[expected].Failing)
	c.countCase(caseTableFull, decision.TableFull)
	switch {
	case explanation.Previous.IsValid():
		return plan.SlotAdopting
	case explanation.Unsettled:
		return plan.SlotHolding
	}
	return plan.SlotSettled
}

func (c *explainChecker) countCase(name string, applies bool) {
	if applies {
		c.caseCounts[name]++
	}
}

// checkNewFlows checks new flows until count of them have hashed to slots that have the given state. After every eighth
// new flow it also checks a recent one.
func (c *explainChecker) checkNewFlows(state plan.SlotState, count int) {
	c.t.Helper()
	maxFlowCount := c.flowCount + 20*count
	for matchCount := 0; matchCount < count; {
		c.flowCount++
		if c.checkFlow(c.flowCount) == state {
			matchCount++
		}
		if c.flowCount%8 == 0 {
			c.checkFlow(c.flowCount - c.random.IntN(min(c.flowCount, recentFlowCount)))
		}
		if c.flowCount > maxFlowCount {
			c.t.Fatalf("only %d flows hashed to %s slots, expected %d", matchCount, state, count)
		}
	}
}

func (c *explainChecker) checkRecentFlows() {
	for index := max(c.flowCount-recentFlowCount, 0); index < c.flowCount; index++ {
		c.checkFlow(index)
	}
}

// reassignSlots changes the hash algorithm, which moves most slots, and drains the first backend.
func (c *explainChecker) reassignSlots() {
	c.service.Hash = spec.Rendezvous
	c.service.Backends[0].Drain = true
	c.MustInstall(c.service)
}

func (c *explainChecker) failBackend(index int) {
	c.HealthByBackend[c.service.Backends[index].Address] = plan.BackendHealth{Failing: true}
	c.MustInstall(c.service)
}

// expectCasesCovered fails the test unless a prediction was verified for each of cases.
func (c *explainChecker) expectCasesCovered(cases ...string) {
	c.t.Helper()
	for _, name := range cases {
		if c.caseCounts[name] == 0 {
			c.t.Errorf("no explanation covered the case %q; the covered cases are %v", name, c.caseCounts)
		}
	}
}

var addressesByProtocol = map[string]string{"tcp": dataplanetest.TCPAddress, "udp": dataplanetest.UDPAddress}

func TestExplainPredictsBackendInEverySlotState(t *testing.T) {
	t.Parallel()
	type testCase struct {
		address   string
		tracking  spec.Tracking
		flowCount int
	}
	ipv4FlowCount := chooseSize(5000, 100_000)
	dataplanetest.RunConcurrently(t, map[string]testCase{
		"tcp":             {dataplanetest.TCPAddress, spec.OnDemand, ipv4FlowCount},
		"udp":             {dataplanetest.UDPAddress, spec.Always, ipv4FlowCount},
		"tcp6, always":    {"[2001:db8:f::1]:8000-8099/tcp", spec.Always, 5000},
		"udp6, on demand": {"[2001:db8:f::1]:53/udp", spec.OnDemand, 5000},
	}, func(t *testing.T, test testCase) {
		service := newExplainedService(t, test.address)
		service.Mode = spec.IPIP
		service.Tracking = test.tracking
		c := newExplainChecker(t, service, 5*test.flowCount)
		c.checkNewFlows(plan.SlotSettled, test.flowCount)

		c.reassignSlots()
		c.failBackend(1)
		c.checkRecentFlows()
		c.checkNewFlows(plan.SlotAdopting, test.flowCount)
		c.failBackend(2)
		c.service = c.service.Remove(c.service.Endpoints()[3:4])
		c.MustInstall(c.service)

		// The recent flows stay active for one idle timeout, which ends the adopting state and a UDP backend's drain.
		for range 3 {
			c.checkRecentFlows()
			c.AdvanceClock(int(service.IdleTimeout/dataplanetest.Seconds(3)) + 1)
		}
		// Maintenance changes the slots to holding. A sweep, which scans the flow table, could then settle them.
		c.PostponeSweep()
		for c.StepMaintenance() {
			c.PostponeSweep()
		}
		c.checkRecentFlows()
		c.checkNewFlows(plan.SlotHolding, test.flowCount)
		c.expectCasesCovered(caseEntryOverridesOwner, caseEntryIsIgnored)
		if service.Address.Protocol == spec.TCP {
			c.expectCasesCovered(casePreviousOwner, caseFailingBackend)
		}
	})
}

func TestExplainPredictsFullFlowTable(t *testing.T) {
	t.Parallel()
	dataplanetest.RunConcurrently(t, addressesByProtocol, func(t *testing.T, address string) {
		c := newExplainChecker(t, newExplainedService(t, address), 300)
		c.checkNewFlows(plan.SlotSettled, 10)
		c.reassignSlots()
		c.failBackend(1)
		c.checkNewFlows(plan.SlotAdopting, 3000)
		c.expectCasesCovered(caseTableFull, casePreviousOwner)
	})
}

func TestExplainPredictsNATAndFilterDecisions(t *testing.T) {
	t.Parallel()
	dataplanetest.RunConcurrently(t, addressesByProtocol, func(t *testing.T, address string) {
		service := newExplainedService(t, address)
		service.Mode = spec.NAT
		c := newExplainChecker(t, service, 50_000)
		c.checkNewFlows(plan.SlotSettled, 3000)
		c.reassignSlots()
		c.failBackend(1)
		c.checkRecentFlows()
		if entry := c.mustExplain(1).Entry; entry == nil || entry.SNATSource.Addr() != dataplanetest.Source4 {
			t.Errorf("the entry is %+v, expected one with the SNAT address %s", entry, dataplanetest.Source4)
		}

		deny, err := spec.ParsePrefixes("198.18.0.0/32") // This is the client of all the flows.
		c.Must(err)
		c.service.Deny = deny
		c.MustInstall(c.service)
		c.checkRecentFlows()
		c.expectCasesCovered(caseEntryOverridesOwner, caseEntryIsIgnored, "denied")
	})
}

func TestExplainPredictsDropReasons(t *testing.T) {
	t.Parallel()
	c := newExplainChecker(t, dataplanetest.NewService(t, dataplanetest.TCPAddress), dataplanetest.AmpleMaxFlows)
	c.checkNewFlows(plan.SlotSettled, 10)
	c.service = dataplanetest.NewService(t, dataplanetest.TCPAddress, dataplanetest.BackendA)
	c.Observations.NextHops[dataplanetest.BackendA] = plan.NextHop{}
	c.MustInstall(c.service)
	c.checkNewFlows(plan.SlotSettled, 10)

	dropCounts, err := c.Loader.ReadDropCounters()
	c.Must(err)
	for _, reason := range []string{"no_backend", "no_next_hop"} {
		c.expectCasesCovered(reason)
		if int(dropCounts[reason]) != c.caseCounts[reason] {
			t.Errorf("%d packets were dropped as %s, expected %d", dropCounts[reason], reason, c.caseCounts[reason])
		}
	}
}

func TestExplainHasNoSideEffects(t *testing.T) {
	t.Parallel()
	c := newExplainChecker(t, newExplainedService(t, dataplanetest.UDPAddress), dataplanetest.AmpleMaxFlows)
	c.checkNewFlows(plan.SlotSettled, 200)
	c.reassignSlots()
	c.checkNewFlows(plan.SlotAdopting, 200)
	c.AdvanceClock(5) // If Explain refreshed an entry, the entry's expiry time would then change.
	entriesBefore := c.ListEntries()
	stateBefore := c.ReadState(c.service.Address)
	if len(entriesBefore) == 0 {
		t.Fatal("the test created no flow entries")
	}
	for index := range 2 * c.flowCount {
		c.mustExplain(index)
	}
	if !reflect.DeepEqual(c.ListEntries(), entriesBefore) {
		t.Error("Explain changed the flow table")
	}
	if actual := c.ReadState(c.service.Address); !reflect.DeepEqual(actual, stateBefore) {
		t.Errorf("Explain changed the service's state from %+v to %+v", stateBefore, actual)
	}
}
