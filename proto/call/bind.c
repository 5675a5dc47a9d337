/* Calls of a stored model: its inputs, and the options that change its last steps. */
#include <string.h>

#include "proto/call/call.h"
#include "proto/classifier/columns.h"
#include "proto/model/steps.h"

/* The options that are tensors. */
static const struct {
    const char *name;
    size_t offset;
    q8_dtype bare_dtype;
} tensor_options[] = {
    {"out_scale", offsetof(q8_infer_options, out_scale), Q8_FLOAT32},
    {"out_zero_point", offsetof(q8_infer_options, out_zero_point), Q8_INT32},
    {"indices", offsetof(q8_infer_options, indices), Q8_INT32},
    {"top_k", offsetof(q8_infer_options, top_k), Q8_INT32},
};

_Static_assert(Q8_INFER_OPTIONS == 1 + Q8_LENGTH(tensor_options), "out_type is the only word");

const char *q8_infer_option_name(size_t index)
{
    return index ? tensor_options[index - 1].name : "out_type";
}

q8_status q8_model_check_runnable(const q8_model *model, q8_error *err)
{
    if (model->outputs.count)
        return Q8_OK;
    return q8_fail(err, Q8_EINVAL,
                   "model '%s' is a set of weights with no steps; name its layers in order, as in "
                   "PUT ?layers=fc1,relu,fc2 or, for a file under --models, q8d convert --layers; "
                   "or name its tensors as %s/TENSOR in /v1/ops",
                   model->name, model->name);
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

static q8_status read_argument(q8_call *call, const q8_value *value, q8_error *err)
{
    const q8_model *model = call->model;
    for (size_t i = 0; i < model->inputs.count; i++) {
        const q8_port *port = &model->inputs.items[i];
        if (strcmp(port->name, value->key) != 0)
            continue;
        const bool takes_integers = model->graph.slots[port->slot].takes_integers;
        const q8_tensor_reading reading = {.bare_dtype = takes_integers ? Q8_INT32 : Q8_FLOAT32,
                                           .takes_booleans = !takes_integers};
        return q8_read_tensor(call->work, value, reading, port->name, &call->inputs[port->slot],
                              err);
    }
    for (size_t i = 0; i < Q8_LENGTH(tensor_options); i++) {
        if (strcmp(tensor_options[i].name, value->key) != 0)
            continue;
        const q8_tensor_reading reading = {.bare_dtype = tensor_options[i].bare_dtype};
        void *option = (char *)&call->options + tensor_options[i].offset;
        return q8_read_tensor(call->work, value, reading, value->key, option, err);
    }
    if (strcmp(value->key, "out_type") != 0)
        return unknown_argument(model, value->key, err);
    call->options.has_out_type = true;
    if (q8_value_word(value, q8_dtype_words, &call->options.out_type, err) != Q8_OK)
        return q8_fail_in(err, "out_type");
    return Q8_OK;
}

static q8_status set_operand(q8_graph *graph, q8_step *step, const char *name,
                             const q8_tensor *tensor, q8_error *err)
{
    if (!tensor)
        return Q8_OK;
    return q8_graph_bind_constant(graph, q8_step_operand(step, name), name, Q8_NAME_LITERAL, tensor,
                                  err);
}

static q8_status apply_out_type(q8_graph *graph, const q8_infer_options *options, q8_error *err)
{
    q8_step *last = q8_graph_last_step(graph);
    if (!last || !(q8_step_is_layer(last) || last->op == &q8_op_sum))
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
    Q8_TRY(set_operand(graph, last, "out_scale", options->out_scale, err));
    return set_operand(graph, last, "out_zero_point", options->out_zero_point, err);
}

static q8_status apply_shortlist(q8_graph *graph, const q8_tensor *indices, q8_error *err)
{
    q8_step *layer = q8_graph_last_layer(graph);
    if (!layer)
        return q8_fail(err, Q8_EINVAL, "indices: the model has no linear or fully_connected step");
    if (q8_step_operand(layer, "indices")->is_given)
        return q8_fail(err, Q8_EINVAL, "indices: %s already has its own", layer->place);
    if (indices->dtype != Q8_INT32)
        return q8_fail(err, Q8_ETYPE, "indices: are %s; expected int32 or int64",
                       q8_dtype_name(indices->dtype));
    return set_operand(graph, layer, "indices", indices, err);
}

/* Puts `values` and `indices` in the place of the main output. */
static q8_status apply_top_k(q8_graph *graph, const q8_tensor *k, q8_error *err)
{
    const size_t scores = q8_graph_main_output(graph);
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        if (step->results[0] == scores && q8_step_is_layer(step) && q8_step_gives_int32(step))
            return q8_fail(err, Q8_EINVAL,
                           "top_k: cannot rank int32 sums, which lack their scales");
    }
    q8_step step = {.op = &q8_op_top_k, .place = "top_k"};
    Q8_TRY(q8_graph_bind(graph, q8_step_operand(&step, "input"), scores, err));
    Q8_TRY(set_operand(graph, &step, "k", k, err));
    Q8_TRY(q8_graph_add_step(graph, &step, NULL, err));

    const q8_slot_list old = graph->outputs;
    size_t *slots = q8_alloc(graph->arena, (old.count + 1) * sizeof *slots, err);
    if (!slots)
        return q8_failure(err);
    graph->outputs = (q8_slot_list){slots, 2};
    memcpy(slots, step.results, 2 * sizeof *slots);
    for (size_t i = 0; i < old.count; i++) {
        const char *name = graph->slots[old.slots[i]].name;
        if (strcmp(name, "indices") == 0 || (strcmp(name, "values") == 0 && old.slots[i] != scores))
            return q8_fail(err, Q8_EINVAL, "top_k: the model already has an output '%s'", name);
        if (old.slots[i] != scores)
            slots[graph->outputs.count++] = old.slots[i];
    }
    return Q8_OK;
}

/* Positions are turned back into the layer's own, so a final top_k must rank that layer's columns.
 */
static q8_status check_ranks_shortlist(const q8_graph *graph, q8_error *err)
{
    const q8_step *last = q8_graph_last_step(graph);
    if (last->op != &q8_op_top_k)
        return Q8_OK;
    const size_t ranked = q8_step_slot(last, "input");
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, ranked, graph->arena, &columns, err));
    if (!columns.is_shared_by[q8_graph_last_layer(graph)->results[0]])
        return q8_fail(err, Q8_EINVAL, "indices: pick outputs of %s, but top_k ranks '%s' instead",
                       q8_graph_last_layer(graph)->place, graph->slots[ranked].name);
    return Q8_OK;
}

static q8_status apply_options(q8_call *call, q8_error *err)
{
    const q8_infer_options *options = &call->options;
    const bool changes_type =
        options->has_out_type || options->out_scale || options->out_zero_point;
    call->graph = call->model->graph;
    if (!changes_type && !options->indices && !options->top_k)
        return Q8_OK;
    Q8_TRY(q8_graph_copy(&call->model->graph, call->work->arena, &call->graph, err));
    if (changes_type)
        Q8_TRY(apply_out_type(&call->graph, options, err));
    if (options->indices)
        Q8_TRY(apply_shortlist(&call->graph, options->indices, err));
    if (options->top_k)
        Q8_TRY(apply_top_k(&call->graph, options->top_k, err));
    return options->indices ? check_ranks_shortlist(&call->graph, err) : Q8_OK;
}

q8_status q8_call_bind_model(q8_call *call, const q8_value *arguments, q8_error *err)
{
    const q8_model *model = call->model;
    call->labels = model->labels;
    call->inputs = q8_alloc_zeroed(call->work->arena, model->graph.slot_count, sizeof(void *), err);
    if (!call->inputs)
        return q8_failure(err);
    for (size_t i = 0; i < arguments->count; i++)
        Q8_TRY(read_argument(call, &arguments->items[i], err));
    for (size_t i = 0; i < model->inputs.count; i++) {
        const q8_port *port = &model->inputs.items[i];
        if (!call->inputs[port->slot])
            return q8_fail(err, Q8_EMISSING, "the input '%s' of model '%s' is missing", port->name,
                           model->name);
    }
    return apply_options(call, err);
}

/* ---- The infer and tensor routes ---- */

static q8_status decode_infer(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->work->arena;
    const q8_ports *inputs = &call->model->inputs;
    q8_value members;
    q8_value arguments;
    Q8_TRY(q8_fields_of_body(arena, &call->body, inputs->count ? inputs->items[0].name : "input",
                             &members, err));
    Q8_TRY(q8_fields_join(arena, &members, &call->query, &arguments, err));
    return q8_call_bind_model(call, &arguments, err);
}

const q8_codec q8_codec_infer = {q8_v1_read, decode_infer, q8_v1_plan_reply, q8_v1_encode};

q8_status q8_call_default_shape(const q8_call *call, const char *dtype, q8_shape *shape,
                                q8_error *err)
{
    size_t element_bytes;
    Q8_TRY(q8_raw_element_size(dtype, &element_bytes, err));
    const size_t size = call->message.body.size;
    const q8_ports *inputs = &call->model->inputs;
    *shape = inputs->count ? inputs->items[0].outline.shape : (q8_shape){0};
    if (shape->rank < 2 || (shape->rank == 2 && shape->dims[1] == Q8_ANY_LENGTH))
        *shape = (q8_shape){2, {1, q8_max(size / element_bytes, 1)}};
    const size_t row = q8_shape_product(shape, 1, shape->rank);
    if (row == Q8_ANY_LENGTH || row == 0)
        return q8_fail(
            err, Q8_EMISSING,
            "this model's input has no fixed size, so give its shape, on /tensor as ?shape=");
    const size_t row_bytes = q8_mul(row, element_bytes);
    if (size == 0 || size % row_bytes != 0)
        return q8_fail(err, Q8_ESHAPE,
                       "the body has %zu bytes; expected one or more rows of %zu %s values (%zu "
                       "bytes each)",
                       size, row, dtype, row_bytes);
    shape->dims[0] = size / row_bytes;
    return Q8_OK;
}

static q8_status read_raw(q8_call *call, q8_error *err)
{
    const q8_bytes body = call->message.body;
    call->body.format = Q8_FORMAT_RAW;
    Q8_TRY(q8_v1_read_query(call, err));
    if (q8_sniff(body.data, body.size, body.size) == Q8_FORMAT_NPY)
        return q8_fail(err, Q8_EFORMAT,
                       "this is a .npy file, and /tensor takes raw bytes; send it to "
                       "/v1/models/%s/infer",
                       call->model->name);
    q8_value dtype;
    if (!q8_fields_take(&call->query, "dtype", &dtype))
        return q8_fail(err, Q8_EMISSING,
                       "raw bytes do not show their type, so give it, as in ?dtype=float32");
    q8_value given;
    q8_shape shape;
    if (!q8_fields_take(&call->query, "shape", &given))
        Q8_TRY(q8_call_default_shape(call, dtype.query_text, &shape, err));
    else if (q8_value_shape(&given, &shape, err) != Q8_OK)
        return q8_fail_in(err, "shape");
    return q8_read_raw(call->work->arena, body.data, body.size, dtype.query_text, &shape,
                       &call->body.root, err);
}

const q8_codec q8_codec_tensor = {read_raw, decode_infer, q8_v1_plan_reply, q8_v1_encode};
