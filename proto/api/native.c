/* What the /v1 codecs share: reading a body of any format, and choosing and writing the reply. */
#include <string.h>

#include "proto/call/call.h"
#include "proto/formats/fields.h"
#include "proto/json/print.h"

static const q8_word format_words[] = {
    {"json", Q8_FORMAT_JSON}, {"npy", Q8_FORMAT_NPY}, {"safetensors", Q8_FORMAT_SAFETENSORS}, {0}};

q8_status q8_v1_read_query(q8_call *call, q8_error *err)
{
    Q8_TRY(q8_read_query(call->work->arena, call->message.query, &call->query, err));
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
        Q8_TRY(q8_read_call_body(call->work, body, &call->body, err));
    return q8_v1_read_query(call, err);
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
    const bool asked_for_int32 = call->options.has_out_type && call->options.out_type == Q8_INT32;
    const bool loses_output = graph->outputs.count > 1 && !asked_for_int32;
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
    const q8_shape *shape = &q8_call_output(call, call->ranking)->shape;
    const size_t punctuation = sizeof "null," + 2 * (size_t)shape->rank;
    return q8_mul(q8_shape_extent(shape), call->labels.longest * Q8_LONGEST_ESCAPE + punctuation);
}

q8_status q8_v1_plan_reply(q8_call *call, size_t *bytes, q8_error *err)
{
    if (call->picked_output)
        Q8_TRY(pick_result(call, call->picked_output, err));
    else if (call->reply_format == Q8_FORMAT_NPY || call->reply_format == Q8_FORMAT_RAW)
        Q8_TRY(pick_only_result(call, err));
    *bytes = sends_labels(call) ? labels_bound(call) : 0;
    for (size_t i = 0; i < call->results.count; i++)
        *bytes = q8_add(*bytes, q8_write_bound(call->reply_format, call->results.items[i].tensor));
    return Q8_OK;
}

/* ---- Writing it ---- */

/* Tile i is the label of element i, or an empty row, with the brackets around it. */
static q8_status write_labels(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const q8_call *call = context;
    q8_output *out = &call->reply->body;
    const q8_tensor *indices = q8_call_output(call, call->ranking);
    const float *scores = q8_call_ranked_values(call)->data;
    const q8_shape *shape = &indices->shape;
    int depth = 0;
    while (depth < shape->rank && shape->dims[depth])
        depth++;
    for (size_t i = begin; i < end; i++) {
        q8_output_text(out, i ? "," : ", \"labels\": ");
        for (int axis = depth; axis-- > 0 && i % q8_shape_product(shape, axis, depth) == 0;)
            q8_output_text(out, "[");
        if (depth < shape->rank) {
            q8_output_text(out, "[]");
        } else {
            const size_t index = (size_t)((const int32_t *)indices->data)[i];
            const char *label = NULL;
            Q8_TRY(q8_class_label(&call->classes, index, scores[i], &label, err));
            if (label)
                q8_output_json_string(out, label);
            else
                q8_output_text(out, "null");
        }
        for (int axis = depth; axis-- > 0 && (i + 1) % q8_shape_product(shape, axis, depth) == 0;)
            q8_output_text(out, "]");
    }
    return Q8_OK;
}

static q8_status close_object(void *context, q8_error *err)
{
    q8_output_text(context, "}\n");
    return q8_output_status(context, err);
}

static q8_status encode_json(q8_call *call, q8_error *err)
{
    enum { LABEL_NS = 50 };
    q8_output *out = &call->reply->body;
    call->reply->content_type = "application/json";
    for (size_t i = 0; i < call->results.count; i++) {
        q8_output_text(out, i ? ", " : "{");
        q8_output_json_string(out, call->results.items[i].name);
        q8_output_text(out, ": ");
        Q8_TRY(q8_write_json_tensor(call->work, out, call->results.items[i].tensor, err));
    }
    if (sends_labels(call)) {
        const q8_shape *shape = &q8_call_output(call, call->ranking)->shape;
        q8_pass pass = {.run = write_labels, .context = call, .tiles = 1, .is_serial = true};
        for (int axis = 0; axis < shape->rank && shape->dims[axis]; axis++)
            pass.tiles *= shape->dims[axis];
        pass.cost_ns = pass.tiles * LABEL_NS;
        Q8_TRY(q8_work_add(call->work, &pass, err));
    }
    return q8_work_then(call->work, close_object, out, err);
}

static q8_status encode_raw(q8_call *call, const q8_tensor *tensor, q8_error *err)
{
    char *shape =
        q8_alloc(call->work->arena, (size_t)tensor->shape.rank * Q8_LONGEST_SIZE + 1, err);
    if (shape)
        *q8_print_dims(shape, &tensor->shape, ",") = '\0';
    Q8_TRY(q8_reply_header(call->reply, "X-Tensor-Dtype", q8_dtype_name(tensor->dtype), err));
    Q8_TRY(q8_reply_header(call->reply, "X-Tensor-Shape", shape, err));
    return q8_write_raw(call->work, &call->reply->body, tensor, err);
}

q8_status q8_v1_encode(q8_call *call, q8_error *err)
{
    q8_output *out = &call->reply->body;
    call->reply->content_type = "application/octet-stream";
    switch (call->reply_format) {
    case Q8_FORMAT_RAW:
        return encode_raw(call, call->results.items[0].tensor, err);
    case Q8_FORMAT_NPY:
        return q8_write_npy(call->work, out, call->results.items[0].tensor, err);
    case Q8_FORMAT_SAFETENSORS:
        return q8_write_safetensors(call->work, out, call->results, NULL, 0, err);
    default:
        return encode_json(call, err);
    }
}
