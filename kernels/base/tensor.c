#include "kernels/base/tensor.h"

#include <stdio.h>
#include <string.h>

const q8_word q8_dtype_words[] = {
    {"float32", Q8_FLOAT32}, {"int8", Q8_INT8},    {"uint8", Q8_UINT8},  {"int32", Q8_INT32},
    {"qint8", Q8_INT8},      {"quint8", Q8_UINT8}, {"qint32", Q8_INT32}, {0},
};

const char *q8_dtype_name(q8_dtype dtype)
{
    return q8_word_name(q8_dtype_words, (int)dtype);
}

int32_t q8_dtype_min(q8_dtype dtype)
{
    return dtype == Q8_INT8 ? INT8_MIN : dtype == Q8_UINT8 ? 0 : INT32_MIN;
}

int32_t q8_dtype_max(q8_dtype dtype)
{
    return dtype == Q8_INT8 ? INT8_MAX : dtype == Q8_UINT8 ? UINT8_MAX : INT32_MAX;
}

size_t q8_shape_product(const q8_shape *shape, int begin, int end)
{
    size_t product = 1;
    for (int axis = begin; axis < end; axis++)
        product = q8_size_mul(product, shape->dims[axis]);
    return product;
}

size_t q8_shape_count(const q8_shape *shape)
{
    return q8_shape_product(shape, 0, shape->rank);
}

size_t q8_shape_extent(const q8_shape *shape)
{
    size_t extent = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        extent = q8_size_mul(extent, q8_max(shape->dims[axis], 1));
    return extent;
}

bool q8_shape_equal(const q8_shape *a, const q8_shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(size_t)) == 0;
}

q8_shape_text q8_shape_print(const q8_shape *shape)
{
    enum { LONGEST_DIM = sizeof ", 18446744073709551615, ...]" };
    q8_shape_text out = {"["};
    size_t length = 1;
    int axis = 0;
    for (; axis < shape->rank && length + LONGEST_DIM <= sizeof out.text; axis++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%zu",
                                   axis ? ", " : "", shape->dims[axis]);
    snprintf(out.text + length, sizeof out.text - length, "%s]", axis < shape->rank ? ", ..." : "");
    return out;
}

const q8_word q8_precision_words[] = {
    {"int8", Q8_PRECISION_INT8},
    {"rotated", Q8_PRECISION_ROTATED},
    {"float32", Q8_PRECISION_FLOAT32},
    {0},
};

q8_status q8_tensor_check_unrotated(const q8_tensor *tensor, const char *name, q8_error *err)
{
    if (!q8_tensor_is_rotated(tensor))
        return Q8_OK;
    return q8_fail(err, Q8_ETYPE,
                   "%.100s: holds rotated codes, which can only be the stored weight of linear or "
                   "fully_connected",
                   name);
}
