/*
 * Vectors of LANES 32-bit elements, in the vector extension of GCC and Clang, for code that is
 * written once and compiled for each instruction set. Before including, define LANES as 4, 8 or 16,
 * and HAS_MASKS if the set can load and store part of a vector.
 */
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/vector/vector.h"

#ifndef LANES
#define LANES 4
#endif

/* For functions whose arguments must become constants, or whose vectors must stay in registers. */
#if defined(Q8_SANITIZED) && !defined(INLINE)
#define INLINE static inline
#elif !defined(INLINE)
#define INLINE static inline __attribute__((always_inline))
#endif

/* With a sanitizer's checks in every inlined and unrolled copy, a file takes ten minutes to build.
 */
#ifdef Q8_SANITIZED
#define UNROLL(pragma)
#else
#define UNROLL(pragma) _Pragma(pragma)
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

/** Half of the lanes, widened. */
enum { HALF = LANES / 2 };
typedef double doubles __attribute__((vector_size(8 * HALF)));

/** A block has as many elements as one vector has bytes. */
enum { VECTORS = 4, BLOCK = VECTORS * LANES };

/** A loop that is unrolled, so that the arrays it indexes can live in registers. */
#define EACH(i, count) UNROLL("GCC unroll 32") for (size_t i = 0; (i) < (count); (i)++)
#define EACH_VECTOR(v) UNROLL("GCC unroll 4") for (size_t v = 0; (v) < VECTORS; (v)++)

/**
 * Covers [0, n) with calls of part(start, count, ...). Only the last `count` can be less than
 * `width`; in the other calls it is a constant, so their handling of a short part compiles away.
 */
#define SWEEP(n, width, part, ...)                                  \
    do {                                                            \
        const size_t whole_ = (n) - (n) % (width);                  \
        for (size_t start_ = 0; start_ < whole_; start_ += (width)) \
            part(start_, width, __VA_ARGS__);                       \
        if (whole_ < (n))                                           \
            part(whole_, (n) % (width), __VA_ARGS__);               \
    } while (0)

/* The including file defines these. */

/** A NaN `x` gives NaN; of two zeros, either may come out. */
INLINE floats at_least(floats x, floats limit);
INLINE floats at_most(floats x, floats limit);

INLINE ints larger_ints(ints a, ints b);

/** a * b + c, rounded once. */
INLINE floats fused(floats a, floats b, floats c);

/** a * b + c, fused or not, so only for products that are exact. */
INLINE floats multiply_add(floats a, floats b, floats c);

INLINE doubles low_doubles(floats x);
INLINE doubles high_doubles(floats x);

#ifdef HAS_MASKS
/** These touch `size` bytes, or a whole vector if that is less. Other bytes come from `filler`. */
INLINE floats load_masked(const void *in, size_t size, floats filler);
INLINE void store_masked(void *out, size_t size, floats x);
#endif

INLINE floats splat(float x)
{
    return x - (floats){0}; /* unlike an addition, this keeps -0 */
}

/** `mask` is the result of a comparison. */
INLINE floats choose(ints mask, floats if_true, floats if_false)
{
    return (floats)((mask & (ints)if_true) | (~mask & (ints)if_false));
}

INLINE floats zero_where(ints mask, floats x)
{
    return (floats)(~mask & (ints)x);
}

INLINE floats magnitude(floats x)
{
    return (floats)((ints)x & INT32_MAX);
}

INLINE ints is_nan(floats x)
{
    return x != x; // NOLINT(misc-redundant-expression)
}

/** Processors differ in which NaN they produce, so all become 0x7FC00000. */
INLINE floats canonical(floats x)
{
    return choose(is_nan(x), splat(NAN), x);
}

INLINE float canonical_float(float x)
{
    return isnan(x) ? NAN : x;
}

/** Gives each lane the value of the lane whose number differs by the bit `distance`. */
INLINE floats swap_lanes(floats x, size_t distance)
{
    words order = {0};
    EACH (lane, LANES)
        order[lane] = (uint32_t)(lane ^ distance);
#ifdef __clang__
    floats partners = {0};
    EACH (lane, LANES)
        partners[lane] = x[order[lane]];
    return partners;
#else
    return __builtin_shuffle(x, order);
#endif
}

INLINE floats load(const float *in)
{
    floats x;
    memcpy(&x, in, sizeof x);
    return x;
}

INLINE void store(float *out, floats x)
{
    memcpy(out, &x, sizeof x);
}

/** Reads at most `count` elements; other lanes get `filler`. */
INLINE floats load_some(const float *in, size_t count, float filler)
{
    if (count >= LANES)
        return load(in);
#ifdef HAS_MASKS
    return load_masked(in, count * sizeof *in, splat(filler));
#else
    floats x = splat(filler);
    for (size_t lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            x[lane] = in[lane];
    return x;
#endif
}

/** Writes at most `count` elements. */
INLINE void store_some(float *out, size_t count, floats x)
{
    if (count >= LANES) {
        store(out, x);
        return;
    }
#ifdef HAS_MASKS
    store_masked(out, count * sizeof *out, x);
#else
    for (size_t lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            out[lane] = x[lane];
#endif
}

/** The Q8_PARTIAL_SUMS sums, whatever LANES is. */
typedef struct {
    doubles parts[Q8_PARTIAL_SUMS / HALF];
} partial_sums;

/** `x` holds the elements from `first`, which may be counted from the start of any block. */
INLINE void add_to_sums(partial_sums *sums, size_t first, doubles x)
{
    sums->parts[first % Q8_PARTIAL_SUMS / HALF] += x;
}

INLINE double total_of(partial_sums sums)
{
    double total = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < Q8_PARTIAL_SUMS; i++)
        total += sums.parts[i / HALF][i % HALF];
    return isnan(total) ? NAN : total;
}
