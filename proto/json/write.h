/* Writing JSON. Commas, colons and brackets come from here alone. */
#pragma once

#include "proto/base/output.h"
#include "proto/json/print.h"

/** Set the first part and zero the rest. Failures are the output's. */
typedef struct {
    q8_output *out;
    bool is_compact;  /* no space follows a comma or a colon */
    bool starts_line; /* the next item does; that clears it */

    bool has_items;  /* the innermost open array or object does */
    uint64_t arrays; /* a 1, then a bit for each open one: 1 for an array, 0 for an object */
} q8_json;

/* Each of these writes one item. `key` is NULL outside an object. */

/** Writes only what precedes the item's value, and returns where to write that. */
q8_output *q8_json_item(q8_json *json, const char *key);

void q8_json_object(q8_json *json, const char *key);
void q8_json_array(q8_json *json, const char *key);

/** Closes the innermost array or object. */
void q8_json_close(q8_json *json);

/** Closes them until `depth` are left open. */
void q8_json_close_to(q8_json *json, int depth);

/** Closes all of them, ends the line, and gives the output's status. */
q8_status q8_json_finish(q8_json *json, q8_error *err);

/** NULL is written as null. */
void q8_json_string(q8_json *json, const char *key, const char *text);
void q8_json_strings(q8_json *json, const char *key, const char *const *texts, size_t count);
void q8_json_integer(q8_json *json, const char *key, int64_t value);
void q8_json_float(q8_json *json, const char *key, float value);
void q8_json_bool(q8_json *json, const char *key, bool value);

/** Writes only a string's opening quote. */
void q8_json_begin_string(q8_json *json, const char *key);

/** Text that is JSON already, and that outlives the output. */
void q8_json_borrow(q8_json *json, const char *key, const char *text);

/** The axes from `first_axis` on. A length of SIZE_MAX, which stands for any, is written as -1. */
void q8_json_shape(q8_json *json, const char *key, const q8_shape *shape, int first_axis);
