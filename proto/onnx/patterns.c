/* Recognizes the functions that exporters spell out in several nodes. */
#include <math.h>

#include "proto/onnx/graph.h"

static q8_onnx_value *input_of(const q8_onnx_value *step, const char *op)
{
    return q8_onnx_is(step, op) ? q8_onnx_operand(step, "input") : NULL;
}

/* As near as a constant that was written with a few digits. */
static bool is_near(double number, double wanted)
{
    return fabs(number - wanted) <= 1e-6 * wanted;
}

/* A product as coefficient * x^power * rest. */
typedef struct {
    const q8_onnx_value *x;
    double coefficient;
    int power;
    const q8_onnx_value *rest; /* or NULL */
} term;

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it
static bool add_factor(term *product, const q8_onnx_value *factor, int depth)
{
    const q8_onnx_value *input = q8_onnx_operand(factor, "input");
    const q8_onnx_value *other = q8_onnx_operand(factor, "other");
    if (factor == product->x) {
        product->power++;
    } else if (q8_onnx_is_scalar(factor)) {
        product->coefficient *= q8_onnx_number(factor, 0);
    } else if (depth && q8_onnx_is(factor, "multiply")) {
        return add_factor(product, input, depth - 1) && add_factor(product, other, depth - 1);
    } else if (depth && q8_onnx_is(factor, "divide") && q8_onnx_is_scalar(other)) {
        product->coefficient /= q8_onnx_number(other, 0);
        return add_factor(product, input, depth - 1);
    } else if (!product->rest) {
        product->rest = factor;
    } else {
        return false;
    }
    return true;
}

/* True if `value` is that term, with a `*rest` exactly if `rest` is not NULL. */
static bool is_term(const q8_onnx_value *value, double coefficient, const q8_onnx_value *x,
                    int power, const q8_onnx_value **rest)
{
    enum { DEPTH = 3 };
    term product = {.x = x, .coefficient = 1};
    if (!value || !add_factor(&product, value, DEPTH) || product.power != power ||
        !is_near(product.coefficient, coefficient) || !product.rest != !rest)
        return false;
    if (rest)
        *rest = product.rest;
    return true;
}

/* What a sum adds to `x`, or to 1 if that is NULL. NULL if it is no such sum. */
static const q8_onnx_value *added_to(const q8_onnx_value *sum, const q8_onnx_value *x)
{
    for (size_t i = 0; q8_onnx_is(sum, "add") && i < 2; i++) {
        const q8_onnx_value *part = sum->args[i].value;
        if (x ? part == x : q8_onnx_is_scalar(part) && q8_onnx_number(part, 0) == 1)
            return sum->args[1 - i].value;
    }
    return NULL;
}

/* The activation of `x` that a product computes, or NULL. */
static const char *activation_of(const q8_onnx_value *product, const q8_onnx_value *x)
{
    const q8_onnx_value *gate;
    const q8_onnx_value *cubic;
    if (!x || !q8_shape_equal(&x->shape, &product->shape))
        return NULL;
    if (is_term(product, 1, x, 1, &gate) && input_of(gate, "sigmoid") == x)
        return "silu";
    if (!is_term(product, 0.5, x, 1, &gate))
        return NULL;
    gate = added_to(gate, NULL);
    if (is_term(input_of(gate, "erf"), M_SQRT1_2, x, 1, NULL))
        return "gelu";
    const bool is_tanh = is_term(input_of(gate, "tanh"), M_2_SQRTPI * M_SQRT1_2, x, 0, &cubic) &&
                         is_term(added_to(cubic, x), 0.044715, x, 3, NULL);
    return is_tanh ? "gelu_tanh" : NULL;
}

static q8_onnx_value *as_activation(q8_onnx_graph *g, const q8_onnx_value *product)
{
    for (size_t i = 0; i < 2; i++) {
        q8_onnx_value *factor = product->args[i].value;
        q8_onnx_value *const candidates[] = {factor, q8_onnx_operand(factor, "input"),
                                             q8_onnx_operand(factor, "other")};
        for (size_t j = 0; j < Q8_LENGTH(candidates); j++) {
            const char *op = activation_of(product, candidates[j]);
            if (op)
                return q8_onnx_step(g, op, candidates[j], NULL);
        }
    }
    return NULL;
}

/* ---- Normalizations ---- */

/* What a step reduces in this mode along its last axis, which it keeps; or NULL. */
static const q8_onnx_value *reduced_by(const q8_onnx_value *step, const char *mode)
{
    const bool matches = q8_onnx_is(step, "reduce") && q8_onnx_find_arg(step, "keep_axis") &&
                         strcmp(q8_onnx_find_arg(step, "mode")->word, mode) == 0 &&
                         q8_onnx_number(q8_onnx_operand(step, "axis"), 0) == step->shape.rank - 1;
    return matches ? q8_onnx_operand(step, "input") : NULL;
}

static q8_onnx_value *as_layer_norm(q8_onnx_graph *g, const q8_onnx_value *centered,
                                    const q8_onnx_value *divisor)
{
    q8_onnx_value *x = input_of(centered, "subtract");
    const q8_onnx_value *padded = input_of(divisor, "sqrt");
    const q8_onnx_value *epsilon = q8_onnx_operand(padded, "other");
    if (!x || reduced_by(q8_onnx_operand(centered, "other"), "mean") != x ||
        !is_term(reduced_by(input_of(padded, "add"), "mean"), 1, centered, 2, NULL) ||
        !q8_onnx_is_scalar(epsilon))
        return NULL;
    return q8_onnx_with(g, q8_onnx_step(g, "layer_norm", x, NULL), "epsilon",
                        q8_onnx_float(g, q8_onnx_number(epsilon, 0)));
}

/* torch.nn.functional.normalize, whose least norm only keeps it from dividing by 0. */
static q8_onnx_value *as_l2_normalize(q8_onnx_graph *g, q8_onnx_value *x,
                                      const q8_onnx_value *divisor)
{
    if (divisor->is_expansion)
        divisor = q8_onnx_operand(divisor, "input");
    if (reduced_by(input_of(divisor, "clip"), "l2") != x || q8_onnx_operand(divisor, "max"))
        return NULL;
    const q8_onnx_value *min = q8_onnx_operand(divisor, "min");
    const double least = min ? q8_onnx_number(min, 0) : 0;
    return least > 0 && least <= 1e-12 ? q8_onnx_step(g, "l2_normalize", x, NULL) : NULL;
}

q8_onnx_value *q8_onnx_simplify(q8_onnx_graph *g, q8_onnx_value *step)
{
    const bool is_quotient = q8_onnx_is(step, "divide");
    if (!is_quotient && !q8_onnx_is(step, "multiply"))
        return step;
    q8_onnx_value *input = q8_onnx_operand(step, "input");
    const q8_onnx_value *other = q8_onnx_operand(step, "other");
    q8_onnx_value *simpler = as_activation(g, step);
    if (!simpler && is_quotient && q8_shape_equal(&input->shape, &step->shape)) {
        simpler = as_layer_norm(g, input, other);
        simpler = simpler ? simpler : as_l2_normalize(g, input, other);
    }
    return simpler ? simpler : step;
}
