// Defines struct packet, and the parser of the fast path, which handles only plain TCP and UDP. All
// other packets take the full path, whose parser is in ip.h.
#pragma once

#include "../layout.h"
#include "../lib/frame.h"
#include "protocols.h"

// A packet and the flow that it belongs to. Only inline functions take this struct, so clang keeps
// its fields in registers or folds them to constants. On the fast path the pointers refer to the
// frame, so that nothing is copied before it is needed.
struct packet {
	enum family family;
	__u32 l2_length; // The length of the Ethernet header and its VLAN tags.
	void *ip;
	const void *client, *vip; // Addresses of 4 or 16 bytes, depending on family.
	const __u32 *ports;       // The client's port, then the service's port.
	__u8 protocol;
	__u8 tcp_flags; // Set only on the full path; see get_packet_tcp_flags.
	// The packet is unfragmented TCP or UDP, without IP options or extension headers.
	bool is_simple;
	bool is_fast_path;
};

INLINE __be16 get_service_port(const struct packet *packet)
{
	return ((const __be16 *)packet->ports)[1];
}

// Returns the TCP flags of packet. The result is meaningless for UDP.
INLINE __u8 get_packet_tcp_flags(const struct packet *packet)
{
	if (!packet->is_fast_path)
		return packet->tcp_flags;
	return get_tcp_flags(packet->ip + get_ip_header_size(packet->family));
}

// Returns whether header is a TCP or UDP header that ends before buffer_end, and whose length field
// fits in payload_length, the length of the IP payload. The UDP length of a first fragment covers
// the whole datagram, so it may be larger unless is_whole_datagram is set.
INLINE bool is_valid_transport_header(const void *header, const void *buffer_end, __u8 protocol,
				      int payload_length, bool is_whole_datagram)
{
	// The barrier stops clang from merging the two tests into a switch, which would discard the
	// likely() branch hint.
	__u32 opaque_protocol = protocol;
	barrier_var(opaque_protocol);
	if (likely(opaque_protocol == IPPROTO_TCP)) {
		if (header + sizeof(struct tcphdr) > buffer_end)
			return false;
		int header_length = (((const __u8 *)header)[TCP_DATA_OFFSET_BYTE] >> 4) * 4;
		return header_length >= sizeof(struct tcphdr) && header_length <= payload_length;
	}
	const struct udphdr *udp = header;
	if (protocol != IPPROTO_UDP || (void *)(udp + 1) > buffer_end)
		return false;
	int udp_length = bpf_ntohs(udp->len);
	return udp_length >= sizeof(*udp) &&
	       (is_whole_datagram ? udp_length : (int)sizeof(*udp)) <= payload_length;
}

// Fills in packet and returns true if the frame qualifies for the fast path. It must be untagged,
// well-formed and unfragmented TCP or UDP of the given family, without IP options or extension
// headers. It must be in a single buffer that is long enough for a TCP header, and its TTL must be
// higher than that of a health probe.
INLINE bool parse_fast_path(const struct xdp_md *ctx, enum family family, struct packet *packet)
{
	void *end = get_frame_end(ctx);
	void *ip = get_frame_start(ctx) + ETH_HLEN;
	barrier_var(ip); // Makes clang address every field from one register.
	void *transport = ip + get_ip_header_size(family);
	if (transport + sizeof(struct tcphdr) > end ||
	    *get_ether_type_field(ip) != get_ether_type(family))
		return false;
	if (family == FAMILY_IPV4) {
		__be16 fragment_mask = bpf_htons(IP_MORE_FRAGMENTS | IP_FRAGMENT_OFFSET);
		if (*(__u8 *)ip != IPV4_VERSION_AND_MINIMUM_LENGTH ||
		    ((struct iphdr *)ip)->frag_off & fragment_mask)
			return false;
	} else if (get_ip_version(ip) != FAMILY_IPV6) {
		return false;
	}
	__u32 length = get_ip_length(family, ip);
	*packet = (struct packet){
		.family = family,
		.l2_length = ETH_HLEN,
		.ip = ip,
		.client = get_ip_source(family, ip),
		.vip = get_ip_destination(family, ip),
		.ports = transport,
		.protocol = get_ip_protocol(family, ip),
		.is_simple = true,
		.is_fast_path = true,
	};
	if (unlikely(count_bytes_between(ip, end) < length) ||
	    unlikely(get_ip_ttl(family, ip) <= PROBE_TTL))
		return false;
	return is_valid_transport_header(transport, end, packet->protocol,
					 length - get_ip_header_size(family), true);
}
