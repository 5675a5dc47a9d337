#include "proto/formats/inflate.h"

#include "proto/base/bytes.h"
#include "proto/base/slicing.h"

enum { DETECT_WRAPPING = 32, SMALLEST_GZIP = 18, USUAL_RATIO = 3, LEAST_ROOM = 64 };

static const char gzip_magic[] = "\x1F\x8B";

static void *zlib_alloc(void *context, unsigned count, unsigned size)
{
    q8_inflater *inflater = context;
    return q8_alloc(inflater->arena, q8_size_mul(count, size), inflater->err);
}

static void zlib_free(void *context, void *memory)
{
    q8_drop(((q8_inflater *)context)->arena, memory);
}

q8_status q8_inflater_start(q8_inflater *inflater, q8_bytes packed, bool is_bare, size_t capacity,
                            q8_error *err)
{
    inflater->err = err;
    inflater->rest = packed;
    inflater->capacity = capacity;
    inflater->size = 0;
    inflater->out = q8_alloc(inflater->arena, capacity, err);
    Q8_TRY_ALLOC(inflater->out, err);
    z_stream *stream = &inflater->stream;
    stream->zalloc = zlib_alloc;
    stream->zfree = zlib_free;
    stream->opaque = inflater;
    const int window = is_bare ? -MAX_WBITS : MAX_WBITS + DETECT_WRAPPING;
    const int result = stream->state ? inflateReset2(stream, window) : inflateInit2(stream, window);
    if (result == Z_MEM_ERROR)
        return q8_failure(err);
    return result == Z_OK ? Q8_OK : q8_fail(err, Q8_EIO, "zlib failed: %s", zError(result));
}

q8_status q8_inflater_increment(q8_inflater *inflater, bool *is_done, q8_error *err)
{
    unsigned char surplus[Q8_INFLATE_INCREMENT_BYTES];
    z_stream *stream = &inflater->stream;
    const size_t room = inflater->capacity - q8_min(inflater->size, inflater->capacity);
    const size_t offered = q8_min(inflater->rest.size, Q8_INFLATE_INCREMENT_BYTES);
    const size_t wanted = q8_min(room ? room : SIZE_MAX, Q8_INFLATE_INCREMENT_BYTES);
    inflater->err = err;
    stream->next_in = inflater->rest.data;
    stream->avail_in = (unsigned)offered;
    stream->next_out = room ? (unsigned char *)inflater->out + inflater->size : surplus;
    stream->avail_out = (unsigned)wanted;
    const int result = inflate(stream, Z_NO_FLUSH);
    stream->next_out = NULL;
    inflater->rest = (q8_bytes){stream->next_in, inflater->rest.size - offered + stream->avail_in};
    inflater->size += wanted - stream->avail_out;
    *is_done = result == Z_STREAM_END;
    if (result == Z_OK || result == Z_STREAM_END)
        return Q8_OK;
    if (result == Z_MEM_ERROR)
        return q8_failure(err);
    if (result == Z_BUF_ERROR)
        return q8_fail(err, Q8_EMALFORMED, "the compressed data is cut off");
    return q8_fail(err, Q8_EMALFORMED, "the compressed data is damaged: %s",
                   stream->msg ? stream->msg : zError(result));
}

/*
 * The result is given the size that it probably has. If that was too little, the rest is only
 * counted, and all is inflated again: so nothing is copied, and a bomb is never held in memory.
 */
typedef struct {
    q8_inflater inflater;
    q8_bytes packed;
    q8_size_limit limit;
    size_t declared;
    q8_bytes *out;
} inflating;

static q8_status check_limit(const inflating *self, q8_error *err)
{
    const q8_inflater *inflater = &self->inflater;
    const q8_bytes start = {inflater->out, q8_min(inflater->size, inflater->capacity)};
    if (self->limit.check(self->limit.context, start, inflater->size, err) != Q8_OK)
        return q8_fail_in(err, "once inflated");
    if (self->limit.check(self->limit.context, start, self->declared, err) != Q8_OK)
        return q8_fail_in(err, "the gzip data is cut off, or too large by the size at its end");
    return Q8_OK;
}

static q8_status inflate_increment(void *context, bool *is_done, q8_error *err)
{
    inflating *self = context;
    q8_inflater *inflater = &self->inflater;
    bool has_ended = false;
    Q8_TRY(q8_inflater_increment(inflater, &has_ended, err));
    Q8_TRY(check_limit(self, err));
    if (!has_ended)
        return Q8_OK;
    if (q8_starts_with(inflater->rest.data, inflater->rest.size, gzip_magic)) {
        inflateReset(&inflater->stream); /* gzip files may be joined end to end */
        return Q8_OK;
    }
    if (inflater->rest.size)
        return q8_fail(err, Q8_EMALFORMED, "%zu stray bytes follow the compressed data",
                       inflater->rest.size);
    if (inflater->size > inflater->capacity) {
        q8_drop(inflater->arena, inflater->out);
        return q8_inflater_start(inflater, self->packed, false, inflater->size, err);
    }
    *self->out = (q8_bytes){inflater->out, inflater->size};
    *is_done = true;
    return Q8_OK;
}

/* The size at the end of gzip data; 0 if there is none, or if it cannot be true. */
static size_t declared_size(q8_bytes packed)
{
    if (packed.size < SMALLEST_GZIP || !q8_starts_with(packed.data, packed.size, gzip_magic))
        return 0;
    const size_t size = q8_load((const char *)packed.data + packed.size - 4, 4);
    return size <= q8_size_mul(packed.size, Q8_DEFLATE_BEST_RATIO) ? size : 0;
}

q8_status q8_inflate(q8_passes *passes, q8_bytes packed, q8_size_limit limit, q8_bytes *out,
                     q8_error *err)
{
    inflating *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (inflating){{.arena = passes->arena}, packed, limit, declared_size(packed), out};
    Q8_TRY(check_limit(self, err));
    size_t likely = self->declared ? self->declared : q8_size_mul(packed.size, USUAL_RATIO);
    if (likely < LEAST_ROOM ||
        limit.check(limit.context, (q8_bytes){0}, likely, &(q8_error){0}) != Q8_OK)
        likely = LEAST_ROOM; /* enough to show the format */
    Q8_TRY(q8_inflater_start(&self->inflater, packed, false, likely, err));
    const size_t increments = q8_max(likely, packed.size) / Q8_INFLATE_INCREMENT_BYTES + 2;
    return q8_run_increments(passes, (q8_incremental){inflate_increment, NULL, self, increments},
                             err);
}
