//go:build linux

// Package pagestore manages pages: the BPF maps that hold the services' slots (hash buckets), backend records and
// traffic counters.
//
// A page is accessed through mmap, and counts as resident memory while it is mapped, so a [Store] unmaps pages that are
// not in use. No pointer into a page ever leaves this package. Methods copy values in and out, and [Store.WithSlots]
// provides a [SlotTable] that is valid only for the duration of a call.
package pagestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
)

// maxConcurrentCreations limits how many pages Allocate creates at the same time.
const maxConcurrentCreations = 16

// A Store owns the pages, which are the inner maps of the program's "pages" map. A page exists only while a service
// uses it. Each page is also pinned, because opening a map by its ID requires CAP_SYS_ADMIN.
type Store struct {
	loader   *loader.Loader
	pageSpec *ebpf.MapSpec
	pages    pageSet
	// counterMappings holds, by page index, the counters that ReadPacketCount keeps mapped.
	counterMappings map[int]bpf.Mapping[bpf.Counters]
	// previous is nil unless an upgrade from an older map format is in progress.
	previous *previousPages
}

// Open opens the pinned pages. If programLoader is upgrading older maps, Open also converts their pages.
func Open(programLoader *loader.Loader) (*Store, error) {
	outerSpec, err := loader.NewMapSpec(bpf.BalancerMapPages)
	if err != nil {
		return nil, err
	}
	handles, err := programLoader.OpenNumberedMaps(bpf.BalancerMapPages)
	if err != nil {
		return nil, err
	}
	s := &Store{
		loader:          programLoader,
		pageSpec:        outerSpec.InnerMap,
		pages:           pageSet{handles: handles},
		counterMappings: map[int]bpf.Mapping[bpf.Counters]{},
	}
	s.pageSpec.Name = bpf.BalancerMapPages
	if err := s.startUpgrade(); err != nil {
		s.Close()
		return nil, fmt.Errorf("upgrade the pages: %w", err)
	}
	return s, nil
}

// Close unmaps and closes all pages. They stay pinned.
func (s *Store) Close() {
	for index := range s.counterMappings {
		s.unmapCounters(index)
	}
	s.pages.close()
	s.ClosePreviousPages()
}

// PageCount returns the number of pages that exist.
func (s *Store) PageCount() int { return len(s.pages.handles) }

// Allocate creates the pages with the given distinct indexes, unless they exist. Each creation waits for an RCU grace
// period, so the pages are created concurrently and their waits overlap.
func (s *Store) Allocate(indexes ...int) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentCreations)
	created := make([]*ebpf.Map, len(indexes))
	for i, index := range indexes {
		if s.pages.handles[index] != nil {
			continue
		}
		group.Go(func() (err error) {
			created[i], err = s.createPage(index)
			return err
		})
	}
	err := group.Wait()
	for i, page := range created {
		if page != nil {
			s.pages.handles[indexes[i]] = page
		}
	}
	return err
}

func (s *Store) createPage(index int) (*ebpf.Map, error) {
	page, err := ebpf.NewMap(s.pageSpec)
	if err != nil {
		return nil, fmt.Errorf("create page %d: %w", index, err)
	}
	if err := s.loader.Map(bpf.BalancerMapPages).Put(uint32(index), page); err != nil {
		page.Close()
		return nil, fmt.Errorf("install page %d: %w", index, err)
	}
	// A pin guarantees that the page is in the outer map, so the pin is created last and removed first.
	if err := page.Pin(s.pinPath(index)); err != nil {
		page.Close()
		return nil, fmt.Errorf("pin page %d: %w", index, err)
	}
	return page, nil
}

// FreeOneUnused deletes one page whose index is not in the given set, and reports whether it found such a page.
func (s *Store) FreeOneUnused(used map[int]bool) (bool, error) {
	for index, page := range s.pages.handles {
		if used[index] {
			continue
		}
		if err := os.Remove(s.pinPath(index)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, fmt.Errorf("unpin page %d: %w", index, err)
		}
		s.pages.unmapIdle(nil)
		s.unmapCounters(index)
		delete(s.pages.handles, index)
		page.Close()
		if err := s.loader.Map(bpf.BalancerMapPages).Delete(uint32(index)); err != nil {
			return false, fmt.Errorf("delete page %d: %w", index, err)
		}
		return true, nil
	}
	return false, nil
}

func (s *Store) pinPath(index int) string {
	return s.loader.NumberedPinPath(bpf.BalancerMapPages, index)
}

// withPage calls use with the page at index, which stays mapped until use returns.
func (s *Store) withPage(index int, use func(bpf.Page)) error {
	return s.pages.withMemory(index, func(memory []byte) error {
		use(bpf.AsPage(memory))
		return nil
	})
}

// A pageSet maps pages into memory on demand. A page is borrowed, and stays mapped, while a withMemory call for it is
// running. Among the other pages, only the most recently used one stays mapped, which keeps resident memory independent
// of the number of pages.
type pageSet struct {
	handles  map[int]*ebpf.Map
	mappings []*pageMapping
}

type pageMapping struct {
	memory      bpf.Mapping[byte]
	index       int
	borrowCount int
}

// withMemory calls use with the memory of the page at index. use must not retain the memory, and may borrow any page.
func (p *pageSet) withMemory(index int, use func(memory []byte) error) error {
	mapping, err := p.mapPage(index)
	if err != nil {
		return err
	}
	mapping.borrowCount++
	defer func() {
		mapping.borrowCount--
		p.unmapIdle(mapping)
	}()
	return use(mapping.memory.Values)
}

func (p *pageSet) mapPage(index int) (*pageMapping, error) {
	for _, mapping := range p.mappings {
		if mapping.index == index {
			return mapping, nil
		}
	}
	handle := p.handles[index]
	if handle == nil {
		return nil, fmt.Errorf("map page %d: the page does not exist", index)
	}
	p.unmapIdle(nil)
	memory, err := bpf.MapValues[byte](handle, 0, int(handle.ValueSize()))
	if err != nil {
		return nil, fmt.Errorf("map page %d: %w", index, err)
	}
	mapping := &pageMapping{memory: memory, index: index}
	p.mappings = append(p.mappings, mapping)
	return mapping, nil
}

// unmapIdle unmaps every page that is not borrowed, except retained, which may be nil.
func (p *pageSet) unmapIdle(retained *pageMapping) {
	p.mappings = slices.DeleteFunc(p.mappings, func(mapping *pageMapping) bool {
		if mapping.borrowCount > 0 || mapping == retained {
			return false
		}
		mapping.memory.Close()
		return true
	})
}

func (p *pageSet) close() {
	p.unmapIdle(nil)
	for _, handle := range p.handles {
		handle.Close()
	}
}
