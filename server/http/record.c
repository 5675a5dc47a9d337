/* What is kept of a request: its counts, and its line in the access log. */
#include <netdb.h>
#include <string.h>

#include "server/base/log.h"
#include "server/http/request.h"

enum {
    LONGEST_ID = 128,
    LONGEST_METHOD = 16,
    STATUS_UNANSWERED = 499, /* as in nginx: the connection ended first */
};

static bool is_safe_id(const char *id)
{
    size_t length = 0;
    while (id[length] >= ' ' && id[length] <= '~')
        length++;
    return length > 0 && length <= LONGEST_ID && !id[length];
}

/* libmicrohttpd may reuse the headers' memory before the request ends. */
static const char *keep(q8_request *request, const char *text, size_t limit)
{
    q8_error ignored;
    return q8_copy(&request->arena, text, strnlen(text, limit), &ignored);
}

void q8_record_begin(q8_request *request)
{
    const char *id = q8_request_header(request, Q8_REQUEST_ID);
    if (id && is_safe_id(id))
        request->id = keep(request, id, LONGEST_ID);
    if (request->http->config->access_log)
        request->logged_method = keep(request, request->method, LONGEST_METHOD);
    request->started_ns = uv_hrtime();
}

/* The model that the request's path names or its route chose, if it exists now. */
static q8_entry *entry_of(const q8_request *request)
{
    const char *name = request->parameters[0];
    if (!name || strstr(request->route->pattern, "{op}") ||
        strstr(request->route->pattern, "{file}"))
        return NULL;
    return q8_catalog_find(&request->http->store->catalog, name);
}

/* Texts, or the first axis of the first input; a vector is one row. */
static size_t rows_of(const q8_call *call)
{
    if (call->model->text)
        return call->text_count;
    const q8_ports *inputs = &call->model->inputs;
    const q8_shape *shape = inputs->count ? &call->inputs[inputs->items[0].slot]->shape : NULL;
    return shape && shape->rank > 1 ? shape->dims[0] : 1;
}

static void count_call(q8_usage *usage, const q8_request *request, unsigned status, uint64_t now)
{
    const q8_job *job = &request->job;
    const q8_call *call = &request->call;
    /* A shared run is counted through the call that led it, whatever became of that. */
    if (call->was_merged && job->merged_rows)
        q8_histogram_add(&usage->batch_rows, q8_row_bounds, job->merged_rows);
    if (status != MHD_HTTP_OK) {
        q8_tally_add(&usage->failures_ns, now - request->started_ns);
        return;
    }
    q8_histogram_add(&usage->duration_ns, q8_time_bounds, now - request->started_ns);
    q8_histogram_add(&usage->queue_ns, q8_time_bounds, request->queue_ns);
    q8_histogram_add(&usage->compute_ns, q8_time_bounds, request->compute_ns);
    usage->last_call_ns = now;
    if (!call->model)
        return;
    usage->rows += rows_of(call);
    usage->tokens += call->token_count;
    usage->truncated_texts += call->tokens.cut_count;
    if (!call->was_merged)
        q8_histogram_add(&usage->batch_rows, q8_row_bounds, rows_of(call));
}

static void count(const q8_request *request, q8_entry *entry, unsigned status, uint64_t now)
{
    q8_http *http = request->http;
    const q8_route *route = request->route;
    /* The name is read only once access is granted. */
    if (route && route->body == Q8_BODY_UPLOAD && request->parameters[0])
        q8_outcomes_add(&http->uploads, request->has_changed_store);
    q8_usage *usage = q8_usage_get(entry ? &entry->usage : &http->usage);
    if (!usage)
        return;
    q8_usage_count_request(usage, route ? route->method : NULL, route ? route->pattern : NULL,
                           status);
    if (request->call.codec)
        count_call(usage, request, status, now);
}

static double milliseconds(uint64_t ns)
{
    const uint64_t microseconds = ns / 1000;
    return (double)microseconds / 1000;
}

/* No header but the id is logged, and no query: either may hold a key. */
static void log_request(const q8_request *request, const q8_entry *entry, unsigned status,
                        uint64_t now)
{
    const struct sockaddr *address =
        MHD_get_connection_info(request->mhd, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
    const socklen_t length =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    char client[NI_MAXHOST] = "";
    getnameinfo(address, length, client, sizeof client, NULL, 0, NI_NUMERICHOST);
    const bool has_failed = request->error.status != Q8_OK;
    const bool has_body = request->state == Q8_SENDING && !has_failed;
    const size_t reply_size =
        request->listing ? request->streamed_size : q8_output_size(&request->reply.body);
    const q8_log_field fields[] = {
        q8_text_field("client", client),
        q8_text_field("method", request->logged_method),
        q8_text_field("path", request->path),
        q8_number_field("status", status, true),
        q8_text_field("code", has_failed ? q8_error_code(request->error.status) : NULL),
        q8_text_field("model", entry ? entry->name : NULL),
        q8_number_field("request_bytes", (double)(request->body_size + request->discarded_size),
                        true),
        q8_number_field("reply_bytes", (double)reply_size, has_body),
        q8_number_field("duration_ms", milliseconds(now - request->started_ns), true),
        q8_number_field("queue_ms", milliseconds(request->queue_ns), request->has_computed),
        q8_number_field("compute_ms", milliseconds(request->compute_ns), request->has_computed),
        q8_text_field("request_id", request->id),
    };
    q8_log_fields(Q8_INFO, "request", fields, Q8_LENGTH(fields));
}

void q8_record_end(const q8_request *request)
{
    if (!request->started_ns)
        return;
    const unsigned status = request->state == Q8_SENDING ? request->status : STATUS_UNANSWERED;
    const uint64_t now = uv_hrtime();
    q8_entry *entry = entry_of(request);
    count(request, entry, status, now);
    if (request->http->config->access_log)
        log_request(request, entry, status, now);
}
