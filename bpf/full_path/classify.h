// Determines the flow and the service of a packet on the full path.
//
// Each function returns VERDICT_CONTINUE if it has succeeded, and otherwise an XDP action.
//
// The full path is the part of the XDP program that handles every packet that the fast path, which
// is for plain TCP and UDP, cannot.
#pragma once

#include "../conntrack/fragments.h"
#include "../forward/ping.h"
#include "../parse/icmp.h"
#include "../parse/packet.h"
#include "packet_info.h"

// Fills in info->flow from the packet that an ICMP error quotes. mtu is the result of
// get_reported_mtu.
INLINE int parse_quoted_flow(struct xdp_md *ctx, enum family family, struct packet_info *info,
			     __u32 mtu)
{
	__u32 quote_offset = get_transport_offset(info) + sizeof(struct icmp_header);
	struct ip_info quoted_ip;
	__u32 quoted_ports;
	if (!parse_quoted_packet(ctx, family, quote_offset, get_packet_end(info), &quoted_ip,
				 &quoted_ports))
		return pass_or_drop(info, DROP_SHORT_QUOTE);
	if (!is_same_address(&quoted_ip.source, &info->ip.destination))
		return pass_or_drop(info, DROP_MALFORMED);

	// The quoted packet went from the VIP to the client,
	// so its addresses and ports are reversed.
	info->flow.key.client = quoted_ip.destination;
	info->flow.key.ports = swap_ports(quoted_ports);
	info->flow.is_quoted = true;
	info->protocol = quoted_ip.protocol;

	// In an error about a tunnel packet, the destination of the quoted packet is a backend.
	if (mtu && is_tunnel_packet(quoted_ip.protocol, quoted_ports))
		report_tunnel_mtu(mtu, &info->ip.destination, &info->flow.key.client);
	return VERDICT_CONTINUE;
}

// Instantiates parse_quoted_flow for each family. If it were inlined, it would multiply the
// verifier states of all later stages on Linux 6.18.
SUBPROGRAM int parse_icmp_error(struct xdp_md *ctx, enum family family, struct packet_info *info,
				__u32 mtu)
{
	if (!info)
		return XDP_ABORTED;
	return family == FAMILY_IPV4 ? parse_quoted_flow(ctx, FAMILY_IPV4, info, mtu)
				     : parse_quoted_flow(ctx, FAMILY_IPV6, info, mtu);
}

// Answers an echo request, or fills in info->flow from the packet that an ICMP error quotes.
INLINE int parse_icmp_flow(struct xdp_md *ctx, enum family family, struct packet_info *info)
{
	__u32 offset = get_transport_offset(info);
	struct icmp_header *header = get_frame_bytes(ctx, offset, sizeof(*header));
	if (!header || info->ip.length < info->ip.header_length + sizeof(*header))
		return pass_or_drop(info, DROP_MALFORMED);
	struct icmp_header icmp = *header;
	if (is_echo_request(family, &icmp) && !info->is_host_address)
		return answer_echo_request(ctx, family, info->l2_length, &info->ip, header);
	if (!is_icmp_error(family, &icmp))
		return pass_or_drop(info, DROP_NO_SERVICE);
	return parse_icmp_error(ctx, family, info, get_reported_mtu(family, &icmp));
}

// Fills in the ports and the TCP flags of info->flow from a TCP or UDP header.
INLINE int parse_transport_flow(struct xdp_md *ctx, struct packet_info *info)
{
	const struct ip_info *ip = &info->ip;
	if (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP)
		return pass_or_drop(info, DROP_NO_SERVICE);
	const void *header =
		get_frame_bytes(ctx, get_transport_offset(info), sizeof(struct udphdr));
	if (!header ||
	    !is_valid_transport_header(header, get_frame_end(ctx), ip->protocol,
				       ip->length - ip->header_length, !ip->has_more_fragments))
		return pass_or_drop(info, DROP_MALFORMED);
	info->flow.key.ports = *(const __u32 *)header;
	if (header + sizeof(struct tcphdr) <= get_frame_end(ctx))
		info->flow.tcp_flags = get_tcp_flags(header);
	return VERDICT_CONTINUE;
}

// Finds the service of a packet that has ports, or of an ICMP error that quotes them. vip is NULL
// if the destination address is not a VIP.
INLINE int classify_by_ports(struct xdp_md *ctx, enum family family, const struct vip *vip,
			     struct packet_info *info, struct service **service)
{
	int verdict = info->ip.protocol == get_icmp_protocol(family)
			      ? parse_icmp_flow(ctx, family, info)
			      : parse_transport_flow(ctx, info);
	if (verdict != VERDICT_CONTINUE)
		return verdict;
	if (!vip)
		return XDP_PASS;
	__be16 port = info->flow.key.ports >> 16;
	*service = find_service(family, get_address_field(family, &info->ip.destination),
				info->protocol, port)
			   ?: find_port_range_service(vip, info->protocol, bpf_ntohs(port));
	return *service ? VERDICT_CONTINUE : pass_or_drop(info, DROP_NO_SERVICE);
}

// Finds the service and info->backend_id of a non-first fragment, from the datagram's first
// fragment.
INLINE int classify_later_fragment(struct xdp_md *ctx, enum family family, __u64 datagram_hash,
				   struct packet_info *info, struct service **service)
{
	union fragment_entry entry;
	if (!find_first_fragment(datagram_hash, &entry))
		return hold_early_fragment(ctx, info);
	if (!entry.service_id && entry.backend_id == FRAGMENT_ECHO_REQUEST &&
	    !get_reinject_metadata(ctx))
		return reflect_echo_fragment(ctx, family, info->l2_length);
	*service = get_service(entry.service_id);
	bool is_removed = !READ_ONCE((*service)->last_port);
	if (is_removed || !is_same_address(&info->ip.destination, &(*service)->node.address))
		return pass_or_drop(info, DROP_NO_SERVICE);
	info->backend_id = entry.backend_id;
	return VERDICT_CONTINUE;
}

// Finds the service of any packet. datagram_hash is the result of hash_datagram for a fragment.
INLINE int classify_packet(struct xdp_md *ctx, enum family family, const struct vip *vip,
			   __u64 datagram_hash, struct packet_info *info, struct service **service)
{
	if (info->ip.is_later_fragment)
		return classify_later_fragment(ctx, family, datagram_hash, info, service);
	int verdict = classify_by_ports(ctx, family, vip, info, service);
	// A first fragment without a service is cached too, so that the datagram's other fragments
	// are not buffered while waiting for it.
	if (verdict != VERDICT_CONTINUE && info->ip.has_more_fragments)
		cache_first_fragment(datagram_hash, 0,
				     verdict == XDP_TX ? FRAGMENT_ECHO_REQUEST : 0);
	return verdict;
}
