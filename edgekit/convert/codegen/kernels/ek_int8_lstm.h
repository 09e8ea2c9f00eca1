/* TFLite's fused integer LSTM: int8 values, and int16 gates and cell state. */
#ifndef EK_INT8_LSTM_H
#define EK_INT8_LSTM_H

#include "ek_int8.h"

/* Fixed point in 16 bits. The activations take the same steps as LiteRT's: a difference of one bit in a gate
 * can change the int8 state, and the recurrence carries that on. */
EK_INLINE int32_t ek_saturate(int32_t x) { return ek_lesser(ek_greater(x, INT16_MIN), INT16_MAX); }
EK_INLINE int32_t ek_times(int32_t a, int32_t b) { return (a * b + (1 << 14)) >> 15; }

/* 2 / (1 + exp(-size)) with two whole bits, for a `size` that has `whole_bits`. */
EK_SHARED int32_t ek_twice_sigmoid(int32_t size, int whole_bits) {
    static const int16_t powers[] = {25520, 19875, 12055, 4435, 600, 11, 0}; /* exp(-1/4), exp(-1/2), ..., exp(-16) */
    const int32_t quarter = 1 << (13 - whole_bits), within = (-size & (quarter - 1)) - quarter;
    const int32_t x = within * (1 << whole_bits) + 4096, x2 = ek_times(x, x); /* a series around -1/8 */
    const int32_t higher = ek_times(ek_shift_down(ek_times(x2, x2), 2) + ek_times(x2, x), 10923);
    int32_t e = ek_saturate(28918 + ek_times(28918, x + ek_shift_down(higher + x2, 1)));
    for (int32_t quarters = (within + size) >> (13 - whole_bits), i = 0; quarters > 0; quarters >>= 1, i++) {
        if (quarters & 1) e = i < 7 ? ek_times(e, powers[i]) : 0;
    }
    const int32_t half = (e + 32768) / 2;
    int32_t inverse = 23130 + ek_times(half, -15420); /* Newton's method, from 48/17 - 32/17 x */
    for (int i = 0; i < 3; i++) inverse += ek_saturate(4 * ek_times(inverse, 8192 - ek_times(half, inverse)));
    return inverse;
}

EK_INLINE int32_t ek_fixed_sigmoid(int32_t x) {
    const int32_t upper = ek_saturate(2 * ek_twice_sigmoid(x < 0 ? -x : x, 3));
    return x > 0 ? upper : x < 0 ? INT16_MAX - upper : 16384;
}

EK_INLINE int32_t ek_fixed_tanh(int32_t x, int whole_bits) {
    const int32_t upper = ek_saturate(4 * (ek_twice_sigmoid(x < 0 ? -x : x, whole_bits + 1) - 8192));
    return x > 0 ? upper : x < 0 ? -upper : 0;
}

typedef struct {
    int steps, units;
    ek_int8_layer input, recurrent; /* to the gates: input, forget, candidate, output */
    int cell_bits;                  /* whole bits of the cell state */
    int32_t clip;
    ek_factor factor;
    ek_range range;
} ek_int8_lstm_layer;

/* `state` has 9 * units; `patch` has room for one input or one state. */
EK_SHARED void ek_int8_lstm(const ek_int8_lstm_layer *l, const int8_t *x, int8_t *y, int16_t *state, int16_t *patch) {
    const int n = l->units;
    int16_t *cell = state, *gates = state + n, *carried = state + 5 * n;
    memset(cell, 0, (size_t)n * sizeof *cell);
    memset(y, (int)l->recurrent.input_zero, (size_t)n);
    for (int step = 0; step < l->steps; step++, x += l->input.matrix.depth, y += n) {
        ek_int8_conv(&l->input, x, gates, patch);
        ek_int8_conv(&l->recurrent, step ? y - n : y, carried, patch);
        for (int i = 0; i < 4 * n; i++) gates[i] = (int16_t)ek_saturate(gates[i] + carried[i]);
        for (int i = 0; i < n; i++) {
            const int32_t kept = ek_shift_down(ek_fixed_sigmoid(gates[n + i]) * cell[i], 15);
            const int32_t fresh = ek_fixed_sigmoid(gates[i]) * ek_fixed_tanh(gates[2 * n + i], 3);
            const int32_t sum = ek_saturate(kept + ek_shift_down(fresh, 15 + l->cell_bits));
            cell[i] = (int16_t)(l->clip ? ek_lesser(ek_greater(sum, -l->clip), l->clip) : sum);
            y[i] = (int8_t)ek_fit(ek_rescale(ek_fixed_sigmoid(gates[3 * n + i]) * ek_fixed_tanh(cell[i], l->cell_bits), l->factor), l->range);
        }
    }
}

#endif
