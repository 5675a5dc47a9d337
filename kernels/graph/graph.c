#include "kernels/graph/graph.h"

#include <string.h>

bool q8_step_is_layer(const q8_step *step)
{
    return step->op == &q8_op_linear || step->op == &q8_op_fully_connected;
}

q8_step *q8_graph_last_layer(const q8_graph *graph)
{
    for (size_t i = graph->step_count; i-- > 0;) {
        if (q8_step_is_layer(&graph->steps[i]))
            return &graph->steps[i];
    }
    return NULL;
}

size_t q8_graph_main_output(const q8_graph *graph)
{
    for (size_t i = 1; i < graph->outputs.count; i++) {
        if (strcmp(graph->slots[graph->outputs.slots[i]].name, "output") == 0)
            return graph->outputs.slots[i];
    }
    return graph->outputs.slots[0];
}

size_t q8_graph_scores(const q8_graph *graph)
{
    const q8_step *last = q8_graph_last_step(graph);
    return last && last->op == &q8_op_top_k ? q8_step_slot(last, "input")
                                            : q8_graph_main_output(graph);
}

q8_operand *q8_step_operand(const q8_step *step, const char *name)
{
    const int index = q8_op_arg_index(step->op, name);
    return index < 0 ? NULL : (q8_operand *)&step->operands[index];
}

size_t q8_step_slot(const q8_step *step, const char *name)
{
    const q8_operand *operand = q8_step_operand(step, name);
    return operand && operand->count == 1 ? operand->slots[0] : Q8_NONE;
}

const q8_tensor *q8_step_constant(const q8_graph *graph, const q8_step *step, const char *name)
{
    const size_t slot = q8_step_slot(step, name);
    return slot == Q8_NONE ? NULL : graph->slots[slot].tensor;
}

bool q8_step_gives_int32(const q8_step *step)
{
    const q8_operand *out_type = q8_step_operand(step, "out_type");
    return out_type && out_type->is_given && out_type->word == Q8_INT32;
}

q8_status q8_graph_add_slot(q8_graph *graph, q8_slot slot, size_t *index, q8_error *err)
{
    q8_slot *slots = q8_grow(graph->arena, graph->slots, graph->slot_count, &graph->slot_capacity,
                             sizeof slot, err);
    if (!slots)
        return q8_failure(err);
    graph->slots = slots;
    *index = graph->slot_count++;
    slots[*index] = slot;
    return Q8_OK;
}

q8_status q8_graph_bind(q8_graph *graph, q8_operand *operand, size_t slot, q8_error *err)
{
    const size_t *slots = q8_copy(graph->arena, &slot, sizeof slot, err);
    if (!slots)
        return q8_failure(err);
    *operand = (q8_operand){.is_given = true, .slots = slots, .count = 1};
    return Q8_OK;
}

q8_status q8_graph_bind_constant(q8_graph *graph, q8_operand *operand, const char *name,
                                 q8_naming naming, const q8_tensor *tensor, q8_error *err)
{
    const q8_slot constant = {
        .name = name, .kind = Q8_SLOT_CONSTANT, .naming = naming, .tensor = tensor};
    size_t slot;
    Q8_TRY(q8_graph_add_slot(graph, constant, &slot, err));
    return q8_graph_bind(graph, operand, slot, err);
}

q8_status q8_graph_append_step(q8_graph *graph, const q8_step *step, q8_error *err)
{
    q8_step *steps = q8_grow(graph->arena, graph->steps, graph->step_count, &graph->step_capacity,
                             sizeof *step, err);
    if (!steps)
        return q8_failure(err);
    graph->steps = steps;
    steps[graph->step_count++] = *step;
    return Q8_OK;
}

q8_status q8_graph_add_step(q8_graph *graph, q8_step *step, const char *const *names, q8_error *err)
{
    for (size_t i = 0; i < q8_op_output_count(step->op); i++) {
        const q8_slot result = {.name = names ? names[i] : step->op->outputs[i],
                                .kind = Q8_SLOT_RESULT,
                                .naming = Q8_NAME_DERIVED};
        Q8_TRY(q8_graph_add_slot(graph, result, &step->results[i], err));
    }
    return q8_graph_append_step(graph, step, err);
}

q8_status q8_graph_copy(const q8_graph *graph, q8_arena *arena, q8_graph *copy, q8_error *err)
{
    *copy = *graph;
    copy->arena = arena;
    copy->slot_capacity = graph->slot_count;
    copy->step_capacity = graph->step_count;
    copy->slots = q8_copy(arena, graph->slots, graph->slot_count * sizeof(q8_slot), err);
    copy->steps = q8_copy(arena, graph->steps, graph->step_count * sizeof(q8_step), err);
    copy->outputs.slots =
        q8_copy(arena, graph->outputs.slots, graph->outputs.count * sizeof(size_t), err);
    return copy->slots && copy->steps && copy->outputs.slots ? Q8_OK : q8_failure(err);
}

size_t *q8_graph_last_uses(const q8_graph *graph, q8_arena *arena, q8_error *err)
{
    size_t *last_uses = q8_alloc(arena, graph->slot_count * sizeof *last_uses, err);
    if (!last_uses)
        return NULL;
    for (size_t slot = 0; slot < graph->slot_count; slot++)
        last_uses[slot] = Q8_NONE;
    for (size_t i = 0; i < graph->step_count; i++) {
        for (int arg = 0; arg < Q8_MAX_ARGS; arg++) {
            const q8_operand *operand = &graph->steps[i].operands[arg];
            for (size_t item = 0; item < operand->count; item++)
                last_uses[operand->slots[item]] = i;
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        last_uses[graph->outputs.slots[i]] = graph->step_count;
    for (size_t i = 0; i < graph->retained.count; i++)
        last_uses[graph->retained.slots[i]] = graph->step_count;
    return last_uses;
}

q8_status q8_step_arguments(const q8_step *step, const q8_tensor *const *values, q8_op_call *call,
                            q8_error *err)
{
    call->op = step->op;
    for (int i = 0; step->op->args[i].name; i++) {
        const q8_operand *operand = &step->operands[i];
        q8_arg *arg = &call->args[i];
        *arg = (q8_arg){.is_given = operand->is_given, .word = operand->word};
        if (step->op->args[i].kind != Q8_ARG_TENSORS) {
            arg->tensor = operand->count ? values[operand->slots[0]] : NULL;
            continue;
        }
        const q8_tensor **tensors = q8_alloc(call->arena, operand->count * sizeof(void *), err);
        if (!tensors)
            return q8_failure(err);
        for (size_t item = 0; item < operand->count; item++)
            tensors[item] = values[operand->slots[item]];
        arg->tensors = tensors;
        arg->count = operand->count;
    }
    return Q8_OK;
}
