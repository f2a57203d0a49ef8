// Caches the backend of each datagram's first fragment, because later fragments have no ports.
//
// An entry is one word, so it needs no lock. A collision overwrites the older entry, which is
// acceptable because the fragments of a datagram normally arrive within microseconds.
#pragma once

#include "../lib/clock.h"
#include "../lib/hash.h"
#include "../parse/ip.h"

#define FRAGMENT_CACHE_SIZE 65536
#define FRAGMENT_TIMEOUT    3 // Seconds.

#define FRAGMENT_TAG_BITS  27
#define FRAGMENT_TIME_BITS 10

// In an entry whose service_id is 0, this backend_id marks an ICMP echo request to a VIP.
#define FRAGMENT_ECHO_REQUEST 1

union fragment_entry {
	struct {
		__u64 tag : FRAGMENT_TAG_BITS;         // The top bits of the datagram's hash.
		__u64 created_at : FRAGMENT_TIME_BITS; // The low bits of the time.
		__u64 service_id : 13;                 // 0 if the datagram matches no service.
		__u64 backend_id : 14;
	};
	__u64 word;
};
EXPORT_TYPE(union, fragment_entry);

struct {
	ARRAY_MAP(__u64, FRAGMENT_CACHE_SIZE);
} fragments SEC(".maps");

// Returns a hash that is equal for all fragments of one datagram to vip.
INLINE __u64 hash_datagram(const struct vip *vip, const struct ip_info *ip)
{
	return hash_with_secret(ip->source.half[0], ip->source.half[1],
				(__u64)vip->node.id << 32 | ip->fragment_id);
}

INLINE __u64 get_fragment_tag(__u64 datagram_hash)
{
	return datagram_hash >> (64 - FRAGMENT_TAG_BITS) | 1; // An empty entry has the tag 0.
}

INLINE void cache_first_fragment(__u64 datagram_hash, __u32 service_id, __u32 backend_id)
{
	union fragment_entry entry = {
		.tag = get_fragment_tag(datagram_hash),
		.created_at = get_time(),
		.service_id = service_id,
		.backend_id = backend_id,
	};
	__u64 *cached = lookup_array(&fragments, datagram_hash % FRAGMENT_CACHE_SIZE);
	if (cached)
		*cached = entry.word;
}

// Fills in entry, and returns false if the datagram's first fragment is not in the cache.
INLINE bool find_first_fragment(__u64 datagram_hash, union fragment_entry *entry)
{
	__u64 *cached = lookup_array(&fragments, datagram_hash % FRAGMENT_CACHE_SIZE);
	entry->word = cached ? READ_ONCE(*cached) : 0;
	return entry->tag == get_fragment_tag(datagram_hash) &&
	       (get_time() - entry->created_at) % (1 << FRAGMENT_TIME_BITS) <= FRAGMENT_TIMEOUT;
}
