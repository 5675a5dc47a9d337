/* Sending replies and errors. */
#include <string.h>

#include "proto/json/print.h"
#include "server/http/conditions.h"
#include "server/http/connection.h"
#include "server/http/cors.h"
#include "server/http/listing.h"

/* Several pieces cost libmicrohttpd more than copying this much does. */
enum { JOINED_BYTES = 32 << 10 };

/*
 * libmicrohttpd copies a list of pieces into the connection's memory, which the request's headers
 * may have all but filled. This many take less room than the reply's own headers have just left.
 */
enum { MAX_PIECES = 4 };

/* A body of more pieces is copied out this much at a time. */
enum { COPIED_BYTES = 64 << 10 };

typedef struct {
    q8_status status;
    unsigned http_status;
    const char *header, *value;
} error_kind;

/* Every status that is not listed is the client's mistake, a 400. */
static const error_kind error_table[] = {
    {Q8_EUNAUTHORIZED, 401, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer"},
    {Q8_EFORBIDDEN, 403, NULL, NULL},
    {Q8_ENOTFOUND, 404, NULL, NULL},
    {Q8_EMETHOD, 405, NULL, NULL},
    {Q8_ECONFLICT, 409, NULL, NULL},
    {Q8_EPRECONDITION, 412, NULL, NULL},
    {Q8_ETOOLARGE, 413, NULL, NULL},
    {Q8_EENCODING, 415, NULL, NULL},
    {Q8_EBUSY, 429, MHD_HTTP_HEADER_RETRY_AFTER, "1"},
    {Q8_EIO, 500, NULL, NULL},
    {Q8_ENOTREADY, 503, NULL, NULL},
    {Q8_ENOMEM, 503, MHD_HTTP_HEADER_RETRY_AFTER, "1"},
    {Q8_ECANCELLED, 503, NULL, NULL},
    {Q8_EFULL, 507, NULL, NULL},
};

/* A response is sent once, so libmicrohttpd asks for its bytes in order. */
static ssize_t read_body(void *reader, uint64_t position, char *buffer, size_t size)
{
    (void)position;
    return (ssize_t)q8_output_read(reader, buffer, size);
}

/* Whatever the number of chunks in the body, libmicrohttpd sees at most MAX_PIECES. */
static struct MHD_Response *from_chunks(q8_request *request, q8_error *err)
{
    q8_output *body = &request->reply.body;
    if (q8_output_status(body, err) != Q8_OK)
        return NULL;
    struct MHD_IoVec pieces[MAX_PIECES] = {{"", 0}};
    size_t count = 0;
    size_t size = 0;
    for (const q8_chunk *chunk = body->first; chunk; chunk = chunk->next) {
        if (chunk->size && count++ < MAX_PIECES)
            pieces[count - 1] = (struct MHD_IoVec){chunk->data, chunk->size};
        size += chunk->size;
    }
    struct MHD_Response *response = NULL;
    if (count <= 1 || size <= JOINED_BYTES) {
        const void *data = count <= 1 ? pieces[0].iov_base : q8_output_join(body, err);
        if (!data)
            return NULL;
        response = MHD_create_response_from_buffer(size, (void *)data, MHD_RESPMEM_PERSISTENT);
    } else if (count <= MAX_PIECES) {
        response = MHD_create_response_from_iovec(pieces, (unsigned)count, NULL, NULL);
    } else {
        q8_output_reader *reader = q8_alloc(&request->arena, sizeof *reader, err);
        if (!reader)
            return NULL;
        *reader = (q8_output_reader){.chunk = body->first};
        response = MHD_create_response_from_callback(size, COPIED_BYTES, read_body, reader, NULL);
    }
    if (!response)
        q8_error_set(err, Q8_ENOMEM, "out of memory: could not start the reply");
    return response;
}

/* With three decimals. The headers of every reply avoid printf(), whose cost would show. */
static char *print_milliseconds(char *out, uint64_t ns)
{
    const int64_t microseconds = (int64_t)(ns / 1000);
    char *point = q8_print_integer(out, microseconds / 1000);
    char *end = q8_print_integer(point, 1000 + microseconds % 1000);
    *point = '.'; /* in place of the 1 that kept the leading zeros */
    return end;
}

static void add_timing(struct MHD_Response *response, const q8_request *request)
{
    char value[96];
    char *at = print_milliseconds(stpcpy(value, "queue;dur="), request->queue_ns);
    *print_milliseconds(stpcpy(at, ", compute;dur="), request->compute_ns) = '\0';
    MHD_add_response_header(response, "Server-Timing", value);
}

static ssize_t read_nothing(void *context, uint64_t position, char *buffer, size_t size)
{
    (void)context, (void)position, (void)size;
    *buffer = '\0';
    return MHD_CONTENT_READER_END_OF_STREAM;
}

/*
 * For a HEAD or a 304 whose body's length is not known. It closes the connection, because
 * libmicrohttpd would otherwise state a length of 0, or send a last chunk that nobody expects.
 */
static struct MHD_Response *without_length(q8_error *err)
{
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 1, read_nothing, NULL, NULL);
    if (response)
        MHD_set_response_options(response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
    else
        q8_error_set(err, Q8_ENOMEM, "out of memory: could not start the reply");
    return response;
}

static struct MHD_Response *body_response(q8_request *request, q8_error *err)
{
    if (request->listing)
        return strcmp(request->method, "HEAD") == 0 ? without_length(err)
                                                    : q8_stream_response(request, err);
    /* libmicrohttpd gives a 304 the length of its body, and leaves the body out. */
    if (request->status == MHD_HTTP_NOT_MODIFIED && !request->reply.body.first)
        return without_length(err);
    return from_chunks(request, err);
}

static struct MHD_Response *success_response(q8_request *request, q8_error *err)
{
    const q8_reply *reply = &request->reply;
    struct MHD_Response *response = body_response(request, err);
    if (!response && request->has_changed_store)
        response = MHD_create_response_from_buffer(2, "{}", MHD_RESPMEM_PERSISTENT);
    if (!response)
        return NULL;
    if (reply->content_type)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply->content_type);
    for (size_t i = 0; i < reply->header_count; i++)
        MHD_add_response_header(response, reply->headers[i].key, reply->headers[i].value);
    if (request->model && request->reply_tag != Q8_NO_TAG) {
        char tag[Q8_CHECKSUM_DIGITS + sizeof "\"\"" Q8_FILE_TAG_SUFFIX];
        stpcpy(stpcpy(stpcpy(tag, "\""), request->model->checksum),
               request->reply_tag == Q8_TAG_OF_FILE ? Q8_FILE_TAG_SUFFIX "\"" : "\"");
        MHD_add_response_header(response, MHD_HTTP_HEADER_ETAG, tag);
    }
    if (request->has_computed)
        add_timing(response, request);
    return response;
}

static unsigned write_own_error(q8_json *json, q8_refusal refusal)
{
    q8_json_string(json, "error", refusal.message);
    q8_json_string(json, "code", refusal.code);
    return refusal.http_status;
}

static error_kind kind_of(q8_status status)
{
    for (size_t i = 0; i < Q8_LENGTH(error_table); i++) {
        if (error_table[i].status == status)
            return error_table[i];
    }
    return (error_kind){status, MHD_HTTP_BAD_REQUEST, NULL, NULL};
}

/* Sets the request's status too. The text is made outside the budget, which may have run out. */
static struct MHD_Response *error_body(q8_request *request)
{
    static const char no_memory[] = "{\"error\": \"out of memory\", \"code\": \"out_of_memory\"}\n";
    q8_error *error = &request->error;
    q8_error_writer *write_error = request->http->find_error_writer(request);
    const q8_refusal refusal = {error->message, q8_error_code(error->status),
                                kind_of(error->status).http_status};
    q8_arena arena = {0};
    q8_output out = {.arena = &arena};
    q8_json json = {.out = &out};
    q8_json_object(&json, NULL);
    request->status = (write_error ? write_error : write_own_error)(&json, refusal);
    q8_json_finish(&json, &(q8_error){0});
    const char *text = q8_output_join(&out, &(q8_error){0});
    if (!text) {
        error->status = Q8_ENOMEM;
        request->status = kind_of(Q8_ENOMEM).http_status;
    }
    struct MHD_Response *response =
        MHD_create_response_from_buffer(text ? q8_output_size(&out) : sizeof no_memory - 1,
                                        (void *)(text ? text : no_memory), MHD_RESPMEM_MUST_COPY);
    q8_arena_release(&arena);
    return response;
}

static struct MHD_Response *error_response(q8_request *request)
{
    struct MHD_Response *response = error_body(request);
    if (!response)
        return NULL;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");
    if (request->allowed_methods[0])
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, request->allowed_methods);
    const error_kind kind = kind_of(request->error.status);
    if (kind.header)
        MHD_add_response_header(response, kind.header, kind.value);
    return response;
}

enum MHD_Result q8_response_send(q8_request *request)
{
    request->state = Q8_SENDING;
    q8_connection_touch(q8_connection_of(request));
    struct MHD_Response *response = NULL;
    if (request->error.status == Q8_OK)
        response = success_response(request, &request->error);
    if (!response)
        response = error_response(request);
    if (!response)
        return MHD_NO;
    q8_request_count_memory(request, &request->arena);
    if (request->id)
        MHD_add_response_header(response, Q8_REQUEST_ID, request->id);
    q8_cors_add_headers(request, response);
    if (request->http->is_draining)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    const enum MHD_Result result = MHD_queue_response(request->mhd, request->status, response);
    MHD_destroy_response(response);
    return result;
}
