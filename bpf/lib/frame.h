// Bounds-checked access to the frame that the XDP program is processing.
#pragma once

#include "base.h"

// A header at a larger offset is treated as truncated.
#define MAX_HEADER_OFFSET 8192

// LOAD_CONTEXT_POINTER loads a pointer field of struct xdp_md. The fields are declared as __u32, so
// clang may copy them with 32-bit moves, which the verifier treats as producing a scalar.
#define LOAD_CONTEXT_POINTER(ctx, field)                                                           \
	({                                                                                         \
		void *pointer;                                                                     \
		asm volatile("%0 = *(u32 *)(%1 + %2)"                                              \
			     : "=r"(pointer)                                                       \
			     : "r"(ctx), "i"(__builtin_offsetof(struct xdp_md, field)));           \
		pointer;                                                                           \
	})

INLINE void *get_frame_start(const struct xdp_md *ctx)
{
	return LOAD_CONTEXT_POINTER(ctx, data);
}

// Returns the end of the frame's first buffer. A jumbo frame may continue in further buffers.
INLINE void *get_frame_end(const struct xdp_md *ctx)
{
	return LOAD_CONTEXT_POINTER(ctx, data_end);
}

INLINE __u64 count_bytes_between(const void *start, const void *end)
{
	long byte_count = end - start;
	// Stops clang from reordering the arithmetic into a form that the verifier rejects.
	barrier_var(byte_count);
	return byte_count;
}

// Returns a pointer to size bytes at offset, or NULL if the frame's first buffer is too short.
INLINE void *get_frame_bytes(const struct xdp_md *ctx, __u64 offset, __u32 size)
{
	// The barriers stop clang from checking one register and then using a copy of it.
	barrier_var(offset);
	if (offset > MAX_HEADER_OFFSET)
		return NULL;
	void *start = get_frame_start(ctx) + offset;
	barrier_var(start);
	if (start + size > get_frame_end(ctx))
		return NULL;
	// Removes the caller's comparison of a packet pointer with NULL, which Linux 6.1 rejects.
	__builtin_assume(start != NULL);
	return start;
}

// Returns whether the frame has at least length bytes, counting all of its buffers.
INLINE bool has_frame_length(struct xdp_md *ctx, __u32 length)
{
	return count_bytes_between(get_frame_start(ctx), get_frame_end(ctx)) >= length ||
	       bpf_xdp_get_buff_len(ctx) >= length;
}
