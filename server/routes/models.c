/* Routes that store, show and delete models. */
#include <stdio.h>
#include <string.h>

#include "proto/formats/read.h"
#include "proto/import/checkpoint.h"
#include "proto/import/load.h"
#include "proto/model/model_file.h"
#include "server/http/conditions.h"
#include "server/http/listing.h"
#include "server/routes/handlers.h"

static q8_status check_version(const q8_model *model, const char *wanted, q8_error *err)
{
    char current[24];
    snprintf(current, sizeof current, "%zu", model->version);
    if (strcmp(wanted, current) == 0)
        return Q8_OK;
    return q8_fail(err, Q8_ENOTFOUND,
                   "model '%s' has no version '%.40s'; only version %s is served", model->name,
                   wanted, current);
}

q8_status q8_find_model(q8_request *request, q8_error *err)
{
    const char *name = request->parameters[0];
    const char *version = request->parameters[1];
    const q8_entry *entry = q8_catalog_find(&request->http->store->catalog, name);
    if (!entry)
        return q8_fail(err, Q8_ENOTFOUND, "there is no model '%.140s'; GET /v1/models lists them",
                       name);
    if (!entry->model)
        return q8_fail(err, Q8_ENOTFOUND,
                       "model '%s' is unloaded; POST /v2/repository/models/%s/load brings it back",
                       name, name);
    if (version)
        Q8_TRY(check_version(entry->model, version, err));
    Q8_TRY(q8_check_conditions(request, entry->checksum, err));
    request->model = q8_model_retain(entry->model);
    return Q8_OK;
}

/* What OpenAI's clients read. A model has no date: its description is the same on every replica. */
static void write_openai_members(q8_json *json, const char *name)
{
    q8_json_string(json, "id", name);
    q8_json_string(json, "object", "model");
    q8_json_integer(json, "created", 0);
    q8_json_string(json, "owned_by", "q8d");
}

static q8_status describe_model(q8_request *request, q8_error *err)
{
    q8_json json = q8_object_reply(request);
    q8_model_describe(request->model, &json, true);
    write_openai_members(&json, request->model->name);
    /* The failure stays in the output, so that a change that was made is not reported as failed. */
    (void)err, (void)q8_json_finish(&json, &(q8_error){0});
    return Q8_OK;
}

/* The section's context says whether to write the labels. */
static void list_model(q8_listing *listing, const q8_entry *entry)
{
    const bool *with_labels = listing->section->context;
    q8_reply *piece = listing->piece;
    if (!entry->model || q8_reply_hold(piece, entry->model, &piece->body.error) != Q8_OK)
        return;
    q8_json json = {.out = q8_listing_item(listing)};
    q8_json_object(&json, NULL);
    q8_model_describe(entry->model, &json, *with_labels);
    write_openai_members(&json, entry->name);
    q8_json_close(&json);
}

static void list_for_openai(q8_listing *listing, const q8_entry *entry)
{
    if (!entry->model)
        return;
    q8_json json = {.out = q8_listing_item(listing)};
    q8_json_object(&json, NULL);
    write_openai_members(&json, entry->name);
    q8_json_close(&json);
}

q8_status q8_list_models(q8_request *request, q8_error *err)
{
    static const bool choices[] = {false, true};
    static const char start[] = "{\"models\": [";
    static const char middle[] = "],\n\"object\": \"list\", \"data\": [";
    static const q8_section sections[][3] = {
        {{start, NULL, list_model, &choices[0]},
         {middle, NULL, list_for_openai, NULL},
         {.text = "]}\n"}},
        {{start, NULL, list_model, &choices[1]},
         {middle, NULL, list_for_openai, NULL},
         {.text = "]}\n"}},
    };
    int with_labels = true;
    Q8_TRY(q8_read_only_argument(request, "labels", q8_flag_words, &with_labels, err));
    q8_json_reply(request);
    return q8_listing_start(request, sections[with_labels], Q8_LENGTH(sections[0]), err);
}

static q8_status export_model(void *context, q8_error *err)
{
    q8_request *request = context;
    request->reply.content_type = "application/octet-stream";
    return q8_model_file_write(&request->job.passes, request->model, &request->reply.body, err);
}

q8_status q8_get_model(q8_request *request, q8_error *err)
{
    static const q8_word formats[] = {{"json", false}, {"safetensors", true}, {0}};
    Q8_TRY(q8_find_model(request, err));
    int wants_file = false;
    Q8_TRY(q8_read_only_argument(request, "format", formats, &wants_file, err));
    request->reply_tag = wants_file ? Q8_TAG_OF_FILE : Q8_TAG_OF_MODEL;
    const bool is_unmodified = q8_answer_if_unmodified(request);
    if (!wants_file)
        return describe_model(request, err);
    if (is_unmodified)
        return Q8_OK;
    Q8_TRY(q8_arena_join_budget(&request->arena, request->http->request_budget, err));
    Q8_TRY(q8_passes_then(&request->job.passes, export_model, request, err));
    return q8_request_compute(request, NULL, err);
}

static q8_status check_change(q8_change *change, const char *checksum, q8_error *err)
{
    return q8_check_conditions(Q8_OWNER(change, q8_request, change), checksum, err);
}

static void start_change(q8_request *request, q8_change_kind kind)
{
    request->change =
        (q8_change){.kind = kind, .name = request->parameters[0], .check = check_change};
}

/* ---- PUT ---- */

typedef struct {
    q8_request *request;
    q8_bytes bytes;
    q8_body body;
    q8_value query;
    q8_output file;
} upload;

q8_status q8_precheck_put(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_model_check_name(request->parameters[0], err));
    start_change(request, Q8_CHANGE_PUT);
    return q8_store_check(request->http->store, &request->change, err);
}

static q8_status keep_file(void *context, q8_error *err)
{
    upload *u = context;
    u->request->change.file = u->file.first;
    return q8_output_status(&u->file, err);
}

static q8_status write_file(void *context, q8_error *err)
{
    upload *u = context;
    q8_passes *passes = &u->request->job.passes;
    q8_drop(passes->arena, u->bytes.data);
    if (!u->request->http->config->state_dir)
        return Q8_OK;
    u->file.arena = passes->arena;
    Q8_TRY(q8_model_file_write(passes, u->request->model, &u->file, err));
    return q8_passes_then(passes, keep_file, u, err);
}

static q8_status load_upload(void *context, q8_error *err)
{
    upload *u = context;
    q8_request *request = u->request;
    q8_passes *passes = &request->job.passes;
    Q8_TRY(q8_read_query(passes->arena, request->query, &u->query, err));
    Q8_TRY(q8_read_model_body(passes, u->bytes, (q8_onnx_data_files){0}, &u->body, err));
    Q8_TRY(q8_model_load(passes, &request->http->runtime->engine, request->http->model_budget,
                         &u->body, &u->query, Q8_USUAL_PRECISION, &request->model, err));
    return q8_passes_then(passes, write_file, u, err);
}

static q8_status answer_put(q8_request *request, q8_error *err)
{
    request->status = request->change.did_replace ? MHD_HTTP_OK : MHD_HTTP_CREATED;
    return describe_model(request, err);
}

static q8_status store_upload(q8_request *request, q8_error *err)
{
    (void)err;
    request->change.model = request->model;
    return q8_request_change(request, answer_put);
}

q8_status q8_put_model(q8_request *request, q8_error *err)
{
    q8_passes *passes = &request->job.passes;
    upload *u = q8_alloc_zeroed(passes->arena, 1, sizeof *u, err);
    Q8_TRY_ALLOC(u, err);
    u->request = request;
    Q8_TRY(q8_body_decode(request, &u->bytes, err));
    Q8_TRY(q8_passes_then(passes, load_upload, u, err));
    return q8_request_compute(request, store_upload, err);
}

/* ---- DELETE ---- */

q8_status q8_delete_model(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_read_only_argument(request, NULL, NULL, NULL, err));
    start_change(request, Q8_CHANGE_DELETE);
    request->status = MHD_HTTP_NO_CONTENT;
    return q8_request_change(request, NULL);
}
