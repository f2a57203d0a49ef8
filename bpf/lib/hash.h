// Hash functions. hash.go implements those that the daemon also needs, and must give equal results.
#pragma once

#include "../maps.h"

// 2^64 divided by the golden ratio, the multiplier of Fibonacci hashing.
#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15

INLINE __u64 mix_bits(__u64 value)
{
	value *= GOLDEN_RATIO_64;
	return value ^ value >> 32;
}

// Returns a hash that depends on every bit of value. The first shift is 29 rather than 32, because
// a shift of 32 would cancel the last step of a preceding mix_bits.
INLINE __u32 finalize_hash(__u64 value)
{
	return mix_bits(value ^ value >> 29) * GOLDEN_RATIO_64 >> 32;
}

// Folds the address at field into 64 bits. For IPv4 the low 32 bits are 0.
INLINE __u64 fold_address(enum family family, const void *field)
{
	if (family == FAMILY_IPV4) {
		__u64 ipv4 = *(const __u32 *)field;
		return ipv4 << 32;
	}
	const __u64 *halves = field;
	return mix_bits(halves[0]) ^ halves[1];
}

// Returns the chain index in the service or VIP hash table for the given address and node key.
INLINE __u32 get_chain_index(enum family family, const void *address, __u32 key)
{
	// A folded IPv6 address uses all 64 bits, and could cancel a key that was not mixed first.
	__u64 mixed_key = family == FAMILY_IPV4 ? key : (__u64)key * GOLDEN_RATIO_64;
	return (fold_address(family, address) ^ mixed_key) * GOLDEN_RATIO_64 >>
	       (64 - HASH_TABLE_BITS);
}

// Returns the hash that selects a flow's slot, the hash bucket that determines its backend. It must
// never change: an upgrade would otherwise move every flow to another backend.
INLINE __u32 hash_flow(const struct service *service, enum family family, const void *client,
		       __u32 ports)
{
	return finalize_hash(service->hash_seed ^ fold_address(family, client) ^
			     (ports & service->port_mask));
}

// Returns a pair-multiply-shift hash of a, b and c. It is keyed with a random secret, so that a
// remote sender cannot choose inputs that collide.
INLINE __u64 hash_with_secret(__u64 a, __u64 b, __u64 c)
{
	const __u64 *secret = shared_state.settings.hash_secret;
	__u64 sum = (secret[0] + (a >> 32)) * (secret[1] + (__u32)a) +
		    (secret[2] + (b >> 32)) * (secret[3] + (__u32)b) +
		    (secret[4] + (c >> 32)) * (secret[5] + (__u32)c);
	return mix_bits(sum ^ sum >> 32);
}

// KEY_WORDS views a struct flow_key as three 64-bit words.
#define KEY_WORDS(key) ((const __u64 *)(key))

// Sets key->ports and key->service_id with one store. The key is read in 64-bit words, and the CPU
// stalls on a load that spans two recent stores.
INLINE void set_ports_and_service(struct flow_key *key, __u32 ports, __u32 service_id)
{
	*(__u64 *)&key->ports = (__u64)service_id << 32 | ports;
}

INLINE __u64 hash_flow_key(const struct flow_key *key)
{
	return hash_with_secret(KEY_WORDS(key)[0], KEY_WORDS(key)[1], KEY_WORDS(key)[2]);
}

// Maps hash onto the range 0 to count - 1 without a division.
INLINE __u32 reduce_hash(__u32 hash, __u32 count)
{
	return (__u64)hash * count >> 32;
}
