/* Writes a translated graph as a body: its constants as tensors, and the rest as JSON metadata. */
#include <math.h>

#include "proto/model/input_types.h"
#include "proto/onnx/node.h"

/* Up to this many values, float32 costs little time. */
enum { MOST_UNROUNDED = 1 << 16 };

/* ---- A fixed batch of 1 ---- */

static bool is_one_row(const q8_onnx_value *value)
{
    return value->shape.rank > 0 && value->shape.dims[0] == 1;
}

/* True if, given more rows, the step would make of each what it makes of that one alone. */
static bool works_row_by_row(const q8_onnx_value *step)
{
    static const char on_lists[] = "embedding reshape sum add subtract multiply divide relu "
                                   "sigmoid tanh exp log sqrt abs softplus clip";
    const q8_op_def *op = step->op;
    const q8_onnx_value *axis = q8_onnx_operand(step, "axis");
    const q8_onnx_value *axes = q8_onnx_operand(step, "axes");
    if ((axis && q8_onnx_number(axis, 0) == 0) || (axes && q8_onnx_number(axes, 0) != 0))
        return false;
    for (const q8_onnx_arg *arg = step->args; arg < step->args + step->arg_count; arg++) {
        const q8_arg_def *def = &op->args[q8_op_arg_index(op, arg->key)];
        if (!arg->value || (!arg->value->is_variable && def->kind != Q8_ARG_TENSORS))
            continue;
        const int rank = arg->value->shape.rank;
        if (!arg->value->is_variable || !q8_arg_is_data(def) ||
            (rank == 1 && !q8_onnx_is_among(op->name, on_lists)) ||
            (q8_onnx_operand(step, "other") && rank != step->shape.rank))
            return false;
    }
    return true;
}

static bool can_take_any_batch(const q8_onnx_graph *g)
{
    for (size_t i = 0; i < g->input_count; i++) {
        if (!is_one_row(g->inputs[i].value))
            return false;
    }
    for (const q8_onnx_value *value = g->first; value; value = value->next) {
        if (value->op && value->is_variable && !(is_one_row(value) && works_row_by_row(value)))
            return false;
    }
    return true;
}

/* For each symbol of the inputs, how many of their axes have it. */
static size_t *count_symbols(q8_onnx_graph *g)
{
    size_t *counts = q8_onnx_alloc(g, g->input_symbols + 1, sizeof *counts);
    for (size_t i = 0; counts && i < g->input_count; i++) {
        const q8_shape *shape = &g->inputs[i].value->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            if (q8_onnx_is_symbol(shape->dims[axis]))
                counts[shape->dims[axis] - Q8_ONNX_FIRST_SYMBOL]++;
        }
    }
    return counts;
}

/* The translation took axes of one symbol as equal, and batches of 1 too, so these are tied. */
static void write_inputs(q8_onnx_graph *g, q8_json *names, q8_json *types)
{
    const bool takes_any_batch = can_take_any_batch(g);
    const size_t *counts = count_symbols(g);
    if (!counts)
        return;
    bool has_batch = false;
    q8_json_array(names, NULL);
    q8_json_array(types, NULL);
    for (const q8_onnx_arg *input = g->inputs; input < g->inputs + g->input_count; input++) {
        q8_tensor_spec spec = {.shape = input->value->shape,
                               .declared_type = input->value->type->name};
        for (int axis = 0; axis < spec.shape.rank; axis++) {
            size_t *length = &spec.shape.dims[axis];
            if (q8_onnx_is_symbol(*length)) {
                const size_t symbol = *length - Q8_ONNX_FIRST_SYMBOL;
                *length = g->lengths[symbol] ? g->lengths[symbol] : Q8_ANY_LENGTH;
                if (*length == Q8_ANY_LENGTH && counts[symbol] > 1)
                    spec.ties[axis] = (uint16_t)(symbol + 1);
            } else if (axis == 0 && takes_any_batch) {
                *length = Q8_ANY_LENGTH;
                if (g->input_count > 1)
                    spec.ties[axis] = (uint16_t)(g->input_symbols + 1);
            }
            has_batch |= *length == Q8_ANY_LENGTH;
        }
        q8_json_string(names, NULL, input->key);
        q8_write_input_type(types, input->key, &spec);
    }
    q8_json_close(names);
    q8_json_close(types);
    if (!has_batch)
        q8_onnx_warn(g, "The file fixes the shapes of its inputs, so the model takes no other "
                        "batch size; to change that, export it with a dynamic first axis");
}

/* ---- Names ---- */

typedef struct {
    q8_names taken;
    size_t next_suffix;
    q8_value *tensors;
    q8_json *steps;
} writer;

/* A tensor with one of these endings would be read as another's parameter. */
static bool is_free(const writer *w, const char *name)
{
    const size_t length = strlen(name);
    return q8_names_get(&w->taken, name) == Q8_NONE && !q8_ends_with(name, length, "_scale") &&
           !q8_ends_with(name, length, "_zero_point");
}

static const char *new_name(writer *w, const char *wanted, q8_error *err)
{
    const char *name = wanted;
    while (name && !is_free(w, name))
        name = q8_sprintf(w->taken.arena, err, "%s.%zu", wanted, ++w->next_suffix);
    return name && q8_names_set(&w->taken, name, 0, err) == Q8_OK ? name : NULL;
}

static q8_status name_ports(writer *w, const q8_onnx_arg *ports, size_t count, q8_error *err)
{
    for (size_t i = 0; i < count; i++) {
        ports[i].value->final_name = ports[i].key;
        Q8_TRY(q8_names_set(&w->taken, ports[i].key, 0, err));
    }
    return Q8_OK;
}

/* ---- Steps ---- */

static q8_status tensor_of(q8_arena *arena, const q8_onnx_value *constant, const char *key,
                           q8_value **tensor, q8_error *err)
{
    const q8_binary binary = q8_onnx_binary_of(constant);
    *tensor = q8_alloc(arena, sizeof **tensor, err);
    Q8_TRY_ALLOC(*tensor, err);
    Q8_TRY(q8_binary_value(arena, &binary, binary.size, *tensor, err));
    (*tensor)->key = key;
    return Q8_OK;
}

static bool has_zero_point(const q8_onnx_value *codes)
{
    const q8_onnx_value *values = codes->zero_point;
    const size_t count = values ? q8_onnx_count(values) : 0;
    bool is_needed = count > Q8_ONNX_MAX_VECTOR;
    for (size_t i = 0; !is_needed && i < count; i++)
        is_needed = q8_onnx_number(values, i) != 0;
    return is_needed;
}

static q8_status add_tensor(writer *w, q8_onnx_value *constant, const char *key, q8_error *err)
{
    q8_arena *arena = w->taken.arena;
    q8_value *tensor;
    q8_value *scale = NULL;
    q8_value *zero_point = NULL;
    constant->final_name = new_name(w, constant->name ? constant->name : key, err);
    Q8_TRY_ALLOC(constant->final_name, err);
    Q8_TRY(tensor_of(arena, constant, constant->final_name, &tensor, err));
    if (constant->scale)
        Q8_TRY(tensor_of(arena, constant->scale, "scale", &scale, err));
    if (has_zero_point(constant))
        Q8_TRY(tensor_of(arena, constant->zero_point, "zero_point", &zero_point, err));
    tensor->scale = scale;
    tensor->zero_point = zero_point;
    q8_fields_put(w->tensors, tensor->key, tensor);
    return Q8_OK;
}

/* `key` is NULL in a list. */
static q8_status write_operand(writer *w, const q8_arg_def *def, const char *key,
                               q8_onnx_value *value, q8_error *err)
{
    const bool is_single = q8_onnx_is_constant(value) && value->shape.rank == 0;
    if (is_single && def->kind == Q8_ARG_FLOATS && isfinite((float)q8_onnx_number(value, 0))) {
        q8_output_printf(q8_json_item(w->steps, key), "%.9g", (float)q8_onnx_number(value, 0));
    } else if (is_single && (def->kind == Q8_ARG_SIZES || def->kind == Q8_ARG_INTEGERS)) {
        q8_output_printf(q8_json_item(w->steps, key), "%.0f", q8_onnx_number(value, 0));
    } else if (def->kind == Q8_ARG_SIZES) {
        q8_json_array(w->steps, key);
        for (size_t i = 0; i < q8_onnx_count(value); i++)
            q8_json_integer(w->steps, NULL, (int64_t)q8_onnx_number(value, i));
        q8_json_close(w->steps);
    } else {
        if (!value->final_name)
            Q8_TRY(add_tensor(w, value, def->name, err));
        q8_json_string(w->steps, key, value->final_name);
    }
    return Q8_OK;
}

/* NULL if the step has no choice. A table cannot be rotated. */
static const char *default_precision(const q8_onnx_value *step)
{
    const q8_onnx_value *weight = q8_onnx_operand(step, "weight");
    if (q8_op_arg_index(step->op, "precision") < 0 || !q8_onnx_is_float(weight))
        return NULL;
    if (weight->is_variable || q8_onnx_count(weight) <= MOST_UNROUNDED)
        return "float32";
    return q8_onnx_is(step, "embedding") ? "int8" : "rotated";
}

static q8_status write_results(writer *w, q8_onnx_value *step, q8_error *err)
{
    if (!step->final_name)
        step->final_name = new_name(w, step->name ? step->name : step->op->name, err);
    Q8_TRY_ALLOC(step->final_name, err);
    if (!q8_onnx_is(step, "top_k")) {
        q8_json_string(w->steps, "output", step->final_name);
        return Q8_OK;
    }
    /* A ranking stands for its indices. */
    const char *names[] = {new_name(w, "values", err), step->final_name};
    Q8_TRY_ALLOC(names[0], err);
    q8_json_strings(w->steps, "output", names, Q8_LENGTH(names));
    return Q8_OK;
}

static q8_status write_step(writer *w, q8_onnx_value *step, q8_error *err)
{
    q8_json *json = w->steps;
    q8_json_object(json, NULL);
    q8_json_string(json, "op", step->op->name);
    for (size_t i = 0; i < step->arg_count; i++) {
        const q8_onnx_arg *arg = &step->args[i];
        const q8_arg_def *def = &step->op->args[q8_op_arg_index(step->op, arg->key)];
        const bool is_listed = def->kind == Q8_ARG_TENSORS;
        if (is_listed && i == 0)
            q8_json_array(json, arg->key);
        if (arg->value)
            Q8_TRY(write_operand(w, def, is_listed ? NULL : arg->key, arg->value, err));
        else
            q8_json_string(json, arg->key, arg->word);
        if (is_listed && (i + 1 == step->arg_count || strcmp(arg[1].key, arg->key) != 0))
            q8_json_close(json);
    }
    if (default_precision(step))
        q8_json_string(json, "precision", default_precision(step));
    Q8_TRY(write_results(w, step, err));
    q8_json_close(json);
    return Q8_OK;
}

q8_status q8_onnx_write(q8_onnx_graph *g, q8_body *body, q8_error *err)
{
    enum { STEPS, INPUTS, TYPES, OUTPUTS, LABELS, WARNINGS, TEXTS };
    static const char *const keys[TEXTS] = {"steps",   "inputs", Q8_INPUT_TYPES_KEY,
                                            "outputs", "labels", Q8_WARNINGS_KEY};
    q8_arena *arena = g->passes->arena;
    q8_output outs[TEXTS];
    q8_json json[TEXTS];
    for (size_t i = 0; i < TEXTS; i++) {
        outs[i] = (q8_output){.arena = arena};
        json[i] = (q8_json){.out = &outs[i]};
    }
    size_t constants = 0;
    for (const q8_onnx_value *value = g->first; value; value = value->next)
        constants += q8_onnx_is_constant(value);
    Q8_TRY(q8_fields_new(arena, constants, &body->root, err));
    Q8_TRY(q8_fields_new(arena, TEXTS, &body->metadata, err));

    writer w = {.taken.arena = arena, .tensors = &body->root, .steps = &json[STEPS]};
    Q8_TRY(name_ports(&w, g->inputs, g->input_count, err));
    Q8_TRY(name_ports(&w, g->outputs, g->output_count, err));
    q8_json_array(&json[STEPS], NULL);
    for (q8_onnx_value *value = g->first; value; value = value->next) {
        if (value->op)
            Q8_TRY(write_step(&w, value, err));
    }
    q8_json_close(&json[STEPS]);
    write_inputs(g, &json[INPUTS], &json[TYPES]);
    q8_json_array(&json[OUTPUTS], NULL);
    for (size_t i = 0; i < g->output_count; i++)
        q8_json_string(&json[OUTPUTS], NULL, g->outputs[i].key);
    q8_json_close(&json[OUTPUTS]);
    q8_json_strings(&json[LABELS], NULL, g->labels.items, g->labels.count);
    q8_json_strings(&json[WARNINGS], NULL, g->notes.warnings, g->notes.warning_count);
    for (size_t i = 0; i < TEXTS; i++) {
        const char *text = q8_output_join(&outs[i], err);
        Q8_TRY_ALLOC(text, err);
        q8_fields_put_string(&body->metadata, keys[i], text);
    }
    return q8_onnx_has_failed(g) ? (*err = g->error).status : Q8_OK;
}
