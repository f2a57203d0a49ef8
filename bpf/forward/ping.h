// Answers ICMP echo requests to a VIP that is not configured on the host.
#pragma once

#include "../lib/counters.h"
#include "icmp_reply.h"

// Returns the ICMP header of an echo reply, given the request's header in icmp. Only the type
// affects the checksum, because swapping the addresses does not change the sum of the
// pseudo-header.
INLINE struct icmp_header make_echo_reply(enum family family, struct icmp_header icmp)
{
	__u8 type = get_echo_reply_type(family);
	// 0xffff is equivalent to 0, and unlike 0 it is also valid for a message of all zeros.
	icmp.checksum = update_checksum(icmp.checksum, icmp.type, type) ?: 0xffff;
	icmp.type = type;
	return icmp;
}

// Swaps the two adjacent fields at first_field, each of field_size bytes.
INLINE void swap_adjacent_fields(void *first_field, int field_size)
{
	__u16 *words = first_field;
	int words_per_field = field_size / 2;
#pragma unroll
	for (int i = 0; i < words_per_field; i++) {
		__u16 word = words[i];
		words[i] = words[i + words_per_field];
		words[i + words_per_field] = word;
	}
}

// Sends a fragment of an echo request back as the corresponding fragment of the reply.
SUBPROGRAM int reflect_echo_fragment(struct xdp_md *ctx, enum family family, __u32 l2_length)
{
	void *ethernet = get_frame_bytes(ctx, 0, ETH_HLEN);
	struct ipv6hdr *ipv6 = get_frame_bytes(ctx, l2_length, sizeof(*ipv6));
	struct iphdr *ipv4 = get_frame_bytes(ctx, l2_length, sizeof(*ipv4));
	if (ethernet && family == FAMILY_IPV6 && ipv6) {
		swap_adjacent_fields(&ipv6->saddr, sizeof(ipv6->saddr));
		ipv6->hop_limit = DEFAULT_TTL;
	} else if (ethernet && ipv4) {
		swap_adjacent_fields(&ipv4->saddr, sizeof(ipv4->saddr));
		ipv4->check = update_checksum(ipv4->check, ipv4->ttl, DEFAULT_TTL);
		ipv4->ttl = DEFAULT_TTL;
	} else {
		return drop_packet(DROP_MALFORMED);
	}
	swap_adjacent_fields(ethernet, ETH_ALEN);
	increment_counter(&handled, HANDLED_PING_ANSWERED);
	return XDP_TX;
}

// Turns an echo request, or its first fragment, into the reply. request points into the frame.
INLINE int answer_echo_request(struct xdp_md *ctx, enum family family, __u32 l2_length,
			       const struct ip_info *ip, struct icmp_header *request)
{
	const void *ip_header = get_frame_bytes(ctx, l2_length, get_ip_header_size(family));
	if (!ip_header || !is_unicast(family, &ip->source))
		return drop_packet(DROP_MALFORMED);
	struct icmp_header reply = make_echo_reply(family, *request);
	if (ip->has_more_fragments) {
		*request = reply;
		return reflect_echo_fragment(ctx, family, l2_length);
	}
	struct ip_fields fields = {
		.source = &ip->destination,
		.destination = &ip->source,
		.payload_length = ip->length - ip->header_length,
		.traffic_class = get_ip_traffic_class(family, ip_header) & ~ECN_MASK,
	};
	__u32 body_offset = l2_length + ip->header_length + sizeof(reply);
	if (send_icmp_reply(ctx, family, l2_length, body_offset, fields, reply) != XDP_TX)
		return drop_packet(DROP_NO_HEADROOM);
	increment_counter(&handled, HANDLED_PING_ANSWERED);
	return XDP_TX;
}
