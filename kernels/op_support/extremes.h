/* The extremes of float tensors, whole or by channel. */
#pragma once

#include "kernels/op_support/plan.h"

/**
 * Plans the largest magnitude of each index of `axis`, or of all for Q8_NO_AXIS: 0 if there are no
 * values, NaN if one is. Returns a vector that lives as long as `output`, or NULL.
 */
q8_tensor *q8_plan_max_abs(q8_node *node, const q8_tensor *in, int axis, int output, q8_error *err);

/** Likewise a temporary [channels, 2] of -min(0, min x) and max(0, max x). Where a value is not
 * finite, the second is NaN. */
q8_tensor *q8_plan_ranges(q8_node *node, const q8_tensor *in, int axis, q8_error *err);
