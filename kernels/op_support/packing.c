#include "kernels/op_support/packing.h"

#include <math.h>

#include "kernels/gemm/gemm.h"
#include "kernels/op_support/convert.h"
#include "kernels/op_support/extremes.h"

typedef struct {
    const q8_isa *isa;
    const q8_tensor *in;
    const q8_tensor *indices; /* or NULL; the rows to take from a packed `in` */
    const q8_tensor *max_abs; /* or NULL; the one magnitude for all rows of floats */
    q8_tensor *out;
    size_t n, k;
} packing;

static q8_status start(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    const packing *job = context;
    q8_packed_start(job->out->packed, job->isa, job->out->dtype, job->n, job->k);
    if (job->max_abs)
        job->out->qparams.scale[0] = q8_symmetric_for(q8_first_float(job->max_abs)).scale;
    return Q8_OK;
}

static q8_status refuse_not_finite(q8_error *err)
{
    return q8_fail(err, Q8_EINVAL, "weight: holds NaN or infinity; expected finite numbers");
}

/* ---- An unconverted matrix is never held as floats: a group of rows is read in parts ---- */

enum { PART_COLUMNS = 4096, CONVERT_NS = 3 };

/* Scratch holds a part as floats, then the group's codes, then what packing them needs. */
static size_t codes_offset(const packing *job)
{
    const size_t floats = q8_min(job->n, Q8_PACK_GROUP) * q8_min(job->k, PART_COLUMNS);
    return q8_round_up(floats * sizeof(float), Q8_ALIGNMENT);
}

static size_t rest_offset(const packing *job)
{
    return codes_offset(job) + q8_round_up(q8_min(job->n, Q8_PACK_GROUP) * job->k, Q8_ALIGNMENT);
}

static q8_matrix_part part_at(const packing *job, size_t group, size_t column)
{
    const size_t row = group * Q8_PACK_GROUP;
    return (q8_matrix_part){row, q8_min(Q8_PACK_GROUP, job->n - row), column,
                            q8_min(PART_COLUMNS, job->k - column)};
}

/* Finds each row's largest magnitude, and leaves the last part in `floats`. */
static q8_status measure_group(const packing *job, size_t group, float *floats, float *peaks,
                               q8_error *err)
{
    const q8_unconverted *matrix = job->in->unconverted;
    for (size_t column = 0; column < job->k; column += PART_COLUMNS) {
        const q8_matrix_part part = part_at(job, group, column);
        Q8_TRY(matrix->read(matrix, part, floats, err));
        for (size_t i = 0; i < part.rows; i++) {
            const float peak = job->isa->vector->max_abs(floats + i * part.columns, part.columns);
            if (!isfinite(peak))
                return refuse_not_finite(err);
            peaks[i] = column ? fmaxf(peaks[i], peak) : peak;
        }
    }
    return Q8_OK;
}

static q8_status measure_groups(void *context, size_t begin, size_t end, void *scratch,
                                q8_error *err)
{
    const packing *job = context;
    for (size_t group = begin; group < end; group++)
        Q8_TRY(measure_group(job, group, scratch, q8_address_at(job->out, group * Q8_PACK_GROUP),
                             err));
    return Q8_OK;
}

static q8_status convert_group(const packing *job, size_t group, void *scratch, q8_error *err)
{
    const q8_unconverted *matrix = job->in->unconverted;
    float *floats = scratch;
    int8_t *codes = (int8_t *)scratch + codes_offset(job);
    float peaks[Q8_PACK_GROUP] = {0};
    Q8_TRY(measure_group(job, group, floats, peaks, err));
    for (size_t column = 0; column < job->k; column += PART_COLUMNS) {
        const q8_matrix_part part = part_at(job, group, column);
        if (part.columns < job->k)
            Q8_TRY(matrix->read(matrix, part, floats, err));
        for (size_t i = 0; i < part.rows; i++) {
            const q8_symmetric symmetric =
                q8_symmetric_for(job->max_abs ? q8_first_float(job->max_abs) : peaks[i]);
            job->isa->vector->prepare(floats + i * part.columns, part.columns, symmetric.multiplier,
                                      codes + i * job->k + column);
            if (!job->max_abs)
                job->out->qparams.scale[part.row + i] = symmetric.scale;
        }
    }
    q8_pack_group_rows(job->out->packed, group, codes, (char *)scratch + rest_offset(job));
    return Q8_OK;
}

/* Replaces `*values` by each row's largest magnitude. */
static q8_status plan_row_peaks(q8_op_call *call, packing job, const q8_tensor **values,
                                q8_error *err)
{
    *values = job.out =
        q8_plan_tensor(call, Q8_FLOAT32, &(q8_shape){1, {job.n}}, Q8_TEMPORARY, err);
    Q8_TRY_ALLOC(job.out, err);
    const q8_pass pass = {.run = measure_groups,
                          Q8_COPY_OF(job),
                          .tiles = q8_ceil_div(job.n, Q8_PACK_GROUP),
                          .cost_ns = job.n * job.k * CONVERT_NS,
                          .scratch_bytes = codes_offset(&job)};
    return q8_plan_pass(call, &pass, err);
}

/* ---- Packing ---- */

static q8_status fill_groups(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    const packing *job = context;
    const q8_tensor *in = job->in;
    q8_packed *packed = job->out->packed;
    const float *max_abs = job->max_abs ? job->max_abs->data : NULL;
    for (size_t group = begin; group < end; group++) {
        if (in->unconverted)
            Q8_TRY(convert_group(job, group, scratch, err));
        else if (job->indices)
            q8_pack_gathered_group(packed, group, in->packed, job->indices->data, scratch);
        else if (in->dtype != Q8_FLOAT32)
            q8_pack_group(packed, group, in->data, scratch);
        else if (!q8_pack_float_group(packed, group, in->data, max_abs, job->out->qparams.scale,
                                      scratch))
            return refuse_not_finite(err);
    }
    return Q8_OK;
}

static q8_status finish(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    const packing *job = context;
    q8_packed_finish(job->out->packed);
    return Q8_OK;
}

static q8_status plan_passes(q8_op_call *call, packing *job, int output, q8_error *err)
{
    const size_t bytes = q8_packed_bytes(call->isa, job->n, job->k);
    job->out->is_packed = true;
    Q8_TRY(q8_plan_buffer(call, &job->out->packed, q8_max(bytes, Q8_ALIGNMENT), output, err));
    call->work = q8_add(call->work, q8_shape_extent(&job->out->shape));
    const q8_pass passes[] = {
        {.run = start, Q8_COPY_OF(*job), .tiles = 1},
        {.run = fill_groups,
         Q8_COPY_OF(*job),
         .tiles = q8_ceil_div(job->n, Q8_PACK_GROUP),
         .cost_ns = job->in->unconverted ? bytes * CONVERT_NS : bytes / 2,
         .scratch_bytes =
             (job->in->unconverted ? rest_offset(job) : 0) + q8_pack_scratch_bytes(job->k)},
        {.run = finish, Q8_COPY_OF(*job), .tiles = 1},
    };
    for (size_t i = 0; i < Q8_LENGTH(passes); i++)
        Q8_TRY(q8_plan_pass(call, &passes[i], err));
    return Q8_OK;
}

static q8_status plan_new_scales(q8_op_call *call, packing *job, q8_scaling scaling, int output,
                                 q8_error *err)
{
    if (scaling == Q8_SCALE_TENSOR) {
        const q8_tensor *values = job->in;
        if (values->unconverted)
            Q8_TRY(plan_row_peaks(call, *job, &values, err));
        job->max_abs = q8_plan_max_abs(call, values, Q8_NO_AXIS, Q8_TEMPORARY, err);
        Q8_TRY_ALLOC(job->max_abs, err);
    }
    q8_qparams *params = &job->out->qparams;
    params->scale_count = job->max_abs ? 1 : job->n;
    return q8_plan_buffer(call, &params->scale, q8_mul(params->scale_count, sizeof(float)), output,
                          err);
}

static q8_status plan_row_qparams(q8_op_call *call, const packing *job, int row_axes, int output,
                                  q8_error *err)
{
    const q8_tensor *in = job->in;
    q8_picking rows;
    if (q8_plan_placed(call, &in, 0, err) != Q8_OK ||
        q8_pick_rows(in, row_axes, &rows, err) != Q8_OK)
        return q8_fail_in(err, "weight");
    Q8_TRY(q8_check_zero_points(call, "weight", job->in, err));
    return q8_plan_qparams(call, &in->qparams, &rows, &job->out->qparams, output, err);
}

q8_status q8_plan_packing(q8_op_call *call, q8_arg_kind kind, const q8_tensor *in,
                          q8_scaling scaling, int output, q8_tensor **out, q8_error *err)
{
    if (in->dtype == Q8_INT32)
        return q8_fail(err, Q8_ETYPE, "weight: is int32; expected float32, int8 or uint8");
    if (in->shape.rank == 0)
        return q8_fail(err, Q8_ESHAPE, "weight: is a single number; expected [outputs, inputs]");
    Q8_TRY(q8_plan_unpacked(call, &in, err));
    const int row_axes = kind == Q8_ARG_FILTER ? 1 : in->shape.rank - 1;
    packing job = {
        .isa = call->isa,
        .in = in,
        .n = q8_shape_product(&in->shape, 0, row_axes),
        .k = q8_shape_product(&in->shape, row_axes, in->shape.rank),
    };
    const bool is_float = in->dtype == Q8_FLOAT32;
    const q8_shape matrix = {2, {job.n, job.k}};
    *out = job.out = q8_plan_header(call, is_float ? Q8_INT8 : in->dtype,
                                    kind == Q8_ARG_FILTER ? &in->shape : &matrix, err);
    Q8_TRY_ALLOC(job.out, err);
    Q8_TRY(is_float ? plan_new_scales(call, &job, scaling, output, err)
                    : plan_row_qparams(call, &job, row_axes, output, err));
    return plan_passes(call, &job, output, err);
}

q8_status q8_plan_packed(q8_op_call *call, q8_arg_kind kind, const q8_tensor **weight,
                         q8_error *err)
{
    const q8_tensor *in = *weight;
    /* Whatever is packed has axis 0 as its rows. */
    if (in->is_packed && (kind == Q8_ARG_FILTER || in->shape.rank == 2))
        return Q8_OK;
    q8_tensor *out = NULL;
    Q8_TRY(q8_plan_packing(call, kind, in, Q8_SCALE_ROWS, Q8_TEMPORARY, &out, err));
    *weight = out;
    return Q8_OK;
}

q8_status q8_plan_gathered(q8_op_call *call, const q8_tensor **weight, const q8_tensor *indices,
                           q8_error *err)
{
    const q8_tensor *in = *weight;
    Q8_TRY(q8_check_indices(call, indices, in->shape.dims[0], err));
    const q8_picking rows = q8_pick_indices(indices);
    packing job = {call->isa, in, indices, .n = rows.count, .k = in->shape.dims[1]};
    job.out = q8_plan_header(call, in->dtype, &(q8_shape){2, {job.n, job.k}}, err);
    Q8_TRY_ALLOC(job.out, err);
    *weight = job.out;
    Q8_TRY(q8_plan_qparams(call, &in->qparams, &rows, &job.out->qparams, Q8_TEMPORARY, err));
    return plan_passes(call, &job, Q8_TEMPORARY, err);
}
