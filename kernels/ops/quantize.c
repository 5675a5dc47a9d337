/* quantize and dequantize, real and simulated. */
#include "kernels/op_support/choice.h"
#include "kernels/op_support/convert.h"
#include "kernels/ops/table.h"

/* dequantize has no dtype, so the three that place parameters are found from the first of them. */
enum { INPUT, DTYPE, PARAMETERS };
enum { DEQUANTIZE_PARAMETERS = 1 };
enum { SCALE, ZERO_POINT, AXIS };

enum { SCALES = Q8_ARG_FINITE | Q8_ARG_POSITIVE };

typedef struct {
    const q8_node *node;
    const q8_tensor *input; /* with the parameters to apply */
} mapping;

/* Replaces `*input` by a view that has the arguments `scale`, `zero_point` and `axis`. */
static q8_status place_parameters(q8_node *node, int first, const q8_tensor **input, q8_error *err)
{
    const q8_shape *shape = &(*input)->shape;
    const q8_arg *args = &node->args[first];
    int axis;
    Q8_TRY(q8_given_axis(&args[AXIS], shape, &axis, err));
    for (int i = SCALE; i <= ZERO_POINT; i++) {
        const q8_tensor *values = args[i].tensor;
        if (values && (!q8_shape_is_vector(&values->shape) ||
                       (q8_tensor_count(values) == 0 && q8_shape_count(shape) > 0)))
            return q8_fail(err, Q8_EINVAL, "%s: has shape %s; expected one value, or a list",
                           node->op->args[first + i].name, q8_shape_print(&values->shape).text);
    }
    q8_tensor *view = q8_plan_view(node, *input, args[SCALE].tensor, args[ZERO_POINT].tensor, err);
    Q8_TRY_ALLOC(view, err);
    *input = view;
    q8_qparams *params = &view->qparams;
    if (args[AXIS].tensor)
        params->axis = q8_first_int(args[AXIS].tensor);
    Q8_TRY(q8_qparams_bind_axis(params, shape, Q8_NO_AXIS, err));
    const bool has_free_rows = !q8_qparams_per_axis(params) || params->axis > 0;
    node->stacking = has_free_rows && !node->chose_scale ? Q8_STACK_ROWS : Q8_STACK_NEVER;
    return Q8_OK;
}

static q8_status plan_mapping(q8_node *node, q8_tiles_fn *run, const q8_tensor *input,
                              size_t sweeps, q8_error *err)
{
    const size_t count = q8_tensor_count(node->outputs[0]);
    mapping self = {node, input};
    const q8_pass pass = {.run = run,
                          Q8_COPY_OF(self),
                          .tiles = count,
                          .cost_ns = q8_stream_ns(q8_size_mul(count, sweeps))};
    return q8_plan_pass(node, &pass, err);
}

static q8_status quantize(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const mapping *self = context;
    const q8_tensor *out = self->node->outputs[0];
    q8_quantize_range(self->node->isa, self->input, begin, end, out->dtype,
                      q8_address_at(out, begin));
    return Q8_OK;
}

/* Supplies the arguments `scale` and `zero_point` from the data. */
static q8_status plan_chosen_parameters(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    q8_arg *args = &node->args[PARAMETERS];
    if (args[ZERO_POINT].is_given)
        return q8_fail(err, Q8_EMISSING,
                       "scale: is required with zero_point; leave out both to have them chosen");
    q8_choice choice = {.dtype = (q8_dtype)node->args[DTYPE].word};
    Q8_TRY(q8_given_axis(&args[AXIS], &input->shape, &choice.axis, err));
    const q8_shape shape = q8_choice_shape(&input->shape, choice.axis);
    choice.scale = q8_plan_tensor(node, Q8_FLOAT32, &shape, Q8_TEMPORARY, err);
    choice.zero_point = q8_plan_tensor(node, Q8_INT32, &shape, Q8_TEMPORARY, err);
    Q8_TRY_ALLOC(choice.scale && choice.zero_point, err);
    args[SCALE].tensor = choice.scale;
    args[ZERO_POINT].tensor = choice.zero_point;
    return q8_plan_choice(node, input, &choice, err);
}

static q8_status plan_quantize(q8_node *node, q8_error *err)
{
    node->chose_scale = !node->args[PARAMETERS + SCALE].is_given;
    if (node->chose_scale)
        Q8_TRY(plan_chosen_parameters(node, err));
    const q8_tensor *input = node->args[INPUT].tensor;
    Q8_TRY(place_parameters(node, PARAMETERS, &input, err));
    const q8_dtype dtype = (q8_dtype)node->args[DTYPE].word;
    Q8_TRY(q8_plan_output(node, 0, dtype, &input->shape, err));
    Q8_TRY(q8_plan_qparams(node, &input->qparams, NULL, &node->outputs[0]->qparams, 0, err));
    const bool is_slow = q8_qparams_per_axis(&input->qparams) || dtype == Q8_INT32;
    return plan_mapping(node, quantize, input, is_slow ? 3 : 1, err);
}

static const q8_arg_def quantize_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape; NaN counts as 0."),
    {"dtype", Q8_ARG_WORD, Q8_ARG_REQUIRED, q8_integer_dtype_words,
     .help = "The type of the codes."},
    {"scale", Q8_ARG_FLOATS, SCALES,
     .help = "One value, or one per index of axis; without it, choose_qparams supplies it and the "
             "zero point."},
    {"zero_point", Q8_ARG_INTEGERS, Q8_DEFAULT_INT(0),
     .help = "One value, or one per index of axis."},
    {"axis", Q8_ARG_SIZES, Q8_ARG_SINGLE, .help = "The axis that the parameters lie along."},
    {0},
};

const q8_op_def q8_op_quantize = {
    .name = "quantize",
    .help = "Saturated round(x / scale) + zero_point, with the parameters attached.",
    .args = quantize_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .role = Q8_ROLE_ODD,
    .gives = Q8_GIVES_CODES,
    .plan = plan_quantize,
};

static q8_status plan_dequantize(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    if (input->dtype == Q8_FLOAT32 && node->args[DEQUANTIZE_PARAMETERS + SCALE].is_given)
        Q8_TRY(q8_plan_integers(node, "input", &input, Q8_INT32, err));
    Q8_TRY(place_parameters(node, DEQUANTIZE_PARAMETERS, &input, err));
    /* An empty axis has no scales to carry. */
    if (input->qparams.scale_count == 0 && q8_tensor_count(input) > 0)
        return q8_fail(err, Q8_EMISSING, "scale: is required, since input has none attached");
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &input->shape, err));
    return q8_plan_dequantize(node, input, node->outputs[0], err);
}

static const q8_arg_def dequantize_args[] = {
    {"input", Q8_ARG_TENSOR, Q8_ARG_REQUIRED | Q8_ARG_DATA | Q8_ARG_CODES,
     .help = "Integer codes of any shape."},
    {"scale", Q8_ARG_FLOATS, SCALES,
     .help = "One value, or one per index of axis, in place of the input's own."},
    {"zero_point", Q8_ARG_INTEGERS, .help = "Likewise."},
    {"axis", Q8_ARG_SIZES, Q8_ARG_SINGLE, .help = "The axis that the parameters lie along."},
    {0},
};

const q8_op_def q8_op_dequantize = {
    .name = "dequantize",
    .help = "(q - zero_point) * scale, in float32.",
    .args = dequantize_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .role = Q8_ROLE_ODD,
    .plan = plan_dequantize,
};

static q8_status simulate_quantize(void *context, size_t begin, size_t end, void *scratch,
                                   q8_error *err)
{
    (void)scratch, (void)err;
    const mapping *self = context;
    const q8_node *node = self->node;
    const q8_dtype dtype = (q8_dtype)node->args[DTYPE].word;
    int32_t codes[2048];
    for (size_t at = begin; at < end; at += Q8_LENGTH(codes)) {
        const size_t stop = q8_min(at + Q8_LENGTH(codes), end);
        q8_quantize_range(node->isa, self->input, at, stop, dtype, codes);
        node->isa->vector->dequantize(codes, stop - at, 1.0F, 0, dtype,
                                      q8_address_at(node->outputs[0], at));
    }
    return Q8_OK;
}

static q8_status simulate_dequantize(void *context, size_t begin, size_t end, void *scratch,
                                     q8_error *err)
{
    (void)scratch, (void)err;
    const mapping *self = context;
    const q8_node *node = self->node;
    q8_qparams_span span;
    for (size_t at = begin; at < end; at += span.length) {
        q8_span_of(self->input, at, end, &span);
        const float *in = q8_address_at(node->args[INPUT].tensor, at);
        float *out = q8_address_at(node->outputs[0], at);
        for (size_t i = 0, j = 0; i < span.length; i++, j += span.stride)
            out[i] = (float)((double)in[i] - span.zero_point[j]) * span.scale[j];
        q8_canonicalize_nans(node->isa, out, span.length);
    }
    return Q8_OK;
}

static q8_status plan_simulation(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    Q8_TRY(place_parameters(node, PARAMETERS, &input, err));
    if (node->args[DTYPE].word == Q8_FLOAT32)
        return q8_plan_output_view(node, &input->shape, err);
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &input->shape, err));
    const bool quantizes = node->op == &q8_op_simulated_quantize;
    return plan_mapping(node, quantizes ? simulate_quantize : simulate_dequantize, input, 4, err);
}

/* The digits are TVM's codes. */
static const q8_word simulated_dtype_words[] = {
    {"disable", Q8_FLOAT32}, {"int8", Q8_INT8},    {"uint8", Q8_UINT8},  {"int32", Q8_INT32},
    {"qint8", Q8_INT8},      {"quint8", Q8_UINT8}, {"qint32", Q8_INT32}, {"0", Q8_FLOAT32},
    {"1", Q8_INT8},          {"2", Q8_UINT8},      {"3", Q8_INT32},      {0},
};

static const q8_arg_def simulation_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {"dtype", Q8_ARG_WORD, Q8_ARG_REQUIRED, simulated_dtype_words,
     .help =
         "The type to simulate, or TVM's code 0 to 3 for it; disable passes the input through."},
    {"scale", Q8_ARG_FLOATS, SCALES, Q8_DEFAULT_FLOAT(1),
     .help = "One value, or one per index of axis."},
    {"zero_point", Q8_ARG_INTEGERS, Q8_DEFAULT_INT(0), .help = "Likewise."},
    {"axis", Q8_ARG_SIZES, Q8_ARG_SINGLE, Q8_DEFAULT_INT(-1),
     .help = "The axis that the parameters lie along."},
    {0},
};

const q8_op_def q8_op_simulated_quantize = {
    .name = "simulated_quantize",
    .help = "The codes that quantize gives, as float32.",
    .args = simulation_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_simulation,
};

const q8_op_def q8_op_simulated_dequantize = {
    .name = "simulated_dequantize",
    .help = "What dequantize gives, for codes held as float32.",
    .args = simulation_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_simulation,
};
