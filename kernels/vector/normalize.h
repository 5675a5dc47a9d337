/*
 * The normalization kernels of every SIMD table; simd.h includes this. A row's sum is a chain of
 * additions in a fixed order, so a whole group of rows is taken side by side, which also widens
 * each weight and bias once for all of them.
 */
#pragma once

#include "kernels/vector/functions.h"

/* ---- Primitives ---- */

/** Widens HALF floats. */
INLINE doubles load_doubles(const float *in);
/** Rounds to HALF floats. */
INLINE void store_doubles(float *out, doubles x);
/** Rounds both halves to float32. */
INLINE floats narrow(doubles low, doubles high);
/** a * b + c, rounded once. */
INLINE doubles fused_doubles(doubles a, doubles b, doubles c);
/** True if any bit is set. */
INLINE bool any(ints x);

/* ---- Short parts ---- */

/** Reads at most `count` elements; other lanes get 0. */
INLINE doubles load_some_doubles(const float *in, size_t count)
{
    return count >= HALF ? load_doubles(in) : low_doubles(load_some(in, count, 0.0F));
}

/** Writes at most `count` elements. */
INLINE void store_some_doubles(float *out, size_t count, doubles x)
{
    if (count >= HALF)
        store_doubles(out, x);
    else
        store_some(out, count, narrow(x, x));
}

/** Makes the lanes from `count` on 0. */
INLINE doubles keep_first(doubles x, size_t count)
{
    static const float positions[] = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
    return count >= HALF ? x : (doubles)zero_where(load(positions) >= (float)count, (floats)x);
}

/* ---- Sums ---- */

/** Widening competes with addition for the same ports, so this subtracts on the multiplier's. */
INLINE doubles squared_deviation(doubles x, double mean)
{
    const doubles deviation = fused_doubles(x, 1.0 - (doubles){0}, -mean - (doubles){0});
    return deviation * deviation;
}

/** Adds the values, or if `is_squared` their squared deviations from `means`. */
INLINE void total_part(size_t i, size_t count, const float *in, size_t rows, size_t n,
                       bool is_squared, const double *means, partial_sums *sums)
{
    EACH_VECTOR (v) {
        const size_t at = v * HALF;
        if (at >= count)
            break;
#pragma GCC unroll 4
        for (size_t r = 0; r < rows; r++) {
            doubles x = load_some_doubles(in + r * n + i + at, count - at);
            if (is_squared)
                x = keep_first(squared_deviation(x, means[r]), count - at);
            add_to_sums(&sums[r], at, x);
        }
    }
}

INLINE void total_group(const float *in, size_t rows, size_t n, bool is_squared,
                        const double *means, double *totals)
{
    partial_sums sums[Q8_ROW_GROUP] = {0};
    const size_t whole = n - n % Q8_PARTIAL_SUMS;
    /* Unrolled, this would spill the sums on AVX2. */
#pragma GCC unroll 1
    for (size_t i = 0; i < whole; i += Q8_PARTIAL_SUMS)
        total_part(i, Q8_PARTIAL_SUMS, in, rows, n, is_squared, means, sums);
    total_part(whole, n - whole, in, rows, n, is_squared, means, sums);
#pragma GCC unroll 4
    for (size_t r = 0; r < rows; r++)
        totals[r] = total_of(sums[r]);
}

static void total(const float *in, size_t rows, size_t n, double *totals)
{
    if (rows == Q8_ROW_GROUP)
        total_group(in, Q8_ROW_GROUP, n, false, NULL, totals);
    else
        for (size_t r = 0; r < rows; r++)
            total_group(in + r * n, 1, n, false, NULL, &totals[r]);
}

static void total_squares(const float *in, size_t rows, size_t n, const double *means,
                          double *totals)
{
    if (rows == Q8_ROW_GROUP)
        total_group(in, Q8_ROW_GROUP, n, true, means, totals);
    else
        for (size_t r = 0; r < rows; r++)
            total_group(in + r * n, 1, n, true, &means[r], &totals[r]);
}

/* ---- Results ---- */

/** A row's witness takes in two vectors of results with one operation, and keeps any NaN. */
INLINE void normalize_part(size_t i, size_t count, const float *in, size_t rows, size_t n,
                           const q8_row_scaling *scaling, doubles *witnesses, float *out)
{
    doubles y[Q8_ROW_GROUP][2] = {0};
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; half++) {
        const size_t at = half * HALF;
        if (at >= count)
            break;
#pragma GCC unroll 4
        for (size_t r = 0; r < rows; r++) {
            const doubles x = load_some_doubles(in + r * n + i + at, count - at);
            y[r][half] = (x - scaling->means[r]) * scaling->factors[r];
            if (scaling->weight)
                y[r][half] *= load_some_doubles(scaling->weight + i + at, count - at);
            if (scaling->bias)
                y[r][half] += load_some_doubles(scaling->bias + i + at, count - at);
        }
    }
#pragma GCC unroll 4
    for (size_t r = 0; r < rows; r++) {
        witnesses[r] = fused_doubles(y[r][0], y[r][1], witnesses[r]);
        store_some_doubles(out + r * n + i, count, y[r][0]);
        if (count > HALF)
            store_some_doubles(out + r * n + i + HALF, count - HALF, y[r][1]);
    }
}

/** No store can change the copy of `scaling`, so its fields stay in registers. */
INLINE void normalize_group(const float *in, size_t rows, size_t n, q8_row_scaling scaling,
                            float *out)
{
    doubles witnesses[Q8_ROW_GROUP] = {0};
    if (scaling.weight && scaling.bias) // NOLINT(bugprone-branch-clone): this copy tests neither
        SWEEP(n, LANES, normalize_part, in, rows, n, &scaling, witnesses, out);
    else
        SWEEP(n, LANES, normalize_part, in, rows, n, &scaling, witnesses, out);
    doubles witness = {0};
#pragma GCC unroll 4
    for (size_t r = 0; r < rows; r++)
        witness += witnesses[r];
    if (any(is_nan(narrow(witness, witness))))
        activate(Q8_NO_ACTIVATION, out, rows * n, out);
}

static void normalize(const float *in, size_t rows, size_t n, const q8_row_scaling *scaling,
                      float *out)
{
    if (rows == Q8_ROW_GROUP) {
        normalize_group(in, Q8_ROW_GROUP, n, *scaling, out);
        return;
    }
    for (size_t r = 0; r < rows; r++) {
        const q8_row_scaling row = {
            {scaling->means[r]}, {scaling->factors[r]}, scaling->weight, scaling->bias};
        normalize_group(in + r * n, 1, n, row, out + r * n);
    }
}

INLINE floats load_broadcast(q8_broadcast operand, size_t i, size_t count)
{
    return operand.is_single ? splat(*operand.values) : load_some(operand.values + i, count, 1.0F);
}

INLINE void standardize_part(size_t i, size_t count, const float *in, q8_broadcast mean,
                             q8_broadcast std, float *out)
{
#ifndef HAS_MASKS
    /* Rows of a few features are common, and filling three vectors lane by lane is slower. */
    if (count < LANES) {
        for (size_t end = i + count; i < end; i++)
            out[i] = standardize_one(in, i, mean, std);
        return;
    }
#endif
    const floats deviation = load_some(in + i, count, 0.0F) - load_broadcast(mean, i, count);
    store_some(out + i, count, canonical(deviation / load_broadcast(std, i, count)));
}

static void standardize(const float *in, size_t n, q8_broadcast mean, q8_broadcast std, float *out)
{
    SWEEP(n, LANES, standardize_part, in, mean, std, out);
}
