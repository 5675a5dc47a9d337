/* One node on its way to steps, and the parts that the operators' translations share. */
#pragma once

#include "proto/onnx/file.h"
#include "proto/onnx/graph.h"
#include "proto/onnx/onnx.h"

typedef struct q8_onnx_operator q8_onnx_operator;

/** No operator has more inputs than this, but for those that take a list. */
enum { Q8_ONNX_MAX_INPUTS = 9 };

typedef struct {
    q8_onnx_graph *g;
    const q8_onnx_operator *entry;
    const Q8Onnx__Node *fields;
    int64_t opset;        /* of the standard domain */
    q8_onnx_value **in;   /* NULL for one that is left out, and up to Q8_ONNX_MAX_INPUTS */
    size_t count;         /* of the inputs */
    q8_onnx_value **more; /* receives outputs by position; all but the first may be left out */
} q8_onnx_node;

/** Gives the node's first output. */
typedef q8_onnx_value *q8_onnx_translator(const q8_onnx_node *n);

typedef enum {
    Q8_ONNX_TAKES_FLOATS,       /* as every input */
    Q8_ONNX_TAKES_FLOATS_FIRST, /* and any tensors after that one */
    Q8_ONNX_TAKES_TENSORS,
    Q8_ONNX_TAKES_ANYTHING, /* so its translator checks their kinds */
} q8_onnx_taking;

struct q8_onnx_operator {
    const char *name;
    q8_onnx_translator *translate;
    unsigned short least_inputs, most_inputs;
    q8_onnx_taking takes;
    const char *attributes; /* all that it may have, between spaces; or NULL */
    const char *word;       /* tells a shared translator what to do, or NULL */
    const char *limits;     /* or NULL: sentences for docs/onnx.md and for refusals */
};

/** NULL if it has no translation. */
const q8_onnx_operator *q8_onnx_find_operator(const Q8Onnx__Node *node);

/** Checks a node against its entry, and translates it. */
q8_onnx_value *q8_onnx_translate_node(const q8_onnx_node *n);

/** Fails, with advice, if the file has operators that have no translation. */
q8_status q8_onnx_check_operators(q8_arena *arena, const q8_onnx_file *file, q8_error *err);

/** Adds advice to a refusal, if the file looks like a transformer. */
void q8_onnx_explain_refusal(const q8_onnx_file *file, q8_error *err);

/** Fails unless the value is a tensor, and says what it is instead. Takes NULL too. */
bool q8_onnx_need_tensor(q8_onnx_graph *g, const q8_onnx_value *value);

/** Likewise for floats. */
bool q8_onnx_need_floats(q8_onnx_graph *g, const q8_onnx_value *value);

/** True if `word` is one of `words`, which have spaces between them. */
bool q8_onnx_is_among(const char *word, const char *words);

/* ---- Attributes. One of the wrong type fails the graph. ---- */

typedef enum {
    Q8_ONNX_FLOAT_ATTRIBUTE = 1,
    Q8_ONNX_INT_ATTRIBUTE,
    Q8_ONNX_STRING_ATTRIBUTE,
    Q8_ONNX_TENSOR_ATTRIBUTE,
    Q8_ONNX_FLOATS_ATTRIBUTE = 6,
    Q8_ONNX_INTS_ATTRIBUTE,
    Q8_ONNX_STRINGS_ATTRIBUTE,
} q8_onnx_attribute_kind;

/** NULL if it is absent. */
const Q8Onnx__Attribute *q8_onnx_attribute(const q8_onnx_node *n, const char *name,
                                           q8_onnx_attribute_kind kind);

int64_t q8_onnx_int_or(const q8_onnx_node *n, const char *name, int64_t absent);
float q8_onnx_float_or(const q8_onnx_node *n, const char *name, float absent);
const char *q8_onnx_string_or(const q8_onnx_node *n, const char *name, const char *absent);

/** These give a constant vector, or NULL if the attribute is absent. */
q8_onnx_value *q8_onnx_floats_of(const q8_onnx_node *n, const char *name);
q8_onnx_value *q8_onnx_ints_of(const q8_onnx_node *n, const char *name);

/** A list that older opsets have as an attribute, and newer ones as an input. Empty if absent. */
bool q8_onnx_list_of(const q8_onnx_node *n, const char *name, size_t input, q8_onnx_list *list);

/* ---- Shared translations ---- */

/** In constants.c. */
q8_onnx_value *q8_onnx_load_tensor(q8_onnx_graph *g, const q8_onnx_tensor *tensor,
                                   const q8_bytes *external);
q8_onnx_value *q8_onnx_strings(q8_onnx_graph *g, const ProtobufCBinaryData *texts, size_t count);
q8_onnx_value *q8_onnx_filled(q8_onnx_graph *g, const q8_onnx_value *element,
                              const q8_shape *shape);
q8_onnx_value *q8_onnx_to_floats(q8_onnx_graph *g, q8_onnx_value *x);

/** In elementwise.c: add, subtract, multiply or divide; and the same with a number. */
q8_onnx_value *q8_onnx_combine(q8_onnx_graph *g, const char *op, q8_onnx_value *a,
                               q8_onnx_value *b);
q8_onnx_value *q8_onnx_apply(q8_onnx_graph *g, const char *op, q8_onnx_value *a, double b);
q8_onnx_value *q8_onnx_clip(q8_onnx_graph *g, q8_onnx_value *x, double min, double max);
q8_onnx_value *q8_onnx_replace(q8_onnx_graph *g, q8_onnx_value *x, double missing,
                               q8_onnx_value *value);

/** In shapes.c. `shape` has as many elements. */
q8_onnx_value *q8_onnx_reshape(q8_onnx_graph *g, q8_onnx_value *x, const q8_shape *shape);
q8_onnx_value *q8_onnx_swap_axes(q8_onnx_graph *g, q8_onnx_value *x, int a, int b);

/** The axes from `axis` on as one. */
q8_onnx_value *q8_onnx_join_axes(q8_onnx_graph *g, q8_onnx_value *x, int axis);

/** In indexing.c. The first is always a step; the second chooses the best way. */
q8_onnx_value *q8_onnx_take(q8_onnx_graph *g, q8_onnx_value *x, q8_onnx_value *indices, int axis);
q8_onnx_value *q8_onnx_gather(q8_onnx_graph *g, q8_onnx_value *x, q8_onnx_value *indices, int axis);
q8_onnx_value *q8_onnx_look_up(q8_onnx_graph *g, q8_onnx_value *table, q8_onnx_value *ids);

/** In layers.c. The weight is [N, K], or [K, N] if it `is_in_out`. */
q8_onnx_value *q8_onnx_linear(q8_onnx_graph *g, q8_onnx_value *x, q8_onnx_value *weight,
                              bool is_in_out);

/** In quantized.c: the codes from which a step dequantizes such a weight, as [N, K]; or NULL. */
q8_onnx_value *q8_onnx_codes_of_weight(q8_onnx_graph *g, q8_onnx_value *weight, bool is_in_out);

/** The codes from which a step dequantizes a layer's input, or else that input. */
q8_onnx_value *q8_onnx_codes_of_input(q8_onnx_graph *g, q8_onnx_value *x);

/** For a Mul of which an operand is no tensor. */
q8_onnx_value *q8_onnx_scale_dynamic(q8_onnx_graph *g, q8_onnx_value *a, q8_onnx_value *b);

/** In reductions.c: divides each row by its "l1" or "l2" norm, unless that is 0. */
q8_onnx_value *q8_onnx_normalize(q8_onnx_graph *g, q8_onnx_value *x, const char *mode);

/* ---- The translators, by file ---- */

q8_onnx_translator q8_onnx_op_constant, q8_onnx_op_constant_of_shape, q8_onnx_op_cast,
    q8_onnx_op_identity, q8_onnx_op_dropout;

q8_onnx_translator q8_onnx_op_unary, q8_onnx_op_arithmetic, q8_onnx_op_sum, q8_onnx_op_pow,
    q8_onnx_op_neg, q8_onnx_op_reciprocal, q8_onnx_op_not, q8_onnx_op_clip, q8_onnx_op_bound,
    q8_onnx_op_gelu, q8_onnx_op_leaky_relu, q8_onnx_op_prelu, q8_onnx_op_elu, q8_onnx_op_selu,
    q8_onnx_op_hard_sigmoid, q8_onnx_op_hard_swish, q8_onnx_op_swish, q8_onnx_op_mish,
    q8_onnx_op_softsign;

q8_onnx_translator q8_onnx_op_shape, q8_onnx_op_reshape, q8_onnx_op_flatten, q8_onnx_op_squeeze,
    q8_onnx_op_unsqueeze, q8_onnx_op_transpose, q8_onnx_op_expand;

q8_onnx_translator q8_onnx_op_concat, q8_onnx_op_gather, q8_onnx_op_slice, q8_onnx_op_split;

q8_onnx_translator q8_onnx_op_gemm, q8_onnx_op_matmul, q8_onnx_op_conv;

q8_onnx_translator q8_onnx_op_softmax, q8_onnx_op_reduce, q8_onnx_op_global_pool,
    q8_onnx_op_arg_max, q8_onnx_op_batch_norm, q8_onnx_op_layer_norm, q8_onnx_op_rms_norm,
    q8_onnx_op_lp_norm;

q8_onnx_translator q8_onnx_op_quantize, q8_onnx_op_dequantize, q8_onnx_op_dynamic_quantize,
    q8_onnx_op_matmul_integer, q8_onnx_op_quantized_unary, q8_onnx_op_quantized_binary,
    q8_onnx_op_quantized_gemm;

q8_onnx_translator q8_onnx_op_scaler, q8_onnx_op_imputer, q8_onnx_op_normalizer,
    q8_onnx_op_linear_regressor, q8_onnx_op_linear_classifier, q8_onnx_op_zip_map,
    q8_onnx_op_feature_extractor;
