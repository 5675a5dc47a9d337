/* Functions of one value whose parameters may differ from column to column. */
#include "kernels/op_support/broadcast.h"
#include "kernels/ops/table.h"

enum { INPUT, PARAMETER };
enum { MIN = PARAMETER, MAX };
enum { VALUE = PARAMETER, MISSING };

/* The operands of `run` are the operator's arguments, in their order. */
static q8_status plan_per_column(q8_node *node, q8_run_fn *run, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    const size_t width = q8_length_from_end(&input->shape, 0);
    q8_broadcast_operand operands[Q8_MOST_OPERANDS] = {{input, input->shape}};
    node->stacking = Q8_STACK_ROWS;
    size_t count = PARAMETER;
    for (; node->op->args[count].name; count++) {
        const q8_tensor *parameter = node->args[count].tensor;
        operands[count].tensor = parameter;
        if (!parameter || q8_tensor_count(parameter) == 1)
            continue;
        if (q8_tensor_count(parameter) != width ||
            q8_length_from_end(&parameter->shape, 0) != width)
            return q8_fail(err, Q8_ESHAPE,
                           "%s: has shape %s; expected one value, or one for each of the input's "
                           "%zu columns",
                           node->op->args[count].name, q8_shape_print(&parameter->shape).text,
                           width);
        operands[count].shape = q8_vector_shape(width);
        if (input->shape.rank < 2)
            node->stacking = Q8_STACK_NEVER;
    }
    return q8_plan_broadcast(node, &input->shape, operands, count, run, err);
}

static void rectify(const q8_node *node, const q8_broadcast *operands, size_t n, float *out)
{
    node->isa->vector->combine((q8_combination)node->op->variant, operands[INPUT],
                               operands[PARAMETER], n, out);
}

static q8_status plan_rectifier(q8_node *node, q8_error *err)
{
    return plan_per_column(node, rectify, err);
}

static const q8_arg_def leaky_relu_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {"slope", Q8_ARG_FLOATS, Q8_ARG_FINITE | Q8_ARG_PER_COLUMN, Q8_DEFAULT_FLOAT(0.01),
     .help = "One value, or one for each column, as in PReLU."},
    {0},
};

const q8_op_def q8_op_leaky_relu = {
    .name = "leaky_relu",
    .help = "Multiplies each negative value by a slope.",
    .args = leaky_relu_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .variant = Q8_LEAK,
    .plan = plan_rectifier,
};

static const q8_arg_def elu_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {"alpha", Q8_ARG_FLOATS, Q8_ARG_SINGLE | Q8_ARG_FINITE, Q8_DEFAULT_FLOAT(1),
     .help = "Very negative values approach -alpha."},
    {0},
};

const q8_op_def q8_op_elu = {
    .name = "elu",
    .help = "Replaces each negative value by alpha * (exp(x) - 1).",
    .args = elu_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .variant = Q8_ELU,
    .plan = plan_rectifier,
};

static void clip(const q8_node *node, const q8_broadcast *operands, size_t n, float *out)
{
    static const float lowest = -INFINITY;
    const q8_vector_kernels *vector = node->isa->vector;
    const q8_broadcast min = operands[MIN].values ? operands[MIN] : (q8_broadcast){&lowest, true};
    vector->combine(Q8_AT_LEAST, operands[INPUT], min, n, out);
    if (operands[MAX].values)
        vector->combine(Q8_AT_MOST, (q8_broadcast){out, false}, operands[MAX], n, out);
}

static q8_status plan_clip(q8_node *node, q8_error *err)
{
    return plan_per_column(node, clip, err);
}

static const q8_arg_def clip_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {"min", Q8_ARG_FLOATS, Q8_ARG_PER_COLUMN,
     .help = "The lower limit: one value, or one for each column."},
    {"max", Q8_ARG_FLOATS, Q8_ARG_PER_COLUMN,
     .help = "The upper limit, likewise. It prevails over a higher min."},
    {0},
};

const q8_op_def q8_op_clip = {
    .name = "clip",
    .help = "Keeps each value within limits; NaN is kept.",
    .args = clip_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_clip,
};

static void impute(const q8_node *node, const q8_broadcast *operands, size_t n, float *out)
{
    const float missing = operands[MISSING].values ? *operands[MISSING].values : NAN;
    node->isa->vector->replace(operands[INPUT].values, n, missing, operands[VALUE], out);
}

static q8_status plan_impute(q8_node *node, q8_error *err)
{
    return plan_per_column(node, impute, err);
}

static const q8_arg_def impute_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {"value", Q8_ARG_FLOATS, Q8_ARG_REQUIRED | Q8_ARG_PER_COLUMN,
     .help = "What replaces a missing value: one value, or one for each column."},
    {"missing", Q8_ARG_FLOATS, Q8_ARG_SINGLE,
     .help = "The value that marks a missing one, if that is not NaN."},
    {0},
};

const q8_op_def q8_op_impute = {
    .name = "impute",
    .help = "Replaces missing values.",
    .args = impute_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_impute,
};
