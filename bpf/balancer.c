//go:build ignore

// The load balancer's XDP program.
//
//  frame
//    |
//    v            FAST PATH (this file)                  FULL PATH (full_path/)
//  +------------------------------------+              +--------------------------------------+
//  | 1 parse: untagged TCP or UDP,      |--- other --->| 1 parse VLAN tags, IP options and    |
//  |   no IP options, not a fragment    |              |   extension headers; find the VIP    |
//  +------------------------------------+              | - replies to health probes -> daemon |
//    |                                                 | - NAT replies -> client              |
//  +------------------------------------+              +--------------------------------------+
//  | 2 look up the service              |  port range,   |
//  | - not for a VIP -> host            |- admission,->+--------------------------------------+
//  | - known NAT connection -> rewrite  |  QUIC, new   | 2 look up the service by ports, by   |
//  +------------------------------------+  NAT flow    |   an ICMP quote or by first fragment |
//    |                                                 | - ping -> reply                      |
//  +------------------------------------+              | - early fragment -> daemon           |
//  | 3 select the backend: hash the     |              +--------------------------------------+
//  |   flow to a slot; use the slot's   |                |
//  |   owner if the slot is settled,    |              +--------------------------------------+
//  |   and otherwise the flow table     |              | 3 source filter, QUIC connection id, |
//  +------------------------------------+              |   rate limits; then slot, flow table |
//    |                                                 +--------------------------------------+
//  +------------------------------------+                |
//  | 4 forward: check the MTU,          |              +--------------------------------------+
//  |   encapsulate, count, transmit     |              | 4 forward, or in mode nat find or    |
//  +------------------------------------+              |   create the NAT entry and rewrite   |
//    |                                                 +--------------------------------------+
//    v                                                   |
//  XDP_TX or XDP_REDIRECT <------------------------------+
//
// A slot is a hash bucket of a service, and its owner is a backend. A slot is settled unless a
// recent change of owner has left some of its flows on another backend. Admission means source
// filters and rate limits.
//
// A packet that exceeds the MTU in step 4 is answered with an ICMP error, or is punted to the
// daemon's slow path for fragmentation.
// A packet that moves to the full path starts again at step 1.
//
//   layout.h, maps.h   the records and maps that the daemon shares
//   parse/             header formats and parsers
//   admission/         source filters and rate limits
//   conntrack/         the flow table and the fragment cache
//   forward/           backend selection, encapsulation, ICMP replies, punts and health probes
//   nat/               the NAT table, port allocation and rewriting
//   debug/             `lbctl capture` and `lbctl explain`
//   lib/               hashes, checksums, the clock, counters, service lookup and verifier helpers
#include "conntrack/flow_import.h"
#include "debug/capture.h"
#include "debug/explain.h"
#include "forward/forward.h"
#include "full_path/full_path.h"

// These functions return an XDP action, or VERDICT_CONTINUE to send the packet to the full path.
INLINE int run_fast_path(struct xdp_md *ctx);
INLINE int balance_fast_path(struct xdp_md *ctx, const struct packet *packet);
INLINE int handle_lookup_miss(struct xdp_md *ctx, const struct service *service,
			      const struct packet *packet);

INLINE int process_frame(struct xdp_md *ctx, bool use_full_path)
{
	int verdict = use_full_path ? VERDICT_CONTINUE : run_fast_path(ctx);
	return likely(verdict != VERDICT_CONTINUE) ? verdict : run_full_path(ctx);
}

// The program that is attached to the interfaces.
SEC("xdp.frags")
int lbctl(struct xdp_md *ctx)
{
	return process_frame(ctx, false);
}

// Step 1. Each family gets its own inlined copy of the later steps, in which family is a constant.
INLINE int run_fast_path(struct xdp_md *ctx)
{
	struct packet packet;
	if (likely(parse_fast_path(ctx, FAMILY_IPV4, &packet)))
		return balance_fast_path(ctx, &packet);
	if (likely(parse_fast_path(ctx, FAMILY_IPV6, &packet)))
		return balance_fast_path(ctx, &packet);
	return VERDICT_CONTINUE;
}

// Steps 2 to 4.
INLINE int balance_fast_path(struct xdp_md *ctx, const struct packet *packet)
{
	// The service is nearly always first in its chain,
	// so the common case is straight-line code.
	__u32 key = make_node_key(packet->family, packet->protocol, get_service_port(packet));
	struct service *service = get_first_in_service_chain(packet->family, packet->vip, key);
	if (unlikely(!is_fast_path_match(service, packet->family, packet->vip, key))) {
		bool is_chain_empty = !service->node.id;
		service = is_chain_empty
				  ? NULL
				  : search_service_chain(service, packet->family, packet->vip, key);
		if (!service || READ_ONCE(service->node.key) & KEY_FLAG_FULL_PATH)
			return handle_lookup_miss(ctx, service, packet);
	}
	if (unlikely(!is_for_local_mac(packet->ip - ETH_HLEN)))
		return XDP_PASS;
	struct selection selection = select_backend(service, packet);
	return resolve_verdict(ctx, forward_packet(ctx, service, packet, selection), false);
}

// Handles a packet whose service has KEY_FLAG_FULL_PATH, or that matches no single-port service, in
// which case service is NULL.
// Existing NAT connections and the host's own traffic get their final verdict here.
INLINE int handle_lookup_miss(struct xdp_md *ctx, const struct service *service,
			      const struct packet *packet)
{
	enum family family = packet->family;
	__u32 nat_usage = service ? 0 : get_nat_usage(family, packet->client);
	if (!service && !nat_usage) {
		bool needs_full_path =
			find_vip(family, packet->vip) || is_probe_port(get_service_port(packet));
		return needs_full_path ? VERDICT_CONTINUE : XDP_PASS;
	}
	if (!is_nat_enabled() ||
	    (service && (service->features & ~SERVICE_PRESERVE_CLIENT) != SERVICE_NAT))
		return VERDICT_CONTINUE;
	if (!is_for_local_mac(packet->ip - ETH_HLEN))
		return XDP_PASS;
	// A reply's NAT entry may be at one of several table indexes, which variant selects. Only
	// the most likely index is tried here, and the full path tries the others.
	__u32 variant = nat_usage & NAT_USAGE_SNAT ? 0 : 1;
	int verdict = service ? translate_fast_path_request(ctx, family, service, *packet->ports)
			      : translate_fast_path_reply(ctx, family, packet->protocol,
							  *packet->ports, variant);
	return is_undeliverable(verdict) ? VERDICT_CONTINUE : verdict;
}

// The daemon attaches this program in place of lbctl during a capture.
// Only the full path is traced.
SEC("xdp.frags")
int lbctl_capture(struct xdp_md *ctx)
{
	if (!capture_enabled)
		return XDP_ABORTED;
	int action = process_frame(ctx, begin_sample(ctx));
	send_sample(action);
	return action;
}

// The daemon runs this program with BPF_PROG_TEST_RUN to read the clock, because user space cannot
// read jiffies. The first run starts the clock.
SEC("xdp")
int read_clock(struct xdp_md *ctx)
{
	if (!shared_state.settings.clock_epoch)
		shared_state.settings.clock_epoch = bpf_jiffies64();
	return get_time();
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
