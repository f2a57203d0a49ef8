//go:build linux

package dataplane

import (
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/lbctl/lbctl/bpf"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/dataplane/servicemap"
	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
)

// A flow hashes to a slot of its service, and the slot's owner is a backend. After its owner changes, the slot is
// unsettled: first adopting, while its flows get entries in the flow table, and then holding, while those entries are
// still needed.

// An Explanation describes what the program would do with a flow's next packet.
type Explanation struct {
	// Slot is the index of the slot to which the flow hashes.
	Slot int
	// Unsettled is true if the slot is adopting or holding.
	Unsettled bool
	// Owner is the slot's owner. Previous is its previous owner, and is set only while the slot is adopting.
	Owner, Previous spec.Endpoint
	// AdoptionSecondsLeft is the minimum time for which the slot stays adopting.
	AdoptionSecondsLeft uint32
	// Entry is nil unless the flow has a live entry.
	Entry *conntrack.Flow
	// FilterDrop is the reason for which the service's source filter drops the client, or empty if the filter admits
	// the client.
	FilterDrop string
	// SYN is the decision for a TCP SYN, and Established the decision for any other packet.
	Established, SYN Decision
}

// A Decision describes where the program would send one kind of packet.
type Decision struct {
	Backend spec.Endpoint
	// Drop is the reason for which the packet would be dropped, or empty.
	Drop string
	// ByEntry is true if the flow's entry, rather than its slot, selects the backend.
	ByEntry bool
	// TableFull is true if the packet needs a new flow entry and the flow table has no space for it.
	TableFull bool
}

// Explain queries the XDP program about one flow of the service at address. client is the flow's source, and port is
// its destination port. Explain changes no flow entry and no counter.
func (d *Dataplane) Explain(address spec.Address, client netip.AddrPort, port uint16) (Explanation, error) {
	service, err := d.Services.Find(address)
	if err != nil {
		return Explanation{}, err
	}
	response, err := d.queryProgram(flowtable.Key{Service: service.ID(), Client: client, Port: port})
	if err != nil {
		return Explanation{}, fmt.Errorf("explain the flow from %s to %s: %w", client, address, err)
	}
	snapshot, err := service.GetSnapshot()
	if err != nil {
		return Explanation{}, err
	}
	slot, err := service.ReadSlot(int(response.Slot))
	if err != nil {
		return Explanation{}, err
	}
	_, secondsLeft := slot.ApplyTimeout(response.Now, service.IdleTimeout())
	explanation := Explanation{
		Slot:                int(response.Slot),
		Unsettled:           slot.Unsettled,
		Owner:               snapshot.Backends.Get(slot.Owner).Endpoint,
		Previous:            snapshot.Backends.Get(slot.PreviousOwner).Endpoint,
		AdoptionSecondsLeft: secondsLeft,
		Established:         decodeDecision(response.Established, snapshot.Backends),
		SYN:                 decodeDecision(response.Syn, snapshot.Backends),
	}
	if flow, isLive := d.Conntrack.ResolveEntry(decodeEntry(response), snapshot, response.Now); isLive {
		explanation.Entry = &flow
	}
	if reason := bpf.DropReason(response.DropReason); reason != bpf.DropNone {
		explanation.FilterDrop = reason.Label()
		explanation.Established = Decision{Drop: explanation.FilterDrop}
		explanation.SYN = explanation.Established
	}
	return explanation, nil
}

// queryProgram runs the BPF program that explains the flow with the given key, and returns the request with its result
// fields filled in.
func (d *Dataplane) queryProgram(key flowtable.Key) (*bpf.ExplainRequest, error) {
	request := []bpf.ExplainRequest{{Key: key.Encode()}}
	buffer := bpf.AsBytes(request)
	verdict, err := d.Loader.RunAuxiliary(bpf.BalancerProgExplainFlow, &ebpf.RunOptions{Data: buffer, DataOut: buffer})
	if err != nil {
		return nil, err
	}
	if xdp.Verdict(verdict) != xdp.VerdictPass {
		return nil, fmt.Errorf("the XDP program rejected the request with verdict %d", verdict)
	}
	return &request[0], nil
}

// decodeEntry returns the NAT or flow entry that the program found. If it found none, the result is an entry that is
// not live.
func decodeEntry(response *bpf.ExplainRequest) flowtable.Entry {
	if response.NatEntry.State != 0 {
		return flowtable.DecodeNATEntry(&response.NatEntry, response.NatEntry.State)
	}
	return flowtable.DecodeEntry(bpf.AsBytes([]bpf.FlowEntry{{Key: response.Key, State: response.State}}))
}

func decodeDecision(result bpf.ExplainResult, backends servicemap.BackendList) Decision {
	backend := backends.Get(plan.BackendID(result.BackendId))
	if backend.Generation == 0 {
		return Decision{Drop: "no_backend"}
	}
	decision := Decision{Backend: backend.Endpoint, ByEntry: result.FromEntry, TableFull: result.TableFull}
	if !backend.IsReachable {
		decision.Drop = "no_next_hop"
	}
	return decision
}
