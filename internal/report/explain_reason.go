//go:build linux

package report

// A flow hashes to a slot of its service's table, and the slot's owner is the backend for new connections. A settled
// slot sends every packet to its owner. After its owner changes, a slot is adopting: it records flow entries, and keeps
// older flows on the previous owner. It is then holding: it sends a flow that has an entry to that entry's backend, but
// creates no entries, until it settles again.

import (
	"fmt"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/spec"
)

func (f tracedFlow) getSlotState() api.SlotState {
	switch {
	case f.Previous.IsValid():
		return api.Adopting
	case f.Unsettled:
		return api.Holding
	}
	return api.Settled
}

// describeReason returns the reason for a decision of the XDP program as text. It does not select a backend itself.
func (f tracedFlow) describeReason(decision dataplane.Decision, isSYN bool) string {
	service := f.service
	reason := f.describeSelectionRule(decision, isSYN)
	looksUpEntries := f.Unsettled || service.Tracking == spec.Always || service.Mode == spec.NAT
	if f.Entry != nil && !decision.ByEntry && looksUpEntries {
		reason = fmt.Sprintf("the flow's entry is ignored, because %s; %s", f.describeIgnoredEntry(), reason)
	}
	if service.AllDown && !decision.ByEntry {
		reason += "; every backend is down, so all backends receive connections"
	}
	isNewConnection := isSYN || service.Address.Protocol == spec.UDP && !decision.ByEntry
	if service.LimitsRate() && isNewConnection {
		reason += "; but a new connection is dropped if it exceeds a rate limit"
	}
	return reason
}

func (f tracedFlow) describeSelectionRule(decision dataplane.Decision, isSYN bool) string {
	slotState := f.getSlotState()
	switch {
	case !decision.Backend.IsValid():
		return "the slot has no owner, because the service has no active backend"
	case decision.ByEntry:
		return "the flow has an entry, so the packet goes to the entry's backend"
	case slotState == api.Settled:
		return "the slot is settled, so the packet goes to its owner"
	case slotState == api.Holding:
		return "the slot is holding, so a flow without an entry goes to the owner"
	case decision.TableFull && decision.Backend == f.Previous:
		return "the slot is adopting, but the flow table is full, so the packet goes to the previous owner; " +
			"raise --max-flows"
	case decision.TableFull:
		return "the slot is adopting, but the flow table is full and the previous owner is down, " +
			"so the packet goes to the owner; raise --max-flows"
	case decision.Backend == f.Owner && isSYN:
		return "the slot is adopting, so a new connection goes to the owner and gets an entry"
	case decision.Backend == f.Owner:
		return "the slot is adopting, and the packet counts as the start of a flow, " +
			"which goes to the owner and gets an entry"
	}
	return "the slot is adopting, so a flow without an entry is assumed to be older than the change: " +
		"it stays with the previous owner and gets an entry"
}

// describeIgnoredEntry returns why the program does not use the flow's unexpired entry.
func (f tracedFlow) describeIgnoredEntry() string {
	switch {
	case f.Entry.Phase == flowtable.Closed:
		return "that connection has closed"
	case f.service.FindBackend(f.Entry.Backend).Down:
		return fmt.Sprintf("%s is down", f.Entry.Backend)
	}
	return fmt.Sprintf("%s has been draining for the idle timeout", f.Entry.Backend)
}
