/* Runs the samples of --check through a graph. */
#include "kernels/graph/compile.h"
#include "proto/model/input_types.h"
#include "proto/model/steps.h"
#include "server/convert/check.h"

static q8_status refuse_missing(const char *input, const q8_value *samples, q8_error *err)
{
    q8_name_list names = {0};
    for (size_t i = 0; i < samples->count; i++)
        q8_name_list_add(&names, samples->items[i].key);
    return q8_fail(err, Q8_EMISSING, "there is no tensor for the input '%s'; the file holds %s",
                   input, samples->count ? names.text : "nothing");
}

/*
 * The samples as tensors, by the slots of `graph`. A bare array is the first input, and a lone one
 * of any name is the only input.
 */
static q8_status bind_samples(const q8_converter *converter, q8_passes *passes,
                              const q8_graph *graph, const q8_body *samples,
                              const q8_tensor ***inputs, q8_error *err)
{
    q8_value members;
    q8_value named;
    Q8_TRY(q8_fields_of_body(passes->arena, samples, converter->model->inputs.items[0].name,
                             &members, err));
    Q8_TRY(q8_fields_join(passes->arena, &members, &(q8_value){0}, &named, err));
    const bool is_lone = named.count == 1 && converter->model->inputs.count == 1;
    *inputs = q8_alloc_zeroed(passes->arena, graph->slot_count, sizeof(void *), err);
    Q8_TRY_ALLOC(*inputs, err);
    for (size_t i = 0; i < graph->slot_count; i++) {
        const q8_slot *slot = &graph->slots[i];
        if (slot->kind != Q8_SLOT_INPUT)
            continue;
        const q8_value *value = is_lone ? &named.items[0] : q8_value_member(&named, slot->name);
        if (!value)
            return refuse_missing(slot->name, &named, err);
        Q8_TRY(q8_read_input(passes, slot, value, &(*inputs)[i], err));
    }
    Q8_TRY(q8_check_ties(graph, *inputs, passes->arena, err));
    return q8_passes_finish(passes, err);
}

q8_status q8_scores_graph(const q8_graph *source, q8_arena *arena, q8_graph *graph, q8_error *err)
{
    Q8_TRY(q8_graph_copy(source, arena, graph, err));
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

q8_status q8_convert_compile(const q8_converter *converter, q8_graph *graph, q8_error *err)
{
    q8_passes passes = {.arena = graph->arena};
    q8_graph source = *graph;
    const q8_compile_options options = {.scaling = converter->scaling};
    Q8_TRY(
        q8_graph_compile(&passes, &converter->engine, &source, options, source.arena, graph, err));
    return q8_progress_finish(&passes, "Preparing the check", err);
}

q8_status q8_convert_run(const q8_converter *converter, const q8_graph *graph,
                         const q8_body *samples, const char *activity, const q8_tensor ***outputs,
                         q8_error *err)
{
    q8_arena *arena = graph->arena;
    q8_passes passes = {.arena = arena};
    q8_plan plan;
    const q8_tensor **inputs;
    Q8_TRY(bind_samples(converter, &passes, graph, samples, &inputs, err));
    Q8_TRY(q8_plan_make(arena, &converter->engine, graph, inputs, 1, &plan, err));
    Q8_TRY(q8_plan_start(&plan, &passes, (q8_output_arenas){arena, arena}, err));
    *outputs = q8_alloc(arena, graph->outputs.count * sizeof(void *), err);
    Q8_TRY_ALLOC(*outputs, err);
    for (size_t i = 0; i < graph->outputs.count; i++)
        (*outputs)[i] = plan.values[graph->outputs.slots[i]];
    return q8_progress_finish(&passes, activity, err);
}
