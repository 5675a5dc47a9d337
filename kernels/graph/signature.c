#include "kernels/graph/signature.h"

#include "kernels/op_support/broadcast.h"
#include "kernels/op_support/convert.h"

/* ---- Inferring a shape ---- */

/* Values that must have the same shape share one of these. */
typedef struct {
    q8_shape shape;
    bool is_flattened; /* the last length is the product of all axes but the first */
    bool is_channels;  /* the last length is that of axis 1, and more axes may follow it */
} pattern;

static const pattern any_rows = {.shape = {2, {Q8_ANY_LENGTH, Q8_ANY_LENGTH}}};

static size_t width_of(const pattern *p)
{
    return p->shape.rank ? p->shape.dims[p->shape.rank - 1] : Q8_ANY_LENGTH;
}

static bool is_open(const pattern *p)
{
    int axis = 0;
    while (axis < p->shape.rank && p->shape.dims[axis] == Q8_ANY_LENGTH)
        axis++;
    return axis == p->shape.rank;
}

static bool has_common_shape(const q8_arg_def *def)
{
    return q8_arg_is_data(def) && !(def->flags & Q8_ARG_OWN_SHAPE);
}

/* The rule: the shape that a constant argument asks of data that has `rank` axes so far. */
static bool shape_asked_by(const q8_graph *graph, const q8_step *step, const q8_arg_def *def,
                           const q8_tensor *constant, int rank, pattern *asked)
{
    const q8_shape *shape = &constant->shape;
    *asked = (pattern){.shape.rank = def->kind == Q8_ARG_FILTER ? shape->rank : rank + !rank};
    for (int axis = 0; axis < Q8_MAX_RANK; axis++)
        asked->shape.dims[axis] = Q8_ANY_LENGTH;
    if (has_common_shape(def)) {
        asked->shape = *shape;
    } else if (def->kind == Q8_ARG_FILTER) {
        const q8_tensor *groups = q8_step_constant(graph, step, "groups");
        const double count =
            groups && groups->data && q8_tensor_count(groups) ? q8_number_at(groups, 0) : 1;
        asked->shape.dims[1] =
            q8_size_mul(shape->dims[1], count > 1 && count < 1e10 ? (size_t)count : 1);
    } else if (def->kind == Q8_ARG_WEIGHT && shape->rank) {
        asked->is_flattened = rank > 1 && q8_step_word(step, "flatten");
        asked->shape.rank = asked->is_flattened ? 2 : asked->shape.rank;
        asked->shape.dims[asked->shape.rank - 1] = shape->dims[shape->rank - 1];
    } else if (def->flags & Q8_ARG_PER_CHANNEL) {
        asked->shape.rank = rank > 2 ? rank : 2;
        asked->shape.dims[1] = q8_tensor_count(constant);
        asked->is_channels = rank <= 2;
    } else if (def->flags & Q8_ARG_PER_COLUMN && q8_tensor_count(constant) != 1) {
        asked->shape.dims[asked->shape.rank - 1] = q8_tensor_count(constant);
    } else {
        return false;
    }
    return true;
}

/* A request can give one value two widths only if exactly one of them is a product of its axes. */
static bool widths_clash(const pattern *a, const pattern *b)
{
    const size_t whole = width_of(a->is_flattened ? a : b);
    const size_t part = width_of(a->is_flattened ? b : a);
    if (whole == Q8_ANY_LENGTH || part == Q8_ANY_LENGTH || whole == part)
        return false;
    return a->is_flattened == b->is_flattened || part == 0 || whole % part != 0;
}

/* Fills in what `known` leaves open, and returns the shape to plan with. Where the two clash, that
 * is the known one, and the operator will say what is wrong with it. */
static pattern combine(pattern *known, const pattern *asked)
{
    const bool has_same_rank = known->shape.rank == asked->shape.rank;
    const bool adds_axes =
        known->is_channels && asked->shape.rank > 2 && asked->shape.dims[1] == width_of(known);
    if (is_open(known) || adds_axes)
        *known = *asked;
    else if (has_same_rank && width_of(known) == Q8_ANY_LENGTH)
        known->is_flattened = asked->is_flattened;
    for (int axis = 0; has_same_rank && axis < asked->shape.rank; axis++) {
        if (known->shape.dims[axis] == Q8_ANY_LENGTH)
            known->shape.dims[axis] = asked->shape.dims[axis];
    }
    const bool is_alike = has_same_rank && known->is_flattened == asked->is_flattened;
    return is_alike || widths_clash(known, asked) ? *known : *asked;
}

/* ---- Planning on examples ---- */

/* What is known of a slot that is not constant. */
typedef struct {
    pattern *pattern;
    q8_tensor example;
    bool has_type;  /* every request gives it the example's */
    bool has_shape; /* it was declared or planned, so it can be an argument that is no data */
} variable;

typedef struct {
    const q8_graph *graph;
    const q8_isa *isa;
    q8_passes *passes;
    bool is_declared; /* every input is, so nothing is inferred and every failure counts */
    variable *variables;
    const q8_tensor **values;
    size_t unit; /* the length of an open axis in the current step's first example */
} checker;

/* The variables of a step's data that has one shape, or of its other arguments, in turn. */
static variable *next_variable(const checker *c, const q8_step *step, bool is_data, q8_cursor *at)
{
    for (size_t slot; (slot = q8_step_next_slot(step, at)) != Q8_NONE;) {
        if (!c->graph->slots[slot].tensor && has_common_shape(&step->op->args[at->arg]) == is_data)
            return &c->variables[slot];
    }
    return NULL;
}

#define EACH_VARIABLE(v, is_data) \
    for (q8_cursor at = {0}; ((v) = next_variable(c, step, is_data, &at));)

/* Whether a request gives an argument that is no data; or one of those whose shape is unknown. */
static bool has_open_setting(const checker *c, const q8_step *step, bool lacks_shape)
{
    size_t slot;
    Q8_EACH_SLOT (slot, at, step) {
        if (!c->graph->slots[slot].tensor && !q8_arg_is_data(&step->op->args[at.arg]) &&
            !(lacks_shape && c->variables[slot].has_shape))
            return true;
    }
    return false;
}

/* Finds the one shape of a step's data. `*is_settled` tells whether its constants decided it. */
static q8_status infer_shape(checker *c, const q8_step *step, pattern *shape, bool *is_settled,
                             q8_error *err)
{
    variable *v;
    variable *widest = NULL;
    EACH_VARIABLE (v, true) {
        if (widest && widths_clash(widest->pattern, v->pattern))
            return q8_fail(err, Q8_ESHAPE, "'%s' has %zu values per row, but '%s' has %zu",
                           c->graph->slots[widest - c->variables].name, width_of(widest->pattern),
                           c->graph->slots[v - c->variables].name, width_of(v->pattern));
        if (!widest || is_open(widest->pattern))
            widest = v;
    }
    *is_settled = !next_variable(c, step, false, &(q8_cursor){0});
    if (!widest)
        return Q8_OK;
    *shape = *widest->pattern;
    bool is_asked = false;
    size_t slot;
    Q8_EACH_SLOT (slot, at, step) {
        const q8_tensor *constant = c->graph->slots[slot].tensor;
        pattern asked;
        if (*is_settled && !is_asked && constant &&
            shape_asked_by(c->graph, step, &step->op->args[at.arg], constant, shape->shape.rank,
                           &asked)) {
            *shape = combine(widest->pattern, &asked);
            is_asked = true;
        }
    }
    *is_settled = is_asked;
    EACH_VARIABLE (v, true)
        combine(v->pattern, widest->pattern);
    return Q8_OK;
}

static bool broadcasts(const q8_step *step)
{
    return step->op->args[0].flags & Q8_ARG_BROADCAST;
}

static const q8_shape *known_shape(const checker *c, size_t slot)
{
    const q8_tensor *constant = c->graph->slots[slot].tensor;
    return constant ? &constant->shape : &c->variables[slot].pattern->shape;
}

/* Arithmetic of a variable with one number, or with one for each column, is taken to keep the
 * variable's shape, unless that has just one column. Returns the variable then, or else NULL. */
static variable *infer_broadcast(checker *c, const q8_step *step, bool *is_settled)
{
    const q8_tensor *constant = NULL;
    variable *v = NULL;
    size_t slot;
    *is_settled = true;
    Q8_EACH_SLOT (slot, at, step) {
        if (c->graph->slots[slot].tensor) {
            constant = c->graph->slots[slot].tensor;
        } else {
            v = &c->variables[slot];
            *is_settled &= !v->pattern->is_flattened && !v->pattern->is_channels;
        }
    }
    if (!v || !constant || constant->shape.rank > v->pattern->shape.rank)
        return NULL;
    const size_t count = q8_tensor_count(constant);
    if (count == 1)
        return v;
    q8_shape *shape = &v->pattern->shape;
    if (!*is_settled || q8_length_from_end(&constant->shape, 0) != count)
        return NULL;
    if (shape->rank > 0 && width_of(v->pattern) == Q8_ANY_LENGTH)
        shape->dims[shape->rank - 1] = count;
    return width_of(v->pattern) == count ? v : NULL;
}

/* The step's `axis`, or Q8_NO_AXIS if it has none that is known. */
static int axis_of(const checker *c, const q8_step *step)
{
    const int index = q8_op_arg_index(step->op, "axis");
    if (index < 0)
        return Q8_NO_AXIS;
    const q8_tensor *axis = step->operands[index].count ? q8_step_constant(c->graph, step, "axis")
                                                        : step->op->args[index].default_tensor;
    const double value = axis && axis->data && q8_tensor_count(axis) ? q8_number_at(axis, 0) : NAN;
    return fabs(value) <= Q8_MAX_RANK ? (int)value : Q8_NO_AXIS;
}

/* Data that is broadcast or joined must agree, so an open axis gets the length that other data has
 * there, counting from the end. That leaves out the axis along which it is joined. */
static void match_examples(checker *c, const q8_step *step)
{
    size_t lengths[Q8_MAX_RANK] = {0}; /* 0 where none is known */
    size_t slot;
    Q8_EACH_SLOT (slot, at, step) {
        const q8_shape *shape = known_shape(c, slot);
        for (int i = 0; q8_arg_is_data(&step->op->args[at.arg]) && i < shape->rank; i++) {
            const size_t length = q8_length_from_end(shape, i);
            if (length != Q8_ANY_LENGTH && (length != 1 || !broadcasts(step)))
                lengths[i] = length;
        }
    }
    const int joined = axis_of(c, step);
    Q8_EACH_SLOT (slot, at, step) {
        if (c->graph->slots[slot].tensor || !q8_arg_is_data(&step->op->args[at.arg]))
            continue;
        variable *v = &c->variables[slot];
        const q8_shape *shape = &v->pattern->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            const size_t length = lengths[shape->rank - 1 - axis];
            if (shape->dims[axis] == Q8_ANY_LENGTH && length && axis != joined &&
                axis - shape->rank != joined)
                v->example.shape.dims[axis] = length;
        }
    }
}

/* Open axes get `length`, and those that a filter has to fit into get `room` times as much. */
static void set_example_shape(variable *v, const q8_shape *shape, size_t length, size_t room)
{
    v->example.shape = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == Q8_ANY_LENGTH)
            v->example.shape.dims[axis] = axis > 1 ? length * room : length;
    }
}

typedef enum { FIRST, SECOND, FOR_MESSAGE } example_size;

/* A length that has room for most indices, and that most lengths divide. */
enum { ROOMY_LENGTH = 2 * 2 * 2 * 2 * 2 * 2 * 2 * 2 * 3 * 3 * 5 * 5 * 7 };

static q8_status plan_example(checker *c, const q8_step *step, const pattern *data,
                              example_size size, q8_node *node, q8_error *err)
{
    const size_t length = (size == SECOND ? 2 : 1) * c->unit;
    const size_t room = size != FOR_MESSAGE && q8_step_has_kind(step, Q8_ARG_FILTER) ? 1000000 : 1;
    variable *v;
    EACH_VARIABLE (v, false)
        set_example_shape(v, &v->pattern->shape, length, room);
    EACH_VARIABLE (v, true)
        set_example_shape(v, &(c->is_declared ? v->pattern : data)->shape, length, room);
    if (step->op->args[0].flags & Q8_ARG_OWN_SHAPE)
        match_examples(c, step);
    node->isa = c->isa;
    node->arena = c->passes->arena;
    Q8_TRY(q8_step_arguments(step, c->values, node, err));
    return q8_op_plan(node, err);
}

/* Tries each type on the data that has none yet. If all fail, it fails as the first did. */
static q8_status plan_with_any_type(checker *c, const q8_step *step, const pattern *data,
                                    q8_node *node, q8_passes *checks, q8_error *err)
{
    static const q8_tensor types[] = {
        {.dtype = Q8_FLOAT32}, {.dtype = Q8_INT8}, {.dtype = Q8_INT8, .qparams.scale_count = 1}};
    for (size_t i = 0; i < Q8_LENGTH(types); i++) {
        variable *v;
        EACH_VARIABLE (v, true)
            v->example = v->has_type ? v->example : types[i];
        *checks = (q8_passes){.arena = c->passes->arena};
        *node = (q8_node){.value_checks = checks};
        q8_error failure;
        if (plan_example(c, step, data, FIRST, node, &failure) == Q8_OK)
            return Q8_OK;
        if (i == 0 || q8_status_is_shortage(failure.status))
            *err = failure;
        if (q8_status_is_shortage(failure.status))
            break;
    }
    variable *v;
    EACH_VARIABLE (v, true)
        v->example = v->has_type ? v->example : types[0];
    if (err->status == Q8_ESHAPE)
        plan_example(c, step, data, FOR_MESSAGE, &(q8_node){0}, err);
    return q8_failure(err);
}

/* A step that picks from an axis, or splits one, may need longer examples than the others do. */
static q8_status plan_first_example(checker *c, const q8_step *step, const pattern *data,
                                    q8_node *node, q8_passes *checks, q8_error *err)
{
    c->unit = 1;
    const q8_status status = plan_with_any_type(c, step, data, node, checks, err);
    if (status != Q8_ESHAPE || !step->op->changes_axes)
        return status;
    c->unit = ROOMY_LENGTH;
    q8_error failure;
    if (plan_with_any_type(c, step, data, node, checks, &failure) == Q8_OK)
        return Q8_OK;
    return q8_status_is_shortage(failure.status) ? (*err = failure).status : status;
}

/* A length that differs between the two plans is the request's to decide. So is a ranking's. */
static void record_results(checker *c, const q8_step *step, const q8_node nodes[2])
{
    const variable *data = next_variable(c, step, true, &(q8_cursor){0});
    const bool passes_type_on = data && step->op->gives == Q8_GIVES_SAME_TYPE;
    /* An inferred shape may lack leading axes, so only an axis counted from the end is certain. */
    const int named_axis = axis_of(c, step);
    const bool needs_rank = step->op->changes_axes && (named_axis >= 0 || named_axis == Q8_NO_AXIS);
    const bool is_steady = c->is_declared || (step->op->role != Q8_ROLE_RANKING && !needs_rank &&
                                              !has_open_setting(c, step, false));
    for (size_t i = 0; i < q8_op_output_count(step->op); i++) {
        variable *result = &c->variables[step->results[i]];
        const q8_tensor *output = nodes[0].outputs[i];
        /* Parameters per axis would not survive a change of shape. */
        result->example = (q8_tensor){
            .dtype = output->dtype,
            .qparams = {.scale_count = q8_min(output->qparams.scale_count, 1),
                        .zero_point_count = q8_min(output->qparams.zero_point_count, 1)},
        };
        result->has_shape = true;
        result->has_type = !passes_type_on || data->has_type;
        q8_shape *shape = &result->pattern->shape;
        *shape = output->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            const q8_tensor *other = nodes[1].outputs[i];
            if (!is_steady || !other || other->shape.dims[axis] != shape->dims[axis])
                shape->dims[axis] = Q8_ANY_LENGTH;
        }
    }
}

static q8_status check_step(checker *c, const q8_step *step, q8_error *err)
{
    if (has_open_setting(c, step, true))
        return Q8_OK;
    pattern data = any_rows;
    bool is_settled = true;
    if (!c->is_declared)
        Q8_TRY(infer_shape(c, step, &data, &is_settled, err));
    const variable *kept =
        !c->is_declared && broadcasts(step) ? infer_broadcast(c, step, &is_settled) : NULL;

    q8_node nodes[2] = {0};
    q8_passes checks;
    q8_error failure;
    if (plan_first_example(c, step, &data, &nodes[0], &checks, &failure) != Q8_OK)
        return failure.status == Q8_ESHAPE && !is_settled ? Q8_OK : (*err = failure).status;
    if (plan_example(c, step, &data, SECOND, &nodes[1], &failure) != Q8_OK &&
        q8_status_is_shortage(failure.status))
        return (*err = failure).status;
    record_results(c, step, nodes);
    if (kept)
        c->variables[step->results[0]].pattern = kept->pattern;
    /* A plan only schedules the checks of large constants, and its other passes never run. */
    return q8_passes_add_all(c->passes, &checks, step->error_prefix, err);
}

q8_status q8_graph_check(const q8_graph *graph, const q8_isa *isa, bool was_accepted,
                         q8_passes *passes, q8_tensor_spec **specs, q8_error *err)
{
    const size_t count = graph->slot_count;
    checker c = {graph,
                 isa,
                 passes,
                 true,
                 q8_alloc(passes->arena, count * sizeof(variable), err),
                 q8_alloc(passes->arena, count * sizeof(void *), err),
                 1};
    pattern *patterns = q8_alloc(passes->arena, count * sizeof *patterns, err);
    *specs = q8_alloc(passes->arena, count * sizeof **specs, err);
    Q8_TRY_ALLOC(c.variables && c.values && patterns && *specs, err);
    for (size_t i = 0; i < count; i++) {
        static const q8_tensor_spec list = {Q8_INT32, .shape = {1, {Q8_ANY_LENGTH}}};
        const q8_slot *slot = &graph->slots[i];
        const q8_tensor_spec *spec = slot->spec ? slot->spec : slot->is_list ? &list : NULL;
        patterns[i] = spec ? (pattern){.shape = spec->shape} : any_rows;
        c.variables[i] = (variable){&patterns[i],
                                    {.dtype = spec ? spec->dtype : Q8_FLOAT32},
                                    slot->spec != NULL,
                                    slot->spec != NULL};
        c.values[i] = slot->tensor ? slot->tensor : &c.variables[i].example;
        c.is_declared &= slot->kind != Q8_SLOT_INPUT || slot->spec;
    }
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        if (check_step(&c, step, err) != Q8_OK &&
            (!was_accepted || q8_status_is_shortage(err->status)))
            return q8_fail_in(err, "%s", step->error_prefix);
        const variable *data = next_variable(&c, step, true, &(q8_cursor){0});
        if (step->op->keeps_shape && data)
            c.variables[step->results[0]].pattern = data->pattern;
    }
    for (size_t i = 0; i < count; i++) {
        const q8_tensor *constant = graph->slots[i].tensor;
        (*specs)[i] = (q8_tensor_spec){
            c.values[i]->dtype, constant ? constant->shape : c.variables[i].pattern->shape,
            .declared_type = graph->slots[i].spec ? graph->slots[i].spec->declared_type : NULL};
    }
    return Q8_OK;
}
