#include "proto/formats/fields.h"

#include <stdio.h>
#include <string.h>

#include "proto/base/members.h"

q8_status q8_fields_new(q8_arena *arena, size_t capacity, q8_value *out, q8_error *err)
{
    Q8_TRY(q8_value_container(arena, Q8_VALUE_OBJECT, capacity, out, err));
    out->count = 0;
    return Q8_OK;
}

void q8_fields_put(q8_value *object, const char *key, const q8_value *value)
{
    object->items[object->count] = *value;
    object->items[object->count++].key = key;
}

bool q8_fields_take(q8_value *object, const char *key, q8_value *out)
{
    const q8_value *member = q8_value_member(object, key);
    if (!member)
        return false;
    const size_t index = (size_t)(member - object->items);
    *out = *member;
    object->count--;
    memmove(&object->items[index], member + 1, (object->count - index) * sizeof *member);
    return true;
}

q8_status q8_fields_of_body(q8_arena *arena, const q8_body *body, const char *first_key,
                            q8_value *out, q8_error *err)
{
    if (body->root.kind == Q8_VALUE_OBJECT) {
        *out = body->root;
        return Q8_OK;
    }
    if (body->root.kind != Q8_VALUE_BINARY)
        return q8_fail(err, Q8_EINVAL, "the body is %s; expected an object such as {\"%s\": ...}",
                       q8_value_describe(&body->root), first_key);
    Q8_TRY(q8_fields_new(arena, 1, out, err));
    q8_fields_put(out, first_key, &body->root);
    return Q8_OK;
}

q8_status q8_fields_join(q8_arena *arena, const q8_value *first, const q8_value *second,
                         q8_value *out, q8_error *err)
{
    Q8_TRY(q8_fields_new(arena, first->count + second->count, out, err));
    for (size_t i = 0; i < first->count; i++)
        q8_fields_put(out, first->items[i].key, &first->items[i]);
    for (size_t i = 0; i < second->count; i++)
        q8_fields_put(out, second->items[i].key, &second->items[i]);
    return q8_value_attach_qparams(arena, out, err);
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
