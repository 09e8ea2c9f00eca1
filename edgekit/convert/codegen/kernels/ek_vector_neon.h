/* The primitives for Arm with NEON. The 32-bit instruction set lacks a few of them, which are built from others. */
#include <arm_neon.h>

#define EK_LANES 4
#define EK_TILE_VECTORS 2

typedef float32x4_t ek_vec;
typedef struct { int32x4_t low, high; } ek_sums; /* the two products of a pair are added only at the end */
typedef int16x8_t ek_pairs;

EK_INLINE ek_vec ek_splat(float x) { return vdupq_n_f32(x); }
EK_INLINE ek_vec ek_fma(ek_vec a, ek_vec b, ek_vec c) { return vfmaq_f32(c, a, b); }
EK_INLINE ek_vec ek_min(ek_vec a, ek_vec b) { return vminq_f32(a, b); }
EK_INLINE ek_vec ek_max(ek_vec a, ek_vec b) { return vmaxq_f32(a, b); }

/* A division takes as long as 15 to 30 multiplications. Each of Newton's steps doubles the estimate's 8 bits. */
#define EK_SLOW_DIVISION 1
EK_INLINE ek_vec ek_divide(ek_vec a, ek_vec b, int fast) {
    ek_vec inverse = vrecpeq_f32(b);
    if (!fast) inverse *= vrecpsq_f32(b, inverse);
    return a * inverse * vrecpsq_f32(b, inverse);
}

EK_INLINE ek_vec ek_pow2(ek_vec whole) {
    return vreinterpretq_f32_s32(vshlq_n_s32(vcvtq_s32_f32(whole + ek_splat(127.0f)), 23));
}

EK_INLINE ek_pairs ek_pairs_int16(const int16_t *from, int lane) { return vld1q_s16(from + 2 * lane); }
EK_INLINE ek_pairs ek_pairs_int8(const int8_t *from, int lane) { return vmovl_s8(vld1_s8(from + 2 * lane)); }
EK_INLINE ek_pairs ek_pairs_splat(const int16_t *from) { return vreinterpretq_s16_s32(vdupq_n_s32(ek_word_at(from))); }

EK_INLINE ek_sums ek_sums_zero(void) { return (ek_sums){vdupq_n_s32(0), vdupq_n_s32(0)}; }
EK_INLINE ek_sums ek_dot2(ek_sums sums, ek_pairs a, ek_pairs b) {
    return (ek_sums){vmlal_s16(sums.low, vget_low_s16(a), vget_low_s16(b)), vmlal_s16(sums.high, vget_high_s16(a), vget_high_s16(b))};
}
EK_INLINE int32x4_t ek_sums_joined(ek_sums sums) {
#ifdef __aarch64__
    return vpaddq_s32(sums.low, sums.high);
#else
    const int32x4x2_t apart = vuzpq_s32(sums.low, sums.high);
    return apart.val[0] + apart.val[1];
#endif
}
EK_INLINE void ek_sums_store(int32_t *to, ek_sums sums) { vst1q_s32(to, ek_sums_joined(sums)); }
EK_INLINE ek_vec ek_sums_to_vec(ek_sums sums) { return vcvtq_f32_s32(ek_sums_joined(sums)); }

#ifdef __aarch64__
#define EK_TILE_ROWS 4
#define EK_ROW_VECTORS 8
#define EK_FLOAT_TILE_VECTORS 4
#define EK_PADDED_TILE_ROWS 2
#define EK_FLOAT_RUN 4

EK_INLINE ek_vec ek_splat_of_run(const float *x, int i) { return ek_splat(vld1q_f32(x)[i]); }
EK_INLINE float ek_lane_sum(ek_vec x) { return vaddvq_f32(x); }
EK_INLINE int32x4_t ek_nearest(ek_vec x) { return vcvtnq_s32_f32(x); }

EK_INLINE int ek_count_below(const float *sorted, int count, float x) {
    uint32x4_t below = vdupq_n_u32(0);
    for (int i = 0; i < count; i += 4) below -= vcltq_f32(vld1q_f32(sorted + i), ek_splat(x));
    return (int)vaddvq_u32(below);
}

#ifdef __ARM_FEATURE_DOTPROD
/* Eight int16 inputs at a time, each as 256 * high + low with signed bytes, so the sums are those of ek_dot2.
 * Until ek_sums_after_octets, `low` and `high` hold the products with those bytes. No input exceeds 32639. */
#define EK_HAS_OCTETS
typedef struct { int8x16_t first, second; } ek_octets; /* eight weights per lane */

EK_INLINE ek_octets ek_octets_int8(const int8_t *from, int lane, int step) {
    int16x8_t pairs[4];
    EK_UNROLL for (int i = 0; i < 4; i++) pairs[i] = vreinterpretq_s16_s8(vld1q_s8(from + i * step + lane / 8 * 16));
    if (lane % 8) return (ek_octets){vreinterpretq_s8_s16(vzip2q_s16(pairs[0], pairs[1])), vreinterpretq_s8_s16(vzip2q_s16(pairs[2], pairs[3]))};
    return (ek_octets){vreinterpretq_s8_s16(vzip1q_s16(pairs[0], pairs[1])), vreinterpretq_s8_s16(vzip1q_s16(pairs[2], pairs[3]))};
}
EK_INLINE ek_sums ek_dot8(ek_sums sums, const int16_t *from, ek_octets w) {
    const int16x8_t x = vld1q_s16(from);
    const int8x16_t bytes = vaddhn_high_s16(vmovn_s16(x), x, vdupq_n_s16(128));
    return (ek_sums){vdotq_laneq_s32(vdotq_laneq_s32(sums.low, w.first, bytes, 0), w.second, bytes, 1),
                     vdotq_laneq_s32(vdotq_laneq_s32(sums.high, w.first, bytes, 2), w.second, bytes, 3)};
}
EK_INLINE ek_sums ek_sums_after_octets(ek_sums sums) {
    const int32x4_t total = vaddq_s32(sums.low, vshlq_n_s32(sums.high, 8)), zero = vdupq_n_s32(0);
    return (ek_sums){vzip1q_s32(total, zero), vzip2q_s32(total, zero)};
}
#endif

#define EK_BYTE_LANES 16
typedef uint8x16_t ek_bytes;

EK_INLINE ek_bytes ek_bytes_load(const int8_t *from) { return vld1q_u8((const uint8_t *)from); }
EK_INLINE ek_bytes ek_bytes_above(ek_bytes a, ek_bytes b) { return vcgtq_s8(vreinterpretq_s8_u8(a), vreinterpretq_s8_u8(b)); }
EK_INLINE ek_bytes ek_bytes_select(ek_bytes mask, ek_bytes yes, ek_bytes no) { return vbslq_u8(mask, yes, no); }
EK_INLINE ek_bytes ek_bytes_lookup(const int8_t *table, int count, ek_bytes index) {
    ek_bytes found = vdupq_n_u8(0);
    for (int i = 0; i < count; i += 64) found = vqtbx4q_u8(found, vld1q_u8_x4((const uint8_t *)table + i), index - vdupq_n_u8((uint8_t)i));
    return found;
}
#else /* half as many registers */
#define EK_TILE_ROWS 2
#define EK_ROW_VECTORS 4
#define EK_BYTE_LANES 1 /* its vectors flush tiny numbers to zero, which would move a split at zero */

EK_INLINE float ek_lane_sum(ek_vec x) { return (x[0] + x[1]) + (x[2] + x[3]); }
EK_INLINE int32x4_t ek_nearest(ek_vec x) { return vcvtq_s32_f32((x + ek_splat(12582912.0f)) - ek_splat(12582912.0f)); }
#endif

EK_INLINE void ek_store_int16(int16_t *to, ek_vec x) { vst1_s16(to, vqmovn_s32(ek_nearest(x))); }

#include "ek_quads_neon.h"
