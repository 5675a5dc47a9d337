/* The BYTES outputs of the Open Inference Protocol: classifications, and the labels of top_k. */
#include <stdio.h>
#include <string.h>

#include "proto/api/v2.h"

enum {
    LONGEST_PREFIX = sizeof "-340282346638528859811704183484516925440.000000:2147483647:",
    PUNCTUATION = 4, /* a length, or quotes and a comma */
    ELEMENT_NS = 300,
};

static q8_status check_rankable(const q8_call *call, const q8_tensor *scores, q8_error *err)
{
    const q8_graph *graph = &call->graph;
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        for (size_t result = 0; result < q8_op_output_count(step->op); result++) {
            if (call->plan.values[step->results[result]] != scores)
                continue;
            if (step->op == &q8_op_top_k)
                return q8_fail(err, Q8_EINVAL, "top_k has already ranked this output");
            if (q8_step_is_layer(step) && q8_step_gives_int32(step))
                return q8_fail(err, Q8_EINVAL, "cannot rank int32 sums, which lack their scales");
        }
    }
    return Q8_OK;
}

/* A graph of one top_k step, whose input is slot 0. */
static q8_status build_ranking(q8_graph *graph, size_t count, q8_error *err)
{
    const int32_t k = (int32_t)q8_min(count, INT32_MAX);
    const q8_tensor scalar = {.dtype = Q8_INT32,
                              .data = q8_copy(graph->arena, &k, sizeof k, err),
                              .qparams.axis = Q8_NO_AXIS};
    const q8_tensor *kept = scalar.data ? q8_copy(graph->arena, &scalar, sizeof scalar, err) : NULL;
    if (!kept)
        return q8_failure(err);
    q8_step step = {.op = &q8_op_top_k, .place = "top_k"};
    size_t input;
    Q8_TRY(
        q8_graph_add_slot(graph, (q8_slot){.name = "scores", .kind = Q8_SLOT_INPUT}, &input, err));
    Q8_TRY(q8_graph_bind(graph, q8_step_operand(&step, "input"), input, err));
    Q8_TRY(q8_graph_bind_constant(graph, q8_step_operand(&step, "k"), "k", Q8_NAME_LITERAL, kept,
                                  err));
    Q8_TRY(q8_graph_add_step(graph, &step, NULL, err));
    graph->outputs = (q8_slot_list){graph->steps[0].results, 2};
    return Q8_OK;
}

/* Of the outputs, only the main one is given labels. */
static q8_status find_classes(const q8_call *call, const q8_tensor *scores, q8_classes *classes,
                              q8_error *err)
{
    size_t output = 0;
    while (q8_call_output(call, output) != scores)
        output++;
    const size_t slot = call->graph.outputs.slots[output];
    Q8_TRY(q8_classes_of(call, slot, classes, err));
    if (slot != q8_graph_main_output(&call->graph))
        classes->labels = (q8_labels){0};
    if (call->options.indices && classes->labels.count && !classes->shortlist)
        return q8_fail(err, Q8_EINVAL, "the columns of this output are not those of `indices`");
    return Q8_OK;
}

q8_status q8_v2_classes_plan(const q8_call *call, const q8_tensor *scores, size_t count,
                             q8_v2_classes *classes, q8_error *err)
{
    q8_graph *graph = &classes->graph;
    graph->arena = call->work->arena;
    Q8_TRY(check_rankable(call, scores, err));
    Q8_TRY(build_ranking(graph, count, err));
    classes->scores = scores;
    Q8_TRY(q8_plan_make(graph->arena, &call->runtime->engine, graph, &classes->scores,
                        &classes->plan, err));
    classes->values = classes->plan.values[graph->outputs.slots[0]];
    classes->indices = classes->plan.values[graph->outputs.slots[1]];
    return find_classes(call, scores, &classes->classes, err);
}

size_t q8_v2_classes_bound(const q8_v2_classes *classes)
{
    const size_t element =
        LONGEST_PREFIX + classes->classes.labels.longest * Q8_LONGEST_ESCAPE + PUNCTUATION;
    return q8_add(q8_mul(q8_tensor_count(classes->indices), element), classes->plan.memory);
}

/* Puts element `i` in `text`. Values have six decimals, as Triton's have. */
static q8_status print_element(const q8_v2_classes *classes, size_t i, char *text, q8_error *err)
{
    const q8_tensor *shortlist = classes->classes.shortlist;
    const float value = ((const float *)classes->values->data)[i];
    size_t index = (size_t)((const int32_t *)classes->indices->data)[i];
    /* The indices of the call's own top_k count in the full layer already. */
    if (shortlist && classes->scores)
        index = (size_t)((const int32_t *)shortlist->data)[index];
    const char *label = NULL;
    Q8_TRY(q8_class_label(&classes->classes, index, value, &label, err));
    if (classes->scores)
        text += snprintf(text, LONGEST_PREFIX, "%f:%zu%s", (double)value, index,
                         classes->classes.labels.count ? ":" : "");
    stpcpy(text, label ? label : "");
    return Q8_OK;
}

static q8_status write_elements(void *context, size_t begin, size_t end, void *scratch,
                                q8_error *err)
{
    q8_v2_classes *classes = context;
    q8_output *out = &classes->data;
    for (size_t i = begin; i < end; i++) {
        Q8_TRY(print_element(classes, i, scratch, err));
        if (classes->is_binary) {
            q8_output_bytes(out, &(uint32_t){(uint32_t)strlen(scratch)}, sizeof(uint32_t));
            q8_output_text(out, scratch);
        } else {
            q8_output_text(out, i ? "," : "");
            q8_output_json_string(out, scratch);
        }
    }
    return q8_output_status(out, err);
}

q8_status q8_v2_classes_write(q8_work *work, q8_v2_classes *classes, q8_error *err)
{
    q8_arena *arena = classes->data.arena = work->arena;
    if (classes->scores)
        Q8_TRY(q8_plan_start(&classes->plan, work, (q8_output_arenas){arena, arena}, err));
    const size_t count = q8_tensor_count(classes->indices);
    const q8_pass pass = {.run = write_elements,
                          .context = classes,
                          .tiles = count,
                          .cost_ns = q8_mul(count, ELEMENT_NS + classes->classes.labels.longest),
                          .scratch_bytes = LONGEST_PREFIX + classes->classes.labels.longest,
                          .is_serial = true};
    return q8_work_add(work, &pass, err);
}
