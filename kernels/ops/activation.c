/* The activations as operators of their own, and softmax. */
#include "kernels/op_support/plan.h"
#include "kernels/ops/table.h"

enum { INPUT };

typedef struct {
    const q8_node *node;
    q8_activation activation;
} activation_state;

static q8_status activate(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const activation_state *self = context;
    const q8_node *node = self->node;
    node->isa->vector->activate(self->activation, q8_address_at(node->args[INPUT].tensor, begin),
                                end - begin, q8_address_at(node->outputs[0], begin));
    return Q8_OK;
}

static q8_status plan_activation(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    int activation;
    Q8_TRY(q8_word_parse(q8_activation_words, node->op->name, &activation, err));
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &input->shape, err));
    node->stacking = Q8_STACK_ROWS;
    const size_t count = q8_tensor_count(input);
    activation_state self = {node, (q8_activation)activation};
    const q8_pass pass = {.run = activate,
                          Q8_COPY_OF(self),
                          .tiles = count,
                          .cost_ns = activation == Q8_RELU ? q8_stream_ns(count) : count};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def activation_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values of any shape."),
    {0},
};

#define ACTIVATION(word, op_role, text)                                                 \
    {                                                                                   \
        .name = (word), .help = (text), .args = activation_args, .outputs = {"output"}, \
        .keeps_shape = true, .role = (op_role), .plan = plan_activation                 \
    }

const q8_op_def q8_op_relu =
    ACTIVATION("relu", Q8_ROLE_NONE, "max(x, 0) of each value; NaN is kept.");
const q8_op_def q8_op_gelu =
    ACTIVATION("gelu", Q8_ROLE_NONE, "x * (1 + erf(x / sqrt(2))) / 2 of each value.");
const q8_op_def q8_op_gelu_tanh =
    ACTIVATION("gelu_tanh", Q8_ROLE_NONE,
               "x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2 of each value.");
const q8_op_def q8_op_tanh =
    ACTIVATION("tanh", Q8_ROLE_ODD, "The hyperbolic tangent of each value.");
const q8_op_def q8_op_sigmoid =
    ACTIVATION("sigmoid", Q8_ROLE_SIGMOID, "1 / (1 + exp(-x)) of each value.");
const q8_op_def q8_op_silu = ACTIVATION("silu", Q8_ROLE_NONE, "x * sigmoid(x) of each value.");

static q8_status softmax_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const q8_node *node = context;
    const q8_tensor *input = node->args[INPUT].tensor;
    const size_t width = input->shape.dims[input->shape.rank - 1];
    void (*const kernel)(const float *, size_t, float *) =
        node->op == &q8_op_softmax ? node->isa->vector->softmax : node->isa->vector->log_softmax;
    for (size_t row = begin; row < end; row++)
        kernel(q8_address_at(input, row * width), width,
               q8_address_at(node->outputs[0], row * width));
    return Q8_OK;
}

static q8_status plan_softmax(q8_node *node, q8_error *err)
{
    enum { ROW_NS = 30 };
    const q8_tensor *input = node->args[INPUT].tensor;
    size_t width;
    Q8_TRY(q8_input_width(input, &width, err));
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &input->shape, err));
    node->stacking = input->shape.rank > 1 ? Q8_STACK_ROWS : Q8_STACK_NEVER;
    const size_t rows = width ? q8_shape_product(&input->shape, 0, input->shape.rank - 1) : 0;
    const q8_pass pass = {.run = softmax_rows,
                          .context = node,
                          .tiles = rows,
                          .cost_ns = q8_size_mul(rows, q8_size_add(width, ROW_NS))};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def softmax_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Scores; each row of the last axis is normalized."),
    {0},
};

const q8_op_def q8_op_softmax = {
    .name = "softmax",
    .help = "exp(x) over the sum of exp(x), along the last axis.",
    .args = softmax_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .role = Q8_ROLE_SOFTMAX,
    .plan = plan_softmax,
};

const q8_op_def q8_op_log_softmax = {
    .name = "log_softmax",
    .help = "The logarithm of softmax, along the last axis.",
    .args = softmax_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .role = Q8_ROLE_SOFTMAX,
    .plan = plan_softmax,
};
