// Computes the Internet checksum over a range of the frame. Only ICMP errors and some GUE packets
// need this; all other checksums are updated incrementally.
#pragma once

#include "checksum.h"
#include "frame.h"

#define CHECKSUM_CHUNK_SIZE 64
// The number of chunks that are read without a helper call. It covers a 1,500-byte packet.
#define MAX_DIRECT_CHUNKS 24

struct checksum_state {
	struct xdp_md *ctx;
	__u32 offset, end; // The range that is not yet included in sum.
	__u64 sum;
};

// The bpf_loop callback that adds the chunk at index, which may be partial, to state->sum.
static long add_chunk(__u32 index, struct checksum_state *state)
{
	__u32 chunk[CHECKSUM_CHUNK_SIZE / 4] = {};
	__u32 offset = state->offset + index * CHECKSUM_CHUNK_SIZE;
	// Clamping size - 1 rather than size proves to Linux 6.1 that the size is not 0.
	__u64 last_byte = state->end - offset - 1;
	barrier_var(last_byte);
	if (last_byte >= CHECKSUM_CHUNK_SIZE)
		last_byte = CHECKSUM_CHUNK_SIZE - 1;
	if (!bpf_xdp_load_bytes(state->ctx, offset, chunk, last_byte + 1))
		state->sum += sum_words(chunk, sizeof(chunk));
	return 0;
}

// Returns the 16-bit one's-complement sum of length bytes at offset, which may span buffers.
SUBPROGRAM int sum_frame_bytes(struct xdp_md *ctx, __u32 offset, __u32 length)
{
	struct checksum_state state = {.ctx = ctx, .offset = offset, .end = offset + length};
	const void *chunk = get_frame_bytes(ctx, offset, 0);
	const void *buffer_end = get_frame_end(ctx);
	for (int i = 0; chunk && i < MAX_DIRECT_CHUNKS; i++) {
		if (state.end - state.offset < CHECKSUM_CHUNK_SIZE ||
		    chunk + CHECKSUM_CHUNK_SIZE > buffer_end)
			break;
		state.sum += sum_words(chunk, CHECKSUM_CHUNK_SIZE);
		state.offset += CHECKSUM_CHUNK_SIZE;
		chunk += CHECKSUM_CHUNK_SIZE;
	}
	__u32 remaining = state.end - state.offset;
	bpf_loop((remaining + CHECKSUM_CHUNK_SIZE - 1) / CHECKSUM_CHUNK_SIZE, add_chunk, &state, 0);
	return (__u16)~fold_checksum(state.sum);
}
