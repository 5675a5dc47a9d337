#include "kernels/ops/table.h"

#include <string.h>

#include "kernels/vector/vector.h"

const q8_op_def *const q8_ops[] = {
    &q8_op_fully_connected,
    &q8_op_linear,
    &q8_op_conv,
    &q8_op_maxabsolute,
    &q8_op_prepare_data,
    &q8_op_prepare_weight,
    &q8_op_take_weight,
    &q8_op_sum,
    &q8_op_quantized_elemwise_add,
    &q8_op_quantize,
    &q8_op_dequantize,
    &q8_op_choose_qparams,
    &q8_op_simulated_quantize,
    &q8_op_simulated_dequantize,
    &q8_op_nchw_to_nhwc,
    &q8_op_nhwc_to_nchw,
    &q8_op_relu,
    &q8_op_gelu,
    &q8_op_tanh,
    &q8_op_sigmoid,
    &q8_op_softmax,
    &q8_op_l2_normalize,
    &q8_op_layer_norm,
    &q8_op_standardize,
    &q8_op_top_k,
    NULL,
};

const q8_word q8_flag_words[] = {{"false", 0}, {"true", 1}, {0}};

const q8_word q8_scaling_words[] = {{"row", Q8_SCALE_ROWS}, {"tensor", Q8_SCALE_TENSOR}, {0}};

const q8_word q8_activation_words[] = {
    {"none", Q8_NO_ACTIVATION}, {"relu", Q8_RELU},       {"gelu", Q8_GELU},
    {"tanh", Q8_TANH},          {"sigmoid", Q8_SIGMOID}, {0},
};

const q8_word q8_integer_dtype_words[] = {
    {"int8", Q8_INT8},
    {"uint8", Q8_UINT8},
    {"int32", Q8_INT32},
    {"qint8", Q8_INT8},
    {"quint8", Q8_UINT8},
    {"qint32", Q8_INT32},
    {0},
};

const q8_op_def *q8_op_find(const char *name)
{
    const q8_op_def *const *op = q8_ops;
    while (*op && strcmp((*op)->name, name) != 0)
        op++;
    return *op;
}

int q8_op_arg_index(const q8_op_def *op, const char *name)
{
    for (int i = 0; op->args[i].name; i++) {
        if (strcmp(op->args[i].name, name) == 0)
            return i;
    }
    return -1;
}

size_t q8_op_output_count(const q8_op_def *op)
{
    size_t count = 0;
    while (count < Q8_MAX_OUTPUTS && op->outputs[count])
        count++;
    return count;
}
