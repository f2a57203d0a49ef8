package plan_test

import (
	"testing"

	"github.com/lbctl/lbctl/internal/plan"
)

// Each flow hashes to a slot, whose owner is a backend. A slot is in one of three states:
//   - Settled: every flow goes to the owner.
//   - Adopting: the owner changed recently. Existing connections go to the previous owner until a timeout.
//   - Holding: that timeout has expired, but tracked flows still go to other backends.

const (
	backendA plan.BackendID = 1 + iota
	backendB
	backendC
	removedBackend
)

func newSettledSlot(owner plan.BackendID) plan.Slot { return plan.Slot{Owner: owner} }

func newHoldingSlot(owner plan.BackendID) plan.Slot { return plan.Slot{Owner: owner, Unsettled: true} }

func newAdoptingSlot(owner, previousOwner plan.BackendID, start uint16) plan.Slot {
	return plan.Slot{Owner: owner, PreviousOwner: previousOwner, AdoptionStart: start, Unsettled: true}
}

// Each case reassigns test.slot to the backend test.expected.Owner.
func TestReassign(t *testing.T) {
	adoptingFromA := newAdoptingSlot(backendB, backendA, 7)
	adoptingFromRemoved := newAdoptingSlot(backendB, removedBackend, 7)
	for _, test := range []struct {
		name           string
		slot, expected plan.Slot
		untracked      bool
	}{
		{"settled, same owner", newSettledSlot(backendA), newSettledSlot(backendA), false},
		{"holding, same owner", newHoldingSlot(backendA), newHoldingSlot(backendA), false},
		{"adopting, same owner", adoptingFromA, adoptingFromA, false},
		{"settled, new owner", newSettledSlot(backendA), newAdoptingSlot(backendB, backendA, 100), false},
		{"holding, new owner", newHoldingSlot(backendA), newAdoptingSlot(backendB, backendA, 100), false},
		{"settled, owner removed", newSettledSlot(removedBackend), newSettledSlot(backendB), false},
		{"holding, owner removed", newHoldingSlot(removedBackend), newHoldingSlot(backendB), false},
		{"settled, no old owner", newSettledSlot(plan.NoBackend), newSettledSlot(backendA), false},
		{"settled, no new owner", newSettledSlot(backendA), newAdoptingSlot(plan.NoBackend, backendA, 100), false},
		{"adopting, new owner", adoptingFromA, newAdoptingSlot(backendC, backendA, 7), false},
		{"adopting, back to previous owner", adoptingFromA, newAdoptingSlot(backendA, backendA, 7), false},
		{
			"adopting, owner removed",
			newAdoptingSlot(removedBackend, backendA, 7), newAdoptingSlot(backendC, backendA, 7), false,
		},
		{"previous owner removed, same owner", adoptingFromRemoved, newHoldingSlot(backendB), false},
		{"previous owner removed, new owner", adoptingFromRemoved, newAdoptingSlot(backendC, backendB, 100), false},
		{"untracked, settled", newSettledSlot(backendA), newSettledSlot(backendB), true},
		{"untracked, holding", newHoldingSlot(backendA), newHoldingSlot(backendB), true},
	} {
		change := plan.Reassignment{
			Retained:  []bool{backendA: true, backendB: true, backendC: true, removedBackend: false},
			Untracked: test.untracked,
			Now:       1<<16 + 100,
		}
		actual := test.slot.Reassign(test.expected.Owner, change)
		if actual != test.expected {
			t.Errorf("%s: got %+v, expected %+v", test.name, actual, test.expected)
		}
		if repeated := actual.Reassign(actual.Owner, change); repeated != actual {
			t.Errorf("%s: repeating the change gave %+v, expected %+v", test.name, repeated, actual)
		}
	}
}

func TestApplyTimeout(t *testing.T) {
	for name, test := range map[string]struct {
		slot      plan.Slot
		now       uint32
		timeout   uint16
		remaining uint32 // 0 if the slot is expected to be holding
	}{
		"first second":                   {newAdoptingSlot(backendB, backendA, 100), 100, 900, 902},
		"last second":                    {newAdoptingSlot(backendB, backendA, 100), 1001, 900, 1},
		"expired":                        {newAdoptingSlot(backendB, backendA, 100), 1002, 900, 0},
		"across the 16-bit wrap":         {newAdoptingSlot(backendB, backendA, 65500), 3<<16 + 10, 900, 856},
		"expired across the 16-bit wrap": {newAdoptingSlot(backendB, backendA, 65500), 3<<16 + 866, 900, 0},
		"restarted after now":            {newAdoptingSlot(backendB, backendA, 101), 100, 900, 902},
		"longest timeout":                {newAdoptingSlot(backendB, backendA, 0), 57601, 57600, 1},
		"longest timeout, an hour late":  {newAdoptingSlot(backendB, backendA, 0), 57600 + 3600, 57600, 0},
		"previous owner is the owner":    {newAdoptingSlot(backendA, backendA, 100), 100, 900, 0},
		"holding":                        {newHoldingSlot(backendA), 100, 900, 0},
	} {
		expected := test.slot
		if test.remaining == 0 {
			expected = newHoldingSlot(expected.Owner)
		}
		actual, remaining := test.slot.ApplyTimeout(test.now, test.timeout)
		if actual != expected || remaining != test.remaining {
			t.Errorf("%s: got %+v with %d s remaining, expected %+v with %d s",
				name, actual, remaining, expected, test.remaining)
		}
	}
}

// During an upgrade, the old XDP program may change oldCopy, its copy of the slot, while the daemon changes slot.
func TestMergeProgramUpdate(t *testing.T) {
	const now = 100
	adopting := newAdoptingSlot(backendB, backendA, 50)
	restarted := newAdoptingSlot(backendB, backendA, 90)
	holding := newHoldingSlot(backendB)
	for name, test := range map[string]struct {
		slot, oldCopy       plan.Slot
		previousUnavailable bool
		expected            plan.Slot
	}{
		"program restarted the timeout": {adopting, restarted, false, restarted},
		"daemon restarted the timeout":  {restarted, adopting, false, restarted},
		"program ended the adoption":    {adopting, holding, true, holding},
		"daemon started the adoption":   {adopting, holding, false, adopting},
		"daemon changed the owner":      {adopting, newHoldingSlot(backendA), true, adopting},
		"daemon ended the adoption":     {holding, restarted, true, holding},
		"different previous owner":      {adopting, newAdoptingSlot(backendB, backendC, 90), false, adopting},
	} {
		actual := test.slot.MergeProgramUpdate(test.oldCopy, now, test.previousUnavailable)
		if actual != test.expected {
			t.Errorf("%s: got %+v, expected %+v", name, actual, test.expected)
		}
	}
}

func TestSlotStates(t *testing.T) {
	for slot, expected := range map[plan.Slot]plan.SlotState{
		newSettledSlot(backendA):               plan.SlotSettled,
		newAdoptingSlot(backendA, backendB, 1): plan.SlotAdopting,
		newHoldingSlot(backendA):               plan.SlotHolding,
	} {
		if actual := slot.State(); actual != expected {
			t.Errorf("%+v: got state %s, expected %s", slot, actual, expected)
		}
		if slot.IsAdopting() != (expected == plan.SlotAdopting) || slot.IsHolding() != (expected == plan.SlotHolding) {
			t.Errorf("%s slot: IsAdopting is %t and IsHolding is %t", expected, slot.IsAdopting(), slot.IsHolding())
		}
		if actual := slot.Settle(); actual != newSettledSlot(backendA) {
			t.Errorf("%+v: Settle returned %+v", slot, actual)
		}
	}
}
