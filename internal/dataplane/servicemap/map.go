//go:build linux

// Package servicemap programs services, backends and slots into the XDP program's maps, and reads them back.
//
// A flow hashes to a slot of its service, and the slot's owner is a backend. Slots and backend records are stored in
// pages, which are BPF maps that several services share. The pinned maps are the only record of what is installed.
// Every write leaves them consistent, so the program can forward during a change and the daemon may be killed at any
// time. A [Map] is not safe for concurrent use.
package servicemap

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/loader"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap/pagestore"
	"github.com/lbctl/lbctl/internal/spec"
)

var (
	// ErrCapacityExhausted means that one of the program's fixed-size structures is full.
	ErrCapacityExhausted = errors.New("data plane capacity exhausted")
	// ErrNotInstalled means that no service is installed at the given address.
	ErrNotInstalled = errors.New("not installed in the data plane")
)

// A Map is the set of installed services.
type Map struct {
	loader *loader.Loader
	// state points into mapped kernel memory, which the loader owns.
	state *bpf.State
	pages *pagestore.Store

	services     map[spec.Address]*Service
	servicesByID [bpf.MaxServices + 1]*Service
	vips         map[netip.Addr]*vip
	// admission is indexed by service ID. It can outlive a service if deleting the service's filter fails.
	admission [bpf.MaxServices + 1]admissionState

	// needsGracePeriod is true if packets in flight may still use an ID or a record that was freed.
	needsGracePeriod bool
	// mayHaveUnusedPages is true if a page may have lost its last service.
	mayHaveUnusedPages bool
	// invalidationCount counts the changes that made flow entries invalid.
	invalidationCount uint64
}

// Open finds the services that are installed in the maps of programLoader. The Map must be closed before programLoader.
func Open(programLoader *loader.Loader) (*Map, error) {
	pages, err := pagestore.Open(programLoader)
	if err != nil {
		return nil, err
	}
	m := &Map{
		loader:             programLoader,
		state:              programLoader.State(),
		pages:              pages,
		services:           map[spec.Address]*Service{},
		vips:               map[netip.Addr]*vip{},
		mayHaveUnusedPages: true,
	}
	m.discoverServices()
	return m, nil
}

// Close releases the pages. The installed services keep forwarding.
func (m *Map) Close() { m.pages.Close() }

// Addresses returns the addresses of the installed services, in no particular order.
func (m *Map) Addresses() []spec.Address { return slices.Collect(maps.Keys(m.services)) }

// All is an iterator over the installed services, in no particular order.
func (m *Map) All(yield func(*Service) bool) { maps.Values(m.services)(yield) }

// Get returns the service at address, or nil.
func (m *Map) Get(address spec.Address) *Service { return m.services[address] }

// Find returns the service at address, or [ErrNotInstalled].
func (m *Map) Find(address spec.Address) (*Service, error) {
	service := m.services[address]
	if service == nil {
		return nil, fmt.Errorf("service %s: %w", address, ErrNotInstalled)
	}
	return service, nil
}

// GetByID returns the service that has the given ID, or nil.
func (m *Map) GetByID(id flowtable.ServiceID) *Service {
	if int(id) >= len(m.servicesByID) {
		return nil
	}
	return m.servicesByID[id]
}

// FindInPageOrder returns the services at addresses, ordered so that a caller that visits them memory-maps each page
// about once.
func (m *Map) FindInPageOrder(addresses iter.Seq[spec.Address]) ([]*Service, error) {
	var services []*Service
	for address := range addresses {
		service, err := m.Find(address)
		if err != nil {
			return nil, err
		}
		services = append(services, service)
	}
	slices.SortFunc(services, comparePageIndexes)
	return services, nil
}

// ListInPageOrder returns all services, ordered as by [Map.FindInPageOrder].
func (m *Map) ListInPageOrder() []*Service { return slices.SortedFunc(m.All, comparePageIndexes) }

func comparePageIndexes(a, b *Service) int {
	return cmp.Compare(a.record.PageIndex, b.record.PageIndex)
}

// InvalidationCount returns a number that increases whenever a change leaves invalid entries in the flow table.
func (m *Map) InvalidationCount() uint64 { return m.invalidationCount }

// AwaitFreedRecords waits until no packet in flight can still use a freed ID or record. It returns immediately if
// nothing was freed since the last call.
func (m *Map) AwaitFreedRecords() error {
	if !m.needsGracePeriod {
		return nil
	}
	if err := m.loader.WaitForGracePeriod(); err != nil {
		return err
	}
	m.needsGracePeriod = false
	return nil
}
