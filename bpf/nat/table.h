// The NAT table, which holds one entry for each connection of a service in mode nat.
//
// An entry's index, named position in the code, is determined by the hash of its reply tuple, the
// 5-tuple of the backend's packets, so a backend's packet needs one lookup. A client's packet finds
// the entry through the forward index, whose elements, called links, each hold an entry index and a
// tag from the hash of the flow key.
//
// The daemon creates the table when the first NAT service is added, and then reloads the program.
// Until then nat_bucket_count is 0, and the verifier removes all NAT code.
#pragma once

#include "../lib/clock.h"
#include "../lib/service.h"

// After a resize, the old table keeps serving its existing connections until they end.
const volatile __u32 nat_bucket_count, old_nat_bucket_count;

struct {
	MMAPABLE_ARRAY_MAP(struct nat_bucket, 1);
} connections SEC(".maps"), old_connections SEC(".maps");

struct nat_table {
	void *map;
	__u32 bucket_count;
};

#define NAT_TABLE     ((struct nat_table){&connections, nat_bucket_count})
#define OLD_NAT_TABLE ((struct nat_table){&old_connections, old_nat_bucket_count})

// A connection that preserves the client's address cannot vary its port to find a free entry. It
// chooses among this many hash variants instead, numbered from 1. SNAT connections use variant 0.
#define NAT_PRESERVE_VARIANTS 16

// The bits of a link that hold the entry's index. The other bits are the tag. An empty link is 0.
#define NAT_POSITION_MASK ((1 << 28) - 1)

// This many consecutive SNAT ports map to consecutive indexes. Ports are allocated in order, so
// connections of similar age share memory pages, and a port search reads memory sequentially.
#define NAT_PORT_BLOCK_SIZE 16

#define NAT_INDEX_CACHE_SIZE (1 << 18)
// A used element of the cache is replaced only during one jiffy in this many. With more flows
// than elements, CPUs that always replaced it would contend for its cache line.
#define NAT_INDEX_CACHE_WRITE_PERIOD 16

// Copies of recently used links. This array fits in the CPU cache, unlike the table, so it saves a
// client's packet one of its two cache misses.
struct {
	ARRAY_MAP(__u32[NAT_INDEX_CACHE_SIZE], 1);
} nat_index_cache SEC(".maps");

INLINE bool is_nat_enabled(void)
{
	return nat_bucket_count;
}

// Returns the time in ticks of 1/NAT_TICKS_PER_SECOND seconds.
INLINE __u64 get_nat_time(void)
{
	return get_fixed_point_time() / ((1ull << 32) / NAT_TICKS_PER_SECOND);
}

INLINE enum nat_phase get_nat_phase(__u64 state)
{
	return state & NAT_PHASE_MASK;
}

// Returns the ticks since the last packet. It is negative if another CPU has read the clock later.
INLINE __s64 get_nat_idle_time(__u64 state, __u64 now)
{
	return now - (state >> NAT_TIME_SHIFT);
}

// Returns the idle timeout of service in ticks.
INLINE __s64 get_nat_timeout(const struct service *service)
{
	return service->idle_timeout * NAT_TICKS_PER_SECOND;
}

// Returns the ticks for which the time in an open entry may lag behind its last packet.
INLINE __u64 get_nat_refresh_interval(const struct service *service)
{
	return (__u64)get_nat_timeout(service) / NAT_REFRESH_DIVISOR;
}

INLINE bool is_nat_entry_live(const struct service *service, __u64 state, __u64 now)
{
	return get_nat_phase(state) >= NAT_OPEN &&
	       get_nat_idle_time(state, now) <=
		       get_nat_timeout(service) + (__s64)get_nat_refresh_interval(service);
}

INLINE struct nat_entry *get_nat_entry(struct nat_table table, __u32 position)
{
	struct nat_bucket *bucket = lookup_array(table.map, position / NAT_ENTRIES_PER_BUCKET);
	if (!bucket)
		return NULL;
	__u64 way = position;
	barrier_var(way); // Makes clang apply the modulus last, where it bounds the index.
	struct nat_entry *entry = &bucket->entries[way % NAT_ENTRIES_PER_BUCKET];
	__builtin_assume(entry != NULL);
	return entry;
}

// Hashes a reply tuple. ports holds the backend's port, then the SNAT port. The upper half of the
// result is the hash of the port block, and the lower half is the port's offset in that block.
INLINE __u64 hash_reply_tuple(const union address *backend, const union address *snat_address,
			      __u32 ports, __u8 protocol, __u32 variant)
{
	// The SNAT port is in network byte order, so its low bits start at bit 24.
	__u32 block_offset = variant ? 0 : ports >> 24 & (NAT_PORT_BLOCK_SIZE - 1);
	__u64 hash = hash_with_secret(
		fold_address(FAMILY_IPV6, backend), fold_address(FAMILY_IPV6, snat_address),
		(__u64)(variant << 8 | protocol) << 32 | (ports ^ block_offset << 24));
	return hash >> 32 << 32 | block_offset;
}

// Returns the entry index in table for a result of hash_reply_tuple.
INLINE __u32 get_nat_position(struct nat_table table, __u64 reply_hash)
{
	__u32 capacity = table.bucket_count * NAT_ENTRIES_PER_BUCKET;
	__u32 position = reduce_hash(reply_hash >> 32, capacity) + (__u32)reply_hash;
	return likely(position < capacity) ? position : position % capacity;
}

// The links in the forward index that may point to the entry of one flow key.
struct nat_link_set {
	struct nat_bucket *bucket;
	__u32 hash; // Selects the link to try first.
	__u32 tag;  // Never 0, so that it cannot match an empty link.
};

INLINE struct nat_link_set get_link_set(struct nat_table table, const struct flow_key *key)
{
	__u64 hash = hash_flow_key(key);
	return (struct nat_link_set){
		.bucket = lookup_array(table.map, reduce_hash(hash >> 32, table.bucket_count)),
		.hash = hash,
		.tag = ((__u32)hash & ~NAT_POSITION_MASK) ?: ~NAT_POSITION_MASK,
	};
}

// Returns the link that a search tries at the given attempt, counted from 0. links.bucket must not
// be NULL.
INLINE __u32 *get_link(struct nat_link_set links, __u32 attempt)
{
	__u64 way = links.hash + attempt;
	barrier_var(way); // Makes clang apply the modulus last, where it bounds the index.
	return &links.bucket->forward_index[way % NAT_INDEX_WAYS];
}

INLINE bool is_same_key(const struct flow_key *a, const struct flow_key *b)
{
	return !((KEY_WORDS(a)[0] ^ KEY_WORDS(b)[0]) | (KEY_WORDS(a)[1] ^ KEY_WORDS(b)[1]) |
		 (KEY_WORDS(a)[2] ^ KEY_WORDS(b)[2]));
}

INLINE struct nat_entry *search_link_set(struct nat_table table, struct nat_link_set links,
					 const struct flow_key *key, __u32 *position)
{
	if (!links.bucket)
		return NULL;
#pragma nounroll
	for (int attempt = 0; attempt < NAT_INDEX_WAYS; attempt++) {
		// The XOR clears the tag bits only if the tags are equal.
		*position = READ_ONCE(*get_link(links, attempt)) ^ links.tag;
		if (*position > NAT_POSITION_MASK)
			continue;
		struct nat_entry *entry = get_nat_entry(table, *position);
		if (entry && is_same_key(&entry->key, key))
			return entry;
	}
	return NULL;
}

// Returns the entry for key and stores its index in *position, or returns NULL. The entry may have
// expired.
INLINE struct nat_entry *find_nat_entry(struct nat_table table, const struct flow_key *key,
					__u32 *position)
{
	return search_link_set(table, get_link_set(table, key), key, position);
}

// Returns the entry for key in the current table, or NULL. It tries nat_index_cache first.
INLINE struct nat_entry *find_nat_entry_cached(const struct flow_key *key)
{
	struct nat_link_set links = get_link_set(NAT_TABLE, key);
	__u32 *cache = lookup_array(&nat_index_cache, 0);
	if (!cache)
		return NULL;
	__u32 *cached_link =
		&cache[BOUNDED_INDEX(NAT_INDEX_CACHE_SIZE, links.hash % NAT_INDEX_CACHE_SIZE)];
	__u32 position = READ_ONCE(*cached_link) ^ links.tag;
	struct nat_entry *entry =
		position <= NAT_POSITION_MASK ? get_nat_entry(NAT_TABLE, position) : NULL;
	if (likely(entry && is_same_key(&entry->key, key) &&
		   get_nat_phase(READ_ONCE(entry->state)) >= NAT_OPEN))
		return entry;
	entry = search_link_set(NAT_TABLE, links, key, &position);
	if (entry && (!*cached_link || bpf_jiffies64() % NAT_INDEX_CACHE_WRITE_PERIOD == 0))
		*cached_link = links.tag | position;
	return entry;
}

// Adds a link from key to the entry index in position if is_addition is set, and otherwise removes
// that link. Returns false if an addition finds no empty link, or a removal finds no matching link.
SUBPROGRAM int update_forward_index(const struct flow_key *key, __u32 position, bool is_addition)
{
	if (!key || !is_nat_enabled())
		return false;
	struct nat_link_set links = get_link_set(NAT_TABLE, key);
	if (!links.bucket)
		return false;
	__u32 old_value = is_addition ? 0 : links.tag | position;
	__u32 new_value = old_value ^ (links.tag | position);
#pragma nounroll
	for (int attempt = 0; attempt < NAT_INDEX_WAYS; attempt++) {
		__u32 *link = get_link(links, attempt);
		if (READ_ONCE(*link) == old_value &&
		    __sync_bool_compare_and_swap(link, old_value, new_value))
			return true;
	}
	return false;
}

INLINE bool add_link(const struct flow_key *key, __u32 position)
{
	return update_forward_index(key, position, true);
}

INLINE void remove_link(const struct flow_key *key, __u32 position)
{
	update_forward_index(key, position, false);
}

// Locates the backend of entry. The page is NULL if the entry has expired, or if its service or its
// backend has been removed.
INLINE struct backend_ref locate_nat_backend(const struct service *service,
					     const struct nat_entry *entry, __u64 state, __u64 now)
{
	struct backend_ref backend =
		locate_backend(service, get_service_page(service), entry->backend_id);
	if (!backend.page || get_backend(backend)->generation != entry->generation ||
	    !service->last_port || !is_nat_entry_live(service, state, now))
		backend.page = NULL;
	return backend;
}

// Returns the source address with which the packets of entry reach backend.
INLINE union address get_snat_address(const struct nat_entry *entry, const struct backend *backend)
{
	__u32 snat_index = entry->snat_index;
	if (likely(snat_index == SNAT_INDEX_ROUTE))
		return backend->source;
	if (snat_index == SNAT_INDEX_CLIENT)
		return entry->key.client;
	return shared_state.nat.snat_addresses[BOUNDED_INDEX(SNAT_INDEX_ROUTE, snat_index)];
}

// Returns the NAT_USAGE_* flags for address. They are 0 if address cannot be a NAT backend.
INLINE __u32 get_nat_usage(enum family family, const void *address)
{
	return is_nat_enabled()
		       ? shared_state.nat.backend_usage[get_chain_index(family, address, 0)]
		       : 0;
}
