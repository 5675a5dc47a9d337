/* The operator table as JSON. */
#include "kernels/ops/table.h"
#include "proto/api/native.h"

static const char *const kind_names[] = {
    [Q8_ARG_TENSOR] = "tensor",     [Q8_ARG_TENSORS] = "tensors", [Q8_ARG_FLOATS] = "floats",
    [Q8_ARG_INTEGERS] = "integers", [Q8_ARG_WEIGHT] = "weight",   [Q8_ARG_FILTER] = "weight",
    [Q8_ARG_SIZES] = "sizes",       [Q8_ARG_WORD] = "word",
};

static void describe_argument(q8_json *json, const q8_arg_def *arg)
{
    const bool is_flag = arg->words == q8_flag_words;
    const bool is_word = arg->kind == Q8_ARG_WORD && !is_flag;
    q8_json_object(json, NULL);
    q8_json_string(json, "name", arg->name);
    q8_json_string(json, "kind", is_flag ? "flag" : kind_names[arg->kind]);
    q8_json_bool(json, "required", arg->flags & Q8_ARG_REQUIRED);
    if (arg->default_text)
        (is_word ? q8_json_string : q8_json_borrow)(json, "default", arg->default_text);
    if (is_word) {
        q8_json_array(json, "choices");
        for (const q8_word *word = arg->words; word->name; word++)
            q8_json_string(json, NULL, word->name);
        q8_json_close(json);
    }
    q8_json_string(json, "help", arg->help);
    q8_json_close(json);
}

void q8_describe_ops(q8_json *json)
{
    q8_json_array(json, "ops");
    for (const q8_op_def *const *op = q8_ops; *op; op++) {
        json->starts_line = true;
        q8_json_object(json, NULL);
        q8_json_string(json, "name", (*op)->name);
        q8_json_string(json, "help", (*op)->help);
        q8_json_array(json, "arguments");
        for (const q8_arg_def *arg = (*op)->args; arg->name; arg++)
            describe_argument(json, arg);
        q8_json_close(json);
        q8_json_strings(json, "outputs", (*op)->outputs, q8_op_output_count(*op));
        q8_json_close(json);
    }
    q8_json_close(json);
}
