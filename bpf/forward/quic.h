// Routes QUIC packets by the server id in their destination connection id, which has the
// unencrypted format of QUIC-LB. Only the version-independent fields of QUIC (RFC 8999) are read.
#pragma once

#include "../conntrack/tracking.h"

// This bit of the first byte is set in a long header, which only handshake packets have.
#define QUIC_LONG_HEADER 0x80
// The offset of the destination connection id's length in a long header.
#define QUIC_ID_LENGTH_OFFSET 5
// The first byte of a connection id has the config id in its upper three bits. Routing ignores the
// lower five bits, which this mask selects.
#define QUIC_LENGTH_MASK 0x1f

// The prefix of the connection ids that belong to one backend.
struct quic_route {
	__u32 service_id;
	__u8 format; // The config id, and in the bits of QUIC_LENGTH_MASK the server id's length.
	__u8 server_id[15]; // Padded with zeros.
};

// The value is a backend id.
struct {
	HASH_MAP(struct quic_route, __u16, 1 << 18);
} quic_routes SEC(".maps");

// The result of match_quic_route is a backend id, plus this flag if the packet has a long header.
#define QUIC_MATCH_HANDSHAKE (1 << 15)

INLINE __u32 get_quic_match_backend(__u32 match)
{
	return match & ~QUIC_MATCH_HANDSHAKE;
}

// Returns whether match comes from a short header, and therefore from an established connection.
INLINE bool is_established_quic_match(__u32 match)
{
	return match != NO_BACKEND && !(match & QUIC_MATCH_HANDSHAKE);
}

// Looks up the connection id in the UDP payload from the frame offset start to the frame offset
// end. Returns NO_BACKEND if the id identifies no backend, or a backend that is down.
SUBPROGRAM int match_quic_route(struct xdp_md *ctx, const struct service *service, __u32 start,
				__u32 end)
{
	const __u8 *first_byte = get_frame_bytes(ctx, start, 1);
	if (!first_byte || !service)
		return NO_BACKEND;
	__u32 id_offset = start + 1;
	__u32 handshake_flag = 0;
	if (*first_byte & QUIC_LONG_HEADER) {
		const __u8 *id_length = get_frame_bytes(ctx, start + QUIC_ID_LENGTH_OFFSET, 1);
		if (!id_length)
			return NO_BACKEND;
		id_offset = start + QUIC_ID_LENGTH_OFFSET + 1;
		end = min(end, id_offset + *id_length);
		handshake_flag = QUIC_MATCH_HANDSHAKE;
	}
	struct quic_route route = {.service_id = service->node.id};
	__u64 prefix_length = 1 + BOUNDED_INDEX(sizeof(route.server_id) + 1,
						READ_ONCE(service->server_id_length));
	if (id_offset + prefix_length > end ||
	    bpf_xdp_load_bytes(ctx, id_offset, &route.format, prefix_length))
		return NO_BACKEND;
	route.format = (route.format & ~QUIC_LENGTH_MASK) | (prefix_length - 1);
	const __u16 *routed_id = bpf_map_lookup_elem(&quic_routes, &route);
	if (!routed_id)
		return NO_BACKEND;
	__u32 backend_id = *routed_id;
	const struct backend *backend =
		find_backend(service, get_service_page(service), backend_id);
	if (!backend || !backend->generation || backend->flags & BACKEND_DOWN)
		return NO_BACKEND;
	return backend_id | handshake_flag;
}

// Selects the backend for a handshake packet whose connection id identifies backend_id.
//
// A client chooses its first connection id at random, so the id may match a backend by chance. A
// valid flow entry therefore takes precedence, and the result is then NO_BACKEND. A flow without an
// entry is bound to backend_id, so that the rest of its handshake reaches the same backend.
SUBPROGRAM int route_quic_handshake(struct service *service, const struct flow *flow,
				    __u32 backend_id)
{
	if (!service || !flow)
		return NO_BACKEND;
	struct flow_bucket_indexes indexes = get_bucket_indexes(&flow->key);
	struct flow_lookup_result lookup = {
		.page = get_service_page(service), .indexes = &indexes, .now = get_time()};
	if (!lookup.page)
		return NO_BACKEND;
	lookup.entry = find_flow_entry(&indexes, &flow->key, &lookup.state);
	if (lookup.entry &&
	    is_entry_valid(service, lookup.page, flow->tcp_flags, lookup.state, lookup.now))
		return NO_BACKEND;
	record_flow(service, flow, &lookup, FLOW_FREE, backend_id, FLOW_OPTIONAL_WAYS);
	return backend_id;
}
