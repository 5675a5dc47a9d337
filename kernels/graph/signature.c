#include "kernels/graph/signature.h"

/* What is known of a slot that is not constant. */
typedef struct {
    q8_stand_in *form; /* its shape; slots that must have one shape share it */
    q8_tensor tensor;  /* what a trial is given */
    bool has_type;     /* every request gives it this type */
    bool was_planned;  /* it is the output of a trial, not a blind guess */
} guess;

typedef struct {
    const q8_graph *graph;
    const q8_isa *isa;
    q8_work *work;
    q8_arena *arena;
    guess *guesses;
    const q8_tensor **values;
} checker;

/* The types tried for data whose type a request decides. */
static const struct {
    q8_dtype dtype;
    size_t scale_count;
} trial_types[] = {{Q8_FLOAT32, 0}, {Q8_INT8, 0}, {Q8_INT8, 1}};

static uint32_t last_axis_bit(const q8_shape *shape)
{
    return shape->rank ? 1U << (shape->rank - 1) : 0;
}

/* The certain axes, and the width that flattened data has at its usual rank. */
static uint32_t known_axes(const q8_stand_in *form)
{
    const bool shows_product = form->is_flattened && form->tensor.shape.rank == 2;
    return form->certain | (uint32_t)shows_product << 1;
}

static bool has_width(const q8_stand_in *form)
{
    return known_axes(form) & last_axis_bit(&form->tensor.shape);
}

static size_t width_of(const q8_stand_in *form)
{
    return form->tensor.shape.dims[form->tensor.shape.rank - 1];
}

/* The step's data slots that are not constant, and what can be said of its other operands. */
typedef struct {
    size_t *slots;
    size_t count;
    bool can_try;       /* the others have at least a planned shape */
    bool rest_constant; /* they are all constant */
} varying_data;

static q8_status find_varying(const checker *c, const q8_step *step, varying_data *data,
                              q8_error *err)
{
    size_t total = 0;
    for (int i = 0; i < Q8_MAX_ARGS; i++)
        total += step->operands[i].count;
    *data = (varying_data){q8_alloc(c->arena, total * sizeof(size_t), err), 0, true, true};
    if (!data->slots)
        return q8_failure(err);
    for (int i = 0; step->op->args[i].name; i++) {
        for (size_t item = 0; item < step->operands[i].count; item++) {
            const size_t slot = step->operands[i].slots[item];
            if (c->graph->slots[slot].kind == Q8_SLOT_CONSTANT)
                continue;
            if (step->op->args[i].flags & Q8_ARG_DATA) {
                data->slots[data->count++] = slot;
            } else {
                data->rest_constant = false;
                data->can_try &= c->guesses[slot].was_planned;
            }
        }
    }
    return Q8_OK;
}

/* Finds the one shape that all varying data of the step is tried with. */
static q8_status common_form(const checker *c, const varying_data *data, q8_stand_in *form,
                             q8_error *err)
{
    size_t chosen = data->slots[0];
    for (size_t i = 1; i < data->count; i++) {
        const q8_stand_in *known = c->guesses[chosen].form;
        const q8_stand_in *other = c->guesses[data->slots[i]].form;
        if (!has_width(known))
            chosen = data->slots[i];
        else if (has_width(other) && width_of(other) != width_of(known))
            return q8_fail(err, Q8_ESHAPE, "'%s' has %zu values per row, but '%s' has %zu",
                           c->graph->slots[chosen].name, width_of(known),
                           c->graph->slots[data->slots[i]].name, width_of(other));
    }
    *form = *c->guesses[chosen].form;
    return Q8_OK;
}

static q8_status fit_data(checker *c, const q8_step *step, const varying_data *data, q8_error *err)
{
    q8_stand_in form;
    Q8_TRY(common_form(c, data, &form, err));
    if (step->op == &q8_op_softmax && has_width(&form) && width_of(&form) == 1)
        return q8_fail(err, Q8_ESHAPE,
                       "a softmax over one column is always 1; use sigmoid, or give two labels");
    if (step->op->fit) {
        q8_op_call call = {.isa = c->isa, .arena = c->arena};
        for (size_t i = 0; i < data->count; i++)
            c->values[data->slots[i]] = NULL;
        Q8_TRY(q8_step_arguments(step, c->values, &call, err));
        const q8_stand_in before = form;
        step->op->fit(&call, &form);
        if (!data->rest_constant) {
            form.certain &= before.certain;
            form.is_flattened &= before.is_flattened;
        }
    }
    for (size_t i = 0; i < data->count; i++) {
        guess *slot = &c->guesses[data->slots[i]];
        /* Another rank is only this step's view of what earlier steps have shown. */
        if (!slot->form->certain || slot->form->tensor.shape.rank == form.tensor.shape.rank)
            *slot->form = form;
        slot->tensor.shape = form.tensor.shape;
        c->values[data->slots[i]] = &slot->tensor;
    }
    return Q8_OK;
}

static void set_open_types(checker *c, const varying_data *data, size_t trial_type)
{
    for (size_t i = 0; i < data->count; i++) {
        guess *slot = &c->guesses[data->slots[i]];
        if (!slot->has_type) {
            slot->tensor.dtype = trial_types[trial_type].dtype;
            slot->tensor.qparams = (q8_qparams){.scale_count = trial_types[trial_type].scale_count};
        }
    }
}

static void record_results(checker *c, const q8_step *step, const q8_op_call *call,
                           const varying_data *data)
{
    for (size_t i = 0; i < q8_op_output_count(step->op); i++) {
        guess *result = &c->guesses[step->results[i]];
        const q8_tensor *output = call->outputs[i];
        /* Parameters per axis would not survive a change of shape. */
        result->tensor = (q8_tensor){
            .dtype = output->dtype,
            .shape = output->shape,
            .qparams = {.scale_count = q8_min(output->qparams.scale_count, 1),
                        .zero_point_count = q8_min(output->qparams.zero_point_count, 1)},
        };
        result->has_type = result->was_planned = true;
        result->form->tensor.shape = output->shape;
        if (step->op->width == Q8_WIDTH_FIXED && data->rest_constant)
            result->form->certain = last_axis_bit(&output->shape);
        else if (step->op->width == Q8_WIDTH_CHANNELS && data->rest_constant)
            result->form->certain = 1U << 1;
    }
}

static void compare_types(checker *c, const q8_step *step, const q8_op_call *call)
{
    for (size_t i = 0; i < q8_op_output_count(step->op); i++) {
        guess *result = &c->guesses[step->results[i]];
        result->has_type &= result->tensor.dtype == call->outputs[i]->dtype &&
                            q8_tensor_is_plain_integer(&result->tensor) ==
                                q8_tensor_is_plain_integer(call->outputs[i]);
    }
}

/* A plan only schedules the checks of large constants, and a trial's other passes never run. */
static q8_status keep_value_checks(checker *c, const q8_step *step, const q8_work *checks,
                                   q8_error *err)
{
    for (const q8_pass *pass = checks->current; pass; pass = pass->next) {
        q8_pass placed = *pass;
        placed.place = step->place;
        Q8_TRY(q8_work_add(c->work, &placed, err));
    }
    return Q8_OK;
}

/* Plans the step with each type in turn. It fails, as the first did, only if they all do. */
static q8_status try_types(checker *c, const q8_step *step, const varying_data *data, q8_error *err)
{
    size_t first_good = Q8_NONE;
    q8_error later_error;
    for (size_t type = 0; type < Q8_LENGTH(trial_types); type++) {
        q8_error *trial_error = type == 0 ? err : &later_error;
        q8_work checks = {.arena = c->arena};
        q8_op_call call = {.isa = c->isa, .arena = c->arena, .value_checks = &checks};
        set_open_types(c, data, type);
        Q8_TRY(q8_step_arguments(step, c->values, &call, err));
        if (q8_op_plan(&call, trial_error) != Q8_OK) {
            if (q8_status_is_shortage(trial_error->status)) {
                *err = *trial_error;
                return q8_failure(err);
            }
        } else if (first_good == Q8_NONE) {
            first_good = type;
            record_results(c, step, &call, data);
            Q8_TRY(keep_value_checks(c, step, &checks, err));
        } else {
            compare_types(c, step, &call);
        }
    }
    set_open_types(c, data, first_good == Q8_NONE ? 0 : first_good);
    return first_good == Q8_NONE ? q8_failure(err) : Q8_OK;
}

static q8_status check_step(checker *c, const q8_step *step, q8_error *err)
{
    varying_data data;
    Q8_TRY(find_varying(c, step, &data, err));
    if (data.can_try) {
        if (data.count)
            Q8_TRY(fit_data(c, step, &data, err));
        q8_error trial_error;
        const q8_status status = try_types(c, step, &data, &trial_error);
        const bool shapes_are_sound = data.rest_constant && (step->op->fit || !data.count);
        if (status != Q8_OK && (status != Q8_ESHAPE || shapes_are_sound)) {
            *err = trial_error;
            return status;
        }
    }
    if (step->op->width == Q8_WIDTH_KEPT && data.count)
        c->guesses[step->results[0]].form = c->guesses[data.slots[0]].form;
    return Q8_OK;
}

static q8_outline outline_of(const checker *c, size_t slot)
{
    const q8_tensor *constant = c->graph->slots[slot].tensor;
    if (constant)
        return (q8_outline){constant->dtype, constant->shape};
    const guess *known = &c->guesses[slot];
    q8_outline outline = {known->tensor.dtype, known->form->tensor.shape};
    for (int axis = 0; axis < outline.shape.rank; axis++) {
        if (!(known_axes(known->form) >> axis & 1))
            outline.shape.dims[axis] = Q8_ANY_LENGTH;
    }
    return outline;
}

q8_status q8_graph_check(const q8_graph *graph, const q8_isa *isa, q8_work *work,
                         q8_outline **outlines, q8_error *err)
{
    q8_arena *arena = work->arena;
    const size_t count = graph->slot_count;
    checker c = {graph,
                 isa,
                 work,
                 arena,
                 q8_alloc_zeroed(arena, count, sizeof(guess), err),
                 q8_alloc(arena, count * sizeof(void *), err)};
    q8_stand_in *forms = q8_alloc(arena, count * sizeof *forms, err);
    *outlines = q8_alloc(arena, count * sizeof **outlines, err);
    if (!c.guesses || !c.values || !forms || !*outlines)
        return q8_failure(err);
    for (size_t i = 0; i < count; i++) {
        const q8_slot *slot = &graph->slots[i];
        const q8_tensor row = {.dtype = Q8_FLOAT32, .shape = {2, {1, 1}}};
        const q8_tensor list = {.dtype = Q8_INT32, .shape = {1, {1}}};
        forms[i] = (q8_stand_in){.tensor = slot->is_list ? list : row};
        c.guesses[i] = (guess){.form = &forms[i], .tensor = forms[i].tensor};
        c.values[i] = slot->tensor ? slot->tensor : &c.guesses[i].tensor;
    }
    for (size_t i = 0; i < graph->step_count; i++) {
        if (check_step(&c, &graph->steps[i], err) != Q8_OK)
            return q8_fail_in(err, "%s", graph->steps[i].place);
    }
    for (size_t i = 0; i < count; i++)
        (*outlines)[i] = outline_of(&c, i);
    return Q8_OK;
}
