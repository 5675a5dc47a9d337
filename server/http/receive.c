/* libmicrohttpd's callbacks for a request, from its first line to its end. */
#include <string.h>
#include <strings.h>

#include "server/http/connection.h"

enum {
    /* A refused body up to this size is read, which keeps the connection open. */
    POLITE_DISCARD_BYTES = 64 << 10,
    /* libmicrohttpd cannot answer in the middle of a body, so this much is read to get to its end.
     */
    MAX_DISCARD_BYTES = 1 << 30,
};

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
    request->job.passes.arena = request->reply.body.arena = &request->arena;
    http->request_count++;
    q8_connection_allow(connection, http->config->header_timeout_ms);
    read_target(connection, target);
    skip_query(target);
    skip_cookies(mhd, target);
    return request;
}

static q8_status admit(q8_request *request, q8_error *err)
{
    Q8_TRY(request->http->find_route(request, err));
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
        q8_drop(request->job.passes.arena, request->body);
    }
    if (request->error.status != Q8_OK)
        request->discarded_size += size;
    const bool has_no_end = request->declared_size == Q8_NONE;
    return has_no_end && request->discarded_size > MAX_DISCARD_BYTES ? MHD_NO : MHD_YES;
}

static q8_status handle(q8_request *request, q8_error *err)
{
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
        q8_request_handle(request, handle);
    if (request->state != Q8_WORKING && request->state != Q8_HELD)
        return q8_response_send(request);
    request->is_suspended = true;
    MHD_suspend_connection(mhd);
    return MHD_YES;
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
