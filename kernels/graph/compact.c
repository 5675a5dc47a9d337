/* Moves a compiled graph to an arena of its own, under names that a model file can hold. */
#include <math.h>
#include <string.h>

#include "kernels/graph/compile.h"

typedef struct {
    const q8_graph *source;
    q8_graph *graph;
    size_t *new_slots;
    q8_names constants; /* the names that constants have taken, to their slots */
    q8_names variables; /* those of inputs and results */
    size_t next_suffix;
} compactor;

static q8_status copy_slots(compactor *c, q8_error *err)
{
    const q8_graph *source = c->source;
    q8_graph *graph = c->graph;
    const size_t *last_uses = q8_graph_last_uses(source, source->arena, err);
    Q8_TRY_ALLOC(last_uses, err);
    for (size_t i = 0; i < source->slot_count; i++) {
        const bool is_kept = last_uses[i] != Q8_NONE || source->slots[i].kind == Q8_SLOT_INPUT;
        c->new_slots[i] = is_kept ? 0 : Q8_NONE;
    }
    for (size_t i = 0; i < source->step_count; i++) {
        for (size_t r = 0; r < q8_op_output_count(source->steps[i].op); r++)
            c->new_slots[source->steps[i].results[r]] = 0;
    }
    for (size_t i = 0; i < source->slot_count; i++) {
        if (c->new_slots[i] == Q8_NONE)
            continue;
        q8_slot slot = source->slots[i];
        slot.name = q8_copy(graph->arena, slot.name, strlen(slot.name), err);
        if (slot.tensor)
            slot.tensor = q8_copy(graph->arena, slot.tensor, sizeof *slot.tensor, err);
        if (q8_slot_is_declared(&slot)) {
            slot.spec = q8_copy(graph->arena, slot.spec, sizeof *slot.spec, err);
            Q8_TRY_ALLOC(slot.spec, err);
        }
        if (!slot.name || (slot.kind == Q8_SLOT_CONSTANT && !slot.tensor))
            return q8_failure(err);
        Q8_TRY(q8_graph_add_slot(graph, slot, &c->new_slots[i], err));
        if (slot.kind != Q8_SLOT_CONSTANT)
            Q8_TRY(q8_names_set(&c->variables, slot.name, 0, err));
    }
    return Q8_OK;
}

static size_t *renumber(const compactor *c, const size_t *slots, size_t count, q8_error *err)
{
    size_t *renumbered = q8_alloc(c->graph->arena, count * sizeof *slots, err);
    for (size_t i = 0; renumbered && i < count; i++)
        renumbered[i] = c->new_slots[slots[i]];
    return renumbered;
}

/* Whether JSON without a "dtype" reads back as this very tensor, and is short. */
static bool can_stay_literal(const q8_arg_def *arg, const q8_tensor *tensor)
{
    if (q8_arg_takes_integers(arg))
        return tensor->dtype == Q8_INT32 && q8_tensor_is_plain_integer(tensor) &&
               tensor->shape.rank <= (arg->kind == Q8_ARG_SIZES);
    return tensor->dtype == Q8_FLOAT32 && tensor->shape.rank == 0 &&
           isfinite(*(const float *)tensor->data);
}

static q8_status copy_step(compactor *c, q8_step step, q8_error *err)
{
    q8_graph *graph = c->graph;
    step.error_prefix = q8_copy(graph->arena, step.error_prefix, strlen(step.error_prefix), err);
    Q8_TRY_ALLOC(step.error_prefix, err);
    /* A model that needs no other precision names none, and so stays in the first file format. */
    q8_operand *precision = q8_step_operand(&step, "precision");
    if (precision && precision->word == Q8_PRECISION_INT8 &&
        q8_step_weight_origin(c->source, &step).precision == Q8_PRECISION_INT8)
        *precision = (q8_operand){0};
    for (int i = 0; step.op->args[i].name; i++) {
        q8_operand *operand = &step.operands[i];
        operand->slots = renumber(c, operand->slots, operand->count, err);
        Q8_TRY_ALLOC(operand->slots, err);
        for (size_t item = 0; item < operand->count; item++) {
            q8_slot *slot = &graph->slots[operand->slots[item]];
            if (slot->tensor && slot->naming == Q8_NAME_LITERAL &&
                !can_stay_literal(&step.op->args[i], slot->tensor))
                slot->naming = Q8_NAME_DERIVED;
        }
    }
    for (size_t r = 0; r < q8_op_output_count(step.op); r++)
        step.results[r] = c->new_slots[step.results[r]];
    return q8_graph_append_step(graph, &step, err);
}

static bool is_free(const compactor *c, const char *name, q8_naming naming)
{
    /* A given name may be rebound by a step, since its uses all come before that one. */
    return q8_names_get(&c->constants, name) == Q8_NONE &&
           (naming == Q8_NAME_GIVEN || q8_names_get(&c->variables, name) == Q8_NONE);
}

/* In a file, X_scale and X_zero_point would be read as parameters of an integer X. */
static q8_status reserve_parameter_names(compactor *c, q8_error *err)
{
    static const char *const suffixes[] = {"_scale", "_zero_point", Q8_ROTATED_SCALE_SUFFIX};
    for (size_t i = 0; i < c->graph->slot_count; i++) {
        const q8_slot *slot = &c->graph->slots[i];
        if (!slot->tensor || slot->tensor->dtype == Q8_FLOAT32)
            continue;
        for (size_t s = 0; s < Q8_LENGTH(suffixes); s++) {
            const char *name = q8_sprintf(c->source->arena, err, "%s%s", slot->name, suffixes[s]);
            Q8_TRY_ALLOC(name, err);
            Q8_TRY(q8_names_set(&c->constants, name, i, err));
        }
    }
    return q8_names_set(&c->constants, "__metadata__", 0, err);
}

static q8_status name_constant(compactor *c, size_t index, q8_error *err)
{
    q8_slot *slot = &c->graph->slots[index];
    const char *wanted = slot->name;
    if (!slot->tensor || slot->naming == Q8_NAME_LITERAL ||
        q8_names_get(&c->constants, wanted) == index)
        return Q8_OK;
    for (q8_naming naming = slot->naming; !is_free(c, slot->name, naming);) {
        naming = Q8_NAME_DERIVED;
        slot->name = q8_sprintf(c->graph->arena, err, "%s.%zu", wanted, ++c->next_suffix);
        Q8_TRY_ALLOC(slot->name, err);
    }
    return q8_names_set(&c->constants, slot->name, index, err);
}

/* Outputs choose first, then what the document named, then the rest. */
static q8_status name_constants(compactor *c, q8_error *err)
{
    const q8_graph *graph = c->graph;
    Q8_TRY(reserve_parameter_names(c, err));
    for (size_t i = 0; i < graph->outputs.count; i++)
        Q8_TRY(name_constant(c, graph->outputs.slots[i], err));
    for (q8_naming naming = Q8_NAME_GIVEN; naming <= Q8_NAME_DERIVED; naming++) {
        for (size_t i = 0; i < graph->slot_count; i++) {
            if (graph->slots[i].naming == naming)
                Q8_TRY(name_constant(c, i, err));
        }
    }
    return Q8_OK;
}

q8_status q8_graph_compact(const q8_graph *graph, q8_arena *arena, q8_graph *compact, q8_error *err)
{
    *compact = (q8_graph){.arena = arena};
    compactor c = {
        .source = graph,
        .graph = compact,
        .new_slots = q8_alloc(graph->arena, graph->slot_count * sizeof(size_t), err),
        .constants.arena = graph->arena,
        .variables.arena = graph->arena,
    };
    Q8_TRY_ALLOC(c.new_slots, err);
    Q8_TRY(copy_slots(&c, err));
    for (size_t i = 0; i < graph->step_count; i++)
        Q8_TRY(copy_step(&c, graph->steps[i], err));
    compact->outputs.count = graph->outputs.count;
    compact->outputs.slots = renumber(&c, graph->outputs.slots, graph->outputs.count, err);
    return compact->outputs.slots ? name_constants(&c, err) : q8_failure(err);
}
