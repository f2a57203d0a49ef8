// Sends the packets that match a capture's filter to the daemon, each as a sample: a copy of the
// frame and its capture_metadata.
#pragma once

#include "../forward/punt.h"
#include "trace.h"

// The time, in seconds on the program's clock, at which the capture stops. The daemon keeps
// extending it, so that a capture stops soon after the daemon exits.
struct {
	ARRAY_MAP(__u32, 1);
} capture_deadline SEC(".maps");

// The daemon enlarges this ring buffer when it loads the capture program.
struct {
	RING_BUFFER_MAP(1 << 16);
} samples SEC(".maps");

// Counts the samples that exceeded the rate limit or did not fit in the ring buffer.
struct {
	PER_CPU_ARRAY_MAP(__u64, 1);
} samples_lost SEC(".maps");

// Resets the current CPU's sample for a new packet. Returns false if the deadline has passed; the
// sample's ifindex is then 0, which disables trace_arrival.
SUBPROGRAM int begin_sample(struct xdp_md *ctx)
{
	struct capture_sample *sample = get_sample();
	const __u32 *deadline = lookup_array(&capture_deadline, 0);
	if (!sample || !deadline)
		return false;
	bool is_running = get_time() < READ_ONCE(*deadline);
	sample->metadata = (struct capture_metadata){
		.ifindex = is_running ? ctx->ingress_ifindex : 0,
		.reinjected = get_reinject_metadata(ctx) != NULL,
	};
	return is_running;
}

// filter_address must stay volatile, or clang would assume that it has its initial value of 0.
INLINE bool matches_filter_address(const union address *address,
				   const volatile union address *filter_address)
{
	return !((address->half[0] ^ filter_address->half[0]) |
		 (address->half[1] ^ filter_address->half[1]));
}

INLINE bool matches_filter_client(const struct capture_metadata *metadata)
{
	union address network = {
		.half[0] = metadata->client.half[0] & active_filter.client_mask.half[0],
		.half[1] = metadata->client.half[1] & active_filter.client_mask.half[1],
	};
	return matches_filter_address(&network, &active_filter.client);
}

INLINE bool matches_filter_service(const struct capture_metadata *metadata)
{
	if (!matches_filter_address(&metadata->vip, &active_filter.vip))
		return false;
	// A packet that was dropped before the service lookup matches every service on its VIP.
	if (!metadata->protocol)
		return metadata->dropped;
	return metadata->protocol == active_filter.protocol &&
	       metadata->first_port == active_filter.first_port &&
	       metadata->last_port == active_filter.last_port;
}

INLINE bool should_capture(const struct capture_metadata *metadata)
{
	return metadata->has_vip && matches_filter_client(metadata) &&
	       (!active_filter.protocol || matches_filter_service(metadata)) &&
	       (!active_filter.match_backend ||
		matches_filter_address(&metadata->backend, &active_filter.backend)) &&
	       (!active_filter.dropped_only || metadata->dropped) &&
	       (!active_filter.match_drop_reason ||
		metadata->drop_reason == active_filter.drop_reason) &&
	       (!active_filter.sample_interval ||
		bpf_get_prandom_u32() % active_filter.sample_interval == 0);
}

// Sends the current CPU's sample to the daemon if it matches the filter. action is the XDP action.
SUBPROGRAM int send_sample(int action)
{
	struct capture_sample *sample = get_sample();
	if (!sample || !sample->metadata.captured_length || !should_capture(&sample->metadata))
		return 0;
	sample->metadata.verdict = action;
	sample->metadata.time = bpf_ktime_get_ns();
	__u64 size = sizeof(sample->metadata) +
		     BOUNDED_INDEX(MAX_SNAP_LENGTH + 1, sample->metadata.captured_length);
	// Under a flood, the rate limit keeps the CPUs from contending for the ring buffer's lock.
	if (!allow_event(EVENT_CAPTURE_SAMPLE) || bpf_ringbuf_output(&samples, sample, size, 0))
		increment_counter(&samples_lost, 0);
	return 0;
}
