/* The integer primitives for a Cortex-M with the DSP extension; its floats are those of ek_vector_plain.h. */
#include <arm_acle.h>

typedef uint32_t ek_pairs;

EK_INLINE ek_pairs ek_pairs_splat(const int16_t *from) {
    ek_pairs pair;
    memcpy(&pair, from, sizeof pair);
    return pair;
}

EK_INLINE ek_pairs ek_pairs_int16(const int16_t *from, int lane) { return ek_pairs_splat(from + 2 * lane); }

EK_INLINE ek_pairs ek_pairs_int8(const int8_t *from, int lane) {
    uint32_t word, pair;
    memcpy(&word, from + lane / 2 * 4, sizeof word);
    if (lane % 2) __asm__("sxtb16 %0, %1, ror #8" : "=r"(pair) : "r"(word));
    else __asm__("sxtb16 %0, %1" : "=r"(pair) : "r"(word));
    return pair;
}

EK_INLINE ek_sums ek_dot2(ek_sums sums, ek_pairs a, ek_pairs b) { return __smlad((int32_t)a, (int32_t)b, sums); }

/* `steps` pairs of int8 weights, for 2 rows x 2 outputs or 1 row x 4. It is assembly because it needs every
 * register, and compilers spill enough to double its length. */
#define EK_HAS_DOT_LOOP
#define EK_DOT_LOOP(step)                                                                             \
    "subs %[n], #4\n blo 2f\n 1:" step step step step "subs %[n], #4\n bhs 1b\n"                    \
    "2: adds %[n], #4\n beq 4f\n 3:" step "subs %[n], #1\n bne 3b\n 4:"
#define EK_DOT_OPERANDS                                                                               \
    [a] "+r"(*a), [b] "+r"(*b), [c] "+r"(*c), [d] "+r"(*d), [x] "+r"(x), [w] "+r"(weights), [n] "+r"(steps), \
    [p] "=&r"(p), [q] "=&r"(q), [s] "=&r"(s), [t] "=&r"(t)

EK_INLINE void ek_dot_loop(int rows, const int16_t *x, int stride, const void *weights, int steps, ek_sums *a,
                           ek_sums *b, ek_sums *c, ek_sums *d) {
    uint32_t p, q, s, t;
    if (rows > 1) {
        __asm__(EK_DOT_LOOP("ldr %[q], [%[x], %[next]]\n ldr %[p], [%[x]], #4\n ldr %[s], [%[w]], #8\n"
                            "sxtb16 %[t], %[s]\n sxtb16 %[s], %[s], ror #8\n"
                            "smlad %[a], %[p], %[t], %[a]\n smlad %[b], %[p], %[s], %[b]\n"
                            "smlad %[c], %[q], %[t], %[c]\n smlad %[d], %[q], %[s], %[d]\n")
                : EK_DOT_OPERANDS : [next] "r"(2 * stride) : "cc", "memory");
    } else {
        __asm__(EK_DOT_LOOP("ldr %[p], [%[x]], #4\n ldrd %[q], %[s], [%[w]], #8\n"
                            "sxtb16 %[t], %[q]\n sxtb16 %[q], %[q], ror #8\n"
                            "smlad %[a], %[p], %[t], %[a]\n smlad %[b], %[p], %[q], %[b]\n"
                            "sxtb16 %[t], %[s]\n sxtb16 %[s], %[s], ror #8\n"
                            "smlad %[c], %[p], %[t], %[c]\n smlad %[d], %[p], %[s], %[d]\n")
                : EK_DOT_OPERANDS : : "cc", "memory");
    }
}

/* sums[i] += (x[i] - zero) * weights[i], for four neighbours. */
#define EK_HAS_MULTIPLY4
EK_INLINE void ek_multiply4(int32_t sums[4], const int8_t *x, int32_t zero, const int8_t *weights) {
    const uint32_t offsets = (uint32_t)(-zero & 0xffff) * 0x10001u;
    uint32_t p, w, s, t;
    memcpy(&p, x, 4);
    memcpy(&w, weights, 4);
    __asm__("sxtab16 %[s], %[z], %[p]\n sxtb16 %[t], %[w]\n smlabb %[a], %[s], %[t], %[a]\n smlatt %[c], %[s], %[t], %[c]\n"
            "sxtab16 %[s], %[z], %[p], ror #8\n sxtb16 %[t], %[w], ror #8\n"
            "smlabb %[b], %[s], %[t], %[b]\n smlatt %[d], %[s], %[t], %[d]"
            : [a] "+r"(sums[0]), [b] "+r"(sums[1]), [c] "+r"(sums[2]), [d] "+r"(sums[3]), [s] "=&r"(s), [t] "=&r"(t)
            : [p] "r"(p), [w] "r"(w), [z] "r"(offsets));
}
