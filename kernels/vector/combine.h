/* Functions of two values, either of which may be the same for a whole run, for every table. */
#pragma once

#include "kernels/vector/elementary.h"

INLINE floats load_operand(q8_broadcast operand, size_t i, size_t count)
{
    return operand.is_single ? splat(*operand.values) : load_some(operand.values + i, count, 1.0F);
}

INLINE floats combine_lanes(q8_combination how, floats a, floats b)
{
    switch (how) {
    case Q8_ADD:
        return a + b;
    case Q8_SUBTRACT:
        return a - b;
    case Q8_MULTIPLY:
        return a * b;
    case Q8_DIVIDE:
        return a / b;
    case Q8_AT_LEAST:
        return choose(a < b, b, a);
    case Q8_AT_MOST:
        return choose(a > b, b, a);
    case Q8_LEAK:
        return leaky_relu_lanes(a, b);
    default:
        return choose(a < 0.0F, exp_minus_one(zero_where(a > 0.0F, a)) * b, a);
    }
}

INLINE void combine_part(size_t i, size_t count, q8_combination how, q8_broadcast a, q8_broadcast b,
                         float *out)
{
    const floats y = combine_lanes(how, load_operand(a, i, count), load_operand(b, i, count));
    store_some(out + i, count, canonical(y));
}

static void combine(q8_combination how, q8_broadcast a, q8_broadcast b, size_t n, float *out)
{
    /* A choice inside the loop would take as long as these two do. */
    if (how == Q8_ADD)
        SWEEP(n, LANES, combine_part, Q8_ADD, a, b, out);
    else if (how == Q8_MULTIPLY)
        SWEEP(n, LANES, combine_part, Q8_MULTIPLY, a, b, out);
    else
        SWEEP(n, LANES, combine_part, how, a, b, out);
}

INLINE void replace_part(size_t i, size_t count, const float *in, float missing, q8_broadcast value,
                         float *out)
{
    const floats x = load_some(in + i, count, 0.0F);
    const ints is_missing = isnan(missing) ? is_nan(x) : x == missing;
    store_some(out + i, count, canonical(choose(is_missing, load_operand(value, i, count), x)));
}

static void replace(const float *in, size_t n, float missing, q8_broadcast value, float *out)
{
    SWEEP(n, LANES, replace_part, in, missing, value, out);
}
