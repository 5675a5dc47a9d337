/* Values as lists, words and whole numbers. */
#include "proto/formats/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "proto/formats/binary.h"

const char *q8_value_describe(const q8_value *value)
{
    static const char *const descriptions[] = {
        [Q8_VALUE_NULL] = "null",
        [Q8_VALUE_BOOL] = "a boolean",
        [Q8_VALUE_STRING] = "a string",
        [Q8_VALUE_NUMBERS] = "an array of numbers",
        [Q8_VALUE_BINARY] = "a tensor",
        [Q8_VALUE_LIST] = "a list",
        [Q8_VALUE_OBJECT] = "an object",
        [Q8_VALUE_STRINGS] = "a list",
        [Q8_VALUE_STRING_WITH_NUL] = "a string that holds \\u0000",
    };
    if (value->kind == Q8_VALUE_NUMBERS && value->numbers->rank == 0)
        return "a number";
    return descriptions[value->kind];
}

static q8_status expected(const char *what, const q8_value *value, q8_error *err)
{
    if (value->kind == Q8_VALUE_STRING)
        return q8_fail(err, Q8_ETYPE, "expected %s, not the string '%.64s'", what, value->string);
    return q8_fail(err, Q8_ETYPE, "expected %s, not %s", what, q8_value_describe(value));
}

static q8_status list_numbers(q8_arena *arena, const q8_numbers *numbers, q8_value *list,
                              q8_error *err)
{
    q8_numbers *items = q8_alloc_zeroed(arena, list->count, sizeof *items, err);
    Q8_TRY_ALLOC(items, err);
    for (size_t i = 0; i < list->count; i++)
        list->items[i] = (q8_value){.kind = Q8_VALUE_NUMBERS, .numbers = &items[i]};
    return q8_numbers_split(arena, numbers, items, err);
}

static bool has_several(const q8_value *parameter)
{
    q8_shape shape;
    return parameter && q8_value_tensor_shape(parameter, &shape) && q8_shape_count(&shape) > 1;
}

static q8_status list_slices(q8_arena *arena, const q8_value *tensor, q8_value *list, q8_error *err)
{
    Q8_TRY(q8_binary_check_type(tensor->binary, err));
    if (has_several(tensor->scale) || has_several(tensor->zero_point))
        return q8_fail(err, Q8_ESHAPE,
                       "the slices of one tensor share one scale and one zero point; to give each "
                       "its own, send separate tensors");
    q8_binary *slices = q8_alloc_zeroed(arena, list->count, sizeof *slices, err);
    Q8_TRY_ALLOC(slices, err);
    for (size_t i = 0; i < list->count; i++) {
        slices[i] = q8_binary_slice(tensor->binary, i);
        list->items[i] = (q8_value){.kind = Q8_VALUE_BINARY,
                                    .binary = &slices[i],
                                    .scale = tensor->scale,
                                    .zero_point = tensor->zero_point};
    }
    return Q8_OK;
}

q8_status q8_value_list(q8_arena *arena, const q8_value *value, size_t limit, q8_value *out,
                        q8_error *err)
{
    const q8_value whole = *value; /* `out` may be `value` */
    size_t count = whole.count;
    if (whole.kind == Q8_VALUE_NUMBERS && whole.numbers->rank)
        count = whole.numbers->dims[0];
    else if (whole.kind == Q8_VALUE_BINARY && whole.binary->shape.rank)
        count = whole.binary->shape.dims[0];
    else if (whole.kind == Q8_VALUE_STRINGS)
        count = whole.strings->count;
    else if (whole.kind != Q8_VALUE_LIST)
        return expected("a list", value, err);
    if (count > limit)
        return q8_fail(err, Q8_EINVAL, "the list has %zu items; the limit is %zu", count, limit);
    if (whole.kind == Q8_VALUE_LIST) {
        *out = whole;
        return Q8_OK;
    }
    Q8_TRY(q8_value_container(arena, Q8_VALUE_LIST, count, out, err));
    if (whole.kind == Q8_VALUE_STRINGS) {
        for (size_t i = 0; i < count; i++)
            out->items[i] = (q8_value){.kind = Q8_VALUE_STRING, .string = whole.strings->items[i]};
        return Q8_OK;
    }
    return whole.kind == Q8_VALUE_NUMBERS ? list_numbers(arena, whole.numbers, out, err)
                                          : list_slices(arena, &whole, out, err);
}

static q8_status split_at_commas(q8_arena *arena, const char *text, q8_strings *out, q8_error *err)
{
    size_t count = *text != '\0';
    for (const char *c = text; *c; c++)
        count += *c == ',';
    char *copy = q8_copy(arena, text, strlen(text), err);
    const char **items = copy ? q8_alloc_zeroed(arena, count, sizeof *items, err) : NULL;
    Q8_TRY_ALLOC(items, err);
    for (size_t i = 0; i < count; i++)
        items[i] = strsep(&copy, ",");
    *out = (q8_strings){items, count};
    return Q8_OK;
}

static q8_status text_of(q8_arena *arena, const q8_value *value, const char **out, q8_error *err)
{
    const q8_numbers *number = value->numbers;
    if (value->kind == Q8_VALUE_STRING)
        *out = value->string;
    else if (value->kind == Q8_VALUE_NUMBERS && number->rank == 0)
        *out = q8_copy(arena, number->text, (size_t)(number->end - number->text), err);
    else
        return expected("a string", value, err);
    return *out ? Q8_OK : q8_failure(err);
}

q8_status q8_value_strings(q8_arena *arena, const q8_value *value, q8_strings *out, q8_error *err)
{
    const char *query = value->query_text;
    if (query && *query != '[' && *query != '{')
        return split_at_commas(arena, query, out, err);
    if (value->kind == Q8_VALUE_STRINGS) {
        *out = *value->strings;
        return Q8_OK;
    }
    if (value->kind == Q8_VALUE_BINARY)
        return q8_binary_strings(arena, value->binary, out, err);
    q8_value list = {.items = (q8_value *)value, .count = 1};
    if (value->kind == Q8_VALUE_LIST || (value->kind == Q8_VALUE_NUMBERS && value->numbers->rank))
        Q8_TRY(q8_value_list(arena, value, Q8_MAX_JSON_VALUES, &list, err));
    const char **items = q8_alloc_zeroed(arena, list.count, sizeof *items, err);
    Q8_TRY_ALLOC(items, err);
    for (size_t i = 0; i < list.count; i++)
        if (text_of(arena, &list.items[i], &items[i], err) != Q8_OK)
            return list.items == value ? q8_failure(err) : q8_fail_in(err, "item %zu", i);
    *out = (q8_strings){items, list.count};
    return Q8_OK;
}

static q8_status binary_integer(const q8_binary *binary, int64_t min, int64_t max, int64_t *out,
                                q8_error *err)
{
    Q8_TRY(q8_binary_check_type(binary, err));
    const double value = q8_binary_first(binary);
    if (value != floor(value))
        return q8_fail(err, Q8_ETYPE, "%.9g is not a whole number", value);
    if (fabs(value) >= 0x1p53 || (int64_t)value < min || (int64_t)value > max)
        return q8_fail(err, Q8_EOVERFLOW, "%.16g is outside the range %" PRId64 " to %" PRId64,
                       value, min, max);
    *out = (int64_t)value;
    return Q8_OK;
}

/* A setting that is out of range is a wrong argument; "overflow" is for the elements of tensors. */
static q8_status as_setting(q8_status status, q8_error *err)
{
    if (status == Q8_EOVERFLOW)
        status = err->status = Q8_EINVAL;
    return status;
}

q8_status q8_value_integer(const q8_value *value, int64_t min, int64_t max, int64_t *out,
                           q8_error *err)
{
    if (value->kind == Q8_VALUE_NUMBERS && value->numbers->rank == 0)
        return as_setting(q8_numbers_integers(value->numbers, min, max, out, err), err);
    if (value->kind == Q8_VALUE_BINARY && q8_shape_count(&value->binary->shape) == 1)
        return as_setting(binary_integer(value->binary, min, max, out, err), err);
    return expected("one whole number", value, err);
}

q8_status q8_value_shape(const q8_value *value, q8_shape *out, q8_error *err)
{
    if (value->kind != Q8_VALUE_NUMBERS || value->numbers->rank > 1)
        return expected("a flat list of sizes", value, err);
    const size_t rank = value->numbers->rank ? value->numbers->dims[0] : 1;
    if (rank > Q8_MAX_RANK)
        return q8_fail(err, Q8_ESHAPE, "the shape has rank %zu; the limit is %d", rank,
                       Q8_MAX_RANK);
    int64_t dims[Q8_MAX_RANK];
    Q8_TRY(as_setting(q8_numbers_integers(value->numbers, 0, PTRDIFF_MAX, dims, err), err));
    *out = (q8_shape){.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        out->dims[axis] = (size_t)dims[axis];
    return Q8_OK;
}

q8_status q8_value_word(const q8_value *value, const q8_word *words, int *word, q8_error *err)
{
    if (value->kind == Q8_VALUE_STRING)
        return q8_word_parse(words, value->string, word, err);
    if (value->kind == Q8_VALUE_BOOL)
        return q8_word_parse(words, value->truth ? "true" : "false", word, err);
    int64_t number;
    if (q8_value_integer(value, INT32_MIN, INT32_MAX, &number, err) != Q8_OK)
        return q8_fail(err, Q8_EINVAL, "is %s; expected a word such as %s",
                       q8_value_describe(value), words[0].name);
    char text[16];
    snprintf(text, sizeof text, "%d", (int)number);
    return q8_word_parse(words, text, word, err);
}

q8_status q8_fields_word(const q8_value *object, const char *key, const q8_word *words, int *word,
                         q8_error *err)
{
    const q8_value *member = q8_value_member(object, key);
    if (member && q8_value_word(member, words, word, err) != Q8_OK)
        return q8_fail_in(err, "%s", key);
    return Q8_OK;
}
