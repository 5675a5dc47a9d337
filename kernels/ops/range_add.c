/* MXNet's quantized_elemwise_add, whose operands state their scales as ranges. */
#include <math.h>

#include "kernels/op_support/integer_sum.h"
#include "kernels/ops/table.h"

/* Each minimum is followed by its maximum. */
enum { A, B, A_MIN, A_MAX, B_MIN, B_MAX, MIN_CALIB_RANGE, MAX_CALIB_RANGE };
enum { OUTPUT, MIN, MAX };

typedef struct {
    const q8_node *node;
    q8_addend addends[2];
    q8_integer_sum sum;
} add_state;

static float magnitude(const q8_arg *range)
{
    return fmaxf(fabsf(q8_first_float(range[0].tensor)), fabsf(q8_first_float(range[1].tensor)));
}

/* What one code is worth. It is a float32 scale like any other, unless that would underflow. */
static double step_size(float range_magnitude, q8_dtype dtype)
{
    const float codes = dtype == Q8_INT8 ? 127.5F : dtype == Q8_UINT8 ? 255.5F : (float)INT32_MAX;
    const float step = range_magnitude / codes;
    return isnormal(step) ? step : (double)range_magnitude / codes;
}

static q8_status derive_scales(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)begin, (void)end, (void)scratch;
    add_state *self = context;
    const q8_arg *args = self->node->args;
    q8_tensor *const *outputs = self->node->outputs;
    const float magnitudes[] = {magnitude(&args[A_MIN]), magnitude(&args[B_MIN])};
    const bool is_calibrated = args[MIN_CALIB_RANGE].is_given;
    const float out =
        is_calibrated ? magnitude(&args[MIN_CALIB_RANGE]) : magnitudes[A] + magnitudes[B];
    if (isinf(out))
        return q8_fail(err, Q8_EOVERFLOW,
                       "a_max: the ranges of a and b add up to more than float32 holds");
    *(float *)outputs[MIN]->data =
        is_calibrated ? q8_first_float(args[MIN_CALIB_RANGE].tensor) : 0.0F - out;
    *(float *)outputs[MAX]->data =
        is_calibrated ? q8_first_float(args[MAX_CALIB_RANGE].tensor) : out;

    self->sum.out_scale = out == 0 ? 1 : step_size(out, outputs[OUTPUT]->dtype);
    for (int i = A; i <= B; i++)
        self->addends[i].unit = out == 0 ? 0 : step_size(magnitudes[i], args[i].tensor->dtype);
    return Q8_OK;
}

static q8_status check_arguments(const q8_node *node, q8_error *err)
{
    const q8_arg *args = node->args;
    for (int i = A; i <= B; i++) {
        const q8_tensor *tensor = args[i].tensor;
        const char *name = node->op->args[i].name;
        if (q8_dtype_size(tensor->dtype) != 1)
            return q8_fail(err, Q8_ETYPE, "%s: is %s; expected int8 or uint8", name,
                           q8_dtype_name(tensor->dtype));
        if (!q8_tensor_is_plain_integer(tensor))
            return q8_fail(err, Q8_EINVAL,
                           "%s: has a scale or a zero point, but here its range says what it "
                           "means; use sum for such tensors",
                           name);
    }
    if (args[MIN_CALIB_RANGE].is_given != args[MAX_CALIB_RANGE].is_given)
        return q8_fail(err, Q8_EMISSING, "%s: is required with the other end of that range",
                       args[MIN_CALIB_RANGE].is_given ? "max_calib_range" : "min_calib_range");
    if (!q8_shape_equal(&args[A].tensor->shape, &args[B].tensor->shape))
        return q8_fail(err, Q8_ESHAPE, "b: has shape %s, but a has shape %s",
                       q8_shape_print(&args[B].tensor->shape).text,
                       q8_shape_print(&args[A].tensor->shape).text);
    return Q8_OK;
}

static q8_status plan_add(q8_node *node, q8_error *err)
{
    Q8_TRY(check_arguments(node, err));
    const q8_tensor *a = node->args[A].tensor;
    const q8_dtype common = a->dtype == node->args[B].tensor->dtype ? a->dtype : Q8_INT8;
    const q8_dtype dtype = node->args[MIN_CALIB_RANGE].is_given ? common : Q8_INT32;
    const q8_shape single = q8_vector_shape(1);
    Q8_TRY(q8_plan_output(node, OUTPUT, dtype, &a->shape, err));
    Q8_TRY(q8_plan_output(node, MIN, Q8_FLOAT32, &single, err));
    Q8_TRY(q8_plan_output(node, MAX, Q8_FLOAT32, &single, err));

    add_state *self = q8_alloc(node->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (add_state){.node = node, .sum = {.addends = self->addends, .count = 2}};
    for (int i = A; i <= B; i++)
        self->addends[i].tensor = node->args[i].tensor;
    const q8_pass derive = {.run = derive_scales, .context = self, .tiles = 1};
    Q8_TRY(q8_plan_pass(node, &derive, err));
    return q8_plan_integer_sum(node, &self->sum, err);
}

enum {
    OPERAND = Q8_ARG_REQUIRED | Q8_ARG_DATA,
    BOUND = Q8_ARG_SINGLE | Q8_ARG_FINITE,
    REQUIRED_BOUND = Q8_ARG_REQUIRED | BOUND,
};

static const q8_arg_def add_args[] = {
    {"a", Q8_ARG_TENSOR, OPERAND, .help = "Plain int8 or uint8."},
    {"b", Q8_ARG_TENSOR, OPERAND, .help = "Plain int8 or uint8 of the same shape."},
    {"a_min", Q8_ARG_FLOATS, REQUIRED_BOUND, .help = "The low end of the range of a."},
    {"a_max", Q8_ARG_FLOATS, REQUIRED_BOUND, .help = "The high end of the range of a."},
    {"b_min", Q8_ARG_FLOATS, REQUIRED_BOUND, .help = "The low end of the range of b."},
    {"b_max", Q8_ARG_FLOATS, REQUIRED_BOUND, .help = "The high end of the range of b."},
    {"min_calib_range", Q8_ARG_FLOATS, BOUND,
     .help = "The low end of an 8-bit output's range; without one, the output is int32."},
    {"max_calib_range", Q8_ARG_FLOATS, BOUND, .help = "The high end of that range."},
    {0},
};

const q8_op_def q8_op_quantized_elemwise_add = {
    .name = "quantized_elemwise_add",
    .help = "Adds two 8-bit tensors by MXNet's range rules, saturating.",
    .args = add_args,
    .outputs = {"output", "min", "max"},
    .keeps_shape = true,
    .gives = Q8_GIVES_CODES,
    .plan = plan_add,
};
