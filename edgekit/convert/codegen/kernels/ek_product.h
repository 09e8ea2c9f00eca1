/* Float rows times a matrix of any type, and the dense and 1-D convolution layers that are no more than that.
 *
 * For integer weights the inputs are rounded at one scale, taken from their peak. A glitch of a sensor would then
 * leave all other values as zeros. So where most values are faint beside the peak, they go through in bands of
 * size, each at its own scale, and the products are added.
 */
#ifndef EK_PRODUCT_H
#define EK_PRODUCT_H

#include "ek_matmul.h"

#define EK_BANDS 4 /* at most */
#define EK_BAND_RATIO 64 /* of the sizes in any band but the last, at most */
#define EK_BAND_TILE (EK_LANES > 1 ? ek_tile_vectors(type, EK_TILE_ROWS) * EK_LANES : 4) /* outputs; few on a microcontroller, for small code */

/* `count` values between `before` and `after` zeros, read as `rows` rows that start `stride` apart. */
typedef struct {
    const float *values;
    int count, before, after, stride, rows;
} ek_input;

/* Sizes are those of ek_size_bitsf, on which compilers vectorize these loops and a core needs no FPU. */
EK_INLINE float ek_from_bits(int32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

EK_INLINE int32_t ek_size_up_to(const float *x, int32_t most) {
    const int32_t size = ek_word_at(x) & INT32_MAX;
    return size <= most ? size : 0;
}

EK_INLINE int32_t ek_peak(const float *x, int count, int32_t most) {
    int32_t peak = 0;
    for (int i = 0; i < count; i++) peak = ek_greater(peak, ek_size_up_to(x + i, most));
    return peak;
}

/* The size up to which a value keeps too few steps at the scale of `peak`. */
EK_INLINE int32_t ek_faint(const ek_matrix *m, int32_t peak) {
    return ek_size_bitsf(ek_from_bits(peak) * (m->type == EK_W8A8 ? 8.0f / INT8_MAX : 32.0f / m->limit));
}

/* Of the values up to `most`. Zeros are exact at any scale, and so do not count. */
EK_INLINE int ek_mostly_faint(const float *x, int count, int32_t faint, int32_t most) {
    int32_t balance = 0;
    for (int i = 0; i < count; i++) {
        const int32_t size = ek_size_up_to(x + i, most);
        balance += (size > 0) - 2 * (size > faint);
    }
    return balance > 0;
}

/* Lanes whose size is above `least` and up to `most` stay; the others become zero. */
EK_INLINE ek_vec ek_band(ek_vec x, int32_t least, int32_t most) {
    float lanes[EK_LANES];
    ek_store(lanes, x, EK_LANES);
    for (int i = 0; i < EK_LANES; i++) lanes[i] = ek_size_up_to(lanes + i, most) > least ? lanes[i] : 0.0f;
    return ek_load(lanes, EK_LANES);
}

EK_INLINE void ek_store_rounded(const ek_matrix *m, void *to, int at, ek_vec x) {
    if (m->type == EK_W8A8) ek_store_int8((int8_t *)to + at, x);
    else ek_store_int16((int16_t *)to + at, x);
}

/* Those of ek_rows, which go behind the rounded values. */
EK_INLINE const int32_t *ek_excesses(const ek_matrix *m, ek_input x, void *scratch) {
#if defined(EK_HAS_NARROW) || defined(EK_HAS_CROSSED)
#ifdef EK_HAS_CROSSED
    if (!m->crossed) return NULL;
#endif
    if (!m->narrow) return NULL;
    int32_t *excess = (int32_t *)scratch + (x.before + x.count + x.after) / 4 + 2;
    for (int row = 0; row < x.rows; row++) excess[row] = ek_row_excess((const int8_t *)scratch + row * x.stride, m->depth);
    return excess;
#else
    return (void)m, (void)x, (void)scratch, NULL;
#endif
}

/* One band of the values, rounded at the scale of `peak`. */
EK_INLINE ek_rows ek_rounded(const ek_matrix *m, ek_input x, float peak, int32_t least, int32_t most, void *scratch) {
    const size_t size = m->type == EK_W8A8 ? 1 : 2;
    const ek_vec gain = ek_splat(m->limit / (peak + 1e-30f));
    memset(scratch, 0, (size_t)x.before * size);
    if (least == 0 && most == INT32_MAX) {
        int done = 0;
#ifdef EK_HAS_STORE_BYTES
        for (; m->type == EK_W8A8 && done + 16 <= x.count; done += 16) ek_store_bytes((int8_t *)scratch + x.before + done, x.values + done, gain);
#endif
        EK_EACH_VECTOR(x.count - done, ek_store_rounded(m, scratch, x.before + done + i, ek_load(x.values + done + i, n) * gain));
    } else {
        EK_EACH_VECTOR(x.count, ek_store_rounded(m, scratch, x.before + i, ek_band(ek_load(x.values + i, n), least, most) * gain));
    }
    memset((char *)scratch + (size_t)(x.before + x.count) * size, 0, (size_t)x.after * size);
    const float scale = peak <= FLT_MAX ? (peak + 1e-30f) / m->limit : NAN;
    return (ek_rows){scratch, x.stride, x.before, x.before + x.count, scale, ek_excesses(m, x, scratch), NULL, 0};
}

EK_INLINE ek_rows ek_padded(ek_input x, float *scratch) {
    if (!x.before && !x.after) return (ek_rows){x.values, x.stride, 0, x.count, 1.0f, NULL, NULL, 0};
    memset(scratch, 0, (size_t)x.before * sizeof *scratch);
    memcpy(scratch + x.before, x.values, (size_t)x.count * sizeof *scratch);
    memset(scratch + x.before + x.count, 0, (size_t)x.after * sizeof *scratch);
    return (ek_rows){scratch, x.stride, x.before, x.before + x.count, 1.0f, NULL, NULL, 0};
}

EK_INLINE void ek_in_bands(const ek_matrix *matrix, ek_weight_type type, ek_input x, int flags, float *y, void *scratch) {
    ek_matrix m = *matrix;
    m.type = type; /* a constant, so that the other types' code falls away */
    m.narrow = 0;
    int32_t most = INT32_MAX;
    for (int band = 1; most; band++, flags |= EK_ACCUMULATE) {
        const int32_t peak = ek_peak(x.values, x.count, most), faint = ek_faint(&m, peak);
        const int32_t cut = ek_greater(faint, ek_size_bitsf(ek_from_bits(peak) * (1.0f / EK_BAND_RATIO)));
        const int32_t least = band < EK_BANDS && ek_mostly_faint(x.values, x.count, faint, most) ? cut : 0;
        const ek_rows rows = ek_rounded(&m, x, ek_from_bits(peak), least, most, scratch);
        for (int column = 0; column < m.width; column += EK_BAND_TILE) {
            const int width = ek_lesser(EK_BAND_TILE, m.width - column), now = least ? flags & ~EK_THEN_RELU6 : flags;
            int row = 0;
            for (; EK_LANES > 1 && width == EK_BAND_TILE && row + EK_TILE_ROWS <= x.rows; row += EK_TILE_ROWS) {
                ek_tile(&m, rows, row, EK_TILE_ROWS, column, EK_BAND_TILE, now, y);
            }
            for (; row < x.rows; row++) ek_tile(&m, rows, row, 1, column, width, now, y);
        }
        most = least;
    }
}

/* This is rare, so all layers share one copy for each type. */
#define EK_DEFINE_BANDS(name, type)                                                                    \
    EK_SHARED void name(const ek_matrix *m, const ek_input *x, int flags, float *y, void *scratch) { \
        ek_in_bands(m, type, *x, flags, y, scratch);                                                 \
    }
EK_DEFINE_BANDS(ek_bands_int16, EK_INT16)
EK_DEFINE_BANDS(ek_bands_int8, EK_INT8)
EK_DEFINE_BANDS(ek_bands_w8a8, EK_W8A8)

/* As ek_matmul. `bound` is a known limit on the values' size, or 0. `scratch` has room for them, their padding and
 * 16 more, and for a narrow matrix an int32 for each row. It may be NULL for float weights without padding. */
EK_INLINE void ek_product(const ek_matrix *m, ek_input x, float bound, int flags, int backwards, float *y, void *scratch) {
    if (m->type == EK_FLOAT32) {
        ek_matmul(m, ek_padded(x, scratch), x.rows, flags, backwards, y);
        return;
    }
    const int32_t peak = bound > 0 ? ek_size_bitsf(bound) : ek_peak(x.values, x.count, INT32_MAX);
    if (bound > 0 || !ek_mostly_faint(x.values, x.count, ek_faint(m, peak), INT32_MAX)) {
        ek_matmul(m, ek_rounded(m, x, ek_from_bits(peak), 0, INT32_MAX, scratch), x.rows, flags, backwards, y);
        return;
    }
    const ek_matrix matrix = *m; /* copies, so that the compiler still knows the fields above */
    const ek_input input = x;
    if (m->type == EK_INT16) ek_bands_int16(&matrix, &input, flags, y, scratch);
    if (m->type == EK_INT8) ek_bands_int8(&matrix, &input, flags, y, scratch);
    if (m->type == EK_W8A8) ek_bands_w8a8(&matrix, &input, flags, y, scratch);
}

/* A batch takes EK_TOGETHER samples at once, whose contexts lie `spacing` floats apart. Where a sample has only one row
 * for a matrix, theirs make a tile. Each is still rounded on its own, so that no answer depends on the others.
 *
 * `count` values of each sample. Without `peaks` they lie from -1 to 1, and the matrix's scales allow for that. */
EK_INLINE void ek_matmul_together(const ek_matrix *m, const float *x, int count, int spacing, const float *peaks, int flags,
                                  int backwards, float *y, void *scratch) {
    float scales[EK_TOGETHER];
    int32_t excess[EK_TOGETHER];
    ek_rows rows = {x, spacing, 0, count, 1.0f, NULL, NULL, spacing};
    if (m->type != EK_FLOAT32) {
        rows.data = scratch, rows.stride = spacing * (m->type == EK_W8A8 ? 4 : 2), rows.scales = peaks ? scales : NULL;
        EK_UNROLL for (int s = 0; s < EK_TOGETHER; s++) {
            const ek_input own = {x + s * spacing, count, 0, 0, 0, 1};
            const ek_rows row = ek_rounded(m, own, peaks ? peaks[s] : 1.0f, 0, INT32_MAX, (float *)scratch + s * spacing);
            scales[s] = row.scale;
            if (row.excess) excess[s] = *row.excess, rows.excess = excess;
        }
    }
    ek_matmul(m, rows, EK_TOGETHER, flags, backwards, y);
}

/* A 1-D convolution is a product with overlapping rows; a dense layer is the case of one tap. */
typedef struct {
    ek_matrix matrix;
    int inputs, stride, before, after; /* counted in values, not steps */
    int steps;                         /* of the output */
    int flags;
} ek_conv_layer;

EK_INLINE void ek_conv(const ek_conv_layer *l, const float *x, float *y, void *scratch) {
    const ek_input input = {x, l->inputs, l->before, l->after, l->stride, l->steps};
    ek_product(&l->matrix, input, 0.0f, l->flags, 0, y, scratch);
}

/* Of one row. Returns 0, with nothing done, if a sample needs bands. */
EK_INLINE int ek_dense_together(const ek_conv_layer *l, int spacing, const float *x, float *y, void *scratch) {
    const ek_matrix *m = &l->matrix;
    float peaks[EK_TOGETHER] = {0};
    if (m->type != EK_FLOAT32) EK_ROLLED for (int s = 0; s < EK_TOGETHER; s++) {
        const int32_t peak = ek_peak(x + s * spacing, l->inputs, INT32_MAX);
        if (ek_mostly_faint(x + s * spacing, l->inputs, ek_faint(m, peak), INT32_MAX)) return 0;
        peaks[s] = ek_from_bits(peak);
    }
    ek_matmul_together(m, x, l->inputs, spacing, peaks, l->flags, 0, y, scratch);
    return 1;
}

#endif
