#include "kernels/op_support/product.h"

#include "kernels/op_support/convert.h"
#include "kernels/op_support/packing.h"

static q8_status plan_input(q8_node *node, q8_product *product, int row_axes, q8_error *err)
{
    const q8_tensor *input = node->args[Q8_PRODUCT_INPUT].tensor;
    if (input->dtype == Q8_INT32 && product->result.dtype == Q8_INT32)
        return q8_fail(err, Q8_ETYPE,
                       "input: is int32; out_type int32 needs int8, uint8 or float32");
    if (input->dtype == Q8_INT32 || !product->format->takes_codes)
        Q8_TRY(q8_plan_floats(node, "input", &input, Q8_NO_AXIS, err));
    product->input = input;
    product->input_qparams = &input->qparams;
    Q8_TRY(q8_check_zero_points(node, "input", input, err));
    if (!q8_qparams_per_axis(&input->qparams))
        return Q8_OK;

    q8_picking rows;
    if (q8_plan_bind_axis(node, &input, Q8_NO_AXIS, err) != Q8_OK ||
        q8_pick_rows(input, row_axes, &rows, err) != Q8_OK)
        return q8_fail_in(err, "input");
    if (rows.count == q8_qparams_channels(&input->qparams))
        return Q8_OK;
    q8_qparams *per_row = q8_alloc(node->arena, sizeof *per_row, err);
    Q8_TRY_ALLOC(per_row, err);
    product->input_qparams = per_row;
    return q8_plan_qparams(node, &input->qparams, &rows, per_row, Q8_TEMPORARY, err);
}

static bool has_scaled_operand(const q8_node *node)
{
    const q8_tensor *input = node->args[Q8_PRODUCT_INPUT].tensor;
    const q8_arg *weight = &node->args[Q8_PRODUCT_WEIGHT];
    return input->dtype == Q8_FLOAT32 || input->qparams.scale_count || weight->was_float ||
           weight->tensor->qparams.scale_count;
}

static q8_status plan_gathered_bias(q8_node *node, const q8_tensor **bias, const q8_tensor *indices,
                                    q8_error *err)
{
    const q8_tensor *all = *bias;
    q8_tensor *some = q8_plan_header(node, all->dtype, &indices->shape, err);
    Q8_TRY_ALLOC(some, err);
    *bias = some;
    return q8_plan_pick(node, &all->data, q8_pick_indices(indices), &some->data, Q8_TEMPORARY, err);
}

static q8_status refuse_bias(const q8_tensor *bias, const q8_shape *weight, q8_error *err)
{
    const bool fits_transpose = weight->rank == 2 && q8_shape_is_vector(&bias->shape) &&
                                q8_tensor_count(bias) == weight->dims[1];
    return q8_fail(err, Q8_ESHAPE, "bias: has shape %s; expected [%zu], one per row of weight%s",
                   q8_shape_print(&bias->shape).text, weight->dims[0],
                   fits_transpose ? "; store an [in, out] weight with weight_layout=in_out" : "");
}

static q8_status plan_bias(q8_node *node, q8_product *product, const q8_tensor *bias, q8_error *err)
{
    const q8_arg *weight = &node->args[Q8_PRODUCT_WEIGHT];
    const size_t outputs = weight->tensor->shape.dims[0];
    if (!q8_shape_is_vector(&bias->shape) || q8_tensor_count(bias) != outputs)
        return refuse_bias(bias, &weight->tensor->shape, err);

    const bool is_real =
        weight->was_float || !product->format->takes_codes || !q8_tensor_is_plain_integer(bias);
    if (is_real)
        Q8_TRY(q8_plan_floats(node, "bias", &bias, Q8_NO_AXIS, err));
    else if (product->input->dtype == Q8_FLOAT32)
        return q8_fail(err, Q8_ETYPE,
                       "bias: plain integers are in accumulator units, which change with each row "
                       "of a float input; send the bias as float32, or with a scale");

    const bool is_accumulated =
        !is_real || (product->result.dtype == Q8_INT32 && !has_scaled_operand(node));
    if (is_accumulated)
        Q8_TRY(q8_plan_integers(node, "bias", &bias, Q8_INT32, err));
    if (product->indices)
        Q8_TRY(plan_gathered_bias(node, &bias, product->indices, err));
    *(is_accumulated ? &product->accumulator_bias : &product->bias) = bias;
    return Q8_OK;
}

q8_status q8_plan_operands(q8_node *node, q8_product *product, int row_axes, q8_error *err)
{
    if (product->result.dtype == Q8_INT32 && (product->scale || product->result.activation))
        return q8_fail(err, Q8_EINVAL, "%s: cannot apply to out_type int32, which is the exact sum",
                       product->scale ? "scale" : "activation");
    product->weight = node->args[Q8_PRODUCT_WEIGHT].tensor;
    product->format = q8_weight_formats[product->weight->precision];
    if (product->result.activation == Q8_GELU && product->format->rotates)
        product->result.activation = Q8_FUSED_GELU;
    product->tuning = product->format->tuning(node->isa);
    if (product->result.dtype == Q8_INT32 && !product->format->quantizes)
        return q8_fail(err, Q8_EINVAL,
                       "out_type: int32 is the sum of quantized values, which precision float32 "
                       "does not have");
    Q8_TRY(plan_input(node, product, row_axes, err));
    if (product->indices)
        Q8_TRY(q8_plan_gathered(node, &product->weight, product->indices, err));
    const q8_shape *shape = &product->weight->shape;
    product->n = shape->dims[0];
    product->k = q8_shape_product(shape, 1, shape->rank);
    const q8_tensor *bias = node->args[Q8_PRODUCT_BIAS].tensor;
    return bias ? plan_bias(node, product, bias, err) : Q8_OK;
}

/* A side output that holds `count` floats along the weight's rows, and broadcasts over the rest. */
static q8_status plan_column_side_output(q8_node *node, q8_named_tensor *side_output,
                                         const void *values, size_t count, int rank, q8_error *err)
{
    q8_shape shape = {rank, {count}};
    for (int axis = 1; axis < rank; axis++)
        shape.dims[axis] = 1;
    q8_tensor *tensor = q8_plan_header(node, Q8_FLOAT32, &shape, err);
    Q8_TRY_ALLOC(tensor, err);
    side_output->tensor = tensor;
    return q8_plan_pick(node, values, q8_pick_all(count), &tensor->data, 0, err);
}

static q8_status plan_side_outputs(q8_node *node, q8_product *product, int row_axes, q8_error *err)
{
    static const float one = 1.0F;
    static const float *const no_scale = &one;

    q8_shape shape = node->outputs[0]->shape;
    for (int axis = row_axes; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    product->input_scale = q8_plan_tensor(node, Q8_FLOAT32, &shape, 0, err);
    Q8_TRY_ALLOC(product->input_scale, err);
    q8_named_tensor *side_outputs = node->side_outputs;
    side_outputs[0] = (q8_named_tensor){"input_scale", product->input_scale};

    const int rank = shape.rank - row_axes;
    const q8_qparams *params = &product->weight->qparams;
    const void *scales = params->scale_count ? (const void *)&params->scale : &no_scale;
    side_outputs[1].name = "weight_scale";
    Q8_TRY(plan_column_side_output(node, &side_outputs[1], scales, q8_max(params->scale_count, 1),
                                   rank, err));
    if (!product->bias)
        return Q8_OK;
    side_outputs[2].name = "bias";
    return plan_column_side_output(node, &side_outputs[2], &product->bias->data, product->n, rank,
                                   err);
}

q8_status q8_plan_product_output(q8_node *node, q8_product *product, const q8_shape *shape,
                                 int row_axes, q8_error *err)
{
    const q8_dtype dtype = product->result.dtype;
    const q8_scale_use use = q8_dtype_size(dtype) == 1 ? Q8_SCALE_REQUIRED : Q8_SCALE_UNUSED;
    Q8_TRY(q8_plan_result(node, &product->result, use, shape, err));
    if (dtype != Q8_INT32 || !has_scaled_operand(node))
        return Q8_OK;
    /* The weight's side outputs have no rows to cut apart. */
    node->stacking = Q8_STACK_NEVER;
    return plan_side_outputs(node, product, row_axes, err);
}

size_t q8_product_ns(const q8_product *product, size_t rows, size_t columns)
{
    const size_t weights = q8_size_mul(columns, product->k);
    const size_t results = q8_size_mul(rows, columns);
    const size_t multiply_ns =
        q8_max(q8_size_mul(rows, weights) / product->tuning.multiply_adds_per_ns,
               weights / product->tuning.weights_per_ns);
    return q8_size_add(multiply_ns, product->result.activation > Q8_RELU ? results : results / 3);
}

q8_gemm_epilogue q8_product_epilogue(const q8_product *product)
{
    return (q8_gemm_epilogue){
        .weight_qparams = product->weight->qparams,
        .accumulator_bias = product->accumulator_bias ? product->accumulator_bias->data : NULL,
        .dtype = product->result.dtype,
        .scale = product->scale ? q8_first_float(product->scale) : 1.0F,
        .bias = product->bias ? product->bias->data : NULL,
        .activation = product->result.activation,
        .out_scale = q8_result_scale(&product->result),
        .out_zero_point = q8_first_int(product->result.zero_point),
    };
}

q8_qparams q8_product_row_qparams(const q8_product *product, size_t first, size_t count)
{
    q8_qparams params = *product->input_qparams;
    params.axis = 0;
    if (params.scale_count > 1) {
        params.scale += first;
        params.scale_count = count;
    }
    if (params.zero_point_count > 1) {
        params.zero_point += first;
        params.zero_point_count = count;
    }
    return params;
}

q8_status q8_product_overflow(q8_error *err)
{
    return q8_fail(err, Q8_EOVERFLOW, "out_type: a result does not fit in int32; ask for float32");
}
