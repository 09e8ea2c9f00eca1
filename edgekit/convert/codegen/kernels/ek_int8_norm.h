/* Normalization of int8 values, without floating point. */
#ifndef EK_INT8_NORM_H
#define EK_INT8_NORM_H

#include "ek_int8.h"

/* For each channel, (gain * x + offset) / 2^bits. */
typedef struct {
    const int32_t *pairs; /* of a gain and an offset */
    int bits;
    ek_range range;
} ek_int8_line;

EK_INLINE int8_t ek_on_line(const ek_int8_line *l, int channel, int32_t x) {
    return (int8_t)ek_fit((x * l->pairs[2 * channel] + l->pairs[2 * channel + 1]) >> l->bits, l->range);
}

EK_SHARED void ek_int8_affine(const ek_int8_line *line, const int8_t *x, int8_t *y, int rows, int width) {
    const ek_int8_line l = *line;
    for (; rows; rows--, x += width, y += width) {
        for (int i = 0; i < width; i++) y[i] = ek_on_line(&l, i, x[i]);
    }
}

EK_INLINE int32_t ek_square_root(uint32_t x) {
    uint32_t root = 0;
    for (uint32_t bit = 1u << 15; bit; bit >>= 1) root += (root + bit) * (root + bit) <= x ? bit : 0;
    return (int32_t)root;
}

/* Deviations are in 1/16 of a step, and the variance and `epsilon` in 1/2^14 of its square. The line gets the
 * normalized values in 1/256. */
EK_INLINE void ek_int8_layer_norm(const ek_int8_line *l, int32_t epsilon, const int8_t *x, int8_t *y, int rows, int width) {
    for (; rows; rows--, x += width, y += width) {
        int32_t sum = 0;
        uint64_t squares = 0;
        for (int i = 0; i < width; i++) sum += x[i];
        const int32_t mean = (16 * sum + (sum < 0 ? -width : width) / 2) / width;
        for (int i = 0; i < width; i++) squares += (uint32_t)((16 * x[i] - mean) * (16 * x[i] - mean));
        const uint32_t variance = (uint32_t)(squares * (uint32_t)((1 << 30) / width) >> 24);
        const int32_t inverse = (1 << 25) / ek_square_root(variance + (uint32_t)epsilon);
        for (int i = 0; i < width; i++) y[i] = ek_on_line(l, i, ek_shift_down((16 * x[i] - mean) * inverse, 14));
    }
}

#endif
