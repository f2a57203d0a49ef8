// Decides which tunnel packets a backend decapsulates. The outer source must be a trusted balancer,
// and both destination addresses must be local, so that the backend cannot be used as a relay.
#pragma once

#include "../parse/protocols.h"

#define AF_INET          2
#define AF_INET6         10
#define LOOPBACK_IFINDEX 1

// The key of an LPM trie, whose prefix covers family and then address.
struct prefix {
	__u32 length; // In bits, including the 32 bits of family.
	__u32 family;
	union address address;
};

// The prefixes of the trusted balancers. The loader sets max_entries.
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, struct prefix);
	__type(value, __u8);
} balancers SEC(".maps");

// The outcomes of tunnel packets. counters.go gives the label that users see for each value.
enum outcome {
	OUTCOME_DECAPSULATED,
	// The outer source is not a trusted balancer. The packet is left unchanged.
	OUTCOME_UNTRUSTED_SOURCE,
	// A destination address is not local. The packet is left unchanged.
	OUTCOME_FOREIGN_ADDRESS,
	OUTCOME_MALFORMED,
	// The outer header has the ECN mark CE, but the inner packet is not ECN-capable.
	OUTCOME_CONGESTED,
	OUTCOME_COUNT,
};
EXPORT_TYPE(enum, outcome);

INLINE bool is_trusted_source(enum family family, const void *ip)
{
	struct prefix source = {
		.length = 8 * (sizeof(source.family) + sizeof(source.address)),
		.family = family,
		.address = read_address(family, get_ip_source(family, ip)),
	};
	return bpf_map_lookup_elem(&balancers, &source);
}

// Returns whether the host would deliver the packet locally or drop it, rather than forward it. It
// queries the kernel's routing table, so that added and removed addresses take effect immediately.
INLINE bool is_local_destination(struct xdp_md *ctx, enum family family, const void *ip)
{
	union address destination = read_address(family, get_ip_destination(family, ip));
	if (!is_unicast(family, &destination))
		return false;
	// The lookup has no source address, because its result is cached for all clients.
	struct bpf_fib_lookup route = {.ifindex = ctx->ingress_ifindex};
	if (family == FAMILY_IPV4) {
		route.family = AF_INET;
		route.ipv4_dst = destination.word[3];
	} else {
		route.family = AF_INET6;
		__builtin_memcpy(route.ipv6_dst, &destination, sizeof(route.ipv6_dst));
	}
	int result = bpf_fib_lookup(ctx, &route, sizeof(route), 0);
	// The helper reads the forwarding sysctl of the ingress interface, which does not control
	// forwarding for IPv6 or for a VLAN on that interface. The sysctl of the loopback interface
	// follows the host-wide setting.
	if (result == BPF_FIB_LKUP_RET_FWD_DISABLED) {
		route.ifindex = LOOPBACK_IFINDEX;
		result = bpf_fib_lookup(ctx, &route, sizeof(route), 0);
	}
	return result == BPF_FIB_LKUP_RET_NOT_FWDED || result == BPF_FIB_LKUP_RET_FWD_DISABLED;
}

// The lookups above cost more than all other work,
// so a positive result is cached until the current jiffy ends.
struct trust_cache_entry {
	__u64 jiffy_and_families;
	union address balancer, backend, vip;
};

#define TRUST_CACHE_BITS 8

struct {
	PER_CPU_ARRAY_MAP(struct trust_cache_entry, 1 << TRUST_CACHE_BITS);
} trust_cache SEC(".maps");

// Returns OUTCOME_DECAPSULATED if the packet may be decapsulated, and otherwise the reason for
// rejecting it. outer and inner point to the packet's IP headers.
INLINE enum outcome check_tunnel(struct xdp_md *ctx, enum family outer_family, const void *outer,
				 enum family inner_family, const void *inner)
{
	union address balancer = read_address(outer_family, get_ip_source(outer_family, outer));
	union address backend = read_address(outer_family, get_ip_destination(outer_family, outer));
	union address vip = read_address(inner_family, get_ip_destination(inner_family, inner));
	// A multiplicative hash of the last 32 bits of the balancer's address and of the VIP.
	__u64 hash = (balancer.half[1] >> 32) * 0x9e3779b1 + (vip.half[1] >> 32);
	struct trust_cache_entry *cached =
		lookup_array(&trust_cache, hash * 0x9e3779b97f4a7c15 >> (64 - TRUST_CACHE_BITS));
	__u64 jiffy_and_families = bpf_jiffies64() << 8 | outer_family << 4 | inner_family;
	if (likely(cached && cached->jiffy_and_families == jiffy_and_families &&
		   field_equals_address(outer_family, get_ip_source(outer_family, outer),
					&cached->balancer) &&
		   field_equals_address(outer_family, get_ip_destination(outer_family, outer),
					&cached->backend) &&
		   field_equals_address(inner_family, get_ip_destination(inner_family, inner),
					&cached->vip)))
		return OUTCOME_DECAPSULATED;

	if (!is_trusted_source(outer_family, outer))
		return OUTCOME_UNTRUSTED_SOURCE;
	if (!is_local_destination(ctx, outer_family, outer) ||
	    !is_local_destination(ctx, inner_family, inner))
		return OUTCOME_FOREIGN_ADDRESS;
	if (cached)
		*cached = (struct trust_cache_entry){jiffy_and_families, balancer, backend, vip};
	return OUTCOME_DECAPSULATED;
}
