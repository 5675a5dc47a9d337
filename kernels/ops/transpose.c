#include "kernels/op_support/transpose.h"
#include "kernels/op_support/convert.h"
#include "kernels/ops/table.h"

enum { INPUT, AXES };

enum { SIDE = 32, TILE_NS = 20 }; /* a tile has up to SIDE * SIDE elements */

/* One axis of the output, or several that are adjacent in the input too. */
typedef struct {
    size_t length, in_stride, out_stride;
    size_t span; /* how much of it a tile covers */
} moved_axis;

typedef struct {
    const q8_tensor *in, *out;
    moved_axis *axes; /* the output's innermost first */
    size_t count;
    size_t contiguous; /* the axis that is the input's innermost */
} permutation;

static q8_status move_tiles(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const permutation *self = context;
    for (size_t tile = begin; tile < end; tile++) {
        size_t from = 0;
        size_t to = 0;
        size_t spans[Q8_MAX_RANK] = {0};
        for (size_t i = 0, rest = tile; i < self->count; i++) {
            const moved_axis *axis = &self->axes[i];
            const size_t parts = q8_ceil_div(axis->length, axis->span);
            const size_t first = rest % parts * axis->span;
            rest /= parts;
            from += first * axis->in_stride;
            to += first * axis->out_stride;
            spans[i] = q8_min(axis->span, axis->length - first);
        }
        const void *in = q8_address_at(self->in, from);
        void *out = q8_address_at(self->out, to);
        if (self->contiguous == 0)
            memcpy(out, in, spans[0] * q8_dtype_size(self->in->dtype));
        else
            q8_transpose(self->in->dtype, spans[0], spans[self->contiguous], in,
                         self->axes[0].in_stride, out, self->axes[self->contiguous].out_stride);
    }
    return Q8_OK;
}

static q8_status read_axes(const q8_tensor *given, const q8_shape *shape, int *order, q8_error *err)
{
    if (given && q8_tensor_count(given) != (size_t)shape->rank)
        return q8_fail(err, Q8_ESHAPE, "axes: has %zu values, but the input has shape %s",
                       q8_tensor_count(given), q8_shape_print(shape).text);
    bool is_used[Q8_MAX_RANK] = {0};
    for (int i = 0; i < shape->rank; i++) {
        const int axis = given ? ((const int32_t *)given->data)[i] : -1 - i;
        if (axis < -shape->rank || axis >= shape->rank)
            return q8_fail(err, Q8_EINVAL, "axes: %d is not one of %d axes", axis, shape->rank);
        order[i] = axis < 0 ? axis + shape->rank : axis;
        if (is_used[order[i]])
            return q8_fail(err, Q8_EINVAL, "axes: names axis %d twice", order[i]);
        is_used[order[i]] = true;
    }
    return Q8_OK;
}

/* For a tensor that has elements. Returns the number of tiles. */
static size_t cut_into_tiles(permutation *self, const int *order)
{
    const q8_shape *from = &self->in->shape;
    for (int i = from->rank - 1; i >= 0; i--) {
        const moved_axis next = {from->dims[order[i]],
                                 q8_shape_product(from, order[i] + 1, from->rank),
                                 q8_shape_product(&self->out->shape, i + 1, from->rank), 1};
        moved_axis *last = self->count ? &self->axes[self->count - 1] : NULL;
        if (last && next.in_stride == q8_size_mul(last->in_stride, last->length))
            last->length = q8_size_mul(last->length, next.length);
        else if (next.length > 1)
            self->axes[self->count++] = next;
    }
    if (self->count == 0)
        self->axes[self->count++] = (moved_axis){1, 1, 1, 1};
    for (size_t i = 0; i < self->count; i++)
        self->contiguous = self->axes[i].in_stride == 1 ? i : self->contiguous;
    self->axes[0].span *= SIDE;
    self->axes[self->contiguous].span *= SIDE;
    size_t tiles = 1;
    for (size_t i = 0; i < self->count; i++)
        tiles = q8_size_mul(tiles, q8_ceil_div(self->axes[i].length, self->axes[i].span));
    return tiles;
}

static q8_status plan_transpose(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    int order[Q8_MAX_RANK] = {0};
    Q8_TRY(read_axes(node->args[AXES].tensor, &input->shape, order, err));
    Q8_TRY_IN(q8_plan_bind_axis(node, &input, Q8_NO_AXIS, err), err, "input");
    q8_shape shape = {.rank = input->shape.rank};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = input->shape.dims[order[i]];
    Q8_TRY(q8_plan_output(node, 0, input->dtype, &shape, err));
    q8_qparams *params = &node->outputs[0]->qparams;
    Q8_TRY(q8_plan_qparams(node, &input->qparams, NULL, params, 0, err));
    for (int i = 0; q8_qparams_per_axis(params) && i < shape.rank; i++)
        params->axis = order[i] == input->qparams.axis ? i : params->axis;
    node->stacking = order[0] == 0 ? Q8_STACK_ROWS : Q8_STACK_NEVER;

    permutation self = {.in = input, .out = node->outputs[0]};
    self.axes = q8_alloc(node->arena, ((size_t)shape.rank + 1) * sizeof *self.axes, err);
    Q8_TRY_ALLOC(self.axes, err);
    const size_t count = q8_shape_count(&shape);
    const size_t tiles = count ? cut_into_tiles(&self, order) : 0;
    const q8_pass pass = {.run = move_tiles,
                          Q8_COPY_OF(self),
                          .tiles = tiles,
                          .cost_ns = q8_size_add(count, q8_size_mul(tiles, TILE_NS * self.count))};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def transpose_args[] = {
    Q8_INPUT_ARG(Q8_ARG_TENSOR, "Any type; parameters follow their axis."),
    {"axes", Q8_ARG_SIZES,
     .help = "For each axis of the output, the input's axis. Without it, the order is reversed."},
    {0},
};

const q8_op_def q8_op_transpose = {
    .name = "transpose",
    .help = "Puts the axes in another order.",
    .args = transpose_args,
    .outputs = {"output"},
    .changes_axes = true,
    .gives = Q8_GIVES_SAME_TYPE,
    .plan = plan_transpose,
};
