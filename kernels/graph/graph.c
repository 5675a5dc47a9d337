#include "kernels/graph/graph.h"

#include <string.h>

q8_step *q8_graph_producer(const q8_graph *graph, size_t slot)
{
    for (size_t i = graph->step_count; i-- > 0;) {
        for (size_t r = 0; r < q8_op_output_count(graph->steps[i].op); r++) {
            if (graph->steps[i].results[r] == slot)
                return &graph->steps[i];
        }
    }
    return NULL;
}

static bool is_listed(q8_slot_list list, size_t slot)
{
    size_t i = 0;
    while (i < list.count && list.slots[i] != slot)
        i++;
    return i < list.count;
}

bool q8_graph_keeps(const q8_graph *graph, size_t slot)
{
    return is_listed(graph->outputs, slot) || is_listed(graph->retained, slot);
}

size_t q8_graph_main_output(const q8_graph *graph)
{
    for (size_t i = 1; i < graph->outputs.count; i++) {
        if (strcmp(graph->slots[graph->outputs.slots[i]].name, "output") == 0)
            return graph->outputs.slots[i];
    }
    return graph->outputs.slots[0];
}

bool q8_step_has_kind(const q8_step *step, q8_arg_kind kind)
{
    const q8_arg_def *arg = step->op->args;
    while (arg->name && arg->kind != kind)
        arg++;
    return arg->name;
}

size_t q8_step_next_slot(const q8_step *step, q8_cursor *cursor)
{
    while (cursor->arg < Q8_MAX_ARGS && cursor->next_item == step->operands[cursor->arg].count)
        *cursor = (q8_cursor){cursor->arg + 1, 0};
    return cursor->arg < Q8_MAX_ARGS ? step->operands[cursor->arg].slots[cursor->next_item++]
                                     : Q8_NONE;
}

q8_operand *q8_step_operand(const q8_step *step, const char *name)
{
    const int index = q8_op_arg_index(step->op, name);
    return index < 0 ? NULL : (q8_operand *)&step->operands[index];
}

bool q8_step_gives(const q8_step *step, const char *name)
{
    const q8_operand *operand = q8_step_operand(step, name);
    return operand && operand->is_given;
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

int q8_step_word(const q8_step *step, const char *name)
{
    const int index = q8_op_arg_index(step->op, name);
    int word = index < 0 ? 0 : step->operands[index].word;
    if (index >= 0 && !step->operands[index].is_given && step->op->args[index].default_text)
        q8_word_parse(step->op->args[index].words, step->op->args[index].default_text, &word,
                      &(q8_error){0});
    return word;
}

q8_status q8_graph_add_slot(q8_graph *graph, q8_slot slot, size_t *index, q8_error *err)
{
    q8_slot *slots = q8_grow(graph->arena, graph->slots, graph->slot_count, &graph->slot_capacity,
                             sizeof slot, err);
    Q8_TRY_ALLOC(slots, err);
    graph->slots = slots;
    *index = graph->slot_count++;
    slots[*index] = slot;
    return Q8_OK;
}

q8_status q8_graph_bind(q8_graph *graph, q8_operand *operand, size_t slot, q8_error *err)
{
    const size_t *slots = q8_copy(graph->arena, &slot, sizeof slot, err);
    Q8_TRY_ALLOC(slots, err);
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

q8_status q8_graph_set_argument(q8_graph *graph, q8_step *step, const char *name,
                                const q8_tensor *tensor, q8_error *err)
{
    return q8_graph_bind_constant(graph, q8_step_operand(step, name), name, Q8_NAME_LITERAL, tensor,
                                  err);
}

q8_status q8_graph_append_step(q8_graph *graph, const q8_step *step, q8_error *err)
{
    q8_step *steps = q8_grow(graph->arena, graph->steps, graph->step_count, &graph->step_capacity,
                             sizeof *step, err);
    Q8_TRY_ALLOC(steps, err);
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

q8_status q8_graph_list_slot(q8_graph *graph, q8_slot_list *list, size_t slot, q8_error *err)
{
    if (list->count >= list->capacity) {
        size_t *slots = q8_alloc(graph->arena, (2 * list->count + 2) * sizeof slot, err);
        Q8_TRY_ALLOC(slots, err);
        for (size_t i = 0; i < list->count; i++)
            slots[i] = list->slots[i];
        *list = (q8_slot_list){slots, list->count, 2 * list->count + 2};
    }
    list->slots[list->count++] = slot;
    return Q8_OK;
}

q8_status q8_graph_copy(const q8_graph *graph, q8_arena *arena, q8_graph *copy, q8_error *err)
{
    *copy = *graph;
    copy->arena = arena;
    copy->slot_capacity = graph->slot_count;
    copy->step_capacity = graph->step_count;
    copy->outputs.capacity = copy->retained.capacity = 0;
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
    for (size_t i = 0, slot; i < graph->step_count; i++) {
        Q8_EACH_SLOT (slot, at, &graph->steps[i])
            last_uses[slot] = i;
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        last_uses[graph->outputs.slots[i]] = graph->step_count;
    for (size_t i = 0; i < graph->retained.count; i++)
        last_uses[graph->retained.slots[i]] = graph->step_count;
    return last_uses;
}

q8_status q8_step_arguments(const q8_step *step, const q8_tensor *const *values, q8_node *node,
                            q8_error *err)
{
    node->op = step->op;
    for (int i = 0; step->op->args[i].name; i++) {
        const q8_operand *operand = &step->operands[i];
        q8_arg *arg = &node->args[i];
        *arg = (q8_arg){.is_given = operand->is_given, .word = operand->word};
        if (step->op->args[i].kind != Q8_ARG_TENSORS) {
            arg->tensor = operand->count ? values[operand->slots[0]] : NULL;
            continue;
        }
        const q8_tensor **tensors = q8_alloc(node->arena, operand->count * sizeof(void *), err);
        Q8_TRY_ALLOC(tensors, err);
        for (size_t item = 0; item < operand->count; item++)
            tensors[item] = values[operand->slots[item]];
        arg->tensors = tensors;
        arg->count = operand->count;
    }
    return Q8_OK;
}
