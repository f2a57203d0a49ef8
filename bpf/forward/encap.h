// Rewrites a frame for its backend, with a new Ethernet header and, in a tunnel mode, an outer IP
// header or GUE (Generic UDP Encapsulation) header.
#pragma once

#include "../lib/frame_checksum.h"
#include "../parse/packet.h"
#include "ip_header.h"

// GUE source ports are in the dynamic range, 49152 to 65535.
#define FIRST_DYNAMIC_PORT 0xc000

// Returns the length of an Ethernet header that has a tag unless vlan is 0.
INLINE __u32 get_l2_length(__be16 vlan)
{
	return ETH_HLEN + (vlan ? sizeof(struct vlan_tag) : 0);
}

// Replaces the first old_l2_length bytes of the frame with an Ethernet header, followed by space
// for tunnel headers, whose size in bytes is overhead. macs points to the destination and source
// MAC addresses. Returns the start of that space, or NULL if the driver provides too little
// headroom.
INLINE void *replace_l2_header(struct xdp_md *ctx, __u32 old_l2_length, const void *macs,
			       enum family family, __u32 overhead, __be16 vlan)
{
	int head_shift = old_l2_length - get_l2_length(vlan) - overhead;
	if ((overhead || head_shift) && bpf_xdp_adjust_head(ctx, head_shift))
		return NULL;
	// The packet's own IP header follows, so one bounds check covers both the tagged and the
	// untagged case, and also the first 8 bytes of that header.
	void *ethernet = get_frame_start(ctx);
	void *payload = ethernet + ETH_HLEN;
	if (payload + sizeof(struct vlan_tag) + overhead + 8 > get_frame_end(ctx))
		return NULL;
	*(__u64 *)ethernet = *(const __u64 *)macs;
	((__u32 *)ethernet)[2] = ((const __u32 *)macs)[2];
	if (vlan) {
		((__u32 *)ethernet)[3] = bpf_htons(ETH_P_8021Q) | vlan << 16;
		payload += sizeof(struct vlan_tag);
	}
	*get_ether_type_field(payload) = get_ether_type(family);
	return payload;
}

// Returns the one's-complement sum of the inner packet, which starts at the frame offset in offset
// and is length bytes long.
//
// With a valid TCP or UDP checksum, the segment sums to the complement of its pseudo-header, whose
// addresses cancel those of the IP header. The sum of an unfragmented packet without IP options
// thus follows from its IP header.
INLINE __u64 sum_inner_packet(struct xdp_md *ctx, const struct packet *packet, __u32 offset,
			      __u32 length)
{
	enum family family = packet->family;
	__u32 header_size = get_ip_header_size(family);
	void *ip = get_frame_bytes(ctx, offset, header_size + sizeof(struct udphdr));
	if (ip && packet->is_simple) {
		const struct udphdr *udp = ip + header_size;
		__u8 protocol = get_ip_protocol(family, ip);
		__u32 payload_length = length - header_size;
		if (protocol == IPPROTO_TCP ||
		    (udp->check && bpf_ntohs(udp->len) == payload_length))
			return sum_words(ip, get_ip_source(family, ip) - ip) +
			       ~bpf_htonl(payload_length + protocol);
	}
	return (__u16)sum_frame_bytes(ctx, offset, length);
}

// Encapsulates packet in IP (RFC 2003, RFC 2473) or, if use_gue is set, in GUE. The outer header
// copies the inner DSCP and ECN (RFC 6040, normal mode). Returns false if the frame has too little
// headroom.
INLINE bool add_tunnel_headers(struct xdp_md *ctx, const struct packet *packet,
			       const struct backend *backend, __u32 entropy,
			       enum family outer_family, bool use_gue, __be16 vlan)
{
	// Ethernet padding is trimmed, so that it does not enter the tunnel.
	__u32 length = get_ip_length(packet->family, packet->ip);
	if (unlikely(count_bytes_between(packet->ip, get_frame_end(ctx)) != length))
		bpf_xdp_adjust_tail(ctx, packet->l2_length + length - bpf_xdp_get_buff_len(ctx));
	__u32 gue_size = use_gue ? sizeof(struct gue_header) : 0;
	__u32 overhead = get_ip_header_size(outer_family) + gue_size;
	void *outer_ip = replace_l2_header(ctx, packet->l2_length, backend->next_hop_mac,
					   outer_family, overhead, vlan);
	if (!outer_ip)
		return false;
	struct ip_fields fields = {
		.source = &backend->source,
		.destination = &backend->address,
		.payload_length = gue_size + length,
		.flow_label = entropy & IPV6_FLOW_LABEL_MASK, // RFC 6438.
		.traffic_class = get_ip_traffic_class(packet->family, outer_ip + overhead),
		.protocol = use_gue ? IPPROTO_UDP : get_tunnel_protocol(packet->family),
	};
	write_ip_header(outer_family, outer_ip, fields);
	if (!use_gue)
		return true;

	struct gue_header *gue = outer_ip + get_ip_header_size(outer_family);
	*gue = (struct gue_header){
		.udp.source = bpf_htons(FIRST_DYNAMIC_PORT | entropy),
		.udp.dest = bpf_htons(GUE_PORT),
		.udp.len = bpf_htons(fields.payload_length),
		.protocol = get_tunnel_protocol(packet->family),
	};
	// The UDP checksum is optional over IPv4, and mandatory over IPv6.
	if (outer_family == FAMILY_IPV6) {
		__u64 sum = sum_words(gue, sizeof(*gue)) +
			    sum_ipv6_pseudo_header(fields.source, fields.destination,
						   fields.payload_length, IPPROTO_UDP);
		sum += sum_inner_packet(ctx, packet, get_l2_length(vlan) + overhead, length);
		gue->udp.check = fold_checksum(sum) ?: 0xffff;
	}
	return true;
}

// Rewrites the frame as backend->encap_type specifies. entropy is a hash of the flow, from which
// the outer flow label and UDP source port are taken. Returns false if the frame has too little
// headroom.
INLINE bool encapsulate_packet(struct xdp_md *ctx, const struct packet *packet,
			       const struct backend *backend, __u32 entropy)
{
	__u32 encap_type = backend->encap_type;
	__be16 vlan = backend->vlan;
	// The most common case, untagged IP-in-IP within one family, gets its own inlined copy of
	// the code, with constant offsets.
	if (encap_type == (packet->family == FAMILY_IPV4 ? ENCAP_IPV4 : ENCAP_IPV6) && !vlan)
		return add_tunnel_headers(ctx, packet, backend, entropy, packet->family, false, 0);
	barrier_var(encap_type); // Stops clang from merging the test above into the switch.
	switch (encap_type) {
	case ENCAP_NONE:
		return replace_l2_header(ctx, packet->l2_length, backend->next_hop_mac,
					 packet->family, 0, vlan);
	case ENCAP_IPV4:
		return add_tunnel_headers(ctx, packet, backend, entropy, FAMILY_IPV4, false, vlan);
	case ENCAP_IPV6:
		return add_tunnel_headers(ctx, packet, backend, entropy, FAMILY_IPV6, false, vlan);
	case ENCAP_GUE_IPV4:
		return add_tunnel_headers(ctx, packet, backend, entropy, FAMILY_IPV4, true, vlan);
	default:
		return add_tunnel_headers(ctx, packet, backend, entropy, FAMILY_IPV6, true, vlan);
	}
}
