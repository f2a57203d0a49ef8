// Implements `lbctl explain`: reports where the packets of a flow would go, without side effects.
//
// It calls track_flow with is_quoted set, as for an ICMP error. The backend is then selected as for
// any other packet, but no entry is created or refreshed.
//
// A flow hashes to a slot of its service, and the slot's owner is a backend. After a change of
// owner the slot is adopting, and each of its flows needs an entry in the flow table; see
// ../conntrack/tracking.h.
#pragma once

#include "../admission/filter.h"
#include "../nat/translate.h"

// The decision for one kind of packet.
struct explain_result {
	__u16 backend_id;
	bool from_entry; // A flow entry or a NAT entry selects the backend.
	bool table_full; // The packet needs a flow entry, but both of its buckets are full.
};

// The daemon fills in key, and the program fills in all other fields.
struct explain_request {
	struct flow_key key;
	__u64 state; // The state of the flow entry, which may be invalid, or 0 if there is none.
	__u32 slot;  // The index within the service.
	__u32 now;
	__u64 drop_reason; // The result of the source filter: an enum drop_reason, or DROP_NONE.
	struct explain_result established, syn; // For a packet without TCP flags, and for a SYN.
	struct nat_entry nat_entry; // A copy of the NAT entry, which may be invalid, or all zeros.
};
EXPORT_TYPE(struct, explain_request);

INLINE bool is_bucket_full(__u32 index, __u32 now)
{
	const struct flow_bucket *bucket = lookup_array(&flows, index);
	__u64 oldest_way;
	return bucket && count_bucket_entries(bucket, FLOW_WAYS, now, &oldest_way) == FLOW_WAYS;
}

// Corrects result if the slot is adopting and a new entry for flow would not fit. track_flow cannot
// report that here, because it detects a full table only when an insertion fails.
SUBPROGRAM int explain_table_full(const struct service *service, const struct flow *flow,
				  struct explain_result *result)
{
	struct page *page = service ? get_service_page(service) : NULL;
	if (!page || !flow || !result || result->backend_id == NO_BACKEND)
		return 0;
	__u32 now = get_time();
	__u64 slot = BOUNDED_INDEX(SLOTS_PER_PAGE, flow->slot);
	__u32 slot_value = page->slot_owners[slot];
	struct adoption adoption = page->slot_adoptions[slot];
	bool is_adopting = slot_value & SLOT_UNSETTLED && adoption.previous_owner != NO_BACKEND;
	struct flow_bucket_indexes indexes = get_bucket_indexes(&flow->key);
	if (!is_adopting || !is_bucket_full(indexes.first, now) ||
	    !is_bucket_full(indexes.second, now))
		return 0;
	bool is_previous_unavailable = is_previous_owner_unavailable(service, page, adoption, now);
	adoption = apply_table_full_rule(adoption, is_previous_unavailable, now);
	result->backend_id = get_default_backend(adoption, slot_value & ~SLOT_UNSETTLED);
	result->table_full = true;
	return 0;
}

// Fills in result for a packet with tcp_flags, from the slot and the flow table.
SUBPROGRAM int explain_selection(const struct explain_request *request, __u8 tcp_flags,
				 struct explain_result *result)
{
	if (!request || !result)
		return 0;
	struct service *service = get_service(request->key.service_id);
	struct page *page = get_service_page(service);
	if (!page)
		return 0;
	struct flow flow = {
		.key = request->key,
		.slot = service->first_slot + request->slot,
		.tcp_flags = tcp_flags,
		.is_quoted = true,
	};
	result->backend_id = READ_ONCE(page->slot_owners[BOUNDED_INDEX(SLOTS_PER_PAGE, flow.slot)]);
	if (result->backend_id < SLOT_UNSETTLED && service->tracking != TRACKING_ALWAYS)
		return 0;
	result->from_entry = request->state &&
			     is_entry_valid(service, page, tcp_flags, request->state, request->now);
	result->backend_id = track_flow(service, &flow);
	if (!request->state)
		explain_table_full(service, &flow, result);
	return 0;
}

// Overwrites result if a packet with tcp_flags would use request->nat_entry,
// which takes precedence over the slot.
SUBPROGRAM int explain_nat_entry(const struct explain_request *request, __u8 tcp_flags,
				 struct explain_result *result)
{
	if (!request || !result)
		return 0;
	const struct service *service = get_service(request->key.service_id);
	const struct nat_entry *entry = &request->nat_entry;
	struct tcphdr tcp = {};
	((__u8 *)&tcp)[TCP_FLAGS_BYTE] = tcp_flags;
	__u64 now = get_nat_time();
	struct backend_ref backend = locate_nat_backend(service, entry, entry->state, now);
	if (backend.page &&
	    !needs_new_nat_entry(service, get_backend(backend),
				 is_udp_service(service) ? NULL : &tcp, entry->state, now))
		*result = (struct explain_result){.backend_id = entry->backend_id,
						  .from_entry = true};
	return 0;
}

INLINE void explain_nat(struct explain_request *request)
{
	__u32 position;
	const struct nat_entry *entry = find_nat_entry(NAT_TABLE, &request->key, &position);
	if (old_nat_bucket_count && !entry)
		entry = find_nat_entry(OLD_NAT_TABLE, &request->key, &position);
	if (!entry)
		return;
	request->nat_entry = *entry;
	explain_nat_entry(request, 0, &request->established);
	explain_nat_entry(request, TCP_SYN, &request->syn);
}

// The daemon runs this program with BPF_PROG_TEST_RUN, on a struct explain_request.
SEC("xdp")
int explain_flow(struct xdp_md *ctx)
{
	struct explain_request request;
	if (bpf_xdp_load_bytes(ctx, 0, &request, sizeof(request)))
		return XDP_ABORTED;
	const struct flow_key *key = &request.key;
	const struct service *service = get_service(key->service_id);
	__u32 hash = get_service_family(service) == FAMILY_IPV4
			     ? hash_flow(service, FAMILY_IPV4,
					 get_address_field(FAMILY_IPV4, &key->client), key->ports)
			     : hash_flow(service, FAMILY_IPV6, &key->client, key->ports);
	request.slot = reduce_hash(hash, service->slot_count);
	request.now = get_time();
	request.drop_reason = check_source_filter(service, &key->client);
	struct flow_bucket_indexes indexes = get_bucket_indexes(key);
	if (!find_flow_entry(&indexes, key, &request.state))
		request.state = 0;
	explain_selection(&request, 0, &request.established);
	explain_selection(&request, TCP_SYN, &request.syn);
	if (is_nat_enabled() && service->features & SERVICE_NAT)
		explain_nat(&request);
	return bpf_xdp_store_bytes(ctx, 0, &request, sizeof(request)) ? XDP_ABORTED : XDP_PASS;
}
