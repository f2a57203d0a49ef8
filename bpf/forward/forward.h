// Sends a packet to the selected backend, in the direct server return (DSR) modes.
#pragma once

#include "../lib/verdict.h"
#include "encap.h"
#include "punt.h"
#include "select.h"

// Returns the verdict that sends the frame out of the interface ifindex.
INLINE int transmit_frame(const struct xdp_md *ctx, __u32 ifindex)
{
	if (ifindex == ctx->ingress_ifindex)
		return XDP_TX;
	struct reinject_metadata *reinjected = get_reinject_metadata(ctx);
	if (reinjected)
		reinjected->ifindex = ifindex;
	return bpf_redirect(ifindex, 0);
}

// BACKEND_HAIRPIN means that the backend is reached through the balancer's only interface.
INLINE int transmit_to_backend(const struct xdp_md *ctx, const struct backend *backend)
{
	return likely(backend->flags & BACKEND_HAIRPIN) ? XDP_TX
							: transmit_frame(ctx, backend->ifindex);
}

// Counts a new connection if packet is a TCP SYN.
INLINE void count_syn(const struct packet *packet, struct backend_ref backend)
{
	if (unlikely(is_initial_syn(get_packet_tcp_flags(packet)) &&
		     packet->protocol == IPPROTO_TCP))
		count_connection(backend);
}

// Returns an XDP action, or an undeliverable verdict if the packet exceeds the MTU, its TTL has
// expired, or the backend has no next hop.
INLINE int forward_packet(struct xdp_md *ctx, const struct service *service,
			  const struct packet *packet, struct selection selection)
{
	struct backend_ref ref = locate_backend(service, selection.page, selection.backend_id);
	if (unlikely(!ref.page))
		return drop_packet(DROP_NO_BACKEND);
	const struct backend *backend = get_backend(ref);
	__u32 length = get_ip_length(packet->family, packet->ip);
	// The fast path's parser has already rejected low TTLs.
	bool is_ttl_expired = !packet->is_fast_path && get_ip_ttl(packet->family, packet->ip) <= 1;
	// An unused backend record and a backend that is this host both have the MTU 0, so this one
	// test also covers them.
	if (unlikely(length > backend->mtu || is_ttl_expired)) {
		if (backend->flags & BACKEND_LOCAL) {
			count_syn(packet, ref);
			count_forwarded_packet(ref, length);
			return XDP_PASS;
		}
		if (!backend->generation && !backend->mtu)
			return drop_packet(DROP_NO_BACKEND);
		return make_undeliverable_verdict(backend->mtu);
	}

	count_syn(packet, ref);
	decrement_ttl(packet->family, packet->ip);
	if (unlikely(!encapsulate_packet(ctx, packet, backend, selection.entropy)))
		return drop_packet(DROP_NO_HEADROOM);
	count_forwarded_packet(ref, length);
	return transmit_to_backend(ctx, backend);
}
