/* Tensors: row-major views that own nothing. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include <q8/precision.h>

#include "kernels/base/size.h"
#include "kernels/base/words.h"

enum { Q8_MAX_RANK = 32, Q8_NO_AXIS = INT_MIN };

typedef enum { Q8_FLOAT32, Q8_INT8, Q8_UINT8, Q8_INT32 } q8_dtype;

enum { Q8_PRECISIONS = Q8_PRECISION_FLOAT32 + 1 };

extern const q8_word q8_dtype_words[], q8_precision_words[];

const char *q8_dtype_name(q8_dtype dtype);

static inline size_t q8_dtype_size(q8_dtype dtype)
{
    return dtype == Q8_INT8 || dtype == Q8_UINT8 ? 1 : 4;
}

/** The range of an integer type. */
int32_t q8_dtype_min(q8_dtype dtype);
int32_t q8_dtype_max(q8_dtype dtype);

/**
 * Makes integers stand for (q - zero_point) * scale. Each count is 0 (absent: a scale of 1, a zero
 * point of 0), 1, or the length of `axis`. Scales are finite and positive.
 */
typedef struct {
    float *scale;
    int32_t *zero_point;
    size_t scale_count, zero_point_count;
    /* Matters only if a count is over 1. Then it is not negative, or it is Q8_NO_AXIS: the client
     * did not say, the counts are unchecked, and the tensor's user must decide or refuse. */
    int axis;
} q8_qparams;

static inline bool q8_qparams_per_axis(const q8_qparams *params)
{
    return params->scale_count > 1 || params->zero_point_count > 1;
}

/** How many different parameters there can be: 1, or the length of their axis. */
static inline size_t q8_qparams_channels(const q8_qparams *params)
{
    return q8_max(1, q8_max(params->scale_count, params->zero_point_count));
}

static inline float q8_scale_at(const q8_qparams *params, size_t index)
{
    return params->scale_count ? params->scale[params->scale_count > 1 ? index : 0] : 1.0F;
}

static inline int32_t q8_zero_point_at(const q8_qparams *params, size_t index)
{
    const size_t count = params->zero_point_count;
    return count ? params->zero_point[count > 1 ? index : 0] : 0;
}

typedef struct {
    int rank;
    size_t dims[Q8_MAX_RANK];
} q8_shape;

/** The product of dims [begin, end), saturating. */
size_t q8_shape_product(const q8_shape *shape, int begin, int end);
/** The number of elements, saturating. */
size_t q8_shape_count(const q8_shape *shape);
/** The same with an empty axis counting as 1: a bound on any loop over the shape. */
size_t q8_shape_extent(const q8_shape *shape);
bool q8_shape_equal(const q8_shape *a, const q8_shape *b);

typedef struct {
    char text[96];
} q8_shape_text;

/** "[2, 3]", for messages: use q8_shape_print(shape).text as an argument of printf. */
q8_shape_text q8_shape_print(const q8_shape *shape);

typedef struct q8_packed q8_packed;

typedef struct {
    size_t row, rows, column, columns;
} q8_matrix_part;

/** A float matrix that still has its file's type and order, and is converted a part at a time. */
typedef struct q8_unconverted {
    /* Writes the part row-major, on any thread. */
    q8_status (*read)(const struct q8_unconverted *matrix, q8_matrix_part part, float *out,
                      q8_error *err);
} q8_unconverted;

typedef struct {
    q8_dtype dtype;
    q8_shape shape;
    void *data;        /* aligned to its element; NULL if packed, or planned but not yet placed */
    q8_packed *packed; /* a weight: the same elements in row-major order, as a matrix */
    q8_qparams qparams;
    /* Or NULL. It stands in for `data` in a model's weight, which is only going to be packed. */
    const q8_unconverted *unconverted;
    bool is_packed; /* or planned to be */
    /* Of a weight. Codes have it already; floats get it when they are packed, unless a step names
     * another. */
    q8_precision precision;
} q8_tensor;

/** Such codes do not stand for the tensor's values, so only a layer can use them. */
static inline bool q8_tensor_is_rotated(const q8_tensor *tensor)
{
    return tensor->precision == Q8_PRECISION_ROTATED && tensor->dtype != Q8_FLOAT32;
}

/** In a file, their scales have this in place of "_scale", so that no reader mistakes them. */
#define Q8_ROTATED_SCALE_SUFFIX "_q8d_rotated_scale"

/** Fails for rotated codes. */
q8_status q8_tensor_check_unrotated(const q8_tensor *tensor, const char *name, q8_error *err);

static inline size_t q8_tensor_count(const q8_tensor *tensor)
{
    return q8_shape_count(&tensor->shape);
}

static inline size_t q8_tensor_bytes(const q8_tensor *tensor)
{
    return q8_size_mul(q8_tensor_count(tensor), q8_dtype_size(tensor->dtype));
}

/** True for integers with no scale and no zero point. */
static inline bool q8_tensor_is_plain_integer(const q8_tensor *tensor)
{
    return tensor->dtype != Q8_FLOAT32 && !tensor->qparams.scale_count &&
           !tensor->qparams.zero_point_count;
}

typedef struct {
    const char *name;
    const q8_tensor *tensor;
} q8_named_tensor;
