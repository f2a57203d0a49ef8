// Connection tracking, for packets whose slot is not settled or whose service has TRACKING_ALWAYS.
// The rule numbers refer to docs/tracking.md.
//
// A flow hashes to a slot of its service, and the slot's owner is a backend.
// A slot is in one of three states:
//
//   settled   All flows go to the slot's owner, without a lookup in the flow table.
//   adopting  The owner has changed. New flows go to the owner and older flows to the previous
//             owner, and both get flow entries.
//   holding   Flows with an entry go to that entry's backend, and all others go to the owner.
//
// Invariant: a connection without an entry belongs to the previous owner if its slot is adopting,
// and otherwise to the owner.
#pragma once

#include "../lib/counters.h"
#include "entry.h"

// ADOPTION_WORD views a struct adoption as one word, so that it is read and written atomically.
#define ADOPTION_WORD(adoption) (*(__u32 *)(adoption))

// The result of looking up a flow that has no valid entry.
struct flow_lookup_result {
	struct page *page; // Holds the service's slots and backends.
	const struct flow_bucket_indexes *indexes;
	struct flow_entry *entry; // The flow's invalid entry, or NULL.
	__u64 state;              // The state of entry.
	__u32 now;
};

// Returns whether a packet without an entry is the first of its flow. UDP has no SYN, so a UDP flow
// is known to be new only if every older flow has an entry.
INLINE bool is_first_packet(const struct service *service, const struct flow *flow, __u32 now)
{
	if (is_udp_service(service))
		return service->tracking == TRACKING_ALWAYS && now >= service->untracked_until;
	return is_initial_syn(flow->tcp_flags);
}

// Creates an entry that binds flow to backend_id, in one of the first way_count ways of a bucket.
// old_phase is FLOW_FREE for a new flow, and FLOW_OPEN for an established one. Returns false if the
// flow needs an entry and the table is full.
INLINE bool record_flow(struct service *service, const struct flow *flow,
			const struct flow_lookup_result *lookup, enum flow_phase old_phase,
			__u32 backend_id, int way_count)
{
	struct backend_ref backend = locate_backend(service, lookup->page, backend_id);
	__u32 generation = backend.page ? READ_ONCE(get_backend(backend)->generation) : 0;
	if (!generation || flow->is_quoted)
		return true; // The packet cannot start a connection, so it needs no entry.
	enum flow_phase phase = get_next_flow_phase(service, flow, old_phase);
	if (phase == FLOW_ONE_PACKET)
		count_connection(backend);
	__u64 state = make_flow_state(compute_protected_until(service, phase, lookup->now),
				      generation, backend_id, phase);
	bool is_recorded =
		(lookup->entry && swap_flow_state(lookup->entry, lookup->state, state)) ||
		insert_flow_entry(lookup->indexes, &flow->key, state, way_count, lookup->now);
	count_entry_creation(flow->key.service_id, is_recorded);

	__u32 untracked_until = lookup->now + service->idle_timeout + 1;
	if (!is_recorded && service->untracked_until != untracked_until)
		service->untracked_until = untracked_until;
	return is_recorded;
}

INLINE bool is_previous_owner_unavailable(const struct service *service, struct page *page,
					  struct adoption adoption, __u32 now)
{
	const struct backend *previous_owner = find_backend(service, page, adoption.previous_owner);
	return !previous_owner || is_backend_unavailable(service, previous_owner, now);
}

// Returns a slot's new struct adoption, which holds its previous owner and the start of its
// adopting state, after one of its flows has found the flow table full (rule 5). That flow must
// stay with the previous owner without an entry, so the adoption's timeout restarts. If the
// previous owner is unavailable, the adoption ends instead.
INLINE struct adoption apply_table_full_rule(struct adoption adoption, bool is_previous_unavailable,
					     __u32 now)
{
	if (is_previous_unavailable)
		return (struct adoption){};
	return (struct adoption){.previous_owner = adoption.previous_owner, .start_time = now};
}

// Returns the backend id for the connections of a slot that have no entry.
INLINE __u32 get_default_backend(struct adoption adoption, __u32 owner)
{
	return adoption.previous_owner ?: owner;
}

// Returns the backend id for a packet without a valid entry in an adopting slot. The parameter
// adoption is the value that was read from *stored_adoption.
INLINE __u32 select_in_adopting_slot(struct service *service, const struct flow *flow,
				     const struct flow_lookup_result *lookup,
				     struct adoption *stored_adoption, struct adoption adoption,
				     __u32 owner)
{
	bool is_previous_unavailable =
		is_previous_owner_unavailable(service, lookup->page, adoption, lookup->now);
	bool is_new = is_first_packet(service, flow, lookup->now) ||
		      (is_udp_service(service) && is_previous_unavailable);
	__u32 backend_id = is_new ? owner : adoption.previous_owner;
	if (likely(record_flow(service, flow, lookup, is_new ? FLOW_FREE : FLOW_OPEN, backend_id,
			       FLOW_WAYS)))
		return backend_id;

	// The swap fails if the daemon or another CPU has changed the adoption.
	// The value that it stored is then used.
	struct adoption next =
		apply_table_full_rule(adoption, is_previous_unavailable, lookup->now);
	if (ADOPTION_WORD(&next) != ADOPTION_WORD(&adoption) &&
	    !__sync_bool_compare_and_swap(&ADOPTION_WORD(stored_adoption), ADOPTION_WORD(&adoption),
					  ADOPTION_WORD(&next)))
		ADOPTION_WORD(&next) = READ_ONCE(ADOPTION_WORD(stored_adoption));
	return get_default_backend(next, owner);
}

// Returns the backend id for flow, and creates or refreshes its entry as needed.
SUBPROGRAM int track_flow(struct service *service, const struct flow *flow)
{
	if (!service || !flow)
		return NO_BACKEND;
	struct flow_bucket_indexes indexes = get_bucket_indexes(&flow->key);
	struct flow_lookup_result lookup = {
		.page = get_service_page(service), .indexes = &indexes, .now = get_time()};
	if (!lookup.page)
		return NO_BACKEND;
	lookup.entry = find_flow_entry(&indexes, &flow->key, &lookup.state);
	__u32 backend_id = follow_flow_entry(service, lookup.page, flow, lookup.entry, lookup.state,
					     lookup.now);
	if (backend_id != NO_BACKEND)
		return backend_id;

	__u64 slot_value =
		READ_ONCE(lookup.page->slot_owners[BOUNDED_INDEX(SLOTS_PER_PAGE, flow->slot)]);
	__u32 owner = slot_value & ~SLOT_UNSETTLED;
	// The daemon writes slot_adoptions before slot_owners.
	// Multiplying the index by is_unsettled, which is 1, creates an address dependency that
	// keeps the two loads in order on arm64.
	__u64 is_unsettled = slot_value / SLOT_UNSETTLED;
	barrier_var(is_unsettled);
	if (is_unsettled) {
		struct adoption *stored_adoption = &lookup.page->slot_adoptions[BOUNDED_INDEX(
			SLOTS_PER_PAGE, flow->slot * is_unsettled)];
		struct adoption adoption;
		ADOPTION_WORD(&adoption) = READ_ONCE(ADOPTION_WORD(stored_adoption));
		if (adoption.previous_owner != NO_BACKEND)
			return select_in_adopting_slot(service, flow, &lookup, stored_adoption,
						       adoption, owner);
	}
	// An entry that was rejected for this packet is overwritten. Otherwise a later packet could
	// accept it and switch backends.
	if (lookup.entry || service->tracking == TRACKING_ALWAYS)
		record_flow(service, flow, &lookup, FLOW_FREE, owner, FLOW_OPTIONAL_WAYS);
	return owner;
}
