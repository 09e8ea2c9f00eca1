/* From a tree ensemble's summed scores to its outputs. */
#ifndef EK_LINK_H
#define EK_LINK_H

#include "ek_base.h"

typedef enum {
    EK_LINK_IDENTITY, EK_LINK_MEAN, EK_LINK_EXP, EK_LINK_SIGMOID, EK_LINK_LOGISTIC, EK_LINK_STEP, EK_LINK_SOFTMAX
} ek_link_kind;

/* Rounding to float can tie the winning class with an earlier one; one step up keeps the source's label. */
EK_INLINE void ek_keep_winner(const double *scores, int count, float *y) {
    int best = 0, tied = 0;
    for (int i = 1; i < count; i++) best = scores[i] > scores[best] ? i : best;
    for (int i = 0; i < count; i++) tied |= (i < best) & (y[i] == y[best]);
    if (tied) y[best] = nextafterf(y[best], INFINITY);
}

/* `exact_labels` is for sources that choose the label in double precision. `scores` is overwritten. */
EK_INLINE void ek_link(ek_link_kind kind, double *scores, int count, int trees, int exact_labels, float *y) {
    if (kind == EK_LINK_LOGISTIC || kind == EK_LINK_STEP) {
        const double pair[2] = {0.0, scores[0]};
        const double p = kind == EK_LINK_STEP ? scores[0] > 0 : 1 / (1 + exp(-scores[0]));
        y[0] = (float)(1 - p);
        y[1] = (float)p;
        if (exact_labels) ek_keep_winner(pair, 2, y);
        return;
    }
    double top = scores[0], total = kind == EK_LINK_MEAN ? trees : kind == EK_LINK_SOFTMAX ? 0 : 1;
    for (int i = 1; i < count; i++) top = scores[i] > top ? scores[i] : top;
    for (int i = 0; i < count; i++) {
        if (kind == EK_LINK_EXP) scores[i] = exp(scores[i]);
        if (kind == EK_LINK_SIGMOID) scores[i] = 1 / (1 + exp(-scores[i]));
        if (kind == EK_LINK_SOFTMAX) total += scores[i] = exp(scores[i] - top);
    }
    for (int i = 0; i < count; i++) y[i] = (float)(scores[i] /= total);
    if (exact_labels) ek_keep_winner(scores, count, y);
}

#endif
