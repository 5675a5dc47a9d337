/* Activations and arithmetic. */
#include <math.h>

#include "proto/onnx/node.h"

q8_onnx_value *q8_onnx_combine(q8_onnx_graph *g, const char *op, q8_onnx_value *a, q8_onnx_value *b)
{
    q8_shape shape;
    if (q8_onnx_has_failed(g) || !q8_onnx_broadcast(g, &a->shape, &b->shape, &shape))
        return NULL;
    return q8_onnx_with(g, q8_onnx_step(g, op, a, &shape), "other", b);
}

q8_onnx_value *q8_onnx_apply(q8_onnx_graph *g, const char *op, q8_onnx_value *a, double b)
{
    if (strcmp(op, "multiply") == 0 && b == 1)
        return a;
    return q8_onnx_combine(g, op, a, q8_onnx_float(g, b));
}

static q8_onnx_value *with_number(q8_onnx_graph *g, const char *op, q8_onnx_value *x,
                                  const char *key, double number)
{
    return q8_onnx_with(g, q8_onnx_step(g, op, x, NULL), key, q8_onnx_float(g, number));
}

q8_onnx_value *q8_onnx_clip(q8_onnx_graph *g, q8_onnx_value *x, double min, double max)
{
    if (isnan(min) || isnan(max))
        return q8_onnx_refuse(g, "a bound is NaN");
    if (min == -INFINITY && max == INFINITY)
        return x;
    q8_onnx_value *step = q8_onnx_step(g, "clip", x, NULL);
    if (min != -INFINITY)
        step = q8_onnx_with(g, step, "min", q8_onnx_float(g, fmin(min, max)));
    return max == INFINITY ? step : q8_onnx_with(g, step, "max", q8_onnx_float(g, max));
}

q8_onnx_value *q8_onnx_replace(q8_onnx_graph *g, q8_onnx_value *x, double missing,
                               q8_onnx_value *value)
{
    q8_onnx_value *step = q8_onnx_with(g, q8_onnx_step(g, "impute", x, NULL), "value", value);
    return isnan(missing) ? step : q8_onnx_with(g, step, "missing", q8_onnx_float(g, missing));
}

/* ---- Arithmetic ---- */

static int64_t fold_pair(q8_onnx_graph *g, char op, int64_t a, int64_t b)
{
    if (q8_onnx_is_symbol((uint64_t)a) || q8_onnx_is_symbol((uint64_t)b)) {
        const bool keeps_a = b == (op == 'm' || op == 'd');
        return keeps_a ? a : op == 'm' && a == 1 ? b : (int64_t)q8_onnx_new_symbol(g);
    }
    if (a < INT32_MIN || a > INT32_MAX || b < INT32_MIN || b > INT32_MAX || (op == 'd' && !b)) {
        q8_onnx_set_failure(g, Q8_EFORMAT, "it divides by 0, or has a number outside int32");
        return 0;
    }
    const int64_t result = op == 'a' ? a + b : op == 's' ? a - b : op == 'm' ? a * b : a / b;
    if (result < INT32_MIN || result > INT32_MAX)
        q8_onnx_set_failure(g, Q8_EFORMAT, "a result is outside int32");
    return result;
}

/* Shape arithmetic. Narrower types would wrap, so they are not folded. */
static q8_onnx_value *fold_integers(q8_onnx_graph *g, const char *op, const q8_onnx_value *a,
                                    const q8_onnx_value *b)
{
    q8_onnx_list left;
    q8_onnx_list right;
    q8_shape shape;
    if (!q8_onnx_is_list(a) || !q8_onnx_is_list(b) || a->type->min != INT32_MIN)
        return q8_onnx_refuse(g, "arithmetic on %s is supported only for shapes", a->type->name);
    if (!q8_onnx_read_list(g, a, "an operand", &left) ||
        !q8_onnx_read_list(g, b, "an operand", &right) || !left.count || !right.count ||
        !q8_onnx_broadcast(g, &a->shape, &b->shape, &shape))
        return q8_onnx_refuse(g, "an operand is empty");
    q8_onnx_list result = {.count = q8_shape_count(&shape)};
    for (size_t i = 0; i < result.count; i++)
        result.items[i] =
            fold_pair(g, *op, left.items[i % left.count], right.items[i % right.count]);
    return q8_onnx_integers(g, &result, shape.rank);
}

q8_onnx_value *q8_onnx_op_arithmetic(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    const char *op = n->entry->word;
    q8_onnx_value *a = n->in[0];
    q8_onnx_value *b = n->in[1];
    if (strcmp(op, "multiply") == 0 && !(q8_onnx_is_tensor(a) && q8_onnx_is_tensor(b)))
        return q8_onnx_scale_dynamic(g, a, b);
    if (q8_onnx_need_tensor(g, a) && q8_onnx_need_tensor(g, b) && q8_onnx_is_integer(a))
        return fold_integers(g, op, a, b);
    if (!q8_onnx_need_floats(g, a) || !q8_onnx_need_floats(g, b))
        return NULL;
    return q8_onnx_simplify(g, q8_onnx_combine(g, op, a, b));
}

q8_onnx_value *q8_onnx_op_sum(const q8_onnx_node *n)
{
    bool is_one_step = n->count > 1;
    for (size_t i = 0; i < n->count; i++)
        is_one_step &= n->in[i]->is_variable && q8_shape_equal(&n->in[i]->shape, &n->in[0]->shape);
    q8_onnx_value *sum = is_one_step ? q8_onnx_step(n->g, "sum", n->in[0], NULL) : n->in[0];
    for (size_t i = 1; i < n->count; i++)
        sum = is_one_step ? q8_onnx_with(n->g, sum, "inputs", n->in[i])
                          : q8_onnx_combine(n->g, "add", sum, n->in[i]);
    return n->entry->word ? q8_onnx_apply(n->g, "divide", sum, (double)n->count) : sum;
}

q8_onnx_value *q8_onnx_op_neg(const q8_onnx_node *n)
{
    return q8_onnx_apply(n->g, "multiply", n->in[0], -1);
}

q8_onnx_value *q8_onnx_op_reciprocal(const q8_onnx_node *n)
{
    return q8_onnx_combine(n->g, "divide", q8_onnx_float(n->g, 1), n->in[0]);
}

q8_onnx_value *q8_onnx_op_pow(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const q8_onnx_value *given = n->in[1];
    if (!q8_onnx_is_constant(given) || q8_onnx_count(given) != 1 ||
        given->shape.rank > x->shape.rank)
        return q8_onnx_refuse(g, "the exponent is not one constant");
    const double exponent = q8_onnx_number(given, 0);
    const double size = fabs(exponent);
    if (size != 0.5 && size != 1 && size != 2 && size != 3 && size != 4)
        return q8_onnx_refuse(g, "the exponent is %g", exponent);
    q8_onnx_value *power = size == 0.5 ? q8_onnx_step(g, "sqrt", x, NULL) : x;
    for (int i = 1; i < size; i++)
        power = q8_onnx_combine(g, "multiply", power, x);
    return exponent < 0 ? q8_onnx_combine(g, "divide", q8_onnx_float(g, 1), power) : power;
}

q8_onnx_value *q8_onnx_op_not(const q8_onnx_node *n)
{
    if (n->in[0]->type != &q8_booleans)
        return q8_onnx_reject(n->g, "its input is not boolean");
    q8_onnx_value *result = q8_onnx_combine(n->g, "subtract", q8_onnx_float(n->g, 1), n->in[0]);
    if (result)
        result->type = &q8_booleans;
    return result;
}

q8_onnx_value *q8_onnx_op_clip(const q8_onnx_node *n)
{
    double bounds[] = {q8_onnx_float_or(n, "min", -INFINITY), q8_onnx_float_or(n, "max", INFINITY)};
    for (size_t i = 0; i < Q8_LENGTH(bounds); i++) {
        const q8_onnx_value *given = n->in[1 + i];
        if (given && !q8_onnx_is_scalar(given))
            return q8_onnx_refuse(n->g, "a bound is not one constant");
        bounds[i] = given ? q8_onnx_number(given, 0) : bounds[i];
    }
    return q8_onnx_clip(n->g, n->in[0], bounds[0], bounds[1]);
}

q8_onnx_value *q8_onnx_op_bound(const q8_onnx_node *n)
{
    const bool is_second = q8_onnx_is_scalar(n->in[1]);
    q8_onnx_value *x = n->in[!is_second];
    const q8_onnx_value *bound = n->in[is_second];
    if (!q8_onnx_is_scalar(bound) || bound->shape.rank > x->shape.rank)
        return q8_onnx_refuse(n->g, "neither input is one constant");
    const double number = q8_onnx_number(bound, 0);
    return strcmp(n->entry->name, "Max") == 0 ? q8_onnx_clip(n->g, x, number, INFINITY)
                                              : q8_onnx_clip(n->g, x, -INFINITY, number);
}

/* ---- Activations ---- */

q8_onnx_value *q8_onnx_op_unary(const q8_onnx_node *n)
{
    return q8_onnx_step(n->g, n->entry->word, n->in[0], NULL);
}

q8_onnx_value *q8_onnx_op_gelu(const q8_onnx_node *n)
{
    const char *form = q8_onnx_string_or(n, "approximate", "none");
    if (!q8_onnx_is_among(form, "none tanh"))
        return q8_onnx_reject(n->g, "approximate is neither none nor tanh");
    return q8_onnx_step(n->g, strcmp(form, "tanh") == 0 ? "gelu_tanh" : "gelu", n->in[0], NULL);
}

q8_onnx_value *q8_onnx_op_leaky_relu(const q8_onnx_node *n)
{
    return with_number(n->g, "leaky_relu", n->in[0], "slope", q8_onnx_float_or(n, "alpha", 0.01F));
}

q8_onnx_value *q8_onnx_op_prelu(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    q8_onnx_value *slope = n->in[1];
    if (!slope->is_variable && q8_onnx_lies_along(slope, &x->shape, x->shape.rank - 1)) {
        slope = q8_onnx_reshape(g, slope, &(q8_shape){1, {q8_onnx_count(slope)}});
        return q8_onnx_with(g, q8_onnx_step(g, "leaky_relu", x, NULL), "slope", slope);
    }
    q8_onnx_value *below = q8_onnx_combine(g, "multiply", q8_onnx_clip(g, x, -INFINITY, 0), slope);
    return q8_onnx_combine(g, "add", q8_onnx_step(g, "relu", x, NULL), below);
}

q8_onnx_value *q8_onnx_op_elu(const q8_onnx_node *n)
{
    return with_number(n->g, "elu", n->in[0], "alpha", q8_onnx_float_or(n, "alpha", 1));
}

q8_onnx_value *q8_onnx_op_selu(const q8_onnx_node *n)
{
    const float alpha = q8_onnx_float_or(n, "alpha", 1.6732632F);
    const float gamma = q8_onnx_float_or(n, "gamma", 1.050701F);
    return q8_onnx_apply(n->g, "multiply", with_number(n->g, "elu", n->in[0], "alpha", alpha),
                         gamma);
}

q8_onnx_value *q8_onnx_op_hard_sigmoid(const q8_onnx_node *n)
{
    const float alpha = q8_onnx_float_or(n, "alpha", n->entry->attributes ? 0.2F : 1 / 6.0F);
    const float beta = q8_onnx_float_or(n, "beta", 0.5F);
    q8_onnx_value *scaled = q8_onnx_apply(n->g, "multiply", n->in[0], alpha);
    return q8_onnx_clip(n->g, q8_onnx_apply(n->g, "add", scaled, beta), 0, 1);
}

q8_onnx_value *q8_onnx_op_hard_swish(const q8_onnx_node *n)
{
    return q8_onnx_combine(n->g, "multiply", n->in[0], q8_onnx_op_hard_sigmoid(n));
}

q8_onnx_value *q8_onnx_op_swish(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *scaled = q8_onnx_apply(g, "multiply", n->in[0], q8_onnx_float_or(n, "alpha", 1));
    q8_onnx_value *gate = q8_onnx_step(g, "sigmoid", scaled, NULL);
    return q8_onnx_simplify(g, q8_onnx_combine(g, "multiply", n->in[0], gate));
}

q8_onnx_value *q8_onnx_op_mish(const q8_onnx_node *n)
{
    q8_onnx_value *soft = q8_onnx_step(n->g, "softplus", n->in[0], NULL);
    return q8_onnx_combine(n->g, "multiply", n->in[0], q8_onnx_step(n->g, "tanh", soft, NULL));
}

q8_onnx_value *q8_onnx_op_softsign(const q8_onnx_node *n)
{
    q8_onnx_value *size = q8_onnx_step(n->g, "abs", n->in[0], NULL);
    return q8_onnx_combine(n->g, "divide", n->in[0], q8_onnx_apply(n->g, "add", size, 1));
}
