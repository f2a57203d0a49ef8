// Admission applies a service's source filter (its allow and deny lists), rate limits and QUIC
// routing, before the flow hash selects a backend.
#pragma once

#include "../conntrack/resize.h"
#include "../forward/punt.h"
#include "../forward/quic.h"
#include "filter.h"
#include "rate_limit.h"

#define ADMISSION_FEATURES (SERVICE_SOURCE_FILTER | SERVICE_RATE_LIMIT | SERVICE_QUIC_ROUTING)

// A rejection is a drop reason that is encoded as an otherwise unused backend id. The fragment
// cache stores it like any backend id, so that later fragments are dropped for the same reason.
#define FIRST_REJECTION (FLOW_BACKEND_MASK & ~0xff)
_Static_assert(FIRST_REJECTION >= GROUPS_PER_SERVICE * BACKENDS_PER_GROUP,
	       "a rejection must not be a valid backend id");

INLINE __u32 make_rejection(enum drop_reason reason)
{
	return FIRST_REJECTION + reason;
}

INLINE bool is_rejection(__u64 backend_id)
{
	return backend_id >= FIRST_REJECTION;
}

INLINE enum drop_reason get_rejection_reason(__u64 backend_id)
{
	return backend_id - FIRST_REJECTION;
}

// Returns whether flow has no live entry in the flow table. The result is also true while the flow
// table is full, so that a flood that fills the table does not disable the rate limits.
SUBPROGRAM int is_untracked_flow(const struct service *service, const struct flow *flow)
{
	if (!service || !flow)
		return false;
	__u32 now = get_time();
	struct flow_bucket_indexes indexes = get_bucket_indexes(&flow->key);
	__u64 state;
	return !find_flow_entry(&indexes, &flow->key, &state) ||
	       is_flow_expired(service, state, now);
}

// Returns whether the packet starts a connection, and therefore counts against the rate limits.
INLINE bool is_new_connection(struct xdp_md *ctx, const struct service *service,
			      const struct flow *flow)
{
	if (get_reinject_metadata(ctx))
		return false;
	if (!is_udp_service(service))
		return is_initial_syn(flow->tcp_flags);
	// A UDP service in mode nat has no flow entries; admit_nat_udp_flow limits it instead.
	return service->tracking == TRACKING_ALWAYS && is_untracked_flow(service, flow);
}

// Returns a rejection, the backend id that a QUIC connection id selects, or NO_BACKEND if the flow
// hash must decide. payload_start and payload_end are the frame offsets of the UDP payload.
INLINE __u32 admit_packet(struct xdp_md *ctx, struct service *service, const struct flow *flow,
			  __u32 payload_start, __u32 payload_end)
{
	enum drop_reason reason = check_source_filter(service, &flow->key.client);
	if (reason != DROP_NONE)
		return make_rejection(reason);
	// QUIC routing is skipped for an ICMP error: it quotes a server's packet, whose destination
	// connection id was chosen by the client and does not identify a backend.
	if (flow->is_quoted)
		return NO_BACKEND;
	__u32 quic_match = NO_BACKEND;
	if (service->features & SERVICE_QUIC_ROUTING)
		quic_match = match_quic_route(ctx, service, payload_start, payload_end);
	if (is_established_quic_match(quic_match))
		return quic_match;
	migrate_flow_if_resizing(&flow->key);
	if (service->features & SERVICE_RATE_LIMIT && is_new_connection(ctx, service, flow)) {
		reason = apply_rate_limits(service, &flow->key.client);
		if (reason != DROP_NONE)
			return make_rejection(reason);
	}
	__u32 backend_id = get_quic_match_backend(quic_match);
	if (backend_id != NO_BACKEND && service->tracking == TRACKING_ALWAYS)
		return route_quic_handshake(service, flow, backend_id);
	return backend_id;
}

// Applies the rate limits to a UDP packet that has no NAT entry. Returns the reason to drop it, or
// DROP_NONE. payload_start and payload_end are the frame offsets of the UDP payload.
INLINE enum drop_reason admit_nat_udp_flow(struct xdp_md *ctx, const struct service *service,
					   const union address *client, __u32 payload_start,
					   __u32 payload_end)
{
	if (!(service->features & SERVICE_RATE_LIMIT) || !is_udp_service(service) ||
	    get_reinject_metadata(ctx))
		return DROP_NONE;
	// A QUIC connection that migrates to a new address is not a new connection.
	if (service->features & SERVICE_QUIC_ROUTING &&
	    is_established_quic_match(match_quic_route(ctx, service, payload_start, payload_end)))
		return DROP_NONE;
	return apply_rate_limits(service, client);
}
