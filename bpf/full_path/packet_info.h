// The state that the stages of the full path share.
//
// The full path is the part of the XDP program that handles every packet that the fast path, which
// is for plain TCP and UDP, cannot.
#pragma once

#include "../conntrack/entry.h"
#include "../forward/punt.h"
#include "../lib/verdict.h"
#include "../parse/ip.h"

// The results of parsing and classifying a packet. It contains no pointers,
// so that it can be passed to subprograms.
struct packet_info {
	struct flow flow;
	struct ip_info ip;
	__u16 l2_length;  // The length of the Ethernet header and its VLAN tags.
	__u16 backend_id; // The backend that the fragment cache or the selection stage has chosen.
	__u8 protocol; // The flow's protocol, which for an ICMP error is that of the quoted packet.
	// The destination address is not a VIP, or is a VIP that is also configured on the host.
	bool is_host_address;
};

// Returns the verdict for a packet that matches no service. It is passed to the host if the host
// owns the destination address. Otherwise it is dropped, because the host might route it back to
// the router that sent it.
INLINE int pass_or_drop(const struct packet_info *info, enum drop_reason reason)
{
	return info->is_host_address ? XDP_PASS : drop_packet(reason);
}

INLINE __u32 get_transport_offset(const struct packet_info *info)
{
	return info->l2_length + info->ip.header_length;
}

INLINE __u32 get_udp_payload_offset(const struct packet_info *info)
{
	return get_transport_offset(info) + sizeof(struct udphdr);
}

// Returns the frame offset at which the IP packet ends.
INLINE __u32 get_packet_end(const struct packet_info *info)
{
	return info->l2_length + info->ip.length;
}

// Punts a fragment that has arrived before the first fragment of its datagram, so that the daemon
// buffers it. If the host owns the destination address, the fragment is also passed to the host:
// its datagram may be for the host, and the daemon cannot deliver it there later.
INLINE int hold_early_fragment(struct xdp_md *ctx, const struct packet_info *info)
{
	struct reinject_metadata *reinjected = get_reinject_metadata(ctx);
	if (reinjected) {
		reinjected->is_early = !reinjected->is_last_attempt;
		return reinjected->is_early ? XDP_DROP : pass_or_drop(info, DROP_ORPHAN_FRAGMENT);
	}
	punt_to_daemon(ctx, PUNT_EARLY_FRAGMENT, info->l2_length, 0);
	return info->is_host_address ? XDP_PASS : XDP_DROP;
}
