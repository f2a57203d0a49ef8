// Writes and edits IP headers.
#pragma once

#include "../lib/checksum.h"
#include "../parse/protocols.h"

#define DEFAULT_TTL 64

struct ip_fields {
	const union address *source, *destination;
	__u32 payload_length;
	__u32 flow_label; // IPv6 only.
	__u8 traffic_class;
	__u8 protocol;
};

INLINE void write_ipv6_header(struct ipv6hdr *ip, struct ip_fields fields)
{
	*(__be32 *)ip = bpf_htonl(6 << 28 | fields.traffic_class << 20 | fields.flow_label);
	ip->payload_len = bpf_htons(fields.payload_length);
	*(__u16 *)&ip->nexthdr = fields.protocol | DEFAULT_TTL << 8; // Also sets hop_limit.
	__u64 *address_halves = (__u64 *)&ip->saddr;
	address_halves[0] = fields.source->half[0];
	address_halves[1] = fields.source->half[1];
	address_halves[2] = fields.destination->half[0];
	address_halves[3] = fields.destination->half[1];
}

// The header has DF set, so its identification can be 0 (RFC 6864).
INLINE void write_ipv4_header(void *ip, struct ip_fields fields)
{
	__u32 total_length = bpf_htons(sizeof(struct iphdr) + fields.payload_length);
	__u32 words[5] = {
		IPV4_VERSION_AND_MINIMUM_LENGTH | fields.traffic_class << 8 | total_length << 16,
		bpf_htonl(IP_DONT_FRAGMENT),
		DEFAULT_TTL | fields.protocol << 8,
		fields.source->word[3],
		fields.destination->word[3],
	};
	words[2] |= (__u32)fold_checksum(sum_words(words, sizeof(words))) << 16;
	__builtin_memcpy(__builtin_assume_aligned(ip, 4), words, sizeof(words));
}

// The caller must have checked that the header fits at ip.
INLINE void write_ip_header(enum family family, void *ip, struct ip_fields fields)
{
	if (family == FAMILY_IPV6)
		write_ipv6_header(ip, fields);
	else
		write_ipv4_header(ip, fields);
}

INLINE void decrement_ttl(enum family family, void *ip)
{
	if (family == FAMILY_IPV6) {
		((struct ipv6hdr *)ip)->hop_limit--;
		return;
	}
	// An incremental checksum update (RFC 1624). Adding 1 before taking the carry turns a
	// result of 0xffff into 0.
	struct iphdr *ipv4 = ip;
	__u32 checksum = ipv4->check + bpf_htons(0x0100);
	ipv4->check = checksum + ((checksum + 1) >> 16);
	ipv4->ttl--;
}
