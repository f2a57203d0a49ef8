// The flow table: a set-associative hash table in which a key may be in either of two buckets. Each
// element of a bucket is called a way. All CPUs and the daemon access the table concurrently, so
// the state of an entry changes only by compare-and-swap.
//
// An entry is protected, which means that no other flow can evict it, until a time that is stored
// in its state. An optional entry is one without which its flow would reach the same backend. It
// may use only the first FLOW_OPTIONAL_WAYS ways.
#pragma once

#include "../lib/hash.h"

// The daemon sets flow_bucket_count and the size of flows from the configured capacity.
const volatile __u32 flow_bucket_count;

struct {
	MMAPABLE_ARRAY_MAP(struct flow_bucket, 1);
} flows SEC(".maps");

// A key stays in its first bucket, where lookups find it soonest, while that bucket has at most
// this many protected entries.
#define FLOW_LOW_OCCUPANCY 2

// The number of seconds for which an entry is protected while a CPU is filling it in.
#define FLOW_CLAIM_TIMEOUT 2

// The indexes of the two buckets in which a key may be stored.
struct flow_bucket_indexes {
	__u32 first, second;
	// The preferred way in the first bucket. The second choice is home_way ^ 1, which is in the
	// same cache line, so that most lookups read only one line.
	__u32 home_way;
};

INLINE __u64 make_flow_state(__u32 protected_until, __u32 generation, __u32 backend_id,
			     enum flow_phase phase)
{
	return (__u64)protected_until << FLOW_PROTECTED_SHIFT |
	       generation << FLOW_GENERATION_SHIFT | backend_id << FLOW_BACKEND_SHIFT | phase;
}

// Returns the time until which the entry cannot be evicted.
INLINE __u64 get_flow_protected_until(__u64 state)
{
	return state >> FLOW_PROTECTED_SHIFT;
}

INLINE __u32 get_flow_generation(__u64 state)
{
	return state >> FLOW_GENERATION_SHIFT & FLOW_GENERATION_MASK;
}

INLINE __u32 get_flow_backend(__u64 state)
{
	return state >> FLOW_BACKEND_SHIFT & FLOW_BACKEND_MASK;
}

INLINE enum flow_phase get_flow_phase(__u64 state)
{
	return state & FLOW_PHASE_MASK;
}

// Returns whether the entry is half-open or closed. Such an entry can be evicted before it expires:
// it remains valid after its protection ends, until another flow replaces it.
INLINE bool is_flow_evictable(__u64 state)
{
	return get_flow_phase(state) >= FLOW_HALF_OPEN;
}

// Returns the bucket indexes for key in a table of bucket_count buckets.
INLINE struct flow_bucket_indexes compute_bucket_indexes(const struct flow_key *key,
							 __u32 bucket_count)
{
	__u64 hash = hash_flow_key(key);
	return (struct flow_bucket_indexes){
		.first = reduce_hash(hash >> 32, bucket_count),
		.second = reduce_hash(finalize_hash(hash), bucket_count),
		.home_way = (__u16)hash * FLOW_OPTIONAL_WAYS >> 16,
	};
}

// Returns the bucket indexes for key in the current flow table.
INLINE struct flow_bucket_indexes get_bucket_indexes(const struct flow_key *key)
{
	return compute_bucket_indexes(key, flow_bucket_count);
}

// Returns the state of entry if entry is in use for key, and otherwise 0.
INLINE __u64 match_flow_entry(const struct flow_entry *entry, const struct flow_key *key)
{
	if (READ_ONCE(KEY_WORDS(&entry->key)[2]) != KEY_WORDS(key)[2])
		return 0;
	// The state is read between two reads of the key, so that an entry does not match if
	// another flow overwrites it concurrently.
	__u64 state = READ_ONCE(entry->state);
	if ((READ_ONCE(KEY_WORDS(&entry->key)[0]) ^ KEY_WORDS(key)[0]) |
	    (READ_ONCE(KEY_WORDS(&entry->key)[1]) ^ KEY_WORDS(key)[1]) |
	    (READ_ONCE(KEY_WORDS(&entry->key)[2]) ^ KEY_WORDS(key)[2]))
		return 0;
	return get_flow_phase(state) == FLOW_FREE ? 0 : state;
}

// Returns the entry for key in bucket and stores its state, or returns NULL. bucket may be NULL.
//
// Starting at home_way finds most entries first. It also makes each entry's offset a variable, so
// that the verifiers of Linux 6.1 to 6.18 check the caller once rather than once per way.
INLINE struct flow_entry *search_bucket(struct flow_bucket *bucket, __u64 home_way,
					const struct flow_key *key, __u64 *state)
{
#pragma nounroll
	for (__u64 i = 0; bucket && i < FLOW_WAYS; i++) {
		__u64 way = home_way ^ i;
		barrier_var(way);
		struct flow_entry *entry = &bucket->ways[way % FLOW_WAYS];
		*state = match_flow_entry(entry, key);
		if (*state)
			return entry;
	}
	return NULL;
}

// Returns the entry for key in the BPF map that table points to and stores its state, or returns
// NULL. The entry may have expired.
INLINE struct flow_entry *search_flow_table(void *table, const struct flow_bucket_indexes *indexes,
					    const struct flow_key *key, __u64 *state)
{
	return search_bucket(lookup_array(table, indexes->first), indexes->home_way, key, state)
		       ?: search_bucket(lookup_array(table, indexes->second), indexes->home_way,
					key, state);
}

// Calls search_flow_table for the current flow table.
INLINE struct flow_entry *find_flow_entry(const struct flow_bucket_indexes *indexes,
					  const struct flow_key *key, __u64 *state)
{
	return search_flow_table(&flows, indexes, key, state);
}

// Returns whichever of the two ways in the cache line of key's home_way may match key. The caller
// must confirm the match with match_flow_entry.
INLINE struct flow_entry *get_home_entry(const struct flow_key *key)
{
	struct flow_bucket_indexes indexes = get_bucket_indexes(key);
	struct flow_bucket *bucket = lookup_array(&flows, indexes.first);
	if (!bucket)
		return NULL;
	__u64 way = indexes.home_way % FLOW_WAYS;
	if (unlikely(READ_ONCE(KEY_WORDS(&bucket->ways[way].key)[2]) != KEY_WORDS(key)[2]))
		way ^= 1;
	barrier_var(way);
	return &bucket->ways[way % FLOW_WAYS];
}

// Atomically replaces the entry's state with new_state. Returns false if it is not old_state.
INLINE bool swap_flow_state(struct flow_entry *entry, __u64 old_state, __u64 new_state)
{
	return old_state == new_state ||
	       __sync_bool_compare_and_swap(&entry->state, old_state, new_state);
}

// Returns the number of protected entries in bucket, and stores in oldest_way the way whose
// protection ends first. way_count is FLOW_WAYS or FLOW_OPTIONAL_WAYS, and limits the search.
INLINE __u64 count_bucket_entries(const struct flow_bucket *bucket, int way_count, __u64 now,
				  __u64 *oldest_way)
{
	__u64 protected_count = 0;
	__s64 oldest = 1ll << 62; // The minimum of protected_until * FLOW_WAYS + way.
#pragma unroll
	for (int way = 0; way < FLOW_WAYS; way++) {
		if (way == FLOW_OPTIONAL_WAYS && way_count == FLOW_OPTIONAL_WAYS)
			break;
		// Both comparisons use the sign bit of a difference, because branches would be
		// unpredictable. The barriers stop clang from turning them back into branches.
		__u64 protected_until =
			get_flow_protected_until(READ_ONCE(bucket->ways[way].state));
		__u64 idle_time = now - protected_until;
		barrier_var(idle_time);
		protected_count += idle_time >> 63;
		barrier_var(protected_count);
		__s64 difference = (protected_until * FLOW_WAYS + way) - oldest;
		__s64 is_older_mask = difference >> 63;
		barrier_var(is_older_mask);
		oldest += difference & is_older_mask;
	}
	*oldest_way = oldest & (FLOW_WAYS - 1);
	return protected_count;
}

// Returns whether entry can be overwritten without evicting a valid flow.
INLINE bool is_flow_entry_unused(const struct flow_entry *entry, __u32 now)
{
	__u64 state = READ_ONCE(entry->state);
	return get_flow_protected_until(state) <= now && !is_flow_evictable(state);
}

// Adds an entry for key, in one of the first way_count ways of a bucket. It never evicts a
// protected entry, and returns false if all candidates are protected or another CPU claims the
// chosen one first.
SUBPROGRAM int insert_flow_entry(const struct flow_bucket_indexes *indexes,
				 const struct flow_key *key, __u64 state, int way_count, __u32 now)
{
	if (!indexes || !key)
		return false;
	struct flow_bucket *first = lookup_array(&flows, indexes->first);
	struct flow_bucket *second = lookup_array(&flows, indexes->second);
	if (!first || !second)
		return false;

	__u64 first_way, second_way;
	__u64 occupancy = count_bucket_entries(first, way_count, now, &first_way);
	struct flow_entry *home = &first->ways[indexes->home_way % FLOW_WAYS];
	struct flow_entry *neighbor = &first->ways[(indexes->home_way ^ 1) % FLOW_WAYS];
	struct flow_entry *entry = &first->ways[first_way];
	if (occupancy > FLOW_LOW_OCCUPANCY &&
	    count_bucket_entries(second, way_count, now, &second_way) < occupancy)
		entry = &second->ways[second_way];
	else if (is_flow_entry_unused(home, now))
		entry = home;
	else if (is_flow_entry_unused(neighbor, now))
		entry = neighbor;

	// While the key is written, the temporary state in claim keeps the entry from matching and
	// from being evicted.
	__u64 old_state = READ_ONCE(entry->state);
	__u64 claim = make_flow_state(now + FLOW_CLAIM_TIMEOUT, 0, NO_BACKEND, FLOW_FREE);
	if (get_flow_protected_until(old_state) > now || !swap_flow_state(entry, old_state, claim))
		return false;
	entry->key = *key;
	return swap_flow_state(entry, claim, state);
}
