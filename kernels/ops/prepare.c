/* intgemm's operators for preparing the operands of fully_connected by hand. */
#include "kernels/gemm/gemm.h"
#include "kernels/op_support/convert.h"
#include "kernels/op_support/extremes.h"
#include "kernels/op_support/packing.h"
#include "kernels/ops/table.h"

enum { INPUT, MAXABS, ALREADY_QUANTIZED };
enum { WEIGHT, INDICES };

enum { MAGNITUDE = Q8_ARG_SINGLE | Q8_ARG_FINITE | Q8_ARG_NOT_NEGATIVE };

static q8_status plan_maxabsolute(q8_node *node, q8_error *err)
{
    node->outputs[0] = q8_plan_max_abs(node, node->args[INPUT].tensor, Q8_NO_AXIS, 0, err);
    return node->outputs[0] ? Q8_OK : q8_failure(err);
}

static const q8_arg_def maxabsolute_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {0},
};

const q8_op_def q8_op_maxabsolute = {
    .name = "maxabsolute",
    .help = "The largest magnitude, with shape [1]: 0 when empty, NaN if any value is.",
    .args = maxabsolute_args,
    .outputs = {"output"},
    .is_measurement = true,
    .plan = plan_maxabsolute,
};

static q8_status prepare(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const q8_node *node = context;
    const q8_symmetric symmetric = q8_symmetric_for(q8_first_float(node->args[MAXABS].tensor));
    node->isa->vector->prepare(q8_address_at(node->args[INPUT].tensor, begin), end - begin,
                               symmetric.multiplier, q8_address_at(node->outputs[0], begin));
    return Q8_OK;
}

static q8_status plan_codes(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    Q8_TRY(q8_plan_output(node, 0, Q8_INT8, &input->shape, err));
    return q8_plan_elementwise(node, prepare, q8_stream_ns(q8_tensor_count(input)), err);
}

static q8_status plan_prepare_data(q8_node *node, q8_error *err)
{
    node->stacking = Q8_STACK_ROWS;
    return plan_codes(node, err);
}

static const q8_arg_def prepare_data_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {"maxabs", Q8_ARG_FLOATS, Q8_ARG_REQUIRED | MAGNITUDE,
     .help = "The magnitude that becomes 127."},
    {0},
};

const q8_op_def q8_op_prepare_data = {
    .name = "prepare_data",
    .help = "Quantizes to plain int8 in -127..127, with no scale attached.",
    .args = prepare_data_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .gives = Q8_GIVES_CODES,
    .plan = plan_prepare_data,
};

static q8_status plan_quantized_weight(q8_node *node, q8_error *err)
{
    const q8_tensor *weight = node->args[WEIGHT].tensor;
    Q8_TRY_IN(q8_plan_bind_axis(node, &weight, 0, err), err, "weight");
    const q8_qparams *params = &weight->qparams;
    Q8_TRY(q8_plan_integers(node, "weight", &weight, Q8_INT8, err));
    Q8_TRY(q8_plan_output(node, 0, Q8_INT8, &weight->shape, err));
    Q8_TRY(q8_plan_qparams(node, params, NULL, &node->outputs[0]->qparams, 0, err));
    return q8_plan_copy(node, weight, node->outputs[0], err);
}

/*
 * The result is row-major. Whoever uses it as a weight packs it, and a stored model does so once.
 */
static q8_status plan_prepare_weight(q8_node *node, q8_error *err)
{
    q8_arg *args = node->args;
    if (args[ALREADY_QUANTIZED].word && args[MAXABS].is_given)
        return q8_fail(err, Q8_EINVAL, "maxabs: has no effect when already_quantized is true");
    if (args[ALREADY_QUANTIZED].word)
        return plan_quantized_weight(node, err);
    if (!args[MAXABS].is_given)
        return q8_fail(err, Q8_EMISSING, "maxabs: is required unless already_quantized is true");
    Q8_TRY(q8_plan_floats(node, "weight", &args[WEIGHT].tensor, 0, err));
    Q8_TRY(q8_check_values(node, "weight", args[WEIGHT].tensor, Q8_ARG_FINITE, err));
    return plan_codes(node, err);
}

static const q8_arg_def prepare_weight_args[] = {
    {"weight", Q8_ARG_TENSOR, Q8_ARG_REQUIRED, .help = "Finite floats, or int8 codes."},
    {"maxabs", Q8_ARG_FLOATS, MAGNITUDE, .help = "The magnitude that becomes 127."},
    {"already_quantized", Q8_ARG_WORD, .words = q8_flag_words, .default_text = "false",
     .help = "Takes the codes as they are, in place of maxabs."},
    {0},
};

const q8_op_def q8_op_prepare_weight = {
    .name = "prepare_weight",
    .help = "Makes an int8 weight of the same shape, with a scale only if it came with one.",
    .args = prepare_weight_args,
    .outputs = {"output"},
    .gives = Q8_GIVES_CODES,
    .plan = plan_prepare_weight,
};

static q8_status take_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const q8_node *node = context;
    const q8_tensor *weight = node->args[WEIGHT].tensor;
    const int32_t *indices = node->args[INDICES].tensor->data;
    for (size_t i = begin; i < end; i++)
        q8_unpack_rows(weight->packed, (size_t)indices[i], 1,
                       q8_address_at(node->outputs[0], i * weight->shape.dims[1]));
    return Q8_OK;
}

static q8_status plan_take_weight(q8_node *node, q8_error *err)
{
    const q8_tensor *weight = node->args[WEIGHT].tensor;
    const q8_tensor *indices = node->args[INDICES].tensor;
    Q8_TRY(q8_tensor_check_unrotated(weight, "weight", err));
    Q8_TRY(q8_check_indices(node, indices, weight->shape.dims[0], err));
    const q8_picking rows = q8_pick_indices(indices);
    const q8_shape shape = {2, {rows.count, weight->shape.dims[1]}};
    Q8_TRY(q8_plan_output(node, 0, weight->dtype, &shape, err));
    Q8_TRY(q8_plan_qparams(node, &weight->qparams, &rows, &node->outputs[0]->qparams, 0, err));
    const q8_pass pass = {
        .run = take_rows, .context = node, .tiles = rows.count, .cost_ns = q8_shape_extent(&shape)};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def take_weight_args[] = {
    {"weight", Q8_ARG_WEIGHT, Q8_ARG_REQUIRED,
     .help = "A prepared weight; all axes but the last fold into its rows."},
    {"indices", Q8_ARG_INTEGERS, Q8_ARG_REQUIRED,
     .help = "The rows to take: any count, any order, repeats allowed."},
    Q8_TABLE_PRECISION_ARG,
    {0},
};

const q8_op_def q8_op_take_weight = {
    .name = "take_weight",
    .help = "Some rows of a prepared weight: codes with their scales, or floats in the precision "
            "float32.",
    .args = take_weight_args,
    .outputs = {"output"},
    .gives = Q8_GIVES_WEIGHT,
    .plan = plan_take_weight,
};
