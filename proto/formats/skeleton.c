#include "proto/formats/skeleton.h"

#include <stddef.h>

#include "proto/formats/bytes.h"

/* The space keeps whatever follows from continuing the number. */
static const char placeholder[] = "0 ";

enum { PLACEHOLDER_BYTES = sizeof placeholder - 1 };

static const char *end_of(const q8_skeleton *skeleton)
{
    return (const char *)skeleton->document->data + skeleton->document->size;
}

void q8_skeleton_start(q8_skeleton *skeleton, q8_arena *arena, const q8_bytes *document)
{
    memset(skeleton, 0, offsetof(q8_skeleton, mixed));
    skeleton->mixed_count = 0;
    skeleton->arena = arena;
    skeleton->document = document;
    skeleton->at = skeleton->copied = document->data;
}

static q8_status append(q8_skeleton *skeleton, const char *text, size_t length, q8_error *err)
{
    if (skeleton->length + length >= skeleton->text_capacity) {
        skeleton->text_capacity = q8_max(2 * (skeleton->length + length), 256);
        skeleton->text = q8_resize(skeleton->arena, skeleton->text, skeleton->length,
                                   skeleton->text_capacity, err);
        if (!skeleton->text)
            return q8_failure(err);
    }
    memcpy(skeleton->text + skeleton->length, text, length);
    skeleton->length += length;
    return Q8_OK;
}

static q8_status copy_up_to(q8_skeleton *skeleton, const char *at, q8_error *err)
{
    const char *from = skeleton->copied;
    skeleton->copied = at;
    return append(skeleton, from, (size_t)(at - from), err);
}

static q8_status take_out(q8_skeleton *skeleton, const q8_numbers *numbers, q8_error *err)
{
    skeleton->numbers = q8_grow(skeleton->arena, skeleton->numbers, skeleton->number_count,
                                &skeleton->number_capacity, sizeof *numbers, err);
    if (!skeleton->numbers)
        return q8_failure(err);
    skeleton->numbers[skeleton->number_count++] = *numbers;
    Q8_TRY(copy_up_to(skeleton, numbers->text, err));
    skeleton->at = skeleton->copied = numbers->end;
    return append(skeleton, placeholder, PLACEHOLDER_BYTES, err);
}

static q8_status enter(q8_skeleton *skeleton, q8_error *err)
{
    skeleton->values++;
    return q8_check_depth(skeleton->document, skeleton->at++, skeleton->depth++, err);
}

static q8_status start_array(q8_skeleton *skeleton, q8_error *err)
{
    if (skeleton->mixed_count && skeleton->mixed[skeleton->mixed_count - 1] == skeleton->at) {
        skeleton->mixed_count--;
        return enter(skeleton, err);
    }
    skeleton->state = Q8_IN_ARRAY;
    return q8_array_scan_start(&skeleton->array, skeleton->document, skeleton->at, skeleton->depth,
                               err);
}

static q8_status continue_array(q8_skeleton *skeleton, const char *stop, q8_error *err)
{
    q8_array_scan *array = &skeleton->array;
    Q8_TRY(q8_array_scan_continue(array, stop, err));
    skeleton->at = array->at;
    if (array->outcome == Q8_SCAN_UNFINISHED)
        return Q8_OK;
    skeleton->state = Q8_BETWEEN_TOKENS;
    if (array->outcome == Q8_SCAN_NUMBERS) {
        q8_numbers numbers;
        Q8_TRY(q8_array_scan_result(skeleton->arena, array, &numbers, err));
        return take_out(skeleton, &numbers, err);
    }
    /* Go back, knowing which arrays are mixed: all others on the way hold only numbers. */
    skeleton->mixed_count = array->depth;
    for (int i = 0; i < array->depth; i++)
        skeleton->mixed[i] = array->open[array->depth - 1 - i].start;
    skeleton->at = array->open[0].start;
    return Q8_OK;
}

static void continue_string(q8_skeleton *skeleton, const char *stop)
{
    const char *at = skeleton->at;
    while (at < stop && *at != '"')
        at += *at == '\\' && at + 1 < end_of(skeleton) ? 2 : 1;
    if (at < stop) {
        skeleton->state = Q8_BETWEEN_TOKENS;
        at++;
    }
    skeleton->at = at;
}

/* Anything out of place is left in the skeleton, for its parser to report. */
static q8_status start_token(q8_skeleton *skeleton, q8_error *err)
{
    const char c = *skeleton->at;
    if (c == '[')
        return start_array(skeleton, err);
    if (c == '{')
        return enter(skeleton, err);
    if (q8_is_digit(c) || c == '-' || c == 'N' || c == 'I') {
        q8_numbers number;
        Q8_TRY(q8_number_scan(skeleton->document, skeleton->at, &number, err));
        return take_out(skeleton, &number, err);
    }
    skeleton->at++;
    if (c == '"')
        skeleton->state = Q8_IN_STRING;
    if ((c == ']' || c == '}') && skeleton->depth)
        skeleton->depth--;
    skeleton->values += c == ',';
    return Q8_OK;
}

q8_status q8_skeleton_step(q8_skeleton *skeleton, bool *is_done, q8_error *err)
{
    const char *end = end_of(skeleton);
    size_t allowance = Q8_SKELETON_STEP_BYTES;
    while (allowance && (skeleton->at < end || skeleton->state == Q8_IN_ARRAY)) {
        const char *from = skeleton->at;
        const char *stop = from + q8_min(allowance, (size_t)(end - from));
        if (skeleton->state == Q8_IN_ARRAY)
            Q8_TRY(continue_array(skeleton, stop, err));
        else if (skeleton->state == Q8_IN_STRING)
            continue_string(skeleton, stop);
        else
            Q8_TRY(start_token(skeleton, err));
        if (skeleton->at > from)
            allowance -= q8_min(allowance, (size_t)(skeleton->at - from));
    }
    if (q8_max(skeleton->values, skeleton->number_count) > Q8_MAX_JSON_VALUES)
        return q8_fail(err, Q8_ETOOLARGE,
                       "the JSON has more than %d values outside arrays of nothing but numbers",
                       Q8_MAX_JSON_VALUES);
    if (skeleton->state == Q8_IN_ARRAY)
        return Q8_OK;
    *is_done = skeleton->at == end;
    return copy_up_to(skeleton, skeleton->at, err);
}

const char *q8_skeleton_origin(const q8_skeleton *skeleton, size_t offset)
{
    const char *at = skeleton->document->data;
    for (size_t i = 0; i < skeleton->number_count; i++) {
        const q8_numbers *numbers = &skeleton->numbers[i];
        const size_t kept = (size_t)(numbers->text - at);
        if (offset < kept + PLACEHOLDER_BYTES)
            return at + q8_min(offset, kept);
        offset -= kept + PLACEHOLDER_BYTES;
        at = numbers->end;
    }
    return at + q8_min(offset, (size_t)(end_of(skeleton) - at));
}
