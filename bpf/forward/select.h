// Selects a packet's backend: by its slot, or by connection tracking.
//
// A flow hashes to a slot of its service, and the slot's owner is a backend. A slot is settled if
// all its flows go to the owner. After a change of owner it is unsettled, and its flows are looked
// up in the flow table. A page is a BPF map that holds the slots and backends of several services.
#pragma once

#include "../conntrack/resize.h"
#include "../conntrack/tracking.h"
#include "../parse/packet.h"

struct selection {
	struct page *page; // The service's page.
	__u64 backend_id;
	// A hash for the tunnel's flow label and UDP source port,
	// which spreads flows over ECMP paths.
	__u64 entropy;
};

// Returns the packet's slot within the page, and sets selection->page and selection->entropy.
// service must point into shared_state, as lookup_page requires.
INLINE __u64 compute_slot(const struct service *service, const struct packet *packet,
			  struct selection *selection)
{
	selection->page = lookup_page(&service->page_index);
	selection->entropy = hash_flow(service, packet->family, packet->client, *packet->ports);
	return service->first_slot + reduce_hash(selection->entropy, service->slot_count);
}

// Selects the owner of slot. Returns false if the slot is not settled,
// so that the flow needs tracking.
INLINE bool select_settled_owner(__u64 slot, struct selection *selection)
{
	if (unlikely(!selection->page))
		return true;
	selection->backend_id =
		READ_ONCE(selection->page->slot_owners[BOUNDED_INDEX(SLOTS_PER_PAGE, slot)]);
	barrier_var(selection->backend_id);
	return selection->backend_id < SLOT_UNSETTLED;
}

INLINE __u32 select_tracked_backend(struct service *service, const struct flow *flow)
{
	migrate_flow_if_resizing(&flow->key);
	return track_flow(service, flow);
}

// Selects the backend on the fast path, which handles plain TCP and UDP packets.
INLINE struct selection select_backend(struct service *service, const struct packet *packet)
{
	struct selection selection = {};
	__u64 slot = 0;
	bool tracks_always = service->tracking == TRACKING_ALWAYS;
	if (likely(!tracks_always)) {
		slot = compute_slot(service, packet, &selection);
		if (likely(select_settled_owner(slot, &selection)))
			return selection;
	}

	struct flow flow = {.key.client = read_address(packet->family, packet->client)};
	set_ports_and_service(&flow.key, *packet->ports, service->node.id);
	KEEP_IN_MEMORY(flow);
	// Most entries are in the first cache line that a lookup of their key reads. Using those
	// entries here saves a call to track_flow.
	struct flow_entry *entry = get_home_entry(&flow.key);
	// Computing the slot here overlaps that work with the cache miss on entry.
	if (tracks_always)
		slot = compute_slot(service, packet, &selection);
	flow.slot = slot;
	flow.tcp_flags = get_packet_tcp_flags(packet);
	KEEP_IN_MEMORY(flow);
	__u64 state = entry ? match_flow_entry(entry, &flow.key) : 0;
	selection.backend_id = likely(state) ? follow_flow_entry(service, selection.page, &flow,
								 entry, state, get_time())
					     : NO_BACKEND;
	if (selection.backend_id == NO_BACKEND)
		selection.backend_id = select_tracked_backend(service, &flow);
	return selection;
}
