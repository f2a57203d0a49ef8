// Helpers that control what the BPF verifier knows about a value.
//
// The verifiers of Linux 6.1 to 6.18 follow every path through a function, and skip a path only if
// its state is contained in a state that they have checked before. Their cost therefore grows with
// the number of distinct states that reach each instruction.
#pragma once

#include "base.h"

// BOUNDED_INDEX returns index if it is less than limit, which must be a constant, and otherwise 0.
// It proves to the verifier a bound that the daemon already guarantees.
//
// The comparison is in assembly, because clang may compare one register and then use a copy of it.
// The valid case must be the fall-through: the verifier follows it first, and can then skip the
// case of 0. In the opposite order it checks all subsequent code twice.
#define BOUNDED_INDEX(limit, index)                                                                \
	({                                                                                         \
		__label__ out_of_bounds;                                                           \
		__u64 bounded = (index);                                                           \
		asm goto("if %0 >= %1 goto %l[out_of_bounds]"                                      \
			 : "+r"(bounded)                                                           \
			 : "i"(limit)                                                              \
			 :                                                                         \
			 : out_of_bounds);                                                         \
		if (false) {                                                                       \
		out_of_bounds:                                                                     \
			bounded = 0;                                                               \
		}                                                                                  \
		bounded;                                                                           \
	})

// Returns the low 16 bits of value, about which the verifier then knows nothing else. This merges
// states that differ only in value.
INLINE __u32 clear_verifier_bounds(__u32 value)
{
	// Linux 6.1 to 6.18 track a value through the stack only at 8-byte-aligned offsets.
	volatile __u16 stack_memory[2] __attribute__((aligned(8)));
	stack_memory[1] = value;
	asm volatile("" : : "r"(stack_memory));
	return stack_memory[1];
}
