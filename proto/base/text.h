/* Encodings of text, and positions in it. */
#ifndef Q8_TEXT_H
#define Q8_TEXT_H

#include "proto/formats/read.h"

/** The bytes in the UTF-8 character that starts a NUL-terminated text; 0 if it is invalid. */
size_t q8_utf8_length(const char *text);

bool q8_is_utf8(const char *text);

/** Writes up to four bytes and returns how many; 0 if `code` is no character. */
size_t q8_utf8_encode(uint32_t code, char *out);

/** UTF-8 text without the byte-order mark that it may start with. */
q8_bytes q8_skip_byte_order_mark(q8_bytes text);

/** True if JSON text is in UTF-16, by its byte-order mark or the zero byte of its first unit. */
bool q8_is_utf16(q8_bytes text);

/** Converts such text to UTF-8, then calls `then`. A byte-order mark is converted too. */
q8_status q8_utf16_to_utf8(q8_work *work, q8_bytes text, q8_bytes *out, q8_stage_fn *then,
                           void *context, q8_error *err);

/** Fills in a Q8_EMALFORMED with the line and column of `at`, and the text that leads up to it. */
void q8_error_syntax(q8_error *err, q8_bytes document, const char *at, const char *problem);
#define q8_fail_syntax(err, ...) (q8_error_syntax(err, __VA_ARGS__), Q8_EMALFORMED)

#endif
