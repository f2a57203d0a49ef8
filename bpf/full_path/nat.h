// The NAT stages of the full path. Each returns an XDP action, unless its comment says otherwise.
//
// The full path is the part of the XDP program that handles every packet that the fast path, which
// is for plain TCP and UDP, cannot.
#pragma once

#include "../admission/admission.h"
#include "../forward/undeliverable.h"
#include "../nat/translate.h"
#include "packet_info.h"

// Translates a packet that may be a backend's reply. Returns VERDICT_CONTINUE if it is not a reply.
INLINE int handle_nat_reply(struct xdp_md *ctx, enum family family, const struct packet_info *info)
{
	struct header_offsets offsets = {.ip = info->l2_length};
	enum offsets_status status = parse_header_offsets(ctx, family, &info->ip, &offsets);
	if (status == OFFSETS_EARLY_FRAGMENT &&
	    get_nat_usage(family, get_address_field(family, &info->ip.source)))
		return hold_early_fragment(ctx, info);
	if (status != OFFSETS_OK)
		return VERDICT_CONTINUE;
	return resolve_verdict(ctx, translate_full_path_reply(ctx, family, &offsets),
			       offsets.quoted_ip);
}

// Creates the NAT entry for a client's packet, and translates the packet. The result may be an
// undeliverable verdict, which means that the MTU is exceeded or the TTL has expired.
INLINE int open_nat_connection(struct xdp_md *ctx, enum family family,
			       const struct service *service, const struct packet_info *info,
			       const struct header_offsets *offsets)
{
	if (has_flow_transport_header(offsets)) {
		enum drop_reason reason =
			admit_nat_udp_flow(ctx, service, &info->flow.key.client,
					   get_udp_payload_offset(info), get_packet_end(info));
		if (reason != DROP_NONE)
			return drop_packet(reason);
	}
	int verdict = create_nat_entry(ctx, service, offsets, info->backend_id);
	if (verdict != VERDICT_CONTINUE)
		return verdict;
	verdict = translate_full_path_request(ctx, family, service, offsets, true);
	// The new entry is missing only if another CPU has evicted it already.
	return verdict == VERDICT_CONTINUE ? drop_packet(DROP_NAT_FULL) : verdict;
}

// Translates a client's packet to service. A new connection goes to info->backend_id.
INLINE int handle_nat_request(struct xdp_md *ctx, enum family family, const struct service *service,
			      const struct packet_info *info)
{
	struct header_offsets offsets = {.ip = info->l2_length};
	enum offsets_status status = parse_header_offsets(ctx, family, &info->ip, &offsets);
	if (status == OFFSETS_EARLY_FRAGMENT)
		return hold_early_fragment(ctx, info);
	if (status != OFFSETS_OK)
		return drop_packet(DROP_MALFORMED);
	int verdict = translate_full_path_request(ctx, family, service, &offsets, false);
	if (verdict == VERDICT_CONTINUE)
		verdict = open_nat_connection(ctx, family, service, info, &offsets);
	return resolve_verdict(ctx, verdict, offsets.quoted_ip);
}
