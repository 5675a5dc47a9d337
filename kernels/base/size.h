/* Size arithmetic that saturates: a size that overflowed is SIZE_MAX, which every limit refuses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define Q8_LENGTH(array) (sizeof(array) / sizeof *(array))

static inline size_t q8_size_add(size_t a, size_t b)
{
    size_t sum;
    return __builtin_add_overflow(a, b, &sum) ? SIZE_MAX : sum;
}

static inline size_t q8_size_mul(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t q8_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t q8_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t q8_ceil_div(size_t a, size_t b)
{
    return a / b + (a % b != 0);
}

static inline size_t q8_round_up(size_t a, size_t unit)
{
    return q8_size_mul(q8_ceil_div(a, unit), unit);
}
