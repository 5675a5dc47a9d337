#include "kernels/op_support/sequences.h"

typedef struct {
    q8_sequences sequences;
    size_t max_length;
} offsets_check;

static q8_status refuse_length(size_t index, size_t length, size_t max_length, q8_error *err)
{
    return q8_fail(err, Q8_ESHAPE, "max_length: is %zu, but sequence %zu has %zu rows", max_length,
                   index, length);
}

static q8_status check_offsets(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)scratch;
    const offsets_check *check = context;
    const q8_sequences *sequences = &check->sequences;
    const int32_t *offsets = sequences->offsets->data;
    const int32_t last = offsets[sequences->count];
    if (offsets[0] != 0 || last < 0 || (size_t)last != sequences->rows)
        return q8_fail(err, Q8_EINVAL, "offsets: go from %d to %d; expected 0 to %zu, the rows",
                       offsets[0], last, sequences->rows);
    for (size_t i = q8_max(begin, 1); i < end; i++) {
        const int64_t length = (int64_t)offsets[i] - offsets[i - 1];
        if (length < 0)
            return q8_fail(err, Q8_EINVAL, "offsets: %d follows %d; they must not decrease",
                           offsets[i], offsets[i - 1]);
        if ((size_t)length > check->max_length)
            return refuse_length(i - 1, (size_t)length, check->max_length, err);
    }
    return Q8_OK;
}

q8_status q8_plan_sequences(q8_node *node, const q8_tensor *offsets, size_t max_length,
                            q8_sequences *sequences, q8_error *err)
{
    const q8_shape *shape = &node->args[0].tensor->shape;
    if (shape->rank != 2)
        return q8_fail(err, Q8_ESHAPE, "%s: has shape %s; expected [tokens, width]",
                       node->op->args[0].name, q8_shape_print(shape).text);
    *sequences = (q8_sequences){offsets, 1, shape->dims[0], shape->dims[1]};
    if (!offsets)
        return sequences->rows > max_length ? refuse_length(0, sequences->rows, max_length, err)
                                            : Q8_OK;
    if (offsets->shape.rank != 1 || offsets->shape.dims[0] == 0)
        return q8_fail(err, Q8_ESHAPE, "offsets: has shape %s; expected [sequences + 1]",
                       q8_shape_print(&offsets->shape).text);
    const size_t count = offsets->shape.dims[0];
    sequences->count = count - 1;
    node->stacking = Q8_STACK_SEQUENCES;
    offsets_check check = {*sequences, max_length};
    const q8_pass pass = {
        .run = check_offsets, Q8_COPY_OF(check), .tiles = count, .cost_ns = count};
    return q8_plan_pass(node, &pass, err);
}

q8_row_range q8_sequence_at(const q8_sequences *sequences, size_t index)
{
    if (!sequences->offsets)
        return (q8_row_range){0, sequences->rows};
    const int32_t *offsets = sequences->offsets->data;
    return (q8_row_range){(size_t)offsets[index], (size_t)offsets[index + 1]};
}

q8_row_range q8_sequence_around(const q8_sequences *sequences, size_t row)
{
    size_t low = 0;
    for (size_t high = sequences->count - 1; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (q8_sequence_at(sequences, middle).end > row)
            high = middle;
        else
            low = middle + 1;
    }
    return q8_sequence_at(sequences, low);
}
