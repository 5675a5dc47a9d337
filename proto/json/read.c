/*
 * JSON to values, in increments of bounded length. A general parser cannot pause, and is twenty
 * times too slow for tensors: here an array of nothing but numbers is only measured, and is one
 * value.
 */
#include <stddef.h>

#include "proto/base/bytes.h"
#include "proto/base/slicing.h"
#include "proto/base/text.h"
#include "proto/json/advice.h"
#include "proto/json/numbers.h"
#include "proto/json/read.h"
#include "proto/json/string.h"
#include "proto/json/tree.h"

enum { INCREMENT_BYTES = 32 << 10 };

typedef enum {
    BEFORE_VALUE,
    BEFORE_FIRST_KEY,
    BEFORE_KEY,
    BEFORE_COLON,
    AFTER_VALUE,
    IN_KEY,
    IN_STRING,
    IN_ARRAY,
} json_state;

typedef struct {
    q8_passes *passes;
    q8_bytes document;
    bool has_texts;
    q8_json_tree tree;
    json_state state;
    const char *at, *end;
    int mixed_count;

    /* These are set before they are used. */
    const char *mixed[Q8_MAX_JSON_DEPTH]; /* arrays ahead that hold more than numbers, last first */
    q8_json_string string;
    q8_array_scan array;
} json_reading;

static q8_status refuse(const json_reading *reading, const char *problem, q8_error *err)
{
    return q8_fail_syntax(err, reading->document, reading->at, problem);
}

static q8_status add(json_reading *reading, q8_value value, const char *end, q8_error *err)
{
    reading->at = end;
    reading->state = AFTER_VALUE;
    return q8_json_tree_add(&reading->tree, &value, err);
}

static q8_status add_numbers(json_reading *reading, const q8_numbers *numbers, q8_error *err)
{
    const q8_value value = {.kind = Q8_VALUE_NUMBERS,
                            .numbers = q8_copy(reading->tree.arena, numbers, sizeof *numbers, err)};
    return value.numbers ? add(reading, value, numbers->end, err) : q8_failure(err);
}

static q8_status enter(json_reading *reading, q8_error *err)
{
    Q8_TRY(q8_check_depth(&reading->document, reading->at, reading->tree.depth, err));
    const bool is_object = *reading->at++ == '{';
    reading->state = is_object ? BEFORE_FIRST_KEY : BEFORE_VALUE;
    return q8_json_tree_open(&reading->tree, is_object, err);
}

static q8_status leave(json_reading *reading, q8_error *err)
{
    const q8_status status = q8_json_tree_close(&reading->tree, err);
    if (status == Q8_EMALFORMED) {
        q8_error cause = *err;
        q8_error_prefix(&cause, "the object that ends here has a duplicate key");
        return refuse(reading, cause.message, err);
    }
    reading->at++;
    reading->state = AFTER_VALUE;
    return status;
}

static q8_status start_array(json_reading *reading, q8_error *err)
{
    if (reading->mixed_count && reading->mixed[reading->mixed_count - 1] == reading->at) {
        reading->mixed_count--;
        return enter(reading, err);
    }
    reading->state = IN_ARRAY;
    return q8_array_scan_start(&reading->array, &reading->document, reading->at,
                               reading->tree.depth, err);
}

static q8_status continue_array(json_reading *reading, size_t *allowance, q8_error *err)
{
    q8_array_scan *array = &reading->array;
    const char *from = array->at;
    const char *stop = from + q8_min(*allowance, (size_t)(reading->end - from));
    Q8_TRY(q8_array_scan_continue(array, stop, err));
    *allowance -= q8_min(*allowance, (size_t)(array->at - from));
    if (array->outcome == Q8_SCAN_NUMBERS) {
        q8_numbers numbers;
        Q8_TRY(q8_array_scan_result(reading->tree.arena, array, &numbers, err));
        return add_numbers(reading, &numbers, err);
    }
    if (array->outcome == Q8_SCAN_MIXED) {
        /* Go back, knowing which arrays are mixed: all others on the way hold only numbers. */
        reading->mixed_count = array->depth;
        for (int i = 0; i < array->depth; i++)
            reading->mixed[i] = array->open[array->depth - 1 - i].start;
        reading->state = BEFORE_VALUE;
    }
    return Q8_OK;
}

static q8_status start_string(json_reading *reading, json_state state)
{
    reading->string = q8_json_string_at(&reading->document, reading->at++);
    reading->string.may_hold_nul = reading->has_texts && state == IN_STRING;
    reading->state = state;
    return Q8_OK;
}

static q8_status continue_string(json_reading *reading, size_t *allowance, q8_error *err)
{
    q8_json_string *string = &reading->string;
    Q8_TRY(q8_json_string_continue(reading->tree.arena, string, allowance, err));
    if (!string->is_done)
        return Q8_OK;
    if (reading->state == IN_STRING) {
        const q8_value value = {.kind =
                                    string->holds_nul ? Q8_VALUE_STRING_WITH_NUL : Q8_VALUE_STRING,
                                .string = string->text,
                                .length = reading->has_texts ? string->length : 0};
        return add(reading, value, string->at, err);
    }
    reading->tree.open->key = string->text;
    reading->at = string->at;
    reading->state = BEFORE_COLON;
    return Q8_OK;
}

static q8_status start_value(json_reading *reading, q8_error *err)
{
    static const struct {
        const char *text;
        q8_value value;
    } words[] = {
        {"true", {.kind = Q8_VALUE_BOOL, .truth = true}},
        {"false", {.kind = Q8_VALUE_BOOL}},
        {"null", {.kind = Q8_VALUE_NULL}},
    };
    const char *at = reading->at;
    if (*at == '[')
        return start_array(reading, err);
    if (*at == '{')
        return enter(reading, err);
    if (*at == '"')
        return start_string(reading, IN_STRING);
    if (q8_is_digit(*at) || *at == '-' || *at == 'N' || *at == 'I') {
        q8_numbers number;
        Q8_TRY(q8_number_scan(&reading->document, at, &number, err));
        return add_numbers(reading, &number, err);
    }
    for (size_t i = 0; i < Q8_LENGTH(words); i++)
        if (q8_starts_with(at, (size_t)(reading->end - at), words[i].text))
            return add(reading, words[i].value, at + strlen(words[i].text), err);
    return refuse(reading, "expected a value", err);
}

static q8_status follow_value(json_reading *reading, q8_error *err)
{
    const char c = *reading->at;
    if (!reading->tree.open)
        return refuse(reading,
                      c == '{' || c == '['
                          ? "a second document follows, as in JSON Lines; send one, with all rows "
                            "in one array: " Q8_ROWS_EXAMPLE
                          : "expected the end of the text",
                      err);
    const bool is_object = reading->tree.open->kind == Q8_VALUE_OBJECT;
    if (c == (is_object ? '}' : ']'))
        return leave(reading, err);
    if (c != ',')
        return refuse(reading, is_object ? "expected ',' or '}'" : "expected ',' or ']'", err);
    reading->at++;
    reading->state = is_object ? BEFORE_KEY : BEFORE_VALUE;
    return Q8_OK;
}

static q8_status read_token(json_reading *reading, q8_error *err)
{
    const char c = *reading->at;
    if (reading->state == BEFORE_VALUE)
        return start_value(reading, err);
    if (reading->state == AFTER_VALUE)
        return follow_value(reading, err);
    if (reading->state == BEFORE_COLON) {
        if (c != ':')
            return refuse(reading, "expected ':'", err);
        reading->at++;
        reading->state = BEFORE_VALUE;
        return Q8_OK;
    }
    if (c == '"')
        return start_string(reading, IN_KEY);
    if (c == '}' && reading->state == BEFORE_FIRST_KEY)
        return leave(reading, err);
    return refuse(reading, "expected a key in double quotes", err);
}

static q8_status advance(json_reading *reading, size_t *allowance, bool *is_done, q8_error *err)
{
    if (reading->state == IN_ARRAY)
        return continue_array(reading, allowance, err);
    if (reading->state == IN_KEY || reading->state == IN_STRING)
        return continue_string(reading, allowance, err);
    const char *from = reading->at;
    const char *stop = from + q8_min(*allowance, (size_t)(reading->end - from));
    reading->at = q8_skip_space(from, stop);
    if (reading->at < stop) {
        Q8_TRY(read_token(reading, err));
    } else if (reading->at == reading->end) {
        if (reading->tree.open || reading->state != AFTER_VALUE)
            return refuse(reading, "the text ends too early", err);
        *is_done = true;
    }
    *allowance -= q8_min(*allowance, (size_t)(reading->at - from));
    return Q8_OK;
}

static q8_status read_increment(void *context, bool *is_done, q8_error *err)
{
    json_reading *reading = context;
    for (size_t allowance = INCREMENT_BYTES; allowance && !*is_done;)
        Q8_TRY(advance(reading, &allowance, is_done, err));
    return Q8_OK;
}

static q8_status start_reading(void *context, q8_error *err)
{
    json_reading *reading = context;
    q8_bytes *document = &reading->document;
    *document = q8_skip_byte_order_mark(*document);
    if (!document->size)
        return q8_fail(err, Q8_EMALFORMED, "the text is empty; expected JSON");
    Q8_TRY(q8_refuse_table(*document, err));
    reading->at = document->data;
    reading->end = reading->at + document->size;
    const size_t increments = q8_ceil_div(document->size, INCREMENT_BYTES);
    return q8_run_increments(reading->passes,
                             (q8_incremental){read_increment, NULL, reading, increments}, err);
}

static q8_status read_json(q8_passes *passes, q8_bytes text, size_t max_values, bool has_texts,
                           q8_value *out, q8_error *err)
{
    json_reading *reading = q8_alloc(passes->arena, sizeof *reading, err);
    Q8_TRY_ALLOC(reading, err);
    memset(reading, 0, offsetof(json_reading, mixed));
    reading->passes = passes;
    reading->document = text;
    reading->has_texts = has_texts;
    reading->tree = (q8_json_tree){.arena = passes->arena,
                                   .root = out,
                                   .max_values = max_values,
                                   .advice = has_texts ? "; send fewer texts in each request" : ""};
    if (q8_is_utf16(text))
        return q8_utf16_to_utf8(passes, text, &reading->document, start_reading, reading, err);
    return start_reading(reading, err);
}

q8_status q8_read_json_within(q8_passes *passes, q8_bytes text, size_t max_values, q8_value *out,
                              q8_error *err)
{
    return read_json(passes, text, max_values, false, out, err);
}

q8_status q8_read_json_with_texts(q8_passes *passes, q8_bytes text, size_t max_values,
                                  q8_value *out, q8_error *err)
{
    return read_json(passes, text, max_values, true, out, err);
}

q8_status q8_read_json(q8_passes *passes, const void *bytes, size_t size, q8_value *out,
                       q8_error *err)
{
    return q8_read_json_within(passes, (q8_bytes){bytes, size}, Q8_MAX_JSON_VALUES, out, err);
}

q8_status q8_read_json_text(q8_arena *arena, const char *text, q8_value *out, q8_error *err)
{
    q8_passes passes = {.arena = arena};
    Q8_TRY(q8_read_json(&passes, text, strlen(text), out, err));
    return q8_passes_finish(&passes, err);
}
