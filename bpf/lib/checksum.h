// The Internet checksum (RFC 1071). Words are summed in memory order, without byte swapping.
#pragma once

#include "address.h"

// Returns the checksum for sum, which must be less than 2^48.
INLINE __u16 fold_checksum(__u64 sum)
{
	// The top 16 bits of the product are the total of sum's 16-bit words,
	// including the carries.
	return ~(sum * 0x0001000100010001) >> 48;
}

// Returns the updated checksum after a word that it covers has changed from old_word to new_word
// (RFC 1624).
INLINE __u16 update_checksum(__u16 checksum, __u16 old_word, __u16 new_word)
{
	return fold_checksum((__u16)~checksum + (__u16)~old_word + new_word);
}

// Returns the sum of the 32-bit words at start. byte_count must be a constant.
INLINE __u64 sum_words(const void *start, int byte_count)
{
	__u64 sum = 0;
#pragma unroll
	for (int i = 0; i < byte_count / 4; i++)
		sum += ((const __u32 *)start)[i];
	return sum;
}

// Returns the sum of an IPv6 pseudo-header (RFC 8200, section 8.1).
INLINE __u64 sum_ipv6_pseudo_header(const union address *source, const union address *destination,
				    __u32 length, __u8 protocol)
{
	return sum_words(source, sizeof(*source)) + sum_words(destination, sizeof(*destination)) +
	       bpf_htonl(length + protocol);
}
