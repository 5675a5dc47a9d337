/* The operators and words that op.h does not name. */
#ifndef Q8_OPS_TABLE_H
#define Q8_OPS_TABLE_H

#include "kernels/op_support/op.h"

extern const q8_op_def q8_op_conv, q8_op_maxabsolute, q8_op_prepare_data, q8_op_prepare_weight,
    q8_op_take_weight, q8_op_quantized_elemwise_add, q8_op_quantize, q8_op_dequantize,
    q8_op_choose_qparams, q8_op_simulated_quantize, q8_op_simulated_dequantize, q8_op_nchw_to_nhwc,
    q8_op_nhwc_to_nchw, q8_op_relu, q8_op_gelu, q8_op_tanh, q8_op_sigmoid, q8_op_l2_normalize,
    q8_op_layer_norm, q8_op_standardize;

extern const q8_word q8_activation_words[];
extern const q8_word q8_integer_dtype_words[];

#endif
