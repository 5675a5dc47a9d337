#include "kernels/op_support/convert.h"
#include "kernels/ops/table.h"

enum { INPUT, INDICES, AXIS };

enum { RUN_NS = 8 };

/* The input is [outer, length, inner], and the output [outer, indices, inner]. */
typedef struct {
    const q8_node *node;
    int axis;
    size_t length, inner;
} taking;

static q8_status check_indices(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)scratch;
    const taking *self = context;
    const int32_t *indices = self->node->args[INDICES].tensor->data;
    for (size_t i = begin; i < end; i++) {
        const int32_t distance = indices[i] < 0 ? -(indices[i] + 1) : indices[i];
        if ((size_t)distance >= self->length)
            return q8_fail(err, Q8_ESHAPE, "indices: %d is outside axis %d, which has length %zu",
                           indices[i], self->axis, self->length);
    }
    return Q8_OK;
}

static q8_status take_runs(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const taking *self = context;
    const q8_tensor *input = self->node->args[INPUT].tensor;
    const int32_t *indices = self->node->args[INDICES].tensor->data;
    const size_t count = q8_tensor_count(self->node->args[INDICES].tensor);
    size_t outer = begin / self->inner / count;
    size_t i = begin / self->inner % count;
    for (size_t at = begin, skipped = begin % self->inner; at < end; skipped = 0) {
        const size_t index = (size_t)indices[i] + (indices[i] < 0 ? self->length : 0);
        const size_t n = q8_min(self->inner - skipped, end - at);
        memcpy(q8_address_at(self->node->outputs[0], at),
               q8_address_at(input, (outer * self->length + index) * self->inner + skipped),
               n * q8_dtype_size(input->dtype));
        at += n;
        if (++i == count) {
            i = 0;
            outer++;
        }
    }
    return Q8_OK;
}

static q8_status taken_shape(const q8_shape *from, int axis, const q8_shape *indices,
                             q8_shape *shape, q8_error *err)
{
    if (from->rank - 1 + indices->rank > Q8_MAX_RANK)
        return q8_fail(err, Q8_ESHAPE, "indices: would give the output %d axes; the most is %d",
                       from->rank - 1 + indices->rank, Q8_MAX_RANK);
    *shape = *from;
    shape->rank = axis;
    for (int i = 0; i < indices->rank; i++)
        shape->dims[shape->rank++] = indices->dims[i];
    for (int i = axis + 1; i < from->rank; i++)
        shape->dims[shape->rank++] = from->dims[i];
    return Q8_OK;
}

static q8_status plan_take(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    const q8_tensor *indices = node->args[INDICES].tensor;
    Q8_TRY(q8_check_one_scale(input, err));
    int axis = q8_first_int(node->args[AXIS].tensor);
    Q8_TRY(q8_normalize_axis(&axis, &input->shape, err));
    q8_shape shape;
    Q8_TRY(taken_shape(&input->shape, axis, &indices->shape, &shape, err));
    Q8_TRY(q8_plan_output(node, 0, input->dtype, &shape, err));
    Q8_TRY(q8_plan_qparams(node, &input->qparams, NULL, &node->outputs[0]->qparams, 0, err));
    node->stacking = axis > 0 ? Q8_STACK_ROWS : Q8_STACK_NEVER;

    taking self = {node, axis, input->shape.dims[axis],
                   q8_shape_product(&input->shape, axis + 1, input->shape.rank)};
    q8_pass pass = {.run = check_indices,
                    Q8_COPY_OF(self),
                    .tiles = q8_tensor_count(indices),
                    .cost_ns = q8_tensor_count(indices)};
    Q8_TRY(q8_plan_check(node, indices->data, &pass, err));
    pass.run = take_runs;
    pass.tiles = q8_shape_count(&shape);
    pass.cost_ns = q8_size_add(q8_stream_ns(pass.tiles),
                               q8_size_mul(pass.tiles / q8_max(self.inner, 1), RUN_NS));
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def take_args[] = {
    Q8_INPUT_ARG(Q8_ARG_TENSOR, "Any type, with at most one scale and one zero point."),
    {"indices", Q8_ARG_INTEGERS, Q8_ARG_REQUIRED,
     .help = "Positions, of any shape, which replaces the axis; negative ones count from the end."},
    {"axis", Q8_ARG_SIZES, Q8_ARG_SINGLE, Q8_DEFAULT_INT(-1),
     .help = "The axis to pick from; a negative one counts from the end."},
    {0},
};

const q8_op_def q8_op_take = {
    .name = "take",
    .help = "Picks elements along an axis, as numpy.take does.",
    .args = take_args,
    .outputs = {"output"},
    .changes_axes = true,
    .gives = Q8_GIVES_SAME_TYPE,
    .plan = plan_take,
};
