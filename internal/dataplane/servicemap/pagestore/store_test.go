//go:build linux

package pagestore

import (
	"testing"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A page is a BPF map that holds the slots (hash buckets), backend records and counters of several services. A slot's
// owner is a backend. A page is borrowed, and must stay mapped, while a WithSlots call for it is running.

// newStore returns a store with the pages 0, 1 and 2.
func newStore(t *testing.T) *Store {
	t.Helper()
	programLoader, err := loader.Open(loader.Options{PinDir: testutil.NewBPFFS(t), MaxFlows: 1})
	testutil.Must(t, err)
	t.Cleanup(programLoader.Close)
	store, err := Open(programLoader)
	testutil.Must(t, err)
	t.Cleanup(store.Close)
	testutil.Must(t, store.Allocate(0, 1, 2))
	return store
}

func getFirstSlots(pageIndex int) SlotRange { return SlotRange{PageIndex: pageIndex, Count: 3} }

func TestBorrowedSlotsStayMappedWhileOtherPagesAreAccessed(t *testing.T) {
	store := newStore(t)
	const owner = plan.BackendID(7)
	err := store.WithSlots(getFirstSlots(0), func(table SlotTable) error {
		for _, group := range []Group{Group(bpf.GroupsPerPage), Group(2 * bpf.GroupsPerPage)} {
			testutil.Must(t, store.ReadTraffic(group, make([]Traffic, bpf.BackendsPerGroup)))
		}
		table.Update(0, func(plan.Slot) plan.Slot { return plan.Slot{Owner: owner} })
		return nil
	})
	testutil.Must(t, err)

	for pageIndex, expected := range []plan.BackendID{owner, plan.NoBackend, plan.NoBackend} {
		if count := len(store.pages.mappings); count != 1 {
			t.Errorf("%d pages are mapped while none is borrowed, expected 1", count)
		}
		err := store.WithSlots(getFirstSlots(pageIndex), func(table SlotTable) error {
			if actual := table.Owner(0); actual != expected {
				t.Errorf("slot 0 of page %d has owner %d, expected %d", pageIndex, actual, expected)
			}
			return nil
		})
		testutil.Must(t, err)
	}
}

func TestSlotTableCannotBeUsedAfterItsCallReturns(t *testing.T) {
	store := newStore(t)
	var retained SlotTable
	err := store.WithSlots(getFirstSlots(0), func(table SlotTable) error {
		retained = table
		return nil
	})
	testutil.Must(t, err)

	defer func() {
		if recover() == nil {
			t.Error("updating a retained SlotTable did not panic")
		}
	}()
	retained.Update(0, plan.Slot.Settle)
}
