//go:build linux

package pagestore

import (
	"maps"
	"slices"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
)

// A page is a BPF map that holds the slots (hash buckets), backend records and counters of several services. An upgrade
// converts the pages of the previous XDP program to this release's format, or layout. It is resumed if an earlier
// daemon died after the conversion.

// previousPages holds the pages of the program that a layout upgrade replaces.
type previousPages struct {
	upgrade *loader.Upgrade
	pages   pageSet
	// counterDeltas tracks, by page index, how much of each page's counters has been merged.
	counterDeltas map[int]*loader.CounterDelta
}

// startUpgrade converts the previous pages, if the loader is upgrading. For a resumed upgrade they are converted
// already, so it only records their counters as the baseline for later merges.
func (s *Store) startUpgrade() error {
	upgrade := s.loader.Upgrade()
	if upgrade == nil {
		return nil
	}
	handles, err := upgrade.OpenPreviousPages()
	if err != nil {
		return err
	}
	s.previous = &previousPages{
		upgrade:       upgrade,
		pages:         pageSet{handles: handles},
		counterDeltas: map[int]*loader.CounterDelta{},
	}
	for index := range handles {
		s.previous.counterDeltas[index] = upgrade.NewPageCounterDelta()
	}
	if upgrade.IsResumed() {
		return s.previous.resetCounterBaselines()
	}
	if err := s.Allocate(slices.Collect(maps.Keys(handles))...); err != nil {
		return err
	}
	for index := range handles {
		if err := s.convertPage(index); err != nil {
			return err
		}
	}
	return s.MergePreviousCounters()
}

func (s *Store) convertPage(index int) error {
	return s.previous.pages.withMemory(index, func(source []byte) error {
		return s.pages.withMemory(index, func(target []byte) error {
			s.previous.upgrade.ConvertPage(target, source)
			return nil
		})
	})
}

// MergePreviousCounters adds what the previous program has counted since the last merge to the first CPU's counters.
func (s *Store) MergePreviousCounters() error {
	for index := range s.previous.pages.handles {
		increases, err := s.previous.readCounterIncreases(index)
		if err != nil {
			return err
		}
		if err := s.Allocate(index); err != nil {
			return err
		}
		err = s.withPage(index, func(page bpf.Page) { loader.AddCounters(bpf.AsBytes(page.Counters[:1]), increases) })
		if err != nil {
			return err
		}
	}
	return nil
}

// ReadPreviousPage returns a converted copy of the previous program's page at index. ok is false if it has none.
func (s *Store) ReadPreviousPage(index int) (_ PageCopy, ok bool, _ error) {
	if s.previous.pages.handles[index] == nil {
		return PageCopy{}, false, nil
	}
	converted := make([]bpf.BalancerPage, 1)
	err := s.previous.pages.withMemory(index, func(source []byte) error {
		s.previous.upgrade.ConvertPage(bpf.AsBytes(converted), source)
		return nil
	})
	return PageCopy{&converted[0]}, err == nil, err
}

// A PageCopy is a copy of a page on the Go heap.
type PageCopy struct{ page *bpf.BalancerPage }

// Slots returns the given slots of the copy.
func (c PageCopy) Slots(slots SlotRange) SlotTable { return newSlotTable(c.page, slots) }

// ClosePreviousPages releases the previous program's pages, if any are open.
func (s *Store) ClosePreviousPages() {
	if s.previous != nil {
		s.previous.pages.close()
		s.previous = nil
	}
}

func (p *previousPages) resetCounterBaselines() error {
	for index := range p.pages.handles {
		if _, err := p.readCounterIncreases(index); err != nil {
			return err
		}
	}
	return nil
}

func (p *previousPages) readCounterIncreases(index int) (increases []uint64, _ error) {
	countersOffset, countersSize := p.upgrade.PreviousPageSizes()
	err := p.pages.withMemory(index, func(memory []byte) error {
		perCPU := slices.Collect(slices.Chunk(memory[countersOffset:], countersSize))
		increases = p.counterDeltas[index].Advance(perCPU)
		return nil
	})
	return increases, err
}
