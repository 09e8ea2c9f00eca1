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

#define EK_BAND 64

typedef struct {
    int trees, depth, inputs;
    int keys, nan_left_keys; /* those come first */
    int run;                /* thresholds are searched in two steps of `run`, which is 8 or 16 */
    const uint32_t *features; /* of each key */
    const float *thresholds;  /* of each key: the last of every run, then the runs, filled up with infinity */
    const int8_t *nodes;      /* [band][key, bar][node in heap order][EK_BAND]; bars and keys are offset by -128 */
    ek_leaves leaves;         /* [tree][leaf] */
} ek_shallow_forest;

/* The leaves that EK_BYTE_LANES trees have reached. */
typedef struct {
    uint8_t leaves[EK_BYTE_LANES];
} ek_reached;

#if defined(__x86_64__) /* a byte comes faster from memory than out of a vector */
typedef volatile uint8_t ek_leaf_number;
#else
typedef uint8_t ek_leaf_number;
#endif

/* Adds one of `parts` equal shares of the `count` trees from `first` on. */
EK_INLINE void ek_add_reached(const ek_shallow_forest *f, const ek_reached *r, int first, int count, int part, int parts,
                              ek_sums_of_leaves sums) {
    const int end = count * (part + 1) / parts;
    const ek_leaf_number *leaves = r->leaves;
    EK_UNROLL for (int t = count * part / parts; t < end; t++) {
        ek_add_leaf(&f->leaves, first + t, ((size_t)(first + t) << f->depth) + leaves[t], sums);
    }
}

#if EK_BYTE_LANES > 1
/* ek_pick_N chooses among 2^N nodes, lane by lane. The latest turn chooses last, so the others need not wait. */
#define ek_pick_0(nodes, stride, turns) ek_bytes_load(nodes)
#define EK_DEFINE_PICK(n, half)                                                                           \
    EK_INLINE ek_bytes ek_pick_##n(const int8_t *nodes, int stride, const ek_bytes *turns) {               \
        return ek_bytes_select(turns[half], ek_pick_##half(nodes + stride, 2 * stride, turns),             \
                               ek_pick_##half(nodes, 2 * stride, turns));                                  \
    }
EK_DEFINE_PICK(1, 0) EK_DEFINE_PICK(2, 1) EK_DEFINE_PICK(3, 2) EK_DEFINE_PICK(4, 3)
EK_DEFINE_PICK(5, 4) EK_DEFINE_PICK(6, 5) EK_DEFINE_PICK(7, 6)

#define EK_LEVEL(n)                                                                                       \
    if (n < f->depth) {                                                                                   \
        const ek_bytes key = ek_bytes_lookup(keys, f->keys, ek_pick_##n(nodes + (EK_BAND << n), EK_BAND, turns)); \
        turns[n] = ek_bytes_above(key, ek_pick_##n(bars + (EK_BAND << n), EK_BAND, turns));                \
        leaf = leaf + leaf - turns[n];                                                                    \
        if (earlier >= 0) ek_add_reached(f, r, earlier, EK_BYTE_LANES, n, f->depth, sums);                \
    }

/* Each addition waits for the one before, so the leaves in `r`, of the trees from `earlier` on, are added between
 * the levels. */
EK_INLINE void ek_find_leaves(const ek_shallow_forest *f, const int8_t *nodes, const int8_t *keys, int earlier,
                              ek_reached *r, ek_sums_of_leaves sums) {
    const int8_t *bars = nodes + (EK_BAND << f->depth);
    ek_bytes turns[8], leaf = {0};
    EK_LEVEL(0) EK_LEVEL(1) EK_LEVEL(2) EK_LEVEL(3) EK_LEVEL(4) EK_LEVEL(5) EK_LEVEL(6) EK_LEVEL(7)
    memcpy(r->leaves, &leaf, sizeof leaf);
}
#else
/* How many of 8 or 16 sorted values are below `x`. The last never is. */
EK_INLINE int ek_count_below(const float *sorted, int count, float x) {
    int below = 0;
    for (int step = count / 2; step; step /= 2) below += (sorted[below + step - 1] < x) * step;
    return below;
}

EK_INLINE void ek_find_leaves(const ek_shallow_forest *f, const int8_t *nodes, const int8_t *keys, int earlier,
                              ek_reached *r, ek_sums_of_leaves sums) {
    const int8_t *bars = nodes + (EK_BAND << f->depth);
    int at = 1;
    for (int level = 0; level < f->depth; level++) at += at + (keys[(uint8_t)nodes[at * EK_BAND]] > bars[at * EK_BAND]);
    if (earlier >= 0) ek_add_reached(f, r, earlier, 1, 0, 1, sums);
    r->leaves[0] = (uint8_t)(at - (1 << f->depth));
}
#endif

EK_INLINE void ek_byte_keys(const ek_shallow_forest *f, const float *x, int8_t *keys, ek_sums_of_leaves sums) {
    _Pragma("GCC unroll 4") for (int i = 0; i < f->keys; i++) EK_EACH_SAMPLE {
        const float value = EK_OF_SAMPLE(x)[f->features[i]], *ends = f->thresholds + i * (f->run + 1) * f->run;
        const int skipped = ek_count_below(ends, f->run, value) * f->run;
        EK_OF_SAMPLE(keys)[i] = (int8_t)(skipped + ek_count_below(ends + f->run + skipped, f->run, value) - 128);
    }
    EK_EACH_SAMPLE {
        const float *sample = EK_OF_SAMPLE(x);
        int missing = 0;
        for (int i = 0; i < f->inputs; i++) missing |= sample[i] != sample[i];
        for (int i = f->nan_left_keys; missing && i < f->keys; i++) {
            if (sample[f->features[i]] != sample[f->features[i]]) EK_OF_SAMPLE(keys)[i] = 127;
        }
    }
}

/* `keys` has room for a multiple of 64. */
EK_INLINE void ek_walk_shallow(const ek_shallow_forest *f, const float *x, int8_t *keys, ek_sums_of_leaves sums) {
    ek_reached reached[EK_BLOCK];
    ek_byte_keys(f, x, keys, sums);
    ek_start_sums(&f->leaves, sums);
    EK_EACH_SAMPLE ek_find_leaves(f, f->nodes, EK_OF_SAMPLE(keys), -1, reached + row, sums);
    int last = 0;
    for (int tree = EK_BYTE_LANES; tree < f->trees; last = tree, tree += EK_BYTE_LANES) EK_EACH_SAMPLE {
        const int8_t *nodes = f->nodes + (tree / EK_BAND * 2 * EK_BAND << f->depth) + tree % EK_BAND;
        ek_find_leaves(f, nodes, EK_OF_SAMPLE(keys), last, reached + row, ek_sums_of_row(&f->leaves, sums, row));
    }
    EK_EACH_SAMPLE ek_add_reached(f, reached + row, last, f->trees - last, 0, 1, ek_sums_of_row(&f->leaves, sums, row));
    ek_finish_sums(&f->leaves, sums);
}

#endif
