/* NEON's products of bytes. A lane's four weights are a quad, and a run is several quads of the same outputs. */
typedef int8x16_t ek_quads;
typedef int32x4x4_t ek_run_inputs; /* those that go with a run, as its products take them */

EK_INLINE void ek_store_int8(int8_t *to, ek_vec x) {
    int16_t wide[4];
    ek_store_int16(wide, x);
    const int8x8_t bytes = vqmovn_s16(vcombine_s16(vld1_s16(wide), vld1_s16(wide)));
    memcpy(to, &bytes, 4);
}

/* The same for four vectors, none of whose values is beyond a byte. */
#define EK_HAS_STORE_BYTES
EK_INLINE void ek_store_bytes(int8_t *to, const float *x, ek_vec gain) {
    int16x8_t whole[4];
    EK_UNROLL for (int i = 0; i < 4; i++) whole[i] = vreinterpretq_s16_s32(ek_nearest(vld1q_f32(x + 4 * i) * gain));
    const int16x8_t first = vuzpq_s16(whole[0], whole[1]).val[0], second = vuzpq_s16(whole[2], whole[3]).val[0];
    vst1q_s8(to, vuzpq_s8(vreinterpretq_s8_s16(first), vreinterpretq_s8_s16(second)).val[0]);
}

EK_INLINE ek_quads ek_quads_load(const int8_t *from) { return vld1q_s8(from); }
EK_INLINE ek_quads ek_quad_splat(const int8_t *x) { return vreinterpretq_s8_s32(vdupq_n_s32(ek_word_at(x))); }

#ifdef __ARM_FEATURE_DOTPROD
#define EK_QUAD_RUN 4
#define EK_RUN_LOOP _Pragma("GCC unroll 2")
#define EK_BYTE_TILE_VECTORS 4
typedef int32x4_t ek_totals;

EK_INLINE ek_totals ek_dot4(ek_totals sums, const int8_t *x, ek_quads w) { return vdotq_s32(sums, w, ek_quad_splat(x)); }
EK_INLINE ek_run_inputs ek_run_load(const int8_t *x, int quads) { return (void)quads, (ek_run_inputs){{vreinterpretq_s32_s8(vld1q_s8(x))}}; }
EK_INLINE ek_totals ek_dot_run(ek_totals sums, ek_run_inputs x, const ek_quads *w, int crossed) {
    (void)crossed;
    const int8x16_t inputs = vreinterpretq_s8_s32(x.val[0]);
    sums = vdotq_laneq_s32(vdotq_laneq_s32(sums, w[0], inputs, 0), w[1], inputs, 1);
    return vdotq_laneq_s32(vdotq_laneq_s32(sums, w[2], inputs, 2), w[3], inputs, 3);
}
EK_INLINE ek_vec ek_totals_to_vec(ek_totals sums) { return vcvtq_f32_s32(sums); }
#else
#define EK_QUAD_RUN 2 /* no factor is -128, so two products fit 16 bits */
#define EK_RUN_LOOP EK_ROLLED
typedef ek_sums ek_totals;

EK_INLINE int16x8_t ek_low_products(ek_quads a, ek_quads b) { return vmull_s8(vget_low_s8(a), vget_low_s8(b)); }
EK_INLINE int16x8_t ek_high_products(ek_quads a, ek_quads b) { return vmull_s8(vget_high_s8(a), vget_high_s8(b)); }

EK_INLINE ek_totals ek_dot4(ek_totals sums, const int8_t *x, ek_quads w) {
    const ek_quads inputs = ek_quad_splat(x);
    return (ek_totals){vpadalq_s16(sums.low, ek_low_products(w, inputs)), vpadalq_s16(sums.high, ek_high_products(w, inputs))};
}
EK_INLINE ek_vec ek_totals_to_vec(ek_totals sums) { return ek_sums_to_vec(sums); }

#ifdef __aarch64__
EK_INLINE ek_run_inputs ek_run_load(const int8_t *x, int quads) {
    if (quads == 4) return vld4q_dup_s32((const int32_t *)(const void *)x);
    const int32x4x2_t two = vld2q_dup_s32((const int32_t *)(const void *)x);
    return (ek_run_inputs){{two.val[0], two.val[1]}};
}

/* This is assembly, and volatile, since compilers move the high halves down first and hoist every load, and then run
 * out of registers. */
#define EK_HAS_CROSSED
EK_INLINE ek_totals ek_dot_run(ek_totals sums, ek_run_inputs x, const ek_quads *w, int crossed) {
    int16x8_t low, high, a, b;
    if (crossed) {
        __asm__ __volatile__("add %3.16b, %6.16b, %11.16b\n add %4.16b, %7.16b, %10.16b\n"
                             "smull %2.8h, %3.8b, %4.8b\n add %5.16b, %8.16b, %13.16b\n"
                             "smull2 %3.8h, %3.16b, %4.16b\n add %4.16b, %9.16b, %12.16b\n"
                             "smlal %2.8h, %4.8b, %5.8b\n smlal2 %3.8h, %4.16b, %5.16b\n"
                             "sadalp %0.4s, %2.8h\n sadalp %1.4s, %3.8h"
                             : "+w"(sums.low), "+w"(sums.high), "=&w"(low), "=&w"(high), "=&w"(a), "=&w"(b)
                             : "w"(w[0]), "w"(w[1]), "w"(w[2]), "w"(w[3]), "w"(x.val[0]), "w"(x.val[1]), "w"(x.val[2]), "w"(x.val[3]));
    } else {
        __asm__ __volatile__("smull %2.8h, %4.8b, %6.8b\n smull2 %3.8h, %4.16b, %6.16b\n"
                             "smlal %2.8h, %5.8b, %7.8b\n smlal2 %3.8h, %5.16b, %7.16b\n"
                             "sadalp %0.4s, %2.8h\n sadalp %1.4s, %3.8h"
                             : "+w"(sums.low), "+w"(sums.high), "=&w"(low), "=&w"(high)
                             : "w"(w[0]), "w"(w[1]), "w"(x.val[0]), "w"(x.val[1]));
    }
    return sums;
}

/* What a crossed ek_dot_run adds too much to a row because of its inputs. */
EK_INLINE int32_t ek_row_excess(const int8_t *x, int depth) {
    int32x4_t sums = vdupq_n_s32(0);
    for (; depth >= 16; depth -= 16, x += 16) {
        const int32x2x2_t apart = vld2_s32((const int32_t *)(const void *)x);
        sums = vpadalq_s16(sums, vmull_s8(vreinterpret_s8_s32(apart.val[0]), vreinterpret_s8_s32(apart.val[1])));
    }
    return vaddvq_s32(sums);
}

EK_INLINE ek_vec ek_uncrossed(ek_totals sums, int32_t of_inputs, const int32_t *of_weights) {
    return vcvtq_f32_s32(ek_sums_joined(sums) - vld1q_s32(of_weights) - vdupq_n_s32(of_inputs));
}
#else
EK_INLINE ek_run_inputs ek_run_load(const int8_t *x, int quads) {
    return (void)quads, (ek_run_inputs){{vdupq_n_s32(ek_word_at(x)), vdupq_n_s32(ek_word_at(x + 4))}};
}
EK_INLINE ek_totals ek_dot_run(ek_totals sums, ek_run_inputs x, const ek_quads *w, int crossed) {
    (void)crossed;
    const ek_quads first = vreinterpretq_s8_s32(x.val[0]), second = vreinterpretq_s8_s32(x.val[1]);
    return (ek_totals){vpadalq_s16(sums.low, ek_low_products(w[0], first) + ek_low_products(w[1], second)),
                       vpadalq_s16(sums.high, ek_high_products(w[0], first) + ek_high_products(w[1], second))};
}
#endif
#endif
