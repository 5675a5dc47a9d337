/* The operators. */
#pragma once

#include "kernels/op_support/op.h"

/** Those that clients can name; it ends with NULL. */
extern const q8_op_def *const q8_ops[];

/** NULL if there is none of that name. */
const q8_op_def *q8_op_find(const char *name);

extern const q8_op_def q8_op_linear, q8_op_fully_connected, q8_op_conv, q8_op_maxabsolute,
    q8_op_prepare_data, q8_op_prepare_weight, q8_op_take_weight, q8_op_sum,
    q8_op_quantized_elemwise_add, q8_op_quantize, q8_op_dequantize, q8_op_choose_qparams,
    q8_op_simulated_quantize, q8_op_simulated_dequantize, q8_op_nchw_to_nhwc, q8_op_nhwc_to_nchw,
    q8_op_relu, q8_op_gelu, q8_op_tanh, q8_op_sigmoid, q8_op_softmax, q8_op_l2_normalize,
    q8_op_layer_norm, q8_op_standardize, q8_op_top_k, q8_op_gelu_tanh, q8_op_embedding,
    q8_op_attention, q8_op_pool, q8_op_add, q8_op_subtract, q8_op_multiply, q8_op_divide,
    q8_op_reduce, q8_op_transpose, q8_op_reshape, q8_op_concat, q8_op_take, q8_op_leaky_relu,
    q8_op_elu, q8_op_silu, q8_op_softplus, q8_op_abs, q8_op_exp, q8_op_log, q8_op_sqrt, q8_op_erf,
    q8_op_clip, q8_op_log_softmax, q8_op_batch_norm, q8_op_impute;

/* Only the graph's compiler and libq8 use the rest. */

/** (weight, [scaling], [precision]) -> what Q8_ARG_WEIGHT or Q8_ARG_FILTER would make of it,
 * with parameters on axis 0. Float weights get one scale per output, or one in all. */
extern const q8_op_def q8_op_pack_weight, q8_op_pack_filter;

/** (input) -> an unpacked copy, parameters included. */
extern const q8_op_def q8_op_copy;
