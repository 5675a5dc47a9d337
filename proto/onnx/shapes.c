/* Nodes that read or change a shape. */
#include <inttypes.h>

#include "proto/onnx/node.h"

static q8_onnx_value *view_of(q8_onnx_graph *g, const q8_onnx_value *constant,
                              const q8_shape *shape)
{
    q8_onnx_value *view = q8_onnx_new_value(g, constant);
    if (view)
        view->shape = *shape;
    return view;
}

q8_onnx_value *q8_onnx_reshape(q8_onnx_graph *g, q8_onnx_value *x, const q8_shape *shape)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    if (q8_shape_equal(&x->shape, shape))
        return x;
    if (!x->is_variable && q8_shape_count(shape) != q8_onnx_count(x))
        return q8_onnx_refuse(g, "a constant would get a shape of another size");
    if (q8_onnx_is_constant(x) && !x->is_transposed)
        return view_of(g, x, shape);
    /* No list of lengths gives a single number, but one index into a vector does. */
    const bool is_number = shape->rank == 0;
    static const q8_shape one_value = {1, {1}};
    shape = is_number ? &one_value : shape;
    /* A first length is copied where it can be, since a fixed batch may yet be set free. */
    q8_onnx_list lengths = {.count = (size_t)shape->rank};
    int unknown = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        const size_t length = shape->dims[axis];
        const bool is_symbol = q8_onnx_is_symbol(length);
        const bool is_copied =
            axis < x->shape.rank && x->shape.dims[axis] == length && (is_symbol || axis == 0);
        lengths.items[axis] = is_copied ? 0 : is_symbol ? -1 : (int64_t)length;
        unknown += lengths.items[axis] < 0;
    }
    if (unknown > 1)
        return q8_onnx_refuse(g, "it moves more than one axis whose length requests decide");
    x = q8_onnx_with(g, q8_onnx_move(g, "reshape", x, shape), "shape",
                     q8_onnx_integers(g, &lengths, 1));
    return is_number ? q8_onnx_take(g, x, q8_onnx_integer(g, 0), 0) : x;
}

q8_onnx_value *q8_onnx_join_axes(q8_onnx_graph *g, q8_onnx_value *x, int axis)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    q8_shape shape = x->shape;
    shape.dims[axis] = q8_onnx_length_of(g, &x->shape, axis, x->shape.rank);
    shape.rank = axis + 1;
    return q8_onnx_reshape(g, x, &shape);
}

/* `axes` names each axis once. */
static q8_onnx_value *transpose(q8_onnx_graph *g, q8_onnx_value *x, const q8_onnx_list *axes)
{
    q8_shape shape = x->shape;
    bool moves = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = x->shape.dims[axes->items[axis]];
        moves |= axes->items[axis] != axis;
    }
    if (!moves)
        return x;
    if (shape.rank == 2 && q8_onnx_is(x, "transpose"))
        return q8_onnx_operand(x, "input");
    if (shape.rank != 2 || !q8_onnx_is_constant(x))
        return q8_onnx_with(g, q8_onnx_move(g, "transpose", x, &shape), "axes",
                            q8_onnx_integers(g, axes, 1));
    q8_onnx_value *view = view_of(g, x, &shape);
    if (view && shape.dims[0] > 1 && shape.dims[1] > 1)
        view->is_transposed = !x->is_transposed;
    return view;
}

q8_onnx_value *q8_onnx_swap_axes(q8_onnx_graph *g, q8_onnx_value *x, int a, int b)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    q8_onnx_list axes = {.count = (size_t)x->shape.rank};
    for (int axis = 0; axis < x->shape.rank; axis++)
        axes.items[axis] = axis == a ? b : axis == b ? a : axis;
    return transpose(g, x, &axes);
}

/* Marks the axes of a list, which may name none twice. */
static bool mark_axes(q8_onnx_graph *g, q8_onnx_list *axes, int rank, bool *is_marked)
{
    for (size_t i = 0; i < axes->count; i++) {
        axes->items[i] = q8_onnx_axis(g, axes->items[i], rank);
        if (is_marked[axes->items[i]])
            q8_onnx_set_failure(g, Q8_EMALFORMED, "it names an axis twice");
        is_marked[axes->items[i]] = true;
    }
    return !q8_onnx_has_failed(g);
}

q8_onnx_value *q8_onnx_op_transpose(const q8_onnx_node *n)
{
    const int rank = n->in[0]->shape.rank;
    q8_onnx_list axes;
    if (q8_onnx_list_of(n, "perm", 1, &axes) && axes.count == 0) {
        for (int axis = rank; axis-- > 0;)
            axes.items[axes.count++] = axis;
    }
    if (!mark_axes(n->g, &axes, rank, (bool[Q8_MAX_RANK]){0}) || axes.count != (size_t)rank)
        return q8_onnx_reject(n->g, "perm does not name each axis");
    return transpose(n->g, n->in[0], &axes);
}

q8_onnx_value *q8_onnx_op_shape(const q8_onnx_node *n)
{
    const q8_shape *shape = &n->in[0]->shape;
    int64_t start = q8_onnx_int_or(n, "start", 0);
    int64_t end = q8_onnx_int_or(n, "end", shape->rank);
    start += start < 0 ? shape->rank : 0;
    end += end < 0 ? shape->rank : 0;
    q8_onnx_list lengths = {0};
    for (int64_t axis = start < 0 ? 0 : start; axis < end && axis < shape->rank; axis++)
        lengths.items[lengths.count++] = (int64_t)shape->dims[axis];
    return q8_onnx_integers(n->g, &lengths, 1);
}

/* ---- Reshape ---- */

/* Sets each symbol that both shapes have to 1 in both. */
static void cancel_symbols(q8_shape *a, q8_shape *b)
{
    for (int i = 0; i < a->rank; i++) {
        for (int j = 0; j < b->rank && q8_onnx_is_symbol(a->dims[i]); j++) {
            if (a->dims[i] == b->dims[j])
                a->dims[i] = b->dims[j] = 1;
        }
    }
}

/* The product of the known lengths. `*symbols` counts the others, and `*symbol` is one of them. */
static size_t known_product(const q8_shape *shape, int *symbols, size_t *symbol)
{
    size_t product = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const size_t length = shape->dims[axis];
        if (q8_onnx_is_symbol(length)) {
            ++*symbols;
            *symbol = length;
        } else {
            product = q8_size_mul(product, length);
        }
    }
    return product;
}

/* Checks `to`, and fills in its axis `open` unless that is negative. That has the length 1 so far.
 */
static void complete_shape(q8_onnx_graph *g, q8_shape from, q8_shape *to, int open)
{
    q8_shape rest = *to;
    int symbols = 0;
    int new_symbols = 0;
    size_t symbol = 0;
    cancel_symbols(&from, &rest);
    const size_t given = known_product(&rest, &new_symbols, &symbol);
    const size_t whole = known_product(&from, &symbols, &symbol);
    if (symbols || new_symbols) {
        const bool is_moved = symbols == 1 && !new_symbols && whole == given;
        if (open >= 0)
            to->dims[open] = is_moved ? symbol : q8_onnx_new_symbol(g);
    } else if (given == 0 || whole == SIZE_MAX || whole % given || whole / given > INT32_MAX ||
               (open < 0 && whole != given)) {
        q8_onnx_set_failure(g, Q8_EFORMAT, "the shape does not fit the %zu values", whole);
    } else if (open >= 0) {
        to->dims[open] = whole / given;
    }
}

q8_onnx_value *q8_onnx_op_reshape(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    q8_onnx_list lengths;
    if (x->kind == Q8_ONNX_CLASS)
        return x;
    if (!q8_onnx_need_tensor(g, x) || !q8_onnx_read_list(g, n->in[1], "the shape", &lengths))
        return NULL;
    if (lengths.count > Q8_MAX_RANK)
        return q8_onnx_refuse(g, "the shape has more than %d axes", Q8_MAX_RANK);
    q8_shape shape = {.rank = (int)lengths.count};
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t length = lengths.items[axis];
        if (length == 0 && axis < x->shape.rank && !q8_onnx_int_or(n, "allowzero", 0)) {
            length = (int64_t)x->shape.dims[axis];
        } else if (length == -1 && open < 0) {
            open = axis;
            length = 1;
        }
        if (length <= 0 || (length > INT32_MAX && !q8_onnx_is_symbol((uint64_t)length)))
            return q8_onnx_refuse(g, "axis %d would have the length %" PRId64, axis, length);
        shape.dims[axis] = (size_t)length;
    }
    complete_shape(g, x->shape, &shape, open);
    return q8_onnx_reshape(g, x, &shape);
}

q8_onnx_value *q8_onnx_op_flatten(const q8_onnx_node *n)
{
    const q8_shape *from = &n->in[0]->shape;
    const int64_t given = q8_onnx_int_or(n, "axis", 1);
    const int axis = given == from->rank ? from->rank : q8_onnx_axis(n->g, given, from->rank);
    q8_shape shape = {2, {q8_onnx_length_of(n->g, from, 0, axis)}};
    shape.dims[1] = q8_onnx_length_of(n->g, from, axis, from->rank);
    return q8_onnx_reshape(n->g, n->in[0], &shape);
}

q8_onnx_value *q8_onnx_op_squeeze(const q8_onnx_node *n)
{
    const q8_shape *from = &n->in[0]->shape;
    q8_onnx_list axes;
    bool is_named[Q8_MAX_RANK] = {0};
    if (!q8_onnx_list_of(n, "axes", 1, &axes) || !mark_axes(n->g, &axes, from->rank, is_named))
        return NULL;
    q8_shape shape = {0};
    for (int axis = 0; axis < from->rank; axis++) {
        if (is_named[axis])
            q8_onnx_match_lengths(n->g, from->dims[axis], 1);
        else if (axes.count || from->dims[axis] != 1)
            shape.dims[shape.rank++] = from->dims[axis];
    }
    return q8_onnx_reshape(n->g, n->in[0], &shape);
}

q8_onnx_value *q8_onnx_op_unsqueeze(const q8_onnx_node *n)
{
    const q8_shape *from = &n->in[0]->shape;
    q8_onnx_list axes;
    bool is_new[Q8_MAX_RANK] = {0};
    if (!q8_onnx_list_of(n, "axes", 1, &axes) || axes.count + (size_t)from->rank > Q8_MAX_RANK)
        return q8_onnx_refuse(n->g, "the result would have more than %d axes", Q8_MAX_RANK);
    q8_shape shape = {.rank = from->rank + (int)axes.count};
    if (!mark_axes(n->g, &axes, shape.rank, is_new))
        return NULL;
    for (int axis = 0, next = 0; axis < shape.rank; axis++)
        shape.dims[axis] = is_new[axis] ? 1 : from->dims[next++];
    return q8_onnx_reshape(n->g, n->in[0], &shape);
}

q8_onnx_value *q8_onnx_op_expand(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    q8_onnx_list lengths;
    if (!q8_onnx_read_list(g, n->in[1], "the shape", &lengths) || lengths.count > Q8_MAX_RANK)
        return q8_onnx_refuse(g, "the shape has more than %d axes", Q8_MAX_RANK);
    q8_shape added = {.rank = (int)lengths.count};
    for (int axis = 0; axis < added.rank; axis++) {
        const int own = axis - added.rank + x->shape.rank;
        const size_t length = (size_t)lengths.items[axis];
        added.dims[axis] = own >= 0 && x->shape.dims[own] == length ? 1 : length;
    }
    if (q8_shape_count(&added) == 1 && added.rank <= x->shape.rank)
        return x;
    q8_onnx_value *step =
        q8_onnx_combine(g, "multiply", x, q8_onnx_filled(g, q8_onnx_float(g, 1), &added));
    if (step)
        step->is_expansion = true;
    return step;
}
