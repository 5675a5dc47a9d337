/* Sending a long listing while it is written, compressed or not. */
#include <zlib.h>

#include "server/http/connection.h"
#include "server/http/listing.h"

enum {
    /* libmicrohttpd's buffer for HTTP/1.0; chunks of HTTP/1.1 use the connection's memory. */
    UNCHUNKED_BYTES = 8 << 10,
    /* The text that is compressed before other connections have their turn. */
    TURN_BYTES = 64 << 10,
    GZIP_WRAPPING = 16,
    GZIP_WINDOW_BITS = 13, /* longer than one model's histogram, which the next one repeats */
    GZIP_MEMORY_LEVEL = 6,
};

/* It belongs to the response, which may outlive the request, but is not read after that. */
typedef struct {
    q8_arena arena; /* holds the stream */
    q8_request *request;
    q8_arena piece_arena;
    q8_reply piece;
    q8_output_reader reader;

    q8_arena gzip_arena;
    z_stream gzip;
    int flush;    /* what deflate() was last asked to do */
    bool is_busy; /* it ran out of room for that */
    bool has_ended;
} stream;

static void release_piece(stream *s)
{
    q8_reply_release(&s->piece);
    q8_arena_release(&s->piece_arena);
    s->piece_arena.budget = NULL;
    s->piece = (q8_reply){.body.arena = &s->piece_arena};
}

static void free_stream(void *context)
{
    stream *s = context;
    release_piece(s);
    q8_arena_release(&s->gzip_arena);
    q8_arena_release(&s->arena);
}

static bool has_text(const stream *s)
{
    return s->reader.chunk || !q8_listing_has_ended(s->request->listing);
}

/* Gives the reader the next piece, if it has finished the last. */
static q8_status refill(stream *s)
{
    if (s->reader.chunk || !has_text(s))
        return Q8_OK;
    release_piece(s);
    Q8_TRY(q8_listing_write(s->request->listing, &s->piece, &s->request->error));
    q8_request_count_memory(s->request, &s->piece_arena);
    s->reader.chunk = s->piece.body.first;
    return Q8_OK;
}

static ssize_t hand_over(stream *s, size_t size)
{
    q8_connection_touch(q8_connection_of(s->request));
    s->request->streamed_size += size;
    return size ? (ssize_t)size : MHD_CONTENT_READER_END_OF_STREAM;
}

/* After a failure the connection is closed without the last chunk, so the client can tell. */
static ssize_t read_plain(void *context, uint64_t position, char *buffer, size_t size)
{
    (void)position;
    stream *s = context;
    size_t done = 0;
    while (done < size && has_text(s)) {
        if (refill(s) != Q8_OK)
            return MHD_CONTENT_READER_END_WITH_ERROR;
        done += q8_output_read(&s->reader, buffer + done, size - done);
    }
    return hand_over(s, done);
}

/* ---- gzip ---- */

static void *gzip_alloc(void *arena, unsigned count, unsigned size)
{
    return q8_alloc(arena, q8_size_mul(count, size), &(q8_error){0});
}

static void gzip_free(void *arena, void *memory)
{
    q8_drop(arena, memory);
}

/* The compressor draws on request memory. Where that is full, the reply goes without. */
static bool start_gzip(stream *s)
{
    s->gzip_arena.budget = s->request->http->request_budget;
    s->gzip = (z_stream){.zalloc = gzip_alloc, .zfree = gzip_free, .opaque = &s->gzip_arena};
    return deflateInit2(&s->gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS + GZIP_WRAPPING,
                        GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
}

/* Offers the compressor the next chunk, which stays where it is until the next refill. */
static q8_status feed_gzip(stream *s, uLong turn_start)
{
    Q8_TRY(refill(s));
    const q8_chunk *chunk = s->reader.chunk;
    s->reader.chunk = chunk->next;
    s->gzip.next_in = (Bytef *)chunk->data;
    s->gzip.avail_in = (uInt)chunk->size;
    if (!has_text(s))
        s->flush = Z_FINISH;
    else if (s->gzip.total_in + chunk->size - turn_start >= TURN_BYTES)
        s->flush = Z_SYNC_FLUSH; /* a turn must yield something */
    else
        s->flush = Z_NO_FLUSH;
    return Q8_OK;
}

static ssize_t read_gzip(void *context, uint64_t position, char *buffer, size_t size)
{
    (void)position;
    stream *s = context;
    z_stream *gzip = &s->gzip;
    const uLong turn_start = gzip->total_in;
    gzip->next_out = (Bytef *)buffer;
    gzip->avail_out = (uInt)size;
    while (gzip->avail_out && !s->has_ended) {
        if (!s->is_busy && feed_gzip(s, turn_start) != Q8_OK)
            return MHD_CONTENT_READER_END_WITH_ERROR;
        s->has_ended = deflate(gzip, s->flush) == Z_STREAM_END;
        s->is_busy = gzip->avail_out == 0;
        if (s->flush == Z_SYNC_FLUSH && gzip->avail_out < size)
            break;
    }
    return hand_over(s, size - gzip->avail_out);
}

struct MHD_Response *q8_stream_response(q8_request *request, q8_error *err)
{
    q8_arena arena = {0};
    stream *s = q8_alloc_alone(&arena, sizeof *s, err);
    if (!s)
        return NULL;
    *s = (stream){.arena = arena, .request = request, .reader.chunk = request->reply.body.first};
    const bool is_gzip = request->wants_gzip && start_gzip(s);
    struct MHD_Response *response = MHD_create_response_from_callback(
        MHD_SIZE_UNKNOWN, UNCHUNKED_BYTES, is_gzip ? read_gzip : read_plain, s, free_stream);
    if (!response) {
        free_stream(s);
    } else if (is_gzip &&
               !MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_ENCODING, "gzip")) {
        MHD_destroy_response(response);
        response = NULL;
    }
    if (!response)
        q8_error_set(err, Q8_ENOMEM, "out of memory: could not start the reply");
    return response;
}
