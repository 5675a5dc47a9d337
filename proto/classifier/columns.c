#include "proto/classifier/columns.h"

/* Marks the data of a step, or else tells whether any of it is marked. */
static bool visit_data(const q8_step *step, bool *is_marked, bool marks)
{
    bool any = false;
    for (int i = 0; step->op->args[i].name; i++) {
        const q8_operand *operand = &step->operands[i];
        const bool is_data = step->op->args[i].flags & Q8_ARG_DATA;
        for (size_t item = 0; is_data && item < operand->count; item++) {
            is_marked[operand->slots[item]] |= marks;
            any |= is_marked[operand->slots[item]];
        }
    }
    return any;
}

static bool has_marked_result(const q8_step *step, const bool *is_marked)
{
    for (size_t i = 0; i < q8_op_output_count(step->op); i++) {
        if (is_marked[step->results[i]])
            return true;
    }
    return false;
}

q8_status q8_graph_columns(const q8_graph *graph, size_t slot, q8_arena *arena, q8_columns *columns,
                           q8_error *err)
{
    bool *is_marked = q8_alloc_zeroed(arena, graph->slot_count, sizeof(bool), err);
    if (!is_marked)
        return q8_failure(err);
    *columns = (q8_columns){.is_shared_by = is_marked};
    is_marked[slot] = true;
    for (size_t i = graph->step_count; i-- > 0;) {
        q8_step *step = &graph->steps[i];
        if (step->op->width == Q8_WIDTH_KEPT)
            visit_data(step, is_marked, is_marked[step->results[0]]);
        else if (!columns->source && has_marked_result(step, is_marked))
            columns->source = step;
    }
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        if (step->op->width == Q8_WIDTH_KEPT)
            is_marked[step->results[0]] |= visit_data(step, is_marked, false);
    }
    return Q8_OK;
}
