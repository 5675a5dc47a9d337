#include <q8/linear.h>

#include <math.h>

#include "ops_rig.h"

enum { M = 200, K = 300, N = 130 };

START_TEST(a_layer_gives_the_bytes_of_the_operator)
{
    const q8_tensor *input = noise(Q8_FLOAT32, SHAPE(M, K));
    const q8_tensor *weight = noise(Q8_FLOAT32, SHAPE(N, K));
    const q8_tensor *bias = noise(Q8_FLOAT32, SHAPE(N));
    const q8_tensor *output = noise(Q8_FLOAT32, SHAPE(M, N));
    q8_linear *layer;
    q8_error err;
    ck_assert_int_eq(q8_linear_create(N, K, weight->data, bias->data, &layer, &err), Q8_OK);
    ck_assert_str_eq(q8_linear_isa(layer), q8_isa_usable(best_isa())->name);
    ck_assert_int_eq(q8_linear_run(layer, 0, NULL, NULL, &err), Q8_OK);
    ck_assert_int_eq(q8_linear_run(layer, M, input->data, output->data, &err), Q8_OK);
    q8_linear_free(layer);
    const request what =
        REQUEST("linear", ARG("input", input), ARG("weight", weight), ARG("bias", bias));
    assert_same_tensor(output, run(&what, (run_style){0})->outputs[0], "output");
}
END_TEST

START_TEST(each_precision_has_its_error)
{
    static const struct {
        q8_precision precision;
        double least, most;
    } errors[] = {{Q8_PRECISION_INT8, 0.15, 1},
                  {Q8_PRECISION_ROTATED, 0.001, 0.1},
                  {Q8_PRECISION_FLOAT32, 0, 1e-6}};
    float *input = noise(Q8_FLOAT32, SHAPE(K))->data;
    float *weight = noise(Q8_FLOAT32, SHAPE(N, K))->data;
    input[7] = 100 * q8_vector_scalar.max_abs(input, K);
    for (size_t i = 0; i < N; i++)
        weight[i * K + 7] /= 20;
    float output[N];
    q8_linear *layer;
    q8_error err;
    ck_assert_int_eq(
        q8_linear_create_with_precision(N, K, weight, NULL, errors[_i].precision, &layer, &err),
        Q8_OK);
    ck_assert_int_eq(q8_linear_run(layer, 1, input, output, &err), Q8_OK);
    q8_linear_free(layer);
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < N; i++) {
        double sum = 0;
        for (size_t k = 0; k < K; k++)
            sum += (double)input[k] * weight[i * K + k];
        error = hypot(error, output[i] - sum);
        norm = hypot(norm, sum);
    }
    ck_assert_double_ge(error / norm, errors[_i].least);
    ck_assert_double_lt(error / norm, errors[_i].most);
}
END_TEST

START_TEST(int8_weights_are_copied_with_their_scales)
{
    int8_t weight[] = {1, 2, -128, 4};
    float scales[] = {0.5F, 2};
    float output[2];
    q8_linear *layer;
    q8_error err;
    ck_assert_int_eq(q8_linear_create_int8(2, 2, weight, scales, NULL, &layer, &err), Q8_OK);
    weight[0] = 0;
    scales[0] = 0;
    ck_assert_int_eq(q8_linear_run(layer, 1, (float[]){127, -1}, output, &err), Q8_OK);
    ck_assert_float_eq(output[0], 62.5F);
    ck_assert_float_eq(output[1], -32520);
    q8_linear_free(layer);
}
END_TEST

START_TEST(bad_weights_give_no_layer)
{
    q8_linear *layer;
    q8_error err;
    ck_assert_int_eq(q8_linear_create(1, 2, (float[]){1, NAN}, NULL, &layer, &err), Q8_EINVAL);
    ck_assert_ptr_null(layer);
    for (unsigned precision = 0; precision <= Q8_PRECISIONS; precision++) {
        const float weight[] = {1, precision < Q8_PRECISIONS ? INFINITY : 1};
        ck_assert_int_eq(
            q8_linear_create_with_precision(1, 2, weight, NULL, precision, &layer, &err),
            Q8_EINVAL);
    }
    ck_assert_int_eq(q8_linear_create_int8(1, 1, (int8_t[]){1}, (float[]){0}, NULL, &layer, &err),
                     Q8_EINVAL);
    ck_assert_int_eq(q8_linear_create(SIZE_MAX / 2, 4, (float[]){1}, NULL, &layer, &err),
                     Q8_ETOOLARGE);
    q8_linear_free(layer);
}
END_TEST

START_TEST(running_out_of_memory_is_an_error)
{
    const float values[] = {127};
    float output[1] = {0};
    q8_status status = Q8_ENOMEM;
    for (long allowed = 0; status != Q8_OK; allowed++) {
        q8_linear *layer;
        q8_error err;
        fail_allocation_after(allowed);
        status = q8_linear_create(1, 1, values, values, &layer, &err);
        if (status == Q8_OK)
            status = q8_linear_run(layer, 1, values, output, &err);
        q8_linear_free(layer);
        ck_assert_int_eq(status, did_allocation_fail() ? Q8_ENOMEM : Q8_OK);
    }
    ck_assert_float_eq(output[0], 127 * 128);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite("ops_public", &tests);
    tcase_add_test(tests, a_layer_gives_the_bytes_of_the_operator);
    tcase_add_loop_test(tests, each_precision_has_its_error, 0, Q8_PRECISIONS);
    tcase_add_test(tests, int8_weights_are_copied_with_their_scales);
    tcase_add_test(tests, bad_weights_give_no_layer);
    tcase_add_test(tests, running_out_of_memory_is_an_error);
    return suite;
}
