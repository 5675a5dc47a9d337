#include "kernels/op_support/plan.h"

bool q8_shape_is_vector(const q8_shape *shape)
{
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] != 1;
    return long_axes <= 1;
}

q8_status q8_plan_buffer(q8_op_call *call, void *address, size_t bytes, int output, q8_error *err)
{
    q8_buffer *buffer = q8_alloc(call->arena, sizeof *buffer, err);
    Q8_TRY_ALLOC(buffer, err);
    *buffer = (q8_buffer){address, bytes, output, call->buffers};
    call->buffers = buffer;
    return Q8_OK;
}

q8_tensor *q8_plan_header(q8_op_call *call, q8_dtype dtype, const q8_shape *shape, q8_error *err)
{
    q8_tensor *tensor = q8_alloc(call->arena, sizeof *tensor, err);
    if (tensor)
        *tensor = (q8_tensor){.dtype = dtype, .shape = *shape};
    return tensor;
}

q8_tensor *q8_plan_tensor(q8_op_call *call, q8_dtype dtype, const q8_shape *shape, int output,
                          q8_error *err)
{
    q8_tensor *tensor = q8_plan_header(call, dtype, shape, err);
    if (!tensor || q8_plan_buffer(call, &tensor->data, q8_tensor_bytes(tensor), output, err))
        return NULL;
    return tensor;
}

q8_status q8_plan_output(q8_op_call *call, int output, q8_dtype dtype, const q8_shape *shape,
                         q8_error *err)
{
    call->outputs[output] = q8_plan_tensor(call, dtype, shape, output, err);
    return call->outputs[output] ? Q8_OK : q8_failure(err);
}

typedef struct {
    q8_tensor view;
    const q8_tensor *source, *scale, *zero_point;
} viewing;

static q8_status point_view(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    viewing *job = context;
    q8_qparams *params = &job->view.qparams;
    job->view.data = job->source->data;
    params->scale = job->scale ? job->scale->data : job->source->qparams.scale;
    params->zero_point = job->zero_point ? job->zero_point->data : job->source->qparams.zero_point;
    return Q8_OK;
}

q8_tensor *q8_plan_view(q8_op_call *call, const q8_tensor *source, const q8_tensor *scale,
                        const q8_tensor *zero_point, q8_error *err)
{
    viewing *job =
        q8_copy(call->arena, &(viewing){*source, source, scale, zero_point}, sizeof *job, err);
    const q8_pass pass = {.run = point_view, .context = job, .tiles = 1};
    if (!job || q8_plan_pass(call, &pass, err) != Q8_OK)
        return NULL;
    point_view(job, 0, 1, NULL, err); /* what is there already may be read while planning */
    q8_qparams *params = &job->view.qparams;
    params->axis = q8_qparams_per_axis(params) ? params->axis : Q8_NO_AXIS;
    params->scale_count = scale ? q8_tensor_count(scale) : params->scale_count;
    params->zero_point_count = zero_point ? q8_tensor_count(zero_point) : params->zero_point_count;
    return &job->view;
}

q8_status q8_plan_output_view(q8_op_call *call, const q8_shape *shape, q8_error *err)
{
    /* If the argument was converted, the output lies in one of these. */
    for (q8_buffer *buffer = call->buffers; buffer; buffer = buffer->next)
        buffer->output = 0;
    call->is_view = true;
    call->outputs[0] = q8_plan_view(call, call->args[0].tensor, NULL, NULL, err);
    Q8_TRY_ALLOC(call->outputs[0], err);
    call->outputs[0]->shape = *shape;
    return Q8_OK;
}

size_t q8_op_scratch_bytes(const q8_op_call *call)
{
    size_t bytes = 0;
    for (const q8_pass *pass = call->passes.current; pass; pass = pass->next)
        bytes = q8_max(bytes, pass->scratch_bytes);
    return bytes;
}

q8_status q8_plan_elementwise(q8_op_call *call, q8_tiles_fn *run, size_t cost_ns, q8_error *err)
{
    const size_t count = q8_tensor_count(call->outputs[0]);
    const q8_pass pass = {.run = run, .context = call, .tiles = count, .cost_ns = cost_ns};
    return q8_plan_pass(call, &pass, err);
}

q8_status q8_input_width(const q8_tensor *input, size_t *width, q8_error *err)
{
    if (input->shape.rank == 0)
        return q8_fail(err, Q8_ESHAPE, "input: is a single number; expected at least one axis");
    *width = input->shape.dims[input->shape.rank - 1];
    return Q8_OK;
}
