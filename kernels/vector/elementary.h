/*
 * The exponential, the logarithm and the functions that are made of them, for every table. No
 * operation is fused. docs/arithmetic.md repeats the formulas and coefficients.
 */
#pragma once

#include <float.h>

#include "kernels/vector/functions.h"

/* ln 2 in two parts, of which the first has an exact product with any exponent. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-0.00021219444F)

/** Horner's rule, highest power first, with no constant term. */
INLINE floats polynomial(const float *coefficients, size_t count, floats x)
{
    floats p = x * coefficients[0];
    EACH (i, count - 1)
        p = (p + coefficients[i + 1]) * x;
    return p;
}

/** e^x, as 2^exponent * (1 + excess). */
typedef struct {
    ints exponent;
    floats excess;
} exp_parts;

INLINE exp_parts split_exp(floats x)
{
    static const float series[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                   1.0F / 6,    1.0F / 2,   1.0F};
    const floats rounder = splat(0x1.8p23F);
    const floats rounded = x * Q8_LOG2_E + rounder;
    const floats n = rounded - rounder;
    const floats rest = (x - n * LN2_HIGH) - n * LN2_LOW;
    return (exp_parts){(ints)((words)rounded - (words)rounder),
                       polynomial(series, Q8_LENGTH(series), rest)};
}

/** For exponents from -126 to 127. */
INLINE floats two_to_the(ints exponent)
{
    return (floats)(((words)exponent + 127) << 23);
}

/** Scaling in two halves reaches subnormal numbers and infinity with one rounding. */
INLINE floats exp_lanes(floats x)
{
    const exp_parts parts = split_exp(at_most(at_least(x, splat(-104)), splat(89)));
    const ints half = parts.exponent >> 1;
    return (parts.excess + 1.0F) * two_to_the(half) * two_to_the(parts.exponent - half);
}

/** e^x - 1 for x <= 0, formed so that small values keep their digits. */
INLINE floats exp_minus_one(floats x)
{
    const exp_parts parts = split_exp(at_least(x, splat(-20)));
    const floats whole = two_to_the(parts.exponent);
    return (whole - 1.0F) + whole * parts.excess;
}

/** ln(1 + t) = 2 artanh(t / (2 + t)), for -1/2 <= t <= 1. */
INLINE floats log_of_one_plus(floats t)
{
    static const float series[] = {1.0F / 13, 1.0F / 11, 1.0F / 9, 1.0F / 7, 1.0F / 5, 1.0F / 3};
    const floats twice = t / (t * 0.5F + 1.0F);
    return twice + twice * polynomial(series, Q8_LENGTH(series), twice * twice * 0.25F);
}

INLINE floats log_lanes(floats x)
{
    const ints is_subnormal = x < FLT_MIN;
    const words bits = (words)choose(is_subnormal, x * 0x1p23F, x);
    /* x = m * 2^exponent, with 3/4 <= m < 3/2. */
    const ints exponent = (ints)(bits - (words)splat(0.75F)) >> 23;
    const floats m = (floats)(bits - ((words)exponent << 23));
    const floats n = __builtin_convertvector(exponent - (is_subnormal & 23), floats);
    const floats y = n * LN2_HIGH + (n * LN2_LOW + log_of_one_plus(m - 1.0F));
    const floats special = choose(x == 0.0F, splat(-INFINITY), choose(x < 0.0F, splat(NAN), x));
    return choose((x > 0.0F) & (x < INFINITY), y, special);
}

/** The Taylor series below 1, and formula 7.1.26 of Abramowitz and Stegun from there on. */
INLINE floats erf_lanes(floats x)
{
    static const float series[] = {-1.0F / 6894720, 1.0F / 685440, -1.0F / 75600,
                                   1.0F / 9360,     -1.0F / 1320,  1.0F / 216,
                                   -1.0F / 42,      1.0F / 10,     -1.0F / 3};
    static const float fit[] = {1.0614054F, -1.4531521F, 1.4214138F, -0.28449672F, 0.2548296F};
    const floats a = at_most(magnitude(x), splat(5));
    const floats near = (a + a * polynomial(series, Q8_LENGTH(series), a * a)) * 1.1283792F;
    const floats t = 1.0F / (a * 0.3275911F + 1.0F);
    const floats far = 1.0F - polynomial(fit, Q8_LENGTH(fit), t) * exp_lanes(-(a * a));
    return (floats)((ints)choose(a < 1.0F, near, far) | ((ints)x & INT32_MIN));
}

INLINE floats softplus_lanes(floats x)
{
    return relu_lanes(x) + log_of_one_plus(exp_lanes(-magnitude(x)));
}

/** IEEE 754 rounds a square root correctly, so every system gives the same. */
INLINE floats sqrt_lanes(floats x)
{
    float values[LANES];
    store(values, x);
    for (size_t lane = 0; lane < LANES; lane++)
        values[lane] = sqrtf(values[lane]);
    return load(values);
}

INLINE floats evaluate_lanes(q8_function function, floats x)
{
    switch (function) {
    case Q8_ABS:
        return magnitude(x);
    case Q8_EXP:
        return exp_lanes(x);
    case Q8_LOG:
        return log_lanes(x);
    case Q8_SQRT:
        return sqrt_lanes(x);
    case Q8_ERF:
        return erf_lanes(x);
    default:
        return softplus_lanes(x);
    }
}

INLINE void evaluate_part(size_t i, size_t count, q8_function function, const float *in, float *out)
{
    store_some(out + i, count, canonical(evaluate_lanes(function, load_some(in + i, count, 1.0F))));
}

static void evaluate(q8_function function, const float *in, size_t n, float *out)
{
    SWEEP(n, LANES, evaluate_part, function, in, out);
}

INLINE void log_softmax_part(size_t i, size_t count, const float *in, float maximum, float log_sum,
                             float *out)
{
    store_some(out + i, count, canonical((load_some(in + i, count, 0.0F) - maximum) - log_sum));
}

static void log_softmax(const float *in, size_t n, float *out)
{
    /* Sets differ in which of two zeros is the larger. */
    const float maximum = row_maximum(in, n) + 0.0F;
    partial_sums sums = {0};
    SWEEP(n, BLOCK, exponential_part, in, maximum, out, &sums);
    const float log_sum = log_lanes(splat((float)total_of(sums)))[0];
    SWEEP(n, LANES, log_softmax_part, in, maximum, log_sum, out);
}
