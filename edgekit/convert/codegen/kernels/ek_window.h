/* Float layers that slide a window over an image: convolution, depthwise convolution and pooling.
 * A sequence is an image of one row. */
#ifndef EK_WINDOW_H
#define EK_WINDOW_H

#include "ek_product.h"

typedef struct {
    int height, width, channels; /* of the input */
    int out_height, out_width;
    int size_y, size_x, stride_y, stride_x, top, left;
} ek_window;

/* The part of one output pixel's window that lies inside the input. */
typedef struct {
    int rows, columns;
    int input, tap; /* the offsets of its first value in the input and in the window */
} ek_overlap;

EK_INLINE ek_overlap ek_overlap_at(const ek_window *w, int out_y, int out_x) {
    const int y = out_y * w->stride_y - w->top, x = out_x * w->stride_x - w->left;
    const int y0 = ek_greater(y, 0), x0 = ek_greater(x, 0);
    return (ek_overlap){ek_lesser(y + w->size_y, w->height) - y0, ek_lesser(x + w->size_x, w->width) - x0,
                        (y0 * w->width + x0) * w->channels, ((y0 - y) * w->size_x + x0 - x) * w->channels};
}

/* Declares `o`, the overlap, for each output pixel, and moves `y` on by `outputs`. */
#define EK_EACH_PIXEL(w, y, outputs)                                         \
    for (int out_y = 0; out_y < (w)->out_height; out_y++)                     \
        for (int out_x = 0; out_x < (w)->out_width; out_x++, y += (outputs)) \
            for (ek_overlap o = ek_overlap_at(w, out_y, out_x), *once = &o; once; once = NULL)

/* Declares `input` and `tap`, the offsets of each pixel of the overlap `o`. */
#define EK_EACH_TAP(w)                                                                         \
    for (int row = 0; row < o.rows; row++)                                                     \
        for (int input = o.input + row * (w)->width * (w)->channels,                           \
                 tap = o.tap + row * (w)->size_x * (w)->channels, left = o.columns;            \
             left > 0; left--, input += (w)->channels, tap += (w)->channels)

typedef struct {
    ek_window window;
    ek_matrix matrix;
    int flags;
} ek_conv2d_layer;

/* The window of one output pixel, with zeros for its padding. */
EK_INLINE void ek_patch(const ek_window *w, const float *x, int out_y, int out_x, float *patch) {
    const ek_overlap o = ek_overlap_at(w, out_y, out_x);
    if (o.rows < w->size_y || o.columns < w->size_x) memset(patch, 0, (size_t)(w->size_y * w->size_x * w->channels) * sizeof *patch);
    for (int row = 0; row < o.rows; row++) {
        const float *from = x + o.input + row * w->width * w->channels;
        float *to = patch + o.tap + row * w->size_x * w->channels;
        for (int i = 0; i < o.columns * w->channels; i++) to[i] = from[i];
    }
}

/* For ek_product. Without outliers one scale serves every patch of an image. */
EK_INLINE float ek_common_bound(const ek_matrix *m, const float *x, int count) {
    if (m->type == EK_FLOAT32) return 0.0f;
    const int32_t peak = ek_peak(x, count, INT32_MAX);
    return ek_mostly_faint(x, count, ek_faint(m, peak), INT32_MAX) ? 0.0f : ek_from_bits(peak);
}

/* For a microcontroller, where all layers share this code; ek_image.h has a computer's. `patches` holds a tile's
 * windows, and `scratch` is what ek_product needs for as many. */
EK_INLINE void ek_conv2d(const ek_conv2d_layer *l, ek_weight_type type, const float *x, float *y, float *patches, void *scratch) {
    const ek_window *w = &l->window;
    ek_matrix matrix = l->matrix;
    matrix.type = type; /* a constant, so that the other types' code falls away */
    const int depth = l->matrix.depth, pixels = w->out_height * w->out_width;
    const float bound = ek_common_bound(&matrix, x, w->height * w->width * w->channels);
    for (int pixel = 0; pixel < pixels; pixel += EK_TILE_ROWS, y += EK_TILE_ROWS * l->matrix.width) {
        const int rows = ek_lesser(EK_TILE_ROWS, pixels - pixel);
        for (int r = 0; r < rows; r++) ek_patch(w, x, (pixel + r) / w->out_width, (pixel + r) % w->out_width, patches + r * depth);
        ek_product(&matrix, (ek_input){patches, rows * depth, 0, 0, depth, rows}, bound, l->flags, 0, y, scratch);
    }
}

#define EK_DEFINE_CONV2D(name, type)                                                                            \
    EK_SHARED void name(const ek_conv2d_layer *l, const float *x, float *y, float *patches, void *scratch) { \
        ek_conv2d(l, type, x, y, patches, scratch);                                                          \
    }
EK_DEFINE_CONV2D(ek_conv2d_float32, EK_FLOAT32)
EK_DEFINE_CONV2D(ek_conv2d_int16, EK_INT16)
EK_DEFINE_CONV2D(ek_conv2d_int8, EK_INT8)

EK_SHARED void ek_depthwise(const ek_window *w, const float *weights, const float *bias, const float *x, float *y) {
    EK_EACH_PIXEL(w, y, w->channels) EK_EACH_VECTOR(w->channels, {
        ek_vec sum = ek_load(bias + i, n);
        EK_EACH_TAP(w) sum = ek_fma(ek_load(x + input + i, n), ek_load(weights + tap + i, n), sum);
        ek_store(y + i, sum, n);
    });
}

/* Padding takes no part in a maximum or an average. */
EK_INLINE void ek_pool(const ek_window *w, int average, const float *x, float *y) {
    EK_EACH_PIXEL(w, y, w->channels) EK_EACH_VECTOR(w->channels, {
        ek_vec v = ek_splat(average ? 0.0f : -INFINITY);
        EK_EACH_TAP(w) v = average ? v + ek_load(x + input + i, n) : ek_larger(ek_load(x + input + i, n), v);
        ek_store(y + i, average ? v / ek_splat((float)(o.rows * o.columns)) : v, n);
    });
}

#endif
