// Prevents forwarding loops between hosts that are both balancer and backend.
//
// In mode l2, which rewrites only the MAC addresses, a packet that one such host forwards to
// another still looks like a client's packet. If the second host balanced it again, the packet
// would loop whenever the two hosts select different backends. A packet from the MAC address of
// another backend is therefore delivered locally.
#pragma once

#include "../lib/frame.h"

struct backend_mac_key {
	__u8 mac[ETH_ALEN];
	__u16 service_id;
};

// The set of the other backends of each service in which this host is a backend.
struct {
	HASH_MAP(struct backend_mac_key, __u8, 1 << 18);
} backend_macs SEC(".maps");

// Returns whether the frame's source MAC address is that of another backend of service_id.
SUBPROGRAM int is_from_backend_mac(struct xdp_md *ctx, __u32 service_id)
{
	const struct ethhdr *ethernet = get_frame_bytes(ctx, 0, ETH_HLEN);
	if (!ethernet)
		return false;
	struct backend_mac_key key = {.service_id = service_id};
	__builtin_memcpy(key.mac, ethernet->h_source, ETH_ALEN);
	return bpf_map_lookup_elem(&backend_macs, &key) != NULL;
}
