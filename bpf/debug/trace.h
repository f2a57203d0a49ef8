// Records what each stage decides about a packet, for the packet capture in capture.h. The daemon
// sets capture_enabled only in the program that it loads for a capture; the verifier removes this
// code from the normal program.
#pragma once

#include "../lib/service.h"
#include "../parse/ip.h"

const volatile bool capture_enabled;

#define MAX_SNAP_LENGTH 9216

// The decisions about one packet. Fields that do not apply are 0.
struct capture_metadata {
	__u64 time;                        // CLOCK_MONOTONIC, in nanoseconds.
	union address source, destination; // From the packet's IP header.
	union address vip, backend;
	// client and ports identify the flow. For an ICMP error they come from the quoted packet.
	union address client;
	__u32 ports;
	__u32 ifindex;
	__u32 length, captured_length; // The sizes of the frame and of its copy, in bytes.
	// first_port, last_port and protocol identify the service on vip.
	__u16 first_port, last_port;
	__u8 protocol;
	__u8 ip_protocol, tcp_flags; // From the packet's own headers.
	bool is_fragment;
	__u8 verdict;     // The XDP action.
	__u8 drop_reason; // Valid if dropped is set.
	bool dropped, has_vip, has_backend;
	bool is_reply;   // The packet is from a backend in mode nat.
	bool reinjected; // The packet is from the daemon's slow path.
};
EXPORT_TYPE(struct, capture_metadata);

struct capture_sample {
	struct capture_metadata metadata;
	__u8 frame[MAX_SNAP_LENGTH];
};

// The sample of the packet that each CPU is processing.
struct {
	PER_CPU_ARRAY_MAP(struct capture_sample, 1);
} sample_scratch SEC(".maps");

// Selects the packets to capture. A field that is 0 matches every packet.
struct capture_filter {
	union address client, client_mask;
	union address vip, backend;
	__u32 sample_interval; // One in this many matching packets is captured, at random.
	__u32 snap_length;     // The maximum number of bytes that are copied of each frame.
	// If protocol is not 0, then vip, first_port, last_port and protocol select a service.
	__u16 first_port, last_port;
	__u8 protocol;
	__u8 drop_reason;
	bool match_backend, dropped_only, match_drop_reason;
};
EXPORT_TYPE(struct, capture_filter);

const volatile struct capture_filter active_filter;

// Returns the current CPU's sample, or NULL if this is not the capture program.
INLINE struct capture_sample *get_sample(void)
{
	static const __u32 zero; // A static key uses none of the caller's stack.
	return capture_enabled ? bpf_map_lookup_elem(&sample_scratch, &zero) : NULL;
}

// Copies the frame into the sample, and must run before the frame is modified. A frame for which
// this function is not called is not captured.
SUBPROGRAM int trace_arrival(struct xdp_md *ctx, const struct ip_info *ip, bool is_for_vip)
{
	struct capture_sample *sample = get_sample();
	if (!sample || !sample->metadata.ifindex || !ip)
		return 0;
	struct capture_metadata *metadata = &sample->metadata;
	metadata->source = ip->source;
	metadata->destination = ip->destination;
	metadata->client = ip->source;
	metadata->vip = ip->destination;
	metadata->has_vip = is_for_vip;
	metadata->ip_protocol = ip->protocol;
	metadata->is_fragment = is_fragment(ip);
	metadata->length = bpf_xdp_get_buff_len(ctx);
	// Bounding size - 1 proves to Linux 6.1 that size is neither 0 nor too large.
	__u64 size = BOUNDED_INDEX(MAX_SNAP_LENGTH,
				   min(metadata->length, active_filter.snap_length) - 1) +
		     1;
	if (!bpf_xdp_load_bytes(ctx, 0, sample->frame, size))
		metadata->captured_length = size;
	return 0;
}

// backend may be NULL or an empty record.
INLINE void set_service_and_backend(struct capture_metadata *metadata,
				    const struct service *service, const struct backend *backend)
{
	metadata->vip = service->node.address;
	metadata->has_vip = true;
	metadata->protocol = service->protocol;
	metadata->first_port = service->first_port;
	metadata->last_port = service->last_port;
	if (backend && backend->generation) {
		metadata->backend = backend->address;
		metadata->has_backend = true;
	}
}

// Records the flow key, and the selected backend. service is NULL if no service matches the packet.
SUBPROGRAM int trace_selection(const struct service *service, __u32 backend_id,
			       const struct flow_key *key, __u8 tcp_flags)
{
	struct capture_sample *sample = get_sample();
	if (!sample || !key)
		return 0;
	struct capture_metadata *metadata = &sample->metadata;
	metadata->client = key->client;
	metadata->ports = key->ports;
	metadata->tcp_flags = tcp_flags;
	if (service)
		set_service_and_backend(
			metadata, service,
			find_backend(service, get_service_page(service), backend_id));
	return 0;
}

// Records the NAT entry that a packet in either direction uses. This overrides trace_selection.
INLINE void trace_nat_entry(const struct service *service, const struct backend *backend,
			    const struct flow_key *key, bool is_reply)
{
	struct capture_sample *sample = get_sample();
	if (!sample)
		return;
	set_service_and_backend(&sample->metadata, service, backend);
	sample->metadata.client = key->client;
	sample->metadata.ports = key->ports;
	sample->metadata.is_reply = is_reply;
}

INLINE void trace_drop(enum drop_reason reason)
{
	struct capture_sample *sample = get_sample();
	if (!sample)
		return;
	sample->metadata.dropped = true;
	sample->metadata.drop_reason = reason;
}
