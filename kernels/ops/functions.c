/* Functions of one value that a layer cannot have as its activation. */
#include "kernels/op_support/plan.h"
#include "kernels/ops/table.h"

enum { INPUT };

static q8_status evaluate(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const q8_node *node = context;
    node->isa->vector->evaluate((q8_function)node->op->variant,
                                q8_address_at(node->args[INPUT].tensor, begin), end - begin,
                                q8_address_at(node->outputs[0], begin));
    return Q8_OK;
}

static q8_status plan_function(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &input->shape, err));
    node->stacking = Q8_STACK_ROWS;
    return q8_plan_elementwise(node, evaluate, q8_tensor_count(input), err);
}

static const q8_arg_def function_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {0},
};

#define FUNCTION(word, function, text)                                                \
    {                                                                                 \
        .name = (word), .help = (text), .args = function_args, .outputs = {"output"}, \
        .keeps_shape = true, .variant = (function), .plan = plan_function             \
    }

const q8_op_def q8_op_abs = FUNCTION("abs", Q8_ABS, "The magnitude of each value.");
const q8_op_def q8_op_exp = FUNCTION("exp", Q8_EXP, "The exponential of each value.");
const q8_op_def q8_op_log = FUNCTION("log", Q8_LOG, "The natural logarithm of each value.");
const q8_op_def q8_op_sqrt = FUNCTION("sqrt", Q8_SQRT, "The square root of each value.");
const q8_op_def q8_op_erf = FUNCTION("erf", Q8_ERF, "The error function of each value.");
const q8_op_def q8_op_softplus =
    FUNCTION("softplus", Q8_SOFTPLUS, "log(1 + exp(x)) of each value.");
