/* The primitives for x86 with AVX2 and FMA. */
#include <immintrin.h>

#define EK_LANES 8
#define EK_TILE_ROWS 4
#define EK_TILE_VECTORS 2
#define EK_ROW_VECTORS 8

typedef float ek_vec __attribute__((vector_size(32)));
typedef __m256i ek_sums;
typedef __m256i ek_pairs;

EK_INLINE ek_vec ek_splat(float x) { return _mm256_set1_ps(x); }
EK_INLINE ek_vec ek_fma(ek_vec a, ek_vec b, ek_vec c) { return _mm256_fmadd_ps(a, b, c); }
EK_INLINE ek_vec ek_min(ek_vec a, ek_vec b) { return _mm256_min_ps(a, b); }
EK_INLINE ek_vec ek_max(ek_vec a, ek_vec b) { return _mm256_max_ps(a, b); }

EK_INLINE float ek_lane_sum(ek_vec x) {
    x += _mm256_permute2f128_ps(x, x, 1);
    x += _mm256_permute_ps(x, 0x4e);
    return _mm256_cvtss_f32(x + _mm256_permute_ps(x, 0xb1));
}

EK_INLINE ek_vec ek_pow2(ek_vec whole) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(whole + ek_splat(127.0f)), 23));
}

EK_INLINE void ek_store_int16(int16_t *to, ek_vec x) {
    const __m256i wide = _mm256_cvtps_epi32(x);
    const __m128i narrow = _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    memcpy(to, &narrow, sizeof narrow);
}

EK_INLINE ek_pairs ek_pairs_int16(const int16_t *from, int lane) { return _mm256_loadu_si256((const void *)(from + 2 * lane)); }
EK_INLINE ek_pairs ek_pairs_int8(const int8_t *from, int lane) {
    return _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(from + 2 * lane)));
}
EK_INLINE ek_pairs ek_pairs_splat(const int16_t *from) { return _mm256_set1_epi32(ek_word_at(from)); }

EK_INLINE ek_sums ek_sums_zero(void) { return _mm256_setzero_si256(); }
EK_INLINE ek_sums ek_dot2(ek_sums sums, ek_pairs a, ek_pairs b) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}
EK_INLINE void ek_sums_store(int32_t *to, ek_sums sums) { memcpy(to, &sums, sizeof sums); }
EK_INLINE ek_vec ek_sums_to_vec(ek_sums sums) { return _mm256_cvtepi32_ps(sums); }

typedef __m256i ek_totals;
typedef __m256i ek_quads;

EK_INLINE void ek_store_int8(int8_t *to, ek_vec x) {
    __m128i wide;
    ek_store_int16((void *)&wide, x);
    _mm_storel_epi64((void *)to, _mm_packs_epi16(wide, wide));
}
EK_INLINE ek_quads ek_quads_load(const int8_t *from) { return _mm256_loadu_si256((const void *)from); }
EK_INLINE ek_totals ek_dot4(ek_totals sums, const int8_t *x, ek_quads w) { /* one factor must be unsigned */
    const __m256i inputs = _mm256_set1_epi32(ek_word_at(x));
    return ek_dot2(sums, _mm256_maddubs_epi16(_mm256_abs_epi8(inputs), _mm256_sign_epi8(w, inputs)), _mm256_set1_epi16(1));
}
EK_INLINE ek_vec ek_totals_to_vec(ek_totals sums) { return ek_sums_to_vec(sums); }

/* Two quads of 7 bits. The weights gain 64, which makes them unsigned, and four such products fit 16 bits. */
#define EK_HAS_NARROW
EK_INLINE ek_quads ek_narrow_load(const int8_t *from) { return _mm256_add_epi8(ek_quads_load(from), _mm256_set1_epi8(64)); }
EK_INLINE ek_totals ek_dot_narrow(ek_totals sums, const int8_t *x, ek_quads first, ek_quads second) {
    const __m256i products = _mm256_add_epi16(_mm256_maddubs_epi16(first, _mm256_set1_epi32(ek_word_at(x))),
                                              _mm256_maddubs_epi16(second, _mm256_set1_epi32(ek_word_at(x + 4))));
    return ek_dot2(sums, products, _mm256_set1_epi16(1));
}
EK_INLINE ek_totals ek_less_excess(ek_totals sums, int32_t excess) { return _mm256_sub_epi32(sums, _mm256_set1_epi32(excess)); }
/* What ek_dot_narrow adds too much to a row. */
EK_INLINE int32_t ek_row_excess(const int8_t *x, int depth) {
    const __m128i sign = _mm_set1_epi8(-128), zero = _mm_setzero_si128();
    __m128i sums = zero; /* of the bytes, each with 128 more */
    int i = 0;
    for (; i + 16 <= depth; i += 16) sums += _mm_sad_epu8(_mm_loadu_si128((const void *)(x + i)) ^ sign, zero);
    if (depth & 8) sums += _mm_sad_epu8(_mm_move_epi64(_mm_loadl_epi64((const void *)(x + i)) ^ sign), zero);
    return 64 * ((int32_t)(sums[0] + sums[1]) - 128 * (depth & ~7));
}

EK_INLINE int ek_count_below(const float *sorted, int count, float x) {
    const __m256 low = _mm256_cmp_ps(_mm256_loadu_ps(sorted), _mm256_set1_ps(x), _CMP_LT_OQ);
    if (count == 8) return __builtin_popcount((unsigned)_mm256_movemask_ps(low));
    const __m256 high = _mm256_cmp_ps(_mm256_loadu_ps(sorted + 8), _mm256_set1_ps(x), _CMP_LT_OQ);
    return __builtin_popcount((unsigned)_mm256_movemask_epi8(_mm256_packs_epi32((__m256i)low, (__m256i)high))) / 2;
}

#define EK_BYTE_LANES 32
typedef uint8_t ek_bytes __attribute__((vector_size(32)));

EK_INLINE ek_bytes ek_bytes_load(const int8_t *from) { return (ek_bytes)_mm256_loadu_si256((const void *)from); }
EK_INLINE ek_bytes ek_bytes_above(ek_bytes a, ek_bytes b) { return (ek_bytes)_mm256_cmpgt_epi8((__m256i)a, (__m256i)b); }
EK_INLINE ek_bytes ek_bytes_select(ek_bytes mask, ek_bytes yes, ek_bytes no) {
    return (ek_bytes)_mm256_blendv_epi8((__m256i)no, (__m256i)yes, (__m256i)mask);
}
EK_INLINE ek_bytes ek_bytes_lookup(const int8_t *table, int count, ek_bytes index) {
    ek_bytes found = {0};
    for (int i = 0; i < count; i += 16) { /* an index outside these 16 gains the top bit, and so looks up zero */
        const __m256i within = _mm256_adds_epu8((__m256i)(index ^ (uint8_t)i), _mm256_set1_epi8(0x70));
        found |= (ek_bytes)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table + i))), within);
    }
    return found;
}
