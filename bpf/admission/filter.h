// A service's source filter: its allow and deny lists.
//
// The daemon divides the address space into ranges that each have one result, and stores the ranges
// as a 16-way search tree in an inner map, which it never modifies afterwards.
#pragma once

#include "../lib/service.h"

enum filter_layout {
	FILTER_WAYS = 16,
	FILTER_DEPTH = 5,
	// This flag marks a leaf in filter_node.next.
	// The low byte is then a drop reason or DROP_NONE.
	FILTER_LEAF = 1 << 30,
};
EXPORT_TYPE(enum, filter_layout);

// A way is one branch of a node. Way n covers the addresses from the 128-bit number (high[n],
// low[n]) to the start of the next way. For IPv4, high holds the whole address and low is 0. Unused
// ways repeat the last used way.
struct filter_node {
	__u64 high[FILTER_WAYS];
	__u32 next[FILTER_WAYS]; // The index of a child node, or a leaf.
	__u64 low[FILTER_WAYS];
};
EXPORT_TYPE(struct, filter_node);

// Node 0 is the root.
struct filter_tree {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_INNER_MAP);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct filter_node));
};

// Indexed by service id. One update replaces a whole tree, so a packet never sees a mix of two.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, MAX_SERVICES + 1);
	__type(key, __u32);
	__array(values, struct filter_tree);
} filters SEC(".maps");

// Returns all ones if a <= b, and otherwise 0. It avoids a branch, which would be unpredictable.
INLINE __u64 get_less_or_equal_mask(__u64 a, __u64 b)
{
	__u64 borrow = ((a & ~b) | (~(a ^ b) & (b - a))) >> 63;
	barrier_var(borrow);
	return borrow - 1;
}

// Returns node->next for the way that covers the address (high, low), by binary search.
INLINE __u32 search_filter_node(const struct filter_node *node, __u64 high, __u64 low)
{
	__u64 way = 0;
#pragma unroll
	for (__u64 step = FILTER_WAYS / 2; step; step /= 2) {
		__u64 start_high = node->high[way + step];
		way += step & (unlikely(start_high == high)
				       ? get_less_or_equal_mask(node->low[way + step], low)
				       : get_less_or_equal_mask(start_high, high));
		barrier_var(way);
	}
	return node->next[way];
}

// Returns the reason for which the filter of service drops packets from client, or DROP_NONE.
SUBPROGRAM int search_source_filter(const struct service *service, const union address *client)
{
	void *tree = service ? lookup_array(&filters, service->node.id) : NULL;
	if (!tree || !client)
		return DROP_NONE;
	__u64 high = bpf_be64_to_cpu(client->half[0]);
	__u64 low = bpf_be64_to_cpu(client->half[1]);
	if (get_service_family(service) == FAMILY_IPV4) {
		high = low;
		low = 0;
	}
	__u32 next = 0;
#pragma nounroll
	for (int depth = 0; depth < FILTER_DEPTH && next < FILTER_LEAF; depth++) {
		const struct filter_node *node = lookup_array(tree, next);
		if (!node)
			break;
		next = search_filter_node(node, high, low);
	}
	return (__u8)next;
}

// Calls search_source_filter, or returns DROP_NONE if service has no source filter.
INLINE enum drop_reason check_source_filter(const struct service *service,
					    const union address *client)
{
	return service->features & SERVICE_SOURCE_FILTER ? search_source_filter(service, client)
							 : DROP_NONE;
}
