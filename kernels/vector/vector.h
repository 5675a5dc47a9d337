/*
 * Elementwise kernels over contiguous runs. docs/arithmetic.md defines each result; the scalar
 * table is the reference, and every other table gives its bytes for any length and alignment.
 * No kernel reads or writes outside its elements. Where `in` and `out` have one type they may be
 * the same.
 */
#pragma once

#include <math.h>

#include "kernels/base/tensor.h"

#define Q8_LOG2_E 1.442695F

typedef enum {
    Q8_NO_ACTIVATION,
    Q8_RELU,
    Q8_GELU,
    Q8_GELU_TANH,
    Q8_TANH,
    Q8_SIGMOID,
    Q8_SILU,
    Q8_LEAKY_RELU, /* with the default slope */
    Q8_FUSED_GELU, /* what a rotated layer makes of gelu; it has no word of its own */
} q8_activation;

enum { Q8_ACTIVATIONS = Q8_FUSED_GELU + 1 };

typedef enum { Q8_ABS, Q8_EXP, Q8_LOG, Q8_SQRT, Q8_ERF, Q8_SOFTPLUS } q8_function;

enum { Q8_FUNCTIONS = Q8_SOFTPLUS + 1 };

/** A function of two values, a and b. */
typedef enum {
    Q8_ADD,
    Q8_SUBTRACT,
    Q8_MULTIPLY,
    Q8_DIVIDE,
    Q8_AT_LEAST, /* b if a < b, or else a */
    Q8_AT_MOST,  /* b if a > b, or else a */
    Q8_LEAK,     /* a * b if a < 0, or else a */
    Q8_ELU,      /* (e^a - 1) * b if a < 0, or else a */
} q8_combination;

enum { Q8_COMBINATIONS = Q8_ELU + 1 };

typedef enum {
    Q8_REDUCE_SUM,
    Q8_REDUCE_MEAN,
    Q8_REDUCE_MAX,
    Q8_REDUCE_MIN,
    Q8_REDUCE_L1,
    Q8_REDUCE_L2,
} q8_reduction;

enum { Q8_REDUCTIONS = Q8_REDUCE_L2 + 1 };

/** One 8-bit input of a quantized sum. */
typedef struct {
    const void *data;
    q8_dtype dtype;
    int32_t zero_point;
    float multiplier; /* its scale over the output's */
} q8_sum_term;

/** A value for each element, or one for all. */
typedef struct {
    const float *values;
    bool is_single;
} q8_broadcast;

/** In a float64 sum, element i goes into partial sum i % 8, and those are then added in order. */
enum { Q8_PARTIAL_SUMS = 8 };

/** The normalization kernels take up to this many rows, and are fastest with that many. */
enum { Q8_ROW_GROUP = 3 };

typedef struct {
    double means[Q8_ROW_GROUP], factors[Q8_ROW_GROUP]; /* of each row */
    const float *weight, *bias;                        /* of each column, or NULL to leave it out */
} q8_row_scaling;

/** The longest block of the Hadamard transform. */
enum { Q8_ROTATION_BLOCK = 128 };

/** The block of a row of `n` values: the largest power of two that fits, up to that. */
static inline size_t q8_rotation_block(size_t n)
{
    size_t block = Q8_ROTATION_BLOCK;
    while (block > 1 && block > n)
        block /= 2;
    return block;
}

/** Where the piece of a row that starts at `first` ends, if pieces are about `length` long. */
static inline size_t q8_rotation_piece_end(size_t first, size_t length, size_t n)
{
    return n - first < length + Q8_ROTATION_BLOCK ? n : first + length;
}

/** Float weights are packed as [panel][k][column]. Only the last panel may have fewer columns. */
enum { Q8_FLOAT_PANEL = 16 };

/** out = input · weightᵀ * scale + bias, where each sum is one chain of fmas in the order of k. */
typedef struct {
    const float *input; /* [rows, depth] */
    size_t rows, depth;
    const float *panels; /* may be read up to one panel's width past their end */
    size_t columns;
    float scale;
    const float *bias; /* or NULL */
    float *out;
    size_t out_stride;
} q8_float_product;

/** In a float32 sum, element i goes into partial sum i % 32, and those are then added by halves. */
enum { Q8_FLOAT_SUMS = 32 };

/** The layer_norm of in + residual, which are [rows, width] as `out` is. */
typedef struct {
    const float *in, *residual;
    size_t rows, width;
    const float *weight, *bias; /* of each column, or NULL to leave it out */
    float epsilon;
    float *out;
} q8_residual_norm;

/** What scales a row's deviations: NaN if their mean or the sum of their squares is not finite. */
static inline float q8_norm_factor(float squares, float mean, size_t width, float epsilon)
{
    return isfinite(squares) && isfinite(mean) ? 1 / sqrtf(squares / (float)width + epsilon) : NAN;
}

enum { Q8_QUERY_BLOCK = 32 };

/** One head's attention of a block of queries to the keys of their sequence. No count is 0. */
typedef struct {
    const float *query, *key, *value;
    float *out;
    size_t queries, keys; /* at most Q8_QUERY_BLOCK queries */
    size_t width, stride; /* of the head, and between rows of all four matrices */
    float scale;          /* of the queries; it makes the scores exponents of 2 */
    /* Or NULL. Of its keys + Q8_QUERY_BLOCK values, bias[keys - 1 - key + query] starts a score. */
    const float *bias;
} q8_attention;

/** The scratch holds a block's queries, and their scores with those of a last partial tile. */
static inline size_t q8_attention_scratch_floats(size_t keys, size_t width)
{
    enum { SPARE_KEYS = 8 };
    return q8_size_mul(q8_size_add(q8_size_add(keys, SPARE_KEYS), width), Q8_QUERY_BLOCK);
}

typedef struct q8_vector_kernels q8_vector_kernels;

struct q8_vector_kernels {
    /** The largest magnitude: 0 if empty, NaN if any element is. */
    float (*max_abs)(const float *in, size_t n);

    /**
     * Widens [*lo, *hi] to hold every element; a bound of zero comes out as +0. Returns false, and
     * changes nothing, if an element is not finite.
     */
    bool (*widen_range)(const float *in, size_t n, float *lo, float *hi);

    /** clamp(rne(x * multiplier), -127, 127); a NaN product gives 0. */
    void (*prepare)(const float *in, size_t n, float multiplier, int8_t *out);

    /** sat(rne(x / scale) + zero_point), for any integer type and any zero point. */
    void (*quantize)(const float *in, size_t n, float scale, int32_t zero_point, q8_dtype dtype,
                     void *out);

    /** float32(q - zero_point) * scale, likewise. */
    void (*dequantize)(const void *in, size_t n, float scale, int32_t zero_point, q8_dtype dtype,
                       float *out);

    /** These two take a scale and a zero point for each element, for a last axis. */
    void (*quantize_each)(const float *in, size_t n, const float *scale, const int32_t *zero_point,
                          q8_dtype dtype, void *out);
    void (*dequantize_each)(const void *in, size_t n, const float *scale, const int32_t *zero_point,
                            q8_dtype dtype, float *out);

    /** a + b; `out` may be either. */
    void (*add)(const float *a, const float *b, size_t n, float *out);

    /** totals = fma(x, factor, totals). */
    void (*add_scaled)(const float *in, size_t n, float factor, float *totals);

    /** Replaces each of `maxima` by x * factor if that is larger, or NaN. */
    void (*keep_larger)(const float *in, size_t n, float factor, float *maxima);

    /**
     * The float32 fma chain over elements [first, first + n) of one or more terms, rounded to the
     * 8-bit `dtype` in out[0, n). The caller has checked the 2^22 bound, and that every
     * q - zero_point is under 2^24 in magnitude.
     */
    void (*sum_quantized)(const q8_sum_term *terms, size_t term_count, size_t first, size_t n,
                          int32_t zero_point, q8_dtype dtype, void *out);

    /** Q8_NO_ACTIVATION copies. Like every float result here, NaN comes out as 0x7FC00000. */
    void (*activate)(q8_activation activation, const float *in, size_t n, float *out);

    /** Of one row. */
    void (*softmax)(const float *in, size_t n, float *out);

    /** Of one row, which `out` may not be. */
    void (*log_softmax)(const float *in, size_t n, float *out);

    void (*evaluate)(q8_function function, const float *in, size_t n, float *out);

    /** `out` may be either operand, unless that is a single value. */
    void (*combine)(q8_combination how, q8_broadcast a, q8_broadcast b, size_t n, float *out);

    /** Puts `value` in place of each element that equals `missing`, or is NaN as that is. */
    void (*replace)(const float *in, size_t n, float missing, q8_broadcast value, float *out);

    /** These two agree on the same values. The second takes `n` columns of a matrix. */
    float (*reduce_row)(q8_reduction mode, const float *in, size_t n);
    void (*reduce_columns)(q8_reduction mode, const float *in, size_t rows, size_t stride, size_t n,
                           float *out);

    /** Σ x and Σ (x - mean)² in float64, for each of `rows` adjacent rows of `n` elements. */
    void (*total)(const float *in, size_t rows, size_t n, double *totals);
    void (*total_squares)(const float *in, size_t rows, size_t n, const double *means,
                          double *totals);

    /** (x - mean) * factor * weight + bias in float64, for layer_norm and l2_normalize. */
    void (*normalize)(const float *in, size_t rows, size_t n, const q8_row_scaling *scaling,
                      float *out);

    void (*normalize_sum)(const q8_residual_norm *norm);

    /** (x - mean) / std. */
    void (*standardize)(const float *in, size_t n, q8_broadcast mean, q8_broadcast std, float *out);

    /**
     * The signed Hadamard transform of a row, or of a piece of it that starts at index `first` and
     * that q8_rotation_piece_end() has cut. Returns max_abs() of the result.
     */
    float (*rotate)(const float *in, size_t first, size_t n, float *out);

    void (*attend)(const q8_attention *block, float *scratch);

    void (*multiply_floats)(const q8_float_product *product);
    size_t float_multiply_adds_per_ns; /* roughly; no result depends on it */
};

/** How symmetric preparation treats values whose largest magnitude is `max_abs`. */
typedef struct {
    float multiplier, scale;
} q8_symmetric;

static inline q8_symmetric q8_symmetric_for(float max_abs)
{
    if (max_abs < 0x1p-119F)
        return (q8_symmetric){0.0F, 1.0F};
    return (q8_symmetric){127.0F / max_abs, max_abs / 127.0F};
}

/* Only those of the machine's family are built. */
extern const q8_vector_kernels q8_vector_scalar, q8_vector_avx2, q8_vector_avx512, q8_vector_neon;
