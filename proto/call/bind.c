/* Calls of a stored model: its inputs, and the options that change its last steps. */
#include <string.h>

#include "proto/call/call.h"
#include "proto/model/input_types.h"
#include "proto/model/steps.h"

/* All but the first are tensors. */
enum { OUT_TYPE, OUT_SCALE, OUT_ZERO_POINT, INDICES, TOP_K };
static const char *const option_names[Q8_INFER_OPTIONS] = {"out_type", "out_scale",
                                                           "out_zero_point", "indices", "top_k"};

typedef struct {
    bool has_out_type;
    int out_type;
    const q8_tensor *tensors[Q8_INFER_OPTIONS];
} infer_options;

const char *q8_infer_option_name(size_t index)
{
    return option_names[index];
}

static q8_status unknown_argument(const q8_model *model, const char *key, q8_error *err)
{
    q8_name_list known = {0};
    for (size_t i = 0; i < model->inputs.count; i++)
        q8_name_list_add(&known, model->inputs.items[i].name);
    for (size_t i = 0; i < Q8_INFER_OPTIONS; i++)
        q8_name_list_add(&known, q8_infer_option_name(i));
    return q8_fail(err, Q8_EUNKNOWN, "unknown argument '%.100s'; model '%s' takes %s", key,
                   model->name, known.text);
}

static q8_status read_argument(q8_call *call, const q8_value *value, infer_options *options,
                               q8_error *err)
{
    const q8_model *model = call->model;
    for (size_t i = 0; i < model->inputs.count; i++) {
        const size_t slot = model->inputs.items[i].slot;
        if (strcmp(model->inputs.items[i].name, value->key) == 0)
            return q8_read_input(call->passes, &model->graph.slots[slot], value,
                                 &call->inputs[slot], err);
    }
    for (size_t i = OUT_SCALE; i < Q8_INFER_OPTIONS; i++) {
        const q8_tensor_reading reading = {.bare_dtype = i == OUT_SCALE ? Q8_FLOAT32 : Q8_INT32};
        if (strcmp(option_names[i], value->key) == 0)
            return q8_read_tensor(call->passes, value, reading, value->key, &options->tensors[i],
                                  err);
    }
    if (strcmp(value->key, option_names[OUT_TYPE]) != 0)
        return unknown_argument(model, value->key, err);
    options->has_out_type = true;
    Q8_TRY_IN(q8_value_word(value, q8_dtype_words, &options->out_type, err), err, "out_type");
    return Q8_OK;
}

static q8_status apply_out_type(q8_graph *graph, const infer_options *options, q8_error *err)
{
    q8_step *last = q8_graph_last_step(graph);
    if (!last || !q8_step_operand(last, "out_type") || q8_step_has_kind(last, Q8_ARG_FILTER))
        return q8_fail(err, Q8_EINVAL,
                       "out_type, out_scale and out_zero_point need a model whose last step is "
                       "linear, fully_connected or sum, but here it is %s",
                       last ? last->op->name : "missing");
    q8_operand *out_type = q8_step_operand(last, "out_type");
    if (options->has_out_type && !(out_type->is_given && out_type->word == options->out_type)) {
        /* The model's own parameters were chosen for another type. */
        *out_type = (q8_operand){.is_given = true, .word = options->out_type};
        *q8_step_operand(last, "out_scale") = (q8_operand){0};
        *q8_step_operand(last, "out_zero_point") = (q8_operand){0};
    }
    for (size_t i = OUT_SCALE; i <= OUT_ZERO_POINT; i++) {
        if (options->tensors[i])
            Q8_TRY(q8_graph_set_argument(graph, last, option_names[i], options->tensors[i], err));
    }
    return Q8_OK;
}

static q8_status apply_options(q8_call *call, const infer_options *options, q8_error *err)
{
    const q8_graph *stored = &call->model->graph;
    const q8_tensor *const *given = options->tensors;
    const bool changes_type = options->has_out_type || given[OUT_SCALE] || given[OUT_ZERO_POINT];
    call->asked_for_int32 = options->has_out_type && options->out_type == Q8_INT32;
    call->classifier =
        (q8_classifier){.labels = call->model->labels, .scores = q8_graph_scores(stored)};
    call->graph = *stored;
    call->graph.arena = call->passes->arena;
    if (!changes_type && !given[INDICES] && !given[TOP_K])
        return Q8_OK;
    Q8_TRY(q8_graph_copy(stored, call->passes->arena, &call->graph, err));
    if (changes_type)
        Q8_TRY(apply_out_type(&call->graph, options, err));
    return q8_classifier_select(&call->classifier, &call->graph, given[INDICES], given[TOP_K], err);
}

q8_status q8_call_bind_model(q8_call *call, const q8_value *arguments, q8_error *err)
{
    const q8_model *model = call->model;
    infer_options options = {0};
    if (model->text)
        return q8_fail(err, Q8_ETYPE, "model '%s' takes texts, not tensors", model->name);
    call->inputs =
        q8_alloc_zeroed(call->passes->arena, model->graph.slot_count, sizeof(void *), err);
    Q8_TRY_ALLOC(call->inputs, err);
    for (size_t i = 0; i < arguments->count; i++)
        Q8_TRY(read_argument(call, &arguments->items[i], &options, err));
    for (size_t i = 0; i < model->inputs.count; i++) {
        const q8_port *port = &model->inputs.items[i];
        if (!call->inputs[port->slot])
            return q8_fail(err, Q8_EMISSING, "the input '%s' of model '%s' is missing", port->name,
                           model->name);
    }
    Q8_TRY(q8_check_ties(&model->graph, call->inputs, call->passes->arena, err));
    return apply_options(call, &options, err);
}

q8_status q8_call_default_shape(const q8_call *call, const char *dtype, q8_shape *shape,
                                q8_error *err)
{
    size_t element_bytes;
    Q8_TRY(q8_raw_element_size(dtype, &element_bytes, err));
    const size_t size = call->message.body.size;
    const q8_ports *inputs = &call->model->inputs;
    *shape = inputs->count ? inputs->items[0].spec.shape : (q8_shape){0};
    const bool is_list = shape->rank == 1 && inputs->items[0].spec.declared_type;
    if (!is_list && (shape->rank < 2 || (shape->rank == 2 && shape->dims[1] == Q8_ANY_LENGTH)))
        *shape = (q8_shape){2, {1, q8_max(size / element_bytes, 1)}};
    const size_t row = q8_shape_product(shape, 1, shape->rank);
    if (row == Q8_ANY_LENGTH || row == 0)
        return q8_fail(
            err, Q8_EMISSING,
            "this model's input has no fixed size, so give its shape, on /tensor as ?shape=");
    const size_t row_bytes = q8_size_mul(row, element_bytes);
    if (size == 0 || size % row_bytes != 0)
        return q8_fail(err, Q8_ESHAPE,
                       "the body has %zu bytes; expected one or more rows of %zu %s values (%zu "
                       "bytes each)",
                       size, row, dtype, row_bytes);
    shape->dims[0] = size / row_bytes;
    return Q8_OK;
}
