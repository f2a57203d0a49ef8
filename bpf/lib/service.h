// Lookups of VIPs (virtual IP addresses), services and backends.
//
// Backend records are allocated to services in groups of BACKENDS_PER_GROUP. The groups are stored
// in pages, which are BPF maps that several services share.
#pragma once

#include "hash.h"
#include "verifier.h"

// Returns the value of hash_node.key for a service. The key of a VIP has protocol and port 0.
INLINE __u32 make_node_key(enum family family, __u8 protocol, __be16 port)
{
	return port | protocol << 16 | family << 24;
}

INLINE enum family get_service_family(const struct service *service)
{
	return (service->node.key & ~KEY_FLAG_FULL_PATH) >> 24;
}

INLINE bool is_udp_service(const struct service *service)
{
	return service->protocol == IPPROTO_UDP;
}

// Returns the service with the given id. The id 0 yields an empty record.
INLINE struct service *get_service(__u64 id)
{
	return &shared_state.services[BOUNDED_INDEX(MAX_SERVICES + 1, id)];
}

// Searches the chain that starts at node for the given address and key. Returns the match or NULL.
// records is the array that the chain's ids index; each of its elements starts with a struct
// hash_node.
INLINE void *search_chain(struct hash_node *node, void *records, __u64 record_size,
			  enum family family, const void *address, __u32 key)
{
#pragma nounroll
	for (int i = 0; i < MAX_CHAIN_LENGTH; i++) {
		if (likely((READ_ONCE(node->key) & ~KEY_FLAG_FULL_PATH) == key &&
			   field_equals_address(family, address, &node->address)))
			return node;
		__u64 next_id = READ_ONCE(node->next_id);
		if (!next_id)
			break;
		node = records + BOUNDED_INDEX(MAX_SERVICES + 1, next_id) * record_size;
	}
	return NULL;
}

// Returns the VIP record for the given address, or NULL if no service uses that address.
INLINE const struct vip *find_vip(enum family family, const void *address)
{
	__u32 key = make_node_key(family, 0, 0);
	__u64 id = READ_ONCE(shared_state.vip_chains[get_chain_index(family, address, key)]);
	struct vip *head = &shared_state.vips[BOUNDED_INDEX(MAX_SERVICES + 1, id)];
	return search_chain(&head->node, shared_state.vips, sizeof(*head), family, address, key);
}

// Returns the first service in the chain for vip and key. Its id is 0 if the chain is empty.
INLINE struct service *get_first_in_service_chain(enum family family, const void *vip, __u32 key)
{
	return get_service(
		READ_ONCE(shared_state.service_chains[get_chain_index(family, vip, key)]));
}

// Returns whether the service matches the given vip and key, and does not have KEY_FLAG_FULL_PATH,
// which marks a service that needs more than plain forwarding. It takes a single branch to test all
// three.
INLINE bool is_fast_path_match(const struct service *service, enum family family, const void *vip,
			       __u32 key)
{
	return !((READ_ONCE(service->node.key) ^ key) |
		 xor_address(family, vip, &service->node.address));
}

INLINE struct service *search_service_chain(struct service *first, enum family family,
					    const void *vip, __u32 key)
{
	return search_chain(&first->node, shared_state.services, sizeof(*first), family, vip, key);
}

// Returns the service that has exactly this vip, protocol and port, or NULL.
// It does not search port ranges.
INLINE struct service *find_service(enum family family, const void *vip, __u8 protocol, __be16 port)
{
	__u32 key = make_node_key(family, protocol, port);
	return search_service_chain(get_first_in_service_chain(family, vip, key), family, vip, key);
}

INLINE bool is_in_port_range(const struct service *service, __u8 protocol, __u16 port)
{
	return service->protocol == protocol && service->first_port <= port &&
	       port <= service->last_port;
}

// Searches the list of port range services that starts at id. Returns the id of the first service
// that matches the given protocol and port, or 0.
SUBPROGRAM int search_port_ranges(__u32 id, __u8 protocol, __u16 port)
{
#pragma nounroll
	for (int i = 0; i < MAX_PORT_RANGES && id; i++) {
		const struct service *service = get_service(id);
		if (is_in_port_range(service, protocol, port))
			return id;
		id = READ_ONCE(service->node.next_id);
	}
	return 0;
}

// Returns the service of vip with the narrowest port range that contains port, or NULL.
INLINE struct service *find_port_range_service(const struct vip *vip, __u8 protocol, __u16 port)
{
	// The first two ranges are tested inline,
	// which covers a VIP with one TCP and one UDP range.
	__u32 id = READ_ONCE(vip->first_range_service);
#pragma unroll
	for (int i = 0; i < 2; i++) {
		if (!id)
			return NULL;
		struct service *service = get_service(id);
		if (is_in_port_range(service, protocol, port))
			return service;
		id = READ_ONCE(service->node.next_id);
	}
	id = search_port_ranges(id, protocol, port);
	return id ? get_service(id) : NULL;
}

// Returns whether the destination MAC address in the given Ethernet header belongs to this host.
// Other frames arrive too, because a switch floods frames for addresses that it has not learned.
INLINE bool is_for_local_mac(const void *ethernet)
{
	const __u64 *local_macs = shared_state.settings.local_macs;
	__u64 mac = *(const __u64 *)ethernet << 16;
	if (likely(mac == local_macs[0]))
		return true;
#pragma nounroll
	for (int i = 1; i < MAX_LOCAL_MACS && local_macs[i]; i++)
		if (mac == local_macs[i])
			return true;
	return false;
}

// Returns the page that holds the slots (hash buckets) of service and its first group of backends.
INLINE struct page *get_service_page(const struct service *service)
{
	return get_page(service->page_index);
}

// The location of a backend's record and counters. page is NULL if there is no such backend.
struct backend_ref {
	struct page *page;
	__u64 index;
};

// Locates the record for backend_id. page must be the result of get_service_page(service). Group 0
// is never allocated, so an id beyond the groups of the service refers to an empty record.
INLINE struct backend_ref locate_backend(const struct service *service, struct page *page,
					 __u64 backend_id)
{
	__u64 group = READ_ONCE(service->backend_groups[0]);
	if (unlikely(backend_id >= BACKENDS_PER_GROUP)) {
		group = service->backend_groups[BOUNDED_INDEX(GROUPS_PER_SERVICE,
							      backend_id / BACKENDS_PER_GROUP)];
		page = get_page(group / GROUPS_PER_PAGE);
		backend_id %= BACKENDS_PER_GROUP;
	}
	__u64 index = group * BACKENDS_PER_GROUP + backend_id;
	barrier_var(index); // Makes clang apply the modulus last, where it bounds the index.
	return (struct backend_ref){page, index % BACKENDS_PER_PAGE};
}

// Returns the record at ref, whose page must not be NULL.
INLINE const struct backend *get_backend(struct backend_ref ref)
{
	return &ref.page->backends[ref.index];
}

// Returns the record that locate_backend locates, or NULL if its page does not exist.
INLINE const struct backend *find_backend(const struct service *service, struct page *page,
					  __u32 backend_id)
{
	struct backend_ref ref = locate_backend(service, page, backend_id);
	return ref.page ? get_backend(ref) : NULL;
}
