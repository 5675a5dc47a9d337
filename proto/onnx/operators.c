/* The ONNX operators that have a translation. scripts/onnx_reference.py lists them in the docs. */
#include "proto/onnx/node.h"

#define FLOATS Q8_ONNX_TAKES_FLOATS
#define FLOATS_FIRST Q8_ONNX_TAKES_FLOATS_FIRST
#define TENSORS Q8_ONNX_TAKES_TENSORS
#define ANYTHING Q8_ONNX_TAKES_ANYTHING

static const char for_shapes[] = "Integers only in shape arithmetic.";
static const char constant_axes[] = "The axes are constant.";
static const char constant_scales[] =
    "The scales are constant, and only a weight may have several.";

static const q8_onnx_operator standard[] = {
    {"Abs", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "abs"},
    {"Add", q8_onnx_op_arithmetic, 2, 2, .takes = ANYTHING, .word = "add", .limits = for_shapes},
    {"ArgMax", q8_onnx_op_arg_max, 1, 1, .takes = FLOATS,
     .attributes = "axis keepdims select_last_index",
     .limits = "Only the last axis, without select_last_index."},
    {"BatchNormalization", q8_onnx_op_batch_norm, 5, 5, .takes = FLOATS,
     .attributes = "epsilon momentum spatial training_mode", .limits = "Not in training mode."},
    {"Cast", q8_onnx_op_cast, 1, 1, .takes = ANYTHING, .attributes = "to saturate round_mode",
     .limits = "To float32, float64 or bool, and between int32 and int64. A small constant can "
               "also become any integer."},
    {"Clip", q8_onnx_op_clip, 1, 3, .takes = FLOATS, .attributes = "min max",
     .limits = "The bounds are constant."},
    {"Concat", q8_onnx_op_concat, 1, Q8_MAX_LIST, .takes = TENSORS, .attributes = "axis",
     .limits = "Not for 8-bit codes."},
    {"Constant", q8_onnx_op_constant, 0, 0, .takes = TENSORS,
     .attributes = "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", q8_onnx_op_constant_of_shape, 1, 1, .takes = TENSORS, .attributes = "value",
     .limits = "A fixed shape of at most 65,536 values."},
    {"Conv", q8_onnx_op_conv, 2, 3, .takes = FLOATS,
     .attributes = "auto_pad dilations group kernel_shape pads strides",
     .limits = "Always in int8, over 1 to 3 axes, with a constant weight and the same padding at "
               "both ends."},
    {"DequantizeLinear", q8_onnx_op_dequantize, 2, 3, .takes = ANYTHING,
     .attributes = "axis block_size output_dtype",
     .limits = "Constant float32 scales, without blocks."},
    {"Div", q8_onnx_op_arithmetic, 2, 2, .takes = ANYTHING, .word = "divide", .limits = for_shapes},
    {"Dropout", q8_onnx_op_dropout, 1, 3, .takes = FLOATS_FIRST, .attributes = "ratio seed",
     .limits = "Not in training mode, and without its mask."},
    {"DynamicQuantizeLinear", q8_onnx_op_dynamic_quantize, 1, 1, .takes = FLOATS,
     .limits = "Only before MatMulInteger. Each row gets its own scale."},
    {"Elu", q8_onnx_op_elu, 1, 1, .takes = FLOATS, .attributes = "alpha"},
    {"Erf", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "erf"},
    {"Exp", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "exp"},
    {"Expand", q8_onnx_op_expand, 2, 2, .takes = FLOATS_FIRST,
     .limits = "Only fixed lengths can be added, with a product of at most 65,536."},
    {"Flatten", q8_onnx_op_flatten, 1, 1, .takes = TENSORS, .attributes = "axis"},
    {"Gather", q8_onnx_op_gather, 2, 2, .takes = TENSORS, .attributes = "axis",
     .limits = "Ids for the rows of a constant table cannot be negative."},
    {"Gelu", q8_onnx_op_gelu, 1, 1, .takes = FLOATS, .attributes = "approximate"},
    {"Gemm", q8_onnx_op_gemm, 2, 3, .takes = FLOATS, .attributes = "alpha beta transA transB"},
    {"GlobalAveragePool", q8_onnx_op_global_pool, 1, 1, .takes = FLOATS, .word = "mean"},
    {"GlobalMaxPool", q8_onnx_op_global_pool, 1, 1, .takes = FLOATS, .word = "max"},
    {"HardSigmoid", q8_onnx_op_hard_sigmoid, 1, 1, .takes = FLOATS, .attributes = "alpha beta"},
    {"HardSwish", q8_onnx_op_hard_swish, 1, 1, .takes = FLOATS},
    {"Identity", q8_onnx_op_identity, 1, 1, .takes = ANYTHING},
    {"LayerNormalization", q8_onnx_op_layer_norm, 2, 3, .takes = FLOATS,
     .attributes = "axis epsilon stash_type"},
    {"LeakyRelu", q8_onnx_op_leaky_relu, 1, 1, .takes = FLOATS, .attributes = "alpha"},
    {"Log", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "log"},
    {"LogSoftmax", q8_onnx_op_softmax, 1, 1, .takes = FLOATS, .attributes = "axis",
     .word = "log_softmax"},
    {"LpNormalization", q8_onnx_op_lp_norm, 1, 1, .takes = FLOATS, .attributes = "axis p"},
    {"MatMul", q8_onnx_op_matmul, 2, 2, .takes = FLOATS,
     .limits = "The second input has one or two axes."},
    {"MatMulInteger", q8_onnx_op_matmul_integer, 2, 4, .takes = ANYTHING,
     .limits = "Only between DynamicQuantizeLinear and its scales, as quantize_dynamic writes it."},
    {"Max", q8_onnx_op_bound, 2, 2, .takes = FLOATS,
     .limits = "One of two inputs is a constant number."},
    {"Mean", q8_onnx_op_sum, 1, Q8_MAX_LIST, .takes = FLOATS, .word = "mean"},
    {"Min", q8_onnx_op_bound, 2, 2, .takes = FLOATS,
     .limits = "One of two inputs is a constant number."},
    {"Mish", q8_onnx_op_mish, 1, 1, .takes = FLOATS},
    {"Mul", q8_onnx_op_arithmetic, 2, 2, .takes = ANYTHING, .word = "multiply",
     .limits = for_shapes},
    {"Neg", q8_onnx_op_neg, 1, 1, .takes = FLOATS},
    {"Not", q8_onnx_op_not, 1, 1, .takes = TENSORS, .limits = "Only between two casts."},
    {"PRelu", q8_onnx_op_prelu, 2, 2, .takes = FLOATS},
    {"Pow", q8_onnx_op_pow, 2, 2, .takes = FLOATS_FIRST,
     .limits = "A constant exponent of 0.5, 1, 2, 3 or 4, or the opposite of one."},
    {"QLinearMatMul", q8_onnx_op_quantized_binary, 8, 8, .takes = TENSORS,
     .limits = constant_scales},
    {"QuantizeLinear", q8_onnx_op_quantize, 2, 3, .takes = FLOATS_FIRST,
     .attributes = "axis block_size output_dtype precision saturate",
     .limits = "To int8 or uint8, with constant float32 scales and without blocks."},
    {"RMSNormalization", q8_onnx_op_rms_norm, 2, 2, .takes = FLOATS,
     .attributes = "axis epsilon stash_type"},
    {"Reciprocal", q8_onnx_op_reciprocal, 1, 1, .takes = FLOATS},
    {"ReduceL1", q8_onnx_op_reduce, 1, 2, .takes = FLOATS_FIRST,
     .attributes = "axes keepdims noop_with_empty_axes", .word = "l1", .limits = constant_axes},
    {"ReduceL2", q8_onnx_op_reduce, 1, 2, .takes = FLOATS_FIRST,
     .attributes = "axes keepdims noop_with_empty_axes", .word = "l2", .limits = constant_axes},
    {"ReduceMax", q8_onnx_op_reduce, 1, 2, .takes = FLOATS_FIRST,
     .attributes = "axes keepdims noop_with_empty_axes", .word = "max", .limits = constant_axes},
    {"ReduceMean", q8_onnx_op_reduce, 1, 2, .takes = FLOATS_FIRST,
     .attributes = "axes keepdims noop_with_empty_axes", .word = "mean", .limits = constant_axes},
    {"ReduceMin", q8_onnx_op_reduce, 1, 2, .takes = FLOATS_FIRST,
     .attributes = "axes keepdims noop_with_empty_axes", .word = "min", .limits = constant_axes},
    {"ReduceSum", q8_onnx_op_reduce, 1, 2, .takes = FLOATS_FIRST,
     .attributes = "axes keepdims noop_with_empty_axes", .word = "sum", .limits = constant_axes},
    {"ReduceSumSquare", q8_onnx_op_reduce, 1, 2, .takes = FLOATS_FIRST,
     .attributes = "axes keepdims noop_with_empty_axes", .word = "squares",
     .limits = constant_axes},
    {"Relu", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "relu"},
    {"Reshape", q8_onnx_op_reshape, 2, 2, .takes = ANYTHING, .attributes = "allowzero",
     .limits = "The shape is constant, or is made from the shapes of tensors."},
    {"Selu", q8_onnx_op_selu, 1, 1, .takes = FLOATS, .attributes = "alpha gamma"},
    {"Shape", q8_onnx_op_shape, 1, 1, .takes = TENSORS, .attributes = "start end",
     .limits = "A length that requests decide can only go into another shape."},
    {"Sigmoid", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "sigmoid"},
    {"Slice", q8_onnx_op_slice, 1, 5, .takes = TENSORS, .attributes = "starts ends axes",
     .limits = "Constant bounds, along axes of a fixed length."},
    {"Softmax", q8_onnx_op_softmax, 1, 1, .takes = FLOATS, .attributes = "axis", .word = "softmax"},
    {"Softplus", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "softplus"},
    {"Softsign", q8_onnx_op_softsign, 1, 1, .takes = FLOATS},
    {"Split", q8_onnx_op_split, 1, 2, .takes = TENSORS, .attributes = "axis split num_outputs",
     .limits = "Constant sizes, along an axis of a fixed length."},
    {"Sqrt", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "sqrt"},
    {"Squeeze", q8_onnx_op_squeeze, 1, 2, .takes = TENSORS, .attributes = "axes",
     .limits = "The axes are constant. Without them, an axis that requests decide stays, even for "
               "one row."},
    {"Sub", q8_onnx_op_arithmetic, 2, 2, .takes = ANYTHING, .word = "subtract",
     .limits = for_shapes},
    {"Sum", q8_onnx_op_sum, 1, Q8_MAX_LIST, .takes = FLOATS},
    {"Swish", q8_onnx_op_swish, 1, 1, .takes = FLOATS, .attributes = "alpha"},
    {"Tanh", q8_onnx_op_unary, 1, 1, .takes = FLOATS, .word = "tanh"},
    {"Transpose", q8_onnx_op_transpose, 1, 1, .takes = TENSORS, .attributes = "perm"},
    {"Unsqueeze", q8_onnx_op_unsqueeze, 1, 2, .takes = TENSORS, .attributes = "axes",
     .limits = constant_axes},
    {0},
};

static const q8_onnx_operator ml[] = {
    {"ArrayFeatureExtractor", q8_onnx_op_feature_extractor, 2, 2, .takes = ANYTHING,
     .limits = "Constant columns, or the class that ArgMax chose."},
    {"Imputer", q8_onnx_op_imputer, 1, 1, .takes = FLOATS,
     .attributes = "imputed_value_floats replaced_value_float replaced_value_int64"},
    {"LinearClassifier", q8_onnx_op_linear_classifier, 1, 1, .takes = TENSORS,
     .attributes =
         "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
     .limits = "Coefficients for each class, and the post_transform NONE, LOGISTIC or SOFTMAX."},
    {"LinearRegressor", q8_onnx_op_linear_regressor, 1, 1, .takes = TENSORS,
     .attributes = "coefficients intercepts post_transform targets",
     .limits = "No post_transform."},
    {"Normalizer", q8_onnx_op_normalizer, 1, 1, .takes = TENSORS, .attributes = "norm",
     .limits = "L1 or L2."},
    {"Scaler", q8_onnx_op_scaler, 1, 1, .takes = TENSORS, .attributes = "offset scale"},
    {"ZipMap", q8_onnx_op_zip_map, 1, 1, .takes = FLOATS,
     .attributes = "classlabels_int64s classlabels_strings", .limits = "Only as an output."},
    {0},
};

static const q8_onnx_operator microsoft[] = {
    {"QGemm", q8_onnx_op_quantized_gemm, 6, 9, .takes = TENSORS,
     .attributes = "alpha transA transB", .limits = constant_scales},
    {"QLinearAdd", q8_onnx_op_quantized_binary, 2, 8, .takes = TENSORS, .word = "add",
     .limits = constant_scales},
    {"QLinearLeakyRelu", q8_onnx_op_quantized_unary, 2, 5, .takes = TENSORS, .attributes = "alpha",
     .word = "leaky_relu", .limits = constant_scales},
    {"QLinearMul", q8_onnx_op_quantized_binary, 2, 8, .takes = TENSORS, .word = "multiply",
     .limits = constant_scales},
    {"QLinearSigmoid", q8_onnx_op_quantized_unary, 2, 5, .takes = TENSORS, .word = "sigmoid",
     .limits = constant_scales},
    {"QLinearSoftmax", q8_onnx_op_quantized_unary, 2, 5, .takes = TENSORS,
     .attributes = "axis opset", .word = "softmax", .limits = constant_scales},
    {0},
};

const q8_onnx_operator *q8_onnx_find_operator(const Q8Onnx__Node *node)
{
    static const q8_onnx_operator *const tables[Q8_ONNX_DOMAINS + 1] = {standard, ml, microsoft};
    const q8_onnx_operator *entry = tables[q8_onnx_domain_named(node->domain)];
    for (; entry && entry->name; entry++) {
        if (entry->name[0] == node->op[0] && strcmp(entry->name, node->op) == 0)
            return entry;
    }
    return NULL;
}
