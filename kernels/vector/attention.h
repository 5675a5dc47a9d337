/*
 * The attention kernel of every SIMD table; simd.h includes this. The scores are kept as
 * [key][query], so a lane is a query. Its maximum and its sums then run down the keys in order
 * whatever LANES is, and keys and values are read where they lie.
 */
#pragma once

#include "kernels/vector/functions.h"

enum {
    GROUP = 2 * LANES,              /* queries that are taken together */
    PAIR_ROWS = LANES == 8 ? 6 : 8, /* of a tile that is two vectors wide */
    FEW_ROWS = 4,
};
_Static_assert(Q8_QUERY_BLOCK % GROUP == 0, "the scratch and the bias are sized for whole groups");

/** Alternates the lanes of the lower or the upper halves of `a` and `b`. */
INLINE floats interleave(floats a, floats b, size_t half)
{
    words order = {0};
    EACH (lane, LANES)
        order[lane] = (uint32_t)(half * HALF + lane / 2 + lane % 2 * LANES);
#ifdef __clang__
    floats mixed = {0};
    EACH (lane, LANES)
        mixed[lane] = (lane % 2 ? b : a)[order[lane] % LANES];
    return mixed;
#else
    return __builtin_shuffle(a, b, order);
#endif
}

INLINE void transpose(floats x[LANES])
{
    EACH (round, (size_t)__builtin_ctz(LANES)) {
        floats mixed[LANES];
        EACH (i, LANES)
            mixed[i] = interleave(x[i / 2], x[i / 2 + HALF], i % 2);
        EACH (i, LANES)
            x[i] = mixed[i];
    }
}

/** Scales up to LANES queries into the lanes of `columns`, [k][GROUP]. Spare lanes repeat one. */
INLINE void turn_part(size_t k, size_t count, const q8_attention *group, size_t first,
                      float *columns)
{
    floats x[LANES];
    EACH (i, LANES) {
        const size_t row = q8_min(first + i, group->queries - 1);
        x[i] = load_some(group->query + row * group->stride + k, count, 0) * group->scale;
    }
    transpose(x);
    EACH (i, LANES)
        if (i < count)
            store(columns + (k + i) * GROUP + first, x[i]);
}

/** The scores of `rows` keys from `first` on. Rows past the last key repeat it. */
INLINE void score_tile(const q8_attention *group, const float *columns, size_t first, size_t rows,
                       size_t vectors, float *scores, floats maxima[2])
{
    const float *keys[PAIR_ROWS] = {0};
    floats sums[PAIR_ROWS][2] = {0};
    EACH (row, rows) {
        const size_t key = q8_min(first + row, group->keys - 1);
        keys[row] = group->key + key * group->stride;
        EACH (v, vectors)
            sums[row][v] =
                group->bias ? load(group->bias + (group->keys - 1 - key) + v * LANES) : splat(0);
    }
#pragma GCC unroll 2
    for (size_t k = 0; k < group->width; k++) {
        floats queries[2];
        EACH (v, vectors)
            queries[v] = load(columns + k * GROUP + v * LANES);
        EACH (row, rows) {
            const floats x = splat(keys[row][k]);
            EACH (v, vectors)
                sums[row][v] = fused(x, queries[v], sums[row][v]);
            __asm__ volatile(""); /* as in multiply_tile() */
        }
    }
    EACH (row, rows) {
        EACH (v, vectors) {
            store(scores + (first + row) * GROUP + v * LANES, sums[row][v]);
            maxima[v] = at_least(maxima[v], sums[row][v]);
        }
    }
}

/** Turns the scores into weights, and gives each query the reciprocal of their sum. */
INLINE void weigh(const q8_attention *group, const float *columns, size_t vectors, float *scores,
                  float reciprocals[GROUP])
{
    floats maxima[2] = {splat(-INFINITY), splat(-INFINITY)};
    size_t first = 0;
    for (; first + FEW_ROWS < group->keys; first += PAIR_ROWS)
        score_tile(group, columns, first, PAIR_ROWS, vectors, scores, maxima);
    if (first < group->keys)
        score_tile(group, columns, first, FEW_ROWS, vectors, scores, maxima);

    floats totals[2] = {0};
#pragma GCC unroll 2
    for (size_t key = 0; key < group->keys; key++) {
        EACH (v, vectors) {
            float *at = scores + key * GROUP + v * LANES;
            const floats weight = attention_weight(load(at) - maxima[v]);
            store(at, weight);
            totals[v] += weight;
        }
    }
    EACH (v, vectors)
        store(reciprocals + v * LANES, 1.0F / totals[v]);
}

/** Here lanes are columns: `count` of them from `column` on, for `rows` queries from `first` on. */
INLINE void blend_tile(size_t column, size_t count, const q8_attention *group, size_t first,
                       size_t rows, const float *weights, const float *reciprocals)
{
    floats sums[PAIR_ROWS][2] = {0};
    const size_t counts[2] = {count, count > LANES ? count - LANES : 0};
    const size_t starts[2] = {column, count > LANES ? column + LANES : column};
#pragma GCC unroll 2
    for (size_t key = 0; key < group->keys; key++) {
        floats values[2];
        EACH (v, 2)
            values[v] = load_some(group->value + key * group->stride + starts[v], counts[v], 0);
        EACH (row, rows) {
            const floats x = splat(weights[key * GROUP + first + row]);
            EACH (v, 2)
                sums[row][v] = fused(x, values[v], sums[row][v]);
            __asm__ volatile("");
        }
    }
    EACH (row, rows) {
        if (first + row >= group->queries)
            break;
        EACH (v, 2)
            store_some(group->out + (first + row) * group->stride + starts[v], counts[v],
                       canonical(sums[row][v] * reciprocals[first + row]));
    }
}

static void attend_group(q8_attention group, float *scratch)
{
    float *columns = scratch;
    float *scores = scratch + group.width * GROUP;
    float reciprocals[GROUP];
    /* One vector will do if no tile of queries reaches past it. */
    const size_t vectors = group.queries <= (LANES == 8 ? PAIR_ROWS : LANES) ? 1 : 2;
    for (size_t v = 0; v < vectors; v++)
        SWEEP(group.width, LANES, turn_part, &group, v * LANES, columns);
    if (vectors == 2)
        weigh(&group, columns, 2, scores, reciprocals);
    else
        weigh(&group, columns, 1, scores, reciprocals);
    size_t first = 0;
    for (; first + FEW_ROWS < group.queries; first += PAIR_ROWS)
        SWEEP(group.width, GROUP, blend_tile, &group, first, PAIR_ROWS, scores, reciprocals);
    if (first < group.queries)
        SWEEP(group.width, GROUP, blend_tile, &group, first, FEW_ROWS, scores, reciprocals);
}

static void attend(const q8_attention *block, float *scratch)
{
    for (size_t first = 0; first < block->queries; first += GROUP) {
        q8_attention group = *block;
        group.query += first * block->stride;
        group.out += first * block->stride;
        group.queries = q8_min(GROUP, block->queries - first);
        group.bias = block->bias ? block->bias + first : NULL;
        attend_group(group, scratch);
    }
}
