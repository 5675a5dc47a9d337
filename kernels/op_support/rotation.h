/* What a rotated layer does to its float input before the product, if that cannot wait. */
#pragma once

#include "kernels/op_support/matmul.h"

/** Fills `out` with the rows of `in`, which have `k` floats each, as a rotated layer sees them. */
q8_status q8_plan_rotated_rows(q8_node *node, const q8_tensor *in, size_t k, const q8_tensor *out,
                               q8_error *err);

/** The largest magnitude of the whole input once it is rotated, or NULL. */
const q8_tensor *q8_plan_rotated_max_abs(q8_node *node, const q8_matmul *matmul, q8_error *err);

/** Replaces the input by the node's `shared_codes`, which it makes if no earlier layer has. */
q8_status q8_plan_shared_codes(q8_node *node, q8_matmul *matmul, q8_error *err);
