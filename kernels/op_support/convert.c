#include "kernels/op_support/convert.h"

#include <math.h>

#include "kernels/gemm/gemm.h"

/* As many as a plan can go through in some microseconds. */
enum { FEW_VALUES = 16384 };

static bool is_at_hand(const void *values, size_t count)
{
    return values && count <= FEW_VALUES;
}

static q8_status run_or_plan(q8_node *node, bool now, const q8_pass *pass, q8_error *err)
{
    node->work = q8_size_add(node->work, now ? 0 : pass->tiles);
    return q8_passes_run_or_add(&node->passes, pass, now, err);
}

/* The tensor to convert `in` to. It has its memory already if that can be done on the spot. */
static q8_tensor *plan_converted(q8_node *node, const q8_tensor *in, q8_dtype dtype, q8_error *err)
{
    if (!is_at_hand(in->data, q8_tensor_count(in)))
        return q8_plan_tensor(node, dtype, &in->shape, Q8_TEMPORARY, err);
    q8_tensor *out = q8_plan_header(node, dtype, &in->shape, err);
    if (!out)
        return NULL;
    out->data = q8_alloc(node->arena, q8_tensor_bytes(out), err);
    return out->data ? out : NULL;
}

typedef struct {
    const q8_isa *isa;
    const q8_tensor *in, *out;
    const char *name;
} conversion;

/* The input starts again for as long as the output lasts. */
static q8_status copy_elements(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)scratch, (void)err;
    const conversion *self = context;
    const size_t count = q8_tensor_count(self->in);
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = q8_row_end(at, end, count);
        memcpy(q8_address_at(self->out, at), q8_address_at(self->in, at % count),
               (stop - at) * q8_dtype_size(self->in->dtype));
    }
    return Q8_OK;
}

static q8_status unpack_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const conversion *self = context;
    const q8_packed *packed = self->in->packed;
    q8_unpack_rows(packed, begin, end - begin,
                   q8_address_at(self->out, begin * q8_packed_depth(packed)));
    return Q8_OK;
}

q8_status q8_plan_copy(q8_node *node, const q8_tensor *in, const q8_tensor *out, q8_error *err)
{
    const size_t count = q8_tensor_count(out);
    conversion self = {.in = in, .out = out};
    q8_pass pass = {
        .run = copy_elements, Q8_COPY_OF(self), .tiles = count, .cost_ns = q8_stream_ns(count)};
    if (in->is_packed && count) {
        pass.run = unpack_rows;
        pass.tiles = in->shape.dims[0];
    }
    node->work = q8_size_add(node->work, count);
    return q8_plan_pass(node, &pass, err);
}

static q8_status replace_by_copy(q8_node *node, const q8_tensor **tensor, const q8_shape *shape,
                                 q8_error *err)
{
    const q8_tensor *in = *tensor;
    q8_tensor *out = q8_plan_tensor(node, in->dtype, shape, Q8_TEMPORARY, err);
    Q8_TRY_ALLOC(out, err);
    *tensor = out;
    Q8_TRY(q8_plan_qparams(node, &in->qparams, NULL, &out->qparams, Q8_TEMPORARY, err));
    return q8_plan_copy(node, in, out, err);
}

q8_status q8_plan_unpacked(q8_node *node, const q8_tensor **tensor, q8_error *err)
{
    return (*tensor)->is_packed ? replace_by_copy(node, tensor, &(*tensor)->shape, err) : Q8_OK;
}

q8_status q8_plan_repeated(q8_node *node, const q8_tensor **tensor, size_t times, q8_error *err)
{
    q8_shape shape = (*tensor)->shape;
    shape.dims[0] = q8_size_mul(shape.dims[0], times);
    return replace_by_copy(node, tensor, &shape, err);
}

static q8_status dequantize(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const conversion *self = context;
    q8_dequantize_range(self->isa, self->in, begin, end, q8_address_at(self->out, begin));
    return Q8_OK;
}

q8_status q8_plan_dequantize(q8_node *node, const q8_tensor *in, const q8_tensor *out,
                             q8_error *err)
{
    const size_t count = q8_tensor_count(in);
    conversion self = {.isa = node->isa, .in = in, .out = out};
    const q8_pass pass = {
        .run = dequantize, Q8_COPY_OF(self), .tiles = count, .cost_ns = q8_stream_ns(count)};
    return run_or_plan(node, out->data != NULL, &pass, err);
}

q8_status q8_plan_floats(q8_node *node, const char *name, const q8_tensor **tensor,
                         int default_axis, q8_error *err)
{
    Q8_TRY(q8_plan_unpacked(node, tensor, err));
    if ((*tensor)->dtype == Q8_FLOAT32)
        return Q8_OK;
    const q8_tensor *in = *tensor;
    Q8_TRY_IN(q8_plan_bind_axis(node, &in, default_axis, err), err, "%s", name);
    const q8_tensor *out = plan_converted(node, in, Q8_FLOAT32, err);
    Q8_TRY_ALLOC(out, err);
    *tensor = out;
    return q8_plan_dequantize(node, in, out, err);
}

static q8_status to_integers(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const conversion *self = context;
    const q8_dtype dtype = self->out->dtype;
    const double min = q8_dtype_min(dtype);
    const double max = q8_dtype_max(dtype);
    for (size_t i = begin; i < end; i++) {
        const double value = q8_number_at(self->in, i);
        const bool fits = value >= min && value <= max;
        if (!fits && isfinite(value))
            return q8_fail(err, Q8_EOVERFLOW, "%s: %.10g does not fit in %s", self->name, value,
                           q8_dtype_name(dtype));
        if (!fits || (int32_t)value != value)
            return q8_fail(err, Q8_EINVAL, "%s: %.7g is not a whole number", self->name, value);
        q8_set_integer(self->out, i, (int32_t)value);
    }
    return Q8_OK;
}

q8_status q8_plan_integers(q8_node *node, const char *name, const q8_tensor **tensor,
                           q8_dtype dtype, q8_error *err)
{
    Q8_TRY(q8_plan_unpacked(node, tensor, err));
    const q8_tensor *in = *tensor;
    if (in->dtype == dtype)
        return Q8_OK;
    const q8_tensor *out = plan_converted(node, in, dtype, err);
    Q8_TRY_ALLOC(out, err);
    *tensor = out;
    const size_t count = q8_tensor_count(in);
    conversion self = {.in = in, .out = out, .name = name};
    const q8_pass pass = {
        .run = to_integers, Q8_COPY_OF(self), .tiles = count, .cost_ns = q8_size_mul(count, 2)};
    return run_or_plan(node, out->data != NULL, &pass, err);
}

q8_status q8_plan_check(q8_node *node, const void *values, const q8_pass *pass, q8_error *err)
{
    const bool now = is_at_hand(values, pass->tiles);
    if (now || !values || !node->value_checks)
        return run_or_plan(node, now, pass, err);
    return q8_passes_add(node->value_checks, pass, err);
}

typedef struct {
    const q8_isa *isa;
    const char *name;
    const q8_tensor *tensor;
    unsigned flags;
} value_check;

static q8_status check_values(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const value_check *check = context;
    if (check->flags == Q8_ARG_FINITE && check->tensor->dtype == Q8_FLOAT32 &&
        isfinite(check->isa->vector->max_abs(q8_address_at(check->tensor, begin), end - begin)))
        return Q8_OK;
    for (size_t i = begin; i < end; i++) {
        const double value = q8_number_at(check->tensor, i);
        const char *expected = NULL;
        if (check->flags & Q8_ARG_FINITE && !isfinite(value))
            expected = "a finite number";
        else if (check->flags & Q8_ARG_POSITIVE && !(value > 0))
            expected = "a positive number";
        else if (check->flags & Q8_ARG_NOT_NEGATIVE && !(value >= 0))
            expected = "zero or more";
        if (expected)
            return q8_fail(err, Q8_EINVAL, "%s: holds %g; expected %s", check->name, value,
                           expected);
    }
    return Q8_OK;
}

q8_status q8_check_values(q8_node *node, const char *name, const q8_tensor *tensor, unsigned flags,
                          q8_error *err)
{
    flags &= Q8_ARG_FINITE | Q8_ARG_POSITIVE | Q8_ARG_NOT_NEGATIVE;
    if (!flags)
        return Q8_OK;
    const size_t count = q8_tensor_count(tensor);
    value_check check = {node->isa, name, tensor, flags};
    const q8_pass pass = {.run = check_values, Q8_COPY_OF(check), .tiles = count, .cost_ns = count};
    return q8_plan_check(node, tensor->data, &pass, err);
}

typedef struct {
    const char *name, *range_name;
    const void *values; /* the address of a pointer to int32 */
    long long min, max;
} range_check;

static q8_status check_range(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const range_check *check = context;
    const int32_t *values = q8_fetch(check->values);
    for (size_t i = begin; i < end; i++) {
        if (values[i] < check->min || values[i] > check->max)
            return q8_fail(err, Q8_EINVAL, "%s: %d is out of range: %s go from %lld to %lld",
                           check->name, values[i], check->range_name, check->min, check->max);
    }
    return Q8_OK;
}

static q8_status plan_range_check(q8_node *node, range_check *check, size_t count, q8_error *err)
{
    const q8_pass pass = {.run = check_range, Q8_COPY_OF(*check), .tiles = count, .cost_ns = count};
    return q8_plan_check(node, q8_fetch(check->values), &pass, err);
}

q8_status q8_check_zero_points(q8_node *node, const char *name, const q8_tensor *tensor,
                               q8_error *err)
{
    if (tensor->qparams.zero_point_count == 0)
        return Q8_OK;
    range_check check = {name, "the values of zero_point for this type",
                         &tensor->qparams.zero_point, q8_dtype_min(tensor->dtype),
                         q8_dtype_max(tensor->dtype)};
    return plan_range_check(node, &check, tensor->qparams.zero_point_count, err);
}

q8_status q8_check_rows(q8_node *node, const char *name, const q8_tensor *numbers, size_t rows,
                        q8_error *err)
{
    range_check check = {name, "the rows of weight", &numbers->data, 0,
                         (long long)q8_min(rows, INT64_MAX) - 1};
    return plan_range_check(node, &check, q8_tensor_count(numbers), err);
}

q8_status q8_check_indices(q8_node *node, const q8_tensor *indices, size_t rows, q8_error *err)
{
    if (!q8_shape_is_vector(&indices->shape))
        return q8_fail(err, Q8_ESHAPE, "indices: has shape %s; expected one list",
                       q8_shape_print(&indices->shape).text);
    return q8_check_rows(node, "indices", indices, rows, err);
}
