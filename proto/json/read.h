/* JSON text and query strings to values. The text must outlive the values. */
#pragma once

#include "proto/base/bytes.h"
#include "proto/base/value.h"

enum {
    Q8_MAX_JSON_DEPTH = 64,
    /* Values outside arrays of numbers take some 100 bytes each. */
    Q8_MAX_JSON_VALUES = 1 << 20,
};

/** Reads JSON, which may start with a byte-order mark or be UTF-16. Duplicate keys are an error. */
q8_status q8_read_json(q8_passes *passes, const void *bytes, size_t size, q8_value *out,
                       q8_error *err);

/** The same for a short NUL-terminated text, at once. */
q8_status q8_read_json_text(q8_arena *arena, const char *text, q8_value *out, q8_error *err);

/** q8_read_json() with another limit than Q8_MAX_JSON_VALUES. */
q8_status q8_read_json_within(q8_passes *passes, q8_bytes text, size_t max_values, q8_value *out,
                              q8_error *err);

/** The same for a request that holds texts: its strings have a `length`, and may hold NULs. */
q8_status q8_read_json_with_texts(q8_passes *passes, q8_bytes text, size_t max_values,
                                  q8_value *out, q8_error *err);

/**
 * Reads the decoded value of a query parameter: true or false; one number; comma-separated
 * numbers; JSON, if it starts with [ or {; otherwise a string.
 */
q8_status q8_value_from_query(q8_arena *arena, const char *text, q8_value *out, q8_error *err);

/** Reads "a=1&b=x%20y" into an OBJECT of such values. A repeated key is an error. */
q8_status q8_read_query(q8_arena *arena, const char *query, q8_value *out, q8_error *err);

/** Undoes percent-encoding. Fails on a bad escape, on NUL and on what is not UTF-8. */
q8_status q8_percent_decode(q8_arena *arena, const char *text, size_t length, bool plus_is_space,
                            char **out, q8_error *err);
