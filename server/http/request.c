#include "server/http/request.h"

#include <string.h>
#include <strings.h>

#include "server/http/connection.h"
#include "server/routes/handlers.h"

enum {
    /* A refused body up to this size is read, which keeps the connection open. */
    POLITE_DISCARD_BYTES = 64 << 10,
    /* libmicrohttpd cannot answer in the middle of a body, so this much is read to get to its end.
     */
    MAX_DISCARD_BYTES = 1 << 30,
    PROMPT_REFUSALS_PER_SWEEP = 25,
    HOLD_MS = 500,
};

const char *q8_request_header(const q8_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->mhd, MHD_HEADER_KIND, name);
}

/* ---- Steps of a route ---- */

static void take_step(q8_request *request, q8_handler *step)
{
    request->state = Q8_ANSWERED;
    q8_error err;
    if (step && request->error.status == Q8_OK && step(request, &err) != Q8_OK)
        request->error = err;
    if (request->state == Q8_ANSWERED && request->is_suspended) {
        request->is_suspended = false;
        MHD_resume_connection(request->mhd);
        q8_http_wake(request->http);
    }
}

static void after_job(q8_job *job)
{
    q8_request *request = Q8_OWNER(job, q8_request, job);
    if (job->error.status != Q8_OK)
        request->error = job->error;
    take_step(request, request->next);
}

/*
 * A refusal costs about half as much as a small call, so clients that retry at once would take the
 * CPU from those being served. Past a few hundred a second, refusals therefore wait.
 */
static q8_status pace_refusal(q8_request *request, const q8_error *refusal)
{
    q8_http *http = request->http;
    if (http->recent_refusals++ < PROMPT_REFUSALS_PER_SWEEP)
        return refusal->status;
    q8_drop(request->job.work.arena, request->body);
    request->error = *refusal;
    request->state = Q8_HELD;
    request->held_until_ms = uv_now(http->loop) + HOLD_MS;
    return Q8_OK;
}

void q8_request_end_hold(q8_request *request)
{
    take_step(request, NULL);
}

q8_status q8_request_compute(q8_request *request, q8_handler *next, q8_error *err)
{
    if (q8_sched_check_room(request->http->sched, err) != Q8_OK)
        return pace_refusal(request, err);
    request->state = Q8_WORKING;
    request->next = next;
    request->job.done = after_job;
    q8_sched_submit(request->http->sched, &request->job);
    return Q8_OK;
}

static void after_change(q8_change *change)
{
    q8_request *request = Q8_OWNER(change, q8_request, change);
    request->error = change->error;
    request->has_changed_store = change->error.status == Q8_OK;
    take_step(request, request->next);
}

q8_status q8_request_change(q8_request *request, q8_handler *next)
{
    request->state = Q8_WORKING;
    request->next = next;
    request->change.done = after_change;
    q8_store_submit(request->http->store, &request->change);
    return Q8_OK;
}

/* ---- The request line ---- */

/* Of "http://" or "https://"; 0 if the target starts with neither. */
static size_t scheme_length(const char *target)
{
    static const char *const schemes[] = {"http://", "https://"};
    for (size_t i = 0; *target != '/' && i < Q8_LENGTH(schemes); i++) {
        if (strncasecmp(target, schemes[i], strlen(schemes[i])) == 0)
            return strlen(schemes[i]);
    }
    return 0;
}

/* A target is a path with its query, or a whole URL (RFC 9112, 3.2.2). */
static void read_target(q8_connection *connection, const char *target)
{
    q8_request *request = &connection->request;
    const size_t skipped = scheme_length(target);
    connection->target_authority = NULL;
    if (skipped) {
        const char *authority = target + skipped;
        const size_t length = strcspn(authority, "/?");
        target = authority + length;
        if (length == 0 || *authority == ':' || memchr(authority, '@', length))
            q8_error_set(&request->error, Q8_EMALFORMED,
                         "a URL in the request line must have a host, and no user name");
        else
            connection->target_authority =
                q8_copy(&request->arena, authority, length, &request->error);
    }
    char *rest = q8_copy(&request->arena, target, strlen(target), &request->error);
    const char *path = strsep(&rest, "?");
    request->path = skipped && path && !*path ? "/" : path;
    request->query = rest ? rest : "";
}

/*
 * q8d parses its own copy of the query, so libmicrohttpd is left an empty one; the target lies in
 * its buffer, which it goes on to write itself. Version 1.0.1 would crash on a long request that
 * has no headers and whose last parameter has no value.
 */
static void skip_query(const char *target)
{
    char *mark = strchr(target, '?');
    if (mark)
        mark[1] = '\0';
}

/*
 * libmicrohttpd copies and splits the first Cookie header within the connection's memory, so that
 * cookies count twice or more against the limit on headers. No route reads them, so an empty one
 * is put first. Its value is the end of the target, because libmicrohttpd 1.0 computes with the
 * address of the last header's value, and takes it to be in the request.
 */
static void skip_cookies(struct MHD_Connection *mhd, const char *target)
{
    MHD_set_connection_value(mhd, MHD_HEADER_KIND, MHD_HTTP_HEADER_COOKIE, strchr(target, '\0'));
}

/* ---- libmicrohttpd's callbacks ---- */

void *q8_on_request_line(void *context, const char *target, struct MHD_Connection *mhd)
{
    q8_http *http = context;
    q8_connection *connection =
        MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!connection)
        return NULL;
    q8_request *request = &connection->request;
    q8_request_end(request);
    request->mhd = mhd;
    request->state = Q8_READING_HEADERS;
    request->status = MHD_HTTP_OK;
    request->arena = (q8_arena){.limit = http->config->max_request_memory,
                                .limit_name = http->request_budget->limit_name};
    request->upload_arena.budget = http->model_budget;
    request->job.work.arena = request->reply.body.arena = &request->arena;
    http->request_count++;
    q8_connection_allow(connection, http->config->header_timeout_ms);
    read_target(connection, target);
    skip_query(target);
    skip_cookies(mhd, target);
    return request;
}

static q8_status admit(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_routes_match(request, err));
    /* Health and metrics must answer however full the server is, so no room is asked for. */
    if (request->route->body != Q8_BODY_NONE)
        Q8_TRY(q8_arena_join_budget(&request->arena, request->http->request_budget, err));
    if (request->route->precheck)
        Q8_TRY(request->route->precheck(request, err));
    return q8_body_expect(request, err);
}

/* libmicrohttpd closes a connection that is answered now, so that is done only to spare a body. */
static enum MHD_Result on_headers(q8_request *request)
{
    q8_connection *connection = q8_connection_of(request);
    q8_connection_allow(connection, request->http->config->request_timeout_ms);
    request->state = Q8_RECEIVING;
    q8_error err;
    const bool is_framed = q8_body_read_framing(request, &err) == Q8_OK;
    if (request->error.status == Q8_OK && (!is_framed || admit(request, &err) != Q8_OK))
        request->error = err;
    if (request->error.status == Q8_OK ||
        (is_framed && request->declared_size <= POLITE_DISCARD_BYTES &&
         !q8_request_header(request, MHD_HTTP_HEADER_EXPECT)))
        return MHD_YES;
    connection->has_unread_body = true;
    return q8_response_send(request);
}

static enum MHD_Result on_data(q8_request *request, const char *data, size_t size)
{
    q8_connection_touch(q8_connection_of(request));
    q8_error err;
    if (request->error.status == Q8_OK && q8_body_append(request, data, size, &err) != Q8_OK) {
        request->error = err;
        q8_drop(request->job.work.arena, request->body);
    }
    if (request->error.status != Q8_OK)
        request->discarded_size += size;
    const bool has_no_end = request->declared_size == Q8_NONE;
    return has_no_end && request->discarded_size > MAX_DISCARD_BYTES ? MHD_NO : MHD_YES;
}

/* Only large replies to requests without a body overdraw it; unchecked, they would pile up. */
static q8_status check_not_overdrawn(const q8_budget *budget, q8_error *err)
{
    if (atomic_load(&budget->used) <= budget->limit)
        return Q8_OK;
    return q8_fail(err, Q8_EBUSY, "unsent replies fill %s; try again shortly", budget->limit_name);
}

static q8_status handle(q8_request *request, q8_error *err)
{
    /* A scrape never overdraws, and is needed most when memory is short. */
    if (request->route->access == Q8_ACCESS_USE && request->route->handle != q8_get_metrics)
        Q8_TRY(check_not_overdrawn(request->http->request_budget, err));
    Q8_TRY(q8_body_finish(request, err));
    return request->route->handle(request, err);
}

enum MHD_Result q8_on_request(void *context, struct MHD_Connection *mhd, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *size, void **state)
{
    (void)context, (void)path, (void)version;
    q8_request *request = *state;
    if (!request || q8_connection_of(request)->is_closing)
        return MHD_NO;
    if (request->state == Q8_READING_HEADERS) {
        request->method = method;
        q8_record_begin(request);
        return on_headers(request);
    }
    if (*size) {
        const size_t taken = *size;
        *size = 0;
        return on_data(request, data, taken);
    }
    if (request->state == Q8_RECEIVING)
        take_step(request, handle);
    if (request->state != Q8_WORKING && request->state != Q8_HELD)
        return q8_response_send(request);
    request->is_suspended = true;
    MHD_suspend_connection(mhd);
    return MHD_YES;
}

void q8_request_end(q8_request *request)
{
    if (request->state == Q8_NO_REQUEST)
        return;
    q8_reply_release(&request->reply);
    q8_model_release(request->model);
    q8_arena_release(&request->upload_arena);
    q8_arena_release(&request->arena);
    request->http->request_count--;
    *request = (q8_request){.http = request->http};
}

void q8_on_request_end(void *context, struct MHD_Connection *mhd, void **state,
                       enum MHD_RequestTerminationCode reason)
{
    (void)mhd, (void)reason;
    const q8_http *http = context;
    q8_request *request = *state;
    if (request) {
        q8_record_end(request);
        q8_request_end(request);
        q8_connection_allow(q8_connection_of(request), http->config->idle_timeout_ms);
    }
}
