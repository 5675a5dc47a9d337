/*
 * A result depends on the request alone: not on the instruction set, on how passes are sliced, or
 * on when the values arrive. tests/http compares the values themselves with a reference.
 */
#include <math.h>
#include <string.h>

#include "ops_rig.h"

#define FLOATS(...) noise(Q8_FLOAT32, SHAPE(__VA_ARGS__))
#define INT8S(...) noise(Q8_INT8, SHAPE(__VA_ARGS__))
#define UINT8S(...) noise(Q8_UINT8, SHAPE(__VA_ARGS__))
#define INT32S(...) noise(Q8_INT32, SHAPE(__VA_ARGS__))
#define CHECK(...) check_invariance(&REQUEST(__VA_ARGS__))

static const q8_node *check_invariance(const request *what)
{
    const q8_node *reference = run(what, (run_style){0});
    for (int isa = 0; q8_isa_usable(isa); isa++)
        assert_same_results(reference, run(what, (run_style){isa, .scatters = true}));
    assert_same_results(reference, run(what, (run_style){best_isa(), .defers = true}));
    return reference;
}

/* Puts in the values on which implementations tend to differ. */
static q8_tensor *spiked(q8_tensor *tensor)
{
    const float spikes[] = {-NAN, INFINITY, -0.0F, 1e-40F, -INFINITY, 3e38F};
    const size_t count = q8_tensor_count(tensor);
    for (size_t i = 0; i < Q8_LENGTH(spikes) && count; i++)
        ((float *)tensor->data)[i * count / Q8_LENGTH(spikes)] = spikes[i];
    return tensor;
}

/* M, K, N: empty, one tile, packed in each tile, packed ahead, in several panels, very deep. */
static const size_t layers[][3] = {
    {0, 5, 3},   {3, 0, 4},       {3, 5, 0},       {1, 1, 1},      {2, 67, 333},
    {700, 9, 5}, {150, 300, 700}, {30, 9000, 500}, {1, 70000, 40},
};

START_TEST(layers_of_floats)
{
    const size_t m = layers[_i][0], k = layers[_i][1], n = layers[_i][2];
    CHECK("linear", ARG("input", spiked(FLOATS(m, k))), ARG("weight", packed(FLOATS(n, k))),
          ARG("bias", FLOATS(n)), WORD("activation", "gelu"));
    CHECK("fully_connected", ARG("input", FLOATS(m, 1, k)), ARG("weight", FLOATS(n, k)),
          ARG("bias", INT32S(n, 1)), WORD("out_type", "int32"));
}
END_TEST

START_TEST(layers_of_integers)
{
    const size_t m = layers[_i][0], k = layers[_i][1], n = layers[_i][2];
    CHECK("linear", ARG("input", quantized(UINT8S(m, k), 0)),
          ARG("weight", quantized(INT8S(n, k), 0)), ARG("bias", INT32S(n)),
          ARG("scale", number(-2)), WORD("out_type", "uint8"), ARG("out_scale", number(0.5)),
          ARG("out_zero_point", number(100)));
}
END_TEST

START_TEST(layers_with_folded_axes_and_shortlists)
{
    CHECK("linear", ARG("input", quantized(INT8S(3, 50, 20), 1)),
          ARG("weight", quantized(UINT8S(4, 33, 20), 0)), ARG("bias", quantized(INT32S(132), 0)),
          ARG("indices", indices_below(200, 132)), WORD("out_type", "int32"));
    CHECK("linear", ARG("input", INT8S(20)), ARG("weight", packed(INT8S(3, 2, 20))),
          ARG("bias", INT8S(1, 6)), ARG("indices", number(5)), WORD("out_type", "int32"));
    CHECK("linear", ARG("input", INT32S(2, 20)), ARG("weight", FLOATS(7, 20)));
}
END_TEST

START_TEST(rows_that_are_not_finite_are_counted_once)
{
    q8_tensor *input = FLOATS(6, 4, 10);
    ((float *)input->data)[45] = NAN;
    const named_arg weight = ARG("weight", FLOATS(500, 10));
    ck_assert_uint_eq(*CHECK("linear", ARG("input", input), weight)->nonfinite_rows, 1);
    const named_arg shared = WORD("input_scaling", "tensor");
    ck_assert_uint_eq(*CHECK("linear", ARG("input", input), weight, shared)->nonfinite_rows, 24);
    const named_arg filter = ARG("weight", FLOATS(6, 2, 3));
    const named_arg groups = ARG("groups", number(2));
    ck_assert_uint_eq(*CHECK("conv", ARG("input", input), filter, groups)->nonfinite_rows, 1);
}
END_TEST

START_TEST(convolutions)
{
    CHECK("conv", ARG("input", FLOATS(2, 6, 25, 31)), ARG("weight", packed(FLOATS(9, 2, 3, 2))),
          ARG("groups", number(3)), ARG("padding", indices_below(2, 4)), ARG("bias", FLOATS(9)),
          WORD("out_type", "int32"));
    CHECK("conv", ARG("input", quantized(UINT8S(3, 2, 5, 6, 7), 0)),
          ARG("weight", quantized(INT8S(4, 2, 2, 2, 2), 0)), ARG("stride", number(2)),
          ARG("dilation", number(2)), ARG("padding", number(1)), WORD("out_type", "int8"),
          ARG("out_scale", number(0.1)));
    CHECK("conv", ARG("input", FLOATS(1, 1000, 16)), ARG("weight", FLOATS(700, 1000, 3)));
    CHECK("conv", ARG("input", FLOATS(2, 0, 4)), ARG("weight", FLOATS(3, 0, 2)));
    CHECK("conv", ARG("input", FLOATS(2, 3, 4)), ARG("weight", FLOATS(0, 3, 2)),
          WORD("out_type", "int32"));
    CHECK("conv", ARG("input", FLOATS(2, 3, 0)), ARG("weight", FLOATS(2, 3, 2)),
          ARG("padding", number(1)));
}
END_TEST

static const size_t shapes[][3] = {
    {0, 3, 4}, {2, 0, 4}, {2, 3, 0}, {1, 1, 1}, {5, 70, 3}, {3, 4, 301}, {1, 2, 140000},
};

static q8_shape shape_at(int index)
{
    return SHAPE(shapes[index][0], shapes[index][1], shapes[index][2]);
}

START_TEST(operators_of_one_tensor)
{
    const char *const names[] = {
        "maxabsolute", "nchw_to_nhwc", "nhwc_to_nchw", "relu",    "gelu",
        "gelu_tanh",   "tanh",         "sigmoid",      "softmax", "l2_normalize",
        "layer_norm",  "standardize",  "copy",         "silu",    "leaky_relu",
        "elu",         "abs",          "exp",          "log",     "sqrt",
        "erf",         "softplus",     "log_softmax",  "clip",    "transpose"};
    const q8_tensor *inputs[] = {noise(Q8_FLOAT32, shape_at(_i)),
                                 spiked(noise(Q8_FLOAT32, shape_at(_i))),
                                 packed(quantized(noise(Q8_UINT8, shape_at(_i)), 0))};
    for (size_t op = 0; op < Q8_LENGTH(names); op++) {
        for (size_t i = 0; i < Q8_LENGTH(inputs); i++)
            CHECK(names[op], ARG("input", inputs[i]));
    }
    const size_t width = shapes[_i][2];
    const named_arg input = ARG("input", inputs[0]);
    CHECK("layer_norm", input, ARG("weight", FLOATS(width)), ARG("bias", INT8S(width)));
    CHECK("layer_norm", input, ARG("residual", inputs[1]), ARG("weight", FLOATS(width)));
    CHECK("standardize", input, ARG("mean", FLOATS(width)), ARG("std", positive(width)));
    CHECK("top_k", ARG("input", inputs[1]), ARG("k", number(3)));
}
END_TEST

START_TEST(broadcasts)
{
    const size_t *dims = shapes[_i];
    const named_arg input = ARG("input", spiked(noise(Q8_FLOAT32, shape_at(_i))));
    CHECK("add", input, ARG("other", packed(quantized(noise(Q8_INT8, shape_at(_i)), 0))));
    CHECK("subtract", input, ARG("other", FLOATS(dims[1], 1)));
    CHECK("multiply", input, ARG("other", FLOATS(2, dims[0], 1, dims[2])));
    CHECK("divide", ARG("input", number(3)), ARG("other", input.tensor));
    CHECK("leaky_relu", input, ARG("slope", FLOATS(dims[2])));
    CHECK("clip", input, ARG("min", INT8S(dims[2])), ARG("max", number(1)));
    CHECK("impute", input, ARG("value", FLOATS(dims[2])));
    CHECK("batch_norm", input, ARG("weight", FLOATS(dims[1])), ARG("bias", INT8S(dims[1])),
          ARG("running_mean", FLOATS(dims[1])), ARG("running_var", positive(dims[1])));
}
END_TEST

START_TEST(operators_along_an_axis)
{
    const q8_tensor *floats = spiked(noise(Q8_FLOAT32, shape_at(_i)));
    const q8_tensor *codes = packed(quantized(noise(Q8_INT8, shape_at(_i)), Q8_NO_AXIS));
    for (int i = 0; i < 3; i++) {
        const named_arg axis = ARG("axis", number(i));
        const size_t length = shapes[_i][i];
        CHECK("reduce", ARG("input", floats), axis, WORD("mode", "max"));
        CHECK("reduce", ARG("input", codes), axis, WORD("mode", "l2"));
        CHECK("concat", ARG("inputs", floats), ARG("inputs", codes), axis);
        CHECK("take", ARG("input", codes), ARG("indices", indices_below(length ? 5 : 0, length)),
              axis);
    }
    CHECK("reshape", ARG("input", codes), ARG("shape", number(-1)));
}
END_TEST

START_TEST(sequences)
{
    static const int32_t ends[] = {0, 0, 31, 32, 32, 97, 98, 130, 150, 150};
    q8_tensor *cuts = INT32S(Q8_LENGTH(ends));
    memcpy(cuts->data, ends, sizeof ends);
    const named_arg offsets = ARG("offsets", cuts);
    const named_arg query = ARG("query", FLOATS(150, 57));
    const named_arg key = ARG("key", INT8S(150, 57));
    const named_arg value = ARG("value", spiked(FLOATS(150, 57)));
    CHECK("attention", query, key, value);
    CHECK("attention", query, key, value, offsets, ARG("heads", number(3)),
          ARG("max_length", number(65)), ARG("bias", FLOATS(41, 3)));
    const named_arg input = ARG("input", spiked(FLOATS(150, 700)));
    CHECK("pool", input, offsets, WORD("mode", "max"));
    CHECK("pool", input, offsets, WORD("mode", "weightedmean"), ARG("weights", FLOATS(150)),
          ARG("skip", indices_below(Q8_LENGTH(ends) - 1, 3)));
}
END_TEST

START_TEST(embeddings)
{
    const named_arg ids = ARG("input", indices_below(300, 37));
    CHECK("embedding", ids, ARG("weight", packed(FLOATS(37, 70))));
    CHECK("embedding", ids, ARG("weight", quantized(UINT8S(37, 1), 0)));
    CHECK("embedding", ids, ARG("weight", FLOATS(37, 19)), WORD("precision", "float32"));
    CHECK("embedding", ids, ARG("weight", FLOATS(37, 0)));
}
END_TEST

START_TEST(quantizing)
{
    const char *const dtypes[] = {"int8", "uint8", "int32"};
    const named_arg finite = ARG("input", noise(Q8_FLOAT32, shape_at(_i)));
    const named_arg any = ARG("input", spiked(noise(Q8_FLOAT32, shape_at(_i))));
    for (int axis = 0; axis < 3; axis++) {
        const named_arg dtype = WORD("dtype", dtypes[axis]);
        const named_arg along = ARG("axis", number(axis));
        const named_arg scale = ARG("scale", positive(shapes[_i][axis]));
        const named_arg zero_point = ARG("zero_point", INT32S(shapes[_i][axis]));
        CHECK("choose_qparams", finite, dtype, along);
        CHECK("quantize", finite, dtype);
        CHECK("quantize", any, dtype, scale, along);
        CHECK("simulated_quantize", any, dtype, scale, zero_point, along);
        CHECK("simulated_dequantize", any, dtype, zero_point, along);
        CHECK("dequantize", ARG("input", quantized(noise(Q8_INT8, shape_at(_i)), axis)), scale);
    }
    CHECK("prepare_data", any, ARG("maxabs", number(1.5)));
}
END_TEST

START_TEST(weights)
{
    const q8_shape shape = shape_at(_i);
    const size_t rows = shape.dims[0] * shape.dims[1];
    const named_arg codes = ARG("weight", quantized(noise(Q8_INT8, shape), 0));
    CHECK("prepare_weight", ARG("weight", noise(Q8_FLOAT32, shape)), ARG("maxabs", number(2)));
    CHECK("prepare_weight", codes, WORD("already_quantized", "true"));
    CHECK("take_weight", codes, ARG("indices", indices_below(rows ? 7 : 0, rows)));
}
END_TEST

START_TEST(sums)
{
    const q8_shape shape = shape_at(_i);
    const named_arg a = ARG("inputs", quantized(noise(Q8_UINT8, shape), Q8_NO_AXIS));
    const named_arg b = ARG("inputs", quantized(noise(Q8_INT8, shape), Q8_NO_AXIS));
    const named_arg per_axis = ARG("inputs", quantized(noise(Q8_INT8, shape), 2));
    const named_arg plain = ARG("inputs", noise(Q8_INT32, shape));
    const named_arg floats = ARG("inputs", spiked(noise(Q8_FLOAT32, shape)));
    const named_arg to_int8 = WORD("out_type", "int8");
    const named_arg scale = ARG("out_scale", number(0.06));
    CHECK("sum", floats);
    CHECK("sum", a, floats, per_axis, WORD("activation", "tanh"));
    CHECK("sum", a, floats, to_int8, scale);
    CHECK("sum", a, b, to_int8, scale, ARG("out_zero_point", number(-3)));
    CHECK("sum", a, per_axis, to_int8, scale);
    CHECK("sum", a, plain, to_int8, scale);
    CHECK("sum", plain, plain, WORD("out_type", "int32"));

    request add =
        REQUEST("quantized_elemwise_add", ARG("a", noise(Q8_UINT8, shape)),
                ARG("b", noise(Q8_INT8, shape)), ARG("a_min", number(0)), ARG("a_max", number(3)),
                ARG("b_min", number(-2)), ARG("b_max", number(1)),
                ARG("min_calib_range", number(-4)), ARG("max_calib_range", number(4)));
    check_invariance(&add);
    add.args[6].name = NULL;
    check_invariance(&add);
}
END_TEST

START_TEST(a_shortlist_equals_taking_the_rows_first)
{
    const named_arg input = ARG("input", FLOATS(5, 70));
    const named_arg weight = ARG("weight", packed(FLOATS(300, 70)));
    const named_arg indices = ARG("indices", indices_below(90, 300));
    const q8_tensor *taken = CHECK("take_weight", weight, indices)->outputs[0];
    assert_same_results(CHECK("linear", input, weight, indices),
                        CHECK("linear", input, ARG("weight", taken)));
}
END_TEST

/* Each output of a layer is the one that its row gives alone, wherever its tile lies. */
START_TEST(large_layers_equal_their_single_rows)
{
    enum { M = 100, K = 3000, N = 1500 };
    const run_style style = {.isa = best_isa()};
    const q8_tensor *input = FLOATS(M, K);
    const named_arg weight = ARG("weight", packed(INT8S(N, K)));
    const float *all =
        run(&REQUEST("linear", ARG("input", input), weight), style)->outputs[0]->data;
    for (size_t row = 0; row < M; row += 33) {
        q8_tensor *one = spec(Q8_FLOAT32, SHAPE(K));
        one->data = (float *)input->data + row * K;
        const q8_node *alone = run(&REQUEST("linear", ARG("input", one), weight), style);
        ck_assert_mem_eq(alone->outputs[0]->data, all + row * N, N * sizeof(float));
    }
}
END_TEST

START_TEST(a_row_of_several_pieces_is_normalized_as_a_whole)
{
    enum { WIDTH = 200000 };
    q8_tensor *input = FLOATS(2, WIDTH);
    for (size_t i = 0; i < WIDTH; i++)
        ((float *)input->data)[WIDTH + i] += (float)i / 1000;
    const float *out = CHECK("layer_norm", ARG("input", input))->outputs[0]->data;
    double sum = 0;
    double squares = 0;
    for (size_t i = WIDTH; i < 2 * WIDTH; i++) {
        sum += out[i];
        squares += (double)out[i] * out[i];
    }
    ck_assert_double_eq_tol(sum / WIDTH, 0, 1e-6);
    ck_assert_double_eq_tol(squares / WIDTH, 1, 1e-6);
}
END_TEST

static void check_refusal(const request *what, q8_status status, const char *message)
{
    for (int defers = 0; defers <= 1; defers++) {
        q8_node *node;
        q8_error err;
        ck_assert_int_eq(try_run(what, (run_style){.defers = defers}, &node, &err), status);
        ck_assert_msg(strncmp(err.message, message, strlen(message)) == 0, "%s", err.message);
    }
}

START_TEST(bad_values_are_refused_whenever_they_arrive)
{
    const named_arg input = ARG("input", FLOATS(2, 3));
    const named_arg weight = ARG("weight", FLOATS(4, 3));
    const named_arg int8 = WORD("dtype", "int8");
    check_refusal(&REQUEST("linear", input, weight, ARG("indices", number(4))), Q8_EINVAL,
                  "indices: 4 is out of range");
    check_refusal(&REQUEST("take_weight", weight, ARG("indices", number(0.5))), Q8_EINVAL,
                  "indices: 0.5 is not a whole number");
    check_refusal(&REQUEST("linear", input, ARG("weight", spiked(FLOATS(4, 3)))), Q8_EINVAL,
                  "weight: holds NaN or infinity");
    check_refusal(&REQUEST("quantize", input, int8, ARG("scale", number(0))), Q8_EINVAL,
                  "scale: holds 0; expected a positive number");
    check_refusal(&REQUEST("prepare_data", input, ARG("maxabs", number(NAN))), Q8_EINVAL,
                  "maxabs: holds nan; expected a finite number");
    q8_tensor *codes = quantized(INT8S(2, 3), 0);
    codes->qparams.zero_point[1] = 128;
    check_refusal(&REQUEST("linear", ARG("input", codes), weight), Q8_EINVAL, "input: 128 is out");
    check_refusal(&REQUEST("linear", input, ARG("weight", codes)), Q8_EINVAL, "weight: 128 is out");
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite("ops", &tests);
    tcase_add_loop_test(tests, layers_of_floats, 0, Q8_LENGTH(layers));
    tcase_add_loop_test(tests, layers_of_integers, 0, Q8_LENGTH(layers));
    tcase_add_test(tests, layers_with_folded_axes_and_shortlists);
    tcase_add_test(tests, rows_that_are_not_finite_are_counted_once);
    tcase_add_test(tests, convolutions);
    tcase_add_test(tests, sequences);
    tcase_add_test(tests, embeddings);
    tcase_add_loop_test(tests, operators_of_one_tensor, 0, Q8_LENGTH(shapes));
    tcase_add_loop_test(tests, broadcasts, 0, Q8_LENGTH(shapes));
    tcase_add_loop_test(tests, operators_along_an_axis, 0, Q8_LENGTH(shapes));
    tcase_add_loop_test(tests, quantizing, 0, Q8_LENGTH(shapes));
    tcase_add_loop_test(tests, weights, 0, Q8_LENGTH(shapes));
    tcase_add_loop_test(tests, sums, 0, Q8_LENGTH(shapes));
    tcase_add_test(tests, a_shortlist_equals_taking_the_rows_first);
    tcase_add_test(tests, large_layers_equal_their_single_rows);
    tcase_add_test(tests, a_row_of_several_pieces_is_normalized_as_a_whole);
    tcase_add_test(tests, bad_values_are_refused_whenever_they_arrive);
    return suite;
}
