// The data plane's clock, which starts at 0 when the pinned maps are created. It is based on
// jiffies, because the kernel inlines bpf_jiffies64, while every other clock costs a helper call.
#pragma once

#include "../maps.h"

// Returns the time in seconds, as a 32.32 fixed-point number.
INLINE __u64 get_fixed_point_time(void)
{
	const struct settings *settings = &shared_state.settings;
	return (bpf_jiffies64() - settings->clock_epoch) * settings->clock_scale;
}

// Returns the time in whole seconds.
INLINE __u32 get_time(void)
{
	return get_fixed_point_time() >> 32;
}
