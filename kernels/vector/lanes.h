/*
 * Vectors of LANES 32-bit elements, in the vector extension of GCC and Clang, for code that is
 * written once and compiled for each instruction set. Define LANES, as 4 or 8, before including.
 */
#ifndef Q8_VECTOR_LANES_H
#define Q8_VECTOR_LANES_H

#include <math.h>
#include <string.h>

#include "kernels/vector/vector.h"

#ifndef LANES
#define LANES 4
#endif

/* For functions whose arguments must become constants, or whose vectors must stay in registers. */
#define INLINE static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

/** A block has as many elements as one vector has bytes. */
enum { VECTORS = 4, BLOCK = VECTORS * LANES };

#define EACH_VECTOR(v) _Pragma("GCC unroll 4") for (size_t v = 0; (v) < VECTORS; (v)++)

/**
 * Covers [0, n) with calls of step(start, count, ...). Only the last `count` can be less than
 * `width`; in the other calls it is a constant, so their handling of a short step compiles away.
 */
#define SWEEP(n, width, step, ...)                                  \
    do {                                                            \
        const size_t whole_ = (n) - (n) % (width);                  \
        for (size_t start_ = 0; start_ < whole_; start_ += (width)) \
            step(start_, width, __VA_ARGS__);                       \
        if (whole_ < (n))                                           \
            step(whole_, (n) % (width), __VA_ARGS__);               \
    } while (0)

/* The including file defines the next two. */

/** A NaN `x` gives NaN; of two zeros, either may come out. */
INLINE floats at_least(floats x, floats limit);

/** Adds each lane to its element of `sums`. */
INLINE void add_to_doubles(double sums[LANES], floats x);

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
    floats x = splat(filler);
    for (size_t lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            x[lane] = in[lane];
    return x;
}

/** Writes at most `count` elements. */
INLINE void store_some(float *out, size_t count, floats x)
{
    if (count >= LANES) {
        store(out, x);
        return;
    }
    for (size_t lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            out[lane] = x[lane];
}

#endif
