/* What quantizers write. A layer between DequantizeLinear nodes takes their codes themselves. */
#include "proto/onnx/node.h"

/* One number, or a vector along the node's axis. */
static q8_onnx_value *parameter(q8_onnx_graph *g, q8_onnx_value *given)
{
    if (q8_onnx_has_failed(g) || !q8_onnx_is_constant(given) || given->shape.rank > 1)
        return q8_onnx_refuse(g, "a scale or a zero point is not a constant number or vector");
    return q8_onnx_count(given) == 1 ? q8_onnx_reshape(g, given, &(q8_shape){0}) : given;
}

static q8_onnx_value *mapping(q8_onnx_graph *g, const char *op, q8_onnx_value *x,
                              q8_onnx_value *scale, q8_onnx_value *zero_point, int64_t axis)
{
    scale = parameter(g, scale);
    zero_point = zero_point ? parameter(g, zero_point) : q8_onnx_integer(g, 0);
    if (!q8_onnx_need_floats(g, scale) || !q8_onnx_is_integer(zero_point))
        return q8_onnx_refuse(g, "the zero point is not an integer");
    if (scale->type->size < sizeof(float))
        return q8_onnx_refuse(g, "the scale is %s", scale->type->name);
    q8_onnx_value *step = q8_onnx_with(g, q8_onnx_step(g, op, x, NULL), "scale", scale);
    step = q8_onnx_with(g, step, "zero_point", zero_point);
    if (!step || (!scale->shape.rank && !zero_point->shape.rank))
        return step;
    const int along = q8_onnx_axis(g, axis, x->shape.rank);
    if (!scale->shape.rank ||
        (zero_point->shape.rank && !q8_shape_equal(&scale->shape, &zero_point->shape)))
        return q8_onnx_reject(g, "the scale and the zero point differ in length");
    q8_onnx_match_lengths(g, x->shape.dims[along], scale->shape.dims[0]);
    return q8_onnx_with(g, step, "axis", q8_onnx_integer(g, along));
}

static q8_onnx_value *with_code_type(q8_onnx_graph *g, q8_onnx_value *step, const q8_element *type)
{
    if (!step || !type || type->size != 1 || type == &q8_booleans)
        return q8_onnx_refuse(g, "the codes are neither int8 nor uint8");
    step->type = type;
    return q8_onnx_with_word(g, step, "dtype", type->name);
}

/* Without a zero point, the codes have the type `usual`. */
static q8_onnx_value *quantize(q8_onnx_graph *g, q8_onnx_value *x, q8_onnx_value *const *parameters,
                               int64_t axis, const q8_element *usual)
{
    q8_onnx_value *step = mapping(g, "quantize", x, parameters[0], parameters[1], axis);
    return with_code_type(g, step, parameters[1] ? parameters[1]->type : usual);
}

/* `in` is the codes, their scale and their zero point. */
static q8_onnx_value *dequantize(q8_onnx_graph *g, q8_onnx_value *const *in, int64_t axis)
{
    if (!in[0] || !q8_onnx_is_integer(in[0]))
        return q8_onnx_refuse(g, "the codes are not integers");
    return mapping(g, "dequantize", in[0], in[1], in[2], axis);
}

static bool has_plain_form(const q8_onnx_node *n)
{
    if (q8_onnx_int_or(n, "block_size", 0) || q8_onnx_int_or(n, "precision", 0))
        q8_onnx_set_failure(n->g, Q8_EFORMAT, "it has blocks, or a precision of its own");
    return !q8_onnx_has_failed(n->g);
}

q8_onnx_value *q8_onnx_op_quantize(const q8_onnx_node *n)
{
    const int64_t code = q8_onnx_int_or(n, "output_dtype", 0);
    return has_plain_form(n) ? quantize(n->g, n->in[0], &n->in[1], q8_onnx_int_or(n, "axis", 1),
                                        code ? q8_onnx_element(code) : q8_element_of(Q8_UINT8))
                             : NULL;
}

q8_onnx_value *q8_onnx_op_dequantize(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const q8_element *type = q8_onnx_element(q8_onnx_int_or(n, "output_dtype", 0));
    if (!has_plain_form(n) || (type && type != q8_element_of(Q8_FLOAT32)))
        return q8_onnx_refuse(g, "its output is not float32");
    if (x->kind != Q8_ONNX_TABLE_CODES)
        return q8_onnx_need_tensor(g, x) ? dequantize(g, n->in, q8_onnx_int_or(n, "axis", 1))
                                         : NULL;
    if (!q8_onnx_is_scalar(n->in[1]))
        return q8_onnx_refuse(g, "rows of a table have more than one scale");
    q8_onnx_value *table[] = {x->weight, n->in[1], n->in[2]};
    return q8_onnx_look_up(g, dequantize(g, table, 0), x->source);
}

/* ---- Layers that take codes ---- */

static q8_onnx_value *for_rows(q8_onnx_graph *g, q8_onnx_value *values, const q8_shape *weight)
{
    const size_t count = q8_onnx_count(values);
    if (count != 1 && count != weight->dims[0])
        return q8_onnx_refuse(g, "a weight's parameters are not one for each output");
    q8_shape shape = {.rank = count == 1 ? 0 : weight->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis ? 1 : count;
    return q8_onnx_reshape(g, values, &shape);
}

static q8_onnx_value *with_parameters(q8_onnx_graph *g, q8_onnx_value *codes, q8_onnx_value *scale,
                                      q8_onnx_value *zero_point)
{
    q8_onnx_value *weight = q8_onnx_new_value(g, codes);
    if (!weight)
        return NULL;
    weight->scale = for_rows(g, scale, &codes->shape);
    weight->zero_point = for_rows(g, zero_point, &codes->shape);
    return weight;
}

q8_onnx_value *q8_onnx_codes_of_weight(q8_onnx_graph *g, q8_onnx_value *weight, bool is_in_out)
{
    q8_onnx_value *codes = q8_onnx_operand(weight, "input");
    const q8_onnx_value *axis = q8_onnx_operand(weight, "axis");
    if (!q8_onnx_is(weight, "dequantize") || !q8_onnx_is_constant(codes) ||
        !q8_onnx_is_codes(codes) || (axis && q8_onnx_number(axis, 0) != is_in_out))
        return NULL;
    return with_parameters(g, is_in_out ? q8_onnx_swap_axes(g, codes, 0, 1) : codes,
                           q8_onnx_operand(weight, "scale"), q8_onnx_operand(weight, "zero_point"));
}

static bool have_same(const q8_onnx_value *a, const q8_onnx_value *b, const char *key)
{
    return q8_onnx_number(q8_onnx_operand(a, key), 0) == q8_onnx_number(q8_onnx_operand(b, key), 0);
}

q8_onnx_value *q8_onnx_codes_of_input(q8_onnx_graph *g, q8_onnx_value *x)
{
    q8_onnx_value *codes = q8_onnx_operand(x, "input");
    if (!q8_onnx_is(x, "dequantize") || !q8_onnx_is_codes(codes) || q8_onnx_operand(x, "axis"))
        return x;
    if (q8_onnx_is(codes, "quantize") && !q8_onnx_operand(codes, "axis") &&
        have_same(codes, x, "scale") && have_same(codes, x, "zero_point"))
        return codes;
    /* This gives the same codes again, with the parameters attached. */
    q8_onnx_value *step =
        mapping(g, "quantize", x, q8_onnx_operand(x, "scale"), q8_onnx_operand(x, "zero_point"), 0);
    return with_code_type(g, step, codes->type);
}

/* ---- Dynamic quantization ---- */

static q8_onnx_value *dynamic_part(q8_onnx_graph *g, q8_onnx_kind kind, q8_onnx_value *source)
{
    return q8_onnx_new_value(g, &(q8_onnx_value){.kind = kind, .source = source});
}

q8_onnx_value *q8_onnx_op_dynamic_quantize(const q8_onnx_node *n)
{
    if (n->fields->n_outputs != 3)
        return q8_onnx_reject(n->g, "it does not have three outputs");
    n->more[1] = dynamic_part(n->g, Q8_ONNX_DYNAMIC_SCALE, n->in[0]);
    n->more[2] = dynamic_part(n->g, Q8_ONNX_DYNAMIC_ZERO, n->in[0]);
    return dynamic_part(n->g, Q8_ONNX_DYNAMIC_CODES, n->in[0]);
}

q8_onnx_value *q8_onnx_op_matmul_integer(const q8_onnx_node *n)
{
    const q8_onnx_value *codes = n->in[0];
    const q8_onnx_value *zero = n->in[2];
    if (codes->kind != Q8_ONNX_DYNAMIC_CODES || !zero || zero->kind != Q8_ONNX_DYNAMIC_ZERO ||
        zero->source != codes->source)
        return q8_onnx_refuse(n->g, "its input does not come from DynamicQuantizeLinear");
    if (!q8_onnx_is_constant(n->in[1]) || !q8_onnx_is_codes(n->in[1]))
        return q8_onnx_refuse(n->g, "its weight is not a constant of 8 bits");
    q8_onnx_value *product = dynamic_part(n->g, Q8_ONNX_DYNAMIC_PRODUCT, codes->source);
    if (product) {
        product->weight = n->in[1];
        product->zero_point = n->in[3];
    }
    return product;
}

q8_onnx_value *q8_onnx_scale_dynamic(q8_onnx_graph *g, q8_onnx_value *a, q8_onnx_value *b)
{
    q8_onnx_value *scale = a->kind == Q8_ONNX_DYNAMIC_SCALE ? a : b;
    q8_onnx_value *other = scale == a ? b : a;
    if (scale->kind == Q8_ONNX_DYNAMIC_SCALE && !scale->scale && q8_onnx_is_constant(other)) {
        q8_onnx_value *both = q8_onnx_new_value(g, scale);
        if (both)
            both->scale = other;
        return both;
    }
    if (scale->kind == Q8_ONNX_DYNAMIC_SCALE && scale->scale &&
        other->kind == Q8_ONNX_DYNAMIC_PRODUCT && other->source == scale->source) {
        q8_onnx_value *weight[] = {other->weight, scale->scale, other->zero_point};
        return q8_onnx_linear(g, other->source, dequantize(g, weight, 1), true);
    }
    q8_onnx_need_tensor(g, a);
    q8_onnx_need_tensor(g, b);
    return NULL;
}

/* ---- Operators on codes: each is a float operator between the two mappings ---- */

static q8_onnx_value *per_tensor(q8_onnx_graph *g, q8_onnx_value *const *in)
{
    if (!q8_onnx_is_scalar(in[1]))
        return q8_onnx_refuse(g, "an input does not have one constant scale");
    return dequantize(g, in, 0);
}

static q8_onnx_value *requantize(const q8_onnx_node *n, q8_onnx_value *y, size_t scale_input)
{
    if (!q8_onnx_is_scalar(n->in[scale_input]))
        return q8_onnx_refuse(n->g, "its output does not have one constant scale");
    return quantize(n->g, y, &n->in[scale_input], 0, n->in[0]->type);
}

/* Runs the translator of a float operator on other inputs. */
static q8_onnx_value *in_floats(const q8_onnx_node *n, q8_onnx_translator *translate,
                                q8_onnx_value *a, q8_onnx_value *b, q8_onnx_value *c)
{
    q8_onnx_value *in[Q8_ONNX_MAX_INPUTS] = {a, b, c};
    q8_onnx_node inner = *n;
    inner.in = in;
    return q8_onnx_has_failed(n->g) ? NULL : translate(&inner);
}

q8_onnx_value *q8_onnx_op_quantized_unary(const q8_onnx_node *n)
{
    const char *op = n->entry->word;
    q8_onnx_translator *translate = strcmp(op, "softmax") == 0      ? q8_onnx_op_softmax
                                    : strcmp(op, "leaky_relu") == 0 ? q8_onnx_op_leaky_relu
                                                                    : q8_onnx_op_unary;
    return requantize(n, in_floats(n, translate, per_tensor(n->g, n->in), NULL, NULL), 3);
}

q8_onnx_value *q8_onnx_op_quantized_binary(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    const char *op = n->entry->word;
    q8_onnx_value *a = per_tensor(g, n->in);
    q8_onnx_value *y = op ? q8_onnx_combine(g, op, a, per_tensor(g, &n->in[3]))
                          : in_floats(n, q8_onnx_op_matmul, a, dequantize(g, &n->in[3], 1), NULL);
    return requantize(n, y, 6);
}

q8_onnx_value *q8_onnx_op_quantized_gemm(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = per_tensor(g, n->in);
    q8_onnx_value *weight = dequantize(g, &n->in[3], !q8_onnx_int_or(n, "transB", 0));
    q8_onnx_value *bias = n->in[6];
    if (bias) { /* in the units of the sums */
        q8_onnx_value *unit = q8_onnx_combine(g, "multiply", n->in[4], n->in[1]);
        unit = q8_onnx_apply(g, "multiply", unit, q8_onnx_float_or(n, "alpha", 1));
        bias = q8_onnx_combine(g, "multiply", q8_onnx_to_floats(g, bias), unit);
    }
    q8_onnx_value *y = in_floats(n, q8_onnx_op_gemm, x, weight, bias);
    return n->in[7] ? requantize(n, y, 7) : y;
}
