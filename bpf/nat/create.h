// Creates the NAT entry for a new connection.
//
// An entry's index in the NAT table, named position in the code, is a hash of the 5-tuple of the
// backend's replies. The client's packets find that index through a link: an element of a second
// hash table, the forward index. See table.h.
#pragma once

#include "../forward/encap.h"
#include "../forward/punt.h"
#include "../lib/verdict.h"
#include "headers.h"
#include "port_search.h"

// CPUs that search concurrently often choose the same index. A CPU whose compare-and-swap fails
// searches again.
#define NAT_MAX_CLAIM_ATTEMPTS 4

// A NAT entry stores one VLAN id, so the client's packets may have at most one tag.
#define NAT_MAX_L2_LENGTH (ETH_HLEN + sizeof(struct vlan_tag))

// Reassigns one of the key's links, which attempt selects, to the new entry, and frees the entry
// that the link pointed to. Returns false if that entry is still in use. This is needed because
// links outlive their connections, so a key occasionally finds all of its links occupied.
SUBPROGRAM int evict_link(__u32 attempt)
{
	const struct nat_allocation *allocation = lookup_array(&nat_allocations, 0);
	if (!allocation || !is_nat_enabled())
		return false;
	struct nat_link_set links = get_link_set(NAT_TABLE, &allocation->new_entry.key);
	if (!links.bucket)
		return false;
	__u32 *link = get_link(links, attempt);
	__u32 old_link = READ_ONCE(*link);
	struct nat_entry *entry = get_nat_entry(NAT_TABLE, old_link & NAT_POSITION_MASK);
	if (!entry)
		return false;
	__u64 state = READ_ONCE(entry->state);
	if (get_eviction_score(entry, state, allocation->now, false) < EVICTION_SCORE_CLOSED ||
	    !__sync_bool_compare_and_swap(&entry->state, state, NAT_CLAIMED))
		return false;
	bool is_evicted =
		__sync_bool_compare_and_swap(link, old_link, links.tag | allocation->best_position);
	__sync_lock_test_and_set(&entry->state, is_evicted ? NAT_FREE : state);
	return is_evicted;
}

// Writes the new entry with initial_state at allocation->best_position. Returns false if the entry
// there has changed since the search, or if no link is available.
INLINE bool claim_position(struct nat_allocation *allocation, __u64 initial_state)
{
	struct nat_entry *entry = get_nat_entry(NAT_TABLE, allocation->best_position);
	if (!entry ||
	    !__sync_bool_compare_and_swap(&entry->state, allocation->best_state, NAT_CLAIMED))
		return false;
	if (entry->key.service_id)
		remove_link(&entry->key, allocation->best_position);
	*entry = allocation->new_entry;
	bool is_linked = add_link(&entry->key, allocation->best_position);
#pragma nounroll
	for (int attempt = 0; attempt < NAT_INDEX_WAYS && !is_linked; attempt++)
		is_linked = evict_link(attempt);
	__sync_lock_test_and_set(&entry->state, is_linked ? initial_state : NAT_FREE);
	return is_linked;
}

// Returns true if the new entry can reuse the index and the SNAT port of the previous entry with
// the same key. A backend in TIME-WAIT then sees the same client, with the sequence numbers that it
// expects. A previous entry that cannot be reused is freed.
INLINE bool reuse_previous_entry(struct nat_allocation *allocation)
{
	struct nat_entry *new_entry = &allocation->new_entry;
	struct nat_entry *previous =
		find_nat_entry(NAT_TABLE, &new_entry->key, &allocation->best_position);
	if (!previous)
		return false;
	allocation->best_state = READ_ONCE(previous->state);
	if (previous->backend_id == new_entry->backend_id &&
	    previous->generation == new_entry->generation &&
	    previous->backend_port == new_entry->backend_port &&
	    (previous->snat_index == SNAT_INDEX_CLIENT) == allocation->preserves_client &&
	    is_nat_entry_live(get_service(new_entry->key.service_id), allocation->best_state,
			      allocation->now)) {
		new_entry->snat_index = previous->snat_index;
		new_entry->snat_port = previous->snat_port;
		return true;
	}
	remove_link(&new_entry->key, allocation->best_position);
	if (get_nat_phase(allocation->best_state) != NAT_CLAIMED)
		__sync_bool_compare_and_swap(&previous->state, allocation->best_state, NAT_FREE);
	return false;
}

// Stores allocation->new_entry in the table with initial_state. Returns false if the table is full.
INLINE bool insert_nat_entry(struct nat_allocation *allocation, __u64 initial_state)
{
	bool has_position = reuse_previous_entry(allocation);
#pragma nounroll
	for (int attempt = 0; attempt < NAT_MAX_CLAIM_ATTEMPTS; attempt++) {
		if (!has_position && !find_free_port(allocation))
			return false;
		if (claim_position(allocation, initial_state))
			return true;
		has_position = false;
	}
	return false;
}

INLINE __u32 get_initial_nat_status(bool is_syn, bool preserves_client)
{
	if (is_syn)
		return NAT_SYN_SENT;
	// With SNAT, a packet in mid-connection gets a new port,
	// so the backend can only reply with a RST, and the entry starts as closed.
	return preserves_client ? NAT_RESUMED : NAT_TIME_WAIT;
}

// Creates an entry that binds the packet's flow to backend_id. Returns VERDICT_CONTINUE on success,
// and otherwise an XDP action.
SUBPROGRAM int create_nat_entry(struct xdp_md *ctx, const struct service *service,
				const struct header_offsets *offsets, __u32 backend_id)
{
	struct nat_allocation *allocation = lookup_array(&nat_allocations, 0);
	if (!is_nat_enabled() || !service || !offsets || !allocation)
		return XDP_ABORTED;
	allocation->family = get_service_family(service);
	allocation->protocol = service->protocol;
	allocation->preserves_client = service->features & SERVICE_PRESERVE_CLIENT;
	allocation->now = get_nat_time();

	// The first datagram of a UDP flow is treated like a SYN.
	const struct tcphdr *tcp = get_tcp_header(ctx, offsets);
	__u32 tcp_flags = tcp ? get_tcp_flags(tcp) : TCP_SYN;
	if (!has_flow_transport_header(offsets) || tcp_flags & TCP_RST ||
	    get_reinject_metadata(ctx) || offsets->ip > NAT_MAX_L2_LENGTH)
		return drop_packet(DROP_NO_CONNECTION);
	allocation->syn_summary = get_sequence_summary(ctx, offsets->transport);
	// Every packet has at least these 28 bytes, which also cover the source address in an IPv6
	// header.
	const void *ip =
		get_frame_bytes(ctx, offsets->ip, sizeof(struct iphdr) + sizeof(struct udphdr));
	struct backend_ref ref = locate_backend(service, get_service_page(service), backend_id);
	if (!ip || !ref.page || !get_backend(ref)->generation)
		return drop_packet(DROP_NO_BACKEND);
	const struct backend *backend = get_backend(ref);
	if (!backend->mtu)
		return drop_packet(DROP_NO_NEXT_HOP);
	allocation->backend_address = backend->address;
	allocation->route_source = backend->source;
	allocation->new_entry = (struct nat_entry){
		.key = {.ports = offsets->ports, .service_id = service->node.id},
		.state = NAT_CLAIMED,
		.backend_id = backend_id,
		.generation = backend->generation,
		.backend_port = bpf_htons(backend->port_or_link_mtu) ?: offsets->ports >> 16,
		.sequence_or_start_time = allocation->now,
	};
	allocation->new_entry.key.client =
		allocation->family == FAMILY_IPV4
			? read_address(FAMILY_IPV4, get_ip_source(FAMILY_IPV4, ip))
			: read_address(FAMILY_IPV6, get_ip_source(FAMILY_IPV6, ip));

	bool is_syn = is_initial_syn(tcp_flags);
	__u32 status = get_initial_nat_status(is_syn, allocation->preserves_client);
	bool is_inserted = insert_nat_entry(allocation, allocation->now << NAT_TIME_SHIFT | status);
	count_entry_creation(service->node.id, is_inserted);
	if (!is_inserted)
		return drop_packet(DROP_NAT_FULL);
	if (is_syn)
		count_connection(ref);
	return VERDICT_CONTINUE;
}
