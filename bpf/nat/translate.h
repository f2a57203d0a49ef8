// Translates the packets of existing NAT connections: requests, which go from the client to the
// backend, and replies, which go from the backend to the client.
//
// Each function returns an XDP action, a verdict from make_undeliverable_verdict if the packet
// exceeds the MTU or its TTL has expired, or VERDICT_CONTINUE if the packet has no valid NAT entry.
#pragma once

#include "../forward/forward.h"
#include "create.h"
#include "rewrite.h"
#include "state.h"

INLINE bool is_deliverable(enum family family, const void *ip, __u32 mtu)
{
	return get_ip_length(family, ip) <= mtu && get_ip_ttl(family, ip) > 1;
}

// Records in entry the interface, VLAN and MAC addresses of a request, for the replies to use.
INLINE void update_return_path(const struct xdp_md *ctx, const struct header_offsets *offsets,
			       struct nat_entry *entry)
{
	const struct ethhdr *ethernet = get_frame_bytes(ctx, 0, NAT_MAX_L2_LENGTH);
	if (!ethernet || offsets->quoted_ip || offsets->ip > NAT_MAX_L2_LENGTH)
		return;
	__be16 vlan = offsets->ip == ETH_HLEN
			      ? 0
			      : *(const __be16 *)(ethernet + 1) & bpf_htons(VLAN_ID_MASK);
	// One load covers router_mac and the first two bytes of local_mac.
	__u64 macs = *(const __u64 *)entry->router_mac;
	bool is_unchanged = macs << 16 == *(const __u64 *)ethernet->h_source << 16 &&
			    (__u16)(macs >> 48) == *(const __u16 *)ethernet->h_dest &&
			    entry->vlan == vlan && entry->ifindex == ctx->ingress_ifindex;
	if (likely(is_unchanged) || get_reinject_metadata(ctx))
		return;
	__builtin_memcpy(entry->router_mac, ethernet->h_source, ETH_ALEN);
	__builtin_memcpy(entry->local_mac, ethernet->h_dest, ETH_ALEN);
	entry->vlan = vlan;
	entry->ifindex = ctx->ingress_ifindex;
}

// Returns whether a request starts a new connection although its flow has an unexpired entry, whose
// state word is in the parameter state. That applies to a SYN after a close, and to a SYN or a UDP
// packet whose backend is unavailable, unless the TCP connection is open. tcp is NULL for UDP.
INLINE bool needs_new_nat_entry(const struct service *service, const struct backend *backend,
				const struct tcphdr *tcp, __u64 state, __u64 now)
{
	enum nat_phase phase = get_nat_phase(state);
	if (tcp && likely(!is_initial_syn(get_tcp_flags(tcp)) || phase == NAT_OPEN))
		return false;
	// NAT_RESUMED marks an entry that was created in the middle of a connection.
	return (tcp && (phase == NAT_CLOSED || phase == NAT_RESUMED)) ||
	       is_backend_unavailable(service, backend, now / NAT_TICKS_PER_SECOND);
}

// Forwards a client's packet to its backend.
// is_entry_new is true if the entry was just created for this packet.
INLINE int translate_request(struct xdp_md *ctx, enum family family, const struct service *service,
			     const struct header_offsets *offsets, bool is_entry_new)
{
	const void *flow_ip = get_flow_ip_header(ctx, family, offsets);
	if (!flow_ip)
		return VERDICT_CONTINUE;
	struct flow_key key = {
		.client = read_address(family, get_flow_source(family, offsets, flow_ip)),
		.ports = offsets->ports,
		.service_id = service->node.id,
	};
	__u32 position;
	struct nat_entry *entry = find_nat_entry_cached(&key);
	if (old_nat_bucket_count && !entry)
		entry = find_nat_entry(OLD_NAT_TABLE, &key, &position);
	if (!entry)
		return VERDICT_CONTINUE;
	__u64 state = READ_ONCE(entry->state);
	__u64 now = get_nat_time();
	struct backend_ref ref = locate_nat_backend(service, entry, state, now);
	if (!ref.page)
		return VERDICT_CONTINUE;
	const struct backend *backend = get_backend(ref);
	// ICMP errors and non-first fragments use the entry without changing its state.
	if (has_flow_transport_header(offsets)) {
		const struct tcphdr *tcp = get_tcp_header(ctx, offsets);
		if (!is_entry_new && needs_new_nat_entry(service, backend, tcp, state, now))
			return VERDICT_CONTINUE;
		update_nat_state(service, entry, state, true, tcp, now);
		// The FIN's sequence number and timestamp determine for a later connection whether
		// the backend would accept its SYN on this port during TIME-WAIT.
		if (unlikely(tcp && get_tcp_flags(tcp) & TCP_FIN) &&
		    get_nat_phase(READ_ONCE(entry->state)) != NAT_SYN_RECV)
			entry->sequence_or_start_time =
				get_sequence_summary(ctx, offsets->transport);
	}
	update_return_path(ctx, offsets, entry);
	trace_nat_entry(service, backend, &entry->key, false);

	void *ip = get_frame_bytes(ctx, offsets->ip, get_ip_header_size(family));
	if (!ip || !is_deliverable(family, ip, backend->mtu))
		return make_undeliverable_verdict(backend->mtu);
	count_forwarded_packet(ref, get_ip_length(family, ip));
	decrement_ttl(family, ip);
	if (family == FAMILY_IPV4 && offsets->is_fragment)
		rewrite_fragment_id(ip, entry->snat_port);
	struct flow_tuple translated = {
		.source = get_snat_address(entry, backend),
		.destination = backend->address,
		.ports = entry->snat_port | entry->backend_port << 16,
	};
	rewrite_packet(ctx, family, offsets, ip, &translated);
	if (!replace_l2_header(ctx, offsets->ip, backend->next_hop_mac, family, 0, backend->vlan))
		return drop_packet(DROP_NO_HEADROOM);
	return transmit_to_backend(ctx, backend);
}

// Returns the MTU of the interface ifindex. To avoid the search, it returns packet_length instead
// if the packet fits every interface.
INLINE __u32 get_egress_mtu(__u32 ifindex, __u32 packet_length)
{
	const struct nat_settings *settings = &shared_state.nat;
	if (likely(packet_length <= settings->min_mtu))
		return packet_length;
#pragma nounroll
	for (int i = 0; i < NAT_MAX_INTERFACES; i++)
		if (settings->interfaces[i].ifindex == ifindex)
			return settings->interfaces[i].mtu;
	return settings->min_mtu;
}

// Forwards a backend's packet to its client, if one entry of table matches it. variant selects the
// hash function for that entry's index: 0 for SNAT, or 1 and up for a preserved client address.
INLINE int translate_reply(struct xdp_md *ctx, enum family family,
			   const struct header_offsets *offsets, struct nat_table table,
			   __u32 variant)
{
	const void *flow_ip = get_flow_ip_header(ctx, family, offsets);
	if (!flow_ip)
		return VERDICT_CONTINUE;
	union address source = read_address(family, get_flow_source(family, offsets, flow_ip));
	union address destination =
		read_address(family, get_flow_destination(family, offsets, flow_ip));
	__u64 hash =
		hash_reply_tuple(&source, &destination, offsets->ports, offsets->protocol, variant);
	struct nat_entry *entry = get_nat_entry(table, get_nat_position(table, hash));
	if (!entry || (entry->backend_port | entry->snat_port << 16) != offsets->ports)
		return VERDICT_CONTINUE;
	const struct service *service = get_service(entry->key.service_id);
	__u64 state = READ_ONCE(entry->state);
	__u64 now = get_nat_time();
	struct backend_ref ref = locate_nat_backend(service, entry, state, now);
	if (!ref.page || service->protocol != offsets->protocol)
		return VERDICT_CONTINUE;
	const struct backend *backend = get_backend(ref);
	union address snat_address = get_snat_address(entry, backend);
	if (!is_same_address(&source, &backend->address) ||
	    !is_same_address(&destination, &snat_address))
		return VERDICT_CONTINUE;
	if (has_flow_transport_header(offsets))
		update_nat_state(service, entry, state, false, get_tcp_header(ctx, offsets), now);
	trace_nat_entry(service, backend, &entry->key, true);

	void *ip = get_frame_bytes(ctx, offsets->ip, get_ip_header_size(family));
	__u32 mtu = get_egress_mtu(entry->ifindex, ip ? get_ip_length(family, ip) : 0);
	if (!ip || !is_deliverable(family, ip, mtu))
		return make_undeliverable_verdict(mtu);
	decrement_ttl(family, ip);
	struct flow_tuple translated = {
		.source = service->node.address,
		.destination = entry->key.client,
		.ports = swap_ports(entry->key.ports),
	};
	rewrite_packet(ctx, family, offsets, ip, &translated);
	if (!replace_l2_header(ctx, offsets->ip, entry->router_mac, family, 0, entry->vlan))
		return drop_packet(DROP_NO_HEADROOM);
	increment_counter(&handled, HANDLED_REPLY_TRANSLATED);
	return transmit_frame(ctx, entry->ifindex);
}

// The subprograms below instantiate translate_request and translate_reply for each family. The fast
// path has its own instances, in which every offset is a constant, because it handles only untagged
// TCP and UDP without IP options. The full path handles all other packets.

SUBPROGRAM int translate_fast_path_request(struct xdp_md *ctx, enum family family,
					   const struct service *service, __u32 ports)
{
	if (!is_nat_enabled() || !service)
		return VERDICT_CONTINUE;
	if (family == FAMILY_IPV4) {
		struct header_offsets offsets =
			make_fast_path_offsets(FAMILY_IPV4, service->protocol, ports);
		return translate_request(ctx, FAMILY_IPV4, service, &offsets, false);
	}
	struct header_offsets offsets =
		make_fast_path_offsets(FAMILY_IPV6, service->protocol, ports);
	return translate_request(ctx, FAMILY_IPV6, service, &offsets, false);
}

SUBPROGRAM int translate_fast_path_reply(struct xdp_md *ctx, enum family family, __u8 protocol,
					 __u32 ports, __u32 variant)
{
	if (!is_nat_enabled())
		return VERDICT_CONTINUE;
	if (family == FAMILY_IPV4) {
		struct header_offsets offsets =
			make_fast_path_offsets(FAMILY_IPV4, protocol, ports);
		return translate_reply(ctx, FAMILY_IPV4, &offsets, NAT_TABLE, variant);
	}
	struct header_offsets offsets = make_fast_path_offsets(FAMILY_IPV6, protocol, ports);
	return translate_reply(ctx, FAMILY_IPV6, &offsets, NAT_TABLE, variant);
}

SUBPROGRAM int translate_full_path_request(struct xdp_md *ctx, enum family family,
					   const struct service *service,
					   const struct header_offsets *offsets, bool is_entry_new)
{
	if (!is_nat_enabled() || !service || !offsets)
		return VERDICT_CONTINUE;
	return family == FAMILY_IPV4
		       ? translate_request(ctx, FAMILY_IPV4, service, offsets, is_entry_new)
		       : translate_request(ctx, FAMILY_IPV6, service, offsets, is_entry_new);
}

SUBPROGRAM int translate_reply_variant(struct xdp_md *ctx, enum family family,
				       const struct header_offsets *offsets, bool use_old_table,
				       __u32 variant)
{
	if (!is_nat_enabled() || !offsets)
		return VERDICT_CONTINUE;
	struct nat_table table = old_nat_bucket_count && use_old_table ? OLD_NAT_TABLE : NAT_TABLE;
	return family == FAMILY_IPV4 ? translate_reply(ctx, FAMILY_IPV4, offsets, table, variant)
				     : translate_reply(ctx, FAMILY_IPV6, offsets, table, variant);
}

// Returns the NAT_USAGE_* flags of the backend that a reply would be from.
INLINE __u32 get_reply_nat_usage(struct xdp_md *ctx, enum family family,
				 const struct header_offsets *offsets)
{
	const void *flow_ip = get_flow_ip_header(ctx, family, offsets);
	return flow_ip ? get_nat_usage(family, get_flow_source(family, offsets, flow_ip)) : 0;
}

// Tries every index in both tables that may hold the entry of a reply.
SUBPROGRAM int translate_full_path_reply(struct xdp_md *ctx, enum family family,
					 const struct header_offsets *offsets)
{
	if (!offsets)
		return VERDICT_CONTINUE;
	__u32 usage = family == FAMILY_IPV4 ? get_reply_nat_usage(ctx, FAMILY_IPV4, offsets)
					    : get_reply_nat_usage(ctx, FAMILY_IPV6, offsets);
	// The old table is searched last,
	// because it may hold an earlier connection with the same tuple.
#pragma nounroll
	for (__u32 use_old_table = 0; use_old_table <= !!old_nat_bucket_count; use_old_table++) {
#pragma nounroll
		for (__u32 variant = 0; variant <= NAT_PRESERVE_VARIANTS; variant++) {
			if (!(usage & (variant ? NAT_USAGE_PRESERVE_CLIENT : NAT_USAGE_SNAT)))
				continue;
			int verdict = translate_reply_variant(ctx, family, offsets, use_old_table,
							      variant);
			if (verdict != VERDICT_CONTINUE)
				return verdict;
		}
	}
	return VERDICT_CONTINUE;
}
