/* LSTM and GRU. The input's share of the gates is computed for a block of steps at once, outside the recurrence. */
#ifndef EK_RECURRENT_H
#define EK_RECURRENT_H

#include "ek_activation.h"
#include "ek_product.h"

typedef enum { EK_LSTM, EK_GRU, EK_GRU_RESET_BEFORE } ek_cell;

/* Gates lie side by side, each `padded` wide: input, forget, output, candidate for an LSTM; update, reset,
 * candidate for a GRU. */
typedef struct {
    ek_cell cell;
    int steps, block, units, padded;
    ek_matrix input, recurrent;
    ek_matrix candidate; /* a GRU's recurrent weights for the candidate */
    ek_activation activation, gate;
    int bounded; /* the state lies from -1 to 1, so its scale is fixed, and those of its matrices include it */
    float clip;  /* of an LSTM's cell, or 0 */
    int backwards;
    int first_output, output_stride; /* where step 0 writes, and how far each next one moves; 0 keeps the last */
} ek_recurrent_layer;

/* A `spacing` of 0 is one sample. Any other is that of EK_TOGETHER samples, and `at` leads to each one's context. */
#define EK_EACH_CONTEXT EK_ROLLED for (int at = 0; at <= (EK_TOGETHER - 1) * spacing; at += spacing ? spacing : 1)

EK_INLINE void ek_recur(const ek_recurrent_layer *l, int spacing, const ek_matrix *m, const float *h, int flags, int step,
                        float *y, int16_t *scratch) {
    if (spacing) {
        ek_matmul_together(m, h, l->padded, spacing, NULL, flags, step & 1, y, scratch);
        return;
    }
    const ek_input input = {h, l->padded, 0, 0, 0, 1};
    if (m->type == EK_FLOAT32 || !l->bounded) {
        ek_product(m, input, 0.0f, flags, step & 1, y, scratch);
        return;
    }
    ek_rows rows = ek_rounded(m, input, 1.0f, 0, INT32_MAX, scratch);
    rows.scale = 1.0f;
    ek_matmul(m, rows, 1, flags, step & 1, y);
}

/* Where divisions are cheap, gates get a pass of their own, which hides their latency. */
EK_INLINE void ek_start_gates(const ek_recurrent_layer *l, float *gates, int count) {
    if (!ek_is_ratio(l->gate)) ek_activate(l->gate, 0.0f, gates, gates, count);
}

EK_INLINE ek_activation ek_rest_of_gate(const ek_recurrent_layer *l) { return ek_is_ratio(l->gate) ? l->gate : EK_LINEAR; }

EK_INLINE ek_vec ek_quotient(const ek_recurrent_layer *l, ek_vec above, ek_vec below) {
    if (!ek_is_ratio(l->gate) && !ek_is_ratio(l->activation)) return above;
    return ek_divide(above, below, ek_accuracy_of(l->gate) != EK_PRECISE || ek_accuracy_of(l->activation) != EK_PRECISE);
}

#define EK_APPLIED(kind, values) ek_apply_ratio(kind, ek_load((values) + i, n))

EK_INLINE void ek_lstm_cell(const ek_recurrent_layer *l, const float *gates, float *c) {
    const int p = l->padded;
    const ek_activation gate = ek_rest_of_gate(l);
    EK_EACH_VECTOR(p, {
        const ek_ratio fresh = ek_ratio_times(EK_APPLIED(gate, gates), EK_APPLIED(l->activation, gates + 3 * p));
        const ek_ratio forget = EK_APPLIED(gate, gates + p);
        const ek_vec above = ek_fma(forget.above, ek_load(c + i, n) * fresh.below, fresh.above * forget.below);
        const ek_vec cell = ek_quotient(l, above, fresh.below * forget.below);
        ek_store(c + i, l->clip > 0 ? ek_clamp(cell, -l->clip, l->clip) : cell, n);
    });
}

EK_INLINE void ek_lstm_output(const ek_recurrent_layer *l, const float *gate, const float *c, float *h) {
    EK_EACH_VECTOR(l->padded, {
        const ek_ratio shown = ek_ratio_times(EK_APPLIED(ek_rest_of_gate(l), gate), EK_APPLIED(l->activation, c));
        ek_store(h + i, ek_quotient(l, shown.above, shown.below), n);
    });
}

EK_INLINE void ek_lstm_step(const ek_recurrent_layer *l, int spacing, int step, float *gates, float *h, float *c, int16_t *scratch) {
    if (step) ek_recur(l, spacing, &l->recurrent, h, EK_ACCUMULATE, step, gates, scratch);
    EK_EACH_CONTEXT ek_start_gates(l, gates + at, 3 * l->padded);
    EK_EACH_CONTEXT ek_lstm_cell(l, gates + at, c + at);
    EK_EACH_CONTEXT ek_lstm_output(l, gates + at + 2 * l->padded, c + at, h + at);
}

EK_INLINE void ek_gru_output(const ek_recurrent_layer *l, const float *gates, float *h) {
    EK_EACH_VECTOR(l->padded, {
        const ek_ratio fresh = EK_APPLIED(l->activation, gates + 2 * l->padded);
        const ek_ratio update = EK_APPLIED(ek_rest_of_gate(l), gates);
        const ek_vec above = ek_fma(update.above, ek_load(h + i, n) * fresh.below - fresh.above, fresh.above * update.below);
        ek_store(h + i, ek_quotient(l, above, fresh.below * update.below), n);
    });
}

EK_INLINE void ek_gru_step(const ek_recurrent_layer *l, int spacing, int step, float *gates, float *h, float *t, int16_t *scratch) {
    const int p = l->padded;
    float *candidate = gates + 2 * p;
    if (step) ek_recur(l, spacing, &l->recurrent, h, EK_ACCUMULATE, step, gates, scratch);
    EK_EACH_CONTEXT ek_start_gates(l, gates + at, 2 * p);
    if (l->cell == EK_GRU) ek_recur(l, spacing, &l->candidate, h, 0, step, t, scratch);
    EK_EACH_CONTEXT EK_EACH_VECTOR(p, {
        const ek_vec reset = ek_apply(ek_rest_of_gate(l), 0.0f, ek_load(gates + at + p + i, n));
        if (l->cell == EK_GRU) ek_store(candidate + at + i, ek_fma(reset, ek_load(t + at + i, n), ek_load(candidate + at + i, n)), n);
        else ek_store(t + at + i, reset * ek_load(h + at + i, n), n);
    });
    if (l->cell != EK_GRU) ek_recur(l, spacing, &l->candidate, t, EK_ACCUMULATE, step, candidate, scratch);
    EK_EACH_CONTEXT ek_gru_output(l, gates + at, h + at);
}

/* `state` holds 2 * padded floats and the gates of one block. It starts from zero on every call. Samples go together
 * only if the state is bounded or its matrices are float. */
EK_INLINE int ek_recurrent_together(const ek_recurrent_layer *l, int spacing, const float *x, float *y, float *state, int16_t *scratch) {
    float *h = state, *other = state + l->padded, *gates = state + 2 * l->padded;
    const int depth = l->input.depth;
    EK_EACH_CONTEXT memset(state + at, 0, 2 * (size_t)l->padded * sizeof *state);
    for (int done = 0; done < l->steps; done += l->block) {
        const int count = ek_lesser(l->block, l->steps - done);
        const float *block = x + (l->backwards ? l->steps - done - count : done) * depth;
        EK_EACH_CONTEXT ek_product(&l->input, (ek_input){block + at, count * depth, 0, 0, depth, count}, 0.0f, 0, 0, gates + at, scratch);
        for (int i = 0; i < count; i++) {
            const int step = done + i;
            float *fed = gates + (l->backwards ? count - 1 - i : i) * l->input.width;
            if (l->cell == EK_LSTM) {
                ek_lstm_step(l, spacing, step, fed, h, other, scratch);
            } else {
                ek_gru_step(l, spacing, step, fed, h, other, scratch);
            }
            if (l->output_stride || step == l->steps - 1) {
                EK_EACH_CONTEXT memcpy(y + at + l->first_output + step * l->output_stride, h + at, (size_t)l->units * sizeof *h);
            }
        }
    }
    return 1;
}

EK_INLINE void ek_recurrent(const ek_recurrent_layer *l, const float *x, float *y, float *state, int16_t *scratch) {
    ek_recurrent_together(l, 0, x, y, state, scratch);
}

#endif
