//go:build linux

package dataplanetest

import (
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/layout"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A FlowSlot is the slot (hash bucket) to which a flow hashes. Its owner is the backend that receives its new flows.
type FlowSlot struct {
	plan.Slot
	Index int
	// OwnerAddress and PreviousAddress are invalid if the slot has no such backend.
	OwnerAddress, PreviousAddress netip.Addr
}

func (f *Fixture) mustFindService(address spec.Address) *servicemap.Service {
	service, err := f.Services.Find(address)
	f.Must(err)
	return service
}

// ReadSlot returns the slot of flow in the service at address.
func (f *Fixture) ReadSlot(address spec.Address, flow Flow) FlowSlot {
	service := f.mustFindService(address)
	index := service.ComputeSlot(flow.Client, flow.VIP.Port())
	slot, err := service.ReadSlot(index)
	f.Must(err)
	snapshot, err := service.GetSnapshot()
	f.Must(err)
	return FlowSlot{
		Slot:            slot,
		Index:           index,
		OwnerAddress:    snapshot.Backends.Get(slot.Owner).Endpoint.Addr,
		PreviousAddress: snapshot.Backends.Get(slot.PreviousOwner).Endpoint.Addr,
	}
}

// ReadState returns the state of the service at address.
func (f *Fixture) ReadState(address spec.Address) servicemap.ServiceState {
	states, err := f.Services.ReadStates(address)
	f.Must(err)
	return states[address]
}

// ReadTrackingCounters returns how many flow entries the service at address has created, and failed to create. It is
// cheaper than ReadState.
func (f *Fixture) ReadTrackingCounters(address spec.Address) servicemap.TrackingCounters {
	counters, err := f.Services.ReadTrackingCounters(f.mustFindService(address))
	f.Must(err)
	return counters
}

// ListEntries returns all entries of the flow table, including expired ones.
func (f *Fixture) ListEntries() (entries []flowtable.Entry) {
	sweep := flowtable.NewSweep(f.Loader.FlowTable(), func(entry flowtable.Entry) bool {
		entries = append(entries, entry)
		return true
	})
	f.Must(sweep.Finish())
	return entries
}

// CopyFlowTable returns a copy of every bucket of the flow table.
func (f *Fixture) CopyFlowTable() []bpf.FlowBucket {
	table := f.Loader.FlowTable()
	buckets := make([]bpf.FlowBucket, table.MaxEntries())
	for i := range buckets {
		f.Must(table.Lookup(uint32(i), &buckets[i]))
	}
	return buckets
}

// HasPendingFlowUpdates reports whether a conntrack.UpdateReader would return without blocking.
func (f *Fixture) HasPendingFlowUpdates() bool {
	if f.flowUpdates == nil {
		// All readers of a ring buffer share one read offset.
		reader, err := ringbuf.NewReader(f.Loader.Map(bpf.BalancerMapFlowEvents))
		f.Must(err)
		f.flowUpdates = reader
	}
	return f.flowUpdates.AvailableBytes() > 0
}

// RegisterProbe makes the program intercept replies from vip to source, as sending a health check probe does.
func (f *Fixture) RegisterProbe(vip, source netip.Addr) {
	key := bpf.ProbeKey{Vip: bpf.EncodeAddress(vip), Source: bpf.EncodeAddress(source)}
	f.Must(f.Loader.Map(bpf.BalancerMapProbeKeys).Put(key, uint8(1)))
}

// MapPinPath returns the path of the pin of the current map with the given name.
func (f *Fixture) MapPinPath(name string) string {
	return filepath.Join(f.PinDir(), "lbctl-maps", name)
}

// ListPins returns the sorted paths of everything in the pin directory, relative to it.
func (f *Fixture) ListPins() (paths []string) {
	f.Must(filepath.WalkDir(f.PinDir(), func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, strings.TrimPrefix(path, f.PinDir()))
		return err
	}))
	return paths
}

// EditPinnedLayout changes the pinned description of the maps, so that they appear to come from another release.
func (f *Fixture) EditPinnedLayout(edit func(*layout.Layout)) {
	f.t.Helper()
	path := f.MapPinPath("layout")
	original, err := ebpf.LoadPinnedMap(path, nil)
	f.Must(err)
	defer original.Close()
	encoded, err := original.LookupBytes(uint32(0))
	f.Must(err)
	description, err := layout.Parse(encoded)
	f.Must(err)

	edit(&description)
	encoded, err = layout.Marshal(description)
	f.Must(err)
	edited, err := ebpf.NewMap(&ebpf.MapSpec{
		Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(encoded)), MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: encoded}},
	})
	f.Must(err)
	defer edited.Close()
	f.Must(os.Remove(path))
	f.Must(edited.Pin(path))
}

// ForceUpgrade lowers the recorded version of the pinned maps' format, so that the next restart upgrades the maps.
func (f *Fixture) ForceUpgrade() {
	f.t.Helper()
	f.EditPinnedLayout(func(description *layout.Layout) { description.Version-- })
}
