/* Compiler settings that every kernel and generated file shares. */
#ifndef EK_BASE_H
#define EK_BASE_H

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A fused multiply-add in a scaler rounds differently from the source and can cross a tree's threshold. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif

/* Kernels are inlined into a call whose shapes are constants; that is what specialises them. */
#define EK_INLINE static inline __attribute__((always_inline))
#define EK_UNROLL _Pragma("GCC unroll 16")
#define EK_ROLLED _Pragma("GCC unroll 1")

#define EK_TOGETHER 4 /* samples of a batch that share a pass over a layer's weights */

/* Layers that a large network has dozens of are compiled once, and read their shapes at run time. */
#define EK_SHARED static __attribute__((noinline, unused))

/* EK_MICROCONTROLLER marks code for a microcontroller: scalar, with narrow weight panels and little padding.
 * On x86-64 the same code may count on 16 bytes of alignment, whatever the definition says. */
#if defined(EK_MICROCONTROLLER) && UINTPTR_MAX == UINT32_MAX
#define EK_ALIGNED __attribute__((aligned(4)))
#else
#define EK_ALIGNED __attribute__((aligned(64)))
#endif

EK_INLINE int32_t ek_word_at(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

/* Layers reuse the same bytes of the context as different types, so no access may move past the end of one. */
#define EK_BARRIER() __asm__ __volatile__("" ::: "memory")

/* The bits of a number without its sign. They sort as sizes do, with infinity and then NaN on top. */
EK_INLINE int32_t ek_size_bitsf(float x) { return ek_word_at(&x) & INT32_MAX; }
EK_INLINE int64_t ek_size_bits(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits & INT64_MAX;
}

/* By the bits, since some boards' arithmetic, such as the RP2040's ROM, takes NaN for infinity. */
EK_INLINE int ek_is_nanf(float x) { return ek_size_bitsf(x) > 0x7f800000; }
EK_INLINE int ek_is_nan(double x) { return ek_size_bits(x) > (int64_t)0x7ff << 52; }
EK_INLINE int ek_is_infinitef(float x) { return ek_size_bitsf(x) == 0x7f800000; }
EK_INLINE int ek_is_infinite(double x) { return ek_size_bits(x) == (int64_t)0x7ff << 52; }

EK_INLINE int ek_lesser(int a, int b) { return a < b ? a : b; }
EK_INLINE int ek_greater(int a, int b) { return a > b ? a : b; }

#endif
