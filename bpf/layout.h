// The records and constants that the XDP program shares with the daemon.
//
// Most of them are stored in pinned maps, which outlive both the program and the daemon. Changing
// one of those requires a new LAYOUT_VERSION; docs/upgrades.md lists the changes that an upgrade
// can convert. Times are in seconds on the clock of lib/clock.h, unless a comment says otherwise.
//
// A flow hashes to a slot of its service, and the slot's owner is a backend. A slot is settled
// unless its owner has recently changed. It is then first adopting, while its flows get entries in
// the flow table, and then holding, while those entries are still needed; see conntrack/tracking.h.
#pragma once

#include "nat/layout.h"

enum layout {
	LAYOUT_VERSION = 3,

	MAX_SERVICES = 4096,
	// Services and VIPs are each indexed by a hash table with chaining.
	HASH_TABLE_BITS = 16,
	HASH_TABLE_SIZE = 1 << HASH_TABLE_BITS,
	MAX_CHAIN_LENGTH = 8,
	// Services on port ranges are instead linked to their VIP, with the narrowest range first.
	MAX_PORT_RANGES = 32,
	MAX_LOCAL_MACS = 64,
	GUE_PORT = 6080,

	// Slots and backends are stored in pages, which the daemon allocates on demand. All pages
	// have the same size, because the kernel inlines lookups only in inner maps of equal size.
	MAX_PAGES = 4096,
	SLOTS_PER_PAGE = 16 * 65600,
	// Backend records are allocated to services in groups.
	BACKENDS_PER_GROUP = 256,
	GROUPS_PER_PAGE = 16,
	BACKENDS_PER_PAGE = BACKENDS_PER_GROUP * GROUPS_PER_PAGE,
	// This is enough to replace all 4,096 backends of a service in one change.
	GROUPS_PER_SERVICE = 33,

	// Backend ids start at 1 within each service.
	NO_BACKEND = 0,
	// This flag is set in an element of page.slot_owners while the slot is adopting or holding.
	SLOT_UNSETTLED = 1 << 15,
};
EXPORT_TYPE(enum, layout);

// The values that identify the packets of a health probe.
enum probe {
	// The source ports of probes are below Linux's range of ephemeral ports.
	PROBE_FIRST_PORT = 1 << 14,
	PROBE_PORT_COUNT = 1 << 14,
	// The TTL is just enough to reach a container behind a backend.
	PROBE_TTL = 3,
	// The IPv4 identification, the IPv6 flow label and the ICMP echo identifier of a probe.
	PROBE_MARK = 0x1bc7,
	// The EtherType of replies on their way to the daemon: IEEE 802's local experimental value.
	PROBE_ETHER_TYPE = 0x88b5,
};
EXPORT_TYPE(enum, probe);

struct settings {
	__u64 hash_secret[6]; // The key of hash_with_secret.
	__u64 clock_epoch;    // The value of jiffies at time 0.
	__u64 clock_scale;    // Seconds per jiffy, times 2^32.
	// The host's MAC addresses, each in the top six bytes. A 0 ends the list.
	__u64 local_macs[MAX_LOCAL_MACS];
	// 1 + the time when the slots were last known to be synchronized with the cluster, or 0.
	__u32 last_sync_time;
} __attribute__((aligned(64)));

// This flag is set in the key of a service that has any service_feature or a local_backend. The
// fast path's key comparison then fails, so it needs no separate test for features.
#define KEY_FLAG_FULL_PATH (1u << 31)

// The part of a service or a VIP that links it into a hash table.
struct hash_node {
	union address address;
	__u32 key;     // The port, protocol and family, as make_node_key packs them.
	__u16 next_id; // The id of the next node in the chain, or 0.
	__u16 id;      // The index in state.services or state.vips.
};

// A virtual IP address that at least one service uses.
struct vip {
	struct hash_node node;
	__u16 first_range_service; // The id of the first service on a port range, or 0.
	// The host also has the address, and receives packets that match no service.
	__u16 is_local;
};

enum tracking {
	TRACKING_ON_DEMAND, // Only flows in adopting or holding slots have flow entries.
	TRACKING_ALWAYS,
};
EXPORT_TYPE(enum, tracking);

enum service_feature {
	SERVICE_NAT = 1 << 0,
	SERVICE_PRESERVE_CLIENT = 1 << 1, // NAT keeps the client's source address.
	SERVICE_SOURCE_FILTER = 1 << 2,
	SERVICE_RATE_LIMIT = 1 << 3,
	SERVICE_QUIC_ROUTING = 1 << 4,
};
EXPORT_TYPE(enum, service_feature);

struct service {
	struct hash_node node;
	__u64 hash_seed; // The contribution of the VIP and the protocol to the flow hash.
	// The bits of the source and destination ports that the flow hash includes.
	__u32 port_mask;
	__u32 slot_count;
	__u32 first_slot; // The index of the first slot within the page.
	__u32 page_index;
	__u8 tracking; // An enum tracking.
	__u8 protocol;
	// Element n is the group that holds the backend ids starting at n * BACKENDS_PER_GROUP.
	__u16 backend_groups[GROUPS_PER_SERVICE];
	// Until this time, a service with TRACKING_ALWAYS may have flows without a flow entry.
	__u32 untracked_until;
	__u16 idle_timeout;          // In seconds.
	__u16 first_port, last_port; // last_port is 0 once the service is removed.
	// The last backend.generation that was assigned. It is kept after the service is removed,
	// because the service's flow entries may remain.
	__u16 last_generation;
	__u16 local_backend; // In mode l2, the id of the backend that is this host, or 0.
	__u8 features;       // A mask of enum service_feature.
	__u8 used_by_peer; // Another balancer in the cluster has forwarded packets for the service.
	// The hash of the installed slot table's inputs, or 0 during an update.
	// Only the daemon reads it.
	__u64 config_hash;
	// The hash that the slot table would have if no backend were in a slow start, minus the
	// hash of the installed table. A slow start gives a new backend its slots gradually. Only
	// the daemon reads this field.
	__u64 slow_start_hash;
	// The limits per client and for the whole service, in new connections per second, or 0.
	__u32 client_rate, service_rate;
	__u16 server_id_length; // The length of QUIC server ids, in bytes.
} __attribute__((aligned(64)));

// All shared data of fixed size. services[0] and vips[0] stay empty, and terminate the chains.
struct state {
	struct settings settings;
	struct service services[MAX_SERVICES + 1];
	struct vip vips[MAX_SERVICES + 1];
	__u16 service_chains[HASH_TABLE_SIZE];
	__u16 vip_chains[HASH_TABLE_SIZE];
	struct nat_settings nat;
};

// The transfer of a slot to a new owner. A slot is adopting while it has SLOT_UNSETTLED and a
// previous_owner, and holding while it has SLOT_UNSETTLED and no previous_owner.
struct adoption {
	__u16 previous_owner;
	__u16 start_time; // The low 16 bits of the time.
} __attribute__((aligned(4)));

enum encap_type {
	ENCAP_NONE, // Mode l2, which rewrites only the MAC addresses.
	ENCAP_IPV4,
	ENCAP_IPV6,
	ENCAP_GUE_IPV4,
	ENCAP_GUE_IPV6,
	ENCAP_NAT, // Mode nat, which rewrites addresses and ports instead of encapsulating.
};
EXPORT_TYPE(enum, encap_type);

enum backend_flag {
	BACKEND_DOWN = 1 << 0,
	BACKEND_DRAINING = 1 << 1,
	// The next hop is on the balancer's only interface, so packets always leave with XDP_TX.
	BACKEND_HAIRPIN = 1 << 2,
	BACKEND_LOCAL = 1 << 3, // The backend is this host.

	// Only the daemon reads the remaining flags.
	BACKEND_FAILING = 1 << 4, // The health check fails. This does not imply BACKEND_DOWN.
	BACKEND_CUT = 1 << 5,     // The backend is down, and its connections were moved to others.
	BACKEND_PEER_ONLY = 1 << 6, // Only the configuration of a cluster peer has the backend.
};
EXPORT_TYPE(enum, backend_flag);

// Everything that forwarding to a backend needs, in one cache line.
struct backend {
	__u8 next_hop_mac[ETH_ALEN];
	__u8 source_mac[ETH_ALEN];
	__u16 mtu; // The largest IP packet before encapsulation, or 0 if there is no next hop.
	__u8 encap_type;      // An enum encap_type.
	__u8 flags;           // A mask of enum backend_flag.
	union address source; // The tunnel's source address, or the default SNAT address.
	union address address;
	__u32 ifindex;
	__u32 draining_since; // The time at which BACKEND_DRAINING was set.
	// Distinguishes this backend from earlier ones with the same id. It is 0 after removal.
	__u16 generation;
	__be16 vlan; // The VLAN id, or 0 for no tag.
	// With ENCAP_NAT this is the backend's port, or 0 to keep the service's port, and the field
	// mtu holds the link's MTU. With any other encap_type this is the link's MTU.
	__u16 port_or_link_mtu;
	// Only a restarted daemon reads the remaining fields.
	__u8 on_link; // The backend is directly connected, with no router in between.
	__u8 slow_start_percent;
};

struct traffic {
	__u64 packets;
	__u64 bytes; // The IP length of the clients' packets, without encapsulation.
};

// One CPU's counters for the backends of one page.
struct counters {
	struct traffic traffic[BACKENDS_PER_PAGE];
	__u64 connections[BACKENDS_PER_PAGE];
};

// A flow hashes to a slot, and the slot's owner is a backend id. A service's slots and its first
// group of backends are in the same page, so that most packets need only one page lookup.
struct page {
	struct backend backends[BACKENDS_PER_PAGE];
	__u16 slot_owners[SLOTS_PER_PAGE]; // The owner's id, and possibly SLOT_UNSETTLED.
	struct adoption slot_adoptions[SLOTS_PER_PAGE];
	// The daemon appends one struct counters for each possible CPU.
};

struct tracking_counters {
	__u64 flows_recorded;
	__u64 packets_unrecorded; // Packets that needed an entry while the table was full.
};

// counters.go gives the label that users see for each value.
enum drop_reason {
	DROP_MALFORMED,
	DROP_TOO_MANY_HEADERS,
	DROP_NO_SERVICE,
	DROP_SHORT_QUOTE,     // An ICMP error quotes too little of a packet to identify its flow.
	DROP_ORPHAN_FRAGMENT, // The datagram's first fragment did not arrive.
	DROP_TTL_EXPIRED,
	DROP_NO_BACKEND,
	DROP_NO_NEXT_HOP,
	DROP_TOO_BIG,
	DROP_SLOW_PATH_BUSY,
	DROP_NO_HEADROOM,
	DROP_STRAY_CHECK, // A health probe reached a balancer instead of its backend.
	DROP_NAT_FULL,
	DROP_NO_CONNECTION,
	DROP_DENIED,
	DROP_NOT_ALLOWED,
	DROP_OVER_CLIENT_RATE,
	DROP_OVER_SERVICE_RATE,
	DROP_REASON_COUNT,
};
EXPORT_TYPE(enum, drop_reason);

// Functions that return an enum drop_reason return this value to accept the packet.
#define DROP_NONE DROP_REASON_COUNT

// The outcomes of packets that are neither forwarded to a backend nor dropped. counters.go gives
// the label that users see for each value.
enum handled_reason {
	HANDLED_PING_ANSWERED,
	HANDLED_FRAGMENT_HELD,
	HANDLED_OVERSIZE_SPLIT,
	HANDLED_REPLY_TRANSLATED,
	HANDLED_REASON_COUNT,
};
EXPORT_TYPE(enum, handled_reason);

// The reasons for passing an event to the daemon's slow path.
enum punt_reason {
	PUNT_EARLY_FRAGMENT, // A fragment arrived before the first fragment of its datagram.
	PUNT_OVERSIZE,       // An IPv4 packet without DF exceeds the MTU, and must be fragmented.
	PUNT_PATH_MTU,       // An ICMP error reports a lower path MTU for a tunnel.
	PUNT_REASON_COUNT,
};
EXPORT_TYPE(enum, punt_reason);

struct punt_event {
	__u32 reason; // An enum punt_reason.
	__u32 mtu;
	__u32 l2_length;               // The offset of the IP header in the frame.
	__u32 frame_length;            // The length of the frame that follows this struct, or 0.
	union address source, backend; // For PUNT_PATH_MTU, the tunnel's endpoints.
};
EXPORT_TYPE(struct, punt_event);

// The XDP metadata of a punted frame that the daemon runs through the program again.
struct reinject_metadata {
	__u32 ifindex;         // Output: the egress interface, if the verdict is XDP_REDIRECT.
	__u16 is_last_attempt; // Input: drop the frame rather than punt it again.
	__u16 is_early;        // Output: the datagram's first fragment has still not arrived.
};
EXPORT_TYPE(struct, reinject_metadata);

enum flow_phase {
	FLOW_FREE, // The entry is unused, or a CPU is filling it in.
	FLOW_OPEN,
	FLOW_SYNCED,     // The flow is open, and a cluster peer saw its last packet.
	FLOW_ONE_PACKET, // A UDP flow has sent a single datagram.
	FLOW_HALF_OPEN,
	FLOW_CLOSED,
};
EXPORT_TYPE(enum, flow_phase);

enum flow_layout {
	// flow_entry.state is one word, so that it can change atomically. From the most significant
	// bit, it holds the time until which the entry is protected from eviction, the backend's
	// generation, the backend's id, and the enum flow_phase.
	FLOW_PROTECTED_SHIFT = 32,
	FLOW_GENERATION_SHIFT = 17,
	FLOW_GENERATION_MASK = (1 << 15) - 1,
	FLOW_BACKEND_SHIFT = 3,
	FLOW_BACKEND_MASK = (1 << 14) - 1,
	FLOW_PHASE_MASK = 7,

	// The number of entries in a bucket.
	FLOW_WAYS = 8,
	// An entry is optional if its flow would reach the same backend without it. Such entries
	// use only this many entries of a bucket, which reserves the rest for flows in adopting
	// slots.
	FLOW_OPTIONAL_WAYS = 6,

	FLOW_IMPORT_BATCH_SIZE = 64,
	// The number of times per idle timeout that an active flow is synchronized
	// to cluster peers.
	FLOW_SYNCS_PER_TIMEOUT = 8,

	// The idle time, in seconds, for which an entry in each phase is protected from eviction.
	FLOW_ONE_PACKET_TIMEOUT = 10,
	FLOW_HALF_OPEN_TIMEOUT = 30,
	FLOW_CLOSED_TIMEOUT = 120,
};
EXPORT_TYPE(enum, flow_layout);

struct flow_entry {
	struct flow_key key;
	__u64 state;
};

// A request from the daemon to add an entry to the flow table.
struct flow_import {
	struct flow_entry entry;
	__u32 default_backend; // The backend that receives the untracked flows of the entry's slot.
	__u16 is_authoritative; // A peer has just seen the flow open or close.
	__u16 is_optional;      // The entry may use only the first FLOW_OPTIONAL_WAYS of a bucket.
};
EXPORT_TYPE(struct, flow_import);

struct flow_bucket {
	struct flow_entry ways[FLOW_WAYS];
};
EXPORT_TYPE(struct, flow_bucket);

_Static_assert(sizeof(struct service) == 192, "a service must fill three cache lines");
_Static_assert(sizeof(struct backend) == 64, "a backend must fill one cache line");
_Static_assert(sizeof(struct flow_entry) == 32, "two flow entries must fill one cache line");
