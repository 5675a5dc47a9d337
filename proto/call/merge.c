/* Runs several calls of one model as one, by stacking their rows. */
#include <string.h>

#include "proto/call/texts.h"

enum { COPIED_BYTES_PER_NS = 10 };

typedef struct {
    q8_passes *passes;
    q8_call *const *calls;
    size_t count;
    size_t *first_rows;       /* of each call, then the total */
    const q8_tensor **inputs; /* stacked, by slot */
    q8_plan plan;
} stack;

size_t q8_call_mergeable_rows(const q8_call *call)
{
    const q8_model *model = call->model;
    if (call->text_count)
        return call->text_count;
    if (!model || call->plan.stacking != Q8_STACK_ROWS || model->inputs.count == 0)
        return 0;
    const size_t rows = call->inputs[model->inputs.items[0].slot]->shape.dims[0];
    for (size_t i = 0; i < model->inputs.count; i++) {
        const q8_tensor *input = call->inputs[model->inputs.items[i].slot];
        if (input->shape.rank < 2 || input->shape.dims[0] != rows ||
            q8_qparams_per_axis(&input->qparams))
            return 0;
    }
    return rows;
}

size_t q8_call_work(const q8_call *call)
{
    /* Attention and the rest take about as long as the layers, and queries want a prompt answer. */
    enum { TEXT_FACTOR = 4 };
    const size_t per_token = call->text_count ? call->model->text->work_per_token : 0;
    return q8_size_add(call->plan.work, q8_size_mul(TEXT_FACTOR * call->token_count, per_token));
}

static bool rows_match(const q8_tensor *a, const q8_tensor *b)
{
    q8_shape shape = a->shape;
    shape.dims[0] = b->shape.dims[0];
    return a->dtype == b->dtype && q8_shape_equal(&shape, &b->shape) &&
           a->qparams.scale_count == b->qparams.scale_count &&
           a->qparams.zero_point_count == b->qparams.zero_point_count &&
           q8_scale_at(&a->qparams, 0) == q8_scale_at(&b->qparams, 0) &&
           q8_zero_point_at(&a->qparams, 0) == q8_zero_point_at(&b->qparams, 0);
}

static bool constants_match(const q8_tensor *a, const q8_tensor *b)
{
    if (!a || !b)
        return a == b;
    return !q8_qparams_per_axis(&a->qparams) && q8_shape_equal(&a->shape, &b->shape) &&
           rows_match(a, b) && memcmp(a->data, b->data, q8_tensor_bytes(a)) == 0;
}

static bool lists_match(const size_t *a, const size_t *b, size_t count)
{
    return a == b || count == 0 || memcmp(a, b, count * sizeof *a) == 0;
}

static bool steps_match(const q8_step *a, const q8_step *b)
{
    for (size_t i = 0; i < Q8_MAX_ARGS; i++) {
        const q8_operand *x = &a->operands[i];
        const q8_operand *y = &b->operands[i];
        if (x->word != y->word || x->count != y->count ||
            !lists_match(x->slots, y->slots, x->count))
            return false;
    }
    return a->op == b->op;
}

/* Both began as the graph of one model, which has the slots before `first_own_slot`. */
static bool graphs_match(const q8_graph *a, const q8_graph *b, size_t first_own_slot)
{
    bool do_match = a->slot_count == b->slot_count && a->step_count == b->step_count &&
                    a->outputs.count == b->outputs.count &&
                    lists_match(a->outputs.slots, b->outputs.slots, a->outputs.count);
    for (size_t i = first_own_slot; do_match && i < a->slot_count; i++)
        do_match = constants_match(a->slots[i].tensor, b->slots[i].tensor);
    for (size_t i = 0; do_match && a->steps != b->steps && i < a->step_count; i++)
        do_match = steps_match(&a->steps[i], &b->steps[i]);
    return do_match;
}

bool q8_calls_match(const q8_call *a, const q8_call *b)
{
    if (a->model->text)
        return a->model == b->model;
    if (a->model != b->model || !graphs_match(&a->graph, &b->graph, a->model->graph.slot_count))
        return false;
    for (size_t i = 0; i < a->model->inputs.count; i++) {
        const size_t slot = a->model->inputs.items[i].slot;
        if (!rows_match(a->inputs[slot], b->inputs[slot]))
            return false;
    }
    return true;
}

/* Where the rows of the call at `index` lie in a stacked tensor. */
static char *rows_of(const stack *s, const q8_tensor *stacked, size_t index)
{
    const size_t row_bytes = q8_tensor_bytes(stacked) / s->first_rows[s->count];
    return (char *)stacked->data + s->first_rows[index] * row_bytes;
}

static q8_status gather_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const stack *s = context;
    for (size_t index = begin; index < end; index++) {
        const q8_call *call = s->calls[index];
        for (size_t i = 0; i < call->model->inputs.count; i++) {
            const size_t slot = call->model->inputs.items[i].slot;
            const q8_tensor *input = call->inputs[slot];
            memcpy(rows_of(s, s->inputs[slot], index), input->data, q8_tensor_bytes(input));
        }
    }
    return Q8_OK;
}

static q8_status take_rows(const stack *s, size_t index, size_t slot, q8_error *err)
{
    q8_call *call = s->calls[index];
    q8_arena *arena = call->passes->arena;
    const q8_tensor *stacked = s->plan.values[slot];
    const q8_qparams *params = &stacked->qparams;
    /* The call's own plan made this tensor, and the reply already refers to it. */
    q8_tensor *own = (q8_tensor *)call->plan.values[slot];
    if (own->data)
        return Q8_OK; /* it is both an output and retained */
    own->data = q8_copy(arena, rows_of(s, stacked, index), q8_tensor_bytes(own), err);
    own->qparams.scale = q8_copy(arena, params->scale, params->scale_count * sizeof(float), err);
    own->qparams.zero_point =
        q8_copy(arena, params->zero_point, params->zero_point_count * sizeof(int32_t), err);
    return own->data && own->qparams.scale && own->qparams.zero_point ? Q8_OK : q8_failure(err);
}

static q8_status scatter_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const stack *s = context;
    const q8_graph *graph = s->plan.graph;
    for (size_t index = begin; index < end; index++) {
        for (size_t i = 0; i < graph->outputs.count; i++)
            Q8_TRY(take_rows(s, index, graph->outputs.slots[i], err));
        for (size_t i = 0; i < graph->retained.count; i++)
            Q8_TRY(take_rows(s, index, graph->retained.slots[i], err));
        s->calls[index]->was_merged = true;
    }
    return Q8_OK;
}

static q8_status stack_inputs(stack *s, size_t *bytes, q8_error *err)
{
    q8_arena *arena = s->passes->arena;
    const q8_call *leader = s->calls[0];
    for (size_t i = 0; i < leader->model->inputs.count; i++) {
        const size_t slot = leader->model->inputs.items[i].slot;
        q8_tensor *stacked = q8_copy(arena, leader->inputs[slot], sizeof *stacked, err);
        Q8_TRY_ALLOC(stacked, err);
        stacked->shape.dims[0] = s->first_rows[s->count];
        stacked->data = q8_alloc(arena, q8_tensor_bytes(stacked), err);
        Q8_TRY_ALLOC(stacked->data, err);
        s->inputs[slot] = stacked;
        *bytes += q8_tensor_bytes(stacked);
    }
    return Q8_OK;
}

static q8_status mark_merged(void *context, q8_error *err)
{
    (void)err;
    const stack *s = context;
    for (size_t i = 0; i < s->count; i++)
        s->calls[i]->was_merged = true;
    return Q8_OK;
}

q8_status q8_calls_merge(q8_passes *passes, q8_call *const *calls, size_t count, q8_error *err)
{
    q8_arena *arena = passes->arena;
    const q8_call *leader = calls[0];
    stack *s = q8_alloc(arena, sizeof *s, err);
    Q8_TRY_ALLOC(s, err);
    *s = (stack){
        .passes = passes,
        .calls = calls,
        .count = count,
        .first_rows = q8_alloc_zeroed(arena, count + 1, sizeof(size_t), err),
        .inputs = q8_alloc_zeroed(arena, leader->graph.slot_count, sizeof(void *), err),
    };
    Q8_TRY_ALLOC(s->first_rows && s->inputs, err);
    if (leader->text_count) {
        Q8_TRY(q8_run_text_model(passes, calls, count, err));
        return q8_passes_then(passes, mark_merged, s, err);
    }
    for (size_t i = 0; i < count; i++)
        s->first_rows[i + 1] = s->first_rows[i] + q8_call_mergeable_rows(calls[i]);

    size_t input_bytes = 0;
    Q8_TRY(stack_inputs(s, &input_bytes, err));
    Q8_TRY(q8_plan_make(arena, &leader->runtime->engine, &leader->graph, s->inputs, count, &s->plan,
                        err));
    q8_pass copy = {.run = gather_rows,
                    .context = s,
                    .tiles = count,
                    .cost_ns = input_bytes / COPIED_BYTES_PER_NS,
                    .is_serial = true};
    Q8_TRY(q8_passes_add(passes, &copy, err));
    Q8_TRY(q8_plan_start(&s->plan, passes, (q8_output_arenas){arena, arena}, err));
    copy.run = scatter_rows;
    copy.cost_ns = s->plan.memory / COPIED_BYTES_PER_NS;
    return q8_passes_add(passes, &copy, err);
}
