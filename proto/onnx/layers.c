/* Products with a weight. A bias is a step of its own until fuse.c joins it to its layer. */
#include "proto/onnx/node.h"

q8_onnx_value *q8_onnx_linear(q8_onnx_graph *g, q8_onnx_value *x, q8_onnx_value *weight,
                              bool is_in_out)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    if (x->shape.rank == 0 || weight->shape.rank != 2)
        return q8_onnx_refuse(g, "it multiplies tensors of %d and %d axes", x->shape.rank,
                              weight->shape.rank);
    if (q8_onnx_is(weight, "transpose")) {
        weight = q8_onnx_operand(weight, "input");
        is_in_out = !is_in_out;
    }
    q8_shape shape = x->shape;
    shape.dims[shape.rank - 1] = weight->shape.dims[is_in_out];
    q8_onnx_match_lengths(g, q8_onnx_width(x), weight->shape.dims[!is_in_out]);
    q8_onnx_value *codes = q8_onnx_codes_of_weight(g, weight, is_in_out);
    if (codes) {
        x = q8_onnx_codes_of_input(g, x);
        weight = codes;
    } else if (is_in_out) {
        weight = q8_onnx_swap_axes(g, weight, 0, 1);
    }
    return q8_onnx_with(g, q8_onnx_step(g, "linear", x, &shape), "weight", weight);
}

q8_onnx_value *q8_onnx_op_matmul(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *weight = n->in[1];
    if (weight->shape.rank != 1)
        return q8_onnx_linear(g, n->in[0], weight, true);
    weight = q8_onnx_reshape(g, weight, &(q8_shape){2, {1, weight->shape.dims[0]}});
    q8_onnx_value *column = q8_onnx_linear(g, n->in[0], weight, false);
    if (!column)
        return NULL;
    q8_shape shape = column->shape;
    shape.rank--;
    return q8_onnx_reshape(g, column, &shape);
}

q8_onnx_value *q8_onnx_op_gemm(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    if (x->shape.rank != 2 || (n->in[2] && n->in[2]->shape.rank > 2))
        return q8_onnx_reject(g, "its inputs are not matrices");
    if (q8_onnx_int_or(n, "transA", 0))
        x = q8_onnx_swap_axes(g, x, 0, 1);
    q8_onnx_value *y = q8_onnx_linear(g, x, n->in[1], !q8_onnx_int_or(n, "transB", 0));
    y = q8_onnx_apply(g, "multiply", y, q8_onnx_float_or(n, "alpha", 1));
    const float beta = q8_onnx_float_or(n, "beta", 1);
    if (!n->in[2] || beta == 0)
        return y;
    return q8_onnx_combine(g, "add", y, q8_onnx_apply(g, "multiply", n->in[2], beta));
}

/* ---- Conv ---- */

typedef struct {
    q8_onnx_list strides, dilations, pads;
    const char *auto_pad;
} geometry;

/* A list of `count` numbers from `least` up, which are all `least` if it is absent. */
static void read_sizes(const q8_onnx_node *n, const char *name, int count, int64_t least,
                       q8_onnx_list *list)
{
    enum { NO_INPUT = 3, MOST = 1 << 20 };
    if (q8_onnx_list_of(n, name, NO_INPUT, list) && list->count == 0) {
        while (list->count < (size_t)count)
            list->items[list->count++] = least;
    }
    bool is_valid = list->count == (size_t)count;
    for (size_t i = 0; i < list->count; i++)
        is_valid &= list->items[i] >= least && list->items[i] <= MOST;
    if (!is_valid)
        q8_onnx_set_failure(n->g, Q8_EMALFORMED, "%s does not suit the weight", name);
}

/* The output's length along a spatial axis. It settles that axis's padding too. */
static size_t output_length(q8_onnx_graph *g, geometry *conv, size_t axis, size_t input,
                            size_t taps)
{
    const int64_t stride = conv->strides.items[axis];
    const int64_t reach = ((int64_t)taps - 1) * conv->dilations.items[axis] + 1;
    const bool is_open = q8_onnx_is_symbol(input);
    int64_t *before = &conv->pads.items[axis];
    int64_t *after = &conv->pads.items[axis + conv->strides.count];
    if (q8_onnx_is_among(conv->auto_pad, "SAME_UPPER SAME_LOWER")) {
        const int64_t total = reach - 1 - (is_open ? 0 : ((int64_t)input - 1) % stride);
        *before = total > 0 ? total / 2 : 0;
        *after = is_open && stride > 1 ? -1 : total > 0 ? total - *before : 0;
    }
    if (*before != *after)
        q8_onnx_set_failure(g, Q8_EFORMAT, "the padding differs at the two ends of an axis");
    if (is_open)
        return q8_onnx_new_symbol(g);
    const int64_t room = (int64_t)input + 2 * *before - reach;
    if (room < 0 || room >= INT32_MAX)
        q8_onnx_set_failure(g, Q8_EMALFORMED, "the kernel does not fit the input");
    return (size_t)(room / stride + 1);
}

q8_onnx_value *q8_onnx_op_conv(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    q8_onnx_value *weight = n->in[1];
    q8_onnx_value *bias = n->in[2];
    const size_t *filter = weight->shape.dims;
    const int axes = x->shape.rank - 2;
    const int64_t groups = q8_onnx_int_or(n, "group", 1);
    if (axes < 1 || axes > 3 || weight->is_variable || (bias && bias->is_variable))
        return q8_onnx_refuse(g, "it has %d spatial axes, or its weight varies", axes);
    if (weight->shape.rank != x->shape.rank || groups < 1 || groups > INT32_MAX ||
        filter[1] * (size_t)groups > INT32_MAX ||
        (bias && (bias->shape.rank != 1 || bias->shape.dims[0] != filter[0])))
        return q8_onnx_reject(g, "its weight, bias and groups do not suit its input");
    q8_onnx_match_lengths(g, x->shape.dims[1], filter[1] * (size_t)groups);

    geometry conv = {.auto_pad = q8_onnx_string_or(n, "auto_pad", "NOTSET")};
    read_sizes(n, "strides", axes, 1, &conv.strides);
    read_sizes(n, "dilations", axes, 1, &conv.dilations);
    read_sizes(n, "pads", 2 * axes, 0, &conv.pads);
    if (!q8_onnx_is_among(conv.auto_pad, "NOTSET VALID SAME_UPPER SAME_LOWER"))
        return q8_onnx_reject(g, "auto_pad has an unknown value");
    if (strcmp(conv.auto_pad, "VALID") == 0)
        memset(conv.pads.items, 0, sizeof conv.pads.items);
    q8_shape shape = {x->shape.rank, {x->shape.dims[0], filter[0]}};
    for (size_t i = 0; i < (size_t)axes && !q8_onnx_has_failed(g); i++)
        shape.dims[2 + i] = output_length(g, &conv, i, x->shape.dims[2 + i], filter[2 + i]);
    conv.pads.count /= 2;

    q8_onnx_value *codes = q8_onnx_codes_of_weight(g, weight, false);
    if (!codes)
        q8_onnx_warn(g, "Conv runs in int8 whatever the precision, so its results differ from "
                        "those in float32 by about 1%");
    q8_onnx_value *step = q8_onnx_step(g, "conv", codes ? q8_onnx_codes_of_input(g, x) : x, &shape);
    step = q8_onnx_with(g, step, "weight", codes ? codes : weight);
    step = q8_onnx_with(g, step, "bias", bias);
    step = q8_onnx_with(g, step, "groups", q8_onnx_integer(g, groups));
    step = q8_onnx_with(g, step, "stride", q8_onnx_integers(g, &conv.strides, 1));
    step = q8_onnx_with(g, step, "padding", q8_onnx_integers(g, &conv.pads, 1));
    return q8_onnx_with(g, step, "dilation", q8_onnx_integers(g, &conv.dilations, 1));
}
