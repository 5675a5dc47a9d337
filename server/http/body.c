/* Receiving a body within its limit. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/api/v2.h"
#include "server/http/request.h"

enum {
    FIRST_PART_BYTES = 32 << 10, /* enough to show the format */
    /* A client gets no more memory than this many times what it has sent, whatever it announces. */
    MAX_GROWTH = 16,
    /* A small chunked body doubles its room, and a large one takes little that it may not need. */
    CHUNKED_GROWTH_BYTES = 4 << 20,
    CHUNKED_GROWTH_DIVISOR = 64,
};

typedef struct {
    const char *length, *transfer_encoding;
    bool has_conflict;
} framing;

static enum MHD_Result note_framing(void *context, enum MHD_ValueKind kind, const char *name,
                                    const char *value)
{
    (void)kind;
    framing *seen = context;
    const char **field = NULL;
    if (strcasecmp(name, MHD_HTTP_HEADER_CONTENT_LENGTH) == 0)
        field = &seen->length;
    else if (strcasecmp(name, MHD_HTTP_HEADER_TRANSFER_ENCODING) == 0)
        field = &seen->transfer_encoding;
    if (field) {
        seen->has_conflict |= *field && strcmp(*field, value) != 0;
        *field = value;
    }
    return MHD_YES;
}

q8_status q8_body_read_framing(q8_request *request, q8_error *err)
{
    framing seen = {0};
    MHD_get_connection_values(request->mhd, MHD_HEADER_KIND, note_framing, &seen);
    if (seen.has_conflict || (seen.length && seen.transfer_encoding))
        return q8_fail(err, Q8_EMALFORMED, "the headers give the body's length in two ways");
    if (seen.transfer_encoding && strcasecmp(seen.transfer_encoding, "chunked") != 0)
        return q8_fail(err, Q8_EENCODING,
                       "Transfer-Encoding: '%.40s' is not supported; use chunked",
                       seen.transfer_encoding);
    if (seen.transfer_encoding)
        request->declared_size = Q8_NONE;
    else if (seen.length) /* libmicrohttpd has refused what is no number */
        request->declared_size = q8_min(strtoull(seen.length, NULL, 10), Q8_NONE - 1);
    return Q8_OK;
}

typedef struct {
    size_t bytes;
    const char *flag;
} body_limit;

static body_limit limit_for(const q8_request *request, bool is_json)
{
    const q8_config *config = request->http->config;
    if (is_json && request->route->body != Q8_BODY_RAW)
        return (body_limit){config->max_json, "--max-json"};
    if (request->route->body == Q8_BODY_UPLOAD)
        return (body_limit){config->max_upload, "--max-upload"};
    return (body_limit){config->max_body, "--max-body"};
}

/* The limit of a body whose format is not known yet. */
static body_limit widest_limit(const q8_request *request)
{
    const body_limit json = limit_for(request, true);
    const body_limit binary = limit_for(request, false);
    return json.bytes > binary.bytes ? json : binary;
}

static q8_status check_size(size_t size, body_limit limit, q8_error *err)
{
    if (size <= limit.bytes)
        return Q8_OK;
    return q8_fail(err, Q8_ETOOLARGE, "the body has at least %zu bytes; %s is %zu", size,
                   limit.flag, limit.bytes);
}

static q8_status read_encoding(q8_request *request, q8_error *err)
{
    static const q8_word encodings[] = {
        {"identity", false}, {"gzip", true}, {"x-gzip", true}, {"deflate", true}};
    const char *encoding = q8_request_header(request, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (!encoding || !*encoding)
        return Q8_OK;
    for (size_t i = 0; i < Q8_LENGTH(encodings); i++) {
        if (strcasecmp(encoding, encodings[i].name) == 0) {
            request->is_compressed = encodings[i].value;
            return Q8_OK;
        }
    }
    return q8_fail(err, Q8_EENCODING,
                   "Content-Encoding: '%.40s' is not supported; use gzip, deflate or none",
                   encoding);
}

/* An upload's budget depends on its format, which is not known yet. */
static q8_status check_could_fit(const q8_request *request, q8_error *err)
{
    const q8_budget *budget = request->http->request_budget;
    if (request->route->body == Q8_BODY_UPLOAD)
        return Q8_OK;
    return check_size(request->declared_size, (body_limit){budget->limit, budget->limit_name}, err);
}

q8_status q8_body_expect(q8_request *request, q8_error *err)
{
    Q8_TRY(read_encoding(request, err));
    if (request->declared_size == Q8_NONE)
        return Q8_OK;
    if (check_size(request->declared_size, widest_limit(request), err) == Q8_OK)
        return check_could_fit(request, err);
    return q8_fail(err, Q8_ETOOLARGE, "the body has %zu bytes; %s is %zu, and %s is %zu",
                   request->declared_size, limit_for(request, false).flag,
                   limit_for(request, false).bytes, "--max-json", request->http->config->max_json);
}

static bool is_json(const q8_request *request, q8_bytes start, size_t whole_size)
{
    return !q8_request_header(request, Q8_INFERENCE_HEADER_LENGTH) &&
           q8_sniff(start.data, start.size, whole_size) == Q8_FORMAT_JSON;
}

/* Checks a body of at least `size` bytes, once enough of it is here to show its format. */
static q8_status settle_format(q8_request *request, size_t size, size_t whole_size, bool *is_text,
                               q8_error *err)
{
    *is_text = !request->is_compressed &&
               is_json(request, (q8_bytes){request->body, request->body_size}, whole_size);
    return check_size(
        size, request->is_compressed ? widest_limit(request) : limit_for(request, *is_text), err);
}

/* The sizes are counted back from the announced one, so that little is ever copied. */
static size_t next_capacity(const q8_request *request, size_t whole_size)
{
    const size_t size = request->body_size;
    const size_t growth = q8_max(q8_min(size, CHUNKED_GROWTH_BYTES), size / CHUNKED_GROWTH_DIVISOR);
    if (request->declared_size == Q8_NONE)
        return q8_min(whole_size, size + growth);
    size_t capacity = whole_size;
    while (capacity > q8_size_mul(size, MAX_GROWTH))
        capacity = q8_ceil_div(capacity, MAX_GROWTH);
    return capacity;
}

static q8_status make_room(q8_request *request, size_t needed, q8_error *err)
{
    const bool is_chunked = request->declared_size == Q8_NONE;
    q8_arena *old_arena = request->job.passes.arena;
    q8_arena *arena = old_arena;
    size_t capacity = q8_min(request->declared_size, FIRST_PART_BYTES);
    if (request->body) {
        const size_t whole_size = is_chunked ? widest_limit(request).bytes : request->declared_size;
        bool is_text;
        Q8_TRY(settle_format(request, is_chunked ? needed : whole_size, whole_size, &is_text, err));
        capacity = next_capacity(request, whole_size);
        if (!is_text && request->route->body == Q8_BODY_UPLOAD)
            arena = &request->upload_arena;
    }
    char *body = arena == old_arena
                     ? q8_resize(arena, request->body, request->body_size, capacity, err)
                     : q8_alloc(arena, capacity, err);
    Q8_TRY_ALLOC(body, err);
    if (arena != old_arena) {
        memcpy(body, request->body, request->body_size);
        q8_drop(old_arena, request->body);
    }
    request->job.passes.arena = arena;
    request->body = body;
    request->body_capacity = capacity;
    return Q8_OK;
}

q8_status q8_body_append(q8_request *request, const char *data, size_t size, q8_error *err)
{
    while (size && request->route->body != Q8_BODY_NONE) {
        if (request->body_size == request->body_capacity)
            Q8_TRY(make_room(request, request->body_size + size, err));
        const size_t part = q8_min(size, request->body_capacity - request->body_size);
        memcpy(request->body + request->body_size, data, part);
        request->body_size += part;
        data += part;
        size -= part;
    }
    return Q8_OK;
}

q8_status q8_body_finish(q8_request *request, q8_error *err)
{
    const size_t size = request->body_size;
    if (!request->body)
        return Q8_OK;
    bool is_text;
    Q8_TRY(settle_format(request, size, size, &is_text, err));
    if (size > CHUNKED_GROWTH_BYTES && size < request->body_capacity) {
        request->body = q8_resize(request->job.passes.arena, request->body, size, size, err);
        request->body_capacity = size;
    }
    return request->body ? Q8_OK : q8_failure(err);
}

/* ---- Inflating: a compressed body meets the limits that it would meet as a plain one ---- */

/* The pool may not ask libmicrohttpd for headers, so both possible limits are worked out first. */
typedef struct {
    q8_passes *passes;
    q8_bytes *body;
    q8_bytes packed;
    body_limit json, binary;
    bool may_be_npz;
    size_t npz_size;
    size_t decoding_limit; /* the arena's own, which is set aside while the body is inflated */
    const char *decoding_limit_name;
} inflation;

/* An arena's limit leaves room for the body as it came, and so must for what that has become. */
static void leave_room(q8_arena *arena, size_t bytes)
{
    if (arena->limit)
        arena->limit = q8_min(q8_size_add(arena->limit, bytes), arena->budget->limit);
}

/* Entries that are not far larger than their file are left to the limits on memory. */
static q8_status check_npz(void *context, q8_error *err)
{
    enum { MODEST_BYTES = 16 << 20, MODEST_RATIO = 64 };
    const inflation *self = context;
    if (self->npz_size <= self->binary.bytes)
        leave_room(self->passes->arena, self->npz_size - q8_min(self->npz_size, self->body->size));
    if (self->npz_size > q8_max(MODEST_BYTES, q8_size_mul(self->packed.size, MODEST_RATIO)) &&
        check_size(self->npz_size, self->binary, err) != Q8_OK)
        return q8_fail_in(err, "once inflated");
    return Q8_OK;
}

static q8_status measure_npz(void *context, q8_error *err)
{
    inflation *self = context;
    Q8_TRY(q8_npz_plain_size(self->passes, *self->body, &self->npz_size, err));
    return q8_passes_then(self->passes, check_npz, self, err);
}

static q8_status check_inflating(void *context, q8_bytes start, size_t size, q8_error *err)
{
    enum { TELLING_BYTES = 8 };
    const inflation *self = context;
    const bool is_text = start.size < TELLING_BYTES
                             ? self->json.bytes > self->binary.bytes
                             : q8_sniff(start.data, start.size, SIZE_MAX) == Q8_FORMAT_JSON;
    return check_size(size, is_text ? self->json : self->binary, err);
}

static q8_status finish_inflating(void *context, q8_error *err)
{
    inflation *self = context;
    q8_arena *arena = self->passes->arena;
    const q8_bytes body = *self->body;
    q8_drop(arena, self->packed.data);
    arena->limit = self->decoding_limit;
    arena->limit_name = self->decoding_limit_name;
    leave_room(arena, body.size);
    const q8_format format = q8_sniff(body.data, body.size, body.size);
    Q8_TRY(check_size(body.size, format == Q8_FORMAT_JSON ? self->json : self->binary, err));
    return self->may_be_npz && format == Q8_FORMAT_NPZ ? measure_npz(self, err) : Q8_OK;
}

static q8_status inflate_body(void *context, q8_error *err)
{
    inflation *self = context;
    q8_arena *arena = self->passes->arena;
    self->decoding_limit = arena->limit;
    self->decoding_limit_name = arena->limit_name;
    leave_room(arena, SIZE_MAX);
    arena->limit_name = arena->budget->limit_name;
    const q8_size_limit limit = {check_inflating, self};
    Q8_TRY(q8_inflate(self->passes, self->packed, limit, self->body, err));
    return q8_passes_then(self->passes, finish_inflating, self, err);
}

q8_status q8_body_decode(q8_request *request, q8_bytes *body, q8_error *err)
{
    *body = (q8_bytes){request->body ? request->body : "", request->body_size};
    if (body->size == 0 ||
        (!request->is_compressed && q8_sniff(body->data, body->size, body->size) != Q8_FORMAT_NPZ))
        return Q8_OK;
    const bool may_be_json = !q8_request_header(request, Q8_INFERENCE_HEADER_LENGTH);
    const bool may_be_npz = may_be_json && request->route->body != Q8_BODY_RAW;
    if (!request->is_compressed && !may_be_npz)
        return Q8_OK;
    q8_passes *passes = &request->job.passes;
    inflation *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (inflation){.passes = passes,
                        .body = body,
                        .packed = *body,
                        .json = limit_for(request, may_be_json),
                        .binary = limit_for(request, false),
                        .may_be_npz = may_be_npz};
    return q8_passes_then(passes, request->is_compressed ? inflate_body : measure_npz, self, err);
}
