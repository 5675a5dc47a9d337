#include "kernels/op_support/qparams.h"

/* Shorter runs of equal parameters are not worth a kernel call each. */
enum { SHORTEST_UNIFORM_SPAN = 32 };

q8_status q8_normalize_axis(int *axis, const q8_shape *shape, q8_error *err)
{
    if (*axis < -shape->rank || *axis >= shape->rank)
        return q8_fail(err, Q8_ESHAPE, "axis: shape %s has no axis %d", q8_shape_print(shape).text,
                       *axis);
    if (*axis < 0)
        *axis += shape->rank;
    return Q8_OK;
}

q8_status q8_check_one_scale(const q8_tensor *input, q8_error *err)
{
    if (q8_qparams_per_axis(&input->qparams))
        return q8_fail(err, Q8_ETYPE,
                       "input: has a scale or a zero point for each index of an axis; dequantize "
                       "it first");
    return Q8_OK;
}

static q8_status check_count(const char *name, size_t count, const q8_shape *shape, int axis,
                             q8_error *err)
{
    if (count <= 1)
        return Q8_OK;
    if (axis == Q8_NO_AXIS)
        return q8_fail(err, Q8_EINVAL, "%s: has %zu values, but no axis says where they belong",
                       name, count);
    if (count != shape->dims[axis])
        return q8_fail(err, Q8_ESHAPE, "%s: has %zu values; expected 1, or %zu for axis %d of %s",
                       name, count, shape->dims[axis], axis, q8_shape_print(shape).text);
    return Q8_OK;
}

q8_status q8_qparams_bind_axis(q8_qparams *params, const q8_shape *shape, int default_axis,
                               q8_error *err)
{
    if (!q8_qparams_per_axis(params))
        return Q8_OK;
    if (params->axis == Q8_NO_AXIS)
        params->axis = default_axis;
    if (params->axis != Q8_NO_AXIS)
        Q8_TRY(q8_normalize_axis(&params->axis, shape, err));
    Q8_TRY(check_count("scale", params->scale_count, shape, params->axis, err));
    return check_count("zero_point", params->zero_point_count, shape, params->axis, err);
}

q8_status q8_plan_bind_axis(q8_node *node, const q8_tensor **tensor, int default_axis,
                            q8_error *err)
{
    q8_qparams params = (*tensor)->qparams;
    Q8_TRY(q8_qparams_bind_axis(&params, &(*tensor)->shape, default_axis, err));
    if (params.axis == (*tensor)->qparams.axis)
        return Q8_OK;
    q8_tensor *view = q8_plan_view(node, *tensor, NULL, NULL, err);
    Q8_TRY_ALLOC(view, err);
    view->qparams.axis = params.axis;
    *tensor = view;
    return Q8_OK;
}

static void fill_last_axis(const q8_qparams params, size_t channels, size_t channel,
                           q8_qparams_span *span)
{
    for (size_t at = 0; at < span->length; channel = 0) {
        const size_t length = q8_min(span->length - at, channels - channel);
        for (size_t i = 0; i < length; i++)
            span->scale[at + i] = q8_scale_at(&params, channel + i);
        for (size_t i = 0; i < length; i++)
            span->zero_point[at + i] = q8_zero_point_at(&params, channel + i);
        at += length;
    }
}

void q8_span_of(const q8_tensor *tensor, size_t first, size_t end, q8_qparams_span *span)
{
    /* Element i has the parameters of channel i / inner % channels. */
    const q8_qparams params = tensor->qparams;
    const q8_shape *shape = &tensor->shape;
    const size_t channels = q8_qparams_channels(&params);
    const size_t inner =
        channels > 1 ? q8_shape_product(shape, params.axis + 1, shape->rank) : SIZE_MAX;
    size_t channel = first / inner % channels;
    size_t left = inner - first % inner;
    span->stride = inner < SHORTEST_UNIFORM_SPAN;
    span->length = q8_min(end - first, span->stride ? Q8_SPAN_LENGTH : left);
    if (inner == 1) {
        fill_last_axis(params, channels, channel, span);
        return;
    }
    for (size_t i = 0; i < (span->stride ? span->length : 1); i++) {
        span->scale[i] = q8_scale_at(&params, channel);
        span->zero_point[i] = q8_zero_point_at(&params, channel);
        if (--left == 0) {
            left = inner;
            channel = channel + 1 == channels ? 0 : channel + 1;
        }
    }
}

void q8_quantize_range(const q8_isa *isa, const q8_tensor *in, size_t begin, size_t end,
                       q8_dtype dtype, void *out)
{
    q8_qparams_span span;
    for (size_t at = begin; at < end; at += span.length) {
        q8_span_of(in, at, end, &span);
        const float *from = q8_address_at(in, at);
        void *to = (char *)out + (at - begin) * q8_dtype_size(dtype);
        if (span.stride)
            isa->vector->quantize_each(from, span.length, span.scale, span.zero_point, dtype, to);
        else
            isa->vector->quantize(from, span.length, span.scale[0], span.zero_point[0], dtype, to);
    }
}

void q8_dequantize_range(const q8_isa *isa, const q8_tensor *in, size_t begin, size_t end,
                         float *out)
{
    q8_qparams_span span;
    for (size_t at = begin; at < end; at += span.length) {
        q8_span_of(in, at, end, &span);
        const void *from = q8_address_at(in, at);
        float *to = out + (at - begin);
        if (span.stride)
            isa->vector->dequantize_each(from, span.length, span.scale, span.zero_point, in->dtype,
                                         to);
        else
            isa->vector->dequantize(from, span.length, span.scale[0], span.zero_point[0], in->dtype,
                                    to);
    }
}

enum { PICKED_BYTES = 4 };

typedef struct {
    const void *from, *to;
    q8_picking picking;
} pick_job;

static q8_status pick(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const pick_job *self = context;
    const q8_picking picking = self->picking;
    const int32_t *indices = picking.indices ? picking.indices->data : NULL;
    const char *from = q8_fetch(self->from);
    char *to = q8_fetch(self->to);
    for (size_t i = begin; i < end; i++) {
        const size_t source = indices ? (size_t)indices[i] : i / picking.repeat % picking.period;
        memcpy(to + i * PICKED_BYTES, from + source * PICKED_BYTES, PICKED_BYTES);
    }
    return Q8_OK;
}

q8_status q8_plan_pick(q8_node *node, const void *from, q8_picking picking, void *to, int output,
                       q8_error *err)
{
    Q8_TRY(q8_plan_buffer(node, to, q8_size_mul(picking.count, PICKED_BYTES), output, err));
    pick_job self = {from, to, picking};
    const q8_pass pass = {.run = pick,
                          Q8_COPY_OF(self),
                          .tiles = picking.count,
                          .cost_ns = q8_size_mul(picking.count, 5)};
    return q8_plan_pass(node, &pass, err);
}

q8_status q8_plan_qparams(q8_node *node, const q8_qparams *from, const q8_picking *picking,
                          q8_qparams *to, int output, q8_error *err)
{
    const q8_picking scales =
        picking && from->scale_count > 1 ? *picking : q8_pick_all(from->scale_count);
    const q8_picking zero_points =
        picking && from->zero_point_count > 1 ? *picking : q8_pick_all(from->zero_point_count);
    *to = (q8_qparams){.scale_count = scales.count, .zero_point_count = zero_points.count};
    if (q8_qparams_per_axis(to) && !picking)
        to->axis = from->axis;
    if (scales.count)
        Q8_TRY(q8_plan_pick(node, &from->scale, scales, &to->scale, output, err));
    if (zero_points.count)
        Q8_TRY(q8_plan_pick(node, &from->zero_point, zero_points, &to->zero_point, output, err));
    return Q8_OK;
}

q8_status q8_pick_rows(const q8_tensor *tensor, int row_axes, q8_picking *picking, q8_error *err)
{
    const q8_shape *shape = &tensor->shape;
    const q8_qparams *params = &tensor->qparams;
    *picking = q8_pick_all(q8_shape_product(shape, 0, row_axes));
    if (!q8_qparams_per_axis(params))
        return Q8_OK;
    if (params->axis >= row_axes)
        return q8_fail(err, Q8_EINVAL,
                       "has a scale or zero point for each index of axis %d, which is summed over; "
                       "expected one in all or one per row",
                       params->axis);
    picking->repeat = q8_shape_product(shape, params->axis + 1, row_axes);
    picking->period = q8_qparams_channels(params);
    return Q8_OK;
}
