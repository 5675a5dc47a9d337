/* An inference request of the Open Inference Protocol, as the arguments of a model. */
#include <string.h>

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

/* ---- Members. Clients write null for what they leave out. ---- */

static const q8_value *given(const q8_value *object, const char *key)
{
    const q8_value *member = q8_value_member(object, key);
    return member && member->kind != Q8_VALUE_NULL ? member : NULL;
}

static q8_status require(const q8_value *object, const char *key, const q8_value **member,
                         q8_error *err)
{
    *member = given(object, key);
    return *member ? Q8_OK : q8_fail(err, Q8_EMISSING, "\"%s\" is missing", key);
}

static q8_status check_kind(const q8_value *value, q8_value_kind kind, q8_error *err)
{
    if (value->kind == kind)
        return Q8_OK;
    return q8_fail(err, Q8_ETYPE, "expected %s, not %s",
                   q8_value_describe(&(q8_value){.kind = kind}), q8_value_describe(value));
}

static q8_status read_string(const q8_value *object, const char *key, const char **text,
                             q8_error *err)
{
    const q8_value *member;
    Q8_TRY(require(object, key, &member, err));
    *text = member->string;
    return check_kind(member, Q8_VALUE_STRING, err) == Q8_OK ? Q8_OK : q8_fail_in(err, "%s", key);
}

/* These two leave their result alone if there is no such member. */

q8_status q8_v2_read_flag(const q8_value *object, const char *key, bool *flag, q8_error *err)
{
    int word = *flag;
    if (given(object, key))
        Q8_TRY(q8_fields_word(object, key, q8_flag_words, &word, err));
    *flag = word;
    return Q8_OK;
}

static q8_status read_count(const q8_value *object, const char *key, size_t *count, q8_error *err)
{
    const q8_value *member = given(object, key);
    int64_t number = 0;
    if (!member)
        return Q8_OK;
    Q8_TRY_IN(q8_value_integer(member, 0, PTRDIFF_MAX, &number, err), err, "%s", key);
    *count = (size_t)number;
    return Q8_OK;
}

static q8_status read_list(q8_arena *arena, const q8_value *object, const char *key, q8_value *list,
                           q8_error *err)
{
    const q8_value *member = given(object, key);
    *list = (q8_value){.kind = Q8_VALUE_LIST};
    if (member && q8_value_list(arena, member, MAX_TENSORS, list, err) != Q8_OK)
        return q8_fail_in(err, "%s", key);
    return Q8_OK;
}

q8_status q8_v2_parameters(const q8_value *owner, const q8_value **parameters, q8_error *err)
{
    static const q8_value none = {.kind = Q8_VALUE_OBJECT};
    Q8_TRY(check_kind(owner, Q8_VALUE_OBJECT, err));
    const q8_value *member = given(owner, "parameters");
    *parameters = member ? member : &none;
    Q8_TRY_IN(check_kind(*parameters, Q8_VALUE_OBJECT, err), err, "parameters");
    return Q8_OK;
}

/* ---- Inputs ---- */

static q8_status read_datatype(const q8_value *input, const char **numpy_name, q8_error *err)
{
    const char *name;
    Q8_TRY(read_string(input, "datatype", &name, err));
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

/* Takes a tensor of `size` bytes from the front of `rest`. */
static q8_status take_binary(q8_arena *arena, const char *dtype, const q8_value *stated_shape,
                             size_t size, q8_bytes *rest, q8_value *tensor, q8_error *err)
{
    q8_shape shape;
    Q8_TRY_IN(q8_value_shape(stated_shape, &shape, err), err, "shape");
    if (size > rest->size)
        return q8_fail(err, Q8_EMALFORMED,
                       "binary_data_size is %zu, but %zu bytes are left after the JSON, whose "
                       "length the header " Q8_INFERENCE_HEADER_LENGTH " gives",
                       size, rest->size);
    Q8_TRY(q8_read_raw(arena, rest->data, size, dtype, &shape, tensor, err));
    *rest = (q8_bytes){(const char *)rest->data + size, rest->size - size};
    return Q8_OK;
}

/* Adds an item of `inputs` to `tensors`, in the form that /v1 would have read. */
static q8_status read_input(q8_arena *arena, const q8_value *input, q8_bytes *rest,
                            q8_value *tensors, q8_error *err)
{
    const q8_value *parameters;
    const q8_value *shape;
    const char *name;
    const char *dtype;
    size_t size = Q8_NONE;
    Q8_TRY(q8_v2_parameters(input, &parameters, err));
    Q8_TRY(read_string(input, "name", &name, err));
    Q8_TRY(read_datatype(input, &dtype, err));
    Q8_TRY(require(input, "shape", &shape, err));
    Q8_TRY(read_count(parameters, "binary_data_size", &size, err));
    const q8_value *data = given(input, "data");
    if (!data == (size == Q8_NONE))
        return q8_fail(err, data ? Q8_EINVAL : Q8_EMISSING,
                       "expected either \"data\" or the parameter binary_data_size");
    q8_value tensor;
    if (data) {
        Q8_TRY(q8_fields_new(arena, 3, &tensor, err));
        q8_fields_put_string(&tensor, "dtype", dtype);
        q8_fields_put(&tensor, "shape", shape);
        q8_fields_put(&tensor, "data", data);
    } else {
        Q8_TRY(take_binary(arena, dtype, shape, size, rest, &tensor, err));
    }
    q8_fields_put(tensors, name, &tensor);
    return Q8_OK;
}

static q8_status read_inputs(q8_call *call, q8_value *tensors, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_bytes body = call->message.body;
    const size_t json_size = q8_min(call->message.json_size, body.size);
    q8_bytes rest = {(const char *)body.data + json_size, body.size - json_size};
    q8_value inputs;
    if (call->model->inputs.count && !given(&call->body.root, "inputs"))
        return q8_fail(err, Q8_EMISSING,
                       "\"inputs\" is missing: expected a list of objects with name, datatype, "
                       "shape and data; /v1/models/%s/infer takes tensors by name",
                       call->model->name);
    Q8_TRY(read_list(arena, &call->body.root, "inputs", &inputs, err));
    Q8_TRY(q8_fields_new(arena, inputs.count, tensors, err));
    for (size_t i = 0; i < inputs.count; i++) {
        Q8_TRY_IN(read_input(arena, &inputs.items[i], &rest, tensors, err), err, "inputs[%zu]", i);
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
    Q8_TRY(read_string(output, "name", &wanted->name, err));
    Q8_TRY(q8_v2_read_flag(parameters, "binary_data", &wanted->is_binary, err));
    return read_count(parameters, "classification", &wanted->classes, err);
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
    if (inputs->count != 1)
        return q8_fail(err, Q8_EINVAL,
                       "a body with no JSON is one tensor, but there are %zu inputs",
                       inputs->count);
    const char *dtype = q8_dtype_name(inputs->items[0].spec.dtype);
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
    if (q8_sniff(body.data, size, size) != Q8_FORMAT_JSON)
        return q8_fail(err, Q8_EFORMAT, "this is a tensor file; send it to /v1/models/%s/infer",
                       call->model->name);
    call->body.format = Q8_FORMAT_JSON;
    return q8_read_json(call->passes, body.data, size, &call->body.root, err);
}

static q8_status decode_json(q8_call *call, q8_v2_exchange *exchange, q8_value *arguments,
                             q8_error *err)
{
    const q8_value *root = &call->body.root;
    const q8_value *parameters;
    Q8_TRY_IN(q8_v2_parameters(root, &parameters, err), err, "the request");
    if (given(root, "id"))
        Q8_TRY(read_string(root, "id", &exchange->id, err));
    Q8_TRY(q8_v2_read_flag(parameters, "binary_data_output", &exchange->is_binary, err));
    Q8_TRY(read_requested_outputs(call, exchange, err));

    q8_value tensors;
    q8_value settings;
    Q8_TRY(read_inputs(call, &tensors, err));
    /* Clients add parameters of their own, which mean nothing to a model. */
    Q8_TRY(q8_fields_new(call->passes->arena, Q8_INFER_OPTIONS, &settings, err));
    for (size_t i = 0; i < Q8_INFER_OPTIONS; i++) {
        const q8_value *option = given(parameters, q8_infer_option_name(i));
        if (option)
            q8_fields_put(&settings, option->key, option);
    }
    return q8_fields_join(call->passes->arena, &tensors, &settings, arguments, err);
}

static q8_status decode_request(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    q8_v2_exchange *exchange = call->codec_state = q8_alloc_zeroed(arena, 1, sizeof *exchange, err);
    Q8_TRY_ALLOC(exchange, err);
    q8_value arguments;
    if (call->body.format == Q8_FORMAT_RAW) {
        exchange->is_binary = true;
        Q8_TRY(q8_fields_of_body(arena, &call->body, call->model->inputs.items[0].name, &arguments,
                                 err));
    } else {
        Q8_TRY(decode_json(call, exchange, &arguments, err));
    }
    Q8_TRY(q8_call_bind_model(call, &arguments, err));
    return q8_v2_add_rankings(call, err);
}

const q8_codec q8_codec_v2 = {read_request, decode_request, q8_v2_plan_reply, q8_v2_encode, false};
