/* What a plan promises its caller. No call here is run. */
#include <string.h>

#include "ops_rig.h"

#define FLOATS(...) spec(Q8_FLOAT32, SHAPE(__VA_ARGS__))
#define PLAN(...) plan(&REQUEST(__VA_ARGS__))

static const size_t HUGE_SIZE = (size_t)1 << 40;

static const q8_node *plan(const request *what)
{
    q8_node *node = bind_call(what, best_isa());
    q8_error err;
    ck_assert_msg(q8_op_plan(node, &err) == Q8_OK, "%s: %s", what->op->name, err.message);
    return node;
}

static size_t buffer_bytes(const q8_node *node)
{
    size_t bytes = 0;
    for (const q8_buffer *buffer = node->buffers; buffer; buffer = buffer->next)
        bytes = q8_size_add(bytes, buffer->bytes);
    return bytes;
}

/* Something acceptable for each required argument; this also resolves every default. */
static request least_request(const q8_op_def *op, q8_shape data)
{
    request what = {.op = op};
    named_arg *next = what.args;
    const bool is_conv = strcmp(op->name, "conv") == 0;
    const q8_shape matrix = SHAPE(data.dims[0], data.dims[2]);
    for (const q8_arg_def *def = op->args; def->name; def++) {
        const bool is_needed = def->flags & Q8_ARG_REQUIRED || strcmp(def->name, "maxabs") == 0 ||
                               strcmp(def->name, "scale") == 0;
        if (!is_needed)
            continue;
        *next = (named_arg){def->name, number(1), def->words ? def->words[0].name : NULL};
        if (strcmp(def->name, "dtype") == 0)
            next->word = "int8";
        if (def->flags & Q8_ARG_DATA)
            next->tensor = spec(Q8_INT8, q8_op_arg_index(op, "offsets") < 0 ? data : matrix);
        else if (strcmp(def->name, "weight") == 0)
            next->tensor = is_conv ? FLOATS(2, 1, 1) : FLOATS(2, data.dims[2]);
        else if (strcmp(def->name, "shape") == 0)
            next->tensor = number(-1);
        next++;
    }
    return what;
}

START_TEST(every_operator_is_described)
{
    for (const q8_op_def *const *op = q8_ops; *op; op++) {
        ck_assert_ptr_eq(q8_op_find((*op)->name), *op);
        ck_assert((*op)->help && (*op)->outputs[0]);
        int count = 0;
        for (const q8_arg_def *def = (*op)->args; def->name; def++) {
            ck_assert_int_eq(q8_op_arg_index(*op, def->name), count++);
            ck_assert(def->help && (def->kind == Q8_ARG_WORD) == (def->words != NULL));
        }
        ck_assert_int_le(count, Q8_MAX_ARGS);
    }
    ck_assert_ptr_null(q8_op_find("copy"));
}
END_TEST

START_TEST(huge_tensors_show_in_the_work)
{
    const q8_shape shapes[] = {SHAPE(HUGE_SIZE, 1, 1 << 30), SHAPE(0, 1, 1 << 30),
                               SHAPE(SIZE_MAX, 1, 1 << 30)};
    for (const q8_op_def *const *op = q8_ops; *op; op++) {
        for (size_t i = 0; i < Q8_LENGTH(shapes); i++) {
            const request what = least_request(*op, shapes[i]);
            const bool has_data = (*op)->args[0].flags & Q8_ARG_DATA;
            ck_assert_uint_ge(plan(&what)->work, has_data ? q8_shape_extent(&shapes[i]) : 1 << 30);
        }
    }
}
END_TEST

START_TEST(small_requests_for_huge_results_show_in_the_work)
{
    const named_arg tall = ARG("input", FLOATS(HUGE_SIZE, 0));
    const q8_node *outer = PLAN("linear", tall, ARG("weight", FLOATS(HUGE_SIZE, 0)));
    ck_assert_uint_eq(outer->work, SIZE_MAX);
    ck_assert_uint_eq(buffer_bytes(outer), SIZE_MAX);
    const q8_node *padded =
        PLAN("conv", ARG("input", FLOATS(1, 1, 1, 1, 1)), ARG("weight", FLOATS(1, 1, 2, 2, 2)),
             ARG("padding", number(2e9)), ARG("dilation", number(1e9)));
    ck_assert_uint_eq(padded->work, SIZE_MAX);
    const q8_node *repeated = PLAN("take_weight", ARG("weight", FLOATS(1, 1 << 20)),
                                   ARG("indices", spec(Q8_INT32, SHAPE(1 << 20))));
    ck_assert_uint_ge(repeated->work, HUGE_SIZE);
    const named_arg row = ARG("input", FLOATS(1, 1 << 20));
    const q8_node *table = PLAN("multiply", row, ARG("other", FLOATS(1 << 20, 1)));
    ck_assert_uint_ge(table->work, HUGE_SIZE);
    ck_assert_uint_ge(buffer_bytes(table), HUGE_SIZE);
    const named_arg many = ARG("indices", spec(Q8_INT32, SHAPE(1 << 20)));
    ck_assert_uint_ge(PLAN("take", row, many, ARG("axis", number(0)))->work, HUGE_SIZE);
    ck_assert_uint_ge(PLAN("reduce", tall, WORD("mode", "sum"))->work, HUGE_SIZE);
    ck_assert_uint_ge(
        PLAN("choose_qparams", tall, WORD("dtype", "int8"), ARG("axis", number(0)))->work,
        HUGE_SIZE);
}
END_TEST

static void assert_sliced(const q8_node *node)
{
    for (const q8_pass *pass = node->passes.current; pass; pass = pass->next)
        ck_assert_msg(pass->cost_ns / pass->tiles <= 2 * Q8_TILE_NS, "%s: a tile of %zu ns",
                      node->op->name, pass->cost_ns / pass->tiles);
}

START_TEST(large_calls_have_short_tiles)
{
    assert_sliced(
        PLAN("linear", ARG("input", FLOATS(256, 4096)), ARG("weight", FLOATS(16384, 4096))));
    assert_sliced(
        PLAN("conv", ARG("input", FLOATS(1, 512, 56, 56)), ARG("weight", FLOATS(2048, 512, 3, 3))));
    const named_arg row = ARG("input", FLOATS(1 << 24));
    assert_sliced(PLAN("quantize", row, WORD("dtype", "uint8")));
    assert_sliced(PLAN("layer_norm", row));
    assert_sliced(PLAN("add", row, ARG("other", FLOATS(3, 1))));
    assert_sliced(PLAN("transpose", ARG("input", FLOATS(3, 1 << 24))));
    assert_sliced(PLAN("take", ARG("input", FLOATS(3, 1 << 24)), ARG("indices", number(1)),
                       ARG("axis", number(0))));
    assert_sliced(PLAN("top_k", row, ARG("k", number(10))));
    assert_sliced(PLAN("top_k", row, ARG("k", number(1 << 24))));
}
END_TEST

START_TEST(a_small_layer_is_one_pass_and_one_buffer)
{
    const q8_node *node =
        PLAN("linear", ARG("input", FLOATS(4, 768)), ARG("bias", noise(Q8_FLOAT32, SHAPE(768))),
             ARG("weight", packed(noise(Q8_FLOAT32, SHAPE(768, 768)))));
    ck_assert_ptr_null(node->passes.current->next);
    ck_assert_ptr_null(node->buffers->next);
}
END_TEST

START_TEST(searches_and_shortlists_need_little_memory)
{
    enum { N = 100000, K = 16, M = 64 };
    const named_arg input = ARG("input", FLOATS(M, K));
    const named_arg weight = ARG("weight", packed(noise(Q8_FLOAT32, SHAPE(N, K))));
    const q8_node *search = PLAN("linear_top_k", input, weight, ARG("k", number(10)));
    ck_assert_uint_lt(buffer_bytes(search), sizeof(float) * M * N / 50);
    const q8_node *shortlist =
        PLAN("linear", input, weight, ARG("bias", FLOATS(N)), ARG("indices", indices_below(10, N)));
    ck_assert_uint_lt(buffer_bytes(shortlist), N / 4);
    ck_assert_uint_lt(shortlist->work, N / 4);
}
END_TEST

START_TEST(rows_are_independent_only_if_nothing_ties_them)
{
    const named_arg rows = ARG("input", FLOATS(3, 3));
    const named_arg one_row = ARG("input", FLOATS(3));
    const named_arg weight = ARG("weight", FLOATS(2, 3));
    const named_arg int8 = WORD("dtype", "int8");
    const named_arg scales = ARG("scale", positive(3));
    ck_assert_int_eq(PLAN("linear", rows, weight)->stacking, Q8_STACK_ROWS);
    ck_assert_int_eq(PLAN("softmax", rows)->stacking, Q8_STACK_ROWS);
    ck_assert_int_eq(PLAN("quantize", rows, int8, scales, ARG("axis", number(1)))->stacking,
                     Q8_STACK_ROWS);
    ck_assert_int_eq(PLAN("quantize", rows, int8, scales, ARG("axis", number(-2)))->stacking,
                     Q8_STACK_NEVER);
    ck_assert_int_eq(PLAN("quantize", rows, int8)->stacking, Q8_STACK_NEVER);
    ck_assert_int_eq(PLAN("fully_connected", ARG("input", FLOATS(1, 3)), weight)->stacking,
                     Q8_STACK_NEVER);
    ck_assert_int_eq(PLAN("linear", one_row, weight)->stacking, Q8_STACK_NEVER);
    ck_assert_int_eq(PLAN("softmax", one_row)->stacking, Q8_STACK_NEVER);
    ck_assert_int_eq(PLAN("relu", ARG("input", number(1)))->stacking, Q8_STACK_NEVER);
    ck_assert_int_eq(PLAN("maxabsolute", rows)->stacking, Q8_STACK_NEVER);
}
END_TEST

START_TEST(sequences_stack_whole_and_max_length_bounds_their_cost)
{
    const q8_tensor *rows = FLOATS(100000, 64);
    const named_arg query = ARG("query", rows);
    const named_arg key = ARG("key", rows);
    const named_arg value = ARG("value", rows);
    const named_arg offsets = ARG("offsets", spec(Q8_INT32, SHAPE(1001)));
    const q8_node *unbounded = PLAN("attention", query, key, value, offsets);
    const q8_node *bounded =
        PLAN("attention", query, key, value, offsets, ARG("max_length", number(500)));
    ck_assert_uint_lt(bounded->work, unbounded->work / 100);
    ck_assert_uint_lt(q8_op_scratch_bytes(bounded), q8_op_scratch_bytes(unbounded) / 100);
    ck_assert_int_eq(bounded->stacking, Q8_STACK_SEQUENCES);
    ck_assert_int_eq(PLAN("pool", ARG("input", rows), offsets)->stacking, Q8_STACK_SEQUENCES);
    ck_assert_int_eq(PLAN("attention", query, key, value)->stacking, Q8_STACK_NEVER);
    ck_assert_int_eq(PLAN("pool", ARG("input", rows))->stacking, Q8_STACK_NEVER);
}
END_TEST

START_TEST(every_failed_allocation_fails_the_plan)
{
    for (const q8_op_def *const *op = q8_ops; *op; op++) {
        const request what = least_request(*op, SHAPE(2, 1, 70000));
        for (long allowed = 0;; allowed++) {
            q8_node *node = bind_call(&what, 0);
            q8_error err;
            fail_allocation_after(allowed);
            const q8_status status = q8_op_plan(node, &err);
            const bool has_failed = did_allocation_fail();
            ck_assert_int_eq(status, has_failed ? Q8_ENOMEM : Q8_OK);
            if (!has_failed)
                break;
        }
    }
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite("ops_plans", &tests);
    tcase_add_test(tests, every_operator_is_described);
    tcase_add_test(tests, huge_tensors_show_in_the_work);
    tcase_add_test(tests, small_requests_for_huge_results_show_in_the_work);
    tcase_add_test(tests, large_calls_have_short_tiles);
    tcase_add_test(tests, a_small_layer_is_one_pass_and_one_buffer);
    tcase_add_test(tests, searches_and_shortlists_need_little_memory);
    tcase_add_test(tests, rows_are_independent_only_if_nothing_ties_them);
    tcase_add_test(tests, sequences_stack_whole_and_max_length_bounds_their_cost);
    tcase_add_test(tests, every_failed_allocation_fails_the_plan);
    return suite;
}
