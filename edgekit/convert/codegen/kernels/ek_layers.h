/* Layers without a matrix: normalization, merging and copying. */
#ifndef EK_LAYERS_H
#define EK_LAYERS_H

#include "ek_vector.h"

typedef enum { EK_ADD, EK_SUBTRACT, EK_MULTIPLY, EK_MAXIMUM, EK_MINIMUM } ek_merge_kind;

EK_INLINE void ek_affine(const float *scale, const float *shift, const float *x, float *y, int rows, int width) {
    for (int row = 0; row < rows; row++, x += width, y += width) {
        EK_EACH_VECTOR(width, ek_store(y + i, ek_fma(ek_load(x + i, n), ek_load(scale + i, n), ek_load(shift + i, n)), n));
    }
}

EK_INLINE void ek_layer_norm(const float *scale, const float *shift, float epsilon, const float *x, float *y,
                             int rows, int width) {
    for (int row = 0; row < rows; row++, x += width, y += width) {
        ek_vec sum = ek_splat(0.0f), squares = ek_splat(0.0f);
        EK_EACH_VECTOR(width, sum += ek_load(x + i, n));
        const ek_vec mean = ek_splat(ek_lane_sum(sum) / (float)width);
        EK_EACH_VECTOR(width, {
            ek_store(y + i, ek_load(x + i, n) - mean, n);
            squares = ek_fma(ek_load(y + i, n), ek_load(y + i, n), squares);
        });
        const ek_vec gain = ek_splat(1.0f / sqrtf(ek_lane_sum(squares) / (float)width + epsilon));
        EK_EACH_VECTOR(width, ek_store(y + i, ek_fma(ek_load(y + i, n) * gain, ek_load(scale + i, n), ek_load(shift + i, n)), n));
    }
}

EK_INLINE ek_vec ek_combine(ek_merge_kind kind, ek_vec a, ek_vec b) {
    switch (kind) {
    case EK_ADD: break;
    case EK_SUBTRACT: return a - b;
    case EK_MULTIPLY: return a * b;
    case EK_MAXIMUM: return ek_larger(a, b);
    case EK_MINIMUM: return ek_smaller(a, b);
    }
    return a + b;
}

EK_INLINE void ek_merge(ek_merge_kind kind, const float *a, const float *b, float *y, int count) {
    EK_EACH_VECTOR(count, ek_store(y + i, ek_combine(kind, ek_load(a + i, n), ek_load(b + i, n)), n));
}

/* Strides and width are in bytes. */
EK_INLINE void ek_copy(const void *x, int x_stride, void *y, int y_stride, int rows, int width) {
    for (int row = 0; row < rows; row++) memcpy((char *)y + row * y_stride, (const char *)x + row * x_stride, (size_t)width);
}

#endif
