/* Every table of elementwise kernels against known values, and the reference against float64. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/base/size.h"
#include "suite.h"
#include "vector_tables.h"

#define ASSERT_BYTES(actual, expected) \
    ck_assert(!memcmp((void *)(actual), (const void *)(expected), sizeof(expected)))

static vector_table tables[MAX_TABLES];
static const q8_vector_kernels *const reference = &q8_vector_scalar;

/** Absolute up to 1, and relative from there. */
static const double tolerance = 2e-6;

START_TEST(max_abs_is_zero_when_empty_and_keeps_nan)
{
    const float x[] = {-0.0F, 2, -3, -INFINITY, -NAN, 1};
    const size_t lengths[] = {0, 1, 3, 4, 6};
    const float expected[] = {0, 0, 3, INFINITY, NAN};
    float actual[Q8_LENGTH(expected)];
    for (size_t i = 0; i < Q8_LENGTH(lengths); i++)
        actual[i] = tables[_i].kernels->max_abs(x, lengths[i]);
    ASSERT_BYTES(actual, expected);
}
END_TEST

START_TEST(a_range_widens_only_over_finite_values)
{
    const float x[] = {-0.0F, 2, 9, INFINITY};
    const float expected[] = {0, 2};
    float range[] = {1, 1};
    ck_assert(tables[_i].kernels->widen_range(x, 2, &range[0], &range[1]));
    ASSERT_BYTES(range, expected);
    ck_assert(!tables[_i].kernels->widen_range(x, 4, &range[0], &range[1]));
    ASSERT_BYTES(range, expected);
}
END_TEST

START_TEST(preparing_never_gives_minus_128)
{
    const float x[] = {-64, 0.25F, 0.75F, INFINITY, NAN};
    const int8_t expected[] = {-127, 0, 2, 127, 0};
    int8_t actual[Q8_LENGTH(x)];
    tables[_i].kernels->prepare(x, Q8_LENGTH(x), 2, actual);
    ASSERT_BYTES(actual, expected);
}
END_TEST

START_TEST(quantizing_rounds_then_adds_then_saturates)
{
    const float x[] = {0.5F, 1.5F, NAN, -3e9F, 3e9F, -0x1p31F};
    const int8_t signed_codes[] = {1, 3, 1, -128, 127, -128};
    const uint8_t far_codes[] = {0, 0, 0, 0, 255, 0};
    const int32_t wide_codes[] = {1, 3, 1, INT32_MIN, INT32_MAX, INT32_MIN + 1};
    int32_t actual[Q8_LENGTH(x)];
    tables[_i].kernels->quantize(x, Q8_LENGTH(x), 1, 1, Q8_INT8, actual);
    ASSERT_BYTES(actual, signed_codes);
    tables[_i].kernels->quantize(x, Q8_LENGTH(x), 1, INT32_MIN, Q8_UINT8, actual);
    ASSERT_BYTES(actual, far_codes);
    tables[_i].kernels->quantize(x, Q8_LENGTH(x), 1, 1, Q8_INT32, actual);
    ASSERT_BYTES(actual, wide_codes);

    tables[_i].kernels->quantize(&(float){1e9F}, 1, 3, 0, Q8_INT32, actual);
    ck_assert_int_eq(actual[0], 333333333); /* float32 would give 333333344 */
}
END_TEST

START_TEST(dequantizing_subtracts_exactly)
{
    const int32_t codes[] = {INT32_MAX, INT32_MIN + 1, INT32_MIN};
    const float expected[] = {0x1p31F, 0.5F, 0};
    float actual[Q8_LENGTH(codes)];
    tables[_i].kernels->dequantize(codes, Q8_LENGTH(codes), 0.5F, INT32_MIN, Q8_INT32, actual);
    ASSERT_BYTES(actual, expected);
}
END_TEST

START_TEST(a_quantized_sum_rounds_once)
{
    const uint8_t a[] = {0, 12, 13, 255};
    const int8_t b[] = {0, 3, 4, -128};
    const q8_sum_term terms[] = {{a, Q8_UINT8, 10, 0.5F}, {b, Q8_INT8, 0, 0.5F}};
    const uint8_t expected[] = {203, 205, 255};
    uint8_t actual[3];
    tables[_i].kernels->sum_quantized(terms, 2, 1, 3, 201, Q8_UINT8, actual);
    ASSERT_BYTES(actual, expected);
}
END_TEST

START_TEST(activations_reach_their_limits)
{
    const float x[] = {-INFINITY, -FLT_MAX, -0.0F, 0, FLT_MAX, INFINITY, -NAN};
    const float expected[][Q8_LENGTH(x)] = {
        [Q8_NO_ACTIVATION] = {-INFINITY, -FLT_MAX, -0.0F, 0, FLT_MAX, INFINITY, NAN},
        [Q8_RELU] = {0, 0, 0, 0, FLT_MAX, INFINITY, NAN},
        [Q8_GELU] = {0, 0, 0, 0, FLT_MAX, INFINITY, NAN},
        [Q8_GELU_TANH] = {0, 0, 0, 0, FLT_MAX, INFINITY, NAN},
        [Q8_TANH] = {-1, -1, -0.0F, 0, 1, 1, NAN},
        [Q8_SIGMOID] = {0, 0, 0.5F, 0.5F, 1, 1, NAN},
        [Q8_SILU] = {-0.0F, -0.0F, -0.0F, 0, FLT_MAX, INFINITY, NAN},
        [Q8_LEAKY_RELU] = {-INFINITY, -FLT_MAX * 0.01F, -0.0F, 0, FLT_MAX, INFINITY, NAN},
    };
    for (size_t activation = 0; activation < Q8_LENGTH(expected); activation++) {
        float actual[Q8_LENGTH(x)];
        tables[_i].kernels->activate((q8_activation)activation, x, Q8_LENGTH(x), actual);
        ASSERT_BYTES(actual, expected[activation]);
    }
}
END_TEST

START_TEST(totals_add_every_eighth_value_first)
{
    /* The large values cancel only if they meet before either takes in a small one. */
    float x[91] = {
        [0] = 0x1p60F, [1] = 1, [8] = -0x1p60F, [18] = 0x1p60F, [90] = -0x1p60F, [83] = 2};
    double total;
    tables[_i].kernels->total(x, 1, Q8_LENGTH(x), &total);
    ck_assert_double_eq(total, 3);
    /* These share a partial sum with a large value, and are lost. */
    x[10] = x[26] = 4;
    tables[_i].kernels->total(x, 1, Q8_LENGTH(x), &total);
    ck_assert_double_eq(total, 3);
    tables[_i].kernels->total_squares((const float[]){1, 2, 6}, 1, 3, &(double){3}, &total);
    ck_assert_double_eq(total, 14);
}
END_TEST

START_TEST(normalizing_rounds_once)
{
    const float x[] = {0x1p24F, 1, INFINITY};
    const float weight[] = {2, -4, 0};
    const float bias[] = {-0x1p24F, 1, 0};
    const float expected[] = {0.5F, -2, NAN};
    const float plain[] = {0x1p23F, 0.75F, INFINITY};
    float actual[Q8_LENGTH(x)];
    q8_row_scaling scaling = {{-0.5}, {0.5}, weight, bias};
    tables[_i].kernels->normalize(x, 1, Q8_LENGTH(x), &scaling, actual);
    ASSERT_BYTES(actual, expected);
    scaling.weight = scaling.bias = NULL;
    tables[_i].kernels->normalize(x, 1, Q8_LENGTH(x), &scaling, actual);
    ASSERT_BYTES(actual, plain);
}
END_TEST

START_TEST(standardizing_takes_one_value_or_one_for_each)
{
    const float x[] = {7, 4, -NAN};
    const float values[] = {2, 8, 1};
    const float expected[][Q8_LENGTH(x)] = {{2.5F, 0.25F, NAN}, {2.5F, -2, NAN}};
    const q8_broadcast one = {values, true};
    const q8_broadcast each = {values, false};
    float actual[2][Q8_LENGTH(x)];
    tables[_i].kernels->standardize(x, Q8_LENGTH(x), one, each, actual[0]);
    tables[_i].kernels->standardize(x, Q8_LENGTH(x), each, one, actual[1]);
    ASSERT_BYTES(actual, expected);
}
END_TEST

static double exact_gelu(double x)
{
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double exact_gelu_tanh(double x)
{
    return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
}

static double exact_sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double exact_silu(double x)
{
    return x * exact_sigmoid(x);
}

static const struct {
    q8_activation activation;
    double (*exact)(double x);
    double floor; /* the error is relative to the result, or to this if that is larger */
} functions[] = {
    {Q8_GELU, exact_gelu, 1}, {Q8_FUSED_GELU, exact_gelu, 1},    {Q8_GELU_TANH, exact_gelu_tanh, 1},
    {Q8_TANH, tanh, FLT_MIN}, {Q8_SIGMOID, exact_sigmoid, 1e-3}, {Q8_SILU, exact_silu, 1},
};

/** Walks the floats of both signs up to `end`, by their bits. */
static void check_function(int index, uint32_t begin, uint32_t end, uint32_t stride)
{
    for (uint32_t bits = begin; bits < end; bits += 2 * stride) {
        const uint32_t patterns[] = {bits, bits + stride, bits | 1U << 31,
                                     (bits + stride) | 1U << 31};
        float x[Q8_LENGTH(patterns)], y[Q8_LENGTH(patterns)];
        memcpy(x, patterns, sizeof x);
        reference->activate(functions[index].activation, x, Q8_LENGTH(x), y);
        for (size_t i = 0; i < Q8_LENGTH(x); i++) {
            const double exact = functions[index].exact(x[i]);
            if (!(fabs(y[i] - exact) <= tolerance * fmax(fabs(exact), functions[index].floor)))
                ck_abort_msg("function %d of %a is %.9g, not %.9g", index, x[i], y[i], exact);
        }
    }
}

START_TEST(activations_are_close_to_float64)
{
    check_function(_i, 0, 0x7F7F0000, 20011);
    check_function(_i, 0x3D800000, 0x41800000, 251); /* 1/16 to 16 */
}
END_TEST

static void check_softmax(const float *x, size_t n, float *y)
{
    double maximum = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        maximum = x[i] > maximum ? x[i] : maximum;
    for (size_t i = 0; i < n; i++)
        sum += exp(x[i] - maximum);
    reference->softmax(x, n, y);
    for (size_t i = 0; i < n; i++) {
        const double exact = exp(x[i] - maximum) / sum;
        if (!(fabs(y[i] - exact) <= tolerance * fmax(exact, 0.01)))
            ck_abort_msg("element %zu of %zu is %.9g, not %.9g", i, n, y[i], exact);
    }
}

START_TEST(softmax_is_close_to_float64)
{
    enum { LONGEST = 100000 };
    static float x[LONGEST], y[LONGEST];
    static const float spreads[] = {0.01F, 1, 5, 20, 100, FLT_MAX};
    uint64_t seed = 1;
    for (size_t round = 0; round < 6000; round++) {
        const size_t n = round < Q8_LENGTH(spreads) ? LONGEST : 1 + round % 67;
        const float spread = spreads[round % Q8_LENGTH(spreads)];
        const float centre = round % 5 ? 0 : 1000;
        for (size_t i = 0; i < n; i++)
            x[i] = centre + (float)(int32_t)next_random(&seed) * 0x1p-31F * spread;
        check_softmax(x, n, y);
    }
}
END_TEST

START_TEST(softmax_of_values_that_are_not_finite)
{
    static const struct {
        float x[3], expected[3];
    } rows[] = {
        {{7, -INFINITY, 7}, {0.5F, 0, 0.5F}},
        {{1, -NAN, 2}, {NAN, NAN, NAN}},
        {{1, 2, INFINITY}, {NAN, NAN, NAN}},
        {{-INFINITY, -INFINITY, -INFINITY}, {NAN, NAN, NAN}},
    };
    for (size_t i = 0; i < Q8_LENGTH(rows); i++) {
        float actual[3];
        tables[_i].kernels->softmax(rows[i].x, 3, actual);
        ASSERT_BYTES(actual, rows[i].expected);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vector_reference");
    TCase *cases = tcase_create("vector_reference");
    const int count = find_tables(tables);
    tcase_add_loop_test(cases, max_abs_is_zero_when_empty_and_keeps_nan, 0, count);
    tcase_add_loop_test(cases, a_range_widens_only_over_finite_values, 0, count);
    tcase_add_loop_test(cases, preparing_never_gives_minus_128, 0, count);
    tcase_add_loop_test(cases, quantizing_rounds_then_adds_then_saturates, 0, count);
    tcase_add_loop_test(cases, dequantizing_subtracts_exactly, 0, count);
    tcase_add_loop_test(cases, a_quantized_sum_rounds_once, 0, count);
    tcase_add_loop_test(cases, activations_reach_their_limits, 0, count);
    tcase_add_loop_test(cases, totals_add_every_eighth_value_first, 0, count);
    tcase_add_loop_test(cases, normalizing_rounds_once, 0, count);
    tcase_add_loop_test(cases, standardizing_takes_one_value_or_one_for_each, 0, count);
    tcase_add_loop_test(cases, activations_are_close_to_float64, 0, Q8_LENGTH(functions));
    tcase_add_test(cases, softmax_is_close_to_float64);
    tcase_add_loop_test(cases, softmax_of_values_that_are_not_finite, 0, count);
    suite_add_tcase(suite, cases);
    return suite;
}
