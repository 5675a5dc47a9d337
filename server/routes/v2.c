/* Routes of the Open Inference Protocol, but for health and statistics. */
#include "proto/api/v2.h"

#include <stdlib.h>
#include <string.h>

#include "proto/api/members.h"
#include "proto/formats/read.h"
#include "server/http/conditions.h"
#include "server/http/listing.h"
#include "server/routes/handlers.h"

q8_status q8_get_v2(q8_request *request, q8_error *err)
{
    static const char *const extensions[] = {"binary_tensor_data",  "classification",
                                             "model_configuration", "model_repository",
                                             "parameters",          "statistics"};
    q8_json json = q8_object_reply(request);
    q8_json_string(&json, "name", "q8d");
    q8_json_string(&json, "version", Q8_VERSION);
    q8_json_strings(&json, "extensions", extensions, Q8_LENGTH(extensions));
    return q8_json_finish(&json, err);
}

/* ---- One model ---- */

/* It is never a 304: clients act on its version, which can change under the same checksum. */
q8_status q8_get_v2_metadata(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_model(request, err));
    q8_json json = q8_object_reply(request);
    q8_v2_write_metadata(request->model, &json);
    return q8_json_finish(&json, err);
}

q8_status q8_get_v2_config(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_model(request, err));
    q8_answer_if_unmodified(request);
    q8_json json = q8_object_reply(request);
    q8_v2_write_config(request->model, &json);
    return q8_json_finish(&json, err);
}

q8_status q8_get_v2_model_ready(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_runnable_model(request, err));
    if (request->http->is_draining)
        return q8_fail(err, Q8_ENOTREADY, "the server is shutting down");
    q8_json json = q8_object_reply(request);
    q8_json_string(&json, "name", request->model->name);
    q8_json_bool(&json, "ready", true);
    return q8_json_finish(&json, err);
}

static q8_status read_json_size(const q8_request *request, size_t *size, q8_error *err)
{
    const char *text = q8_request_header(request, Q8_INFERENCE_HEADER_LENGTH);
    *size = Q8_NONE;
    if (!text)
        return Q8_OK;
    const size_t digits = strspn(text, "0123456789");
    if (digits == 0 || text[digits + strspn(text + digits, " \t")])
        return q8_fail(err, Q8_EMALFORMED,
                       Q8_INFERENCE_HEADER_LENGTH ": '%.40s' is not a number of bytes", text);
    *size = q8_min(strtoull(text, NULL, 10), Q8_NONE - 1);
    /* A length past the end of the body is the codec's to refuse. */
    const size_t limit = request->http->config->max_json;
    if (*size > limit && (request->is_compressed || *size <= request->body_size))
        return q8_fail(err, Q8_ETOOLARGE, "the body has %zu bytes of JSON; --max-json is %zu",
                       *size, limit);
    return Q8_OK;
}

q8_status q8_post_v2_infer(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_runnable_model(request, err));
    Q8_TRY(read_json_size(request, &request->call.message.json_size, err));
    return q8_start_call(request, &q8_codec_v2, NULL, err);
}

/* ---- The repository ---- */

static q8_status parse_body(void *context, q8_error *err)
{
    q8_request *request = context;
    const q8_bytes body = request->call.message.body;
    /* Other formats have a larger limit than JSON has. */
    if (q8_sniff(body.data, body.size, body.size) != Q8_FORMAT_JSON)
        return q8_fail(err, Q8_EFORMAT,
                       "expected JSON; files are uploaded with PUT /v1/models/NAME");
    return q8_read_json(&request->job.passes, body.data, body.size, &request->call.body.root, err);
}

/* Has the pool read an optional JSON body into `call.body.root`, then calls `next`. */
static q8_status read_body_then(q8_request *request, q8_handler *next, q8_error *err)
{
    request->call.body.root = (q8_value){.kind = Q8_VALUE_OBJECT};
    if (request->body_size == 0)
        return next(request, err);
    Q8_TRY(q8_body_decode(request, &request->call.message.body, err));
    Q8_TRY(q8_passes_then(&request->job.passes, parse_body, request, err));
    return q8_request_compute(request, next, err);
}

/* NULL if the model is ready. */
static const char *why_unavailable(const q8_entry *entry)
{
    if (!entry->model)
        return "unloaded";
    return entry->model->outputs.count ? NULL : "a set of weights with no steps";
}

static void list_any(q8_listing *listing, const q8_entry *entry)
{
    const char *reason = why_unavailable(entry);
    q8_json json = {.out = q8_listing_item(listing)};
    q8_json_object(&json, NULL);
    q8_json_string(&json, "name", entry->name);
    q8_v2_write_version(&json, "version", entry->version);
    q8_json_string(&json, "state", reason ? "UNAVAILABLE" : "READY");
    q8_json_string(&json, "reason", reason ? reason : "");
    q8_json_close(&json);
}

static void list_if_ready(q8_listing *listing, const q8_entry *entry)
{
    if (!why_unavailable(entry))
        list_any(listing, entry);
}

static q8_status write_index(q8_request *request, q8_error *err)
{
    static const q8_section all[] = {{"[", .write_entry = list_any}, {.text = "]\n"}};
    static const q8_section ready[] = {{"[", .write_entry = list_if_ready}, {.text = "]\n"}};
    const q8_value *root = &request->call.body.root;
    bool only_ready = false;
    if (root->kind != Q8_VALUE_OBJECT)
        return q8_fail(err, Q8_ETYPE, "the body is %s; expected none, or {\"ready\": true}",
                       q8_value_describe(root));
    Q8_TRY(q8_member_flag(root, "ready", &only_ready, err));
    q8_json_reply(request);
    return q8_listing_start(request, only_ready ? ready : all, Q8_LENGTH(all), err);
}

q8_status q8_post_v2_index(q8_request *request, q8_error *err)
{
    return read_body_then(request, write_index, err);
}

static q8_status change_model(q8_request *request, q8_change_kind kind)
{
    request->change = (q8_change){.kind = kind, .name = request->parameters[0]};
    q8_output_text(q8_json_reply(request), "{}\n");
    return q8_request_change(request, NULL);
}

static q8_status load_model(q8_request *request, q8_error *err)
{
    const q8_value *parameters;
    Q8_TRY_IN(q8_v2_parameters(&request->call.body.root, &parameters, err), err, "the request");
    for (size_t i = 0; i < parameters->count; i++) {
        const char *key = parameters->items[i].key;
        if (strcmp(key, "config") == 0 || strncmp(key, "file:", strlen("file:")) == 0)
            return q8_fail(err, Q8_EINVAL,
                           "parameters: '%.80s' is not supported: load only reads a model's own "
                           "file again; upload a model with PUT /v1/models/%.140s",
                           key, request->parameters[0]);
    }
    return change_model(request, Q8_CHANGE_LOAD);
}

q8_status q8_post_v2_load(q8_request *request, q8_error *err)
{
    return read_body_then(request, load_model, err);
}

q8_status q8_post_v2_unload(q8_request *request, q8_error *err)
{
    (void)err;
    return change_model(request, Q8_CHANGE_UNLOAD);
}
