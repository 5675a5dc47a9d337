#include "kernels/graph/plan.h"

#include <string.h>

#include "kernels/base/poison.h"
#include "kernels/gemm/weight_format.h"

/* The buffers of one output, or a step's temporary ones, side by side. */
typedef struct region {
    size_t bytes;
    size_t last_step; /* the graph's step_count for an output of the graph */
    size_t offset;
    char *start; /* once the run has its memory */
    struct region *next_live, *next_ending;
} region;

enum { TEMPORARY = Q8_SHARED_CODES + 1, REGIONS };

struct q8_planned_step {
    q8_node node; /* its op is NULL if the step was fused into the next */
    const char *error_prefix;
    region regions[REGIONS];
    region *ending;         /* those of any step whose lives end with this one */
    const q8_tensor *codes; /* that it makes for itself and for later layers, or NULL */
};

static size_t region_of(const q8_buffer *buffer)
{
    return buffer->output < 0 ? TEMPORARY : (size_t)buffer->output;
}

static size_t padded(const q8_buffer *buffer)
{
    enum { GAP = Q8_ADDRESS_SANITIZER ? Q8_ALIGNMENT : 0 };
    return q8_size_add(q8_round_up(q8_max(buffer->bytes, 1), Q8_ALIGNMENT), GAP);
}

/* Inputs that decide shapes are the only ones whose data planning may read. */
static const q8_tensor *setting_in(const q8_plan *plan, size_t slot)
{
    return plan->graph->slots[slot].kind == Q8_SLOT_INPUT ? plan->inputs[slot] : plan->values[slot];
}

/* A fused step reports under its layer's name, so a `k` that may be at fault is not fused. */
static bool is_valid_k(const q8_tensor *k)
{
    return k && k->dtype == Q8_INT32 && q8_tensor_is_plain_integer(k) && q8_tensor_count(k) == 1 &&
           k->data && *(const int32_t *)k->data >= 0;
}

/* A step whose scores only the next one, a ranking, reads need not keep them. */
static bool feeds_only_ranking(const q8_plan *plan, size_t index)
{
    const q8_step *step = &plan->graph->steps[index];
    return step->op->with_ranking && index + 1 < plan->graph->step_count &&
           q8_step_is(&step[1], Q8_ROLE_RANKING) && q8_step_word(step, "out_type") == Q8_FLOAT32 &&
           q8_step_slot(&step[1], "input") == step->results[0] &&
           plan->last_uses[step->results[0]] == index + 1 &&
           is_valid_k(setting_in(plan, q8_step_slot(&step[1], "k")));
}

/* The fused step runs in the ranking's turn, so the layer's arguments must live until then. */
static q8_step fuse_ranking(q8_plan *plan, size_t index)
{
    const q8_step *layer = &plan->graph->steps[index];
    q8_step fused = *layer;
    fused.op = layer->op->with_ranking;
    memcpy(fused.results, layer[1].results, sizeof fused.results);
    *q8_step_operand(&fused, "k") = *q8_step_operand(&layer[1], "k");
    size_t slot;
    Q8_EACH_SLOT (slot, at, &fused)
        plan->last_uses[slot] = q8_max(plan->last_uses[slot], index + 1);
    return fused;
}

/* Stacking joins exactly the values that are not constant, so those must be data. */
static bool only_data_varies(const q8_graph *graph, const q8_step *step)
{
    bool varies = false;
    size_t slot;
    Q8_EACH_SLOT (slot, at, step) {
        if (graph->slots[slot].kind == Q8_SLOT_CONSTANT)
            continue;
        if (!q8_arg_is_data(&step->op->args[at.arg]))
            return false;
        varies = true;
    }
    return varies;
}

/* The slot that a step would rotate and quantize row by row, or Q8_NONE. */
static size_t rotated_slot(const q8_plan *plan, const q8_step *step)
{
    const bool is_by_rows = q8_step_is(step, Q8_ROLE_LAYER) &&
                            q8_weight_formats[q8_step_word(step, "precision")]->rotates &&
                            q8_step_word(step, "input_scaling") == Q8_SCALE_ROWS;
    const size_t slot = is_by_rows ? q8_step_slot(step, "input") : Q8_NONE;
    return is_by_rows && (plan->values[slot]->shape.rank <= 2 || !q8_step_word(step, "flatten"))
               ? slot
               : Q8_NONE;
}

/* Has the later layers that read the same input as this one share its codes. */
static void share_codes(q8_plan *plan, size_t index, size_t turn)
{
    const q8_step *steps = plan->graph->steps;
    q8_planned_step *planned = &plan->steps[turn];
    planned->node.shared_codes = plan->steps[index].node.shared_codes;
    const size_t slot = planned->node.shared_codes ? Q8_NONE : rotated_slot(plan, &steps[index]);
    for (size_t i = turn + 1;
         slot != Q8_NONE && i < plan->graph->step_count && i <= plan->last_uses[slot]; i++) {
        if (q8_step_slot(&steps[i], "input") == slot && rotated_slot(plan, &steps[i]) == slot) {
            plan->steps[i].node.shared_codes = planned->node.shared_codes = &planned->codes;
            planned->regions[Q8_SHARED_CODES].last_step = q8_min(
                i + 1, plan->graph->step_count - 1); /* it may run in the turn of a ranking */
        }
    }
}

static q8_status plan_step(q8_plan *plan, const q8_step *step, q8_planned_step *planned,
                           q8_error *err)
{
    q8_node *node = &planned->node;
    Q8_TRY(q8_step_arguments(step, plan->values, node, err));
    for (int i = 0; step->op->args[i].name; i++) {
        if (step->op->args[i].kind == Q8_ARG_SIZES && step->operands[i].count)
            node->args[i].tensor = setting_in(plan, step->operands[i].slots[0]);
    }
    Q8_TRY_IN(q8_op_plan(node, err), err, "%s", step->error_prefix);
    planned->error_prefix = step->error_prefix;
    for (size_t i = 0; i < q8_op_output_count(step->op); i++)
        plan->values[step->results[i]] = node->outputs[i];
    for (const q8_buffer *buffer = node->buffers; buffer; buffer = buffer->next) {
        region *home = &planned->regions[region_of(buffer)];
        home->bytes = q8_size_add(home->bytes, padded(buffer));
    }
    plan->work = q8_size_add(plan->work, node->work);
    const q8_stacking stacking =
        only_data_varies(plan->graph, step) ? node->stacking : Q8_STACK_NEVER;
    plan->stacking = stacking < plan->stacking ? stacking : plan->stacking;
    return Q8_OK;
}

/* Puts a region in the first gap between the live ones, which are listed by offset. */
static void place_region(q8_plan *plan, region **live, region *placed, size_t step)
{
    while (*live) {
        if ((*live)->last_step < step) {
            *live = (*live)->next_live;
        } else if ((*live)->offset - placed->offset < placed->bytes) {
            placed->offset = q8_size_add((*live)->offset, (*live)->bytes);
            live = &(*live)->next_live;
        } else {
            break;
        }
    }
    placed->next_live = *live;
    *live = placed;
    plan->shared_bytes = q8_max(plan->shared_bytes, q8_size_add(placed->offset, placed->bytes));
}

/* What a view looks at lives as long as the view. */
static void keep_viewed(q8_plan *plan)
{
    for (size_t i = plan->graph->step_count; i-- > 0;) {
        const q8_step *step = &plan->graph->steps[i];
        const size_t last_use = plan->last_uses[step->results[0]];
        if (plan->steps[i].node.is_view && last_use != Q8_NONE) {
            size_t *viewed = &plan->last_uses[step->operands[0].slots[0]];
            *viewed = q8_max(*viewed, last_use);
        }
    }
}

static void lay_out_memory(q8_plan *plan)
{
    const q8_graph *graph = plan->graph;
    region *live = NULL;
    size_t scratch_bytes = 0;
    for (size_t i = 0; i < graph->step_count; i++) {
        q8_planned_step *planned = &plan->steps[i];
        for (size_t r = 0; r < REGIONS; r++) {
            region *home = &planned->regions[r];
            if (!home->bytes)
                continue;
            const size_t last_use = r == TEMPORARY ? i
                                    : r == Q8_SHARED_CODES
                                        ? home->last_step
                                        : plan->last_uses[graph->steps[i].results[r]];
            home->last_step = last_use == Q8_NONE ? i : last_use;
            if (home->last_step == graph->step_count)
                plan->memory = q8_size_add(plan->memory, home->bytes);
            else
                place_region(plan, &live, home, i);
        }
        scratch_bytes = q8_max(scratch_bytes, q8_op_scratch_bytes(&planned->node));
    }
    plan->memory = q8_size_add(plan->memory, q8_size_add(plan->shared_bytes, scratch_bytes));
}

/* To an operator, an input looks like the result of an earlier step until the run starts. */
static const q8_tensor *without_data(q8_arena *arena, const q8_tensor *input, q8_error *err)
{
    q8_tensor *header = q8_copy(arena, input, sizeof *input, err);
    if (header) {
        header->data = NULL;
        header->qparams.scale = NULL;
        header->qparams.zero_point = NULL;
    }
    return header;
}

q8_status q8_plan_make(q8_arena *arena, const q8_engine *engine, const q8_graph *graph,
                       const q8_tensor *const *inputs, size_t stacked_calls, q8_plan *plan,
                       q8_error *err)
{
    *plan = (q8_plan){
        .graph = graph,
        .inputs = inputs,
        .stacking = Q8_STACK_ROWS,
        .values = q8_alloc(arena, graph->slot_count * sizeof(void *), err),
        .steps = q8_alloc_zeroed(arena, graph->step_count, sizeof *plan->steps, err),
        .last_uses = q8_graph_last_uses(graph, arena, err),
    };
    Q8_TRY_ALLOC(plan->values && plan->steps && plan->last_uses, err);
    for (size_t i = 0; i < graph->slot_count; i++) {
        const bool is_input = inputs && graph->slots[i].kind == Q8_SLOT_INPUT;
        plan->values[i] = is_input ? without_data(arena, inputs[i], err) : graph->slots[i].tensor;
        if (is_input && !plan->values[i])
            return q8_failure(err);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (graph->slots[graph->outputs.slots[i]].kind != Q8_SLOT_RESULT)
            plan->stacking = Q8_STACK_NEVER;
    }

    for (size_t i = 0; i < graph->step_count; i++) {
        const size_t index = i;
        const q8_step step =
            feeds_only_ranking(plan, i) ? fuse_ranking(plan, i++) : graph->steps[i];
        q8_node *node = &plan->steps[i].node;
        node->isa = engine->isa;
        node->arena = arena;
        node->stacked_calls = stacked_calls;
        node->nonfinite_rows = engine->nonfinite_rows;
        share_codes(plan, index, i);
        Q8_TRY(plan_step(plan, &step, &plan->steps[i], err));
    }
    keep_viewed(plan);
    lay_out_memory(plan);
    return Q8_OK;
}

q8_status q8_plan_check_limits(const q8_plan *plan, const q8_engine *engine, size_t other_memory,
                               q8_error *err)
{
    const size_t memory = q8_size_add(plan->memory, other_memory);
    const q8_limit *limit = &engine->max_work;
    if (limit->value && plan->work > limit->value)
        return q8_fail(
            err, Q8_ETOOLARGE, "this call takes %s%zu multiply-adds and elements; %s is %zu",
            plan->work == SIZE_MAX ? "over " : "", plan->work, limit->name, limit->value);
    limit = &engine->max_memory;
    if (limit->value && memory > limit->value)
        return q8_fail(err, Q8_ETOOLARGE, "this call and its reply need %s%zu bytes; %s is %zu",
                       memory == SIZE_MAX ? "over " : "", memory, limit->name, limit->value);
    return Q8_OK;
}

const q8_node *q8_plan_node(const q8_plan *plan, size_t step)
{
    return &plan->steps[step].node;
}

const q8_node *q8_plan_producer(const q8_plan *plan, size_t slot)
{
    const q8_step *step = q8_graph_producer(plan->graph, slot);
    return step && step->results[0] == slot ? &plan->steps[step - plan->graph->steps].node : NULL;
}

bool q8_plan_chose_scale(const q8_plan *plan, size_t slot)
{
    if (!plan->values[slot]->qparams.scale_count)
        return false;
    for (size_t i = plan->graph->step_count; i-- > 0;) {
        const q8_step *step = &plan->graph->steps[i];
        if (step->results[0] != slot)
            continue;
        if (plan->steps[i].node.chose_scale)
            return true;
        if (q8_step_operand(step, "scale") || q8_step_operand(step, "out_scale"))
            return false;
        slot = step->operands[0].slots[0]; /* it only handed a scale on */
    }
    return false;
}

static q8_status place_buffers(const q8_plan *plan, q8_planned_step *planned, char *shared,
                               q8_output_arenas outputs, q8_error *err)
{
    char *next[REGIONS] = {0};
    for (size_t r = 0; r < REGIONS; r++) {
        region *home = &planned->regions[r];
        if (!home->bytes)
            continue;
        if (r < Q8_MAX_OUTPUTS && home->last_step == plan->graph->step_count) {
            q8_arena *arena = planned->node.outputs[r]->is_packed ? outputs.packed : outputs.plain;
            home->start = q8_alloc(arena, home->bytes, err);
        } else {
            home->start = shared + home->offset;
            home->next_ending = plan->steps[home->last_step].ending;
            plan->steps[home->last_step].ending = home;
        }
        next[r] = home->start;
        Q8_TRY_ALLOC(next[r], err);
        q8_poison(home->start, home->bytes);
    }
    for (const q8_buffer *buffer = planned->node.buffers; buffer; buffer = buffer->next) {
        char **address = &next[region_of(buffer)];
        memcpy(buffer->address, address, sizeof *address);
        *address += padded(buffer);
    }
    return Q8_OK;
}

/* The moment before a step, or after the last one. */
typedef struct {
    const q8_planned_step *steps;
    size_t step_count, next_step;
} boundary;

/* Shows the tools which buffers end their lives at a boundary, and which begin theirs. */
static q8_status mark_buffers(void *context, q8_error *err)
{
    (void)err;
    const boundary *at = context;
    const region *ended = at->next_step ? at->steps[at->next_step - 1].ending : NULL;
    for (; ended; ended = ended->next_ending)
        q8_mark_released(ended->start, ended->bytes);
    if (at->next_step == at->step_count)
        return Q8_OK;
    for (const q8_buffer *buffer = at->steps[at->next_step].node.buffers; buffer;
         buffer = buffer->next) {
        void *start;
        memcpy(&start, buffer->address, sizeof start);
        q8_mark_fresh(start, buffer->bytes);
    }
    return Q8_OK;
}

static q8_status add_boundary(const q8_plan *plan, size_t next_step, q8_passes *passes,
                              q8_error *err)
{
    boundary at = {plan->steps, plan->graph->step_count, next_step};
    const q8_pass stage = {.stage = mark_buffers, Q8_COPY_OF(at), .tiles = 1, .is_serial = true};
    return Q8_POISONS ? q8_passes_add(passes, &stage, err) : Q8_OK;
}

q8_status q8_plan_start(q8_plan *plan, q8_passes *passes, q8_output_arenas outputs, q8_error *err)
{
    for (size_t i = 0; plan->inputs && i < plan->graph->slot_count; i++) {
        if (plan->graph->slots[i].kind == Q8_SLOT_INPUT)
            *(q8_tensor *)plan->values[i] = *plan->inputs[i]; /* the plan's own header */
    }
    char *shared = q8_alloc(passes->arena, plan->shared_bytes, err);
    Q8_TRY_ALLOC(shared, err);
    for (size_t i = 0; i < plan->graph->step_count; i++) {
        q8_planned_step *planned = &plan->steps[i];
        Q8_TRY(place_buffers(plan, planned, shared, outputs, err));
        Q8_TRY(add_boundary(plan, i, passes, err));
        Q8_TRY(q8_passes_add_all(passes, &planned->node.passes, planned->error_prefix, err));
    }
    return add_boundary(plan, plan->graph->step_count, passes, err);
}
