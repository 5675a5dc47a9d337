/* The normalization kernels of every SIMD table. simd.h includes this. */
#ifndef Q8_VECTOR_NORMALIZE_H
#define Q8_VECTOR_NORMALIZE_H

#include "kernels/vector/lanes.h"

/* ---- Primitives ---- */

/** Widens HALF floats. */
INLINE doubles load_doubles(const float *in);
/** Rounds both halves to float32. */
INLINE floats narrow(doubles low, doubles high);

/* ---- Sums ---- */

/** Reads at most `count` elements; other lanes get 0. */
INLINE doubles load_some_doubles(const float *in, size_t count)
{
    return count >= HALF ? load_doubles(in) : low_doubles(load_some(in, count, 0.0F));
}

/** Makes the lanes from `count` on 0. */
INLINE doubles keep_first(doubles x, size_t count)
{
    static const float positions[] = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
    return count >= HALF ? x : (doubles)zero_where(load(positions) >= (float)count, (floats)x);
}

INLINE void total_step(size_t i, size_t count, const float *in, partial_sums *sums)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < Q8_PARTIAL_SUMS; at += HALF)
        if (at < count)
            add_to_sums(sums, at, load_some_doubles(in + i + at, count - at));
}

static double total(const float *in, size_t n)
{
    partial_sums sums = {0};
    SWEEP(n, Q8_PARTIAL_SUMS, total_step, in, &sums);
    return total_of(sums);
}

INLINE void squares_step(size_t i, size_t count, const float *in, double mean, partial_sums *sums)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < Q8_PARTIAL_SUMS; at += HALF) {
        if (at >= count)
            break;
        const doubles deviation = load_some_doubles(in + i + at, count - at) - mean;
        add_to_sums(sums, at, keep_first(deviation * deviation, count - at));
    }
}

static double total_squares(const float *in, size_t n, double mean)
{
    partial_sums sums = {0};
    SWEEP(n, Q8_PARTIAL_SUMS, squares_step, in, mean, &sums);
    return total_of(sums);
}

/* ---- Results ---- */

INLINE doubles normalize_half(size_t i, size_t count, const float *in, double mean, double factor,
                              const float *weight, const float *bias)
{
    doubles y = (load_some_doubles(in + i, count) - mean) * factor;
    if (weight)
        y *= load_some_doubles(weight + i, count);
    if (bias)
        y += load_some_doubles(bias + i, count);
    return y;
}

INLINE void normalize_step(size_t i, size_t count, const float *in, double mean, double factor,
                           const float *weight, const float *bias, float *out)
{
    const doubles low = normalize_half(i, count, in, mean, factor, weight, bias);
    const doubles high =
        count > HALF ? normalize_half(i + HALF, count - HALF, in, mean, factor, weight, bias) : low;
    store_some(out + i, count, canonical(narrow(low, high)));
}

static void normalize(const float *in, size_t n, double mean, double factor, const float *weight,
                      const float *bias, float *out)
{
    SWEEP(n, LANES, normalize_step, in, mean, factor, weight, bias, out);
}

INLINE floats load_broadcast(q8_broadcast operand, size_t i, size_t count)
{
    return operand.is_single ? splat(*operand.values) : load_some(operand.values + i, count, 1.0F);
}

INLINE void standardize_step(size_t i, size_t count, const float *in, q8_broadcast mean,
                             q8_broadcast std, float *out)
{
    const floats deviation = load_some(in + i, count, 0.0F) - load_broadcast(mean, i, count);
    store_some(out + i, count, canonical(deviation / load_broadcast(std, i, count)));
}

static void standardize(const float *in, size_t n, q8_broadcast mean, q8_broadcast std, float *out)
{
    SWEEP(n, LANES, standardize_step, in, mean, std, out);
}

#endif
