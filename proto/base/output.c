#include "proto/base/output.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/text.h"

enum {
    SPARE_BYTES = 512,       /* left free after each write that needs new memory */
    MERGED_UP_TO = 64 << 10, /* a chunk is moved to let it grow until it is this long */
    ALWAYS_COPIED = 256,
};

static bool has_failed(const q8_output *out)
{
    return out->error.status != Q8_OK;
}

q8_chunk *q8_output_chunks(q8_output *out, size_t count)
{
    q8_chunk *chunks =
        has_failed(out) ? NULL : q8_alloc_zeroed(out->arena, count, sizeof *chunks, &out->error);
    for (size_t i = 0; chunks && i < count; i++) {
        chunks[i].data = "";
        *(out->last ? &out->last->next : &out->first) = &chunks[i];
        out->last = &chunks[i];
        out->room = 0;
    }
    return chunks;
}

/* Only a chunk that the output wrote itself has room, and it always keeps a byte of that. */
static bool grow(q8_output *out, size_t size)
{
    const size_t written = out->room ? out->last->size : 0;
    const size_t room = q8_size_add(size, q8_min(written, MERGED_UP_TO) + SPARE_BYTES);
    if ((!out->room || written > MERGED_UP_TO) && !q8_output_chunks(out, 1))
        return false;
    q8_chunk *last = out->last;
    char *data = q8_alloc(out->arena, q8_size_add(last->size, room), &out->error);
    if (!data)
        return false;
    last->data = memcpy(data, last->data, last->size);
    out->room = room;
    return true;
}

char *q8_output_reserve(q8_output *out, size_t size)
{
    assert(out->last || !out->room);
    if (has_failed(out) || (size >= out->room && !grow(out, size)))
        return NULL;
    return (char *)out->last->data + out->last->size;
}

void q8_output_commit(q8_output *out, const char *end)
{
    const size_t size = (size_t)(end - out->last->data);
    out->room -= size - out->last->size;
    out->last->size = size;
}

void q8_output_bytes(q8_output *out, const void *bytes, size_t size)
{
    char *at = size ? q8_output_reserve(out, size) : NULL;
    if (at)
        q8_output_commit(out, (char *)memcpy(at, bytes, size) + size);
}

void q8_output_text(q8_output *out, const char *text)
{
    q8_output_bytes(out, text, strlen(text));
}

void q8_output_printf(q8_output *out, const char *format, ...)
{
    /* The second try, if there is one, knows the length. */
    for (size_t length = 0;;) {
        char *at = q8_output_reserve(out, length);
        if (!at)
            return;
        va_list args;
        va_start(args, format);
        length = (size_t)vsnprintf(at, out->room, format, args);
        va_end(args);
        if (length < out->room) {
            q8_output_commit(out, at + length);
            return;
        }
    }
}

static void write_escape(q8_output *out, unsigned char byte)
{
    static const char special[] = "\"\\\n\r\t";
    static const char letters[] = "\"\\nrt";
    const char *found = memchr(special, byte, sizeof special - 1);
    if (found)
        q8_output_bytes(out, (char[]){'\\', letters[found - special]}, 2);
    else if (byte < ' ')
        q8_output_printf(out, "\\u%04x", byte);
    else
        q8_output_text(out, "\xEF\xBF\xBD");
}

/* The bytes of the first character if it may stand in a JSON string as it is; otherwise 0. */
static size_t verbatim_length(const char *text, const char *end)
{
    const unsigned char byte = (unsigned char)*text;
    if (byte < 0x80)
        return byte >= ' ' && byte != '"' && byte != '\\';
    const int length = u8_mblen((const uint8_t *)text, (size_t)(end - text));
    return length < 0 ? 0 : (size_t)length;
}

void q8_output_escaped(q8_output *out, const char *text, size_t size)
{
    for (const char *end = text + size; text < end;) {
        const char *start = text;
        for (size_t length; text < end && (length = verbatim_length(text, end));)
            text += length;
        q8_output_bytes(out, start, (size_t)(text - start));
        if (text < end)
            write_escape(out, (unsigned char)*text++);
    }
}

void q8_output_json_string(q8_output *out, const char *text)
{
    q8_output_bytes(out, "\"", 1);
    q8_output_escaped(out, text, strlen(text));
    q8_output_bytes(out, "\"", 1);
}

void q8_output_borrow(q8_output *out, const void *bytes, size_t size)
{
    const size_t before = out->first ? out->first->size : 0;
    const bool keeps_one_chunk =
        out->first == out->last && q8_size_add(before, size) <= MERGED_UP_TO;
    if (keeps_one_chunk || size <= ALWAYS_COPIED) {
        q8_output_bytes(out, bytes, size);
        return;
    }
    q8_chunk *chunk = q8_output_chunks(out, 1);
    if (chunk)
        *chunk = (q8_chunk){.data = bytes, .size = size};
}

void q8_output_append(q8_output *out, const q8_output *more)
{
    for (const q8_chunk *chunk = more->first; chunk; chunk = chunk->next)
        q8_output_borrow(out, chunk->data, chunk->size);
}

q8_status q8_output_status(const q8_output *out, q8_error *err)
{
    if (has_failed(out))
        *err = out->error;
    return out->error.status;
}

size_t q8_output_size(const q8_output *out)
{
    size_t size = 0;
    for (const q8_chunk *chunk = out->first; chunk; chunk = chunk->next)
        size += chunk->size;
    return size;
}

char *q8_output_join(q8_output *out, q8_error *err)
{
    if (q8_output_status(out, err) != Q8_OK)
        return NULL;
    char *joined = q8_alloc(out->arena, q8_size_add(q8_output_size(out), 1), err);
    if (!joined)
        return NULL;
    char *at = joined;
    for (const q8_chunk *chunk = out->first; chunk; chunk = chunk->next)
        at = mempcpy(at, chunk->data, chunk->size);
    *at = '\0';
    return joined;
}

size_t q8_output_read(q8_output_reader *reader, char *buffer, size_t size)
{
    size_t done = 0;
    while (reader->chunk && done < size) {
        const q8_chunk *chunk = reader->chunk;
        const size_t part = q8_min(size - done, chunk->size - reader->offset);
        memcpy(buffer + done, chunk->data + reader->offset, part);
        done += part;
        reader->offset += part;
        if (reader->offset == chunk->size)
            *reader = (q8_output_reader){.chunk = chunk->next};
    }
    return done;
}
