/* What linear and conv share: the operands of the GEMM, and the rules for scales and biases. */
#pragma once

#include "kernels/gemm/weight_format.h"
#include "kernels/op_support/result.h"

/** Both operators start with these arguments. */
enum { Q8_PRODUCT_INPUT, Q8_PRODUCT_WEIGHT, Q8_PRODUCT_BIAS };

typedef struct {
    /* The operator sets these. */
    q8_result result;
    const q8_tensor *scale;   /* or NULL for 1 */
    const q8_tensor *indices; /* or NULL for all outputs */

    const q8_tensor *input;
    const q8_qparams *input_qparams; /* for all rows or for each */
    const q8_tensor *weight;         /* packed, n by k */
    const q8_tensor *bias, *accumulator_bias;
    const q8_tensor *input_scale; /* or NULL; a side output for the operator's passes to fill */
    size_t n, k;
    const q8_weight_format *format;
    q8_gemm_tuning tuning;
} q8_product;

/** Plans the operands. Each index of the first `row_axes` axes of the input may have its scale. */
q8_status q8_plan_operands(q8_node *node, q8_product *product, int row_axes, q8_error *err);

/** Plans output 0, in which the weight's rows lie along `row_axes`, and its side outputs. */
q8_status q8_plan_product_output(q8_node *node, q8_product *product, const q8_shape *shape,
                                 int row_axes, q8_error *err);

/** The time to multiply `rows` by `columns` of the weight's rows; saturating. */
size_t q8_product_ns(const q8_product *product, size_t rows, size_t columns);

/* For passes. */

q8_gemm_epilogue q8_product_epilogue(const q8_product *product);

/** The input's parameters for `count` rows from `first` on. */
q8_qparams q8_product_row_qparams(const q8_product *product, size_t first, size_t count);

q8_status q8_product_overflow(q8_error *err);
