/* What surrounds a model: input checks, category lookup and the vote. */
#ifndef EK_PIPELINE_H
#define EK_PIPELINE_H

#include "ek_base.h"

EK_INLINE int ek_any_not_finite(const float *x, int count) {
    int found = 0;
    for (int i = 0; i < count; i++) found |= !(fabsf(x[i]) <= FLT_MAX);
    return found;
}

/* To the nearest step, halves away from zero. NaN gives the lowest. */
EK_INLINE int8_t ek_quantize(float steps, int zero) {
    const float held = steps > 300.0f ? 300.0f : steps > -300.0f ? steps : -300.0f;
    return (int8_t)ek_lesser(ek_greater((int)(held + (held < 0 ? -0.5f : 0.5f)) + zero, INT8_MIN), INT8_MAX);
}

EK_INLINE void ek_quantize_all(const float *x, float steps_per_unit, int zero, int8_t *y, int count) {
    for (int i = 0; i < count; i++) y[i] = ek_quantize(x[i] * steps_per_unit, zero);
}

/* Sets `*found` if a value is beyond its calibrated limits. The `first` such check of a network also clears it. */
EK_INLINE void ek_note_beyond(const float *x, int count, float low, float high, int first, float *found) {
    int beyond = !first && *found != 0;
    for (int i = 0; i < count; i++) beyond |= !(x[i] >= low && x[i] <= high);
    *found = beyond ? 1.0f : 0.0f;
}

EK_INLINE void ek_dequantize(const int8_t *x, float scale, int zero, float *y, int count) {
    for (int i = 0; i < count; i++) y[i] = (float)(x[i] - zero) * scale;
}

/* The index of `value` among `keys`, or -1. */
EK_INLINE int ek_find(double value, const double *keys, int count) {
    if (value >= 0 && value < count && keys[(int)value] == value) return (int)value; /* text codes lie in order */
    for (int i = 0; i < count; i++) {
        if (keys[i] == value) return i;
    }
    return -1;
}

EK_INLINE float ek_index_orf(int index, float otherwise) { return index < 0 ? otherwise : (float)index; }
EK_INLINE double ek_index_or(int index, double otherwise) { return index < 0 ? otherwise : index; }

/* How many of the sorted `bounds` are below `value`. */
EK_INLINE double ek_rank(double value, const double *bounds, int count) {
    int below = 0;
    for (; count > 1; count -= count / 2) below += bounds[below + count / 2 - 1] < value ? count / 2 : 0;
    return below + (count && bounds[below] < value);
}

/* The first of equal scores wins. */
EK_INLINE int ek_best(const float *scores, int count) {
    int best = 0;
    for (int i = 1; i < count; i++) best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Adds one member's vote: `firm` for its label, and `spread` shared out by its probabilities.
 * A single score is the probability of the second of two classes. */
EK_INLINE void ek_vote(const float *scores, int count, float firm, float spread, float *votes) {
    const float pair[2] = {1.0f - scores[0], scores[0]};
    if (count == 1) scores = pair, count = 2;
    for (int i = 0; i < count; i++) votes[i] += spread * scores[i];
    votes[ek_best(scores, count)] += firm;
}

/* Whether no class could take the lead with `rest` more votes. */
EK_INLINE int ek_settled(const float *votes, int count, float rest) {
    const int best = ek_best(votes, count);
    for (int i = 0; i < count; i++) {
        if (i < best ? votes[i] + rest >= votes[best] : i > best && votes[i] + rest > votes[best]) return 0;
    }
    return 1;
}

/* A later member might refuse a sample that is not finite, so such a sample gets the full vote. */
EK_INLINE int ek_sample_is_finite(const void *x, int wide, int count) {
    int found = 0;
    for (int i = 0; wide && i < count; i++) found |= !(fabsf((float)((const double *)x)[i]) <= FLT_MAX);
    return wide ? !found : !ek_any_not_finite((const float *)x, count);
}

#endif
