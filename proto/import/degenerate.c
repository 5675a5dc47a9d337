#include "proto/import/degenerate.h"

#include <string.h>

/* These are read in one piece, which suits one value for each row or column and no more. */
enum { MOST_VALUES = 1 << 20 };

/* `*out` is NULL for what has parameters, is too long or cannot be read. */
static q8_status try_reading(q8_arena *arena, const q8_value *value, const q8_tensor **out,
                             q8_error *err)
{
    *out = NULL;
    q8_shape shape;
    if (!q8_value_tensor_shape(value, &shape) || q8_shape_count(&shape) > MOST_VALUES)
        return Q8_OK;
    q8_passes passes = {.arena = arena};
    const q8_tensor *tensor = NULL;
    q8_status status = q8_read_tensor(&passes, value, (q8_tensor_reading){0}, "", &tensor, err);
    if (status == Q8_OK)
        status = q8_passes_finish(&passes, err);
    if (status == Q8_OK && !tensor->qparams.scale_count && !tensor->qparams.zero_point_count)
        *out = tensor;
    return q8_status_is_shortage(status) || status == Q8_ETOOLARGE ? status : Q8_OK;
}

static q8_status replace(q8_arena *arena, const q8_tensor *tensor, q8_value *value, q8_error *err)
{
    const char *key = value->key;
    Q8_TRY(q8_read_raw(arena, tensor->data, q8_tensor_bytes(tensor), q8_dtype_name(tensor->dtype),
                       &tensor->shape, value, err));
    value->key = key;
    return Q8_OK;
}

q8_status q8_spread_bias(q8_arena *arena, q8_value *bias, size_t outputs, q8_error *err)
{
    q8_shape shape;
    if (outputs < 2 || outputs > MOST_VALUES || !q8_value_tensor_shape(bias, &shape) ||
        q8_shape_count(&shape) != 1)
        return Q8_OK;
    const q8_tensor *one;
    Q8_TRY(try_reading(arena, bias, &one, err));
    const size_t size = one ? q8_dtype_size(one->dtype) : 0;
    if (!one || (shape.rank && memcmp(one->data, &(int32_t){0}, size) != 0))
        return Q8_OK;
    q8_tensor all = *one;
    all.shape = (q8_shape){1, {outputs}};
    all.data = q8_alloc(arena, outputs * size, err);
    Q8_TRY_ALLOC(all.data, err);
    for (size_t i = 0; i < outputs; i++)
        memcpy((char *)all.data + i * size, one->data, size);
    return replace(arena, &all, bias, err);
}

q8_status q8_replace_zero_deviations(q8_arena *arena, q8_value *std, size_t *zeros, q8_error *err)
{
    *zeros = 0;
    const q8_tensor *given;
    Q8_TRY(try_reading(arena, std, &given, err));
    const size_t count = given && given->dtype == Q8_FLOAT32 ? q8_tensor_count(given) : 0;
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += ((const float *)given->data)[i] == 0;
    if (found == 0 || found == count)
        return Q8_OK;
    q8_tensor changed = *given;
    float *values = changed.data = q8_copy(arena, given->data, q8_tensor_bytes(given), err);
    Q8_TRY_ALLOC(values, err);
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] == 0 ? 1 : values[i];
    *zeros = found;
    return replace(arena, &changed, std, err);
}
