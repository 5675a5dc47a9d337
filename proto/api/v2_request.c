/* An inference request of the Open Inference Protocol, as the arguments of a model. */
#include <string.h>

#include "proto/api/text_request.h"
#include "proto/api/v2.h"
#include "proto/formats/read.h"

/* The types of tensors come first, at the index of their q8_dtype. */
static const struct {
    const char *name, *numpy_name;
} datatypes[] = {
    [Q8_FLOAT32] = {"FP32", "float32"},
    [Q8_INT8] = {"INT8", "int8"},
    [Q8_UINT8] = {"UINT8", "uint8"},
    [Q8_INT32] = {"INT32", "int32"},
    {"FP16", "float16"},
    {"BF16", "bfloat16"},
    {"FP64", "float64"},
    {"INT16", "int16"},
    {"UINT16", "uint16"},
    {"UINT32", "uint32"},
    {"INT64", "int64"},
    {"UINT64", "uint64"},
};

/* Each input of a model may come with a scale and a zero point, and then there is `indices`. */
enum { MAX_TENSORS = 3 * Q8_MAX_LIST + 1 };

const char *q8_v2_datatype(q8_dtype dtype)
{
    return datatypes[dtype].name;
}

const char *q8_v2_port_datatype(const q8_port *port)
{
    for (size_t i = 0; i < Q8_LENGTH(datatypes); i++) {
        if (strcmp(datatypes[i].numpy_name, q8_port_type(port)) == 0)
            return datatypes[i].name;
    }
    return q8_v2_datatype(port->spec.dtype);
}

static q8_status read_list(q8_arena *arena, const q8_value *object, const char *key, q8_value *list,
                           q8_error *err)
{
    const q8_value *member = q8_member_given(object, key);
    *list = (q8_value){.kind = Q8_VALUE_LIST};
    if (member && q8_value_list(arena, member, MAX_TENSORS, list, err) != Q8_OK)
        return q8_fail_in(err, "%s", key);
    return Q8_OK;
}

q8_status q8_v2_parameters(const q8_value *owner, const q8_value **parameters, q8_error *err)
{
    static const q8_value none = {.kind = Q8_VALUE_OBJECT};
    Q8_TRY(q8_check_kind(owner, Q8_VALUE_OBJECT, err));
    const q8_value *member = q8_member_given(owner, "parameters");
    *parameters = member ? member : &none;
    Q8_TRY_IN(q8_check_kind(*parameters, Q8_VALUE_OBJECT, err), err, "parameters");
    return Q8_OK;
}

/* ---- Inputs ---- */

static q8_status find_datatype(const char *name, const char **numpy_name, q8_error *err)
{
    q8_name_list known = {0};
    for (size_t i = 0; i < Q8_LENGTH(datatypes); i++) {
        *numpy_name = datatypes[i].numpy_name;
        if (strcmp(datatypes[i].name, name) == 0)
            return Q8_OK;
        q8_name_list_add(&known, datatypes[i].name);
    }
    return q8_fail(err, Q8_ETYPE, "datatype: '%.40s' is not supported; expected one of %s", name,
                   known.text);
}

/* Binary data is taken from the front of `rest`. */
static q8_status read_input(const q8_value *item, q8_bytes *rest, q8_v2_input *input, q8_error *err)
{
    const q8_value *parameters;
    size_t size = Q8_NONE;
    Q8_TRY(q8_v2_parameters(item, &parameters, err));
    Q8_TRY(q8_member_string(item, "name", &input->name, err));
    Q8_TRY(q8_member_string(item, "datatype", &input->datatype, err));
    Q8_TRY(q8_member_required(item, "shape", &input->shape, err));
    Q8_TRY(q8_member_count(parameters, "binary_data_size", 0, PTRDIFF_MAX, &size, err));
    input->data = q8_member_given(item, "data");
    if (!input->data == (size == Q8_NONE))
        return q8_fail(err, input->data ? Q8_EINVAL : Q8_EMISSING,
                       "expected either \"data\" or the parameter binary_data_size");
    if (input->data)
        return Q8_OK;
    if (size > rest->size)
        return q8_fail(err, Q8_EMALFORMED,
                       "binary_data_size is %zu, but %zu bytes are left after the JSON, whose "
                       "length the header " Q8_INFERENCE_HEADER_LENGTH " gives",
                       size, rest->size);
    input->binary = (q8_bytes){rest->data, size};
    *rest = (q8_bytes){(const char *)rest->data + size, rest->size - size};
    return Q8_OK;
}

static q8_status read_tensor(q8_arena *arena, const q8_v2_input *input, q8_value *tensor,
                             q8_error *err)
{
    const char *dtype;
    Q8_TRY(find_datatype(input->datatype, &dtype, err));
    if (!input->data) {
        q8_shape shape;
        Q8_TRY_IN(q8_value_shape(input->shape, &shape, err), err, "shape");
        return q8_read_raw(arena, input->binary.data, input->binary.size, dtype, &shape, tensor,
                           err);
    }
    Q8_TRY(q8_fields_new(arena, 3, tensor, err));
    q8_fields_put_string(tensor, "dtype", dtype);
    q8_fields_put(tensor, "shape", input->shape);
    q8_fields_put(tensor, "data", input->data);
    return Q8_OK;
}

/* Adds an item of `inputs` to `tensors`, in the form that /v1 would have read. */
static q8_status add_input(q8_call *call, const q8_value *item, q8_bytes *rest, q8_value *tensors,
                           q8_error *err)
{
    q8_v2_input input = {0};
    q8_value value;
    Q8_TRY(read_input(item, rest, &input, err));
    const bool is_text = call->model->text;
    if (is_text && strcmp(input.datatype, "BYTES") != 0)
        return q8_fail(err, Q8_ETYPE, "datatype: is '%.40s', but model '%s' takes texts as BYTES",
                       input.datatype, call->model->name);
    Q8_TRY(is_text ? q8_v2_read_texts(call->passes, &input, &value, err)
                   : read_tensor(call->passes->arena, &input, &value, err));
    q8_fields_put(tensors, input.name, &value);
    return Q8_OK;
}

static q8_status read_inputs(q8_call *call, q8_value *tensors, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_bytes body = call->message.body;
    const size_t json_size = q8_min(call->message.json_size, body.size);
    q8_bytes rest = {(const char *)body.data + json_size, body.size - json_size};
    q8_value inputs;
    if ((call->model->inputs.count || call->model->text) &&
        !q8_member_given(&call->body.root, "inputs"))
        return q8_fail(err, Q8_EMISSING,
                       "\"inputs\" is missing: expected a list of objects with name, datatype, "
                       "shape and data; /v1/models/%s/infer takes tensors by name",
                       call->model->name);
    Q8_TRY(read_list(arena, &call->body.root, "inputs", &inputs, err));
    Q8_TRY(q8_fields_new(arena, inputs.count, tensors, err));
    for (size_t i = 0; i < inputs.count; i++) {
        Q8_TRY_IN(add_input(call, &inputs.items[i], &rest, tensors, err), err, "inputs[%zu]", i);
    }
    if (rest.size)
        return q8_fail(err, Q8_EMALFORMED,
                       "%zu bytes follow the JSON, but binary_data_size accounts for %zu",
                       body.size - json_size, body.size - json_size - rest.size);
    return Q8_OK;
}

/* ---- Outputs ---- */

static q8_status read_requested_output(const q8_value *output, q8_v2_requested *wanted,
                                       q8_error *err)
{
    const q8_value *parameters;
    Q8_TRY(q8_v2_parameters(output, &parameters, err));
    Q8_TRY(q8_member_string(output, "name", &wanted->name, err));
    Q8_TRY(q8_member_flag(parameters, "binary_data", &wanted->is_binary, err));
    return q8_member_count(parameters, "classification", 0, PTRDIFF_MAX, &wanted->classes, err);
}

static q8_status read_requested_outputs(q8_call *call, q8_v2_exchange *exchange, q8_error *err)
{
    q8_value outputs;
    Q8_TRY(read_list(call->passes->arena, &call->body.root, "outputs", &outputs, err));
    exchange->requested =
        q8_alloc(call->passes->arena, outputs.count * sizeof(q8_v2_requested), err);
    Q8_TRY_ALLOC(exchange->requested, err);
    exchange->requested_count = outputs.count;
    for (size_t i = 0; i < outputs.count; i++) {
        exchange->requested[i] = (q8_v2_requested){.is_binary = exchange->is_binary};
        Q8_TRY_IN(read_requested_output(&outputs.items[i], &exchange->requested[i], err), err,
                  "outputs[%zu]", i);
    }
    return Q8_OK;
}

/* ---- The codec ---- */

/* A JSON length of 0 makes the whole body the model's one input. */
static q8_status read_bare_tensor(q8_call *call, q8_error *err)
{
    const q8_ports *inputs = &call->model->inputs;
    const q8_bytes body = call->message.body;
    if (call->model->text)
        return q8_fail(
            err, Q8_EINVAL,
            "a body with no JSON is one tensor, but model '%s' takes texts as a BYTES input",
            call->model->name);
    if (inputs->count != 1)
        return q8_fail(err, Q8_EINVAL,
                       "a body with no JSON is one tensor, but there are %zu inputs",
                       inputs->count);
    const char *dtype = q8_port_type(&inputs->items[0]);
    q8_shape shape;
    call->body.format = Q8_FORMAT_RAW;
    Q8_TRY(q8_call_default_shape(call, dtype, &shape, err));
    return q8_read_raw(call->passes->arena, body.data, body.size, dtype, &shape, &call->body.root,
                       err);
}

static q8_status read_request(q8_call *call, q8_error *err)
{
    const q8_bytes body = call->message.body;
    const size_t stated = call->message.json_size;
    if (stated == 0)
        return read_bare_tensor(call, err);
    if (stated != Q8_NONE && stated > body.size)
        return q8_fail(err, Q8_EMALFORMED,
                       Q8_INFERENCE_HEADER_LENGTH " is %zu, but the body has %zu bytes", stated,
                       body.size);
    const size_t size = q8_min(stated, body.size);
    if (call->model->text)
        return q8_read_text_body(call, (q8_bytes){body.data, size}, err);
    if (q8_sniff(body.data, size, size) != Q8_FORMAT_JSON)
        return q8_fail(err, Q8_EFORMAT, "this is a tensor file; send it to /v1/models/%s/infer",
                       call->model->name);
    call->body.format = Q8_FORMAT_JSON;
    return q8_read_json(call->passes, body.data, size, &call->body.root, err);
}

static void take_parameter(const q8_value *parameters, const char *key, q8_value *settings)
{
    const q8_value *parameter = q8_member_given(parameters, key);
    if (parameter)
        q8_fields_put(settings, key, parameter);
}

static q8_status decode_json(q8_call *call, q8_v2_exchange *exchange, q8_error *err)
{
    const q8_value *root = &call->body.root;
    const q8_value *parameters;
    Q8_TRY_IN(q8_v2_parameters(root, &parameters, err), err, "the request");
    if (q8_member_given(root, "id"))
        Q8_TRY(q8_member_string(root, "id", &exchange->id, err));
    Q8_TRY(q8_member_flag(parameters, "binary_data_output", &exchange->is_binary, err));
    Q8_TRY(read_requested_outputs(call, exchange, err));

    q8_value tensors;
    q8_value settings;
    Q8_TRY(read_inputs(call, &tensors, err));
    /* Clients add parameters of their own, which mean nothing to a model. */
    Q8_TRY(q8_fields_new(call->passes->arena, Q8_INFER_OPTIONS + Q8_TEXT_SETTINGS, &settings, err));
    for (size_t i = 0; i < Q8_INFER_OPTIONS; i++)
        take_parameter(parameters, q8_infer_option_name(i), &settings);
    for (size_t i = 0; call->model->text && i < Q8_TEXT_SETTINGS; i++)
        take_parameter(parameters, q8_text_setting_names[i], &settings);
    return q8_fields_join(call->passes->arena, &tensors, &settings, &exchange->arguments, err);
}

static q8_status add_rankings(void *context, q8_error *err)
{
    return q8_v2_add_rankings(context, err);
}

/* Both the texts and the graph that takes them are made by passes. */
static q8_status bind_texts(void *context, q8_error *err)
{
    q8_call *call = context;
    const q8_v2_exchange *exchange = call->codec_state;
    Q8_TRY(q8_bind_text_arguments(call, &exchange->arguments, err));
    return q8_passes_then(call->passes, add_rankings, call, err);
}

static q8_status decode_request(q8_call *call, q8_error *err)
{
    q8_v2_exchange *exchange = q8_new_codec_state(call, sizeof *exchange, err);
    Q8_TRY_ALLOC(exchange, err);
    if (call->body.format == Q8_FORMAT_RAW) {
        exchange->is_binary = true;
        Q8_TRY(q8_fields_of_body(call->passes->arena, &call->body,
                                 call->model->inputs.items[0].name, &exchange->arguments, err));
    } else {
        Q8_TRY(decode_json(call, exchange, err));
    }
    if (call->model->text)
        return q8_passes_then(call->passes, bind_texts, call, err);
    Q8_TRY(q8_call_bind_model(call, &exchange->arguments, err));
    return q8_v2_add_rankings(call, err);
}

const q8_codec q8_codec_v2 = {read_request, decode_request, q8_v2_plan_reply, q8_v2_encode, false};
