/* Summing a tree ensemble's leaves, in the source's order and type. */
#ifndef EK_LEAVES_H
#define EK_LEAVES_H

#include "ek_base.h"

typedef struct {
    int scores, width; /* with one score per leaf, trees take the scores in turn */
    const double *base;
    const float *narrow; /* the leaves are in one of these two */
    const double *wide;
} ek_leaves;

/* Room for `scores` of each, for every row; the sums end up in `wide`. Several rows take turns on each part of
 * the trees while it is in the cache. Their features and keys lie `stride` bytes apart. */
typedef struct {
    float *narrow;
    double *wide;
    int rows;
    size_t stride;
} ek_sums_of_leaves;

#define EK_EACH_SAMPLE for (int row = 0; row < sums.rows; row++)
#define EK_OF_SAMPLE(first) ((first) + (size_t)row * (sums.stride / sizeof *(first)))
#define EK_BLOCK 64 /* rows, at most */

EK_INLINE ek_sums_of_leaves ek_sums_of_row(const ek_leaves *l, ek_sums_of_leaves sums, int row) {
    return (ek_sums_of_leaves){sums.narrow + row * l->scores, sums.wide + row * l->scores, 1, 0};
}

EK_INLINE void ek_start_sums(const ek_leaves *l, ek_sums_of_leaves sums) {
    for (int i = 0; i < sums.rows * l->scores; i++) sums.narrow[i] = (float)(sums.wide[i] = l->base[i % l->scores]);
}

EK_INLINE void ek_add_leaf(const ek_leaves *l, int tree, size_t leaf, ek_sums_of_leaves sums) {
    const int score = l->width > 1 ? 0 : tree % l->scores;
    for (int i = 0; i < l->width; i++) {
        if (l->wide) sums.wide[score + i] += (l->wide + leaf * (size_t)l->width)[i];
        else sums.narrow[score + i] += (l->narrow + leaf * (size_t)l->width)[i];
    }
}

EK_INLINE void ek_finish_sums(const ek_leaves *l, ek_sums_of_leaves sums) {
    for (int i = 0; i < sums.rows * l->scores && !l->wide; i++) sums.wide[i] = sums.narrow[i];
}

#endif
