/* The primitives of shallow trees on x86. A band of trees is 32 bytes wide, so AVX-512 takes these too. */
#include <immintrin.h>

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
        const __m256i own = _mm256_adds_epu8((__m256i)(index ^ (uint8_t)i), _mm256_set1_epi8(0x70));
        found |= (ek_bytes)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table + i))), own);
    }
    return found;
}
