// Predicts whether a backend will accept a SYN from a recently used SNAT port.
//
// A backend keeps a closed connection in TIME-WAIT for a minute. During that time it accepts a SYN
// with the same tuple only if the SYN's timestamp or sequence number is ahead of the old connection
// (RFC 6191). For a different client that is a matter of chance, so a NAT entry records the
// sequence number and the timestamp of its client's FIN.
#pragma once

#include "../lib/frame.h"
#include "../lib/verifier.h"
#include "../parse/protocols.h"

// Linux's TIME-WAIT of 60 seconds, plus a margin.
#define TIME_WAIT_SECONDS 62

#define TCP_OPTION_NOP        1
#define TCP_OPTION_TIMESTAMPS 8
// The number of TCP options that are searched for a timestamp.
#define MAX_TCP_OPTIONS 8

// Returns a 32-bit summary of the TCP segment at offset. Its upper half is the upper half of
// the sequence number. Its lower half is the upper half of the timestamp, and is 0 only if
// there is no timestamp.
SUBPROGRAM int get_sequence_summary(struct xdp_md *ctx, __u32 offset)
{
	const struct tcphdr *tcp = get_frame_bytes(ctx, offset, sizeof(*tcp));
	if (!tcp)
		return 0;
	__u32 summary = bpf_ntohl(tcp->seq) & 0xffff0000;
	__u32 options_end = offset + tcp->doff * 4;
	offset += sizeof(*tcp);
#pragma nounroll
	for (int i = 0; i < MAX_TCP_OPTIONS && offset < options_end; i++) {
		const __u8 *option = get_frame_bytes(ctx, offset, 4);
		if (!option)
			break;
		if (option[0] == TCP_OPTION_TIMESTAMPS)
			return summary | ((option[2] << 8 | option[3]) ?: 1);
		offset = clear_verifier_bounds(offset +
					       (option[0] == TCP_OPTION_NOP ? 1 : option[1]));
	}
	return summary;
}

// Returns whether a SYN is ahead of the FIN of an earlier connection. Both parameters are results
// of get_sequence_summary. Sequence numbers need a margin, because the FIN may have carried data.
INLINE bool is_syn_after_fin(__u32 syn_summary, __u32 fin_summary)
{
	bool both_have_timestamps = (__u16)syn_summary && (__u16)fin_summary;
	if (both_have_timestamps)
		return (__s16)(syn_summary - fin_summary) >= 0;
	return (__s16)((syn_summary >> 16) - (fin_summary >> 16)) > 1;
}
