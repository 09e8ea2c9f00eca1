/* Tree ensembles as node tables, walked without branches, EK_TREE_GROUP trees at a time.
 *
 * A sample first becomes unsigned keys that sort as its values do, so that every kind of split is `key > bar`.
 * A feature has one key for nodes that send NaN left and one for those that send it right; a set of categories
 * has a key of 0 or 1. Key 0 is always 0: a leaf tests it, so it never moves on, and its `bar` is free to hold
 * its number.
 */
#ifndef EK_TREES_H
#define EK_TREES_H

#include "ek_leaves.h"

#define EK_TREE_GROUP 16
#define EK_NAN_LEFT 0u
#define EK_NAN_RIGHT UINT32_MAX

typedef struct {
    uint32_t bar;
    uint32_t link; /* the key in the low bits; above them the distance to the left child, next to the right */
} ek_node;

typedef struct {
    uint32_t roots[EK_TREE_GROUP];
    uint32_t levels; /* every walk takes this many steps */
    uint32_t more;   /* and goes on until all are at leaves, if some tree is deeper */
} ek_tree_group;

typedef struct {
    int trees, key_bits;
    const ek_node *nodes;
    const ek_tree_group *groups;
    ek_leaves leaves;
} ek_forest;

EK_INLINE void ek_float_keys(const float *x, uint32_t *keys, int count, uint32_t if_nan) {
    for (int i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        keys[i] = ek_is_nanf(x[i]) ? if_nan : bits ^ (-(bits >> 31) | 0x80000000u);
    }
}

/* A double does not fit a key, but its rank among the feature's thresholds does. Each feature has
 * 2^levels of them, filled up with infinity. */
EK_INLINE void ek_rank_keys(const double *x, const double *thresholds, int levels, uint32_t *left, uint32_t *right,
                            int count) {
    for (int i = 0; i < count; i++, thresholds += 1 << levels) {
        uint32_t rank = 0;
        for (int level = levels - 1; level >= 0; level--) {
            rank += (uint32_t)(thresholds[rank + (1u << level) - 1] < x[i]) << level;
        }
        left[i] = x[i] != x[i] ? EK_NAN_LEFT : rank + 1;
        right[i] = x[i] != x[i] ? EK_NAN_RIGHT : rank + 1;
    }
}

/* `table` has a row of `sets` keys for each category, then one for any other value and one for NaN. */
EK_INLINE void ek_category_keys(float x, const uint8_t *table, int categories, uint32_t *keys, int sets) {
    table += (size_t)sets * (size_t)(ek_is_nanf(x) ? categories + 1 : x >= 0 && x < (float)categories ? (int)x : categories);
    for (int i = 0; i < sets; i++) keys[i] = table[i];
}

#define EK_EACH_TREE EK_UNROLL for (int t = 0; t < EK_TREE_GROUP; t++) if (t < count)

EK_INLINE const ek_node *ek_descend(const ek_forest *f, const ek_node *node, const uint32_t *keys) {
    const uint32_t key = keys[node->link & ((1u << f->key_bits) - 1)];
    size_t distance = node->link >> f->key_bits;
#if defined(__x86_64__) /* compilers spend three more instructions and a register on this */
    __asm__("cmp %1, %2; adc $0, %k0" : "+r"(distance) : "r"(key), "m"(node->bar) : "cc");
#else
    distance += key > node->bar;
#endif
    return node + distance;
}

EK_INLINE void ek_walk_group(const ek_forest *f, int first, int count, const uint32_t *keys, ek_sums_of_leaves sums) {
    const ek_tree_group *group = f->groups + first / EK_TREE_GROUP;
    const ek_node *at[EK_TREE_GROUP];
    EK_EACH_TREE at[t] = f->nodes + group->roots[t];
    for (uint32_t levels = group->levels, pending = 1; pending; levels = 2) {
        for (; levels; levels--) EK_EACH_TREE at[t] = ek_descend(f, at[t], keys);
        pending = 0;
        if (group->more) EK_EACH_TREE pending |= at[t]->link;
    }
    EK_EACH_TREE ek_add_leaf(&f->leaves, first + t, at[t]->bar, sums);
}

EK_INLINE void ek_walk_rows(const ek_forest *f, int first, int count, const uint32_t *keys, ek_sums_of_leaves sums) {
    EK_EACH_SAMPLE ek_walk_group(f, first, count, EK_OF_SAMPLE(keys), ek_sums_of_row(&f->leaves, sums, row));
}

EK_INLINE void ek_walk(const ek_forest *f, uint32_t *keys, ek_sums_of_leaves sums) {
    const int whole = f->trees - f->trees % EK_TREE_GROUP;
    EK_EACH_SAMPLE *EK_OF_SAMPLE(keys) = 0;
    ek_start_sums(&f->leaves, sums);
    for (int first = 0; first < whole; first += EK_TREE_GROUP) ek_walk_rows(f, first, EK_TREE_GROUP, keys, sums);
    if (whole < f->trees) ek_walk_rows(f, whole, f->trees - whole, keys, sums);
    ek_finish_sums(&f->leaves, sums);
}

/* For a microcontroller, where flash is dear and a branch is not: 9 or 10 bytes a split and none for a leaf. */
typedef struct {
    int trees;
    const uint32_t *roots, *bars;
    const uint8_t *keys;       /* or NULL, where there are more than 256 */
    const uint16_t *wide_keys;
    const int16_t *children;   /* two for each split: the distance to it, or a leaf's number with its bits flipped */
    ek_leaves leaves;
} ek_narrow_forest;

EK_INLINE void ek_walk_narrow(const ek_narrow_forest *f, uint32_t *keys, ek_sums_of_leaves sums) {
    keys[0] = 0;
    ek_start_sums(&f->leaves, sums);
    for (int tree = 0; tree < f->trees; tree++) {
        int next = 0;
        for (uint32_t at = f->roots[tree]; next >= 0; at += (uint32_t)next) {
            next = f->children[2 * at + (keys[f->keys ? f->keys[at] : f->wide_keys[at]] > f->bars[at])];
        }
        ek_add_leaf(&f->leaves, tree, (size_t)~next, sums);
    }
    ek_finish_sums(&f->leaves, sums);
}

#endif
