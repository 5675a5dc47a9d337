#include "kernels/op_support/plan.h"

bool q8_shape_is_vector(const q8_shape *shape)
{
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] != 1;
    return long_axes <= 1;
}

q8_status q8_plan_buffer(q8_node *node, void *address, size_t bytes, int output, q8_error *err)
{
    q8_buffer *buffer = q8_alloc(node->arena, sizeof *buffer, err);
    Q8_TRY_ALLOC(buffer, err);
    *buffer = (q8_buffer){address, bytes, output, node->buffers};
    node->buffers = buffer;
    return Q8_OK;
}

q8_tensor *q8_plan_header(q8_node *node, q8_dtype dtype, const q8_shape *shape, q8_error *err)
{
    q8_tensor *tensor = q8_alloc(node->arena, sizeof *tensor, err);
    if (tensor)
        *tensor = (q8_tensor){.dtype = dtype, .shape = *shape};
    return tensor;
}

q8_tensor *q8_plan_tensor(q8_node *node, q8_dtype dtype, const q8_shape *shape, int output,
                          q8_error *err)
{
    q8_tensor *tensor = q8_plan_header(node, dtype, shape, err);
    if (!tensor || q8_plan_buffer(node, &tensor->data, q8_tensor_bytes(tensor), output, err))
        return NULL;
    return tensor;
}

q8_status q8_plan_output(q8_node *node, int output, q8_dtype dtype, const q8_shape *shape,
                         q8_error *err)
{
    node->outputs[output] = q8_plan_tensor(node, dtype, shape, output, err);
    return node->outputs[output] ? Q8_OK : q8_failure(err);
}

typedef struct {
    q8_tensor view;
    const q8_tensor *source, *scale, *zero_point;
} viewing;

static q8_status point_view(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    viewing *self = context;
    q8_qparams *params = &self->view.qparams;
    self->view.data = self->source->data;
    params->scale = self->scale ? self->scale->data : self->source->qparams.scale;
    params->zero_point =
        self->zero_point ? self->zero_point->data : self->source->qparams.zero_point;
    return Q8_OK;
}

q8_tensor *q8_plan_view(q8_node *node, const q8_tensor *source, const q8_tensor *scale,
                        const q8_tensor *zero_point, q8_error *err)
{
    viewing *self =
        q8_copy(node->arena, &(viewing){*source, source, scale, zero_point}, sizeof *self, err);
    const q8_pass pass = {.run = point_view, .context = self, .tiles = 1};
    if (!self || q8_plan_pass(node, &pass, err) != Q8_OK)
        return NULL;
    point_view(self, 0, 1, NULL, err); /* what is there already may be read while planning */
    q8_qparams *params = &self->view.qparams;
    params->axis = q8_qparams_per_axis(params) ? params->axis : Q8_NO_AXIS;
    params->scale_count = scale ? q8_tensor_count(scale) : params->scale_count;
    params->zero_point_count = zero_point ? q8_tensor_count(zero_point) : params->zero_point_count;
    return &self->view;
}

q8_status q8_plan_output_view(q8_node *node, const q8_shape *shape, q8_error *err)
{
    /* If the argument was converted, the output lies in one of these. */
    for (q8_buffer *buffer = node->buffers; buffer; buffer = buffer->next)
        buffer->output = 0;
    node->is_view = true;
    node->outputs[0] = q8_plan_view(node, node->args[0].tensor, NULL, NULL, err);
    Q8_TRY_ALLOC(node->outputs[0], err);
    node->outputs[0]->shape = *shape;
    return Q8_OK;
}

size_t q8_op_scratch_bytes(const q8_node *node)
{
    size_t bytes = 0;
    for (const q8_pass *pass = node->passes.current; pass; pass = pass->next)
        bytes = q8_max(bytes, pass->scratch_bytes);
    return bytes;
}

q8_status q8_plan_elementwise(q8_node *node, q8_tiles_fn *run, size_t cost_ns, q8_error *err)
{
    const size_t count = q8_tensor_count(node->outputs[0]);
    const q8_pass pass = {.run = run, .context = node, .tiles = count, .cost_ns = cost_ns};
    return q8_plan_pass(node, &pass, err);
}

q8_status q8_input_width(const q8_tensor *input, size_t *width, q8_error *err)
{
    if (input->shape.rank == 0)
        return q8_fail(err, Q8_ESHAPE, "input: is a single number; expected at least one axis");
    *width = input->shape.dims[input->shape.rank - 1];
    return Q8_OK;
}
