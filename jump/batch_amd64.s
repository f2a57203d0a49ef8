//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// Both kernels take the steps of Hash in several vectors at once, to hide their
// latency, until every lane has jumped past the last bucket. A lane holds its
// generator (key) and its bucket plus one (end).

#define ONE   $0x3ff0000000000000 // 1.0
#define TWO31 $0x41e0000000000000 // 2³¹
#define TWO52 $0x4330000000000000 // 2⁵²
#define FLOOR $9                  // round down, without raising an exception

// The SPLAT macros broadcast a constant to every lane of a vector.
#define SPLAT512(value, z) MOVQ value, AX; VPBROADCASTQ AX, z

// A lane that has jumped past the last bucket is cleared in the mask live, and keeps its end.
#define STEP512(key, end, t, live) \
	VPMULLQ     Z16, key, key      \
	VPADDQ      Z17, key, key      \
	VPSRLQ      $33, key, t        \
	VPADDQ      Z17, t, t          \
	VCVTQQ2PD   t, t               \
	VDIVPD      t, Z18, t          \
	VMULPD      end, t, t          \
	VCMPPD      $1, Z20, t, live, live \
	VRNDSCALEPD FLOOR, t, t        \
	VADDPD      Z19, t, live, end

#define LOAD512(offset, key, end, live) \
	VMOVDQU64 offset(SI), key \
	VMOVAPD   Z19, end        \
	KXNORB    K0, K0, live

#define STORE512(end, offset) \
	VSUBPD     Z19, end, end \
	VCVTTPD2DQ end, Y8       \
	VMOVDQU    Y8, offset(DI)

// func hashAVX512(out *int32, keys *uint64, n int, buckets float64)
TEXT ·hashAVX512(SB), NOSPLIT, $0-32
	MOVQ out+0(FP), DI
	MOVQ keys+8(FP), SI
	MOVQ n+16(FP), CX
	SPLAT512($const_multiplier, Z16)
	SPLAT512($1, Z17)
	SPLAT512(TWO31, Z18)
	SPLAT512(ONE, Z19)
	VBROADCASTSD buckets+24(FP), Z20

block:
	LOAD512(0, Z0, Z4, K1)
	LOAD512(64, Z1, Z5, K2)
	LOAD512(128, Z2, Z6, K3)
	LOAD512(192, Z3, Z7, K4)

step:
	STEP512(Z0, Z4, Z8, K1)
	STEP512(Z1, Z5, Z9, K2)
	STEP512(Z2, Z6, Z10, K3)
	STEP512(Z3, Z7, Z11, K4)
	KORB     K1, K2, K5
	KORB     K3, K4, K6
	KORTESTB K5, K6
	JNZ      step

	STORE512(Z4, 0)
	STORE512(Z5, 32)
	STORE512(Z6, 64)
	STORE512(Z7, 96)
	ADDQ $256, SI
	ADDQ $128, DI
	SUBQ $32, CX
	JNZ  block
	VZEROUPPER
	RET

// AVX2 has too few registers for the constants, so they are stored in the stack frame, at BX.
#define MUL_LOW  0(BX)
#define MUL_HIGH 32(BX)
#define INT_ONE  64(BX)
#define TWO52_X4 96(BX)
#define LIMIT    128(BX)

#define SPLAT256(value) MOVQ value, AX; VMOVQ AX, X12; VPBROADCASTQ X12, Y12

// AVX2 has no 64-bit multiply, so it is composed of three 32-bit multiplies. It has no
// conversion from 64-bit integers either: an integer x set into the bits of 2⁵² is the float 2⁵² + x.
#define STEP256(key, end, live) \
	VPSRLQ    $32, key, Y12        \
	VPMULUDQ  MUL_LOW, Y12, Y12    \
	VPMULUDQ  MUL_HIGH, key, Y13   \
	VPMULUDQ  MUL_LOW, key, key    \
	VPADDQ    Y13, Y12, Y12        \
	VPSLLQ    $32, Y12, Y12        \
	VPADDQ    INT_ONE, key, key    \
	VPADDQ    Y12, key, key        \
	VPSRLQ    $33, key, Y12        \
	VPOR      TWO52_X4, Y12, Y12      \
	VSUBPD    Y11, Y12, Y12        \
	VDIVPD    Y12, Y14, Y12        \
	VMULPD    end, Y12, Y12        \
	VCMPPD    $1, LIMIT, Y12, Y13  \
	VANDPD    Y13, live, live      \
	VROUNDPD  FLOOR, Y12, Y12      \
	VADDPD    Y10, Y12, Y12        \
	VBLENDVPD live, Y12, end, end

#define LOAD256(offset, key, end, live) \
	VMOVDQU  offset(SI), key \
	VMOVAPD  Y10, end        \
	VPCMPEQQ live, live, live

#define STORE256(end, offset) \
	VSUBPD      Y10, end, end \
	VCVTTPD2DQY end, X12      \
	VMOVDQU     X12, offset(DI)

// func hashAVX2(out *int32, keys *uint64, n int, buckets float64)
TEXT ·hashAVX2(SB), NOSPLIT, $160-32
	MOVQ         out+0(FP), DI
	MOVQ         keys+8(FP), SI
	MOVQ         n+16(FP), CX
	LEAQ         constants-160(SP), BX
	SPLAT256($const_multiplier)
	VMOVDQU      Y12, MUL_LOW
	VPSRLQ       $32, Y12, Y12
	VMOVDQU      Y12, MUL_HIGH
	SPLAT256($1)
	VMOVDQU      Y12, INT_ONE
	SPLAT256(ONE)
	VMOVDQA      Y12, Y10
	SPLAT256(TWO31)
	VMOVDQA      Y12, Y14
	SPLAT256(TWO52)
	VMOVDQU      Y12, TWO52_X4
	VSUBPD       Y10, Y12, Y11 // 2⁵² - 1, which adds the 1 that drawJumpFactor adds
	VBROADCASTSD buckets+24(FP), Y12
	VMOVDQU      Y12, LIMIT

block:
	LOAD256(0, Y0, Y3, Y6)
	LOAD256(32, Y1, Y4, Y7)
	LOAD256(64, Y2, Y5, Y8)

step:
	STEP256(Y0, Y3, Y6)
	STEP256(Y1, Y4, Y7)
	STEP256(Y2, Y5, Y8)
	VORPD   Y6, Y7, Y12
	VORPD   Y8, Y12, Y12
	VTESTPD Y12, Y12
	JNZ     step

	STORE256(Y3, 0)
	STORE256(Y4, 16)
	STORE256(Y5, 32)
	ADDQ $96, SI
	ADDQ $48, DI
	SUBQ $12, CX
	JNZ  block
	VZEROUPPER
	RET
