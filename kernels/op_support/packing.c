#include "kernels/op_support/packing.h"

#include <math.h>

#include "kernels/gemm/weight_format.h"
#include "kernels/op_support/convert.h"
#include "kernels/op_support/extremes.h"

const q8_word q8_table_precision_words[] = {
    {"int8", Q8_PRECISION_INT8}, {"float32", Q8_PRECISION_FLOAT32}, {0}};

typedef struct {
    const q8_isa *isa;
    const q8_tensor *in;
    const q8_tensor *indices; /* or NULL; the rows to take from a packed `in` */
    const q8_tensor *max_abs; /* or NULL; the one magnitude for all rows of floats */
    q8_tensor *out;
    size_t n, k;
    const q8_weight_format *format;
} packing;

static q8_status start(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    const packing *self = context;
    self->format->start(self->out->packed, self->isa, self->out->dtype, self->n, self->k);
    if (self->max_abs)
        self->out->qparams.scale[0] = q8_symmetric_for(q8_first_float(self->max_abs)).scale;
    return Q8_OK;
}

static q8_status refuse_not_finite(q8_error *err)
{
    return q8_fail(err, Q8_EINVAL, "weight: holds NaN or infinity; expected finite numbers");
}

/* ---- A matrix that has to be converted or transformed is read a part at a time ---- */

enum { PART_COLUMNS = 4096, CONVERT_NS = 3 };

static bool is_read_in_parts(const packing *self)
{
    return self->in->dtype == Q8_FLOAT32 && !self->indices &&
           (self->in->unconverted || !self->format->takes_codes);
}

/* A row without values still takes time. */
static size_t converting_ns(const packing *self)
{
    return q8_size_mul(q8_size_mul(self->n, q8_max(self->k, 1)), CONVERT_NS);
}

/* Scratch holds a part as floats, then the group's codes, then what packing them needs. */
static size_t codes_offset(const packing *self)
{
    const size_t floats =
        q8_min(self->n, Q8_PACK_GROUP) * q8_min(self->k, PART_COLUMNS + Q8_ROTATION_BLOCK);
    return q8_round_up(floats * sizeof(float), Q8_ALIGNMENT);
}

static size_t rest_offset(const packing *self)
{
    return codes_offset(self) + q8_round_up(q8_min(self->n, Q8_PACK_GROUP) * self->k, Q8_ALIGNMENT);
}

static q8_matrix_part part_at(const packing *self, size_t group, size_t column)
{
    const size_t row = group * Q8_PACK_GROUP;
    return (q8_matrix_part){row, q8_min(Q8_PACK_GROUP, self->n - row), column,
                            q8_rotation_piece_end(column, PART_COLUMNS, self->k) - column};
}

#define EACH_PART(part)                                                 \
    for (q8_matrix_part part = part_at(self, group, 0); (part).columns; \
         (part) = part_at(self, group, (part).column + (part).columns))

static q8_status read_part(const packing *self, q8_matrix_part part, float *floats, q8_error *err)
{
    const q8_unconverted *matrix = self->in->unconverted;
    if (matrix)
        Q8_TRY(matrix->read(matrix, part, floats, err));
    for (size_t i = 0; i < part.rows; i++) {
        float *piece = floats + i * part.columns;
        if (!matrix)
            memcpy(piece, q8_address_at(self->in, (part.row + i) * self->k + part.column),
                   part.columns * sizeof *piece);
        if (self->format->transform)
            self->format->transform(self->isa, piece, part.column, part.columns);
    }
    return Q8_OK;
}

/* Finds each row's largest magnitude, and leaves the last part in `floats`. */
static q8_status measure_group(const packing *self, size_t group, float *floats, float *peaks,
                               q8_error *err)
{
    memset(peaks, 0, part_at(self, group, 0).rows * sizeof *peaks);
    EACH_PART (part) {
        Q8_TRY(read_part(self, part, floats, err));
        for (size_t i = 0; i < part.rows; i++) {
            const float peak = self->isa->vector->max_abs(floats + i * part.columns, part.columns);
            if (!isfinite(peak))
                return refuse_not_finite(err);
            peaks[i] = fmaxf(peaks[i], peak);
        }
    }
    return Q8_OK;
}

static q8_status measure_groups(void *context, size_t begin, size_t end, void *scratch,
                                q8_error *err)
{
    const packing *self = context;
    for (size_t group = begin; group < end; group++)
        Q8_TRY(measure_group(self, group, scratch, q8_address_at(self->out, group * Q8_PACK_GROUP),
                             err));
    return Q8_OK;
}

static q8_status quantize_group(const packing *self, size_t group, void *scratch, q8_error *err)
{
    float *floats = scratch;
    int8_t *codes = (int8_t *)scratch + codes_offset(self);
    float multipliers[Q8_PACK_GROUP];
    Q8_TRY(measure_group(self, group, floats, multipliers, err));
    const q8_matrix_part rows = part_at(self, group, 0);
    for (size_t i = 0; i < rows.rows; i++) {
        const q8_symmetric symmetric =
            q8_symmetric_for(self->max_abs ? q8_first_float(self->max_abs) : multipliers[i]);
        multipliers[i] = symmetric.multiplier;
        if (!self->max_abs)
            self->out->qparams.scale[rows.row + i] = symmetric.scale;
    }
    EACH_PART (part) {
        if (part.columns < self->k)
            Q8_TRY(read_part(self, part, floats, err));
        for (size_t i = 0; i < part.rows; i++)
            self->isa->vector->prepare(floats + i * part.columns, part.columns, multipliers[i],
                                       codes + i * self->k + part.column);
    }
    q8_pack_group_rows(self->out->packed, group, codes, (char *)scratch + rest_offset(self));
    return Q8_OK;
}

static q8_status keep_group(const packing *self, size_t group, void *scratch, q8_error *err)
{
    EACH_PART (part) {
        Q8_TRY(read_part(self, part, scratch, err));
        if (!isfinite(self->isa->vector->max_abs(scratch, part.rows * part.columns)))
            return refuse_not_finite(err);
        q8_pack_floats(self->out->packed, part, scratch);
    }
    return Q8_OK;
}

/* Replaces `*values` by each row's largest magnitude. */
static q8_status plan_row_peaks(q8_node *node, packing self, const q8_tensor **values,
                                q8_error *err)
{
    *values = self.out =
        q8_plan_tensor(node, Q8_FLOAT32, &(q8_shape){1, {self.n}}, Q8_TEMPORARY, err);
    Q8_TRY_ALLOC(self.out, err);
    const q8_pass pass = {.run = measure_groups,
                          Q8_COPY_OF(self),
                          .tiles = q8_ceil_div(self.n, Q8_PACK_GROUP),
                          .cost_ns = converting_ns(&self),
                          .scratch_bytes = codes_offset(&self)};
    return q8_plan_pass(node, &pass, err);
}

/* ---- Packing ---- */

static q8_status fill_groups(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    const packing *self = context;
    const q8_tensor *in = self->in;
    q8_packed *packed = self->out->packed;
    const float *max_abs = self->max_abs ? self->max_abs->data : NULL;
    for (size_t group = begin; group < end; group++) {
        if (is_read_in_parts(self))
            Q8_TRY((self->out->dtype == Q8_FLOAT32 ? keep_group : quantize_group)(self, group,
                                                                                  scratch, err));
        else if (self->indices)
            self->format->pack_gathered_group(packed, group, in->packed, self->indices->data,
                                              scratch);
        else if (in->dtype != Q8_FLOAT32)
            q8_pack_group(packed, group, in->data, scratch);
        else if (!q8_pack_float_group(packed, group, in->data, max_abs, self->out->qparams.scale,
                                      scratch))
            return refuse_not_finite(err);
    }
    return Q8_OK;
}

static q8_status finish(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    const packing *self = context;
    q8_packed_finish(self->out->packed);
    return Q8_OK;
}

static q8_status plan_passes(q8_node *node, packing *self, int output, q8_error *err)
{
    /* Each row takes memory in every precision, so that the limits bound rows without values. */
    const size_t bytes = q8_max(self->format->packed_bytes(node->isa, self->n, self->k),
                                q8_size_mul(self->n, sizeof(float)));
    self->out->is_packed = true;
    Q8_TRY(q8_plan_buffer(node, &self->out->packed, q8_max(bytes, Q8_ALIGNMENT), output, err));
    node->work = q8_size_add(node->work, q8_shape_extent(&self->out->shape));
    const q8_pass phases[] = {
        {.run = start, Q8_COPY_OF(*self), .tiles = 1},
        {.run = fill_groups,
         Q8_COPY_OF(*self),
         .tiles = q8_ceil_div(self->n, Q8_PACK_GROUP),
         .cost_ns = is_read_in_parts(self) ? converting_ns(self) : bytes / 2,
         .scratch_bytes =
             (is_read_in_parts(self) ? rest_offset(self) : 0) + q8_pack_scratch_bytes(self->k)},
        {.run = finish, Q8_COPY_OF(*self), .tiles = 1},
    };
    for (size_t i = 0; i < Q8_LENGTH(phases); i++)
        Q8_TRY(q8_plan_pass(node, &phases[i], err));
    return Q8_OK;
}

static q8_status plan_new_scales(q8_node *node, packing *self, q8_scaling scaling, int output,
                                 q8_error *err)
{
    if (scaling == Q8_SCALE_TENSOR) {
        const q8_tensor *values = self->in;
        if (is_read_in_parts(self))
            Q8_TRY(plan_row_peaks(node, *self, &values, err));
        self->max_abs = q8_plan_max_abs(node, values, Q8_NO_AXIS, Q8_TEMPORARY, err);
        Q8_TRY_ALLOC(self->max_abs, err);
    }
    q8_qparams *params = &self->out->qparams;
    params->scale_count = self->max_abs ? 1 : self->n;
    return q8_plan_buffer(node, &params->scale, q8_size_mul(params->scale_count, sizeof(float)),
                          output, err);
}

static q8_status plan_row_qparams(q8_node *node, const packing *self, int row_axes, int output,
                                  q8_error *err)
{
    const q8_tensor *in = self->in;
    q8_picking rows;
    if (q8_plan_bind_axis(node, &in, 0, err) != Q8_OK ||
        q8_pick_rows(in, row_axes, &rows, err) != Q8_OK)
        return q8_fail_in(err, "weight");
    Q8_TRY(q8_check_zero_points(node, "weight", self->in, err));
    return q8_plan_qparams(node, &in->qparams, &rows, &self->out->qparams, output, err);
}

static q8_precision precision_for(const q8_node *node, const q8_tensor *weight)
{
    const q8_arg *named = q8_op_arg(node, "precision");
    return named && named->is_given ? (q8_precision)named->word : weight->precision;
}

q8_status q8_plan_packing(q8_node *node, q8_arg_kind kind, const q8_tensor *in, q8_scaling scaling,
                          int output, q8_tensor **out, q8_error *err)
{
    if (in->dtype == Q8_INT32)
        return q8_fail(err, Q8_ETYPE, "weight: is int32; expected float32, int8 or uint8");
    if (in->shape.rank == 0)
        return q8_fail(err, Q8_ESHAPE, "weight: is a single number; expected [outputs, inputs]");
    const q8_precision precision =
        kind == Q8_ARG_FILTER ? Q8_PRECISION_INT8 : precision_for(node, in);
    if (in->dtype != Q8_FLOAT32 && precision != in->precision)
        return q8_fail(
            err, Q8_EINVAL,
            "precision: %s needs a float weight, but this one is already quantized, as %s",
            q8_word_name(q8_precision_words, (int)precision),
            q8_word_name(q8_precision_words, (int)in->precision));
    Q8_TRY(q8_plan_unpacked(node, &in, err));
    const int row_axes = kind == Q8_ARG_FILTER ? 1 : in->shape.rank - 1;
    packing self = {
        .isa = node->isa,
        .in = in,
        .n = q8_shape_product(&in->shape, 0, row_axes),
        .k = q8_shape_product(&in->shape, row_axes, in->shape.rank),
        .format = q8_weight_formats[precision],
    };
    const bool is_float = in->dtype == Q8_FLOAT32;
    const q8_shape matrix = {2, {self.n, self.k}};
    *out = self.out = q8_plan_header(node, is_float ? self.format->dtype : in->dtype,
                                     kind == Q8_ARG_FILTER ? &in->shape : &matrix, err);
    Q8_TRY_ALLOC(self.out, err);
    self.out->precision = precision;
    if (!is_float)
        Q8_TRY(plan_row_qparams(node, &self, row_axes, output, err));
    else if (self.out->dtype != Q8_FLOAT32)
        Q8_TRY(plan_new_scales(node, &self, scaling, output, err));
    return plan_passes(node, &self, output, err);
}

q8_status q8_plan_packed(q8_node *node, q8_arg_kind kind, const q8_tensor **weight, q8_error *err)
{
    const q8_tensor *in = *weight;
    /* Whatever is packed has axis 0 as its rows. */
    if (in->is_packed &&
        (kind == Q8_ARG_FILTER ? in->precision == Q8_PRECISION_INT8
                               : in->shape.rank == 2 && precision_for(node, in) == in->precision))
        return Q8_OK;
    q8_tensor *out = NULL;
    Q8_TRY(q8_plan_packing(node, kind, in, Q8_SCALE_ROWS, Q8_TEMPORARY, &out, err));
    *weight = out;
    return Q8_OK;
}

q8_status q8_plan_gathered(q8_node *node, const q8_tensor **weight, const q8_tensor *indices,
                           q8_error *err)
{
    const q8_tensor *in = *weight;
    Q8_TRY(q8_check_indices(node, indices, in->shape.dims[0], err));
    const q8_picking rows = q8_pick_indices(indices);
    packing self = {node->isa,
                    in,
                    indices,
                    .n = rows.count,
                    .k = in->shape.dims[1],
                    .format = q8_weight_formats[in->precision]};
    self.out = q8_plan_header(node, in->dtype, &(q8_shape){2, {self.n, self.k}}, err);
    Q8_TRY_ALLOC(self.out, err);
    *weight = self.out;
    self.out->precision = in->precision;
    Q8_TRY(q8_plan_qparams(node, &in->qparams, &rows, &self.out->qparams, Q8_TEMPORARY, err));
    return plan_passes(node, &self, Q8_TEMPORARY, err);
}
