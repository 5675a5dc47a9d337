/* Reductions along a row, and down columns in the same order, for every table. */
#pragma once

#include "kernels/vector/functions.h"

INLINE bool is_extreme(q8_reduction mode)
{
    return mode == Q8_REDUCE_MAX || mode == Q8_REDUCE_MIN;
}

/** The result for no values, which leaves any other value as it is. */
INLINE float extreme_of_none(q8_reduction mode)
{
    return mode == Q8_REDUCE_MAX ? -INFINITY : INFINITY;
}

/** Once either is NaN, the result is. */
INLINE floats more_extreme(q8_reduction mode, floats x, floats so_far)
{
    return choose((mode == Q8_REDUCE_MAX ? x > so_far : x < so_far) | is_nan(x), x, so_far);
}

/** What the two halves of `x` add to a sum. */
INLINE void terms_of(q8_reduction mode, floats x, doubles terms[2])
{
    x = mode == Q8_REDUCE_L1 ? magnitude(x) : x;
    terms[0] = low_doubles(x);
    terms[1] = high_doubles(x);
    if (mode == Q8_REDUCE_L2) {
        terms[0] *= terms[0];
        terms[1] *= terms[1];
    }
}

INLINE float finish_sum(q8_reduction mode, double total, size_t length)
{
    if (mode == Q8_REDUCE_MEAN)
        total /= (double)length;
    return canonical_float((float)(mode == Q8_REDUCE_L2 ? sqrt(total) : total));
}

INLINE void row_extreme_part(size_t i, size_t count, q8_reduction mode, const float *in,
                             floats *lanes)
{
    *lanes = more_extreme(mode, load_some(in + i, count, extreme_of_none(mode)), *lanes);
}

INLINE void row_sum_part(size_t i, size_t count, q8_reduction mode, const float *in,
                         partial_sums *sums)
{
    EACH_VECTOR (v) {
        if (v * LANES < count) {
            doubles terms[2];
            terms_of(mode, load_some(in + i + v * LANES, count - v * LANES, 0.0F), terms);
            add_to_sums(sums, v * LANES, terms[0]);
            add_to_sums(sums, v * LANES + HALF, terms[1]);
        }
    }
}

static float reduce_row(q8_reduction mode, const float *in, size_t n)
{
    if (!is_extreme(mode)) {
        partial_sums sums = {0};
        SWEEP(n, BLOCK, row_sum_part, mode, in, &sums);
        return finish_sum(mode, total_of(sums), n);
    }
    floats lanes = splat(extreme_of_none(mode));
    SWEEP(n, LANES, row_extreme_part, mode, in, &lanes);
    EACH (level, 4) {
        if ((size_t)1 << level < LANES)
            lanes = more_extreme(mode, swap_lanes(lanes, (size_t)1 << level), lanes);
    }
    return canonical_float(lanes[0] + 0.0F); /* which zero was met first depends on LANES */
}

INLINE void column_extremes_part(size_t i, size_t count, q8_reduction mode, const float *in,
                                 size_t rows, size_t stride, float *out)
{
    floats lanes = splat(extreme_of_none(mode));
    for (size_t row = 0; row < rows; row++)
        lanes = more_extreme(mode, load_some(in + row * stride + i, count, 0.0F), lanes);
    store_some(out + i, count, canonical(lanes + 0.0F));
}

INLINE void column_sums_part(size_t i, size_t count, q8_reduction mode, const float *in,
                             size_t rows, size_t stride, float *out)
{
    doubles totals[2] = {0};
    for (size_t first = 0; first < q8_min(rows, Q8_PARTIAL_SUMS); first++) {
        doubles sums[2] = {0};
        for (size_t row = first; row < rows; row += Q8_PARTIAL_SUMS) {
            doubles terms[2];
            terms_of(mode, load_some(in + row * stride + i, count, 0.0F), terms);
            sums[0] += terms[0];
            sums[1] += terms[1];
        }
        totals[0] += sums[0];
        totals[1] += sums[1];
    }
    double lanes[LANES];
    memcpy(lanes, totals, sizeof lanes);
    for (size_t lane = 0; lane < count; lane++)
        out[i + lane] = finish_sum(mode, lanes[lane], rows);
}

static void reduce_columns(q8_reduction mode, const float *in, size_t rows, size_t stride, size_t n,
                           float *out)
{
    if (is_extreme(mode))
        SWEEP(n, LANES, column_extremes_part, mode, in, rows, stride, out);
    else
        SWEEP(n, LANES, column_sums_part, mode, in, rows, stride, out);
}
