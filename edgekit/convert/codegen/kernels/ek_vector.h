/* The vector primitives of the target CPU, and what follows from them.
 *
 * Each ek_vector_*.h defines the same names; ek_vector_plain.h documents them. ek_vec takes + - * / directly.
 */
#ifndef EK_VECTOR_H
#define EK_VECTOR_H

#include "ek_base.h"

#if defined(EK_PLAIN) || defined(EK_MICROCONTROLLER)
#include "ek_vector_plain.h"
#elif defined(__AVX512VNNI__) && defined(__AVX512VBMI__)
#include "ek_vector_avx512.h"
#elif defined(__AVX2__) && defined(__FMA__)
#include "ek_vector_avx2.h"
#elif defined(__ARM_NEON) && defined(__ARM_FEATURE_FMA)
#include "ek_vector_neon.h"
#else
#include "ek_vector_plain.h"
#endif

#ifndef EK_FLOAT_TILE_VECTORS
#define EK_FLOAT_TILE_VECTORS EK_TILE_VECTORS
#endif
#ifndef EK_PADDED_TILE_ROWS
#define EK_PADDED_TILE_ROWS EK_TILE_ROWS
#endif
#ifndef EK_BYTE_TILE_VECTORS
#define EK_BYTE_TILE_VECTORS EK_TILE_VECTORS
#endif

#ifndef EK_SLOW_DIVISION
#define EK_SLOW_DIVISION 0
/* For `b` from 1 to 2^100. A `fast` one may keep only 15 bits. */
EK_INLINE ek_vec ek_divide(ek_vec a, ek_vec b, int fast) { return (void)fast, a / b; }
#endif

/* Runs `body` for each vector of `count` floats, with its first index `i` and its `n` lanes in use. */
#define EK_EACH_VECTOR(count, body)                                      \
    do {                                                                 \
        int i = 0;                                                       \
        for (; i + EK_LANES <= (count); i += EK_LANES) {                 \
            const int n = EK_LANES;                                      \
            body;                                                        \
        }                                                                \
        if ((count) % EK_LANES) {                                        \
            const int n = (count) % EK_LANES;                            \
            body;                                                        \
        }                                                                \
    } while (0)

/* Lanes past `n` read as zero, and are not written. */
EK_INLINE ek_vec ek_load(const float *from, int n) {
    ek_vec v = ek_splat(0.0f);
    memcpy(&v, from, (size_t)n * sizeof(float));
    return v;
}

EK_INLINE void ek_store(float *to, ek_vec v, int n) { memcpy(to, &v, (size_t)n * sizeof(float)); }

EK_INLINE ek_vec ek_abs(ek_vec x) { return ek_max(x, -x); }

/* NaN stays NaN in all of these, so that an overflow inside a network is refused on every CPU. */
EK_INLINE ek_vec ek_at_least(ek_vec x, float low) { return ek_max(ek_splat(low), x); }
EK_INLINE ek_vec ek_at_most(ek_vec x, float high) { return ek_min(ek_splat(high), x); }
EK_INLINE ek_vec ek_clamp(ek_vec x, float low, float high) { return ek_at_most(ek_at_least(x, low), high); }
EK_INLINE ek_vec ek_larger(ek_vec a, ek_vec b) { return ek_fma(a, ek_splat(0.0f), ek_max(a, b)); }
EK_INLINE ek_vec ek_smaller(ek_vec a, ek_vec b) { return ek_fma(a, ek_splat(0.0f), ek_min(a, b)); }

#endif
