// Locates the headers that NAT rewrites, including those that an ICMP error quotes.
#pragma once

#include "../conntrack/fragments.h"
#include "../parse/icmp.h"
#include "../parse/packet.h"
#include "table.h"

// The frame offsets of a packet's headers, and the protocol and ports of its flow.
struct header_offsets {
	__u16 ip;
	__u16 transport;                   // 0 in a non-first fragment.
	__u16 quoted_ip, quoted_transport; // 0 unless the packet is an ICMP error.
	__u16 packet_end;
	__u8 protocol;
	bool is_fragment;
	// The source port, then the destination port.
	// For an ICMP error the quoted ports are swapped, so that they are those of a packet that
	// travels in the same direction as the error.
	__u32 ports;
};

// Returns the constant offsets of a packet on the fast path:
// untagged TCP or UDP without IP options.
INLINE struct header_offsets make_fast_path_offsets(enum family family, __u8 protocol, __u32 ports)
{
	return (struct header_offsets){
		.ip = ETH_HLEN,
		.transport = ETH_HLEN + get_ip_header_size(family),
		.protocol = protocol,
		.ports = ports,
	};
}

// Caches the ports of recent first fragments. The lower half of a value holds the ports. The upper
// half is the sum of a tag from the datagram's hash and the time.
struct {
	ARRAY_MAP(__u64, FRAGMENT_CACHE_SIZE);
} fragment_ports SEC(".maps");

enum offsets_status {
	OFFSETS_OK,
	OFFSETS_NO_FLOW,        // The packet is malformed, or belongs to no TCP or UDP flow.
	OFFSETS_EARLY_FRAGMENT, // The datagram's first fragment has not arrived.
};

// Stores offsets->ports in the cache for a first fragment, and loads it for a non-first fragment.
INLINE enum offsets_status resolve_fragment_ports(const struct ip_info *ip,
						  struct header_offsets *offsets)
{
	__u64 hash = hash_with_secret(fold_address(FAMILY_IPV6, &ip->source),
				      fold_address(FAMILY_IPV6, &ip->destination), ip->fragment_id);
	__u64 *cached = lookup_array(&fragment_ports, hash % FRAGMENT_CACHE_SIZE);
	if (!cached)
		return OFFSETS_NO_FLOW;
	// Setting the top bit keeps the tag from matching an empty element.
	__u32 tag_plus_time = (hash >> 32 | 1 << 31) + get_time();
	if (!ip->is_later_fragment) {
		*cached = (__u64)tag_plus_time << 32 | offsets->ports;
		return OFFSETS_OK;
	}
	__u64 value = READ_ONCE(*cached);
	offsets->ports = value;
	// If the tags are equal, the difference is the age of the element.
	return tag_plus_time - (__u32)(value >> 32) <= FRAGMENT_TIMEOUT ? OFFSETS_OK
									: OFFSETS_EARLY_FRAGMENT;
}

INLINE enum offsets_status parse_quoted_offsets(struct xdp_md *ctx, enum family family,
						const struct ip_info *ip,
						struct header_offsets *offsets)
{
	const struct icmp_header *icmp = get_frame_bytes(ctx, offsets->transport, sizeof(*icmp));
	struct ip_info quoted_ip;
	offsets->quoted_ip = offsets->transport + sizeof(*icmp);
	if (!icmp || !is_icmp_error(family, icmp) || offsets->is_fragment ||
	    !parse_quoted_packet(ctx, family, offsets->quoted_ip, offsets->packet_end, &quoted_ip,
				 &offsets->ports) ||
	    !is_same_address(&quoted_ip.source, &ip->destination))
		return OFFSETS_NO_FLOW;
	offsets->quoted_transport = offsets->quoted_ip + quoted_ip.header_length;
	offsets->protocol = quoted_ip.protocol;
	offsets->ports = swap_ports(offsets->ports);
	return OFFSETS_OK;
}

// Fills in offsets for any packet, and returns an enum offsets_status. The caller sets offsets->ip
// and zeroes the other fields.
SUBPROGRAM int parse_header_offsets(struct xdp_md *ctx, enum family family,
				    const struct ip_info *ip, struct header_offsets *offsets)
{
	if (!is_nat_enabled() || !ip || !offsets)
		return OFFSETS_NO_FLOW;
	__u32 packet_end = offsets->ip + ip->length;
	offsets->packet_end = min(packet_end, 0xffff);
	offsets->transport = ip->is_later_fragment ? 0 : offsets->ip + ip->header_length;
	offsets->protocol = ip->protocol;
	offsets->is_fragment = is_fragment(ip);
	if (ip->length < ip->header_length || !has_frame_length(ctx, packet_end))
		return OFFSETS_NO_FLOW;
	if (family == FAMILY_IPV4 && ip->protocol == IPPROTO_ICMP)
		return parse_quoted_offsets(ctx, FAMILY_IPV4, ip, offsets);
	if (family == FAMILY_IPV6 && ip->protocol == IPPROTO_ICMPV6)
		return parse_quoted_offsets(ctx, FAMILY_IPV6, ip, offsets);
	if (ip->is_later_fragment) {
		bool has_ports = ip->protocol == IPPROTO_UDP || ip->protocol == IPPROTO_TCP;
		return has_ports ? resolve_fragment_ports(ip, offsets) : OFFSETS_NO_FLOW;
	}
	const __u32 *transport = get_frame_bytes(ctx, offsets->transport, sizeof(struct udphdr));
	if (!transport ||
	    !is_valid_transport_header(transport, get_frame_end(ctx), ip->protocol,
				       ip->length - ip->header_length, !ip->has_more_fragments))
		return OFFSETS_NO_FLOW;
	offsets->ports = *transport;
	return offsets->is_fragment ? resolve_fragment_ports(ip, offsets) : OFFSETS_OK;
}

// Returns the IP header that has the flow's addresses: the quoted one in an ICMP error.
INLINE const void *get_flow_ip_header(const struct xdp_md *ctx, enum family family,
				      const struct header_offsets *offsets)
{
	return get_frame_bytes(ctx, offsets->quoted_ip ?: offsets->ip, get_ip_header_size(family));
}

// Returns the address that corresponds to the source port in offsets->ports. flow_ip is the result
// of get_flow_ip_header.
INLINE const void *get_flow_source(enum family family, const struct header_offsets *offsets,
				   const void *flow_ip)
{
	return offsets->quoted_ip ? get_ip_destination(family, flow_ip)
				  : get_ip_source(family, flow_ip);
}

INLINE const void *get_flow_destination(enum family family, const struct header_offsets *offsets,
					const void *flow_ip)
{
	return offsets->quoted_ip ? get_ip_source(family, flow_ip)
				  : get_ip_destination(family, flow_ip);
}

// Returns false for a non-first fragment and for an ICMP error.
INLINE bool has_flow_transport_header(const struct header_offsets *offsets)
{
	return offsets->transport && !offsets->quoted_ip;
}

// Returns the packet's TCP header, or NULL for UDP, a non-first fragment or an ICMP error.
INLINE const struct tcphdr *get_tcp_header(const struct xdp_md *ctx,
					   const struct header_offsets *offsets)
{
	if (offsets->protocol != IPPROTO_TCP || !has_flow_transport_header(offsets))
		return NULL;
	return get_frame_bytes(ctx, offsets->transport, sizeof(struct tcphdr));
}
