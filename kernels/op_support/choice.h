/* Choosing a scale and a zero point from the data. */
#pragma once

#include "kernels/op_support/plan.h"

typedef struct {
    q8_dtype dtype;
    int axis; /* not negative, or Q8_NO_AXIS */
    bool reduce_range, symmetric;
    const q8_tensor *scale, *zero_point; /* one value, or one per index of the axis */
} q8_choice;

/** Adds the passes that fill the two tensors of `choice` from the floats of `input`. */
q8_status q8_plan_choice(q8_node *node, const q8_tensor *input, const q8_choice *choice,
                         q8_error *err);

/** The axis that a client gave, checked and counted from the start, or else Q8_NO_AXIS. */
q8_status q8_given_axis(const q8_arg *arg, const q8_shape *shape, int *axis, q8_error *err);

/** The shape of the parameters for such an axis. */
static inline q8_shape q8_choice_shape(const q8_shape *input, int axis)
{
    return q8_vector_shape(axis == Q8_NO_AXIS ? 1 : input->dims[axis]);
}
