/* Encodings of text. */
#pragma once

#include <unistr.h>

#include "kernels/base/passes.h"
#include "proto/base/bytes.h"

/** The bytes in the UTF-8 character that starts a NUL-terminated text; 0 if it is invalid. */
static inline size_t q8_utf8_length(const char *text)
{
    const int length = (unsigned char)*text < 0x80 ? 1 : u8_strmblen((const uint8_t *)text);
    return length < 0 ? 0 : (size_t)length;
}

static inline bool q8_is_utf8(const char *text)
{
    return !u8_check((const uint8_t *)text, strlen(text));
}

/** Takes about `size` bytes from the front of a text, and splits no valid character. */
static inline q8_bytes q8_take_characters(q8_bytes *text, size_t size)
{
    enum { MOST_CONTINUATION_BYTES = 3 };
    const char *start = text->data;
    const size_t limit = q8_min(text->size, size + MOST_CONTINUATION_BYTES);
    size = q8_min(size, limit);
    while (size < limit && (start[size] & 0xC0) == 0x80)
        size++;
    *text = (q8_bytes){start + size, text->size - size};
    return (q8_bytes){start, size};
}

/** UTF-8 text without the byte-order mark that it may start with. */
q8_bytes q8_skip_byte_order_mark(q8_bytes text);

/** True if JSON text is in UTF-16, by its byte-order mark or the zero byte of its first unit. */
bool q8_is_utf16(q8_bytes text);

/** Converts such text to UTF-8, then calls `then`. A byte-order mark is converted too. */
q8_status q8_utf16_to_utf8(q8_passes *passes, q8_bytes text, q8_bytes *out, q8_stage_fn *then,
                           void *context, q8_error *err);
