/* Every kernel, the reference included, against a naive loop in 64 bits. */
#include <math.h>

#include "gemm_rig.h"
#include "kernels/gemm/kernel.h"

static void check_spreads(const q8_isa *isa, size_t m, size_t k, size_t n, spread input,
                          spread weights)
{
    const product test = plain_product(m, k, n, rig_codes(m * k, Q8_INT8, input),
                                       rig_codes(n * k, Q8_INT8, weights));
    check_product(isa, &test);
    rig_release();
}

static spread any_spread(void)
{
    return (spread)rig_between(0, SPREAD_COUNT - 1);
}

START_TEST(every_depth_tail)
{
    for (size_t k = 0; k <= 2 * Q8_ROW_PADDING + 1; k++)
        for (spread input = 0; input < SPREAD_COUNT; input++)
            check_spreads(tested_isa(_i), 1 + k % 5, k, 35, input, BELL);
}
END_TEST

START_TEST(every_row_and_column_tail)
{
    for (size_t m = 0; m <= Q8_MAX_TILE_ROWS + 1; m++)
        for (size_t n = 0; n <= Q8_STRIP + Q8_PANEL + 1; n++)
            check_spreads(tested_isa(_i), m, 70, n, any_spread(), BELL);
}
END_TEST

START_TEST(every_pair_of_spreads)
{
    for (spread input = 0; input < SPREAD_COUNT; input++)
        for (spread weights = 0; weights < SPREAD_COUNT; weights++)
            for (size_t m = 1; m <= 7; m += 2)
                check_spreads(tested_isa(_i), m, 1100, 50, input, weights);
}
END_TEST

START_TEST(several_blocks)
{
    check_spreads(tested_isa(_i), 601, 40, 33, BELL, BELL);
}
END_TEST

START_TEST(constant_extremes)
{
    static const int8_t values[] = {-128, -127, -1, 0, 1, 127};
    for (size_t a = 0; a < Q8_LENGTH(values); a++)
        for (size_t w = 0; w < Q8_LENGTH(values); w++) {
            const product test = plain_product(5, 300, 48, rig_constant(5 * 300, values[a]),
                                               rig_constant(48 * 300, values[w]));
            check_product(tested_isa(_i), &test);
            rig_release();
        }
}
END_TEST

/* ---- Zero points and epilogues ---- */

static int32_t *random_integers(size_t count, int32_t least, int32_t most)
{
    int32_t *values = rig_alloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = rig_between(least, most);
    return values;
}

static q8_qparams random_qparams(q8_dtype dtype, size_t length)
{
    const size_t counts[] = {0, 1, length};
    return (q8_qparams){
        .scale = rig_floats(length, 0.001F, 0.02F),
        .zero_point = random_integers(length, q8_dtype_min(dtype), q8_dtype_max(dtype)),
        .scale_count = counts[rig_between(0, 2)],
        .zero_point_count = counts[rig_between(0, 2)],
    };
}

static q8_gemm_input random_input(size_t m, size_t k)
{
    static const float max_abs = 3;
    q8_gemm_input input = {.dtype = (q8_dtype)rig_between(Q8_FLOAT32, Q8_UINT8), .rows = m};
    if (input.dtype == Q8_FLOAT32) {
        input.data = rig_floats(m * k, -max_abs, max_abs);
        input.max_abs = rig_between(0, 1) ? &max_abs : NULL;
    } else {
        input.data = rig_codes(m * k, input.dtype, any_spread());
        input.qparams = random_qparams(input.dtype, m);
    }
    return input;
}

static product random_product(size_t m, size_t k, size_t n)
{
    product test = {.n = n, .k = k, .input = random_input(m, k)};
    test.weight_dtype = (q8_dtype)rig_between(Q8_INT8, Q8_UINT8);
    test.weights = rig_codes(n * k, test.weight_dtype, any_spread());
    test.begin = rig_between(0, 1) ? (size_t)rig_between(0, (int32_t)n) : 0;
    test.end = rig_between(0, 1) ? (size_t)rig_between((int32_t)test.begin, (int32_t)n) : n;
    test.columns_hint = rig_between(0, 1) ? SIZE_MAX : test.end - test.begin;

    q8_gemm_epilogue *epilogue = &test.epilogue;
    epilogue->weight_qparams = random_qparams(test.weight_dtype, n);
    epilogue->accumulator_bias = rig_between(0, 1) ? random_integers(n, -99999, 99999) : NULL;
    epilogue->dtype = (q8_dtype)rig_between(Q8_FLOAT32, Q8_INT32);
    epilogue->scale = *rig_floats(1, -2, 2);
    epilogue->bias = rig_between(0, 1) ? rig_floats(n, -1, 1) : NULL;
    epilogue->activation =
        rig_between(0, 1) ? rig_between(Q8_RELU, Q8_ACTIVATIONS - 1) : Q8_NO_ACTIVATION;
    epilogue->out_scale = *rig_floats(1, 0.01F, 1);
    epilogue->out_zero_point = rig_between(0, 100);
    return test;
}

START_TEST(random_products)
{
    for (int i = 0; i < 400; i++) {
        const size_t m = rig_between(1, 13);
        const size_t k = rig_between(0, 300);
        const product test = random_product(m, k, rig_between(1, 150));
        check_product(tested_isa(_i), &test);
        rig_release();
    }
}
END_TEST

/* The second product of each height is plain enough to be stored in whole tiles. */
START_TEST(tall_blocks)
{
    for (size_t m = 14; m <= 2 * Q8_MAX_TILE_ROWS + 3; m++) {
        product test = random_product(m, rig_between(0, 200), rig_between(64, 150));
        check_product(tested_isa(_i), &test);
        test = plain_product(m, test.k, test.n, rig_codes(m * test.k, Q8_INT8, BELL), test.weights);
        if (m % 2)
            test.epilogue = (q8_gemm_epilogue){
                .weight_qparams = {.scale = rig_floats(test.n, 0.1F, 1), .scale_count = test.n},
                .dtype = Q8_FLOAT32,
                .scale = 1,
                .bias = rig_floats(test.n, -1, 1),
            };
        test.input.qparams = (q8_qparams){.scale = rig_floats(m, 0.1F, 1), .scale_count = m};
        check_product(tested_isa(_i), &test);
        rig_release();
    }
    const product deep = random_product(Q8_MAX_TILE_ROWS + 3, Q8_PART + 65, 19);
    check_product(tested_isa(_i), &deep);
}
END_TEST

START_TEST(depths_of_several_parts)
{
    static const size_t depths[] = {Q8_PART - 1, Q8_PART, Q8_PART + 1, 2 * Q8_PART + 77};
    for (size_t i = 0; i < 2 * Q8_LENGTH(depths); i++) {
        const product test = random_product(i % 2 ? 9 : 2, depths[i / 2], i % 2 ? 3 : 33);
        check_product(tested_isa(_i), &test);
        rig_release();
    }
}
END_TEST

/* 255 * 255 * 33025 is the last such sum under 2^31. */
START_TEST(long_sums_never_wrap)
{
    static const size_t depths[] = {Q8_PART, 33025, 33026, 140000};
    int32_t zero_point = INT8_MAX;
    const q8_qparams qparams = {.zero_point = &zero_point, .zero_point_count = 1};
    for (size_t i = 0; i < Q8_LENGTH(depths); i++) {
        const int8_t *lowest = rig_constant(2 * depths[i], INT8_MIN);
        product test = plain_product(2, depths[i], 2, lowest, lowest);
        test.input.qparams = test.epilogue.weight_qparams = qparams;
        ck_assert_int_eq(check_product(tested_isa(_i), &test), depths[i] <= 33025);
        test.epilogue.dtype = Q8_FLOAT32;
        test.epilogue.scale = 1;
        ck_assert(check_product(tested_isa(_i), &test));
        rig_release();
    }
}
END_TEST

START_TEST(an_accumulator_bias_never_wraps)
{
    for (int8_t sign = -1; sign <= 1; sign += 2)
        for (int32_t room = 9; room <= 10; room++) {
            const int32_t bias = sign > 0 ? INT32_MAX - room : INT32_MIN + room;
            product test = plain_product(1, 10, 1, rig_constant(10, 1), rig_constant(10, sign));
            test.epilogue.accumulator_bias = &bias;
            ck_assert_int_eq(check_product(tested_isa(_i), &test), room == 10);
            test.epilogue.dtype = Q8_FLOAT32;
            test.epilogue.scale = 1;
            ck_assert(check_product(tested_isa(_i), &test));
        }
}
END_TEST

START_TEST(rows_that_are_zero_tiny_or_not_finite)
{
    const size_t k = 40;
    float *values = rig_floats(6 * k, -1, 1);
    values[3] = -NAN;
    values[2 * k - 1] = INFINITY;
    for (size_t i = 0; i < k; i++) {
        values[2 * k + i] = 0;
        values[3 * k + i] *= 0x1p-125F;
    }
    const float infinity = INFINITY;
    const size_t n = Q8_STRIP + 21;
    product test = plain_product(6, k, n, NULL, rig_codes(n * k, Q8_INT8, UNIFORM));
    test.input = (q8_gemm_input){.dtype = Q8_FLOAT32, .data = values, .rows = 6};
    for (q8_dtype dtype = Q8_FLOAT32; dtype <= Q8_INT32; dtype++) {
        /* The negative scale makes sums of 0 into -0, which must stay so without a bias. */
        test.epilogue =
            (q8_gemm_epilogue){.dtype = dtype, .scale = -1, .out_scale = 1, .out_zero_point = 7};
        test.input.max_abs = NULL;
        check_product(tested_isa(_i), &test);
        test.input.max_abs = &infinity;
        check_product(tested_isa(_i), &test);
    }
    test.epilogue = (q8_gemm_epilogue){.dtype = Q8_FLOAT32, .scale = -1, .activation = Q8_RELU};
    test.input.max_abs = NULL;
    check_product(tested_isa(_i), &test);
}
END_TEST

START_TEST(a_nan_made_by_the_epilogue_is_canonical)
{
    float huge = 0x1p100F;
    product test = plain_product(1, 4, 19, rig_constant(4, 0), rig_constant(19 * 4, 1));
    test.epilogue = (q8_gemm_epilogue){
        .weight_qparams = {.scale = &huge, .scale_count = 1}, .dtype = Q8_FLOAT32, .scale = huge};
    check_product(tested_isa(_i), &test);
}
END_TEST

START_TEST(working_memory_follows_the_data)
{
    const size_t k = 100000000;
    const q8_gemm_blocking blocking = q8_gemm_blocking_for(tested_isa(_i), 1, k);
    ck_assert_uint_le(blocking.block_bytes, k * 21 / 10);
    ck_assert_uint_le(blocking.scratch_bytes, 1 << 20);
    ck_assert_uint_le(q8_gemm_blocking_for(tested_isa(_i), SIZE_MAX, 1).block_bytes, 1 << 20);
    ck_assert_uint_eq(q8_gemm_blocking_for(tested_isa(_i), 9, SIZE_MAX).block_bytes, SIZE_MAX);
    ck_assert_uint_eq(q8_gemm_blocking_for(tested_isa(_i), 0, 0).block_rows, 1);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("products");
    tcase_add_checked_fixture(tests, NULL, rig_release);
    add_isa_test(tests, every_depth_tail);
    add_isa_test(tests, every_row_and_column_tail);
    add_isa_test(tests, every_pair_of_spreads);
    add_isa_test(tests, several_blocks);
    add_isa_test(tests, constant_extremes);
    add_isa_test(tests, random_products);
    add_isa_test(tests, tall_blocks);
    add_isa_test(tests, depths_of_several_parts);
    add_isa_test(tests, long_sums_never_wrap);
    add_isa_test(tests, an_accumulator_bias_never_wraps);
    add_isa_test(tests, rows_that_are_zero_tiny_or_not_finite);
    add_isa_test(tests, a_nan_made_by_the_epilogue_is_canonical);
    add_isa_test(tests, working_memory_follows_the_data);
    Suite *suite = suite_create("gemm");
    suite_add_tcase(suite, tests);
    return suite;
}
