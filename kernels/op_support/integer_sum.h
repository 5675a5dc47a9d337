/* The sum of integer tensors into an integer type, rounded once. */
#pragma once

#include "kernels/op_support/qparams.h"

typedef struct {
    const q8_tensor *tensor; /* its parameters are placed */
    double unit;             /* multiplies its scales; may be 0 */
} q8_addend;

/** An earlier pass may still set the units, `out_scale` and `out_zero_point`. */
typedef struct {
    q8_addend *addends;
    size_t count;
    double out_scale;
    int32_t out_zero_point;
    bool refuses_overflow; /* otherwise the result saturates */

    const q8_node *node;
    q8_sum_term *terms;
    enum { Q8_SUM_BY_KERNEL, Q8_SUM_IN_FLOAT32, Q8_SUM_IN_FLOAT64 } method;
} q8_integer_sum;

/** Adds the passes that write output 0. They keep the pointer. */
q8_status q8_plan_integer_sum(q8_node *node, q8_integer_sum *sum, q8_error *err);

q8_status q8_sum_overflow(double value, q8_error *err);
