#include "kernels/op_support/choice.h"
#include "kernels/ops/table.h"

enum { INPUT, DTYPE, AXIS, REDUCE_RANGE, SYMMETRIC };
enum { SCALE, ZERO_POINT };

static q8_status plan_choose_qparams(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    q8_choice choice = {
        .dtype = (q8_dtype)node->args[DTYPE].word,
        .reduce_range = node->args[REDUCE_RANGE].word,
        .symmetric = node->args[SYMMETRIC].word,
    };
    Q8_TRY(q8_given_axis(&node->args[AXIS], &input->shape, &choice.axis, err));
    const q8_shape shape = q8_choice_shape(&input->shape, choice.axis);
    Q8_TRY(q8_plan_output(node, SCALE, Q8_FLOAT32, &shape, err));
    Q8_TRY(q8_plan_output(node, ZERO_POINT, Q8_INT32, &shape, err));
    choice.scale = node->outputs[SCALE];
    choice.zero_point = node->outputs[ZERO_POINT];
    return q8_plan_choice(node, input, &choice, err);
}

static const q8_arg_def choose_qparams_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Finite values of any shape."),
    {"dtype", Q8_ARG_WORD, Q8_ARG_REQUIRED, q8_integer_dtype_words,
     .help = "The type that they are to be quantized to."},
    {"axis", Q8_ARG_SIZES, Q8_ARG_SINGLE, .help = "Chooses for each index of this axis."},
    {"reduce_range", Q8_ARG_WORD, .words = q8_flag_words, .default_text = "false",
     .help = "Uses half of the type's range."},
    {"symmetric", Q8_ARG_WORD, .words = q8_flag_words, .default_text = "false",
     .help = "Puts zero in the middle of the range, as is always done for int32."},
    {0},
};

const q8_op_def q8_op_choose_qparams = {
    .name = "choose_qparams",
    .help = "The scale and zero point that cover the input and zero.",
    .args = choose_qparams_args,
    .outputs = {"scale", "zero_point"},
    .is_measurement = true,
    .plan = plan_choose_qparams,
};
