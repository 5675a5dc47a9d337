#include "proto/json/write.h"

#include <string.h>

q8_output *q8_json_item(q8_json *json, const char *key)
{
    const size_t mark_length = json->is_compact ? 1 : 2;
    if (json->starts_line)
        q8_output_text(json->out, json->has_items ? ",\n" : "\n");
    else if (json->has_items)
        q8_output_bytes(json->out, ", ", mark_length);
    json->has_items = true;
    json->starts_line = false;
    if (key) {
        q8_output_json_string(json->out, key);
        q8_output_bytes(json->out, ": ", mark_length);
    }
    return json->out;
}

static void open_item(q8_json *json, const char *key, bool is_array)
{
    q8_output_bytes(q8_json_item(json, key), is_array ? "[" : "{", 1);
    json->arrays = (json->arrays ? json->arrays : 1) << 1 | is_array;
    json->has_items = false;
}

void q8_json_object(q8_json *json, const char *key)
{
    open_item(json, key, false);
}

void q8_json_array(q8_json *json, const char *key)
{
    open_item(json, key, true);
}

void q8_json_close(q8_json *json)
{
    q8_output_bytes(json->out, json->arrays & 1 ? "]" : "}", 1);
    json->arrays >>= 1;
    json->has_items = true;
}

void q8_json_close_to(q8_json *json, int depth)
{
    while (json->arrays >> depth > 1)
        q8_json_close(json);
}

q8_status q8_json_finish(q8_json *json, q8_error *err)
{
    q8_json_close_to(json, 0);
    q8_output_bytes(json->out, "\n", 1);
    return q8_output_status(json->out, err);
}

void q8_json_string(q8_json *json, const char *key, const char *text)
{
    if (text)
        q8_output_json_string(q8_json_item(json, key), text);
    else
        q8_json_borrow(json, key, "null");
}

void q8_json_strings(q8_json *json, const char *key, const char *const *texts, size_t count)
{
    q8_json_array(json, key);
    for (size_t i = 0; i < count; i++)
        q8_json_string(json, NULL, texts[i]);
    q8_json_close(json);
}

void q8_json_integer(q8_json *json, const char *key, int64_t value)
{
    char text[Q8_LONGEST_SIZE + Q8_PRINT_SLACK];
    q8_output_bytes(q8_json_item(json, key), text, (size_t)(q8_print_integer(text, value) - text));
}

void q8_json_float(q8_json *json, const char *key, float value)
{
    char text[Q8_LONGEST_FLOAT + 1 + Q8_PRINT_SLACK];
    const char *comma = q8_print_floats(text, &value, 1) - 1;
    q8_output_bytes(q8_json_item(json, key), text, (size_t)(comma - text));
}

void q8_json_begin_string(q8_json *json, const char *key)
{
    q8_output_text(q8_json_item(json, key), "\"");
}

void q8_json_bool(q8_json *json, const char *key, bool value)
{
    q8_json_borrow(json, key, value ? "true" : "false");
}

void q8_json_borrow(q8_json *json, const char *key, const char *text)
{
    q8_output_borrow(q8_json_item(json, key), text, strlen(text));
}

void q8_json_shape(q8_json *json, const char *key, const q8_shape *shape, int first_axis)
{
    q8_json_array(json, key);
    for (int axis = first_axis; axis < shape->rank; axis++)
        q8_json_integer(json, NULL, (int64_t)shape->dims[axis]);
    q8_json_close(json);
}
