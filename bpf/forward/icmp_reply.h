// Turns a received frame into an ICMP message to its sender.
#pragma once

#include "../parse/ip.h"
#include "ip_header.h"

// An Ethernet header with space for the maximum number of VLAN tags.
struct l2_header {
	__u8 destination[ETH_ALEN], source[ETH_ALEN];
	__u16 types_and_tags[1 + MAX_VLAN_TAGS * 2];
} __attribute__((aligned(2)));

// Replaces the frame's first body_offset bytes with Ethernet, IP and ICMP headers that are
// addressed to the sender, on the same VLAN. icmp.checksum must already cover the body. Returns
// XDP_TX, or XDP_DROP if the frame has too little headroom.
INLINE int send_icmp_reply(struct xdp_md *ctx, enum family family, __u32 l2_length,
			   __u32 body_offset, struct ip_fields fields, struct icmp_header icmp)
{
	// With fewer tags, this also copies the start of the IP header, which is overwritten below.
	struct l2_header *l2 = get_frame_bytes(ctx, 0, sizeof(*l2));
	if (!l2)
		return XDP_DROP;
	struct l2_header received_l2 = *l2;
	int head_shift = body_offset - (l2_length + get_ip_header_size(family) + sizeof(icmp));
	if (head_shift && bpf_xdp_adjust_head(ctx, head_shift))
		return XDP_DROP;

	l2 = get_frame_bytes(ctx, 0, sizeof(*l2));
	void *ip = get_frame_bytes(ctx, l2_length, get_ip_header_size(family) + sizeof(icmp));
	if (!l2 || !ip)
		return XDP_DROP;
	*l2 = received_l2;
	__builtin_memcpy(l2->destination, received_l2.source, ETH_ALEN);
	__builtin_memcpy(l2->source, received_l2.destination, ETH_ALEN);
	fields.protocol = get_icmp_protocol(family);
	write_ip_header(family, ip, fields);
	*(struct icmp_header *)(ip + get_ip_header_size(family)) = icmp;
	return XDP_TX;
}
