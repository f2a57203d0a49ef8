// The life cycle of a flow entry: its phases, its expiry, and when a packet must go to the entry's
// backend. The rule numbers refer to docs/tracking.md.
//
// An entry binds a flow to a backend. It is protected, which means that no other flow can evict it,
// until it has been idle for a time that depends on its phase.
#pragma once

#include "../lib/clock.h"
#include "../lib/service.h"
#include "../parse/protocols.h"
#include "flow_table.h"

// The entry of an active flow is rewritten only this many times per idle timeout, rather than every
// second. It may therefore outlive the idle timeout by one refresh interval.
#define FLOW_REFRESH_DIVISOR 64

// Carries to the daemon the entries that it must send to its cluster peers immediately.
struct {
	RING_BUFFER_MAP(1 << 20);
} flow_events SEC(".maps");

// The properties of a packet that connection tracking uses.
struct flow {
	struct flow_key key;
	__u32 slot; // The flow's hash bucket, as an index in page.slot_owners.
	__u8 tcp_flags;
	// The packet is an ICMP error, and key is the flow that it quotes. An ICMP error goes to
	// the backend in that flow's entry, but never creates or refreshes an entry (rule 9).
	bool is_quoted;
};

// Returns the idle time, in seconds, for which an entry in phase cannot be evicted (rule 8).
INLINE __u32 get_protection_time(const struct service *service, enum flow_phase phase)
{
	__u32 idle_timeout = service->idle_timeout;
	if (likely(phase == FLOW_OPEN))
		return idle_timeout;
	if (phase == FLOW_ONE_PACKET)
		return min(idle_timeout, FLOW_ONE_PACKET_TIMEOUT);
	return min(idle_timeout,
		   phase == FLOW_CLOSED ? FLOW_CLOSED_TIMEOUT : FLOW_HALF_OPEN_TIMEOUT);
}

// Returns the earliest end of protection for an entry that matches a packet at the time now. The
// extra second compensates for the fraction by which now is rounded down.
INLINE __u32 compute_protected_until(const struct service *service, enum flow_phase phase,
				     __u32 now)
{
	return now + get_protection_time(service, phase) + 1;
}

INLINE bool is_flow_expired(const struct service *service, __u64 state, __u32 now)
{
	__u64 protected_until = get_flow_protected_until(state);
	if (likely(now < protected_until))
		return false;
	return !is_flow_evictable(state) ||
	       now >= protected_until + service->idle_timeout -
			       get_protection_time(service, get_flow_phase(state));
}

INLINE bool is_open_phase(enum flow_phase phase)
{
	return phase == FLOW_OPEN || phase == FLOW_SYNCED;
}

// Returns an entry's phase after the packet that flow describes. old_phase is FLOW_FREE for a new
// flow.
INLINE enum flow_phase get_next_flow_phase(const struct service *service, const struct flow *flow,
					   enum flow_phase old_phase)
{
	if (is_udp_service(service))
		return old_phase == FLOW_FREE ? FLOW_ONE_PACKET : FLOW_OPEN;
	if (old_phase == FLOW_CLOSED || flow->tcp_flags & (TCP_FIN | TCP_RST))
		return FLOW_CLOSED;
	return is_initial_syn(flow->tcp_flags) && !is_open_phase(old_phase) ? FLOW_HALF_OPEN
									    : FLOW_OPEN;
}

// Returns whether cluster peers must be notified immediately that a flow has opened, has closed, or
// has become active after an idle period. A SYN alone is not sent, so that a SYN flood does not
// spread.
INLINE bool needs_sync(const struct service *service, __u64 old_state, enum flow_phase phase,
		       __u32 protected_until)
{
	enum flow_phase old_phase = get_flow_phase(old_state);
	if (is_open_phase(phase) != is_open_phase(old_phase))
		return true;
	// A FLOW_SYNCED entry comes from a peer, and its protection already includes one
	// synchronization interval.
	__u32 sync_interval =
		old_phase == FLOW_OPEN ? service->idle_timeout / FLOW_SYNCS_PER_TIMEOUT : 0;
	return phase == FLOW_OPEN &&
	       protected_until > get_flow_protected_until(old_state) + sync_interval + 1;
}

// Updates the phase and the protection time of entry for the packet that flow describes.
INLINE void refresh_flow_entry(const struct service *service, const struct flow *flow,
			       struct flow_entry *entry, __u64 state, __u32 now)
{
	enum flow_phase phase = get_next_flow_phase(service, flow, get_flow_phase(state));
	__u32 protected_until = compute_protected_until(service, phase, now);
	__u32 refresh_interval =
		phase == FLOW_OPEN ? service->idle_timeout / FLOW_REFRESH_DIVISOR : 0;
	if (likely(phase == get_flow_phase(state) &&
		   (__u32)get_flow_protected_until(state) - protected_until <= refresh_interval))
		return;
	__u64 new_state =
		make_flow_state(protected_until + refresh_interval, get_flow_generation(state),
				get_flow_backend(state), phase);
	swap_flow_state(entry, state, new_state);
	if (cluster_enabled && needs_sync(service, state, phase, protected_until))
		bpf_ringbuf_output(&flow_events, entry, sizeof(*entry), 0);
}

// Returns whether backend must receive no new TCP connections and no UDP packets. A UDP flow never
// closes, so it is moved off a draining backend after one idle timeout.
INLINE bool is_backend_unavailable(const struct service *service, const struct backend *backend,
				   __u32 now)
{
	if (backend->flags & BACKEND_DOWN)
		return true;
	return is_udp_service(service) && backend->flags & BACKEND_DRAINING &&
	       now > backend->draining_since + service->idle_timeout;
}

// Returns whether a packet with tcp_flags must go to the backend in the entry's state.
INLINE bool is_entry_valid(const struct service *service, struct page *page, __u8 tcp_flags,
			   __u64 state, __u32 now)
{
	// The entry is invalid once its backend is removed, even if the id is reused (rule 6).
	const struct backend *backend = find_backend(service, page, get_flow_backend(state));
	if (!backend || backend->generation != get_flow_generation(state))
		return false;
	if (is_flow_expired(service, state, now))
		return false;
	if (is_udp_service(service))
		return !is_backend_unavailable(service, backend, now);
	// A SYN starts a new flow if the old flow is closed or its backend is down (rule 7).
	if (is_initial_syn(tcp_flags))
		return get_flow_phase(state) != FLOW_CLOSED &&
		       !is_backend_unavailable(service, backend, now);
	return true;
}

// Refreshes entry and returns its backend id, or returns NO_BACKEND if entry is NULL or invalid.
INLINE __u32 follow_flow_entry(const struct service *service, struct page *page,
			       const struct flow *flow, struct flow_entry *entry, __u64 state,
			       __u32 now)
{
	if (unlikely(!entry || !is_entry_valid(service, page, flow->tcp_flags, state, now)))
		return NO_BACKEND;
	if (!flow->is_quoted)
		refresh_flow_entry(service, flow, entry, state, now);
	return get_flow_backend(state);
}
