#include "proto/classifier/labels.h"

#include "proto/base/bytes.h"
#include "proto/json/numbers.h"

static q8_status start_list(q8_arena *arena, size_t count, q8_strings *out, q8_error *err)
{
    if (count > Q8_MAX_JSON_VALUES)
        return q8_fail(err, Q8_EINVAL, "the list has %zu items; the limit is %d", count,
                       Q8_MAX_JSON_VALUES);
    *out = (q8_strings){q8_alloc(arena, count * sizeof(char *), err), count};
    return out->items ? Q8_OK : q8_failure(err);
}

static bool is_list_of_booleans(const q8_value *value)
{
    for (size_t i = 0; i < value->count; i++) {
        if (value->items[i].kind != Q8_VALUE_BOOL)
            return false;
    }
    return value->kind == Q8_VALUE_LIST;
}

static q8_status read_booleans(q8_arena *arena, const q8_value *list, q8_strings *out,
                               q8_error *err)
{
    Q8_TRY(start_list(arena, list->count, out, err));
    for (size_t i = 0; i < list->count; i++)
        out->items[i] = list->items[i].truth ? "true" : "false";
    return Q8_OK;
}

/* Each number keeps its own text, within one copy of the array's. */
static q8_status read_numbers(q8_arena *arena, const q8_numbers *array, q8_strings *out,
                              q8_error *err)
{
    Q8_TRY(start_list(arena, array->dims[0], out, err));
    char *copy = q8_copy(arena, array->text, (size_t)(array->end - array->text), err);
    Q8_TRY_ALLOC(copy, err);
    const char *at = array->text;
    for (size_t i = 0; i < out->count; i++) {
        q8_numbers number;
        Q8_TRY(q8_number_scan(array->document, q8_skip_space(at + 1, array->end), &number, err));
        at = q8_skip_space(number.end, array->end);
        if (*at != ',' && *at != ']')
            return q8_fail(err, Q8_EMALFORMED, "item %zu: expected ',' or ']' after it", i);
        out->items[i] = copy + (number.text - array->text);
        copy[number.end - array->text] = '\0';
    }
    return Q8_OK;
}

q8_status q8_read_labels(q8_arena *arena, const q8_value *value, q8_strings *out, q8_error *err)
{
    if (is_list_of_booleans(value))
        return read_booleans(arena, value, out, err);
    if (value->kind == Q8_VALUE_NUMBERS && value->numbers->rank == 1 &&
        !value->numbers->is_ragged && !value->query_text)
        return read_numbers(arena, value->numbers, out, err);
    return q8_value_strings(arena, value, out, err);
}

q8_status q8_labels_copy(q8_arena *arena, q8_strings names, q8_labels *labels, q8_error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < names.count; i++)
        bytes += strlen(names.items[i]) + 1;
    *labels = (q8_labels){q8_alloc(arena, names.count * sizeof(char *), err), names.count, 0};
    char *text = labels->items ? q8_alloc(arena, bytes, err) : NULL;
    Q8_TRY_ALLOC(text, err);
    for (size_t i = 0; i < names.count; i++) {
        const size_t length = strlen(names.items[i]);
        labels->longest = q8_max(labels->longest, length);
        labels->items[i] = memcpy(text, names.items[i], length + 1);
        text += length + 1;
    }
    return Q8_OK;
}
