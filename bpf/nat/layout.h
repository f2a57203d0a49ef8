// The NAT records that the XDP program shares with the daemon. They are stored in pinned maps, so
// any change requires a new LAYOUT_VERSION in ../layout.h.
#pragma once

#include "../lib/address.h"

enum nat_layout {
	NAT_ENTRIES_PER_BUCKET = 4,
	NAT_INDEX_WAYS = 16,
	SNAT_ADDRESSES_PER_FAMILY = 32,
	NAT_MAX_INTERFACES = 64,
	NAT_PORT_CURSORS = 4096,

	// nat_entry.snat_index is an index in nat_settings.snat_addresses, or one of these two
	// values: the source address of the route to the backend, or the client's own address.
	SNAT_INDEX_ROUTE = 2 * SNAT_ADDRESSES_PER_FAMILY,
	SNAT_INDEX_CLIENT,

	// The flags in nat_settings.backend_usage.
	NAT_USAGE_SNAT = 1 << 0,
	NAT_USAGE_PRESERVE_CLIENT = 1 << 1,

	// nat_entry.state is one word, so that it can change atomically.
	// From the most significant bit, it holds the time of the last packet in ticks, the FIN
	// flags, and the enum nat_phase.
	NAT_TICKS_PER_SECOND = 1024,
	NAT_TIME_SHIFT = 8,
	NAT_CLIENT_FIN = 1 << 3,
	NAT_BACKEND_FIN = 1 << 4,
	NAT_PHASE_MASK = 7,
	// The timestamp of an open connection is rewritten at most this many times per idle
	// timeout.
	NAT_REFRESH_DIVISOR = 64,
};
EXPORT_TYPE(enum, nat_layout);

// The phases from NAT_OPEN onward are those of a valid entry.
enum nat_phase {
	NAT_FREE,
	NAT_CLAIMED, // A CPU is filling in the entry.
	NAT_OPEN,
	NAT_SYN_SENT, // The client has sent a SYN, or its first UDP datagram.
	NAT_SYN_RECV, // The backend has sent a SYN-ACK.
	// The client is in mid-connection, and the backend may have no state for it.
	NAT_RESUMED,
	// The TCP connection has ended, or a UDP backend has replied,
	// which probably completes the exchange.
	NAT_CLOSED,
};
EXPORT_TYPE(enum, nat_phase);

// The key of both flow entries and NAT entries.
struct flow_key {
	union address client;
	__u32 ports;      // The client's port and then the service's port, in network byte order.
	__u32 service_id; // Implies the VIP and the protocol.
};

// One NAT connection. A single cache line serves both directions.
struct nat_entry {
	struct flow_key key;
	__u64 state;
	// router_mac, local_mac, vlan and ifindex record where the client's packets arrive, so that
	// replies return on the same path.
	__u8 router_mac[ETH_ALEN], local_mac[ETH_ALEN];
	__be16 vlan;
	__u16 backend_id;
	__u32 ifindex;
	// For TCP in NAT_SYN_RECV, the acknowledgment number that completes the handshake. For TCP
	// after the client's FIN, the result of get_sequence_summary for that FIN.
	// For UDP, the start time in ticks.
	__u32 sequence_or_start_time;
	__u16 generation; // Distinguishes the backend from others that have had the same id.
	__be16 snat_port, backend_port; // The source and destination ports that the backend sees.
	__u8 snat_index;
};

// An entry is stored at the index that its replies hash to, so that no two connections can have
// the same reply tuple. forward_index maps the hash of a client's packet to the index of its entry.
struct nat_bucket {
	struct nat_entry entries[NAT_ENTRIES_PER_BUCKET];
	__u32 forward_index[NAT_INDEX_WAYS];
};
EXPORT_TYPE(struct, nat_bucket);

struct nat_interface {
	__u32 ifindex, mtu;
};

struct nat_settings {
	__u32 port_count;             // The number of elements in use in snat_ports.
	__u32 min_mtu;                // The lowest MTU in interfaces.
	__u32 snat_address_counts[2]; // For IPv4, then for IPv6.
	// The IPv4 addresses, then the IPv6 addresses. A removed address is 0.
	union address snat_addresses[2 * SNAT_ADDRESSES_PER_FAMILY];
	struct nat_interface interfaces[NAT_MAX_INTERFACES];
	// Round-robin indexes into snat_ports, indexed by a hash of the backend's address.
	// Round-robin allocation maximizes the time before a backend sees a port again.
	__u32 port_cursors[NAT_PORT_CURSORS];
	// The ports that the host does not use for its own connections.
	__be16 snat_ports[1 << 16];
	// NAT_USAGE_* flags, indexed by a hash of the backend's address. A packet from an address
	// without flags cannot be a NAT reply, and needs no table lookup.
	__u8 backend_usage[1 << 16];
};

_Static_assert(sizeof(struct nat_entry) == 64, "a NAT entry must fill one cache line");
