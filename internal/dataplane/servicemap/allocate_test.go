//go:build linux

package servicemap_test

import (
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/dataplanetest"
	"github.com/lbctl/lbctl/internal/spec"
)

// A page is a BPF map that holds the slots (hash buckets), backend records and counters of several services.

// countPages finishes maintenance, and returns the number of pages that the program can reach.
func countPages(f *dataplanetest.Fixture) (count int) {
	f.FinishMaintenance()
	var pageIndex, mapID uint32
	pages := f.Loader.Map(bpf.BalancerMapPages).Iterate()
	for pages.Next(&pageIndex, &mapID) {
		count++
	}
	f.Must(pages.Err())
	return count
}

func TestPagesAreCreatedAndFreedWithServices(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first := f.MustInstall(dataplanetest.NewService(t, dataplanetest.TCPAddress, backendA))
	if count := countPages(f); count != 1 {
		t.Errorf("one service uses %d pages, expected 1", count)
	}

	var others []spec.Address
	for _, vip := range dataplanetest.AddressRange("203.0.113.2", 47) {
		others = append(others, f.MustInstall(dataplanetest.NewService(t, vip.String()+":80", backendA)).Address)
	}
	// A page holds up to 16 services.
	if count := countPages(f); count < 2 || count > 4 {
		t.Errorf("48 services use %d pages, expected 2 to 4", count)
	}

	for _, address := range others {
		f.Services.Remove(address)
	}
	if count := countPages(f); count != 1 {
		t.Errorf("%d pages remain after removing all services but one, expected 1", count)
	}
	expectPlannedOwner(t, f, first, dataplanetest.NewFlow(first.Address, 0))

	f.Services.Remove(first.Address)
	f.Restart()
	if count := countPages(f); count > 1 {
		t.Errorf("%d pages remain without services, expected at most 1", count)
	}
	pins, err := filepath.Glob(f.MapPinPath("pages-*"))
	if err != nil || len(pins) != 1 {
		t.Errorf("the pinned pages are %s (error %v), expected only the first", pins, err)
	}
}
