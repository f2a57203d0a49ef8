// The state machine of a NAT entry, which is updated by packets in both directions. A status is the
// part of nat_entry.state that holds the enum nat_phase and the FIN flags.
#pragma once

#include "../parse/protocols.h"
#include "table.h"

#define NAT_BOTH_FINS (NAT_CLIENT_FIN | NAT_BACKEND_FIN)
// The status of a fully closed connection, which only a SYN can reopen.
#define NAT_TIME_WAIT (NAT_CLOSED | NAT_BOTH_FINS)

// A UDP flow that still has packets this long after its start is treated as an open connection,
// rather than as a single request and response.
#define NAT_UDP_EXCHANGE_TICKS (2 * NAT_TICKS_PER_SECOND)

// With TCP Fast Open, the client's first ACK may also acknowledge up to this many bytes of data.
#define NAT_FIRST_ACK_WINDOW (1 << 14)

INLINE __u32 get_next_udp_status(const struct nat_entry *entry, __u32 status, bool is_from_client,
				 __u64 now)
{
	if (status == NAT_SYN_SENT && !is_from_client)
		return NAT_CLOSED;
	if (status == NAT_CLOSED &&
	    (__s32)(now - entry->sequence_or_start_time) > NAT_UDP_EXCHANGE_TICKS)
		return NAT_OPEN;
	return status;
}

// Returns the status after the segment whose header is in tcp, and records the sequence number of a
// SYN-ACK in entry. A connection opens only when the client acknowledges that number, so a client
// with a spoofed address can never hold an entry that is protected from eviction.
INLINE __u32 advance_tcp_status(struct nat_entry *entry, __u32 status, bool is_from_client,
				const struct tcphdr *tcp)
{
	__u32 flags = get_tcp_flags(tcp) & (TCP_FIN | TCP_SYN | TCP_RST | TCP_ACK);
	__u32 phase = get_nat_phase(status);
	__u32 fins = status & NAT_BOTH_FINS;
	if (likely(phase == NAT_OPEN && flags == TCP_ACK))
		return status;
	if (flags & TCP_FIN)
		fins |= is_from_client ? NAT_CLIENT_FIN : NAT_BACKEND_FIN;
	bool is_half_open = phase == NAT_SYN_SENT || phase == NAT_SYN_RECV;
	if (flags & TCP_RST || fins == NAT_BOTH_FINS)
		return is_half_open ? NAT_TIME_WAIT : NAT_CLOSED | fins;
	if (flags & TCP_SYN) {
		if (is_from_client)
			return status;
		// A SYN-ACK on an open entry means that both ends have restarted, which
		// cancels any FIN.
		if (!is_half_open)
			return phase == NAT_OPEN ? NAT_OPEN : status;
		entry->sequence_or_start_time = bpf_ntohl(tcp->seq) + 1;
		return NAT_SYN_RECV;
	}
	if (!is_from_client)
		return (phase == NAT_RESUMED ? NAT_OPEN : phase) | fins;
	if (phase == NAT_SYN_RECV &&
	    bpf_ntohl(tcp->ack_seq) - entry->sequence_or_start_time < NAT_FIRST_ACK_WINDOW)
		return NAT_OPEN | fins;
	// A client that continues after a RST resumes the connection,
	// because the RST may be spoofed.
	return (phase == NAT_CLOSED ? NAT_RESUMED : phase) | fins;
}

// Updates the status and the time of entry for one packet. tcp is NULL for UDP.
INLINE void update_nat_state(const struct service *service, struct nat_entry *entry, __u64 state,
			     bool is_from_client, const struct tcphdr *tcp, __u64 now)
{
	// Another CPU may be processing a packet of the other direction. The second attempt ensures
	// that neither transition is lost.
#pragma unroll
	for (int attempt = 0; attempt < 2; attempt++) {
		__u32 status = state & (NAT_PHASE_MASK | NAT_BOTH_FINS);
		__u32 next_status = tcp ? advance_tcp_status(entry, status, is_from_client, tcp)
					: get_next_udp_status(entry, status, is_from_client, now);
		__s64 refresh_interval =
			get_nat_phase(status) == NAT_OPEN ? get_nat_refresh_interval(service) : 0;
		if (likely(next_status == status &&
			   get_nat_idle_time(state, now) <= refresh_interval))
			return;
		__u64 actual_state = __sync_val_compare_and_swap(
			&entry->state, state, now << NAT_TIME_SHIFT | next_status);
		if (actual_state == state || get_nat_phase(actual_state) < NAT_OPEN)
			return;
		state = actual_state;
	}
}
