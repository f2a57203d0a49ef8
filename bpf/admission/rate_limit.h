// Limits the rate of new connections per client and per service, with the generic cell rate
// algorithm (GCRA), which is equivalent to a token bucket that holds one second of tokens.
//
// The state of a limiter is one word that all CPUs share: the time at which the bucket is full
// again. Its delay is the distance from now to that time. Each connection adds 1/rate seconds of
// delay, and is rejected if the delay would exceed one second.
#pragma once

#include "../lib/clock.h"
#include "../lib/hash.h"
#include "../lib/verifier.h"

// One second in the limiters' time unit. The time wraps after 18 hours, so a limiter that was idle
// for a multiple of that period may appear to have a delay, for about one second at most.
#define GCRA_SECOND (1ull << 48)
// A larger delay means that the stored time is in the past. The margin allows for another CPU that
// has read the clock later.
#define GCRA_MAX_DELAY (GCRA_SECOND + GCRA_SECOND / 16)
// The low bits of a client's limiter hold a tag that identifies the client.
#define CLIENT_TAG_BITS 20
#define CLIENT_TAG_MASK ((1ull << CLIENT_TAG_BITS) - 1)
// An update fails only if another CPU has just admitted a connection.
#define GCRA_MAX_ATTEMPTS 16

#define CLIENT_BUCKET_COUNT (1 << 15)
#define CLIENT_WAYS         8

// Each element, called a way, is the limiter of one client.
struct client_bucket {
	__u64 ways[CLIENT_WAYS];
};

// The limiters of clients, in a set-associative table that all services share.
struct {
	ARRAY_MAP(struct client_bucket, CLIENT_BUCKET_COUNT);
} client_budgets SEC(".maps");

// Each limiter has its own cache line, so that services do not contend with each other.
struct service_limiter {
	__u64 state;
} __attribute__((aligned(64)));

// The limiters of services, indexed by service id.
struct {
	ARRAY_MAP(struct service_limiter, MAX_SERVICES + 1);
} service_budgets SEC(".maps");

// Returns the time in units of 1/GCRA_SECOND seconds, with the bits of CLIENT_TAG_MASK cleared.
INLINE __u64 get_gcra_time(void)
{
	return (get_fixed_point_time() * (GCRA_SECOND >> 32)) & ~CLIENT_TAG_MASK;
}

INLINE __u64 get_gcra_delay(__u64 state, __u64 now, __u64 tag_mask)
{
	__u64 delay = (state & ~tag_mask) - now;
	return delay <= GCRA_MAX_DELAY ? delay : 0;
}

// Admits one connection, or returns false if that would exceed rate. rate is in connections per
// second. If the tag bits of *limiter differ from tag, the limiter belonged to another client, and
// is reset.
INLINE bool try_consume_token(__u64 *limiter, __u32 rate, __u64 tag, __u64 tag_mask)
{
	__u64 interval = GCRA_SECOND / rate & ~tag_mask;
#pragma nounroll
	for (int attempt = 0; attempt < GCRA_MAX_ATTEMPTS; attempt++) {
		// The clock is read after the state,
		// so that now is never older than the last update.
		__u64 state = READ_ONCE(*limiter);
		__u64 now = get_gcra_time();
		__u64 delay =
			interval +
			((state & tag_mask) == tag ? get_gcra_delay(state, now, tag_mask) : 0);
		if (delay > GCRA_SECOND)
			return false;
		if (__sync_bool_compare_and_swap(limiter, state, (now + delay) | tag))
			return true;
	}
	return false;
}

// Returns the way in bucket that has tag, or else the way with the smallest delay. In a flood from
// spoofed addresses each address has a small delay, so the flood cannot evict a client that is over
// its limit. Clients with different tags never share a limiter.
SUBPROGRAM int find_client_way(const struct client_bucket *bucket, __u64 tag)
{
	if (!bucket)
		return 0;
	__u64 now = get_gcra_time();
	__u64 min_delay_and_way = -1;
#pragma nounroll
	for (__u64 way = 0; way < CLIENT_WAYS; way++) {
		__u64 state = READ_ONCE(bucket->ways[way]);
		if ((state & CLIENT_TAG_MASK) == tag)
			return way;
		min_delay_and_way =
			min(min_delay_and_way, get_gcra_delay(state, now, CLIENT_TAG_MASK) | way);
	}
	return min_delay_and_way % CLIENT_WAYS;
}

INLINE bool try_consume_client_token(const struct service *service, const union address *client,
				     __u32 rate)
{
	// An IPv6 client is identified by its /64 prefix. In an IPv4-mapped address those 64 bits
	// are 0, so the other half is hashed.
	__u64 hash = hash_with_secret(client->half[0] ?: client->half[1], 0, service->node.id);
	__u64 tag = hash >> 32 & CLIENT_TAG_MASK;
	struct client_bucket *bucket = lookup_array(&client_budgets, hash % CLIENT_BUCKET_COUNT);
	if (!bucket)
		return true;
	__u64 way = BOUNDED_INDEX(CLIENT_WAYS, find_client_way(bucket, tag));
	return try_consume_token(&bucket->ways[way], rate, tag, CLIENT_TAG_MASK);
}

// Counts a new connection from client against the limits of service. Returns the reason to drop it,
// or DROP_NONE. The client's limit is applied first, so that the connections that it rejects do not
// consume the service's tokens.
SUBPROGRAM int apply_rate_limits(const struct service *service, const union address *client)
{
	if (!service || !client)
		return DROP_NONE;
	__u32 client_rate = READ_ONCE(service->client_rate);
	if (client_rate && !try_consume_client_token(service, client, client_rate))
		return DROP_OVER_CLIENT_RATE;
	__u32 service_rate = READ_ONCE(service->service_rate);
	struct service_limiter *limiter = lookup_array(&service_budgets, service->node.id);
	if (service_rate && limiter && !try_consume_token(&limiter->state, service_rate, 0, 0))
		return DROP_OVER_SERVICE_RATE;
	return DROP_NONE;
}
