// Carries the packets of health probes.
//
// A probe is addressed to the VIP but delivered to one particular backend, which the host's
// network stack cannot do. The daemon therefore builds the packets itself, and reads the replies
// from a packet socket.
#pragma once

#include "../parse/ip.h"
#include "encap.h"

// The daemon sends probes from source to vip.
struct probe_key {
	union address vip, source;
};

// The set of address pairs that probes use.
struct {
	HASH_MAP(struct probe_key, __u8, 1 << 16);
} probe_keys SEC(".maps");

INLINE bool is_probe_port(__be16 port)
{
	return (port & bpf_htons((__u16)-PROBE_PORT_COUNT)) == bpf_htons(PROBE_FIRST_PORT);
}

// Returns whether ip points to the IP header of a probe from this or another balancer.
INLINE bool is_probe(enum family family, const void *ip)
{
	__u32 mark = family == FAMILY_IPV4 ? bpf_ntohs(((const struct iphdr *)ip)->id)
					   : bpf_ntohl(*(const __be32 *)ip) & IPV6_FLOW_LABEL_MASK;
	return get_ip_ttl(family, ip) <= PROBE_TTL && mark == PROBE_MARK;
}

// Returns whether the packet belongs to a non-listening socket of the host. The host may have its
// own connection to the VIP, from a port that probes also use.
INLINE bool has_host_socket(struct xdp_md *ctx, enum family family, const struct ip_info *ip,
			    __u32 ports)
{
	struct bpf_sock_tuple tuple = {};
	__u32 tuple_size = family == FAMILY_IPV4 ? sizeof(tuple.ipv4) : sizeof(tuple.ipv6);
	if (family == FAMILY_IPV4) {
		tuple.ipv4.saddr = ip->source.word[3];
		tuple.ipv4.daddr = ip->destination.word[3];
		__builtin_memcpy(&tuple.ipv4.sport, &ports, sizeof(ports));
	} else {
		__builtin_memcpy(tuple.ipv6.saddr, &ip->source, sizeof(tuple.ipv6.saddr));
		__builtin_memcpy(tuple.ipv6.daddr, &ip->destination, sizeof(tuple.ipv6.daddr));
		__builtin_memcpy(&tuple.ipv6.sport, &ports, sizeof(ports));
	}
	struct bpf_sock *socket =
		ip->protocol == IPPROTO_TCP
			? bpf_sk_lookup_tcp(ctx, &tuple, tuple_size, BPF_F_CURRENT_NETNS, 0)
			: bpf_sk_lookup_udp(ctx, &tuple, tuple_size, BPF_F_CURRENT_NETNS, 0);
	if (!socket)
		return false;
	bool is_listening = socket->state == BPF_TCP_LISTEN;
	bpf_sk_release(socket);
	return !is_listening;
}

// Returns whether the ICMP message at offset is an echo reply or an "unreachable" error for a
// probe.
INLINE bool is_icmp_probe_reply(struct xdp_md *ctx, enum family family, __u32 offset)
{
	const struct icmp_header *icmp = get_frame_bytes(ctx, offset, sizeof(*icmp));
	if (icmp && icmp->type == get_echo_reply_type(family))
		return (__be16)icmp->rest == bpf_htons(PROBE_MARK);
	const void *quoted_ip = get_frame_bytes(ctx, offset + sizeof(*icmp), sizeof(struct iphdr));
	return icmp && quoted_ip && is_probe(family, quoted_ip) &&
	       icmp->type == (family == FAMILY_IPV4 ? ICMP_UNREACHABLE : ICMPV6_UNREACHABLE);
}

// Returns whether the frame is the reply to a probe. If so, it changes the EtherType to
// PROBE_ETHER_TYPE, so that only the daemon's packet socket receives the frame.
SUBPROGRAM int mark_probe_reply(struct xdp_md *ctx, enum family family, __u32 l2_length,
				const struct ip_info *ip)
{
	if (!ip || is_fragment(ip))
		return false;
	__u32 transport_offset = l2_length + ip->header_length;
	const __u32 *first_word = get_frame_bytes(ctx, transport_offset, sizeof(*first_word));
	__u32 ports = first_word ? *first_word : 0;
	bool has_ports = ip->protocol == IPPROTO_TCP || ip->protocol == IPPROTO_UDP;
	bool may_be_reply = has_ports ? is_probe_port(ports >> 16)
				      : ip->protocol == get_icmp_protocol(family) &&
						is_icmp_probe_reply(ctx, family, transport_offset);
	if (!may_be_reply)
		return false;
	struct probe_key key = {.vip = ip->source, .source = ip->destination};
	if (!bpf_map_lookup_elem(&probe_keys, &key) ||
	    (has_ports && has_host_socket(ctx, family, ip, ports)))
		return false;
	__be16 *ether_type =
		get_frame_bytes(ctx, l2_length - sizeof(*ether_type), sizeof(*ether_type));
	if (ether_type)
		*ether_type = bpf_htons(PROBE_ETHER_TYPE);
	return true;
}

INLINE int encapsulate_probe(struct xdp_md *ctx, enum family family, const struct backend *backend)
{
	struct packet packet = {.family = family, .l2_length = ETH_HLEN};
	packet.ip = get_frame_bytes(ctx, ETH_HLEN, get_ip_header_size(family));
	return packet.ip && encapsulate_packet(ctx, &packet, backend, bpf_get_prandom_u32())
		       ? XDP_TX
		       : XDP_DROP;
}

// The daemon runs this program with BPF_PROG_TEST_RUN, on a struct backend that is followed by an
// untagged frame. The output is that frame, encapsulated exactly as a client's packet would be.
SEC("xdp")
int encap_probe(struct xdp_md *ctx)
{
	const struct backend *input = get_frame_bytes(ctx, 0, sizeof(*input) + ETH_HLEN + 1);
	if (!input)
		return XDP_DROP;
	struct backend backend = *input;
	enum family family = get_ip_version((const void *)(input + 1) + ETH_HLEN);
	if (bpf_xdp_adjust_head(ctx, sizeof(backend)))
		return XDP_DROP;
	return family == FAMILY_IPV4 ? encapsulate_probe(ctx, FAMILY_IPV4, &backend)
				     : encapsulate_probe(ctx, FAMILY_IPV6, &backend);
}
