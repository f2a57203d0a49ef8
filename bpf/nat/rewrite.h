// Rewrites the addresses and ports of a packet, and updates its checksums incrementally (RFC 1624).
//
// A delta is the amount that an edit adds to the one's-complement sum of the edited bytes.
#pragma once

#include "../lib/checksum.h"
#include "headers.h"

struct flow_tuple {
	union address source, destination;
	__u32 ports; // The source port, then the destination port.
};

// Copies byte_count bytes from replacement to field, and returns the delta.
INLINE __u64 replace_words(const void *field, const void *replacement, int byte_count)
{
	__u32 *words = (__u32 *)field;
	const __u32 *new_words = replacement;
	__u64 delta = 0;
#pragma unroll
	for (int i = 0; i < byte_count / 4; i++) {
		delta += (__u64)~words[i] + new_words[i];
		words[i] = new_words[i];
	}
	return delta;
}

// Adjusts checksum for delta, and returns the delta of the checksum field itself. In UDP, a
// checksum of 0 means that there is none, and a computed 0 is sent as 0xffff.
INLINE __u64 apply_checksum_delta(__u16 *checksum, __u64 delta, bool is_udp)
{
	__u16 old_checksum = *checksum;
	__u16 new_checksum = fold_checksum((__u16)~old_checksum + delta);
	if (is_udp)
		new_checksum = old_checksum ? new_checksum ?: 0xffff : 0;
	*checksum = new_checksum;
	return (__u16)~old_checksum + new_checksum;
}

// Replaces the addresses in the given IP header, and returns their delta.
INLINE __u64 replace_addresses(enum family family, void *ip, const union address *source,
			       const union address *destination)
{
	int size = family == FAMILY_IPV4 ? 4 : 16;
	__u64 delta =
		replace_words(get_ip_source(family, ip), get_address_field(family, source), size);
	delta += replace_words(get_ip_destination(family, ip),
			       get_address_field(family, destination), size);
	if (family == FAMILY_IPV4)
		apply_checksum_delta(&((struct iphdr *)ip)->check, delta, false);
	return delta;
}

// Replaces the ports in the transport header at offset, and returns the delta of that header.
// address_delta is the delta of the pseudo-header. The checksum is skipped if it is beyond end, a
// frame offset, as it may be in a quoted packet.
INLINE __u64 replace_ports(struct xdp_md *ctx, __u32 offset, __u32 end, __u8 protocol, __u32 ports,
			   __u64 address_delta)
{
	bool is_udp = protocol == IPPROTO_UDP;
	__u32 checksum_offset = offset + (is_udp ? __builtin_offsetof(struct udphdr, check)
						 : __builtin_offsetof(struct tcphdr, check));
	__u32 *field = get_frame_bytes(ctx, offset, sizeof(*field));
	__u64 delta = field ? replace_words(field, &ports, sizeof(ports)) : 0;
	__u16 *checksum = get_frame_bytes(ctx, checksum_offset, sizeof(*checksum));
	if (checksum && checksum_offset + sizeof(*checksum) <= end)
		delta += apply_checksum_delta(checksum, address_delta + delta, is_udp);
	return delta;
}

// Writes the reverse of tuple into the packet that an ICMP error quotes. outer_delta is the delta
// of the error's own addresses.
INLINE void rewrite_quoted_packet(struct xdp_md *ctx, enum family family,
				  const struct header_offsets *offsets,
				  const struct flow_tuple *tuple, __u64 outer_delta)
{
	void *quoted_ip = get_frame_bytes(ctx, offsets->quoted_ip, get_ip_header_size(family));
	if (!quoted_ip)
		return;
	__u64 address_delta =
		replace_addresses(family, quoted_ip, &tuple->destination, &tuple->source);
	// In IPv4 the quoted header's checksum cancels address_delta,
	// and ICMP has no pseudo-header.
	__u64 delta = family == FAMILY_IPV4 ? 0 : outer_delta + address_delta;
	delta += replace_ports(ctx, offsets->quoted_transport, offsets->packet_end,
			       offsets->protocol, swap_ports(tuple->ports), address_delta);
	struct icmp_header *icmp = get_frame_bytes(ctx, offsets->transport, sizeof(*icmp));
	if (icmp)
		apply_checksum_delta(&icmp->checksum, delta, false);
}

// Writes the addresses and ports in tuple into the packet. ip points to the packet's IP header.
INLINE void rewrite_packet(struct xdp_md *ctx, enum family family,
			   const struct header_offsets *offsets, void *ip,
			   const struct flow_tuple *tuple)
{
	const __u32 no_end = -1;
	__u64 delta = replace_addresses(family, ip, &tuple->source, &tuple->destination);
	if (offsets->quoted_ip)
		rewrite_quoted_packet(ctx, family, offsets, tuple, delta);
	else if (offsets->transport)
		replace_ports(ctx, offsets->transport, no_end, offsets->protocol, tuple->ports,
			      delta);
}

// XORs snat_port into the identification of an IPv4 fragment, so that clients that share an SNAT
// address do not also share fragment ids.
INLINE void rewrite_fragment_id(struct iphdr *ip, __be16 snat_port)
{
	__u32 id_and_offset = *(__u32 *)&ip->id ^ snat_port;
	apply_checksum_delta(&ip->check,
			     replace_words(&ip->id, &id_and_offset, sizeof(id_and_offset)), false);
}
