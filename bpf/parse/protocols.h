// Protocol header formats, and accessors for the fields that IPv4 and IPv6 have in common.
#pragma once

#include <linux/tcp.h>
#include <linux/udp.h>

#include "../lib/address.h"

// Masks for iphdr.frag_off, in host byte order.
#define IP_DONT_FRAGMENT   0x4000
#define IP_MORE_FRAGMENTS  0x2000
#define IP_FRAGMENT_OFFSET 0x1fff

// Masks for extension_header.fragment, in host byte order.
#define IPV6_MORE_FRAGMENTS  0x0001
#define IPV6_FRAGMENT_OFFSET 0xfff8

#define IPV6_MINIMUM_MTU     1280
#define IPV6_FLOW_LABEL_MASK 0xfffff

// The first byte of an IPv4 header without options: version 4, and a length of 5 words.
#define IPV4_VERSION_AND_MINIMUM_LENGTH 0x45

enum ecn {
	ECN_NOT_ECT,
	ECN_ECT_1,
	ECN_ECT_0,
	ECN_CE,
	ECN_MASK = 3,
};

#define VLAN_ID_MASK 0xfff

struct vlan_tag {
	__be16 control;
	__be16 ether_type;
};

// The first eight bytes of an IPv6 extension header. fragment and id are meaningful only in a
// fragment header.
struct extension_header {
	__u8 next_header;
	__u8 length;
	__be16 fragment;
	__be32 id;
};

// Byte offsets in a TCP header.
#define TCP_DATA_OFFSET_BYTE 12
#define TCP_FLAGS_BYTE       13

enum tcp_flag {
	TCP_FIN = 0x01,
	TCP_SYN = 0x02,
	TCP_RST = 0x04,
	TCP_ACK = 0x10,
};

INLINE __u8 get_tcp_flags(const void *tcp)
{
	return ((const __u8 *)tcp)[TCP_FLAGS_BYTE];
}

// Returns whether tcp_flags has SYN without ACK.
INLINE bool is_initial_syn(__u8 tcp_flags)
{
	return (tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

// Swaps the source and destination ports in ports, the first word of a TCP or UDP header.
INLINE __u32 swap_ports(__u32 ports)
{
	return ports << 16 | ports >> 16;
}

// The header of ICMP and ICMPv6. linux/icmp.h cannot be used, because it includes libc headers.
struct icmp_header {
	__u8 type;
	__u8 code;
	__u16 checksum;
	__be32 rest; // Depends on type: an MTU, or an echo's identifier and sequence number.
};

enum icmp_type {
	ICMP_ECHO_REPLY = 0,
	ICMP_UNREACHABLE = 3,
	ICMP_ECHO = 8,
	ICMP_TIME_EXCEEDED = 11,
	ICMP_PARAMETER_PROBLEM = 12,

	ICMPV6_UNREACHABLE = 1,
	ICMPV6_TOO_BIG = 2,
	ICMPV6_TIME_EXCEEDED = 3,
	ICMPV6_ECHO = 128, // All lower ICMPv6 types are errors.
	ICMPV6_ECHO_REPLY = 129,
};

// A code of ICMP_UNREACHABLE.
#define ICMP_FRAGMENTATION_NEEDED 4

// A UDP header, followed by variant 0 of Generic UDP Encapsulation (GUE) without options.
struct gue_header {
	struct udphdr udp;
	__u8 version_and_length;
	__u8 protocol;
	__be16 flags;
};

// Returns the size of the IP header without options or extension headers.
INLINE __u32 get_ip_header_size(enum family family)
{
	return family == FAMILY_IPV4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
}

INLINE __be16 get_ether_type(enum family family)
{
	return bpf_htons(family == FAMILY_IPV4 ? ETH_P_IP : ETH_P_IPV6);
}

// Returns the EtherType field that precedes payload, in the Ethernet header or the last VLAN tag.
INLINE __be16 *get_ether_type_field(void *payload)
{
	return (__be16 *)payload - 1;
}

// Returns the IP protocol number for an encapsulated packet of the given inner family.
INLINE __u8 get_tunnel_protocol(enum family inner)
{
	return inner == FAMILY_IPV4 ? IPPROTO_IPIP : IPPROTO_IPV6;
}

INLINE __u8 get_icmp_protocol(enum family family)
{
	return family == FAMILY_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}

INLINE __u8 get_echo_reply_type(enum family family)
{
	return family == FAMILY_IPV4 ? ICMP_ECHO_REPLY : ICMPV6_ECHO_REPLY;
}

#define IP_FIELD(family, ip, ipv4_field, ipv6_field)                                               \
	((family) == FAMILY_IPV4 ? (void *)&((struct iphdr *)(ip))->ipv4_field                     \
				 : (void *)&((struct ipv6hdr *)(ip))->ipv6_field)

INLINE __u8 get_ip_version(const void *ip)
{
	return *(const __u8 *)ip >> 4;
}

INLINE const void *get_ip_source(enum family family, const void *ip)
{
	return IP_FIELD(family, ip, saddr, saddr);
}

INLINE const void *get_ip_destination(enum family family, const void *ip)
{
	return IP_FIELD(family, ip, daddr, daddr);
}

INLINE __u8 get_ip_protocol(enum family family, const void *ip)
{
	return *(__u8 *)IP_FIELD(family, ip, protocol, nexthdr);
}

INLINE __u8 get_ip_ttl(enum family family, const void *ip)
{
	return *(__u8 *)IP_FIELD(family, ip, ttl, hop_limit);
}

// Returns the packet's length, including the IP header and excluding any Ethernet padding.
INLINE __u32 get_ip_length(enum family family, const void *ip)
{
	__u32 length = bpf_ntohs(*(__be16 *)IP_FIELD(family, ip, tot_len, payload_len));
	return family == FAMILY_IPV4 ? length : length + sizeof(struct ipv6hdr);
}

// Returns the DSCP and ECN bits.
INLINE __u8 get_ip_traffic_class(enum family family, const void *ip)
{
	return family == FAMILY_IPV4 ? ((const struct iphdr *)ip)->tos
				     : bpf_ntohs(*(const __be16 *)ip) >> 4;
}
