#include "kernels/graph/compile.h"
#include "kernels/ops/table.h"

#include <string.h>

/* ---- Precisions ---- */

q8_weight_origin q8_step_weight_origin(const q8_graph *graph, const q8_step *step)
{
    size_t slot = q8_step_slot(step, "weight");
    if (slot == Q8_NONE)
        return (q8_weight_origin){0};
    const q8_step *maker = q8_graph_producer(graph, slot);
    while (maker && maker->op->gives == Q8_GIVES_SAME_TYPE && maker->operands[0].count) {
        slot = maker->operands[0].slots[0];
        maker = q8_graph_producer(graph, slot);
    }
    const q8_tensor *constant = graph->slots[slot].tensor;
    const q8_tensor_spec *spec = graph->slots[slot].spec;
    if (constant)
        return (q8_weight_origin){constant->dtype != Q8_FLOAT32, constant->precision, NULL};
    if (!maker)
        return (q8_weight_origin){spec && spec->dtype != Q8_FLOAT32, Q8_PRECISION_INT8, NULL};
    if (maker->op->gives == Q8_GIVES_WEIGHT) {
        const q8_precision kept = (q8_precision)q8_step_word(maker, "precision");
        return (q8_weight_origin){kept != Q8_PRECISION_FLOAT32, kept, maker};
    }
    const bool is_codes =
        maker->op->gives == Q8_GIVES_CODES || q8_step_word(maker, "out_type") != Q8_FLOAT32;
    return (q8_weight_origin){is_codes, Q8_PRECISION_INT8, maker};
}

static q8_setting_reach set_step_precision(const q8_graph *graph, q8_step *step,
                                           const q8_precision *precision)
{
    q8_operand *named = q8_step_operand(step, "precision");
    const q8_weight_origin weight = q8_step_weight_origin(graph, step);
    const q8_word *words = step->op->args[named - step->operands].words;
    const bool applies = precision && q8_word_name(words, (int)*precision) && !weight.is_codes;
    if (!named->is_given)
        *named =
            (q8_operand){.is_given = true, .word = (int)(applies ? *precision : weight.precision)};
    if (!precision || named->word == (int)*precision)
        return Q8_MET_USE;
    if (weight.is_codes)
        return Q8_MET_CODES;
    return applies ? Q8_MET_NAMED : Q8_MET_TABLE;
}

q8_setting_reach q8_graph_set_precision(q8_graph *graph, const q8_precision *precision)
{
    q8_setting_reach nearest = Q8_MET_NO_LAYER;
    for (q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        if (!q8_step_operand(step, "precision"))
            continue;
        const q8_setting_reach reach = set_step_precision(graph, step, precision);
        nearest = reach > nearest ? reach : nearest;
    }
    const bool is_int8 = !precision || *precision == Q8_PRECISION_INT8;
    return nearest == Q8_MET_NO_LAYER && is_int8 ? Q8_MET_USE : nearest;
}

/* Packing checks a constant. A computed weight would otherwise fail only when the model runs. */
static q8_status check_computed_weight(const q8_graph *graph, const q8_step *step, q8_error *err)
{
    const int named = q8_step_word(step, "precision");
    if (named == Q8_PRECISION_INT8)
        return Q8_OK;
    const q8_weight_origin weight = q8_step_weight_origin(graph, step);
    if (!weight.maker || !weight.is_codes || named == (int)weight.precision)
        return Q8_OK;
    return q8_fail(err, Q8_EINVAL,
                   "%s: precision: %s needs a float weight, but this one is already quantized, by "
                   "%s; give this step the float weight itself, and indices to use only some rows",
                   step->error_prefix, q8_word_name(q8_precision_words, named),
                   weight.maker->error_prefix);
}

/* ---- Steps that convert constants ---- */

/* There is a PACK_WEIGHT for each precision, which is added to it. */
enum { PACK_WEIGHT, PACK_FILTER = Q8_PRECISIONS, MAKE_REAL, COPY, CONVERSIONS };
typedef unsigned conversion;

/* The sum of one tensor is its real value. */
static const q8_op_def *const converters[CONVERSIONS] = {[PACK_WEIGHT] = &q8_op_pack_weight,
                                                         [PACK_FILTER] = &q8_op_pack_filter,
                                                         [MAKE_REAL] = &q8_op_sum,
                                                         [COPY] = &q8_op_copy};

/* Rewrites a graph, step by step, so that each conversion comes before its first use. */
typedef struct {
    q8_graph *graph;
    q8_scaling scaling;
    size_t (*converted)[CONVERSIONS]; /* for each of the original slots: 0, or the result + 1 */
} rewriter;

static q8_status add_conversion(q8_graph *graph, conversion kind, q8_scaling scaling,
                                const char *error_prefix, size_t *slot, q8_error *err)
{
    const q8_slot source = graph->slots[*slot];
    q8_step step = {.op = converters[kind < PACK_FILTER ? PACK_WEIGHT : kind],
                    .error_prefix = error_prefix,
                    .is_conversion = true};
    Q8_TRY(q8_graph_bind(graph, &step.operands[0], *slot, err));
    if (kind <= PACK_FILTER)
        *q8_step_operand(&step, "scaling") = (q8_operand){.is_given = true, .word = (int)scaling};
    if (kind < PACK_FILTER)
        *q8_step_operand(&step, "precision") = (q8_operand){.is_given = true, .word = (int)kind};
    Q8_TRY(q8_graph_add_step(graph, &step, &source.name, err));
    *slot = step.results[0];
    graph->slots[*slot].naming = source.naming;
    return Q8_OK;
}

q8_status q8_graph_add_packing(q8_graph *graph, size_t *slot, q8_scaling scaling,
                               q8_precision precision, q8_error *err)
{
    const char *error_prefix =
        q8_sprintf(graph->arena, err, "tensor '%s'", graph->slots[*slot].name);
    return error_prefix
               ? add_conversion(graph, PACK_WEIGHT + precision, scaling, error_prefix, slot, err)
               : q8_failure(err);
}

static q8_status convert(rewriter *r, conversion kind, const char *error_prefix, size_t *slot,
                         q8_error *err)
{
    size_t *known = &r->converted[*slot][kind];
    if (*known) {
        *slot = *known - 1;
        return Q8_OK;
    }
    Q8_TRY(add_conversion(r->graph, kind, r->scaling, error_prefix, slot, err));
    *known = *slot + 1;
    return Q8_OK;
}

/* Converts those of the slots that are constants and not packed. */
static q8_status convert_list(rewriter *r, conversion kind, const char *error_prefix,
                              const size_t *slots, size_t count, size_t **out, q8_error *err)
{
    size_t *list = q8_copy(r->graph->arena, slots, count * sizeof *slots, err);
    Q8_TRY_ALLOC(list, err);
    for (size_t i = 0; i < count; i++) {
        const q8_tensor *constant = r->graph->slots[list[i]].tensor;
        if (constant && !constant->packed)
            Q8_TRY(convert(r, kind, error_prefix, &list[i], err));
    }
    *out = list;
    return Q8_OK;
}

static q8_status convert_operand(rewriter *r, conversion kind, const q8_step *step,
                                 q8_operand *operand, q8_error *err)
{
    size_t *slots = NULL;
    if (operand->count)
        Q8_TRY(
            convert_list(r, kind, step->error_prefix, operand->slots, operand->count, &slots, err));
    operand->slots = slots;
    return Q8_OK;
}

static q8_status pack_step_weight(rewriter *r, q8_step *step, q8_error *err)
{
    const q8_tensor *weight = q8_step_constant(r->graph, step, "weight");
    if (!weight)
        return check_computed_weight(r->graph, step, err);
    const q8_operand *named = q8_step_operand(step, "precision");
    const q8_precision precision = named && named->is_given ? (q8_precision)named->word
                                   : named || weight->dtype != Q8_FLOAT32 ? weight->precision
                                                                          : Q8_PRECISION_INT8;
    const q8_arg_kind kind = step->op->args[q8_op_arg_index(step->op, "weight")].kind;
    if (kind != Q8_ARG_WEIGHT && kind != Q8_ARG_FILTER)
        return Q8_OK;
    const q8_tensor *bias = q8_step_constant(r->graph, step, "bias");
    if (bias && bias->dtype != Q8_FLOAT32 &&
        (weight->dtype == Q8_FLOAT32 || !q8_tensor_is_plain_integer(bias)))
        Q8_TRY(convert_operand(r, MAKE_REAL, step, q8_step_operand(step, "bias"), err));
    return convert_operand(r, kind == Q8_ARG_WEIGHT ? PACK_WEIGHT + precision : PACK_FILTER, step,
                           q8_step_operand(step, "weight"), err);
}

static q8_status copy_step_constants(rewriter *r, q8_step *step, q8_error *err)
{
    for (int i = 0; i < Q8_MAX_ARGS; i++)
        Q8_TRY(convert_operand(r, COPY, step, &step->operands[i], err));
    return Q8_OK;
}

/* Lets `visit` add steps before each step and change its operands. */
static q8_status rewrite(rewriter *r, q8_status (*visit)(rewriter *, q8_step *, q8_error *),
                         q8_error *err)
{
    q8_graph *graph = r->graph;
    r->converted = q8_alloc_zeroed(graph->arena, graph->slot_count, sizeof *r->converted, err);
    Q8_TRY_ALLOC(r->converted, err);
    const q8_step *steps = graph->steps;
    const size_t count = graph->step_count;
    graph->steps = NULL;
    graph->step_count = graph->step_capacity = 0;
    for (size_t i = 0; i < count; i++) {
        q8_step step = steps[i];
        Q8_TRY(visit(r, &step, err));
        Q8_TRY(q8_graph_append_step(graph, &step, err));
    }
    return Q8_OK;
}

q8_status q8_graph_pack_weights(q8_graph *graph, q8_scaling scaling, q8_error *err)
{
    return rewrite(&(rewriter){.graph = graph, .scaling = scaling}, pack_step_weight, err);
}

static q8_status copy_constants(q8_graph *graph, q8_error *err)
{
    rewriter r = {.graph = graph};
    Q8_TRY(rewrite(&r, copy_step_constants, err));
    q8_slot_list *retained = &graph->retained;
    Q8_TRY(
        convert_list(&r, COPY, "tensors", retained->slots, retained->count, &retained->slots, err));
    q8_slot_list *outputs = &graph->outputs;
    return convert_list(&r, COPY, "outputs", outputs->slots, outputs->count, &outputs->slots, err);
}

/* ---- Folding ---- */

typedef struct {
    q8_passes *passes;
    const q8_engine *engine;
    q8_graph *graph;
    q8_compile_options options;
    q8_arena *arena;
    q8_graph *compiled;
    q8_graph constant_part;
    q8_plan plan;
} compiler;

static bool is_name_shared(const q8_graph *graph, const bool *is_constant, size_t slot)
{
    for (size_t other = 0; other < graph->slot_count; other++) {
        const q8_slot *rival = &graph->slots[other];
        const bool would_yield = is_constant[other] && rival->naming != Q8_NAME_GIVEN;
        if (other != slot && !would_yield && strcmp(rival->name, graph->slots[slot].name) == 0)
            return true;
    }
    return false;
}

/* As a constant, an output would lose an int32 product's scales, or a name that another has. */
static bool can_fold(const q8_graph *graph, const q8_step *step, const bool *is_constant,
                     const size_t *last_uses)
{
    size_t read;
    Q8_EACH_SLOT (read, at, step)
        if (!is_constant[read])
            return false;
    for (size_t i = 0; i < q8_op_output_count(step->op); i++) {
        const size_t slot = step->results[i];
        if (last_uses[slot] == graph->step_count && (q8_step_word(step, "out_type") == Q8_INT32 ||
                                                     is_name_shared(graph, is_constant, slot)))
            return false;
    }
    return true;
}

/* Moves the constant steps to `part`, whose outputs become the results that the rest needs. */
static q8_status split_constant_part(q8_graph *graph, bool keeps_steps, q8_graph *part,
                                     q8_error *err)
{
    Q8_TRY(q8_graph_copy(graph, graph->arena, part, err));
    bool *is_constant = q8_alloc(graph->arena, graph->slot_count, err);
    const size_t *last_uses = q8_graph_last_uses(graph, graph->arena, err);
    part->outputs =
        (q8_slot_list){q8_alloc(graph->arena, graph->slot_count * sizeof(size_t), err), 0, 0};
    Q8_TRY_ALLOC(is_constant && last_uses && part->outputs.slots, err);
    for (size_t slot = 0; slot < graph->slot_count; slot++)
        is_constant[slot] = graph->slots[slot].kind == Q8_SLOT_CONSTANT;

    size_t kept = 0;
    part->step_count = 0;
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step step = graph->steps[i];
        const bool folds =
            step.is_conversion || (!keeps_steps && can_fold(graph, &step, is_constant, last_uses));
        for (size_t r = 0; r < q8_op_output_count(step.op); r++)
            is_constant[step.results[r]] = folds;
        *(folds ? &part->steps[part->step_count++] : &graph->steps[kept++]) = step;
    }
    graph->step_count = kept;

    last_uses = q8_graph_last_uses(graph, graph->arena, err);
    Q8_TRY_ALLOC(last_uses, err);
    for (size_t slot = 0; slot < graph->slot_count; slot++) {
        if (is_constant[slot] && graph->slots[slot].kind == Q8_SLOT_RESULT &&
            last_uses[slot] != Q8_NONE)
            part->outputs.slots[part->outputs.count++] = slot;
    }
    return Q8_OK;
}

/* A weight without values can claim any number of rows, at no cost to its sender. */
static bool packs_sent_values(const q8_graph *graph, const q8_step *step)
{
    const q8_tensor *weight = q8_step_constant(graph, step, "weight");
    return step->is_conversion && weight && q8_tensor_count(weight) > 0;
}

/* Packing what was sent answers to the model's budget, and the rest to the limits of a call. */
static q8_status check_limits(const q8_plan *plan, const q8_engine *engine, q8_error *err)
{
    q8_plan rest = *plan;
    size_t packing_memory = 0;
    size_t packing_work = 0;
    size_t any_scratch = 0;
    size_t other_scratch = 0;
    for (size_t i = 0; i < plan->graph->step_count; i++) {
        const q8_node *node = q8_plan_node(plan, i);
        any_scratch = q8_max(any_scratch, q8_op_scratch_bytes(node));
        if (!packs_sent_values(plan->graph, &plan->graph->steps[i])) {
            other_scratch = q8_max(other_scratch, q8_op_scratch_bytes(node));
            continue;
        }
        packing_work = q8_size_add(packing_work, node->work);
        for (const q8_buffer *buffer = node->buffers; buffer; buffer = buffer->next)
            packing_memory = q8_size_add(packing_memory, buffer->bytes);
    }
    rest.work -= q8_min(rest.work, packing_work);
    rest.memory -= q8_min(rest.memory, q8_size_add(packing_memory, any_scratch - other_scratch));
    return q8_plan_check_limits(&rest, engine, 0, err);
}

/* Runs the constant steps. Their results are constants at once, and complete after the passes. */
static q8_status fold(compiler *p, const q8_engine *limits, q8_output_arenas arenas, q8_error *err)
{
    Q8_TRY(split_constant_part(p->graph, p->options.keeps_steps, &p->constant_part, err));
    Q8_TRY(q8_plan_make(p->passes->arena, p->engine, &p->constant_part, NULL, 1, &p->plan, err));
    Q8_TRY(check_limits(&p->plan, limits, err));
    Q8_TRY(q8_plan_start(&p->plan, p->passes, arenas, err));
    for (size_t i = 0; i < p->constant_part.outputs.count; i++) {
        const size_t slot = p->constant_part.outputs.slots[i];
        p->graph->slots[slot].kind = Q8_SLOT_CONSTANT;
        p->graph->slots[slot].tensor = p->plan.values[slot];
    }
    return Q8_OK;
}

static q8_status fold_steps(void *context, q8_error *err)
{
    compiler *p = context;
    Q8_TRY(q8_graph_pack_weights(p->graph, p->options.scaling, err));
    return fold(p, p->engine, (q8_output_arenas){p->passes->arena, p->arena}, err);
}

/* Folding may have made new weights. All else that is constant is copied to its final home. */
static q8_status settle_constants(void *context, q8_error *err)
{
    compiler *p = context;
    Q8_TRY(q8_graph_pack_weights(p->graph, p->options.scaling, err));
    Q8_TRY(copy_constants(p->graph, err));
    return fold(p, &(q8_engine){0}, (q8_output_arenas){p->arena, p->arena}, err);
}

static q8_status compact(void *context, q8_error *err)
{
    compiler *p = context;
    return q8_graph_compact(p->graph, p->arena, p->compiled, err);
}

q8_status q8_graph_compile(q8_passes *passes, const q8_engine *engine, q8_graph *graph,
                           q8_compile_options options, q8_arena *arena, q8_graph *compiled,
                           q8_error *err)
{
    compiler *p = q8_alloc(passes->arena, sizeof *p, err);
    Q8_TRY_ALLOC(p, err);
    *p = (compiler){.passes = passes,
                    .engine = engine,
                    .graph = graph,
                    .options = options,
                    .arena = arena,
                    .compiled = compiled};
    Q8_TRY(q8_passes_then(passes, fold_steps, p, err));
    Q8_TRY(q8_passes_then(passes, settle_constants, p, err));
    return q8_passes_then(passes, compact, p, err);
}
