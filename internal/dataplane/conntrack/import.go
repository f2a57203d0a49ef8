//go:build linux

package conntrack

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of owner the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed. Packets in a settled slot skip the flow table, unless the service tracks all flows.

// ImportFlows creates entries for a cluster peer's flows, and makes their slots unsettled where the entries must take
// effect. It returns the number of flows that were rejected because the flow table is full. Flows of a service that is
// not installed, or that uses NAT mode, are ignored.
//
// isAuthoritative means that the peer has just seen the flows open or close, so they replace any existing entry.
// Otherwise the program decides which of the two entries to keep.
func (t *Tracker) ImportFlows(address spec.Address, flows []Flow, isAuthoritative bool) (rejectedCount int, _ error) {
	service := t.services.Get(address)
	if service == nil || service.IsNAT() {
		return 0, nil
	}
	now, err := t.loader.ReadClock()
	if err != nil {
		return 0, err
	}
	snapshot, err := service.GetSnapshot()
	if err != nil {
		return 0, err
	}
	requests := make([]bpf.FlowImport, 0, len(flows))
	for _, flow := range flows {
		id := snapshot.BackendIDs[flow.Backend]
		hasVIPFamily := flow.Client.Addr().BitLen() == address.VIP.BitLen()
		if id == plan.NoBackend || snapshot.Backends[id].IsCut || !hasVIPFamily {
			continue
		}
		index := service.ComputeSlot(flow.Client, flow.Port)
		slot, err := service.ReadSlot(index)
		if err != nil {
			return 0, err
		}
		// An entry is required if this node would otherwise send the flow to another backend, immediately or when the
		// slot stops adopting.
		isRequired := slot.IsAdopting() || id != slot.Owner
		if !isRequired && !slot.Unsettled && !service.TracksAllFlows() {
			continue
		}
		if err := t.prepareSlotForImport(service, index, slot, isRequired); err != nil {
			return 0, err
		}
		requests = append(requests, bpf.FlowImport{
			Entry:           newImportedEntry(service.ID(), snapshot, flow, flowtable.Time(now)).Encode(),
			DefaultBackend:  uint32(slot.DefaultBackend()),
			IsAuthoritative: encodeBool(isAuthoritative),
			IsOptional:      encodeBool(!isRequired),
		})
	}
	return t.insertEntries(requests)
}

// prepareSlotForImport keeps the slot at index unsettled until a sweep, the background pass that settles slots, has
// seen the entry that is being imported.
func (t *Tracker) prepareSlotForImport(service *servicemap.Service, index int, slot plan.Slot, isRequired bool) error {
	switch {
	case !slot.Unsettled && isRequired:
		return service.EnableFlowLookup(index)
	case slot.Unsettled && t.sweep != nil:
		t.sweep.preventSettling(service.ID(), index)
	}
	return nil
}

func newImportedEntry(
	serviceID flowtable.ServiceID, service *servicemap.Snapshot, flow Flow, now flowtable.Time,
) flowtable.Entry {
	backendID := service.BackendIDs[flow.Backend]
	entry := flowtable.Entry{
		Service: serviceID, Client: flow.Client, Port: flow.Port,
		Backend:    uint16(backendID),
		Generation: service.Backends[backendID].Generation,
		Phase:      flowtable.Synced,
	}
	lifetime := flowtable.Time(flow.SecondsLeft)
	switch flow.Phase {
	case flowtable.Closed:
		entry.Phase = flowtable.Closed
	case flowtable.Open:
		// The peer may delay reporting the flow's next packets by one sync interval.
		lifetime += flowtable.Time(servicemap.FlowSyncInterval(service.IdleTimeout)) + 1
	}
	entry.SetExpiryTime(now+lifetime, service.IdleTimeout)
	return entry
}

func encodeBool(value bool) uint16 {
	if value {
		return 1
	}
	return 0
}

// insertEntries runs a BPF program that inserts the entries, so that there is only one implementation of atomic
// insertion.
func (t *Tracker) insertEntries(requests []bpf.FlowImport) (rejectedCount int, _ error) {
	for batch := range slices.Chunk(requests, int(bpf.FlowImportBatchSize)) {
		count, err := t.loader.RunAuxiliary(bpf.BalancerProgImportFlows, &ebpf.RunOptions{Data: bpf.AsBytes(batch)})
		if err != nil {
			return rejectedCount, fmt.Errorf("import flows into the flow table: %w", err)
		}
		rejectedCount += int(count)
	}
	return rejectedCount, nil
}
