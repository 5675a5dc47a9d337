#include "kernels/op_support/qparams.h"
#include "kernels/ops/table.h"

enum { INPUT, SHAPE };

enum { COPIED = 0, INFERRED = -1 };

/* Leaves a length of 1 on the axis that is to be inferred, if there is one. */
static q8_status read_shape(const q8_tensor *given, const q8_shape *from, q8_shape *shape,
                            int *inferred, q8_error *err)
{
    const int32_t *lengths = given->data;
    *shape = (q8_shape){.rank = (int)q8_tensor_count(given)};
    *inferred = Q8_NO_AXIS;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (lengths[axis] < INFERRED)
            return q8_fail(err, Q8_EINVAL, "shape: %d is no length; expected -1 or more",
                           lengths[axis]);
        if (lengths[axis] == INFERRED && *inferred != Q8_NO_AXIS)
            return q8_fail(err, Q8_EINVAL, "shape: has -1 twice; only one length can be inferred");
        if (lengths[axis] == COPIED && axis >= from->rank)
            return q8_fail(err, Q8_ESHAPE, "shape: 0 copies axis %d, but the input has shape %s",
                           axis, q8_shape_print(from).text);
        if (lengths[axis] == INFERRED)
            *inferred = axis;
        shape->dims[axis] = lengths[axis] == COPIED     ? from->dims[axis]
                            : lengths[axis] == INFERRED ? 1
                                                        : (size_t)lengths[axis];
    }
    return Q8_OK;
}

/* The elements apart from the empty axes that are copied, so that no rows can be flattened too. */
static size_t count_uncopied(const q8_shape *shape, const q8_tensor *given)
{
    const int32_t *lengths = given->data;
    size_t count = 1;
    for (size_t axis = 0; axis < (size_t)shape->rank; axis++) {
        if (shape->dims[axis] || axis >= q8_tensor_count(given) || lengths[axis] != COPIED)
            count = q8_size_mul(count, shape->dims[axis]);
    }
    return count;
}

static q8_status plan_reshape(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    const q8_tensor *given = node->args[SHAPE].tensor;
    Q8_TRY(q8_check_one_scale(input, err));
    q8_shape shape;
    int inferred;
    Q8_TRY(read_shape(given, &input->shape, &shape, &inferred, err));
    if (inferred != Q8_NO_AXIS) {
        const size_t count = count_uncopied(&input->shape, given);
        const size_t part = count_uncopied(&shape, given);
        if (count % part)
            return q8_fail(err, Q8_ESHAPE,
                           "shape: needs a multiple of %zu values, but the input has shape %s",
                           part, q8_shape_print(&input->shape).text);
        shape.dims[inferred] = count / part;
    } else if (q8_shape_count(&shape) != q8_tensor_count(input)) {
        return q8_fail(err, Q8_ESHAPE, "shape: %s has %zu values, but the input has shape %s",
                       q8_shape_print(&shape).text, q8_shape_count(&shape),
                       q8_shape_print(&input->shape).text);
    }
    /* A length that is written out would not grow with the rows. */
    if (q8_first_int(given) <= COPIED && input->shape.rank && shape.dims[0] == input->shape.dims[0])
        node->stacking = Q8_STACK_ROWS;
    return q8_plan_output_view(node, &shape, err);
}

static const q8_arg_def reshape_args[] = {
    Q8_INPUT_ARG(Q8_ARG_TENSOR, "Any type, with at most one scale and one zero point."),
    {"shape", Q8_ARG_SIZES, Q8_ARG_REQUIRED,
     .help = "The new lengths. 0 copies the input's length on that axis, and one -1 is inferred."},
    {0},
};

const q8_op_def q8_op_reshape = {
    .name = "reshape",
    .help = "Gives the same elements, in the same order, another shape.",
    .args = reshape_args,
    .outputs = {"output"},
    .changes_axes = true,
    .gives = Q8_GIVES_SAME_TYPE,
    .plan = plan_reshape,
};
