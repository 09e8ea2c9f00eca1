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

/* Layers that a large network has dozens of are compiled once, and read their shapes at run time. */
#define EK_SHARED static __attribute__((noinline, unused))

/* EK_COMPACT marks code for a microcontroller: scalar, with narrow weight panels and little padding.
 * On x86-64 the same code may count on 16 bytes of alignment, whatever the definition says. */
#if defined(EK_COMPACT) && UINTPTR_MAX == UINT32_MAX
#define EK_ALIGNED __attribute__((aligned(4)))
#else
#define EK_ALIGNED __attribute__((aligned(64)))
#endif

EK_INLINE int32_t ek_word_at(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

EK_INLINE int ek_lesser(int a, int b) { return a < b ? a : b; }
EK_INLINE int ek_greater(int a, int b) { return a > b ? a : b; }

#endif
