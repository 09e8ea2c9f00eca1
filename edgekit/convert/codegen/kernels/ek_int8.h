/* Layers in TFLite's integer form, with the rounding of its reference kernels. They use no floating point. */
#ifndef EK_INT8_H
#define EK_INT8_H

#include "ek_window.h"

/* A real factor: multiplier / 2^31 / 2^shift. */
typedef struct {
    int32_t multiplier, shift;
} ek_factor;

typedef struct {
    int32_t bias;
    ek_factor factor;
} ek_channel;

/* Where results go: a zero point, and the range that a fused activation leaves. */
typedef struct {
    int32_t zero, low, high;
} ek_range;

/* Halves round away from zero. */
EK_INLINE int32_t ek_shift_down(int32_t x, int32_t shift) { return shift ? (x + (1 << (shift - 1)) + (x >> 31)) >> shift : x; }

EK_INLINE int32_t ek_rescale_any(int32_t x, ek_factor f) {
    if (f.shift > 0) return ek_shift_down((int32_t)(((int64_t)x * f.multiplier + (1 << 30)) >> 31), f.shift);
    return (int32_t)(((int64_t)x * f.multiplier + (1 << (30 + f.shift))) >> (31 + f.shift));
}

/* The same for |x| < 2^30, in fewer instructions. */
EK_INLINE int32_t ek_rescale(int32_t x, ek_factor f) {
    if (__builtin_expect(f.shift <= 0, 0)) return ek_rescale_any(x, f);
    return ek_shift_down((int32_t)(((int64_t)(int32_t)(2u * (uint32_t)x) * f.multiplier + 0x80000000) >> 32), f.shift);
}

/* Rounds once, as the reference does in dense layers. */
EK_INLINE int32_t ek_rescale_once(int32_t x, ek_factor f) {
    const int64_t product = (int64_t)x * f.multiplier;
    return (int32_t)((product + ((int64_t)1 << (30 + f.shift)) - (product < 0)) >> (31 + f.shift));
}

EK_INLINE int32_t ek_fit(int32_t x, ek_range r) { return ek_lesser(ek_greater(x + r.zero, r.low), r.high); }

typedef enum { EK_TO_INT8, EK_TO_INT8_ONCE, EK_TO_INT16 } ek_result_kind;

/* A dense layer is a window of one pixel. A depthwise layer's weights are [row][column][channel]. */
typedef struct {
    ek_window window;
    ek_matrix matrix;
    const ek_channel *channels;
    int32_t input_zero;
    ek_range range;
    ek_result_kind result;
    int large_sums; /* a sum can reach 2^30, as the bias of a dead channel does */
} ek_int8_layer;

/* One pixel's window less the zero point, so that padding is zero. Widens [*from, *to) to what is not padding. */
EK_INLINE void ek_int8_patch(const ek_int8_layer *l, const int8_t *x, int pixel, int16_t *patch, int *from, int *to) {
    const ek_window *w = &l->window;
    const ek_overlap o = ek_overlap_at(w, pixel / w->out_width, pixel % w->out_width);
    const int count = o.columns * w->channels, zero = l->input_zero;
    if (o.rows < w->size_y || o.columns < w->size_x) memset(patch, 0, (size_t)l->matrix.depth * sizeof *patch);
    for (int row = 0; row < o.rows; row++) {
        const int8_t *in = x + o.input + row * w->width * w->channels;
        int16_t *out = patch + o.tap + row * w->size_x * w->channels;
        for (int i = 0; i < count; i++) out[i] = (int16_t)(in[i] - zero);
    }
    *from = ek_lesser(*from, o.tap & ~1);
    *to = ek_greater(*to, o.tap + (o.rows - 1) * w->size_x * w->channels + count);
}

#define EK_CHUNK 32 /* outputs whose sums are held at once */

/* From sums to outputs `first` on, which go to y[at] on. */
EK_SHARED void ek_int8_finish(const ek_int8_layer *l, const int32_t *sums, int first, int count, void *y, int at) {
    const ek_channel *c = l->channels + first, *end = c + count;
    const ek_range range = l->range, whole = {range.zero, INT8_MIN, INT8_MAX};
    int8_t *narrow = (int8_t *)y + at;
    if (l->result == EK_TO_INT16) {
        for (; c < end; c++) ((int16_t *)y)[at++] = (int16_t)ek_fit(ek_rescale_any(*sums++ + c->bias, c->factor), range);
    } else if (l->result == EK_TO_INT8_ONCE) {
        for (; c < end; c++) *narrow++ = (int8_t)ek_fit(ek_rescale_once(*sums++ + c->bias, c->factor), range);
    } else if (range.low == INT8_MIN && range.high == INT8_MAX && !l->large_sums) { /* the usual case, which one instruction clamps */
        for (; c < end; c++) *narrow++ = (int8_t)ek_fit(ek_rescale(*sums++ + c->bias, c->factor), whole);
    } else {
        for (; c < end; c++) *narrow++ = (int8_t)ek_fit(ek_rescale_any(*sums++ + c->bias, c->factor), range);
    }
}

EK_INLINE void ek_int8_rows(const ek_int8_layer *l, const int16_t *patches, int stride, int rows, int from, int to, void *y, int at) {
    const int vectors = ek_lesser(ek_tile_vectors(EK_INT8, rows), 16 / EK_LANES), width = l->matrix.width;
    for (int first = 0; first < width; first += EK_CHUNK) {
        const int count = ek_lesser(EK_CHUNK, width - first);
        int32_t flat[EK_TILE_ROWS][EK_CHUNK];
        for (int i = 0; i < count; i += vectors * EK_LANES) {
            ek_sums sums[EK_TILE_ROWS][EK_ROW_VECTORS];
            ek_integer_tile(&l->matrix, EK_INT8, patches + from, stride, rows, first + i, vectors, from, to, sums);
            EK_EACH_ROW EK_EACH_COLUMN ek_sums_store(flat[r] + i + v * EK_LANES, sums[r][v]);
        }
        EK_EACH_ROW ek_int8_finish(l, flat[r], first, count, y, at + r * width + first);
    }
}

/* `patches` holds a tile's windows, each of even length. */
EK_SHARED void ek_int8_conv(const ek_int8_layer *l, const int8_t *x, void *y, int16_t *patches) {
    const int stride = (l->matrix.depth + 1) & ~1, pixels = l->window.out_height * l->window.out_width;
    for (int pixel = 0; pixel < pixels;) {
        const int rows = pixels - pixel >= EK_TILE_ROWS ? EK_TILE_ROWS : 1, at = pixel * l->matrix.width;
        int from = stride, to = 0;
        for (int r = 0; r < rows; r++) ek_int8_patch(l, x, pixel++, patches + r * stride, &from, &to);
        if (rows > 1) ek_int8_rows(l, patches, stride, EK_TILE_ROWS, from, to, y, at);
        else ek_int8_rows(l, patches, stride, 1, from, to, y, at);
    }
}

/* A dense layer whose input is too long to widen at once. `part` holds EK_PART values. */
#define EK_PART 256
EK_SHARED void ek_int8_long_dense(const ek_int8_layer *l, const int8_t *x, int8_t *y, int16_t *part) {
    const int rows = 1, vectors = ek_lesser(ek_tile_vectors(EK_INT8, 1), 16 / EK_LANES), zero = l->input_zero;
    for (int first = 0; first < l->matrix.width; first += EK_CHUNK) {
        const int count = ek_lesser(EK_CHUNK, l->matrix.width - first);
        int32_t totals[EK_CHUNK] = {0}, lanes[EK_LANES];
        for (int from = 0; from < l->matrix.depth; from += EK_PART) {
            const int length = ek_lesser(EK_PART, l->matrix.depth - from);
            for (int k = 0; k < length; k++) part[k] = (int16_t)(x[from + k] - zero);
            for (int i = 0; i < count; i += vectors * EK_LANES) {
                ek_sums sums[EK_TILE_ROWS][EK_ROW_VECTORS];
                ek_integer_tile(&l->matrix, EK_INT8, part, 0, rows, first + i, vectors, from, from + length, sums);
                EK_EACH_COLUMN {
                    ek_sums_store(lanes, sums[0][v]);
                    for (int lane = 0; lane < EK_LANES; lane++) totals[i + v * EK_LANES + lane] += lanes[lane];
                }
            }
        }
        ek_int8_finish(l, totals, first, count, y, first);
    }
}

#ifndef EK_HAS_MULTIPLY4
EK_INLINE void ek_multiply4(int32_t sums[4], const int8_t *x, int32_t zero, const int8_t *weights) {
    EK_UNROLL for (int i = 0; i < 4; i++) sums[i] += (x[i] - zero) * weights[i];
}
#endif

/* A whole 3 x 3 window is by far the commonest, and is worth unrolling. */
EK_SHARED void ek_int8_3x3(const int8_t *x, const int8_t *weights, int channels, int next_row, int32_t zero, int32_t *sums, int count) {
    for (const int32_t *end = sums + count; sums < end; sums += 4, x += 4, weights += 4) {
        const int8_t *in = x, *w = weights;
        int32_t four[4] = {0};
        EK_ROLLED for (int row = 0; row < 3; row++, in += next_row, w += 3 * channels) {
            EK_UNROLL for (int i = 0; i < 3; i++) ek_multiply4(four, in + i * channels, zero, w + i * channels);
        }
        EK_UNROLL for (int i = 0; i < 4; i++) sums[i] = four[i];
    }
}

EK_SHARED void ek_int8_depthwise(const ek_int8_layer *l, const int8_t *x, int8_t *y) {
    const ek_window *w = &l->window;
    const int32_t zero = l->input_zero;
    EK_EACH_PIXEL(w, y, w->channels) for (int first = 0; first < w->channels; first += EK_CHUNK) {
        const int8_t *in = x + first, *weights = (const int8_t *)l->matrix.weights + first;
        const int count = ek_lesser(EK_CHUNK, w->channels - first);
        int32_t sums[EK_CHUNK];
        if (l->matrix.depth == 9 && o.rows == 3 && o.columns == 3 && count % 4 == 0) {
            ek_int8_3x3(in + o.input, weights, w->channels, w->width * w->channels, zero, sums, count);
        } else {
            int i = 0;
            for (; i + 4 <= count; i += 4) {
                int32_t four[4] = {0};
                EK_EACH_TAP(w) ek_multiply4(four, in + input + i, zero, weights + tap + i);
                EK_UNROLL for (int j = 0; j < 4; j++) sums[i + j] = four[j];
            }
            for (; i < count; i++) {
                sums[i] = 0;
                EK_EACH_TAP(w) sums[i] += (in[input + i] - zero) * weights[tap + i];
            }
        }
        ek_int8_finish(l, sums, first, count, y, first);
    }
}

EK_SHARED void ek_int8_pool(const ek_window *w, int average, const ek_range *range, const int8_t *x, int8_t *y) {
    EK_EACH_PIXEL(w, y, w->channels) for (int i = 0; i < w->channels; i++) {
        const int count = o.rows * o.columns;
        int32_t v = average ? 0 : INT8_MIN;
        EK_EACH_TAP(w) v = average ? v + x[input + i] : ek_greater(v, x[input + i]);
        y[i] = (int8_t)ek_fit(average ? (v + (v > 0 ? count : -count) / 2) / count : v, *range);
    }
}

/* Over the middle axis of [outer][count][inner]. The channel's bias takes off the input's zero point. */
EK_SHARED void ek_int8_mean(const ek_channel *c, const ek_range *range, const int8_t *x, int8_t *y, int outer, int count, int inner) {
    for (; outer; outer--, x += count * inner, y += inner) {
        for (int i = 0; i < inner; i++) {
            int32_t sum = c->bias;
            for (int j = 0; j < count; j++) sum += x[j * inner + i];
            y[i] = (int8_t)ek_fit(ek_rescale(sum, c->factor), *range);
        }
    }
}

typedef struct {
    int row_stride, stride; /* 0 repeats it along that axis */
    int32_t zero;
    ek_factor factor;
} ek_operand;

typedef struct {
    int sign; /* 1 adds, -1 subtracts, 0 multiplies */
    int rows, width;
    ek_operand a, b;
    ek_factor factor;
    ek_range range;
} ek_int8_merge_layer;

EK_SHARED void ek_int8_merge(const ek_int8_merge_layer *layer, const int8_t *a, const int8_t *b, int8_t *y) {
    const ek_int8_merge_layer l = *layer;
    for (int row = 0; row < l.rows; row++, a += l.a.row_stride, b += l.b.row_stride, y += l.width) {
        for (int i = 0; i < l.width && !l.sign; i++) {
            y[i] = (int8_t)ek_fit(ek_rescale((a[i * l.a.stride] - l.a.zero) * (b[i * l.b.stride] - l.b.zero), l.factor), l.range);
        }
        for (int i = 0; i < l.width && l.sign; i++) {
            const int32_t p = a[i * l.a.stride] - l.a.zero, q = b[i * l.b.stride] - l.b.zero, headroom = 1 << 20;
            const int32_t v = ek_rescale(p * headroom, l.a.factor) + l.sign * ek_rescale(q * headroom, l.b.factor);
            y[i] = (int8_t)ek_fit(ek_rescale(v, l.factor), l.range);
        }
    }
}

/* Any function of one value. */
EK_INLINE void ek_int8_lookup(const int8_t *table, const int8_t *x, int8_t *y, int count) {
    for (int i = 0; i < count; i++) y[i] = table[x[i] + 128];
}

/* `falloff` is exp(-scale * n) for n steps below the largest input. The output's scale is 1 / 256. */
EK_INLINE void ek_int8_softmax(const uint16_t *falloff, const int8_t *x, int8_t *y, int rows, int width) {
    for (; rows; rows--, x += width, y += width) {
        int top = INT8_MIN;
        uint32_t sum = 0;
        for (int i = 0; i < width; i++) top = ek_greater(top, x[i]);
        for (int i = 0; i < width; i++) sum += falloff[top - x[i]];
        for (int i = 0; i < width; i++) y[i] = (int8_t)(ek_lesser((int)((falloff[top - x[i]] * 256u + sum / 2) / sum), 255) - 128);
    }
}

#endif
