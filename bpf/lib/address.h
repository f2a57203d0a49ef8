// IPv4 and IPv6 addresses. A parameter named field points to an address as an IP header holds it:
// 4 bytes for IPv4, and 16 bytes for IPv6.
#pragma once

#include "base.h"

// Each value equals the version field of the family's IP header.
enum family {
	FAMILY_IPV4 = 4,
	FAMILY_IPV6 = 6,
};
EXPORT_TYPE(enum, family);

// An IPv4 address is stored in its IPv4-mapped form, ::ffff:a.b.c.d.
union address {
	__u8 bytes[16];
	__be32 word[4];
	__u64 half[2];
};

INLINE union address read_address(enum family family, const void *field)
{
	if (family == FAMILY_IPV4) {
		__u64 ipv4 = *(const __u32 *)field;
		return (union address){.half = {0, ipv4 << 32 | 0xffff0000}};
	}
	const __u64 *halves = field;
	return (union address){.half = {halves[0], halves[1]}};
}

// Returns a pointer to the bytes of *address that an IP header holds.
INLINE const void *get_address_field(enum family family, const union address *address)
{
	return family == FAMILY_IPV4 ? &address->word[3] : &address->word[0];
}

INLINE bool field_equals_address(enum family family, const void *field,
				 const union address *address)
{
	if (family == FAMILY_IPV4)
		return *(const __u32 *)field == address->word[3];
	const __u64 *halves = field;
	return halves[1] == address->half[1] && halves[0] == address->half[0];
}

INLINE bool is_same_address(const union address *a, const union address *b)
{
	return field_equals_address(FAMILY_IPV6, a, b);
}

// Returns 0 if field equals address, and otherwise a nonzero value. It does not branch.
INLINE __u64 xor_address(enum family family, const void *field, const union address *address)
{
	const __u64 *halves = field;
	__u64 difference = family == FAMILY_IPV4 ? *(const __u32 *)field ^ address->word[3]
						 : (halves[0] ^ address->half[0]) |
							   (halves[1] ^ address->half[1]);
	barrier_var(difference); // Stops clang from branching on each half.
	return difference;
}

// Returns false for multicast, broadcast, loopback and unspecified addresses.
INLINE bool is_unicast(enum family family, const union address *address)
{
	if (family == FAMILY_IPV6)
		return address->bytes[0] != 0xff && address->half[0];
	__u8 first_octet = address->bytes[12];
	return first_octet != 0 && first_octet != 127 && first_octet < 224;
}
