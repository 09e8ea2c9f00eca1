/* Float convolutions over images, for computers. Each layer gets its own copy, in which every shape is a constant. */
#ifndef EK_IMAGE_H
#define EK_IMAGE_H

#include "ek_window.h"

/* Values that are `clamped`, as by a ReLU6, have no outliers, so only their peak is looked for. */
EK_INLINE void ek_pixels(const ek_matrix *m, int count, int clamped, int flags, const float *x, float *y, void *scratch) {
    const float bound = clamped && m->type != EK_FLOAT32 ? ek_from_bits(ek_peak(x, count * m->depth, INT32_MAX)) : 0.0f;
    ek_product(m, (ek_input){x, count * m->depth, 0, 0, m->depth, count}, bound, flags, 0, y, scratch);
}

/* A convolution of one pixel, `block` pixels at a time so that they stay in the cache. */
EK_INLINE void ek_pointwise(const ek_matrix *m, int pixels, int block, int clamped, int flags, const float *x, float *y, void *scratch) {
    EK_ROLLED for (int left = pixels / block; left; left--, x += block * m->depth, y += block * m->width) {
        ek_pixels(m, block, clamped, flags, x, y, scratch);
    }
    if (pixels % block) ek_pixels(m, pixels % block, clamped, flags, x, y, scratch);
}

/* The window of one output pixel. Whole vectors are copied where the input has room, so `patch` needs one to spare. */
EK_INLINE void ek_gather(const ek_window *w, const float *x, int out_y, int out_x, float *patch) {
    const int top = out_y * w->stride_y - w->top, left = out_x * w->stride_x - w->left;
    const int line = w->width * w->channels, part = w->size_x * w->channels, spare = -part & (EK_LANES - 1);
    if (top >= 0 && top + w->size_y <= w->height && left >= 0 && left * w->channels + part + spare <= line) {
        EK_UNROLL for (int row = 0; row < w->size_y; row++) {
            memcpy(patch + row * part, x + (top + row) * line + left * w->channels, (size_t)(part + spare) * sizeof *x);
        }
    } else {
        ek_patch(w, x, out_y, out_x, patch);
    }
}

/* Any other convolution, through the patches of `block` pixels at a time. */
EK_INLINE void ek_windowed(const ek_conv2d_layer *l, int block, const float *x, float *y, float *patches, void *scratch) {
    const ek_window *w = &l->window;
    const int depth = l->matrix.depth, pixels = w->out_height * w->out_width, rest = pixels % block;
    const float bound = ek_common_bound(&l->matrix, x, w->height * w->width * w->channels);
    int out_y = 0, out_x = 0;
    EK_ROLLED for (int done = 0; done < pixels; done += block, y += block * l->matrix.width) {
        const int count = ek_lesser(block, pixels - done);
        for (int i = 0; i < count; i++) {
            ek_gather(w, x, out_y, out_x, patches + i * depth);
            if (++out_x == w->out_width) out_x = 0, out_y++;
        }
        if (count == block) ek_product(&l->matrix, (ek_input){patches, block * depth, 0, 0, depth, block}, bound, l->flags, 0, y, scratch);
        else if (rest) ek_product(&l->matrix, (ek_input){patches, rest * depth, 0, 0, depth, rest}, bound, l->flags, 0, y, scratch);
    }
}

/* Neighbouring outputs share their inputs' loads, and hide each other's latency. */
#define EK_STRIP 4

/* `count` output pixels of one row, from `out_x` on. `x` is the first of the `rows` input rows that they read, and
 * `weights` is the kernel's row for that. Only at an `edge` can a column be padding. */
EK_INLINE void ek_depthwise_strip(const ek_window *w, const float *weights, const float *bias, int flags, const float *x, int rows,
                                  int out_x, int count, int edge, float *y) {
    const int channels = w->channels, left = out_x * w->stride_x - w->left;
    EK_EACH_VECTOR(channels, {
        ek_vec sums[EK_STRIP];
        EK_UNROLL for (int p = 0; p < count; p++) sums[p] = ek_load(bias + i, n);
        EK_UNROLL for (int row = 0; row < w->size_y; row++) if (row < rows) {
            EK_UNROLL for (int tap = 0; tap < w->size_x; tap++) EK_UNROLL for (int p = 0; p < count; p++) {
                const int column = left + p * w->stride_x + tap;
                if (edge && (column < 0 || column >= w->width)) continue;
                const ek_vec value = ek_load(x + (ptrdiff_t)(row * w->width + column) * channels + i, n);
                sums[p] = ek_fma(value, ek_load(weights + (row * w->size_x + tap) * channels + i, n), sums[p]);
            }
        }
        EK_UNROLL for (int p = 0; p < count; p++) ek_store(y + (ptrdiff_t)(out_x + p) * channels + i, ek_then(flags, sums[p]), n);
    });
}

EK_INLINE void ek_depthwise_strips(const ek_window *w, const float *weights, const float *bias, int flags, const float *x, float *y) {
    /* Strips from `first` up to `last` are whole, and read no padding. */
    const int inside = ek_greater(w->width + w->left - w->size_x + w->stride_x, 0) / w->stride_x, strips = (w->out_width + EK_STRIP - 1) / EK_STRIP;
    const int first = ek_lesser((w->left + EK_STRIP * w->stride_x - 1) / (EK_STRIP * w->stride_x), strips);
    const int last = ek_greater(first, ek_lesser(inside, w->out_width) / EK_STRIP);
    EK_ROLLED for (int out_y = 0; out_y < w->out_height; out_y++, y += w->out_width * w->channels) {
        const int top = out_y * w->stride_y - w->top, skipped = ek_greater(-top, 0);
        const int rows = ek_lesser(w->size_y, w->height - top) - skipped;
        const float *line = x + (top + skipped) * w->width * w->channels, *kernel = weights + skipped * w->size_x * w->channels;
        EK_ROLLED for (int strip = first; strip < last; strip++) {
            ek_depthwise_strip(w, kernel, bias, flags, line, rows, strip * EK_STRIP, EK_STRIP, 0, y);
        }
        EK_UNROLL for (int edge = 0; edge < first + strips - last; edge++) {
            const int out_x = (edge < first ? edge : last + edge - first) * EK_STRIP;
            ek_depthwise_strip(w, kernel, bias, flags, line, rows, out_x, ek_lesser(EK_STRIP, w->out_width - out_x), 1, y);
        }
    }
}

#endif
