/* The primitives for x86 with AVX-512, its integer dot products (VNNI) and its byte permutes (VBMI). */
#include <immintrin.h>

#define EK_LANES 16
#define EK_TILE_ROWS 4
#define EK_TILE_VECTORS 4
#define EK_ROW_VECTORS 8

typedef float ek_vec __attribute__((vector_size(64)));
typedef __m512i ek_sums;
typedef __m512i ek_pairs;

EK_INLINE ek_vec ek_splat(float x) { return _mm512_set1_ps(x); }
EK_INLINE ek_vec ek_fma(ek_vec a, ek_vec b, ek_vec c) { return _mm512_fmadd_ps(a, b, c); }
EK_INLINE ek_vec ek_min(ek_vec a, ek_vec b) { return _mm512_min_ps(a, b); }
EK_INLINE ek_vec ek_max(ek_vec a, ek_vec b) { return _mm512_max_ps(a, b); }
EK_INLINE float ek_lane_sum(ek_vec x) { return _mm512_reduce_add_ps(x); }

EK_INLINE ek_vec ek_pow2(ek_vec whole) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtps_epi32(whole + ek_splat(127.0f)), 23));
}

EK_INLINE void ek_store_int16(int16_t *to, ek_vec x) {
    _mm256_storeu_si256((void *)to, _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(x)));
}

EK_INLINE ek_pairs ek_pairs_int16(const int16_t *from, int lane) { return _mm512_loadu_si512(from + 2 * lane); }
EK_INLINE ek_pairs ek_pairs_int8(const int8_t *from, int lane) {
    return _mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)(from + 2 * lane)));
}
EK_INLINE ek_pairs ek_pairs_splat(const int16_t *from) { return _mm512_set1_epi32(ek_word_at(from)); }

EK_INLINE ek_sums ek_sums_zero(void) { return _mm512_setzero_si512(); }
EK_INLINE ek_sums ek_dot2(ek_sums sums, ek_pairs a, ek_pairs b) { return _mm512_dpwssd_epi32(sums, a, b); }
EK_INLINE void ek_sums_store(int32_t *to, ek_sums sums) { memcpy(to, &sums, sizeof sums); }
EK_INLINE ek_vec ek_sums_to_vec(ek_sums sums) { return _mm512_cvtepi32_ps(sums); }

#define EK_HAS_EXCESS /* one factor must be unsigned, so every weight gains 128 */
typedef __m512i ek_totals;
typedef __m512i ek_quads;

EK_INLINE void ek_store_int8(int8_t *to, ek_vec x) { _mm_storeu_si128((void *)to, _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(x))); }
EK_INLINE ek_quads ek_quads_load(const int8_t *from) { return _mm512_xor_si512(_mm512_loadu_si512(from), _mm512_set1_epi8(-128)); }
EK_INLINE ek_totals ek_dot4(ek_totals sums, const int8_t *x, ek_quads w) { return _mm512_dpbusd_epi32(sums, w, _mm512_set1_epi32(ek_word_at(x))); }
EK_INLINE ek_totals ek_less_excess(ek_totals sums, int32_t excess) { return _mm512_sub_epi32(sums, _mm512_set1_epi32(excess)); }
EK_INLINE int32_t ek_excess(const int8_t *x, ptrdiff_t quads) {
    __m512i sums = _mm512_setzero_si512();
    for (; quads > 0; quads -= 16, x += 64) {
        const __m512i inputs = _mm512_maskz_loadu_epi32((uint16_t)(quads < 16 ? (1 << quads) - 1 : 0xffff), x);
        sums = _mm512_dpbusd_epi32(sums, _mm512_set1_epi8(-128), inputs);
    }
    return _mm512_reduce_add_epi32(sums);
}
EK_INLINE ek_vec ek_totals_to_vec(ek_totals sums) { return ek_sums_to_vec(sums); }

EK_INLINE int ek_count_below(const float *sorted, int count, float x) {
    const __m512 bars = count == 16 ? _mm512_loadu_ps(sorted) : _mm512_castps256_ps512(_mm256_loadu_ps(sorted));
    return __builtin_popcount(_mm512_cmp_ps_mask(bars, _mm512_set1_ps(x), _CMP_LT_OQ) & ((1u << count) - 1));
}

#define EK_BYTE_LANES 64
typedef uint8_t ek_bytes __attribute__((vector_size(64)));

EK_INLINE ek_bytes ek_bytes_load(const int8_t *from) { return (ek_bytes)_mm512_loadu_si512(from); }
EK_INLINE ek_bytes ek_bytes_above(ek_bytes a, ek_bytes b) {
    return (ek_bytes)_mm512_movm_epi8(_mm512_cmpgt_epi8_mask((__m512i)a, (__m512i)b));
}
EK_INLINE ek_bytes ek_bytes_select(ek_bytes mask, ek_bytes yes, ek_bytes no) {
    return (ek_bytes)_mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)mask), (__m512i)no, (__m512i)yes);
}
EK_INLINE ek_bytes ek_bytes_lookup(const int8_t *table, int count, ek_bytes index) {
    ek_bytes found = {0};
    for (int i = 0; i < count; i += 128) { /* an index's top bit chooses between the two halves */
        const __m512i low = _mm512_loadu_si512(table + i), high = count > i + 64 ? _mm512_loadu_si512(table + i + 64) : low;
        const ek_bytes half = (ek_bytes)_mm512_permutex2var_epi8(low, (__m512i)index, high);
        found = i ? ek_bytes_select(index, half, found) : half;
    }
    return found;
}
