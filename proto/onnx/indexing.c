/* Nodes that join tensors or take parts of them. On lists of integers they are done at once. */
#include "proto/onnx/node.h"

static q8_onnx_value *join_lists(const q8_onnx_node *n)
{
    q8_onnx_list all = {0};
    for (size_t i = 0; i < n->count; i++) {
        q8_onnx_list part;
        if (!q8_onnx_read_list(n->g, n->in[i], "an input", &part))
            return NULL;
        memcpy(all.items + all.count, part.items, part.count * sizeof *part.items);
        all.count += part.count;
    }
    return q8_onnx_integers(n->g, &all, 1);
}

q8_onnx_value *q8_onnx_op_concat(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_shape shape = n->in[0]->shape;
    const int axis = q8_onnx_axis(g, q8_onnx_int_or(n, "axis", INT32_MAX), shape.rank);
    bool are_lists = q8_onnx_is_list(n->in[0]);
    for (size_t i = 1; i < n->count && !q8_onnx_has_failed(g); i++) {
        const q8_onnx_value *part = n->in[i];
        if (part->shape.rank != shape.rank || part->type->dtype != n->in[0]->type->dtype)
            return q8_onnx_reject(g, "its inputs differ in rank or in type");
        are_lists &= q8_onnx_is_list(part);
        for (int other = 0; other < shape.rank; other++) {
            const size_t length = part->shape.dims[other];
            size_t *whole = &shape.dims[other];
            if (other != axis && q8_onnx_match_lengths(g, *whole, length))
                *whole = q8_min(*whole, length);
            else if (q8_onnx_is_symbol(*whole) || q8_onnx_is_symbol(length))
                *whole = q8_onnx_new_symbol(g);
            else if ((*whole += length) > INT32_MAX)
                return q8_onnx_refuse(g, "an axis would be longer than %d", INT32_MAX);
        }
    }
    if (n->count == 1 || q8_onnx_has_failed(g))
        return n->in[0];
    if (are_lists && shape.dims[0] <= Q8_ONNX_MAX_LIST)
        return join_lists(n);
    if (!q8_onnx_is_float(n->in[0]) && n->in[0]->type->dtype != Q8_INT32)
        return q8_onnx_refuse(g, "it joins tensors of %s", n->in[0]->type->name);
    q8_onnx_value *step = q8_onnx_move(g, "concat", n->in[0], &shape);
    for (size_t i = 1; i < n->count; i++)
        step = q8_onnx_with(g, step, "inputs", n->in[i]);
    return q8_onnx_with(g, step, "axis", q8_onnx_integer(g, axis));
}

/* ---- Taking ---- */

/* The shape of the data, with that of the indices in place of the axis. */
static bool gathered_shape(q8_onnx_graph *g, const q8_shape *data, const q8_shape *indices,
                           int axis, q8_shape *shape)
{
    *shape = (q8_shape){0};
    if (data->rank - 1 + indices->rank > Q8_MAX_RANK) {
        q8_onnx_set_failure(g, Q8_EFORMAT, "the result would have more than %d axes", Q8_MAX_RANK);
        return false;
    }
    for (int i = 0; i < data->rank; i++) {
        for (int j = 0; i == axis && j < indices->rank; j++)
            shape->dims[shape->rank++] = indices->dims[j];
        if (i != axis)
            shape->dims[shape->rank++] = data->dims[i];
    }
    return true;
}

q8_onnx_value *q8_onnx_take(q8_onnx_graph *g, q8_onnx_value *x, q8_onnx_value *indices, int axis)
{
    q8_shape shape;
    if (q8_onnx_has_failed(g) || !gathered_shape(g, &x->shape, &indices->shape, axis, &shape))
        return NULL;
    q8_onnx_value *step = q8_onnx_with(g, q8_onnx_move(g, "take", x, &shape), "indices", indices);
    return q8_onnx_with(g, step, "axis", q8_onnx_integer(g, axis));
}

/* The positions lie within the axis. */
static q8_onnx_value *take(q8_onnx_graph *g, q8_onnx_value *x, int axis, const int32_t *positions,
                           size_t count)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    q8_onnx_list all;
    if (q8_onnx_is_list(x) && count <= Q8_ONNX_MAX_LIST) {
        if (!q8_onnx_read_list(g, x, "the data", &all))
            return NULL;
        q8_onnx_list taken = {.count = count};
        for (size_t i = 0; i < count; i++)
            taken.items[i] = all.items[positions[i]];
        return q8_onnx_integers(g, &taken, 1);
    }
    const q8_shape shape = {1, {count}};
    return q8_onnx_take(g, x, q8_onnx_constant(g, q8_element_of(Q8_INT32), &shape, positions),
                        axis);
}

q8_onnx_value *q8_onnx_look_up(q8_onnx_graph *g, q8_onnx_value *table, q8_onnx_value *ids)
{
    q8_shape shape;
    q8_shape flat;
    if (q8_onnx_has_failed(g))
        return NULL;
    const q8_shape rows = {
        2, {table->shape.dims[0], q8_onnx_length_of(g, &table->shape, 1, table->shape.rank)}};
    if (!gathered_shape(g, &table->shape, &ids->shape, 0, &shape) ||
        !gathered_shape(g, &rows, &ids->shape, 0, &flat))
        return NULL;
    q8_onnx_value *codes = q8_onnx_codes_of_weight(g, table, false);
    q8_onnx_value *weight =
        codes && table->shape.rank == 2 ? codes : q8_onnx_reshape(g, table, &rows);
    q8_onnx_value *step =
        q8_onnx_with(g, q8_onnx_step(g, "embedding", ids, &flat), "weight", weight);
    return q8_onnx_reshape(g, step, &shape);
}

q8_onnx_value *q8_onnx_gather(q8_onnx_graph *g, q8_onnx_value *x, q8_onnx_value *indices, int axis)
{
    if (q8_onnx_has_failed(g) || !q8_onnx_is_integer(indices))
        return q8_onnx_reject(g, "the indices are not integers");
    const bool is_look_up = indices->is_variable && !x->is_variable && axis == 0;
    if (is_look_up && q8_onnx_is_float(x))
        return q8_onnx_look_up(g, x, indices);
    if (is_look_up && q8_onnx_is_constant(x) && q8_onnx_is_codes(x) && x->shape.rank == 2)
        return q8_onnx_new_value(
            g, &(q8_onnx_value){.kind = Q8_ONNX_TABLE_CODES, .source = indices, .weight = x});
    if (!q8_onnx_is_list(x) || !q8_onnx_is_list(indices))
        return q8_onnx_take(g, x, indices, axis);
    const size_t count = q8_onnx_count(indices);
    const double length = (double)x->shape.dims[0];
    int32_t positions[Q8_ONNX_MAX_LIST];
    for (size_t i = 0; i < count; i++) {
        const double index = q8_onnx_number(indices, i);
        if (index < -length || index >= length)
            return q8_onnx_reject(g, "the index %g is outside a list of %g", index, length);
        positions[i] = (int32_t)(index < 0 ? index + length : index);
    }
    return q8_onnx_reshape(g, take(g, x, 0, positions, count), &indices->shape);
}

q8_onnx_value *q8_onnx_op_gather(const q8_onnx_node *n)
{
    const int axis = q8_onnx_axis(n->g, q8_onnx_int_or(n, "axis", 0), n->in[0]->shape.rank);
    return q8_onnx_gather(n->g, n->in[0], n->in[1], axis);
}

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : value > most ? most : value;
}

static q8_onnx_value *slice(q8_onnx_graph *g, q8_onnx_value *x, int axis, int64_t start,
                            int64_t end, int64_t step)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    const int64_t length = (int64_t)x->shape.dims[axis];
    if (start == 0 && step == 1 && (end >= length || end >= INT32_MAX))
        return x;
    if (q8_onnx_is_symbol((uint64_t)length) || length == 0 || step == 0)
        return q8_onnx_refuse(g, "it cuts an axis that requests decide, or has a step of 0");
    step = clamp(step, -INT32_MAX, INT32_MAX);
    const int64_t back = step < 0;
    start = clamp(start < 0 ? start + length : start, 0, length - back);
    end = clamp(end < 0 ? end + length : end, -back, length - back);
    const int64_t distance = back ? start - end : end - start;
    const size_t count =
        distance > 0 ? q8_ceil_div((size_t)distance, (size_t)(back ? -step : step)) : 0;
    if (count > Q8_ONNX_MAX_VECTOR)
        return q8_onnx_refuse(g, "it takes more than %d indices", Q8_ONNX_MAX_VECTOR);
    int32_t *positions = q8_onnx_alloc(g, count, sizeof *positions);
    if (!positions)
        return NULL;
    for (size_t i = 0; i < count; i++)
        positions[i] = (int32_t)(start + (int64_t)i * step);
    return take(g, x, axis, positions, count);
}

q8_onnx_value *q8_onnx_op_slice(const q8_onnx_node *n)
{
    q8_onnx_list starts;
    q8_onnx_list ends;
    q8_onnx_list axes;
    q8_onnx_list steps;
    if (!q8_onnx_list_of(n, "starts", 1, &starts) || !q8_onnx_list_of(n, "ends", 2, &ends) ||
        !q8_onnx_list_of(n, "axes", 3, &axes) || !q8_onnx_list_of(n, "steps", 4, &steps))
        return NULL;
    const size_t count = starts.count;
    if (ends.count != count || (axes.count && axes.count != count) ||
        (steps.count && steps.count != count))
        return q8_onnx_reject(n->g, "starts, ends, axes and steps differ in length");
    q8_onnx_value *x = n->in[0];
    const int rank = x->shape.rank;
    for (size_t i = 0; i < count; i++) {
        const int axis = q8_onnx_axis(n->g, axes.count ? axes.items[i] : (int64_t)i, rank);
        x = slice(n->g, x, axis, starts.items[i], ends.items[i], steps.count ? steps.items[i] : 1);
    }
    return x;
}

q8_onnx_value *q8_onnx_op_split(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const size_t parts = n->fields->n_outputs;
    const int axis = q8_onnx_axis(g, q8_onnx_int_or(n, "axis", 0), x->shape.rank);
    q8_onnx_list sizes;
    if (!q8_onnx_list_of(n, "split", 1, &sizes))
        return NULL;
    const size_t length = x->shape.dims[axis];
    if (q8_onnx_is_symbol(length) || parts > Q8_ONNX_MAX_LIST)
        return q8_onnx_refuse(g, "it cuts an axis that requests decide, or into over %d parts",
                              Q8_ONNX_MAX_LIST);
    if ((sizes.count && sizes.count != parts) ||
        q8_onnx_int_or(n, "num_outputs", (int64_t)parts) != (int64_t)parts)
        return q8_onnx_reject(g, "it does not have an output for each part");
    size_t start = 0;
    for (size_t i = 0; i < parts; i++) {
        const size_t left = length - start;
        const size_t size =
            sizes.count ? (size_t)sizes.items[i] : q8_min(q8_ceil_div(length, parts), left);
        if (size > left || (i + 1 == parts && size != left))
            return q8_onnx_reject(g, "the parts do not add up to %zu", length);
        n->more[i] = slice(g, x, axis, (int64_t)start, (int64_t)(start + size), 1);
        start += size;
    }
    return n->more[0];
}
