// Parses ICMP and ICMPv6 messages. An ICMP error quotes the start of the packet that caused it.
#pragma once

#include "ip.h"

// Returns whether icmp is an error that concerns a flow. Redirects and source quenches are
// excluded: they concern only the host that receives them, or are obsolete.
INLINE bool is_icmp_error(enum family family, const struct icmp_header *icmp)
{
	if (family == FAMILY_IPV6)
		return icmp->type < ICMPV6_ECHO;
	return icmp->type == ICMP_UNREACHABLE || icmp->type == ICMP_TIME_EXCEEDED ||
	       icmp->type == ICMP_PARAMETER_PROBLEM;
}

INLINE bool is_echo_request(enum family family, const struct icmp_header *icmp)
{
	return icmp->type == (family == FAMILY_IPV4 ? ICMP_ECHO : ICMPV6_ECHO) && !icmp->code;
}

// Returns the MTU in a "fragmentation needed" or "packet too big" error,
// or 0 for any other message.
INLINE __u32 get_reported_mtu(enum family family, const struct icmp_header *icmp)
{
	if (family == FAMILY_IPV6)
		return icmp->type == ICMPV6_TOO_BIG ? bpf_ntohl(icmp->rest) : 0;
	bool is_too_big = icmp->type == ICMP_UNREACHABLE && icmp->code == ICMP_FRAGMENTATION_NEEDED;
	return is_too_big ? bpf_ntohl(icmp->rest) & 0xffff : 0;
}

// Parses the quoted packet from the frame offset start to the frame offset end into quoted_ip, and
// stores the first word of its transport header in ports. Returns false if the quote does not
// include that word.
INLINE bool parse_quoted_packet(struct xdp_md *ctx, enum family family, __u32 start, __u32 end,
				struct ip_info *quoted_ip, __u32 *ports)
{
	if (parse_ip_headers(ctx, family, start, quoted_ip) != PARSE_OK ||
	    quoted_ip->is_later_fragment)
		return false;
	__u32 ports_offset = start + quoted_ip->header_length;
	const __u32 *quoted_ports = get_frame_bytes(ctx, ports_offset, sizeof(*quoted_ports));
	if (!quoted_ports || ports_offset + sizeof(*quoted_ports) > end)
		return false;
	*ports = *quoted_ports;
	return true;
}
