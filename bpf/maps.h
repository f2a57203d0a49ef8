// The maps and load-time constants that most parts of the XDP program use. The maps are arrays,
// because the kernel inlines array lookups.
// The daemon edits them in place through mmap, with atomic stores.
#pragma once

#include "layout.h"

#define MMAPABLE_ARRAY_MAP(value_type, entry_count)                                                \
	__uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
	__uint(map_flags, BPF_F_MMAPABLE);                                                         \
	__uint(max_entries, entry_count);                                                          \
	__uint(key_size, sizeof(__u32));                                                           \
	__uint(value_size, sizeof(value_type))

// This is a global variable rather than a map value, so that reading it needs no lookup.
struct state shared_state;

// The daemon sets every `const volatile` variable before it loads the program. The verifier treats
// them as constants, and removes the code that they disable.
const volatile __u32 possible_cpu_count;
const volatile bool cluster_enabled;

// A page holds the slots (hash buckets) and backends of several services. Each page is the only
// value of an inner map.
struct page_map {
	MMAPABLE_ARRAY_MAP(struct page, 1);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, MAX_PAGES);
	__type(key, __u32);
	__array(values, struct page_map);
} pages SEC(".maps");
EXPORT_TYPE(struct, page);
EXPORT_TYPE(struct, counters);

// Returns the page at *index, or NULL. Passing a pointer into a map value saves a copy to the
// stack. index must not point into a subprogram's parameter, which Linux 6.1 rejects as a map key.
INLINE struct page *lookup_page(const __u32 *index)
{
	static const __u32 zero;
	void *page_map = bpf_map_lookup_elem(&pages, index);
	return page_map ? bpf_map_lookup_elem(page_map, &zero) : NULL;
}

// Returns the page at index, or NULL.
INLINE struct page *get_page(__u32 index)
{
	return lookup_page(&index);
}
