/* The four operations of arithmetic, with NumPy's broadcasting. */
#include "kernels/op_support/broadcast.h"
#include "kernels/ops/table.h"

enum { INPUT, OTHER, OPERANDS };

static void combine_run(const q8_node *node, const q8_broadcast *operands, size_t n, float *out)
{
    node->isa->vector->combine((q8_combination)node->op->variant, operands[INPUT], operands[OTHER],
                               n, out);
}

static q8_status broadcast_shapes(const q8_shape *input, const q8_shape *other, q8_shape *shape,
                                  q8_error *err)
{
    *shape = (q8_shape){.rank = input->rank > other->rank ? input->rank : other->rank};
    for (int from_end = 0; from_end < shape->rank; from_end++) {
        const size_t a = q8_length_from_end(input, from_end);
        const size_t b = q8_length_from_end(other, from_end);
        if (a != b && a != 1 && b != 1)
            return q8_fail(err, Q8_ESHAPE,
                           "other: has shape %s, but input has shape %s; counted from the last "
                           "axis, their lengths must be equal or 1",
                           q8_shape_print(other).text, q8_shape_print(input).text);
        shape->dims[shape->rank - 1 - from_end] = a == 1 ? b : a;
    }
    return Q8_OK;
}

/* A constant must serve any number of rows. A call's own operand must have the output's rows: one
 * that is repeated in a call of one row would meet the rows of other calls. */
static bool allows_stacking(const q8_arg *operand, const q8_shape *output)
{
    const q8_shape *shape = &operand->tensor->shape;
    if (operand->is_constant)
        return shape->rank < output->rank || shape->dims[0] == 1;
    return shape->rank == output->rank && shape->dims[0] == output->dims[0];
}

static q8_status plan_arithmetic(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    const q8_tensor *other = node->args[OTHER].tensor;
    q8_shape shape;
    Q8_TRY(broadcast_shapes(&input->shape, &other->shape, &shape, err));
    if (shape.rank && allows_stacking(&node->args[INPUT], &shape) &&
        allows_stacking(&node->args[OTHER], &shape))
        node->stacking = Q8_STACK_ROWS;
    const q8_broadcast_operand operands[] = {{input, input->shape}, {other, other->shape}};
    return q8_plan_broadcast(node, &shape, operands, OPERANDS, combine_run, err);
}

enum { OPERAND = Q8_ARG_REQUIRED | Q8_ARG_DATA | Q8_ARG_OWN_SHAPE | Q8_ARG_BROADCAST };

static const q8_arg_def arithmetic_args[] = {
    {"input", Q8_ARG_FLOATS, OPERAND, .help = "Values of any shape."},
    {"other", Q8_ARG_FLOATS, OPERAND,
     .help = "Counted from the last axis, its lengths equal the input's, or one of the two is 1."},
    {0},
};

#define ARITHMETIC(word, combination, text)                                             \
    {                                                                                   \
        .name = (word), .help = (text), .args = arithmetic_args, .outputs = {"output"}, \
        .variant = (combination), .plan = plan_arithmetic                               \
    }

const q8_op_def q8_op_add = ARITHMETIC("add", Q8_ADD, "input + other, broadcast as in NumPy.");
const q8_op_def q8_op_subtract =
    ARITHMETIC("subtract", Q8_SUBTRACT, "input - other, broadcast as in NumPy.");
const q8_op_def q8_op_multiply =
    ARITHMETIC("multiply", Q8_MULTIPLY, "input * other, broadcast as in NumPy.");
const q8_op_def q8_op_divide =
    ARITHMETIC("divide", Q8_DIVIDE, "input / other, broadcast as in NumPy.");
