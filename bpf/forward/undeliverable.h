// Handles a packet that exceeds the MTU or whose TTL has expired, as a router would.
#pragma once

#include "../lib/frame_checksum.h"
#include "../lib/verdict.h"
#include "icmp_reply.h"
#include "punt.h"

// An ICMP error quotes as much of the packet as fits in these sizes (RFC 1812, RFC 4443).
#define MAX_ICMP_ERROR_SIZE   576
#define MAX_ICMPV6_ERROR_SIZE IPV6_MINIMUM_MTU

// Returns the header of a "time exceeded" error if mtu is 0, and otherwise of an error that reports
// mtu. The checksum is left 0.
INLINE struct icmp_header make_icmp_error(enum family family, __u32 mtu)
{
	struct icmp_header error = {.rest = bpf_htonl(mtu)};
	if (family == FAMILY_IPV6) {
		error.type = mtu ? ICMPV6_TOO_BIG : ICMPV6_TIME_EXCEEDED;
		return error;
	}
	error.type = mtu ? ICMP_UNREACHABLE : ICMP_TIME_EXCEEDED;
	error.code = mtu ? ICMP_FRAGMENTATION_NEEDED : 0;
	return error;
}

// Turns the frame into the ICMP error that make_icmp_error builds. Returns XDP_TX, or XDP_DROP if
// the rate limit is reached or the frame has too little headroom.
INLINE int send_icmp_error(struct xdp_md *ctx, enum family family, __u32 l2_length, __u32 mtu)
{
	if (!allow_event(mtu ? EVENT_ICMP_TOO_BIG : EVENT_ICMP_TIME_EXCEEDED))
		return XDP_DROP;
	const void *ip = get_frame_bytes(ctx, l2_length, get_ip_header_size(family));
	if (!ip)
		return XDP_DROP;
	union address sender = read_address(family, get_ip_source(family, ip));
	union address destination = read_address(family, get_ip_destination(family, ip));

	struct icmp_header error = make_icmp_error(family, mtu);
	__u32 max_size = family == FAMILY_IPV4 ? MAX_ICMP_ERROR_SIZE : MAX_ICMPV6_ERROR_SIZE;
	__u32 quote_length = min(get_ip_length(family, ip),
				 max_size - get_ip_header_size(family) - sizeof(error));
	if (bpf_xdp_adjust_tail(ctx, l2_length + quote_length - bpf_xdp_get_buff_len(ctx)))
		return XDP_DROP;
	struct ip_fields fields = {
		.source = &destination,
		.destination = &sender,
		.payload_length = sizeof(error) + quote_length,
	};
	__u64 sum = sum_words(&error, sizeof(error));
	sum += (__u16)sum_frame_bytes(ctx, l2_length, quote_length);
	if (family == FAMILY_IPV6)
		sum += sum_ipv6_pseudo_header(&destination, &sender, fields.payload_length,
					      IPPROTO_ICMPV6);
	error.checksum = fold_checksum(sum);
	return send_icmp_reply(ctx, family, l2_length, l2_length, fields, error);
}

INLINE int fragment_or_reject(struct xdp_md *ctx, enum family family, __u32 l2_length, __u32 mtu,
			      bool is_icmp_error)
{
	const void *ip = get_frame_bytes(ctx, l2_length, get_ip_header_size(family));
	if (!ip)
		return XDP_DROP;
	bool is_ttl_expired = get_ip_ttl(family, ip) <= 1;
	const struct reinject_metadata *reinjected = get_reinject_metadata(ctx);
	// No error is sent about an ICMP error, a non-first fragment, or a packet whose source is
	// not unicast (RFC 1812, section 4.3.2.7; RFC 4443, section 2.4).
	union address sender = read_address(family, get_ip_source(family, ip));
	bool may_send_error = !is_icmp_error && !reinjected && is_unicast(family, &sender);
	if (family == FAMILY_IPV4) {
		__be16 fragment_field = ((const struct iphdr *)ip)->frag_off;
		bool may_fragment = !(fragment_field & bpf_htons(IP_DONT_FRAGMENT));
		if (!is_ttl_expired && may_fragment && !(reinjected && reinjected->is_last_attempt))
			return punt_to_daemon(ctx, PUNT_OVERSIZE, l2_length, mtu);
		if (fragment_field & bpf_htons(IP_FRAGMENT_OFFSET))
			may_send_error = false;
	}
	count_drop(is_ttl_expired ? DROP_TTL_EXPIRED : DROP_TOO_BIG);
	return may_send_error ? send_icmp_error(ctx, family, l2_length, is_ttl_expired ? 0 : mtu)
			      : XDP_DROP;
}

// Handles a packet that is larger than mtu or whose TTL has expired, and returns an XDP action.
// An mtu of 0 means that there is no next hop. An IPv4 packet without DF is punted to the
// daemon for fragmentation. Any other packet is dropped, and its sender gets an ICMP error
// where that is allowed.
SUBPROGRAM int handle_mtu_or_ttl(struct xdp_md *ctx, __u32 mtu, bool is_icmp_error)
{
	if (!mtu)
		return drop_packet(DROP_NO_NEXT_HOP);
	__u32 l2_length;
	enum family family = parse_l2_headers(ctx, &l2_length);
	l2_length = clear_verifier_bounds(l2_length);
	if (family == FAMILY_IPV6)
		return fragment_or_reject(ctx, FAMILY_IPV6, l2_length, mtu, is_icmp_error);
	return fragment_or_reject(ctx, FAMILY_IPV4, l2_length, mtu, is_icmp_error);
}

// Passes an undeliverable packet to handle_mtu_or_ttl, and returns any other verdict unchanged.
INLINE int resolve_verdict(struct xdp_md *ctx, int verdict, bool is_icmp_error)
{
	return unlikely(is_undeliverable(verdict))
		       ? handle_mtu_or_ttl(ctx, get_verdict_mtu(verdict), is_icmp_error)
		       : verdict;
}
