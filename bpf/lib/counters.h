// Packet counters. Each CPU has its own, so the updates need not be atomic.
#pragma once

#include "../debug/trace.h"
#include "service.h"

// Indexed by enum drop_reason.
struct {
	PER_CPU_ARRAY_MAP(__u64, DROP_REASON_COUNT);
} drops SEC(".maps");

// Counts the packets that are neither forwarded to a backend nor dropped, such as answered pings.
// Indexed by enum handled_reason.
struct {
	PER_CPU_ARRAY_MAP(__u64, HANDLED_REASON_COUNT);
} handled SEC(".maps");

// Counts the attempts to record a flow in the flow table or the NAT table. Indexed by service id.
struct {
	PER_CPU_ARRAY_MAP(struct tracking_counters, MAX_SERVICES + 1);
} records SEC(".maps");

SUBPROGRAM int count_drop(enum drop_reason reason)
{
	increment_counter(&drops, reason);
	trace_drop(reason);
	return 0;
}

// Counts a drop for reason, and returns XDP_DROP.
INLINE int drop_packet(enum drop_reason reason)
{
	count_drop(reason);
	return XDP_DROP;
}

// Returns the current CPU's counters for the backends in page, a map value that holds the backend
// records of several services and is followed by each CPU's counters.
INLINE struct counters *get_cpu_counters(struct page *page)
{
	__u64 cpu = bpf_get_smp_processor_id();
	barrier_var(cpu); // Stops clang from checking one register and then using a copy of it.
	if (cpu >= possible_cpu_count)
		return NULL;
	struct counters *counters = (struct counters *)(page + 1) + cpu;
	__builtin_assume(counters != NULL);
	return counters;
}

// Counts a packet of length bytes. The daemon sums a service's totals over its backends.
INLINE void count_forwarded_packet(struct backend_ref backend, __u64 length)
{
	struct counters *counters = get_cpu_counters(backend.page);
	if (!counters)
		return;
	struct traffic *traffic = &counters->traffic[backend.index];
	barrier_var(traffic); // Makes clang address both fields from one register.
	struct traffic sum = {traffic->packets + 1, traffic->bytes + length};
	*traffic = sum;
}

INLINE void count_connection(struct backend_ref backend)
{
	struct counters *counters = get_cpu_counters(backend.page);
	if (counters)
		counters->connections[backend.index]++;
}

// Counts an attempt to create a flow entry or a NAT entry.
INLINE void count_entry_creation(__u32 service_id, bool succeeded)
{
	struct tracking_counters *counters = lookup_array(&records, service_id);
	if (!counters)
		return;
	if (succeeded)
		counters->flows_recorded++;
	else
		counters->packets_unrecorded++;
}
