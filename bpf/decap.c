//go:build ignore

// The XDP program for backends. It decapsulates the IP-in-IP and GUE packets of trusted balancers.
//
// The functions here return an XDP action, or VERDICT_CONTINUE to leave the frame unchanged for the
// next program or the host.
#include "decap/trust.h"
#include "layout.h"
#include "lib/checksum.h"
#include "lib/verdict.h"
#include "parse/ip.h"

// Packet counters, indexed by enum outcome.
struct {
	PER_CPU_ARRAY_MAP(__u64, OUTCOME_COUNT);
} outcomes SEC(".maps");

// Holds the balancer's program if it is attached to the same interface.
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} next_program SEC(".maps");

// Counts outcome, and returns verdict.
INLINE int count_outcome(enum outcome outcome, int verdict)
{
	increment_counter(&outcomes, outcome);
	return verdict;
}

// Propagates outer_ecn to the inner IP header, to which ip points (RFC 6040, figure 4). Returns
// false if the packet must be dropped.
INLINE bool merge_ecn(enum family family, void *ip, enum ecn outer_ecn)
{
	enum ecn inner_ecn = get_ip_traffic_class(family, ip) & ECN_MASK;
	if (inner_ecn == ECN_NOT_ECT)
		return outer_ecn != ECN_CE;
	if (outer_ecn == inner_ecn || inner_ecn == ECN_CE ||
	    (outer_ecn != ECN_CE && outer_ecn != ECN_ECT_1))
		return true;
	if (family == FAMILY_IPV6) {
		((__u8 *)ip)[1] ^= (inner_ecn ^ outer_ecn) << 4;
		return true;
	}
	struct iphdr *ipv4 = ip;
	__u16 old_word = *(__u16 *)ip;
	ipv4->tos ^= inner_ecn ^ outer_ecn;
	ipv4->check = update_checksum(ipv4->check, old_word, *(__u16 *)ip);
	return true;
}

// Removes the tunnel headers that follow the Ethernet header and its VLAN tags. overhead is the
// size of the tunnel headers in bytes.
INLINE int decapsulate_packet(struct xdp_md *ctx, enum family outer_family,
			      enum family inner_family, __u32 l2_length, __u32 overhead)
{
	const void *outer = get_frame_bytes(ctx, l2_length, get_ip_header_size(outer_family));
	void *inner = get_frame_bytes(ctx, l2_length + overhead, get_ip_header_size(inner_family));
	if (!outer)
		return VERDICT_CONTINUE;
	if (!inner || get_ip_version(inner) != inner_family)
		return is_trusted_source(outer_family, outer)
			       ? count_outcome(OUTCOME_MALFORMED, XDP_DROP)
			       : count_outcome(OUTCOME_UNTRUSTED_SOURCE, VERDICT_CONTINUE);
	enum outcome outcome = check_tunnel(ctx, outer_family, outer, inner_family, inner);
	if (outcome != OUTCOME_DECAPSULATED)
		return count_outcome(outcome, VERDICT_CONTINUE);
	if (!merge_ecn(inner_family, inner, get_ip_traffic_class(outer_family, outer) & ECN_MASK))
		return count_outcome(OUTCOME_CONGESTED, XDP_DROP);

	// The MAC addresses and tags move forward, to just before the inner packet.
	const __u32 *old_l2 = get_frame_bytes(ctx, 0, MAX_L2_LENGTH);
	__u32 *new_l2 = get_frame_bytes(ctx, overhead, MAX_L2_LENGTH);
	__be16 *ether_type = get_frame_bytes(ctx, overhead + l2_length - sizeof(*ether_type),
					     sizeof(*ether_type));
	if (!old_l2 || !new_l2 || !ether_type)
		return count_outcome(OUTCOME_MALFORMED, XDP_DROP);
#pragma unroll
	for (int i = 0; i < MAX_L2_LENGTH / 4 && i < l2_length / 4; i++)
		new_l2[i] = old_l2[i];
	*ether_type = get_ether_type(inner_family);
	if (bpf_xdp_adjust_head(ctx, overhead))
		return count_outcome(OUTCOME_MALFORMED, XDP_DROP);
	return count_outcome(OUTCOME_DECAPSULATED, XDP_PASS);
}

// Decapsulates the packet at the frame offset l2_length if it is an unfragmented tunnel packet.
INLINE int process_outer_packet(struct xdp_md *ctx, enum family family, __u32 l2_length)
{
	struct ip_info outer;
	if (parse_ip_headers(ctx, family, l2_length, &outer) != PARSE_OK || is_fragment(&outer))
		return VERDICT_CONTINUE;
	__u32 overhead = outer.header_length;
	__u8 protocol = outer.protocol;
	if (protocol == IPPROTO_UDP) {
		const struct gue_header *gue =
			get_frame_bytes(ctx, l2_length + overhead, sizeof(*gue));
		if (!gue || gue->udp.dest != bpf_htons(GUE_PORT) || gue->version_and_length ||
		    gue->flags)
			return VERDICT_CONTINUE;
		protocol = gue->protocol;
		overhead += sizeof(*gue);
	}
	if (protocol == IPPROTO_IPIP)
		return decapsulate_packet(ctx, family, FAMILY_IPV4, l2_length, overhead);
	if (protocol == IPPROTO_IPV6)
		return decapsulate_packet(ctx, family, FAMILY_IPV6, l2_length, overhead);
	return VERDICT_CONTINUE;
}

SEC("xdp.frags")
int lbctl_decap(struct xdp_md *ctx)
{
	__u32 l2_length;
	enum family family = parse_l2_headers(ctx, &l2_length);
	int verdict = VERDICT_CONTINUE;
	if (family == FAMILY_IPV4)
		verdict = process_outer_packet(ctx, FAMILY_IPV4, l2_length);
	else if (family == FAMILY_IPV6)
		verdict = process_outer_packet(ctx, FAMILY_IPV6, l2_length);
	if (verdict != VERDICT_CONTINUE)
		return verdict;
	bpf_tail_call(ctx, &next_program, 0);
	return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
