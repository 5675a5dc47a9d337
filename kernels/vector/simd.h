/*
 * The kernels of every SIMD table. An instruction set's file includes this, defines the primitives
 * declared here, in lanes.h and normalize.h, and initializes its table with
 * SIMD_KERNELS.
 *
 * Element types reach the parts as constants, so each loop is compiled once for each type.
 */
#pragma once

#include "kernels/vector/attention.h"
#include "kernels/vector/combine.h"
#include "kernels/vector/functions.h"
#include "kernels/vector/multiply.h"
#include "kernels/vector/normalize.h"
#include "kernels/vector/reduce.h"
#include "kernels/vector/residual_norm.h"
#include "kernels/vector/rotate.h"

/* ---- Primitives ---- */

/** rne(x), for magnitudes under 2^31. */
INLINE ints round_to_ints(floats x);
/** Widens LANES int8 or uint8 values. */
INLINE ints load_bytes(const void *in, q8_dtype dtype);
/** Saturates BLOCK values to int8 or uint8. */
INLINE void store_bytes(void *out, const ints codes[VECTORS], q8_dtype dtype);
/** Widens BLOCK bytes, in any order that suits, to lanes that have `high` as their upper half. */
INLINE void spread_bytes(words bytes, uint16_t high, ints lanes[VECTORS]);
/** Adds `zero_point` to lanes in that order, saturates them to int8 or uint8, and restores it. */
INLINE words gather_bytes(const ints lanes[VECTORS], int16_t zero_point, q8_dtype dtype);
/** sat(rne(x / scale) + zero_point) in float64, where x is not NaN. */
INLINE ints quantize_to_int32(floats x, floats scale, ints zero_point);
/** float32(a - b), the subtraction exact. */
INLINE floats exact_difference(ints a, ints b);

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return fused(a, b, c);
}

/* ---- Short parts ---- */

typedef struct {
    _Alignas(floats) float values[BLOCK];
} spare_block;

/** `data` if it has all `wanted` bytes, or else a copy of its `size` bytes followed by zeros. */
INLINE const void *padded(const void *data, size_t size, size_t wanted, spare_block *spare)
{
    if (size == wanted)
        return data;
#ifdef HAS_MASKS
    EACH_VECTOR (v) {
        const size_t at = v * sizeof(floats);
        if (at < wanted)
            store(spare->values + v * LANES,
                  at < size ? load_masked((const char *)data + at, size - at, splat(0)) : splat(0));
    }
    return spare;
#else
    memset(spare, 0, wanted);
    return memcpy(spare, data, size);
#endif
}

/** Copies the first `size` bytes of `vectors`, which has `available`. */
INLINE void store_first(void *out, size_t size, const void *vectors, size_t available)
{
#ifdef HAS_MASKS
    if (size < available) {
        EACH_VECTOR (v) {
            const size_t at = v * sizeof(floats);
            if (at < available && at < size)
                store_masked((char *)out + at, size - at, load((const float *)vectors + v * LANES));
        }
        return;
    }
#endif
    (void)available;
    memcpy(out, vectors, size);
}

/** Reads `count` 32-bit elements of either type. */
INLINE void load_block(const void *in, size_t count, floats x[VECTORS])
{
    spare_block spare;
    const float *block = padded(in, count * sizeof(float), sizeof spare, &spare);
    EACH_VECTOR (v)
        x[v] = load(block + v * LANES);
}

INLINE ints load_some_codes(const void *in, size_t i, size_t count, q8_dtype dtype)
{
    spare_block spare;
    const size_t size = q8_dtype_size(dtype);
    const void *codes = padded((const char *)in + i * size, count * size, LANES * size, &spare);
    return dtype == Q8_INT32 ? (ints)load(codes) : load_bytes(codes, dtype);
}

INLINE void store_some_codes(void *out, size_t i, size_t count, const ints codes[VECTORS],
                             q8_dtype dtype)
{
    spare_block spare;
    const size_t size = q8_dtype_size(dtype);
    void *place = (char *)out + i * size;
    void *block = count == BLOCK ? place : &spare;
    if (dtype == Q8_INT32) {
        EACH_VECTOR (v)
            store((float *)block + v * LANES, (floats)codes[v]);
    } else {
        store_bytes(block, codes, dtype);
    }
    if (count < BLOCK)
        store_first(place, count * size, &spare, BLOCK * size);
}

/* ---- Extremes ---- */

/** As integers, magnitudes keep their order, and NaN is above infinity. */
INLINE void max_abs_part(size_t i, size_t count, const float *in, ints largest[VECTORS])
{
    floats x[VECTORS];
    load_block(in + i, count, x);
    EACH_VECTOR (v)
        largest[v] = larger_ints(largest[v], (ints)magnitude(x[v]));
}

INLINE float largest_magnitude(ints lanes)
{
    int32_t bits = 0;
    for (int lane = 0; lane < LANES; lane++)
        bits = lanes[lane] > bits ? lanes[lane] : bits;
    float result;
    memcpy(&result, &bits, sizeof result);
    return isnan(result) ? NAN : result;
}

static float max_abs(const float *in, size_t n)
{
    ints largest[VECTORS] = {0};
    SWEEP(n, BLOCK, max_abs_part, in, largest);
    return largest_magnitude(
        larger_ints(larger_ints(largest[0], largest[1]), larger_ints(largest[2], largest[3])));
}

typedef struct {
    floats least, most;
    ints largest; /* as in max_abs_part() */
} range_lanes;

INLINE void range_part(size_t i, size_t count, const float *in, range_lanes *range)
{
    const floats x = load_some(in + i, count, in[i]);
    range->least = at_most(range->least, x);
    range->most = at_least(range->most, x);
    range->largest = larger_ints(range->largest, (ints)magnitude(x));
}

static bool widen_range(const float *in, size_t n, float *lo, float *hi)
{
    range_lanes range = {.least = splat(*lo), .most = splat(*hi)};
    SWEEP(n, LANES, range_part, in, &range);
    if (any(range.largest >= (ints)splat(INFINITY)))
        return false;
    for (int lane = 0; lane < LANES; lane++) {
        *lo = range.least[lane] < *lo ? range.least[lane] : *lo;
        *hi = range.most[lane] > *hi ? range.most[lane] : *hi;
    }
    *lo += 0.0F;
    *hi += 0.0F;
    return true;
}

/* ---- Floats to codes ---- */

/**
 * While a zero point is no larger than this, it fits in 16 bits, and a value of twice the size is
 * sure to saturate an 8-bit code. Larger ones, which no real model has, take slower paths.
 */
enum { NEAR_ZERO_POINT = 1 << 13 };

/** 1.5 * 2^23. Around it floats are the integers, and their bits count up in ones. */
enum { ROUNDER_BITS = 0x4B400000 };

INLINE ints splat_int(int32_t x)
{
    return x + (ints){0};
}

INLINE ints is_far(ints zero_point)
{
    return (zero_point < -NEAR_ZERO_POINT) | (zero_point > NEAR_ZERO_POINT);
}

static inline bool is_near(int32_t zero_point)
{
    return zero_point >= -NEAR_ZERO_POINT && zero_point <= NEAR_ZERO_POINT;
}

/** clamp(rne(x), -limit, limit); NaN gives 0. */
INLINE ints round_within(floats x, float limit)
{
    return round_to_ints(at_most(at_least(zero_where(is_nan(x), x), splat(-limit)), splat(limit)));
}

INLINE void prepare_part(size_t i, size_t count, const float *in, float multiplier, int8_t *out)
{
    floats x[VECTORS];
    ints codes[VECTORS];
    load_block(in + i, count, x);
    EACH_VECTOR (v)
        codes[v] = round_within(x[v] * multiplier, 127);
    store_some_codes(out, i, count, codes, Q8_INT8);
}

static void prepare(const float *in, size_t n, float multiplier, int8_t *out)
{
    SWEEP(n, BLOCK, prepare_part, in, multiplier, out);
}

/** 8-bit codes are not saturated yet, and need zero points that are near. */
INLINE ints quantize_lanes(floats x, floats scale, ints zero_point, q8_dtype dtype)
{
    if (dtype == Q8_INT32)
        return quantize_to_int32(zero_where(is_nan(x), x), scale, zero_point);
    return round_within(x / scale, 2 * NEAR_ZERO_POINT) + zero_point;
}

/**
 * Multipliers such that the rounded quotient x / scale lies between their exact products with x.
 */
typedef struct {
    float below, above;
} reciprocal_bounds;

static reciprocal_bounds bound_reciprocal(float scale)
{
    /* Bounds that are not normal numbers would be too coarse; NaN makes every block divide. */
    if (scale < 0x1p-120F || scale > 0x1p120F)
        return (reciprocal_bounds){NAN, NAN};
    /* The margin covers the rounding of the bound and that of the quotient, 2^-24 each. */
    return (reciprocal_bounds){(1 - 0x1p-22F) / scale, (1 + 0x1p-22F) / scale};
}

/** Kept out of line, so that it takes no registers from the loop that rarely needs it. */
__attribute__((noinline)) static void divide_block(size_t i, size_t count, const float *in,
                                                   float scale, int32_t zero_point, q8_dtype dtype,
                                                   void *out)
{
    floats x[VECTORS];
    ints codes[VECTORS];
    load_block(in + i, count, x);
    EACH_VECTOR (v)
        codes[v] = quantize_lanes(x[v], splat(scale), splat_int(zero_point), dtype);
    store_some_codes(out, i, count, codes, dtype);
}

/**
 * Quantizes to 8 bits by multiplying, which is twice as fast. Where both bounds round to one
 * integer, so does the quotient between them. About one block in a thousand holds a value that is
 * close to a tie, or not finite, and is divided after all.
 *
 * Beyond 2^22 the sums no longer count in ones, but a code still saturates on the right side: the
 * bits rise with a sum that is not negative, and the two sums differ if they are negative.
 */
INLINE void multiply_part(size_t i, size_t count, const float *in, float scale,
                          reciprocal_bounds bounds, int32_t zero_point, q8_dtype dtype, void *out)
{
    const floats rounder = (floats)splat_int(ROUNDER_BITS);
    floats x[VECTORS];
    ints codes[VECTORS];
    ints doubt = {0};
    load_block(in + i, count, x);
    EACH_VECTOR (v) {
        const floats below = fused(x[v], splat(bounds.below), rounder);
        doubt |= (ints)(fused(x[v], splat(bounds.above), rounder) - below);
        codes[v] = (ints)((words)below - (uint32_t)(ROUNDER_BITS - zero_point));
    }
    store_some_codes(out, i, count, codes, dtype);
    if (__builtin_expect(any(doubt), 0))
        divide_block(i, count, in, scale, zero_point, dtype, out);
}

static void quantize(const float *in, size_t n, float scale, int32_t zero_point, q8_dtype dtype,
                     void *out)
{
    const reciprocal_bounds bounds = bound_reciprocal(scale);
    if (dtype == Q8_INT32)
        SWEEP(n, BLOCK, divide_block, in, scale, zero_point, Q8_INT32, out);
    else if (!is_near(zero_point))
        q8_vector_scalar.quantize(in, n, scale, zero_point, dtype, out);
    else if (dtype == Q8_INT8)
        SWEEP(n, BLOCK, multiply_part, in, scale, bounds, zero_point, Q8_INT8, out);
    else
        SWEEP(n, BLOCK, multiply_part, in, scale, bounds, zero_point, Q8_UINT8, out);
}

INLINE void quantize_each_part(size_t i, size_t count, const float *in, const float *scale,
                               const int32_t *zero_point, q8_dtype dtype, void *out)
{
    floats x[VECTORS], scales[VECTORS], zero_points[VECTORS];
    load_block(in + i, count, x);
    load_block(scale + i, count, scales);
    load_block(zero_point + i, count, zero_points);
    ints far = {0};
    EACH_VECTOR (v)
        far |= is_far((ints)zero_points[v]);
    if (dtype != Q8_INT32 && any(far)) {
        q8_vector_scalar.quantize_each(in + i, count, scale + i, zero_point + i, dtype,
                                       (char *)out + i);
        return;
    }
    ints codes[VECTORS];
    EACH_VECTOR (v)
        codes[v] = quantize_lanes(x[v], scales[v], (ints)zero_points[v], dtype);
    store_some_codes(out, i, count, codes, dtype);
}

static void quantize_each(const float *in, size_t n, const float *scale, const int32_t *zero_point,
                          q8_dtype dtype, void *out)
{
    SWEEP(n, BLOCK, quantize_each_part, in, scale, zero_point, dtype, out);
}

/* ---- Codes to floats ---- */

/** `may_wrap` is false if the caller knows that the subtraction fits in 32 bits. */
INLINE floats difference(ints codes, ints zero_point, bool may_wrap)
{
    return may_wrap ? exact_difference(codes, zero_point)
                    : __builtin_convertvector(codes - zero_point, floats);
}

INLINE void dequantize_part(size_t i, size_t count, const void *in, float scale, int32_t zero_point,
                            q8_dtype dtype, bool may_wrap, float *out)
{
    const ints codes = load_some_codes(in, i, count, dtype);
    store_some(out + i, count, difference(codes, splat_int(zero_point), may_wrap) * scale);
}

static void dequantize(const void *in, size_t n, float scale, int32_t zero_point, q8_dtype dtype,
                       float *out)
{
    if (dtype == Q8_INT32 || !is_near(zero_point))
        SWEEP(n, LANES, dequantize_part, in, scale, zero_point, dtype, zero_point != 0, out);
    else if (dtype == Q8_INT8)
        SWEEP(n, LANES, dequantize_part, in, scale, zero_point, Q8_INT8, false, out);
    else
        SWEEP(n, LANES, dequantize_part, in, scale, zero_point, Q8_UINT8, false, out);
}

INLINE void dequantize_each_part(size_t i, size_t count, const void *in, const float *scale,
                                 const int32_t *zero_point, q8_dtype dtype, float *out)
{
    const ints codes = load_some_codes(in, i, count, dtype);
    const ints zero_points = load_some_codes(zero_point, i, count, Q8_INT32);
    const bool may_wrap = dtype == Q8_INT32 || any(is_far(zero_points));
    store_some(out + i, count,
               difference(codes, zero_points, may_wrap) * load_some(scale + i, count, 0.0F));
}

static void dequantize_each(const void *in, size_t n, const float *scale, const int32_t *zero_point,
                            q8_dtype dtype, float *out)
{
    SWEEP(n, LANES, dequantize_each_part, in, scale, zero_point, dtype, out);
}

/* ---- Sums ---- */

INLINE void add_part(size_t i, size_t count, const float *a, const float *b, float *out)
{
    store_some(out + i, count,
               canonical(load_some(a + i, count, 0.0F) + load_some(b + i, count, 0.0F)));
}

static void add(const float *a, const float *b, size_t n, float *out)
{
    SWEEP(n, LANES, add_part, a, b, out);
}

/** Putting a byte in the low bits of the rounder converts it to a float, with an offset. */
INLINE void add_term(const q8_sum_term *term, size_t i, size_t count, floats sums[VECTORS])
{
    spare_block spare;
    words bytes = (words)load(padded((const char *)term->data + i, count, BLOCK, &spare));
    int32_t zero_point = term->zero_point;
    if (term->dtype == Q8_INT8) { /* adding 128 to both makes the codes unsigned */
        bytes ^= 0x80808080U;
        zero_point += 128;
    }
    const floats offset = (floats)splat_int(ROUNDER_BITS + zero_point);
    ints codes[VECTORS];
    spread_bytes(bytes, ROUNDER_BITS >> 16, codes);
    EACH_VECTOR (v)
        sums[v] = fused(splat(term->multiplier), (floats)codes[v] - offset, sums[v]);
}

INLINE void sum_part(size_t i, size_t count, const q8_sum_term *terms, size_t term_count,
                     size_t first, int32_t zero_point, q8_dtype dtype, void *out)
{
    floats sums[VECTORS] = {0};
    for (size_t t = 0; t < term_count; t++)
        add_term(&terms[t], first + i, count, sums);
    ints codes[VECTORS];
    EACH_VECTOR (v)
        codes[v] = round_to_ints(sums[v]);
    const words bytes = gather_bytes(codes, (int16_t)zero_point, dtype);
    store_first((char *)out + i, count, &bytes, BLOCK);
}

static void sum_quantized(const q8_sum_term *terms, size_t term_count, size_t first, size_t n,
                          int32_t zero_point, q8_dtype dtype, void *out)
{
    bool are_near = is_near(zero_point);
    for (size_t t = 0; t < term_count; t++)
        are_near = are_near && is_near(terms[t].zero_point);
    if (!are_near) {
        q8_vector_scalar.sum_quantized(terms, term_count, first, n, zero_point, dtype, out);
    } else if (term_count == 2) {
        /* The usual case. No store can change a copy, so its fields stay in registers. */
        const q8_sum_term pair[] = {terms[0], terms[1]};
        SWEEP(n, BLOCK, sum_part, pair, 2, first, zero_point, dtype, out);
    } else {
        SWEEP(n, BLOCK, sum_part, terms, term_count, first, zero_point, dtype, out);
    }
}

/* ---- Rotation ---- */

/** The butterflies between lanes that are `distance` apart. */
INLINE floats mix_lanes(floats x, size_t distance)
{
    floats signs = {0};
    EACH (lane, LANES)
        signs[lane] = lane & distance ? -1 : 1;
    return fused(x, signs, swap_lanes(x, distance));
}

/* The signs are the top bits of a quadratic in k, which two additions carry to the next vector. */
static float rotate_blocks(const float *in, size_t first, size_t blocks, float *out)
{
    enum { COUNT = Q8_ROTATION_BLOCK / LANES, LEVELS = LANES == 16 ? 3 : LANES == 8 ? 4 : 5 };
    words k = {0};
    EACH (lane, LANES)
        k[lane] = (uint32_t)(first + lane);
    words hash = k * k * SIGN_FACTOR;
    words growth = (2 * k + LANES) * (LANES * SIGN_FACTOR);
    ints largest = {0};
    for (; blocks; blocks--, in += Q8_ROTATION_BLOCK, out += Q8_ROTATION_BLOCK) {
        floats x[COUNT];
        EACH (v, COUNT) {
            x[v] = (floats)((words)load(in + v * LANES) ^ (hash & 0x80000000U));
            hash += growth;
            growth += 2 * LANES * LANES * SIGN_FACTOR;
            x[v] = mix_lanes(mix_lanes(x[v], 1), 2);
            x[v] = LANES > 4 ? mix_lanes(x[v], 4 % LANES) : x[v];
            x[v] = LANES > 8 ? mix_lanes(x[v], 8 % LANES) : x[v];
        }
        EACH (level, LEVELS) {
            const size_t distance = (size_t)1 << level;
            EACH (v, COUNT) {
                const floats low = x[v];
                if (v & distance)
                    continue;
                x[v] = low + x[v | distance];
                x[v | distance] = low - x[v | distance];
            }
        }
        EACH (v, COUNT) {
            store(out + v * LANES, x[v]);
            largest = larger_ints(largest, (ints)magnitude(x[v]));
        }
    }
    return largest_magnitude(largest);
}

#define SIMD_KERNELS                                                                              \
    {                                                                                             \
        .max_abs = max_abs, .widen_range = widen_range, .prepare = prepare, .quantize = quantize, \
        .dequantize = dequantize, .quantize_each = quantize_each,                                 \
        .dequantize_each = dequantize_each, .add = add, .sum_quantized = sum_quantized,           \
        .activate = activate, .softmax = softmax, .total = total, .total_squares = total_squares, \
        .normalize = normalize, .standardize = standardize, .rotate = rotate,                     \
        .add_scaled = add_scaled, .keep_larger = keep_larger, .normalize_sum = normalize_sum,     \
        .attend = attend, .multiply_floats = multiply_floats, .log_softmax = log_softmax,         \
        .evaluate = evaluate, .combine = combine, .replace = replace, .reduce_row = reduce_row,   \
        .reduce_columns = reduce_columns, .float_multiply_adds_per_ns = 4 * (size_t)LANES,        \
    }
