/* Checking graphs before any request, and planning their runs. */
#include "calls_rig.h"
#include "kernels/graph/signature.h"
#include "ops_rig.h"

#define ANY Q8_ANY_LENGTH
#define LINEAR(shape) "{'op': 'linear', 'weight': " shape "}"
#define RELU "{'op': 'relu'}"
/* A view of its input. */
#define VIEW(more) "{'op': 'simulated_quantize', 'dtype': 'disable'" more "}"

static q8_graph *graph_of(const char *steps)
{
    return read_graph(TEXT("{'steps': [%s]}", steps));
}

/* The last slot of that name. */
static size_t slot_named(const q8_graph *graph, const char *name)
{
    size_t slot = graph->slot_count - 1;
    while (slot && strcmp(graph->slots[slot].name, name) != 0)
        slot--;
    ck_assert_str_eq(graph->slots[slot].name, name);
    return slot;
}

/* ---- Checking ---- */

static q8_tensor_spec *specs;

static q8_status check(const q8_graph *graph, bool was_accepted)
{
    Q8_TRY(q8_graph_check(graph, q8_isa_usable(0), was_accepted, &passes, &specs, &err));
    return q8_passes_finish(&passes, &err);
}

/* Such as "float32 ? 4". */
static const char *spec_text(const q8_graph *graph, const char *name)
{
    const q8_tensor_spec *found = &specs[slot_named(graph, name)];
    const char *text = q8_dtype_name(found->dtype);
    for (int axis = 0; axis < found->shape.rank; axis++) {
        const size_t length = found->shape.dims[axis];
        text = length == ANY ? TEXT("%s ?", text) : TEXT("%s %zu", text, length);
    }
    return text;
}

static const struct {
    const char *steps, *input, *output;
} inferences[] = {
    {RELU, "float32 ? ?", "float32 ? ?"},
    {LINEAR("<3,4>") "," RELU "," LINEAR("<2,3>"), "float32 ? 4", "float32 ? 2"},
    {RELU "," RELU "," LINEAR("<3,4>"), "float32 ? 4", "float32 ? 3"},
    {LINEAR("<3,4>, 'out_type': 'uint8', 'out_scale': 2"), "float32 ? 4", "uint8 ? 3"},
    {"{'op': 'dequantize'}," LINEAR("<3,4>"), "int8 ? 4", "float32 ? 3"},
    {LINEAR("<3,12>, 'flatten': true"), "float32 ? 12", "float32 ? 3"},
    {"{'op': 'conv', 'weight': <4,3,2,2>}", "float32 ? 3 ? ?", "float32 ? 4 ? ?"},
    {"{'op': 'conv', 'weight': <4,3,2>, 'groups': 2}", "float32 ? 6 ?", "float32 ? 4 ?"},
    {"{'op': 'conv', 'weight': <4,3,2,2>}," LINEAR("<5,16>, 'flatten': true"), "float32 ? 3 ? ?",
     "float32 ? 5"},
    {"{'op': 'standardize', 'mean': 1, 'std': <5>}", "float32 ? 5", "float32 ? 5"},
    {"{'op': 'standardize', 'mean': 1}", "float32 ? ?", "float32 ? ?"},
    {"{'op': 'layer_norm', 'bias': <6>}", "float32 ? 6", "float32 ? 6"},
    {"{'op': 'sum', 'inputs': ['input', <2,3>]}", "float32 2 3", "float32 2 3"},
    {LINEAR("<9,4>, 'indices': [0, 5]"), "float32 ? 4", "float32 ? 2"},
};

START_TEST(specs_are_inferred_from_the_constants)
{
    const q8_graph *graph = graph_of(inferences[_i].steps);
    ASSERT_OK(check(graph, false));
    ck_assert_str_eq(spec_text(graph, "input"), inferences[_i].input);
    ck_assert_str_eq(spec_text(graph, "output"), inferences[_i].output);
}
END_TEST

START_TEST(an_input_of_indices_is_a_list)
{
    const q8_graph *graph = read_graph(
        "{'inputs': ['input', 'rows'], 'steps': [" LINEAR("<9,4>, 'indices': 'rows'") "]}");
    ASSERT_OK(check(graph, false));
    ck_assert_str_eq(spec_text(graph, "rows"), "int32 ?");
    ck_assert_str_eq(spec_text(graph, "output"), "float32 ? ?");
}
END_TEST

static const struct {
    const char *steps, *place;
} mismatches[] = {
    {LINEAR("<3,4>") "," RELU "," LINEAR("<2,5>"), "step 3 (linear): weight: has 5 columns"},
    {LINEAR("<3,4>") ", {'op': 'layer_norm', 'weight': <4>}", "step 2 (layer_norm): weight"},
    {LINEAR("<3,4>, 'bias': <4>"), "step 1 (linear): bias"},
    {LINEAR("<3,4>, 'output': 'h'") ", {'op': 'sum', 'inputs': ['input', 'h']}",
     "step 2 (sum): 'input' has 4 values per row, but 'h' has 3"},
    {"{'op': 'conv', 'weight': <4,3,2>}, {'op': 'conv', 'weight': <2,5,2>}", "step 2 (conv)"},
};

START_TEST(a_mismatch_names_its_step_unless_the_graph_was_accepted)
{
    const q8_graph *graph = graph_of(mismatches[_i].steps);
    assert_failure(check(graph, false), Q8_ESHAPE, mismatches[_i].place);
    ASSERT_OK(check(graph, true));
    ck_assert_int_eq(specs[slot_named(graph, "input")].dtype, Q8_FLOAT32);
}
END_TEST

static q8_status check_declared(q8_graph *graph, q8_dtype dtype, q8_shape shape, bool was_accepted)
{
    const q8_tensor_spec declared = {.dtype = dtype, .shape = shape};
    graph->slots[slot_named(graph, "input")].spec =
        q8_copy(&arena, &declared, sizeof declared, &err);
    return check(graph, was_accepted);
}

START_TEST(a_declared_spec_is_kept_and_carried_forward)
{
    q8_graph *graph = graph_of(RELU "," LINEAR("<3,4>") ", {'op': 'top_k', 'k': 2}");
    ASSERT_OK(check_declared(graph, Q8_FLOAT32, SHAPE(ANY, 7, 4), false));
    ck_assert_str_eq(spec_text(graph, "input"), "float32 ? 7 4");
    ck_assert_str_eq(spec_text(graph, "output"), "float32 ? 7 3");
    ck_assert_str_eq(spec_text(graph, "indices"), "int32 ? 7 2");
}
END_TEST

START_TEST(open_lengths_of_a_declared_spec_fit_what_a_step_asks)
{
    const struct {
        const char *steps;
        q8_shape shape;
        const char *output;
    } cases[] = {
        {"{'op': 'add', 'other': <4>}", SHAPE(ANY, ANY), "float32 ? 4"},
        {"{'op': 'add', 'other': <5,1,1>}", SHAPE(ANY, 4), "float32 5 ? 4"},
        {"{'op': 'concat', 'inputs': ['input', <2,3>]}", SHAPE(ANY, ANY), "float32 2 ?"},
        {"{'op': 'concat', 'inputs': ['input', 'input'], 'axis': 1}", SHAPE(ANY, 4), "float32 ? 8"},
        {"{'op': 'take', 'indices': 9, 'axis': 1}", SHAPE(ANY, ANY, 4), "float32 ? 4"},
        {"{'op': 'reshape', 'shape': [-1, 4]}", SHAPE(ANY, 6), "float32 ? 4"},
        {"{'op': 'reshape', 'shape': [0, -1]}", SHAPE(ANY, 2, 3), "float32 ? 6"},
        {"{'op': 'transpose'}", SHAPE(ANY, 2, 3), "float32 3 2 ?"},
        {"{'op': 'reduce', 'mode': 'l2', 'axis': 1}", SHAPE(ANY, ANY, 3), "float32 ? 3"},
    };
    for (size_t i = 0; i < Q8_LENGTH(cases); i++) {
        q8_graph *graph = graph_of(cases[i].steps);
        ASSERT_OK(check_declared(graph, Q8_FLOAT32, cases[i].shape, false));
        ck_assert_str_eq(spec_text(graph, "output"), cases[i].output);
    }
}
END_TEST

/* Some request could get past each of these graphs, but not the declared one. */
START_TEST(with_a_declared_spec_every_failure_counts)
{
    const struct {
        const char *steps;
        q8_shape shape;
        q8_status status;
    } cases[] = {
        {LINEAR("<3,4>"), SHAPE(ANY, 5), Q8_ESHAPE},
        {"{'op': 'nchw_to_nhwc'}", SHAPE(ANY, 5), Q8_ESHAPE},
        {"{'op': 'dequantize'}", SHAPE(ANY, 5), Q8_EMISSING},
    };
    for (size_t i = 0; i < Q8_LENGTH(cases); i++) {
        q8_graph *graph = graph_of(cases[i].steps);
        ASSERT_OK(check(graph, false));
        assert_failure(check_declared(graph, Q8_FLOAT32, cases[i].shape, false), cases[i].status,
                       "step 1");
        ASSERT_OK(check_declared(graph, Q8_FLOAT32, cases[i].shape, true));
    }
}
END_TEST

/* ---- Planning ---- */

/* Every input of the graph is `input`. */
static q8_status try_plan(const q8_graph *graph, const q8_tensor *input, q8_plan *plan)
{
    const q8_tensor **inputs = q8_alloc(&arena, graph->slot_count * sizeof(void *), &err);
    for (size_t slot = 0; slot < graph->slot_count; slot++)
        inputs[slot] = input;
    return q8_plan_make(&arena, &test_runtime()->engine, graph, inputs, 1, plan, &err);
}

static q8_plan plan_of(const q8_graph *graph, const q8_tensor *input)
{
    q8_plan plan;
    ASSERT_OK(try_plan(graph, input, &plan));
    return plan;
}

static q8_plan run_graph(const q8_graph *graph, const q8_tensor *input)
{
    q8_plan plan = plan_of(graph, input);
    ASSERT_OK(q8_plan_start(&plan, &passes, (q8_output_arenas){&arena, &arena}, &err));
    ASSERT_OK(q8_passes_finish(&passes, &err));
    return plan;
}

static const q8_tensor *value_of(const q8_plan *plan, const char *name)
{
    return plan->values[slot_named(plan->graph, name)];
}

START_TEST(a_plan_needs_no_data_and_takes_no_memory_for_the_run)
{
    const size_t rows = (size_t)1 << 24;
    const q8_graph *graph = &load_model("{'steps': [" LINEAR("<30,40>") "," RELU "]}")->graph;
    const size_t used = arena.used;
    const q8_plan plan = plan_of(graph, spec(Q8_FLOAT32, SHAPE(rows, 2, 40)));
    ck_assert_uint_lt(arena.used - used, 1 << 20);

    const q8_tensor *output = value_of(&plan, "output");
    ck_assert(q8_shape_equal(&output->shape, &SHAPE(rows, 2, 30)));
    ck_assert_ptr_null(output->data);
    /* The multiply-adds, and the elements into and out of each step. */
    ck_assert_uint_eq(plan.work, rows * 2 * (30 * 40 + (40 + 30) + (30 + 30)));
    ck_assert_uint_ge(plan.memory, 2 * q8_tensor_bytes(output));
    ck_assert_uint_lt(plan.memory, 3 * q8_tensor_bytes(output));

    assert_failure(try_plan(graph, spec(Q8_FLOAT32, SHAPE(2, 41)), &(q8_plan){0}), Q8_ESHAPE,
                   "step 1 (linear)");
}
END_TEST

START_TEST(intermediates_take_turns_in_their_memory)
{
#define NEXT(more) "{'op': 'standardize', 'mean': -1" more "}"
    const q8_tensor *input = noise(Q8_FLOAT32, SHAPE(64, 64));
    const size_t bytes = q8_tensor_bytes(input);
    const char *chain = NEXT(", 'output': 'first'");
    for (int i = 0; i < 8; i++)
        chain = TEXT("%s," NEXT(", 'output': 'last'"), chain);
    const q8_plan plain = plan_of(graph_of(chain), input);
    ck_assert_uint_eq(plain.shared_bytes / bytes, 2);
    ck_assert_uint_eq(plain.memory / bytes, 3);

    /* One that a late step reads keeps its place. */
    const q8_plan residual =
        run_graph(graph_of(TEXT("%s, {'op': 'sum', 'inputs': ['first', 'last']}", chain)), input);
    ck_assert_uint_eq(residual.shared_bytes / bytes, 3);
    const float *in = input->data;
    const float *out = value_of(&residual, "output")->data;
    for (size_t i = 0; i < q8_tensor_count(input); i += 61)
        ck_assert_float_eq_tol(out[i], 2 * in[i] + 10, 1e-4F);
}
END_TEST

START_TEST(limits_admit_a_run_that_just_fits)
{
    const q8_graph *graph = graph_of(RELU "," RELU);
    const q8_plan plan = plan_of(graph, spec(Q8_FLOAT32, SHAPE(8, 8)));
    q8_engine engine = {.max_work = {plan.work, "--work"},
                        .max_memory = {plan.memory + 5, "--memory"}};
    ASSERT_OK(q8_plan_check_limits(&plan, &engine, 5, &err));
    assert_failure(q8_plan_check_limits(&plan, &engine, 6, &err), Q8_ETOOLARGE, "--memory");
    engine.max_work.value--;
    assert_failure(q8_plan_check_limits(&plan, &engine, 0, &err), Q8_ETOOLARGE, "--work");

    /* Sizes saturate. */
    const q8_plan huge = plan_of(graph, spec(Q8_FLOAT32, SHAPE(SIZE_MAX / 4 + 1, 4)));
    ASSERT_OK(q8_plan_check_limits(&huge, &(q8_engine){0}, 0, &err));
    assert_failure(q8_plan_check_limits(&huge, &engine, 0, &err), Q8_ETOOLARGE, "takes over");
    engine.max_work.value = 0;
    assert_failure(q8_plan_check_limits(&huge, &engine, 1, &err), Q8_ETOOLARGE, "need over");
}
END_TEST

static const struct {
    const char *document;
    q8_stacking stacking;
} stackings[] = {
    {"{'steps': [" LINEAR("<3,4>") ", {'op': 'softmax'}, {'op': 'top_k', 'k': 1}]}", Q8_STACK_ROWS},
    {"{'steps': [{'op': 'sum', 'inputs': ['input', <2,4>]}]}", Q8_STACK_ROWS},
    {"{'steps': [{'op': 'quantize', 'dtype': 'int8', 'scale': <4>, 'axis': 1}]}", Q8_STACK_ROWS},
    /* A scale for each row, or one that all rows decide. */
    {"{'steps': [{'op': 'quantize', 'dtype': 'int8', 'scale': <2>, 'axis': 0}]}", Q8_STACK_NEVER},
    {"{'steps': [{'op': 'quantize', 'dtype': 'int8'}," RELU "]}", Q8_STACK_NEVER},
    {"{'steps': [" RELU "," LINEAR("<3,4>, 'input_scaling': 'tensor'") "]}", Q8_STACK_NEVER},
    /* An input that is no data, and an output that is no result. */
    {"{'inputs': ['input', 'w'], 'steps': [" LINEAR("'w'") "]}", Q8_STACK_NEVER},
    {"{'steps': [" RELU "], 'outputs': ['input', 'output']}", Q8_STACK_NEVER},
};

START_TEST(rows_stack_only_if_they_are_independent)
{
    const q8_plan plan = plan_of(read_graph(stackings[_i].document), spec(Q8_FLOAT32, SHAPE(2, 4)));
    ck_assert_int_eq(plan.stacking, stackings[_i].stacking);
}
END_TEST

static q8_status plan_sequences(q8_node *node, q8_error *failure)
{
    Q8_TRY(q8_op_copy.plan(node, failure));
    node->stacking = Q8_STACK_SEQUENCES;
    return Q8_OK;
}

START_TEST(a_plan_stacks_as_its_strictest_step_does)
{
    const q8_op_def over_sequences = {
        .name = "scan", .args = q8_op_copy.args, .outputs = {"output"}, .plan = plan_sequences};
    const q8_tensor *input = spec(Q8_FLOAT32, SHAPE(2, 4));
    q8_graph *graph = graph_of(RELU "," RELU "," RELU);
    graph->steps[1].op = &over_sequences;
    ck_assert_int_eq(plan_of(graph, input).stacking, Q8_STACK_SEQUENCES);
    graph->steps[0].op = &q8_op_maxabsolute;
    ck_assert_int_eq(plan_of(graph, input).stacking, Q8_STACK_NEVER);
}
END_TEST

START_TEST(a_view_of_an_input_copies_nothing)
{
    const q8_tensor *input = noise(Q8_FLOAT32, SHAPE(64, 64));
    const q8_plan plan = run_graph(graph_of(VIEW("") "," VIEW("")), input);
    ck_assert_ptr_eq(value_of(&plan, "output")->data, input->data);
    ck_assert_uint_eq(plan.memory, 0);
}
END_TEST

/* Two views of "h", then steps that would take over its memory if that were free. */
START_TEST(a_view_keeps_what_it_looks_at_alive)
{
#define VIEWED "{'op': 'tanh', 'output': 'h'}," VIEW("") "," VIEW(", 'output': 'view'")
#define OTHERS "{'op': 'sigmoid', 'input': 'input'}," RELU "," RELU "," RELU
    const q8_tensor *input = noise(Q8_FLOAT32, SHAPE(64, 64));
    const q8_plan alone = run_graph(graph_of("{'op': 'tanh'}"), input);
    const q8_tensor *expected = value_of(&alone, "output");

    const q8_plan kept = run_graph(
        read_graph("{'steps': [" VIEWED "," OTHERS "], 'outputs': ['view', 'output']}"), input);
    ck_assert_ptr_eq(value_of(&kept, "view")->data, value_of(&kept, "h")->data);
    assert_same_tensor(value_of(&kept, "view"), expected, "an output");

    const q8_plan read =
        run_graph(graph_of(VIEWED "," OTHERS ", {'op': 'sum', 'inputs': ['view']}"), input);
    assert_same_tensor(value_of(&read, "output"), expected, "an intermediate");
}
END_TEST

START_TEST(a_view_keeps_its_converted_argument_alive)
{
    const q8_tensor *codes = quantized(noise(Q8_INT8, SHAPE(64, 64)), Q8_NO_AXIS);
    const q8_plan alone = run_graph(graph_of("{'op': 'dequantize'}"), codes);
    const q8_plan plan = run_graph(
        read_graph("{'steps': [" VIEW(", 'output': 'view'") "," OTHERS "], 'outputs': ['view']}"),
        codes);
    assert_same_tensor(value_of(&plan, "view"), value_of(&alone, "output"), "the view");
}
END_TEST

START_TEST(a_layer_fused_with_its_ranking_gives_the_same_values)
{
    const q8_tensor *input = noise(Q8_FLOAT32, SHAPE(32, 4));
    q8_graph *graph = graph_of(
        RELU "," LINEAR("<2500,4>, 'bias': <2500>, 'output': 'scores'") ","
                                                                        "{'op': 'top_k', 'k': 5}");
    const q8_plan fused = run_graph(graph, input);
    ck_assert_ptr_null(q8_plan_node(&fused, 1)->op);
    ck_assert_ptr_eq(q8_plan_node(&fused, 2)->op, q8_op_linear.with_ranking);

    /* Scores that are kept cannot be fused away. */
    ASSERT_OK(q8_graph_list_slot(graph, &graph->retained, slot_named(graph, "scores"), &err));
    const q8_plan apart = run_graph(graph, input);
    ck_assert_ptr_eq(q8_plan_node(&apart, 1)->op, &q8_op_linear);
    ck_assert_uint_lt(fused.memory, apart.memory);
    assert_same_tensor(value_of(&fused, "values"), value_of(&apart, "values"), "values");
    assert_same_tensor(value_of(&fused, "indices"), value_of(&apart, "indices"), "indices");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *cases = calls_case("planner", &suite);
    tcase_add_checked_fixture(cases, NULL, rig_release);
    tcase_add_loop_test(cases, specs_are_inferred_from_the_constants, 0, Q8_LENGTH(inferences));
    tcase_add_test(cases, an_input_of_indices_is_a_list);
    tcase_add_loop_test(cases, a_mismatch_names_its_step_unless_the_graph_was_accepted, 0,
                        Q8_LENGTH(mismatches));
    tcase_add_test(cases, a_declared_spec_is_kept_and_carried_forward);
    tcase_add_test(cases, open_lengths_of_a_declared_spec_fit_what_a_step_asks);
    tcase_add_test(cases, with_a_declared_spec_every_failure_counts);
    tcase_add_test(cases, a_plan_needs_no_data_and_takes_no_memory_for_the_run);
    tcase_add_test(cases, intermediates_take_turns_in_their_memory);
    tcase_add_test(cases, limits_admit_a_run_that_just_fits);
    tcase_add_loop_test(cases, rows_stack_only_if_they_are_independent, 0, Q8_LENGTH(stackings));
    tcase_add_test(cases, a_plan_stacks_as_its_strictest_step_does);
    tcase_add_test(cases, a_view_of_an_input_copies_nothing);
    tcase_add_test(cases, a_view_keeps_what_it_looks_at_alive);
    tcase_add_test(cases, a_view_keeps_its_converted_argument_alive);
    tcase_add_test(cases, a_layer_fused_with_its_ranking_gives_the_same_values);
    return suite;
}
