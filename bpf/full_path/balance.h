// Applies source filters and rate limits, selects the backend and forwards a packet
// on the full path.
//
// The full path is the part of the XDP program that handles every packet that the fast path,
// which is for plain TCP and UDP, cannot. A flow hashes to a slot of its service, and the slot's
// owner is a backend.
#pragma once

#include "../admission/admission.h"
#include "../conntrack/fragments.h"
#include "../forward/backend_macs.h"
#include "../forward/forward.h"
#include "../nat/table.h"
#include "packet_info.h"

// Selects the backend of a packet that has ports, or of an ICMP error that quotes them. The backend
// id may be a rejection, which encodes the reason to drop the packet.
INLINE struct selection select_full_path_backend(struct xdp_md *ctx, struct service *service,
						 const struct packet *packet,
						 struct packet_info *info)
{
	__u32 local_backend = READ_ONCE(service->local_backend);
	if (local_backend && is_from_backend_mac(ctx, service->node.id))
		return (struct selection){.page = get_service_page(service),
					  .backend_id = local_backend};

	struct flow *flow = &info->flow;
	set_ports_and_service(&flow->key, flow->key.ports, service->node.id);
	struct selection selection = {};
	if (service->features & ADMISSION_FEATURES)
		selection.backend_id = clear_verifier_bounds(admit_packet(
			ctx, service, flow, get_udp_payload_offset(info), get_packet_end(info)));
	__u64 slot = compute_slot(service, packet, &selection);
	if (selection.backend_id != NO_BACKEND)
		return selection;
	if (service->tracking != TRACKING_ALWAYS && select_settled_owner(slot, &selection))
		return selection;
	flow->slot = slot;
	selection.backend_id = select_tracked_backend(service, flow);
	return selection;
}

// Returns an XDP action, or an undeliverable verdict if the MTU is exceeded or the TTL has expired.
// For a service in mode nat it only stores the selection in info->backend_id, and returns
// VERDICT_CONTINUE. datagram_hash is the result of hash_datagram for a fragment.
INLINE int select_and_forward(struct xdp_md *ctx, enum family family, struct service *service,
			      struct packet_info *info, __u64 datagram_hash)
{
	struct packet packet = {
		.family = family,
		.client = get_address_field(family, &info->flow.key.client),
		.ports = &info->flow.key.ports,
	};
	struct selection selection;
	if (info->ip.is_later_fragment) {
		selection = (struct selection){.page = get_service_page(service),
					       .backend_id = info->backend_id};
	} else {
		selection = select_full_path_backend(ctx, service, &packet, info);
		if (info->ip.has_more_fragments)
			cache_first_fragment(datagram_hash, service->node.id, selection.backend_id);
	}
	// All fragments of a datagram get the same entropy for ECMP,
	// so that they take one path and stay in order.
	if (is_fragment(&info->ip))
		selection.entropy = datagram_hash;

	bool is_rejected = is_rejection(selection.backend_id);
	if (capture_enabled)
		trace_selection(service, is_rejected ? NO_BACKEND : selection.backend_id,
				&info->flow.key, info->flow.tcp_flags);
	if (is_rejected)
		return drop_packet(get_rejection_reason(selection.backend_id));
	if (is_nat_enabled() && service->features & SERVICE_NAT) {
		info->backend_id = selection.backend_id;
		return VERDICT_CONTINUE;
	}

	packet.l2_length = info->l2_length;
	packet.protocol = info->protocol;
	packet.tcp_flags = info->flow.tcp_flags;
	packet.is_simple = info->ip.header_length == get_ip_header_size(family) &&
			   !is_fragment(&info->ip) && !info->flow.is_quoted;
	packet.ip = get_frame_bytes(ctx, packet.l2_length, get_ip_header_size(family));
	// The parser has already checked the length, but the verifier requires this test.
	if (!packet.ip)
		return drop_packet(DROP_MALFORMED);
	return forward_packet(ctx, service, &packet, selection);
}
