#include "proto/classifier/columns.h"

/* Marks the data of a step, or else tells whether any of it is marked. */
static bool visit_data(const q8_step *step, bool *is_marked, bool marks)
{
    bool any = false;
    size_t slot;
    Q8_EACH_SLOT (slot, at, step) {
        if (q8_arg_is_data(&step->op->args[at.arg])) {
            is_marked[slot] |= marks;
            any |= is_marked[slot];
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
    Q8_TRY_ALLOC(is_marked, err);
    *columns = (q8_columns){.is_shared_by = is_marked};
    is_marked[slot] = true;
    for (size_t i = graph->step_count; i-- > 0;) {
        q8_step *step = &graph->steps[i];
        if (step->op->keeps_shape)
            visit_data(step, is_marked, is_marked[step->results[0]]);
        else if (!columns->source && has_marked_result(step, is_marked))
            columns->source = step;
    }
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        if (step->op->keeps_shape)
            is_marked[step->results[0]] |= visit_data(step, is_marked, false);
    }
    return Q8_OK;
}
