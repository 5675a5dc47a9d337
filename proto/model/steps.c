#include "proto/model/steps.h"

#include <string.h>

#include "proto/model/input_types.h"

bool q8_op_is_in_first_release(const q8_op_def *op)
{
    static const char *const names[] = {"fully_connected",
                                        "linear",
                                        "conv",
                                        "maxabsolute",
                                        "prepare_data",
                                        "prepare_weight",
                                        "take_weight",
                                        "sum",
                                        "quantized_elemwise_add",
                                        "quantize",
                                        "dequantize",
                                        "choose_qparams",
                                        "simulated_quantize",
                                        "simulated_dequantize",
                                        "nchw_to_nhwc",
                                        "nhwc_to_nchw",
                                        "relu",
                                        "gelu",
                                        "tanh",
                                        "sigmoid",
                                        "softmax",
                                        "l2_normalize",
                                        "layer_norm",
                                        "standardize",
                                        "top_k"};
    for (size_t i = 0; i < Q8_LENGTH(names); i++) {
        if (strcmp(op->name, names[i]) == 0)
            return true;
    }
    return false;
}

q8_status q8_op_lookup(const char *name, q8_status failure, const q8_op_def **op, q8_error *err)
{
    *op = q8_op_find(name);
    if (*op)
        return Q8_OK;
    q8_error_set(err, failure, "there is no operator '%.100s'; GET /v1/ops lists them", name);
    return q8_failure(err);
}

q8_status q8_read_tensor(q8_passes *passes, const q8_value *value, q8_tensor_reading reading,
                         const char *error_prefix, const q8_tensor **out, q8_error *err)
{
    q8_tensor *tensor = q8_alloc(passes->arena, sizeof *tensor, err);
    Q8_TRY_ALLOC(error_prefix && tensor, err);
    Q8_TRY_IN(q8_value_tensor(passes, value, reading, error_prefix, tensor, err), err, "%s",
              error_prefix);
    *out = tensor;
    return Q8_OK;
}

q8_status q8_read_input(q8_passes *passes, const q8_slot *input, const q8_value *value,
                        const q8_tensor **out, q8_error *err)
{
    const bool is_declared = q8_slot_is_declared(input);
    const q8_dtype usual = input->takes_integers ? Q8_INT32 : Q8_FLOAT32;
    const q8_dtype dtype = is_declared ? input->spec->dtype : usual;
    const q8_tensor_reading reading = {.bare_dtype = dtype, .takes_booleans = dtype == Q8_FLOAT32};
    Q8_TRY(q8_read_tensor(passes, value, reading, input->name, out, err));
    if (is_declared)
        Q8_TRY(q8_check_declared(input, *out, err));
    return q8_tensor_check_unrotated(*out, input->name, err);
}

/* ---- Names ---- */

static q8_status add_input(q8_step_reader *reader, const char *name, size_t *slot, q8_error *err)
{
    const q8_slot input = {.name = name, .kind = Q8_SLOT_INPUT};
    Q8_TRY(q8_graph_add_slot(reader->graph, input, slot, err));
    return q8_names_set(&reader->bindings, name, *slot, err);
}

q8_status q8_steps_begin(q8_step_reader *reader, q8_strings inputs, q8_error *err)
{
    q8_arena *arena = reader->passes->arena;
    const q8_value *tensors = &reader->tensors;
    reader->bindings.arena = reader->tensor_names.arena = arena;
    reader->default_input = Q8_NONE;
    reader->tensor_slots =
        q8_alloc_zeroed(arena, tensors->count, sizeof *reader->tensor_slots, err);
    Q8_TRY_ALLOC(reader->tensor_slots, err);
    for (size_t i = 0; i < tensors->count; i++)
        Q8_TRY(q8_names_set(&reader->tensor_names, tensors->items[i].key, i, err));
    for (size_t i = 0; i < inputs.count; i++) {
        const char *name = inputs.items[i];
        if (q8_names_get(&reader->tensor_names, name) != Q8_NONE ||
            q8_names_get(&reader->bindings, name) != Q8_NONE)
            return q8_fail(err, Q8_EINVAL, "inputs: '%s' is already a tensor or an input", name);
        size_t slot;
        Q8_TRY(add_input(reader, name, &slot, err));
    }
    return Q8_OK;
}

static q8_tensor_reading reading_for(const q8_step_reader *reader, const q8_arg_def *arg,
                                     const q8_value *value)
{
    q8_shape shape;
    const bool is_integer =
        q8_arg_takes_integers(arg) || (reader->data_is_integer && arg->flags & Q8_ARG_DATA);
    return (q8_tensor_reading){
        .bare_dtype = is_integer && !q8_value_has_dtype(value) ? Q8_INT32 : Q8_FLOAT32,
        .transpose = reader->transposes_weights && strcmp(arg->name, "weight") == 0 &&
                     q8_value_tensor_shape(value, &shape) && shape.rank == 2,
        .takes_booleans = !is_integer && arg->flags & Q8_ARG_DATA,
    };
}

/* A model's weight is only packed, and so need never be held as float32. */
static bool will_be_packed(const q8_step_reader *reader, const q8_arg_def *arg)
{
    return !reader->find_stored && arg->kind == Q8_ARG_WEIGHT;
}

static q8_status tensor_slot(q8_step_reader *reader, size_t index, const q8_arg_def *arg,
                             size_t *slot, q8_error *err)
{
    const q8_value *value = &reader->tensors.items[index];
    q8_tensor_reading reading = reading_for(reader, arg, value);
    size_t *known =
        &reader->tensor_slots[index][2 * reading.transpose + (reading.bare_dtype == Q8_INT32)];
    if (!*known) {
        q8_slot constant = {.name = value->key, .kind = Q8_SLOT_CONSTANT, .naming = Q8_NAME_GIVEN};
        const char *error_prefix =
            q8_sprintf(reader->passes->arena, err, "tensor '%s'", value->key);
        reading.will_be_packed = will_be_packed(reader, arg);
        Q8_TRY(q8_read_tensor(reader->passes, value, reading, error_prefix, &constant.tensor, err));
        Q8_TRY(q8_graph_add_slot(reader->graph, constant, slot, err));
        *known = *slot + 1;
    }
    *slot = *known - 1;
    q8_tensor *tensor = (q8_tensor *)reader->graph->slots[*slot].tensor;
    if (reader->keeps_floats && arg->kind == Q8_ARG_WEIGHT && tensor->dtype == Q8_FLOAT32)
        tensor->precision = Q8_PRECISION_FLOAT32;
    return will_be_packed(reader, arg) ? Q8_OK : q8_tensor_convert(reader->passes, tensor, err);
}

q8_status q8_steps_tensor_slot(q8_step_reader *reader, size_t index, bool is_weight, size_t *slot,
                               q8_error *err)
{
    const q8_arg_def arg = {.name = is_weight ? "weight" : "",
                            .kind = is_weight ? Q8_ARG_WEIGHT : Q8_ARG_TENSOR};
    return tensor_slot(reader, index, &arg, slot, err);
}

static q8_status resolve(q8_step_reader *reader, const q8_arg_def *arg, const char *name,
                         size_t *slot, q8_error *err)
{
    *slot = q8_names_get(&reader->bindings, name);
    if (*slot != Q8_NONE)
        return Q8_OK;
    const size_t index = q8_names_get(&reader->tensor_names, name);
    if (index != Q8_NONE)
        return tensor_slot(reader, index, arg, slot, err);

    const bool is_model = !reader->find_stored;
    if (strchr(name, '/')) {
        if (is_model)
            return q8_fail(err, Q8_EINVAL,
                           "'%s' is no tensor of this model; MODEL/TENSOR works only in /v1/ops "
                           "and /v1/run",
                           name);
        q8_slot stored = {.name = name, .kind = Q8_SLOT_CONSTANT};
        Q8_TRY(reader->find_stored(reader->finder_context, name, &stored.tensor, err));
        return q8_graph_add_slot(reader->graph, stored, slot, err);
    }
    if (is_model && arg->flags & Q8_ARG_DATA && *name)
        return add_input(reader, name, slot, err);
    return q8_fail(err, Q8_EINVAL, "'%s' is not a tensor, an earlier step's output or %s", name,
                   is_model ? "listed in \"inputs\"" : "MODEL/TENSOR of a stored model");
}

/* ---- Arguments ---- */

/* Where an argument is being read. */
typedef struct {
    const q8_step *step;
    const q8_arg_def *arg;
    size_t item; /* in a list, or Q8_NONE */
} position;

static q8_status read_literal(q8_step_reader *reader, position at, const q8_value *value,
                              size_t *slot, q8_error *err)
{
    q8_arena *arena = reader->passes->arena;
    const char *name = at.arg->name;
    const char *error_prefix =
        at.item == Q8_NONE
            ? q8_sprintf(arena, err, "%s: %s", at.step->error_prefix, name)
            : q8_sprintf(arena, err, "%s: %s[%zu]", at.step->error_prefix, name, at.item);
    q8_slot literal = {.name = name, .kind = Q8_SLOT_CONSTANT, .naming = Q8_NAME_LITERAL};
    Q8_TRY(q8_read_tensor(reader->passes, value, reading_for(reader, at.arg, value), error_prefix,
                          &literal.tensor, err));
    return q8_graph_add_slot(reader->graph, literal, slot, err);
}

static q8_status fail_at(position at, q8_error *err)
{
    return q8_fail_in(err, "%s: %s", at.step->error_prefix, at.arg->name);
}

static q8_status read_item(q8_step_reader *reader, position at, const q8_value *value, size_t *slot,
                           q8_error *err)
{
    if (value->kind != Q8_VALUE_STRING)
        return read_literal(reader, at, value, slot, err);
    if (resolve(reader, at.arg, value->string, slot, err) != Q8_OK)
        return fail_at(at, err);
    q8_slot *named = &reader->graph->slots[*slot];
    if (q8_arg_takes_integers(at.arg)) {
        named->takes_integers = true;
        named->is_list |= !(at.arg->flags & Q8_ARG_DATA) || at.arg->flags & Q8_ARG_OWN_SHAPE;
    }
    if (at.arg->kind == Q8_ARG_SIZES && named->kind == Q8_SLOT_RESULT) {
        q8_error_set(err, Q8_EINVAL, "decides a shape, so it cannot be '%s', a step's result",
                     value->string);
        return fail_at(at, err);
    }
    return Q8_OK;
}

static q8_status list_items(q8_arena *arena, const q8_value *value, q8_value *list, q8_error *err)
{
    if (value->kind != Q8_VALUE_STRING)
        return q8_value_list(arena, value, Q8_MAX_LIST, list, err);
    q8_strings names;
    Q8_TRY(q8_value_strings(arena, value, &names, err));
    Q8_TRY(q8_fields_new(arena, names.count, list, err));
    for (size_t i = 0; i < names.count; i++)
        list->items[list->count++] = q8_string_value(names.items[i]);
    return Q8_OK;
}

static q8_status read_tensors(q8_step_reader *reader, position at, const q8_value *value,
                              q8_operand *operand, q8_error *err)
{
    q8_arena *arena = reader->passes->arena;
    const bool is_list = at.arg->kind == Q8_ARG_TENSORS;
    q8_value list = {.items = (q8_value *)value, .count = 1};
    if (is_list && list_items(arena, value, &list, err) != Q8_OK)
        return fail_at(at, err);
    size_t *slots = q8_alloc(arena, list.count * sizeof *slots, err);
    Q8_TRY_ALLOC(slots, err);
    for (size_t i = 0; i < list.count; i++) {
        at.item = is_list ? i : Q8_NONE;
        Q8_TRY(read_item(reader, at, &list.items[i], &slots[i], err));
    }
    *operand = (q8_operand){.is_given = true, .slots = slots, .count = list.count};
    return Q8_OK;
}

/* A word that can be a number, as TVM's type codes can, may also be a tensor of the document. */
static q8_status read_word(q8_step_reader *reader, position at, const q8_value *value,
                           q8_operand *operand, q8_error *err)
{
    operand->is_given = true;
    if (q8_value_word(value, at.arg->words, &operand->word, err) == Q8_OK)
        return Q8_OK;
    if (value->kind != Q8_VALUE_STRING)
        return fail_at(at, err);
    if (q8_names_get(&reader->bindings, value->string) != Q8_NONE) {
        q8_error_set(err, Q8_EINVAL, "must be known beforehand, so it cannot be '%s'",
                     value->string);
        return fail_at(at, err);
    }
    const size_t index = q8_names_get(&reader->tensor_names, value->string);
    size_t slot;
    if (index == Q8_NONE ||
        q8_value_word(&reader->tensors.items[index], at.arg->words, &operand->word, err) != Q8_OK)
        return fail_at(at, err);
    return tensor_slot(reader, index, at.arg, &slot, err);
}

static q8_status check_keys(const q8_step *step, const q8_value *arguments, q8_error *err)
{
    for (size_t i = 0; i < arguments->count; i++) {
        const char *key = arguments->items[i].key;
        if (q8_op_arg_index(step->op, key) >= 0)
            continue;
        q8_name_list known = {0};
        for (const q8_arg_def *arg = step->op->args; arg->name; arg++)
            q8_name_list_add(&known, arg->name);
        return q8_fail(err, Q8_EUNKNOWN, "%s: unknown argument '%.100s'; it takes %s",
                       step->error_prefix, key, known.text);
    }
    return Q8_OK;
}

static q8_status read_arguments(q8_step_reader *reader, q8_step *step, const q8_value *arguments,
                                bool has_default_input, q8_error *err)
{
    Q8_TRY(check_keys(step, arguments, err));
    const q8_value first_input = q8_string_value("input");
    for (int i = 0; step->op->args[i].name; i++) {
        const position at = {step, &step->op->args[i], Q8_NONE};
        const q8_value *value = q8_value_member(arguments, at.arg->name);
        q8_operand *operand = &step->operands[i];
        if (value) {
            Q8_TRY((at.arg->kind == Q8_ARG_WORD ? read_word : read_tensors)(reader, at, value,
                                                                            operand, err));
        } else if (has_default_input && strcmp(at.arg->name, "input") == 0) {
            Q8_TRY(reader->default_input == Q8_NONE
                       ? read_tensors(reader, at, &first_input, operand, err)
                       : q8_graph_bind(reader->graph, operand, reader->default_input, err));
        } else if (at.arg->flags & Q8_ARG_REQUIRED) {
            return q8_fail(err, Q8_EMISSING, "%s: the argument '%s' is missing", step->error_prefix,
                           at.arg->name);
        }
    }
    return Q8_OK;
}

/* ---- Steps ---- */

q8_status q8_steps_read_op(q8_step_reader *reader, const q8_op_def *op, const q8_value *arguments,
                           q8_error *err)
{
    q8_step step = {.op = op, .error_prefix = op->name};
    Q8_TRY(read_arguments(reader, &step, arguments, false, err));
    return q8_graph_add_step(reader->graph, &step, NULL, err);
}

static q8_status read_output_names(q8_arena *arena, const q8_op_def *op, const q8_value *value,
                                   const char **names, q8_error *err)
{
    q8_strings given;
    Q8_TRY(q8_value_strings(arena, value, &given, err));
    const size_t count = q8_op_output_count(op);
    if (given.count == 0 || given.count > count)
        return q8_fail(err, Q8_EINVAL, "has %zu names, but the operator has %zu output%s",
                       given.count, count, count == 1 ? "" : "s");
    memcpy(names, given.items, given.count * sizeof *names);
    for (size_t i = 0; i < count; i++) {
        if (!*names[i])
            return q8_fail(err, Q8_EINVAL, "a name cannot be empty");
        for (size_t j = 0; j < i; j++) {
            if (strcmp(names[i], names[j]) == 0)
                return q8_fail(err, Q8_EINVAL, "two outputs are named '%s'", names[i]);
        }
    }
    return Q8_OK;
}

static q8_status read_op_name(q8_value *arguments, const q8_op_def **op, q8_error *err)
{
    q8_value name;
    if (!q8_fields_take(arguments, "op", &name))
        return q8_fail(err, Q8_EMISSING, "\"op\" is missing");
    if (name.kind != Q8_VALUE_STRING)
        return q8_fail(err, Q8_EINVAL, "op: is %s; expected an operator's name",
                       q8_value_describe(&name));
    return q8_op_lookup(name.string, Q8_EINVAL, op, err);
}

static q8_status read_step(q8_step_reader *reader, const q8_value *value, size_t number,
                           q8_error *err)
{
    q8_arena *arena = reader->passes->arena;
    if (value->kind != Q8_VALUE_OBJECT)
        return q8_fail(err, Q8_EINVAL, "step %zu: is %s; expected an object with \"op\"", number,
                       q8_value_describe(value));
    q8_value arguments;
    q8_step step = {0};
    if (q8_fields_join(arena, value, &(q8_value){0}, &arguments, err) != Q8_OK ||
        read_op_name(&arguments, &step.op, err) != Q8_OK)
        return q8_fail_in(err, "step %zu", number);
    step.error_prefix = q8_sprintf(arena, err, "step %zu (%s)", number, step.op->name);
    Q8_TRY_ALLOC(step.error_prefix, err);

    const char *names[Q8_MAX_OUTPUTS];
    memcpy(names, step.op->outputs, sizeof names);
    q8_value output;
    if (q8_fields_take(&arguments, "output", &output) &&
        read_output_names(arena, step.op, &output, names, err) != Q8_OK)
        return q8_fail_in(err, "%s: output", step.error_prefix);

    Q8_TRY(read_arguments(reader, &step, &arguments, true, err));
    Q8_TRY(q8_graph_add_step(reader->graph, &step, names, err));
    for (size_t i = 0; i < q8_op_output_count(step.op); i++)
        Q8_TRY(q8_names_set(&reader->bindings, names[i], step.results[i], err));
    reader->default_input = step.op->is_measurement ? step.operands[0].slots[0] : step.results[0];
    return Q8_OK;
}

q8_status q8_steps_read(q8_step_reader *reader, const q8_value *steps, q8_error *err)
{
    for (size_t i = 0; i < steps->count; i++)
        Q8_TRY(read_step(reader, &steps->items[i], i + 1, err));
    return Q8_OK;
}

static q8_status output_slot(q8_step_reader *reader, const char *name, size_t *slot, q8_error *err)
{
    *slot = q8_names_get(&reader->bindings, name);
    if (*slot != Q8_NONE)
        return Q8_OK;
    const size_t index = q8_names_get(&reader->tensor_names, name);
    if (index == Q8_NONE)
        return q8_fail(err, Q8_EINVAL, "outputs: no step or tensor is named '%s'", name);
    Q8_TRY(q8_steps_tensor_slot(reader, index, false, slot, err));
    return q8_tensor_check_unrotated(reader->graph->slots[*slot].tensor, name, err);
}

q8_status q8_steps_set_outputs(q8_step_reader *reader, q8_strings names, q8_error *err)
{
    q8_graph *graph = reader->graph;
    q8_slot_list *outputs = &graph->outputs;
    const q8_step *last = names.count ? NULL : q8_graph_last_step(graph);
    outputs->count = last ? q8_op_output_count(last->op) : names.count;
    if (outputs->count > Q8_MAX_LIST)
        return q8_fail(err, Q8_EINVAL, "outputs: there are %zu; the limit is %d", outputs->count,
                       Q8_MAX_LIST);
    outputs->slots = q8_alloc(graph->arena, outputs->count * sizeof(size_t), err);
    Q8_TRY_ALLOC(outputs->slots, err);
    if (last)
        memcpy(outputs->slots, last->results, outputs->count * sizeof(size_t));
    for (size_t i = 0; i < names.count; i++) {
        Q8_TRY(output_slot(reader, names.items[i], &outputs->slots[i], err));
        for (size_t j = 0; j < i; j++) {
            if (outputs->slots[j] == outputs->slots[i])
                return q8_fail(err, Q8_EINVAL, "outputs: '%s' is listed twice", names.items[i]);
        }
    }
    return Q8_OK;
}

bool q8_steps_use_tensor(const q8_step_reader *reader, size_t index)
{
    static const size_t unread[Q8_LENGTH(*reader->tensor_slots)];
    return memcmp(reader->tensor_slots[index], unread, sizeof unread) != 0;
}

bool q8_step_takes_codes_as_values(const q8_step *step, const q8_tensor *weight)
{
    return weight->dtype != Q8_FLOAT32 && !weight->qparams.scale_count &&
           !q8_step_gives(step, "scale") && q8_step_word(step, "out_type") != Q8_INT32;
}
