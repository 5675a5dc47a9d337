/* Reading a string of JSON text, a piece at a time. */
#pragma once

#include "proto/json/read.h"

typedef struct {
    const q8_bytes *document;
    const char *start; /* after the opening quote */
    const char *end;   /* the closing quote, once it is found */
    const char *at;
    bool may_hold_nul, holds_nul;
    bool is_plain; /* printable ASCII with no escapes */
    char *text;
    size_t length;
    bool is_done; /* then `text` is complete, and `at` is after the closing quote */
} q8_json_string;

static inline q8_json_string q8_json_string_at(const q8_bytes *document, const char *quote)
{
    return (q8_json_string){document, quote + 1, .at = quote + 1, .is_plain = true};
}

/** Goes over about `*allowance` bytes at most, and takes them off it. Each is gone over twice. */
q8_status q8_json_string_continue(q8_arena *arena, q8_json_string *string, size_t *allowance,
                                  q8_error *err);
