//go:build !purego

#include "textflag.h"

// laneIndexes holds the 32-bit integers from 0 to 16.
DATA laneIndexes<>+0(SB)/8, $0x0000000100000000
DATA laneIndexes<>+8(SB)/8, $0x0000000300000002
DATA laneIndexes<>+16(SB)/8, $0x0000000500000004
DATA laneIndexes<>+24(SB)/8, $0x0000000700000006
DATA laneIndexes<>+32(SB)/8, $0x0000000900000008
DATA laneIndexes<>+40(SB)/8, $0x0000000b0000000a
DATA laneIndexes<>+48(SB)/8, $0x0000000d0000000c
DATA laneIndexes<>+56(SB)/8, $0x0000000f0000000e
DATA laneIndexes<>+64(SB)/4, $16
GLOBL laneIndexes<>(SB), RODATA|NOPTR, $68

DATA twoTo32<>(SB)/4, $0x4f800000
GLOBL twoTo32<>(SB), RODATA|NOPTR, $4

// With h half the draw, a bound is h * scale * (2^32 + h). Both kernels use
// the vector registers in the same way:
//
//	0, 1    each lane's lowest and second lowest bound, minus floor
//	2, 3    scratch
//	4, 5    the halves of the key
//	6, 7    mask and floor
//	8, 9    the candidates' indexes, and their step
//	10      the number of candidates
//	11      2^32 as a float

// FOLD merges the two lowest bounds of one set of lanes with those of another.
#define FOLD(first, next, otherFirst, otherNext) \
	VPMINUD otherNext, next, next        \
	VPMAXUD otherFirst, first, otherNext \
	VPMINUD otherFirst, first, first     \
	VPMINUD otherNext, next, next

// FOLD8 leaves the two lowest bounds of eight lanes in the first lane of X0 and X1.
#define FOLD8 \
	VEXTRACTI128 $1, Y0, X2 \
	VEXTRACTI128 $1, Y1, X3 \
	FOLD(X0, X1, X2, X3)    \
	VPSHUFD $0x4e, X0, X2   \
	VPSHUFD $0x4e, X1, X3   \
	FOLD(X0, X1, X2, X3)    \
	VPSHUFD $0xb1, X0, X2   \
	VPSHUFD $0xb1, X1, X3   \
	FOLD(X0, X1, X2, X3)    \
	VPADDD  X7, X0, X0      \
	VPADDD  X7, X1, X1

// func findLowestAVX512(columns *uint32, stride, n int, key consistent.Key, mask, floor lowerBound)
//	(first, next lowerBound)
TEXT ·findLowestAVX512(SB), NOSPLIT, $0-48
	MOVQ         columns+0(FP), SI
	MOVQ         stride+8(FP), DX
	MOVQ         n+16(FP), CX
	LEAQ         key+24(FP), AX
	VPBROADCASTD (AX), Z4
	VPBROADCASTD 4(AX), Z5
	VBROADCASTSS mask+32(FP), Z6
	VBROADCASTSS floor+36(FP), Z7
	VMOVDQU32    laneIndexes<>(SB), Z8
	VPBROADCASTD laneIndexes<>+64(SB), Z9
	VPBROADCASTD CX, Z10
	VBROADCASTSS twoTo32<>(SB), Z11
	VPTERNLOGD   $0xff, Z8, Z8, Z0
	VMOVDQA32    Z0, Z1

loop:
	VPXORD     (SI), Z4, Z2
	VPXORD     (SI)(DX*4), Z5, Z3
	VPMULLD    Z3, Z2, Z2
	VPSRLD     $1, Z2, Z2
	VCVTDQ2PS  Z2, Z2
	VPCMPGTD   Z8, Z10, K1
	VADDPS     Z11, Z2, Z3
	VMULPS     (SI)(DX*8), Z2, Z2
	VMULPS     Z3, Z2, Z2
	VPTERNLOGD $0xb8, Z8, Z6, Z2      // Take the index where mask is set.
	VPSUBD     Z7, Z2, Z2
	VPMAXUD    Z2, Z0, Z3
	VPMINUD    Z2, Z0, K1, Z0
	VPMINUD    Z3, Z1, K1, Z1
	VPADDD     Z9, Z8, Z8
	ADDQ       $64, SI
	SUBQ       $16, CX
	JG         loop

	VEXTRACTI64X4 $1, Z0, Y2
	VEXTRACTI64X4 $1, Z1, Y3
	FOLD(Y0, Y1, Y2, Y3)
	FOLD8
	VMOVSS        X0, first+40(FP)
	VMOVSS        X1, next+44(FP)
	VZEROUPPER
	RET

// func findLowestAVX2(columns *uint32, stride, n int, key consistent.Key, mask, floor lowerBound)
//	(first, next lowerBound)
TEXT ·findLowestAVX2(SB), NOSPLIT, $0-48
	MOVQ         columns+0(FP), SI
	MOVQ         stride+8(FP), DX
	MOVQ         n+16(FP), CX
	LEAQ         key+24(FP), AX
	VPBROADCASTD (AX), Y4
	VPBROADCASTD 4(AX), Y5
	VBROADCASTSS mask+32(FP), Y6
	VBROADCASTSS floor+36(FP), Y7
	VMOVDQU      laneIndexes<>(SB), Y8
	VPBROADCASTD laneIndexes<>+32(SB), Y9
	DECQ         CX
	VMOVD        CX, X10
	VPBROADCASTD X10, Y10
	VBROADCASTSS twoTo32<>(SB), Y11
	VPCMPEQD     Y0, Y0, Y0
	VPCMPEQD     Y1, Y1, Y1

loop:
	VPXOR     (SI), Y4, Y2
	VPXOR     (SI)(DX*4), Y5, Y3
	VPMULLD   Y3, Y2, Y2
	VPSRLD    $1, Y2, Y2
	VCVTDQ2PS Y2, Y2
	VADDPS    Y11, Y2, Y3
	VMULPS    (SI)(DX*8), Y2, Y2
	VMULPS    Y3, Y2, Y2
	VPANDN    Y2, Y6, Y2
	VPOR      Y8, Y2, Y2
	VPSUBD    Y7, Y2, Y2
	VPCMPGTD  Y10, Y8, Y3
	VPOR      Y3, Y2, Y2         // Set all bits in the lanes past the last candidate.
	VPMAXUD   Y2, Y0, Y3
	VPMINUD   Y2, Y0, Y0
	VPMINUD   Y3, Y1, Y1
	VPADDD    Y9, Y8, Y8
	ADDQ      $32, SI
	SUBQ      $8, CX
	JGE       loop

	FOLD8
	VMOVSS X0, first+40(FP)
	VMOVSS X1, next+44(FP)
	VZEROUPPER
	RET
