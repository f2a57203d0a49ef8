// Punts to the slow path, in the user-space daemon, the work that one run of the program cannot do.
// The daemon buffers a fragment that arrived early, or fragments an oversized packet. It then
// reinjects the result into the program, and transmits the output.
#pragma once

#include "../lib/counters.h"
#include "../lib/event_limit.h"
#include "../parse/ip.h"

// This is a ring buffer, because Debian and Ubuntu restrict perf buffers to CAP_SYS_ADMIN.
struct {
	RING_BUFFER_MAP(4 << 20);
} punt_events SEC(".maps");

// Element 0 is nonzero while the daemon is reading punt_events.
struct {
	ARRAY_MAP(__u32, 1);
} punt_enabled SEC(".maps");

// The verifier accepts only a constant size for a ring buffer record, so each record reserves the
// smallest of these sizes, in bytes, that holds its frame.
#define PUNT_STANDARD_FRAME_SIZE 1600
#define PUNT_JUMBO_FRAME_SIZE    9600
#define PUNT_MAX_FRAME_SIZE      65600

// Returns NULL unless the daemon has reinjected the frame. No driver sets XDP metadata.
INLINE struct reinject_metadata *get_reinject_metadata(const struct xdp_md *ctx)
{
	struct reinject_metadata *metadata = LOAD_CONTEXT_POINTER(ctx, data_meta);
	return (void *)(metadata + 1) <= get_frame_start(ctx) ? metadata : NULL;
}

// Writes event and then event->frame_length bytes of the frame. frame_capacity must be a constant.
INLINE bool write_punt_record(struct xdp_md *ctx, const struct punt_event *event,
			      __u32 frame_capacity)
{
	struct punt_event *record =
		bpf_ringbuf_reserve(&punt_events, sizeof(*record) + frame_capacity, 0);
	if (!record)
		return false;
	*record = *event;
	if (event->frame_length)
		bpf_xdp_load_bytes(ctx, 0, record + 1,
				   BOUNDED_INDEX(frame_capacity, event->frame_length - 1) + 1);
	bpf_ringbuf_submit(record, 0);
	return true;
}

// Returns false if the daemon is not reading, the ring buffer is full,
// or the rate limit is reached.
INLINE bool send_punt_event(struct xdp_md *ctx, const struct punt_event *event)
{
	const __u32 *is_enabled = lookup_array(&punt_enabled, 0);
	if (!is_enabled || !*is_enabled || !allow_event(event->reason))
		return false;
	if (event->frame_length <= PUNT_STANDARD_FRAME_SIZE)
		return write_punt_record(ctx, event, PUNT_STANDARD_FRAME_SIZE);
	if (event->frame_length <= PUNT_JUMBO_FRAME_SIZE)
		return write_punt_record(ctx, event, PUNT_JUMBO_FRAME_SIZE);
	return write_punt_record(ctx, event, PUNT_MAX_FRAME_SIZE);
}

// Sends a copy of the frame to the daemon, counts the outcome, and returns XDP_DROP.
SUBPROGRAM int punt_to_daemon(struct xdp_md *ctx, enum punt_reason reason, __u32 l2_length,
			      __u32 mtu)
{
	struct punt_event event = {
		.reason = reason,
		.mtu = mtu,
		.l2_length = l2_length,
		.frame_length = bpf_xdp_get_buff_len(ctx),
	};
	if (!send_punt_event(ctx, &event))
		return drop_packet(DROP_SLOW_PATH_BUSY);
	increment_counter(&handled,
			  reason == PUNT_OVERSIZE ? HANDLED_OVERSIZE_SPLIT : HANDLED_FRAGMENT_HELD);
	return XDP_DROP;
}

// Returns whether a packet is IP-in-IP or GUE. ports is the first 32 bits of its transport header.
INLINE bool is_tunnel_packet(__u8 protocol, __u32 ports)
{
	bool is_gue = protocol == IPPROTO_UDP && ports >> 16 == bpf_htons(GUE_PORT);
	return is_gue || protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6;
}

// Notifies the daemon of the path MTU that an ICMP error has reported for the tunnel from source to
// backend (RFC 2003, section 5). The daemon verifies that the tunnel is one of its own.
SUBPROGRAM int report_tunnel_mtu(__u32 mtu, const union address *source,
				 const union address *backend)
{
	if (!source || !backend)
		return 0;
	struct punt_event event = {
		.reason = PUNT_PATH_MTU, .mtu = mtu, .source = *source, .backend = *backend};
	send_punt_event(NULL, &event); // An event without a frame needs no context.
	return 0;
}
