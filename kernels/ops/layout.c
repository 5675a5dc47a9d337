/* Operators that move elements and leave their values alone. */
#include "kernels/op_support/convert.h"
#include "kernels/op_support/transpose.h"
#include "kernels/ops/table.h"

enum { INPUT };

enum { SIDE = 32 }; /* of the squares that are transposed at a time */

/* Each batch item is a matrix, and each tile one square of it. */
typedef struct {
    const q8_tensor *in, *out;
    size_t rows, columns;
} transposition;

static q8_status transpose_squares(void *context, size_t begin, size_t end, void *scratch,
                                   q8_error *err)
{
    (void)scratch, (void)err;
    const transposition *self = context;
    const size_t across = q8_ceil_div(self->columns, SIDE);
    const size_t down = q8_ceil_div(self->rows, SIDE);
    for (size_t tile = begin; tile < end; tile++) {
        const size_t item = tile / across / down * self->rows * self->columns;
        const size_t row = tile / across % down * SIDE;
        const size_t column = tile % across * SIDE;
        q8_transpose(self->in->dtype, q8_min(SIDE, self->rows - row),
                     q8_min(SIDE, self->columns - column),
                     q8_address_at(self->in, item + row * self->columns + column), self->columns,
                     q8_address_at(self->out, item + column * self->rows + row), self->rows);
    }
    return Q8_OK;
}

/* Where an axis goes when axes [1, split) and [split, rank) change places. */
static int moved_axis(int axis, int split, int rank)
{
    if (axis == 0)
        return 0;
    return axis < split ? axis + rank - split : axis - split + 1;
}

static q8_status plan_reorder(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    const int rank = input->shape.rank;
    if (rank < 3)
        return q8_fail(err, Q8_ESHAPE, "input: has shape %s; expected at least 3 axes",
                       q8_shape_print(&input->shape).text);
    Q8_TRY_IN(q8_plan_bind_axis(node, &input, Q8_NO_AXIS, err), err, "input");

    const int split = node->op == &q8_op_nchw_to_nhwc ? 2 : rank - 1;
    q8_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[moved_axis(axis, split, rank)] = input->shape.dims[axis];
    Q8_TRY(q8_plan_output(node, 0, input->dtype, &shape, err));
    q8_qparams *params = &node->outputs[0]->qparams;
    Q8_TRY(q8_plan_qparams(node, &input->qparams, NULL, params, 0, err));
    if (q8_qparams_per_axis(params))
        params->axis = moved_axis(params->axis, split, rank);
    node->stacking = Q8_STACK_ROWS;

    transposition self = {input, node->outputs[0], q8_shape_product(&input->shape, 1, split),
                          q8_shape_product(&input->shape, split, rank)};
    const size_t squares =
        q8_size_mul(q8_ceil_div(self.rows, SIDE), q8_ceil_div(self.columns, SIDE));
    const size_t tiles = q8_size_mul(shape.dims[0], squares);
    const q8_pass pass = {.run = transpose_squares,
                          Q8_COPY_OF(self),
                          .tiles = tiles,
                          .cost_ns = q8_size_add(q8_tensor_count(input), q8_size_mul(tiles, 20))};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def reorder_args[] = {
    Q8_INPUT_ARG(Q8_ARG_TENSOR, "Any type, with 3 or more axes; parameters follow their axis."),
    {0},
};

const q8_op_def q8_op_nchw_to_nhwc = {
    .name = "nchw_to_nhwc",
    .help = "Moves axis 1 to the end.",
    .args = reorder_args,
    .outputs = {"output"},
    .gives = Q8_GIVES_SAME_TYPE,
    .plan = plan_reorder,
};

const q8_op_def q8_op_nhwc_to_nchw = {
    .name = "nhwc_to_nchw",
    .help = "Moves the last axis to position 1.",
    .args = reorder_args,
    .outputs = {"output"},
    .gives = Q8_GIVES_SAME_TYPE,
    .plan = plan_reorder,
};

static q8_status plan_copy(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    Q8_TRY(q8_plan_output(node, 0, input->dtype, &input->shape, err));
    Q8_TRY(q8_plan_qparams(node, &input->qparams, NULL, &node->outputs[0]->qparams, 0, err));
    node->stacking = Q8_STACK_ROWS;
    return q8_plan_copy(node, input, node->outputs[0], err);
}

static const q8_arg_def copy_args[] = {Q8_INPUT_ARG(Q8_ARG_TENSOR, "What to copy."), {0}};

const q8_op_def q8_op_copy = {
    .name = "copy",
    .help = "An unpacked copy, parameters included.",
    .args = copy_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .gives = Q8_GIVES_SAME_TYPE,
    .plan = plan_copy,
};
