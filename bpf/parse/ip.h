// The general parser, for VLAN tags, IPv4 options, IPv6 extension headers and fragments. It does
// not modify the frame.
#pragma once

#include "../lib/frame.h"
#include "../lib/verifier.h"
#include "protocols.h"

#define MAX_VLAN_TAGS         2
#define MAX_L2_LENGTH         (ETH_HLEN + MAX_VLAN_TAGS * sizeof(struct vlan_tag))
#define MAX_EXTENSION_HEADERS 8

// Skips the Ethernet header and its VLAN tags, and stores their length in l2_length. Returns the
// family of the packet that follows, or 0 if it is not IP.
INLINE enum family parse_l2_headers(const struct xdp_md *ctx, __u32 *l2_length)
{
#pragma unroll
	for (int tag_count = 0; tag_count <= MAX_VLAN_TAGS; tag_count++) {
		*l2_length = ETH_HLEN + tag_count * sizeof(struct vlan_tag);
		void *payload = get_frame_start(ctx) + *l2_length;
		if (payload > get_frame_end(ctx))
			break;
		__be16 ether_type = *get_ether_type_field(payload);
		if (ether_type == get_ether_type(FAMILY_IPV4))
			return FAMILY_IPV4;
		if (ether_type == get_ether_type(FAMILY_IPV6))
			return FAMILY_IPV6;
		if (ether_type != bpf_htons(ETH_P_8021Q) && ether_type != bpf_htons(ETH_P_8021AD))
			break;
	}
	return 0;
}

// The contents of an IP header and of its options or extension headers.
struct ip_info {
	union address source, destination;
	__u32 length;        // The length of the whole packet.
	__u32 header_length; // The IP header's length, with options or extension headers.
	__u32 fragment_id; // For IPv4 it includes the protocol, which also identifies the datagram.
	__u8 protocol;
	bool is_later_fragment; // The fragment offset is not 0, so there is no transport header.
	bool has_more_fragments;
};

INLINE bool is_fragment(const struct ip_info *ip)
{
	return ip->is_later_fragment || ip->has_more_fragments;
}

enum parse_status {
	PARSE_OK,
	PARSE_MALFORMED, // The addresses in the ip_info are still valid.
	PARSE_TOO_MANY_HEADERS,
	PARSE_TRUNCATED, // The fixed IP header is incomplete, and the ip_info is not filled in.
};

// Returns whether an unparsed IPv6 extension header starts at ip->header_length.
INLINE bool has_extension_header(const struct ip_info *ip)
{
	__u8 next = ip->protocol;
	return !ip->is_later_fragment &&
	       (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_FRAGMENT ||
		next == IPPROTO_DSTOPTS || next == IPPROTO_AH);
}

// Advances ip past one extension header of the packet at ip_offset.
// Returns false if the header is truncated.
INLINE bool parse_extension_header(const struct xdp_md *ctx, __u32 ip_offset, struct ip_info *ip)
{
	struct extension_header *header =
		get_frame_bytes(ctx, ip_offset + ip->header_length, sizeof(*header));
	if (!header)
		return false;
	__u32 length = (header->length + 1) * 8;
	if (ip->protocol == IPPROTO_AH)
		length = (header->length + 2) * 4;
	if (ip->protocol == IPPROTO_FRAGMENT) {
		length = sizeof(*header);
		ip->fragment_id = header->id;
		ip->is_later_fragment = header->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET);
		ip->has_more_fragments = header->fragment & bpf_htons(IPV6_MORE_FRAGMENTS);
	}
	ip->protocol = header->next_header;
	ip->header_length = clear_verifier_bounds(ip->header_length + length);
	return true;
}

INLINE enum parse_status parse_extension_headers(struct xdp_md *ctx, __u32 ip_offset,
						 struct ip_info *ip)
{
#pragma nounroll
	for (int count = 0; has_extension_header(ip); count++) {
		if (count == MAX_EXTENSION_HEADERS)
			return PARSE_TOO_MANY_HEADERS;
		if (!parse_extension_header(ctx, ip_offset, ip))
			return PARSE_MALFORMED;
	}
	return PARSE_OK;
}

// Fills in ip from the IP header at ip_offset, and from its options or extension headers.
INLINE enum parse_status parse_ip_headers(struct xdp_md *ctx, enum family family, __u32 ip_offset,
					  struct ip_info *ip)
{
	void *header = get_frame_bytes(ctx, ip_offset, get_ip_header_size(family));
	if (!header)
		return PARSE_TRUNCATED;
	*ip = (struct ip_info){
		.source = read_address(family, get_ip_source(family, header)),
		.destination = read_address(family, get_ip_destination(family, header)),
		.length = get_ip_length(family, header),
		.header_length = get_ip_header_size(family),
		.protocol = get_ip_protocol(family, header),
	};
	if (get_ip_version(header) != family)
		return PARSE_MALFORMED;
	if (family == FAMILY_IPV6)
		return parse_extension_headers(ctx, ip_offset, ip);

	const struct iphdr *ipv4 = header;
	ip->header_length = ipv4->ihl * 4;
	ip->fragment_id = ipv4->id | ipv4->protocol << 16;
	ip->is_later_fragment = ipv4->frag_off & bpf_htons(IP_FRAGMENT_OFFSET);
	ip->has_more_fragments = ipv4->frag_off & bpf_htons(IP_MORE_FRAGMENTS);
	return ip->header_length < sizeof(*ipv4) ? PARSE_MALFORMED : PARSE_OK;
}
