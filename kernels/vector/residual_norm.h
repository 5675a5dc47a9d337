/* The float32 layer_norm of a sum, for every SIMD table; simd.h includes this. */
#pragma once

#include "kernels/vector/lanes.h"

enum { CHAINS = Q8_FLOAT_SUMS / LANES };

/** Adds the upper half of the partial sums to the lower half, until one is left. */
INLINE float fold_sums(floats sums[CHAINS])
{
    EACH (level, (size_t)__builtin_ctz(CHAINS))
        EACH (v, (size_t)CHAINS / 2 >> level)
            sums[v] += sums[v + (CHAINS / 2 >> level)];
    EACH (level, (size_t)__builtin_ctz(LANES))
        sums[0] += swap_lanes(sums[0], HALF >> level);
    return sums[0][0];
}

INLINE void residual_part(size_t i, size_t count, const float *in, const float *residual,
                          float *out, floats sums[CHAINS])
{
    EACH (v, CHAINS) {
        const size_t at = v * LANES;
        if (at >= count)
            break;
        const floats x =
            load_some(in + i + at, count - at, 0) + load_some(residual + i + at, count - at, 0);
        store_some(out + i + at, count - at, x);
        sums[v] += x;
    }
}

INLINE void variance_part(size_t i, size_t count, const float *in, float mean, floats sums[CHAINS])
{
    EACH (v, CHAINS) {
        const size_t at = v * LANES;
        if (at >= count)
            break;
        const floats deviation = load_some(in + i + at, count - at, mean) - mean;
        sums[v] = fused(deviation, deviation, sums[v]);
    }
}

INLINE void rescale_part(size_t i, size_t count, const q8_residual_norm *norm, float mean,
                         float factor, float *row)
{
    const floats unit = (load_some(row + i, count, 0) - mean) * factor;
    const floats weight = norm->weight ? load_some(norm->weight + i, count, 0) : splat(1);
    const floats bias = norm->bias ? load_some(norm->bias + i, count, 0) : splat(-0.0F);
    store_some(row + i, count, canonical(fused(unit, weight, bias)));
}

/* Each stage ends in a long chain of scalar operations, which those of other rows can overlap. */
static void normalize_sum(const q8_residual_norm *whole)
{
    enum { ROWS = 4 };
    const q8_residual_norm norm = *whole;
    const size_t n = norm.width;
    for (size_t first = 0; first < norm.rows; first += ROWS) {
        const size_t rows = q8_min(ROWS, norm.rows - first);
        float *out = norm.out + first * n;
        float means[ROWS], factors[ROWS];
        for (size_t r = 0; r < rows; r++) {
            floats sums[CHAINS] = {0};
            const size_t at = (first + r) * n;
            SWEEP(n, Q8_FLOAT_SUMS, residual_part, norm.in + at, norm.residual + at, out + r * n,
                  sums);
            means[r] = fold_sums(sums) / (float)n;
        }
        for (size_t r = 0; r < rows; r++) {
            floats sums[CHAINS] = {0};
            SWEEP(n, Q8_FLOAT_SUMS, variance_part, out + r * n, means[r], sums);
            factors[r] = q8_norm_factor(fold_sums(sums), means[r], n, norm.epsilon);
        }
        for (size_t r = 0; r < rows; r++)
            SWEEP(n, LANES, rescale_part, &norm, means[r], factors[r], out + r * n);
    }
}
