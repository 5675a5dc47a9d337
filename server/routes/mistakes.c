/* Requests that are meant for another route or another server, and the advice that they get. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/text.h"
#include "server/http/headers.h"
#include "server/routes/handlers.h"

static const char *first_input(const q8_model *model)
{
    return model && model->inputs.count ? model->inputs.items[0].name : "input";
}

/* ---- Routes of other servers ---- */

#define TENSORFLOW "TensorFlow Serving and KServe v1"

static const struct {
    const char *before_name; /* NULL if the path names no model */
    const char *pattern;     /* for the rest of the path */
    const char *origin;
    bool is_description;
} foreign_routes[] = {
    {"/v1/models/", "*:predict", TENSORFLOW, false},
    {"/v1/models/", "*:classify", TENSORFLOW, false},
    {"/v1/models/", "*:regress", TENSORFLOW, false},
    {"/v1/models/", "*:explain", TENSORFLOW, false},
    {"/v1/models/", "*/metadata", TENSORFLOW, true},
    {"/v1/models/", "*/predict", "other servers", false},
    {"/v2/models/", "*[:/]predict", "other servers", false},
    {"/predictions/", "?*", "TorchServe", false},
    {NULL, "/invocations", "SageMaker and MLflow", false},
};

static q8_status advise(const q8_request *request, size_t route, const char *name, q8_error *err)
{
    const char *origin = foreign_routes[route].origin;
    if (foreign_routes[route].is_description)
        return q8_fail(err, Q8_ENOTFOUND, "this is a route of %s; use GET /v1/models/%s", origin,
                       name);
    const q8_entry *entry = q8_catalog_find(&request->http->store->catalog, name);
    if (entry && entry->model && entry->model->text)
        return q8_fail(err, Q8_ENOTFOUND,
                       "this is a route of %s; use POST /v1/models/%s/infer with the body "
                       "{\"input\": [\"a text\", ...]}",
                       origin, name);
    return q8_fail(err, Q8_ENOTFOUND,
                   "this is a route of %s; use POST /v1/models/%s/infer with the body "
                   "{\"%.60s\": [[1, 2, ...], ...]}, which has the rows that \"instances\" would, "
                   "or set a KServe client to protocol v2",
                   origin, name, first_input(entry ? entry->model : NULL));
}

#define USE_EMBEDDINGS "use POST /v1/embeddings, which takes OpenAI's requests"

static const struct {
    const char *pattern, *advice;
} foreign_text_routes[] = {
    {"/embeddings", USE_EMBEDDINGS "; an OpenAI client's base URL ends in /v1"},
    {"/v1/v[12]/*", "the path has a version twice; take /v1 off the end of the client's base URL"},
    {"/api/embed*", "this is a route of Ollama; " USE_EMBEDDINGS},
    {"/v[12]/embed", "of Cohere's routes, only rerank is served; " USE_EMBEDDINGS},
    {"/embed_*", "q8d gives one dense embedding for each text; use POST /embed"},
    {"/similarity", "use POST /embed, and multiply the embeddings"},
    {"/v1/chat/completions", "q8d does not generate text; " USE_EMBEDDINGS},
};

q8_status q8_refuse_foreign_route(const q8_request *request, q8_error *err)
{
    for (size_t i = 0; i < Q8_LENGTH(foreign_routes); i++) {
        const char *before = foreign_routes[i].before_name;
        const size_t length = before ? strlen(before) : 0;
        if (before && strncmp(request->path, before, length) != 0)
            continue;
        const char *rest = request->path + length;
        if (fnmatch(foreign_routes[i].pattern, rest, 0) != 0)
            continue;
        char name[Q8_MAX_MODEL_NAME + 1] = "NAME";
        if (before)
            snprintf(name, sizeof name, "%.*s", (int)strcspn(rest, ":/"), rest);
        return advise(request, i, name, err);
    }
    for (size_t i = 0; i < Q8_LENGTH(foreign_text_routes); i++) {
        if (fnmatch(foreign_text_routes[i].pattern, request->path, FNM_PATHNAME) == 0)
            return q8_fail(err, Q8_ENOTFOUND, "there is no route %.200s: %s", request->path,
                           foreign_text_routes[i].advice);
    }
    return Q8_OK;
}

/* ---- Text for raw bytes ---- */

/*
 * Tools label whatever they send as text/plain, and programs set application/json for a whole
 * session, so those types count only if the body bears them out. The first match decides.
 */
static const struct {
    const char *pattern;
    bool is_proof;
} text_types[] = {
    {"text/plain", false},         {"text/*", true},           {"application/csv", true},
    {"application/*json*", false}, {"application/*xml", true},
};

/* Numbers as text are UTF-8 with digits and without control characters. */
static bool looks_like_text(q8_bytes body)
{
    enum { EXAMINED_BYTES = 4096, LONGEST_CHARACTER = 4 };
    char start[EXAMINED_BYTES + LONGEST_CHARACTER] = "";
    memcpy(start, body.data, q8_min(body.size, sizeof start - 1));
    bool has_digit = false;
    for (size_t at = 0, length; at < q8_min(body.size, EXAMINED_BYTES); at += length) {
        const unsigned char byte = (unsigned char)start[at];
        length = q8_utf8_length(&start[at]);
        if (!length || (iscntrl(byte) && !isspace(byte)))
            return false;
        has_digit |= isdigit(byte) != 0;
    }
    return has_digit;
}

static q8_status refuse_text(const q8_model *model, q8_error *err)
{
    return q8_fail(err, Q8_EFORMAT,
                   "Content-Type says that the body is text, and /tensor takes raw bytes; send "
                   "numbers as JSON, as in {\"%.60s\": [[1, 2]]}, to /v1/models/%s/infer, or give "
                   "raw bytes the type application/octet-stream",
                   first_input(model), model->name);
}

static q8_status examine_body(void *context, q8_error *err)
{
    const q8_call *call = context;
    return looks_like_text(call->message.body) ? refuse_text(call->model, err) : Q8_OK;
}

q8_status q8_refuse_text_body(q8_request *request, q8_error *err)
{
    const char *header = q8_request_header(request, MHD_HTTP_HEADER_CONTENT_TYPE);
    if (!header || strcmp(header, "application/octet-stream") == 0)
        return Q8_OK;
    const q8_bytes bare = q8_without_parameters((q8_bytes){header, strlen(header)});
    char type[64] = "";
    memcpy(type, bare.data, q8_min(bare.size, sizeof type - 1));
    for (size_t i = 0; i < Q8_LENGTH(text_types); i++) {
        if (fnmatch(text_types[i].pattern, type, FNM_CASEFOLD) != 0)
            continue;
        if (text_types[i].is_proof)
            return refuse_text(request->model, err);
        return q8_passes_then(&request->job.passes, examine_body, &request->call, err);
    }
    return Q8_OK;
}
