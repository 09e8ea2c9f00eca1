/* Activation functions. */
#ifndef EK_ACTIVATION_H
#define EK_ACTIVATION_H

#include "ek_vector.h"

typedef enum {
    EK_LINEAR, EK_RELU, EK_RELU6, EK_LEAKY_RELU, EK_ELU, EK_SELU, EK_GELU, EK_SILU, EK_MISH, EK_SOFTPLUS,
    EK_SOFTSIGN, EK_EXPONENTIAL, EK_HARD_SIGMOID, EK_HARD_SILU, EK_SIGMOID, EK_TANH,
    EK_KERAS2_HARD_SIGMOID,
    EK_GATE,      /* a sigmoid within 1e-6 absolute, which suits gates but not tiny probabilities */
    EK_FAST_TANH, /* these two are within 1e-4, below the rounding of a quantized layer */
    EK_FAST_GATE,
    EK_ROUGH_TANH, /* and these within 7e-4, below the rounding of a state to a byte */
    EK_ROUGH_GATE
} ek_activation;

typedef enum { EK_PRECISE, EK_FAST, EK_ROUGH } ek_accuracy;

EK_INLINE ek_vec ek_horner(ek_vec x, const float *coefficients, int count) {
    ek_vec y = ek_splat(coefficients[0]);
    EK_UNROLL for (int i = 1; i < 8; i++) if (i < count) y = ek_fma(y, x, ek_splat(coefficients[i]));
    return y;
}

/* Between exp(-87) and exp(88). */
EK_INLINE ek_vec ek_exp(ek_vec x) {
    static const float series[] = {1.3933665e-3f, 8.3631921e-3f, 4.1666465e-2f, 0.16666577f, 0.5f, 1.0f, 1.0f};
    const ek_vec rounder = ek_splat(12582912.0f); /* adding 1.5 * 2^23 drops the fraction */
    x = ek_clamp(x, -87.0f, 88.0f);
    const ek_vec whole = ek_fma(x, ek_splat(1.44269504f), rounder) - rounder;
    x = ek_fma(whole, ek_splat(2.12194440e-4f), ek_fma(whole, ek_splat(-0.693359375f), x)); /* ln 2, in two parts */
    return ek_horner(x, series, 7) * ek_pow2(whole);
}

/* A value whose division is put off, so that several can share one. */
typedef struct {
    ek_vec above, below;
} ek_ratio;

/* gain * tanh(gain * x) as a minimax ratio of polynomials; the gain folds into the constants. */
EK_INLINE ek_ratio ek_tanh_ratio(ek_vec x, float gain, ek_accuracy accuracy) {
    const float g2 = gain * gain, g4 = g2 * g2, g6 = g4 * g2;
    const float end = (accuracy == EK_ROUGH ? 4.138f : accuracy == EK_FAST ? 5.0f : 7.0f) / gain;
    const float above[] = {4.02317381e-6f * g6 * g2, 2.29969682e-3f * g6, 0.123301315f * g4, g2};
    const float below[] = {1.44658392e-4f * g6, 2.11840517e-2f * g4, 0.45662941f * g2, 1.0f};
    const float fast_above[] = {6.77909975e-4f * g6, 0.102736118f * g4, g2};
    const float fast_below[] = {1.29039388e-2f * g4, 0.435848179f * g2, 1.0f};
    x = ek_clamp(x, -end, end);
    if (accuracy == EK_ROUGH) { /* in terms of x * x + c, which saves a step */
        const ek_vec u = ek_fma(x, x, ek_splat(34.841562f / g2));
        return (ek_ratio){x * ek_fma(u, ek_splat(13.420845f), ek_splat(-296.90151f / g2)), ek_fma(u, u, ek_splat(-1043.0206f / g4))};
    }
    if (accuracy == EK_FAST) return (ek_ratio){x * ek_horner(x * x, fast_above, 3), ek_horner(x * x, fast_below, 3)};
    return (ek_ratio){x * ek_horner(x * x, above, 4), ek_horner(x * x, below, 4)};
}

EK_INLINE ek_vec ek_tanh(ek_vec x, float gain, ek_accuracy accuracy) {
    const ek_ratio y = ek_tanh_ratio(x, gain, accuracy);
    return ek_divide(y.above, y.below, accuracy != EK_PRECISE);
}

/* Through the tail of the normal distribution: Abramowitz and Stegun, formula 7.1.26. */
EK_INLINE ek_vec ek_gelu(ek_vec x) {
    static const float tail[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0.0f};
    const ek_vec size = ek_abs(x), t = ek_splat(1.0f) / ek_fma(size, ek_splat(0.23164189f), ek_splat(1.0f));
    return ek_at_least(x, 0.0f) - ek_splat(0.5f) * size * ek_horner(t, tail, 6) * ek_exp(ek_splat(-0.5f) * x * x);
}

EK_INLINE ek_vec ek_softplus(ek_vec x) {
    float lanes[EK_LANES];
    ek_store(lanes, ek_exp(-ek_abs(x)), EK_LANES);
    for (int i = 0; i < EK_LANES; i++) lanes[i] = log1pf(lanes[i]);
    return ek_at_least(x, 0.0f) + ek_load(lanes, EK_LANES);
}

EK_INLINE ek_vec ek_apply(ek_activation kind, float alpha, ek_vec x) {
    const ek_vec one = ek_splat(1.0f), half = ek_splat(0.5f);
    const ek_vec positive = ek_at_least(x, 0.0f), negative = ek_at_most(x, 0.0f);
    const ek_vec ramp = ek_clamp(ek_fma(x, ek_splat(1.0f / 6), half), 0.0f, 1.0f);
    switch (kind) {
    case EK_LINEAR: break;
    case EK_RELU: return positive;
    case EK_RELU6: return ek_at_most(positive, 6.0f);
    case EK_LEAKY_RELU: return ek_fma(negative, ek_splat(alpha), positive);
    case EK_ELU: return ek_fma(ek_exp(negative) - one, ek_splat(alpha), positive);
    case EK_SELU: return ek_splat(1.05070098f) * ek_fma(ek_exp(negative) - one, ek_splat(1.67326324f), positive);
    case EK_GELU: return ek_gelu(x);
    case EK_SILU: return x / (one + ek_exp(-x));
    case EK_MISH: return x * ek_tanh(ek_softplus(x), 1.0f, EK_PRECISE);
    case EK_SOFTPLUS: return ek_softplus(x);
    case EK_SOFTSIGN: return x / (one + ek_abs(x));
    case EK_EXPONENTIAL: return ek_exp(half * x) * ek_exp(half * x); /* which overflows where exp does */
    case EK_HARD_SIGMOID: return ramp;
    case EK_KERAS2_HARD_SIGMOID: return ek_clamp(ek_fma(x, ek_splat(0.2f), half), 0.0f, 1.0f);
    case EK_HARD_SILU: return x * ramp;
    case EK_SIGMOID: return one / (one + ek_exp(-x));
    case EK_TANH: return ek_tanh(x, 1.0f, EK_PRECISE);
    case EK_GATE: return ek_tanh(x, 0.5f, EK_PRECISE) + half;
    case EK_FAST_TANH: return ek_tanh(x, 1.0f, EK_FAST);
    case EK_FAST_GATE: return ek_tanh(x, 0.5f, EK_FAST) + half;
    case EK_ROUGH_TANH: return ek_tanh(x, 1.0f, EK_ROUGH);
    case EK_ROUGH_GATE: return ek_tanh(x, 0.5f, EK_ROUGH) + half;
    }
    return x;
}

EK_INLINE int ek_is_tanh(ek_activation kind) { return kind == EK_TANH || kind == EK_FAST_TANH || kind == EK_ROUGH_TANH; }
EK_INLINE int ek_is_gate(ek_activation kind) { return kind == EK_GATE || kind == EK_FAST_GATE || kind == EK_ROUGH_GATE; }
EK_INLINE ek_accuracy ek_accuracy_of(ek_activation kind) { return kind >= EK_ROUGH_TANH ? EK_ROUGH : kind >= EK_FAST_TANH ? EK_FAST : EK_PRECISE; }

/* Whether ek_apply_ratio leaves a division to do. */
EK_INLINE int ek_is_ratio(ek_activation kind) { return EK_SLOW_DIVISION && (ek_is_tanh(kind) || ek_is_gate(kind)); }

EK_INLINE ek_ratio ek_apply_ratio(ek_activation kind, ek_vec x) {
    if (!ek_is_ratio(kind)) return (ek_ratio){ek_apply(kind, 0.0f, x), ek_splat(1.0f)};
    if (ek_is_tanh(kind)) return ek_tanh_ratio(x, 1.0f, ek_accuracy_of(kind));
    const ek_ratio y = ek_tanh_ratio(x, 0.5f, ek_accuracy_of(kind));
    return (ek_ratio){ek_fma(y.below, ek_splat(0.5f), y.above), y.below};
}

EK_INLINE ek_ratio ek_ratio_times(ek_ratio a, ek_ratio b) { return (ek_ratio){a.above * b.above, a.below * b.below}; }

EK_INLINE void ek_activate(ek_activation kind, float alpha, const float *x, float *y, int count) {
    EK_EACH_VECTOR(count, ek_store(y + i, ek_apply(kind, alpha, ek_load(x + i, n)), n));
}

EK_INLINE void ek_softmax(const float *x, float *y, int rows, int width) {
    for (int row = 0; row < rows; row++, x += width, y += width) {
        float top = x[0], sum = 0.0f;
        for (int i = 1; i < width; i++) top = x[i] > top ? x[i] : top;
        EK_EACH_VECTOR(width, ek_store(y + i, ek_exp(ek_load(x + i, n) - ek_splat(top)), n));
        for (int i = 0; i < width; i++) sum += y[i];
        for (int i = 0; i < width; i++) y[i] /= sum;
    }
}

#endif
