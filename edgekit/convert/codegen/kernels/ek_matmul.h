/* Rows times a constant matrix: the inner loop of dense, convolution and recurrent layers.
 *
 * Weights lie in the order they are read: panels of outputs, each [depth][panel] as floats or
 * [depth / 2][panel][2] as integers. With integer weights the rows are rounded to int16 on the way in, at a
 * scale taken from their own peak, and the sums are scaled back to floats on the way out. EK_W8A8 rounds the
 * rows to int8 instead, and its panels are [depth / 4][panel][4]. Outliers get a scale of their own; see ek_product.h.
 */
#ifndef EK_MATMUL_H
#define EK_MATMUL_H

#include "ek_vector.h"

typedef enum { EK_FLOAT32, EK_INT16, EK_INT8, EK_W8A8 } ek_weight_type;
enum { EK_THEN_RELU = 1, EK_ACCUMULATE = 2, EK_THEN_AT_MOST_6 = 4, EK_THEN_RELU6 = EK_THEN_RELU | EK_THEN_AT_MOST_6 };

EK_INLINE ek_vec ek_then(int flags, ek_vec x) {
    x = flags & EK_THEN_RELU ? ek_at_least(x, 0.0f) : x;
#ifndef EK_MICROCONTROLLER /* whose flags are known only at run time */
    x = flags & EK_THEN_AT_MOST_6 ? ek_at_most(x, 6.0f) : x;
#endif
    return x;
}

/* A microcontroller's registers hold one narrow panel. No instruction set's tile has more than 4 rows. */
#ifdef EK_MICROCONTROLLER
#define EK_DEPTH_LOOP _Pragma("GCC unroll 4")
EK_INLINE int ek_panel(ek_weight_type type) { return type == EK_FLOAT32 ? 8 : 4; }
EK_INLINE int ek_tile_vectors(ek_weight_type type, int rows) { return type != EK_FLOAT32 && rows > 1 ? 2 : ek_panel(type); }
/* A narrow last tile is computed whole, which takes less code where widths are only known at run time. */
EK_INLINE int ek_vectors_for(ek_weight_type type, int rows, int width) { return (void)width, ek_tile_vectors(type, rows); }
#else
#define EK_DEPTH_LOOP
EK_INLINE int ek_vectors_for(ek_weight_type type, int rows, int width) { return (void)type, (void)rows, (width + EK_LANES - 1) / EK_LANES; }
EK_INLINE int ek_panel(ek_weight_type type) { return (void)type, 16; }
EK_INLINE int ek_tile_vectors(ek_weight_type type, int rows) {
    const int vectors = type == EK_FLOAT32 ? EK_FLOAT_TILE_VECTORS : type == EK_W8A8 ? EK_BYTE_TILE_VECTORS : EK_TILE_VECTORS;
    return rows > 1 ? vectors * EK_TILE_ROWS / rows : EK_ROW_VECTORS;
}
#endif

typedef struct {
    ek_weight_type type;
    int depth, width;
    const void *weights;
    const float *scale; /* of integer weights, per output */
    const float *bias;  /* or NULL */
    float limit;        /* the largest integer input at which no sum can overflow */
    int narrow;         /* EK_W8A8 with 7 bits: weights up to 63, and a limit of 64 */
    const int32_t *crossed; /* or NULL: see ek_byte_runs. For each output, the sum of w0 * w1 over the whole runs */
} ek_matrix;

typedef struct {
    const void *data; /* float, int16_t or int8_t, to suit the matrix */
    int stride;
    int first, last; /* values outside [first, last) are zero padding, and are skipped */
    float scale;
    const int32_t *excess; /* ek_row_excess of each, where the CPU takes its shortcut for 7 bits; else NULL */
    /* Where each row is another sample's: their scales in place of `scale`, and how far apart their outputs lie. */
    const float *scales;
    int spacing;
} ek_rows;

/* The bounds are constants so that the loops unroll and the accumulators become registers. */
#define EK_EACH_ROW EK_UNROLL for (int r = 0; r < EK_TILE_ROWS; r++) if (r < rows)
#define EK_EACH_COLUMN EK_UNROLL for (int v = 0; v < EK_ROW_VECTORS; v++) if (v < vectors)

/* Where vector `v` of a tile finds its panel, and its lane within that. */
#define EK_PANEL_OF(v) ((ptrdiff_t)((v) * EK_LANES / panel) * panel * depth)
#define EK_LANE_OF(v) ((v) * EK_LANES % panel)

EK_INLINE ptrdiff_t ek_panel_start(int column, int panel, int depth, int per_step) {
    const int lane = column & (panel - 1);
    return (ptrdiff_t)(column - lane) * depth + lane * per_step;
}

/* All three sum over inputs [from, to), the first of which `x` points at. */
EK_INLINE void ek_integer_tile(const ek_matrix *m, ek_weight_type type, const int16_t *x, int stride, int rows, int column,
                               int vectors, ptrdiff_t from, ptrdiff_t to, ek_sums sums[][EK_ROW_VECTORS]) {
    const int panel = ek_panel(type), depth = (m->depth + 1) & ~1;
    const int size = type == EK_INT8 ? 1 : 2;
    const char *weights = (const char *)m->weights + size * (ek_panel_start(column, panel, depth, 2) + from * panel);
    EK_EACH_ROW EK_EACH_COLUMN sums[r][v] = ek_sums_zero();
#ifdef EK_HAS_DOT_LOOP
    if (type == EK_INT8) {
        ek_sums *rest = rows > 1 ? sums[1] : sums[0] + 2;
        ek_dot_loop(rows, x, stride, weights, ek_greater((int)(to - from + 1) >> 1, 0), sums[0], sums[0] + 1, rest, rest + 1);
        return;
    }
#endif
#ifdef EK_HAS_OCTETS
    if (type == EK_INT8) {
        for (; from + 8 <= to; from += 8, x += 8, weights += 8 * panel) {
            EK_EACH_COLUMN {
                const ek_octets w = ek_octets_int8((const int8_t *)weights + EK_PANEL_OF(v), EK_LANE_OF(v), 2 * panel);
                EK_EACH_ROW sums[r][v] = ek_dot8(sums[r][v], x + r * stride, w);
            }
        }
        EK_EACH_ROW EK_EACH_COLUMN sums[r][v] = ek_sums_after_octets(sums[r][v]);
    }
#endif
    EK_DEPTH_LOOP for (ptrdiff_t left = (to - from + 1) >> 1; left > 0; left--, x += 2, weights += 2 * size * panel) {
        EK_EACH_COLUMN {
            const void *step = weights + size * EK_PANEL_OF(v);
            const ek_pairs w = type == EK_INT8 ? ek_pairs_int8(step, EK_LANE_OF(v)) : ek_pairs_int16(step, EK_LANE_OF(v));
            EK_EACH_ROW sums[r][v] = ek_dot2(sums[r][v], ek_pairs_splat(x + r * stride), w);
        }
    }
}

#ifdef EK_QUAD_RUN
/* Left to itself, a compiler derives every address from one pointer, at an instruction each. */
#define EK_ADVANCE(pointer, count) __asm__("" : "=r"(pointer) : "0"((pointer) + (count)))

/* Adds as many of the first `quads` as fill whole runs, and returns their number.
 *
 * Without a dot product, multiplications are the limit. Where weights and inputs have 7 bits, their sum is a byte, and
 * Winograd's (w0 + x1) * (w1 + x0) gives w0 * x0 + w1 * x1 with one. The `crossed` terms w0 * w1 and x0 * x1 are taken
 * off afterwards. Here 0 and 1 are neighbouring quads, and a run has four. */
EK_INLINE ptrdiff_t ek_byte_runs(const int8_t *weights, int depth, int crossed, const int8_t *x, int stride, int rows, int vectors,
                                 ptrdiff_t quads, ek_totals sums[][EK_ROW_VECTORS]) {
    const int panel = ek_panel(EK_W8A8), run = crossed ? 4 : EK_QUAD_RUN;
    const int8_t *panels[2] = {weights, weights + (vectors > 4 ? panel * depth : 0)}, *inputs[EK_TILE_ROWS];
    EK_EACH_ROW inputs[r] = x + r * stride;
    EK_RUN_LOOP for (ptrdiff_t left = quads > 0 ? quads / run : 0; left; left--) {
        ek_run_inputs loaded[EK_TILE_ROWS];
        EK_UNROLL for (int pair = 0; pair < EK_ROW_VECTORS / 2; pair++) { /* of vectors, which one instruction loads */
            ek_quads w[2][4];
            EK_UNROLL for (int k = 0; k < 4; k++) EK_EACH_COLUMN if (k < run && v / 2 == pair) {
                w[v % 2][k] = ek_quads_load(panels[v / 4] + 4 * (k * panel + EK_LANE_OF(v)));
            }
            EK_EACH_ROW EK_EACH_COLUMN if (v / 2 == pair) {
                if (v == 0) loaded[r] = ek_run_load(inputs[r], run);
                sums[r][v] = ek_dot_run(sums[r][v], loaded[r], w[v % 2], crossed);
            }
        }
        EK_EACH_ROW EK_ADVANCE(inputs[r], 4 * run);
        EK_EACH_COLUMN if (v % 4 == 0) EK_ADVANCE(panels[v / 4], 4 * run * panel);
    }
    return quads > 0 ? quads - quads % run : 0;
}
#endif

EK_INLINE void ek_byte_tile(const ek_matrix *m, const int8_t *x, const int32_t *excess, int stride, int rows, int column,
                            int vectors, ptrdiff_t from, ptrdiff_t to, ek_vec out[][EK_ROW_VECTORS]) {
    const int panel = ek_panel(EK_W8A8), depth = (m->depth + 3) & ~3;
    const int8_t *weights = (const int8_t *)m->weights + ek_panel_start(column, panel, depth, 4) + from * panel;
    const ptrdiff_t quads = (to - from + 3) >> 2;
    ptrdiff_t i = 0;
    ek_totals sums[EK_TILE_ROWS][EK_ROW_VECTORS];
    EK_EACH_ROW EK_EACH_COLUMN sums[r][v] = (ek_totals){0};
#ifdef EK_QUAD_RUN
    if (excess) i = ek_byte_runs(weights, depth, 1, x, stride, rows, vectors, m->depth / 4, sums);
    i += ek_byte_runs(weights + 4 * i * panel, depth, 0, x + 4 * i, stride, rows, vectors, quads - i, sums);
#endif
#ifdef EK_HAS_NARROW
    if (excess) {
        const ptrdiff_t whole = ek_lesser((int)(quads + 1) & ~1, (int)((m->depth & ~7) - from) / 4);
        for (const int8_t *w = weights; i < whole; i += 2, w += 8 * panel) {
            EK_EACH_COLUMN {
                const int8_t *step = w + EK_PANEL_OF(v) + 4 * EK_LANE_OF(v);
                const ek_quads first = ek_narrow_load(step), second = ek_narrow_load(step + 4 * panel);
                EK_EACH_ROW sums[r][v] = ek_dot_narrow(sums[r][v], x + r * stride + 4 * i, first, second);
            }
        }
        EK_EACH_ROW EK_EACH_COLUMN sums[r][v] = ek_less_excess(sums[r][v], excess[r]);
    }
#endif
    for (weights += 4 * i * panel; i < quads; i++, weights += 4 * panel) {
        EK_EACH_COLUMN {
            const ek_quads w = ek_quads_load(weights + EK_PANEL_OF(v) + 4 * EK_LANE_OF(v));
            EK_EACH_ROW sums[r][v] = ek_dot4(sums[r][v], x + r * stride + 4 * i, w);
        }
    }
#ifdef EK_HAS_CROSSED
    if (excess) {
        EK_EACH_ROW EK_EACH_COLUMN out[r][v] = ek_uncrossed(sums[r][v], excess[r], m->crossed + column + v * EK_LANES);
        return;
    }
#endif
    (void)excess;
#ifdef EK_HAS_EXCESS
    EK_EACH_ROW {
        const int32_t of_row = ek_excess(x + r * stride, quads);
        EK_EACH_COLUMN sums[r][v] = ek_less_excess(sums[r][v], of_row);
    }
#endif
    EK_EACH_ROW EK_EACH_COLUMN out[r][v] = ek_totals_to_vec(sums[r][v]);
}

EK_INLINE void ek_float_tile(const ek_matrix *m, const float *x, int stride, int rows, int column, int vectors,
                             ptrdiff_t from, ptrdiff_t to, ek_vec sums[][EK_ROW_VECTORS]) {
    const int panel = ek_panel(EK_FLOAT32), depth = m->depth;
    const float *weights = (const float *)m->weights + ek_panel_start(column, panel, depth, 1) + from * panel;
    EK_EACH_ROW EK_EACH_COLUMN sums[r][v] = ek_splat(0.0f);
#ifdef EK_FLOAT_RUN
    EK_ROLLED for (; from + EK_FLOAT_RUN <= to; from += EK_FLOAT_RUN, x += EK_FLOAT_RUN) {
        EK_UNROLL for (int k = 0; k < EK_FLOAT_RUN; k++, weights += panel) EK_EACH_ROW EK_EACH_COLUMN {
            const ek_vec w = ek_load(weights + EK_PANEL_OF(v) + EK_LANE_OF(v), EK_LANES);
            sums[r][v] = ek_fma(ek_splat_of_run(x + r * stride, k), w, sums[r][v]);
        }
    }
#endif
    EK_DEPTH_LOOP for (ptrdiff_t left = to - from; left > 0; left--, x++, weights += panel) {
        EK_EACH_ROW EK_EACH_COLUMN {
            const ek_vec w = ek_load(weights + EK_PANEL_OF(v) + EK_LANE_OF(v), EK_LANES);
            sums[r][v] = ek_fma(ek_splat(x[r * stride]), w, sums[r][v]);
        }
    }
}

/* Outputs [column, column + width) of `rows` rows from `row` on. */
EK_INLINE void ek_tile(const ek_matrix *m, ek_rows x, int row, int rows, int column, int width, int flags, float *y) {
    const int vectors = ek_vectors_for(m->type, rows, width), padded = x.first > 0 || x.last < m->depth;
    const int from = padded ? ek_greater(0, x.first - (row + rows - 1) * x.stride) : 0;
    const int to = padded ? ek_lesser(m->depth, x.last - row * x.stride) : m->depth;
    ek_vec out[EK_TILE_ROWS][EK_ROW_VECTORS];
    if (m->type == EK_FLOAT32) {
        ek_float_tile(m, (const float *)x.data + row * x.stride + from, x.stride, rows, column, vectors, from, to, out);
    } else if (m->type == EK_W8A8) {
        const int start = from & (x.excess ? ~7 : ~3);
        ek_byte_tile(m, (const int8_t *)x.data + row * x.stride + start, x.excess ? x.excess + row : NULL, x.stride, rows, column, vectors, start, to, out);
    } else {
        ek_sums sums[EK_TILE_ROWS][EK_ROW_VECTORS];
        ek_integer_tile(m, m->type, (const int16_t *)x.data + row * x.stride + (from & ~1), x.stride, rows, column, vectors, from & ~1, to, sums);
        EK_EACH_ROW EK_EACH_COLUMN out[r][v] = ek_sums_to_vec(sums[r][v]);
    }
    const int pitch = x.spacing ? x.spacing : m->width;
    y += (ptrdiff_t)row * pitch + column;
    EK_EACH_COLUMN if (v * EK_LANES < width) {
        const int at = v * EK_LANES, n = ek_lesser(EK_LANES, width - at);
        const ek_vec bias = m->bias ? ek_load(m->bias + column + at, EK_LANES) : ek_splat(0.0f);
        const ek_vec of_weights = m->scale ? ek_load(m->scale + column + at, EK_LANES) : ek_splat(1.0f);
        const ek_vec shared = m->scale ? of_weights * ek_splat(x.scale) : of_weights;
        EK_EACH_ROW {
            const ek_vec scale = x.scales ? of_weights * ek_splat(x.scales[row + r]) : shared;
            const ek_vec held = flags & EK_ACCUMULATE ? ek_load(y + r * pitch + at, n) : bias;
            out[r][v] = ek_then(flags, ek_fma(out[r][v], scale, held));
        }
    }
    EK_EACH_ROW EK_EACH_COLUMN if (v * EK_LANES < width) { /* apart from the loads, so that Arm can pair them */
        ek_store(y + r * pitch + v * EK_LANES, out[r][v], ek_lesser(EK_LANES, width - v * EK_LANES));
    }
}

/* Rows [first, last), `rows` at a time. A panel of weights serves every row before the next is read. */
EK_INLINE void ek_tiles(const ek_matrix *m, ek_rows x, int first, int last, int rows, int flags, int backwards, float *y) {
    const int width = ek_tile_vectors(m->type, rows) * EK_LANES, whole = m->width / width;
    for (int i = 0; i < whole; i++) {
        const int column = (backwards ? whole - 1 - i : i) * width;
        for (int row = first; row < last; row += rows) ek_tile(m, x, row, rows, column, width, flags, y);
    }
    if (m->width % width) {
        for (int row = first; row < last; row += rows) ek_tile(m, x, row, rows, whole * width, m->width % width, flags, y);
    }
}

/* y = x * m + bias, or y += x * m. A matrix that is reused and only just misses the cache should alternate
 * `backwards`: each pass then starts on the weights that the last one left there. */
EK_INLINE void ek_matmul(const ek_matrix *m, ek_rows x, int rows, int flags, int backwards, float *y) {
    /* A tile skips only the padding that all its rows have, which counts where each row is mostly padding. */
    const int height = x.first > 0 && x.last - x.first < m->depth ? EK_PADDED_TILE_ROWS : EK_TILE_ROWS;
    const int tiled = rows - rows % height;
    if (tiled) ek_tiles(m, x, 0, tiled, height, flags, backwards, y);
    if (tiled < rows) ek_tiles(m, x, tiled, rows, 1, flags, backwards, y);
}

#endif
