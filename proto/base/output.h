/* A body being written: a chain of chunks, so that large tensors need not be copied into it. */
#pragma once

#include "kernels/base/memory.h"

typedef struct q8_chunk {
    const char *data;
    size_t size;
    struct q8_chunk *next;
} q8_chunk;

/**
 * Set `arena` and zero the rest. Writing reports nothing: after a failure, further writes are
 * ignored, and q8_output_status() tells. Small writes in a row make one chunk.
 */
typedef struct {
    q8_arena *arena;
    q8_chunk *first, *last;
    size_t room; /* free bytes after the last chunk */
    q8_error error;
} q8_output;

void q8_output_bytes(q8_output *out, const void *bytes, size_t size);
void q8_output_text(q8_output *out, const char *text);
void q8_output_printf(q8_output *out, const char *format, ...) Q8_PRINTF(2);

/** The most that one byte of text takes in a JSON string. */
enum { Q8_LONGEST_ESCAPE = sizeof "\\u0000" - 1 };

/** A quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void q8_output_json_string(q8_output *out, const char *text);

/** The same without the quotes, for bytes that may include NULs. */
void q8_output_escaped(q8_output *out, const char *text, size_t size);

/** Like q8_output_bytes(), but may refer to `bytes`, which must then outlive the output. */
void q8_output_borrow(q8_output *out, const void *bytes, size_t size);

/** Borrows all that another output holds. */
void q8_output_append(q8_output *out, const q8_output *more);

/** Room for `size` bytes, or NULL after any failure. q8_output_commit() says where they ended. */
char *q8_output_reserve(q8_output *out, size_t size);
void q8_output_commit(q8_output *out, const char *end);

/**
 * Adds `count` consecutive empty chunks for the caller to fill in later; NULL after any failure.
 */
q8_chunk *q8_output_chunks(q8_output *out, size_t count);

q8_status q8_output_status(const q8_output *out, q8_error *err);

size_t q8_output_size(const q8_output *out);

/** Returns all chunks as one NUL-terminated copy, or NULL after any failure. */
char *q8_output_join(q8_output *out, q8_error *err);

/** A place in a finished output. Set `chunk` to its first one and zero the rest. */
typedef struct {
    const q8_chunk *chunk; /* NULL once all has been read */
    size_t offset;
} q8_output_reader;

/** Copies the next `size` bytes, or as many as are left, and returns their number. */
size_t q8_output_read(q8_output_reader *reader, char *buffer, size_t size);
