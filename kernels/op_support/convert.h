/*
 * Conversions and checks of arguments. A few values that are at hand are dealt with on the spot,
 * so that a trial plan finds their faults; the rest by passes. A conversion replaces `*tensor`,
 * unless there is nothing to do. `name` starts each message, and must outlive the call.
 */
#pragma once

#include "kernels/op_support/qparams.h"

/** Adds the pass that writes the elements of `in`, packed or not, to the data of `out`. */
q8_status q8_plan_copy(q8_node *node, const q8_tensor *in, const q8_tensor *out, q8_error *err);

q8_status q8_plan_unpacked(q8_node *node, const q8_tensor **tensor, q8_error *err);

/** Replaces an unpacked tensor by one that holds it `times` over, along axis 0. */
q8_status q8_plan_repeated(q8_node *node, const q8_tensor **tensor, size_t times, q8_error *err);

/** Adds the pass that dequantizes `in`, whose parameters are placed, to the data of `out`. */
q8_status q8_plan_dequantize(q8_node *node, const q8_tensor *in, const q8_tensor *out,
                             q8_error *err);

/** To float32. `default_axis` is that of q8_qparams_bind_axis(). */
q8_status q8_plan_floats(q8_node *node, const char *name, const q8_tensor **tensor,
                         int default_axis, q8_error *err);

/** To an integer type that every value must fit, with no parameters applied or kept. */
q8_status q8_plan_integers(q8_node *node, const char *name, const q8_tensor **tensor,
                           q8_dtype dtype, q8_error *err);

/** Runs a check now, or adds it. It has a tile for each of `values`, NULL if a step makes them. */
q8_status q8_plan_check(q8_node *node, const void *values, const q8_pass *pass, q8_error *err);

/** Checks a float32 or int32 tensor against Q8_ARG_FINITE, _POSITIVE and _NOT_NEGATIVE. */
q8_status q8_check_values(q8_node *node, const char *name, const q8_tensor *tensor, unsigned flags,
                          q8_error *err);

/** Checks that the zero points lie within the tensor's type. */
q8_status q8_check_zero_points(q8_node *node, const char *name, const q8_tensor *tensor,
                               q8_error *err);

/** Checks that each of the int32 `numbers` is a row of a weight that has `rows`. */
q8_status q8_check_rows(q8_node *node, const char *name, const q8_tensor *numbers, size_t rows,
                        q8_error *err);

/** Checks that `indices` is a list of rows of a weight that has `rows`. */
q8_status q8_check_indices(q8_node *node, const q8_tensor *indices, size_t rows, q8_error *err);

/** One element of any type, with no parameters applied. */
static inline double q8_number_at(const q8_tensor *tensor, size_t index)
{
    switch (tensor->dtype) {
    case Q8_INT8:
        return ((const int8_t *)tensor->data)[index];
    case Q8_UINT8:
        return ((const uint8_t *)tensor->data)[index];
    case Q8_INT32:
        return ((const int32_t *)tensor->data)[index];
    default:
        return ((const float *)tensor->data)[index];
    }
}

/** Sets one element of an integer tensor to a value that fits. */
static inline void q8_set_integer(const q8_tensor *tensor, size_t index, int32_t value)
{
    if (tensor->dtype == Q8_INT32)
        ((int32_t *)tensor->data)[index] = value;
    else
        ((uint8_t *)tensor->data)[index] = (uint8_t)value;
}
