/* Running several calls of a model as one. */
#include "calls_rig.h"

#define LAYER "{'op': 'linear', 'weight': <5,4>, 'bias': <5>}"
#define STEPS(steps) "{'steps': [" steps "]}"
#define CLASSIFIER(steps) "{'steps': [" steps "], 'labels': ['a', 'b', 'c', 'd', 'e']}"
#define VIEW_OF_INDICES(op) "{'op': '" op "', 'dtype': 'disable', 'input': 'indices'}"
#define ROW_SUMS "{'op': 'reduce', 'mode': 'sum', 'output': 'sums'}"
#define FLOATS(shape) "{'input': " shape "}"
#define CODES(dtype, more) "{'input': {'dtype': '" dtype "', 'data': " more "}}"

/* A call that has come to its run_stage. */
static test_call *planned(const q8_model *model, const char *body, const char *query)
{
    test_call *made = new_call(model, body, query);
    q8_passes *own = &made->passes;
    ASSERT_OK(q8_call_begin(&made->call, &err));
    q8_status status = Q8_OK;
    for (; status == Q8_OK && own->current != made->call.run_stage; q8_passes_advance(own))
        status = q8_passes_run(own, 0, own->current->tiles, NULL, &err);
    ASSERT_OK(status);
    return made;
}

static const struct {
    const char *document, *body;
    size_t rows;
} row_counts[] = {
    {STEPS(LAYER), FLOATS("<3,4>"), 3},
    {STEPS(LAYER), FLOATS("<2,7,4>"), 2},
    {STEPS(LAYER), CODES("int8", "<3,4>, 'scale': 2"), 3},
    {STEPS("{'op': 'sum', 'inputs': ['a', 'b']}"), "{'a': <2,4>, 'b': <2,4>}", 2},
    {STEPS("{'op': 'relu'}"), FLOATS("<4>"), 0},
    {STEPS("{'op': 'relu'}"), CODES("int8", "<3,4>, 'scale': <4>, 'axis': 1"), 0},
    {STEPS("{'op': 'fully_connected', 'weight': <5,4>}"), FLOATS("<3,4>"), 0},
    {"{'steps': [{'op': 'relu', 'input': 'a', 'output': 'x'}, {'op': 'relu', 'input': 'b'}],"
     " 'outputs': ['x', 'output']}",
     "{'a': <2,4>, 'b': <3,4>}", 0},
    {STEPS("{'op': 'add', 'other': 2}"), FLOATS("<3,4>"), 3},
    {STEPS("{'op': 'add', 'other': <1,4>}"), FLOATS("<3,4>"), 3},
    {STEPS("{'op': 'add', 'other': <3,4>}"), FLOATS("<3,4>"), 0},
    {STEPS("{'op': 'add', 'other': <3,4>}"), FLOATS("<1,4>"), 0},
    {STEPS("{'op': 'add', 'other': <1,1,4>}"), FLOATS("<1,4>"), 0},
    {STEPS("{'op': 'add', 'input': 'a', 'other': 'b'}"), "{'a': <1,4>, 'b': <1,1,4>}", 0},
    /* Alone, each of these gives the right shape. Stacked, its rows would become columns. */
    {STEPS(ROW_SUMS ", {'op': 'divide', 'input': 'input', 'other': 'sums'}"), FLOATS("<1,4>"), 0},
    {STEPS(ROW_SUMS ", {'op': 'divide', 'input': 'input', 'other': 'sums'}"), FLOATS("<4,4>"), 0},
    {STEPS(ROW_SUMS ", {'op': 'add', 'other': <3>}"), FLOATS("<3,4>"), 0},
    {STEPS(ROW_SUMS ", {'op': 'clip', 'max': <3>}"), FLOATS("<3,4>"), 0},
    {STEPS(ROW_SUMS ", {'op': 'log_softmax'}"), FLOATS("<1,4>"), 0},
    {STEPS(ROW_SUMS ", {'op': 'concat', 'inputs': ['sums']}"), FLOATS("<1,4>"), 0},
    {STEPS("{'op': 'reduce', 'mode': 'max', 'axis': -2, 'keep_axis': true}"), FLOATS("<1,4>"), 0},
    {STEPS("{'op': 'take', 'indices': [0], 'axis': 0}"), FLOATS("<1,4>"), 0},
    {STEPS("{'op': 'transpose'}"), FLOATS("<1,1>"), 0},
    {STEPS("{'op': 'reshape', 'shape': [1, -1]}"), FLOATS("<1,4>"), 0},
    {STEPS("{'op': 'reshape', 'shape': [-1, 2]}"), FLOATS("<3,4>"), 0},
    {STEPS("{'op': 'reshape', 'shape': [-1, 2, 2]}"), FLOATS("<3,4>"), 3},
};

START_TEST(only_independent_rows_of_one_count_are_mergeable)
{
    const test_call *made = planned(load_model(row_counts[_i].document), row_counts[_i].body, "");
    ck_assert_uint_eq(q8_call_mergeable_rows(&made->call), row_counts[_i].rows);
}
END_TEST

START_TEST(calls_match_if_they_differ_only_in_their_rows)
{
    /* Each has a place for its number of rows. */
    static const struct {
        const char *before, *after, *query;
    } kinds[] = {
        {"", ",4>", ""},
        {"", ",2,4>", ""},
        {"", ",3,4>", ""},
        {"{'dtype': 'int8', 'data': ", ",4>}", "out_type=int32"},
        {"{'dtype': 'int8', 'data': ", ",4>}", ""},
        {"{'dtype': 'int8', 'data': ", ",4>, 'scale': 1}", ""},
        {"{'dtype': 'int8', 'data': ", ",4>, 'scale': 2}", ""},
        {"{'dtype': 'uint8', 'data': ", ",4>, 'scale': 2}", ""},
        {"{'dtype': 'uint8', 'data': ", ",4>, 'scale': 2, 'zero_point': 1}", ""},
        {"{'dtype': 'uint8', 'data': ", ",4>, 'scale': 2, 'zero_point': 2}", ""},
        {"", ",4>", "top_k=1"},
        {"", ",4>", "top_k=2"},
        {"", ",4>", "indices=0,1"},
        {"", ",4>", "indices=1,0"},
        {"", ",4>", "out_type=int8&out_scale=2"},
        {"", ",4>", "out_type=int8&out_scale=3"},
        {"", ",4>", "out_type=uint8&out_scale=3"},
    };
    const char *document = expanded(STEPS("{'op': 'linear', 'weight': <5,4>}"));
    const q8_model *model = load_model(document);
    const q8_call *calls[Q8_LENGTH(kinds)][2];
    for (size_t i = 0; i < Q8_LENGTH(kinds); i++) {
        for (int rows = 1; rows <= 2; rows++) {
            const char *body = TEXT("{'input': %s<%d%s}", kinds[i].before, rows, kinds[i].after);
            calls[i][rows - 1] = &planned(model, body, kinds[i].query)->call;
        }
    }
    for (size_t i = 0; i < Q8_LENGTH(kinds); i++) {
        for (size_t j = 0; j < Q8_LENGTH(kinds); j++)
            ck_assert_msg(q8_calls_match(calls[i][0], calls[j][1]) == (i == j), "%zu and %zu", i,
                          j);
    }
    const test_call *of_a_twin = planned(load_model(document), FLOATS("<1,4>"), "");
    ck_assert(!q8_calls_match(calls[0][0], &of_a_twin->call));
}
END_TEST

enum { CALLS = 3 };

/* A "#" in the body is the call's number of rows. */
typedef struct {
    const char *document, *body, *query;
} merge_case;

static const merge_case merges[] = {
    {STEPS(LAYER ", {'op': 'layer_norm'}, {'op': 'linear', 'weight': <2,5>}"), FLOATS("<#,4>"), ""},
    {STEPS(LAYER), FLOATS("<#,2,4>"), "format=safetensors"},
    {STEPS(LAYER), CODES("uint8", "<#,4>, 'scale': 0.5, 'zero_point': 3"), ""},
    {STEPS(LAYER), FLOATS("<#,4>"), "out_type=uint8&out_scale=2&out_zero_point=7"},
    {STEPS("{'op': 'linear', 'weight': {'dtype': 'int8', 'data': <5,4>}}"), CODES("int8", "<#,4>"),
     "out_type=int32"},
    {STEPS("{'op': 'conv', 'weight': <3,2,2>}"), FLOATS("<#,2,5>"), ""},
    {STEPS("{'op': 'quantize', 'dtype': 'int8', 'scale': <4>, 'axis': 1}"), FLOATS("<#,4>"), ""},
    {STEPS("{'op': 'simulated_quantize', 'dtype': 'disable'}"), FLOATS("<#,4>"), ""},
    {STEPS("{'op': 'sum', 'inputs': ['input', <2,4>]}," LAYER), FLOATS("<2,4>"), ""},
    {"{'steps': [{'op': 'sum', 'inputs': ['a', 'b'], 'output': 'h'}," LAYER "],"
     " 'outputs': ['h', 'output']}",
     "{'a': <#,4>, 'b': {'dtype': 'int8', 'data': <#,4>, 'scale': 2}}", ""},
    {STEPS("{'op': 'divide', 'input': <1,3,1>, 'other': 'input'}"), FLOATS("<#,1,4>"), ""},
    {STEPS("{'op': 'multiply', 'input': 'a', 'other': 'b'}"), "{'a': <#,4>, 'b': <#,1>}", ""},
    {STEPS(ROW_SUMS ", {'op': 'add', 'other': [2]}, {'op': 'reshape', 'shape': [-1, 1]}"),
     FLOATS("<#,4>"), ""},
    {STEPS("{'op': 'concat', 'inputs': [<2,1>, 'input']}"), FLOATS("<2,4>"), ""},
    {STEPS("{'op': 'transpose', 'axes': [0, 2, 1]}, {'op': 'take', 'indices': [[1], [-2]]},"
           "{'op': 'reshape', 'shape': [0, -1]}"),
     CODES("int8", "<#,2,3>, 'scale': 2"), ""},
    {STEPS("{'op': 'batch_norm', 'running_mean': <2>, 'running_var': <2>}"), FLOATS("<#,2,5>"), ""},
    {CLASSIFIER(LAYER), FLOATS("<#,4>"), "top_k=2"},
    {CLASSIFIER(LAYER ", {'op': 'softmax'}"), FLOATS("<#,4>"), "top_k=3"},
    {CLASSIFIER(LAYER), FLOATS("<#,4>"), "top_k=2&indices=4,0,2"},
    /* A view keeps the indices alive, but only an output is given the shortlist's numbers. */
    {STEPS(LAYER ", {'op': 'top_k', 'k': 2}, " VIEW_OF_INDICES("simulated_quantize")),
     FLOATS("<#,4>"), "indices=4,0,2"},
    {"{'steps': [" LAYER ", {'op': 'top_k', 'k': 2}, " VIEW_OF_INDICES(
         "simulated_dequantize") "], 'outputs': ['output', 'indices']}",
     FLOATS("<#,4>"), "indices=4,0,2"},
    /* Labels need the ranked values, though those are no output. */
    {"{'steps': [" LAYER ", {'op': 'top_k', 'k': 2}], 'outputs': ['indices'],"
     " 'labels': ['a', 'b', 'c', 'd', 'e']}",
     FLOATS("<#,4>"), ""},
};

/*
 * Merges calls, with allocation number `failing` made to fail, and checks their replies. Returns
 * whether it came to that allocation.
 */
static bool merge_and_compare(const q8_model *model, const merge_case *what, long failing)
{
    const char *bodies[CALLS];
    test_call *members[CALLS];
    q8_call *calls[CALLS];
    for (size_t i = 0; i < CALLS; i++) {
        char *body = json(what->body);
        for (char *mark = body; (mark = strchr(mark, '#'));)
            *mark = "213"[i];
        bodies[i] = expanded(body);
        members[i] = planned(model, bodies[i], what->query);
        calls[i] = &members[i]->call;
        ck_assert(q8_call_mergeable_rows(calls[i]) && q8_calls_match(calls[0], calls[i]));
    }

    q8_arena shared = {0};
    q8_passes run = {.arena = &shared};
    fail_allocation_after(failing);
    q8_status status = q8_calls_merge(&run, calls, CALLS, &err);
    if (status == Q8_OK)
        status = q8_passes_finish(&run, &err);
    const bool has_failed = did_allocation_fail();
    ck_assert_msg(status == (has_failed ? Q8_ENOMEM : Q8_OK), "%ld: %s", failing, err.message);
    q8_arena_release(&shared); /* no reply may depend on it */

    for (size_t i = 0; i < CALLS; i++) {
        ck_assert(has_failed || calls[i]->was_merged);
        ASSERT_OK(q8_passes_finish(&members[i]->passes, &err));
        assert_lone_reply(members[i], bodies[i]);
    }
    return has_failed;
}

START_TEST(merged_calls_give_their_lone_replies)
{
    ck_assert(!merge_and_compare(load_model(merges[_i].document), &merges[_i], LONG_MAX));
}
END_TEST

START_TEST(after_a_failed_merge_each_call_gives_its_lone_reply)
{
    const q8_model *model = load_model(merges[_i].document);
    long failing = 0;
    while (merge_and_compare(model, &merges[_i], failing))
        failing++;
    ck_assert_int_gt(failing, CALLS);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *cases = calls_case("merging", &suite);
    tcase_add_loop_test(cases, only_independent_rows_of_one_count_are_mergeable, 0,
                        Q8_LENGTH(row_counts));
    tcase_add_test(cases, calls_match_if_they_differ_only_in_their_rows);
    tcase_add_loop_test(cases, merged_calls_give_their_lone_replies, 0, Q8_LENGTH(merges));
    tcase_add_loop_test(cases, after_a_failed_merge_each_call_gives_its_lone_reply, 0,
                        Q8_LENGTH(merges));
    return suite;
}
