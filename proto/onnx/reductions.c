/* Nodes that work along an axis: reductions, normalizations and softmax. */
#include "proto/onnx/node.h"

static q8_onnx_value *reduce(q8_onnx_graph *g, q8_onnx_value *x, const char *mode, int axis,
                             bool keeps_axis)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    q8_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        if (i != axis || keeps_axis)
            shape.dims[shape.rank++] = i == axis ? 1 : x->shape.dims[i];
    }
    q8_onnx_value *step = q8_onnx_with_word(g, q8_onnx_step(g, "reduce", x, &shape), "mode", mode);
    step = q8_onnx_with(g, step, "axis", q8_onnx_integer(g, axis));
    return keeps_axis ? q8_onnx_with_word(g, step, "keep_axis", "true") : step;
}

/* Over the axes from `first` on, which stay with a length of 1. */
static q8_onnx_value *reduce_from(q8_onnx_graph *g, q8_onnx_value *x, const char *mode, int first)
{
    for (int axis = x ? x->shape.rank : 0; axis-- > first;)
        x = reduce(g, x, mode, axis, true);
    return x;
}

q8_onnx_value *q8_onnx_op_reduce(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const int rank = x->shape.rank;
    const char *mode = n->entry->word;
    q8_onnx_list axes;
    if (!q8_onnx_list_of(n, "axes", 1, &axes))
        return NULL;
    if (strcmp(mode, "squares") == 0) {
        x = q8_onnx_combine(g, "multiply", x, x);
        mode = "sum";
    }
    if (rank == 0 || (axes.count == 0 && q8_onnx_int_or(n, "noop_with_empty_axes", 0)))
        return q8_onnx_is_among(mode, "l1 l2") ? q8_onnx_step(g, "abs", x, NULL) : x;
    bool is_named[Q8_MAX_RANK] = {0};
    for (size_t i = 0; i < axes.count; i++)
        is_named[q8_onnx_axis(g, axes.items[i], rank)] = true;
    for (int axis = rank; axis-- > 0;) {
        if (is_named[axis] || axes.count == 0)
            x = reduce(g, x, mode, axis, q8_onnx_int_or(n, "keepdims", 1));
    }
    return x;
}

q8_onnx_value *q8_onnx_op_global_pool(const q8_onnx_node *n)
{
    return reduce_from(n->g, n->in[0], n->entry->word, 2);
}

q8_onnx_value *q8_onnx_op_arg_max(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_shape shape = n->in[0]->shape;
    if (q8_onnx_axis(g, q8_onnx_int_or(n, "axis", 0), shape.rank) != shape.rank - 1 ||
        q8_onnx_int_or(n, "select_last_index", 0))
        return q8_onnx_refuse(g, "it ranks another axis than the last, or prefers the last index");
    shape.dims[shape.rank - 1] = 1;
    q8_onnx_value *best =
        q8_onnx_with(g, q8_onnx_step(g, "top_k", n->in[0], &shape), "k", q8_onnx_integer(g, 1));
    if (best)
        best->type = q8_element_of(Q8_INT32);
    shape.rank -= !q8_onnx_int_or(n, "keepdims", 1);
    return q8_onnx_reshape(g, best, &shape);
}

q8_onnx_value *q8_onnx_op_softmax(const q8_onnx_node *n)
{
    enum { FIRST_OPSET_OF_ONE_AXIS = 13 };
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const char *op = n->entry->word;
    const bool joins_axes = q8_onnx_int_or(n, "opset", n->opset) < FIRST_OPSET_OF_ONE_AXIS;
    const int last = x->shape.rank - 1;
    const int axis = q8_onnx_axis(g, q8_onnx_int_or(n, "axis", joins_axes ? 1 : -1), last + 1);
    if (joins_axes)
        return q8_onnx_reshape(g, q8_onnx_step(g, op, q8_onnx_join_axes(g, x, axis), NULL),
                               &x->shape);
    return q8_onnx_swap_axes(g, q8_onnx_step(g, op, q8_onnx_swap_axes(g, x, axis, last), NULL),
                             axis, last);
}

/* ---- Normalizations ---- */

static q8_onnx_value *epsilon_of(const q8_onnx_node *n)
{
    return q8_onnx_float(n->g, q8_onnx_float_or(n, "epsilon", 1e-5F));
}

q8_onnx_value *q8_onnx_op_batch_norm(const q8_onnx_node *n)
{
    static const char *const keys[] = {"weight", "bias", "running_mean", "running_var"};
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    if (q8_onnx_int_or(n, "training_mode", 0) || n->fields->n_outputs > 1)
        return q8_onnx_refuse(g, "it is in training mode; call model.eval() before export");
    if (x->shape.rank < 2 || !q8_onnx_int_or(n, "spatial", 1))
        return q8_onnx_refuse(g, "it has no axis of channels");
    q8_onnx_value *step = q8_onnx_step(g, "batch_norm", x, NULL);
    for (size_t i = 0; i < Q8_LENGTH(keys); i++) {
        q8_onnx_value *vector = n->in[1 + i];
        if (vector->shape.rank != 1)
            return q8_onnx_reject(g, "its %s is not a vector", keys[i]);
        q8_onnx_match_lengths(g, x->shape.dims[1], vector->shape.dims[0]);
        step = q8_onnx_with(g, step, keys[i], vector);
    }
    return q8_onnx_with(g, step, "epsilon", epsilon_of(n));
}

/* Over the axes from `axis` on, with the node's epsilon under the root. */
static q8_onnx_value *root_mean_square(const q8_onnx_node *n, q8_onnx_value *x, int axis)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *mean = reduce_from(g, q8_onnx_combine(g, "multiply", x, x), "mean", axis);
    return q8_onnx_step(g, "sqrt", q8_onnx_combine(g, "add", mean, epsilon_of(n)), NULL);
}

q8_onnx_value *q8_onnx_op_layer_norm(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const int axis = q8_onnx_axis(g, q8_onnx_int_or(n, "axis", -1), x->shape.rank);
    if (n->fields->n_outputs > 1) {
        n->more[1] = reduce_from(g, x, "mean", axis);
        q8_onnx_value *deviation =
            root_mean_square(n, q8_onnx_combine(g, "subtract", x, n->more[1]), axis);
        n->more[2] = q8_onnx_combine(g, "divide", q8_onnx_float(g, 1), deviation);
    }
    q8_onnx_value *y = q8_onnx_step(g, "layer_norm", q8_onnx_join_axes(g, x, axis), NULL);
    y = q8_onnx_reshape(g, q8_onnx_with(g, y, "epsilon", epsilon_of(n)), &x->shape);
    y = q8_onnx_combine(g, "multiply", y, n->in[1]);
    return n->in[2] ? q8_onnx_combine(g, "add", y, n->in[2]) : y;
}

q8_onnx_value *q8_onnx_op_rms_norm(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const int axis = q8_onnx_axis(g, q8_onnx_int_or(n, "axis", -1), x->shape.rank);
    q8_onnx_value *root = root_mean_square(n, x, axis);
    return q8_onnx_combine(g, "multiply", q8_onnx_combine(g, "divide", x, root), n->in[1]);
}

q8_onnx_value *q8_onnx_normalize(q8_onnx_graph *g, q8_onnx_value *x, const char *mode)
{
    if (q8_onnx_has_failed(g) || strcmp(mode, "l2") == 0)
        return q8_onnx_step(g, "l2_normalize", x, NULL);
    if (q8_onnx_is(x, "softmax"))
        return x;
    q8_onnx_value *norm = reduce(g, x, mode, x->shape.rank - 1, true);
    return q8_onnx_combine(g, "divide", x, q8_onnx_replace(g, norm, 0, q8_onnx_float(g, 1)));
}

q8_onnx_value *q8_onnx_op_lp_norm(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    const int last = n->in[0]->shape.rank - 1;
    const int axis = q8_onnx_axis(g, q8_onnx_int_or(n, "axis", -1), last + 1);
    const int64_t p = q8_onnx_int_or(n, "p", 2);
    if (p != 1 && p != 2)
        return q8_onnx_reject(g, "p is neither 1 nor 2");
    q8_onnx_value *rows = q8_onnx_swap_axes(g, n->in[0], axis, last);
    return q8_onnx_swap_axes(g, q8_onnx_normalize(g, rows, p == 1 ? "l1" : "l2"), axis, last);
}
