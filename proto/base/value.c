#include "proto/base/value.h"

#include <stdlib.h>
#include <string.h>

/* Smaller objects are searched from end to end. */
enum { INDEXED_FROM = 16 };

struct q8_member_index {
    const q8_value *items; /* these two as the object had them */
    size_t count;
    const q8_value *sorted[];
};

q8_status q8_value_container(q8_arena *arena, q8_value_kind kind, size_t count, q8_value *out,
                             q8_error *err)
{
    q8_value *items = q8_alloc_zeroed(arena, count, sizeof *items, err);
    Q8_TRY_ALLOC(items, err);
    *out = (q8_value){.kind = kind, .items = items, .count = count};
    return Q8_OK;
}

typedef struct {
    const char *text;
    size_t length;
} wanted_key;

static int compare_with_key(const void *key, const void *member)
{
    const wanted_key *wanted = key;
    const char *other = (*(const q8_value *const *)member)->key;
    const int order = strncmp(wanted->text, other, wanted->length);
    return order ? order : -(other[wanted->length] != '\0');
}

static int compare_members(const void *a, const void *b)
{
    return strcmp((*(const q8_value *const *)a)->key, (*(const q8_value *const *)b)->key);
}

const q8_value *q8_find_member(const q8_value *object, const char *key, size_t length)
{
    const wanted_key wanted = {key, length};
    const q8_member_index *index = object->index;
    if (index && index->items == object->items && index->count == object->count) {
        const q8_value *const *found =
            bsearch(&wanted, index->sorted, index->count, sizeof(q8_value *), compare_with_key);
        return found ? *found : NULL;
    }
    for (size_t i = 0; i < object->count; i++) {
        const q8_value *member = &object->items[i];
        if (compare_with_key(&wanted, &member) == 0)
            return member;
    }
    return NULL;
}

const q8_value *q8_value_member(const q8_value *object, const char *key)
{
    const bool is_object = object && object->kind == Q8_VALUE_OBJECT;
    return is_object ? q8_find_member(object, key, strlen(key)) : NULL;
}

static q8_status refuse_repeated(const q8_value *member, q8_error *err)
{
    return q8_fail(err, Q8_EMALFORMED, "'%.128s' is given more than once", member->key);
}

q8_status q8_index_members(q8_arena *arena, q8_value *object, q8_error *err)
{
    object->index = NULL;
    if (object->count < INDEXED_FROM) {
        for (size_t i = 0; i < object->count; i++) {
            if (q8_value_member(object, object->items[i].key) != &object->items[i])
                return refuse_repeated(&object->items[i], err);
        }
        return Q8_OK;
    }
    q8_member_index *index =
        q8_alloc(arena, sizeof *index + object->count * sizeof(q8_value *), err);
    Q8_TRY_ALLOC(index, err);
    index->items = object->items;
    index->count = object->count;
    for (size_t i = 0; i < object->count; i++)
        index->sorted[i] = &object->items[i];
    qsort(index->sorted, index->count, sizeof(q8_value *), compare_members);
    object->index = index;
    for (size_t i = 1; i < index->count; i++) {
        if (compare_members(&index->sorted[i - 1], &index->sorted[i]) == 0)
            return refuse_repeated(index->sorted[i], err);
    }
    return Q8_OK;
}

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

void q8_fields_put_string(q8_value *object, const char *key, const char *text)
{
    q8_fields_put(object, key, &(q8_value){.kind = Q8_VALUE_STRING, .string = text});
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
