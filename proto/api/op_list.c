/* The operator table as JSON. */
#include "proto/call/call.h"

static const char *const kind_names[] = {
    [Q8_ARG_TENSOR] = "tensor",     [Q8_ARG_TENSORS] = "tensors", [Q8_ARG_FLOATS] = "floats",
    [Q8_ARG_INTEGERS] = "integers", [Q8_ARG_WEIGHT] = "weight",   [Q8_ARG_FILTER] = "weight",
    [Q8_ARG_SIZES] = "sizes",       [Q8_ARG_WORD] = "word",
};

static void describe_argument(q8_output *out, const q8_arg_def *arg)
{
    const bool is_flag = arg->words == q8_flag_words;
    const bool is_word = arg->kind == Q8_ARG_WORD && !is_flag;
    q8_output_printf(out, "{\"name\": \"%s\", \"kind\": \"%s\", \"required\": %s", arg->name,
                     is_flag ? "flag" : kind_names[arg->kind],
                     arg->flags & Q8_ARG_REQUIRED ? "true" : "false");
    if (arg->fallback)
        q8_output_printf(out, is_word ? ", \"default\": \"%s\"" : ", \"default\": %s",
                         arg->fallback);
    for (const q8_word *word = arg->words; is_word && word->name; word++)
        q8_output_printf(out, "%s\"%s\"%s", word == arg->words ? ", \"choices\": [" : ", ",
                         word->name, word[1].name ? "" : "]");
    q8_output_text(out, ", \"help\": ");
    q8_output_json_string(out, arg->help);
    q8_output_text(out, "}");
}

void q8_describe_ops(q8_output *out)
{
    q8_output_text(out, "{\"ops\": [");
    for (size_t i = 0; q8_ops[i]; i++) {
        const q8_op_def *op = q8_ops[i];
        q8_output_printf(out, "%s\n{\"name\": \"%s\", \"help\": ", i ? "," : "", op->name);
        q8_output_json_string(out, op->help);
        for (const q8_arg_def *arg = op->args; arg->name; arg++) {
            q8_output_text(out, arg == op->args ? ", \"arguments\": [" : ", ");
            describe_argument(out, arg);
        }
        for (size_t output = 0; output < q8_op_output_count(op); output++)
            q8_output_printf(out, "%s\"%s\"", output ? ", " : "], \"outputs\": [",
                             op->outputs[output]);
        q8_output_text(out, "]}");
    }
    q8_output_text(out, "]}\n");
}
