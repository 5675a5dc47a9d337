/* The convention that tensors named X_scale and X_zero_point belong to the integer tensor X. */
#include <stdlib.h>

#include "proto/base/bytes.h"
#include "proto/formats/binary.h"
#include "proto/formats/values.h"
#include "proto/formats/write.h"

static const char scale_suffix[] = "_scale";
static const char zero_point_suffix[] = "_zero_point";

static bool is_scale(const q8_value *member)
{
    return q8_ends_with(member->key, strlen(member->key), scale_suffix);
}

bool q8_is_rotated_scale(const q8_value *member)
{
    return member && q8_ends_with(member->key, strlen(member->key), Q8_ROTATED_SCALE_SUFFIX);
}

/* The member whose parameter this one is named like, or NULL. */
static const q8_value *namesake(const q8_value *object, const q8_value *member)
{
    const size_t length = strlen(member->key);
    const char *suffix = q8_is_rotated_scale(member) ? Q8_ROTATED_SCALE_SUFFIX
                         : is_scale(member)          ? scale_suffix
                                                     : zero_point_suffix;
    if (!q8_ends_with(member->key, length, suffix))
        return NULL;
    return q8_find_member(object, member->key, length - strlen(suffix));
}

static bool is_integer_tensor(const q8_value *value)
{
    const q8_element *element = value->kind == Q8_VALUE_BINARY ? value->binary->element : NULL;
    const q8_value *dtype = q8_value_member(value, "dtype");
    q8_error ignored;
    if (dtype && dtype->kind == Q8_VALUE_STRING && q8_value_is_tensor(value) &&
        q8_element_named(dtype->string, &element, &ignored) != Q8_OK)
        return false;
    return element && element->dtype != Q8_FLOAT32;
}

/* A member that is named like a parameter of `owner`. */
typedef struct {
    size_t member, owner;
    size_t key_length;
} claim;

static int compare_key_lengths(const void *a, const void *b)
{
    const claim *first = a;
    const claim *second = b;
    return (first->key_length > second->key_length) - (first->key_length < second->key_length);
}

/* Shorter names come first, so that it is known by then whether an owner is itself attached. */
static q8_status list_claims(q8_arena *arena, const q8_value *object, claim **claims, size_t *count,
                             q8_error *err)
{
    for (size_t i = 0; i < object->count; i++) {
        const q8_value *owner = namesake(object, &object->items[i]);
        if (!owner)
            continue;
        *claims = *claims ? *claims : q8_alloc_zeroed(arena, object->count, sizeof **claims, err);
        Q8_TRY_ALLOC(*claims, err);
        (*claims)[(*count)++] =
            (claim){i, (size_t)(owner - object->items), strlen(object->items[i].key)};
    }
    if (*count)
        qsort(*claims, *count, sizeof **claims, compare_key_lengths);
    return Q8_OK;
}

/* Works on `items`, a copy of the members, in which an attached one loses its key. */
static q8_status settle(const q8_value *object, claim settled, q8_value *items, q8_error *err)
{
    const q8_value *member = &object->items[settled.member];
    q8_value *owner = &items[settled.owner];
    if (!owner->key)
        return Q8_OK;
    if (q8_value_is_tensor(owner) && !q8_value_has_dtype(owner))
        return q8_fail(err, Q8_ETYPE,
                       "'%.128s' belongs to an integer tensor, but '%.128s' has no type; write it "
                       "as {\"dtype\": \"int8\", \"data\": ...}",
                       member->key, owner->key);
    if (is_integer_tensor(owner)) {
        if (is_scale(member) && owner->scale)
            return q8_fail(err, Q8_EINVAL, "'%.128s' has two scales: '%.100s' and '%.100s'",
                           owner->key, owner->scale->key, member->key);
        *(is_scale(member) ? &owner->scale : &owner->zero_point) = member;
        items[settled.member].key = NULL;
    }
    return Q8_OK;
}

q8_status q8_value_attach_qparams(q8_arena *arena, q8_value *object, q8_error *err)
{
    claim *claims = NULL;
    size_t claim_count = 0;
    if (object->kind != Q8_VALUE_OBJECT)
        return Q8_OK;
    Q8_TRY(q8_index_members(arena, object, err));
    Q8_TRY(list_claims(arena, object, &claims, &claim_count, err));
    if (!claim_count)
        return Q8_OK;
    q8_value *items = q8_copy(arena, object->items, object->count * sizeof *items, err);
    Q8_TRY_ALLOC(items, err);
    for (size_t i = 0; i < claim_count; i++)
        Q8_TRY(settle(object, claims[i], items, err));
    size_t kept = 0;
    for (size_t i = 0; i < object->count; i++)
        if (items[i].key)
            items[kept++] = items[i];
    object->items = items;
    object->count = kept;
    return q8_index_members(arena, object, err);
}

static q8_shape parameter_shape(const q8_tensor *owner, size_t count)
{
    const int axis = owner->qparams.axis;
    if (count == 1 || axis == Q8_NO_AXIS)
        return (q8_shape){1, {count}};
    q8_shape shape = {.rank = owner->shape.rank};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? count : 1;
    return shape;
}

static q8_status list_part(q8_arena *arena, const char *name, const char *suffix, q8_tensor part,
                           q8_tensor_list *list, q8_error *err)
{
    part.qparams = (q8_qparams){.axis = Q8_NO_AXIS};
    q8_named_tensor *item = &list->items[list->count++];
    item->name = *suffix ? q8_sprintf(arena, err, "%s%s", name, suffix) : name;
    item->tensor = item->name ? q8_copy(arena, &part, sizeof part, err) : NULL;
    return item->tensor ? Q8_OK : q8_failure(err);
}

static q8_status list_parts(q8_arena *arena, q8_named_tensor whole, q8_tensor_list *list,
                            q8_error *err)
{
    const q8_qparams *params = &whole.tensor->qparams;
    Q8_TRY(list_part(arena, whole.name, "", *whole.tensor, list, err));
    if (params->scale_count) {
        const q8_tensor scale = {.dtype = Q8_FLOAT32,
                                 .shape = parameter_shape(whole.tensor, params->scale_count),
                                 .data = params->scale};
        Q8_TRY(
            list_part(arena, whole.name,
                      q8_tensor_is_rotated(whole.tensor) ? Q8_ROTATED_SCALE_SUFFIX : scale_suffix,
                      scale, list, err));
    }
    if (params->zero_point_count) {
        const q8_tensor zero = {.dtype = Q8_INT32,
                                .shape = parameter_shape(whole.tensor, params->zero_point_count),
                                .data = params->zero_point};
        Q8_TRY(list_part(arena, whole.name, zero_point_suffix, zero, list, err));
    }
    return Q8_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const q8_named_tensor *)a)->name, ((const q8_named_tensor *)b)->name);
}

q8_status q8_detach_qparams(q8_arena *arena, q8_tensor_list tensors, q8_tensor_list *out,
                            q8_error *err)
{
    q8_tensor_list list = {q8_alloc_zeroed(arena, tensors.count, 3 * sizeof *list.items, err), 0};
    Q8_TRY_ALLOC(list.items, err);
    for (size_t i = 0; i < tensors.count; i++)
        Q8_TRY(list_parts(arena, tensors.items[i], &list, err));
    qsort(list.items, list.count, sizeof *list.items, compare_names);
    for (size_t i = 1; i < list.count; i++)
        if (compare_names(&list.items[i - 1], &list.items[i]) == 0)
            return q8_fail(err, Q8_EINVAL, "two tensors would be named '%.128s'",
                           list.items[i].name);
    *out = list;
    return Q8_OK;
}
