/* What a rotated layer does to its float input before the product, if that cannot wait. */
#pragma once

#include "kernels/op_support/matmul.h"

/** The largest magnitude of the whole input once it is rotated, or NULL. */
const q8_tensor *q8_plan_rotated_max_abs(q8_node *node, const q8_matmul *matmul, q8_error *err);

/** Replaces the input by the node's `shared_codes`, which it makes if no earlier layer has. */
q8_status q8_plan_shared_codes(q8_node *node, q8_matmul *matmul, q8_error *err);
