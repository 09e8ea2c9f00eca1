/* LSTM and GRU without floating point. Inputs, weights and outputs are int8. The state stays in 16 bits, since the
 * recurrence would carry each rounding on. States and activations have 14 fractional bits, and gates 11. */
#ifndef EK_INT8_RECURRENT_H
#define EK_INT8_RECURRENT_H

#include "ek_int8.h"

#define EK_ONE (1 << 14)
#define EK_SIGMOID_STEPS 192 /* of the table, which has the sigmoid of 0, 1/16, 2/16, ... */

typedef struct {
    int steps, units;
    ek_int8_layer input, recurrent; /* to the gates, in Keras' order */
    const ek_int8_layer *candidate; /* of a GRU that resets its state before this product; else NULL */
    const int16_t *sigmoid;
    int backwards;
    int first_output, output_stride; /* where step 0 writes, and how far each next one moves; 0 keeps the last */
    ek_factor factor;                /* from the state to the output */
    ek_range range;
} ek_int8_recurrent_layer;

EK_INLINE int32_t ek_scaled(int32_t x, int32_t gate) { return (x * gate + EK_ONE / 2) >> 14; }

EK_SHARED int32_t ek_table_sigmoid(const int16_t *table, int32_t x) {
    const int32_t size = ek_lesser(x < 0 ? -x : x, 128 * EK_SIGMOID_STEPS - 1);
    const int16_t *below = table + (size >> 7);
    const int32_t upper = below[0] + (((below[1] - below[0]) * (size & 127) + 64) >> 7);
    return x < 0 ? EK_ONE - upper : upper;
}

EK_INLINE int32_t ek_table_tanh(const int16_t *table, int32_t x) { return 2 * ek_table_sigmoid(table, 2 * x) - EK_ONE; }

EK_SHARED void ek_int8_gates(const ek_int8_layer *l, const int16_t *row, int16_t *gates) {
    ek_int8_rows(l, row, 0, 1, 0, l->matrix.depth, gates, 0);
}

/* A gate's input is `fed` from the step's own values plus `carried` from the state. */
#define EK_GATE(gate) (fed[(gate) * n + i] + carried[(gate) * n + i])

EK_INLINE void ek_int8_lstm_step(const ek_int8_recurrent_layer *l, const int16_t *fed, const int16_t *carried, int16_t *h,
                                 int32_t *cell) {
    for (int i = 0, n = l->units; i < n; i++) {
        const int32_t forget = ek_table_sigmoid(l->sigmoid, EK_GATE(1));
        const int32_t kept = (cell[i] >> 14) * forget + ek_scaled(cell[i] & (EK_ONE - 1), forget); /* in 32 bits */
        cell[i] = kept + ek_scaled(ek_table_tanh(l->sigmoid, EK_GATE(2)), ek_table_sigmoid(l->sigmoid, EK_GATE(0)));
        h[i] = (int16_t)ek_scaled(ek_table_tanh(l->sigmoid, (cell[i] + 4) >> 3), ek_table_sigmoid(l->sigmoid, EK_GATE(3)));
    }
}

EK_INLINE void ek_int8_gru_step(const ek_int8_recurrent_layer *l, const int16_t *fed, int16_t *carried, int16_t *h,
                                int16_t *row) {
    const int n = l->units;
    int16_t *reset = l->candidate ? row : carried + 2 * n;
    const int16_t *whole = l->candidate ? h : reset;
    for (int i = 0; i < n; i++) reset[i] = (int16_t)ek_scaled(whole[i], ek_table_sigmoid(l->sigmoid, EK_GATE(1)));
    if (l->candidate) ek_int8_gates(l->candidate, row, carried + 2 * n);
    for (int i = 0; i < n; i++) {
        const int32_t fresh = ek_table_tanh(l->sigmoid, EK_GATE(2));
        h[i] = (int16_t)(fresh + ek_scaled(h[i] - fresh, ek_table_sigmoid(l->sigmoid, EK_GATE(0))));
    }
}

/* `h` has room for the state, rounded up to an even length, and twice the gates. `row` has room for one input or one
 * state. An LSTM has a `cell` for each unit, and a GRU has NULL. */
EK_INLINE void ek_int8_recurrent(const ek_int8_recurrent_layer *l, const int8_t *x, int8_t *y, int16_t *h, int16_t *row,
                                 int32_t *cell) {
    const int n = l->units, depth = l->input.matrix.depth;
    int16_t *fed = h + ((n + 1) & ~1), *carried = fed + l->input.matrix.width;
    memset(h, 0, (size_t)n * sizeof *h);
    if (cell) memset(cell, 0, (size_t)n * sizeof *cell);
    for (int step = 0; step < l->steps; step++) {
        const int8_t *in = x + (l->backwards ? l->steps - 1 - step : step) * depth;
        for (int i = 0; i < depth; i++) row[i] = (int16_t)(in[i] - l->input.input_zero);
        ek_int8_gates(&l->input, row, fed);
        ek_int8_gates(&l->recurrent, h, carried);
        if (cell) ek_int8_lstm_step(l, fed, carried, h, cell);
        else ek_int8_gru_step(l, fed, carried, h, row);
        if (l->output_stride || step == l->steps - 1) {
            int8_t *out = y + l->first_output + step * l->output_stride;
            for (int i = 0; i < n; i++) out[i] = (int8_t)ek_fit(ek_rescale(h[i], l->factor), l->range);
        }
    }
}

#endif
