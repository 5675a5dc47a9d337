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
    if (!buffer)
        return q8_failure(err);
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

q8_status q8_plan_pass(q8_op_call *call, const q8_pass *pass, size_t context_bytes, q8_error *err)
{
    q8_pass kept = *pass;
    if (context_bytes) {
        kept.context = q8_copy(call->arena, pass->context, context_bytes, err);
        if (!kept.context)
            return q8_failure(err);
    }
    return q8_work_add(&call->passes, &kept, err);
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
    return q8_plan_pass(call, &pass, 0, err);
}

q8_status q8_input_width(const q8_tensor *input, size_t *width, q8_error *err)
{
    if (input->shape.rank == 0)
        return q8_fail(err, Q8_ESHAPE, "input: is a single number; expected at least one axis");
    *width = input->shape.dims[input->shape.rank - 1];
    return Q8_OK;
}

void q8_fit_width(q8_stand_in *data, size_t width)
{
    q8_shape *shape = &data->tensor.shape;
    if (q8_is_certain(data, shape->rank - 1))
        return;
    if (shape->rank == 0)
        shape->rank = 1;
    shape->dims[shape->rank - 1] = width;
    data->certain |= 1U << (shape->rank - 1);
}
