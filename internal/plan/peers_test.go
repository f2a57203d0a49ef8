package plan_test

import (
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// Each flow hashes to a slot, whose owner is a backend. After a change of owner the slot is adopting
// until a timeout expires: existing connections still go to the previous owner. It is then holding
// while tracked flows remain, and finally settled. Peers are the other load balancers of the cluster.

// newPeerAdoption returns the constraints from a peer on which slot 0 is adopting.
func newPeerAdoption(unexpired bool) *plan.PeerConstraints {
	constraints := plan.NewPeerConstraints(1)
	constraints.AddAdoptions([]plan.AdoptionGroup{{Unexpired: unexpired, Slots: []uint32{0}}})
	return constraints
}

func TestAgeSlotAppliesPeerConstraints(t *testing.T) {
	const now, timeout = 2000, 900
	ownerMismatch := plan.NewPeerConstraints(1)
	ownerMismatch.OwnerMismatch.Add(0)
	expired := newAdoptingSlot(backendB, backendA, 0)
	unexpired := newAdoptingSlot(backendB, backendA, now-1)
	for name, test := range map[string]struct {
		constraints    *plan.PeerConstraints
		slot, expected plan.Slot
	}{
		"without peers the timeout ends the adoption": {nil, expired, newHoldingSlot(backendB)},
		"an unexpired adoption is unchanged":          {newPeerAdoption(false), unexpired, unexpired},
		"an owner mismatch starts an adoption": {
			ownerMismatch, newSettledSlot(backendA), newAdoptingSlot(backendA, backendA, now),
		},
		"an owner mismatch restarts the timeout": {ownerMismatch, expired, newAdoptingSlot(backendB, backendA, now)},
		"an owner mismatch does not affect a slot without an owner": {
			ownerMismatch, newSettledSlot(plan.NoBackend), newSettledSlot(plan.NoBackend),
		},
		"the previous owner stays until the peer's timeout expires": {
			newPeerAdoption(true), expired, newAdoptingSlot(backendB, backendA, now-timeout-2),
		},
		"tracking continues while the peer is adopting": {
			newPeerAdoption(false), expired, newAdoptingSlot(backendB, backendB, now),
		},
	} {
		if actual, _ := test.constraints.AgeSlot(test.slot, 0, now, timeout); actual != test.expected {
			t.Errorf("%s: got %+v, expected %+v", name, actual, test.expected)
		}
	}
}

// The longest timeout expires only about two minutes before the slot's 16-bit timestamp, in seconds, wraps.
func TestExpiredSlotStaysExpiredWhileItWaitsForAPeer(t *testing.T) {
	const (
		maxIdleSeconds = uint16(spec.MaxIdleTimeout / time.Second)
		// A cluster extends the idle timeout by an eighth, which is the flow synchronization period.
		maxClusterTimeout = maxIdleSeconds + maxIdleSeconds/8 + 1
		callerDelay       = 60
		waitSeconds       = 3 << 16
	)
	constraints := newPeerAdoption(true)
	for _, timeout := range []uint16{900, maxIdleSeconds, maxClusterTimeout} {
		slot := newAdoptingSlot(backendB, backendA, 0)
		for now := uint32(timeout) + 2; now < waitSeconds; {
			if _, remaining := slot.ApplyTimeout(now, timeout); remaining != 0 {
				t.Fatalf("timeout %d s: at %d s the adoption restarted, with %d s remaining", timeout, now, remaining)
			}
			aged, recheckAfter := constraints.AgeSlot(slot, 0, now, timeout)
			if aged.PreviousOwner != backendA {
				t.Fatalf("timeout %d s: at %d s the slot lost its previous owner: %+v", timeout, now, aged)
			}
			slot = aged
			now += recheckAfter + callerDelay
		}
	}
}
