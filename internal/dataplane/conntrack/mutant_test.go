//go:build linux

package conntrack_test

import (
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
	"github.com/lbctl/lbctl/internal/testutil/mutation"
)

// A mutant is a deliberate bug: a text replacement in a copy of the source, with which a given test must fail. Each
// name describes the bug. A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of
// owner the slot is unsettled: first adopting, while its flows get entries in the flow table, and then holding, while
// those entries are still needed.

const (
	slotSource      = "internal/plan/slot.go"
	sweepSource     = "internal/dataplane/conntrack/sweep.go"
	backendsSource  = "internal/dataplane/servicemap/backends.go"
	pageStoreSource = "internal/dataplane/servicemap/pagestore/store.go"
	trackingSource  = "bpf/conntrack/tracking.h"
	entrySource     = "bpf/conntrack/entry.h"
	flowTableSource = "bpf/conntrack/flow_table.h"
)

// ruleMutants shows that the property test detects a violation of each rule in docs/tracking.md.
var ruleMutants = mutation.Suite{
	Test:           "TestNoConnectionChangesBackend",
	ExpectedOutput: wrongBackendMessage,
	Mutants: []mutation.Mutant{
		{
			Name:        "rule 1: a holding slot does not start adopting",
			File:        slotSource,
			Original:    "owner != s.Owner && !s.IsAdopting()",
			Replacement: "owner != s.Owner && !s.Unsettled",
		},
		{
			Name:        "rule 2: a second change overwrites the previous owner",
			File:        slotSource,
			Original:    "owner != s.Owner && !s.IsAdopting()",
			Replacement: "owner != s.Owner",
		},
		{
			Name:        "rule 3: an adoption ends early",
			File:        slotSource,
			Original:    "duration := uint32(timeout) + timeoutMarginSeconds",
			Replacement: "duration := uint32(timeout) * 3 / 4",
		},
		{
			Name:        "rule 4: a slot settles despite an entry that differs from its owner",
			File:        sweepSource,
			Original:    "v.settleable.Remove(index)",
			Replacement: "",
		},
		{
			Name:        "rule 4: a sweep ignores a concurrent change",
			File:        sweepSource,
			Original:    "return v.service.Revision() != v.revision",
			Replacement: "return false",
		},
		{
			Name:        "rule 5: a protected entry is evicted",
			File:        flowTableSource,
			Original:    "get_flow_protected_until(old_state) > now || ",
			Replacement: "",
		},
		{
			Name:        "rule 5: a packet that gets no entry goes to the owner",
			File:        trackingSource,
			Original:    "return get_default_backend(next, owner);",
			Replacement: "return owner;",
		},
		{
			Name:        "rule 5: a SYN that gets no entry goes to the owner",
			File:        trackingSource,
			Original:    "return get_default_backend(next, owner);",
			Replacement: "return is_initial_syn(flow->tcp_flags) ? owner : get_default_backend(next, owner);",
		},
		{
			Name:        "rule 5: a packet that gets no entry is not counted",
			File:        trackingSource,
			Original:    "count_entry_creation(flow->key.service_id, is_recorded);",
			Replacement: "if (is_recorded) count_entry_creation(flow->key.service_id, true);",
		},
		{
			Name:        "rule 5: the adoption timeout does not restart",
			File:        trackingSource,
			Original:    ".start_time = now}",
			Replacement: ".start_time = adoption.start_time}",
		},
		{
			Name:        "rule 5: a packet that gets no entry goes to a previous owner that is down",
			File:        trackingSource,
			Original:    "return (struct adoption){};",
			Replacement: "return adoption;",
		},
		{
			Name:        "rule 5: the adoption continues although the previous owner is down",
			File:        trackingSource,
			Original:    "struct adoption next =",
			Replacement: "if (is_previous_unavailable) return owner; struct adoption next =",
		},
		{
			Name:        "rule 6: an entry stays valid when its backend ID is reused",
			File:        entrySource,
			Original:    "backend->generation != get_flow_generation(state)",
			Replacement: "!backend->generation",
		},
		{
			Name:        "rule 6: an entry stays valid when its backend is cut",
			File:        backendsSource,
			Original:    "record.Generation = s.allocateGeneration()\n\t\t\trecord.Flags |=",
			Replacement: "record.Flags |=",
		},
		{
			Name:        "rule 7: a SYN keeps a closed entry",
			File:        entrySource,
			Original:    "get_flow_phase(state) != FLOW_CLOSED &&",
			Replacement: "",
		},
		{
			Name:        "rule 7: a SYN keeps a backend that is down",
			File:        entrySource,
			Original:    "get_flow_phase(state) != FLOW_CLOSED &&",
			Replacement: "get_flow_phase(state) != FLOW_CLOSED; (void)",
		},
		{
			Name:        "rule 7: every SYN starts a new flow",
			File:        entrySource,
			Original:    "get_flow_phase(state) != FLOW_CLOSED &&",
			Replacement: "false &&",
		},
		{
			Name:        "rule 8: an entry expires when its protection ends",
			File:        entrySource,
			Original:    "return !is_flow_evictable(state) ||",
			Replacement: "return true ||",
		},
	},
}

// isolationMutants shows that the isolation test detects a write through a stale mmap of a page, which is a BPF map
// that holds the slots of several services. The kernel maps the next page at the address that was just unmapped, so the
// write reaches another service instead of faulting.
var isolationMutants = mutation.Suite{
	Test:           "TestChangingOneServiceNeverAffectsAnother",
	ExpectedOutput: isolationViolatedMessage,
	Mutants: []mutation.Mutant{
		{
			Name:        "a page is unmapped while its slots are borrowed",
			File:        pageStoreSource,
			Original:    "mapping.borrowCount > 0 || mapping == retained",
			Replacement: "mapping == retained",
		},
	},
}

func TestMutantsApplyToCurrentSource(t *testing.T) {
	ruleMutants.ExpectApplicable(t)
	isolationMutants.ExpectApplicable(t)
}

func TestPropertyTestDetectsMutants(t *testing.T) {
	testutil.RequireRoot(t)
	t.Parallel()
	ruleMutants.ExpectDetected(t)
}

func TestIsolationTestDetectsMutants(t *testing.T) {
	testutil.RequireRoot(t)
	t.Parallel()
	isolationMutants.ExpectDetected(t)
}
