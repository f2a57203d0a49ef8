// Migrates the entries of an old flow table into a table of another size. The daemon sets
// old_flow_bucket_count only during a resize; at other times the verifier removes this code.
#pragma once

#include "../lib/clock.h"
#include "flow_table.h"

const volatile __u32 old_flow_bucket_count;

// Nothing writes to the old table during the migration.
struct {
	MMAPABLE_ARRAY_MAP(struct flow_bucket, 1);
} old_flows SEC(".maps");

// An insertion is retried, because it also fails if another CPU claims the same entry first.
#define MAX_MIGRATION_ATTEMPTS 3

// Copies the entry for key from the old table, unless the new table already has one. Returns false
// if the entry is still protected from eviction, but did not fit.
SUBPROGRAM int migrate_flow(const struct flow_key *key)
{
	if (!key)
		return true;
	struct flow_bucket_indexes indexes = compute_bucket_indexes(key, old_flow_bucket_count);
	__u64 old_state, new_state;
	struct flow_entry *old_entry = search_flow_table(&old_flows, &indexes, key, &old_state);
	__u32 now = get_time();
	if (!old_entry || is_flow_entry_unused(old_entry, now))
		return true;
	indexes = get_bucket_indexes(key);
#pragma nounroll
	for (int attempt = 0; attempt < MAX_MIGRATION_ATTEMPTS; attempt++)
		if (find_flow_entry(&indexes, key, &new_state) ||
		    insert_flow_entry(&indexes, key, old_state, FLOW_WAYS, now))
			return true;
	return get_flow_protected_until(old_state) <= now;
}

// During a resize, migrates the entry for key ahead of a lookup in the new table.
INLINE void migrate_flow_if_resizing(const struct flow_key *key)
{
	if (old_flow_bucket_count)
		migrate_flow(key);
}

// A range of buckets in the old table.
struct bucket_range {
	__u32 first, count;
	__u32 failure_count;
	__u32 padding; // BPF_PROG_TEST_RUN needs at least the size of an Ethernet header.
};
EXPORT_TYPE(struct, bucket_range);

// The bpf_loop callback that migrates the bucket at range->first + index.
static long migrate_bucket(__u32 index, struct bucket_range *range)
{
	struct flow_bucket *bucket = lookup_array(&old_flows, range->first + index);
#pragma nounroll
	for (int way = 0; bucket && way < FLOW_WAYS; way++)
		if (get_flow_phase(bucket->ways[way].state) != FLOW_FREE)
			range->failure_count += 1 - migrate_flow(&bucket->ways[way].key);
	return !bucket;
}

// The daemon runs this program with BPF_PROG_TEST_RUN, on a struct bucket_range. It returns the
// number of entries that did not fit in the new table.
SEC("xdp")
int migrate_flows(struct xdp_md *ctx)
{
	struct bucket_range range;
	if (!old_flow_bucket_count || bpf_xdp_load_bytes(ctx, 0, &range, sizeof(range)))
		return 0;
	bpf_loop(range.count, migrate_bucket, &range, 0);
	return range.failure_count;
}
