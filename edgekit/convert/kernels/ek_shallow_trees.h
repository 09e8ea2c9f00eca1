/* Shallow trees, one in each byte of a vector.
 *
 * A sample first becomes byte keys: the rank of a feature among up to 255 of its thresholds, so `key > bar` is
 * still exact. Trees are filled up to one depth and interleaved in bands of EK_BAND. A level is then a choice
 * among its nodes by the turns taken so far, one table lookup and one comparison, for all trees at once.
 */
#ifndef EK_SHALLOW_TREES_H
#define EK_SHALLOW_TREES_H

#include "ek_leaves.h"
#include "ek_vector.h"

#define EK_BAND 32

typedef struct {
    int trees, depth, inputs;
    int keys, nan_left_keys; /* those come first */
    int run;                /* thresholds are searched in two steps of `run`, which is 8 or 16 */
    const uint32_t *features; /* of each key */
    const float *thresholds;  /* of each key: the last of every run, then the runs, filled up with infinity */
    const int8_t *nodes;      /* [band][key, bar][node in heap order][EK_BAND]; bars and keys are offset by -128 */
    ek_leaves leaves;         /* [tree][leaf] */
} ek_shallow_forest;

#if EK_BYTE_LANES > 1
/* ek_pick_N chooses among 2^N nodes, lane by lane. */
#define ek_pick_0(nodes, turns) ek_bytes_load(nodes)
#define EK_DEFINE_PICK(n, half)                                                                           \
    EK_INLINE ek_bytes ek_pick_##n(const int8_t *nodes, const ek_bytes *turns) {                           \
        return ek_bytes_select(turns[0], ek_pick_##half(nodes + (EK_BAND << half), turns + 1),             \
                               ek_pick_##half(nodes, turns + 1));                                          \
    }
EK_DEFINE_PICK(1, 0) EK_DEFINE_PICK(2, 1) EK_DEFINE_PICK(3, 2) EK_DEFINE_PICK(4, 3)
EK_DEFINE_PICK(5, 4) EK_DEFINE_PICK(6, 5) EK_DEFINE_PICK(7, 6)

#define EK_LEVEL(n)                                                                                       \
    if (n < f->depth) {                                                                                   \
        const ek_bytes key = ek_bytes_lookup(keys, f->keys, ek_pick_##n(nodes + (EK_BAND << n), turns));   \
        turns[n] = ek_bytes_above(key, ek_pick_##n(bars + (EK_BAND << n), turns));                         \
        leaf = leaf + leaf - turns[n];                                                                    \
    }

EK_INLINE void ek_find_leaves(const ek_shallow_forest *f, const int8_t *nodes, const int8_t *keys, uint8_t *found) {
    const int8_t *bars = nodes + (EK_BAND << f->depth);
    ek_bytes turns[8], leaf = {0};
    EK_LEVEL(0) EK_LEVEL(1) EK_LEVEL(2) EK_LEVEL(3) EK_LEVEL(4) EK_LEVEL(5) EK_LEVEL(6) EK_LEVEL(7)
    memcpy(found, &leaf, sizeof leaf);
}
#else
/* How many of 8 or 16 sorted values are below `x`. The last never is. */
EK_INLINE int ek_count_below(const float *sorted, int count, float x) {
    int below = 0;
    for (int step = count / 2; step; step /= 2) below += (sorted[below + step - 1] < x) * step;
    return below;
}

EK_INLINE void ek_find_leaves(const ek_shallow_forest *f, const int8_t *nodes, const int8_t *keys, uint8_t *found) {
    const int8_t *bars = nodes + (EK_BAND << f->depth);
    int at = 1;
    for (int level = 0; level < f->depth; level++) at += at + (keys[(uint8_t)nodes[at * EK_BAND]] > bars[at * EK_BAND]);
    *found = (uint8_t)(at - (1 << f->depth));
}
#endif

/* `keys` has room for a multiple of 64. */
EK_INLINE void ek_walk_shallow(const ek_shallow_forest *f, const float *x, int8_t *keys, ek_sums_of_leaves sums) {
    for (int i = 0; i < f->keys; i++) {
        const float value = x[f->features[i]], *ends = f->thresholds + i * (f->run + 1) * f->run;
        const int skipped = ek_count_below(ends, f->run, value) * f->run;
        keys[i] = (int8_t)(skipped + ek_count_below(ends + f->run + skipped, f->run, value) - 128);
    }
    int missing = 0;
    for (int i = 0; i < f->inputs; i++) missing |= x[i] != x[i];
    for (int i = f->nan_left_keys; missing && i < f->keys; i++) {
        if (x[f->features[i]] != x[f->features[i]]) keys[i] = 127;
    }
    ek_start_sums(&f->leaves, sums);
    for (int first = 0; first < f->trees; first += EK_BAND) {
        const int count = ek_lesser(EK_BAND, f->trees - first);
        uint8_t found[EK_BAND];
        for (int t = 0; t < count; t += EK_BYTE_LANES) ek_find_leaves(f, f->nodes + (2 * first << f->depth) + t, keys, found + t);
        for (int t = 0; t < count; t++) ek_add_leaf(&f->leaves, first + t, ((size_t)(first + t) << f->depth) + found[t], sums);
    }
    ek_finish_sums(&f->leaves, sums);
}

#endif
