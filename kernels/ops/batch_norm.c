#include "kernels/op_support/broadcast.h"
#include "kernels/ops/table.h"

enum { INPUT, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, EPSILON };

enum { VALUES, MEANS, FACTORS, SHIFTS, OPERANDS };

typedef struct {
    const q8_node *node;
    const q8_tensor *factors;
} factoring;

static q8_status find_factors(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    static const float one = 1;
    const factoring *self = context;
    const q8_arg *args = self->node->args;
    const q8_vector_kernels *vector = self->node->isa->vector;
    const size_t n = end - begin;
    float *factors = q8_address_at(self->factors, begin);
    const q8_broadcast variance = {q8_address_at(args[RUNNING_VAR].tensor, begin), false};
    const q8_broadcast weight =
        args[WEIGHT].tensor ? (q8_broadcast){q8_address_at(args[WEIGHT].tensor, begin), false}
                            : (q8_broadcast){&one, true};
    vector->combine(Q8_ADD, variance, (q8_broadcast){args[EPSILON].tensor->data, true}, n, factors);
    vector->evaluate(Q8_SQRT, factors, n, factors);
    vector->combine(Q8_DIVIDE, weight, (q8_broadcast){factors, false}, n, factors);
    return Q8_OK;
}

static void normalize(const q8_node *node, const q8_broadcast *operands, size_t n, float *out)
{
    const q8_vector_kernels *vector = node->isa->vector;
    const q8_broadcast so_far = {out, false};
    vector->combine(Q8_SUBTRACT, operands[VALUES], operands[MEANS], n, out);
    vector->combine(Q8_MULTIPLY, so_far, operands[FACTORS], n, out);
    if (operands[SHIFTS].values)
        vector->combine(Q8_ADD, so_far, operands[SHIFTS], n, out);
}

static q8_status check_shapes(const q8_node *node, q8_error *err)
{
    const q8_shape *shape = &node->args[INPUT].tensor->shape;
    if (shape->rank < 2)
        return q8_fail(err, Q8_ESHAPE, "input: has shape %s; expected [rows, channels, ...]",
                       q8_shape_print(shape).text);
    for (int i = WEIGHT; i <= RUNNING_VAR; i++) {
        const q8_tensor *given = node->args[i].tensor;
        if (given &&
            (q8_tensor_count(given) != shape->dims[1] || !q8_shape_is_vector(&given->shape)))
            return q8_fail(err, Q8_ESHAPE,
                           "%s: has shape %s; expected one value for each of the %zu channels on "
                           "axis 1 of the input",
                           node->op->args[i].name, q8_shape_print(&given->shape).text,
                           shape->dims[1]);
    }
    return Q8_OK;
}

static q8_status plan_batch_norm(q8_node *node, q8_error *err)
{
    Q8_TRY(check_shapes(node, err));
    const q8_tensor *input = node->args[INPUT].tensor;
    const size_t count = input->shape.dims[1];
    q8_shape channels = {.rank = input->shape.rank - 1};
    for (int axis = 0; axis < channels.rank; axis++)
        channels.dims[axis] = axis == 0 ? count : 1;

    factoring self = {node, q8_plan_tensor(node, Q8_FLOAT32, &channels, Q8_TEMPORARY, err)};
    Q8_TRY_ALLOC(self.factors, err);
    const q8_pass pass = {.run = find_factors, Q8_COPY_OF(self), .tiles = count, .cost_ns = count};
    Q8_TRY(q8_plan_pass(node, &pass, err));

    node->stacking = Q8_STACK_ROWS;
    const q8_broadcast_operand operands[] = {
        [VALUES] = {input, input->shape},
        [MEANS] = {node->args[RUNNING_MEAN].tensor, channels},
        [FACTORS] = {self.factors, channels},
        [SHIFTS] = {node->args[BIAS].tensor, channels},
    };
    return q8_plan_broadcast(node, &input->shape, operands, OPERANDS, normalize, err);
}

enum { STATISTIC = Q8_ARG_FINITE | Q8_ARG_PER_CHANNEL };

static const q8_arg_def batch_norm_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "[N, C, ...], with the channels on axis 1."),
    {"weight", Q8_ARG_FLOATS, STATISTIC, .help = "[C] factors."},
    {"bias", Q8_ARG_FLOATS, STATISTIC, .help = "[C] values that are added last."},
    {"running_mean", Q8_ARG_FLOATS, STATISTIC | Q8_ARG_REQUIRED, .help = "[C] means."},
    {"running_var", Q8_ARG_FLOATS, STATISTIC | Q8_ARG_REQUIRED | Q8_ARG_NOT_NEGATIVE,
     .help = "[C] variances."},
    {"epsilon", Q8_ARG_FLOATS, Q8_ARG_SINGLE | Q8_ARG_FINITE | Q8_ARG_NOT_NEGATIVE,
     Q8_DEFAULT_FLOAT(1e-5), .help = "Added to each variance."},
    {0},
};

const q8_op_def q8_op_batch_norm = {
    .name = "batch_norm",
    .help = "Normalizes each channel by the statistics that training recorded.",
    .args = batch_norm_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_batch_norm,
};
