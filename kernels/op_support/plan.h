/* What every operator's plan is made of: tensors, buffers and passes. */
#pragma once

#include <string.h>

#include "kernels/op_support/op.h"
#include "kernels/vector/vector.h"

/** In place of an output's index: memory that is needed only until the last pass. */
enum { Q8_TEMPORARY = -1 };

/** The argument that most operators start with. */
#define Q8_INPUT_ARG(arg_kind, text)                                                 \
    {                                                                                \
        .name = "input", .kind = (arg_kind), .flags = Q8_ARG_REQUIRED | Q8_ARG_DATA, \
        .help = (text)                                                               \
    }

/** Reads a pointer of any type, which a plan knows only by its address. */
static inline void *q8_fetch(const void *address)
{
    void *pointer;
    memcpy(&pointer, address, sizeof pointer);
    return pointer;
}

static inline void *q8_address_at(const q8_tensor *tensor, size_t index)
{
    return (char *)tensor->data + index * q8_dtype_size(tensor->dtype);
}

static inline float q8_first_float(const q8_tensor *tensor)
{
    return *(const float *)tensor->data;
}

static inline int32_t q8_first_int(const q8_tensor *tensor)
{
    return *(const int32_t *)tensor->data;
}

static inline q8_shape q8_vector_shape(size_t length)
{
    return (q8_shape){1, {length}};
}

/** True if at most one axis is not of length 1. */
bool q8_shape_is_vector(const q8_shape *shape);

/** Where the part of [at, end) that lies in at's row ends, for rows of `width` elements. */
static inline size_t q8_row_end(size_t at, size_t end, size_t width)
{
    return at + q8_min(end - at, width - at % width);
}

/** Gives every NaN the one bit pattern that results have. */
static inline void q8_canonicalize_nans(const q8_isa *isa, float *values, size_t count)
{
    isa->vector->activate(Q8_NO_ACTIVATION, values, count, values);
}

/** The cost of a vector kernel that streams through `count` elements. */
static inline size_t q8_stream_ns(size_t count)
{
    return count / 4;
}

q8_status q8_plan_buffer(q8_node *node, void *address, size_t bytes, int output, q8_error *err);

/** A tensor with no memory and no parameters, or NULL. */
q8_tensor *q8_plan_header(q8_node *node, q8_dtype dtype, const q8_shape *shape, q8_error *err);

/** A tensor whose data lives as long as `output`, or NULL. */
q8_tensor *q8_plan_tensor(q8_node *node, q8_dtype dtype, const q8_shape *shape, int output,
                          q8_error *err);

q8_status q8_plan_output(q8_node *node, int output, q8_dtype dtype, const q8_shape *shape,
                         q8_error *err);

/**
 * A new header for the memory of `source`, or NULL. The caller may change its shape and the axis of
 * its parameters. The values of `scale` and `zero_point`, unless NULL, replace the source's own.
 */
q8_tensor *q8_plan_view(q8_node *node, const q8_tensor *source, const q8_tensor *scale,
                        const q8_tensor *zero_point, q8_error *err);

/** Makes output 0 the elements of argument 0 in another shape, without copying them. */
q8_status q8_plan_output_view(q8_node *node, const q8_shape *shape, q8_error *err);

static inline q8_status q8_plan_pass(q8_node *node, const q8_pass *pass, q8_error *err)
{
    return q8_passes_add(&node->passes, pass, err);
}

/** Adds a pass whose context is the node and whose tiles are the elements of output 0. */
q8_status q8_plan_elementwise(q8_node *node, q8_tiles_fn *run, size_t cost_ns, q8_error *err);

/** Refuses an `input` that has no last axis; otherwise gives the length of that axis. */
q8_status q8_input_width(const q8_tensor *input, size_t *width, q8_error *err);
