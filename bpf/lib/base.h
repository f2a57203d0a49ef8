// Kernel headers, compiler hints and map helpers that every other file uses.
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline

// SUBPROGRAM marks a global BPF function. The verifier checks such a function once, independently
// of its callers, whereas it checks inline code again for each distinct state that reaches it. As a
// restriction, the function must test its pointer parameters for NULL, cannot follow pointers that
// are stored in them, and can return only a scalar.
#define SUBPROGRAM __attribute__((noinline))

#define likely(x)   __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define min(a, b)   ((a) < (b) ? (a) : (b))

// READ_ONCE loads a value that another CPU or the daemon may change concurrently.
#define READ_ONCE(x) (*(const volatile typeof(x) *)&(x))

// KEEP_IN_MEMORY makes clang store a local variable now, and reload it when it is next needed. This
// saves BPF stack: variables with separate lifetimes share space, but register spills do not share
// space with variables.
#define KEEP_IN_MEMORY(variable) asm volatile("" : : "r"(&(variable)) : "memory")

// EXPORT_TYPE puts a type that no map declares into the object's BTF, for the Go code to read.
#define EXPORT_TYPE(kind, name) const kind name *const export_##name __attribute__((unused))

#define ARRAY_MAP(value_type, entry_count)                                                         \
	__uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
	__uint(max_entries, entry_count);                                                          \
	__type(key, __u32);                                                                        \
	__type(value, value_type)

#define PER_CPU_ARRAY_MAP(value_type, entry_count)                                                 \
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                                   \
	__uint(max_entries, entry_count);                                                          \
	__type(key, __u32);                                                                        \
	__type(value, value_type)

#define HASH_MAP(key_type, value_type, entry_count)                                                \
	__uint(type, BPF_MAP_TYPE_HASH);                                                           \
	__uint(map_flags, BPF_F_NO_PREALLOC);                                                      \
	__uint(max_entries, entry_count);                                                          \
	__type(key, key_type);                                                                     \
	__type(value, value_type)

#define RING_BUFFER_MAP(byte_count)                                                                \
	__uint(type, BPF_MAP_TYPE_RINGBUF);                                                        \
	__uint(max_entries, byte_count)

INLINE void *lookup_array(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

// Increments the __u64 at index in the per-CPU array that counters points to.
INLINE void increment_counter(void *counters, __u32 index)
{
	__u64 *counter = lookup_array(counters, index);
	if (counter)
		++*counter;
}
