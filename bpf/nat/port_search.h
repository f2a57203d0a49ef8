// Searches for the index of a new entry in the NAT table. That index, named position in the code,
// is a hash of the reply tuple, which is the 5-tuple of the backend's packets, so the search also
// chooses the SNAT address and port.
#pragma once

#include "state.h"
#include "time_wait.h"

// An entry that has been idle for this many seconds in its phase is treated as free.
#define NAT_CLOSED_REUSE_SECONDS    10
#define NAT_HALF_OPEN_REUSE_SECONDS 30

// Among the first NAT_MIN_CANDIDATES entries, a search evicts the one with the highest score. If
// all of them are open, it continues for up to NAT_MAX_CANDIDATES entries.
#define NAT_MIN_CANDIDATES 16
#define NAT_MAX_CANDIDATES 256

// Eviction scores. An entry with a higher score is evicted first, and 0 forbids eviction. Within
// each class, and for half-open entries, the idle time is added to the score.
#define EVICTION_SCORE_FREE      (1ull << 62)
#define EVICTION_SCORE_CLOSED    (1ull << 61)
#define EVICTION_SCORE_TIME_WAIT (1ull << 60) // Closed, but the backend may reject the new SYN.

// The state of a search. It is kept in a map, because it does not fit on the BPF stack.
struct nat_allocation {
	// Its snat_index and snat_port are those of the best candidate so far.
	struct nat_entry new_entry;
	union address backend_address, route_source;
	__u64 now;
	// The eviction score, the state and the table index of the best candidate so far.
	__u64 best_score, best_state;
	__u32 best_position;
	__u32 cursor;      // Selects the next SNAT address and port.
	__u32 syn_summary; // The result of get_sequence_summary for the client's SYN.
	__u8 family, protocol;
	bool preserves_client;
};

struct {
	PER_CPU_ARRAY_MAP(struct nat_allocation, 1);
} nat_allocations SEC(".maps");

// may_hit_time_wait is true if the backend may reject a SYN that reuses the tuple of entry.
INLINE __u64 get_eviction_score(const struct nat_entry *entry, __u64 state, __u64 now,
				bool may_hit_time_wait)
{
	__s64 idle_time = get_nat_idle_time(state, now);
	enum nat_phase phase = get_nat_phase(state);
	if (phase == NAT_CLAIMED)
		return 0;
	if (!is_nat_entry_live(get_service(entry->key.service_id), state, now))
		return EVICTION_SCORE_FREE;
	if (phase == NAT_OPEN)
		return 0;
	__s64 reuse_seconds = NAT_HALF_OPEN_REUSE_SECONDS;
	__s64 class_score = 0;
	if (phase == NAT_CLOSED) {
		reuse_seconds = may_hit_time_wait ? TIME_WAIT_SECONDS : NAT_CLOSED_REUSE_SECONDS;
		class_score = may_hit_time_wait ? EVICTION_SCORE_TIME_WAIT : EVICTION_SCORE_CLOSED;
	}
	if (idle_time > reuse_seconds * NAT_TICKS_PER_SECOND)
		return EVICTION_SCORE_FREE;
	// The extra second keeps the score positive when idle_time is 0 or slightly negative.
	return class_score + NAT_TICKS_PER_SECOND + idle_time;
}

// Returns whether entry is a live connection with the same reply tuple as the new entry, where both
// preserve the client's address. This can happen if two VIPs share a backend.
INLINE bool has_tuple_conflict(const struct nat_allocation *allocation,
			       const struct nat_entry *entry, __u64 state)
{
	const struct nat_entry *new_entry = &allocation->new_entry;
	if (entry->snat_index != SNAT_INDEX_CLIENT || entry->snat_port != new_entry->snat_port ||
	    entry->backend_port != new_entry->backend_port ||
	    !is_same_address(&entry->key.client, &new_entry->key.client))
		return false;
	const struct service *service = get_service(entry->key.service_id);
	struct backend_ref backend = locate_nat_backend(service, entry, state, allocation->now);
	return backend.page && service->protocol == allocation->protocol &&
	       is_same_address(&get_backend(backend)->address, &allocation->backend_address);
}

// A source address and port that the new entry could use.
struct snat_candidate {
	const union address *address;
	__u32 snat_index;
	__u32 variant; // Selects an alternative hash if the client's address is preserved.
	__be16 port;
};

// Returns the SNAT address and port at allocation->cursor, and advances the cursor. The port or the
// address is 0 if the daemon has removed it.
INLINE struct snat_candidate take_next_snat_candidate(struct nat_allocation *allocation)
{
	const struct nat_settings *settings = &shared_state.nat;
	__u32 family_index = allocation->family == FAMILY_IPV6;
	__u32 cursor = allocation->cursor;
	allocation->cursor++;
	__u32 address_count = settings->snat_address_counts[BOUNDED_INDEX(2, family_index)];
	struct snat_candidate candidate = {.address = &allocation->route_source,
					   .snat_index = SNAT_INDEX_ROUTE};
	if (address_count) {
		candidate.snat_index =
			family_index * SNAT_ADDRESSES_PER_FAMILY + cursor % address_count;
		candidate.address = &settings->snat_addresses[BOUNDED_INDEX(SNAT_INDEX_ROUTE,
									    candidate.snat_index)];
		cursor /= address_count;
	}
	candidate.port =
		settings->snat_ports[BOUNDED_INDEX(1 << 16, cursor % settings->port_count)];
	return candidate;
}

// Returns whether a connection in the old table, which exists during a resize, may still use the
// given SNAT port for the reply tuple that hashes to reply_hash.
INLINE bool is_port_used_in_old_table(__u64 reply_hash, __be16 port)
{
	const struct nat_entry *entry =
		get_nat_entry(OLD_NAT_TABLE, get_nat_position(OLD_NAT_TABLE, reply_hash));
	return entry && entry->snat_port == port && get_nat_phase(entry->state) != NAT_FREE;
}

// Evaluates the next candidate, and keeps it if it is the best so far. attempt counts the
// candidates from 0. Returns true when the search is complete.
SUBPROGRAM int evaluate_candidate(__u32 attempt)
{
	struct nat_allocation *allocation = lookup_array(&nat_allocations, 0);
	if (!allocation || !is_nat_enabled())
		return true;
	struct nat_entry *new_entry = &allocation->new_entry;
	struct snat_candidate candidate = {
		.address = &new_entry->key.client,
		.snat_index = SNAT_INDEX_CLIENT,
		.variant = 1 + attempt,
		.port = new_entry->key.ports,
	};
	if (!allocation->preserves_client) {
		candidate = take_next_snat_candidate(allocation);
		if (!candidate.port || !(candidate.address->half[0] | candidate.address->half[1]))
			return false;
	}
	__u32 reply_ports = new_entry->backend_port | candidate.port << 16;
	__u64 hash = hash_reply_tuple(&allocation->backend_address, candidate.address, reply_ports,
				      allocation->protocol, candidate.variant);
	if (old_nat_bucket_count && !allocation->preserves_client &&
	    is_port_used_in_old_table(hash, candidate.port))
		return false;
	__u32 position = get_nat_position(NAT_TABLE, hash);
	const struct nat_entry *entry = get_nat_entry(NAT_TABLE, position);
	if (!entry)
		return true;
	// If the entry was last used for another port, it is unknown whether the backend has this
	// port in TIME-WAIT.
	bool may_hit_time_wait =
		allocation->protocol == IPPROTO_TCP && !allocation->preserves_client &&
		(entry->snat_port != candidate.port ||
		 !is_syn_after_fin(allocation->syn_summary, entry->sequence_or_start_time));
	__u64 state = READ_ONCE(entry->state);
	__u64 score = get_eviction_score(entry, state, allocation->now, may_hit_time_wait);
	// Two entries must not have the same reply tuple, so either the conflicting entry is
	// evicted or the search fails.
	bool has_conflict =
		allocation->preserves_client && has_tuple_conflict(allocation, entry, state);
	if (has_conflict || score > allocation->best_score) {
		allocation->best_score = score;
		allocation->best_state = state;
		allocation->best_position = position;
		new_entry->snat_index = candidate.snat_index;
		new_entry->snat_port = candidate.port;
	}
	if (allocation->preserves_client)
		return has_conflict || candidate.variant == NAT_PRESERVE_VARIANTS;
	return allocation->best_score == EVICTION_SCORE_FREE ||
	       (allocation->best_score && attempt + 1 >= NAT_MIN_CANDIDATES);
}

// Evaluates the candidates after the first, and returns their number. As a subprogram, this long
// loop is verified once rather than for each state of its caller.
SUBPROGRAM int evaluate_remaining_candidates(void)
{
	__u32 attempt = 1;
#pragma nounroll
	while (attempt < NAT_MAX_CANDIDATES && !evaluate_candidate(attempt))
		attempt++;
	return attempt;
}

// Searches for the best table index, and stores it in allocation. Returns false if no candidate is
// free or can be evicted.
INLINE bool find_free_port(struct nat_allocation *allocation)
{
	__u32 cursor_index =
		get_chain_index(FAMILY_IPV6, &allocation->backend_address, 0) % NAT_PORT_CURSORS;
	__u32 *shared_cursor = &shared_state.nat.port_cursors[cursor_index];
	allocation->cursor = __sync_fetch_and_add(shared_cursor, 1);
	allocation->best_score = 0;
	allocation->new_entry.snat_port = allocation->new_entry.key.ports;
	if (!evaluate_candidate(0)) {
		__u32 extra_count = evaluate_remaining_candidates();
		if (!allocation->preserves_client)
			__sync_fetch_and_add(shared_cursor, extra_count);
	}
	return allocation->best_score;
}
