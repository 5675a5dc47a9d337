/* The native codecs of models, and what all share: reading a body, and choosing and writing the
 * reply. */
#include <string.h>

#include "proto/api/native.h"
#include "proto/api/text_request.h"
#include "proto/formats/read.h"

static const q8_word format_words[] = {
    {"json", Q8_FORMAT_JSON}, {"npy", Q8_FORMAT_NPY}, {"safetensors", Q8_FORMAT_SAFETENSORS}, {0}};

/* Takes from the query what concerns the reply. */
static q8_status read_query(q8_call *call, q8_error *err)
{
    Q8_TRY(q8_read_query(call->passes->arena, call->message.query, &call->query, err));
    q8_value value;
    if (q8_fields_take(&call->query, "output", &value))
        call->picked_output = value.query_text;
    const q8_format sent = call->body.format;
    int format = (int)(call->message.accepts_json || sent == Q8_FORMAT_NPZ ? Q8_FORMAT_JSON : sent);
    Q8_TRY(q8_fields_word(&call->query, "format", format_words, &format, err));
    call->format_is_demanded = q8_fields_take(&call->query, "format", &value);
    call->reply_format = (q8_format)format;
    return Q8_OK;
}

q8_status q8_v1_read(q8_call *call, q8_error *err)
{
    const q8_bytes body = call->message.body;
    const bool needs_no_body = *call->message.query || (call->model && !call->model->inputs.count);
    if (body.size == 0 && needs_no_body)
        call->body = (q8_body){.format = Q8_FORMAT_JSON, .root.kind = Q8_VALUE_OBJECT};
    else
        Q8_TRY(q8_read_call_body(call->passes, body, &call->body, err));
    return read_query(call, err);
}

/* ---- Choosing the reply ---- */

static q8_name_list result_names(const q8_call *call)
{
    q8_name_list names = {0};
    for (size_t i = 0; i < call->results.count; i++)
        q8_name_list_add(&names, call->results.items[i].name);
    return names;
}

static q8_status pick_result(q8_call *call, const char *name, q8_error *err)
{
    q8_tensor_list *results = &call->results;
    for (size_t i = 0; i < results->count; i++) {
        if (strcmp(results->items[i].name, name) == 0) {
            *results = (q8_tensor_list){&results->items[i], 1};
            return Q8_OK;
        }
    }
    return q8_fail(err, Q8_EINVAL, "output: there is none named '%.100s'; the outputs are %s", name,
                   result_names(call).text);
}

/* For the formats that hold one tensor and no parameters. */
static q8_status pick_only_result(q8_call *call, q8_error *err)
{
    const q8_graph *graph = &call->graph;
    const size_t slot = q8_graph_main_output(graph);
    const bool loses_output = graph->outputs.count > 1 && !call->asked_for_int32;
    if (!loses_output && !q8_plan_chose_scale(&call->plan, slot))
        return pick_result(call, graph->slots[slot].name, err);
    if (call->reply_format == Q8_FORMAT_NPY && !call->format_is_demanded) {
        call->reply_format = Q8_FORMAT_JSON;
        return Q8_OK;
    }
    return q8_fail(err, Q8_EINVAL,
                   "a %s reply holds one plain tensor, and would lose %s%s; ask for format=json or "
                   "format=safetensors, or pick one tensor with output=NAME",
                   call->reply_format == Q8_FORMAT_NPY ? ".npy" : "raw",
                   loses_output ? "some of " : "the scale that was chosen for ",
                   result_names(call).text);
}

static bool sends_labels(const q8_call *call)
{
    return call->classes.labels.count && !call->picked_output &&
           call->reply_format == Q8_FORMAT_JSON;
}

static size_t labels_bound(const q8_call *call)
{
    const q8_shape *shape = &call->classes.indices->shape;
    const size_t punctuation = sizeof "null," + 2 * (size_t)shape->rank;
    return q8_size_mul(q8_shape_extent(shape),
                       call->classes.labels.longest * Q8_LONGEST_ESCAPE + punctuation);
}

q8_status q8_v1_plan_reply(q8_call *call, size_t *bytes, q8_error *err)
{
    if (call->picked_output)
        Q8_TRY(pick_result(call, call->picked_output, err));
    else if (call->reply_format == Q8_FORMAT_NPY || call->reply_format == Q8_FORMAT_RAW)
        Q8_TRY(pick_only_result(call, err));
    *bytes = sends_labels(call) ? labels_bound(call) : 0;
    for (size_t i = 0; i < call->results.count; i++)
        *bytes =
            q8_size_add(*bytes, q8_write_bound(call->reply_format, call->results.items[i].tensor));
    return Q8_OK;
}

/* ---- Writing it ---- */

typedef struct {
    q8_json reply, labels;
    const q8_classes *classes;
    int depth; /* the axes of the labels before any empty one */
} json_reply;

/* Tile i is the label of element i, or an empty row, with the brackets around it. */
static q8_status write_labels(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    json_reply *self = context;
    q8_json *json = &self->labels;
    const q8_shape *shape = &self->classes->indices->shape;
    const int depth = self->depth;
    for (size_t i = begin; i < end; i++) {
        for (int axis = depth; axis-- > 0 && i % q8_shape_product(shape, axis, depth) == 0;)
            q8_json_array(json, NULL);
        if (depth < shape->rank) {
            q8_json_strings(json, NULL, NULL, 0);
        } else {
            const char *label;
            Q8_TRY(q8_class_label(self->classes, i, &label, err));
            q8_json_string(json, NULL, label);
        }
        for (int axis = depth; axis-- > 0 && (i + 1) % q8_shape_product(shape, axis, depth) == 0;)
            q8_json_close(json);
    }
    return end == q8_shape_product(shape, 0, depth) ? q8_json_finish(&self->reply, err) : Q8_OK;
}

static q8_status encode_json(q8_call *call, q8_error *err)
{
    enum { LABEL_NS = 50 };
    q8_output *out = &call->reply->body;
    json_reply self = {{.out = out}, {.out = out, .is_compact = true}, &call->classes, 0};
    call->reply->content_type = "application/json";
    q8_json_object(&self.reply, NULL);
    for (size_t i = 0; i < call->results.count; i++) {
        const q8_named_tensor *result = &call->results.items[i];
        Q8_TRY(q8_write_json_tensor(call->passes, q8_json_item(&self.reply, result->name),
                                    result->tensor, err));
    }
    if (!sends_labels(call))
        return q8_json_finish(&self.reply, err);
    q8_json_item(&self.reply, "labels");
    const q8_shape *shape = &call->classes.indices->shape;
    while (self.depth < shape->rank && shape->dims[self.depth])
        self.depth++;
    const size_t tiles = q8_shape_product(shape, 0, self.depth);
    const q8_pass pass = {.run = write_labels,
                          Q8_COPY_OF(self),
                          .tiles = tiles,
                          .cost_ns = tiles * LABEL_NS,
                          .is_serial = true};
    return q8_passes_add(call->passes, &pass, err);
}

static q8_status encode_raw(q8_call *call, const q8_tensor *tensor, q8_error *err)
{
    char *shape =
        q8_alloc(call->passes->arena, (size_t)tensor->shape.rank * Q8_LONGEST_SIZE + 1, err);
    if (shape)
        *q8_print_dims(shape, &tensor->shape, ",") = '\0';
    Q8_TRY(q8_reply_header(call->reply, "X-Tensor-Dtype", q8_dtype_name(tensor->dtype), err));
    Q8_TRY(q8_reply_header(call->reply, "X-Tensor-Shape", shape, err));
    return q8_write_raw(call->passes, &call->reply->body, tensor, err);
}

q8_status q8_v1_encode(q8_call *call, q8_error *err)
{
    q8_output *out = &call->reply->body;
    call->reply->content_type = "application/octet-stream";
    switch (call->reply_format) {
    case Q8_FORMAT_RAW:
        return encode_raw(call, call->results.items[0].tensor, err);
    case Q8_FORMAT_NPY:
        return q8_write_npy(call->passes, out, call->results.items[0].tensor, err);
    case Q8_FORMAT_SAFETENSORS:
        return q8_write_safetensors(call->passes, out, call->results, NULL, 0, err);
    default:
        return encode_json(call, err);
    }
}

/* ---- The infer and tensor routes ---- */

static q8_status decode_infer(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_ports *inputs = &call->model->inputs;
    q8_value members;
    q8_value arguments;
    Q8_TRY(q8_fields_of_body(arena, &call->body, inputs->count ? inputs->items[0].name : "input",
                             &members, err));
    Q8_TRY(q8_fields_join(arena, &members, &call->query, &arguments, err));
    return q8_call_bind_model(call, &arguments, err);
}

const q8_codec q8_codec_infer = {q8_v1_read, decode_infer, q8_v1_plan_reply, q8_v1_encode, true};

static q8_status read_texts(q8_call *call, q8_error *err)
{
    if (call->message.body.size == 0 && *call->message.query)
        return q8_v1_read(call, err);
    Q8_TRY(q8_read_text_body(call, call->message.body, err));
    return read_query(call, err);
}

static q8_status decode_texts(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    q8_value members;
    q8_value arguments;
    Q8_TRY(q8_fields_of_body(arena, &call->body, "input", &members, err));
    Q8_TRY(q8_fields_join(arena, &members, &call->query, &arguments, err));
    return q8_bind_text_arguments(call, &arguments, err);
}

const q8_codec q8_codec_infer_texts = {read_texts, decode_texts, q8_v1_plan_reply, q8_v1_encode,
                                       false};

static q8_status read_raw(q8_call *call, q8_error *err)
{
    const q8_bytes body = call->message.body;
    call->body.format = Q8_FORMAT_RAW;
    Q8_TRY(read_query(call, err));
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
    return q8_read_raw(call->passes->arena, body.data, body.size, dtype.query_text, &shape,
                       &call->body.root, err);
}

const q8_codec q8_codec_tensor = {read_raw, decode_infer, q8_v1_plan_reply, q8_v1_encode, false};
