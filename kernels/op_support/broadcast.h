/* Float operands that are repeated along some axes of an output, as NumPy broadcasts them. */
#pragma once

#include "kernels/op_support/plan.h"

enum { Q8_MOST_OPERANDS = 4 };

typedef struct {
    const q8_tensor *tensor; /* or NULL */
    /* Of the same elements. Counted from the end, each length is 1 or that of the output. */
    q8_shape shape;
} q8_broadcast_operand;

/** Computes `n` adjacent elements of the output. An operand without a tensor has NULL values. */
typedef void q8_run_fn(const q8_node *node, const q8_broadcast *operands, size_t n, float *out);

/** Plans a float32 output 0 of that shape, and the pass that computes it. */
q8_status q8_plan_broadcast(q8_node *node, const q8_shape *shape,
                            const q8_broadcast_operand *operands, size_t count, q8_run_fn *run,
                            q8_error *err);

/** The length of the axis that is `from_end` before the last, or 1 if there is no such axis. */
static inline size_t q8_length_from_end(const q8_shape *shape, int from_end)
{
    return from_end < shape->rank ? shape->dims[shape->rank - 1 - from_end] : 1;
}
