/* q8_op_plan(): the checks and conversions that follow from the definitions of the arguments. */
#include "kernels/op_support/convert.h"
#include "kernels/op_support/packing.h"

const q8_word q8_flag_words[] = {{"false", 0}, {"true", 1}, {0}};

const q8_word q8_scaling_words[] = {{"row", Q8_SCALE_ROWS}, {"tensor", Q8_SCALE_TENSOR}, {0}};

const q8_word q8_activation_words[] = {
    {"none", Q8_NO_ACTIVATION},
    {"relu", Q8_RELU},
    {"gelu", Q8_GELU},
    {"tanh", Q8_TANH},
    {"sigmoid", Q8_SIGMOID},
    {"gelu_tanh", Q8_GELU_TANH},
    {"silu", Q8_SILU},
    {"leaky_relu", Q8_LEAKY_RELU},
    {0},
};

const q8_word q8_integer_dtype_words[] = {
    {"int8", Q8_INT8},
    {"uint8", Q8_UINT8},
    {"int32", Q8_INT32},
    {"qint8", Q8_INT8},
    {"quint8", Q8_UINT8},
    {"qint32", Q8_INT32},
    {0},
};

int q8_op_arg_index(const q8_op_def *op, const char *name)
{
    for (int i = 0; op->args[i].name; i++) {
        if (strcmp(op->args[i].name, name) == 0)
            return i;
    }
    return -1;
}

const q8_arg *q8_op_arg(const q8_node *node, const char *name)
{
    const int index = q8_op_arg_index(node->op, name);
    return index < 0 ? NULL : &node->args[index];
}

size_t q8_op_output_count(const q8_op_def *op)
{
    size_t count = 0;
    while (count < Q8_MAX_OUTPUTS && op->outputs[count])
        count++;
    return count;
}

static q8_status apply_default(const q8_arg_def *def, q8_arg *arg, q8_error *err)
{
    if (def->flags & Q8_ARG_REQUIRED)
        return q8_fail(err, Q8_EMISSING, "%s: is required", def->name);
    arg->tensor = def->default_tensor;
    const bool is_word = def->kind == Q8_ARG_WORD && def->default_text;
    return is_word ? q8_word_parse(def->words, def->default_text, &arg->word, err) : Q8_OK;
}

static bool is_constant(const q8_tensor *tensor)
{
    return tensor->data || tensor->packed;
}

/* The tensors of a list have the same rows, so a constant among them is stacked as the others are.
 */
static q8_status convert_list(q8_node *node, const char *name, q8_arg *arg, q8_error *err)
{
    if (arg->count == 0 || arg->count > Q8_MAX_LIST)
        return q8_fail(err, Q8_EINVAL, "%s: has %zu tensors; expected 1 to %d", name, arg->count,
                       Q8_MAX_LIST);
    const q8_tensor **tensors =
        q8_copy(node->arena, arg->tensors, arg->count * sizeof(const q8_tensor *), err);
    Q8_TRY_ALLOC(tensors, err);
    arg->tensors = tensors;
    for (size_t i = 0; i < arg->count; i++) {
        const bool repeats = is_constant(tensors[i]) && node->stacked_calls > 1;
        Q8_TRY(q8_tensor_check_unrotated(tensors[i], name, err));
        Q8_TRY(q8_plan_unpacked(node, &tensors[i], err));
        if (repeats)
            Q8_TRY(q8_plan_repeated(node, &tensors[i], node->stacked_calls, err));
    }
    return Q8_OK;
}

static q8_status convert_integers(q8_node *node, const char *name, q8_arg *arg, q8_error *err)
{
    if (!q8_tensor_is_plain_integer(arg->tensor))
        Q8_TRY(q8_plan_floats(node, name, &arg->tensor, Q8_NO_AXIS, err));
    return q8_plan_integers(node, name, &arg->tensor, Q8_INT32, err);
}

static q8_status convert_sizes(q8_node *node, const char *name, q8_arg *arg, q8_error *err)
{
    const size_t count = q8_tensor_count(arg->tensor);
    if (count == 0 || count > Q8_MAX_RANK)
        return q8_fail(err, Q8_EINVAL, "%s: has %zu values; expected one, or one per axis", name,
                       count);
    if (!arg->tensor->data)
        return q8_fail(err, Q8_EINVAL, "%s: decides a shape, so it must be a constant", name);
    return convert_integers(node, name, arg, err);
}

/* Where the parameters of the data lie if they do not say. The axis has been converted already. */
static int default_axis(const q8_node *node, const q8_arg_def *def, const q8_tensor *tensor)
{
    if (!(def->flags & Q8_ARG_DATA) || !q8_qparams_per_axis(&tensor->qparams))
        return Q8_NO_AXIS;
    const q8_arg *axis = q8_op_arg(node, "axis");
    return axis && axis->tensor ? q8_first_int(axis->tensor) : Q8_NO_AXIS;
}

static q8_status convert_tensor(q8_node *node, const q8_arg_def *def, q8_arg *arg, q8_error *err)
{
    switch (def->kind) {
    case Q8_ARG_FLOATS:
        return q8_plan_floats(node, def->name, &arg->tensor, default_axis(node, def, arg->tensor),
                              err);
    case Q8_ARG_INTEGERS:
        return convert_integers(node, def->name, arg, err);
    case Q8_ARG_SIZES:
        return convert_sizes(node, def->name, arg, err);
    case Q8_ARG_WEIGHT:
    case Q8_ARG_FILTER:
        arg->was_float = arg->tensor->dtype == Q8_FLOAT32;
        return q8_plan_packed(node, def->kind, &arg->tensor, err);
    default:
        return q8_plan_unpacked(node, &arg->tensor, err);
    }
}

static q8_status accept(q8_node *node, const q8_arg_def *def, q8_arg *arg, q8_error *err)
{
    if (!arg->is_given)
        return apply_default(def, arg, err);
    if (def->kind == Q8_ARG_WORD || def->flags & Q8_ARG_AS_IT_IS)
        return Q8_OK;
    if (def->kind == Q8_ARG_TENSORS)
        return convert_list(node, def->name, arg, err);
    if (def->kind != Q8_ARG_WEIGHT || q8_op_arg_index(node->op, "precision") < 0)
        Q8_TRY(q8_tensor_check_unrotated(arg->tensor, def->name, err));
    if (def->flags & Q8_ARG_SINGLE && q8_tensor_count(arg->tensor) != 1)
        return q8_fail(err, Q8_EINVAL, "%s: has shape %s; expected one value", def->name,
                       q8_shape_print(&arg->tensor->shape).text);
    Q8_TRY(convert_tensor(node, def, arg, err));
    return q8_check_values(node, def->name, arg->tensor, def->flags, err);
}

/* Adds up the elements of the data. Returns false if parameters fix the length of its axis 0. */
static bool survey_data(q8_node *node, const q8_arg *arg)
{
    const q8_tensor *const *tensors = arg->tensors ? arg->tensors : &arg->tensor;
    bool has_free_rows = true;
    for (size_t i = 0; i < (arg->tensors ? arg->count : 1); i++) {
        const q8_qparams *params = &tensors[i]->qparams;
        node->work = q8_size_add(node->work, q8_shape_extent(&tensors[i]->shape));
        if (tensors[i]->shape.rank == 0 || (q8_qparams_per_axis(params) && params->axis <= 0))
            has_free_rows = false;
    }
    return has_free_rows;
}

q8_status q8_op_plan(q8_node *node, q8_error *err)
{
    const q8_arg_def *defs = node->op->args;
    node->passes.arena = node->arena;
    for (int i = 0; defs[i].name; i++) {
        if (defs[i].kind == Q8_ARG_SIZES)
            Q8_TRY(accept(node, &defs[i], &node->args[i], err));
    }
    bool has_free_rows = true;
    for (int i = 0; defs[i].name; i++) {
        q8_arg *arg = &node->args[i];
        if (defs[i].flags & Q8_ARG_BROADCAST && arg->is_given)
            arg->is_constant = is_constant(arg->tensor);
        if (defs[i].flags & Q8_ARG_DATA && arg->is_given)
            has_free_rows &= survey_data(node, arg) || arg->is_constant;
        if (defs[i].kind != Q8_ARG_SIZES)
            Q8_TRY(accept(node, &defs[i], arg, err));
    }
    Q8_TRY(node->op->plan(node, err));
    if (!has_free_rows)
        node->stacking = Q8_STACK_NEVER;
    for (int i = 0; i < Q8_MAX_OUTPUTS && node->outputs[i]; i++)
        node->work = q8_size_add(node->work, q8_shape_extent(&node->outputs[i]->shape));
    return Q8_OK;
}
