/* The primitives in plain C, one lane wide: the reference for the other ek_vector_*.h. */
#define EK_LANES 1
/* A matrix product keeps this many accumulators in registers: rows x vectors, or one row x EK_ROW_VECTORS. */
#define EK_TILE_ROWS 2
#define EK_TILE_VECTORS 8
#define EK_ROW_VECTORS 16

typedef float ek_vec;
typedef int32_t ek_sums; /* an integer accumulator per lane */

EK_INLINE ek_vec ek_splat(float x) { return x; }
#ifdef EK_FUSED /* set for cores that fuse, also in the build that checks them on a computer */
EK_INLINE ek_vec ek_fma(ek_vec a, ek_vec b, ek_vec c) { return __builtin_fmaf(a, b, c); }
#else
EK_INLINE ek_vec ek_fma(ek_vec a, ek_vec b, ek_vec c) { return a * b + c; }
#endif
/* Both give NaN if `b` is NaN. If only `a` is, instruction sets differ. */
EK_INLINE ek_vec ek_min(ek_vec a, ek_vec b) { return a < b ? a : b; }
EK_INLINE ek_vec ek_max(ek_vec a, ek_vec b) { return a > b ? a : b; }
EK_INLINE float ek_lane_sum(ek_vec x) { return x; }

/* Two to the power of a whole number from -126 to 127. */
EK_INLINE ek_vec ek_pow2(ek_vec whole) {
    whole += 12582912.0f + 127; /* which leaves the exponent in the lowest bits */
    const uint32_t bits = (uint32_t)ek_word_at(&whole) << 23;
    memcpy(&whole, &bits, sizeof bits);
    return whole;
}

/* Rounds every lane to the nearest int16. */
EK_INLINE void ek_store_int16(int16_t *to, ek_vec x) {
    *to = (int16_t)((ek_min(ek_max(x, -32767.0f), 32767.0f) + 12582912.0f) - 12582912.0f);
}

#if defined(EK_MICROCONTROLLER) && defined(__ARM_FEATURE_SIMD32) && defined(__ARM_FEATURE_UNALIGNED)
#include "ek_vector_dsp.h"
#else
typedef struct { int32_t first, second; } ek_pairs; /* two integers per lane */

/* From one step of a weight panel, starting at `lane`. */
EK_INLINE ek_pairs ek_pairs_int16(const int16_t *from, int lane) { return (ek_pairs){from[2 * lane], from[2 * lane + 1]}; }
EK_INLINE ek_pairs ek_pairs_int8(const int8_t *from, int lane) {
#ifdef EK_MICROCONTROLLER /* two lanes share a word, their bytes in turn, as the DSP extension unpacks them */
    return (ek_pairs){from[lane / 2 * 4 + lane % 2], from[lane / 2 * 4 + lane % 2 + 2]};
#else
    return (ek_pairs){from[2 * lane], from[2 * lane + 1]};
#endif
}
/* One pair, in every lane. */
EK_INLINE ek_pairs ek_pairs_splat(const int16_t *from) { return ek_pairs_int16(from, 0); }
EK_INLINE ek_sums ek_dot2(ek_sums sums, ek_pairs a, ek_pairs b) { return sums + a.first * b.first + a.second * b.second; }
#endif

EK_INLINE ek_sums ek_sums_zero(void) { return 0; }
EK_INLINE void ek_sums_store(int32_t *to, ek_sums sums) { *to = sums; }
EK_INLINE ek_vec ek_sums_to_vec(ek_sums sums) { return (float)sums; }

/* Products of bytes, four at a time in each lane. Where ek_dot4 adds too much, EK_HAS_EXCESS is defined and
 * ek_excess tells how much from the inputs alone. */
typedef int32_t ek_totals;
typedef const int8_t *ek_quads;

EK_INLINE void ek_store_int8(int8_t *to, ek_vec x) {
    int16_t wide;
    ek_store_int16(&wide, x);
    *to = (int8_t)wide;
}
EK_INLINE ek_quads ek_quads_load(const int8_t *from) { return from; }
EK_INLINE ek_totals ek_dot4(ek_totals sums, const int8_t *x, ek_quads w) { return sums + x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3]; }
EK_INLINE ek_vec ek_totals_to_vec(ek_totals sums) { return (float)sums; }

/* An instruction set may also define, as ek_vector_neon.h and ek_quads_neon.h do:
 * - EK_FLOAT_TILE_VECTORS, EK_BYTE_TILE_VECTORS and EK_PADDED_TILE_ROWS, where those tiles have another shape;
 * - EK_FLOAT_RUN and EK_QUAD_RUN, the steps along the depth whose inputs it takes with one load;
 * - EK_SLOW_DIVISION, with an ek_divide of its own.
 *
 * With more lanes there are also ek_count_below (see ek_shallow_trees.h) and ek_bytes,
 * with load, select (by a mask), above (a signed comparison that gives
 * a mask) and lookup (in a table of up to 256). */
#define EK_BYTE_LANES 1
