// The result of a pipeline stage. BPF subprograms can return only a scalar,
// so it is an int that holds one of:
//
//   - an XDP action (XDP_PASS, XDP_DROP, ...), which is final and never negative;
//   - VERDICT_CONTINUE;
//   - a value from make_undeliverable_verdict.
#pragma once

#include "base.h"

// The stage has not decided, and the next stage must run.
#define VERDICT_CONTINUE (-1)

// Returns the verdict for a packet that is larger than mtu, or whose TTL has expired. An mtu of 0
// means that there is no next hop. The XDP program's entry point passes such a packet to
// handle_mtu_or_ttl, which needs more of the 512-byte BPF stack than a nested function has left.
INLINE int make_undeliverable_verdict(__u32 mtu)
{
	return VERDICT_CONTINUE - 1 - (int)mtu;
}

INLINE bool is_undeliverable(int verdict)
{
	return verdict < VERDICT_CONTINUE;
}

// Returns the mtu that was passed to make_undeliverable_verdict.
INLINE __u32 get_verdict_mtu(int verdict)
{
	return (__u32)(VERDICT_CONTINUE - 1 - verdict) & 0xffff;
}
