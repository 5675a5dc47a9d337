/* The reference table: portable C that follows docs/arithmetic.md one element at a time. */
#include "kernels/vector/combine.h"
#include "kernels/vector/functions.h"
#include "kernels/vector/reduce.h"
#include "kernels/vector/rotate.h"

INLINE floats at_least(floats x, floats limit)
{
    return choose(x < limit, limit, x);
}

INLINE floats at_most(floats x, floats limit)
{
    return choose(x > limit, limit, x);
}

INLINE ints larger_ints(ints a, ints b)
{
    return (ints)choose(a > b, (floats)a, (floats)b);
}

INLINE floats fused(floats a, floats b, floats c)
{
    for (int lane = 0; lane < LANES; lane++)
        c[lane] = fmaf(a[lane], b[lane], c[lane]);
    return c;
}

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return a * b + c;
}

INLINE doubles low_doubles(floats x)
{
    return (doubles){x[0], x[1]};
}

INLINE doubles high_doubles(floats x)
{
    return (doubles){x[2], x[3]};
}

static inline double clamp(double x, double lo, double hi)
{
    x = x < lo ? lo : x;
    return x > hi ? hi : x;
}

static inline int32_t code_at(const void *codes, size_t i, q8_dtype dtype)
{
    if (dtype == Q8_INT8)
        return ((const int8_t *)codes)[i];
    if (dtype == Q8_UINT8)
        return ((const uint8_t *)codes)[i];
    return ((const int32_t *)codes)[i];
}

/** Stores sat(rne(x) + zero_point); NaN counts as 0. */
static inline void set_code(void *codes, size_t i, q8_dtype dtype, double x, int32_t zero_point)
{
    const double code = (isnan(x) ? 0 : rint(x)) + zero_point;
    if (dtype == Q8_INT8)
        ((int8_t *)codes)[i] = (int8_t)clamp(code, INT8_MIN, INT8_MAX);
    else if (dtype == Q8_UINT8)
        ((uint8_t *)codes)[i] = (uint8_t)clamp(code, 0, UINT8_MAX);
    else
        ((int32_t *)codes)[i] = (int32_t)clamp(code, INT32_MIN, INT32_MAX);
}

static inline double quotient(float x, float scale, q8_dtype dtype)
{
    return dtype == Q8_INT32 ? (double)x / scale : x / scale;
}

static inline float difference(int32_t code, int32_t zero_point)
{
    return (float)((int64_t)code - zero_point);
}

static float max_abs(const float *in, size_t n)
{
    float largest = 0;
    for (size_t i = 0; i < n; i++) {
        if (isnan(in[i]))
            return NAN;
        largest = fabsf(in[i]) > largest ? fabsf(in[i]) : largest;
    }
    return largest;
}

static bool widen_range(const float *in, size_t n, float *lo, float *hi)
{
    float least = *lo;
    float most = *hi;
    for (size_t i = 0; i < n; i++) {
        if (!isfinite(in[i]))
            return false;
        least = in[i] < least ? in[i] : least;
        most = in[i] > most ? in[i] : most;
    }
    *lo = least + 0.0F;
    *hi = most + 0.0F;
    return true;
}

static void prepare(const float *in, size_t n, float multiplier, int8_t *out)
{
    for (size_t i = 0; i < n; i++)
        set_code(out, i, Q8_INT8, clamp(in[i] * multiplier, -127, 127), 0);
}

static void quantize(const float *in, size_t n, float scale, int32_t zero_point, q8_dtype dtype,
                     void *out)
{
    for (size_t i = 0; i < n; i++)
        set_code(out, i, dtype, quotient(in[i], scale, dtype), zero_point);
}

static void dequantize(const void *in, size_t n, float scale, int32_t zero_point, q8_dtype dtype,
                       float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = difference(code_at(in, i, dtype), zero_point) * scale;
}

static void quantize_each(const float *in, size_t n, const float *scale, const int32_t *zero_point,
                          q8_dtype dtype, void *out)
{
    for (size_t i = 0; i < n; i++)
        set_code(out, i, dtype, quotient(in[i], scale[i], dtype), zero_point[i]);
}

static void dequantize_each(const void *in, size_t n, const float *scale, const int32_t *zero_point,
                            q8_dtype dtype, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = difference(code_at(in, i, dtype), zero_point[i]) * scale[i];
}

static void add(const float *a, const float *b, size_t n, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = canonical_float(a[i] + b[i]);
}

static void sum_quantized(const q8_sum_term *terms, size_t term_count, size_t first, size_t n,
                          int32_t zero_point, q8_dtype dtype, void *out)
{
    for (size_t i = 0; i < n; i++) {
        float sum = 0;
        for (const q8_sum_term *term = terms; term < terms + term_count; term++) {
            const int32_t code = code_at(term->data, first + i, term->dtype);
            sum = fmaf(term->multiplier, difference(code, term->zero_point), sum);
        }
        set_code(out, i, dtype, sum, zero_point);
    }
}

INLINE void deviation_part(size_t i, size_t count, const float *in, double mean, bool is_squared,
                           double partial[Q8_PARTIAL_SUMS])
{
    for (size_t lane = 0; lane < count; lane++) {
        const double deviation = in[i + lane] - mean;
        partial[lane] += is_squared ? deviation * deviation : deviation;
    }
}

INLINE double total_deviations(const float *in, size_t n, double mean, bool is_squared)
{
    double partial[Q8_PARTIAL_SUMS] = {0};
    SWEEP(n, Q8_PARTIAL_SUMS, deviation_part, in, mean, is_squared, partial);
    double sum = 0;
    for (size_t i = 0; i < Q8_PARTIAL_SUMS; i++)
        sum += partial[i];
    return isnan(sum) ? NAN : sum;
}

static void total(const float *in, size_t rows, size_t n, double *totals)
{
    for (size_t r = 0; r < rows; r++)
        totals[r] = total_deviations(in + r * n, n, 0, false);
}

static void total_squares(const float *in, size_t rows, size_t n, const double *means,
                          double *totals)
{
    for (size_t r = 0; r < rows; r++)
        totals[r] = total_deviations(in + r * n, n, means[r], true);
}

static void normalize(const float *in, size_t rows, size_t n, const q8_row_scaling *scaling,
                      float *out)
{
    const float *weight = scaling->weight;
    const float *bias = scaling->bias;
    for (size_t r = 0; r < rows; r++, in += n, out += n) {
        for (size_t i = 0; i < n; i++) {
            const double unit = (in[i] - scaling->means[r]) * scaling->factors[r];
            const double scaled = weight ? unit * weight[i] : unit;
            out[i] = (float)(bias ? scaled + bias[i] : scaled);
        }
        activate(Q8_NO_ACTIVATION, out, n, out);
    }
}

static float fold_sums(float sums[Q8_FLOAT_SUMS])
{
    for (size_t half = Q8_FLOAT_SUMS / 2; half; half /= 2) {
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    }
    return sums[0];
}

static void normalize_sum(const q8_residual_norm *norm)
{
    const size_t n = norm->width;
    for (size_t r = 0; r < norm->rows; r++) {
        float *row = norm->out + r * n;
        float sums[Q8_FLOAT_SUMS] = {0};
        float squares[Q8_FLOAT_SUMS] = {0};
        add(norm->in + r * n, norm->residual + r * n, n, row);
        for (size_t i = 0; i < n; i++)
            sums[i % Q8_FLOAT_SUMS] += row[i];
        const float mean = fold_sums(sums) / (float)n;
        for (size_t i = 0; i < n; i++) {
            row[i] -= mean;
            squares[i % Q8_FLOAT_SUMS] = fmaf(row[i], row[i], squares[i % Q8_FLOAT_SUMS]);
        }
        const float factor = q8_norm_factor(fold_sums(squares), mean, n, norm->epsilon);
        for (size_t i = 0; i < n; i++)
            row[i] = canonical_float(fmaf(row[i] * factor, norm->weight ? norm->weight[i] : 1,
                                          norm->bias ? norm->bias[i] : -0.0F));
    }
}

static void standardize(const float *in, size_t n, q8_broadcast mean, q8_broadcast std, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = standardize_one(in, i, mean, std);
}

static float rotate_blocks(const float *in, size_t first, size_t blocks, float *out)
{
    const size_t n = blocks * Q8_ROTATION_BLOCK;
    for (size_t i = 0; i < n; i += Q8_ROTATION_BLOCK)
        rotate_one_by_one(in + i, first + i, Q8_ROTATION_BLOCK, out + i);
    return max_abs(out, n);
}

/** Returns their sum. */
static float weigh_keys(const q8_attention *block, size_t query, float *weights)
{
    float maximum = -INFINITY;
    for (size_t key = 0; key < block->keys; key++) {
        float score = block->bias ? block->bias[block->keys - 1 - key + query] : 0;
        for (size_t k = 0; k < block->width; k++)
            score = fmaf(block->query[query * block->stride + k] * block->scale,
                         block->key[key * block->stride + k], score);
        weights[key] = score;
        maximum = score > maximum ? score : maximum;
    }
    float total = 0;
    for (size_t key = 0; key < block->keys; key++) {
        weights[key] = attention_weight(splat(weights[key] - maximum))[0];
        total += weights[key];
    }
    return total;
}

static void attend(const q8_attention *block, float *scratch)
{
    for (size_t query = 0; query < block->queries; query++) {
        const float reciprocal = 1 / weigh_keys(block, query, scratch);
        for (size_t k = 0; k < block->width; k++) {
            float sum = 0;
            for (size_t key = 0; key < block->keys; key++)
                sum = fmaf(scratch[key], block->value[key * block->stride + k], sum);
            block->out[query * block->stride + k] = canonical_float(sum * reciprocal);
        }
    }
}

static void multiply_floats(const q8_float_product *product)
{
    const size_t depth = product->depth;
    for (size_t first = 0; first < product->columns; first += Q8_FLOAT_PANEL) {
        const size_t width = q8_min(Q8_FLOAT_PANEL, product->columns - first);
        const float *panel = product->panels + first * depth;
        for (size_t row = 0; row < product->rows; row++) {
            float sums[Q8_FLOAT_PANEL] = {0};
            for (size_t k = 0; k < depth; k++) {
                for (size_t i = 0; i < width; i++)
                    sums[i] = fmaf(product->input[row * depth + k], panel[k * width + i], sums[i]);
            }
            float *out = product->out + row * product->out_stride + first;
            for (size_t i = 0; i < width; i++)
                out[i] = canonical_float(sums[i] * product->scale +
                                         (product->bias ? product->bias[first + i] : -0.0F));
        }
    }
}

const q8_vector_kernels q8_vector_scalar = {
    .max_abs = max_abs,
    .widen_range = widen_range,
    .prepare = prepare,
    .quantize = quantize,
    .dequantize = dequantize,
    .quantize_each = quantize_each,
    .dequantize_each = dequantize_each,
    .add = add,
    .add_scaled = add_scaled,
    .keep_larger = keep_larger,
    .sum_quantized = sum_quantized,
    .activate = activate,
    .softmax = softmax,
    .log_softmax = log_softmax,
    .evaluate = evaluate,
    .combine = combine,
    .replace = replace,
    .reduce_row = reduce_row,
    .reduce_columns = reduce_columns,
    .total = total,
    .total_squares = total_squares,
    .normalize = normalize,
    .normalize_sum = normalize_sum,
    .standardize = standardize,
    .rotate = rotate,
    .attend = attend,
    .multiply_floats = multiply_floats,
    .float_multiply_adds_per_ns = 1,
};
