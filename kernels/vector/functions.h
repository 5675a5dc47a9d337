/*
 * The float functions of every table, so that all evaluate the same operations in the same
 * order. Only fused() is fused where that could change a result. docs/arithmetic.md repeats the
 * formulas and coefficients.
 */
#pragma once

#include "kernels/base/size.h"
#include "kernels/vector/lanes.h"

/** A power of two, as whole * (1 + excess). */
typedef struct {
    floats whole, excess;
} power_parts;

/** Of 2^y, for -127 <= y <= 0. `whole` is 2^rne(y), or 0 if that is not a normal number. */
INLINE power_parts split_bounded_power(floats y)
{
    /* Adding this rounds to an integer, and leaves its biased exponent in the lowest bits. */
    const float rounder = 0x1.8p23F + 127;
    const floats rounded = y + rounder;
    const floats f = y - (rounded - rounder);

    /* A minimax fit of (2^f - 1) / f on [-1/2, 1/2], with a relative error under 5e-7. */
    floats p = f * 0.001333355F + 0.009666252F;
    p = p * f + 0.055505004F;
    p = p * f + 0.24022351F;
    p = p * f + 0.6931471F;
    return (power_parts){.whole = (floats)((words)rounded << 23), .excess = p * f};
}

/** Likewise for any y <= 0. */
INLINE power_parts split_power(floats y)
{
    return split_bounded_power(at_least(y, splat(-127)));
}

/** 2^y for y <= 0. */
INLINE floats power_of_two(floats y)
{
    const power_parts parts = split_power(y);
    return parts.whole * (parts.excess + 1.0F);
}

/** 2^y for -127 < y <= 0, by the same fit in fewer operations. */
INLINE floats fused_power_of_two(floats y)
{
    const float rounder = 0x1.8p23F + 127;
    const floats rounded = y + rounder;
    const floats f = y - (rounded - rounder);
    floats p = fused(f, splat(0.001333355F), splat(0.009666252F));
    p = fused(p, f, splat(0.055505004F));
    p = fused(p, f, splat(0.24022351F));
    p = fused(p, f, splat(0.6931471F));
    return fused(p, f, splat(1)) * (floats)((words)rounded << 23);
}

/** The floor keeps products with a weight clear of subnormal numbers, which are slow. */
INLINE floats attention_weight(floats exponent)
{
    return fused_power_of_two(at_least(exponent, splat(-64)));
}

INLINE floats relu_lanes(floats x)
{
    return zero_where(x <= 0.0F, x);
}

/** tanh |x| = d / (2 - d), with d = 1 - e^(-2|x|) formed so that small values keep their digits. */
INLINE floats tanh_lanes(floats x)
{
    const power_parts parts = split_power(magnitude(x) * (-2 * Q8_LOG2_E));
    const floats d = (1.0F - parts.whole) - parts.whole * parts.excess;
    return (floats)((ints)(d / (2.0F - d)) | ((ints)x & INT32_MIN));
}

INLINE floats sigmoid_lanes(floats x)
{
    const floats e = power_of_two(magnitude(x) * -Q8_LOG2_E);
    return choose(x < 0.0F, e, splat(1.0F)) / (e + 1.0F);
}

/** The floor, which changes no other result, keeps -∞ from giving NaN. */
INLINE floats silu_lanes(floats x)
{
    return at_least(x, splat(-128)) * sigmoid_lanes(x);
}

INLINE floats leaky_relu_lanes(floats x, floats slope)
{
    return choose(x < 0.0F, x * slope, x);
}

/** x * sigmoid(2u) = relu(x) - |x| * sigmoid(-2|u|), with u = sqrt(2 / pi) (x + 0.044715 x^3). */
INLINE floats gelu_tanh_lanes(floats x)
{
    const floats a = zero_where(magnitude(x) > 6.0F, magnitude(x));
    const floats e = power_of_two((a * a * -0.10294324F - 2.3022082F) * a);
    return relu_lanes(x) - a * (e / (e + 1.0F));
}

INLINE floats activate_lanes(q8_activation activation, floats x)
{
    if (activation == Q8_RELU)
        x = relu_lanes(x);
    else if (activation == Q8_GELU_TANH)
        x = gelu_tanh_lanes(x);
    else if (activation == Q8_TANH)
        x = tanh_lanes(x);
    else if (activation == Q8_SIGMOID)
        x = sigmoid_lanes(x);
    else if (activation == Q8_SILU)
        x = silu_lanes(x);
    else if (activation == Q8_LEAKY_RELU)
        x = leaky_relu_lanes(x, splat(0.01F));
    return canonical(x);
}

/** A polynomial is one long chain of operations, so a block's are computed side by side. */
INLINE void activate_part(size_t i, size_t count, q8_activation activation, const float *in,
                          float *out)
{
    if (count < BLOCK) {
        for (size_t end = i + count; i < end; i += LANES)
            store_some(out + i, end - i,
                       activate_lanes(activation, load_some(in + i, end - i, 0.0F)));
        return;
    }
    floats y[VECTORS];
    EACH_VECTOR (v)
        y[v] = activate_lanes(activation, load(in + i + v * LANES));
    EACH_VECTOR (v)
        store(out + i + v * LANES, y[v]);
}

/*
 * x * Φ(x) = relu(x) - |x| * Φ(-|x|), where Φ is the normal distribution function. That is two
 * polynomials in a row, a chain too long for a processor to overlap with the next, so each has a
 * loop of its own over a batch.
 */
enum { GELU_BLOCKS = 16 };

typedef struct {
    floats a, log_tail; /* |x| and log2 Φ(-|x|), which is above -31 */
} gelu_parts;

INLINE gelu_parts start_gelu(floats x, bool is_fused)
{
    /* A minimax fit of (log2 Φ(-a) + 1) / a, weighted by its effect on the result, and then -1. */
    static const float fit[] = {2.7751496e-05F, -0.00071541005F, 0.007885385F, -0.053090625F,
                                -0.45901543F,   -1.1511251F,     -1.0F};
    const float limit = 6.0F; /* beyond it, |x| * Φ(-|x|) is under 6e-9 */
    const floats a = is_fused ? at_most(magnitude(x), splat(limit))
                              : zero_where(magnitude(x) > limit, magnitude(x));
    floats p = splat(fit[0]);
    EACH (i, Q8_LENGTH(fit) - 1)
        p = is_fused ? fused(p, a, splat(fit[i + 1])) : p * a + fit[i + 1];
    return (gelu_parts){a, p};
}

INLINE floats finish_gelu(floats x, gelu_parts parts, bool is_fused)
{
    /* This loses a negative NaN, which `a` still carries. */
    const floats relu = (floats)larger_ints((ints)x, (ints){0});
    if (is_fused)
        return canonical(fused(-parts.a, fused_power_of_two(parts.log_tail), relu));
    /* `whole` is a normal power of two, so this has the bits of power_of_two(). */
    const power_parts power = split_bounded_power(parts.log_tail);
    const floats tail = multiply_add(power.whole, power.excess, power.whole);
    return canonical(relu - parts.a * tail);
}

INLINE void gelu_batch(const float *in, size_t blocks, bool is_fused, float *out)
{
    gelu_parts parts[GELU_BLOCKS][VECTORS];
#pragma GCC unroll 1
    for (size_t b = 0; b < blocks; b++)
        EACH_VECTOR (v)
            parts[b][v] = start_gelu(load(in + b * BLOCK + v * LANES), is_fused);
#pragma GCC unroll 1
    for (size_t b = 0; b < blocks; b++) {
        floats y[VECTORS];
        EACH_VECTOR (v)
            y[v] = finish_gelu(load(in + b * BLOCK + v * LANES), parts[b][v], is_fused);
        EACH_VECTOR (v)
            store(out + b * BLOCK + v * LANES, y[v]);
    }
}

INLINE void gelu(const float *in, size_t n, bool is_fused, float *out)
{
    const size_t blocks = n / BLOCK;
    for (size_t b = 0; b < blocks; b += GELU_BLOCKS)
        gelu_batch(in + b * BLOCK, q8_min(GELU_BLOCKS, blocks - b), is_fused, out + b * BLOCK);
    for (size_t i = blocks * BLOCK; i < n; i += LANES) {
        const floats x = load_some(in + i, n - i, 0.0F);
        store_some(out + i, n - i, finish_gelu(x, start_gelu(x, is_fused), is_fused));
    }
}

static void activate(q8_activation activation, const float *in, size_t n, float *out)
{
    if (activation == Q8_RELU)
        SWEEP(n, BLOCK, activate_part, Q8_RELU, in, out);
    else if (activation == Q8_GELU)
        gelu(in, n, false, out);
    else if (activation == Q8_FUSED_GELU)
        gelu(in, n, true, out);
    else if (activation == Q8_GELU_TANH)
        SWEEP(n, BLOCK, activate_part, Q8_GELU_TANH, in, out);
    else if (activation == Q8_TANH)
        SWEEP(n, BLOCK, activate_part, Q8_TANH, in, out);
    else if (activation == Q8_SIGMOID)
        SWEEP(n, BLOCK, activate_part, Q8_SIGMOID, in, out);
    else if (activation == Q8_SILU)
        SWEEP(n, BLOCK, activate_part, Q8_SILU, in, out);
    else if (activation == Q8_LEAKY_RELU)
        SWEEP(n, BLOCK, activate_part, Q8_LEAKY_RELU, in, out);
    else
        SWEEP(n, BLOCK, activate_part, Q8_NO_ACTIVATION, in, out);
}

INLINE void add_scaled_part(size_t i, size_t count, const float *in, float factor, float *totals)
{
    const floats total = load_some(totals + i, count, 0);
    store_some(totals + i, count,
               canonical(fused(load_some(in + i, count, 0), splat(factor), total)));
}

static void add_scaled(const float *in, size_t n, float factor, float *totals)
{
    SWEEP(n, LANES, add_scaled_part, in, factor, totals);
}

INLINE void keep_larger_part(size_t i, size_t count, const float *in, float factor, float *maxima)
{
    const floats x = load_some(in + i, count, 0) * factor;
    const floats maximum = load_some(maxima + i, count, 0);
    store_some(maxima + i, count, canonical(choose((x > maximum) | is_nan(x), x, maximum)));
}

static void keep_larger(const float *in, size_t n, float factor, float *maxima)
{
    SWEEP(n, LANES, keep_larger_part, in, factor, maxima);
}

INLINE float standardize_one(const float *in, size_t i, q8_broadcast mean, q8_broadcast std)
{
    const float deviation = in[i] - mean.values[mean.is_single ? 0 : i];
    return canonical_float(deviation / std.values[std.is_single ? 0 : i]);
}

INLINE void maximum_part(size_t i, size_t count, const float *in, floats *maximum)
{
    *maximum = at_least(*maximum, load_some(in + i, count, -INFINITY));
}

/** Any value if the row holds a NaN, which makes the sum NaN in any case. */
static float row_maximum(const float *in, size_t n)
{
    floats lanes = splat(-INFINITY);
    SWEEP(n, LANES, maximum_part, in, &lanes);
    float maximum = lanes[0];
    for (int lane = 1; lane < LANES; lane++)
        maximum = lanes[lane] > maximum ? lanes[lane] : maximum;
    return maximum;
}

INLINE floats exponential(floats x, float maximum)
{
    return power_of_two((x - maximum) * Q8_LOG2_E);
}

INLINE void exponential_part(size_t i, size_t count, const float *in, float maximum, float *out,
                             partial_sums *sums)
{
    floats e[VECTORS] = {0};
    EACH_VECTOR (v)
        if (v * LANES < count)
            e[v] =
                exponential(load_some(in + i + v * LANES, count - v * LANES, -INFINITY), maximum);
    EACH_VECTOR (v) {
        if (v * LANES < count) {
            store_some(out + i + v * LANES, count - v * LANES, e[v]);
            add_to_sums(sums, v * LANES, low_doubles(e[v]));
            add_to_sums(sums, v * LANES + HALF, high_doubles(e[v]));
        }
    }
}

INLINE void divide_part(size_t i, size_t count, float *out, float sum)
{
    store_some(out + i, count, canonical(load_some(out + i, count, 0.0F) / sum));
}

static void softmax(const float *in, size_t n, float *out)
{
    const float maximum = row_maximum(in, n);
    partial_sums sums = {0};
    SWEEP(n, BLOCK, exponential_part, in, maximum, out, &sums);
    const float sum = (float)total_of(sums);
    SWEEP(n, LANES, divide_part, out, sum);
}
