// Limits the rate of expensive events: punts to the daemon, ICMP errors and capture samples.
#pragma once

#include "clock.h"

// Each type of event has a separate limit, so that one type cannot starve another. The values below
// PUNT_REASON_COUNT are those of enum punt_reason.
enum event_type {
	EVENT_ICMP_TOO_BIG = PUNT_REASON_COUNT,
	EVENT_ICMP_TIME_EXCEEDED,
	EVENT_CAPTURE_SAMPLE,
	EVENT_TYPE_COUNT,
};

// The limit applies to each event type on each CPU.
#define MAX_EVENTS_PER_SECOND 10000

struct event_window {
	__u32 second;
	__u32 event_count;
};

struct {
	PER_CPU_ARRAY_MAP(struct event_window, EVENT_TYPE_COUNT);
} event_limits SEC(".maps");

// Counts an event of event_type, and returns whether it is within the limit.
INLINE bool allow_event(__u32 event_type)
{
	struct event_window *window = lookup_array(&event_limits, event_type);
	if (!window)
		return false;
	__u32 now = get_time();
	if (window->second != now)
		*window = (struct event_window){.second = now};
	window->event_count++;
	return window->event_count <= MAX_EVENTS_PER_SECOND;
}
