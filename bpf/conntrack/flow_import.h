// Adds flow entries that the daemon has received from cluster peers. The daemon runs import_flows
// rather than writing to the table, so that lookup and insertion are implemented only once.
#pragma once

#include "entry.h"

// Returns whether import->entry replaces the same flow's local entry, whose state is local_state.
INLINE bool should_replace_entry(const struct flow_import *import, __u64 local_state)
{
	const struct service *service = get_service(import->entry.key.service_id);
	struct page *page = get_service_page(service);
	__u64 imported_state = import->entry.state;
	if (import->is_authoritative || !is_entry_valid(service, page, 0, local_state, get_time()))
		return true;
	// Flows without an entry go to default_backend. Only a SYN can bind a flow to another
	// backend, so such a binding has precedence.
	if (get_flow_backend(imported_state) != get_flow_backend(local_state))
		return get_flow_backend(local_state) == import->default_backend ||
		       get_flow_phase(local_state) == FLOW_CLOSED;
	return get_flow_phase(local_state) != FLOW_CLOSED &&
	       get_flow_protected_until(imported_state) > get_flow_protected_until(local_state);
}

// Returns false if the table is full.
SUBPROGRAM int import_flow(const struct flow_import *import)
{
	if (!import)
		return false;
	const struct flow_key *key = &import->entry.key;
	struct flow_bucket_indexes indexes = get_bucket_indexes(key);
	__u64 state;
	struct flow_entry *entry = find_flow_entry(&indexes, key, &state);
	if (!entry)
		return insert_flow_entry(&indexes, key, import->entry.state,
					 import->is_optional ? FLOW_OPTIONAL_WAYS : FLOW_WAYS,
					 get_time());
	// The swap fails only if a packet has just updated the entry, which is then more current.
	if (should_replace_entry(import, state))
		swap_flow_state(entry, state, import->entry.state);
	return true;
}

// The daemon runs this program with BPF_PROG_TEST_RUN, on an array of struct flow_import. It
// returns the number of entries that did not fit in the table.
SEC("xdp")
int import_flows(struct xdp_md *ctx)
{
	int failure_count = 0;
#pragma nounroll
	for (int i = 0; i < FLOW_IMPORT_BATCH_SIZE; i++) {
		struct flow_import import;
		if (bpf_xdp_load_bytes(ctx, i * sizeof(import), &import, sizeof(import)))
			break;
		failure_count += 1 - import_flow(&import);
	}
	return failure_count;
}
