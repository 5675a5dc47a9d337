/* q8d convert --check: the whole model against float32. */
#include <string.h>

#include "proto/model/steps.h"
#include "server/convert/converter.h"

/* The samples as tensors, by the slots of `graph`. A bare array is the first input. */
static q8_status bind_samples(q8_converter *converter, const q8_graph *graph,
                              const q8_body *samples, const q8_tensor ***inputs, q8_error *err)
{
    q8_value members;
    q8_value named;
    Q8_TRY(q8_fields_of_body(&converter->arena, samples, converter->model->inputs.items[0].name,
                             &members, err));
    Q8_TRY(q8_fields_join(&converter->arena, &members, &(q8_value){0}, &named, err));
    *inputs = q8_alloc_zeroed(&converter->arena, graph->slot_count, sizeof(void *), err);
    Q8_TRY_ALLOC(*inputs, err);
    for (size_t i = 0; i < graph->slot_count; i++) {
        const q8_slot *slot = &graph->slots[i];
        if (slot->kind != Q8_SLOT_INPUT)
            continue;
        const q8_value *value = q8_value_member(&named, slot->name);
        if (!value)
            return q8_fail(err, Q8_EMISSING, "there is no tensor for the input '%s'", slot->name);
        Q8_TRY(q8_read_input(&converter->passes, slot, value, &(*inputs)[i], err));
    }
    return q8_passes_finish(&converter->passes, err);
}

/* Leaves one output: the main one, or the scores that a last top_k ranks, as float32. */
static q8_status end_with_scores(q8_graph *graph, q8_error *err)
{
    const size_t scores = q8_graph_scores(graph);
    if (q8_graph_final_ranking(graph))
        graph->step_count--;

    /* The sum of one tensor is its real value. */
    q8_step sum = {.op = &q8_op_sum, .error_prefix = "the output"};
    Q8_TRY(q8_graph_bind(graph, &sum.operands[0], scores, err));
    Q8_TRY(q8_graph_add_step(graph, &sum, NULL, err));
    graph->outputs = (q8_slot_list){0};
    return q8_graph_list_slot(graph, &graph->outputs, sum.results[0], err);
}

static q8_status evaluate(q8_converter *converter, const q8_graph *source, const q8_body *samples,
                          const char *activity, const q8_tensor **scores, q8_error *err)
{
    q8_graph graph;
    q8_plan plan;
    const q8_tensor **inputs;
    Q8_TRY(q8_graph_copy(source, &converter->arena, &graph, err));
    Q8_TRY(end_with_scores(&graph, err));
    Q8_TRY(bind_samples(converter, &graph, samples, &inputs, err));
    Q8_TRY(q8_plan_make(&converter->arena, &converter->engine, &graph, inputs, 1, &plan, err));
    Q8_TRY(q8_plan_start(&plan, &converter->passes,
                         (q8_output_arenas){&converter->arena, &converter->arena}, err));
    *scores = plan.values[graph.outputs.slots[0]];
    return q8_progress_finish(&converter->passes, activity, err);
}

static size_t best_column(const float *row, size_t width)
{
    size_t best = 0;
    for (size_t i = 1; i < width; i++) {
        if (row[i] > row[best])
            best = i;
    }
    return best;
}

static q8_status compare(const q8_tensor *scores, const q8_tensor *expected, q8_output *out,
                         q8_error *err)
{
    const size_t count = q8_tensor_count(scores);
    if (count == 0)
        return q8_fail(err, Q8_ESHAPE, "there are no samples");
    const size_t width = scores->shape.rank ? scores->shape.dims[scores->shape.rank - 1] : 1;
    const size_t rows = count / width;
    q8_difference difference = {0};
    size_t agreeing = 0;
    for (size_t row = 0; row < rows; row++) {
        const float *ours = (const float *)scores->data + row * width;
        const float *theirs = (const float *)expected->data + row * width;
        for (size_t i = 0; i < width; i++)
            q8_difference_add(&difference, ours[i], theirs[i]);
        if (!isfinite(difference.error_squares))
            return q8_fail(err, Q8_EINVAL, "row %zu gives NaN or infinity", row);
        agreeing += best_column(ours, width) == best_column(theirs, width);
    }
    q8_output_printf(out, "\nAgainst float32, over %zu row%s:\n", rows, rows == 1 ? "" : "s");
    q8_output_printf(out, "  error               %.3f%%\n", q8_difference_percent(&difference));
    q8_output_printf(out, "  largest difference  %.3g\n", difference.largest);
    if (width > 1)
        q8_output_printf(out, "  top-1 agreement     %.2f%% (%zu of %zu)\n",
                         100.0 * (double)agreeing / (double)rows, agreeing, rows);
    return Q8_OK;
}

q8_status q8_convert_check(q8_converter *converter, const q8_body *samples, q8_output *out,
                           q8_error *err)
{
    if (converter->model->outputs.count == 0)
        return q8_fail(err, Q8_EINVAL, "a set of weights cannot be run; name its --layers");
    if (converter->model->inputs.count == 0)
        return q8_fail(err, Q8_EINVAL, "the model has no inputs");
    const q8_tensor *scores;
    const q8_tensor *expected;
    Q8_TRY(q8_graph_use_floats(&converter->original, err));
    Q8_TRY(evaluate(converter, &converter->model->graph, samples, "Running in int8", &scores, err));
    Q8_TRY(
        evaluate(converter, &converter->original, samples, "Running in float32", &expected, err));
    Q8_TRY(compare(scores, expected, out, err));
    if (converter->model->warnings.count)
        q8_output_text(out, "These figures do not show that the model is right: they measure only "
                            "rounding,\nand both runs share what the warnings below describe.\n");
    else if (converter->notes.dropped_count)
        q8_output_text(out, "These figures measure only rounding: both runs lack the dropped "
                            "tensors.\n");
    return Q8_OK;
}
