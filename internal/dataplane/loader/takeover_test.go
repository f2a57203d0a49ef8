//go:build linux

package loader_test

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/dataplane/layout"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dirlock"
	"github.com/lbctl/lbctl/internal/plan"
)

// A restarted daemon takes over the pinned maps of the running XDP program. It resizes the flow table if needed, and
// upgrades maps that have an older format, or layout. A scenario is a service in the real XDP program whose flows all
// hash to one slot. The slot's owner, initially backendA, is the backend that receives new flows. After a change of
// owner the slot is unsettled: first adopting, while its flows get entries in the flow table, and then holding, while
// those entries are still needed.

var (
	backendA = dataplanetest.BackendA
	backendB = dataplanetest.BackendB
)

// An attachedScenario is a scenario whose program keeps running on a simulated interface across restarts.
type attachedScenario struct {
	*dataplanetest.Scenario
	attachment *dataplanetest.Attachment
}

func newAttachedScenario(t *testing.T, maxFlows int) attachedScenario {
	t.Helper()
	scenario := dataplanetest.NewScenario(t, dataplanetest.TCPAddress, maxFlows)
	return attachedScenario{scenario, scenario.NewAttachment()}
}

// noCrash is a crash point that is never reached.
const noCrash = -1

var errSimulatedCrash = errors.New("simulated crash")

// takeOverUntil runs TakeOver and interrupts it at crashPoint: 0 is just before the first program swap, 1 just after
// it, 2 just before the second, and so on. It reports whether that point was reached.
func (s attachedScenario) takeOverUntil(crashPoint int) (crashed bool) {
	swapCount := 0
	err := s.TakeOver(func(program *ebpf.Program) error {
		if crashPoint == 2*swapCount {
			return errSimulatedCrash
		}
		s.Must(s.attachment.Attach(program))
		if crashPoint == 2*swapCount+1 {
			return errSimulatedCrash
		}
		swapCount++
		return nil
	})
	if errors.Is(err, errSimulatedCrash) {
		return true
	}
	s.Must(err)
	return false
}

// startTraffic opens, uses and closes connections in the background until stop is called.
func (s attachedScenario) startTraffic() (stop func()) {
	clients := dataplanetest.NewClientPool(s.Service.Address, 8, 100_000)
	clients.OpenLimit = 10_000 // The clock is stopped, so closed entries never expire and would fill the table.
	var isStopped atomic.Bool
	result := make(chan error)
	go func() {
		var err error
		for err == nil && !isStopped.Load() {
			err = s.attachment.WithProgram(clients.SendRound)
		}
		result <- err
	}()
	return func() {
		isStopped.Store(true)
		s.Must(<-result)
	}
}

func TestResizeKeepsEveryFlowAtAnyCrashPoint(t *testing.T) {
	t.Parallel()
	sizes := []int{30_000, 90_000, 24_000}
	s := newAttachedScenario(t, sizes[0])
	untrackedFlow := s.MustOpen(backendA)
	s.SetOwner(backendB)
	var trackedFlows []dataplanetest.Flow
	openConnections := func(count int) {
		for range count {
			flow := s.NewFlow()
			s.attachment.ExpectBackend(flow, dataplanetest.SYN, backendB)
			s.attachment.ExpectBackend(flow, dataplanetest.ACK, backendB)
			trackedFlows = append(trackedFlows, flow)
		}
	}
	openConnections(3000)
	expectedPinCount := len(s.ListPins())

	stopTraffic := s.startTraffic()
	// Each restart finds the previous resize unfinished, and requests yet another size.
	for round, crashPoint := range []int{0, 1, 2, 3, 1, 4, 5, noCrash} {
		s.Resize(sizes[(round+1)%len(sizes)])
		openConnections(10)
		s.takeOverUntil(crashPoint)
		openConnections(10)
		s.attachment.ExpectBackend(trackedFlows[round], dataplanetest.ACK, backendB)
	}
	stopTraffic()

	for _, flow := range trackedFlows {
		s.ExpectBackend(flow, dataplanetest.ACK, backendB)
	}
	s.ExpectBackend(untrackedFlow, dataplanetest.ACK, backendA)
	if actual := flowtable.Capacity(s.Loader.FlowTable().MaxEntries()); actual != sizes[2] {
		t.Errorf("the flow table has capacity %d, expected %d", actual, sizes[2])
	}
	if pins := s.ListPins(); len(pins) != expectedPinCount {
		t.Errorf("the pins are %s, expected %d pins", pins, expectedPinCount)
	}
}

func TestUpgradeMergesWritesOfPreviousProgram(t *testing.T) {
	t.Parallel()
	crashPoints := map[string]int{"crash before the swap": 0, "crash after the swap": 1, "no crash": noCrash}
	dataplanetest.RunConcurrently(t, crashPoints, func(t *testing.T, crashPoint int) {
		s := newAttachedScenario(t, dataplanetest.OneBucketMaxFlows)
		s.MustOpen(backendA)
		s.SetOwner(backendB)
		trackedFlows := s.FillFlowTable()
		expectedPins := s.ListPins()
		s.AdvanceClock(100)
		s.ForceUpgrade()
		s.Restart()

		// The flow table is full, so this packet restarts the adopting slot's timeout in the maps of the old program.
		lateFlow := s.NewFlow()
		s.attachment.ExpectBackend(lateFlow, dataplanetest.SYN, backendA)
		if crashed := s.takeOverUntil(crashPoint); crashed {
			s.Restart()
			s.takeOverUntil(noCrash)
		}

		if actual := s.ReadSlot(s.Service.Address, lateFlow).AdoptionStart; actual != uint16(s.Now) {
			t.Errorf("the slot's adoption started at %d, expected %d", actual, uint16(s.Now))
		}
		expectedPackets := uint64(2 + 2*len(trackedFlows) + 1)
		if actual := s.ReadState(s.Service.Address).Packets; actual != expectedPackets {
			t.Errorf("%d packets were counted, expected %d", actual, expectedPackets)
		}
		s.attachment.ExpectBackend(trackedFlows[0], dataplanetest.ACK, backendB)
		if actual := s.ListPins(); !slices.Equal(actual, expectedPins) {
			t.Errorf("the pins are %s, expected %s", actual, expectedPins)
		}
	})
}

func TestUpgradeMergesAdoptionThatPreviousProgramEnded(t *testing.T) {
	t.Parallel()
	s := newAttachedScenario(t, dataplanetest.OneBucketMaxFlows)
	s.MustOpen(backendA)
	s.FailBackend(backendA, backendB)
	s.FillFlowTable()
	s.ForceUpgrade()
	s.Restart()

	// The flow table is full and the previous owner is down, so this packet makes the slot stop adopting in the maps of
	// the old program.
	s.attachment.ExpectBackend(s.NewFlow(), dataplanetest.SYN, backendB)
	s.takeOverUntil(noCrash)
	s.ExpectSlotState(plan.SlotHolding)
}

func TestUpgradeMergesDropCountersByName(t *testing.T) {
	t.Parallel()
	crashPoints := map[string]int{"crash after the swap": 1, "no crash": noCrash}
	dataplanetest.RunConcurrently(t, crashPoints, func(t *testing.T, crashPoint int) {
		var noBackend netip.Addr
		s := newAttachedScenario(t, dataplanetest.AmpleMaxFlows)
		s.SetOwner(noBackend)
		s.attachment.ExpectBackend(s.NewFlow(), dataplanetest.SYN, noBackend)
		// The previous release appears to have counted malformed packets at the index that now means no_backend.
		s.EditPinnedLayout(func(description *layout.Layout) {
			description.Version--
			reasons := description.Enums[layout.CounterEnum(bpf.BalancerMapDrops)]
			const first, second = "DROP_MALFORMED", "DROP_NO_BACKEND"
			reasons[first], reasons[second] = reasons[second], reasons[first]
		})
		s.Restart()

		s.attachment.ExpectBackend(s.NewFlow(), dataplanetest.SYN, noBackend)
		if crashed := s.takeOverUntil(crashPoint); crashed {
			s.Restart()
			s.takeOverUntil(noCrash)
		}
		s.attachment.ExpectBackend(s.NewFlow(), dataplanetest.SYN, noBackend)
		drops, err := s.Loader.ReadDropCounters()
		if err != nil || drops["malformed"] != 2 || drops["no_backend"] != 1 {
			t.Errorf("got drop counters %v (error %v), expected 2 for malformed and 1 for no_backend", drops, err)
		}
	})
}

func TestOpenRejectsLockedPinDirAndMissingLayout(t *testing.T) {
	t.Parallel()
	f := dataplanetest.New(t, dataplanetest.AmpleMaxFlows)
	if _, err := loader.Open(f.Loader.Options()); !errors.Is(err, dirlock.ErrLocked) {
		t.Errorf("a second Open returned %v, expected ErrLocked", err)
	}
	f.Must(os.Remove(f.MapPinPath("layout")))
	if err := f.Reopen(dataplanetest.AmpleMaxFlows); !errors.Is(err, loader.ErrLayoutUnreadable) {
		t.Errorf("Open without a layout description returned %v, expected ErrLayoutUnreadable", err)
	}
}

// A rejectedOpen describes pinned maps, or a maxFlows, that Open must reject.
type rejectedOpen struct {
	editLayout      func(*layout.Layout)
	maxFlows        int
	expectedError   error
	expectedMessage string
}

func newIncompatibleLayoutCase(editLayout func(*layout.Layout), expectedMessage string) rejectedOpen {
	return rejectedOpen{editLayout, dataplanetest.AmpleMaxFlows, loader.ErrLayoutIncompatible, expectedMessage}
}

func editRecord(name string, edit func(*layout.Record)) func(*layout.Layout) {
	return func(description *layout.Layout) {
		record := description.Records[name]
		edit(&record)
		description.Records[name] = record
	}
}

// isSameError reports whether err matches expected, comparing a FlowCapacityError by value.
func isSameError(err, expected error) bool {
	expectedCapacity, isCapacityError := errors.AsType[*loader.FlowCapacityError](expected)
	if !isCapacityError {
		return errors.Is(err, expected)
	}
	actualCapacity, ok := errors.AsType[*loader.FlowCapacityError](err)
	return ok && *actualCapacity == *expectedCapacity
}

func TestRejectedOpenLeavesPinsAndForwardingUnchanged(t *testing.T) {
	t.Parallel()
	const liveFlows, tooFewFlows = 10, 6
	capacityError := &loader.FlowCapacityError{
		MaxFlows: tooFewFlows, LiveFlows: liveFlows, CurrentCapacity: dataplanetest.AmpleMaxFlows,
	}
	cases := map[string]rejectedOpen{
		"newer layout": {
			func(l *layout.Layout) { l.Version++ }, dataplanetest.AmpleMaxFlows,
			loader.ErrLayoutTooNew, "supports up to",
		},
		"capacity too small": {func(*layout.Layout) {}, tooFewFlows, capacityError, "too small for 10 live flows"},
		"capacity too small during an upgrade": {
			func(l *layout.Layout) { l.Version-- }, tooFewFlows, capacityError, "too small for 10 live flows",
		},
		"renumbered constant": newIncompatibleLayoutCase(
			func(l *layout.Layout) { l.Enums["tracking"]["TRACKING_ALWAYS"] = 0 },
			"TRACKING_ALWAYS changed from 0 to 1"),
		"lowered limit": newIncompatibleLayoutCase(
			func(l *layout.Layout) { l.Enums["layout"]["MAX_SERVICES"] = 9999 }, "MAX_SERVICES changed from 9999"),
		"renamed field": newIncompatibleLayoutCase(
			editRecord(layout.PageRecord, func(r *layout.Record) { r.Fields[0].Name = "servers" }),
			"page.servers was removed"),
		"different flow bucket": newIncompatibleLayoutCase(
			editRecord(layout.FlowBucketRecord, func(r *layout.Record) { r.Size /= 2 }),
			"the flow table's entry format has changed"),
	}
	dataplanetest.RunConcurrently(t, cases, func(t *testing.T, testCase rejectedOpen) {
		s := newAttachedScenario(t, dataplanetest.AmpleMaxFlows)
		untrackedFlow := s.MustOpen(backendA)
		s.SetOwner(backendB)
		var trackedFlow dataplanetest.Flow
		for range liveFlows {
			trackedFlow = s.MustOpen(backendB)
		}
		s.EditPinnedLayout(testCase.editLayout)
		expectedPins := s.ListPins()

		err := s.Reopen(testCase.maxFlows)
		if !isSameError(err, testCase.expectedError) || !strings.Contains(err.Error(), testCase.expectedMessage) {
			t.Errorf("Open returned %v, expected %#v with message %q",
				err, testCase.expectedError, testCase.expectedMessage)
		}
		if actual := s.ListPins(); !slices.Equal(actual, expectedPins) {
			t.Errorf("the pins changed from %s to %s", expectedPins, actual)
		}
		s.attachment.ExpectBackend(untrackedFlow, dataplanetest.ACK, backendA)
		s.attachment.ExpectBackend(trackedFlow, dataplanetest.ACK, backendB)
	})
}
