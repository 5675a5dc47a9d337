#include "kernels/op_support/convert.h"
#include "kernels/ops/table.h"

enum { INPUTS, AXIS };

enum { RUN_NS = 10 };

/* The input and the output are matrices that have the same rows. */
typedef struct {
    const q8_tensor *in, *out;
    size_t width, out_width, column;
} placement;

static q8_status place(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const placement *self = context;
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = q8_row_end(at, end, self->width);
        const size_t to = at / self->width * self->out_width + self->column + at % self->width;
        memcpy(q8_address_at(self->out, to), q8_address_at(self->in, at),
               (stop - at) * q8_dtype_size(self->out->dtype));
    }
    return Q8_OK;
}

static q8_status join_shapes(const q8_arg *inputs, int axis, q8_shape *shape, q8_error *err)
{
    const q8_shape *first = &inputs->tensors[0]->shape;
    *shape = *first;
    for (size_t i = 1; i < inputs->count; i++) {
        const q8_shape *next = &inputs->tensors[i]->shape;
        q8_shape alike = *next;
        alike.dims[axis] = first->dims[axis];
        if (!q8_shape_equal(&alike, first))
            return q8_fail(err, Q8_ESHAPE,
                           "inputs[%zu]: has shape %s, but inputs[0] has shape %s; they may differ "
                           "only on axis %d",
                           i, q8_shape_print(next).text, q8_shape_print(first).text, axis);
        shape->dims[axis] = q8_size_add(shape->dims[axis], next->dims[axis]);
    }
    return Q8_OK;
}

static q8_dtype common_type(const q8_arg *inputs)
{
    const q8_dtype dtype = inputs->tensors[0]->dtype;
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->tensors[i]->dtype != dtype || !q8_tensor_is_plain_integer(inputs->tensors[i]))
            return Q8_FLOAT32;
    }
    return dtype;
}

static q8_status plan_concat(q8_node *node, q8_error *err)
{
    const q8_arg *inputs = &node->args[INPUTS];
    int axis = q8_first_int(node->args[AXIS].tensor);
    Q8_TRY(q8_normalize_axis(&axis, &inputs->tensors[0]->shape, err));
    q8_shape shape;
    Q8_TRY(join_shapes(inputs, axis, &shape, err));
    Q8_TRY(q8_plan_output(node, 0, common_type(inputs), &shape, err));
    /* A constant has as many rows as each call, and q8_op_plan() repeats it for stacked calls. */
    node->stacking = axis > 0 ? Q8_STACK_ROWS : Q8_STACK_NEVER;

    placement self = {.out = node->outputs[0],
                      .out_width = q8_shape_product(&shape, axis, shape.rank)};
    const size_t runs_ns = q8_size_mul(q8_shape_product(&shape, 0, axis), RUN_NS);
    for (size_t i = 0; i < inputs->count; i++) {
        self.in = inputs->tensors[i];
        if (self.out->dtype == Q8_FLOAT32)
            Q8_TRY(q8_plan_floats(node, "inputs", &self.in, Q8_NO_AXIS, err));
        self.width = q8_shape_product(&self.in->shape, axis, shape.rank);
        const size_t count = q8_tensor_count(self.in);
        const q8_pass pass = {.run = place,
                              Q8_COPY_OF(self),
                              .tiles = count,
                              .cost_ns = count ? q8_size_add(q8_stream_ns(count), runs_ns) : 0};
        Q8_TRY(q8_plan_pass(node, &pass, err));
        self.column = q8_size_add(self.column, self.width);
    }
    return Q8_OK;
}

static const q8_arg_def concat_args[] = {
    {"inputs", Q8_ARG_TENSORS, Q8_ARG_REQUIRED | Q8_ARG_DATA | Q8_ARG_OWN_SHAPE,
     .help = "Tensors whose shapes differ only on the axis. Plain integers of one type keep it; "
             "any others become float32."},
    {"axis", Q8_ARG_SIZES, Q8_ARG_SINGLE, Q8_DEFAULT_INT(-1),
     .help = "The axis to join along; a negative one counts from the end."},
    {0},
};

const q8_op_def q8_op_concat = {
    .name = "concat",
    .help = "Joins tensors along an axis.",
    .args = concat_args,
    .outputs = {"output"},
    .changes_axes = true,
    .gives = Q8_GIVES_SAME_TYPE,
    .plan = plan_concat,
};
