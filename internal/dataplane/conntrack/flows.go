//go:build linux

package conntrack

import (
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A Flow is a live flow entry, with addresses in place of the IDs that are local to one node.
type Flow struct {
	Client netip.AddrPort
	// Port is the service's port to which the client sends.
	Port    uint16
	Backend spec.Endpoint
	Phase   flowtable.Phase
	// SecondsLeft is the time until the entry expires if the flow stays idle.
	SecondsLeft uint32
	// In NAT mode, SNATSource is the source and BackendPort is the destination port of the translated packets.
	SNATSource  netip.AddrPort
	BackendPort uint16
}

// An entryDecoder converts entries to flows.
type entryDecoder struct {
	now           flowtable.Time
	snatAddresses []bpf.IPAddress
}

// decode returns the flow of an entry of service. isLive is false if the entry is expired or its backend was removed.
func (d entryDecoder) decode(entry flowtable.Entry, service *servicemap.Snapshot) (_ Flow, isLive bool) {
	backend := service.Backends.Get(plan.BackendID(entry.Backend))
	expiry := entry.ExpiryTime(service.IdleTimeout)
	if backend.Generation == 0 || backend.Generation != entry.Generation || d.now >= expiry {
		return Flow{}, false
	}
	flow := Flow{
		Client:      entry.Client,
		Port:        entry.Port,
		Backend:     backend.Endpoint,
		Phase:       entry.Phase,
		SecondsLeft: uint32(expiry - d.now),
	}
	if entry.IsNAT() {
		flow.SNATSource = netip.AddrPortFrom(d.getSNATAddress(entry, backend), entry.SourcePort)
		flow.BackendPort = entry.BackendPort
	}
	return flow, true
}

func (d entryDecoder) getSNATAddress(entry flowtable.Entry, backend servicemap.Backend) netip.Addr {
	switch entry.SourceIndex {
	case flowtable.ClientSource:
		return entry.Client.Addr()
	case flowtable.RouteSource:
		return backend.RouteSource
	}
	return d.snatAddresses[entry.SourceIndex].Addr()
}

func (t *Tracker) newEntryDecoder(now uint32) entryDecoder {
	snatAddresses := slices.Clone(t.loader.State().Nat.SnatAddresses[:])
	return entryDecoder{now: flowtable.Time(now), snatAddresses: snatAddresses}
}

// ResolveEntry returns the flow of an entry of service, at the time now, in seconds on the program's clock. isLive is
// false if the entry is expired or its backend was removed.
func (t *Tracker) ResolveEntry(entry flowtable.Entry, service *servicemap.Snapshot, now uint32) (_ Flow, isLive bool) {
	return t.newEntryDecoder(now).decode(entry, service)
}

// ResolveEntries returns the flows of the live entries, grouped by service.
func (t *Tracker) ResolveEntries(entries []flowtable.Entry) (map[spec.Address][]Flow, error) {
	now, err := t.loader.ReadClock()
	if err != nil {
		return nil, err
	}
	decoder := t.newEntryDecoder(now)
	flows := map[spec.Address][]Flow{}
	for _, entry := range entries {
		service := t.services.GetByID(entry.Service)
		if service == nil {
			continue
		}
		snapshot, err := service.GetSnapshot()
		if err != nil {
			return nil, err
		}
		if flow, isLive := decoder.decode(entry, snapshot); isLive {
			flows[snapshot.Address] = append(flows[snapshot.Address], flow)
		}
	}
	return flows, nil
}

// A FlowReader lists the live flows of some services. It holds a snapshot of them, so any goroutine may use it.
type FlowReader struct {
	flowTable *ebpf.Map
	// natTables is nil unless one of the services uses NAT mode.
	natTables []*ebpf.Map
	decoder   entryDecoder
	// services is indexed by service ID, and has nil for the services that were not selected.
	services []*servicemap.Snapshot
}

// NewFlowReader returns a reader for the services for which include returns true.
func (t *Tracker) NewFlowReader(include func(spec.Address) bool) (*FlowReader, error) {
	now, err := t.loader.ReadClock()
	if err != nil {
		return nil, err
	}
	reader := &FlowReader{
		flowTable: t.loader.FlowTable(),
		decoder:   t.newEntryDecoder(now),
		services:  make([]*servicemap.Snapshot, bpf.MaxServices+1),
	}
	for service := range t.services.All {
		if !include(service.Address()) {
			continue
		}
		reader.services[service.ID()], err = service.GetSnapshot()
		if err != nil {
			return nil, err
		}
		if service.IsNAT() && reader.natTables == nil {
			reader.natTables = t.loader.NATTables()
		}
	}
	return reader, nil
}

// NewSweep returns a pass over the tables that calls visit for each live flow, and deletes nothing.
func (r *FlowReader) NewSweep(visit func(spec.Address, Flow)) *flowtable.Sweep {
	return flowtable.NewSweep(r.flowTable, func(entry flowtable.Entry) bool {
		service := r.services[entry.Service]
		if service == nil {
			return true
		}
		if flow, isLive := r.decoder.decode(entry, service); isLive {
			visit(service.Address, flow)
		}
		return true
	}, r.natTables...)
}
