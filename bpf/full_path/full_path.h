// The full path, for every packet that the fast path in ../balancer.c does not handle: VLAN tags,
// IP options, fragments, ICMP, health probes, malformed packets, port ranges, source filters, rate
// limits and new NAT connections.
#pragma once

#include "../forward/probe.h"
#include "balance.h"
#include "classify.h"
#include "nat.h"

// Handles a packet to one of the host's own addresses if it is the reply to a health probe or a NAT
// reply. Returns VERDICT_CONTINUE for any other packet.
INLINE int intercept_host_packet(struct xdp_md *ctx, enum family family,
				 const struct packet_info *info)
{
	if (mark_probe_reply(ctx, family, info->l2_length, &info->ip))
		return XDP_PASS;
	return is_nat_enabled() ? handle_nat_reply(ctx, family, info) : VERDICT_CONTINUE;
}

// Returns VERDICT_CONTINUE if the packet may be balanced, and otherwise an XDP action.
INLINE int validate_packet(struct xdp_md *ctx, enum family family, const struct packet_info *info,
			   enum parse_status status, bool is_for_vip)
{
	if (status == PARSE_TOO_MANY_HEADERS)
		return pass_or_drop(info, DROP_TOO_MANY_HEADERS);
	if (status != PARSE_OK || !has_frame_length(ctx, get_packet_end(info)) ||
	    info->ip.length < info->ip.header_length)
		return pass_or_drop(info, DROP_MALFORMED);
	if (!is_for_vip)
		return is_fragment(&info->ip) ? XDP_PASS : VERDICT_CONTINUE;

	// A health probe is never balanced, because another backend would answer in place of the
	// probed one. The host receives the probe only if no router has forwarded it.
	const void *ip = get_frame_bytes(ctx, info->l2_length, get_ip_header_size(family));
	if (!ip || !is_probe(family, ip))
		return VERDICT_CONTINUE;
	return get_ip_ttl(family, ip) == PROBE_TTL ? pass_or_drop(info, DROP_STRAY_CHECK)
						   : drop_packet(DROP_STRAY_CHECK);
}

// Looks up the service of a valid packet, balances the packet, and returns an XDP action. vip may
// be NULL.
INLINE int balance_full_path(struct xdp_md *ctx, enum family family, const struct vip *vip,
			     struct packet_info *info)
{
	__u64 datagram_hash = vip && is_fragment(&info->ip) ? hash_datagram(vip, &info->ip) : 0;
	struct service *service = NULL;
	int verdict = classify_packet(ctx, family, vip, datagram_hash, info, &service);
	if (verdict != VERDICT_CONTINUE) {
		if (capture_enabled)
			trace_selection(NULL, NO_BACKEND, &info->flow.key, info->flow.tcp_flags);
		return verdict;
	}
	verdict = select_and_forward(ctx, family, service, info, datagram_hash);
	if (is_nat_enabled() && verdict == VERDICT_CONTINUE)
		return handle_nat_request(ctx, family, service, info);
	return resolve_verdict(ctx, verdict, info->flow.is_quoted);
}

INLINE int process_ip_packet(struct xdp_md *ctx, enum family family, __u32 l2_length,
			     bool is_local_mac)
{
	struct packet_info info = {.l2_length = clear_verifier_bounds(l2_length)};
	enum parse_status status = parse_ip_headers(ctx, family, info.l2_length, &info.ip);
	if (status == PARSE_TRUNCATED)
		return XDP_PASS;
	info.flow.key.client = info.ip.source;
	info.protocol = info.ip.protocol;
	const struct vip *vip = find_vip(family, get_address_field(family, &info.ip.destination));
	info.is_host_address = !vip || vip->is_local;
	if (capture_enabled && (vip || is_nat_enabled()))
		trace_arrival(ctx, &info.ip, vip != NULL);
	if (capture_enabled && !is_local_mac)
		return XDP_PASS;

	int verdict = VERDICT_CONTINUE;
	if (info.is_host_address && status == PARSE_OK)
		verdict = intercept_host_packet(ctx, family, &info);
	if (verdict != VERDICT_CONTINUE)
		return verdict;
	// An ICMP error to an address that is not a VIP may still report the path MTU of a tunnel.
	if (!vip && info.ip.protocol != get_icmp_protocol(family))
		return XDP_PASS;
	verdict = validate_packet(ctx, family, &info, status, vip != NULL);
	return verdict == VERDICT_CONTINUE ? balance_full_path(ctx, family, vip, &info) : verdict;
}

// Processes any frame, and returns an XDP action.
INLINE int run_full_path(struct xdp_md *ctx)
{
	const void *ethernet = get_frame_bytes(ctx, 0, ETH_HLEN);
	bool is_local_mac = ethernet && is_for_local_mac(ethernet);
	// A capture also shows frames for other MAC addresses,
	// so during a capture those frames are parsed before they are passed to the host.
	if (!is_local_mac && !capture_enabled)
		return XDP_PASS;
	__u32 l2_length;
	enum family family = parse_l2_headers(ctx, &l2_length);
	if (family == FAMILY_IPV4)
		return process_ip_packet(ctx, FAMILY_IPV4, l2_length, is_local_mac);
	if (family == FAMILY_IPV6)
		return process_ip_packet(ctx, FAMILY_IPV6, l2_length, is_local_mac);
	return XDP_PASS;
}
